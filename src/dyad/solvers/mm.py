"""Iterative majorisation (eqs. 22 to 24), with backtracking and Anderson's acceleration."""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dyad._utils.memory import TooLargeError
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.models.linear.curvature import Curvature, Whitening
from dyad.rankings.algebra import effective_weights, n_below
from dyad.solvers.objective import Objective, Point, Solution
from dyadcore.arrays import RankingArrays
from dyadcore.kernels import pl

_MOST_WEIGHTS = 4096  # a larger factorisation would hold up Ctrl-C
_HISTORY = 20
_RIDGE = 1e-9  # in whitened units; it makes a singular surrogate solvable


def refuse_large(n_weights: int) -> None:
    """Refuse a model whose surrogate Hessian is too large to build at every step."""
    if n_weights > _MOST_WEIGHTS:
        raise TooLargeError(
            f"solver='mm' would need {16 * n_weights**2 / 1e9:,.1f} GB of memory for the Hessian "
            f"of {n_weights:,} weights, and takes at most {_MOST_WEIGHTS:,}; use solver='lbfgs'"
        )


def solve(
    objective: Objective,
    start: Point,
    curvature: Curvature,
    alpha: float,
    *,
    tol: float,
    max_iter: int,
    progress: Progress,
    keep: Callable[[Point], None],
) -> Solution:
    """Minimise the penalised objective as `lbfgs.solve` does. No iteration raises it."""
    whitening, point = Whitening(curvature, alpha), start
    position: Floats = np.zeros(whitening.size)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY)

    def visit(white: Floats) -> Point:
        with np.errstate(all="ignore"):  # a leap may overflow, and is then turned down
            return objective.at(start.theta + whitening.step(white))

    for n_iter in range(max_iter + 1):
        gradient = whitening.gradient(point.gradient(alpha))
        if (
            close := objective.is_close(float(gradient @ gradient), point, tol)
        ) or n_iter == max_iter:
            break
        factor = cho_factor(
            _surrogate_hessian(objective, point, whitening, alpha), overwrite_a=True
        )
        step = -cho_solve(factor, gradient)
        history.append((position, step))

        # The single Newton step of eq. 24 can raise the objective, so shorten it until it does not.
        ceiling = point.value(alpha) + objective.rounding(point)
        for length in 0.5 ** np.arange(40):
            if (trial := visit(position + length * step)).value(alpha) <= ceiling:
                break
        else:
            break
        position, point = position + length * step, trial
        if len(history) > 1:
            leap = _extrapolate(history)
            if (trial := visit(leap)).value(alpha) <= point.value(alpha):
                position, point = leap, trial
        progress.step(loss=point.value(alpha), alpha=alpha)
        keep(point)
    return Solution(point, n_iter, close)


def _extrapolate(history: deque[tuple[Floats, Floats]]) -> Floats:
    """Return the mix of recent updates whose steps cancel best."""
    positions, steps = (np.array(column) for column in zip(*history, strict=True))
    differences = np.diff(steps, axis=0)
    norms = np.linalg.norm(differences, axis=1) + np.finfo(float).tiny
    mix = np.linalg.lstsq(differences.T / norms, steps[-1], rcond=1e-8)[0] / norms
    return positions[-1] + steps[-1] - mix @ np.diff(positions + steps, axis=0)


def _local_surrogate(
    ties: int, chunk: RankingArrays, utilities: Floats
) -> Callable[[Floats], Floats]:
    # An entry's probabilities, summed over the stages, are its gradient plus its choice.
    expected = np.empty_like(utilities)
    pl.loss(chunk, utilities, expected, ties)
    expected = np.maximum(
        expected + (n_below(chunk) > 0) * chunk.spread(effective_weights(chunk)), 0
    )
    mass = np.maximum(chunk.reduce(np.add, expected), np.finfo(float).tiny)
    # Any offset within a ranking gives a valid surrogate, and this mean the tightest.
    return lambda d: expected * (d - chunk.spread(chunk.reduce(np.add, expected * d) / mass))


def _surrogate_hessian(
    objective: Objective, point: Point, whitening: Whitening, alpha: float
) -> Floats:
    """Return the softmax-weighted second moment of the dyads, summed over the stages."""
    local = partial(_local_surrogate, objective.ties)
    product = whitening.operator(objective.sandwich(point.theta, local))
    hessian = np.empty((whitening.size, whitening.size))
    for j in range(whitening.size):
        hessian[j] = product(np.eye(1, whitening.size, j)[0])
    ridge = max(_RIDGE, 100 * float(np.finfo(objective.stats.dtype).eps))
    hessian[np.diag_indices_from(hessian)] += alpha * whitening.scale**2 + ridge
    return hessian
