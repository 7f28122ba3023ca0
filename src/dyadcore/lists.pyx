"""The loss of each list as a neural network scores it: padded, masked, and not yet in order."""

import numpy as np

from cython cimport floating
from libc.math cimport NAN, isfinite
from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.string cimport memcpy

from dyadcore._pl cimport PL_SCRATCH, Block, any_loss, block_loss, group_stop, make_block
from dyadcore._simd cimport start_of

ctypedef fused key_type:
    int64_t
    float
    double

cdef enum:
    RUN = 64  # up to here, counting the better keys has no branches and beats merging


def losses(
    const floating[::1] utilities, const key_type[::1] keys, bint descending,
    const uint8_t[::1] mask, const int64_t[::1] offsets, const double[::1] cumulative,
    Py_ssize_t top_k, ties, floating[::1] out, floating[::1] gradient,
):
    """Write each list's NLL and its gradient, which are NaN if a utility is not finite.

    A list is ordered by its `keys`, or is best first if they are empty. `cumulative` is None, or
    the sums of the first 0, 1, 2, ... positions' weights. Return −1, or an entry whose key is NaN.
    """
    cdef Py_ssize_t i, k, n, capacity = 1
    for i in range(offsets.shape[0] - 1):
        capacity = max(capacity, offsets[i + 1] - offsets[i])
    cdef int64_t[::1] bounds = np.zeros(2, np.int64), numbers = np.empty(4 * capacity, np.int64)
    cdef double[::1] scratch = np.empty((3 + PL_SCRATCH) * capacity)
    cdef uint8_t[::1] tied = np.zeros(capacity, np.uint8)
    cdef Block block = make_block(bounds, None, None, ties)
    cdef int64_t* entry = &numbers[0]
    cdef int64_t* key = entry + capacity
    cdef double* u = &scratch[0]
    cdef double* slope = u + capacity
    cdef double* stage_weights = slope + capacity
    cdef double* work = stage_weights + capacity
    cdef const uint8_t* live = NULL if mask is None else start_of[uint8_t](mask)
    cdef const double* sums = NULL if cumulative is None else &cumulative[0]
    cdef Py_ssize_t n_sums = 0 if cumulative is None else cumulative.shape[0]
    cdef bint is_keyed = keys.shape[0] > 0, is_finite
    with nogil:
        for i in range(offsets.shape[0] - 1):
            n = 0
            for k in range(offsets[i], offsets[i + 1]):
                gradient[k] = 0
                entry[n] = k
                n += not live or live[k] != 0
            if is_keyed:
                for k in range(n):
                    if keys[entry[k]] != keys[entry[k]]:
                        with gil:
                            return entry[k]
                    key[k] = _ordinal(keys[entry[k]]) ^ -<int64_t>descending
                _sort(key, entry, n, key + capacity)
            bounds[1] = n
            block.tied = _mark_ties(key if is_keyed else NULL, n, top_k, &tied[0])

            is_finite = True
            for k in range(n):
                u[k] = utilities[entry[k]]
                is_finite &= isfinite(u[k]) != 0
            if not is_finite:
                out[i] = NAN
                for k in range(n):
                    slope[k] = NAN
            elif sums:
                _weigh_stages(&block, n, sums, n_sums, stage_weights)
                out[i] = <floating>any_loss(&block, u, stage_weights, slope, work)
            else:
                out[i] = <floating>block_loss(&block, u, slope, work)
            for k in range(n):
                gradient[entry[k]] = <floating>slope[k]
    return -1


cdef inline int64_t _ordinal(key_type key) noexcept nogil:
    """Return an integer that compares as the key does."""
    cdef double value
    cdef int64_t bits
    if key_type is int64_t:
        return key
    else:
        value = key
        memcpy(&bits, &value, sizeof(double))
        return -(bits & INT64_MAX) if bits < 0 else bits


cdef void _sort(int64_t* key, int64_t* entry, Py_ssize_t n, int64_t* spare) noexcept nogil:
    """Sort keys stably, and their entries with them. `spare` has room for 2n numbers."""
    cdef Py_ssize_t i, j, place, half = n // 2
    cdef bint from_right
    if n <= RUN:
        for i in range(n):
            place = 0
            for j in range(n):
                place += key[j] < key[i]
            spare[i] = place
            spare[n + i] = 0
        for i in range(n):  # equal keys take the places after their first
            place = spare[i]
            spare[i] += spare[n + place]
            spare[n + place] += 1
        _move(key, spare, n, spare + n)
        _move(entry, spare, n, spare + n)
        return
    _sort(key, entry, half, spare)
    _sort(key + half, entry + half, n - half, spare)
    i, j = 0, half
    for place in range(n):
        from_right = i == half or (j < n and key[j] < key[i])
        spare[j if from_right else i] = place
        i += not from_right
        j += from_right
    _move(key, spare, n, spare + n)
    _move(entry, spare, n, spare + n)


cdef inline void _move(
    int64_t* values, const int64_t* places, Py_ssize_t n, int64_t* spare
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        spare[places[k]] = values[k]
    memcpy(values, spare, n * sizeof(int64_t))


cdef inline uint8_t* _mark_ties(
    const int64_t* key, Py_ssize_t n, Py_ssize_t top_k, uint8_t* tied
) noexcept nogil:
    """Return which entries tie with the one before, or NULL if none does.

    The groups that start after the first `top_k` places become one.
    """
    cdef Py_ssize_t k
    cdef uint8_t has_ties = 0, in_tail = 0
    if not key and top_k >= n - 1:
        return NULL
    for k in range(1, n):
        tied[k] = in_tail | (key != NULL and key[k] == key[k - 1])
        in_tail |= (k >= top_k) & (tied[k] == 0)
        has_ties |= tied[k]
    return tied if has_ties else NULL


cdef inline void _weigh_stages(
    const Block* block, Py_ssize_t n, const double* sums, Py_ssize_t n_sums, double* out
) noexcept nogil:
    """Give the first entry of each tie group the mean weight of the group's positions."""
    cdef Py_ssize_t stop, start = 0
    while start < n:
        stop = group_stop(block, start, n)
        out[start] = (sums[min(stop, n_sums - 1)] - sums[min(start, n_sums - 1)]) / (stop - start)
        start = stop
