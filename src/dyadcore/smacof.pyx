"""Stress and the Guttman product B(X) X over a block of pairs (Algorithm 3)."""

cdef extern from "_stress.h" nogil:
    enum: DYAD_RUN
    double dyad_stress_run(Py_ssize_t, const double*, const double*, Py_ssize_t, const double*,
                           const double*, Py_ssize_t, double*, double*)


def sweep(
    const double[:, ::1] delta, const double[:, ::1] weights, bint triangle,
    Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] rows, const double[:, ::1] columns,
    double[:, ::1] to_rows, double[:, ::1] to_columns,
):
    """Return the raw stress of rows `start` to `stop`, and add their terms of B(X) X.

    `rows` and `to_rows` are (points, dim), while `columns` and `to_columns` are (dim, points).
    `weights` may be None. In a `triangle`, only the pairs above the diagonal count.
    """
    cdef Py_ssize_t i, j, n = columns.shape[1]
    cdef bint weighted = weights is not None
    cdef const double* own_weights = NULL
    cdef double stress = 0
    with nogil:
        for i in range(start, stop):
            j = i + 1 if triangle else 0
            while j < n:
                if weighted:
                    own_weights = &weights[i, j]
                stress += dyad_stress_run(
                    rows.shape[1], &rows[i, 0], &columns[0, j], n, &delta[i, j], own_weights,
                    min(n - j, <Py_ssize_t>DYAD_RUN), &to_rows[i, 0], &to_columns[0, j],
                )
                j += DYAD_RUN
    return stress
