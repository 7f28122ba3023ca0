"""Walking rows down decision trees that are stored as flat arrays."""

from libc.stdint cimport int32_t


def find_leaves(
    const double[:, ::1] rows, const int32_t[::1] roots, const int32_t[::1] features,
    const double[::1] thresholds, const int32_t[:, ::1] children, int32_t[:, ::1] leaves,
):
    """Write each row's leaf in each tree. A root or child n < 0 stands for leaf −n − 1."""
    cdef Py_ssize_t i, tree
    cdef int32_t node
    with nogil:
        for tree in range(roots.shape[0]):
            for i in range(rows.shape[0]):
                node = roots[tree]
                while node >= 0:
                    node = children[node, <int>(rows[i, features[node]] > thresholds[node])]
                leaves[i, tree] = ~node
