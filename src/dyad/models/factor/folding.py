"""The factors of new contexts, with the items as they are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dyad._utils.typing import Floats
from dyad.likelihood.base import Likelihood
from dyad.models.factor.pieces import Piece
from dyad.models.factor.prior import Prior
from dyad.models.factor.side import Side
from dyad.models.factor.utility import blur_terms, piece_loss
from dyad.persistence.registry import record
from dyad.solvers.lbfgs import Run
from dyad.solvers.objective import Objective
from dyad.solvers.parts import LocalParts
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Whitening
from dyad.solvers.stats import DataStats
from dyad.solvers.utility import UtilityModel
from dyadcore.low_rank import Factors, entry_utilities

_TOL, _MAX_ITER = 1e-5, 200


@record("ContextPrior")
@dataclass(frozen=True, eq=False)
class ContextPrior:
    """What a fit asked of its contexts: as in `Prior`, and the arguments of `Piece.discounted`."""

    alpha: float
    spread: Floats
    blur: Floats
    discount: float
    typical_size: float


class _Deviations(UtilityModel):
    """The utilities of one piece, as a function of its ids' deviations from `start.left`."""

    def __init__(self, side: Side, start: Factors, blur: Floats) -> None:
        self.side, self.fixed, self.blur = side, start, blur
        self.size = side.n_ids * len(blur)

    def _factors(self, params: Floats) -> Factors:
        deviations = params.reshape(self.side.n_ids, -1)[self.side.rows[0].ids]
        left = (self.fixed.left + deviations).astype(self.fixed.right.dtype)
        return Factors(left, self.fixed.right, self.fixed.bias)

    def forward(self, part: Piece, params: Floats) -> Floats:
        return entry_utilities(part.arrays, part.rows, self._factors(params), self.n_threads)

    def loss(self, part: Piece, params: Floats, likelihood: Likelihood) -> tuple[float, Floats]:
        model, rows, gradient = self._factors(params), self.side.rows[0], np.zeros_like(params)
        term, to_left = blur_terms(rows, model.left, self.blur)
        sums = Factors(to_left, model.right[:0], model.bias[:0])
        nll = piece_loss(part, model, likelihood, sums, None, self.n_threads)
        self.side.add_gradient(rows, to_left, gradient.reshape(self.side.n_ids, -1), np.empty(0))
        return nll + term, gradient


def fold(
    piece: Piece,
    side: Side,
    start: Factors,
    prior: ContextPrior,
    stats: DataStats,
    likelihood: Likelihood,
    n_threads: int,
) -> Floats:
    """Return the best deviation for each id of a side without features. The problem is convex."""
    utility = _Deviations(side, start, prior.blur)
    utility.n_threads = n_threads
    objective = Objective(LocalParts([lambda: piece], lazy=False), stats, utility, likelihood)
    curvature = Prior(side, prior.alpha, np.empty(0), prior.spread, prior.blur, np.float64)
    scale = curvature.id_scales.ravel().__mul__
    penalty = Penalty.uniform(utility.blocks, prior.alpha)
    run = Run(objective, objective.origin, Whitening(utility.size, scale, scale), penalty)
    run.minimise(_TOL, _MAX_ITER)
    return run.point.theta.reshape(side.n_ids, -1)
