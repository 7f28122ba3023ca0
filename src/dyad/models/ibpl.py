"""Instance-based Plackett-Luce label ranking."""

from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize_scalar

from dyad._utils.parameters import POSITIVE
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import TIES
from dyad.models.base import PLRanker
from dyad.models.neighbours import NeighbourRanker
from dyad.rankings.algebra import sparsity
from dyad.rankings.batch import Batch
from dyad.rankings.outliers import (
    fits_columns,
    normal_scores,
    quantiles_of_swollen,
    with_plain_indicators,
)
from dyad.rankings.schema import Schema
from dyadcore.arrays import RankingArrays
from dyadcore.drivers import fit_neighbourhoods

_MOST_STRETCH = 10


class IBPL(NeighbourRanker, PLRanker, wire_name="IBPL"):
    """A basic Plackett-Luce model, fitted to the rankings of each context's nearest neighbours.

    Items are plain labels. The rankings may be incomplete, top-k or tied; those without a
    preference are no neighbours.

    Parameters
    ----------
    n_neighbors : int or "auto"
        "auto" takes the best of 1 to 200 by leave-one-out tau, on at most 1,000 rankings.
        Where a ranking holds under a quarter of the labels, it tries up to ten times as many,
        and shrinks the utilities by the factor with the best leave-one-out likelihood.
    weights : {"uniform", "distance"}
        Whether neighbours count alike, or by the inverse of their distance.
    prior : float
        The wins and losses against an average label that each label is credited with. A few
        rankings seldom have a finite estimate without them.
    scale : bool
        Whether distances are taken between standardised features. A feature with outliers or a
        heavy tail is replaced by its normal scores, and a table with rare levels keeps its
        indicators unscaled.
    ties : {"efron", "breslow"}
        The likelihood of tied items.
    n_jobs : int, optional
        Threads for the local fits; by default, all cores.

    Attributes
    ----------
    n_neighbors_ : int
        The size of a neighbourhood.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Cheng, Dembczyński and Hüllermeier (2010). Label ranking methods based on the Plackett-Luce
    model. ICML. It calls this model IB-PL.

    Examples
    --------
    >>> from dyad import IBPL
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = IBPL(n_neighbors=5).fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeighbourRanker._parameter_constraints,
        "prior": [POSITIVE],
        "ties": TIES,
    }
    _quantiles: Floats | None
    _shrinkage: float | None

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

    def _fit(self, batch: Batch, schema: Schema) -> None:
        self._likelihood.require_stagewise(type(self).__name__)
        self._shrinkage = None
        super()._fit(batch, schema)

    def _measure(self, contexts: Floats, weights: Floats) -> None:
        super()._measure(contexts, weights)
        quantiles = quantiles_of_swollen(contexts, self._moments) if self.scale else None
        self._quantiles = quantiles
        if quantiles is not None:
            super()._measure(normal_scores(contexts, quantiles), weights)
        self._moments = with_plain_indicators(self._moments)

    def _points_of(self, contexts: Floats) -> Floats:
        return super()._points_of(normal_scores(contexts, self._quantiles))

    def _sizes(self, arrays: RankingArrays) -> list[int]:
        sizes, stretch = super()._sizes(arrays), np.clip(sparsity(arrays), 1, _MOST_STRETCH)
        return [round(k * stretch) for k in sizes] if stretch < len(arrays) - 1 else sizes

    def _calibrate(self, truth: RankingArrays, utilities: Floats) -> None:
        # A label that few neighbours rank has a worth that is mostly noise.
        if sparsity(truth) > 1:
            best = minimize_scalar(
                lambda factor: self._likelihood.loss(truth, factor * utilities, 1)[0],
                bounds=(1e-3, 1),
                method="bounded",
            )
            self._shrinkage = float(best.x)

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        utilities = super()._matrix(contexts, items)
        return utilities if self._shrinkage is None else self._shrinkage * utilities

    def _is_sound(self) -> bool:
        return (
            super()._is_sound()
            and fits_columns(self._quantiles, self._schema.n_contexts)
            and (self._shrinkage is None or 0 < self._shrinkage <= 1)
        )

    def _combine(self, arrays: RankingArrays, neighbours: Ints, weights: Floats) -> Floats:
        starts = np.arange(len(neighbours) + 1) * neighbours.shape[1]
        rule = self._likelihood.require_stagewise(type(self).__name__)
        return fit_neighbourhoods(
            arrays, starts, neighbours.ravel(), weights.ravel(), self.prior, rule, self._n_threads
        )
