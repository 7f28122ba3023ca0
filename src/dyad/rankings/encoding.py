"""Turning categories and missing values into numbers, in a way that a model can repeat."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.memory import require_memory
from dyad._utils.messages import IdentifiabilityWarning, as_text, show, show_some, warn
from dyad._utils.typing import Floats
from dyad.persistence.registry import record
from dyad.rankings.tables import Table, read_features, read_numbers, read_table

MISSING = "(missing)"


@record("Column")
@dataclass(frozen=True)
class Column:
    """One column as its user knows it: a number or, with `levels`, a category.

    `fill` replaces a missing number; None refuses a missing value. A column that had missing
    values is `flagged`, and gets an indicator of them.
    """

    name: str
    levels: tuple[str, ...] | None = None
    fill: float | None = None
    flagged: bool = False

    @classmethod
    def of(cls, name: str, values: pd.Series, impute: bool) -> Column:
        """Describe a column of floats or of pandas categories."""
        known = values.dropna()
        flagged = len(known) < len(values)
        if isinstance(values.dtype, pd.CategoricalDtype):
            levels = tuple(map(as_text, known.cat.remove_unused_categories().cat.categories))
            return cls(name, levels, 0.0 if impute else None, flagged)
        mean = float(known.mean()) if len(known) else 0.0
        return cls(name, None, mean if impute else None, flagged)

    @property
    def names(self) -> list[str]:
        """The names of the numeric columns that it becomes."""
        own = [self.name] if self.levels is None else [f"{self.name}={v}" for v in self.levels]
        return own + [f"{self.name}={MISSING}"] * self.flagged

    def encode(self, values: pd.Series, what: str) -> Floats:
        """Return the numeric columns. A level that is new counts as the mean of the known ones."""
        missing = values.isna().to_numpy()
        if self.fill is None and missing.any():
            raise ValueError(
                f"{what}: row {show(values.index[missing][0])}, column {self.name!r} is missing; "
                "fill it in, or train on data that were read with missing='impute'"
            )
        if self.levels is None:
            block = read_numbers(values.to_frame(), what).values
            block = np.where(missing[:, None], self.fill or 0.0, block)
        else:
            codes, found = pd.factorize(values)
            places = pd.Index(self.levels).get_indexer([as_text(level) for level in found])
            if (new := places < 0).any():
                warn(
                    f"{what}: column {self.name!r} has levels that are new, and count as the mean "
                    f"of the known ones: {show_some(np.asarray(found)[new])}",
                    IdentifiabilityWarning,
                )
            places = np.append(places, -1)[codes]
            block = (places[:, None] == np.arange(len(self.levels))).astype(np.float64)
            block[(places < 0) & ~(missing & self.flagged)] = 1 / max(1, len(self.levels))
        return np.column_stack([block, missing]) if self.flagged else block

    def decode(self, block: Floats) -> Any:
        """Return the values that `encode` was given."""
        missing = block[:, -1] > 0 if self.flagged else np.zeros(len(block), bool)
        if self.levels is None:
            return np.where(missing, np.nan, block[:, 0])
        return pd.Categorical.from_codes(np.where(missing, -1, block.argmax(axis=1)), self.levels)


@record("Encoding")
@dataclass(frozen=True)
class Encoding:
    """How a table became numbers. With `sparse`, a column that it lacks is all zeros."""

    columns: tuple[Column, ...]
    sparse: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame, *, impute: bool) -> Encoding:
        """Describe a table of floats and pandas categories."""
        return cls(tuple(Column.of(name, values, impute) for name, values in frame.items()))

    @property
    def names(self) -> pd.Index:
        """The names of the numeric columns."""
        return pd.Index([name for column in self.columns for name in column.names])

    def references(self) -> list[str]:
        """Return the numeric columns of each category's first level."""
        return [column.names[0] for column in self.columns if column.levels]

    def encode(self, frame: pd.DataFrame, what: str) -> Table:
        """Return a table of the frame's columns, which are matched by name."""
        if lacking := [column.name for column in self.columns if column.name not in frame]:
            raise ValueError(f"{what} lacks columns that the model needs: {show_some(lacking)}")
        names = self.names
        require_memory(16.0 * len(frame) * len(names), f"encoding {what}", "use fewer categories")
        values = np.hstack([column.encode(frame[column.name], what) for column in self.columns])
        return read_table(pd.DataFrame(values, frame.index, names, copy=False), what)

    def decode(self, table: Table) -> pd.DataFrame:
        """Return the frame that `encode` was given."""
        cuts = np.cumsum([len(column.names) for column in self.columns])[:-1]
        blocks = zip(self.columns, np.split(table.values, cuts, axis=1), strict=True)
        return pd.DataFrame({own.name: own.decode(block) for own, block in blocks}, table.index)

    def read(self, given: Any, own: Encoding | None, what: str) -> Table:
        """Return a table in this encoding, from a data frame or from a table in its `own`."""
        if own is not None and own != self:
            given = own.decode(given)
            if own.sparse:
                given = given.reindex(columns=[c.name for c in self.columns], fill_value=0.0)
            return self.encode(given, what)
        if own is not None:
            return given
        columns = getattr(given, "columns", None)
        if columns is not None and all(column.name in columns for column in self.columns):
            if isinstance(given, Table):
                given = pd.DataFrame(given.values, given.index, columns)
            if isinstance(given, pd.DataFrame) and (
                set(columns) != set(self.names) or given.isna().any(axis=None)
            ):
                return self.encode(given, what)
        return read_features(given, what)


@record("Encodings")
@dataclass(frozen=True)
class Encodings:
    """The encoding of each kind of features, where it has one."""

    contexts: Encoding | None = None
    items: Encoding | None = None
    dyads: Encoding | None = None


NO_ENCODINGS = Encodings()


def read_encoded(given: Any, wanted: Encoding | None, what: str) -> Table:
    """Return a user's table, in the `wanted` encoding if there is one."""
    return read_features(given, what) if wanted is None else wanted.read(given, None, what)


def merged(parts: list[tuple[Encoding | None, int]], what: Any) -> Encoding | None:
    """Return the encoding of a table, given those of its pieces and their numbers of rows."""
    known = [own for own, _ in parts if own is not None]
    if not known:
        return None
    columns = []
    for versions in zip(*(own.columns for own in known), strict=True):
        first, levelled = versions[0], [own.levels for own in versions if own.levels is not None]
        # A piece in which a category is always blank has read it as a number.
        if levelled and any(own.levels is None and not own.flagged for own in versions):
            raise ValueError(
                f"{what}: column {first.name!r} holds only numbers in some parts and text in "
                "others; if it is a category, name it in categorical="
            )
        fill = first.fill
        if fill is not None:
            fill = float(
                np.average([own.fill or 0.0 for own in versions], weights=[n for _, n in parts])
            )
        levels = tuple(sorted({level for own in levelled for level in own})) if levelled else None
        if levels is not None and all(level.isdecimal() for level in levels):
            levels = tuple(sorted(levels, key=int))
        columns.append(Column(first.name, levels, fill, any(own.flagged for own in versions)))
    return Encoding(tuple(columns))
