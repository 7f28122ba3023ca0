"""The Plackett-Luce likelihood of ragged rankings, given one utility for each entry."""

import numpy as np

from cython cimport floating

from dyadcore._pl cimport (
    PL_SCRATCH, Block, TieRule, block_hessian, block_loss, block_stop, entry_at, longest_ranking,
    make_block, sub_block,
)
from dyadcore._simd cimport start_of

BRESLOW_RULE, EFRON_RULE = <int>TieRule.BRESLOW, <int>TieRule.EFRON

cdef enum:
    BLOCK_ENTRIES = 768  # with its scratch space, a block stays in the first-level cache


def loss(arrays, const floating[::1] utilities, floating[::1] gradient, int ties):
    """Return the weighted NLL, and write its gradient in the utilities."""
    return _sweep[floating](arrays, utilities, None, gradient, ties, False)


def losses(arrays, const double[::1] utilities, double[::1] out, int ties):
    """Write each ranking's NLL, without its weight."""
    cdef Block block, whole = make_block(arrays.offsets, arrays.tied, None, ties)
    cdef Py_ssize_t i, capacity = max(1, longest_ranking(&whole))
    cdef double[::1] scratch = np.empty((1 + PL_SCRATCH) * capacity)
    cdef const double* u = start_of[double](utilities)
    with nogil:
        for i in range(whole.n):
            block = sub_block(&whole, i, i + 1)
            out[i] = block_loss(&block, u + entry_at(&whole, i), &scratch[0], &scratch[capacity])


def hessian_product(
    arrays, const floating[::1] utilities, const double[::1] direction, floating[::1] out,
    int ties,
):
    """Write the product of the NLL's Hessian in the utilities with `direction`."""
    _sweep[floating](arrays, utilities, direction, out, ties, True)


def hessian_diagonal(arrays, const floating[::1] utilities, floating[::1] out, int ties):
    """Write the diagonal of the NLL's Hessian in the utilities."""
    _sweep[floating](arrays, utilities, None, out, ties, True)


cdef double _sweep(
    arrays, const floating[::1] utilities, const double[::1] direction, floating[::1] out,
    int ties, bint second_order,
) except? -1:
    cdef Block block, whole = make_block(arrays.offsets, arrays.tied, arrays.weights, ties)
    cdef Py_ssize_t capacity = max(<Py_ssize_t>BLOCK_ENTRIES, longest_ranking(&whole))
    cdef double[::1] scratch = np.empty((2 + PL_SCRATCH) * capacity)
    cdef double* u = &scratch[0]
    cdef double* result = u + capacity
    cdef double* work = result + capacity
    cdef double* along = NULL if direction is None else start_of[double](direction)
    cdef Py_ssize_t k, first, size, stop, start = 0
    cdef double total = 0
    with nogil:
        while start < whole.n:
            stop = block_stop(&whole, start, 1, BLOCK_ENTRIES, BLOCK_ENTRIES)
            block = sub_block(&whole, start, stop)
            first = entry_at(&whole, start)
            size = entry_at(&block, block.n)
            for k in range(size):
                u[k] = utilities[first + k]
            if second_order:
                block_hessian(&block, u, along + first if along else NULL, result, work)
            else:
                total += block_loss(&block, u, result, work)
            for k in range(size):
                out[first + k] = <floating>result[k]
            start = stop
    return total
