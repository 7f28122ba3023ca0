import pickle

import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from dyad import Rankings

nan = np.nan
ITEMS = pd.DataFrame({"price": [3.0, 1.0, 2.0]}, index=["c", "a", "b"])
LONG = pd.DataFrame(
    {
        "who": ["v", "u", "u", "v", "u", "v"],
        "what": ["a", "c", "a", "b", "b", "c"],
        "rank": [2, 1, 3, 1, 2, 2],
        "age": [40, 30, 30, 40, 30, 40],
        "price": [1, 3, 1, 2, 2, 3],
        "own": [0, 1, 2, 3, 4, 5],
        "w": [2, 1, 1, 2, 1, 2],
    }
)


def from_long(df=LONG, **options):
    return Rankings.from_frame(df, **{"ranking": "who", "item": "what", "rank": "rank", **options})


@pytest.mark.parametrize("row", [[3, 1, 1], [2, 1, 1], [3, 1.5, 1.5], [1, 0, 0], [70, 20, 20]])
def test_ways_of_writing_ranks(row):
    assert Rankings.from_ranks([row]).to_orderings() == [[(1, 2), 0]]


def test_every_constructor_can_say_the_same():
    expected = [[3, 1, 1], [2, nan, 1]]
    for rankings in [
        Rankings.from_ranks(expected, "unobserved"),
        Rankings.from_scores([[0.1, 0.5, 0.5], [-np.inf, nan, 7]]),
        Rankings.from_scores([[9, 2, 2], [5, nan, 4]], lower_is_better=True),
        Rankings.from_orderings([[{1, 2}, 0], [2.0, 0]]),
        Rankings.from_orderings(iter([iter([("b", "c"), "a"]), ["c", "a"]])),
        Rankings.from_csr([0, 3, 5], [1, 2, 0, 2, 0], ranks=[1, 1, 2, 1, 2]),
        Rankings.from_dyads([[{(0, 1), (0, 2)}, (0, 0)], [(1, 2), (1, 0)]]),
        Rankings.from_multilabel([[0, 1, 1], [0, nan, 1]], calibrated=False),
    ]:
        assert_array_equal(rankings.to_ranks(), expected)


def test_top_k_tails_are_tied_and_not_stored():
    listed = Rankings.from_orderings([[2], [], [3, 1, 0, 2]], 4, "below")
    matrix = Rankings.from_ranks([[nan, nan, 1, nan], [nan] * 4, [3, 2, 4, 1]], "below")
    assert_array_equal(listed.to_ranks(), matrix.to_ranks())
    assert_array_equal(listed.item_index, matrix.item_index)
    assert_array_equal(listed.offsets, [0, 4, 8, 12])
    huge = Rankings.from_orderings([[5, 3]] * 1000, 10**8, "below")
    assert huge.n_entries == 10**11
    assert len(pickle.dumps(huge)) < 50_000


def test_a_blank_follows_even_an_infinite_score():
    rankings = Rankings.from_scores([[nan, np.inf, 1]], True, unranked="below")
    assert rankings.to_orderings() == [[2, 1, 0]]


def test_pairs_with_names_and_shared_contexts():
    people = pd.DataFrame({"age": [30.0, 40.0]}, index=["u", "v"])
    pairs = Rankings.from_pairs(
        ["a", "b"], np.array(["c", "a"]), items=ITEMS, contexts=people, context_ids=["v", "v"]
    )
    assert pairs.to_orderings() == [["a", "c"], ["b", "a"]]
    assert_array_equal(pairs.items[pairs.item_index, 0], [1, 3, 2, 1])
    assert_array_equal(pairs.contexts[pairs.context_index, 0], [40] * 4)


def test_an_item_may_return_in_another_context():
    rankings = Rankings.from_dyads([[("x", "a"), ("y", "a"), ("x", "b")]])
    assert rankings.to_frame()[["context", "item"]].to_numpy().tolist() == [
        ["x", "a"],
        ["y", "a"],
        ["x", "b"],
    ]
    with pytest.raises(ValueError, match="no rank matrix"):
        rankings.to_ranks()


