from itertools import permutations

import numpy as np
import plain
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from dyad import Rankings, pl_loss
from dyad import distribution as pl

U = np.array([0.5, -1.0, 2.0, 0.0])
ORDERS = np.array(list(permutations(range(4))))


def test_log_probabilities():
    p = np.exp(pl.log_prob(U, ORDERS))
    assert p.sum() == pytest.approx(1)
    before = (ORDERS.argsort(axis=1)[:, :, None] < ORDERS.argsort(axis=1)[:, None]).T @ p
    assert_allclose(pl.pairwise_probabilities(U), before.T + np.eye(4) / 2)
    assert np.exp(pl.log_prob(U, [2, 0])) == pytest.approx(pl.pairwise_probabilities(U)[2, 0])
    assert_allclose(pl.log_prob([U, -U], [0, 1]), pl.log_prob([U, -U], [[0, 1], [0, 1]]))
    assert_allclose(
        pl.top_k_probabilities(U, 2), [p[(ORDERS[:, :2] == j).any(axis=1)].sum() for j in range(4)]
    )


@given(plain.seeds)
def test_log_probabilities_of_any_rankings_sum_to_the_loss(seed):
    rng = np.random.default_rng(seed)
    rankings, u = (
        plain.random_rankings(rng, tied=True, weighted=True, unranked="below"),
        rng.normal(size=(12, 7)),
    )
    nll = pl_loss(u[rankings.context_index, rankings.item_index], rankings, ties="breslow")[0]
    assert pl.log_prob(u, rankings, ties="breslow") @ rankings.weights == pytest.approx(-nll)


def test_samples_follow_the_probabilities():
    drawn = pl.sample(U + 1e9, 50_000, random_state=0)
    shares = [(drawn == order).all(axis=1).mean() for order in ORDERS]
    assert_allclose(shares, np.exp(pl.log_prob(U, ORDERS)), atol=0.006)
    assert_array_equal(pl.sample([1000, 0, -1000], 100), [[0, 1, 2]] * 100)
    assert pl.sample(U).shape == (4,)
    assert pl.sample([U, U], 3).shape == (3, 2, 4)


@given(plain.seeds)
def test_partial_orders_are_transitive_and_abstain_more_as_the_threshold_rises(seed):
    u = np.random.default_rng(seed).normal(0, 2, 9)
    total, cautious = pl.partial_order(u, 0.5), pl.partial_order(u, 0.9)
    assert_array_equal(total, u[:, None] > u)
    assert_array_equal(cautious, u[:, None] > u + np.log(9))
    assert not ((cautious @ cautious) & ~cautious).any()


def test_items_that_are_not_on_offer_come_last():
    assert_allclose(pl.log_prob([0, -np.inf, 0], [[1, 0, 2], [0, 2, 1]]), [-np.inf, np.log(0.5)])
    assert_allclose(
        pl.rank_marginals([-np.inf, 3, -np.inf]),
        [[0, 0.5, 0.5], [1, 0, 0], [0, 0.5, 0.5]],
        atol=1e-12,
    )


def test_table_3(shared):
    labels = ["L2", "L3", "L4", "L7", "L8", "L10", "L11"]
    u = shared.csv("reference/vowel_utilities.csv").loc[509, labels].to_numpy(float)
    published = [
        [1, 86, 445, 356, 104, 8, 0],
        [1, 59, 310, 438, 174, 18, 0],
        [0, 15, 78, 151, 574, 182, 0],
        [0, 4, 19, 38, 148, 791, 0],
        [13, 821, 149, 16, 1, 0, 0],
        [985, 15, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 1000],
    ]
    assert_array_equal((1000 * pl.rank_marginals(u)).round(), published)


BAD = {
    "row 0, item 1 is nan": lambda: pl.sample([0, np.nan]),
    "row 1, item 0 is inf": lambda: pl.rank_marginals([[0], [np.inf]]),
    r"shape \(K,\) or \(n, K\)": lambda: pl.rank_marginals([]),
    "threshold must be": lambda: pl.partial_order(U, 0.4),
    "k must be a whole number from 1 to 4": lambda: pl.top_k_probabilities(U, 5),
    "lists item 4": lambda: pl.log_prob(U, [4, 0]),
    "does not fit": lambda: pl.log_prob(U, Rankings.from_pairs([0], [1])),
    "GB of memory": lambda: pl.rank_marginals(np.zeros(10**6)),
}


@pytest.mark.parametrize("message", BAD)
def test_errors(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
