import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import plain
import pytest
import stepwise
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

from dyad import BilinPL, Rankings, SiDRa
from dyad.models.sidra.comparisons import KINDS, FromClasses
from dyadcore.sidra import _BLOCK, _DIRECT, Counts, Draws, DualLearner, Learner

_rng = np.random.default_rng(0)
LABELS = np.arange(120) % 4
# Two columns tell the classes apart, under ten louder ones that do not.
X = normalize(
    np.hstack(
        [np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[LABELS], _rng.standard_normal((120, 10))]
    )
)


def quick(**options):
    return SiDRa(**{"max_steps": 2000, "random_state": 0, **options})


@parametrize_with_checks([quick(max_steps=50)])
def test_scikit_learn_checks(estimator, check):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check(estimator)


@pytest.mark.parametrize("path", ["dense", "sparse blocks", "sparse direct", "dual"])
@pytest.mark.parametrize("threshold", [0.52, 2.0])
@pytest.mark.parametrize("kinds", [*([kind] for kind in KINDS), KINDS], ids=str)
def test_delayed_updates_equal_a_step_by_step_loop(kinds, threshold, path):
    samples = X * (np.random.default_rng(1).random(X.shape) < 0.6)
    draws = FromClasses(LABELS, kinds).draw(300, 3, np.random.RandomState(0))
    expected, n_draws, updates = np.eye(12), 0, 0
    for a, seconds, b, fourths in zip(*draws, strict=True):
        for better, worse in zip(samples[seconds], samples[fourths], strict=True):
            difference = np.outer(samples[a], better) - np.outer(samples[b], worse)
            P, n_draws = expit(np.sum(expected * difference)), n_draws + 1
            if threshold > P:
                eta, updates = 0.5 / (1 + 0.5 * 0.01 * updates), updates + 1
                expected = (expected + eta * (1 - P) * difference) / (1 + eta * 0.01)
                break

    W, counts, options = np.eye(12), Counts(), {"threshold": threshold, "rate": 0.5, "decay": 0.01}
    learner = Learner(
        W,
        samples if path == "dense" else sparse.csr_array(samples),
        counts,
        unit=1,
        n_threads=2,
        **options,
    )
    learner.strategy = _DIRECT if path == "sparse direct" else _BLOCK
    if path == "dual":
        learner = DualLearner(W, samples, counts, 300, unit=1, n_threads=2, **options)
    for block in slice(1), slice(1, 170), slice(170, None):
        learner.learn(Draws(*(members[block] for members in draws)))
    learner.finish()
    assert counts == Counts(n_draws, updates)
    assert_allclose(W, expected, atol=1e-13)
    assert_allclose(stepwise.blas_loop(samples, draws, **options)[0], expected, atol=1e-13)


@settings(max_examples=30)
@given(plain.seeds, st.sampled_from(KINDS))
def test_draws_are_the_kinds_of_figure_9(seed, kind):
    labels = np.random.default_rng(seed).permutation([0, 0, 0, 1, 1, 2, 3, 3])
    first, second, third, fourth = FromClasses(labels, [kind]).draw(
        400, 2, np.random.RandomState(seed)
    )
    a, b, c, d = labels[first, None], labels[second], labels[third, None], labels[fourth]
    assert np.all((a == b) & (first[:, None] != second) & (c != d) & (a != d))
    assert np.all((first == third) == (kind == "triplet"))
    assert np.all((a == c) == (kind != "disjoint"))
    assert len(np.unique(fourth)) == 8
    assert len(np.unique(second)) == 7


@pytest.mark.parametrize("dual", [False, True])
def test_wide_models_do_not_depend_on_threads_and_equal_the_loop(monkeypatch, dual):
    monkeypatch.setattr(DualLearner, "pays", lambda *_: dual)
    wide = normalize(np.random.default_rng(0).standard_normal((600, 1100)))
    alone, together = (
        quick(max_steps=100, n_jobs=n).fit(wide, np.tile(LABELS, 5)).coef_ for n in (1, 3)
    )
    assert_array_equal(alone, together)
    draws = FromClasses(np.tile(LABELS, 5), KINDS).draw(100, 10, np.random.RandomState(0))
    assert_allclose(
        alone, stepwise.blas_loop(wide, draws, threshold=0.55, rate=0.1, decay=1e-4)[0], atol=1e-12
    )


def test_every_form_of_input_gives_the_same_model(tmp_path):
    expected = quick().fit(X, LABELS).similarity(X)
    np.save(tmp_path / "X.npy", X)
    forms = [
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X),
        X.tolist(),
        np.asfortranarray(X),
    ]
    for form in [*forms, sparse.csr_matrix(X), sparse.coo_array(X), 1e6 * X]:
        assert_allclose(
            quick().fit(form, np.array(list("abcd"))[LABELS]).similarity(form), expected, atol=1e-10
        )
    single = quick(selective=False).fit(X.astype(np.float32), LABELS)
    assert single.coef_.dtype == single.similarity(X).dtype == np.float32
    assert_allclose(single.coef_, quick(selective=False).fit(X, LABELS).coef_, atol=1e-3)


