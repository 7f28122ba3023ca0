"""Logs of clicks and ratings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dyad

ROWS = [(7, 30, 5), (7, 10, 2), (7, 20, 4), (8, 10, 4), (8, 10, 5), (9, 40, 1)]
LOG = pd.DataFrame(ROWS, columns=["userId", "movieId", "rating"])
LOG["timestamp"] = 881250949 + np.arange(6)
LIKED = {7: {20, 30}, 8: {10}, 9: set()}
BY_NUMBER = {"user": 1, "item": 2, "rating": 3, "time": 4}


def positives(data):
    arrays = data._arrays
    assert arrays.open_tail
    lists = np.split(np.asarray(data.item_names)[arrays.items], arrays.offsets[1:-1])
    return dict(zip(data.names, map(set, lists), strict=True))


@pytest.fixture
def write(tmp_path):
    def write(table=LOG, sep=",", header=True):
        text = table.to_csv(index=False, header=header, lineterminator="\n")
        (path := tmp_path / "log.data").write_text(text.replace(",", sep))
        return path

    return write


def test_the_usual_header_needs_no_options(write):
    data = dyad.read(write(), threshold=4)
    assert (positives(data), data.n_items) == (LIKED, 4)
    assert sorted(data._times - 881250949) == [0, 2, 3]
    with pytest.warns(UserWarning, match="from 1 to 5.*threshold"):
        assert positives(dyad.read(write()))[9] == {40}


@pytest.mark.parametrize("sep", ["\t", "::", ",", " ", ";"])
def test_no_header(write, sep):
    with pytest.warns(UserWarning, match="has no header"):
        assert positives(dyad.read(write(sep=sep, header=False), threshold=4)) == LIKED
    for header in False, True:
        assert positives(dyad.read(write(LOG, sep, header), threshold=4, **BY_NUMBER)) == LIKED


@pytest.mark.parametrize("line", ['"{}","{}","{}","{}"', "{}\t{}\t{}\t{}\t", "{};{};{};{};"])
def test_no_header_as_a_spreadsheet_saves_it(tmp_path, line):
    (path := tmp_path / "log.csv").write_text("\n".join(line.format(*row) for row in LOG.values))
    with pytest.warns(UserWarning, match="has no header"):
        assert positives(dyad.read(path, threshold=4)) == LIKED


def test_other_logs_without_a_header_need_numbers(write):
    path = write(LOG.iloc[:, :3], header=False)
    with pytest.raises(ValueError, match=r"no header.*user=1"):
        dyad.read(path, threshold=4)
    assert positives(dyad.read(path, user=1, item=2, rating=3, threshold=4)) == LIKED


def test_other_names_and_words(write):
    log = pd.DataFrame({"who": LOG.userId, "what": LOG.movieId})
    path = write(log.assign(ok=np.where(LOG.rating > 3, "yes", "no")))
    assert positives(dyad.read(path, user="who", item="what", rating="ok")) == LIKED
    with pytest.raises(ValueError, match="user= and item= for a log"):
        dyad.read(path)


def test_tables_bring_all_their_rows(write):
    users = pd.DataFrame({"userId": [9, 8, 7, 6], "age": [20, 30, 40, 50]})
    films = pd.DataFrame({"movieId": [10, 20, 30, 40, 50], "year": range(5)})
    data = dyad.read(write(), users, films, threshold=4)
    assert positives(data) == LIKED | {6: set()}
    assert_array_equal(data.contexts.ravel(), users.set_index("userId").age[data.names])
    assert_array_equal(data.items.ravel(), films.set_index("movieId").year[data.item_names])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LOG, {"threshold": 6}, "none reaches"),
        (LOG, {"threshold": "high"}, "must be a number"),
        (LOG, {"user": "userId", "unranked": "below"}, "unranked"),
        (LOG.drop(columns="rating"), {"threshold": 4}, "needs rating="),
        (LOG.assign(rating=[1, 1, "good", 1, 1, 1]), {}, "line 4.*good"),
        (LOG.assign(timestamp="soon"), {"time": "timestamp", "threshold": 4}, "line 2.*no time"),
    ],
)
def test_mistakes(write, table, options, message):
    with pytest.raises(ValueError, match=message):
        dyad.read(write(table), **options)


def test_shards_keep_each_user_whole(write, tmp_path):
    paths = dyad.convert(write(), tmp_path / "shards", shard_rows=2, threshold=4)
    shards = [dyad.Rankings.load(path) for path in paths]
    found = {user: items for shard in shards for user, items in positives(shard).items()}
    assert found == {7: {20, 30}, 8: {10}}
    assert {shard.n_items for shard in shards} == {4}
    with pytest.raises(ValueError, match="together"):
        dyad.convert(write(LOG.iloc[[0, 3, 5, 1]]), tmp_path / "more", shard_rows=2, threshold=4)
