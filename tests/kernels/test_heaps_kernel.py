import numpy as np
import plain
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dyadcore.kernels import heaps


@given(plain.seeds, st.integers(1, 9), st.integers(1, 300), st.sampled_from(["f4", "f8"]))
def test_heaps_keep_what_a_stable_sort_puts_first(seed, k, width, dtype):
    scores = np.random.default_rng(seed).integers(-20, 20, (3, 600)).astype(dtype)
    values, columns = np.full((3, k), -np.inf, dtype), np.full((3, k), -1)
    for first in range(0, 600, width):
        assert heaps.offer(scores[:, first : first + width].copy(), first, values, columns) == 0
    assert_array_equal(np.sort(columns), np.sort(np.argsort(-scores, kind="stable")[:, :k]))
    assert_array_equal(values, np.take_along_axis(scores, columns, axis=1))
    assert heaps.offer(np.full((3, 2), np.nan, dtype), 600, values, columns) == 6
