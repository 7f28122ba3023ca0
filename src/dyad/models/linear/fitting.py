"""Fitting a linear model: the penalty, the solver, and what may go wrong without a penalty."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from dyad._utils.messages import IdentifiabilityWarning, Message, Option, show_some, warn
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.models.linear import separation
from dyad.models.linear.automatic import choose_penalty
from dyad.models.linear.marginal_likelihood import Choice
from dyad.models.linear.problem import Form, Problem
from dyad.models.linear.sampling import sampled_start
from dyad.models.linear.scaling import BLOCKS, Scaling
from dyad.models.parametric import Training
from dyad.persistence.registry import record
from dyad.rankings.batch import ContextIds, labels_of
from dyad.rankings.moments import FeatureMoments
from dyad.rankings.schema import Schema
from dyad.rankings.tables import Table
from dyad.solvers import joint, lbfgs, mm, sgd
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.folds import gather
from dyad.solvers.objective import Point, Solution
from dyad.solvers.parts import LocalParts
from dyad.solvers.penalty import Penalty

DEFAULT_TOL = {"lbfgs": 1e-7, "mm": 1e-7, "sgd": 1e-6}
_SGD_ALPHA_SAMPLE = 20_000

# One strength for all blocks, or one for each that exists.
Alpha: TypeAlias = float | dict[str, float]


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
    alpha: Alpha
    n_iter: int
    online: OnlineState
    n_draws: int
    n_updates: int


class Fitter:
    """One fit of a linear estimator, of which it reads only the parameters.

    With an earlier estimate, the features' scaling follows both its data and these.
    """

    def __init__(
        self, model: Any, training: Training, form: Form, before: Estimate | None = None
    ) -> None:
        self.model, self.training, self.before = model, training, before
        self.moments = training.stats.moments
        if before is None:
            self.problem = Problem.of(training, form).at_power(
                training.checkpoint.state.get("power", 0.0)
            )
        else:
            self.moments = before.online.moments + self.moments
            scaling = form.scaling(training, self.moments)
            if form.damp:
                scaling = scaling.damped(
                    before.scaling.damping_of(form.scaling(training, before.online.moments))
                )
            self.problem = Problem(training, form, scaling)
        self.rng = check_random_state(model.random_state)

    @property
    def scaling(self) -> Scaling:
        """The problem's."""
        return self.problem.scaling

    @property
    def trace(self) -> float:
        """The trace of the Hessian at the origin."""
        return float(self.problem.at_origin.values.sum())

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
        n_rankings = round(stats.weight) if self.training.is_merged else stats.n_informative
        steps = n_rankings * solution.n_iter
        online = OnlineState(self.moments, stats.weight, steps, self.trace, point.nll)
        return Estimate(
            point.theta, self.scaling, alpha, solution.n_iter, online, schedule.draws, schedule.step
        )

    def _solve(self, progress: Progress) -> tuple[Alpha, Solution, sgd.Schedule]:
        alpha, start = self._start(progress)
        model, objective, checkpoint = self.model, self.problem.objective, self.training.checkpoint
        if self.problem.power:
            checkpoint.settled["power"] = self.problem.power
        checkpoint.settled["alphas" if isinstance(alpha, dict) else "alpha"] = alpha
        penalty, weight = penalty_of(self.scaling, alpha), objective.stats.weight
        tol = DEFAULT_TOL[model.solver] if model.tol is None else model.tol
        limits: dict[str, Any] = {"tol": tol, "max_iter": max(0, model.max_iter - start.n_iter)}
        schedule = self._schedule(self.trace / weight, penalty, weight)
        if model.solver == "sgd":
            limits |= {"progress": progress, "checkpoint": checkpoint}
            solution = sgd.solve(objective, start.curvature, penalty, schedule, self.rng, **limits)
        else:
            limits["callback"] = checkpoint.recorder(progress, start.n_iter)
            if model.solver == "mm":
                point = start.point or objective.origin
                solution = mm.solve(objective, point, start.curvature, penalty, **limits)
            else:
                solution = self._by_lbfgs(start, penalty, limits)
        return alpha, replace(solution, n_iter=solution.n_iter + start.n_iter), schedule

    def _by_lbfgs(self, start: Choice, penalty: Penalty, limits: dict[str, Any]) -> Solution:
        """Minimise, and go on under the likelihood's fitted parameters, if it has any."""
        objective, point, history = self.problem.objective, start.point, None
        if point is None:
            point, history = sampled_start(objective, start.curvature, penalty)
        solution, likelihood = joint.solve(
            objective, point, start.curvature, penalty, history=history, finish=True, **limits
        )
        if likelihood is not objective.likelihood:
            self.training = replace(self.training, likelihood=likelihood)
            self.problem = replace(self.problem, training=self.training)
        return solution

    def _start(self, progress: Progress) -> tuple[Alpha, Choice]:
        """Return the penalty's strengths, and where the solver starts."""
        model, checkpoint = self.model, self.training.checkpoint
        state = checkpoint.state
        start = Choice(penalty_of(self.scaling, 0.0), None, self.problem.at_origin)
        alpha = state.get("alphas", state.get("alpha"))
        if alpha is not None and model.solver != "sgd":
            point = self.problem.objective.at(state["theta"])
            return alpha, replace(
                start,
                point=point,
                curvature=self.problem.at_origin.at(point),
                n_iter=state["n_iter"],
            )
        if alpha is not None:
            return alpha, start
        if model.alpha != "auto":
            return self._given_alpha(), start
        if model.solver == "lbfgs":
            self.problem, choice = choose_penalty(
                self.problem, model.max_iter, progress, checkpoint
            )
            start = choice
        else:
            problem = self._sampled() if model.solver == "sgd" else self.problem
            title = f"{self.training.schema.model} alpha"
            with Progress(title, model.verbose, unit="iterations") as bar:
                problem, choice = choose_penalty(problem, 1000, bar, Checkpoint())
            self.problem = self.problem.at_power(problem.power)
            start = Choice(choice.penalty, None, self.problem.at_origin)
        return {name: choice.penalty.strengths[name] for name in self.scaling.used_blocks}, start

    def _given_alpha(self) -> Alpha:
        """Return the estimator's number, or its strength for each block that exists."""
        alpha, used = self.model.alpha, self.scaling.used_blocks
        if not isinstance(alpha, dict):
            return float(alpha)
        for name, strength in alpha.items():
            if (
                name not in BLOCKS
                or not isinstance(strength, Real)
                or not 0 < float(strength) < np.inf
            ):
                raise ValueError(
                    f"alpha has {name!r}: {strength!r}, but takes a positive number for each of "
                    f"the blocks {', '.join(BLOCKS)}"
                )
        lacking = [name for name in used if name not in alpha]
        if lacking:
            raise ValueError(f"alpha needs a strength for {' and '.join(lacking)} too")
        return {name: float(alpha[name]) for name in used}

    def _sampled(self) -> Problem:
        """Return the problem of a bounded sample of the rankings."""
        training, schema = self.training, self.training.schema
        share = _SGD_ALPHA_SAMPLE / training.stats.n_informative
        if share >= 1:
            return self.problem
        batch, ids = gather(training.parts, training.likelihood, share, schema.candidates(None))
        if ids is not None:
            batch = replace(batch, ids=ContextIds(pd.Index(ids, tupleize_cols=False)))
        sample = Training.of(LocalParts.of(batch), schema, training.likelihood, training.n_threads)
        return Problem.of(sample, self.problem.form)

    def _check_unpenalised(self, point: Point, progress: Progress) -> tuple[Point, Floats | None]:
        """Return the equivalent point of least norm, and a separating direction if there is one."""
        objective, at_origin, end = self.problem.objective, self.problem.at_origin, point
        if separation.ties_run_away(objective, point, at_origin):
            return point, point.theta
        if separation.sample_has_one_minimum(objective, point, at_origin):
            return point, None
        if self.model.solver == "lbfgs":  # its last gradient may be an estimate
            end = point = objective.at(point.theta)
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

    def _schedule(
        self, curvature: float, penalty: Penalty, weight: float, cooling: float = 1.0
    ) -> sgd.Schedule:
        """Return SGD's schedule; by default, η₀ is half the inverse curvature of a ranking."""
        model = self.model
        decays = {name: strength / weight for name, strength in penalty.strengths.items()}
        decay = min(decays[name] for name in self.scaling.used_blocks)
        auto = 0.5 * cooling / curvature if curvature else 1.0
        rate = auto if isinstance(model.learning_rate, str) else float(model.learning_rate)
        return sgd.Schedule(rate, decay, decays, model.threshold if model.selective else None)

    def one_pass(self) -> Estimate:
        """Make one pass of SGD, from the earlier estimate if there is one."""
        stats, size, before = self.training.stats, self.problem.objective.size, self.before
        if before is None:
            nothing = OnlineState(self.moments, 0.0, 0, 0.0)
            before = Estimate(np.zeros(size), self.scaling, 1.0, 0, nothing, 0, 0)
        alpha = before.alpha if self.model.alpha == "auto" else self._given_alpha()
        steps = before.online.steps
        weight, trace = before.online.weight + stats.weight, before.online.trace + self.trace
        # A stream has no epochs to judge progress by, so the automatic rate falls as 1/√t.
        cooling = 1 / np.sqrt(1 + steps / (5 * max(size, 10)))
        # It also starts gently, while the scaling rests on a handful of rankings.
        cooling *= min(1.0, ((steps + stats.n_rankings) / 20) ** 2)
        # The rate must suit this batch as well as the average one.
        steepest = max(trace / weight, self.trace / stats.weight)
        schedule = self._schedule(steepest, penalty_of(self.scaling, alpha), weight, cooling)
        schedule.step = steps
        theta = before.scaling.carried_to(self.scaling, before.theta)
        return Estimate(
            sgd.epoch(self.problem.objective, theta, schedule, self.rng).theta,
            self.scaling,
            alpha,
            before.n_iter + 1,
            OnlineState(self.moments, weight, schedule.step, trace),
            before.n_draws + schedule.draws,
            before.n_updates + schedule.step - steps,
        )


