"""Rankings with their distinct contexts, as the low-rank kernel takes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dyad._utils.typing import Floats, Ints
from dyad.likelihood.base import Likelihood
from dyad.rankings.batch import Batch
from dyadcore.arrays import RankingArrays


@dataclass(frozen=True, eq=False)
class Piece:
    """Rankings, and a row for each context that they have.

    `rows` gives each ranking's row or, if the context varies, each entry's. A row has its
    `features` and, unless contexts have none, its id in `ids`.
    """

    arrays: RankingArrays
    rows: Ints
    features: Floats
    ids: pd.Index | None

    @classmethod
    def of(cls, batch: Batch) -> Piece:
        """Find the contexts of a batch."""
        arrays, ids, features = batch.arrays, batch.ids, batch.contexts
        shared, varying = arrays.context, arrays.varying
        if shared is None and ids is not None and ids.rows is not None:
            # A model without context features has no `context`, but the ids still tell.
            shared, varying = ids.rows, ids.starts is not None
            if ids.starts is not None:
                shared = shared[arrays.spread(ids.starts) + arrays.positions()]
        names = None if ids is None else ids.names
        arrays = replace(arrays, context=None, varying=varying)
        if shared is None:
            return cls(arrays, np.arange(len(arrays), dtype=np.int32), features, names)
        is_used = np.bincount(shared) > 0
        used, rows = np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[shared]
        if not features.shape[1]:
            features = np.empty((len(used), 0))
        elif len(used) < features.shape[0]:
            features = features[used]
        if ids is not None:
            names = pd.Index(used) if names is None else names[used]
        return cls(arrays, rows, features, names)

    @property
    def n_rows(self) -> int:
        """The number of contexts."""
        return self.features.shape[0]

    @property
    def has_sets(self) -> bool:
        """Whether these may be interactions: tied items above an open tail."""
        return self.arrays.open_tail and self.arrays.tied is not None

    def discounted(self, exponent: float, typical: float) -> Piece:
        """Return the piece with each set's weight times (its size / a typical one) ** −exponent."""
        if not (self.arrays.open_tail and exponent):
            return self
        factors = (np.maximum(self.arrays.lengths, 1) / typical) ** -exponent
        weights = factors if self.arrays.weights is None else factors * self.arrays.weights
        return replace(self, arrays=replace(self.arrays, weights=weights))

    def counts(self, likelihood: Likelihood) -> tuple[Floats, Floats]:
        """Return the NLL's curvature in the utilities, summed for each row and for each item.

        It is that at equal utilities. Above an open tail, an entry counts its ranking's weight.
        """
        arrays = self.arrays.stored()
        by_row, by_item = np.zeros(self.n_rows), np.zeros(arrays.n_items)
        for span in arrays.spans(max(1 << 20, self.n_rows, arrays.n_items)):
            chunk = arrays.chunk(span)
            if self.arrays.open_tail:
                curvature = chunk.spread(likelihood.effective_weights(self.arrays.between(*span)))
            else:
                curvature = likelihood.hessian_diagonal(chunk, np.zeros(len(chunk.items)))
            if arrays.varying:
                by_row += np.bincount(self.rows[arrays.entry_span(span)], curvature, self.n_rows)
            else:
                sums = chunk.reduce(np.add, curvature)
                by_row += np.bincount(self.rows[slice(*span)], sums, self.n_rows)
            by_item += np.bincount(chunk.items, curvature, arrays.n_items)
        return by_row, by_item


def typical_size(pieces: Sequence[Piece], exponent: float) -> float:
    """Return the size for `Piece.discounted` under which the entries keep their total weight."""
    plain = discounted = 0.0
    for arrays in (piece.arrays for piece in pieces if piece.arrays.open_tail):
        sizes = arrays.lengths[arrays.lengths > 0]
        weights = 1.0 if arrays.weights is None else arrays.weights[arrays.lengths > 0]
        plain += float(np.sum(weights * sizes))
        discounted += float(np.sum(weights * sizes ** (1.0 - exponent)))
    return (plain / discounted) ** (1 / exponent) if exponent and discounted else 1.0


def number_ids(pieces: Sequence[Piece]) -> tuple[pd.Index, list[Ints]]:
    """Return the distinct ids, and the numbers of each piece's. Without ids, positions serve."""
    cuts = np.cumsum([piece.n_rows for piece in pieces])
    named = [piece.ids for piece in pieces if piece.ids is not None]
    if not named:
        return pd.RangeIndex(cuts[-1]), np.split(np.arange(cuts[-1]), cuts[:-1])
    if len(named) < len(pieces):
        raise ValueError("the contexts of some shards have ids, and those of others have none")
    every = named[0].append(named[1:])
    codes, distinct = every.factorize(use_na_sentinel=False)
    return distinct.set_names(every.names), np.split(codes, cuts[:-1])
