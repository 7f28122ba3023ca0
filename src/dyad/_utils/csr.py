"""Checking a sparse matrix that comes from a user or a file."""

from typing import Any

import numpy as np
from scipy import sparse


def checked_csr(matrix: Any, dtype: Any) -> Any:
    """Return a sparse matrix as CSR, unless its indices would lead SciPy's native code astray."""
    if matrix.format in ("csr", "csc", "bsr"):
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        matrix.check_format(full_check=True)
        if np.any(matrix.indptr[1:] < matrix.indptr[:-1]):
            raise ValueError("its offsets fall")
    elif matrix.format == "coo":
        matrix = sparse.coo_array((matrix.data, (matrix.row, matrix.col)), shape=matrix.shape)
    return sparse.csr_array(matrix, dtype=dtype)
