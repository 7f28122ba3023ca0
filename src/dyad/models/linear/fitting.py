"""Fitting a linear model: the penalty, the solver, and what may go wrong without a penalty."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from dyad._utils.messages import IdentifiabilityWarning, Message, Option, show_some, warn
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.models.linear import separation
from dyad.models.linear.curvature import Curvature
from dyad.models.linear.marginal_likelihood import choose_alpha
from dyad.models.linear.scaling import Scaling
from dyad.models.linear.utility import LinearUtility
from dyad.models.parametric import Training
from dyad.persistence.registry import record
from dyad.rankings.moments import FeatureMoments
from dyad.rankings.schema import Schema
from dyad.solvers import lbfgs, mm, sgd
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Point, Solution
from dyad.solvers.parts import LocalParts
from dyad.solvers.penalty import Penalty

DEFAULT_TOL = {"lbfgs": 1e-7, "mm": 1e-7, "sgd": 1e-6}
_SGD_ALPHA_SAMPLE = 20_000


@record("Stream")
@dataclass(frozen=True)
class OnlineState:
    """What is known of the data seen so far. `nll` is NaN after `partial_fit`."""

    moments: FeatureMoments
    weight: float
    steps: int
    trace: float  # of the Hessian at the origin
    nll: float = float("nan")


@dataclass(frozen=True)
class Estimate:
    """The result of a fit. `n_draws` and `n_updates` count SGD's rankings."""

    theta: Floats
    scaling: Scaling
    alpha: float
    n_iter: int
    online: OnlineState
    n_draws: int
    n_updates: int


