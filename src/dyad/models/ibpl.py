"""Instance-based Plackett-Luce label ranking."""

from typing import Any, ClassVar

import numpy as np

from dyad._utils.parameters import POSITIVE
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import TIES
from dyad.models.base import PLRanker
from dyad.models.neighbours import NeighbourRanker
from dyadcore.arrays import RankingArrays
from dyadcore.drivers import fit_neighbourhoods


class IBPL(NeighbourRanker, PLRanker, wire_name="IBPL"):
    """A basic Plackett-Luce model, fitted to the rankings of each context's nearest neighbours.

    This is IB-PL of Cheng, Dembczyński and Hüllermeier (2010). Items are plain labels. The
    rankings may be incomplete, top-k or tied; those without a preference are no neighbours.

    Parameters
    ----------
    n_neighbors : int or "auto"
        "auto" takes the best of 1 to 200 by leave-one-out tau, on at most 1,000 rankings.
    weights : {"uniform", "distance"}
        Whether neighbours count alike, or by the inverse of their distance.
    prior : float
        The wins and losses against an average label that each label is credited with. A few
        rankings seldom have a finite estimate without them.
    scale : bool
        Whether distances are taken between standardised features.
    ties : {"efron", "breslow"}
    n_jobs : int, optional
        Threads for the local fits; by default, all cores.

    Attributes
    ----------
    n_neighbors_ : int
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeighbourRanker._parameter_constraints,
        "prior": [POSITIVE],
        "ties": TIES,
    }

    def __init__(
        self,
        *,
        n_neighbors: int | str = "auto",
        weights: str = "uniform",
        prior: float = 0.1,
        scale: bool = True,
        ties: str = "efron",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.prior = prior
        self.scale = scale
        self.ties = ties
        self.n_jobs = n_jobs

    def _combine(self, arrays: RankingArrays, neighbours: Ints, weights: Floats) -> Floats:
        starts = np.arange(len(neighbours) + 1) * neighbours.shape[1]
        rule = self._likelihood.require_kernel(type(self).__name__)
        return fit_neighbourhoods(
            arrays, starts, neighbours.ravel(), weights.ravel(), self.prior, rule, self._n_threads
        )
