"""Fitting more weights than the data have utility gaps, at a cost that follows the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from dyad._utils.memory import total_memory
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.models.linear.automatic import are_ids, choose_penalty
from dyad.models.linear.dual_validation import choose_setting
from dyad.models.linear.fitting import DEFAULT_TOL, Alpha, Fitter, penalty_of
from dyad.models.linear.kernel import Kernel, TooCoarseError, with_equal_contexts_merged
from dyad.models.linear.problem import Form
from dyad.models.linear.span import Span
from dyad.models.parametric import Training
from dyad.rankings.batch import Batch
from dyad.rankings.moments import Moments
from dyad.solvers import lbfgs, sgd
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.folds import gather
from dyad.solvers.objective import Point, Solution, is_close
from dyad.solvers.parts import LocalParts
from dyad.solvers.penalty import Penalty

_Recorder: TypeAlias = Callable[[Floats, float], None]

VECTORS_HELD = 40  # L-BFGS's history, the gradients in flight, and temporaries
# The weights from which a model counts as large: with a dense table of more columns, and without.
_NARROW, _LARGE_IF_WIDE, _LARGE = 128, 1 << 11, 1 << 18
# Of weights over data. Near 1 the kernel is almost singular, and sparse evaluations cost little.
_DENSE_EXCESS, _EXCESS_IF_CHOSEN, _SPARSE_EXCESS = 2, 1.5, 8
_MOST_GATHERED_CELLS, _SEARCH_STEPS = 1 << 27, 1000
_MOST_UNEVEN = 1e6  # the largest unscaled column's square, over the median one's


def wide_batch(model: Any, training: Training, form: Form) -> Batch | None:
    """Return the informative rankings, with equal contexts as one, if `WideFitter` suits them."""
    if not _is_wide(model, training, form):
        return None
    parts, stats, schema = training.parts, training.stats, training.schema
    if isinstance(parts, LocalParts) and parts.is_whole:
        batch = parts[0]
        if stats.n_informative < stats.n_rankings:
            batch = batch.take(np.flatnonzero(training.likelihood.effective_weights(batch.arrays)))
    else:
        rows = stats.n_entries if stats.varying else stats.n_informative
        cells = rows * schema.n_contexts * (not stats.sparse[0])
        if cells + stats.n_entries * schema.n_dyad_features > _MOST_GATHERED_CELLS:
            return None
        batch, _ = gather(parts, training.likelihood, 1.0, schema.candidates(None))
    batch = with_equal_contexts_merged(batch)
    context = batch.arrays.context
    # Held-out contexts say nothing of the weights of ids.
    if model.alpha == "auto" and context is not None and are_ids(batch, np.unique(context)):
        return None
    return batch


def _is_wide(model: Any, training: Training, form: Form) -> bool:
    stats, schema = training.stats, training.schema
    if model.solver != "lbfgs" or model.alpha == 0 or len(training.likelihood.freed().params):
        return False
    if training.device is not None:
        return False
    r, c, d = schema.widths
    only_labels = schema.uses_labels and not r and not d
    if only_labels or "theta" in training.checkpoint.state:
        return False
    moments = stats.moments
    if not form.scale and any(map(_is_uneven, (moments.contexts, moments.items, moments.dyads))):
        return False
    size, gaps = (r + 1) * c + d, stats.n_entries - stats.n_rankings
    dense = max(r * (not stats.sparse[0]), c * (not (stats.sparse[1] or schema.uses_labels)), d)
    if dense > _NARROW:
        excess = _EXCESS_IF_CHOSEN if model.alpha == "auto" else _DENSE_EXCESS
        return size > max(excess * gaps, _LARGE_IF_WIDE)
    return bool(r) and size > max(_SPARSE_EXCESS * gaps, _LARGE)


def _is_uneven(moments: Moments | None) -> bool:
    """Return whether some columns are so large that a Gram matrix would round the others away."""
    squares = np.empty(0) if moments is None else moments.variance + moments.mean**2
    return bool(squares.any() and squares.max() > _MOST_UNEVEN * np.median(squares[squares > 0]))


class WideFitter(Fitter):
    """Solves in the dual or, if that has fewer unknowns, in the span of the contexts and items."""

    def __init__(self, model: Any, training: Training, form: Form, batch: Batch) -> None:
        super().__init__(model, training, form)
        self._kernel = Kernel(self.problem, batch, batch.arrays.chunk(), training.stats.dtype)
        self._tol = DEFAULT_TOL["lbfgs"] if model.tol is None else model.tol

    @property
    def trace(self) -> float:
        """The trace of the Hessian at the origin."""
        return self._kernel.trace()

    @cached_property
    def _span(self) -> Span | None:
        """It is first read when the damping is settled."""
        return Span.of(self._kernel)

    def _solve(self, progress: Progress) -> tuple[Alpha, Solution, sgd.Schedule]:
        alpha, checkpoint = self._alpha(progress), self.training.checkpoint
        checkpoint.settled["alphas" if isinstance(alpha, dict) else "alpha"] = alpha
        checkpoint.settled["power"] = self.problem.power
        penalty, done = penalty_of(self.scaling, alpha), checkpoint.state.get("n_iter", 0)
        counter = count(done + 1)

        def record(unknowns: Floats, loss: float) -> None:
            progress.step(loss=loss)
            checkpoint.keep({"unknowns": unknowns, "n_iter": next(counter)})

        start, max_iter = checkpoint.state.get("unknowns"), max(0, self.model.max_iter - done)
        solution = self._minimise(alpha, start, max_iter, record)
        schedule = self._schedule(0.0, penalty, self.training.stats.weight)
        return alpha, replace(solution, n_iter=done + solution.n_iter), schedule

    def _alpha(self, progress: Progress) -> Alpha:
        state = self.training.checkpoint.state
        if (settled := state.get("alphas", state.get("alpha"))) is not None:
            return settled
        if self.model.alpha != "auto":
            return self._given_alpha()
        damping = self.problem.damping
        # The span mixes the columns, so their damping cannot be chosen there.
        if not (damping and damping.has_heavy_tails) and self._span:
            _, choice = choose_penalty(self._span.problem, _SEARCH_STEPS, progress, Checkpoint())
            penalty = choice.penalty
        else:
            setting = choose_setting(self._kernel, progress)
            penalty, self._kernel = setting.penalty, self._kernel.at_power(setting.power)
            self.problem = self._kernel.problem
        return {name: penalty.strengths[name] for name in self.scaling.used_blocks}

    def _minimise(
        self, alpha: Alpha, start: Floats | None, max_iter: int, record: _Recorder
    ) -> Solution:
        if self._span:
            return self._in_span(self._span, alpha, start, max_iter, record)
        whole, penalty = Span(self.problem, None, None), penalty_of(self.scaling, alpha)
        if start is not None and len(start) != self._kernel.chunk.n_entries:
            return self._in_span(whole, alpha, start, max_iter, record)
        try:
            solution = self._in_dual(penalty, start, max_iter, record)
        except TooCoarseError:
            self._kernel = replace(self._kernel, dtype=np.dtype(np.float64))
            solution = self._in_dual(penalty, start, max_iter, record)
        left, room = max_iter - solution.n_iter, total_memory() / (8 * self.scaling.size)
        if solution.converged or not left or room < VECTORS_HELD:
            return solution
        # The dual stalls if collinear features make the kernel singular, and the penalty is weak.
        rest = self._in_span(whole, alpha, solution.point.theta, left, record)
        return replace(rest, n_iter=solution.n_iter + rest.n_iter)

    def _in_span(
        self, span: Span, alpha: Alpha, start: Floats | None, max_iter: int, record: _Recorder
    ) -> Solution:
        objective, curvature = span.problem.objective, span.problem.at_origin
        point = objective.origin if start is None else objective.at(start)
        solution = lbfgs.solve(
            objective,
            point,
            curvature if start is None else curvature.at(point),
            penalty_of(span.problem.scaling, alpha),
            tol=self._tol,
            max_iter=max_iter,
            callback=lambda point, penalty: record(point.theta, penalty.value(point)),
        )
        return replace(solution, point=_end(span.lifted(solution.point.theta), solution.point.nll))

    def _in_dual(
        self, penalty: Penalty, start: Floats | None, max_iter: int, record: _Recorder
    ) -> Solution:
        kernel = self._kernel
        newton, stats = kernel.newton(penalty.strengths, checked=True), self.training.stats
        chance = newton.value(newton.origin)

        point, n_iter, converged = newton.minimise(
            newton.origin if start is None else newton.at(start),
            lambda decrement, nll: is_close(decrement, nll, chance, stats, self._tol),
            max_iter,
            lambda point: record(point.coefficients, newton.value(point)),
        )
        theta = kernel.theta(point.coefficients, penalty.strengths)
        return Solution(_end(theta, newton.loss(point.utilities)[0]), n_iter, converged)


def _end(theta: Floats, nll: float) -> Point:
    """Return a fit's last point, without the gradient, which nothing reads."""
    return Point(theta, nll, np.empty(0))
