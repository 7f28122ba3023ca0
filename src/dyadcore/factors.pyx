"""The loss of a low-rank utility,  left[context] · right[item] + bias[item],  and its gradient.

Rankings go in blocks. An open tail joins its ranking as one last entry, whose worth is summed over
the block's candidates: all items, or a sample whose worths are divided by their chances.
"""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from dyadcore._pl cimport PL_SCRATCH, Block, block_loss, entry_at, make_block, sub_block
from dyadcore._simd cimport add_row, dots, gather, gemm, prefetch, scatter, start_of


cdef extern from "_tiles.h" nogil:
    double dyad_highest_f64(const double*, Py_ssize_t, double)
    float dyad_highest_f32(const float*, Py_ssize_t, float)
    void dyad_worths_f64(double*, Py_ssize_t, double, double*)
    void dyad_worths_f32(float*, Py_ssize_t, float, double*)


cdef enum:
    ROWS = 48
    AHEAD = 16  # candidates, for prefetching

BLOCK_ROWS = ROWS


def utilities(
    arrays, const int32_t[::1] rows, const floating[:, ::1] left, const floating[:, ::1] right,
    const floating[::1] bias, double[::1] out,
):
    """Write each stored entry's utility; `rows` has its row of `left`."""
    cdef const int32_t[::1] items = arrays.items
    cdef Py_ssize_t k
    with nogil:
        for k in range(items.shape[0]):
            out[k] = bias[items[k]]
            dots(&left[rows[k], 0], &right[0, 0], &items[k], 1, left.shape[1], &out[k])


