import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from dyad import BilinPL, IdentifiabilityWarning, PLNet, Rankings

SOLVERS = ["adam", "sbp"]
_rng = np.random.default_rng(0)
X, Y = _rng.uniform(-2, 2, (400, 2)), _rng.uniform(-2, 2, (12, 1))
# Each context likes the items near its own ideal point, which no bilinear model can say.
U = -2 * np.abs(X[:, :1] - Y.T)
GAPS = (X[:, :1] - Y.T)[..., None]


def ideal_points(kind, rows):
    if kind == "varying":
        dyads = np.stack(
            [
                np.random.default_rng(0).integers(400, size=U.shape),
                np.tile(np.arange(12), (400, 1)),
            ],
            axis=2,
        )[rows]
        order = np.argsort(-U[dyads[..., 0], dyads[..., 1]], axis=1)
        return Rankings.from_dyads(
            np.take_along_axis(dyads, order[..., None], axis=1), contexts=X, items=Y
        )
    tables = {
        "items": {"contexts": X[rows], "items": Y},
        "unscaled": {"contexts": X[rows] * [1e-4, 1e6] + 50, "items": 1e3 * Y - 1e5},
        "labels": {"contexts": X[rows]},
        "dyads alone": {"dyad_features": GAPS[rows]},
    }
    return Rankings.from_scores(U[rows], **tables[kind])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", ["items", "unscaled", "labels", "dyads alone", "varying"])
def test_defaults_learn_what_is_not_linear(kind, solver):
    train, test = ideal_points(kind, slice(300)), ideal_points(kind, slice(300, None))
    score = PLNet(solver=solver, random_state=0, tol=1e-3).fit(train).score(test)
    assert score > 0.9
    # With a line of its own for each label, a linear model can say it too.
    assert kind == "labels" or score > BilinPL().fit(train).score(test) + 0.02


@pytest.mark.parametrize("solver", SOLVERS)
def test_early_stopping_restores_the_best_weights(solver):
    noisy = Rankings.from_scores(
        U[:40] + np.random.default_rng(0).normal(0, 6, (40, 12)), contexts=X[:40]
    )
    model = PLNet(solver=solver, random_state=0).fit(noisy)
    assert len(model.loss_curve_) == len(model.validation_loss_curve_) == model.n_iter_
    assert model.best_iter_ == np.argmin(model.validation_loss_curve_) + 1 < model.n_iter_
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        stopped = PLNet(solver=solver, random_state=0, max_iter=model.best_iter_).fit(noisy)
    assert_array_equal(model.utilities(noisy), stopped.utilities(noisy))


def test_validation_rankings_are_drawn_from_all_over_sorted_data():
    order = np.argsort(X[:, 0])
    model = PLNet(random_state=0, validation_fraction=0.3, tol=1e-3).fit(
        ideal_points("items", order)
    )
    assert min(model.validation_loss_curve_) < 1.5 * min(model.loss_curve_)


def test_weights_are_reported_in_the_users_units():
    rankings = ideal_points("unscaled", slice(50))
    model = PLNet(hidden_layer_sizes=(5, 3), early_stopping=False, tol=0.1, random_state=0).fit(
        rankings
    )
    layer = np.hstack(
        [rankings.contexts[rankings.context_index], rankings.items[rankings.item_index]]
    )
    for W, b in zip(model.coefs_, model.intercepts_, strict=False):
        layer = expit(layer @ W + b)
    assert_allclose(layer @ model.coefs_[-1][:, 0], model.utilities(rankings), atol=1e-7)
    assert model.validation_loss_curve_ == []


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_penalty_shrinks_the_weights(solver):
    rankings = ideal_points("items", slice(60))
    models = [
        PLNet(solver=solver, alpha=alpha, tol=0.01, random_state=0).fit(rankings)
        for alpha in (0, 30)
    ]
    free, penalised = (np.linalg.norm(model.coefs_[0]) for model in models)
    assert penalised < 0.7 * free


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
@pytest.mark.parametrize("rate", [1e4, 1e300])
def test_a_diverging_rate_is_an_error(solver, activation, rate):
    model = PLNet(solver=solver, activation=activation, alpha=0, learning_rate=rate, random_state=0)
    with pytest.raises(ValueError, match=r"diverged by step \d+ with learning_rate=1"):
        model.fit(ideal_points("items", slice(None)))
    assert not hasattr(model, "coefs_")


@pytest.mark.parametrize("solver", SOLVERS)
def test_partial_fit_learns_and_takes_new_labels(solver):
    model = PLNet(solver=solver, random_state=0).partial_fit(
        Rankings.from_scores(U[:50, :6], contexts=X[:50])
    )
    for start in [0, 100, 200] * 20:
        model.partial_fit(ideal_points("labels", slice(start, start + 100)))
    assert model.n_iter_ == 61
    test = ideal_points("labels", slice(300, None))
    before = model.score(test)
    assert before > 0.85
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=1e300, alpha=0).partial_fit(test)
    assert model.score(test) == before


def test_a_label_that_never_occurs_is_an_average_one():
    with pytest.warns(IdentifiabilityWarning, match="never occur.*: 11"):
        model = PLNet(tol=0.01, random_state=0).fit(
            Rankings.from_scores(np.where(np.arange(12) < 11, U, np.nan), contexts=X)
        )
    labels = model.coefs_[0][2:]
    assert_allclose(labels[-1], labels[:-1].mean(axis=0))


@pytest.mark.parametrize("sizes", [(), (4, 0), (2.5,)])
def test_bad_layers(sizes):
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        PLNet(hidden_layer_sizes=sizes).fit(ideal_points("items", slice(9)))


def test_validation_never_takes_a_labels_only_ranking():
    rankings = Rankings.from_orderings([list("abc")] * 30 + [["rare", "a"]])
    for seed in range(5):
        model = PLNet(hidden_layer_sizes=8, validation_fraction=0.8, tol=0.01, random_state=seed)
        assert model.fit(rankings).predict(None, ["rare", "b"])[0, 0] == 1
