"""Stress and the Guttman product B(X) X over a block of pairs.

It is the step of Algorithm 3 in Schäfer and Hüllermeier (2018).
"""

import numpy as np

from libc.math cimport INFINITY, fabs, fmax, fmin
from libc.stdint cimport int64_t


cdef extern from "_stress.h" nogil:
    enum: DYAD_RUN
    double dyad_stress_run(Py_ssize_t, const double*, const double*, Py_ssize_t, const double*,
                           const double*, Py_ssize_t, double*, double*)


cdef extern from "_sync.h" nogil:
    int64_t count "dyad_count" (int64_t*)
    int64_t add "DYAD_ADD" (int64_t*, int64_t)
    int64_t read "DYAD_READ" (int64_t*)
    void wait_for "dyad_await" (int64_t*, int64_t)


cdef enum:
    SLICE = 256  # columns in one job of summing
    TILE = 32


cdef class Sweeps:
    """Passes over the bands of rows between `cuts`, in which any number of threads may `share`.

    `rows` and `to_rows` are (points, dim), while `columns` and `to_columns` are (dim, points).
    `weights` may be None. In a `triangle`, only the pairs above the diagonal count.

    A pass writes its terms of B(X) X, and its raw stress in `stresses`. If that has room for more,
    the block is a whole unweighted triangle, and the points move to B(X) X / n between passes.
    These end once stress / `total` falls by less than `tol`, at first from `before`.
    """

    cdef const double[:, ::1] delta, weights
    cdef const int64_t[::1] cuts
    cdef double[:, ::1] rows, columns, to_rows, to_columns
    cdef double[:, :, ::1] to_columns_by_band
    cdef double[::1] stresses, stress_by_band
    cdef int64_t[:, ::1] counters
    cdef double total, before, tol
    cdef bint triangle, weighted

    def __init__(
        self, delta, weights, triangle, cuts, rows, columns, to_rows, to_columns, stresses,
        total=1.0, before=0.0, tol=0.0,
    ):
        self.delta, self.weights, self.weighted = delta, weights, weights is not None
        self.triangle, self.cuts, self.rows, self.columns = triangle, cuts, rows, columns
        self.to_rows, self.to_columns, self.stresses = to_rows, to_columns, stresses
        self.total, self.before, self.tol = total, before, tol
        self.to_columns_by_band = np.empty((len(cuts) - 1, *columns.shape))
        self.stress_by_band = np.empty(len(cuts) - 1)
        self.counters = np.zeros((3, 16), np.int64)  # on cache lines of their own

    @property
    def n_passes(self):
        """The passes that were made, or 0 until the last is known."""
        return self.counters[2, 0]

    def share(self):
        """Do jobs until none is left: in each pass the bands, and then the slices of their sum.

        Threads draw jobs from counters[0] and count them off in counters[1], so the result does
        not depend on who does what, and no thread waits for one that has not started.
        """
        cdef Py_ssize_t n_bands = self.cuts.shape[0] - 1, job, number, place
        cdef Py_ssize_t n_jobs = n_bands + (self.columns.shape[1] + SLICE - 1) // SLICE
        cdef bint ended = False
        with nogil:
            while not ended:
                job = count(&self.counters[0, 0])
                number, place = job // n_jobs, job % n_jobs
                wait_for(&self.counters[1, 0], job - place + (0 if place < n_bands else n_bands))
                ended = 0 < read(&self.counters[2, 0]) <= number
                if place < n_bands and not ended:
                    self.sweep_band(place)
                elif not ended:
                    self.sum_slice(number, (place - n_bands) * SLICE)
                count(&self.counters[1, 0])

    cdef void sweep_band(self, Py_ssize_t band) noexcept nogil:
        cdef Py_ssize_t i, j, axis, dim = self.columns.shape[0], n = self.columns.shape[1]
        cdef double* to_columns = &self.to_columns_by_band[band, 0, 0]
        cdef const double* weights = NULL
        cdef double stress = 0
        for axis in range(dim):
            for j in range(self.cuts[band] if self.triangle else 0, n):
                to_columns[axis * n + j] = 0
        for i in range(self.cuts[band], self.cuts[band + 1]):
            for axis in range(dim):
                self.to_rows[i, axis] = 0
            j = i + 1 if self.triangle else 0
            while j < n:
                if self.weighted:
                    weights = &self.weights[i, j]
                stress += dyad_stress_run(
                    dim, &self.rows[i, 0], &self.columns[0, j], n, &self.delta[i, j], weights,
                    min(n - j, <Py_ssize_t>DYAD_RUN), &self.to_rows[i, 0], to_columns + j,
                )
                j += DYAD_RUN
        self.stress_by_band[band] = stress

    cdef void sum_slice(self, Py_ssize_t number, Py_ssize_t start) noexcept nogil:
        """Sum some columns' terms in the order of the bands, and move them if a pass follows."""
        cdef Py_ssize_t band, j, axis, n = self.columns.shape[1], stop = min(start + SLICE, n)
        cdef double stress = 0
        for band in range(self.stress_by_band.shape[0]):
            stress += self.stress_by_band[band]
        cdef double before = self.stresses[number - 1] / self.total if number else self.before
        cdef bint last = (
            number + 1 == self.stresses.shape[0] or before - stress / self.total < self.tol
        )
        if start == 0:
            self.stresses[number] = stress
            if last:
                add(&self.counters[2, 0], number + 1)
        for axis in range(self.columns.shape[0]):
            for j in range(start, stop):
                self.to_columns[axis, j] = 0
            for band in range(self.stress_by_band.shape[0]):
                for j in range(max(start, self.cuts[band]) if self.triangle else start, stop):
                    self.to_columns[axis, j] += self.to_columns_by_band[band, axis, j]
            for j in range(start, start if last else stop):
                self.rows[j, axis] = (self.to_rows[j, axis] + self.to_columns[axis, j]) / n
                self.columns[axis, j] = self.rows[j, axis]


def survey(const double[:, ::1] square, Py_ssize_t start, Py_ssize_t stop):
    """Look at some rows from the diagonal on, and at their mirror image.

    Return the least and the largest number, the widest gap between a cell and its mirror, and
    whether a cell is NaN. The gap between NaN and a number is infinite.
    """
    cdef Py_ssize_t i, j, tile, n = square.shape[0]
    cdef double a, b, low = INFINITY, high = -INFINITY, gap = 0
    cdef bint has_nan = False
    with nogil:
        for tile in range(start // TILE, (n + TILE - 1) // TILE):
            for i in range(start, stop):
                for j in range(max(i, tile * TILE), min(n, (tile + 1) * TILE)):
                    a, b = square[i, j], square[j, i]
                    if fabs(a - b) <= gap and low <= a <= high and low <= b <= high:
                        continue
                    low, high = fmin(low, fmin(a, b)), fmax(high, fmax(a, b))
                    gap = fmax(gap, INFINITY if (a != a) != (b != b) else fabs(a - b))
                    has_nan = has_nan or a != a or b != b
    return low, high, gap, has_nan
