"""L-BFGS (Nocedal and Wright, 2006, chapter 7), run in whitened coordinates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dyad._utils.typing import Floats
from dyad.solvers.objective import Objective, Point, Solution
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Preconditioner, Whitening
from dyadcore.parallel import ordered_sum, run_all, slices

_DECREASE, _FLATTER, _TRIALS = 1e-4, 0.9, 12  # Wolfe's conditions
# The shares of the decrement that an iteration leaves: a fast one, and the least that is expected.
_FAST, _FASTEST = 0.2, 1e-3
_MOST_UNCUT, _PARTS = 1 << 16, 16  # longer vectors are shared among threads
_SETBACK = 10.0  # the most that a sound step raises it


def solve(
    objective: Objective,
    start: Point,
    preconditioner: Preconditioner,
    penalty: Penalty,
    *,
    tol: float,
    max_iter: int,
    callback: Callable[[Point, Penalty], None],
    history: History | None = None,
    finish: bool = False,
) -> Solution:
    """Minimise the penalised objective from `start`; `callback` sees each iteration's point.

    The preconditioner is measured again after its lifetime, which then doubles.

    Parameters
    ----------
    history : History, optional
        Of a run on a like objective, under the same preconditioner and penalty.
    finish : bool
        Take the last step without evaluating its end, if the rate so far shows that it converges.
        The point then has an estimated NLL and gradient, and is no start for another solve.
    """
    point, n_iter, budget, stalled = start, 0, preconditioner.lifetime, False
    while True:
        run = Run(objective, point, preconditioner.whitening(penalty), penalty, callback, history)
        converged, history = run.minimise(tol, min(budget, max_iter - n_iter), finish), None
        n_iter += run.n_iter
        if converged or n_iter >= max_iter:
            return Solution(run.point, n_iter, converged)
        if run.point is point and stalled:
            # No step lowers the objective, under either preconditioner: only rounding is left.
            return Solution(point, n_iter, objective.is_close(run.decrement / 1e4, point, tol))
        stalled, point = run.point is point, run.point
        is_slow = n_iter >= Preconditioner.lifetime
        preconditioner = preconditioner.sharpened(point) if is_slow else preconditioner.at(point)
        budget = max(2 * budget, Preconditioner.lifetime)


class History:
    """The last steps s and changes y of the gradient, in the compact form of Byrd et al. (1994).

    With R the upper triangle of S Yᵀ, it keeps R⁻¹. A new pair takes the oldest one's slot.
    """

    def __init__(
        self, size: int, n_threads: int, slots: int = 0, dtype: DTypeLike = np.float64
    ) -> None:
        slots = slots or (30 if size <= 1000 else 10)
        self._steps, self._changes = np.empty((2, slots, size), dtype)
        self._inverse, self._diagonal = np.zeros((slots, slots)), np.zeros(slots)
        self._count, self._scale, self._n_threads = 0, 1.0, n_threads
        self._parts = slices(size, size // _PARTS + 1 if size > _MOST_UNCUT else _MOST_UNCUT)

    def add(self, step: Floats, change: Floats) -> None:
        """Keep a pair, unless it shows no curvature."""
        curvature, square = float(step @ change), float(change @ change)
        if not curvature > 1e-12 * np.sqrt(square) * np.linalg.norm(step) or not square:
            return
        slot, self._count = self._count % len(self._steps), self._count + 1
        self._steps[slot], self._changes[slot], self._diagonal[slot] = step, change, curvature
        inverse = self._inverse[: self._count, : self._count]
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = -inverse @ self._dots(self._steps, change) / curvature
        inverse[slot, slot], self._scale = 1 / curvature, curvature / square

    def direction(self, gradient: Floats) -> Floats:
        """Return the quasi-Newton step."""
        used = slice(self._count)
        inverse = self._inverse[used, used]
        shares = inverse @ self._dots(self._steps, gradient)
        rest = self._scale * self._plus(-gradient, shares, self._changes)
        slopes = self._diagonal[used] * shares + self._dots(self._changes, rest)
        return self._plus(rest, -slopes @ inverse, self._steps)

    def _dots(self, rows: Floats, vector: Floats) -> Floats:
        def part(columns: slice) -> list[Floats]:
            return [rows[: self._count, columns] @ vector[columns]]

        if len(self._parts) <= 1:
            return part(slice(None))[0]
        return ordered_sum(part, self._parts, self._n_threads)[0]

    def _plus(self, vector: Floats, shares: Floats, rows: Floats) -> Floats:
        shares = shares.astype(rows.dtype, copy=False)

        def add(columns: slice) -> None:
            vector[columns] += shares @ rows[: self._count, columns]

        if len(self._parts) <= 1:
            add(slice(None))
        else:
            run_all(add, self._parts, self._n_threads)
        return vector


@dataclass(frozen=True)
class _Trial:
    """A point on a line, with the penalised objective and its slope there."""

    length: float
    point: Point
    value: float
    slope: float
    gradient: Floats


class Run:
    """Iterations under one preconditioner."""

    def __init__(
        self,
        objective: Objective,
        start: Point,
        whitening: Whitening,
        penalty: Penalty,
        callback: Callable[[Point, Penalty], None] = lambda *_: None,
        history: History | None = None,
    ) -> None:
        self._objective, self._whitening, self._penalty = objective, whitening, penalty
        self._callback, self.history = (
            callback,
            history or History(whitening.size, objective.utility.n_threads),
        )
        self.point, self.n_iter = start, 0
        self.value, self._gradient = penalty.value(start), penalty.gradient(start)
        self._white = whitening.gradient(self._gradient)
        self.decrement = float(self._white @ self._white)
        self._rates = 1.0, 1.0

    def minimise(self, tol: float, max_iter: int, finish: bool = False) -> bool:
        """Iterate, and return whether that converged."""
        while not self._objective.is_close(self.decrement, self.point, tol):
            if self.n_iter >= max_iter:
                return False
            white = self.history.direction(self._white)
            step, rate = self._whitening.step(white), max(2 * max(self._rates), _FASTEST)
            expected = rate * self.decrement
            if finish and rate < _FAST and self._objective.is_close(expected, self.point, tol):
                self._finish(step)
                break
            trial = self._line_search(step)
            if not trial.length:
                return False
            self._accept(trial, white, self._whitening.gradient(trial.gradient))
        return True

    def polish(self, decrement: float, max_iter: int) -> bool:
        """Take full steps until the decrement is so small, and return whether it came to that.

        They go by the gradient alone, which still falls when rounding has flattened the loss.
        """
        while self.decrement > decrement:
            white = self.history.direction(self._white)
            trial = self._try(self._whitening.step(white), 1.0)
            gradient = self._whitening.gradient(trial.gradient)
            if self.n_iter >= max_iter or not gradient @ gradient < _SETBACK * self.decrement:
                return False
            self._accept(trial, white, gradient)
        return True

    def _try(self, step: Floats, length: float) -> _Trial:
        point = self._objective.at(self.point.theta + length * step)
        gradient = self._penalty.gradient(point)
        with np.errstate(over="ignore", invalid="ignore"):
            slope = float(gradient @ step)
            return _Trial(length, point, self._penalty.value(point), slope, gradient)

    def _line_search(self, step: Floats) -> _Trial:
        """Return a point that meets Wolfe's conditions or, failing that, the lowest one."""
        slope = float(self._gradient @ step)
        low = first = _Trial(0.0, self.point, self.value, slope, self._gradient)
        high, length = None, 1.0
        for _ in range(_TRIALS if first.slope < 0 else 0):
            trial = self._try(step, length)
            enough = min(low.value, first.value + _DECREASE * length * first.slope)
            if not (trial.value < enough and np.isfinite(trial.slope)):
                high = trial
            elif trial.slope < _FLATTER * first.slope:
                low = trial
            else:
                return trial
            length = 4 * length if high is None else _between(low, high)
        return low

    def _accept(self, trial: _Trial, direction: Floats, white: Floats) -> None:
        self.history.add(trial.length * direction, white - self._white)
        before, self.decrement = self.decrement, float(white @ white)
        self._rates = self._rates[1], self.decrement / before
        self.value, self._gradient, self._white = trial.value, trial.gradient, white
        self._move_to(trial.point)

    def _finish(self, step: Floats) -> None:
        """Move to the minimum of the quadratic model."""
        theta = self.point.theta + step
        pull = self._penalty.times(theta)
        nll = self.point.nll + 0.5 * float((self.point.nll_gradient - pull) @ step)
        self._move_to(Point(theta, nll, -pull))

    def _move_to(self, point: Point) -> None:
        self.point, self.n_iter = point, self.n_iter + 1
        self._callback(point, self._penalty)


def _between(low: _Trial, high: _Trial) -> float:
    """Return the minimum of the cubic through two trials, kept away from both."""
    width = high.length - low.length
    with np.errstate(all="ignore"):
        bend = low.slope + high.slope - 3 * np.float64(high.value - low.value) / width
        root = np.sqrt(bend**2 - low.slope * high.slope)
        share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root)
    return low.length + width * (float(np.clip(share, 0.01, 0.9)) if np.isfinite(share) else 0.1)
