"""Utilities, loss and gradient of the linear models, fused over blocks that stay in cache.

An entry's utility is  left[context] · right[item] + bias[item] + features[entry] · beta.
The route says where the parameters are, and so what `gradient` is the gradient in:

PROJECT   in `projection`: a block's left rows are [left, 1] @ projection, by one GEMM
LEFT      in `left`: the caller has projected each distinct context
RIGHT     in `right`: the caller has projected each item

`bias` and its gradient are optional on every route.
Without `right`, items are labels: an item's index picks a column of the left row.
"""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from dyadcore._pl cimport (
    PL_SCRATCH, Block, block_loss, block_stop, entry_at, make_block, sub_block,
)
from dyadcore._simd cimport dots, gather, gemm, prefetch, scatter, start_of, start_of_rows


cpdef enum:
    PROJECT
    LEFT
    RIGHT


cpdef enum:
    FORWARD   # write the utilities to `values`
    BACKWARD  # take `values` as the gradient in the utilities, and add to the gradients
    FUSED     # return the NLL, and add to the gradients


cdef enum:
    FEWEST_RANKINGS = 32  # fewer rows make a poor GEMM
    MOST_RANKINGS = 128
    BLOCK_ENTRIES = 2048


cdef struct Runs:
    # A block's entries, in runs that share a context: whole rankings, or single entries.
    Block block
    Py_ssize_t n
    Py_ssize_t first
    bint single
    const int32_t* context  # NULL if run j has row first + j
    const int32_t* items


cdef inline Py_ssize_t run_start(const Runs* runs, Py_ssize_t j) noexcept nogil:
    return j if runs.single else entry_at(&runs.block, j)


cdef inline Py_ssize_t run_row(const Runs* runs, Py_ssize_t j) noexcept nogil:
    return runs.context[runs.first + j] if runs.context else runs.first + j


cdef inline void score_run(
    const floating* row, const floating* right, const int32_t* items,
    Py_ssize_t n, Py_ssize_t width, double* u,
) noexcept nogil:
    cdef Py_ssize_t k
    if right:
        dots(row, right, items, n, width, u)
    else:
        for k in range(n):
            u[k] += row[items[k]]


cdef inline void pull_run(
    floating* row, const floating* right, const int32_t* items,
    Py_ssize_t n, Py_ssize_t width, const double* g,
) noexcept nogil:
    """Add a run's gradient in its left row to `row`."""
    cdef Py_ssize_t k
    if right:
        gather(row, right, items, n, width, g)
    else:
        for k in range(n):
            row[items[k]] += <floating>g[k]


cdef void score(
    int route, const Runs* runs, const floating* left, const floating* right,
    const floating* projection, Py_ssize_t depth, Py_ssize_t width, floating* projected, double* u,
) noexcept nogil:
    """Add left · right to u. For PROJECT, `left` holds the block's own rows."""
    cdef Py_ssize_t j, k
    cdef const floating* row
    if route == PROJECT:
        for j in range(runs.n):
            for k in range(width):
                projected[j * width + k] = projection[depth * width + k]
        gemm(False, False, runs.n, width, depth, left, projection, <floating>1, projected)
    for j in range(runs.n):
        k = run_start(runs, j)
        if route == PROJECT:
            row = projected + j * width
        else:
            row = left + run_row(runs, j) * width
        score_run(row, right, runs.items + k, run_start(runs, j + 1) - k, width, u + k)


cdef void pull(
    int route, const Runs* runs, const floating* left, const floating* right, Py_ssize_t depth,
    Py_ssize_t width, floating* pulled, const double* g, floating* gradient,
    const floating* ahead, Py_ssize_t rows_ahead,
) noexcept nogil:
    """Apply the chain rule of `score` to g, while fetching the next block's rows."""
    cdef Py_ssize_t j, k, n
    cdef floating* row
    if route == PROJECT:
        memset(pulled, 0, runs.n * width * sizeof(floating))
    for j in range(runs.n):
        if j < rows_ahead:
            prefetch(ahead + j * depth, depth * sizeof(floating))
        k = run_start(runs, j)
        n = run_start(runs, j + 1) - k
        if route == RIGHT:
            scatter(left + run_row(runs, j) * width, gradient, runs.items + k, n, width, g + k)
        else:
            row = pulled + j * width if route == PROJECT else gradient + run_row(runs, j) * width
            pull_run(row, right, runs.items + k, n, width, g + k)
    if route == PROJECT:
        gemm(True, False, depth, width, runs.n, left, pulled, <floating>1, gradient)
        for j in range(runs.n):
            for k in range(width):
                gradient[depth * width + k] += pulled[j * width + k]


