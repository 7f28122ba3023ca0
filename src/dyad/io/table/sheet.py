"""A table from any file: its columns as ids, numbers or features, and the place of each cell."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.dates import holds_dates, in_days
from dyad._utils.frames import expand_lists, holds_lists
from dyad._utils.messages import Message, advice, as_text, refusal, show_some
from dyad._utils.typing import Floats, Ints
from dyad.io.table.cells import (
    ERRORS,
    NO_TEXT,
    UNCALCULATED,
    as_ids,
    cell_text,
    parse_numbers,
    typed_number,
)
from dyad.io.table.factorizing import factorized, few_texts
from dyad.rankings.checks import refuse_first
from dyad.rankings.ids import distinct

UNNAMED = "(column "
_REPEATED = re.compile(r" \(repeated, column \d+\)$")
_MOST_LEVELS = 1000


def folded(name: Any) -> str:
    """Return a column's name as it is matched: letter case, spaces and underscores aside."""
    return re.sub(r"[\s_]+", " ", _REPEATED.sub("", str(name))).strip().casefold()


@dataclass(eq=False)
class Sheet:
    """A table whose index holds each row's number in its file.

    A parser may have turned a column into numbers. `as_written` then returns its text, or None
    if the numbers say the same. The `literal` columns are declared to hold text: they are
    categories, in which only None is a gap, so that NA is a level like any other. In a `typed`
    table, they were declared so by the type of their cells alone.

    `labels` has what a survey tool's second header row says of each column.
    """

    name: str
    frame: pd.DataFrame
    unit: str = "line"
    decimal: str | None = None
    usual_decimal: str | None = "."
    as_written: Callable[[str], pd.Series | None] = lambda column: None
    categorical: set[str] = field(default_factory=set)
    literal: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    typed: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    decisions: dict[str, Any] = field(default_factory=dict)  # shared by the pieces of a file
    doubted: set[str] = field(default_factory=set)
    # The last argument and result of `few_texts`; one column is often wanted twice in a row.
    _latest: tuple[Any, Any] = field(default=(None, None), init=False)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        """The header."""
        return list(self.frame.columns)

    def part(self, rows: slice | Ints) -> Sheet:
        """Return some rows."""
        written = self.as_written

        def as_written(column: str) -> pd.Series | None:
            text = written(column)
            return None if text is None else text.iloc[rows]

        return replace(self, frame=self.frame.iloc[rows], as_written=as_written)

    def joined(self, other: Sheet) -> Sheet:
        """Return these few rows, and then those of a later piece of the same file."""
        # Their text is taken now, or each piece would keep all earlier ones alive.
        head = self.frame.copy()
        for column in head.columns:
            text = self.as_written(column) if self.frame[column].dtype.kind in "bif" else None
            if text is not None:
                head[column] = text.to_numpy()
        # A piece lacks a column without a name if that is empty in it.
        frame, written = pd.concat([self.frame, other.frame], join="inner"), other.as_written

        def as_written(column: str) -> pd.Series | None:
            text, parsed = written(column), other.frame[column]
            if text is None and head[column].dtype == parsed.dtype == frame[column].dtype:
                return None
            return pd.concat([head[column].astype(object), parsed if text is None else text])

        return replace(other, frame=frame, as_written=as_written)

    def decide(self, doubt: str, fitting: list[Any]) -> Any:
        """Return the first of the readings that fit, or the one that an earlier piece took."""
        taken = self.decisions.setdefault(doubt, fitting[0])
        if taken not in fitting:
            raise ValueError(
                f"{self.place(0)}: the rows from here on and those above differ on {doubt}; "
                "convert in larger pieces, or read the table whole and save its shards"
            )
        return taken

    def line(self, row: Any) -> str:
        """Name a row, given by its position, within its file."""
        return f"{self.unit} {self.frame.index[row]}"

    def place(self, row: Any, column: str | None = None) -> str:
        """Name a row, given by its position, or one of its cells."""
        cell = "" if column is None else f", column {column!r}"
        return f"{self.name}, {self.line(row)}{cell}"

    def matches(self, pattern: Any) -> list[str]:
        """Return the columns with a name, or else those that fit it as a pattern with *.

        The name of an embedding stands for all its columns.
        """
        if pattern in self.frame.columns:
            return [pattern]
        key = folded(pattern)
        found = [column for column in self.columns if folded(column) == key]
        if found:
            return found
        if "*" not in key:
            position = re.compile(rf"{re.escape(key)}\[\d+\]")
            return [column for column in self.columns if position.fullmatch(folded(column))]
        key = re.sub(r"([\[?])", r"[\1]", key)
        return [column for column in self.columns if fnmatchcase(folded(column), key)]

    def select(self, patterns: Iterable[Any]) -> list[str]:
        """Return the columns for some names or patterns, each of which must have one."""
        found: list[str] = []
        for pattern in patterns:
            columns = self.matches(pattern)
            if not columns:
                raise ValueError(
                    f"{self.name} has no column {pattern!r}; its columns are "
                    f"{show_some(self.columns, 20)}"
                )
            found += columns
        for column in found:
            if _REPEATED.search(column):
                raise ValueError(f"{self.name} has two columns {_REPEATED.sub('', column)!r}")
        return list(dict.fromkeys(found))

    def select_unused(self, patterns: Iterable[Any]) -> list[str]:
        """Return what `select` does, but a wildcard passes over unnamed and used columns."""
        found = []
        for pattern in patterns:
            columns = self.select([pattern])
            if "*" in str(pattern):
                columns = [c for c in columns if c not in self.used and not c.startswith(UNNAMED)]
            found += columns
        return list(dict.fromkeys(found))

    def notes_on_unused(self) -> list[str]:
        """Return a note that names the columns that were not read, if there are any."""
        unused = [column for column in self.columns if column not in self.used]
        return [f"columns not used: {show_some(unused, 8)}"] if unused else []

    def find(self, name: Any) -> str:
        """Return the one column with a name."""
        found = self.select([name])
        if len(found) > 1:
            raise ValueError(f"{self.name}: {name!r} fits several columns, {show_some(found)}")
        return found[0]

    def texts(self, column: str) -> tuple[Ints, list[str]]:
        """Return a code for each row, −1 for a blank, and the stripped texts that they index."""
        codes, cells = self._cells(column)
        if self.frame[column].dtype.kind == "f" and all(isinstance(c, float) for c in cells):
            exact = 2.0 ** (24 if self.frame[column].dtype.itemsize == 4 else 53)
            rounded = [exact < abs(cell) < np.inf for cell in cells]
            problem = "is a float, and too long for one to be exact; store ids as integers or text"
            self.refuse(column, codes, cells, rounded, problem)
        return codes, self._texts(column, codes, cells)

    def _cells(self, column: str) -> tuple[Ints, list[Any]]:
        self.used.add(column)
        written = self.as_written(column)
        try:
            found = self.few_texts(column) if written is None else None
            return found or factorized(self.frame[column] if written is None else written)
        except TypeError:
            raise ValueError(f"{self.name}, column {column!r}: its cells hold lists") from None

    def few_texts(self, column: str) -> tuple[Ints, list[Any]] | None:
        """Return a column's codes and distinct cells, if it is Arrow's and they cost little."""
        array = self.frame[column].array
        if not isinstance(array, pd.arrays.ArrowExtensionArray):
            return None
        if (cells := array.__arrow_array__()) is not self._latest[0]:
            self._latest = cells, few_texts(cells)
        return self._latest[1]

    def _texts(self, column: str, codes: Ints, cells: list[Any]) -> list[str]:
        texts = list(map(cell_text, cells))
        if column not in self.literal and not ERRORS.isdisjoint(texts):
            problem = "is a formula without a value; open the workbook in a spreadsheet and save it"
            self.refuse(column, codes, texts, [text == UNCALCULATED for text in texts], problem)
            problem = "is a spreadsheet's error; mend its formula, or clear the cell"
            self.refuse(column, codes, texts, [text in ERRORS for text in texts], problem)
        return texts

    def refuse(self, column: str, codes: Ints, cells: list[Any], faulty: Any, problem: str) -> None:
        """Refuse the first row whose cell is one of the faulty ones."""
        if np.any(faulty) and (rows := np.append(faulty, False)[codes]).any():
            row = np.argmax(rows)
            raise ValueError(Message(f"{self.place(row, column)}: {cells[codes[row]]!r} ", problem))

    def combined(self, columns: Iterable[Any]) -> str:
        """Add a column whose ids join those of several, and return its name."""
        found = self.select(columns)
        first, *rest = (pd.Series(self.ids(column).rename_categories(as_text)) for column in found)
        ids = first.astype(str).str.cat([part.astype(str) for part in rest], sep=" / ")
        return self.added(" / ".join(found), ids.to_numpy())

    def added(self, name: str, values: Any) -> str:
        """Add a column that the file does not have, and return its name."""
        self.frame, written = self.frame.assign(**{name: values}), self.as_written
        self.as_written = lambda column: None if column == name else written(column)
        return name

    def ids(self, column: str) -> pd.Categorical:
        """Return a column of ids, none of them blank."""
        values = self.frame[column]
        if values.dtype == np.int64 and self.as_written(column) is None:
            self.used.add(column)
            codes, found = distinct(values.to_numpy(), "id", self.place)
            return pd.Categorical.from_codes(codes, found, validate=False)
        ids = as_ids(*self.texts(column))
        refuse_first(ids.codes < 0, lambda row: f"{self.place(row, column)}: the id is blank")
        return ids

    def numbers(self, column: str, clean: Callable[[str], str] | None = None) -> Floats:
        """Return a column of numbers, with NaN for a blank. `clean` rewrites each text first."""
        return self._numbers(column, or_text=False, clean=clean)

    def _numbers(
        self, column: str, *, or_text: bool, clean: Callable[[str], str] | None = None
    ) -> Any:
        """With `or_text`, return None for a column in which no cell is a number."""
        self.used.add(column)
        values = self.frame[column]
        if values.dtype.kind in "biuf":
            single = values.dtype == np.float32
            return values.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        if holds_dates(values):
            return in_days(values)
        if or_text and holds_lists(values):
            expand_lists(values.rename_axis(self.unit).to_frame(), self.name)  # names the fault
        codes, cells = self._cells(column)
        # Only text is parsed: a cell that is a number by its type keeps its value.
        typed = {k: typed_number(cell) for k, cell in enumerate(cells) if not isinstance(cell, str)}
        typed = {k: number for k, number in typed.items() if number is not None}
        texts = self._texts(column, codes, ["" if k in typed else c for k, c in enumerate(cells)])
        plain = texts if clean is None else list(map(clean, texts))
        numbers, wrong, unclear = parse_numbers(plain, self.decimal, self.usual_decimal)
        numbers[list(typed)] = list(typed.values())
        if or_text and wrong.any() and np.isnan(numbers).all():
            return None
        problem = Message("is not a number")
        if or_text and wrong.any():
            problem = advice(
                f"{problem}, though {cells[np.argmin(np.isnan(numbers))]!r} in this column is; ",
                "mend the cell, leave the column out of the features, or name it in {categorical=}",
            )
        self.refuse(column, codes, texts, wrong, problem)
        doubt = advice("may have decimals or thousands; ", "pass {decimal=','} or {decimal='.'}")
        self.refuse(column, codes, texts, unclear, doubt)
        return np.append(numbers, np.nan)[codes]

    def is_declared(self, column: str) -> bool:
        """Return whether the user or the file says that a column holds categories."""
        if column in self.categorical:
            return True
        if column in self.literal:
            return not self.typed
        return bool(self.frame[column].dtype == "category")

    def feature(self, column: str) -> Any:
        """Return a column as numbers or, if it is text or declared so, as categories."""
        declared = self.is_declared(column)
        # A decimal mark among the options says that even typed text may hold numbers.
        is_text = declared or (column in self.literal and self.decimal is None)
        numbers = None if is_text else self._numbers(column, or_text=True)
        if numbers is not None:
            return numbers
        codes, texts = self.texts(column)
        gaps = () if column in self.literal else NO_TEXT
        levels = as_ids(codes, ["" if text in gaps else text for text in texts])
        if not declared and len(levels.categories) > _MOST_LEVELS:
            raise refusal(
                f"{self.name}, column {column!r} holds {len(levels.categories):,} different "
                "texts, and looks like a name; ",
                "leave it out, or name it in {categorical=}"
                + ("; if they are numbers, pass {decimal='.'}" if self.typed else ""),
            )
        return levels.rename_categories(as_text)


def header(cells: Iterable[Any]) -> list[str]:
    """Return the columns' names; one without a name is called by its number."""
    names = pd.Index([str(cell).strip() or f"{UNNAMED}{j})" for j, cell in enumerate(cells, 1)])
    # A repeated name gets its number, and `select` refuses it, so an unused one does no harm.
    numbered = enumerate(zip(names, names.duplicated(keep=False), strict=True), 1)
    return [f"{name} (repeated, column {j})" if twice else name for j, (name, twice) in numbered]
