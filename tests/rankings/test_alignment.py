"""Rows, columns and items that carry ids are matched by them, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dyad import BilinPL, LinPL, PlackettLuce, Rankings, metrics
from dyad.datasets import make_dyad_ranking

DATA = make_dyad_ranking(40, 4, random_state=0)
IDS = [f"p{i}" for i in range(40)]
X, R = pd.DataFrame(DATA.contexts, IDS), pd.DataFrame(DATA.to_ranks(), IDS, list("abcd"))
LONG = R.rename_axis("p").reset_index().melt("p", var_name="i", value_name="r")
SORTED = Rankings.from_frame(LONG, ranking="p", item="i", rank="r")  # p0, p1, p10, ...


def test_rows_are_matched_by_id():
    weights = pd.Series(np.arange(40.0), IDS)
    expected = LinPL(alpha=1).fit(X, R, weights).coef_
    np.testing.assert_allclose(
        LinPL(alpha=1).fit(X, SORTED, weights[::-1]).coef_, expected, atol=1e-6
    )
    assert metrics.kendall_tau(R, R[::-1]) == metrics.kendall_tau(R, SORTED) == 1
    with pytest.raises(ValueError, match=r"id 'p\d+' is not in X"):
        LinPL().fit(X[:20], SORTED[:20])
    winners, losers = pd.Series([0, 1], ["u", "v"]), pd.Series([3, 2], ["v", "u"])
    assert Rankings.from_pairs(winners, losers).to_orderings() == [[0, 2], [1, 3]]


def test_numbered_columns_are_matched_too():
    numbered = R.set_axis(range(4), axis=1)
    model = LinPL().fit(X, numbered[[3, 1, 0, 2]])
    assert model.score(X[[1, 0]], numbered) == pytest.approx(LinPL().fit(X, R).score(X, R))
    shuffled = pd.DataFrame(DATA.items).iloc[[2, 0, 3, 1]]
    assert_array_equal(Rankings.from_ranks(numbered, items=shuffled).items, DATA.items)


def test_item_names_reorder_named_columns():
    assert (
        Rankings.from_ranks(R, item_names=list("dcba")).to_orderings()
        == Rankings.from_ranks(R).to_orderings()
    )


def test_numeric_ids_are_never_taken_for_positions():
    model = PlackettLuce().fit(None, R.set_axis([1, 2, 3, 4], axis=1))
    with pytest.raises(ValueError, match="item_names="):
        model.utilities(Rankings.from_pairs([1], [3]))
    by_id = Rankings.from_pairs([1], [3], item_names=model.item_names_)
    assert_array_equal(model.utilities(by_id), model.coef_[[0, 2]])
    assert model.score(None, R.to_numpy()) == model.score(None, R.set_axis([1, 2, 3, 4], axis=1))


def test_the_order_of_anonymous_rows_teaches_nothing():
    noise = np.random.default_rng(0).standard_normal(len(LONG))
    table = LONG.sort_values(["p", "r"]).assign(noise=noise)
    rankings = Rankings.from_frame(table, ranking="p", rank="r", dyad_features=["noise"])
    assert BilinPL().fit(rankings).score(rankings) < 0.3
    with pytest.raises(ValueError, match="cannot tell these items apart"):
        PlackettLuce().fit(rankings)


def test_top_k_tables_keep_their_scores():
    table = pd.DataFrame({"q": [0, 0, 1, 1], "i": list("abcd"), "s": [100, 2, 100, 2]})
    rankings = Rankings.from_frame(table, ranking="q", item="i", score="s", unranked="below")
    assert metrics.regret(rankings, [[2, 1, 3, 4]] * 2) == 98


def test_distributions_match_items_by_name():
    model = LinPL().fit(X, R[list("dbca")])
    assert model.distribution(X).log_prob(
        SORTED[np.argsort(np.argsort(IDS))]
    ).sum() == pytest.approx(model.log_likelihood(X, R))


BAD = {
    "are a shuffle of": lambda: LinPL().fit(
        X.reset_index(drop=True)[::-1], R.reset_index(drop=True)
    ),
    "must list item indices": lambda: LinPL().fit(X, R).distribution(X).log_prob(list("abcd")),
    "holds only 0 and 1": lambda: metrics.precision([[0, 1, 1]], [[1, 2, 3]]),
    "weights must be a Series": lambda: Rankings.from_frame(
        LONG, ranking="p", item="i", rank="r", weights=np.ones(40)
    ),
    r"dyad_features has shape \(2, 3, 1\)": lambda: Rankings.from_pairs(
        [0] * 3, [1] * 3, dyad_features=np.ones((2, 3, 1))
    ),
    "y holds sequences": lambda: LinPL().fit(X[:2], pd.Series([(0, 1), (1, 0)])),
    "must be a sequence": lambda: Rankings.from_orderings([{"a": 2, "b": 1}]),
    "lists item -1": lambda: LinPL().fit(X, R.to_numpy()).predict(X, [-1]),
    "list of names or indices": lambda: LinPL().fit(X, R).predict(X, [True, False, True, True]),
}


@pytest.mark.parametrize("message", BAD)
def test_ambiguous_input_is_refused(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
