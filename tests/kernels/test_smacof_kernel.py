import numpy as np
import plain
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from dyadcore.stress import Block, guttman


def problem(rng, n, dim, weighted):
    delta, weights = (cdist(*[rng.random((n, 3))] * 2) for _ in range(2))
    block = Block(slice(0, n), slice(0, n), delta, 0.5, weights if weighted else None)
    return (
        block,
        delta,
        0.5 * (weights if weighted else 1 - np.eye(n)),
        rng.standard_normal((n, dim)),
    )


@given(plain.seeds, st.sampled_from([2, 3, 18, 530]), st.integers(1, 4), st.booleans())
def test_kernel_equals_plain_numpy(seed, n, dim, weighted):
    block, delta, w, X = problem(np.random.default_rng(seed), n, dim, weighted)
    X[-1] = X[0]
    d = cdist(X, X)
    B = -np.divide(w * delta, d, out=np.zeros_like(d), where=d > 0)
    stress, product = guttman([block], X, 2)
    assert_allclose(stress, np.sum(w * (delta - d) ** 2) / 2)
    assert_allclose(product, B @ X - B.sum(axis=1)[:, None] * X, atol=1e-8)


@given(plain.seeds, st.integers(2, 3), st.booleans())
def test_the_product_gives_the_gradient_of_stress(seed, dim, weighted):
    block, _, w, X = problem(np.random.default_rng(seed), 6, dim, weighted)
    numerical = plain.finite_differences(
        lambda x: guttman([block], x.reshape(X.shape), 1)[0], X.ravel()
    )
    V = np.diag(w.sum(axis=1)) - w
    assert_allclose(2 * (V @ X - guttman([block], X, 1)[1]).ravel(), numerical, atol=1e-6)
