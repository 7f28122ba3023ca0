"""The five layouts of a table of rankings, each reduced to entries."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from dyad.io import features
from dyad.io.cells import NO_NUMBER, as_ids
from dyad.io.entries import Entries, Reading, assemble
from dyad.io.guess import settle_layout
from dyad.io.options import Options
from dyad.io.sheet import Sheet
from dyad.rankings._tables import as_text, show, show_some
from dyadcore.lists import Floats, Ints, Lists, offsets_from

_COMMON = ("contexts", "items", "ranking", "context", "weight", "unranked", "categorical", "sheet")


def read_layout(sheet: Sheet, options: Options) -> Reading:
    """Read a table in the layout that the options name, or that its header shows."""
    options = settle_layout(sheet, options)
    own = ("context_features", "item_features", "blank", *_COMMON)
    if options.ranks or options.scores:
        direction = ("scores", "lower_is_better") if options.scores else ("ranks",)
        options.only("a column for each item", "dyad_features", *direction, *own)
        entries = wide(sheet, options)
    elif options.choices:
        options.only("choice columns", "choices", *own)
        entries = _choices(sheet, sheet.select(options.choices), options)
    elif options.ordering is not None:
        options.only("a column of orderings", "ordering", *own)
        entries = orderings(sheet, sheet.find(options.ordering))
    elif options.winner is not None:
        options.only("votes", "winner", "loser", *own)
        entries = _votes(sheet, sheet.find(options.winner), sheet.find(options.loser))
    else:
        direction = ("rank",) if options.score is None else ("score", "lower_is_better")
        options.only("a row for each dyad", "item", "dyad_features", *direction, *own)
        return assemble(long(sheet, options), options)
    if options.ranking is not None:
        entries = _named(entries, sheet.find(options.ranking))
    return assemble(entries, options)


def _named(entries: Entries, column: str) -> Entries:
    """Give each row's ranking its id."""
    sheet = entries.sheet
    ids = sheet.ids(column)
    if (again := np.flatnonzero(pd.Index(ids.codes).duplicated())).size:
        raise ValueError(
            f"{sheet.place(again[0], column)}: id {show(ids[again[0]])} has a row already; if it "
            "gave several rankings, name the column in context= rather than ranking="
        )
    ranking = ids[entries.rows].remove_unused_categories()
    return replace(entries, ranking=ranking, layout=f"{entries.layout}, ids in {column!r}")


def _values(sheet: Sheet, column: str, options: Options) -> Floats:
    if not options.blank:
        return sheet.numbers(column)
    codes, texts = sheet.texts(column)
    blank = np.append(np.isin(texts, [as_text(value) for value in options.blank]), True)[codes]
    cells = pd.Series(np.array([*texts, None], object)[codes], sheet.frame.index).mask(blank)
    return replace(sheet, frame=cells.to_frame(column), as_written=lambda _: None).numbers(column)


def _meaning(options: Options, are_scores: bool) -> str:
    better = "lower" if options.lower_is_better else "higher"
    return f"scores ({better} is better)" if are_scores else "ranks (1 is best)"


def long(sheet: Sheet, options: Options) -> Entries:
    """Read a row for each dyad."""
    are_scores = options.score is not None
    column = sheet.find(options.score if are_scores else options.rank)
    ranking = sheet.find(options.ranking)
    item = None if options.item is None else sheet.find(options.item)
    return Entries(
        sheet,
        f"a row for each dyad: {_meaning(options, are_scores)} in {column!r}, rankings in "
        f"{ranking!r}, " + ("items without ids" if item is None else f"items in {item!r}"),
        np.arange(len(sheet)),
        None if item is None else sheet.ids(item),
        _values(sheet, column, options),
        are_scores,
        gaps_unclear=not are_scores,
        ranking=sheet.ids(ranking),
        value_columns=[column],
    )


def _by_item(sheet: Sheet, pattern: str) -> dict[str, str]:
    """Return each item's column, for a name or pattern in which {} stands for the item."""
    if "{}" not in str(pattern):
        return {column: column for column in sheet.select([pattern])}
    before, _, after = pattern.partition("{}")
    columns = sheet.select([f"{before}*{after}"])
    return {column[len(before) : len(column) - len(after)].strip(): column for column in columns}


