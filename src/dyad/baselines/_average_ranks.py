"""Average ranks: one ranking for all contexts."""

from typing import Any, ClassVar

import numpy as np

from dyad.models.base import Ranker, warn_about_labels
from dyad.models.inputs import Dyads, Schema, by_label
from dyadcore.likelihood import compared_groups
from dyadcore.lists import Floats


class AverageRanks(Ranker):
    """Rank the items by their mean position in training, whatever the context (section 8.4).

    Positions in a ranking of M items are stretched to the scale of all K, by (K + 1) / (M + 1),
    so that short rankings do not flatter their items. An unseen item gets the middle position.

    Attributes
    ----------
    average_ranks_ : (K,) array
    """

    _uses = frozenset({"labels"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    def _fit(self, dyads: Dyads, schema: Schema) -> None:
        totals = np.zeros(schema.n_items)
        for _, chunk in dyads.lists.chunks():
            weights = chunk.spread(chunk.evidence() / (chunk.lengths + 1))
            totals += np.bincount(chunk.items, weights * chunk.mid_ranks(), schema.n_items)
        counts = dyads.lists.item_evidence()
        shares = np.divide(totals, counts, out=np.full_like(totals, 0.5), where=counts > 0)
        warn_about_labels(dyads.lists, compared_groups(dyads.lists), schema)
        # Rounding keeps equal averages tied, whatever order they were summed in.
        self.average_ranks_ = (shares * (schema.n_items + 1)).round(9)

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        utilities = by_label((self.n_items_ + 1) / 2 - self.average_ranks_[None], items)
        return np.tile(utilities.astype(contexts.dtype), (len(contexts), 1))
