"""Rankings in a model's terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dyad._utils.frames import index_of
from dyad._utils.typing import Floats, Ints
from dyad.rankings.alignment import RowIds
from dyad.rankings.container import Rankings
from dyad.rankings.merging import merged_votes
from dyadcore.arrays import RankingArrays
from dyadcore.design import common_dtype


@dataclass(frozen=True, eq=False)
class ContextIds:
    """The id of each ranking's context, kept as views of the rankings' arrays until it is needed.

    Ranking i has the id ``names[rows[starts[i]]]``, and a step that is None is left out.
    """

    names: pd.Index | None
    rows: Ints | None = None
    starts: Ints | None = None

    @classmethod
    def of(cls, rankings: Rankings) -> ContextIds | None:
        """Return the ids of shared contexts, or else the names of the rankings or of X's rows."""
        arrays, names = rankings._arrays, rankings.names
        if arrays.context is not None:
            starts = arrays.offsets[:-1] if arrays.varying else None
            return cls(rankings._context_names, arrays.context, starts)
        index = None if rankings._contexts is None else rankings._contexts.index
        return cls.from_index(names) or cls.from_index(index)

    @classmethod
    def from_index(cls, index: pd.Index | None) -> ContextIds | None:
        """Return an index as ids. A default one names nothing: it starts again in every frame."""
        is_default = isinstance(index, pd.RangeIndex) and index.name is None
        return None if index is None or is_default else cls(index)

    def take(self, rankings: Ints | slice) -> ContextIds:
        """Return the ids of some rankings."""
        if self.starts is not None:
            return replace(self, starts=self.starts[rankings])
        if self.rows is not None:
            return replace(self, rows=self.rows[rankings])
        assert self.names is not None
        return replace(self, names=self.names[rankings])

    def to_index(self) -> pd.Index:
        """Return one id for each ranking, whose context does not vary."""
        if self.rows is None:
            assert self.names is not None
            return self.names
        return pd.Index(self.rows) if self.names is None else self.names[self.rows]

    def to_array(self) -> NDArray[Any]:
        """Return one id for each ranking."""
        rows = self.rows
        if rows is None:
            return np.asarray(self.names)
        if self.starts is not None:
            # An empty ranking has no first entry, and takes a neighbour's context.
            if not len(rows):
                return np.zeros(len(self.starts), np.int64)
            rows = rows.take(self.starts, mode="clip")
        return np.asarray(rows if self.names is None else self.names[rows])


def contexts_of(X: Any) -> pd.Index | None:
    """Return the id of each row of a prediction, if they have any."""
    ids = (
        ContextIds.of(X._checked())
        if isinstance(X, Rankings)
        else ContextIds.from_index(index_of(X))
    )
    return None if ids is None else ids.to_index()


@dataclass(frozen=True, eq=False)
class LabelledItems:
    """A table of items with each one's label, −1 if it is new. It is sliced as the table is."""

    features: Any
    labels: Ints
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        """The table's."""
        return self.features.shape

    def __getitem__(self, rows: Any) -> LabelledItems:
        return LabelledItems(self.features[rows], self.labels[rows])


def features_of(items: Any) -> Any:
    """Return the features of a batch's items, or None if they have none."""
    table = items.features if isinstance(items, LabelledItems) else items
    return table if table.ndim == 2 and table.shape[1] else None


def labels_of(items: Any) -> Any:
    """Return the labels of a batch's items, or None if they are known by features alone."""
    labels = items.labels if isinstance(items, LabelledItems) else items
    return labels if labels.ndim == 1 else None


@dataclass(frozen=True)
class Batch:
    """Rankings in a model's terms: only the features it uses, in the order it knows.

    `items` is a (K, c) table or, for a model of labels, each item's label: −1 if it is new.
    For a model that `uses_ids`, it is both. Where a formula made the features, `source` has the
    contexts and items that it made them from. Only a batch of whole `Rankings` has their `rows`.
    """

    arrays: RankingArrays
    contexts: Floats
    items: Any
    ids: ContextIds | None = None
    source: Batch | None = None
    rows: RowIds | None = None

    @property
    def table(self) -> Any:
        """The item features, or None for labels."""
        return features_of(self.items)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision to work in."""
        return common_dtype(self.contexts, self.table, self.arrays.features)

    @property
    def n_bytes(self) -> int:
        """About the memory that the arrays take."""
        tables = self.contexts, self.table, self.arrays.features, self.arrays.items
        size = sum(table.size * table.dtype.itemsize for table in tables if table is not None)
        return size if self.source is None else size + self.source.n_bytes

    @cached_property
    def merged(self) -> Batch | None:
        """Equal votes as one each, if there are many and no feature tells them apart."""
        arrays = None if self.contexts.shape[1] else merged_votes(self.arrays)
        if arrays is None:
            return None
        return Batch(arrays, np.empty((len(arrays), 0), self.contexts.dtype), self.items)

    def context_ids(self) -> NDArray[Any] | None:
        """Return the id of each ranking's context, which is the same in every shard.

        It is None if every ranking has a context to itself that has no name. Where the context
        varies within a ranking, it is that of the first entry.
        """
        return None if self.ids is None else self.ids.to_array()

    def take(self, rankings: Ints) -> Batch:
        """Return some rankings."""
        return self._select(self.arrays.take(rankings), rankings)

    def between(self, start: int, stop: int) -> Batch:
        """Return consecutive rankings, as views."""
        return self._select(self.arrays.between(start, stop), slice(start, stop))

    def _select(self, arrays: RankingArrays, rankings: Ints | slice) -> Batch:
        contexts = self.contexts[rankings] if arrays.context is None else self.contexts
        ids = None if self.ids is None else self.ids.take(rankings)
        return Batch(arrays, contexts, self.items, ids)

    def narrowed(self, schema: Any) -> Batch:
        """Return the rankings without the kinds of features that a schema lacks."""
        arrays = self.arrays if schema.n_dyad_features else replace(self.arrays, features=None)
        if schema.n_contexts:
            return replace(self, arrays=arrays)
        arrays = replace(arrays, context=None, varying=False)
        return Batch(arrays, np.empty((len(arrays), 0), self.contexts.dtype), self.items, self.ids)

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
        return Batch(arrays, self.contexts, np.arange(n_labels), self.ids)


def all_pairs(contexts: Floats, items: Any) -> Batch:
    """Return every item in every context, as empty top-k lists, which store nothing."""
    offsets, none = np.zeros(contexts.shape[0] + 1, np.int64), np.empty(0, np.int32)
    return Batch(RankingArrays(offsets, none, items.shape[0], open_tail=True), contexts, items)