def test_calibration_label_parts_relevant_from_irrelevant():
    Y = pd.DataFrame([[1, 0, 1], [0, 0, 0]], columns=list("abc"))
    rankings = Rankings.from_multilabel(Y, items=ITEMS)
    assert_array_equal(rankings.to_ranks(), [[1, 4, 1, 3], [2, 2, 2, 1]])
    assert_array_equal(rankings.items, [[1, 0], [2, 0], [3, 0], [0, 1]])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_from_csr_copies_nothing(dtype):
    offsets, items, X = (
        np.array([0, 2, 4]),
        np.array([1, 0, 0, 2], dtype),
        np.ones((2, 3), np.float32),
    )
    rankings = Rankings.from_csr(offsets, items, contexts=X)
    for kept, given_ in [
        (rankings.offsets, offsets),
        (rankings.item_index, items),
        (rankings.contexts, X),
    ]:
        assert np.shares_memory(kept, given_)
        assert given_.flags.writeable
        assert not kept.flags.writeable


def test_frames_are_joined_by_index():
    R = pd.DataFrame([[1, 2], [2, 1]], index=[7, 5], columns=["b", "c"])
    contexts = pd.DataFrame({"x": [5.0, 6.0, 7.0]}, index=[5, 6, 7])
    rankings = Rankings.from_ranks(R, contexts=contexts, items=ITEMS, weights=contexts["x"])
    assert_array_equal(rankings.contexts[:, 0], [7, 5])
    assert_array_equal(rankings.weights, [7, 5])
    assert_array_equal(rankings.items[:, 0], [2, 3])


@given(st.permutations(range(6)))
def test_long_tables_in_any_order(rows):
    rankings = from_long(
        LONG.iloc[rows],
        context_features=["age"],
        item_features="price",
        dyad_features=["own"],
        weight="w",
    )
    assert_array_equal(rankings.to_ranks(), [[3, 2, 1], [2, 1, 2]])
    assert_array_equal(rankings.contexts[:, 0], [30, 40])
    assert_array_equal(rankings.items[:, 0], [1, 2, 3])
    assert_array_equal(rankings.weights, [1, 2])
    merged = rankings.to_frame().merge(LONG, left_on=["ranking", "item"], right_on=["who", "what"])
    assert_array_equal(rankings.dyad_features[:, 0], merged["own"])


def test_below_in_a_long_table_means_blank_rows_or_else_absent_ones():
    top = LONG[LONG["rank"] == 1]
    assert_array_equal(
        from_long(top, items=ITEMS, unranked="below").to_ranks(), [[1, 2, 2], [2, 2, 1]]
    )
    shown = LONG.assign(rank=top["rank"]).drop(index=0)
    assert_array_equal(from_long(shown, unranked="below").to_ranks(), [[2, 2, 1], [nan, 1, 2]])


@given(plain.seeds, st.sampled_from(["own", "shared", "varying"]))
def test_selection_keeps_every_part(seed, contexts):
    rng = np.random.default_rng(seed)
    rankings = plain.random_rankings(
        rng, tied=True, weighted=True, r=2, c=2, d=1, contexts=contexts
    )
    Z, offsets, ranks = plain.design_matrix(rankings), rankings.offsets, rankings.to_frame()["rank"]
    for key in [
        rng.integers(-12, 12, 5),
        rng.random(12) < 0.5,
        slice(2, 7),
        slice(None, None, -2),
        [],
        -1,
    ]:
        chosen = np.atleast_1d(np.arange(12)[key])
        entries = [k for i in chosen for k in range(offsets[i], offsets[i + 1])]
        part = pickle.loads(pickle.dumps(rankings[key, ...]))
        assert part.shape == (len(chosen),)
        assert_array_equal(plain.design_matrix(part), Z[entries])
        assert_array_equal(part.to_frame()["rank"], ranks[entries])
        assert_array_equal(part.weights, rankings.weights[chosen])


@pytest.mark.parametrize("key", [2, -3, [True], 0.5, (0, 1)])
def test_bad_selection(key):
    with pytest.raises(IndexError):
        from_long()[key]


