"""Correcting the blocks' penalties by the loss on held-out contexts.

The marginal likelihood takes a ranking of K items for K − 1 independent choices, and so penalises
too little where they are correlated. Its Kronecker approximation penalises too much where a label
is seen only a few times. Held-out loss has neither fault. Its slope in each log strength follows
from the implicit function theorem, so all blocks move at once and a few rounds are enough.
"""

import os
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from dyad._utils.typing import Floats
from dyad.models.linear.marginal_likelihood import rounded
from dyad.models.linear.problem import Problem
from dyad.models.parametric import Training
from dyad.solvers import lbfgs
from dyad.solvers.hessian import hessian_operator
from dyad.solvers.penalty import Penalty

_LOOSE = float(os.environ.get("LOOSE", 3e-3))
_CG_STEPS, _CG_TOL = 10, 0.1
_ROUNDS = 12
_FIRST_STEP, _LONGEST_STEP = 1.5, 3.0
_NEGLIGIBLE = float(os.environ.get("NEG", 1e-3))
_PRIOR = float(os.environ.get("PRIOR", 0))


class Fold:
    """One split, with the last fit to its training side."""

    def __init__(self, problem: Problem, held_out: Training) -> None:
        self.training = problem.objective
        self.held_out = held_out.objective(self.training.utility)
        # A start from the fit to all data would remember the held-out side.
        self._point, self._curvature = self.training.origin, problem.at_origin

    def evaluate(self, penalty: Penalty, names: list[str]) -> Floats:
        """Refit, and return the held-out NLL followed by its slope in each log strength."""
        start = self._point
        self._point = lbfgs.solve(
            self.training,
            start,
            self._curvature,
            penalty,
            tol=_LOOSE,
            max_iter=100,
            callback=lambda *_: None,
        ).point
        if start is self.training.origin:
            self._curvature = self._curvature.at(self._point)
        theta, whitening = self._point.theta, self._curvature.whitening(penalty)
        tested = self.held_out.at(theta)
        product = hessian_operator(self.training, theta)
        hessian = LinearOperator(
            (whitening.size,) * 2,
            whitening.operator(lambda v: product(v) + penalty.times(v)),
            dtype=float,
        )
        white = cg(
            hessian, whitening.gradient(tested.nll_gradient), rtol=_CG_TOL, maxiter=_CG_STEPS
        )[0]
        slopes = -whitening.step(white) * penalty.times(theta)
        return np.array([tested.nll, *(slopes[penalty.blocks[name]].sum() for name in names)])


def correct(folds: list[Fold], start: Penalty, limits: dict[str, tuple[float, float]]) -> Penalty:
    """Return the penalty of the least held-out loss; only the blocks in `limits` move."""
    names, (low, high) = list(limits), np.transpose(list(limits.values()))
    position = np.log([start.strengths[name] for name in names])
    position = np.minimum(position, high - np.log(100))
    steps, before = np.full(len(names), _FIRST_STEP), np.zeros(len(names))
    best, least = start, np.inf
    for _ in range(_ROUNDS):
        moved = dict(zip(names, map(rounded, np.exp(position)), strict=True))
        penalty = replace(start, strengths={**start.strengths, **moved})
        total = sum(fold.evaluate(penalty, names) for fold in folds)
        loss, slopes = total[0], total[1:]
        if os.environ.get("TR"):
            print(moved, loss, slopes.round(2))
        if loss < least:
            best, least = penalty, loss
        # A step grows while its slope keeps its sign, and goes back to the secant's zero if not.
        turned = slopes * before < 0
        back = np.abs(slopes) / np.maximum(np.abs(slopes - before), 1e-300)
        steps = np.where(
            turned, steps * np.clip(back, 0.2, 0.8), steps * np.where(slopes * before > 0, 1.5, 1)
        )
        steps = np.minimum(steps, _LONGEST_STEP)
        target = np.clip(position - np.sign(slopes) * steps, low, high)
        if (position - target) @ slopes < _NEGLIGIBLE * loss:
            break
        position, before = target, np.where(turned, 0, slopes)
    return best
