"""Turning categories and missing values into numbers, in a way that a model can repeat."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.dates import holds_dates, in_days
from dyad._utils.frames import as_pandas, expand_lists, index_of
from dyad._utils.memory import dense, require_memory
from dyad._utils.messages import (
    IdentifiabilityWarning,
    as_text,
    refusal,
    show,
    show_some,
    warn,
)
from dyad._utils.typing import Flags
from dyad.persistence.registry import record
from dyad.rankings.ids import explicit_names
from dyad.rankings.tables import Table, read_features, read_numbers, read_side

MISSING = "(missing)"
# A table is stored sparse if it has more cells than this, and at most this share of them is filled.
MOST_DENSE_CELLS, SPARSE_SHARE = 1 << 22, 0.1
_FEWER = "use fewer categories"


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
        names = [self.name] if self.levels is None else [f"{self.name}={v}" for v in self.levels]
        return [*names, f"{self.name}={MISSING}"] if self.flagged else names

    def encode(self, values: pd.Series, what: str) -> Iterator[Any]:
        """Yield the numeric columns in blocks; those of a category's levels are sparse."""
        missing = values.isna().to_numpy()
        if self.fill is None and missing.any():
            raise refusal(
                f"{what}: row {show(values.index[missing][0])}, column {self.name!r} is missing; ",
                "fill it in, or train on data that were read with {missing='impute'}",
            )
        if self.levels is None:
            values = pd.Series(in_days(values), values.index) if holds_dates(values) else values
            numbers = read_numbers(values.to_frame(self.name), what).values
            yield np.where(missing[:, None], self.fill or 0.0, numbers)
        else:
            yield self._one_hot(self.levels, values, missing, what)
        if self.flagged:
            yield missing[:, None]

    def _one_hot(self, levels: tuple[str, ...], values: Any, missing: Flags, what: str) -> Any:
        """Return an indicator of each level. A new level counts as the mean of the known ones."""
        codes, found = pd.factorize(values)
        places = pd.Index(levels).get_indexer([as_text(level) for level in found])
        if (places < 0).any():
            warn(
                f"{what}: column {self.name!r} has levels that are new, and count as the mean "
                f"of the known ones: {show_some(np.asarray(found)[places < 0])}",
                IdentifiabilityWarning,
            )
        places, n_levels = np.append(places, -1)[codes], len(levels)
        known = np.flatnonzero(places >= 0)
        unknown = np.flatnonzero((places < 0) & ~(missing & self.flagged))
        require_memory(40.0 * len(unknown) * n_levels, f"encoding {what}", _FEWER)
        rows = np.concatenate([known, np.repeat(unknown, n_levels)], dtype=np.int32)
        every_level = np.tile(np.arange(n_levels), len(unknown))
        columns = np.concatenate([places[known], every_level], dtype=np.int32)
        shares = np.repeat([1.0, 1 / max(1, n_levels)], [len(known), len(every_level)])
        return sparse.coo_array((shares, (rows, columns)), shape=(len(values), n_levels))

    def decode(self, block: Any) -> Any:
        """Return the values that `encode` was given, from a dense or CSR table of its columns."""
        missing = dense(block[:, -1:])[:, 0] > 0 if self.flagged else False
        if self.levels is None:
            return np.where(missing, np.nan, dense(block[:, :1])[:, 0])
        if sparse.issparse(block):  # a row's first stored cell is its largest
            codes = np.append(block.indices, 0)[block.indptr[:-1]]
        else:
            codes = block.argmax(axis=1)
        return pd.Categorical.from_codes(np.where(missing, -1, codes), self.levels)


