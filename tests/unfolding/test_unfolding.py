import warnings

import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dyad import BilinPL, DegenerateMapWarning, DyadicUnfolding, LinPL, SiDRa, smacof, unfold
from dyad.datasets import load_ga_tsp

_rng = np.random.default_rng(0)
X, Y = _rng.standard_normal((60, 2)), _rng.standard_normal((9, 2))
U, DELTA = -cdist(X, Y), cdist(X, X)
cut_short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@cut_short
@pytest.mark.parametrize("case", ["dyadic", "between_only", "unweighted"])
@pytest.mark.parametrize(
    ("run", "max_iter"), [("after_1", 1), ("after_20", 20), ("converged", 10_000)]
)
def test_smacof_equals_r(shared, case, run, max_iter):
    delta, start = (
        shared.csv(f"reference/smacof_{name}.csv", header=None).to_numpy()
        for name in ("delta", "start")
    )
    reference = shared.reference("smacof")["cases"][case]
    weights, expected = (
        np.full(delta.shape, float(reference["weights"]["between"])),
        reference["runs"][run],
    )
    weights[:42, :42], weights[42:, 42:] = (
        reference["weights"]["within_rows"],
        reference["weights"]["within_columns"],
    )
    result = smacof(delta, None if case == "unweighted" else weights, start, max_iter, 1e-14)
    assert result.stress == pytest.approx(expected["stress_reported"], abs=1e-10)
    assert result.n_iter == pytest.approx(expected["iterations"], rel=0.02)
    assert_allclose(
        result.embedding, expected["configuration"], atol=1e-5 if run == "converged" else 1e-8
    )


def test_the_papers_vowel_map(shared):
    fitted = DyadicUnfolding().fit(
        shared.csv("reference/vowel_utilities.csv").drop(columns="split")
    )
    assert fitted.n_iter_ == 123
    assert fitted.stress_ == pytest.approx(0.162963, abs=5e-7)


@cut_short
@given(
    plain.seeds,
    st.integers(2, 25),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from([None, "random"]),
)
def test_stress_never_rises_even_with_duplicate_and_missing_points(seed, n, dim, gaps, init):
    rng = np.random.default_rng(seed)
    points = np.vstack([np.eye(2, 5), rng.integers(2, size=(n - 2, 5))])
    delta, weights = cdist(points, points, "cityblock"), None
    if gaps:
        weights = 0.1 + cdist(*[rng.random((n, 1))] * 2)
        missing = np.triu(rng.random((n, n)) < 0.3, 2)
        delta[missing | missing.T] = np.nan
    result = smacof(delta, weights, init, 60, 0, n_components=dim, random_state=seed)
    assert np.isfinite(result.embedding).all()
    assert np.all(np.diff(result.stress_curve**2) <= 1e-13)


@pytest.mark.parametrize(("n", "dim"), [(40, 1), (40, 3), (1200, 2)])
def test_euclidean_distances_are_recovered_on_any_number_of_threads(n, dim):
    points = np.random.default_rng(0).standard_normal((n, dim))
    alone, together = (
        smacof(cdist(points, points), n_components=dim, n_jobs=jobs) for jobs in (1, 3)
    )
    assert_array_equal(alone.embedding, together.embedding)
    assert_allclose(cdist(alone.embedding, alone.embedding), cdist(points, points), atol=1e-6)


def test_missing_distances_are_filled_in():
    missing = np.triu(np.random.default_rng(0).random(DELTA.shape) < 0.3, 1)
    points = smacof(np.where(missing | missing.T, np.nan, DELTA), tol=1e-14).embedding
    assert_allclose(cdist(points, points), DELTA, atol=1e-4)


@pytest.mark.parametrize("start", [np.zeros((60, 2)), np.outer(X[:, 0], [1, 2])])
def test_a_flat_start_is_perturbed(start):
    with pytest.warns(DegenerateMapWarning, match="perturbed"):
        result = smacof(DELTA, init=start, tol=1e-10)
    assert np.linalg.matrix_rank(result.embedding, tol=0.5) == 2


def test_the_iteration_limit_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        DyadicUnfolding(max_iter=2).fit(U)


@cut_short
@pytest.mark.parametrize("kind", ["log", "inverse", "rank"])
@pytest.mark.parametrize(("alpha", "beta", "gamma"), [(0, 0, 1), (0.1, 0.3, 0.6), (0, 2, 1)])
def test_unfolding_is_smacof_on_the_matrices_of_equation_40(kind, alpha, beta, gamma):
    between = {"log": -U, "inverse": np.exp(-U), "rank": rankdata(-U).reshape(U.shape)}[kind]
    between = between if kind == "inverse" else (between - between.min()) / np.ptp(between)
    delta = np.block([[DELTA / DELTA.max(), between], [between.T, cdist(Y, Y) / cdist(Y, Y).max()]])
    weights = np.full(delta.shape, float(gamma))
    weights[:60, :60], weights[60:, 60:] = alpha, beta
    start = np.vstack([X, Y])
    fitted = DyadicUnfolding(
        alpha=alpha, beta=beta, gamma=gamma, dissimilarity=kind, init=start, max_iter=15
    ).fit(U, X, Y)
    expected = smacof(delta, weights, start, 15)
    assert_allclose(
        np.vstack([fitted.context_embedding_, fitted.item_embedding_]),
        expected.embedding,
        atol=1e-9,
    )
    assert_allclose(fitted.stress_curve_, expected.stress_curve, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"dissimilarity": "rank"}, {"alpha": 0.2, "beta": 0.2}])
