"""The five layouts of a table of rankings, each reduced to entries."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from dyad._utils.messages import Message, Option, advice, as_text, refusal, show, show_some
from dyad._utils.typing import Floats, Ints
from dyad.io.table import features
from dyad.io.table.cells import NO_NUMBER, NO_TEXT, as_ids, parse_numbers
from dyad.io.table.entries import Entries, Reading, assemble
from dyad.io.table.guess import settle_layout
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyadcore.arrays import Ragged, offsets_from

_ORDINAL = re.compile(r"^(\d+)(st|nd|rd|th)\b\D*$", re.IGNORECASE)
_NO_ITEM = re.compile(r".*_(DO(_.*)?|TEXT)")  # Qualtrics' display orders and free texts
_TOTAL = re.compile("(grand )?total|sum|mean|average", re.IGNORECASE)
_COMMON = ("contexts", "items", "ranking", "context", "weight", "unranked", "categorical", "sheet")


def read_layout(sheet: Sheet, options: Options) -> Reading:
    """Read a table in the layout that the options name, or that its header shows."""
    settled = options = settle_layout(sheet, options)
    if isinstance(options.ranking, tuple):
        options = replace(options, ranking=sheet.combined(options.ranking))
    return replace(assemble(_entries(sheet, options), options), options=settled)


def _entries(sheet: Sheet, options: Options) -> Entries:
    common = ("context_features", "item_features", "blank", *_COMMON)
    if options.ranks or options.scores:
        direction = ("scores", "lower_is_better") if options.scores else ("ranks",)
        options.only("a column for each item", "dyad_features", *direction, *common)
        entries = wide(sheet, options)
    elif options.choices:
        options.only("choice columns", "choices", *common)
        entries = _choices(sheet, options)
    elif options.ordering is not None:
        options.only("a column of orderings", "ordering", *common)
        entries = orderings(sheet, sheet.find(options.ordering), blank=options.blank)
    elif options.winner is not None:
        options.only("votes", "winner", "loser", *common)
        entries = _votes(sheet, sheet.find(options.winner), sheet.find(options.loser))
    else:
        direction = ("rank",) if options.score is None else ("score", "lower_is_better")
        more = "item", "dyad_features", "varying_context"
        options.only("a row for each dyad", *more, *direction, *common)
        return long(sheet, options)
    return entries if options.ranking is None else _named(entries, sheet.find(options.ranking))


def _named(entries: Entries, column: str) -> Entries:
    """Give each row's ranking its id."""
    sheet = entries.sheet
    ids = sheet.ids(column)
    again = np.flatnonzero(pd.Index(ids.codes).duplicated())
    if again.size:
        raise refusal(
            f"{sheet.place(again[0], column)}: id {show(ids[again[0]])} has a row already; ",
            "if it gave several rankings, name the column in {context=} rather than {ranking=}",
        )
    ranking = ids[entries.rows].remove_unused_categories()
    return replace(entries, ranking=ranking, layout=f"{entries.layout}, ids in {column!r}")


def _values(sheet: Sheet, column: str, options: Options) -> Floats:
    codes = [as_text(code) for code in options.blank]
    if sheet.frame[column].dtype.kind not in "biuf":
        rows, texts = sheet.texts(column)
        cleaned = [None if text in codes else _ORDINAL.sub(r"\1", text) for text in texts]
        cells = pd.DataFrame({column: np.array([*cleaned, None], object)[rows]}, sheet.frame.index)
        sheet = replace(sheet, frame=cells, as_written=lambda _: None)
    values = sheet.numbers(column)
    if not codes:
        return values
    return np.where(np.isin(values, parse_numbers(codes, None, ".")[0]), np.nan, values)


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
        np.arange(len(sheet), dtype=np.int32 if len(sheet) < 2**31 else np.int64),
        None if item is None else sheet.ids(item),
        _values(sheet, column, options),
        are_scores,
        gaps_unclear=not are_scores,
        ranking=sheet.ids(ranking),
        value_columns=[column],
    )


