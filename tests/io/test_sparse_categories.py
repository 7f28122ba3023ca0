"""Large one-hot tables are stored sparse, and behave as dense ones do."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dyad
from dyad.model_selection import as_cv, k_fold
from dyad.rankings import encoding

OPTIONS = {"context_features": ["zip", "age"], "categorical": "zip", "missing": "impute"}


def votes(n, n_levels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"winner": rng.choice(["a", "b"], n), "loser": "c"})
    table.loc[::3, ["winner", "loser"]] = ["c", "a"]
    table["zip"] = np.where(rng.random(n) < 0.02, np.nan, rng.integers(n_levels, size=n))
    table["age"] = np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n))
    return table


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_categories_give_what_dense_ones_do(tmp_path, monkeypatch):
    table = votes(400, 30)
    new = pd.DataFrame({"zip": [3, 99, np.nan] * 10, "age": 0.5})
    plain = dyad.read(table, **OPTIONS)
    reference = dyad.LinPL(alpha=1, tol=1e-12).fit(plain)
    with pytest.warns(dyad.IdentifiabilityWarning, match="levels that are new"):
        expected = reference.decision_function(new)
    recoded = reference.utilities(dyad.read(table[:40], **OPTIONS))
    assert not sparse.issparse(plain._contexts.values)

    monkeypatch.setattr(encoding, "MOST_DENSE_CELLS", 0)
    dyad.read(table, **OPTIONS).save(tmp_path / "r.dyad")
    rankings = dyad.Rankings.load(tmp_path / "r.dyad", mmap=True)
    assert sparse.issparse(rankings._contexts.values)
    assert_array_equal(rankings.contexts, plain.contexts)
    assert not rankings.contexts.flags.writeable
    assert as_cv(k_fold(rankings, n_splits=2))[0].contexts.shape == (800, plain.contexts.shape[1])
    dyad.LinPL(alpha=1, tol=1e-12).fit(rankings).save(tmp_path / "m.dyad")
    model = dyad.load(tmp_path / "m.dyad")
    with pytest.warns(dyad.IdentifiabilityWarning, match="levels that are new"):
        assert_allclose(model.decision_function(new), expected, atol=1e-4)
    assert_allclose(model.utilities(dyad.read(table[:40], **OPTIONS)), recoded, atol=1e-4)
    assert dyad.IBPL().fit(rankings).score(rankings) == dyad.IBPL().fit(plain).score(plain)


def test_item_categories_may_be_sparse(tmp_path, monkeypatch):
    items = pd.DataFrame({"brand": [f"b{j % 20}" for j in range(40)]}, np.arange(1, 41))
    table = pd.DataFrame({"winner": np.arange(1, 40), "loser": np.arange(2, 41)})
    plain = dyad.read(table, items=items)
    monkeypatch.setattr(encoding, "MOST_DENSE_CELLS", 0)
    rankings = dyad.read(table, items=items)
    assert sparse.issparse(rankings._items.values)
    assert_array_equal(rankings.items, plain.items)
    model = dyad.BilinPL(alpha=1, tol=1e-12)
    expected = model.fit(plain).decision_function()
    model.fit(rankings.save_shards(tmp_path / "shards", 2))
    assert_allclose(model.decision_function(), expected, atol=1e-4)


def test_many_levels_are_never_made_dense(tmp_path):
    n, n_levels, path = 30_000, 900, tmp_path / "votes.csv"
    votes(n, n_levels).to_csv(path, index=False)

    def work():
        rankings = dyad.read(path, **OPTIONS)
        repr(rankings)
        dyad.LinPL(alpha=1).fit(rankings).predict(rankings)
        # The last piece is small enough to be dense.
        shards = dyad.convert(path, tmp_path / "shards", shard_rows=14_500, **OPTIONS)
        dyad.LinPL(alpha=1).fit(shards).score(rankings)

    assert peak_of(work) < 8 * n * n_levels / 2


def test_dyad_categories_are_allocated_once():
    n, n_levels, rng = 20_000, 300, np.random.default_rng(0)
    table = pd.DataFrame({"ranking": rng.permutation(n) // 4, "score": rng.random(n)})
    table["shelf"] = rng.integers(n_levels, size=n)
    peak = peak_of(lambda: dyad.read(table, dyad_features="shelf", categorical="shelf"))
    assert peak < 1.2 * 8 * n * n_levels
