"""A log, with a row for each click, purchase or rating."""

from dataclasses import replace
from typing import Any

import numpy as np

from dyad.io.table import features
from dyad.io.table.cells import NO, NO_NUMBER, YES
from dyad.io.table.entries import Entries, Reading
from dyad.io.table.joins import side_features, with_wanted
from dyad.io.table.layouts.cells import flags_of, values_of
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.rankings import Rankings
from dyad.rankings.encoding import Encodings
from dyad.rankings.interactions import from_log
from dyad.rankings.logs import positive_rows, read_times
from dyad.rankings.long import IdColumn

_OPTIONS = (
    *("user", "item", "rating", "threshold", "time", "blank", "sheet"),
    *("contexts", "items", "context_features", "item_features", "categorical"),
)


def interactions(sheet: Sheet, options: Options) -> Reading:
    """Read a ranking for each user, in which the positives tie above an open tail."""
    options.only("a log of interactions", *_OPTIONS)
    user_column, item_column = sheet.find(options.user), sheet.find(options.item)
    layout = f"a log of interactions: users in {user_column!r}, items in {item_column!r}"
    ratings, what, times = None, sheet.name, None
    if options.rating is not None:
        column = sheet.find(options.rating)
        ratings, what = _ratings(sheet, column, options), f"{sheet.name}, column {column!r}"
        rule = "above 0" if options.threshold is None else f"{options.threshold:g} or more"
        layout += f", a positive where {column!r} is {rule}"
    kept = positive_rows(ratings, options.threshold, what)
    if options.time is not None:
        column = sheet.find(options.time)
        times = read_times(sheet.frame[column], lambda row: sheet.place(row, column), is_named=True)
        sheet.used.add(column)
        layout += f", times in {column!r}"

    rows, users = np.arange(len(sheet)), sheet.ids(user_column)
    entries = Entries(sheet, layout, rows, sheet.ids(item_column), np.empty(0), ranking=users)
    user, item, encodings = _sides(entries, replace(options, ranking=user_column, item=item_column))
    builder = from_log(user, item, kept, times)
    builder.encodings = encodings
    n_kept, n_positives = len(sheet) if kept is None else kept.sum(), len(builder.arrays.items)
    counts = f"{len(sheet):,} rows give {n_positives:,} positives"
    counts += f", with {n_kept - n_positives:,} repeats merged" if n_kept > n_positives else ""
    notes = [layout, *sheet.notes, counts]
    notes += sheet.notes_on_unused()
    return Reading(
        Rankings._of(builder),
        notes,
        options,
        all_rows=lambda: Rankings._of(from_log(user, item, None, None)),
    )


def _ratings(sheet: Sheet, column: str, options: Options) -> Any:
    """Return a column of numbers, or of yes and no."""
    if sheet.frame[column].dtype.kind == "O":
        words = {text.lower() for text in sheet.texts(column)[1]}
        if words <= YES | NO | NO_NUMBER and words & (YES | NO) - {"0", "1"}:
            return flags_of(sheet, column, ())
    return values_of(sheet, column, options)


def _sides(entries: Entries, options: Options) -> tuple[IdColumn, IdColumn, Encodings]:
    """Return the users and the items with their features. All rows of their tables stay."""
    assert entries.item is not None
    sides = [features.open_side(getattr(options, s), s, options) for s in ("contexts", "items")]
    options, _ = with_wanted(entries, sides, options)
    users, contexts, by_user = side_features(entries, entries.owner, "context", sides[0], options)
    items, table, by_item = side_features(entries, entries.item, "item", sides[1], options)
    sheets = [sheet for sheet in (entries.sheet, *sides) if sheet is not None]
    for name in options.categorical:
        if not any(sheet.matches(name) for sheet in sheets):
            entries.sheet.select([name])
    return (
        IdColumn(users.codes, users.categories.rename(options.ranking), contexts),
        IdColumn(items.codes, items.categories.rename(options.item), table),
        Encodings(by_user, by_item),
    )