def test_new_contexts_land_where_they_belong(options):
    fitted = DyadicUnfolding(tol=1e-12, **options).fit(U[:50], X[:50], Y)
    assert np.median(np.abs(fitted.transform(U[:50], X[:50]) - fitted.context_embedding_)) < 1e-4
    assert fitted.score() > 0.8
    assert fitted.score(U[50:], X[50:]) > fitted.score() - 0.1


def test_the_svd_start_finds_a_true_plane():
    svd, classical = (DyadicUnfolding(init=init).fit(U) for init in ("svd", "classical"))
    assert svd.stress_ < 0.5 * classical.stress_
    assert svd.score() > 0.9


def test_large_row_offsets_give_a_degenerate_map():
    with pytest.warns(DegenerateMapWarning, match="degenerate"):
        DyadicUnfolding().fit(U + 100 * X[:, :1])


def test_unfold_removes_row_offsets_and_keeps_names():
    rankings = load_ga_tsp()
    model = BilinPL().fit(rankings)
    utilities, fitted = (
        model.decision_function(rankings),
        unfold(model, rankings, alpha=0.1, beta=0.1),
    )
    direct = DyadicUnfolding(alpha=0.1, beta=0.1).fit(
        log_softmax(utilities, axis=1), rankings.contexts, rankings.items
    )
    assert_allclose(fitted.item_embedding_, direct.item_embedding_, atol=1e-6)
    assert list(fitted.item_names_) == list(rankings.item_names)
    assert list(fitted.context_names_) == list(rankings.names)
    assert_allclose(
        fitted.transform(utilities + 7, rankings.contexts),
        direct.transform(fitted.utilities_, rankings.contexts),
        atol=1e-5,
    )
    some = list(rankings.item_names[::9])
    assert list(unfold(model, rankings.contexts, some, beta=0.1).item_names_) == some


def test_unfold_takes_pipelines_and_similarities():
    ranks = pd.DataFrame(rankdata(-U, axis=1), columns=list("abcdefghi"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DegenerateMapWarning)
        fitted = unfold(make_pipeline(StandardScaler(), LinPL()).fit(X, ranks), X)
    assert "".join(fitted.item_names_) == "abcdefghi"
    model = SiDRa(max_steps=50, random_state=0).fit(X, X[:, 0] > 0)
    assert_array_equal(unfold(model, X, Y, dissimilarity="rank").utilities_, model.similarity(X, Y))


def test_a_pipeline_prepares_both_sides_of_a_similarity():
    frame = pd.DataFrame(10 * X + 50).rename(index="c{}".format)
    pipeline = make_pipeline(StandardScaler(), SiDRa(max_steps=50, random_state=0)).fit(
        frame, X[:, 0] > 0
    )
    fitted = unfold(pipeline, frame, frame[:9], init="svd")
    assert_allclose(fitted.utilities_, pipeline[1].similarity(pipeline[0].transform(frame))[:, :9])
    assert fitted.context_names_[1] == fitted.item_names_[1] == "c1"


def test_weights_in_a_frame_are_matched_by_name_and_their_diagonal_is_ignored():
    delta = pd.DataFrame(cdist(Y, Y, "cityblock"))
    assert smacof(delta, (1 / delta).iloc[::-1, ::-1]).stress == smacof(delta, 1 / delta).stress


BAD = {
    "utilities are constant": lambda: DyadicUnfolding().fit(np.ones((3, 4))),
    "gamma is 0": lambda: DyadicUnfolding(alpha=1, gamma=0).fit(U, X),
    "alpha is positive": lambda: DyadicUnfolding(alpha=1).fit(U),
    "utilities: row 0, column 1 is NaN": lambda: DyadicUnfolding().fit([[0, np.nan]]),
    "out of range": lambda: DyadicUnfolding(dissimilarity="inverse").fit(1000 * U),
    r"needs 8,000\.\d GB": lambda: DyadicUnfolding(alpha=1).fit(np.broadcast_to(U[0], (10**6, 9))),
    r"on 1,000,000 points needs 8,000\.0 GB": lambda: smacof(np.broadcast_to(1.0, (10**6, 10**6))),
    "all dissimilarities are zero": lambda: smacof(np.zeros((3, 3))),
    r"row 0, column 1 is -1\.0": lambda: smacof([[0, -1], [-1, 0]]),
    "asymmetric: row 0, column 1": lambda: smacof([[0, 1], [2, 0]]),
    "weights is asymmetric": lambda: smacof([[0, 1], [1, 0]], [[0, 1], [2, 0]]),
    "row 0, column 0 is not 0": lambda: smacof([[1, 0.5], [0.5, 1]]),
    "must be square": lambda: smacof(U),
    "links point 0 to point 2": lambda: smacof(1 - np.eye(4), np.kron(np.eye(2), np.ones((2, 2)))),
    r"needs \(60, 2\)": lambda: smacof(DELTA, init=Y),
}


@pytest.mark.parametrize("message", BAD)
def test_errors(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
