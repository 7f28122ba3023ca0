import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from dyad import IBPL, Rankings
from dyad.baselines import IBMallows
from dyad.metrics import kendall_tau

nan = np.nan
both = pytest.mark.parametrize("kind", [IBPL, IBMallows])


@both
@pytest.mark.parametrize(("n_items", "k"), [(2, 1), (9, 3), (60, 20)])
def test_neighbours_that_agree_give_their_ranking(kind, n_items, k):
    ranks = np.random.default_rng(0).permutation(n_items) + 1
    X, R = np.arange(40.0)[:, None], np.array([ranks] * 20 + [ranks[::-1]] * 20)
    model = kind(n_neighbors=k).fit(X, R)
    assert_array_equal(model.predict([[0], [39]]), R[[0, -1]])
    assert np.isfinite(model.decision_function(X)).all()


@both
def test_more_neighbours_than_rankings(kind):
    with pytest.raises(ValueError, match="n_neighbors is 3, but only n_samples = 2"):
        kind(n_neighbors=3).fit([[0], [1], [2]], [[1, 2], [2, 1], [1, 1]])


@both
def test_a_context_is_needed_for_each_ranking(kind):
    with pytest.raises(ValueError, match="there is none"):
        kind().fit(Rankings.from_pairs([0], [1]))
    with pytest.raises(ValueError, match="varies"):
        kind().fit(Rankings.from_dyads([[(0, 0), (1, 1)]], contexts=np.eye(2)))


@both
def test_the_size_follows_the_noise(kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 6, (400, 1))
    U = np.sin(3 * X + np.arange(6))
    clean, noisy = (
        kind().fit(X, rankdata(U + rng.normal(0, sd, U.shape), axis=1)).n_neighbors_
        for sd in (0, 1.5)
    )
    assert clean <= 5 < 12 <= noisy


@both
def test_distance_weights_and_scaling(kind):
    X, R = [[0, 0], [1, 1000], [3, 0]], [[1, 2], [2, 1], [2, 1]]
    assert_array_equal(kind(n_neighbors=3).fit(X, R).predict([[0, 0]]), [[2, 1]])
    assert_array_equal(
        kind(n_neighbors=3, weights="distance").fit(X, R).predict([[0, 0]]), [[1, 2]]
    )
    assert_array_equal(kind(n_neighbors=1).fit(X, R).predict([[-9, 600]]), [[1, 2]])
    assert_array_equal(kind(n_neighbors=1, scale=False).fit(X, R).predict([[-9, 600]]), [[2, 1]])


def test_ibpl_on_all_rankings_is_the_basic_model(shared):
    races, expected = shared.csv("reference/nascar_races.csv"), shared.reference("nascar")
    rankings = Rankings.from_frame(
        races[races.driver <= 83], ranking="race", item="driver", rank="position"
    )
    utilities = (
        IBPL(n_neighbors=36, prior=1e-9)
        .fit(np.eye(36), rankings)
        .decision_function(np.eye(36)[:1])[0]
    )
    assert_allclose(utilities - utilities[0], expected["log_worth"], atol=1e-3)


def test_mallows_centre_is_the_borda_count_and_completes_rankings():
    R = np.array([[1, 2, 3, 4], [2, 1, 4, 3], [1, 4, 2, 3]])
    model = IBMallows(n_neighbors=3).fit(np.eye(3), R)
    assert_allclose(model.decision_function(np.eye(3)[:1])[0], 2.5 - R.mean(axis=0))
    # A chain of pairs leaves the middle labels tied by the Borda count alone.
    chain = [[1, 2, nan, nan], [nan, 1, 2, nan], [nan, nan, 1, 2]]
    predicted = IBMallows(n_neighbors=3).fit(np.eye(3), chain).predict(np.eye(3)[:1])
    assert kendall_tau([[1, 2, 3, 4]], predicted) == 1
