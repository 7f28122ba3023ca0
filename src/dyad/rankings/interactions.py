"""Rankings from implicit feedback: each user's positives tie, above an open tail."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.csr import checked_csr
from dyad._utils.frames import as_pandas
from dyad._utils.messages import show, show_some
from dyad._utils.thresholds import read_threshold
from dyad._utils.typing import Flags, Floats, Ints
from dyad.rankings.builder import Builder
from dyad.rankings.frames import FrameColumns
from dyad.rankings.ids import explicit_names, find_rows, match_ids, require_unique
from dyad.rankings.logs import (
    LogColumns,
    columns_called,
    positive_rows,
    positives,
    read_times,
    warn_about_other_columns,
)
from dyad.rankings.long import IdColumn
from dyad.rankings.tables import Table, read_numbers, read_side, with_ids
from dyadcore.arrays import DRAWN, RankingArrays

_LOG_WIDTH = 4  # user, item, rating and time


def tied_lists(offsets: Ints, items: Ints, n_items: int) -> RankingArrays:
    """Return rankings in which the listed items tie, above all others."""
    tied = np.full(len(items) + 1, DRAWN, np.uint8)
    tied[offsets] = 0
    offsets, items = offsets.astype(np.int64), items.astype(np.int32, copy=False)
    return RankingArrays(offsets, items, n_items, tied[:-1] if tied.any() else None, open_tail=True)


def are_interactions(arrays: RankingArrays) -> bool:
    """Return whether each ranking is at most one group above an open tail."""
    n_tied = 0 if arrays.tied is None else np.count_nonzero(arrays.tied)
    return arrays.open_tail and len(arrays.items) - n_tied == np.count_nonzero(arrays.lengths)


def read_interactions(
    R: Any, contexts: Any, items: Any, given: LogColumns, threshold: Any
) -> Builder:
    """Read a matrix of users by items, or a data frame that may be a log."""
    R, threshold = as_pandas(R), read_threshold(threshold)
    if isinstance(R, pd.DataFrame):
        wide = _as_wide(R, given)
        if wide is None:
            return _read_log(R, contexts, items, given, threshold)
        R = wide
    elif any(column is not None for column in given):
        raise ValueError("user=, item=, rating= and time= name columns, but R is no data frame")
    builder = _read_matrix(R, contexts, items, threshold)
    builder.layout = LogColumns("user", "item").as_layout(None)
    return builder


def from_log(user: IdColumn, item: IdColumn, kept: Flags | None, times: Floats | None) -> Builder:
    """Group the `kept` rows of a log by user. Repeats merge, and keep their earliest time."""
    n_users, n_items = len(user.names), len(item.names)
    rows = slice(None) if kept is None else kept
    cells = user.codes[rows].astype(np.int64)
    cells *= n_items
    cells += item.codes[rows]
    if times is None:
        cells.sort()
    else:
        times = times[rows][_sort_in_place(cells, n_users * n_items)]
    is_first = np.ones(len(cells), bool)
    np.not_equal(cells[1:], cells[:-1], out=is_first[1:])
    if not is_first.all():
        cells = cells[is_first]
        times = None if times is None else np.minimum.reduceat(times, np.flatnonzero(is_first))
    offsets = np.searchsorted(cells, np.arange(n_users + 1) * n_items)
    cells %= max(1, n_items)
    arrays = tied_lists(offsets, cells, n_items)
    return Builder(arrays, user.table, item.table, user.names, item.names, times=times)


def _sort_in_place(keys: Ints, stop: int) -> Ints:
    """Sort 64-bit keys below `stop`, and return where each came from."""
    bits = len(keys).bit_length()
    if stop << bits >= 2**63:
        order = np.argsort(keys)
        keys[:] = keys[order]
        return order
    # Sorting values is several times faster than argsort, so the position rides in the low bits.
    order = np.arange(len(keys))
    keys <<= bits
    keys |= order
    keys.sort()
    np.bitwise_and(keys, (1 << bits) - 1, out=order)
    keys >>= bits
    return order


def _as_wide(df: pd.DataFrame, given: LogColumns) -> pd.DataFrame | None:
    """Return a frame with the users as its index if it has a column for each item, or else None."""
    header = [*df.index.names, *df.columns]
    if any(column is not None for column in given[1:]):
        return None
    if df.columns.name is not None and given.user is None:  # as a pivot leaves it
        return df
    users = columns_called(header, "user") if given.user is None else [given.user]
    if users and columns_called(header, "item"):
        return None
    has_column = len(users) == 1 and users[0] in df.columns
    if given.user is not None and given.user not in header:
        return None
    wide = df.set_index(users[0]) if has_column else with_ids(df)
    if not wide.index.is_unique or any(dtype.kind not in "biuf" for dtype in wide.dtypes):
        return None
    has_ids = wide.index.name is not None or wide.index.dtype.kind == "O"
    if wide.shape[1] > _LOG_WIDTH and (has_ids or wide.columns.dtype.kind in "iu"):
        return wide
    are_flags = all((cells.isin([0, 1]) | cells.isna()).all() for _, cells in wide.items())
    return wide if are_flags or (has_ids and not users) else None


def _read_log(
    df: pd.DataFrame, contexts: Any, items: Any, given: LogColumns, threshold: float | None
) -> Builder:
    FrameColumns.of(df, *given)
    levels = [name for name in df.index.names if name is not None and name not in df.columns]
    try:
        columns = given.completed([*levels, *df.columns], "the data frame")
    except ValueError as error:
        hint = ". If it has a column for each item, make the users' ids its index, and name that"
        raise ValueError(f"{error}{hint if given == LogColumns() else ''}") from None
    frame = FrameColumns.of(df, *columns)
    ratings, what, times = None, "the data frame", None
    if columns.rating is not None:
        ratings = _values(frame.df[[columns.rating]], what)[:, 0]
        what = f"column {show(columns.rating)}"
    elif given.user is None:
        warn_about_other_columns(what, [column for column in df.columns if column not in columns])
    kept = positive_rows(ratings, threshold, what)
    if columns.time is not None:
        times = read_times(
            frame.df[columns.time],
            lambda row: f"row {show(df.index[row])}, column {show(columns.time)}",
            is_named=given.time is not None,
        )
    user = _in_table(frame.ids(columns.user), contexts, "context")
    item = _in_table(frame.ids(columns.item), items, "item")
    builder = from_log(user, item, kept, times)
    builder.layout = columns.as_layout(threshold)
    return builder


def _in_table(ids: IdColumn, given: Any, kind: str) -> IdColumn:
    """Return a log's ids as the rows of their table of features, all of which stay."""
    if given is None:
        return replace(ids, codes=ids.codes.astype(np.int32, copy=False))
    table = read_side(given, f"{kind}s", ids.names.name)
    rows = find_rows(table.labels, ids.names, f"the {kind} table").astype(np.int32)
    return IdColumn(rows[ids.codes], table.labels.rename(ids.names.name), table)