def loss(
    arrays, const int32_t[::1] rows, const floating[:, ::1] left, const floating[:, ::1] right,
    const floating[::1] bias, ties, const int32_t[:, ::1] samples, const floating[::1] corrected,
    int32_t[::1] places, floating[:, ::1] to_left, floating[:, ::1] to_right, double[::1] to_bias,
):
    """Return the weighted NLL, and add its gradient to the last three, or only to `to_left`.

    `rows` has the row of `left` for each ranking or, if the context varies, for each entry.
    `samples` is None, or has the distinct candidates of each block. `corrected` is then the bias
    less the log of an item's chance, and `places` holds −1 for each item, before and after.
    """
    cdef Block block, whole = make_block(arrays.offsets, arrays.tied, arrays.weights, ties)
    cdef const int32_t[::1] all_items = arrays.items
    cdef bint varying = arrays.varying, has_tails = arrays.open_tail
    cdef bint is_sampled = samples is not None, moves_items = to_right is not None
    cdef Py_ssize_t depth = left.shape[1], n_items = right.shape[0], capacity = 1
    cdef Py_ssize_t width = (samples.shape[1] if is_sampled else n_items) if has_tails else 1
    cdef Py_ssize_t i, j, k, n, at, row, first, start = 0, row_bytes = depth * sizeof(floating)
    for i in range(0, whole.n, ROWS):
        capacity = max(capacity, whole.offsets[min(i + ROWS, whole.n)] - whole.offsets[i] + ROWS)

    real = np.float64 if floating is double else np.float32
    cdef floating[:, ::1] tile = np.empty((min(<Py_ssize_t>ROWS, whole.n) + 1, width), real)
    cdef floating[:, :, ::1] by_row = np.empty((2, ROWS, depth), real)
    cdef floating[:, :, ::1] drawn = np.empty((2, width if is_sampled else 1, depth), real)
    cdef double[::1] scratch = np.empty((2 + PL_SCRATCH) * capacity)
    cdef uint8_t[::1] tied = np.zeros(capacity, np.uint8)
    cdef floating* by_column = &tile[tile.shape[0] - 1, 0]
    cdef const floating* candidates = &right[0, 0]
    cdef const int32_t* sample = NULL
    cdef const int32_t* items
    cdef double* u = &scratch[0]
    cdef double* slope = u + capacity
    cdef int64_t offsets[ROWS + 1]
    cdef double tail_sums[ROWS]
    cdef double total = 0
    cdef floating share
    offsets[0] = 0
    if is_sampled:
        candidates = &drawn[0, 0, 0]

    with nogil:
        while start < whole.n:
            block = sub_block(&whole, start, min(start + ROWS, whole.n))
            if has_tails:
                if is_sampled:
                    sample = &samples[start // ROWS, 0]
                    for j in range(width):
                        prefetch(&right[sample[min(j + AHEAD, width - 1)], 0], row_bytes)
                        places[sample[j]] = <int32_t>j
                        tile[0, j] = corrected[sample[j]]
                        memcpy(&drawn[0, j, 0], &right[sample[j], 0], row_bytes)
                else:
                    memcpy(&tile[0, 0], &bias[0], width * sizeof(floating))
                for i in range(block.n):
                    memcpy(&by_row[0, i, 0], &left[rows[start + i], 0], row_bytes)
                    if i:
                        memcpy(&tile[i, 0], &tile[0, 0], width * sizeof(floating))
                gemm(False, True, block.n, width, depth, &by_row[0, 0, 0], candidates,
                     <floating>1, &tile[0, 0])

            for i in range(block.n):
                first, at = entry_at(&whole, start + i), offsets[i]
                n, items = entry_at(&whole, start + i + 1) - first, start_of[int32_t](all_items)
                items += first
                for k in range(n):
                    prefetch(&right[items[k], 0], row_bytes)
                    u[at + k] = bias[items[k]]
                    tied[at + k] = whole.tied[first + k] if whole.tied else 0
                if varying:
                    for k in range(n):
                        dots(&left[rows[first + k], 0], &right[0, 0], items + k, 1, depth,
                             u + at + k)
                else:
                    dots(&left[rows[start + i], 0], &right[0, 0], items, n, depth, u + at)
                offsets[i + 1], tail_sums[i] = at + n, 0
                if has_tails and n < n_items:
                    for k in range(n):
                        j = places[items[k]] if is_sampled else items[k]
                        if j >= 0:
                            tile[i, j] = -INFINITY
                    u[at + n], tied[at + n] = _log_sum(&tile[i, 0], width, &tail_sums[i]), 0
                    offsets[i + 1] += 1

            block.offsets, block.tied = offsets, &tied[0] if whole.tied else NULL
            total += block_loss(&block, u, slope, slope + capacity)

            for i in range(block.n):
                first, at = entry_at(&whole, start + i), offsets[i]
                n, items = entry_at(&whole, start + i + 1) - first, start_of[int32_t](all_items)
                items += first
                if moves_items:
                    for k in range(n):
                        prefetch(&to_right[items[k], 0], row_bytes)
                        to_bias[items[k]] += slope[at + k]
                # A varying context takes its entries one by one, and any other all at once.
                for k in range(n if varying else 1):
                    row, j = rows[first + k if varying else start + i], 1 if varying else n
                    gather(&to_left[row, 0], &right[0, 0], items + k, j, depth, slope + at + k)
                    if moves_items:
                        scatter(&left[row, 0], &to_right[0, 0], items + k, j, depth, slope + at + k)
                if has_tails:
                    share = <floating>(slope[at + n] / tail_sums[i] if tail_sums[i] else 0)
                    _scale(&tile[i, 0], width, share if share > 1e-18 else 0)

            if has_tails:
                gemm(False, False, block.n, depth, width, &tile[0, 0], candidates, <floating>0,
                     &by_row[1, 0, 0])
                memset(by_column, 0, width * sizeof(floating))
                for i in range(block.n):
                    add_row(&to_left[rows[start + i], 0], &by_row[1, i, 0], depth)
                    add_row(by_column, &tile[i, 0], width)
                if moves_items:
                    gemm(True, False, width, depth, block.n, &tile[0, 0], &by_row[0, 0, 0],
                         <floating>(not is_sampled),
                         &drawn[1, 0, 0] if is_sampled else &to_right[0, 0])
                    for j in range(width):
                        to_bias[sample[j] if is_sampled else j] += by_column[j]
                        if is_sampled:
                            prefetch(&to_right[sample[min(j + AHEAD, width - 1)], 0], row_bytes)
                            add_row(&to_right[sample[j], 0], &drawn[1, j, 0], depth)
                for j in range(width if is_sampled else 0):
                    places[sample[j]] = -1
            start += block.n
    return total


cdef inline double _log_sum(floating* u, Py_ssize_t n, double* total) noexcept nogil:
    """Return log Σ exp(u), and leave scaled worths in `u` and their sum in `total`."""
    cdef double sums[2]
    cdef floating top = -1e30
    sums[0] = sums[1] = 0
    if floating is double:
        top = dyad_highest_f64(u, n, top)
        dyad_worths_f64(u, n, top, sums)
    else:
        top = dyad_highest_f32(u, n, top)
        dyad_worths_f32(u, n, top, sums)
    total[0] = sums[0]
    return top + log(sums[0]) if sums[0] else top


cdef inline void _scale(floating* values, Py_ssize_t n, floating factor) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        values[j] *= factor
