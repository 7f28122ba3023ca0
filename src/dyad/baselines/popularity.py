"""Popularity: the same items for every user."""

from typing import Any, ClassVar

import numpy as np

from dyad._utils.memory import require_memory
from dyad._utils.typing import Floats, Ints
from dyad.models.base import Ranker
from dyad.rankings.algebra import effective_weights, entry_ranks
from dyad.rankings.batch import Batch
from dyad.rankings.schema import Schema, by_label
from dyadcore.arrays import Ragged


class Popularity(Ranker, wire_name="Popularity"):
    """Rank the items by how often they come first in training, alone or tied, in any context.

    For interactions, that is each item's number of users. An unseen item has a count of 0.

    Attributes
    ----------
    counts_ : (K,) array
        The weighted counts, which are the utilities.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `dyad.BilinPL`.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.baselines import Popularity
    >>> clicks = Rankings.from_interactions([[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1]])
    >>> Popularity().fit(clicks).top_k(clicks, 1, exclude=clicks)[0].ravel().tolist()
    [2, 2, 0, 1]
    """

    _uses = frozenset({"labels"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    def _fit(self, batch: Batch, schema: Schema) -> None:
        arrays, counts = batch.arrays, np.zeros(schema.n_items)
        for span in arrays.stored().spans(max(1 << 18, schema.n_items)):
            part = arrays.between(*span)
            weights = part.spread(effective_weights(part)) * (entry_ranks(part) == 1)
            counts += np.bincount(part.items, weights, schema.n_items)
        self.counts_ = counts

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        utilities = by_label(self.counts_[None], items)
        return np.tile(utilities.astype(contexts.dtype), (len(contexts), 1))

    def _best(self, contexts: Floats, items: Any, k: int, excluded: Any) -> tuple[Ints, Floats]:
        """Walk down the one order of all items, past those that a context excludes."""
        n = len(contexts)
        require_memory(32.0 * n * k, f"the best {k:,} items of {n:,} contexts", "lower k")
        utilities = self._matrix(np.empty((1, 0), contexts.dtype), items)[0]
        order, places = np.argsort(-utilities, kind="stable"), np.tile(np.arange(k), (n, 1))
        if excluded is not None:
            in_order = excluded[:, order].sorted_indices()
            rows = Ragged(in_order.indptr, in_order.indices)
            # An excluded item with j free ones above it moves the picks from j on down by one.
            n_free = rows.items - rows.positions()
            cells = (rows.cells()[0] * k + n_free)[n_free < k]
            places += np.bincount(cells, minlength=n * k).reshape(n, k).cumsum(axis=1)
        best = np.append(order, -1).take(places, mode="clip")
        return best, np.append(utilities, -np.inf).astype(utilities.dtype)[best]
