"""What ``alpha="auto"`` does: the marginal likelihood first, and then held-out contexts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.models.linear.cross_validation import Fold, Setting, Split, correct
from dyad.models.linear.marginal_likelihood import Choice, log_limits, maximise, rounded
from dyad.models.linear.problem import Form, Problem
from dyad.models.parametric import Training
from dyad.rankings.batch import Batch
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.folds import N_FOLDS, Folds, gather
from dyad.solvers.parts import LocalParts
from dyad.solvers.penalty import Penalty

_MOST_RANKINGS, _MOST_ENTRIES, _FEWEST_SAMPLED = 10_000, 1_000_000, 30
_AMPLE = 50  # independent observations for each effective parameter
_ENOUGH_HELD_OUT, _ENOUGH_IF_FRUGAL = 1500, 500
_SMALL_SHARE, _LONG = 0.2, 20  # the latter in entries for each context


def choose_penalty(
    problem: Problem, max_iter: int, progress: Progress, checkpoint: Checkpoint
) -> tuple[Problem, Choice]:
    """Return the problem under the damping that suits it, and a strength for each block.

    Large data are validated on a sample, whose correction is carried over to the whole.
    """
    choice = maximise(problem, max_iter, progress, checkpoint)
    training, stats = problem.training, problem.training.stats
    share = min(1.0, _MOST_RANKINGS / stats.n_informative, _MOST_ENTRIES / stats.n_entries)
    too_few = share < 1 and share * stats.n_informative < _FEWEST_SAMPLED
    if problem.at_origin.has_only_labels or too_few:
        return problem, choice
    sample = Sample(training, share)
    if not N_FOLDS <= sample.folds.n_units <= _AMPLE * choice.df * share:
        return problem, choice
    # With few choices in each context the marginal likelihood is sound, and a small sample is not.
    if share < _SMALL_SHARE and share * stats.n_entries < _LONG * sample.folds.n_units:
        return problem, choice
    part, before = problem, choice.penalty
    if share < 1:
        part = Problem.of(sample.weighted(sample.weights), problem.form)
        before = maximise(part, max_iter, progress, Checkpoint()).penalty
    found = sample.validate(
        part,
        before,
        log_limits(part),
        lambda trained, kept, held: Fold(trained, sample.weighted(held)),
    )
    strengths = {
        name: rounded(strength * found.penalty.strengths[name] / before.strengths[name])
        for name, strength in choice.penalty.strengths.items()
    }
    choice = replace(choice, penalty=replace(choice.penalty, strengths=strengths))
    if found.power:
        problem = problem.at_power(found.power)
        choice = replace(choice, point=problem.objective.origin, curvature=problem.at_origin)
    return problem, choice


class Sample:
    """A share of the training data in memory, with its folds."""

    def __init__(self, training: Training, share: float) -> None:
        self._training, items = training, training.schema.candidates(None)
        self.batch, ids = gather(training.parts, training.likelihood, share, items)
        self.weights = training.likelihood.effective_weights(self.batch.arrays)
        self.folds = Folds(self.batch, ids, self.weights)

    def weighted(self, weights: Floats) -> Training:
        """Return the rankings under other weights, without those that have none."""
        whole, rows = self._training, np.flatnonzero(weights)
        part = self.batch.take(rows)
        parts = LocalParts.of(replace(part, arrays=replace(part.arrays, weights=weights[rows])))
        return Training.of(parts, whole.schema, whole.likelihood, whole.n_threads, whole.device)

    def validate(
        self,
        problem: Problem,
        start: Penalty,
        limits: dict[str, tuple[float, float]],
        split: Callable[[Problem, Floats, Floats], Split],
        *,
        frugal: bool = False,
    ) -> Setting:
        """Return the setting of the least held-out loss.

        `split` gets a fold's training problem, and the rankings' weights on either side. If its
        fits are costly, a `frugal` search takes fewer folds and rounds.
        """
        if are_ids(self.batch, np.unique(self.folds.units, return_index=True)[1]):
            limits.pop("interactions", None)
        enough = _ENOUGH_IF_FRUGAL if frugal else _ENOUGH_HELD_OUT
        n_folds = int(np.ceil(enough * N_FOLDS / self.folds.n_units))
        folds = (self._fold(held, problem.form) for held in self.folds.held[:n_folds])
        splits = [split(*fold) for fold in folds if fold is not None]
        if not limits or not splits:
            return Setting(start)
        damping = problem.damping
        heavy_tails = "interactions" in limits and damping is not None and damping.has_heavy_tails
        n_held = self.folds.n_units * len(splits) / N_FOLDS
        return correct(splits, start, limits, heavy_tails, n_held, by_secant=frugal)

    def _fold(self, held: Floats, form: Form) -> tuple[Problem, Floats, Floats] | None:
        """Return the split that holds out these shares of the rankings, unless a side is empty."""
        if (held == 1).all():
            return None
        kept = self.weights * (1 - held)
        problem = Problem.of(self.weighted(kept), form)
        if problem.damping is not None:
            # One stray value has a loss that no penalty but the highest would bound.
            held = held * ~problem.damping.strays(self.batch, problem.training.stats.moments)
        return (problem, kept, self.weights * held) if held.any() else None


def are_ids(batch: Batch, distinct: Ints) -> bool:
    """Return whether most context features occur in one context only, and so cannot be tested."""
    if batch.arrays.varying or not batch.contexts.shape[1]:
        return False
    occurrences = np.ravel((batch.contexts[distinct] != 0).sum(axis=0))
    return bool(np.count_nonzero(occurrences == 1) > 0.9 * np.count_nonzero(occurrences))
