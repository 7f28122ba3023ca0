"""Rankings in a model's terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyad._utils.typing import Floats, Ints
from dyadcore.arrays import RankingArrays
from dyadcore.design import common_dtype


@dataclass(frozen=True)
class Batch:
    """Rankings in a model's terms: only the features it uses, in the order it knows.

    `items` is a (K, c) table or, for a model of labels, each item's label: −1 if it is new.
    """

    arrays: RankingArrays
    contexts: Floats
    items: Floats | Ints

    @property
    def table(self) -> Any:
        """The item features, or None for labels."""
        return self.items if self.items.ndim == 2 else None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision to work in."""
        return common_dtype(self.contexts, self.table, self.arrays.features)

    @property
    def n_bytes(self) -> int:
        """About the memory that the arrays take."""
        tables = self.contexts, self.items, self.arrays.features, self.arrays.items
        return sum(own.size * own.dtype.itemsize for own in tables if own is not None)

    def take(self, rankings: Ints) -> Batch:
        """Return some rankings."""
        own = self.arrays.context is None
        return Batch(
            self.arrays.take(rankings),
            self.contexts[rankings] if own else self.contexts,
            self.items,
        )

    def between(self, start: int, stop: int) -> Batch:
        """Return consecutive rankings, as views."""
        contexts = self.contexts[start:stop] if self.arrays.context is None else self.contexts
        return Batch(self.arrays.between(start, stop), contexts, self.items)

    def narrowed(self, schema: Any) -> Batch:
        """Return the rankings without the kinds of features that a schema lacks."""
        arrays = self.arrays if schema.n_dyad_features else replace(self.arrays, features=None)
        if schema.n_contexts:
            return replace(self, arrays=arrays)
        arrays = replace(arrays, context=None, varying=False)
        return Batch(arrays, np.empty((len(arrays), 0), self.contexts.dtype), self.items)

    def context_rows(self, model: str) -> Floats:
        """Return one context for each ranking, for a model that cannot do without."""
        if self.arrays.varying or not self.contexts.shape[1]:
            problem = "it varies within a ranking" if self.arrays.varying else "there is none"
            raise ValueError(
                f"{model} needs one context with features for each ranking, but {problem}"
            )
        return self.contexts if self.arrays.context is None else self.contexts[self.arrays.context]

    def relabelled(self, n_labels: int) -> Batch:
        """Return the rankings with each item's index replaced by its label's."""
        if self.table is not None or np.array_equal(self.items, np.arange(n_labels)):
            return self
        arrays = self.arrays.chunk()
        arrays = replace(arrays, items=self.items[arrays.items].astype(np.int32), n_items=n_labels)
        return Batch(arrays, self.contexts, np.arange(n_labels))


def all_pairs(contexts: Floats, items: Any) -> Batch:
    """Return every item in every context, as empty top-k lists, which store nothing."""
    offsets, none = np.zeros(contexts.shape[0] + 1, np.int64), np.empty(0, np.int32)
    return Batch(RankingArrays(offsets, none, items.shape[0], open_tail=True), contexts, items)