BAD = {
    r"ranking 1 lists item 'b' twice \(positions 1 and 3\)": lambda: Rankings.from_orderings(
        [["a"], ["b", "a", "b"]]
    ),
    "ranking 0 lists item 1 twice": lambda: Rankings.from_pairs([1], [1]),
    "item 1 twice in one context": lambda: Rankings.from_dyads([[(0, 1), (1, 1), (0, 1)]]),
    "ranking 'v' lists item 'a' twice": lambda: from_long(pd.concat([LONG, LONG[:1]])),
    "ranking 1 lists item -1": lambda: Rankings.from_orderings([[0], [1, -1]]),
    "ranking 0 lists item 3; .* 0 to 2": lambda: Rankings.from_orderings([[3]], 3),
    r"ranking 0 lists item 2\.5": lambda: Rankings.from_orderings([[2.5, 0]]),
    "ranking 0 lists item 4294967296": lambda: Rankings.from_csr([0, 1], np.array([2**32])),
    "ranking 0: the item is blank": lambda: Rankings.from_orderings([["a", None]]),
    "ranking 0 is 'abc'": lambda: Rankings.from_orderings(["abc"]),
    "ranking 0 lists context 2": lambda: Rankings.from_csr(
        [0, 2], [0, 1], [0, 2], contexts=np.eye(2)
    ),
    "offsets fall at ranking 1": lambda: Rankings.from_csr([0, 3, 2], [0, 1]),
    "offsets run from 0 to 3": lambda: Rankings.from_csr([0, 3], [0, 1]),
    "best first": lambda: Rankings.from_csr([0, 2], [0, 1], ranks=[2, 1]),
    "row 0, column 1 is blank.*'unobserved'.*'below'": lambda: Rankings.from_ranks([[1, nan]]),
    "row 0, column 1 is negative": lambda: Rankings.from_ranks([[1, -1]]),
    "row 0, column 0 is infinite": lambda: Rankings.from_ranks([[np.inf, 1]]),
    "R is sparse": lambda: Rankings.from_ranks(sparse.eye(2)),
    "unranked must be": lambda: Rankings.from_ranks([[1, 2]], "last"),
    "neither 0 nor 1": lambda: Rankings.from_multilabel([[2, 0]]),
    "contexts: row 0, column 1 is NaN": lambda: Rankings.from_ranks([[1, 2]], contexts=[[0, nan]]),
    "items: row 'a', column 'price' is inf": lambda: from_long(items=ITEMS.replace(1, np.inf)),
    r"row \(0, 1\), column 0 is NaN": lambda: Rankings.from_ranks(
        [[1, 2]], dyad_features=[[[0], [nan]]]
    ),
    "row 0, column 'what' holds 'a'": lambda: from_long(item_features=["what"]),
    r"row 1 has weight -2\.0": lambda: Rankings.from_pairs([0, 1], [1, 0], weights=[1, -2]),
    "contexts has 2 rows, but there are 1": lambda: Rankings.from_ranks(
        [[1, 2]], contexts=np.eye(2)
    ),
    "ranking 0: id 'z' is not in the item table": lambda: Rankings.from_orderings(
        [["a", "z"]], items=ITEMS
    ),
    "id 'u' is not in the context table": lambda: from_long(contexts=ITEMS),
    "holds id 'c' twice": lambda: from_long(items=pd.concat([ITEMS, ITEMS])),
    "item table has no names": lambda: Rankings.from_orderings([["a", "b"]], items=np.eye(2)),
    "4 by n_items and 3 by items": lambda: Rankings.from_orderings([[0]], 4, items=ITEMS),
    "'own' has more than one value for who 'u'.*dyad_features": lambda: from_long(
        context_features=["own"]
    ),
    "no column 'person'": lambda: from_long(ranking="person"),
    "exactly one of rank=": lambda: from_long(score="rank"),
    "rank in row 0 is blank": lambda: from_long(LONG.replace({"rank": {2: nan}})),
    r"no \(context, item\) pair": lambda: Rankings.from_dyads([[0, 1]]),
}


@pytest.mark.parametrize("message", BAD)
def test_errors_name_the_place_and_the_cause(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
