"""Stochastic gradient descent (Algorithm 1): sampling, the rate, and when to stop."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import issparse

from dyad._utils.memory import dense
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.models.linear.curvature import Curvature, Whitening
from dyad.models.linear.scaling import Scaling
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Objective, Point, Solution
from dyad.solvers.stochastic import diverged, has_blown_up, visits
from dyadcore.design import Design
from dyadcore.kernels import sgd
from dyadcore.memory import used_rows

_BATCH_WORK = 2e7  # multiply-adds between returns to Python
_HALVINGS = 10
_LEFT_OVER = 0.01


@dataclass
class Schedule:
    """The state of the rate η₀ / (1 + η₀ λ t), where λ is alpha over the weight of the data."""

    rate: float
    decay: float
    # A ranking is learnt from only if its probability is below this; None takes all.
    threshold: float | None = None
    step: int = 0
    draws: int = 0


def solve(
    objective: Objective,
    curvature: Curvature,
    alpha: float,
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
    if "schedule" in (state := checkpoint.state):
        best, point = objective.at(state["best"]), objective.at(state["theta"])
        halvings, done, rng = state["halvings"], state["n_iter"], state["rng"]
        schedule.rate, schedule.step, schedule.draws = state["schedule"]
    for n_iter in range(done + 1, max_iter + 1):
        point = epoch(objective, point.theta, schedule, rng)
        progress.step(loss=point.value(alpha), rate=schedule.rate)
        if point.value(alpha) > best.value(alpha) - tol * objective.origin.nll:
            schedule.rate, halvings = schedule.rate / 2, halvings + 1
        best = min(best, point, key=lambda candidate: candidate.value(alpha))
        if halvings == _HALVINGS:
            if schedule.threshold is not None:  # selection does not aim at this minimum
                return Solution(best, n_iter, True)
            # A rate that is too low stalls too, so ask the curvature how much is left to gain.
            gradient = Whitening(curvature, alpha).gradient(best.gradient(alpha))
            gained = objective.origin.nll - best.value(alpha) + tol * objective.origin.nll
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
    stats, (matrix, beta) = objective.stats, objective.scaling.split(theta)
    columns, beta = np.array(matrix.T, order="C"), beta.copy()
    for design, order in visits(objective.designs, stats.n_informative, stats.weight, rng):
        _descend(design, objective.scaling, order, columns, beta, schedule)
    with np.errstate(all="ignore"):
        point = objective.at(np.concatenate([columns.T.ravel(), beta]))
    if has_blown_up(point.nll, objective.origin.nll, stats.n_informative):
        raise diverged(schedule.step, schedule.rate)
    return point


def _descend(
    design: Design, scaling: Scaling, order: Ints, columns: Floats, beta: Floats, schedule: Schedule
) -> None:
    """Step through some rankings. A step is dense, so sparse rows are written out for it."""
    arrays, (rows, width), table = design.arrays, design.shape, design.items
    items = None if table is None or issparse(table) else table * scaling.item_gain
    length = arrays.n_entries / len(arrays)
    work = length * (100 + 20 * design.n_features + rows) + 20 * rows
    work += rows * width * (length if arrays.varying else 1) if table is not None else 0
    # Decay shrinks the kernel's scalar by at most the batch size, so it cannot underflow.
    size = max(1, int(max(_BATCH_WORK, 4 * columns.size) / work))
    for start in range(0, len(order), size):
        drawn = order[start : start + size]
        batch = arrays.take(drawn).chunk()
        if table is not None and issparse(table):
            written, places = used_rows(table, batch.items)
            batch, items = replace(batch, items=places), written * scaling.item_gain
        contexts = dense(design.contexts[drawn if batch.context is None else batch.context])
        contexts = scaling.scale_rows(np.vstack([contexts.T, np.ones(len(contexts))])).T
        features = (
            np.empty((0, 0)) if batch.features is None else batch.features * scaling.dyad_gain
        )
        done, taken = sgd.descend(
            batch,
            design.ties,
            np.ascontiguousarray(contexts),
            items,
            features,
            columns,
            beta,
            schedule.rate,
            schedule.decay,
            schedule.step,
            -np.inf if schedule.threshold is None else -np.log(schedule.threshold),
        )
        schedule.step, schedule.draws = schedule.step + taken, schedule.draws + done
        if done < len(drawn):
            raise diverged(schedule.step, schedule.rate)