def wide(sheet: Sheet, options: Options) -> Entries:
    """Read a row for each ranking and a column for each item."""
    named = [sheet.find(c) for c in (options.ranking, options.context, options.weight) if c]
    named += [c for name in options.context_features if name != "*" for c in sheet.matches(name)]
    columns = {
        item: column
        for pattern in options.ranks or options.scores
        for item, column in _by_item(sheet, pattern).items()
        if column not in named
    }
    if len(columns) < 2:
        raise ValueError(
            f"{sheet.name}: ranks= and scores= take a column for each item, but found "
            f"{show_some(list(columns)) or 'none'}; for a row for each dyad, pass rank= or score="
        )
    n, n_items, are_scores = len(sheet), len(columns), bool(options.scores)
    values = np.column_stack([_values(sheet, column, options) for column in columns.values()])
    seen = ~np.isnan(values) | (options.unranked == "below")

    dyads = {}
    for pattern in options.dyad_features:
        if "{}" not in str(pattern):
            raise ValueError(
                f"{sheet.name}: with a column for each item, a dyad feature has one for each "
                f"too; write {{}} for the item, as in '{pattern}_{{}}'"
            )
        parts = []
        for j, item in enumerate(columns):
            column = sheet.find(pattern.replace("{}", item))
            # An unobserved dyad needs no features.
            rows = np.where(seen[:, j], np.arange(n), np.argmax(seen[:, j]))
            parts.append(features.gather(sheet, [column], rows, options)[column])
        kinds = {isinstance(part, pd.Categorical) for part in parts}
        if len(kinds) > 1:
            raise ValueError(f"{sheet.name}: some columns of {pattern!r} hold text, and some not")
        joined = (
            union_categoricals(parts, sort_categories=True) if kinds.pop() else np.hstack(parts)
        )
        name = pattern.replace("{}", "").strip(" _.:-[]()") or pattern
        dyads[name] = joined[np.arange(n * n_items).reshape(n_items, n).T.ravel()]
    return Entries(
        sheet,
        f"a column for each item: {_meaning(options, are_scores)} in "
        f"{show_some(list(columns.values()), 6)}",
        np.repeat(np.arange(n), n_items),
        as_ids(np.tile(np.arange(n_items), n), list(columns), sort=False),
        values.ravel(),
        are_scores,
        value_columns=list(columns.values()),
        dyads=dyads,
    )


def _cells(sheet: Sheet, columns: list[str], blank: set[str]) -> tuple[Ints, Ints, pd.Categorical]:
    """Return the row, the column's number and the id of each filled cell, row by row."""
    codes, texts = [], [""]
    for column in columns:
        own, found = sheet.texts(column)
        codes.append(np.where(own < 0, 0, own + len(texts)))
        texts += ["" if text in blank else text for text in found]
    ids = as_ids(np.column_stack(codes).ravel(), texts)
    filled = np.flatnonzero(ids.codes >= 0)
    return filled // len(columns), filled % len(columns), ids[filled]


def _choices(sheet: Sheet, columns: list[str], options: Options) -> Entries:
    blank = {"NA", "N/A", "n/a", "#N/A", "-", "?", *map(as_text, options.blank)}
    rows, positions, items = _cells(sheet, columns, blank)
    layout = f"choice columns, best first: {show_some(columns, 6)}"
    return Entries(sheet, layout, rows, items, positions + 1.0, gaps_unclear=True)


def _votes(sheet: Sheet, winner: str, loser: str) -> Entries:
    for column in winner, loser:
        sheet.ids(column)
    rows, positions, items = _cells(sheet, [winner, loser], set())
    return Entries(sheet, f"votes: {winner!r} beats {loser!r}", rows, items, positions + 1.0)


def orderings(sheet: Sheet, column: str, split: Callable[[str], Any] | None = None) -> Entries:
    """Read orderings; `split` returns a text's tie groups, or raises a ValueError."""
    codes, texts = sheet.texts(column)
    split, names, ranks, lengths = split or _splitter(texts), [], [], []
    for number, text in enumerate(texts):
        try:
            groups = [] if text.lower() in NO_NUMBER else split(text)
        except ValueError as error:
            raise ValueError(
                f"{sheet.place(np.argmax(codes == number), column)}: {error}"
            ) from None
        names += [name for group in groups for name in group]
        ranks += [rank for rank, group in enumerate(groups, 1) for _ in group]
        lengths.append(sum(map(len, groups)))
    distinct = Lists(offsets_from([*lengths, 0]), np.arange(len(names)), len(names))
    rows, members = distinct.take(np.where(codes < 0, len(texts), codes)).cells()
    items, values = as_ids(members, names), np.array(ranks, np.float64)[members]
    layout = f"orderings, best first, in {column!r}"
    return Entries(sheet, layout, rows, items, values, gaps_unclear=True)


def _splitter(texts: list[str]) -> Callable[[str], list[list[str]]]:
    """Return the parser of a column that uses > and =, or else lists items with one mark."""
    marks = (mark for mark in ("[>≻=~]", ";", "[|]", ",") if any(re.search(mark, t) for t in texts))
    spaced = all(re.fullmatch(r"[\d\s]*", text) for text in texts)
    mark = next(marks, r"\s+" if spaced else ">").replace("=~", "")

    def split(text: str) -> list[list[str]]:
        groups = [[name.strip() for name in re.split("[=~]", own)] for own in re.split(mark, text)]
        if "<" in text or not all(all(group) for group in groups):
            raise ValueError(f"{text!r} is no ordering; write it best first, as in A>B=C")
        return groups

    return split
