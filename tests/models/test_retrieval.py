"""`top_k` over many items, exclusions, and vectors for an index."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from table import peak_memory

from dyad import BilinPL, LinPL, PLNet, Rankings
from dyad.datasets import make_dyad_ranking

DATA = make_dyad_ranking(200, 6, n_context_features=3, n_item_features=4, random_state=0)


@pytest.mark.parametrize(
    "model",
    [BilinPL(), BilinPL(n_jobs=1), PLNet(hidden_layer_sizes=3, tol=0.1, random_state=0)],
    ids=repr,
)
def test_top_k_over_many_tiles_is_exact(model):
    rng, X = np.random.default_rng(0), DATA.contexts[:40]
    items = rng.standard_normal((30_000, 4))
    utilities = model.fit(DATA).decision_function(X, items)
    banned = sparse.csr_array(utilities > np.quantile(utilities, 0.99, axis=1, keepdims=True))
    for exclude in None, banned:
        indices, values = model.top_k(X, 7, items, exclude=exclude)
        assert_array_equal(indices, np.argsort(-utilities)[:, :7])
        assert_allclose(values, np.take_along_axis(utilities, indices, axis=1))
        utilities[banned.toarray()] = -np.inf


def test_memory_does_not_grow_with_the_matrix():
    model, items = BilinPL(n_jobs=2).fit(DATA), np.random.default_rng(0).random((200_000, 4))
    assert peak_memory(lambda: model.top_k(DATA.contexts, 10, items)) < 8 * 200 * 200_000 / 10


def test_each_form_of_exclusion():
    names = list("abcdef")
    model = LinPL().fit(DATA.contexts, pd.DataFrame(DATA.to_ranks(), columns=names))
    X = DATA.contexts[:3]
    order = model.top_k(X, 6)[0]
    lists = [order[0, :1], [], order[2, :5]]
    named = [[names[j] for j in listed] for listed in lists]
    mask = np.array([np.isin(range(6), listed) for listed in lists])
    for exclude in lists, named, mask, Rankings.from_orderings(named):
        indices, values = model.top_k(X, 2, exclude=exclude)
        assert_array_equal(indices, [order[0, 1:3], order[1, :2], [order[2, 5], -1]])
        assert values[2, 1] == -np.inf
    with pytest.raises(ValueError, match="exclude covers 2 contexts"):
        model.top_k(X, 2, exclude=lists[:2])
    with pytest.raises(ValueError, match="exclude: ranking 1 lists item 6"):
        model.top_k(X, 2, exclude=[[], [6], []])


def test_numbers_mean_the_same_in_items_and_in_exclude():
    model, X = LinPL().fit(DATA), DATA.contexts[:1]
    for exclude in [[0, 5]], Rankings.from_orderings([[0, 5]]):
        assert set(model.top_k(X, 3, [4, 3, 0], exclude=exclude)[0][0]) == {0, 1, -1}
    model.fit(DATA.contexts, pd.DataFrame(DATA.to_ranks(), columns=[10, 3, 0, 1, 2, 7]))
    assert set(model.top_k(X, 5, exclude=[[10]])[0][0]) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("model", [BilinPL(), LinPL()], ids=repr)
@pytest.mark.parametrize("r", [1, 9])
def test_vectors_multiply_to_the_utilities(model, r):
    data = make_dyad_ranking(50, 6, n_context_features=r, n_item_features=4, random_state=0)
    queries, items = model.fit(data).query_vectors(data.contexts), model.item_vectors()
    assert_allclose(queries @ items.T, model.decision_function(data))
    assert items.shape[1] == (r + 1 if isinstance(model, LinPL) else min(4, r + 1))
