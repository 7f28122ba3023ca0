import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given, settings
from numpy.testing import assert_array_equal
from scipy import sparse

from dyad import Rankings
from dyad.rankings import interactions

LOG = pd.DataFrame(
    {
        "userId": ["b", "a", "a", "b", "a", "c"],
        "movieId": [30, 20, 10, 30, 40, 10],
        "rating": [2, 5, 4, 5, 1, 3],
        "timestamp": [1, 2, 3, 4, 5, 6],
    }
)
R = np.array([[0, 1, 1, 0], [0, 0, 0, 0], [1, 0, 0, 0]])


def marks(rankings):
    arrays = rankings._arrays
    assert arrays.is_sound()
    assert arrays.items.dtype == np.int32
    assert interactions.are_interactions(arrays)
    found = np.zeros((len(rankings), rankings.n_items), int)
    np.add.at(found, arrays.cells(), 1)
    return found


@pytest.mark.parametrize(
    "form",
    [
        *(sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_array, pd.DataFrame),
        np.ndarray.tolist,
        lambda R: R > 0,
        lambda R: np.where(R, 3, np.nan),
        lambda R: np.ma.masked_array(np.ones(R.shape), R == 0),
        lambda R: pd.DataFrame(R).astype(pd.SparseDtype(int, 0)),
        lambda R: pd.DataFrame(R).astype("boolean"),
    ],
)
def test_a_matrix_keeps_its_empty_rows_and_columns(form):
    rankings = Rankings.from_interactions(form(R))
    assert_array_equal(marks(rankings), R)
    assert_array_equal(rankings.to_ranks(), [[3, 1, 1, 3], [1, 1, 1, 1], [1, 2, 2, 2]])
    assert rankings.names.identical(pd.RangeIndex(3, name="context"))
    assert rankings.item_names is None


def test_stored_zeros_repeats_and_dislikes():
    cells = np.array([0, 64, 64, -1, 1], np.int8), [0, 1, 1, 2, 0], [0, 4, 5]
    matrix = sparse.csr_array(cells, shape=(2, 3))
    with pytest.warns(UserWarning, match="from -1 to 128, and all those above 0 count alike"):
        assert_array_equal(marks(Rankings.from_interactions(matrix)), [[0, 1, 0], [1, 0, 0]])
    assert_array_equal(matrix.data, cells[0])
    assert marks(Rankings.from_interactions(matrix.tocoo(), threshold=100)).sum() == 1
    assert marks(Rankings.from_interactions(matrix, threshold=-1)).sum() == 3


def test_a_log_is_found_by_its_header(tmp_path):
    rankings = Rankings.from_interactions(LOG, threshold=4)
    assert rankings.to_orderings() == [[(10, 20)], [30], []]
    assert list(rankings.names) == ["a", "b", "c"]
    assert list(rankings.item_names) == [10, 20, 30, 40]
    rankings[[1, 0]].save(tmp_path / "log.dyad")
    assert list(Rankings.load(tmp_path / "log.dyad")[1:]._times) == [3, 2]
    indexed = Rankings.from_interactions(LOG.set_index(["userId", "movieId"]), threshold=4)
    assert indexed.to_orderings() == rankings.to_orderings()
    pivot = LOG.pivot_table("rating", "userId", "movieId", "max")
    for wide in pivot, pivot.rename_axis(columns=None).rename_axis("person"):
        assert_array_equal(marks(Rankings.from_interactions(wide, threshold=4)), marks(rankings))


@settings(max_examples=20)
@given(plain.seeds)
def test_repeats_merge_at_their_earliest_time(seed):
    values = np.random.default_rng(seed).integers(1, 6, (40, 4))
    log = pd.DataFrame(values).replace({2: {1: 5}})
    rankings = Rankings.from_interactions(log, user=0, item=1, rating=2, time=3, threshold=3)
    expected = log[log[2] >= 3].groupby([0, 1])[3].min()
    rows, columns = rankings._arrays.cells()
    assert [*zip(rankings.names[rows], rankings.item_names[columns], strict=True)] == [
        *expected.index
    ]
    assert_array_equal(rankings._times, expected)


