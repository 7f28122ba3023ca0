"""From the options to a layout, and from its entries to rankings."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dyad._utils.messages import as_text, refusal, show
from dyad.io.table.assembly import assemble
from dyad.io.table.doubts import warn_about_unused
from dyad.io.table.entries import Entries, Reading
from dyad.io.table.guess import settle_layout
from dyad.io.table.layouts import tasks
from dyad.io.table.layouts.alternatives import with_alternatives
from dyad.io.table.layouts.best_worst import best_and_worst, marks
from dyad.io.table.layouts.choices import choices
from dyad.io.table.layouts.gaps import without_no_votes
from dyad.io.table.layouts.interactions import interactions
from dyad.io.table.layouts.long import long
from dyad.io.table.layouts.matches import matches, votes
from dyad.io.table.layouts.orderings import orderings
from dyad.io.table.layouts.wide import wide
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet

_COMMON = (
    *("contexts", "items", "ranking", "context", "weight", "categorical", "sheet", "blank"),
    *("context_features", "item_features", "dyad_features"),
)


def read_layout(sheet: Sheet, options: Options) -> Reading:
    """Read a table in the layout that the options name, or that its header shows."""
    options = settle_layout(sheet, options)
    reading = interactions(sheet, options) if options.user is not None else _ranked(sheet, options)
    rankings = reading.rankings._replace(layout=options.remembered())
    return replace(reading, rankings=rankings, options=options)


def _ranked(sheet: Sheet, options: Options) -> Reading:
    """Read one of the layouts that are reduced to entries."""
    if isinstance(options.ranking, tuple):
        options = replace(options, ranking=sheet.combined(options.ranking))
    if options.is_long:
        direction = (
            ("score", "lower_is_better") if options.score is not None else ("rank", "chosen")
        )
        more = "item", "varying_context", "available", "unranked", "repeats"
        options.only("a row for each dyad", *more, *direction, *_COMMON)
        entries = long(sheet, options)
        entries = entries if options.rank is None else without_no_votes(entries, options)
    else:
        entries = _named(tasks.each(sheet, options, _by_row), options)
    reading = assemble(entries, options)
    warn_about_unused(sheet, options)
    return reading


def _by_row(sheet: Sheet, options: Options) -> Entries:
    """Read one of the layouts in which a ranking has one row."""
    listed = "available", "unranked", "repeats", "codes"
    if options.ranks or options.scores:
        direction = ("scores", "lower_is_better") if options.scores else ("ranks",)
        options.only("a column for each item", "available", "unranked", *direction, *_COMMON)
        return wide(sheet, options)
    if options.choices:
        options.only("choice columns", "choices", *listed, *_COMMON)
        return with_alternatives(choices(sheet, options), options)
    if options.ordering is not None:
        options.only("a column of orderings", "ordering", *listed, *_COMMON)
        entries = orderings(sheet, sheet.find(options.ordering), blank=options.blank)
        return with_alternatives(without_no_votes(entries, options), options)
    if options.winner is not None:
        options.only("votes", "winner", "loser", "unranked", *_COMMON)
        return votes(sheet, options)
    if options.sides:
        result = (
            ("counts",)
            if options.counts
            else ("side_scores", "lower_is_better")
            if options.side_scores
            else ("outcome", "codes")
        )
        options.only(f"matches with {result[0].replace('_', ' ')}", "sides", *result, *_COMMON)
        return matches(sheet, options)
    if options.marks is not None:
        options.only("marks of best and worst", "marks", "shown", "available", "codes", *_COMMON)
        return marks(sheet, options)
    options.only("columns of best and worst", "best", "worst", "shown", "codes", *_COMMON)
    return best_and_worst(sheet, options)


def _named(entries: Entries, options: Options) -> Entries:
    """Give each ranking the id of its row. The tasks of one row share their context."""
    sheet, rows, ids = entries.sheet, entries.rows, None
    if options.ranking is not None:
        column = sheet.find(options.ranking)
        ids = sheet.ids(column)
        again = np.flatnonzero(pd.Index(ids.codes).duplicated())
        if again.size:
            raise refusal(
                f"{sheet.place(again[0], column)}: id {show(ids[again[0]])} has a row already; ",
                "if it gave several rankings, name the column in {context=} rather than {ranking=}",
            )
        ranking = ids[rows]
        if entries.parts is not None:
            parts = entries.part_names
            names = [f"{as_text(row)} / {part}" for row in ids.categories for part in parts]
            codes = ranking.codes.astype(np.int64) * len(parts) + entries.parts
            ranking = pd.Categorical.from_codes(codes, names)
        entries = replace(entries, ranking=ranking, layout=f"{entries.layout}, ids in {column!r}")
    if entries.is_by_task and options.context is None:
        if ids is None and options.contexts is not None:
            return entries  # the contexts cannot be joined, as `assemble` will say
        lines = pd.Categorical.from_codes(np.arange(len(sheet)), sheet.frame.index)
        return replace(entries, context=(lines if ids is None else ids)[rows])
    if ids is not None and entries.parts is not None and options.context is None:
        return replace(entries, context=ids[rows])
    return entries
