"""Feature tables, weights and ids: reading them, and saying exactly what is wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from dyad._utils.csr import checked_csr
from dyad._utils.memory import dense
from dyad._utils.messages import as_text, label, show, show_some
from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyadcore.parallel import slices

MOST_ROWS = 2**31 - 1  # kernels index tables with 32 bits


def match_ids(known: pd.Index, ids: pd.Index) -> Ints:
    """Return each id's position or −1. If only one side holds text, 7 matches "7"."""
    if pd.api.types.is_numeric_dtype(known) != pd.api.types.is_numeric_dtype(ids):
        texts = pd.Index(list(map(as_text, known)), dtype=object)
        if texts.is_unique:
            return texts.get_indexer(list(map(as_text, ids)))
    return known.get_indexer(ids)


def count_axes(value: Any) -> int:
    """Return the dimensions of an array-like without converting it; ragged lists count as 2."""
    if hasattr(value, "ndim"):
        return int(value.ndim)
    if isinstance(value, list | tuple):
        return 1 + (count_axes(value[0]) if len(value) else 0)
    return np.asarray(value).ndim


def own_names(index: Any) -> pd.Index | None:
    """Return an index, or None if it only counts from 0."""
    index = pd.Index(index, tupleize_cols=False)
    return None if index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))) else index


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
        return len(shape) == 2 and all(own is None or len(own) == size for own, size in named)

    @property
    def ids(self) -> pd.Index | None:
        """A data frame's index, even if it only counts from 0."""
        return pd.RangeIndex(len(self)) if self.is_frame and self.index is None else self.index

    def take(self, rows: Any) -> Table:
        """Return some rows."""
        index = None if self.index is None else self.index[rows]
        return Table(self.values[rows], self.columns, index, self.is_frame and index is not None)

    def join(self, ids: pd.Index, what: str) -> Table:
        """Return the rows with the given ids, in their order."""
        index = pd.RangeIndex(len(self)) if self.index is None else self.index
        if index.equals(ids):
            return self
        rows = find_rows(index, ids, what)
        return Table(self.values[rows], self.columns, own_names(ids), True)

    def like(self, columns: Any, width: int, what: str, model: str) -> Floats:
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


def read_numbers(data: Any, what: str) -> Table:
    """Return any two-dimensional numeric input as a table, without checking that it is finite."""
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, pd.Series):
        raise ValueError(f"{what} is a Series. Reshape your data into a table with .to_frame()")
    if sparse.issparse(data):
        data = dense(read_sparse(data, what, finite=False).values, what)
    elif np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    columns = index = None
    if is_frame := isinstance(data, pd.DataFrame):
        columns, index = data.columns, own_names(data.index)
        data = _frame_values(data, what)
    elif hasattr(data, "columns") and hasattr(data, "to_numpy"):  # Polars and its like
        columns, data = own_names(list(data.columns)), data.to_numpy()
    try:
        values = check_array(
            data,
            dtype=[np.float64, np.float32],
            order="C",
            ensure_all_finite=False,
            ensure_min_samples=0,
        )
    except ValueError as error:
        raise ValueError(f"{what} must be a two-dimensional table of numbers: {error}") from None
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
        if (bad := np.flatnonzero(numbers.isna().to_numpy() & column.notna().to_numpy())).size:
            raise ValueError(
                f"{what}: row {show(frame.index[bad[0]])}, column {show(name)} holds "
                f"{show(column.iloc[bad[0]])}, which is not a number; categories need encoding, "
                "for example by pandas.get_dummies"
            )
        values[:, j] = numbers.to_numpy(np.float64, na_value=np.nan)
    return values


def read_table(data: Any, what: str) -> Table:
    """Return a table of finite features."""
    table = data if isinstance(data, Table) else read_numbers(data, what)
    table = (
        replace(table, values=dense(table.values, what)) if sparse.issparse(table.values) else table
    )
    if (bad := _first_non_finite(table.values.reshape(-1))) is not None:
        row, column = divmod(bad, table.values.shape[1])
        _refuse_feature(
            what, label(table.index, row), label(table.columns, column), table.values[row, column]
        )
    return table


