import tracemalloc

import numpy as np
import pandas as pd
import plain
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from dyad import BilinPL, IdentifiabilityWarning, JointPL, LinPL, PlackettLuce, Rankings, pl_loss
from dyad.datasets import make_dyad_ranking

SOLVERS = ["lbfgs", "mm", "sgd"]
DATA, TRUTH = make_dyad_ranking(
    300, 8, n_item_features=3, coef_std=0.7, return_coef=True, random_state=0
)
X, Y, R = DATA.contexts, DATA.items, DATA.to_ranks()


def weights(model):
    return np.concatenate([model.coef_.ravel(), model.intercept_, model.dyad_coef_])


def with_tables(contexts=X, items=Y, **options):
    return Rankings.from_ranks(R, contexts=contexts, items=items, **options)


@pytest.mark.parametrize("solver", ["lbfgs", "mm"])
@pytest.mark.parametrize("alpha", [0, 2.0])
@pytest.mark.parametrize(
    ("contexts", "n_items", "c"),
    [(kind, 6, c) for kind in ("own", "shared", "varying") for c in (0, 3)] + [("shared", 40, 0)],
)
def test_fit_is_the_minimum_norm_optimum_of_the_stated_objective(
    solver, alpha, contexts, n_items, c
):
    rankings = plain.random_rankings(
        np.random.default_rng(1),
        200,
        n_items,
        tied=True,
        weighted=True,
        r=2,
        c=c,
        d=2,
        contexts=contexts,
    )
    Z = plain.design_matrix(rankings)

    def objective(w):
        nll, gradient = pl_loss(Z @ w, rankings, ties="breslow")
        return nll + alpha / 2 * w @ w, Z.T @ gradient + alpha * w

    # Started at 0, an optimiser without a preconditioner never leaves the span of the gradients.
    best = minimize(objective, np.zeros(Z.shape[1]), jac=True, method="BFGS", tol=1e-9)
    model = BilinPL(alpha=alpha, solver=solver, scale=False, ties="breslow").fit(rankings)
    assert_allclose(weights(model), best.x, atol=1e-4)


def test_the_penalty_sees_standardised_features():
    contexts, items = X * [100, 0.1] + 5, Y * [1, 30, 0.5] - 2
    scaled = [(table - table.mean(0)) / table.std(0) for table in (contexts, items)]
    ours = BilinPL(alpha=20).fit(with_tables(contexts, items))
    by_hand = BilinPL(alpha=20, scale=False).fit(with_tables(*scaled))
    assert_allclose(ours.predict_proba(contexts), by_hand.predict_proba(scaled[0]), atol=1e-6)
    assert_allclose(
        ours.decision_function(contexts), (contexts @ ours.coef_ + ours.intercept_) @ items.T
    )