@record("Encoding", sparse="absent_is_zero")
@dataclass(frozen=True)
class Encoding:
    """How a table became numbers. With `absent_is_zero`, a column that it lacks is all zeros."""

    columns: tuple[Column, ...]
    absent_is_zero: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame, *, impute: bool) -> Encoding:
        """Describe a table of floats and pandas categories."""
        return cls(tuple(Column.of(name, values, impute) for name, values in frame.items()))

    @property
    def names(self) -> pd.Index:
        """The names of the numeric columns."""
        return pd.Index([name for column in self.columns for name in column.names])

    def count_known(self, table: Table) -> list[int]:
        """Return how many cells of each column were not missing, given the encoded table."""
        ends = np.cumsum([len(column.names) for column in self.columns])
        return [
            len(table) - (int(table.values[:, [end - 1]].sum()) if column.flagged else 0)
            for column, end in zip(self.columns, ends, strict=True)
        ]

    def references(self) -> list[str]:
        """Return the numeric columns of each category's first level."""
        return [column.names[0] for column in self.columns if column.levels]

    def encode(self, frame: pd.DataFrame, what: str, *, keep_dense: bool = False) -> Table:
        """Return a table of the frame's columns, which are matched by name.

        A large table that is mostly indicators of levels is CSR, unless it must `keep_dense`.
        """
        lacking = [column.name for column in self.columns if column.name not in frame]
        if lacking:
            raise ValueError(f"{what} lacks columns that the model needs: {show_some(lacking)}")
        names = self.names
        blocks = (block for c in self.columns for block in c.encode(frame[c.name], what))
        is_large = len(frame) * len(names) > MOST_DENSE_CELLS
        if is_large and len(self.columns) <= SPARSE_SHARE * len(names) and not keep_dense:
            values = sparse.hstack(list(map(sparse.csr_array, blocks)), "csr", np.float64)
        else:
            require_memory(8.0 * len(frame) * len(names), f"encoding {what}", _FEWER)
            single = all(c.levels is None and frame[c.name].dtype == "f4" for c in self.columns)
            values = np.zeros((len(frame), len(names)), np.float32 if single else np.float64)
            start = 0
            for block in blocks:
                if sparse.issparse(block):
                    values[block.row, start + block.col] = block.data
                else:
                    values[:, start : start + 1] = block
                start += block.shape[1]
        is_frame = index_of(frame) is not None
        return read_features(Table(values, names, explicit_names(frame.index), is_frame), what)

    def decode(self, table: Table) -> pd.DataFrame:
        """Return the frame that `encode` was given."""
        cuts = np.cumsum([0, *(len(column.names) for column in self.columns)])
        spans = zip(self.columns, cuts, cuts[1:], strict=False)
        columns = {c.name: c.decode(table.values[:, start:stop]) for c, start, stop in spans}
        return pd.DataFrame(columns, table.index)

    def read(
        self, given: Any, current: Encoding | None, what: str, *, keep_dense: bool = False
    ) -> Table:
        """Return a table in this encoding, from a data frame or from a table in a `current` one."""
        if current == self:
            return given
        if current is not None:
            given = current.decode(given)
            if current.absent_is_zero:
                given = given.reindex(columns=[c.name for c in self.columns], fill_value=0.0)
            return self.encode(given, what, keep_dense=keep_dense)
        given = expand_lists(as_pandas(given), what, [column.name for column in self.columns])
        columns = getattr(given, "columns", None)
        if columns is not None and all(column.name in columns for column in self.columns):
            if isinstance(given, Table):
                given = pd.DataFrame(dense(given.values, what), given.index, columns)
            if isinstance(given, pd.DataFrame) and (
                set(columns) != set(self.names)
                or given.isna().any(axis=None)
                or any(holds_dates(values) for _, values in given.items())
            ):
                return self.encode(given, what, keep_dense=keep_dense)
        elif isinstance(given, pd.DataFrame):
            # Text would be refused as no number, though the fault is the column that is lacking.
            has_text = any(dtype.kind == "O" for dtype in given.dtypes)
            if has_text and not self.names.isin(given.columns).all():
                return self.encode(given, what)
        return read_features(given, what)


@record("Encodings")
@dataclass(frozen=True)
class Encodings:
    """The encoding of each side's features, where it has one. A side's name selects it."""

    contexts: Encoding | None = None
    items: Encoding | None = None
    dyads: Encoding | None = None

    def __getitem__(self, side: str) -> Encoding | None:
        return getattr(self, side)


NO_ENCODINGS = Encodings()


def read_encoded(given: Any, wanted: Encoding | None, what: str) -> Table:
    """Return a user's table, in the `wanted` encoding if there is one."""
    return read_side(given, what) if wanted is None else wanted.read(given, None, what)


def merged(parts: list[tuple[Encoding, list[int]]], what: Any) -> Encoding | None:
    """Return the encoding of a table, given those of its pieces and their `count_known`."""
    if not parts:
        return None
    columns, counts = [], np.array([known for _, known in parts]).T
    for j, versions in enumerate(zip(*(encoding.columns for encoding, _ in parts), strict=True)):
        first, levelled = versions[0], [c.levels for c in versions if c.levels is not None]
        # A piece in which a category is always blank has read it as a number.
        if levelled and any(c.levels is None and not c.flagged for c in versions):
            raise refusal(
                f"{what}: column {first.name!r} holds only numbers in some parts and text in "
                "others; ",
                "if it is a category, name it in {categorical=}",
            )
        fill = first.fill
        if fill is not None:
            fills = [column.fill or 0.0 for column in versions]
            fill = float(counts[j] @ fills / max(1, counts[j].sum()))
        levels = tuple(sorted({level for some in levelled for level in some})) if levelled else None
        if levels is not None and all(level.isdecimal() for level in levels):
            levels = tuple(sorted(levels, key=int))
        columns.append(Column(first.name, levels, fill, any(c.flagged for c in versions)))
    return Encoding(tuple(columns))