def test_partial_fit_goes_on_where_fit_stopped():
    whole, halves = (
        quick(max_steps=1024).fit(X, LABELS),
        quick(max_steps=512).partial_fit(X, LABELS),
    )
    assert_allclose(halves.partial_fit(X, LABELS).coef_, whole.coef_, atol=1e-12)
    assert (halves.n_iter_, halves.n_draws_, halves.n_updates_) == (
        1024,
        whole.n_draws_,
        whole.n_updates_,
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [3, 4])
def test_explicit_comparisons(width, form):
    first, second, third, fourth = FromClasses(
        LABELS, ["triplet" if width == 3 else "disjoint"]
    ).draw(900, 1, np.random.RandomState(1))
    rows = np.column_stack(
        [first, second, fourth] if width == 3 else [first, second, third, fourth]
    )
    model = quick(max_steps=5000).fit(form(X), rows[:600])
    assert model.score(form(X), rows[600:]) > 0.9
    assert model.score(form(X), LABELS) > 0.8


def test_score_is_mean_average_precision_among_the_others():
    labels = np.append(LABELS[:-1], 9)
    model = quick().fit(X, labels)
    S, others = model.similarity(X), ~np.eye(120, dtype=bool)
    expected = [
        average_precision_score((labels == labels[i])[others[i]], S[i, others[i]])
        for i in range(119)
    ]
    assert model.score(X, labels) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("k", [1, 70])
def test_top_k_is_exact_across_tiles(monkeypatch, k):
    monkeypatch.setattr("dyad.models.sidra.estimator._TILE", 50)
    model = quick().fit(X, LABELS)
    S = model.similarity(X)
    assert_array_equal(
        model.top_k(X[:60], k, items=sparse.csr_array(X))[0], np.argsort(-S[:60])[:, :k]
    )
    np.fill_diagonal(S, -np.inf)
    indices, values = model.top_k(X, k)
    assert_array_equal(indices, np.argsort(-S)[:, :k])
    assert_allclose(values, np.take_along_axis(S, indices, axis=1))


def test_training_ends_when_no_uncertain_pair_is_left():
    model = quick(max_steps=500).fit(np.eye(4)[LABELS], LABELS)
    assert (model.n_draws_, model.n_updates_) == (5000, 0)
    assert_array_equal(model.coef_, np.eye(4))


BAD = {
    "looks one-hot": lambda: quick().fit(X, np.eye(4, dtype=int)[LABELS]),
    "comparison 0 compares a pair of samples with itself": lambda: quick().fit(X, [[0, 2, 2]]),
    "one class only": lambda: quick().fit(X, np.zeros(120)),
    "every class is a singleton": lambda: quick().fit(X, np.arange(120)),
    "need three classes": lambda: quick(kinds="disjoint").fit(X, LABELS % 2),
    "kinds must be": lambda: quick(kinds=["pair"]).fit(X, LABELS),
    "X: row 1, column 0 is NaN": lambda: quick().fit([[0], [np.nan]], [0, 1]),
    "X: row 1, column 2 is infinity": lambda: quick().fit(
        sparse.csr_array([[1, 0, 0], [0, 0, np.inf]]), [0, 1]
    ),
    r"needs 8,000\.0 GB": lambda: quick().fit(sparse.eye(120, 10**6), LABELS),
    "comparison 1 lists sample 120": lambda: quick().fit(X, [[0, 1, 2], [0, 120, 2]]),
    "one label for each": lambda: quick().fit(X, LABELS[1:]),
    "mean square norm of 0": lambda: quick().fit(0 * X, LABELS),
    r"diverged by step 2000 with learning_rate=1e\+300": lambda: quick(
        learning_rate=1e300, alpha=0
    ).fit(X.astype(np.float32), LABELS),
    "k must be a whole number from 1 to 119": lambda: quick().fit(X, LABELS).top_k(X, 120),
}


@pytest.mark.parametrize("message", BAD)
def test_errors(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()


def test_the_digits_example_beats_the_cosine(capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples" / "digit_similarity.py"), run_name="__main__"
    )
    cosine, ours = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:3])
    assert ours > cosine + 0.1


def test_uncertainty_sampling_saves_bilinpl_updates():
    rng = np.random.default_rng(0)
    contexts, items = rng.standard_normal((3000, 3)), rng.standard_normal((30, 3))
    shown = np.array([rng.permutation(30)[:2] for _ in contexts])
    order = np.argsort(-np.einsum("nc,nmc->nm", contexts, items[shown]), axis=1)
    pairs = Rankings.from_orderings(
        np.take_along_axis(shown, order, axis=1), contexts=contexts, items=items
    )
    model = BilinPL(solver="sgd", alpha=1, selective=True, random_state=0).fit(pairs)
    assert model.n_draws_ == 3000 * model.n_iter_
    assert 0 < model.n_updates_ < 0.3 * model.n_draws_
    assert model.score(pairs) > 0.9
    with pytest.raises(ValueError, match="needs solver='sgd'"):
        BilinPL(selective=True).fit(pairs)


def test_a_lone_vector_is_refused_without_printing_it():
    with pytest.raises(ValueError, match=r"got 1D array instead\. Reshape your data"):
        quick(max_steps=1).fit(X[0], LABELS)
