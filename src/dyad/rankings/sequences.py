"""Rankings from sequences that list items, best first."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dyad._utils.messages import label, show
from dyad._utils.typing import Ints
from dyad.rankings.algebra import ties_from
from dyad.rankings.data import Data, attach, is_below, locator, refuse_repeats, settle_contexts
from dyad.rankings.tables import (
    MOST_ROWS,
    Table,
    check_indices,
    distinct,
    encode,
    match_rows,
    read_features,
    read_ids,
    read_numbers,
    require_unique,
)
from dyadcore.arrays import RankingArrays, offsets_from

_GROUPS = (list, tuple, set, frozenset, np.ndarray)


def _rows(lists: Any) -> tuple[list[Any], pd.Index | None]:
    """Return each ranking as a sequence, and the rankings' names."""
    names = None
    if isinstance(lists, Mapping):
        names, lists = pd.Index(list(lists), tupleize_cols=False), lists.values()
    elif isinstance(lists, pd.Series):
        names = lists.index
    elif isinstance(lists, pd.DataFrame):
        names, lists = lists.index, lists.to_numpy(object)
    rows = list(lists)
    if set(map(type, rows)) <= {list, tuple, np.ndarray}:
        return rows, names
    for i, row in enumerate(rows):
        if not isinstance(row, list | tuple | np.ndarray):
            if isinstance(row, str | bytes | set | frozenset | Mapping) or not isinstance(
                row, Iterable
            ):
                raise ValueError(
                    f"ranking {label(names, i)} is {show(row)}, but must be a sequence, best first"
                )
            rows[i] = list(row)
    return rows, names


def _flatten(rows: list[Any], groups: tuple[type, ...]) -> tuple[Ints, Any, Ints | None]:
    """Return offsets, entries and tie flags; an element of a `groups` type is a tie group."""
    offsets = offsets_from(np.fromiter(map(len, rows), np.int64, len(rows)))
    flat = list(chain.from_iterable(rows))
    if (kinds := set(map(type, flat))) == {int}:
        with suppress(OverflowError):
            return offsets, np.fromiter(flat, np.int64, len(flat)), None
    if not any(issubclass(kind, groups) for kind in kinds):
        return offsets, flat, None
    members: list[Any] = [entry if isinstance(entry, groups) else (entry,) for entry in flat]
    sizes = np.fromiter(map(len, members), np.int64, len(members))
    offsets = offsets_from(sizes)[offsets]
    tied = ties_from(offsets, np.repeat(np.arange(len(sizes)), sizes))
    return offsets, list(chain.from_iterable(members)), tied


def _known_items(
    items: Any, item_names: Any, n_items: int | None
) -> tuple[Table | None, pd.Index | None, int | None]:
    """Return the item table, names and count, as far as they are given and agree."""
    table = None if items is None else read_features(items, "items")
    names = None if table is None else table.index
    if item_names is not None:
        names = pd.Index(item_names, tupleize_cols=False)
        if table is not None and table.index is not None:
            table = table.join(names, "the item table")
    if names is not None:
        require_unique(names, "the item table" if item_names is None else "item_names")
    if n_items is not None and not (isinstance(n_items, Integral) and 0 <= n_items <= MOST_ROWS):
        raise ValueError(f"n_items must be a whole number up to {MOST_ROWS}, not {n_items!r}")
    counts: dict[str, Any] = {"n_items": n_items} if n_items is not None else {}
    counts |= {"item_names": len(names)} if names is not None and item_names is not None else {}
    counts |= {"items": len(table)} if table is not None else {}
    if len(set(counts.values())) > 1:
        told = " and ".join(f"{count} by {source}" for source, count in counts.items())
        raise ValueError(f"the number of items is given as {told}")
    return table, names, next((int(count) for count in counts.values()), None)


def _need_names(ids: NDArray[Any], table: Table | None, names: Any, what: str) -> None:
    if table is not None and names is None and ids.dtype.kind not in "iuf":
        raise ValueError(
            f"the rankings name their {what}s, such as {show(ids[0])}, but the {what} table has "
            "no names; pass it as a data frame whose index holds them"
        )


