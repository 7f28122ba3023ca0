"""The best and the worst of the items shown, as in MaxDiff; the others tie between them."""

import re
import string
from dataclasses import replace

import numpy as np
import pandas as pd

from dyad._utils.messages import advice, as_text, refusal, show_some, warn
from dyad._utils.typing import Flags, Ints
from dyad.io.table.cells import NO_NUMBER, NO_TEXT, as_ids
from dyad.io.table.entries import Entries
from dyad.io.table.layouts.cells import answers_in, as_items, blank_codes, item_grid
from dyad.io.table.layouts.gaps import gaps_in
from dyad.io.table.layouts.lists import lists_in
from dyad.io.table.layouts.patterns import (
    Keys,
    availability,
    gather_dyads,
    item_columns,
    item_names,
    side_names,
)
from dyad.io.table.layouts.picks import BLANK, column_words, picks
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet, folded
from dyad.rankings.checks import refuse_first

_BEST, _BETWEEN, _WORST, _UNMARKED, _UNKNOWN = 1, 2, 3, 0, -1
_MARKS = {"best": _BEST, "most": _BEST, "worst": _WORST, "least": _WORST, "shown": _BETWEEN}
_SEEN = {"0": _BETWEEN, "-99": _BETWEEN}  # Qualtrics writes −99 for seen, but not answered


def best_and_worst(sheet: Sheet, options: Options) -> Entries:
    """Read columns that pick the best and the worst of the items in other columns."""
    columns = sheet.select_unused(options.shown)
    if len(columns) == 1:
        grid, ids = _listed(sheet, columns[0], options)
    else:
        columns = [
            c for c in columns if folded(c) not in map(folded, (options.best, options.worst))
        ]
        grid, ids = item_grid(sheet, columns, gaps_in(sheet, columns, options))
    n_slots, namings = grid.shape[1], side_names(columns) if len(columns) > 1 else []
    numbers, letters = [str(j + 1) for j in range(n_slots)], list(string.ascii_lowercase[:n_slots])
    words = column_words(namings, numbers, letters)
    ranks, picked = np.where(grid < 0, _UNMARKED, _BETWEEN), []
    named = [name for name in (options.best, options.worst) if name is not None]
    for name, rank in zip(() if options.on_offer else named, (_BEST, _WORST), strict=False):
        column = sheet.find(name)
        slots = np.maximum(picks(sheet, column, grid, ids, words, options), BLANK)
        rows = np.flatnonzero(slots >= 0)
        if (empty := grid[rows, slots[rows]] < 0).any():
            place = sheet.place(rows[np.argmax(empty)], column)
            raise ValueError(f"{place}: no item was shown in that position")
        ranks[rows, slots[rows]] = rank
        picked.append(slots)
    same = (picked[0] == picked[1]) & (picked[0] >= 0) if len(picked) > 1 else None
    layout = f"{' and '.join(map(repr, named))} of the items in {show_some(columns, 6)}"
    return _entries(sheet, layout, ranks, grid, ids, namings, options, same)


def _listed(sheet: Sheet, column: str, options: Options) -> tuple[Ints, pd.Index]:
    """Return the items that the cells of one column list, as `item_grid` does."""
    if (found := lists_in(sheet, column)) is None:
        codes, texts = sheet.texts(column)
        mark = next((mark for mark in "|;," if any(mark in text for text in texts)), None)
        lists = [[] if text in NO_TEXT else text.strip("[]").split(mark) for text in texts]
        found = codes, [[name.strip(" '\"") for name in names] for names in lists]
    codes, lists = found[0], [*found[1], []]
    width = max(1, *map(len, lists))
    texts = [str(name) for names in lists for name in (*names, *[""] * (width - len(names)))]
    blank = blank_codes(options)
    ids = as_ids(np.arange(len(texts)), ["" if text in blank else text for text in texts])
    return ids.codes.reshape(-1, width)[codes], ids.categories


