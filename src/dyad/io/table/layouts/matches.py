"""A row for each match or vote between two items, or for the counts of their results."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from dyad._utils.messages import Message, Option, refusal, show_some
from dyad._utils.typing import Flags, Floats, Ints
from dyad.io.table.cells import TIE_WORDS, counts_ties, words_of
from dyad.io.table.entries import Entries
from dyad.io.table.layouts.cells import (
    answers_in,
    as_items,
    blank_codes,
    blank_words,
    item_grid,
    meaning_of,
    values_of,
)
from dyad.io.table.layouts.patterns import Keys, gather_dyads, side_names
from dyad.io.table.layouts.picks import BLANK, LEFT_OUT, TIE, column_words, picks
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet, folded
from dyad.rankings.checks import check_weights, refuse_first
from dyadcore.parallel import count_threads, run_all, slices
from dyadcore.texts import order_pairs

_RUN = 1 << 18
_ITSELF, _NO_RESULT = "in which an item meets itself", "without a result"
_NO_RIVAL = "in which a side is blank"


def votes(sheet: Sheet, options: Options) -> Entries:
    """Read a column of winners, and one of losers."""
    columns = [sheet.find(options.winner), sheet.find(options.loser)]
    grid, ids = _sides(sheet, columns, blank_codes(options))
    winners, header = set(map(folded, sheet.texts(columns[0])[1])), set(map(folded, sheet.columns))
    names_columns = winners - TIE_WORDS and winners - TIE_WORDS <= header
    if names_columns and header.isdisjoint(map(folded, sheet.texts(columns[1])[1])):
        raise refusal(
            f"{sheet.name}: column {columns[0]!r} names other columns, and not items; ",
            "pass those in {sides=}, and this one as {outcome=}",
        )
    entries = _pairs(sheet, f"votes: {columns[0]!r} beats {columns[1]!r}", grid, ids, 0)
    return _with_dyads(entries, [*side_names(columns), ["winner", "loser"]], options)


def matches(sheet: Sheet, options: Options) -> Entries:
    """Read two sides, with their outcome, their scores, or their counts of wins and ties."""
    columns = _columns(sheet, options, "sides", 2)
    # A number is a code for the result, and may well be an item's id too.
    (grid, ids), namings = _sides(sheet, columns, blank_words(options)), side_names(columns)
    layout = f"matches of {columns[0]!r} and {columns[1]!r}"
    if options.on_offer:
        entries = _pairs(sheet, layout, grid, ids, TIE)
    elif options.counts:
        entries = _counted(sheet, layout, grid, ids, options)
    elif options.side_scores:
        entries = _scored(sheet, layout, grid, ids, options)
    else:
        column = sheet.find(options.outcome)
        winners = picks(sheet, column, grid, ids, _words(sheet, column, namings), options)
        entries = _pairs(sheet, f"{layout}, with the outcome in {column!r}", grid, ids, winners)
    return _with_dyads(entries, namings, options)


def _columns(sheet: Sheet, options: Options, name: str, count: int | None) -> list[str]:
    columns = sheet.select(getattr(options, name))
    if len(columns) < 2 or len(columns) > (count or len(columns)):
        more = "" if count else ", and then any of ties"
        raise ValueError(
            Message(
                f"{sheet.name}: ",
                Option(name),
                f" takes a column for each of the two sides{more}, but got {show_some(columns)}",
            )
        )
    return columns


def _by_side(columns: list[str], sides: list[str]) -> list[str]:
    """Put the first side's column first and ties last, where their names tell which is which."""
    first, second, *ties = sorted(columns, key=counts_ties)
    keys, words = side_names(sides)[-1], list(map(words_of, (first, second)))
    fits = [[set(words_of(key)) <= set(some) for some in words] for key in keys]
    are_losses = any(re.match("los[st]|against|conceded|allowed", word) for word in words[0])
    is_reversed = fits == [[False, True], [True, False]] and not are_losses
    return [second, first, *ties] if is_reversed else [first, second, *ties]


def _sides(sheet: Sheet, columns: list[str], blank: set[str]) -> tuple[Ints, pd.Index]:
    """Return the two items of each row, with −1 for a text that stands for none."""
    grid, ids = item_grid(sheet, columns)
    refuse_first(grid < 0, lambda k: f"{sheet.place(k // 2, columns[k % 2])}: the id is blank")
    return item_grid(sheet, columns, blank) if blank - {""} else (grid, ids)


def _words(sheet: Sheet, column: str, namings: list[list[str]]) -> dict[str, int]:
    """Return the words for each side and for a tie. Numbers count if they leave no doubt."""
    initials, cells = [folded(name)[:1] for name in namings[-1]], answers_in(sheet, column)[1]
    # Beside an H for home, A is for away.
    home = [["h", "a"], ["a", "h"]] if "h" in initials else []
    others = [initials, *home, ["a", "b"], ["first", "second"], ["1-0", "0-1"]]
    words = column_words(namings, *others) | dict.fromkeys(TIE_WORDS, TIE)
    if initials[0] != initials[1]:
        for letter in TIE_WORDS.intersection(initials):  # D may be a draw, or the defender
            del words[letter]
    words |= column_words(namings)
    numbers, halves = set(cells) & {"0", "0.5", "0,5", "1", "2", "-1"}, f"halves in {column!r}"
    if numbers & {"0.5", "0,5"}:
        sheet.decisions[halves] = True
    if halves in sheet.decisions and not numbers & {"2", "-1"}:  # the first side's points
        return words | {"1": 0, "0": 1, "0.5": TIE, "0,5": TIE}
    return column_words([["1", "2"]]) | words if numbers <= {"1", "2"} else words


