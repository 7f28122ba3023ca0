"""Holding out interactions, popularity, and recall and NDCG over the catalogue."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import ndcg_score

from dyad import FactorPL, Rankings, metrics
from dyad.baselines import Popularity
from dyad.metrics import top_k_scores
from dyad.model_selection import as_cv, delete_labels, k_fold, train_test_split

_rng = np.random.default_rng(0)
LIKED = np.kron(np.eye(3), np.ones((20, 8))) + 0.1 > 2 * _rng.random((60, 24))
LOG = pd.DataFrame(np.argwhere(LIKED), columns=["user", "item"]).sample(frac=1, random_state=0)
LOG = LOG.assign(user="u" + LOG.user.astype(str), time=_rng.integers(100, size=len(LOG)))
ITEMS = pd.DataFrame(np.repeat(np.eye(3), 8, axis=0)).add_prefix("genre").rename_axis("item")
DATA = Rankings.from_interactions(LOG)


def pairs(data):
    users, items = data.names.repeat(data._arrays.lengths), data.item_names[data._arrays.items]
    return set(zip(users, items, strict=True))


def logged(rows):
    return set(zip(rows.user, rows.item, strict=True))


def matrix(data):
    return data.to_ranks() < data.to_ranks().max(axis=1, keepdims=True)


def test_folds_hold_out_each_interaction_once():
    folds = list(k_fold(DATA, hold_out="interactions", n_splits=4, random_state=0))
    assert sorted(pair for _, test in folds for pair in pairs(test)) == sorted(logged(LOG))
    for train, test in folds:
        assert pairs(train) == logged(LOG) - pairs(test)
        assert abs(len(pairs(test)) - len(LOG) / 4) < 1
        assert list(train.names) == list(test.names) == list(DATA.names)
    whole, cv = as_cv(folds)
    assert pairs(whole[cv[2][1]]) == pairs(folds[2][1])


def test_time_holds_out_the_latest():
    train, test = train_test_split(DATA, hold_out="time", test_size=0.2)
    cut = min(range(100), key=lambda time: abs((LOG.time >= time).mean() - 0.2))
    assert (pairs(train), pairs(test)) == (
        logged(LOG[LOG.time < cut]),
        logged(LOG[LOG.time >= cut]),
    )
    assert (
        train_test_split(train, hold_out="time")[1]._times.max() == LOG.time[LOG.time < cut].max()
    )


@pytest.mark.parametrize("source", [LOG, LIKED], ids=["log", "matrix"])
@pytest.mark.filterwarnings("ignore:these labels never occur")  # popularity, of cold items
def test_cold_items_are_ranked_by_their_features(source):
    data = Rankings.from_interactions(source, items=ITEMS)
    train, test = train_test_split(data, hold_out="cold_items", random_state=0)
    assert (train.n_items, test.n_items) == (18, 6)
    assert not set(train.item_names) & set(test.item_names)
    assert len(pairs(train) | pairs(test)) == len(LOG)
    assert_array_equal(test.items, ITEMS.loc[test.item_names])
    ours, chance = (
        top_k_scores(model.fit(train), test, k=2, exclude=train)["ndcg@2"]
        for model in (FactorPL(n_components=4, random_state=0), Popularity())
    )
    assert ours > chance + 0.2


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda: k_fold(DATA, hold_out="time"), "on the future"),
        (lambda: train_test_split(Rankings.from_interactions(LIKED), hold_out="time"), "no times"),
        (
            lambda: train_test_split(
                Rankings.from_interactions(LOG.assign(time=1)), hold_out="time"
            ),
            "one time",
        ),
        (lambda: k_fold(Rankings.from_ranks([[1, 2, 3]]), hold_out="interactions"), "needs inter"),
        (lambda: train_test_split(DATA, hold_out="interactions", test_size=1e-9), "no test"),
    ],
)
def test_impossible_splits(split, message):
    with pytest.raises(ValueError, match=message):
        split()


@pytest.mark.parametrize("hold_out", ["dyads", "items"])
def test_rankings_without_ids_are_named_by_position(hold_out):
    ranks = np.random.default_rng(0).random((40, 8)).argsort(axis=1) + 1.0
    for part in train_test_split(Rankings.from_ranks(ranks), hold_out=hold_out, random_state=0):
        assert part.names.name == "context"
        for row, found in zip(part.names, part.to_ranks(), strict=True):
            assert_array_equal(found[found > 0].argsort(), ranks[row][found > 0].argsort())


def test_scores_are_those_of_the_whole_matrix(monkeypatch):
    monkeypatch.setattr(metrics.catalogue, "_USERS", 7)
    train, test = train_test_split(DATA, hold_out="interactions", random_state=0)
    model = FactorPL(n_components=4, random_state=0).fit(train)
    utilities, held = np.where(matrix(train), -1e9, model.decision_function(test)), matrix(test)
    active = held.any(axis=1)
    found = top_k_scores(model, test, k=[1, 5], exclude=train[::-1])
    for k in 1, 5:
        hits = np.take_along_axis(held, np.argsort(-utilities)[:, :k], axis=1).sum(axis=1)
        assert_allclose(found[f"recall@{k}"], np.mean(hits[active] / held.sum(axis=1)[active]))
        assert_allclose(found[f"ndcg@{k}"], ndcg_score(held[active], utilities[active], k=k))
    each = top_k_scores(model, test, k=[1, 5], exclude=train, average=False)
    assert list(each.dropna().index) == list(test.names[active])
    assert_allclose(each.mean(), found)
    assert top_k_scores(model, test, k=1000, exclude=train)["recall@1000"] == 1


def test_seen_positives_do_not_count():
    train, test = train_test_split(DATA, hold_out="interactions", random_state=0)
    model = Popularity().fit(train)
    with pytest.warns(UserWarning, match=f"{len(pairs(train))} of the test's positives"):
        found = top_k_scores(model, DATA, exclude=train)
    assert_allclose(found, top_k_scores(model, test, exclude=train))
    with pytest.raises(ValueError, match="no user has a test positive"):
        top_k_scores(model, train, exclude=train)
    for k in 0, None, 1.5, []:
        with pytest.raises(ValueError, match="k must"):
            top_k_scores(model, test, k=k)


@pytest.mark.parametrize("k", [1, 5, 24])
def test_popularity_walks_down_the_counts(k):
    data = Rankings.from_interactions(LIKED)
    model = Popularity().fit(data)
    assert_array_equal(model.counts_, LIKED.sum(axis=0))
    counts = np.where(LIKED, -np.inf, LIKED.sum(axis=0))
    order = np.argsort(-counts, kind="stable")[:, :k]
    expected = np.take_along_axis(counts, order, axis=1)
    best, values = model.top_k(data, k, exclude=data)
    assert_array_equal(values, expected)
    assert_array_equal(best, np.where(expected > -np.inf, order, -1))


def test_a_user_without_positives_is_no_draw():
    with pytest.warns(UserWarning, match="1 of 3 rankings.*list none.*only the others$"):
        Popularity().fit(data := Rankings.from_interactions([[1, 0], [0, 0], [0, 1]]))
    with pytest.warns(UserWarning, match="list none.*only the others$"):
        FactorPL().fit(data)


def test_no_tail_of_a_large_log_is_written_out():
    users, items = np.arange(600_000) // 3, np.random.default_rng(0).integers(50_000, size=600_000)
    data = Rankings.from_interactions(sparse.csr_array((users >= 0, (users, items))))
    tracemalloc.start()
    train, test = train_test_split(data, hold_out="interactions", random_state=0)
    scores = top_k_scores(Popularity().fit(train), test, exclude=train)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert 0 < scores["recall@10"] < 0.001
    for split in lambda: k_fold(data, hold_out="dyads"), lambda: delete_labels(data, 0.5):
        with pytest.raises(ValueError, match="writes out all"):
            split()


@pytest.mark.parametrize("exclude", [[[], [0, 0]], [[0, 2, 0], []]])
def test_popularity_excludes_a_repeated_item_once(exclude):
    model = Popularity().fit(None, [0] * 4 + [1] * 3 + [2] * 2 + [3])
    expected = [[item for item in range(4) if item not in seen][:2] for seen in exclude]
    assert model.top_k(np.zeros((2, 1)), 2, exclude=exclude)[0].tolist() == expected