def _by_item(sheet: Sheet, pattern: str) -> dict[str, str]:
    """Return each item's column, for a name or pattern in which {} stands for the item."""
    before, marked, after = str(pattern).partition("{}")
    columns = sheet.select_unused([f"{before}*{after}" if marked else pattern])
    if len(columns) > 1:
        columns = [column for column in columns if not _NO_ITEM.fullmatch(column)]
    if not marked:
        return {column: column for column in columns}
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
        problem = advice(f"{sheet.name}: ", "{ranks=} and {scores=} take a column for each item")
        raise refusal(
            Message(problem, f", but found {show_some(list(columns)) or 'none'}; "),
            "for a row for each dyad, pass {rank=} or {score=}",
        )
    label = str(sheet.frame.iloc[-1, 0]).strip()
    if _TOTAL.fullmatch(label):
        raise ValueError(f"{sheet.place(-1)}: {label!r} seems to sum up the rows; delete that row")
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
        local, found = sheet.texts(column)
        codes.append(np.where(local < 0, 0, local + len(texts)))
        texts += ["" if text in blank else text for text in found]
    ids = as_ids(np.column_stack(codes).ravel(), texts)
    filled = np.flatnonzero(ids.codes >= 0)
    return filled // len(columns), filled % len(columns), ids[filled]


def _choices(sheet: Sheet, options: Options) -> Entries:
    columns = []
    for pattern in options.choices:
        found = sheet.select_unused([pattern])
        numbers = [re.findall(r"\d+", column) for column in found]
        if all(len(digits) == 1 for digits in numbers):  # choice 10 comes after choice 2
            found = [found[k] for k in np.argsort([float(digits[0]) for digits in numbers])]
        columns += [column for column in found if column not in columns]
    if not columns:
        raise ValueError(Message(f"{sheet.name}: no column is left for ", Option("choices")))
    blank = {"-", *NO_TEXT, *map(as_text, options.blank)}
    rows, positions, items = _cells(sheet, columns, blank)
    layout = f"choice columns, best first: {show_some(columns, 6)}"
    return Entries(sheet, layout, rows, items, positions + 1.0, gaps_unclear=True)


def _votes(sheet: Sheet, winner: str, loser: str) -> Entries:
    for column in winner, loser:
        sheet.ids(column)
    rows, positions, items = _cells(sheet, [winner, loser], set())
    return Entries(sheet, f"votes: {winner!r} beats {loser!r}", rows, items, positions + 1.0)


def orderings(
    sheet: Sheet, column: str, split: Callable[[str], Any] | None = None, blank: Any = ()
) -> Entries:
    """Read orderings; `split` returns a text's tie groups, or raises a ValueError."""
    codes, texts = sheet.texts(column)
    blank = {*NO_NUMBER, *(as_text(code).lower() for code in blank)}
    split, names, ranks, lengths = split or _splitter(texts), [], [], []
    for number, text in enumerate(texts):
        try:
            groups = [] if text.lower() in blank else split(text)
        except ValueError as error:
            place = sheet.place(np.argmax(codes == number), column)
            raise ValueError(f"{place}: {error}") from None
        names += [name for group in groups for name in group]
        ranks += [rank for rank, group in enumerate(groups, 1) for _ in group]
        lengths.append(sum(map(len, groups)))
    distinct = Ragged(offsets_from([*lengths, 0]), np.arange(len(names)))
    rows, members = distinct.take(np.where(codes < 0, len(texts), codes)).cells()
    items, values = as_ids(members, names), np.array(ranks, np.float64)[members]
    layout = f"orderings, best first, in {column!r}"
    return Entries(sheet, layout, rows, items, values, gaps_unclear=True)


def _splitter(texts: list[str]) -> Callable[[str], list[list[str]]]:
    """Return the parser of a column that uses > and =, or else lists items with one mark."""
    marks = ("-*>|[≻→]", ";", "[|]", ",")
    used = [mark for mark in marks if any(re.search(mark, text) for text in texts)]
    if not used and not any(re.search("[=~]", text) for text in texts):
        used = [r"\s+"] if all(re.fullmatch(r"(\d+|\w)?(\s+(\d+|\w))*", t) for t in texts) else []
    mark = used[0] if used else ">"

    def split(text: str) -> list[list[str]]:
        listed = re.fullmatch(r"\[(.*)\]", text)
        parts = re.split(mark, listed[1] if listed else text.removesuffix(";"))
        marks = " '\"" if listed else None
        groups = [[name.strip(marks) for name in re.split("[=~]", part)] for part in parts]
        if "<" in text or not all(all(group) for group in groups):
            raise ValueError(f"{text!r} is no ordering; write it best first, as in A>B=C")
        return groups

    return split
