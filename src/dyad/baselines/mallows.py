"""Instance-based label ranking under the Mallows model."""

import numpy as np
from scipy.stats import rankdata

from dyad._utils.typing import Floats, Ints
from dyad.models.neighbours import NeighbourRanker
from dyad.rankings.algebra import mid_ranks
from dyad.rankings.batch import Batch
from dyad.rankings.outliers import warn_about_outliers
from dyad.rankings.schema import Schema
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import slices

_MOST_ROUNDS = 10
_CELLS = 1 << 20


class IBMallows(NeighbourRanker, wire_name="IBMallows"):
    """Instance-based ranking with the Mallows model: the centre of the nearest rankings.

    The centre is the Borda count. Incomplete rankings are completed in the way that is most
    probable given the centre, and the two steps alternate until the centre is stable.

    Parameters
    ----------
    n_neighbors, weights
        As in `dyad.IBPL`.
    scale : bool
        Whether distances are taken between standardised features.

    Attributes
    ----------
    n_neighbors_, n_items_, item_names_, n_features_in_, feature_names_in_
        As in `dyad.IBPL`.

    References
    ----------
    Cheng, Hühn and Hüllermeier (2009). Decision tree and instance-based learning for label ranking.
    ICML.

    Examples
    --------
    >>> from dyad.baselines import IBMallows
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = IBMallows(n_neighbors=5).fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    def __init__(
        self, *, n_neighbors: int | str = "auto", weights: str = "uniform", scale: bool = True
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.scale = scale

    def _fit(self, batch: Batch, schema: Schema) -> None:
        if self.scale:
            warn_about_outliers(batch, schema, tails=True)
        super()._fit(batch, schema)

    def _combine(self, arrays: RankingArrays, neighbours: Ints, weights: Floats) -> Floats:
        n_items, k = arrays.n_items, neighbours.shape[1]
        parts = []
        for rows in slices(len(neighbours), max(1, _CELLS // (k * n_items))):
            near = arrays.take(neighbours[rows].ravel())
            ranks = np.full((len(near), n_items), np.nan)
            ranks[near.cells()] = mid_ranks(near)
            parts.append(_centre(ranks.reshape(-1, k, n_items), weights[rows]))
        return (n_items + 1) / 2 - np.concatenate(parts)


def _centre(ranks: Floats, weights: Floats) -> Floats:
    """Return (n, K) mean ranks, from (n, k, K) ranks with NaN for missing labels."""
    missing = np.isnan(ranks)
    n_items = ranks.shape[2]
    lengths = n_items - missing.sum(axis=2, keepdims=True)
    # A ranking's weight is proportional to its length.
    shares = weights[..., None] * lengths
    shares /= shares.sum(axis=1, keepdims=True)
    # The generalised Borda count: a label's mean position over all completions.
    expected = np.where(missing, 0.5, ranks / (lengths + 1)) * (n_items + 1)
    centre = (shares * expected).sum(axis=1).round(9)
    moving = np.flatnonzero(missing.any(axis=(1, 2)))
    for _ in range(_MOST_ROUNDS):
        if not len(moving):
            break
        before = rankdata(centre[moving], axis=1)
        centre[moving] = (shares[moving] * _completed(ranks[moving], before)).sum(axis=1).round(9)
        moving = moving[(rankdata(centre[moving], axis=1) != before).any(axis=1)]
    return centre


def _completed(ranks: Floats, centre: Floats) -> Floats:
    """Put each missing label into the gap where it disagrees least with the centre."""
    centre = np.broadcast_to(centre[:, None], ranks.shape)
    order = np.argsort(ranks, axis=2)
    lengths = (~np.isnan(ranks)).sum(axis=2, keepdims=True)
    passed = np.take_along_axis(centre, order, axis=2)
    cost, least, gap = (np.zeros(ranks.shape) for _ in range(3))
    for j in range(lengths.max()):
        cost += np.sign(passed[..., j : j + 1] - centre) * (j < lengths)
        gap[cost < least] = j + 1
        np.minimum(least, cost, out=least)
    # Labels in one gap keep the centre's order.
    place = gap + 0.25 + centre / (8 * ranks.shape[2])
    return rankdata(np.where(np.isnan(ranks), place, ranks), axis=2)
