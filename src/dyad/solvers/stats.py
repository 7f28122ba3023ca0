"""What a first pass over the training data finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dyad._utils.typing import Flags, Floats, Ints
from dyad.likelihood.base import Likelihood
from dyad.rankings.algebra import item_weights
from dyad.rankings.batch import Batch
from dyad.rankings.moments import DenseSums, FeatureMoments
from dyadcore.drivers import compared_groups, merged_groups


@dataclass(frozen=True)
class DataStats:
    """Counts and moments, which add up over parts. Only informative rankings have weight."""

    n_rankings: int
    n_informative: int
    n_entries: int
    n_stored: int
    weight: float
    open_tail: bool
    varying: bool
    dtype: np.dtype[Any]
    sparse: Flags  # the contexts, and the items
    moments: FeatureMoments
    # For labels: each one's weight, and the first label of those that it is compared with.
    label_weights: Floats
    label_groups: Ints

    @classmethod
    def of(
        cls,
        batch: Batch,
        likelihood: Likelihood,
        labels: bool,
        n_threads: int,
        sums: DenseSums | None = None,
    ) -> DataStats:
        """Measure one part; `sums` adds up its dense tables in another way."""
        arrays, weights_of = batch.arrays, likelihood.effective_weights
        weights = weights_of(arrays)
        by_item: Floats = np.empty(0)
        if labels or batch.table is not None:
            by_item = item_weights(arrays, weights_of, n_threads)
        return cls(
            len(arrays),
            int(np.count_nonzero(weights)),
            arrays.n_entries,
            len(arrays.items),
            float(weights.sum()),
            arrays.open_tail,
            arrays.varying,
            batch.dtype,
            np.array([issparse(batch.contexts), issparse(batch.table)]),
            FeatureMoments.of(batch, weights, by_item, n_threads, sums),
            by_item if labels else np.empty(0),
            compared_groups(arrays, weights_of) if labels else np.empty(0, np.int32),
        )

    def __add__(self, other: DataStats) -> DataStats:
        return DataStats(
            self.n_rankings + other.n_rankings,
            self.n_informative + other.n_informative,
            self.n_entries + other.n_entries,
            self.n_stored + other.n_stored,
            self.weight + other.weight,
            self.open_tail and other.open_tail,
            self.varying or other.varying,
            np.result_type(self.dtype, other.dtype),
            self.sparse | other.sparse,
            self.moments + other.moments,
            self.label_weights + other.label_weights,
            merged_groups(self.label_groups, other.label_groups),
        )
