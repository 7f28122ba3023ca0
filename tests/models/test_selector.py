import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dyad
from dyad import ForestPL, PlackettLuce, Rankings, SelectorPL
from dyad.models.selector.neighbours import CostPairs
from dyad.models.selector.sharing import ItemKernel

RNG = np.random.default_rng(0)
X = RNG.random((400, 3))
NOISE = RNG.lognormal(sigma=0.1, size=(400, 3))
# "risky" is mostly the fastest, but times out on a fifth; "special" is good only for large x0.
SECONDS = (
    NOISE
    * np.c_[np.full(400, 60), np.where(RNG.random(400) < 0.2, 999, 45), 999 - 998 * (X[:, 0] > 0.6)]
)
NAMES = ["safe", "risky", "special"]


def runs(seconds=SECONDS, contexts=X, **options):
    options = {"lower_is_better": True, "item_names": NAMES, **options}
    return Rankings.from_scores(seconds, contexts=contexts, **options)


def selector(**options):
    return SelectorPL(**{"n_estimators": 30, "random_state": 0, **options})


def picks(model, contexts):
    return model.item_names_[model.top_k(contexts, 1)[0].ravel()].tolist()


def test_it_weighs_a_timeout_where_a_ranker_sees_one_lost_place():
    contexts = np.c_[[0.2] * 30 + [0.9] * 30, np.random.default_rng(1).random((60, 2))]
    model = selector(cutoff=100, n_estimators=210).fit(runs())
    found = picks(model, contexts)
    assert found[:30].count("safe") >= 22
    assert found[30:] == ["special"] * 30
    assert (model.single_best_, model.uses_features_, model.schedule_) == ("safe", True, [])
    assert model.feature_importances_.argmax() == 0
    ranker = ForestPL(n_estimators=30, random_state=0).fit(runs())
    assert picks(ranker, contexts[:30]).count("risky") >= 25


def test_any_record_of_a_timeout_means_the_same():
    expected = selector(cutoff=100).fit(runs()).decision_function(X[:9])
    for record in 100, np.inf, np.nan:
        data = runs(np.where(SECONDS > 100, record, SECONDS), unranked="below")
        assert_allclose(selector(cutoff=100).fit(data).decision_function(X[:9]), expected)


def test_accuracies_are_costs_with_the_sign_turned():
    seconds = np.round(SECONDS)
    gains = runs(4096 - 2 * seconds, lower_is_better=False)
    assert_allclose(
        *(selector().fit(data).decision_function(X[:9]) for data in (gains, runs(seconds)))
    )


@pytest.mark.parametrize(("contexts", "price"), [(X[::-1], 0), (X, 39), (None, 0)])
def test_features_that_do_not_pay_leave_the_single_best(contexts, price):
    model = selector(cutoff=100).fit(runs(contexts=contexts), feature_costs=price)
    assert not model.uses_features_
    assert set(picks(model, X[:20] if contexts is not None else None)) == {"safe"}


def test_feature_costs_are_joined_by_name():
    names = [f"instance {i}" for i in range(400)]
    # They cost much only where one algorithm is as good as another.
    data = runs(pd.DataFrame(np.where(X[:, 1:2] > 0.5, 999, SECONDS), names, NAMES))
    prices = pd.Series(50.0 * (X[:, 1] > 0.5), names)[::-1]
    with pytest.warns(dyad.UnusedDataWarning, match="tie all"):
        assert selector(cutoff=100).fit(data, feature_costs=prices).uses_features_


def test_a_short_run_is_proposed_if_it_often_succeeds():
    lucky = np.where(np.random.default_rng(1).random(400) < 0.5, 0.5, 999)
    model = selector(cutoff=100, presolve=True).fit(
        runs(np.c_[SECONDS[:, 0], lucky, 70 * NOISE[:, 2]])
    )
    ((name, seconds),) = model.schedule_
    assert name == "risky"
    assert 0.5 <= seconds < 1
    assert selector(cutoff=100, presolve=True).fit(runs(NOISE * [20, 30, 40])).schedule_ == []


