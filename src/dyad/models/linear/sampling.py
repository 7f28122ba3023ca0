"""A linear model's objective on a sample of the rankings, and a start from near its minimum."""

from dataclasses import replace

import numpy as np

from dyad.solvers import lbfgs
from dyad.solvers.objective import Objective, Point, Term
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Preconditioner

_CHOICES_PER_WEIGHT, _FEWEST_RANKINGS = 60, 4000
_LEAST_SHARE, _MOST_SHARE = 0.03, 0.15
_ITERATIONS = 3  # more would fit the sample's own noise


def sampled(term: Term, share: float) -> Term:
    """Return the term of one ranking from each run of 1 / share, weighted to stand for all."""
    design, n = term.part, len(term.part.arrays)
    count = int(np.ceil(share * n))
    cuts = np.arange(count + 1) * n // max(1, count)
    rows = cuts[:-1] + (np.diff(cuts) * np.random.default_rng(0).random(count)).astype(np.int64)
    arrays = design.arrays.take(rows)
    arrays = replace(
        arrays,
        weights=term.likelihood.effective_weights(arrays) * np.diff(cuts),
        context=rows if arrays.context is None else arrays.context,
    )
    part = term.utility.design(arrays, design.contexts, design.items, design.ties)
    return replace(term, part=part)


def share_for(objective: Objective, choices_per_weight: float, fewest_rankings: int) -> float:
    """Return the share of the rankings that holds so many choices for each parameter."""
    stats = objective.stats
    choices = max(stats.n_stored - stats.n_rankings * (not stats.open_tail), stats.n_informative)
    return max(choices_per_weight * objective.size / choices, fewest_rankings / stats.n_informative)


def sampled_start(
    objective: Objective, preconditioner: Preconditioner, penalty: Penalty
) -> tuple[Point, lbfgs.History | None]:
    """Return where to start, and what L-BFGS has learnt of the curvature on its way there.

    On large data, a few iterations on a sample get as far as two on the whole.
    """
    share = max(share_for(objective, _CHOICES_PER_WEIGHT, _FEWEST_RANKINGS), _LEAST_SHARE)
    if share > _MOST_SHARE or objective.utility.has_only_labels:  # type: ignore[attr-defined]
        return objective.origin, None
    sample = objective.on_sample(sampled, share)
    run = lbfgs.Run(sample, sample.origin, preconditioner.whitening(penalty), penalty)
    run.minimise(0.0, _ITERATIONS)
    gain, stats = sample.origin.nll - penalty.value(run.point), objective.stats
    # Noise alone gains half of this, and a start from it would be worse than the origin.
    if not gain > objective.size / share * stats.weight / stats.n_informative:
        return objective.origin, None
    point = objective.at(run.point.theta)
    # Where a few rankings hold most of the weight, a sample stands for nothing.
    if abs(point.nll - run.point.nll) < gain:
        objective.first_nll = sample.origin.nll
    elif not penalty.value(point) < objective.origin.nll:
        return objective.origin, None
    return point, run.history