def _is_void(grid: Ints) -> Flags:
    """Return the rows that lack two different items."""
    is_void = grid[:, 0] == grid[:, 1]
    return is_void | (grid < 0).any(axis=1) if grid.min(initial=0) < 0 else is_void


def _by_cause(grid: Ints, void: Ints) -> dict[str, Ints]:
    lacks_side = (grid[void] < 0).any(axis=1)
    return {_ITSELF: void[~lacks_side], _NO_RIVAL: void[lacks_side]}


def _pairs(sheet: Sheet, layout: str, grid: Ints, ids: pd.Index, winners: Ints | int) -> Entries:
    """Return two entries for each row that has a result: the winning side's position, or TIE."""
    result = np.broadcast_to(np.asarray(winners, np.int8), len(grid))
    is_void = _is_void(grid)
    kept: Flags = ~is_void & ((result >= 0) | (result == TIE))
    left = np.flatnonzero(~kept)
    rows: Ints = np.arange(len(grid), dtype=np.int32 if len(grid) < 2**30 else np.int64)
    is_blank, notes = ~is_void[left] & (result[left] == BLANK), []
    skipped = _by_cause(grid, left[is_void[left]]) | {_NO_RESULT: left[is_blank]}
    if n_left_out := np.count_nonzero(result[left] == LEFT_OUT):
        notes.append(f"{n_left_out:,} rows left out, as blank")
    if len(left):
        rows, grid, result = rows[kept], grid[kept], result[kept]
    if np.ndim(winners):
        notes.append(_tally(*(int(np.count_nonzero(result == k)) for k in (0, 1, TIE))))
    return replace(_in_order(sheet, layout, rows, grid, ids, result), skipped=skipped, notes=notes)


def _in_order(
    sheet: Sheet, layout: str, rows: Ints, grid: Ints, ids: pd.Index, result: Ints
) -> Entries:
    """Return each pair with its winner first; an entry's slot is its side."""
    items, sides = np.empty(2 * len(rows), grid.dtype), np.empty(2 * len(rows), np.int8)
    ranks, result = np.empty(len(items), np.float32), result.astype(np.int8, copy=False)
    rows, twice = np.ascontiguousarray(rows), np.empty(len(items), rows.dtype)

    def fill(run: slice) -> None:
        entries = slice(2 * run.start, 2 * run.stop)
        outputs = items[entries], sides[entries], ranks[entries], twice[entries]
        order_pairs(grid[run], result[run], rows[run], *outputs)

    run_all(fill, slices(len(rows), _RUN), count_threads(None))
    return Entries(sheet, layout, twice, as_items(items, ids), ranks, slots=sides, are_pairs=True)


def _tally(first: float, second: float, ties: float) -> str:
    return f"{first:,.15g} wins of the first side, {second:,.15g} of the second, {ties:,.15g} ties"


def _scored(sheet: Sheet, layout: str, grid: Ints, ids: pd.Index, options: Options) -> Entries:
    columns = _by_side(_columns(sheet, options, "side_scores", 2), sheet.select(options.sides))
    scores: Floats = np.column_stack([values_of(sheet, column, options) for column in columns])
    blank = np.isnan(scores)
    refuse_first(
        blank & ~blank[:, ::-1],
        lambda k: f"{sheet.place(k // 2, columns[k % 2])}: only the other side has a score",
    )
    first, second = scores.T[::-1] if options.lower_is_better else scores.T
    winners = np.select([blank[:, 0], first > second, first < second], [BLANK, 0, 1], TIE)
    layout += f", with {meaning_of(options, True)} in {show_some(columns)}"
    entries = _pairs(sheet, layout, grid, ids, winners)
    return replace(entries, values=scores[entries.rows, entries.slots], are_scores=True)


def _counted(sheet: Sheet, layout: str, grid: Ints, ids: pd.Index, options: Options) -> Entries:
    """Return a ranking for each count above 0, which is its weight."""
    columns = _by_side(_columns(sheet, options, "counts", None), sheet.select(options.sides))
    counts = np.column_stack([sheet.numbers(column) for column in columns]).astype(np.float64)
    n = len(columns)
    problem = "a count must be a number of 0 or more"
    check_weights(counts, lambda k: f"{sheet.place(k // n, columns[k % n])}: {problem}")
    void = np.flatnonzero(_is_void(grid))
    counts[void] = 0
    rows, parts = np.nonzero(counts)
    layout += f", with their counts as weights in {show_some(columns)}"
    totals = counts.sum(axis=0)
    return replace(
        _in_order(sheet, layout, rows, grid[rows], ids, np.where(parts < 2, parts, TIE)),
        parts=parts.repeat(2),
        part_names=columns,
        weights=counts[rows, parts].repeat(2),
        skipped=_by_cause(grid, void),
        notes=[_tally(totals[0], totals[1], totals[2:].sum())],
    )


def _with_dyads(entries: Entries, namings: list[list[str]], options: Options) -> Entries:
    if not options.dyad_features:
        return replace(entries, dyads={})
    assert entries.slots is not None
    keys = [Keys(names, entries.slots) for names in namings]
    return replace(entries, dyads=gather_dyads(entries.sheet, entries.rows, keys, options))