def _values(matrix: Any, what: str) -> Any:
    """Return a dense matrix in its own type, if that is one of numbers or truth values."""
    dtypes = matrix.dtypes if isinstance(matrix, pd.DataFrame) else [getattr(matrix, "dtype", None)]
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    if is_plain and len(set(dtypes)) == 1 and matrix.ndim == 2 and not np.ma.isMaskedArray(matrix):
        values = np.asarray(matrix)
        return values.astype(np.float32) if values.dtype == np.float16 else values
    return read_numbers(matrix, what).values


def _read_matrix(R: Any, contexts: Any, items: Any, threshold: float | None) -> Builder:
    users = names = None
    if isinstance(R, pd.DataFrame):
        users, names = _ids_of(R.index, "the index of R"), _ids_of(R.columns, "the header of R")
        if R.shape[1] and all(_stores_only_values(dtype) for dtype in R.dtypes):
            R = R.sparse.to_coo()
    matrix = _as_csr(R)
    kept = positives(matrix.data, threshold, "R") & (matrix.data != 0)
    offsets, columns = matrix.indptr, matrix.indices[kept]
    offsets = offsets - np.searchsorted(np.flatnonzero(~kept), offsets)
    n_users, n_items = matrix.shape
    users, context_table = _beside_matrix(users, n_users, contexts, "context")
    names, item_table = _beside_matrix(names, n_items, items, "item")
    users = pd.RangeIndex(n_users) if users is None else users
    offsets = np.pad(offsets, (0, len(users) - n_users), "edge")
    arrays = tied_lists(offsets, columns, n_items if names is None else len(names))
    users = users.rename("context") if users.names == [None] else users
    return Builder(arrays, context_table, item_table, users, names)


def _stores_only_values(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0


def _ids_of(index: pd.Index, what: str) -> pd.Index | None:
    require_unique(index, what)
    return index if index.name is not None else explicit_names(index)


def _as_csr(R: Any) -> Any:
    if not sparse.issparse(R):
        return sparse.csr_array(_values(R, "R"))
    if R.ndim != 2 or R.dtype.kind not in "biuf":
        raise ValueError("R must be a two-dimensional table of real numbers")
    # Repeats are summed, which a narrow integer cannot hold.
    is_narrow = R.dtype.kind in "iu" and R.dtype.itemsize < 4
    try:
        matrix = checked_csr(R.astype(np.float32) if is_narrow and R.format == "coo" else R, None)
    except ValueError as error:
        raise ValueError(f"R is a damaged sparse matrix: {error}") from None
    if not matrix.has_canonical_format:
        matrix = matrix.astype(np.float32) if is_narrow else matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _beside_matrix(
    ids: pd.Index | None, n: int, given: Any, kind: str
) -> tuple[pd.Index | None, Table | None]:
    """Return the ids of a matrix's rows or columns, then any others of a table, and the table."""
    if given is None:
        return ids, None
    table = read_side(given, f"{kind}s", None if ids is None else ids.name)
    what = f"the {kind} table"
    require_unique(table.labels, what)
    known = pd.RangeIndex(n) if ids is None else ids
    is_joined = table.is_frame and (ids is not None or known.isin(table.labels).all())
    if not is_joined:
        if len(table) != n:
            axis = "columns" if kind == "item" else "rows"
            found = "" if table.index is None else f", with the ids {show_some(table.index)}"
            raise ValueError(
                f"{kind}s has {len(table)} rows{found}, but R has {n} {axis}; it needs one for each"
            )
        return table.index if ids is None else ids, table
    others = table.labels[match_ids(known, table.labels) < 0]
    joined = known.append(others).rename(known.name) if len(others) else known
    return joined if ids is not None or len(others) else None, table.join(joined, what)
