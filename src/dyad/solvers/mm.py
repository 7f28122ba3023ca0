"""Iterative majorisation, with backtracking and Anderson's acceleration.

The step is that of Schäfer and Hüllermeier (2018), equations 22 to 24.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dyad._utils.memory import TooLargeError
from dyad._utils.typing import Floats
from dyad.likelihood.base import Likelihood
from dyad.rankings.algebra import n_below
from dyad.solvers.hessian import hessian_operator
from dyad.solvers.objective import Objective, Point, Solution
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Preconditioner, Whitening
from dyadcore.arrays import RankingArrays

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
    preconditioner: Preconditioner,
    penalty: Penalty,
    *,
    tol: float,
    max_iter: int,
    callback: Callable[[Point, Penalty], None],
) -> Solution:
    """Minimise the penalised objective as `lbfgs.solve` does. No iteration raises it."""
    whitening, point = preconditioner.whitening(penalty), start
    position: Floats = np.zeros(whitening.size)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY)

    def visit(white: Floats) -> Point:
        with np.errstate(all="ignore"):  # a leap may overflow, and is then turned down
            return objective.at(start.theta + whitening.step(white))

    for n_iter in range(max_iter + 1):
        gradient = whitening.gradient(penalty.gradient(point))
        close = objective.is_close(float(gradient @ gradient), point, tol)
        if close or n_iter == max_iter:
            break
        factor = cho_factor(
            _surrogate_hessian(objective, point, whitening, penalty), overwrite_a=True
        )
        step = -cho_solve(factor, gradient)
        history.append((position, step))

        # The single Newton step of eq. 24 can raise the objective, so shorten it until it does not.
        ceiling = penalty.value(point) + objective.rounding(point)
        for length in 0.5 ** np.arange(40):
            trial = visit(position + length * step)
            if penalty.value(trial) <= ceiling:
                break
        else:
            break
        position, point = position + length * step, trial
        if len(history) > 1:
            leap = _extrapolate(history)
            trial = visit(leap)
            if penalty.value(trial) <= penalty.value(point):
                position, point = leap, trial
        callback(point, penalty)
    return Solution(point, n_iter, close)


def _extrapolate(history: deque[tuple[Floats, Floats]]) -> Floats:
    """Return the mix of recent updates whose steps cancel best."""
    positions, steps = (np.array(column) for column in zip(*history, strict=True))
    differences = np.diff(steps, axis=0)
    norms = np.linalg.norm(differences, axis=1) + np.finfo(float).tiny
    mix = np.linalg.lstsq(differences.T / norms, steps[-1], rcond=1e-8)[0] / norms
    return positions[-1] + steps[-1] - mix @ np.diff(positions + steps, axis=0)


def _local_surrogate(
    likelihood: Likelihood, chunk: RankingArrays, utilities: Floats
) -> Callable[[Floats], Floats]:
    # An entry's probabilities, summed over the stages, are its gradient plus its choice.
    expected = np.empty_like(utilities)
    likelihood.chunk_loss(chunk, utilities, expected)
    expected = np.maximum(
        expected + (n_below(chunk) > 0) * chunk.spread(likelihood.effective_weights(chunk)), 0
    )
    mass = np.maximum(chunk.reduce(np.add, expected), np.finfo(float).tiny)
    # Any offset within a ranking gives a valid surrogate, and this mean the tightest.
    return lambda d: expected * (d - chunk.spread(chunk.reduce(np.add, expected * d) / mass))


def _surrogate_hessian(
    objective: Objective, point: Point, whitening: Whitening, penalty: Penalty
) -> Floats:
    """Return the softmax-weighted second moment of the dyads, summed over the stages."""
    local = partial(_local_surrogate, objective.likelihood)
    surrogate = hessian_operator(objective, point.theta, local)
    product = whitening.operator(lambda v: surrogate(v) + penalty.times(v))
    hessian = np.empty((whitening.size, whitening.size))
    for j in range(whitening.size):
        hessian[j] = product(np.eye(1, whitening.size, j)[0])
    ridge = max(_RIDGE, 100 * float(np.finfo(objective.stats.dtype).eps))
    hessian[np.diag_indices_from(hessian)] += ridge
    return hessian
