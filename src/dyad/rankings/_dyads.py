"""Rankings in a model's terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyadcore.design import common_dtype
from dyadcore.lists import Floats, Ints, Lists


@dataclass(frozen=True)
class Dyads:
    """Rankings in a model's terms: only the features it uses, in the order it knows.

    `items` is a (K, c) table or, for a model of labels, each item's label: −1 if it is new.
    """

    lists: Lists
    contexts: Floats
    items: Floats | Ints

    @property
    def table(self) -> Any:
        """The item features, or None for labels."""
        return self.items if self.items.ndim == 2 else None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision to work in."""
        return common_dtype(self.contexts, self.table, self.lists.features)

    @property
    def n_bytes(self) -> int:
        """About the memory that the arrays take."""
        tables = self.contexts, self.items, self.lists.features, self.lists.items
        return sum(own.size * own.dtype.itemsize for own in tables if own is not None)

    def take(self, rankings: Ints) -> Dyads:
        """Return some rankings."""
        own = self.lists.context is None
        return Dyads(
            self.lists.take(rankings), self.contexts[rankings] if own else self.contexts, self.items
        )

    def between(self, start: int, stop: int) -> Dyads:
        """Return consecutive rankings, as views."""
        contexts = self.contexts[start:stop] if self.lists.context is None else self.contexts
        return Dyads(self.lists.between(start, stop), contexts, self.items)

    def narrowed(self, schema: Any) -> Dyads:
        """Return the rankings without the kinds of features that a schema lacks."""
        lists = self.lists if schema.n_dyad_features else replace(self.lists, features=None)
        if schema.n_contexts:
            return replace(self, lists=lists)
        lists = replace(lists, context=None, varying=False)
        return Dyads(lists, np.empty((len(lists), 0), self.contexts.dtype), self.items)

    def context_rows(self, model: str) -> Floats:
        """Return one context for each ranking, for a model that cannot do without."""
        if self.lists.varying or not self.contexts.shape[1]:
            problem = "it varies within a ranking" if self.lists.varying else "there is none"
            raise ValueError(
                f"{model} needs one context with features for each ranking, but {problem}"
            )
        return self.contexts if self.lists.context is None else self.contexts[self.lists.context]

    def relabelled(self, n_labels: int) -> Dyads:
        """Return the rankings with each item's index replaced by its label's."""
        if self.table is not None or np.array_equal(self.items, np.arange(n_labels)):
            return self
        lists = self.lists.chunk()
        lists = replace(lists, items=self.items[lists.items].astype(np.int32), n_items=n_labels)
        return Dyads(lists, self.contexts, np.arange(n_labels))


def all_pairs(contexts: Floats, items: Any) -> Dyads:
    """Return every item in every context, as empty top-k lists, which store nothing."""
    offsets, none = np.zeros(contexts.shape[0] + 1, np.int64), np.empty(0, np.int32)
    return Dyads(Lists(offsets, none, items.shape[0], open_tail=True), contexts, items)
