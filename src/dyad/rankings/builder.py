"""The steps that every way into `Rankings` shares: joining tables, and sorting entries."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas
from dyad._utils.typing import Floats, Ints
from dyad.rankings.algebra import sorted_by
from dyad.rankings.alignment import align_rows
from dyad.rankings.checks import check_row_count
from dyad.rankings.encoding import NO_ENCODINGS, Encodings
from dyad.rankings.tables import (
    Table,
    count_axes,
    read_side,
    read_table,
    read_weights,
)
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import count_threads


@dataclass(eq=False)
class Builder:
    """Rankings under construction. Each field becomes a private attribute of `Rankings`."""

    arrays: RankingArrays
    contexts: Table | None = None
    items: Table | None = None
    names: pd.Index | None = None
    item_names: pd.Index | None = None
    context_names: pd.Index | None = None
    feature_names: pd.Index | None = None
    lower_is_better: bool = False
    calibrated: bool = False
    anonymous: bool = False
    encodings: Encodings = NO_ENCODINGS
    layout: str | None = None
    source_rows: Ints | None = None
    times: Floats | None = None

    def attach(self, contexts: Any = None, weights: Any = None, dyad_features: Any = None) -> Self:
        """Add weights, per-entry dyad features, and contexts if there is one for each ranking."""
        n = len(self.arrays)
        if contexts is not None and self.arrays.context is None:
            table = read_side(contexts, "contexts")
            table = align_rows(table, self.names, "the context table", by_id=True)
            check_row_count(len(table), n, "contexts")
            self.contexts = table
            if self.names is None:
                weights = align_rows(weights, table.ids, "weights")
        weights = align_rows(weights, self.names, "weights", by_id=True)
        self.arrays = replace(self.arrays, weights=read_weights(weights, n, self.names, "weights"))
        if dyad_features is not None:
            self.set_dyad_features(self._read_dyad_features(as_pandas(dyad_features)))
        return self

    def _read_dyad_features(self, given: Any) -> Table:
        if self.arrays.open_tail:
            raise ValueError(
                "with unranked='below' the unlisted items need dyad features too; list them as a "
                "last tie group, or use from_ranks with features of shape (rankings, items, d)"
            )
        if count_axes(given) == 3:
            cube = np.asarray(given)
            if len(cube) != len(self.arrays) or np.any(self.arrays.lengths != cube.shape[1]):
                raise ValueError(
                    f"dyad_features has shape {cube.shape}, which is not (rankings, their common "
                    "length, features); for ragged rankings pass one row for each entry"
                )
            given = cube.reshape(-1, cube.shape[2])
        table = read_table(given, "dyad_features")
        if len(table) != self.arrays.n_entries:
            raise ValueError(
                f"dyad_features has {len(table)} rows, but the rankings have "
                f"{self.arrays.n_entries} entries; it needs one row for each"
            )
        return table

    def set_dyad_features(self, table: Table) -> None:
        """Keep a dense table that has a row for each entry."""
        self.arrays, self.feature_names = replace(self.arrays, features=table.values), table.columns

    def set_entry_contexts(self, rows: Ints) -> None:
        """Store each entry's context, or only each ranking's if it never varies within one."""
        first = self.arrays.reduce(np.minimum, rows)
        if len(rows) and np.array_equal(first, self.arrays.reduce(np.maximum, rows)):
            self.arrays = replace(self.arrays, context=first, varying=False)
        else:
            self.arrays = replace(self.arrays, context=rows, varying=True)

    def sort(self, values: Any, *, are_scores: bool) -> Self:
        """Sort each ranking by its entries' ranks or scores; blanks come last, tied."""
        values = values.astype(np.float64, copy=False)
        sign = -1.0 if are_scores and not self.lower_is_better else 1.0

        def key(part: Floats) -> Floats:
            if np.isfinite(part).all():
                return sign * part
            # Blanks must follow even an infinitely bad score.
            return np.nan_to_num(sign * part, nan=np.inf, neginf=-np.inf)

        arrays = replace(self.arrays, scores=values if are_scores else None)
        self.arrays = sorted_by(arrays, values, key, count_threads(None))
        return self

    def tie_pairs(self, values: Floats, *, are_scores: bool) -> None:
        """Do what `sort` does, for pairs that have the better entry first already."""
        tied = np.zeros(len(values), np.uint8)
        np.equal(values[::2], values[1::2], out=tied[1::2].view(bool))
        scores = values.astype(np.float64, copy=False) if are_scores else None
        self.arrays = replace(self.arrays, tied=tied if tied.any() else None, scores=scores)
