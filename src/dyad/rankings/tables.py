"""Feature tables and weights: reading them, and putting their rows in the rankings' order."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from dyad._utils.csr import checked_csr
from dyad._utils.frames import as_pandas, expand_lists, index_of
from dyad._utils.memory import dense
from dyad._utils.messages import label, show, show_some
from dyad._utils.typing import Floats
from dyad.persistence.registry import record
from dyad.rankings.checks import check_weights
from dyad.rankings.ids import MOST_ROWS, explicit_names, find_rows
from dyadcore.parallel import count_threads, holds_throughout
from dyadcore.process import keeping_filters


def count_axes(value: Any) -> int:
    """Return the dimensions of an array-like without converting it; ragged lists count as 2."""
    if hasattr(value, "ndim"):
        return int(value.ndim)
    if isinstance(value, list | tuple):
        return 1 + (count_axes(value[0]) if len(value) else 0)
    return np.asarray(value).ndim


@record("Table")
@dataclass(frozen=True, eq=False)
class Table:
    """A finite, C-ordered float matrix, with the names that it came with."""

    values: Floats
    columns: pd.Index | None = None
    index: pd.Index | None = None
    is_frame: bool = False

    def __len__(self) -> int:
        return self.values.shape[0]

    def is_sound(self) -> bool:
        """Return whether the names fit the values; for a table that comes from a file."""
        shape = self.values.shape
        named = zip((self.index, self.columns), shape, strict=False)
        return len(shape) == 2 and all(names is None or len(names) == size for names, size in named)

    @property
    def ids(self) -> pd.Index | None:
        """A data frame's index, even if it only counts from 0."""
        return self.labels if self.is_frame else self.index

    @property
    def labels(self) -> pd.Index:
        """The rows' ids, or their numbers if they have none."""
        return pd.RangeIndex(len(self)) if self.index is None else self.index

    def take(self, rows: Any) -> Table:
        """Return some rows."""
        index = None if self.index is None else self.index[rows]
        return Table(self.values[rows], self.columns, index, self.is_frame and index is not None)

    def join(self, ids: pd.Index, what: str) -> Table:
        """Return the rows with the given ids, in their order."""
        if self.labels.equals(ids):
            return self
        rows = find_rows(self.labels, ids, what)
        return Table(self.values[rows], self.columns, explicit_names(ids), True)

    def select_columns(self, columns: Any, width: int, what: str, model: str) -> Floats:
        """Return the values with the columns that a model was trained on, matched by name."""
        if columns is not None and self.columns is not None:
            wanted = pd.Index(columns, tupleize_cols=False)
            if not wanted.equals(self.columns):
                missing = wanted.difference(self.columns, sort=False)
                extra = self.columns.difference(wanted, sort=False)
                if len(missing) or len(extra):
                    raise ValueError(
                        f"{what} must have the columns that {model} was fitted on"
                        + (f"; missing: {show_some(missing)}" if len(missing) else "")
                        + (f"; not seen in fit: {show_some(extra)}" if len(extra) else "")
                    )
                order = find_rows(self.columns, wanted, f"the header of {what}")
                values = self.values[:, order]
                return values if sparse.issparse(values) else np.ascontiguousarray(values)
        if self.values.shape[1] != width:
            raise ValueError(
                f"{what} has {self.values.shape[1]} features, but {model} is expecting "
                f"{width} features as input"
            )
        return self.values


@keeping_filters
def read_numbers(data: Any, what: str) -> Table:
    """Return any two-dimensional numeric input as a table, without checking that it is finite."""
    data = as_pandas(data)
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, pd.Series):
        raise ValueError(f"{what} is a Series. Reshape your data into a table with .to_frame()")
    if sparse.issparse(data):
        data = dense(_read_csr(data, what), what)
    elif np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    columns = index = None
    is_frame = index_of(data) is not None
    if isinstance(data, pd.DataFrame):
        columns, index = data.columns, explicit_names(data.index)
        data = _frame_values(data, what)
    try:
        values = check_array(
            data,
            dtype=[np.float64, np.float32],
            order="C",
            ensure_all_finite=False,
            ensure_min_samples=0,
        )
    except ValueError as error:
        # scikit-learn prints an array of the wrong shape, with up to a thousand numbers.
        cause = re.sub(r":\narray=.*\.\n", ". ", str(error), flags=re.DOTALL)
        raise ValueError(f"{what} must be a two-dimensional table of numbers: {cause}") from None
    if len(values) > MOST_ROWS:
        raise ValueError(f"{what} has {len(values)} rows; the limit is {MOST_ROWS}")
    return Table(np.require(values, requirements="A"), columns, index, is_frame)


