"""The forest, the boosted trees and the stack, beyond the contract."""

import sys

import numpy as np
import plain
import pytest
import real_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.model_selection import train_test_split

import dyad
from dyad import IBPL, BilinPL, BoostedPL, EnsemblePL, ForestPL, PlackettLuce, Rankings
from dyad.boosting import Objective
from dyad.metrics import log_loss
from dyad.models.trees import boosted, growing
from dyad.models.trees.boosted import _parse_trees

lightgbm = pytest.importorskip("lightgbm")

_rng = np.random.default_rng(0)
X, Y = _rng.uniform(-1, 1, (600, 2)), _rng.uniform(-1, 1, (12, 1))
U = 4 * np.sign(X[:, :1] * X[:, 1:]) @ Y.T  # no linear model can learn this
R = rankdata(-U - _rng.gumbel(size=U.shape), axis=1)


def test_a_forest_of_single_leaves_is_the_basic_model():
    ranks = np.where(_rng.random(R.shape) < 0.2, np.nan, (R + 1) // 2)[:60]
    forest = ForestPL(n_estimators=2, min_samples_leaf=60, prior=1e-9).fit(X[:60], ranks)
    basic = PlackettLuce(alpha=0).fit(None, ranks)
    assert_allclose(forest.predict_proba(X[:1]), basic.predict_proba(), atol=1e-5)

    rows, winners, losers = np.nonzero(ranks[:, :, None] < ranks[:, None])
    weights = 1 / np.isfinite(ranks).sum(axis=1)[rows]
    basic.fit(Rankings.from_pairs(winners, losers, weights=weights))
    forest.set_params(pairwise=True)
    assert_allclose(forest.predict_proba(X[:1]), basic.predict_proba(), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [ForestPL(n_estimators=30), BoostedPL(learning_rate=0.2), EnsemblePL(cv=2)],
    ids=lambda model: type(model).__name__,
)
def test_trees_learn_an_interaction_whatever_the_threads(model):
    model.set_params(random_state=0, n_jobs=1).fit(X[:400], R[:400])
    assert model.score(X[400:], R[400:]) > 0.5 > 0.2 > BilinPL().fit(X, R).score(X, R)
    other = clone(model).set_params(n_jobs=2).fit(X[:400], R[:400])
    assert_array_equal(other.decision_function(X[400:]), model.decision_function(X[400:]))


def test_the_forest_reaches_the_record_on_housing(shared):
    X, queries, ranks, truth = train_test_split(
        *real_data.kebi(shared.folder, "housing"), test_size=0.2, random_state=0
    )
    assert ForestPL(random_state=0).fit(X, ranks).score(queries, truth) > 0.8


def test_boosting_ranks_new_items_and_stops_early(tmp_path, monkeypatch):
    model = BoostedPL(learning_rate=0.2, random_state=0)
    model.fit(Rankings.from_ranks(R[:, :8], contexts=X, items=Y[:8])).save(tmp_path / "model")
    assert model.n_iter_ == np.argmin(model.validation_loss_curve_) + 1 < model.max_iter
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    new = Rankings.from_scores(U[:, 8:], contexts=X, items=Y[8:])
    assert dyad.load(tmp_path / "model").score(new) > 0.6
    with pytest.raises(ImportError, match=r"pip install .dyadrank\[boost\]"):
        model.fit(new)


@pytest.mark.parametrize("items", [None, Y], ids=["labels", "features"])
def test_boosted_predictions_have_the_loss_that_training_saw(items):
    rankings = Rankings.from_ranks(R, contexts=X, items=items)
    model = BoostedPL(max_iter=8, early_stopping=False, random_state=0).fit(rankings)
    assert -model.log_likelihood(rankings) / len(X) == pytest.approx(model.loss_curve_[-1])


def test_the_objective_equals_finite_differences():
    grades, sizes = np.array([2, 0, 1, 1, 0, 3, 1, 1, 4]), [4, 2, 2, 1]
    scores, weights = _rng.standard_normal(9), np.repeat([1, 2.5, 1, 1], sizes)

    order = [0, 2, 3, 1, 5, 4]  # the other groups prefer nothing
    rankings = Rankings.from_orderings([[0, (1, 2), 3], [0, 1]], weights=[1, 2.5])

    def nll(u):
        return plain.likelihood(u[order], rankings)[0]

    def terms(u):
        return Objective().for_sklearn(grades, u, weights, sizes)

    assert_allclose(terms(scores)[0], plain.finite_differences(nll, scores), atol=1e-7)
    hessian = plain.finite_differences(lambda u: terms(u)[0], scores)
    assert_allclose(terms(scores)[1], np.diagonal(hessian), atol=1e-7)
    with pytest.raises(ValueError, match="the groups hold 8 rows"):
        Objective().for_sklearn(grades, scores, None, [4, 4])


def test_the_objective_drives_lightgbm_in_both_interfaces():
    table = np.column_stack([np.repeat(X, 12, axis=0), np.tile(Y, (600, 1))])
    grades, group, objective = 12 - R.ravel(), [12] * 600, Objective()
    data, history = lightgbm.Dataset(table, grades, group=group), {}
    booster = lightgbm.train(
        {"objective": objective, "verbosity": -1, "num_threads": 1},
        data,
        20,
        valid_sets=[data],
        feval=objective.metric,
        callbacks=[lightgbm.record_evaluation(history)],
    )
    utilities = booster.predict(table)
    assert history["training"]["pl_log_loss"][-1] == pytest.approx(
        log_loss(R, utilities.reshape(R.shape))
    )
    ranker = lightgbm.LGBMRanker(
        objective=objective.for_sklearn, n_estimators=20, verbose=-1, n_jobs=1
    )
    assert_allclose(ranker.fit(table, grades, group=group).booster_.predict(table), utilities)
    trees, values = _parse_trees(booster.model_to_string(), 1)
    assert_allclose(values[trees.leaves(table, 1)].sum(axis=1), utilities)


def test_the_stack_names_the_features_that_no_member_takes():
    items = np.random.default_rng(0).random((R.shape[1], 2))
    data = Rankings.from_ranks(R[:60], contexts=X[:60], items=items)
    with pytest.warns(UserWarning, match="does not use .*item.*none of its estimators") as said:
        EnsemblePL(estimators=[IBPL(n_neighbors=9)], cv=2).fit(data)
    assert len(said) == 1
    EnsemblePL(estimators=[IBPL(n_neighbors=9), BilinPL(alpha=1)], cv=2).fit(data)


def test_the_stack_calibrates_an_overconfident_member_and_drops_a_useless_one():
    member = IBPL(n_neighbors=2)
    stack = EnsemblePL(estimators=[PlackettLuce(alpha=1e6), member], random_state=0)
    stack.fit(X[:400], R[:400])
    assert [type(kept) for kept in stack.estimators_] == [IBPL]
    assert 0 < stack.weights_[0] < 0.8
    losses = [-m.log_likelihood(X[400:], R[400:]) for m in (stack, member.fit(X[:400], R[:400]))]
    assert losses[0] < losses[1]


def test_boosting_copes_with_tiny_weights_twin_labels_and_little_data():
    model = BoostedPL(max_iter=30, learning_rate=0.3, random_state=0)
    assert model.fit(X, R, sample_weight=np.full(len(X), 1e-9)).score(X, R) > 0.5
    twins = Rankings.from_scores(np.sign(X[:100, :1]) * np.arange(40), contexts=X[:100, :1])
    assert model.fit(twins).score(twins) > 0.8
    with pytest.warns(dyad.IdentifiabilityWarning, match="lower min_samples_leaf"):
        model.fit(X[:15], R[:15])


@pytest.mark.parametrize("seed", range(5))
def test_boosting_goes_on_after_a_round_without_a_split(seed):
    rankings = Rankings.from_ranks(R, contexts=X, items=Y)
    model = BoostedPL(max_iter=30, max_features=0.5, early_stopping=False, random_state=seed)
    assert len(model.fit(rankings).loss_curve_) == 30


def test_trees_of_samples_rank_about_as_well_whatever_the_threads():
    forests = [
        ForestPL(n_estimators=40, max_samples=most, n_jobs=n_jobs, random_state=0).fit(
            X[:500], R[:500]
        )
        for most, n_jobs in [(None, 1), (200, 1), (200, 3)]
    ]
    assert [len(forest._members) for forest in forests] == [20_000, 8_000, 8_000]
    assert_array_equal(forests[1].decision_function(X), forests[2].decision_function(X))
    whole, sampled = (forest.score(X[500:], R[500:]) for forest in forests[:2])
    assert sampled > whole - 0.05


def test_a_projection_of_many_labels_ranks_about_as_well(monkeypatch):
    labels = np.linspace(-1, 1, 80)[None]
    ranks = rankdata(
        -4 * np.sign(X[:, :1] * X[:, 1:]) * labels - _rng.gumbel(size=(600, 80)), axis=1
    )
    forest = ForestPL(n_estimators=20, min_samples_leaf=4, random_state=0)
    exact = forest.fit(X[:500], ranks[:500]).score(X[500:], ranks[500:])
    monkeypatch.setattr(growing, "_MOST_EXACT_CELLS", 0)
    assert forest.fit(X[:500], ranks[:500]).score(X[500:], ranks[500:]) == pytest.approx(
        exact, abs=0.03
    )


@pytest.mark.parametrize("items", [None, Y], ids=["labels", "features"])
def test_boosting_on_large_data_keeps_the_best_round_of_its_search(monkeypatch, capfd, items):
    data = Rankings.from_ranks(R, contexts=X, items=items)
    model = BoostedPL(learning_rate=0.3, n_iter_no_change=5, random_state=0)
    refitted = model.fit(data[:500]).score(data[500:])
    for name, value in (
        ("_LARGE", 4000),
        ("_ENOUGH_HELD", 600),
        ("_DRAWN", 3000),
        ("_CELLS", 1 << 14),
    ):
        monkeypatch.setattr(boosted, name, value)
    model.fit(data[:500])
    assert model.n_iter_ == len(model.loss_curve_) == np.argmin(model.validation_loss_curve_) + 1
    assert model.score(data[500:]) > refitted - 0.08
    assert capfd.readouterr().out == ""


def test_a_member_does_not_silently_lose_its_item_effects():
    stack = EnsemblePL(estimators=[dyad.JointPL(alpha=1, item_effects=True)])
    with pytest.raises(ValueError, match="JointPL cannot have item effects"):
        stack.fit(U[:, :, None], R)
