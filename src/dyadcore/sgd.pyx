"""Stochastic gradient descent for the linear models, one ranking a step (Algorithm 1)."""

import numpy as np

from libc.math cimport isfinite
from libc.stdint cimport int32_t
from libc.string cimport memset

from dyadcore._pl cimport (
    PL_SCRATCH, Block, block_loss, entry_at, longest_ranking, make_block, sub_block,
)
from dyadcore._simd cimport dots, gather, scatter, start_of, start_of_rows


def descend(
    arrays, int ties,
    const double[:, ::1] contexts, const double[:, ::1] items, const double[:, ::1] features,
    double[:, ::1] columns, double[::1] beta, double rate, double decay, double step,
    double least_loss,
):
    """Take one step for each ranking, in order, unless its loss is `least_loss` or less.

    Return how many rankings were seen before one without a finite loss, and the steps taken.

    `contexts` has a row for each ranking, or for each entry if contexts vary, and includes
    the intercept's column. `columns` is Wᵀ; without `items` it has a row for each label. Step t
    has the rate η = rate / (1 + rate · decay · t) and divides the parameters by 1 + η · decay,
    which unlike 1 − η · decay is stable at any rate. `step` is the first t.
    """
    cdef Block block, whole = make_block(arrays.offsets, arrays.tied, None, ties)
    cdef const int32_t[::1] item_index = arrays.items
    cdef bint varying = arrays.varying, labels = items is None
    cdef Py_ssize_t r = columns.shape[1], c = 0 if labels else columns.shape[0]
    cdef Py_ssize_t d = features.shape[1], capacity = max(1, longest_ranking(&whole))
    cdef double[::1] scratch = np.empty((2 + PL_SCRATCH) * capacity + c)
    cdef const int32_t[::1] counting = np.arange(max(capacity, c), dtype=np.int32)
    cdef const int32_t* in_order = &counting[0]
    cdef double* W = start_of_rows[double](columns)
    cdef double* u = &scratch[0]
    cdef double* g = u + capacity
    cdef double* projected = g + (1 + PL_SCRATCH) * capacity
    cdef const double* x
    cdef const int32_t* ranked
    cdef Py_ssize_t i = 0, taken = 0, j, k, first, size, run
    # The parameters are `shrink` times the arrays, so that decay costs one division a step.
    cdef double loss, eta, shrink = 1

    with nogil:
        while i < whole.n:
            block = sub_block(&whole, i, i + 1)
            first = entry_at(&whole, i)
            size = entry_at(&block, 1)
            ranked = start_of[int32_t](item_index) + first
            run = 1 if varying else max(1, size)

            memset(u, 0, size * sizeof(double))
            for j in range(size // run):
                x = &contexts[first + j if varying else i, 0]
                if labels:
                    dots(x, W, ranked + j, run, r, u + j)
                else:
                    memset(projected, 0, c * sizeof(double))
                    dots(x, W, in_order, c, r, projected)
                    dots(projected, start_of_rows[double](items), ranked + j, run, c, u + j)
            if d and size:
                dots(&beta[0], &features[first, 0], in_order, size, d, u)
            for k in range(size):
                u[k] *= shrink
            loss = block_loss(&block, u, g, g + capacity)
            if not isfinite(loss):
                break
            if loss <= least_loss:
                i += 1
                continue

            eta = rate / (1 + rate * decay * (step + taken))
            for k in range(size):
                g[k] *= -eta / shrink
            for j in range(size // run):
                x = &contexts[first + j if varying else i, 0]
                if labels:
                    scatter(x, W, ranked + j, run, r, g + j)
                else:
                    memset(projected, 0, c * sizeof(double))
                    gather(projected, start_of_rows[double](items), ranked + j, run, c, g + j)
                    scatter(x, W, in_order, c, r, projected)
            if d and size:
                gather(&beta[0], &features[first, 0], in_order, size, d, g)
            shrink /= 1 + eta * decay
            taken += 1
            i += 1

        for k in range(columns.shape[0] * r):
            W[k] *= shrink
        for k in range(d):
            beta[k] *= shrink
    return i, taken
