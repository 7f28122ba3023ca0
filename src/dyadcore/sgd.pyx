"""Stochastic gradient descent for the linear models, one ranking a step.

It is Algorithm 1 of Schäfer and Hüllermeier (2018).
"""

import numpy as np

from libc.math cimport isfinite
from libc.stdint cimport int32_t
from libc.string cimport memset

from dyadcore._pl cimport (
    PL_SCRATCH, Block, block_loss, entry_at, longest_ranking, make_block, sub_block,
)
from dyadcore._simd cimport dots, gather, scatter, start_of, start_of_rows


cdef enum:
    INTERACTIONS, MAIN_EFFECTS, DYADS, EFFECTS, N_BLOCKS


cdef inline void scale_row(
    const double* row, double* out, Py_ssize_t width, double features, double constant
) noexcept nogil:
    """Scale a row that ends in the constant's column."""
    cdef Py_ssize_t k
    for k in range(width - 1):
        out[k] = row[k] * features
    out[width - 1] = row[width - 1] * constant


cdef inline void scale_all(double* values, Py_ssize_t size, double factor) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(size):
        values[k] *= factor


def descend(
    arrays, ties,
    const double[:, ::1] contexts, const double[:, ::1] items, const double[:, ::1] features,
    double[:, ::1] columns, double[::1] beta, double rate, double decay, double step,
    double least_loss, const double[::1] block_decays=None, double[::1] effects=None,
    const int32_t[::1] effect_index=None,
):
    """Take one step for each ranking, in order, unless its loss is `least_loss` or less.

    Return how many rankings were seen before one without a finite loss, and the steps taken.

    `contexts` has a row for each ranking, or for each entry if contexts vary, and includes
    the intercept's column. `columns` is Wᵀ; without `items` it has a row for each label. Step t
    has the rate η = rate / (1 + rate · decay · t) and divides the parameters by 1 + η · decay,
    which unlike 1 − η · decay is stable at any rate. `step` is the first t.

    `block_decays` replaces `decay` in that division, for the context features' rows of W, its last
    row, β, and `effects`. Those are added to the utilities, by each entry's `effect_index`.
    """
    cdef Block block, whole = make_block(arrays.offsets, arrays.tied, None, ties)
    cdef const int32_t[::1] item_index = arrays.items
    cdef bint varying = arrays.varying, labels = items is None
    cdef Py_ssize_t r = columns.shape[1], c = 0 if labels else columns.shape[0]
    cdef Py_ssize_t d = features.shape[1], capacity = max(1, longest_ranking(&whole))
    cdef double[::1] scratch = np.empty((2 + PL_SCRATCH) * capacity + c + r)
    cdef const int32_t[::1] counting = np.arange(max(capacity, c), dtype=np.int32)
    cdef const int32_t* in_order = &counting[0]
    cdef double* W = start_of_rows[double](columns)
    cdef double* u = &scratch[0]
    cdef double* g = u + capacity
    cdef double* projected = g + (1 + PL_SCRATCH) * capacity
    cdef double* x = projected + c
    cdef const int32_t* ranked
    cdef Py_ssize_t i = 0, taken = 0, j, k, first, size, run
    cdef Py_ssize_t n_effects = 0 if effects is None else effects.shape[0]
    cdef double loss, eta
    cdef double decays[N_BLOCKS]
    # A block is `shrink` times its array, so that decay costs one division a step.
    cdef double shrink[N_BLOCKS]
    for k in range(N_BLOCKS):
        shrink[k] = 1
        decays[k] = decay if block_decays is None else block_decays[k]

    with nogil:
        while i < whole.n:
            block = sub_block(&whole, i, i + 1)
            first = entry_at(&whole, i)
            size = entry_at(&block, 1)
            ranked = start_of[int32_t](item_index) + first
            run = 1 if varying else max(1, size)

            memset(u, 0, size * sizeof(double))
            if d and size:
                dots(&beta[0], &features[first, 0], in_order, size, d, u)
                scale_all(u, size, shrink[DYADS])
            for j in range(size // run):
                scale_row(&contexts[first + j if varying else i, 0], x, r,
                          shrink[INTERACTIONS], shrink[MAIN_EFFECTS])
                if labels:
                    dots(x, W, ranked + j, run, r, u + j)
                else:
                    memset(projected, 0, c * sizeof(double))
                    dots(x, W, in_order, c, r, projected)
                    dots(projected, start_of_rows[double](items), ranked + j, run, c, u + j)
            for k in range(size if n_effects else 0):
                u[k] += shrink[EFFECTS] * effects[effect_index[first + k]]
            loss = block_loss(&block, u, g, g + capacity)
            if not isfinite(loss):
                break
            i += 1
            if loss > least_loss:
                eta = rate / (1 + rate * decay * (step + taken))
                taken += 1
                scale_all(g, size, -eta)
                for j in range(size // run):
                    scale_row(&contexts[first + j if varying else i - 1, 0], x, r,
                              1 / shrink[INTERACTIONS], 1 / shrink[MAIN_EFFECTS])
                    if labels:
                        scatter(x, W, ranked + j, run, r, g + j)
                    else:
                        memset(projected, 0, c * sizeof(double))
                        gather(projected, start_of_rows[double](items), ranked + j, run, c, g + j)
                        scatter(x, W, in_order, c, r, projected)
                for k in range(size if n_effects else 0):
                    effects[effect_index[first + k]] += g[k] / shrink[EFFECTS]
                if d and size:
                    scale_all(g, size, 1 / shrink[DYADS])
                    gather(&beta[0], &features[first, 0], in_order, size, d, g)
                for k in range(N_BLOCKS):
                    shrink[k] /= 1 + eta * decays[k]
                if min(shrink[0], shrink[1], shrink[2], shrink[3]) < 1e-100:
                    apply_shrink(columns, beta, effects, n_effects, shrink)
        apply_shrink(columns, beta, effects, n_effects, shrink)
    return i, taken


cdef void apply_shrink(
    double[:, ::1] columns, double[::1] beta, double[::1] effects, Py_ssize_t n_effects,
    double* shrink,
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(columns.shape[0]):
        scale_row(&columns[k, 0], &columns[k, 0], columns.shape[1],
                  shrink[INTERACTIONS], shrink[MAIN_EFFECTS])
    for k in range(beta.shape[0]):
        beta[k] *= shrink[DYADS]
    for k in range(n_effects):
        effects[k] *= shrink[EFFECTS]
    for k in range(N_BLOCKS):
        shrink[k] = 1