def _frame_values(frame: pd.DataFrame, what: str) -> NDArray[Any]:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in frame.dtypes):
        values = frame.to_numpy()
        if values.dtype != object:
            return values
    values = np.empty(frame.shape)
    for j, (name, column) in enumerate(frame.items()):
        if column.dtype.kind in "mM":
            raise ValueError(f"{what}: column {show(name)} holds times; turn them into numbers")
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        bad = np.flatnonzero(numbers.isna().to_numpy() & column.notna().to_numpy())
        if bad.size:
            raise ValueError(
                f"{what}: row {show(frame.index[bad[0]])}, column {show(name)} holds "
                f"{show(column.iloc[bad[0]])}, which is not a number; categories need encoding, "
                "for example by pandas.get_dummies"
            )
        values[:, j] = numbers.to_numpy(np.float64, na_value=np.nan)
    return values


def read_table(data: Any, what: str, n_threads: int | None = None) -> Table:
    """Return a dense table of finite features."""
    table = data
    if not isinstance(data, Table):
        table = read_numbers(expand_lists(as_pandas(data), what), what)
    if sparse.issparse(table.values):
        table = replace(table, values=dense(table.values, what))
    return _require_finite(table, what, n_threads)


def read_features(data: Any, what: str, n_threads: int | None = None) -> Table:
    """Return a table of finite features, which stays sparse if it is."""
    if isinstance(data, Table) and sparse.issparse(data.values):
        return _require_finite(replace(data, values=_read_csr(data.values, what)), what)
    if not sparse.issparse(data):
        return read_table(data, what, n_threads)
    # Indices that the caller could still change cannot be trusted.
    csr: Any = read_sparse(data, what).values
    return Table(sparse.csr_array((csr.data, csr.indices.copy(), csr.indptr.copy()), csr.shape))


def read_side(data: Any, what: str, id_column: Any = None) -> Table:
    """Return the features of contexts or of items, with the ids that a column may hold."""
    return read_features(with_ids(as_pandas(data), id_column), what)


def with_ids(data: Any, id_column: Any = None) -> Any:
    """Return a frame with its column of ids as the index, and all else as it is.

    That is `id_column`, in a frame whose index only counts. In one that cannot have an index, it
    may also be a first column of names.
    """
    if isinstance(data, pd.DataFrame) and data.shape[1] and explicit_names(data.index) is None:
        is_pandas, first = index_of(data) is not None, data.iloc[:, 0]
        if id_column is not None and list(data.columns).count(id_column) == 1:
            # In pandas, a column that repeats the row numbers is a feature like any other.
            if not is_pandas or explicit_names(data[id_column]) is not None:
                data = data.set_index(id_column)
        elif not is_pandas and _holds_names(first):
            data = data.set_index(first.name)
    return data


def _holds_names(column: pd.Series) -> bool:
    values = column.astype(object)
    is_text = pd.api.types.infer_dtype(values, skipna=False) == "string"
    return is_text and values.is_unique and pd.to_numeric(values, errors="coerce").isna().any()


def read_sparse(matrix: Any, what: str, *, finite: bool = True) -> Table:
    """Return a table whose values are a checked CSR array of finite floats."""
    table = Table(_read_csr(matrix, what))
    return _require_finite(table, what) if finite else table


def _read_csr(matrix: Any, what: str) -> Any:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not matrix.shape[1]:
        raise ValueError(f"{what} must be a two-dimensional table of real numbers")
    try:
        values = checked_csr(matrix, np.float32 if matrix.dtype == np.float32 else np.float64)
    except ValueError as error:
        raise ValueError(f"{what} is a damaged sparse matrix: {error}") from None
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values


def all_finite(values: Floats, n_threads: int | None = None) -> bool:
    """Return whether a flat array has no NaN or infinity; by default, on all cores."""
    return holds_throughout(lambda run: np.isfinite(run).all(), values, count_threads(n_threads))


def _require_finite(table: Table, what: str, n_threads: int | None = None) -> Table:
    values: Any = table.values
    stored = values.data if sparse.issparse(values) else values.reshape(-1)
    if all_finite(stored, n_threads):
        return table
    bad = int(np.argmin(np.isfinite(stored)))
    if sparse.issparse(values):
        row, column = np.searchsorted(values.indptr, bad, "right") - 1, values.indices[bad]
    else:
        row, column = divmod(bad, values.shape[1])
    raise ValueError(
        f"{what}: row {label(table.index, row)}, column {label(table.columns, column)} is "
        f"{'NaN' if np.isnan(stored[bad]) else 'infinity'}; features must be finite, so impute it "
        "or drop the row"
    )


def read_weights(weights: Any, n: int, names: pd.Index | None, what: str) -> Floats | None:
    """Return one finite, non-negative weight for each of n rankings, which errors call `names`."""
    if weights is None:
        return None
    try:
        values = np.array(list(weights) if isinstance(weights, Iterator) else weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers: {error}") from None
    if values.ndim == 0:
        values = np.full(n, values)
    if values.shape != (n,):
        raise ValueError(f"{what} has shape {values.shape}, but there are {n} rankings")
    check_weights(
        values,
        lambda row: (
            f"{what}: row {label(names, row)} has weight {values[row]}; "
            "a weight must be finite and not negative"
        ),
    )
    return values
