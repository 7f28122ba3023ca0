"""Rankings from a long data frame, with one row for each dyad."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.memory import dense
from dyad._utils.messages import show, show_some
from dyad._utils.typing import Ints
from dyad.rankings.data import (
    Data,
    attach,
    is_below,
    order_entries,
    refuse_repeats,
    settle_contexts,
)
from dyad.rankings.tables import Table, distinct, find_rows, read_features, read_numbers, read_table
from dyadcore.arrays import RankingArrays


def _listed(columns: Any) -> list[Any]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def _ids(df: pd.DataFrame, column: Any) -> tuple[Ints, pd.Index]:
    codes, names = distinct(df[column], "id", lambda k: f"row {show(df.index[k])}, {column!r}")
    return codes, names.rename(column)


def _features(df: pd.DataFrame, columns: list[Any]) -> Table:
    return replace(read_table(df[columns], "the data frame"), columns=pd.Index(columns))


def _per_id(df: pd.DataFrame, columns: list[Any], codes: Ints, ids: pd.Index, hint: str) -> Table:
    """Return columns that are constant for each id, with one row for each."""
    values = _features(df, columns).values
    first = np.empty(len(ids), np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    if (differs := np.argwhere(values != values[first[codes]])).size:
        row, j = differs[0]
        raise ValueError(
            f"column {columns[j]!r} has more than one value for {ids.name} {show(ids[codes[row]])} "
            f"(rows {show(df.index[first[codes[row]]])} and {show(df.index[row])}); {hint}"
        )
    return Table(values[first], pd.Index(columns), ids, True)


def _side(
    df: pd.DataFrame, codes: Ints, ids: pd.Index, columns: list[Any], table: Any, what: str
) -> Table | None:
    """Return a row for each id, from the frame's own columns, a separate table, or both."""
    parts = []
    if columns:
        hint = "a feature of both the context and the item belongs in dyad_features"
        parts.append(_per_id(df, columns, codes, ids, hint))
    if table is not None:
        parts.append(read_features(table, f"{what}s").join(ids, f"the {what} table"))
    if len(parts) < 2:
        return parts[0] if parts else None
    own, other = parts
    extra = range(other.values.shape[1]) if other.columns is None else other.columns
    return Table(
        np.hstack([own.values, dense(other.values)]), pd.Index([*columns, *extra]), ids, True
    )


def from_frame(
    df: pd.DataFrame,
    *,
    ranking: Any,
    item: Any,
    rank: Any,
    score: Any,
    lower_is_better: bool,
    unranked: str | None,
    context: Any,
    context_features: Any,
    item_features: Any,
    dyad_features: Any,
    weight: Any,
    contexts: Any,
    items: Any,
    weights: Any,
) -> Data:
    """Group the rows by ranking, and sort each group by its ranks or scores."""
    if not isinstance(df, pd.DataFrame):
        raise TypeError(f"from_frame needs a pandas DataFrame, not {type(df).__name__}")
    if (rank is None) == (score is None):
        raise ValueError("pass exactly one of rank= (1 is best) and score=")
    if weight is not None and weights is not None:
        raise ValueError("pass weight= (a column) or weights= (one for each ranking), not both")
    if weights is not None and not isinstance(weights, pd.Series):
        raise ValueError("weights must be a Series whose index holds the rankings' ids")
    by_context, by_item, by_dyad = map(_listed, (context_features, item_features, dyad_features))
    if item is None and (by_item or items is not None):
        raise ValueError("item features need item=, the column that names the item")
    value = score if rank is None else rank
    for column in (ranking, item, value, context, weight, *by_context, *by_item, *by_dyad):
        if column is not None and (count := list(df.columns).count(column)) != 1:
            raise ValueError(
                f"the data frame has {count or 'no'} column{'s' * bool(count)} {column!r}; "
                f"its columns are {show_some(df.columns, 12)}"
            )

    values = read_numbers(df[[value]], "the data frame").values[:, 0]
    if rank is not None and (bad := np.flatnonzero(np.isinf(values) | (values < 0))).size:
        raise ValueError(
            f"row {show(df.index[bad[0]])} has rank {values[bad[0]]}; leave it blank if the item "
            "has no rank, or pass score= if the column holds scores"
        )
    blank = np.isnan(values)
    unclear = rank is not None and blank.any()
    below = is_below(unranked, f"the rank in row {show(df.index[blank][0])}" if unclear else None)

    codes, names = _ids(df, ranking)
    # Most tables are in order already, and a slice copies nothing.
    rows: Any = slice(None)
    if (blank.any() and not below) or np.any(codes[1:] < codes[:-1]):
        rows = np.argsort(codes, kind="stable")
        rows = rows if below else rows[~blank[rows]]
    firsts = np.searchsorted(codes[rows], np.arange(len(names), dtype=codes.dtype))
    offsets = np.append(firsts, len(codes[rows]))
    data = _with_items(df, rows, offsets, item, by_item, items)
    data = replace(data, names=names, lower_is_better=lower_is_better and rank is None)

    context_codes, context_ids = (codes, names) if context is None else _ids(df, context)
    table = _side(df, context_codes, context_ids, by_context, contexts, "context")
    data = replace(data, contexts=table)
    if context is not None:
        arrays = settle_contexts(data.arrays, context_codes[rows].astype(np.int32))
        data = replace(data, arrays=arrays, context_names=context_ids)
    if weight is not None:
        weights = _per_id(df, [weight], codes, names, "a ranking has one weight").values[:, 0]
    data = attach(data, None, weights, _features(df.iloc[rows], by_dyad) if by_dyad else None)
    data = refuse_repeats(order_entries(data, values[rows], are_scores=rank is None))

    # Without blank rows, the only unranked items that "below" can mean are the absent ones.
    if below and not blank.any() and (data.arrays.lengths < data.arrays.n_items).any():
        if by_dyad or item is None or data.arrays.varying:
            raise ValueError(
                "unranked='below' needs a row with a blank rank for each unranked item, "
                "since its dyad features or context cannot be guessed"
            )
        data = data.with_lists(open_tail=True)
    return data


def _with_items(
    df: pd.DataFrame, rows: Any, offsets: Ints, item: Any, columns: list[Any], items: Any
) -> Data:
    if item is None:
        arrays = RankingArrays(
            offsets, np.empty(offsets[-1], np.int32), int(np.diff(offsets).max(initial=0))
        )
        return Data(replace(arrays, items=arrays.positions().astype(np.int32)), anonymous=True)
    codes, ids = _ids(df, item)
    table: Table | None
    if items is not None and not columns:
        # Keep the whole table, so that items which nobody ranked can still be predicted.
        table = read_features(items, "items")
        known = pd.RangeIndex(len(table)) if table.index is None else table.index
        codes, ids = find_rows(known, ids, "the item table")[codes], known
    else:
        table = _side(df, codes, ids, columns, items, "item")
    return Data(
        RankingArrays(offsets, codes[rows].astype(np.int32, copy=False), len(ids)),
        items=table,
        item_names=ids,
    )