def test_the_local_fit_is_the_basic_model_of_weighted_pairs():
    regrets = np.random.default_rng(0).random((30, 4))
    regrets[::3, 1] = np.nan
    shares = np.random.default_rng(1).random(30)
    found = (
        CostPairs.of(regrets, np.arange(4.0))
        .softened()
        .utilities(sparse.csr_array(shares[None]), 1)[0]
    )
    gaps = np.cbrt(regrets)[:, None, :] - np.cbrt(regrets)[:, :, None]
    row, winner, loser = np.nonzero(gaps > 0)
    pairs = Rankings.from_orderings(
        np.c_[winner, loser], 4, "unobserved", weights=shares[row] * gaps[gaps > 0]
    )
    expected = PlackettLuce(alpha=0).fit(pairs).decision_function(None)[0]
    assert_allclose(found - found.mean(), expected - expected.mean(), atol=5e-3)


def test_leaving_an_item_out_equals_a_kernel_without_it():
    rng = np.random.default_rng(0)
    features, utilities = rng.standard_normal((7, 2)), rng.standard_normal((3, 7))
    kernel = ItemKernel.of(features, np.arange(7))
    covariance = np.linalg.inv(kernel.precision)
    expected = utilities[:, 1:] @ np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    assert_allclose(kernel.from_others(utilities, features[:1], np.array([0]))[:, 0], expected)


def test_item_features_count_where_they_help_and_place_new_items():
    rng = np.random.default_rng(0)
    doses, contexts = np.linspace(0, 1, 40)[:, None], rng.random((150, 1))
    errors = (contexts - doses.T) ** 2 + 0.02 * rng.standard_normal((150, 40))
    errors[rng.random(errors.shape) < 0.6] = np.nan

    def fitted(items):
        return selector().fit(
            runs(errors, contexts, items=items, item_names=None, unranked="unobserved")
        )

    model = fitted(doses)
    assert model.weights_[1] > 0.5 > 0.2 > fitted(rng.random((40, 1))).weights_[1]
    assert_array_equal(model.predict([[0.1], [0.9]], [[0.11], [0.91]]), [[1, 2], [2, 1]])


def test_threads_and_saving_change_nothing(tmp_path):
    model = selector(cutoff=100, presolve=True, n_jobs=1).fit(runs())
    model.save(tmp_path / "model")
    for other in (
        dyad.load(tmp_path / "model"),
        selector(cutoff=100, presolve=True, n_jobs=3).fit(runs()),
    ):
        assert_array_equal(other.decision_function(X), model.decision_function(X))
        assert other.schedule_ == model.schedule_


@pytest.mark.parametrize(
    ("options", "data", "price", "message"),
    [
        ({"presolve": True}, runs(), 0, "presolve needs the cutoff"),
        ({"cutoff": 9}, runs(lower_is_better=False), 0, "higher scores are better"),
        ({"cutoff": 9}, Rankings.from_ranks([[1, 2], [2, 1]]), 0, "have no scores"),
        ({"cutoff": 0.1}, runs(), 0, "is the cutoff too low"),
        ({}, runs(np.where(SECONDS > 100, np.inf, SECONDS)), 0, "infinite score.*pass the cutoff"),
        ({}, runs(), -1, "feature_costs: row 0"),
        ({}, runs(), [1, 2], "feature_costs"),
    ],
)
def test_bad_arguments(options, data, price, message):
    with pytest.raises(ValueError, match=message):
        selector(**options).fit(data, feature_costs=price)


@pytest.mark.parametrize(
    ("name", "value"), [("_single_best", 3), ("margin_", np.nan), ("_has_runs", np.full(3, 2))]
)
def test_a_file_with_a_senseless_field_is_refused(name, value, tmp_path):
    model = selector(n_estimators=3).fit(runs()[:30])
    setattr(model, name, value)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        dyad.load(tmp_path / "model")