class Fitter:
    """One fit of a linear estimator, of which it reads only the parameters."""

    def __init__(
        self, model: Any, training: Training, earlier: FeatureMoments | None = None
    ) -> None:
        self.model, self.training, stats, schema = model, training, training.stats, training.schema
        self.moments = stats.moments if earlier is None else earlier + stats.moments
        self.scaling = Scaling.of(
            self.moments,
            schema.widths[1],
            scale=model.scale,
            intercept=model.fit_intercept,
            varying=stats.varying,
        )
        utility = LinearUtility(self.scaling, stats, schema.uses_labels, training.n_threads)
        self.objective = training.objective(utility)
        self.at_origin = Curvature(self.objective, self.objective.origin)
        self.trace = float(self.at_origin.values.sum())
        self.rng = check_random_state(model.random_state)

    def fit(self) -> Estimate:
        """Minimise the objective, and warn if the result means little."""
        model, stats, schema = self.model, self.training.stats, self.training.schema
        unit = "epochs" if model.solver == "sgd" else "iterations"
        with Progress(schema.model, model.verbose, unit=unit) as progress:
            alpha, solution, schedule = self._solve(progress)
            point, direction = solution.point, None
            if alpha == 0:
                point, direction = self._check_unpenalised(point, progress)
        if direction is not None:
            message = Message(
                "the data show separation: the likelihood rises without bound along "
                f"{_name_direction(self.scaling, direction, schema)}, so no finite estimate exists "
                "and the weights mean little; pass ",
                Option("alpha", "auto"),
                " or a positive alpha",
            )
            warn(message, IdentifiabilityWarning)
        elif not solution.converged:
            remedy = f"raise max_iter (now {model.max_iter}), tol or alpha"
            if model.solver == "sgd":
                remedy += ", or change learning_rate, scale or solver"
            warn(
                f"solver={model.solver!r} stopped after {solution.n_iter} {unit} without reaching "
                f"its tolerance; {remedy}",
                ConvergenceWarning,
            )
        steps = stats.n_informative * solution.n_iter
        online = OnlineState(self.moments, stats.weight, steps, self.trace, point.nll)
        return Estimate(
            point.theta, self.scaling, alpha, solution.n_iter, online, schedule.draws, schedule.step
        )

    def _solve(self, progress: Progress) -> tuple[float, Solution, sgd.Schedule]:
        model, objective, checkpoint = self.model, self.objective, self.training.checkpoint
        alpha, point, curvature, n_iter = self._start(progress)
        checkpoint.settled["alpha"] = alpha
        penalty, weight = Penalty.uniform(self.scaling.blocks, alpha), objective.stats.weight
        tol = DEFAULT_TOL[model.solver] if model.tol is None else model.tol
        limits: dict[str, Any] = {"tol": tol, "max_iter": max(0, model.max_iter - n_iter)}
        schedule = self._schedule(self.trace / weight, alpha / weight)
        if model.solver == "sgd":
            limits |= {"progress": progress, "checkpoint": checkpoint}
            solution = sgd.solve(objective, curvature, penalty, schedule, self.rng, **limits)
        else:
            solve = lbfgs.solve if model.solver == "lbfgs" else mm.solve
            callback = checkpoint.recorder(progress, n_iter)
            solution = solve(objective, point, curvature, penalty, callback=callback, **limits)
        return alpha, replace(solution, n_iter=solution.n_iter + n_iter), schedule

    def _start(self, progress: Progress) -> tuple[float, Point, Curvature, int]:
        """Return alpha, and the point to go on from with its curvature and its iterations."""
        model, objective, checkpoint = self.model, self.objective, self.training.checkpoint
        state = checkpoint.state
        if "alpha" in state and model.solver != "sgd":
            point = objective.at(state["theta"])
            return state["alpha"], point, self.at_origin.at(point), state["n_iter"]
        alpha = state.get("alpha", model.alpha)
        if alpha == "auto" and model.solver == "lbfgs":
            return choose_alpha(objective, self.at_origin, model.max_iter, progress, checkpoint)
        if alpha == "auto":
            sample = self._sampled() if model.solver == "sgd" else self
            with Progress(
                f"{self.training.schema.model} alpha", model.verbose, unit="iterations"
            ) as bar:
                alpha = choose_alpha(sample.objective, sample.at_origin, 1000, bar, Checkpoint())[0]
        return float(alpha), objective.origin, self.at_origin, 0

    def _sampled(self) -> Fitter:
        """Return the fitter of a bounded sample of the rankings."""
        training = self.training
        share = _SGD_ALPHA_SAMPLE / training.stats.n_informative
        if share >= 1:
            return self
        drawn = []
        for batch in training.local_parts:
            rows = np.flatnonzero(training.likelihood.effective_weights(batch.arrays))
            size = int(np.ceil(share * len(rows)))
            drawn.append(batch.take(self.rng.choice(rows, size, replace=False)))
        parts = LocalParts.of(*drawn)
        return Fitter(
            self.model, Training.of(parts, training.schema, training.likelihood, training.n_threads)
        )

    def _check_unpenalised(self, point: Point, progress: Progress) -> tuple[Point, Floats | None]:
        """Return the equivalent point of least norm, and a separating direction if there is one."""
        objective, at_origin, end = self.objective, self.at_origin, point
        if self.model.solver == "sgd":
            # SGD stops too early to reveal separation, so finish with L-BFGS.
            end = lbfgs.solve(
                objective,
                point,
                at_origin,
                Penalty.uniform(self.scaling.blocks, 0.0),
                tol=DEFAULT_TOL["lbfgs"],
                max_iter=1000,
                callback=Checkpoint().recorder(progress, 0),
            ).point
        elif not at_origin.has_only_labels:
            end = point = separation.minimum_norm(objective, point, at_origin)
        return point, separation.separating_direction(objective, end, at_origin)

    def _schedule(self, curvature: float, decay: float, cooling: float = 1.0) -> sgd.Schedule:
        """Return SGD's schedule; by default, η₀ is half the inverse curvature of a ranking."""
        model = self.model
        auto = 0.5 * cooling / curvature if curvature else 1.0
        rate = auto if isinstance(model.learning_rate, str) else float(model.learning_rate)
        return sgd.Schedule(rate, decay, model.threshold if model.selective else None)

    def continue_from(self, before: Estimate | None) -> Estimate:
        """Make one pass of SGD, from an earlier estimate if there is one."""
        stats, size = self.training.stats, self.objective.size
        if before is None:
            nothing = OnlineState(self.moments, 0.0, 0, 0.0)
            before = Estimate(np.zeros(size), self.scaling, 1.0, 0, nothing, 0, 0)
        alpha = before.alpha if self.model.alpha == "auto" else float(self.model.alpha)
        steps = before.online.steps
        weight, trace = before.online.weight + stats.weight, before.online.trace + self.trace
        # A stream has no epochs to judge progress by, so the automatic rate falls as 1/√t.
        cooling = 1 / np.sqrt(1 + steps / (5 * max(size, 10)))
        # It also starts gently, while the scaling rests on a handful of rankings.
        cooling *= min(1.0, ((steps + stats.n_rankings) / 20) ** 2)
        # The rate must suit this batch as well as the average one.
        steepest = max(trace / weight, self.trace / stats.weight)
        schedule = self._schedule(steepest, alpha / weight, cooling)
        schedule.step = steps
        theta = before.scaling.carried_to(self.scaling, before.theta)
        return Estimate(
            sgd.epoch(self.objective, theta, schedule, self.rng).theta,
            self.scaling,
            alpha,
            before.n_iter + 1,
            OnlineState(self.moments, weight, schedule.step, trace),
            before.n_draws + schedule.draws,
            before.n_updates + schedule.step - steps,
        )


def _name_direction(scaling: Scaling, theta: Floats, schema: Schema) -> str:
    """Name the labels or features that carry most of a direction."""
    matrix, beta = scaling.split(theta)
    by_column, by_dyad = np.linalg.norm(matrix, axis=0), np.abs(beta)
    least, parts = 0.6 * np.append(by_column, by_dyad).max(), []
    columns = schema.item_names if schema.items is None else schema.items.columns
    for kind, names, sizes in [
        ("label" if schema.uses_labels else "item feature", columns, by_column),
        ("dyad feature", schema.dyad_columns, by_dyad),
    ]:
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > least)]
        if len(order):
            parts.append(f"{kind} {show_some(order if names is None else names[order])}")
    return " and ".join(parts)
