"""What every format is reduced to, and how that becomes rankings with their tables."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import show, show_some
from dyad._utils.typing import Floats, Ints
from dyad.io.table import features
from dyad.io.table.cells import as_ids
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.rankings import Rankings
from dyad.rankings.data import Data, attach, is_below
from dyad.rankings.encoding import Encodings


@dataclass(frozen=True, eq=False)
class Reading:
    """Rankings, how they were read in words, and the options with all guesses filled in."""

    data: Data
    notes: list[str]
    options: Options | None = None
    has_blanks: bool = False


@dataclass(frozen=True, eq=False)
class Entries:
    """One element for each place of an item in a ranking, in any order.

    `rows` point into the sheet. Without `ranking`, each row is a ranking; without `item`, items
    are anonymous. `values` are ranks or scores, and NaN is a blank. With `gaps_unclear`, an
    item that a ranking lacks may be below it or unobserved.
    """

    sheet: Sheet
    layout: str
    rows: Ints
    item: pd.Categorical | None
    values: Floats
    are_scores: bool = False
    gaps_unclear: bool = False
    ranking: pd.Categorical | None = None
    context: pd.Categorical | None = None
    value_columns: list[str] = field(default_factory=list)
    dyads: dict[str, Any] | None = None


def with_declared_items(entries: Entries, names: list[str]) -> Entries:
    """Return the entries with exactly these items, in this order."""
    assert entries.item is not None
    known = as_ids(np.arange(len(names)), names, sort=False).categories
    found = features.join(entries.item, known, "the header", entries.sheet, entries.rows)
    return replace(entries, item=pd.Categorical.from_codes(found[entries.item.codes], known))


def assemble(entries: Entries, options: Options) -> Reading:
    """Join the tables, and sort each ranking."""
    sheet, rows, values = entries.sheet, entries.rows, entries.values
    ranking = entries.ranking
    if ranking is None:
        ranking = pd.Categorical.from_codes(rows, pd.RangeIndex(len(sheet)), validate=False)
    context = entries.context
    if context is None and options.context is not None:
        context = sheet.ids(sheet.find(options.context))[rows]
    notes = [entries.layout, *_check_blanks(entries, ranking, options)]

    sheet.used.update(sheet.matches(options.weight) if options.weight else ())
    if not entries.are_scores and (values == 0).any():
        notes.append("ranks start at 0, which is best; pass blank=0 if it means unranked")
    owner = ranking if context is None else context
    if options.contexts is not None and context is None and entries.ranking is None:
        raise ValueError(
            f"{sheet.name}: pass ranking= or context=, the column of the contexts' ids"
        )
    contexts, context_encoding, _ = _side(entries, owner, "context", options)
    items, item_encoding, item = None, None, entries.item
    if item is not None:
        items, item_encoding, item = _side(entries, item, "item", options)
    elif options.items is not None or options.item_features:
        raise ValueError(f"{sheet.name}: item features need item=, the column that names the item")

    long = pd.DataFrame({"ranking": ranking, "value": values}, copy=False)
    long = long.assign(**{k: v for k, v in [("item", item), ("context", context)] if v is not None})
    columns = entries.dyads
    if columns is None:
        # An unobserved dyad needs no features.
        seen = rows if is_below(options.unranked) else _stand_in(rows, np.isnan(values))
        columns = features.gather(sheet, sheet.spare(options.dyad_features), seen, options)
    dyads, dyad_encoding = features.encoded(columns, long.index, sheet.name, options)
    by_dyad = []
    if dyads is not None:
        by_dyad = list(range(dyads.values.shape[1]))
        long = pd.concat([long, pd.DataFrame(dyads.values, copy=False)], axis=1)
    try:
        data: Any = Rankings.from_frame(
            long,
            ranking="ranking",
            item=None if item is None else "item",
            context=None if context is None else "context",
            **{"score" if entries.are_scores else "rank": "value"},
            lower_is_better=options.lower_is_better,
            unranked=options.unranked,
            dyad_features=by_dyad,
            contexts=contexts,
            items=items,
        )._data
    except ValueError as error:
        _refuse_repeats(entries, long)
        raise ValueError(f"{sheet.name}: {error}") from None

    if data.arrays.varying and entries.context is None and not options.varying_context:
        raise ValueError(
            f"{sheet.name}: some rankings in {options.ranking!r} span several contexts in "
            f"{options.context!r}. If their ids start again for each context, name both columns "
            "in ranking=; if they do compare contexts, pass varying_context=True"
        )
    data = attach(data, None, _weights(entries, ranking, options))
    data = replace(
        data,
        names=None if entries.ranking is None else data.names.rename(options.ranking),
        item_names=None if item is None else data.item_names.rename(options.item),
        feature_names=None if dyads is None else dyads.columns,
        encodings=Encodings(context_encoding, item_encoding, dyad_encoding),
    )
    if entries.ranking is None and data.contexts is not None and context is None:
        data = replace(data, contexts=replace(data.contexts, index=None))
    if unused := [column for column in sheet.columns if column not in sheet.used]:
        notes.append(f"columns not used: {show_some(unused, 8)}")
    return Reading(data, notes, options, bool(np.isnan(values).any()))


def _stand_in(rows: Ints, blank: Any) -> Ints:
    return np.where(blank, rows[np.argmin(blank)], rows) if blank.any() else rows


def _check_blanks(entries: Entries, ranking: pd.Categorical, options: Options) -> list[str]:
    """Refuse to guess what a blank, a rank of 0 or an absent item means; say what they did."""
    sheet, values = entries.sheet, entries.values
    if not len(values):
        raise ValueError(f"{sheet.name} ranks no item")

    def place(entry: Any) -> str:
        columns = entries.value_columns
        column = columns[entry % len(columns)] if columns else None
        return sheet.place(entries.rows[entry], column)

    if not entries.are_scores:
        if (odd := np.flatnonzero(np.isinf(values) | (values < 0))).size:
            raise ValueError(
                f"{place(odd[0])}: {values[odd[0]]:g} is no rank; pass blank={values[odd[0]]:g} if "
                "it stands for an unranked item, or score= or scores= if these are scores"
            )
        if (odd := np.flatnonzero(np.abs(np.rint(2 * values) - 2 * values) > 0)).size:
            raise ValueError(
                f"{place(odd[0])}: {values[odd[0]]:g} is no rank; pass score= or scores=, and "
                "lower_is_better=True if it is"
            )
        zeros = np.flatnonzero(values == 0)
        again = pd.Index(ranking.codes[zeros]).duplicated()
        if len(zeros) and (again.any() or len(zeros) < len(ranking.categories)):
            raise ValueError(
                f"{place(zeros[np.argmax(again)])}: rank 0 could mean best or unranked; pass "
                "blank=0 if it means unranked, or else read the ranks as scores, with "
                "lower_is_better=True"
            )
    blank = np.isnan(values)
    if blank.any():
        gap = place(np.argmax(blank))
    elif entries.gaps_unclear and entries.item is not None:
        n_items = len(entries.item.categories)
        lengths = np.bincount(ranking.codes, minlength=len(ranking.categories))
        if lengths[lengths > 0].min() >= n_items:
            return []
        short = np.argmax((lengths < n_items)[ranking.codes])
        if options.unranked is None:
            lacking = entries.item.categories.difference(entries.item[ranking == ranking[short]])
            raise ValueError(
                f"{sheet.place(entries.rows[short])}: this ranking lacks {show_some(lacking, 3)}; "
                "pass unranked='below' if such items lost to the listed ones (top-k), or "
                "unranked='unobserved' if they were not shown"
            )
        gap = None
    else:
        return []
    meaning = "lost to all ranked ones" if is_below(options.unranked, gap) else "were not shown"
    return [f"unranked items {meaning}"]


def _side(entries: Entries, ids: pd.Categorical, kind: str, options: Options) -> Any:
    """Return the contexts' or the items' table, its encoding, and the ids as it has them."""
    sheet, rows, is_item = entries.sheet, entries.rows, kind == "item"
    side = features.open_side(options.items if is_item else options.contexts, f"{kind}s", options)
    patterns = options.item_features if is_item else options.context_features
    known = None
    if side is not None:
        name = options.item if is_item else options.context or options.ranking
        known = features.side_ids(side, name, ids.categories)
    own, outside = features.split_columns(patterns, sheet, side, getattr(known, "name", None))
    for column in own:
        hint = "a feature of both the context and the item belongs in dyad_features="
        features.require_constant(sheet, column, sheet.feature(column), ids, rows, hint)
    columns = features.gather(sheet, own, features.first_rows(ids, rows) if own else [], options)
    index = ids.categories
    if side is not None and known is not None:
        found: Any = features.join(ids, known, side.name, sheet, rows)
        if is_item and not own:
            # Items that nobody ranked stay, so that they can be predicted or lie in a tail.
            ids = pd.Categorical.from_codes(found[ids.codes], known, validate=False)
            index, found = known, slice(None)
        columns |= features.gather(side, outside, found, options)
    table, encoding = features.encoded(columns, index, f"the {kind} features", options)
    return table, encoding, ids


def _weights(entries: Entries, ranking: pd.Categorical, options: Options) -> Floats | None:
    if options.weight is None:
        return None
    sheet, rows = entries.sheet, entries.rows
    weights = sheet.numbers(column := sheet.find(options.weight))
    if (odd := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise ValueError(f"{sheet.place(odd[0], column)}: a weight must be a number of 0 or more")
    features.require_constant(sheet, column, weights, ranking, rows, "a ranking has one weight")
    return weights[features.first_rows(ranking, rows)]


def _refuse_repeats(entries: Entries, long: pd.DataFrame) -> None:
    keys = long[[name for name in ("ranking", "item", "context") if name in long]]
    if "item" in keys and (again := np.flatnonzero(keys.duplicated())).size:
        sheet, rows = entries.sheet, entries.rows
        first = np.argmax((keys == keys.iloc[again[0]]).all(axis=1))
        raise ValueError(
            f"{sheet.place(rows[again[0]])}: item {show(keys['item'].iloc[again[0]])} is in this "
            f"ranking already ({sheet.unit} {sheet.frame.index[rows[first]]}); each item may "
            "appear once per ranking, so name a column of folds or tasks in ranking= too"
        ) from None
