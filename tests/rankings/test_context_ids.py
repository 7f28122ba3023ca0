"""A context's id reaches the batch, and is the same in every shard."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dyad
from dyad import Rankings
from dyad.rankings import files
from dyad.rankings.arguments import read_data
from dyad.rankings.schema import Schema
from dyad.rankings.shards import ShardSchema, list_shards, without_items

ORDERINGS = [[0, 1], [1, 2], [2, 0], [0, 2], [1, 0], [2, 1]]
ROWS = np.array([3, 1, 1, 4, 0, 3])
PEOPLE = np.array(list("vwxyz"), object)
X = np.arange(10.0).reshape(5, 2)
NAMES = list("abcdef")
VARYING = [[(row, a), ((row + 1) % 5, b)] for row, (a, b) in zip(ROWS, ORDERINGS, strict=True)]
CASES = {
    "rows": (Rankings.from_orderings(ORDERINGS, contexts=X, context_ids=ROWS), ROWS),
    "no table": (Rankings.from_orderings(ORDERINGS, context_ids=ROWS), ROWS),
    "names": (Rankings.from_orderings(ORDERINGS, context_ids=PEOPLE[ROWS]), PEOPLE[ROWS]),
    "varying": (Rankings.from_dyads(VARYING, contexts=X), ROWS),
    "named rankings": (Rankings.from_orderings(pd.Series(ORDERINGS, NAMES)), np.array(NAMES)),
}
WITH_CONTEXTS, WITHOUT = frozenset({"contexts", "labels"}), frozenset({"labels"})


def batch_of(rankings, uses=WITH_CONTEXTS):
    return Schema.of(rankings, "model", uses).align(rankings)


def ids_in(shards, uses):
    opened = [shard.opened() for shard in shards]
    first = ShardSchema.of(opened[0], "model", uses)
    batches = [first.aligned("shard", part, files.items_digest(part)) for part in opened]
    return np.concatenate([batch.context_ids() for batch in batches])


@pytest.mark.parametrize("uses", [WITH_CONTEXTS, WITHOUT])
@pytest.mark.parametrize("case", CASES)
def test_ids_survive_selections_and_shards(case, uses, tmp_path):
    rankings, expected = CASES[case]
    batch, picked = batch_of(rankings, uses), np.array([5, 0, 3])
    assert_array_equal(batch.context_ids(), expected)
    assert_array_equal(batch.take(picked).between(1, 3).context_ids(), expected[picked[1:]])
    narrow = batch.narrowed(Schema.of(rankings, "model", WITHOUT)).relabelled(4)
    assert_array_equal(narrow.between(2, 5).context_ids(), expected[2:5])

    rankings.save_shards(tmp_path / "shards", 3)
    assert_array_equal(ids_in(list_shards(tmp_path / "shards"), uses), expected)
    in_memory = list_shards([rankings[:2], rankings[2:]])
    assert_array_equal(ids_in(in_memory, uses), expected)
    assert_array_equal(ids_in([without_items(shard)[0] for shard in in_memory], uses), expected)


def test_rows_without_names_have_no_ids():
    ranks = pd.DataFrame([[1, 2], [2, 1], [1, 2]])
    for rankings in Rankings.from_ranks(ranks), Rankings.from_ranks(ranks.to_numpy()):
        assert batch_of(rankings).context_ids() is None
        assert batch_of(rankings[1:]).between(0, 1).context_ids() is None


def test_the_index_of_x_names_the_contexts():
    data = read_data(pd.DataFrame(X[:3], list("ppq")), [[1, 2], [2, 1], [1, 2]], None, "model")
    assert batch_of(data).context_ids().tolist() == list("ppq")


@pytest.mark.parametrize("case", ["rows", "varying"])
def test_the_ids_of_a_mapped_file_stay_in_it(case, tmp_path):
    CASES[case][0].save(tmp_path / "r.dyad")
    mapped = Rankings.load(tmp_path / "r.dyad", mmap=True)
    ids = batch_of(mapped, WITHOUT).between(1, 4).ids
    assert np.shares_memory(ids.rows, mapped._arrays.context)
    assert ids.starts is None or np.shares_memory(ids.starts, mapped._arrays.offsets)


@pytest.mark.parametrize("people", [[7, 8, 7, 9], ["7", "8", "7", "x"]])
def test_converted_pieces_agree_on_ids(people, tmp_path):
    path = tmp_path / "votes.csv"
    pd.DataFrame({"winner": "a", "loser": "b", "who": people}).to_csv(path, index=False)
    paths = dyad.convert(path, tmp_path / "shards", context="who", shard_rows=2)
    assert ids_in(list_shards(paths), WITHOUT).tolist() == people