def _with_context_ids(
    data: Data, ids: NDArray[Any], contexts: Any, *, per_entry: bool, by_position: bool = False
) -> Data:
    """Point each ranking, or each entry, at a row of a shared context table."""
    table = None if contexts is None else read_features(contexts, "contexts")
    names, n = (None, None) if table is None else (table.index, len(table))
    place = locator(data.arrays.offsets if per_entry else np.arange(len(data) + 1), data.names)
    if by_position:
        codes, _ = check_indices(ids, n, "context", place)
    else:
        _need_names(ids, table, names, "context")
        codes, _, names = encode(ids, names, n, "context", place)
    arrays = (
        settle_contexts(data.arrays, codes) if per_entry else replace(data.arrays, context=codes)
    )
    if arrays.varying and arrays.open_tail:
        raise ValueError("unranked='below' needs one context for each ranking, but it varies")
    return replace(data, arrays=arrays, contexts=table, context_names=names)


def _assemble(
    offsets: Ints,
    ids: NDArray[Any],
    tied: Ints | None,
    names: pd.Index | None,
    known: tuple[Table | None, pd.Index | None, int | None],
    open_tail: bool = False,
) -> Data:
    table, item_names, n_items = known
    _need_names(ids, table, item_names, "item")
    codes, n_items, item_names = encode(ids, item_names, n_items, "item", locator(offsets, names))
    arrays = RankingArrays(offsets, codes, n_items, tied, open_tail=open_tail)
    return Data(arrays, items=table, names=names, item_names=item_names)


def _finish(data: Data, contexts: Any, context_ids: Any, weights: Any, features: Any) -> Data:
    if context_ids is not None:
        ids = read_ids(context_ids)
        if ids.shape != (len(data),):
            raise ValueError(f"context_ids has shape {ids.shape}, but needs ({len(data)},)")
        data = _with_context_ids(data, ids, contexts, per_entry=False)
    return attach(refuse_repeats(data), contexts, weights, features)


def from_orderings(
    lists: Any,
    n_items: int | None,
    unranked: str,
    *,
    contexts: Any,
    context_ids: Any,
    items: Any,
    item_names: Any,
    weights: Any,
    dyad_features: Any,
) -> Data:
    """Read one sequence of items for each ranking."""
    if isinstance(lists, np.ndarray) and lists.ndim == 2 and lists.dtype != object:
        offsets: Ints = np.arange(len(lists) + 1, dtype=np.int64) * lists.shape[1]
        flat, tied, names = np.asarray(lists).ravel(), None, None
    else:
        rows, names = _rows(lists)
        offsets, flat, tied = _flatten(rows, _GROUPS)
    known = _known_items(items, item_names, n_items)
    data = _assemble(offsets, read_ids(flat), tied, names, known, is_below(unranked))
    return _finish(data, contexts, context_ids, weights, dyad_features)


def from_pairs(
    winners: Any,
    losers: Any,
    *,
    n_items: int | None,
    contexts: Any,
    context_ids: Any,
    items: Any,
    item_names: Any,
    weights: Any,
    dyad_features: Any,
) -> Data:
    """Read one winner and one loser for each ranking."""
    if isinstance(winners, pd.Series) and isinstance(losers, pd.Series):
        losers = losers.iloc[match_rows(losers.index, winners.index, "losers")]
    first, second = read_ids(winners), read_ids(losers)
    if first.ndim != 1 or first.shape != second.shape:
        raise ValueError(
            f"winners has shape {first.shape} and losers {second.shape}; "
            "they must be one-dimensional and equally long"
        )
    if (first.dtype.kind in "iuf") != (second.dtype.kind in "iuf"):
        first, second = first.astype(object), second.astype(object)
    offsets = np.arange(len(first) + 1, dtype=np.int64) * 2
    ids = np.stack([first, second], axis=1).ravel()
    names = winners.index if isinstance(winners, pd.Series) else None
    data = _assemble(offsets, ids, None, names, _known_items(items, item_names, n_items))
    return _finish(data, contexts, context_ids, weights, dyad_features)


def from_dyads(
    lists: Any,
    *,
    n_items: int | None,
    contexts: Any,
    items: Any,
    item_names: Any,
    weights: Any,
    dyad_features: Any,
) -> Data:
    """Read one sequence of (context, item) pairs for each ranking."""
    if isinstance(lists, np.ndarray) and lists.ndim == 3 and lists.shape[2] == 2:
        offsets: Ints = np.arange(len(lists) + 1, dtype=np.int64) * lists.shape[1]
        sides, tied, names = [lists[..., 0].ravel(), lists[..., 1].ravel()], None, None
    else:
        rows, names = _rows(lists)
        offsets, pairs, tied = _flatten(rows, (set, frozenset))
        for k, pair in enumerate(pairs):
            if not isinstance(pair, _GROUPS) or len(pair) != 2 or any(map(np.ndim, pair)):
                raise ValueError(
                    f"{locator(offsets, names)(k)} lists {show(pair)}, which is no (context, item) "
                    "pair of indices or names; features go in contexts= and items="
                )
        sides = [read_ids([pair[side] for pair in pairs]) for side in (0, 1)]
    known = _known_items(items, item_names, n_items)
    data = _assemble(offsets, read_ids(sides[1]), tied, names, known)
    data = _with_context_ids(data, read_ids(sides[0]), contexts, per_entry=True)
    return _finish(data, None, None, weights, dyad_features)


