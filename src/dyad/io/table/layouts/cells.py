"""What the layouts find in cells: ranks, yes or no, and items."""

import re
from collections.abc import Collection
from itertools import compress

import numpy as np
import pandas as pd

from dyad._utils.messages import as_text
from dyad._utils.typing import Flags, Floats, Ints
from dyad.io.table.cells import NO, NO_NUMBER, YES, as_ids, parse_numbers
from dyad.io.table.features import side_ids
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyadcore.texts import look_up

_ORDINAL = re.compile(r"^(\d+)(st|nd|rd|th)\b\D*$", re.IGNORECASE)
_POINT_ZERO = re.compile(r"^(-?\d+)[.,]0{1,2}$")


def blank_codes(options: Options) -> set[str]:
    """Return the texts that the user has declared to be blank."""
    return set(map(as_text, options.blank))


def blank_words(options: Options) -> set[str]:
    """Return those of them that are no numbers."""
    return {code for code in blank_codes(options) if re.search(r"[^\W\d]", code)}


def known_items(options: Options) -> set[str]:
    """Return the ids in the table of items, or else those that a model knows."""
    known = options.known_items
    if isinstance(options.items, Sheet):
        known = side_ids(options.items, options.item)
    return set(() if known is None else map(as_text, known))


def answers_in(sheet: Sheet, column: str) -> tuple[Ints, list[str]]:
    """Return what `Sheet.texts` does, with 2 for the 2.0 that pandas writes beside a blank."""
    codes, texts = sheet.texts(column)
    return codes, [_POINT_ZERO.sub(r"\1", text) for text in texts]


def values_of(sheet: Sheet, column: str, options: Options) -> Floats:
    """Return a column of ranks or scores, with NaN for a blank."""
    codes = blank_codes(options)
    values = sheet.numbers(column, lambda text: "" if text in codes else _ORDINAL.sub(r"\1", text))
    if not codes:
        return values
    return np.where(np.isin(values, parse_numbers(list(codes), None, ".")[0]), np.nan, values)


def meaning_of(options: Options, are_scores: bool) -> str:
    """Say what the values are, and which are better."""
    better = "lower" if options.lower_is_better else "higher"
    return f"scores ({better} is better)" if are_scores else "ranks (1 is best)"


def flags_of(sheet: Sheet, column: str, blank: Collection[str] | None = None) -> Flags:
    """Return a column of yes and no. A gap is refused, unless it and the `blank` codes mean no."""
    codes, texts = answers_in(sheet, column)
    words = [text.lower() for text in texts]
    known = YES | NO if blank is None else {*YES, *NO, *NO_NUMBER, *map(str.lower, blank)}
    problem = "is neither yes nor no; write 1 or 0, yes or no, or true or false"
    sheet.refuse(column, codes, texts, [word not in known for word in words], problem)
    if blank is None and (codes < 0).any():
        raise ValueError(f"{sheet.place(np.argmax(codes < 0), column)}: a blank {problem}")
    return np.array([*(word in YES for word in words), False])[codes]


def item_grid(
    sheet: Sheet, columns: list[str], blank: Collection[str] = ()
) -> tuple[Ints, pd.Index]:
    """Return the items in some columns, as a table of codes with −1 for a blank, and their ids."""
    found = [sheet.texts(column) for column in columns]
    texts = [text for _, some in found for text in some]
    plain = [_POINT_ZERO.sub(r"\1", text) for text in texts]
    kept = [
        text not in blank and number not in blank for text, number in zip(texts, plain, strict=True)
    ]
    # pandas writes whole numbers as floats, but only in the columns that have a blank.
    if all(number.removeprefix("-").isdecimal() for number in compress(plain, kept) if number):
        texts = plain
    texts = [text if is_kept else "" for text, is_kept in zip(texts, kept, strict=True)]
    ids, start = as_ids(np.arange(len(texts)), texts), 0
    grid = np.empty((len(sheet), len(columns)), np.result_type(ids.codes.dtype, np.int8))
    for j, (codes, some) in enumerate(found):
        known = np.append(ids.codes[start : start + len(some)], -1).astype(grid.dtype)
        look_up(known, codes, grid[:, j])
        start += len(some)
    return grid, ids.categories


def as_items(codes: Ints, ids: pd.Index) -> pd.Categorical:
    """Return the items that some codes stand for."""
    return pd.Categorical.from_codes(codes, ids, validate=False)
