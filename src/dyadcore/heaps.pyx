"""Keeping each row's best columns while tiles of scores stream past."""

from cython cimport floating
from libc.stdint cimport int64_t

cdef enum:
    RUN = 128  # scores that one vector comparison passes over


cdef inline bint is_worse(floating a, int64_t i, floating b, int64_t j) noexcept nogil:
    """Of equal scores the later column is the worse, and an empty place (−1) the worst."""
    return a < b or (a == b and <size_t>i > <size_t>j)


cdef inline void replace_worst(
    floating* values, int64_t* columns, Py_ssize_t k, floating value, int64_t column
) noexcept nogil:
    cdef Py_ssize_t child = 1, place = 0
    while child < k:
        if child + 1 < k and is_worse(
            values[child + 1], columns[child + 1], values[child], columns[child]
        ):
            child += 1
        if not is_worse(values[child], columns[child], value, column):
            break
        values[place], columns[place] = values[child], columns[child]
        place, child = child, 2 * child + 1
    values[place], columns[place] = value, column


def offer(
    const floating[:, ::1] scores, int64_t first, floating[:, ::1] values, int64_t[:, ::1] columns
):
    """Merge a tile, whose columns count from `first`, into each row's heap; return its NaNs.

    A heap has its worst member first, and starts as −inf and −1. A score of −inf never enters.
    """
    cdef Py_ssize_t i, j, run, size, n_nan = 0
    cdef const floating* row
    cdef floating worst
    cdef int passed
    with nogil:
        for i in range(scores.shape[0]):
            for run in range((scores.shape[1] + RUN - 1) // RUN):
                row, worst, passed = &scores[i, run * RUN], values[i, 0], 0
                size = min(<Py_ssize_t>RUN, scores.shape[1] - run * RUN)
                if size == RUN:  # a constant length, so that the loop is unrolled
                    for j in range(RUN):
                        passed += row[j] <= worst
                    if passed == RUN:
                        continue
                for j in range(size):
                    n_nan += row[j] != row[j]
                    if row[j] > values[i, 0]:
                        replace_worst(&values[i, 0], &columns[i, 0], values.shape[1], row[j],
                                      first + run * RUN + j)
    return n_nan
