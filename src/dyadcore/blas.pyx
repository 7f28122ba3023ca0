"""A matrix product that adds in place, takes panels of larger matrices, and releases the GIL."""

from cython cimport floating
from scipy.linalg.cython_blas cimport dgemm, sgemm


def multiply(
    const floating[:, :] a, const floating[:, :] b, floating[:, :] out,
    bint transpose_a=False, bint transpose_b=False, double factor=1, double keep=0,
):
    """out = factor · op(a) op(b) + keep · out. No matrix is empty, and rows are contiguous."""
    cdef char op_a = b"T" if transpose_a else b"N"
    cdef char op_b = b"T" if transpose_b else b"N"
    cdef int m = out.shape[0], n = out.shape[1], k = a.shape[0 if transpose_a else 1]
    cdef int lda = max(a.shape[1], a.strides[0] // <Py_ssize_t>sizeof(floating))
    cdef int ldb = max(b.shape[1], b.strides[0] // <Py_ssize_t>sizeof(floating))
    cdef int ldc = max(out.shape[1], out.strides[0] // <Py_ssize_t>sizeof(floating))
    cdef floating alpha = <floating>factor, beta = <floating>keep
    cdef floating* left = <floating*>&a[0, 0]
    cdef floating* right = <floating*>&b[0, 0]
    # BLAS is column-major, so ask it for the transpose.
    with nogil:
        if floating is double:
            dgemm(&op_b, &op_a, &n, &m, &k, &alpha, right, &ldb, left, &lda, &beta, &out[0, 0],
                  &ldc)
        else:
            sgemm(&op_b, &op_a, &n, &m, &k, &alpha, right, &ldb, left, &lda, &beta, &out[0, 0],
                  &ldc)