@pytest.mark.parametrize("stop", [10, 2**62])
def test_keys_of_any_size_are_sorted(stop):
    keys = np.array([stop - 1, 0, 5, 3])
    assert list(interactions._sort_in_place(keys, stop)) == [1, 3, 2, 0]
    assert list(keys) == [0, 3, 5, stop - 1]


def test_tables_may_list_more_users_and_items():
    films = pd.DataFrame({"year": [5.0, 4, 3, 2, 1]}, [50, 40, 30, 20, 10])
    people = pd.DataFrame({"userId": list("dcba"), "age": [4.0, 3, 2, 1]})
    for data in LOG, LOG.pivot_table("rating", "userId", "movieId", "max"):
        rankings = Rankings.from_interactions(data, contexts=people, items=films, threshold=4)
        found = pd.DataFrame(marks(rankings), rankings.names, rankings.item_names).stack()
        assert len(found) == 20
        assert set(found.index[found > 0]) == {("a", 10), ("a", 20), ("b", 30)}
        assert_array_equal(rankings.items[:, 0], rankings.item_names / 10)
        assert_array_equal(rankings.contexts[:, 0], [" abcd".index(n) for n in rankings.names])
    with pytest.raises(ValueError, match="id 10 is not in the item table"):
        Rankings.from_interactions(LOG, items=films[:-1], threshold=4)


def test_a_bare_matrix_takes_its_ids_from_the_tables():
    named, numbered = (
        pd.DataFrame({"x": [3.0, 2, 1, 0]}, ids) for ids in ([*"wxyz"], [3, 2, 1, 0])
    )
    assert list(Rankings.from_interactions(R, items=named).item_names) == list("wxyz")
    rankings = Rankings.from_interactions(R, items=numbered, contexts=numbered)
    assert_array_equal(rankings.items, rankings.contexts)
    assert_array_equal(rankings.items[:, 0], [0, 1, 2, 3])
    assert_array_equal(marks(rankings)[:3], R)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG, "column 'rating' holds values from 1 to 5"),
        (LOG.rename(columns={"rating": "liking"}), "whatever 'liking' may say"),
        (LOG.assign(rating=[1, 1, 1, np.nan, 1, 1]), "blank in 1 rows"),
        (LOG.assign(rating=1, timestamp="noon"), "row 0, column 'timestamp': 'noon' is no time"),
    ],
)
def test_guesses_are_named(log, message):
    with pytest.warns(UserWarning, match=message):
        assert marks(Rankings.from_interactions(log)).sum() == 5


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame({"a": [1, 2, 3], "b": [5, 6, 7]})[1:], {}, "pass user=, .* 'a', 'b'"),
        (pd.DataFrame({"user": [1, 2], "thing": [5, 6]}), {}, "pass item="),
        (pd.DataFrame([[1, 2, 5, 99]]), {}, "pass user="),
        (LOG.assign(stars=1), {}, "pass rating="),
        (LOG, {"user": "who"}, "no column 'who'"),
        (LOG, {"threshold": 6}, "from 1 to 5, so none reaches threshold=6"),
        (LOG, {"threshold": "high"}, "must be a number"),
        (LOG.iloc[:, :2], {"threshold": 4}, "needs rating="),
        (LOG.assign(rating=1, when="03/04/2020"), {"time": "when"}, "is no time"),
        (LOG.assign(rating=1, userId=[*"abcde", None]), {}, "row 5, 'userId': the id is blank"),
        (R, {"user": "a"}, "no data frame"),
        (R, {"items": np.eye(3)}, "items has 3 rows, but R has 4 columns"),
        (R[0], {}, "two-dimensional"),
    ],
)
def test_errors(data, options, message):
    with pytest.raises(ValueError, match=message):
        Rankings.from_interactions(data, **options)
