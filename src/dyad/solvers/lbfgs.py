"""SciPy's L-BFGS, run in whitened coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.models.linear.curvature import Curvature, Whitening
from dyad.solvers.objective import Point, Smooth, Solution

# Iterations before the preconditioner is measured again; the number then doubles. Labels alone
# get there sooner: theirs is cheap, and changes much as their worths move apart.
_FIRST_RUN, _FIRST_RUN_OF_LABELS = 25, 3


def solve(
    objective: Smooth,
    start: Point,
    curvature: Curvature,
    alpha: float,
    *,
    tol: float,
    max_iter: int,
    progress: Progress,
    keep: Callable[[Point], None] = lambda point: None,
) -> Solution:
    """Minimise the penalised objective from `start`, preconditioned first by `curvature`.

    `keep` is shown each iteration's point.
    """
    point, n_iter, budget, stalled = start, 0, _FIRST_RUN, False
    if objective.has_only_labels and start is objective.origin:
        budget = _FIRST_RUN_OF_LABELS
    while True:
        run = _Run(objective, point, Whitening(curvature, alpha), alpha, tol, progress, keep)
        run.minimise(min(budget, max_iter - n_iter))
        n_iter += run.n_iter
        if run.converged or n_iter >= max_iter:
            return Solution(run.point, n_iter, run.converged)
        if run.point is point and stalled:
            # No step lowers the objective, under either preconditioner: only rounding is left.
            return Solution(point, n_iter, objective.is_close(run.decrement / 1e4, point, tol))
        stalled, point, budget = run.point is point, run.point, max(2 * budget, _FIRST_RUN)
        curvature = curvature.at(point)


class _Run:
    """One call of SciPy's optimiser, under one preconditioner."""

    def __init__(
        self,
        objective: Smooth,
        start: Point,
        whitening: Whitening,
        alpha: float,
        tol: float,
        progress: Progress,
        keep: Callable[[Point], None],
    ) -> None:
        self.objective, self.whitening, self.alpha = objective, whitening, alpha
        self.tol, self.progress, self.keep, self.n_iter = tol, progress, keep, 0
        self.start = self.point = self._trial = start
        self._gradient = whitening.gradient(start.gradient(alpha))
        self.decrement = float(self._gradient @ self._gradient)
        # SciPy's first step has length 1; in this unit it is the preconditioner's Newton step.
        self._unit = np.sqrt(self.decrement)

    @property
    def converged(self) -> bool:
        return self.objective.is_close(self.decrement, self.point, self.tol)

    def minimise(self, max_iter: int) -> None:
        if self.converged or max_iter < 1:
            return
        options = {"maxiter": max_iter, "maxfun": 30 * max_iter, "gtol": 0, "ftol": 0, "maxls": 12}
        options["maxcor"] = 30 if self.whitening.size <= 1000 else 10
        start = np.zeros(self.whitening.size)
        minimize(
            self._evaluate,
            start,
            method="L-BFGS-B",
            jac=True,
            callback=self._accept,
            options=options,
        )

    def _evaluate(self, white: Floats) -> tuple[float, Floats]:
        self._trial = self.start
        if white.any():
            self._trial = self.objective.at(
                self.start.theta + self.whitening.step(self._unit * white)
            )
        self._gradient = self.whitening.gradient(self._trial.gradient(self.alpha))
        gain = self._trial.value(self.alpha) - self.start.value(self.alpha)
        return gain / self._unit**2, self._gradient / self._unit

    def _accept(self, intermediate_result: Any) -> None:
        self.point, self.decrement = self._trial, float(self._gradient @ self._gradient)
        self.n_iter += 1
        self.progress.step(loss=self.point.value(self.alpha), alpha=self.alpha)
        self.keep(self.point)
        if self.converged:
            raise StopIteration
