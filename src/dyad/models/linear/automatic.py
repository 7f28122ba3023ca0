"""What ``alpha="auto"`` does: the marginal likelihood first, and then held-out contexts."""

from dataclasses import replace

import numpy as np

from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.models.linear.cross_validation import Fold, correct
from dyad.models.linear.marginal_likelihood import Choice, log_limits, maximise, rounded
from dyad.models.linear.problem import Problem
from dyad.models.parametric import Training
from dyad.rankings.batch import Batch
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.folds import N_FOLDS, Folds, gather
from dyad.solvers.parts import LocalParts

_MOST_RANKINGS, _MOST_ENTRIES, _FEWEST_SAMPLED = 10_000, 1_000_000, 30
_AMPLE = 50  # independent observations for each effective parameter
_ENOUGH_HELD_OUT = 1500


def choose_penalty(
    problem: Problem, max_iter: int, progress: Progress, checkpoint: Checkpoint
) -> Choice:
    """Return a strength for each block.

    Large data are validated on a sample, whose correction is carried over to the whole.
    """
    choice = maximise(problem, max_iter, progress, checkpoint)
    training, stats = problem.training, problem.training.stats
    share = min(1.0, _MOST_RANKINGS / stats.n_informative, _MOST_ENTRIES / stats.n_entries)
    too_few = share < 1 and share * stats.n_informative < _FEWEST_SAMPLED
    if problem.at_origin.has_only_labels or too_few:
        return choice
    batch, ids = gather(
        training.parts, training.likelihood, share, training.schema.candidates(None)
    )
    weights = training.likelihood.effective_weights(batch.arrays)
    folds = Folds(batch, ids, weights)
    if folds.n_units < N_FOLDS or folds.n_units / share > _AMPLE * choice.df:
        return choice

    def weighted(weights: Floats) -> Training:
        rows = np.flatnonzero(weights)
        part = batch.take(rows)
        parts = LocalParts.of(replace(part, arrays=replace(part.arrays, weights=weights[rows])))
        return Training.of(parts, training.schema, training.likelihood, training.n_threads)

    start = choice
    if share < 1:
        problem = Problem(weighted(weights), problem.form)
        start = maximise(problem, max_iter, progress, Checkpoint())
    limits = log_limits(problem.at_origin)
    if _are_ids(batch, folds):
        limits.pop("interactions", None)
    n_folds = int(np.ceil(_ENOUGH_HELD_OUT * N_FOLDS / folds.n_units))
    # Each fold is scaled by its own training side, so that it meets extreme contexts as new data do.
    splits = [
        Fold(Problem(weighted(weights * (1 - held)), problem.form), weighted(weights * held))
        for held in folds.held[:n_folds]
        if held.any() and (held < 1).any()
    ]
    if not limits or not splits:
        return choice
    found = correct(splits, start.penalty, limits).strengths
    strengths = {
        name: rounded(strength * found[name] / start.penalty.strengths[name])
        for name, strength in choice.penalty.strengths.items()
    }
    return replace(choice, penalty=replace(choice.penalty, strengths=strengths))


def _are_ids(batch: Batch, folds: Folds) -> bool:
    """Return whether most context features occur in one context only, and so cannot be tested."""
    if batch.arrays.varying or not batch.contexts.shape[1]:
        return False
    first = np.unique(folds.units, return_index=True)[1]
    occurrences = np.ravel((batch.contexts[first] != 0).sum(axis=0))
    return bool(np.count_nonzero(occurrences == 1) > 0.9 * np.count_nonzero(occurrences))