def _read_offsets(offsets: Any, n_entries: int) -> Ints:
    values = read_ids(offsets)
    whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and np.all(values % 1 == 0))
    if values.ndim != 1 or not len(values) or not whole:
        raise ValueError("offsets must be whole numbers, one more than there are rankings")
    if values[0] != 0 or values[-1] != n_entries:
        raise ValueError(
            f"offsets run from {values[0]} to {values[-1]}, but must run from 0 to the length "
            f"of item_index, {n_entries}"
        )
    if (falls := np.flatnonzero(values[1:] < values[:-1])).size:
        raise ValueError(f"offsets fall at ranking {falls[0]}; they must never decrease")
    return np.require(values, np.int64, ["C", "A"])


def from_csr(
    offsets: Any,
    item_index: Any,
    context_index: Any,
    *,
    n_items: int | None,
    unranked: str,
    ranks: Any,
    contexts: Any,
    items: Any,
    item_names: Any,
    weights: Any,
    dyad_features: Any,
) -> Data:
    """Check the arrays of a CSR layout and keep them."""
    ids = read_ids(item_index)
    if ids.ndim != 1:
        raise ValueError(f"item_index must be one-dimensional, but has shape {ids.shape}")
    offsets = _read_offsets(offsets, len(ids))
    place = locator(offsets, None)
    table, names, n_items = _known_items(items, item_names, n_items)
    codes, n_items = check_indices(ids, n_items, "item", place)
    tied = None
    if ranks is not None:
        if np.shape(ranks) != ids.shape:
            raise ValueError(f"ranks has shape {np.shape(ranks)}, but item_index {ids.shape}")
        ranks = read_numbers(np.reshape(ranks, (-1, 1)), "ranks").values[:, 0]
        wrong = np.append(~(ranks >= np.roll(ranks, 1)), False)
        wrong[offsets] = False
        if (wrong := wrong[:-1] | np.isnan(ranks)).any():
            raise ValueError(
                f"{place(int(np.argmax(wrong)))} has a rank that is blank or better than the one "
                "before it; entries must come best first"
            )
        tied = ties_from(offsets, ranks)
    arrays = RankingArrays(offsets, codes, n_items, tied, open_tail=is_below(unranked))
    data = Data(arrays, items=table, item_names=names)
    if context_index is not None:
        rows = read_ids(context_index)
        if rows.shape not in (ids.shape, (len(data),)):
            raise ValueError(
                f"context_index has shape {rows.shape}, but needs one index for each of the "
                f"{len(ids)} entries or of the {len(data)} rankings"
            )
        per_entry = rows.shape == ids.shape
        data = _with_context_ids(data, rows, contexts, per_entry=per_entry, by_position=True)
    return _finish(data, contexts, None, weights, dyad_features)


def from_choices(labels: Any, known: pd.Index | None) -> Data:
    """Read one label for each ranking, as a top-1 choice among it and the `known` labels."""
    ids = read_ids(labels)
    if ids.dtype == object and any(isinstance(entry, _GROUPS) for entry in ids):
        raise ValueError(
            "y holds sequences; for lists of items, best first, pass Rankings.from_orderings(y)"
        )
    if (
        ids.dtype.kind == "f"
        and (odd := np.flatnonzero(~np.isfinite(ids) | (ids != ids.round()))).size
    ):
        raise ValueError(
            f"Unknown label type: y holds {ids[odd[0]]} in row {odd[0]}, but one-dimensional y "
            "is read as the chosen label; for scores use Rankings.from_scores"
        )
    codes, names = distinct(ids, "label", lambda row: f"y, row {row}")
    if known is not None:
        found, names = names, known.append(names.difference(known, sort=False))
        codes = names.get_indexer(found)[codes]
    offsets = np.arange(len(codes) + 1, dtype=np.int64)
    return Data(
        RankingArrays(offsets, codes.astype(np.int32), len(names), open_tail=True), item_names=names
    )