def read_features(data: Any, what: str) -> Table:
    """Return a table of finite features, which stays sparse if it is."""
    if isinstance(data, Table) and sparse.issparse(data.values):
        return replace(data, values=read_sparse(data.values, what).values)
    if not sparse.issparse(data):
        return read_table(data, what)
    # Indices that the caller could still change cannot be trusted.
    own: Any = read_sparse(data, what).values
    return Table(sparse.csr_array((own.data, own.indices.copy(), own.indptr.copy()), own.shape))


def read_sparse(matrix: Any, what: str, *, finite: bool = True) -> Table:
    """Return a table whose values are a checked CSR array of finite floats."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not matrix.shape[1]:
        raise ValueError(f"{what} must be a two-dimensional table of real numbers")
    try:
        values = checked_csr(matrix, np.float32 if matrix.dtype == np.float32 else np.float64)
    except ValueError as error:
        raise ValueError(f"{what} is a damaged sparse matrix: {error}") from None
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    if finite and (bad := _first_non_finite(values.data)) is not None:
        row = np.searchsorted(values.indptr, bad, "right") - 1
        _refuse_feature(what, show(row), show(values.indices[bad]), values.data[bad])
    return Table(values)


def _first_non_finite(values: Floats) -> int | None:
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return None
    finite = np.isfinite(values)
    return None if finite.all() else int(np.argmin(finite))


def _refuse_feature(what: str, row: str, column: str, value: float) -> None:
    raise ValueError(
        f"{what}: row {row}, column {column} is {'NaN' if np.isnan(value) else 'infinity'}; "
        "features must be finite, so impute it or drop the row"
    )


def read_weights(weights: Any, n: int, names: pd.Index | None, what: str) -> Floats | None:
    """Return one finite, non-negative weight for each of n rankings."""
    if weights is None:
        return None
    if isinstance(weights, pd.Series) and names is not None and not weights.index.equals(names):
        weights = weights.iloc[find_rows(weights.index, names, what)]
    try:
        values = np.array(list(weights) if isinstance(weights, Iterator) else weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers: {error}") from None
    if values.ndim == 0:
        values = np.full(n, values)
    if values.shape != (n,):
        raise ValueError(f"{what} has shape {values.shape}, but there are {n} rankings")
    if (bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))).size:
        raise ValueError(
            f"{what}: row {label(names, bad[0])} has weight {values[bad[0]]}; "
            "a weight must be finite and not negative"
        )
    return values


def require_unique(index: pd.Index, what: str) -> None:
    """Refuse an index that holds an id twice."""
    if not index.is_unique:
        twice = index[index.duplicated()][0]
        raise ValueError(f"{what} holds id {show(twice)} twice; each id may appear once")


def find_rows(
    index: pd.Index, ids: Any, what: str, place: Callable[[int], str] | None = None
) -> Ints:
    """Return the position in `index` of each id."""
    require_unique(index, what)
    rows = match_ids(index, pd.Index(ids, tupleize_cols=False))
    if (missing := np.flatnonzero(rows < 0)).size:
        raise ValueError(
            (f"{place(missing[0])}: " if place else "")
            + f"id {show(ids[missing[0]])} is not in {what}, whose ids are {show_some(index)}"
        )
    return rows


def match_rows(index: Any, names: Any, what: str) -> Ints | slice:
    """Return the rows of `index` in the order of `names`, where both hold the same ids.

    Otherwise rows go by position. Names, unlike row numbers, do not overlap by chance, so a
    partial overlap of them is an error.
    """
    if index is None or names is None or len(index) != len(names) or index.equals(names):
        return slice(None)
    found = names.isin(index)
    if own_names(index) is None or own_names(names) is None:
        if found.all():
            raise ValueError(
                f"the row numbers of {what} are a shuffle of the other side's, so the rows could "
                "match by number or by position; sort both by index, or pass arrays"
            )
        return slice(None)
    if found.all() or (found.any() and not pd.api.types.is_numeric_dtype(names)):
        return find_rows(index, names, what)
    return slice(None)


def read_ids(values: Any) -> NDArray[Any]:
    """Return ids as an array: numeric if they all are numbers, and of objects otherwise."""
    array = np.asarray(values) if hasattr(values, "__array__") else np.fromiter(values, object)
    if array.dtype == object:
        kind = pd.api.types.infer_dtype(array.ravel(), skipna=False)
        if kind in ("integer", "empty"):
            with suppress(OverflowError):
                return array.astype(np.int64)
        if kind in ("floating", "mixed-integer-float"):
            return array.astype(np.float64)
    return array


def distinct(ids: Any, what: str, place: Callable[[int], str]) -> tuple[Ints, pd.Index]:
    """Return a code for each id, and the distinct ids: sorted, where they can be."""
    own = getattr(ids, "array", ids)
    if isinstance(own, pd.Categorical) and len(own) and own.codes.min() >= 0:
        used = np.zeros(len(own.categories), bool)
        for rows in slices(len(own), 1 << 18):
            used[own.codes[rows].astype(np.intp)] = True
            if used.all():
                return own.codes, own.categories.rename(None)
    elif isinstance(own, np.ndarray) and own.dtype.kind == "i" and np.all(own[1:] >= own[:-1]):
        starts = np.flatnonzero(np.append(len(own) > 0, own[1:] != own[:-1]))
        codes = np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(starts, append=len(own)))
        return codes, pd.Index(own[starts])
    try:
        codes, names = pd.factorize(ids, sort=True)
    except TypeError:
        codes, names = pd.factorize(ids)
    if (blank := np.flatnonzero(codes < 0)).size:
        raise ValueError(f"{place(blank[0])}: the {what} is blank")
    return codes, pd.Index(np.asarray(names), tupleize_cols=False)


def check_indices(
    ids: NDArray[Any], n: int | None, what: str, place: Callable[[int], str]
) -> tuple[Ints, int]:
    """Return ids as indices below n, copied only if need be, and n or the least n that fits."""
    if ids.dtype.kind not in "iuf":
        raise ValueError(f"{what} indices must be whole numbers, not of type {ids.dtype}")
    limit = MOST_ROWS if n is None else n
    highest = ids.max() if ids.size else -1
    whole = ids.dtype.kind != "f" or np.array_equal(ids, np.floor(ids))
    if ids.size and not (whole and ids.min() >= 0 and highest < limit):
        k = int(np.argmin((ids >= 0) & (ids < limit) & (ids == np.floor(ids))))
        raise ValueError(
            f"{place(k)} lists {what} {show(ids[k])}; {what} indices are whole numbers "
            f"from 0 to {limit - 1}"
        )
    dtype = ids.dtype if ids.dtype in (np.int32, np.int64) else np.dtype(np.int32)
    return np.require(ids, dtype, ["C", "A"]), int(highest) + 1 if n is None else n


def encode(
    ids: NDArray[Any], names: pd.Index | None, n: int | None, what: str, place: Callable[[int], str]
) -> tuple[Ints, int, pd.Index | None]:
    """Return ids as indices, with the count and the names of the things that they index.

    Numbers are positions, unless the known names are numbers too. Anything else is a name.
    """
    numeric = ids.dtype.kind in "iuf"
    if numeric and (names is None or not pd.api.types.is_numeric_dtype(names.infer_objects())):
        codes, n = check_indices(ids, n, what, place)
    elif names is not None:
        codes, n = find_rows(names, ids, f"the {what} table", place), len(names)
    else:
        codes, names = distinct(ids, what, place)
        if n not in (None, len(names)):
            raise ValueError(
                f"the rankings name {len(names)} {what}s, but there should be {n}; "
                f"pass {what}s= as a data frame whose index holds all the names"
            )
        n = len(names)
    return codes.astype(np.int32), n, names
