"""What every format is reduced to, and what reading it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.typing import Floats, Ints
from dyad.io.table import features
from dyad.io.table.cells import as_ids
from dyad.io.table.options import Options
from dyad.io.table.repeats import describe_repeat
from dyad.io.table.sheet import Sheet
from dyad.rankings import Rankings

NO_ITEM = "without any ranked item"


class NoRankingsError(ValueError):
    """All rows of a table, or of a piece of one, were skipped."""


@dataclass(frozen=True, eq=False)
class Reading:
    """Rankings, how they were read in words, and the options with all guesses filled in.

    If they are `closed`, an item that a ranking lacks cannot lie below it; with `gaps_unclear`, it
    may or may not. `ids_in` returns each ranking's id in another column. For a log, `all_rows`
    returns the interactions whatever their ratings.
    """

    rankings: Rankings
    notes: list[str]
    options: Options | None = None
    is_closed: bool = False
    gaps_unclear: bool = False
    ids_in: Callable[[str], pd.Categorical] | None = None
    all_rows: Callable[[], Rankings] | None = None


@dataclass(frozen=True, eq=False)
class Entries:
    """One element for each place of an item in a ranking, in any order.

    `rows` point into the sheet, and `slots` into the `value_columns`. Without `ranking`, each row
    is a ranking, or one for each of its `parts`; without `item`, items are anonymous. `values` are
    ranks or scores, and NaN is a blank. With `gaps_unclear`, an item that a ranking lacks may be
    below it or unobserved; if it `is_closed`, such an item was not on offer. `skipped` has the
    rows that gave no entry, by the reason.
    """

    sheet: Sheet
    layout: str
    rows: Ints
    item: pd.Categorical | None
    values: Floats
    are_scores: bool = False
    gaps_unclear: bool = False
    ranking: pd.Categorical | None = None
    context: pd.Categorical | None = None
    value_columns: list[str] = field(default_factory=list)
    slots: Ints | None = None
    dyads: dict[str, Any] | None = None
    keeps_items: bool = False  # items that no entry has stay too
    is_closed: bool = False
    has_tails: bool = False  # a last group is those that were not picked, rather than a tie
    parts: Ints | None = None
    part_names: list[str] = field(default_factory=list)
    is_by_task: bool = False
    are_pairs: bool = False  # as in `LongTable`
    weights: Floats | None = None
    skipped: dict[str, Ints] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def rankings(self) -> pd.Categorical:
        """Each entry's ranking, once all have one."""
        assert self.ranking is not None
        return self.ranking

    @property
    def owner(self) -> pd.Categorical:
        """Each entry's context: its ranking, unless contexts have ids."""
        return self.rankings if self.context is None else self.context

    def place(self, entry: Any) -> str:
        """Name the cell that holds an entry's rank or score, or else its row."""
        slot = 0 if self.slots is None else self.slots[entry]
        return self.sheet.place(self.rows[entry], next(iter(self.value_columns[slot:]), None))

    def describe_repeat(self, options: Options, again: int, first: int) -> str:
        """Word the error for an entry whose dyad an earlier one has."""
        assert self.item is not None
        rows = self.rows[again], self.rows[first]
        return describe_repeat(self.sheet, self.item[again], *rows, options)

    def take(self, entries: Ints) -> "Entries":
        """Return some of the entries."""
        names = "rows", "item", "values", "ranking", "context", "slots", "parts", "weights"
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: array[entries] for name, array in arrays.items() if array is not None}
        dyads = self.dyads and {name: values[entries] for name, values in self.dyads.items()}
        return replace(self, dyads=dyads, **taken)


def with_declared_items(entries: Entries, names: list[str]) -> Entries:
    """Return the entries with exactly these items, in this order."""
    assert entries.item is not None
    known = as_ids(np.arange(len(names)), names, sort=False).categories
    found = features.join(entries.item, known, "the header", entries.sheet, entries.rows)
    item = pd.Categorical.from_codes(found[entries.item.codes], known)
    return replace(entries, item=item, keeps_items=True)
