from itertools import permutations

import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dyad.distribution import rank_marginals


def enumerated(u):
    orders = np.array(list(permutations(range(len(u)))))
    ranked = u[orders]
    p = np.exp((ranked - np.logaddexp.accumulate(ranked[:, ::-1], axis=1)[:, ::-1]).sum(axis=1))
    return np.array([np.bincount(column, p, len(u)) for column in orders.T]).T


@settings(max_examples=80)
@given(plain.seeds, st.integers(1, 8), st.sampled_from([0, 0.3, 2, 15, 1000]))
def test_marginals_equal_enumeration(seed, n_items, spread):
    u = np.random.default_rng(seed).normal(0, spread, n_items)
    expected = enumerated(u)
    for k in {1, min(3, n_items), n_items}:
        assert_allclose(rank_marginals(u, n_positions=k), expected[:, :k], atol=1e-11, rtol=0)


@pytest.mark.parametrize("n_items", [100, 400])
@pytest.mark.parametrize("spread", [0, 1, 10, 1000, 1e200])
def test_rows_and_columns_sum_to_one(n_items, spread):
    U = np.random.default_rng(0).uniform(-spread, spread, (3, n_items))
    M = rank_marginals(U)
    assert_allclose([M.sum(axis=1), M.sum(axis=2)], 1, atol=1e-10, rtol=0)
    with np.errstate(over="ignore"):
        beaten_by = (1 / (1 + np.exp(U[:, :, None] - U[:, None]))).sum(axis=2) - 0.5
    assert_allclose(M @ np.arange(n_items), beaten_by, atol=1e-8)
    assert_allclose(rank_marginals(U, n_positions=12, n_jobs=1), M[..., :12], atol=1e-11, rtol=0)
