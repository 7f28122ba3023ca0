"""Stochastic gradient descent: sampling, the rate, and when to stop.

It follows Algorithm 1 of Schäfer and Hüllermeier (2018).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Objective, Point, Solution
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Preconditioner
from dyad.solvers.stochastic import diverged, has_blown_up, visits

_HALVINGS = 10
_LEFT_OVER = 0.01


@dataclass
class Schedule:
    """The state of the rate η₀ / (1 + η₀ λ t), where λ is the least of the blocks' decays."""

    rate: float
    decay: float
    # Each block's penalty over the weight of the data.
    decays: Mapping[str, float]
    # A ranking is learnt from only if its probability is below this; None takes all.
    threshold: float | None = None
    step: int = 0
    draws: int = 0


class Descends(Protocol):
    """A utility model that takes the steps itself, since Python is too slow for one a ranking."""

    def descend(self, part: Any, params: Floats, order: Ints, schedule: Schedule) -> Floats:
        """Return the parameters after a step on each ranking of `order`; `schedule` counts."""


def solve(
    objective: Objective,
    preconditioner: Preconditioner,
    penalty: Penalty,
    schedule: Schedule,
    rng: np.random.RandomState,
    *,
    tol: float,
    max_iter: int,
    progress: Progress,
    checkpoint: Checkpoint,
) -> Solution:
    """Run epochs, halving η₀ after each one that gains less than `tol`, until it is tiny."""
    best = point = objective.origin
    halvings = done = 0
    state = checkpoint.state
    if "schedule" in state:
        best, point = objective.at(state["best"]), objective.at(state["theta"])
        halvings, done, rng = state["halvings"], state["n_iter"], state["rng"]
        schedule.rate, schedule.step, schedule.draws = state["schedule"]
    for n_iter in range(done + 1, max_iter + 1):
        point = epoch(objective, point.theta, schedule, rng)
        progress.step(loss=penalty.value(point), rate=schedule.rate)
        if penalty.value(point) > penalty.value(best) - tol * objective.origin.nll:
            schedule.rate, halvings = schedule.rate / 2, halvings + 1
        best = min(best, point, key=penalty.value)
        if halvings == _HALVINGS:
            if schedule.threshold is not None:  # selection does not aim at this minimum
                return Solution(best, n_iter, True)
            # A rate that is too low stalls too, so ask the curvature how much is left to gain.
            gradient = preconditioner.whitening(penalty).gradient(penalty.gradient(best))
            gained = objective.origin.nll - penalty.value(best) + tol * objective.origin.nll
            return Solution(best, n_iter, bool(gradient @ gradient / 2 <= _LEFT_OVER * gained))
        checkpoint.keep(
            {"theta": point.theta, "best": best.theta, "halvings": halvings, "n_iter": n_iter}
            | {"rng": rng, "schedule": [schedule.rate, schedule.step, schedule.draws]}
        )
    return Solution(best, max_iter, False)


def epoch(
    objective: Objective, theta: Floats, schedule: Schedule, rng: np.random.RandomState
) -> Point:
    """Take one step for each informative ranking, and return where that ends."""
    stats = objective.stats
    for term, order in visits(objective.terms, stats.n_informative, stats.weight, rng):
        utility: Descends = term.utility
        theta = utility.descend(term.part, theta, order, schedule)
    with np.errstate(all="ignore"):
        point = objective.at(theta)
    if has_blown_up(point.nll, objective.origin.nll, stats.n_informative):
        raise diverged(schedule.step, schedule.rate)
    return point
