"""Words that stand where an item would, and mean that there is none."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dyad._utils.messages import advice, as_text, show_some, warn
from dyad.io.table.cells import NO_TEXT, as_ids
from dyad.io.table.entries import Entries
from dyad.io.table.layouts.cells import blank_codes, blank_words, item_grid, known_items
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet, folded

# What election offices write for a choice that counts for nobody.
_NO_VOTE = re.compile(r"(under|over|no) ?-?vote[ds]?|skipped rank|\((blank|skipped)\)")
_MOST_ITEMS = 100_000


def gaps_in(sheet: Sheet, columns: list[str], options: Options) -> set[str]:
    """Return the texts that stand for no item in some columns, and warn of those that might."""
    given = blank_codes(options)
    if "" in given:
        return given
    texts = _undeclared((text for c in columns for text in sheet.texts(c)[1]), options)
    gaps = set() if sheet.literal.issuperset(columns) else texts & {*NO_TEXT, "."}
    if "NA" in gaps and _is_na_an_item(sheet, columns, options):
        gaps.remove("NA")
    skipped = {text for text in texts if text.lower() == "skipped"}
    return {*given, *_no_votes(sheet, texts, skipped), *gaps, *(texts & {"-"})}


def without_no_votes(entries: Entries, options: Options) -> Entries:
    """Drop the entries whose item is a word for no vote, or one that the user calls blank.

    In a row for each dyad, a number that is called blank is a rank, and no item.
    """
    items = entries.item
    words = blank_words(options) if options.is_long else blank_codes(options) - {""}
    if items is None or not (words or items.categories.inferred_type == "string"):
        return entries
    names = list(map(as_text, items.categories)) if words else items.categories.tolist()
    if "" not in blank_codes(options) and len(names) <= _MOST_ITEMS:
        words |= _no_votes(entries.sheet, _undeclared(names, options), set())
    if words.isdisjoint(names):
        return entries
    items = as_ids(items.codes, ["" if name in words else name for name in names])
    return replace(entries, item=items).take(np.flatnonzero(items.codes >= 0))


def _undeclared(texts: Iterable[str], options: Options) -> set[str]:
    """Return the texts that neither the codes for a blank nor a table of items account for."""
    return set(texts) - blank_codes(options) - known_items(options)


def _no_votes(sheet: Sheet, texts: set[str], more: set[str]) -> set[str]:
    found = more | {text for text in texts if _NO_VOTE.fullmatch(folded(text))}
    if found:
        warn(
            advice(
                f"{sheet.name}: {show_some(sorted(found))} counts as no choice, and later ones "
                "move up; ",
                "name such words in {blank=} to confirm it",
            ),
            UserWarning,
        )
    return found


def _is_na_an_item(sheet: Sheet, columns: list[str], options: Options) -> bool:
    """Tell North America from R's missing value, and warn unless the table shows which it is."""
    grid, ids = item_grid(sheet, columns)
    is_na, doubt = grid == ids.get_loc("NA"), "whether 'NA' is an item"
    if (is_na.sum(axis=1) > 1).any():
        return sheet.decide(doubt, [False])
    beats_one = (np.cumsum(is_na, axis=1) > 0) & ~is_na & (grid >= 0)
    likely = bool(beats_one.any()) and options.unranked is None
    is_item = sheet.decide(doubt, [likely, not likely])
    remedy = (
        "an item; pass {blank='NA'} if it stands for no choice, or {blank=''} to confirm it"
        if is_item
        else "no choice; pass {blank=''} if it is an item, or {blank='NA'} to confirm it"
    )
    place = sheet.place(np.argmax(is_na.any(axis=1)))
    warn(advice(f"{place}: 'NA' is read as ", remedy), UserWarning)
    return is_item
