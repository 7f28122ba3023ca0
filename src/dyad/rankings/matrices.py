"""Rankings from tables with one row for each ranking and one column for each item."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import dense
from dyad._utils.messages import label
from dyad._utils.typing import Flags
from dyad.rankings.data import Data, attach, is_below, order_entries
from dyad.rankings.tables import (
    Table,
    find_rows,
    own_names,
    read_features,
    read_numbers,
    require_unique,
)
from dyadcore.arrays import RankingArrays, offsets_from

CALIBRATION = "(calibration)"


def _cell(table: Table, cells: Flags, what: str) -> str | None:
    """Name the first marked cell, if any."""
    if not cells.any():
        return None
    row, column = np.unravel_index(np.argmax(cells), cells.shape)
    return f"{what}: row {label(table.index, row)}, column {label(table.columns, column)}"


def _read(matrix: Any, what: str, item_names: Any) -> Table:
    table = read_numbers(matrix, what)
    if item_names is not None:
        names = pd.Index(item_names, tupleize_cols=False)
        if len(names) != table.values.shape[1]:
            raise ValueError(
                f"item_names has {len(names)} names, but {what} has {table.values.shape[1]} columns"
            )
        values = table.values
        if table.columns is not None and own_names(table.columns) is not None:
            values = values[:, find_rows(table.columns, names, f"the header of {what}")]
        table = replace(table, values=values, columns=names)
    if table.columns is not None:
        require_unique(table.columns, f"the header of {what}")
    return table


def _with_items(table: Table, items: Any, what: str) -> tuple[Table, Table | None]:
    """Return the matrix, with its columns named if they can be, and an item for each column."""
    if items is None:
        return table, None
    features = read_features(items, "items")
    numbered = features.index is None or pd.api.types.is_numeric_dtype(features.index)
    if not numbered and table.columns is not None and own_names(table.columns) is None:
        table = replace(table, columns=None)
    if features.is_frame and table.columns is not None:
        return table, features.join(table.columns, "the item table")
    if len(features) != table.values.shape[1]:
        raise ValueError(
            f"items has {len(features)} rows, but {what} has {table.values.shape[1]} columns; "
            "it needs one row for each"
        )
    if table.columns is None and features.index is not None:
        require_unique(features.index, "the item table")
        table = replace(table, columns=features.index)
    return table, features


def from_matrix(
    matrix: Any,
    what: str,
    *,
    unranked: str | None,
    lower_is_better: bool | None = None,
    contexts: Any = None,
    items: Any = None,
    weights: Any = None,
    dyad_features: Any = None,
    item_names: Any = None,
) -> Data:
    """Read a matrix of ranks or, if `lower_is_better` is not None, of scores."""
    are_scores = lower_is_better is not None
    if sparse.issparse(matrix):
        raise ValueError(
            f"{what} is sparse, so its gaps could be zeros or blanks; pass a dense matrix with "
            "NaN for blanks, or use Rankings.from_csr"
        )
    table, item_table = _with_items(_read(matrix, what, item_names), items, what)
    if not are_scores and (cell := _cell(table, np.isinf(table.values), what)):
        raise ValueError(f"{cell} is infinite; write NaN for an item without a rank")
    if not are_scores and (cell := _cell(table, table.values < 0, what)):
        raise ValueError(
            f"{cell} is negative, so it is no rank; write NaN for an item without a rank, or "
            "use Rankings.from_scores for scores"
        )
    blank = np.isnan(table.values)
    kept = ~blank | is_below(unranked, _cell(table, blank, what))
    return _build(table, kept, item_table, lower_is_better, contexts, weights, dyad_features)


def _build(
    table: Table,
    kept: Flags,
    items: Table | None,
    lower_is_better: bool | None,
    contexts: Any,
    weights: Any,
    dyad_features: Any,
) -> Data:
    n, n_items = kept.shape
    columns = np.broadcast_to(np.arange(n_items, dtype=np.int32), kept.shape)
    data = Data(
        RankingArrays(offsets_from(kept.sum(axis=1)), columns[kept], n_items),
        items=items,
        names=table.ids,
        item_names=table.columns,
        lower_is_better=bool(lower_is_better),
    )
    if dyad_features is not None:
        cube = np.asarray(dyad_features)
        if cube.ndim != 3 or cube.shape[:2] != kept.shape:
            raise ValueError(
                f"dyad_features has shape {cube.shape}, but needs ({n}, {n_items}, d): "
                "d features for each ranking and item"
            )
        rows = pd.MultiIndex.from_arrays(np.nonzero(kept))
        dyad_features = replace(read_numbers(cube[kept], "dyad_features"), index=rows)
    data = attach(data, contexts, weights, dyad_features)
    return order_entries(data, table.values[kept], are_scores=lower_is_better is not None)


def from_multilabel(
    Y: Any, calibrated: bool, contexts: Any, items: Any, weights: Any, item_names: Any
) -> Data:
    """Read a 0/1 matrix: relevant labels beat the calibration label, which beats the rest."""
    table, features = _with_items(_read(Y, "Y", item_names), items, "Y")
    values = table.values
    if cell := _cell(table, ~((values == 0) | (values == 1) | np.isnan(values)), "Y"):
        raise ValueError(f"{cell} is neither 0 nor 1; for graded labels use from_scores")
    ranks, names = 3 - 2 * values, table.columns
    if calibrated:
        ranks = np.column_stack([ranks, np.full(len(ranks), 2.0)])
        names = None if names is None else names.append(pd.Index([CALIBRATION]))
        if features is not None:
            # The calibration label has no features but an indicator of its own.
            padded = np.pad(dense(features.values), (0, 1))
            padded[-1, -1] = 1
            columns = features.columns
            if columns is not None:
                columns = columns.append(pd.Index([CALIBRATION]))
            features = Table(padded, columns, names)
    table = replace(table, values=ranks, columns=names)
    data = _build(table, ~np.isnan(ranks), features, None, contexts, weights, None)
    return replace(data, calibrated=calibrated)