def pass_over_some_items(
    model: Any, training: Training, form: Form, before: Estimate | None
) -> Estimate:
    """Make one pass over a batch whose item table may differ from the model's.

    The pass sees only the effects of the batch's items, and those of new items are not kept.
    """
    if before is None:
        return Fitter(model, training, form).one_pass()
    batch, schema = training.local_parts[0], training.schema
    labels, cut = labels_of(batch.items), before.scaling.size - schema.n_items
    known, effects = labels >= 0, before.theta[cut:].copy()
    if not known.all():
        warn(
            f"{np.count_nonzero(~known)} items of this batch are new, and are ranked by their "
            "features alone; call fit to give them item effects",
            UserWarning,
        )
    table = None if schema.items is None else Table(batch.table)
    narrowed = replace(training, schema=replace(schema, n_items=len(labels), items=table))
    before = replace(
        before,
        theta=np.append(before.theta[:cut], np.where(known, effects[labels], 0)),
        scaling=replace(before.scaling, n_effects=len(labels)),
    )
    after = Fitter(model, narrowed, form, before).one_pass()
    effects[labels[known]] = after.theta[cut:][known]
    scaling = replace(after.scaling, n_effects=schema.n_items)
    return replace(after, theta=np.append(after.theta[:cut], effects), scaling=scaling)


def penalty_of(scaling: Scaling, alpha: Alpha) -> Penalty:
    """Return the penalty; a block that holds no parameter gets the strength of the first."""
    if not isinstance(alpha, dict):
        return Penalty.uniform(scaling.blocks, alpha)
    return Penalty(scaling.blocks, dict.fromkeys(BLOCKS, next(iter(alpha.values()))) | alpha)


def _name_direction(scaling: Scaling, theta: Floats, schema: Schema) -> str:
    """Name the labels or features that carry most of a direction."""
    matrix, beta, effects = scaling.split(theta)
    by_column, by_dyad = np.linalg.norm(matrix, axis=0), np.abs(beta)
    least, parts = 0.6 * np.concatenate([by_column, by_dyad, np.abs(effects)]).max(), []
    columns = schema.item_names if schema.items is None else schema.items.columns
    for kind, names, sizes in [
        ("label" if schema.uses_labels else "item feature", columns, by_column),
        ("dyad feature", schema.dyad_columns, by_dyad),
        ("the effect of item", schema.item_names, np.abs(effects)),
    ]:
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > least)]
        if len(order):
            parts.append(f"{kind} {show_some(order if names is None else names[order])}")
    return " and ".join(parts)