def sweep(
    int task, int route, arrays, int ties,
    const floating[:, ::1] left, const floating[:, ::1] right, const floating[:, ::1] projection,
    const double[::1] bias, const floating[:, ::1] features, const floating[::1] beta,
    double[::1] values,
    floating[:, ::1] gradient, double[::1] bias_gradient, floating[::1] beta_gradient,
):
    """Run a task over the rankings. An argument that it does not use may be None."""
    cdef Block whole = make_block(arrays.offsets, arrays.tied, arrays.weights, ties)
    cdef const int32_t[::1] items = arrays.items
    cdef const int32_t[::1] context = arrays.context
    cdef Py_ssize_t depth = left.shape[1]
    cdef Py_ssize_t width = projection.shape[1] if route == PROJECT else depth
    cdef Py_ssize_t n_features = features.shape[1]
    cdef floating* right_rows = NULL if right is None else start_of_rows[floating](right)
    cdef floating* projection_rows = NULL
    if route == PROJECT:
        projection_rows = start_of_rows[floating](projection)
    cdef bint biased = bias is not None
    cdef Runs runs
    runs.single = arrays.varying
    runs.context = NULL if context is None else start_of[int32_t](context)

    cdef Py_ssize_t stop, start = 0, capacity = 1
    while start < whole.n:
        stop = block_stop(&whole, start, FEWEST_RANKINGS, MOST_RANKINGS, BLOCK_ENTRIES)
        capacity = max(capacity, whole.offsets[stop] - whole.offsets[start])
        start = stop
    cdef Py_ssize_t n_rows = 0
    if route == PROJECT:
        n_rows = capacity if runs.single else min(whole.n, <Py_ssize_t>MOST_RANKINGS)
    cdef double[::1] scratch = np.empty((2 + PL_SCRATCH) * capacity)
    cdef floating[::1] row_scratch = np.empty(
        n_rows * (width + depth) + 16, np.float64 if floating is double else np.float32
    )
    cdef const int32_t[::1] in_order = np.arange(capacity if n_features else 1, dtype=np.int32)
    cdef double* u = &scratch[0]
    cdef double* g = u + capacity
    cdef floating* projected = <floating*>((<size_t>&row_scratch[0] + 63) // 64 * 64)
    cdef floating* copied = projected + n_rows * width
    cdef const floating* left_rows = start_of_rows[floating](left)
    cdef const floating* rows = left_rows
    cdef Py_ssize_t j, k, first, size, after
    cdef double loss = 0

    with nogil:
        start = 0
        while start < whole.n:
            stop = block_stop(&whole, start, FEWEST_RANKINGS, MOST_RANKINGS, BLOCK_ENTRIES)
            runs.block = sub_block(&whole, start, stop)
            first = entry_at(&whole, start)
            size = entry_at(&whole, stop) - first
            runs.items = start_of[int32_t](items) + first
            runs.first = first if runs.single else start
            runs.n = size if runs.single else stop - start
            start = stop
            if route == PROJECT and runs.context and depth:
                rows = copied
                for j in range(runs.n):
                    memcpy(copied + j * depth, &left[run_row(&runs, j), 0],
                           depth * sizeof(floating))
            elif route == PROJECT:
                rows = left_rows + runs.first * depth

            if task == BACKWARD:
                g = start_of[double](values) + first
            else:
                if task == FORWARD:
                    u = start_of[double](values) + first
                if biased:
                    for k in range(size):
                        u[k] = bias[runs.items[k]]
                else:
                    memset(u, 0, size * sizeof(double))
                if width:
                    score(route, &runs, rows, right_rows, projection_rows, depth, width,
                          projected, u)
                if n_features and size:
                    dots(&beta[0], &features[first, 0], &in_order[0], size, n_features, u)
                if task == FORWARD:
                    continue
                loss += block_loss(&runs.block, u, g, g + capacity)

            if width:
                after = runs.first + runs.n
                pull(route, &runs, rows, right_rows, depth, width, projected, g,
                     start_of_rows[floating](gradient), left_rows + after * depth,
                     0 if runs.context else left.shape[0] - after)
            if biased:
                for k in range(size):
                    bias_gradient[runs.items[k]] += g[k]
            if n_features and size:
                gather(&beta_gradient[0], &features[first, 0], &in_order[0], size, n_features, g)
    return loss
