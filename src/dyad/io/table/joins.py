"""What other columns and tables add to entries: features, weights and clusters."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import advice
from dyad._utils.typing import Floats, Ints
from dyad.io.table import features
from dyad.io.table.entries import Entries
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.rankings.checks import check_weights, first_entries, is_below


def side_features(
    entries: Entries, ids: pd.Categorical, kind: str, side: Sheet | None, options: Options
) -> Any:
    """Return the ids as their table has them, the contexts' or items' table, and its encoding."""
    sheet, rows, is_item = entries.sheet, entries.rows, kind == "item"
    patterns = options.item_features if is_item else options.context_features
    known = None
    if side is not None:
        name = options.item if is_item else options.context or options.ranking
        known = features.side_ids(side, name, ids.categories)
    inside, outside = features.split_columns(patterns, sheet, side, getattr(known, "name", None))
    for column in inside:
        hint = advice("a feature of both the context and the item belongs in ", "{dyad_features=}")
        features.require_constant(sheet, column, sheet.feature(column), ids, rows, hint)
    columns = (
        features.gather(sheet, inside, features.first_rows(ids, rows), options) if inside else {}
    )
    index = ids.categories
    if side is not None and known is not None:
        found: Any = features.join(ids, known, side.name, sheet, rows)
        if (is_item or options.user is not None) and not inside:
            # Items that nobody ranked stay, so that they can be predicted or lie in a tail.
            # So do the users that a log lacks.
            ids = pd.Categorical.from_codes(found[ids.codes], known, validate=False)
            index, found = known, slice(None)
        columns |= features.gather(side, outside, found, options)
    table, encoding = features.encoded(columns, index, f"the {kind} features", options)
    return ids, table, encoding


def with_wanted(
    entries: Entries, sides: list[Sheet | None], options: Options
) -> tuple[Options, list[str]]:
    """Add the wanted columns that only the main table has, and that have no role yet.

    One that is constant for each context or item joins those features; return the others too.
    """
    sheet, by_dyad = entries.sheet, []
    patterns = *options.context_features, *options.item_features, *options.dyad_features
    taken = sheet.used | {column for pattern in patterns for column in sheet.matches(pattern)}
    taken |= {column for side in sides if side is not None for column in side.columns}
    for name in options.wanted or ():
        if name in taken or name not in sheet.columns:
            continue
        codes = pd.factorize(sheet.frame[name])[0][entries.rows]
        if _is_constant(codes, entries.owner):
            options = replace(options, context_features=(*options.context_features, name))
        elif entries.item is not None and _is_constant(codes, entries.item):
            options = replace(options, item_features=(*options.item_features, name))
        else:
            by_dyad.append(name)
    return options, by_dyad


def _is_constant(codes: Ints, ids: pd.Categorical) -> bool:
    return np.array_equal(codes, codes[first_entries(ids.codes, len(ids.categories))[ids.codes]])


def dyad_features(entries: Entries, options: Options, more: list[str]) -> pd.DataFrame:
    """Return each entry's features as they are written."""
    sheet, rows, columns = entries.sheet, entries.rows, entries.dyads or {}
    patterns = [*(options.dyad_features if entries.dyads is None else ()), *more]
    if patterns:
        blank = np.isnan(entries.values)
        if not is_below(options.unranked):
            # An unobserved dyad needs no features, so it borrows those of the first observed one.
            rows = np.where(blank, rows[np.argmin(blank)], rows)
        columns = columns | features.gather(sheet, sheet.select_unused(patterns), rows, options)
    return pd.DataFrame(columns, copy=False)


def ranking_weights(entries: Entries, options: Options) -> Floats | None:
    """Return each ranking's weight: its count, times that in the column of weights."""
    sheet, rows, ranking, counts = entries.sheet, entries.rows, entries.rankings, entries.weights
    if counts is not None:
        counts = counts[first_entries(ranking.codes, len(ranking.categories))]
    if options.weight is None:
        return counts
    column, problem = sheet.find(options.weight), "a weight must be a number of 0 or more"
    weights = sheet.numbers(column)
    check_weights(weights[rows], lambda k: f"{sheet.place(rows[k], column)}: {problem}")
    features.require_constant(sheet, column, weights, ranking, rows, "a ranking has one weight")
    return weights[features.first_rows(ranking, rows)] * (1 if counts is None else counts)


def ids_in(entries: Entries, options: Options, name: str) -> pd.Categorical:
    """Return each ranking's id in a column of the main table, or of the contexts'."""
    sheet, rows, ranking = entries.sheet, entries.rows, entries.rankings
    side = features.open_side(options.contexts, "contexts", options)
    if side is not None and side.matches(name) and not sheet.matches(name):
        owner = entries.owner
        known = features.side_ids(side, options.context or options.ranking, owner.categories)
        sheet, rows = side, features.join(owner, known, side.name, sheet, rows)[owner.codes]
    column = sheet.find(name)
    ids = sheet.ids(column)
    features.require_constant(sheet, column, ids, ranking, rows, "a ranking needs one value")
    return ids[features.first_rows(ranking, rows)]