def test_choices_are_multinomial_logistic_regression():
    labels = np.array(list("abcdefgh"))[R.argmin(axis=1)]
    theirs = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, labels, np.full(len(X), 0.5))
    ours = LinPL(alpha=2, fit_intercept=False, scale=False).fit(X, labels)
    assert_array_equal(ours.item_names_, theirs.classes_)
    assert_allclose(ours.coef_.T, theirs.coef_, atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_solvers_recover_the_generator_and_agree(solver):
    model, best = BilinPL(solver=solver, random_state=0).fit(DATA), BilinPL().fit(DATA)
    assert model.alpha_ == best.alpha_
    assert_allclose(weights(model), weights(best), atol=0.05 if solver == "sgd" else 1e-5)
    assert_allclose(weights(model), TRUTH.ravel(), atol=0.3)


def test_automatic_alpha_finds_the_prior():
    rng = np.random.default_rng(0)
    for spread in 0.3, 1.5:
        utilities = rng.normal(0, spread, 300)
        shown = np.array([rng.permutation(300)[:6] for _ in range(1500)])
        order = np.argsort(-utilities[shown] - rng.gumbel(size=shown.shape), axis=1)
        model = PlackettLuce().fit(
            Rankings.from_orderings(np.take_along_axis(shown, order, axis=1))
        )
        assert model.alpha_ == pytest.approx(1 / utilities.var(), rel=0.3)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("solver", ["lbfgs", "mm"])
def test_units_and_offsets_leave_the_optimum_alone(solver, scale):
    expected = BilinPL(alpha=0).fit(DATA).log_likelihood(DATA)
    for contexts, items in [
        (X * [1e6, 1e-3], Y),
        (X, Y * [1e6, 1e-3, 1]),
        (X, np.add(Y, [1000, 0, 0])),
        (np.add(X, [1e4, 0]), Y),
    ]:
        rankings = with_tables(contexts, items)
        model = BilinPL(alpha=0, solver=solver, scale=scale).fit(rankings)
        assert model.log_likelihood(rankings) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("alpha", [0, 1])
def test_redundant_columns_get_the_minimum_norm(solver, alpha):
    one_hot = np.eye(2)[np.arange(8) % 2]
    rankings = with_tables(
        np.column_stack([X, X[:, 0], np.full(300, 0.1)]),
        np.column_stack([Y, Y[:, 1], one_hot, np.full(8, 7.0)]),
    )
    model = BilinPL(alpha=alpha, solver=solver, random_state=0).fit(rankings)
    W = np.vstack([model.coef_, model.intercept_])
    assert_allclose(W[0], W[2], atol=1e-8)
    assert_allclose(W[:, 1], W[:, 3], atol=1e-8)
    assert_allclose(W[:, 4], -W[:, 5], atol=1e-8)
    assert_array_equal(W[3], 0)
    assert_array_equal(W[:, 6], 0)
    assert model.score(rankings) > BilinPL().fit(DATA).score(DATA) - 0.01


def separated():
    rng = np.random.default_rng(0)
    wins = [[0, *rng.permutation([1, 2, 3])] for _ in range(30)]
    yield PlackettLuce, Rankings.from_orderings(wins, item_names=list("abcd")), "label 'a'"
    phi = np.stack([-R, rng.standard_normal(R.shape)], axis=2)
    yield JointPL, Rankings.from_ranks(R, dyad_features=phi), "dyad feature 0"
    phi = np.stack([rng.standard_normal(R.shape), (R == 1) & (np.arange(300) < 3)[:, None]], axis=2)
    yield BilinPL, with_tables(dyad_features=phi), "dyad feature 1"
    yield LinPL, Rankings.from_scores(X @ rng.standard_normal((2, 4)), contexts=X), "label"


@pytest.mark.parametrize(("kind", "rankings", "culprit"), list(separated()))
@pytest.mark.parametrize("solver", ["lbfgs", "mm"])
def test_separation(kind, rankings, culprit, solver):
    assert np.abs(kind(solver=solver).fit(rankings).coef_).max() < 1e4
    with pytest.warns(IdentifiabilityWarning, match=f"separation.*{culprit}"):
        assert np.isfinite(kind(alpha=0, solver=solver).fit(rankings).coef_).all()


@pytest.mark.parametrize("extra", [0, 60])
@pytest.mark.parametrize("alpha", [0, "auto"])
def test_unlinked_and_unseen_labels(alpha, extra):
    lists = [["a", "b"], ["a", "b"], ["b", "a"], ["c", "d"], ["d", "c"], ["d", "c"]] * 9 + [["e"]]
    rankings = Rankings.from_orderings(lists, item_names=[*"abcde", *map(str, range(extra))])
    with (
        pytest.warns(IdentifiabilityWarning, match=r"2 groups.*\['a', 'b'\]; \['c', 'd'\]"),
        pytest.warns(IdentifiabilityWarning, match="never occur.*'e'"),
    ):
        coef = PlackettLuce(alpha=alpha).fit(rankings).coef_
    assert_allclose(coef[:5] / coef[0], [1, -1, -1, 1, 0], atol=1e-6)


def test_top_k_lists_of_many_labels():
    rng = np.random.default_rng(0)
    top = np.argsort(-rng.normal(0, 0.5, 60) - rng.gumbel(size=(900, 60)), axis=1)[:, :3]
    implicit = Rankings.from_orderings(top, 60, "below")
    fits = [
        PlackettLuce(alpha=1).fit(r).coef_
        for r in (implicit, Rankings.from_ranks(implicit.to_ranks()))
    ]
    assert_allclose(*fits, atol=1e-5)


def test_wide_features_use_a_diagonal_preconditioner():
    rng = np.random.default_rng(0)
    rankings = plain.random_rankings(rng, 20, 3, lengths=3, r=2100, d=2100)
    Z, w = plain.design_matrix(rankings), weights(LinPL(alpha=50, scale=False).fit(rankings))
    assert_allclose(Z.T @ pl_loss(Z @ w, rankings)[1], -50 * w, atol=1e-4)


def test_new_items_by_table():
    model, new = BilinPL().fit(with_tables(items=pd.DataFrame(Y, columns=list("pqr")))), np.eye(3)
    expected = X @ model.coef_ + model.intercept_
    assert_allclose(model.decision_function(X, new), expected)
    assert_allclose(
        model.decision_function(X, pd.DataFrame(new[:, ::-1], columns=list("rqp"))), expected
    )
    assert model.score(with_tables(items=-Y)) == pytest.approx(-model.score(DATA))
    with pytest.raises(ValueError, match="without item features"):
        LinPL().fit(DATA).predict(X, new)


def test_equal_utilities_score_zero():
    model = PlackettLuce().fit(Rankings.from_pairs([0, 1], [1, 0]))
    assert_array_equal(model.predict(), [[1, 1]])
    assert model.score(Rankings.from_pairs([0], [1])) == 0


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_iteration_limit_warns(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert BilinPL(solver=solver, max_iter=2).fit(DATA).n_iter_ == 2


def test_mm_never_raises_the_objective():
    # Here the plain step of eq. 24 goes from 84.67 to 87.84.
    phi = np.zeros((2, 20, 1))
    phi[0, 0] = phi[1, 1] = 1
    rankings = Rankings.from_ranks([range(20)] * 2, dyad_features=phi)
    with pytest.warns(ConvergenceWarning):
        path = [
            JointPL(alpha=0, solver="mm", max_iter=n).fit(rankings).log_likelihood(rankings)
            for n in (1, 2, 3)
        ]
    assert -84.67 < path[0] <= path[1] <= path[2]


def test_mm_refuses_millions_of_weights():
    rankings = Rankings.from_pairs([0], [1], contexts=np.ones((1, 2000)), items=np.eye(2, 1000))
    with pytest.raises(MemoryError, match=r"64,064\.0 GB"):
        BilinPL(solver="mm").fit(rankings)


@pytest.mark.parametrize("rate", [1e4, 1e308])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_diverging_rate_is_an_error(rate, method):
    model = BilinPL(solver="sgd", alpha=0, learning_rate=rate, random_state=0)
    with pytest.raises(ValueError, match=r"diverged by step \d+ with learning_rate=1"):
        getattr(model, method)(DATA)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("batch", [1, 60])
def test_partial_fit_approaches_the_batch_fit(batch):
    rankings, model = with_tables(X * [1000, 0.01] + 50), BilinPL(random_state=0)
    for start in [*range(0, 300, batch)] * (4 if batch == 1 else 10):
        model.partial_fit(rankings[start : start + batch])
    best = BilinPL().fit(rankings)
    assert model.log_likelihood(rankings) == pytest.approx(best.log_likelihood(rankings), rel=0.04)
    before = best.log_likelihood(rankings)
    assert best.partial_fit(rankings).log_likelihood(rankings) == pytest.approx(before, rel=0.02)


def test_partial_fit_takes_new_labels():
    model = PlackettLuce(random_state=0).partial_fit(Rankings.from_pairs(["m"] * 200, ["z"] * 200))
    model.partial_fit(Rankings.from_pairs(["a"] * 20, ["m"] * 20))
    assert list(model.item_names_[model.top_k(None, 3)[0][0]]) == ["a", "m", "z"]


def test_progress_goes_to_stderr_on_request(capsys):
    BilinPL().fit(DATA)
    assert capsys.readouterr() == ("", "")
    BilinPL(verbose=True).fit(DATA)
    out, err = capsys.readouterr()
    assert not out
    assert "BilinPL" in err
    assert "loss=" in err


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_fits_ignore_n_jobs_and_copy_little(dtype):
    source = make_dyad_ranking(
        100_000, 6, n_context_features=64, n_item_features=5, coef_std=1, random_state=0
    )
    contexts = source.contexts.astype(dtype)
    tracemalloc.start()
    alone = BilinPL(alpha=100, n_jobs=1, tol=1e-3).fit(contexts, source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < contexts.nbytes
    assert_array_equal(
        BilinPL(alpha=100, n_jobs=3, tol=1e-3).fit(contexts, source).coef_, alone.coef_
    )


@pytest.mark.parametrize(
    ("solver", "dtype"), [("sgd", np.float64), ("lbfgs", np.float32), ("mm", np.float32)]
)
def test_separation_is_found_without_full_precision(solver, dtype):
    telltale = (R[:, 0] == 1) & (np.arange(300) < 100)
    with pytest.warns(IdentifiabilityWarning, match="separation.*label 0"):
        LinPL(alpha=0, solver=solver, random_state=0).fit(
            np.column_stack([X, telltale]).astype(dtype), R
        )


def test_sgd_that_stalls_warns():
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        LinPL(solver="sgd", alpha=1, learning_rate=1e-9).fit(X, R)


def test_float32_contexts_do_not_blur_float64_timestamps():
    rankings = with_tables(X.astype(np.float32), np.add(Y, [1.7e9, 0, 0]))
    model = BilinPL().fit(rankings)
    assert model.score(rankings) == pytest.approx(BilinPL().fit(DATA).score(DATA), abs=1e-3)
    assert_array_equal(model.predict(rankings[:1]), model.predict(rankings)[:1])


def test_a_column_of_rounding_errors_is_constant():
    noise = np.where(np.arange(300) % 2, 0.1 + 0.2, 0.3)
    assert_array_equal(LinPL().fit(np.column_stack([X, noise]), R).coef_[2], 0)


def test_partial_fit_survives_a_feature_whose_spread_grows():
    late = X[::-1, 0] * np.where(np.arange(300) < 20, 1e-4, 1)
    rankings, model = with_tables(np.column_stack([X, late])), BilinPL(random_state=0)
    for start in range(0, 300, 10):
        model.partial_fit(rankings[start : start + 10])
    assert model.score(rankings) > 0.9 * BilinPL().fit(DATA).score(DATA)