def marks(sheet: Sheet, options: Options) -> Entries:
    """Read a column for each item, in which the best and the worst are marked."""
    by_key = item_columns(sheet, [options.marks], options)
    if len(by_key) < 2:
        raise refusal(
            f"{sheet.name}: {options.marks!r} fits {show_some(list(by_key.values())) or 'none'}",
            ", but {marks=} takes a column for each item",
        )
    keys, columns, names = list(by_key), list(by_key.values()), item_names(sheet, by_key, options)
    ranks = _marked(sheet, columns, options)
    items = as_ids(np.arange(len(names)), names, sort=False)
    grid, ids = np.broadcast_to(items.codes, ranks.shape), items.categories
    shown = availability(sheet, [keys, names], options)
    if len(options.shown) > 1:
        raise refusal(f"{sheet.name}: with ", "{marks=}, {shown=} takes one column or pattern")
    if options.shown and "{}" in (pattern := str(options.shown[0])):
        sources = [sheet.find(pattern.replace("{}", key)) for key in keys]
        found = item_grid(sheet, sources, blank_codes(options))
        shown &= found[0] >= 0
        if not re.search(r"_DO\b|_DO_", pattern):  # Qualtrics' display order has only positions
            grid, ids = found
    elif options.shown:
        shown &= _among(sheet, sheet.find(options.shown[0]), [keys, names], options)
    elif (
        sheet.decide(
            f"whether a blank in {options.marks!r} was shown",
            [False] if (ranks == _BETWEEN).any() else [True, False],
        )
        is False
    ):
        shown &= ranks != _UNMARKED
    elif options.available is None:
        _warn_about_lists(sheet, len(keys))
    refuse_first(
        ~shown & ((ranks == _BEST) | (ranks == _WORST)),
        lambda k: (
            f"{sheet.place(k // len(keys), columns[k % len(keys)])}: the item is marked, "
            "but was not shown"
        ),
    )
    ranks = np.where(shown, np.where(ranks == _UNMARKED, _BETWEEN, ranks), _UNMARKED)
    layout = f"marks of best and worst in {show_some(columns, 6)}"
    return _entries(sheet, layout, ranks, grid, ids, [keys, names], options)


def _marked(sheet: Sheet, columns: list[str], options: Options) -> Ints:
    """Return each cell's rank. Numbers speak for themselves only as 1 and −1."""
    found = [answers_in(sheet, column) for column in columns]
    meanings, blank = dict(options.codes), {*NO_NUMBER, *map(str.lower, blank_codes(options))}
    has_minus = any("-1" in texts for _, texts in found)
    is_signed = sheet.decisions["signed"] = has_minus or sheet.decisions.get("signed", False)
    signed = {"1": _BEST, "-1": _WORST} if is_signed else {}

    def rank(written: str) -> int:
        text = folded(meanings.get(written, written))
        if text in blank:
            return _UNMARKED
        return (_SEEN | signed).get(text) or _MARKS.get(text.partition(" ")[0], _UNKNOWN)

    problem = advice(
        "marks neither best nor worst; ",
        "say what the codes are in {codes=}: each stands for best, worst or shown",
    )
    ranks = np.empty((len(sheet), len(columns)), np.int8)
    for j, (codes, texts) in enumerate(found):
        known = np.array([*map(rank, texts), _UNMARKED])
        sheet.refuse(columns[j], codes, texts, known[:-1] == _UNKNOWN, problem)
        ranks[:, j] = known[codes]
    return ranks


def _among(sheet: Sheet, column: str, namings: list[list[str]], options: Options) -> Flags:
    """Return for each row and item whether a column lists it, by code or by name."""
    listed, ids = _listed(sheet, column, options)
    words = column_words(namings)
    slots = np.array([*(words.get(folded(as_text(item)), -2) for item in ids), -1])[listed]
    refuse_first(
        slots == -2,
        lambda k: (
            f"{sheet.place(k // slots.shape[1], column)}: {as_text(ids[listed.flat[k]])!r} "
            f"is none of the items, {show_some(namings[0], 8)}"
        ),
    )
    shown = np.zeros((len(sheet), len(namings[0]) + 1), bool)
    np.put_along_axis(shown, slots, True, axis=1)
    return shown[:, :-1]


def _warn_about_lists(sheet: Sheet, n_items: int) -> None:
    """Warn if an unused column seems to say that fewer items were shown than have columns."""
    columns = [c for c in sheet.columns if re.search(r"\b(do|shown|displayed)\b", folded(c))]
    for column in columns:
        if (sheet.frame[column].dropna().astype(str).str.count(r"\|") + 1 < n_items).any():
            warn(
                advice(
                    f"{sheet.name}: all items count as shown in every task; ",
                    "if columns list those that were, name them in {shown=}",
                ),
                UserWarning,
            )
            return


def _entries(
    sheet: Sheet,
    layout: str,
    ranks: Ints,
    grid: Ints,
    ids: pd.Index,
    namings: list[list[str]],
    options: Options,
    same: Flags | None = None,
) -> Entries:
    """Return the shown items of the rows that have an answer, but not the `same` one twice."""
    answered = ((ranks == _BEST) | (ranks == _WORST)).any(axis=1) | options.on_offer
    skipped: dict[str, Ints] = {"without an answer": np.flatnonzero(~answered)}
    if same is not None:
        skipped["in which one item is both best and worst"] = np.flatnonzero(same)
        answered &= ~same
    rows, slots = np.nonzero((ranks != _UNMARKED) & answered[:, None])
    codes = grid[rows, slots]
    values = ranks[rows, slots].astype(np.float64)
    entries = Entries(
        sheet, layout, rows, as_items(codes, ids), values, has_tails=True, skipped=skipped
    )
    keys = [*(Keys(names, slots) for names in namings), Keys(list(map(as_text, ids)), codes)]
    return replace(entries, dyads=gather_dyads(sheet, rows, keys, options))
