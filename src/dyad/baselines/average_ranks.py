"""Average ranks: one ranking for all contexts."""

from typing import Any, ClassVar

import numpy as np

from dyad._utils.typing import Floats
from dyad.models.base import Ranker, check_labels
from dyad.rankings.algebra import mean_positions
from dyad.rankings.batch import Batch
from dyad.rankings.schema import Schema, by_label


class AverageRanks(Ranker, wire_name="AverageRanks"):
    """Rank the items by their mean position in training, whatever the context.

    Positions in a ranking of M items are stretched to the scale of all K, by (K + 1) / (M + 1),
    so that short rankings do not favour their items. An unseen item gets the middle position.

    Attributes
    ----------
    average_ranks_ : (K,) array
        Each item's mean position.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `dyad.BilinPL`.

    References
    ----------
    Brazdil and Soares (2000). A comparison of ranking methods for classification algorithm
    selection. ECML.

    Examples
    --------
    >>> from dyad.baselines import AverageRanks
    >>> AverageRanks().fit(None, [[1, 2, 3], [1, 3, 2]]).average_ranks_.tolist()
    [1.0, 2.5, 2.5]
    """

    _uses = frozenset({"labels"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    def _fit(self, batch: Batch, schema: Schema) -> None:
        shares = mean_positions(batch.arrays)
        check_labels(batch.arrays, schema)
        # Rounding keeps equal averages tied, whatever order they were summed in.
        self.average_ranks_ = (shares * (schema.n_items + 1)).round(9)

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        utilities = by_label((self.n_items_ + 1) / 2 - self.average_ranks_[None], items)
        return np.tile(utilities.astype(contexts.dtype), (len(contexts), 1))
