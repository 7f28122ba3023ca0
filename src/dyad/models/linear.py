"""What the four linear models share: one objective, three solvers, and one way to predict."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from dyad._progress import Progress
from dyad._warnings import IdentifiabilityWarning, warn
from dyad.models.base import N_JOBS, THRESHOLD, TIES, VERBOSE, warn_about_labels
from dyad.models.inputs import Dyads, Schema, by_label
from dyad.models.online import OnlineRanker
from dyad.optimize import flat, lbfgs, mm, sgd
from dyad.optimize.curvature import Curvature
from dyad.optimize.evidence import choose_alpha
from dyad.optimize.objective import Objective, Point, Solution
from dyad.optimize.scaling import FeatureMoments
from dyad.rankings._tables import show_some
from dyadcore.design import Design
from dyadcore.lists import Floats
from dyadcore.memory import require_memory
from dyadcore.parallel import serial_blas

_DEFAULT_TOL = {"lbfgs": 1e-7, "mm": 1e-7, "sgd": 1e-6}
_SGD_ALPHA_SAMPLE = 20_000
_VECTORS_HELD = 40  # L-BFGS's history, the gradients in flight, and temporaries


@dataclass(frozen=True)
class _Stream:
    """What `partial_fit` needs of the data seen so far."""

    moments: FeatureMoments
    weight: float
    steps: int
    trace: float


class LinearRanker(OnlineRanker):
    """Utilities xᵀWy + βᵀz. A subclass says which features it uses, and how it shows W and β."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "alpha": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "solver": [StrOptions(set(_DEFAULT_TOL))],
        "ties": TIES,
        "fit_intercept": ["boolean"],
        "scale": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "selective": ["boolean"],
        "threshold": THRESHOLD,
        "random_state": ["random_state"],
        "n_jobs": N_JOBS,
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        solver: str = "lbfgs",
        ties: str = "efron",
        fit_intercept: bool = True,
        scale: bool = True,
        tol: float | None = None,
        max_iter: int = 1000,
        learning_rate: float | str = "auto",
        selective: bool = False,
        threshold: float = 0.55,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.alpha = alpha
        self.solver = solver
        self.ties = ties
        self.fit_intercept = fit_intercept
        self.scale = scale
        self.tol = tol
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.selective = selective
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @abstractmethod
    def _publish(self, W: Floats, beta: Floats) -> None:
        """Set the fitted attributes; W's last row is the intercept."""

    @abstractmethod
    def _weights(self) -> tuple[Floats, Floats]:
        """Return W and β from the fitted attributes."""

    def _objective(
        self, dyads: Dyads, schema: Schema, earlier: FeatureMoments | None = None
    ) -> Objective:
        items = self._item_side(dyads.items, schema)
        n_columns = schema.n_items if items is None else items.shape[1]
        size = (schema.n_contexts + 1) * n_columns + schema.n_dyad_features
        if not (
            schema.n_dyad_features or (n_columns and (schema.n_contexts or self.fit_intercept))
        ):
            remedy = "context features or fit_intercept=True" if n_columns else "dyad features"
            raise ValueError(f"{schema.model} has nothing to fit: it needs {remedy}")
        if self.solver == "mm":
            mm.refuse_large(size)
        require_memory(
            8.0 * _VECTORS_HELD * size, f"fitting {size:,} weights", "use fewer features or labels"
        )
        return Objective(
            dyads.lists,
            dyads.contexts,
            items,
            scale=self.scale,
            intercept=self.fit_intercept,
            efron=self._efron,
            n_threads=self._n_threads,
            earlier=earlier,
        )

    @staticmethod
    def _item_side(items: Any, schema: Schema) -> Floats | None:
        """Return the item features: None for labels, and no columns if items do not count."""
        if schema.uses_labels:
            return None
        return items if items.ndim == 2 else np.empty((len(items), 0))

    def _fit(self, dyads: Dyads, schema: Schema) -> None:
        if self.selective and self.solver != "sgd":
            raise ValueError("selective=True samples rankings one by one, so it needs solver='sgd'")
        unit = "epochs" if self.solver == "sgd" else "iterations"
        with serial_blas(), Progress(schema.model, self.verbose, unit=unit) as progress:
            objective = self._objective(dyads, schema)
            at_origin = Curvature(objective, objective.origin)
            alpha, solution, schedule = self._solve(objective, at_origin, dyads, schema, progress)
            point, direction = solution.point, None
            if alpha == 0:
                if self.solver != "sgd" and not objective.design.has_only_labels:
                    point = flat.minimum_norm(objective, point, at_origin)
                # Separation shows only at the end of the road, where SGD does not arrive.
                end = point
                if self.solver == "sgd":
                    end = lbfgs.solve(
                        objective,
                        point,
                        at_origin,
                        0,
                        tol=_DEFAULT_TOL["lbfgs"],
                        max_iter=1000,
                        progress=progress,
                    ).point
                direction = flat.separating_direction(objective, end, at_origin)

        if schema.uses_labels:
            warn_about_labels(dyads.lists, objective.label_groups, schema)
        if direction is not None:
            warn(
                "the data show separation: the likelihood rises without bound along "
                f"{_name_direction(objective, direction, schema)}, so no finite estimate exists "
                "and the weights mean little; pass alpha='auto' or a positive alpha",
                IdentifiabilityWarning,
            )
        elif not solution.converged:
            warn(
                f"solver={self.solver!r} stopped after {solution.n_iter} {unit} without reaching "
                f"its tolerance; raise max_iter (now {self.max_iter}), tol or alpha"
                + (", or change learning_rate, scale or solver" if self.solver == "sgd" else ""),
                ConvergenceWarning,
            )
        evidence = dyads.lists.evidence()
        steps = int(np.count_nonzero(evidence)) * solution.n_iter
        stream = _Stream(objective.moments, evidence.sum(), steps, at_origin.values.sum())
        self._finish(objective, point, alpha, solution.n_iter, stream)
        self.n_draws_, self.n_updates_ = schedule.draws, schedule.step

    def _solve(
        self,
        objective: Objective,
        at_origin: Curvature,
        dyads: Dyads,
        schema: Schema,
        progress: Progress,
    ) -> tuple[float, Solution, sgd.Schedule]:
        tol = _DEFAULT_TOL[self.solver] if self.tol is None else self.tol
        rng = check_random_state(self.random_state)
        point, curvature, n_iter = objective.origin, at_origin, 0
        if not isinstance(self.alpha, str):
            alpha = float(self.alpha)
        elif self.solver == "lbfgs":
            alpha, point, curvature, n_iter = choose_alpha(
                objective, at_origin, max_iter=self.max_iter, progress=progress
            )
        else:
            sample, informative = objective, np.flatnonzero(dyads.lists.evidence())
            if self.solver == "sgd" and len(informative) > _SGD_ALPHA_SAMPLE:
                drawn = rng.choice(informative, _SGD_ALPHA_SAMPLE, replace=False)
                sample = self._objective(dyads.take(drawn), schema)
                curvature = Curvature(sample, sample.origin)
            with Progress(f"{schema.model} alpha", self.verbose, unit="iterations") as choosing:
                alpha = choose_alpha(sample, curvature, max_iter=1000, progress=choosing)[0]

        limits: dict[str, Any] = {
            "tol": tol,
            "max_iter": self.max_iter - n_iter,
            "progress": progress,
        }
        weight = float(dyads.lists.evidence().sum())
        schedule = self._schedule(at_origin.values.sum() / weight, alpha / weight)
        if self.solver == "lbfgs":
            solution = lbfgs.solve(objective, point, curvature, alpha, **limits)
        elif self.solver == "mm":
            solution = mm.solve(objective, at_origin, alpha, **limits)
        else:
            solution = sgd.solve(objective, at_origin, alpha, schedule, rng, **limits)
        return alpha, replace(solution, n_iter=solution.n_iter + n_iter), schedule

    def _schedule(self, curvature: float, decay: float, cooling: float = 1.0) -> sgd.Schedule:
        """Return SGD's schedule; by default, η₀ is half the inverse curvature of a ranking."""
        auto = 0.5 * cooling / curvature if curvature else 1.0
        rate = auto if isinstance(self.learning_rate, str) else float(self.learning_rate)
        return sgd.Schedule(rate, decay, self.threshold if self.selective else None)

    def _finish(
        self, objective: Objective, point: Point, alpha: float, n_iter: int, stream: _Stream
    ) -> None:
        scaling = objective.user_scaling
        self._publish(*scaling.split(scaling.weights(point.theta).astype(objective.design.dtype)))
        self._theta, self._scaling = point.theta, scaling
        self.alpha_, self.n_iter_, self._stream = alpha, n_iter, stream

    def _continue(self, dyads: Dyads, schema: Schema) -> None:
        before = self._stream if self.__sklearn_is_fitted__() else None
        objective = self._objective(dyads, schema, None if before is None else before.moments)
        theta = np.zeros(objective.size)
        weight = float(dyads.lists.evidence().sum())
        trace = float(Curvature(objective, objective.origin).values.sum())
        steepest, steps, n_iter, alpha = trace / weight, 0, 0, 1.0
        if before is not None:
            theta = self._scaling.carried_to(objective.user_scaling, self._theta)
            trace += before.trace
            weight, steps, n_iter, alpha = (
                before.weight + weight,
                before.steps,
                self.n_iter_,
                self.alpha_,
            )
        alpha = alpha if isinstance(self.alpha, str) else float(self.alpha)
        # A stream has no epochs to judge progress by, so the automatic rate falls as 1/√t.
        cooling = 1 / np.sqrt(1 + steps / (5 * max(objective.size, 10)))
        # It also starts gently, while the scaling rests on a handful of rankings.
        cooling *= min(1.0, ((steps + len(dyads.lists)) / 20) ** 2)
        # The rate must suit this batch as well as the average one.
        schedule = self._schedule(max(trace / weight, steepest), alpha / weight, cooling)
        schedule.step = steps
        point = sgd.epoch(objective, theta, schedule, check_random_state(self.random_state))
        self._finish(
            objective,
            point,
            alpha,
            n_iter + 1,
            _Stream(objective.moments, weight, schedule.step, trace),
        )
        draws, updates = (0, 0) if before is None else (self.n_draws_, self.n_updates_)
        self.n_draws_, self.n_updates_ = draws + schedule.draws, updates + schedule.step - steps

    def _for_items(self, items: Any) -> Floats:
        """Return W; for labels, its column for each item, or 0 for a new one."""
        W = self._weights()[0]
        return by_label(W, items) if self._schema.uses_labels else W

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        W, table = self._for_items(items), self._item_side(items, self._schema)
        dtype = self._precision(contexts, table)
        contexts, W = contexts.astype(dtype, copy=False), W.astype(dtype, copy=False)
        if table is not None and len(table) > min(table.shape[1], len(contexts)):
            return (contexts @ W[:-1] + W[-1]) @ table.astype(dtype, copy=False).T
        W = W if table is None else W @ table.astype(dtype, copy=False).T
        return contexts @ W[:-1] + W[-1]

    def _entries(self, dyads: Dyads) -> Floats:
        table = self._item_side(dyads.items, self._schema)
        dtype = self._precision(dyads.contexts, table, dyads.lists.features)
        design = Design(
            dyads.lists, dyads.contexts, table, efron=True, n_threads=self._n_threads, dtype=dtype
        )
        w = np.concatenate([self._for_items(dyads.items).ravel(), self._weights()[1]], dtype=float)
        return design.utilities(w)


def _name_direction(objective: Objective, theta: Floats, schema: Schema) -> str:
    """Name the labels or features that carry most of a direction."""
    matrix, beta = objective.scaling.split(theta)
    sizes = np.append(np.linalg.norm(matrix, axis=0), np.abs(beta))
    parts = []
    columns = schema.item_names if schema.items is None else schema.items.columns
    for kind, names, own in [
        ("label" if schema.uses_labels else "item feature", columns, sizes[: matrix.shape[1]]),
        ("dyad feature", schema.dyad_columns, sizes[matrix.shape[1] :]),
    ]:
        order = np.argsort(-own, kind="stable")[: np.count_nonzero(own > 0.6 * sizes.max())]
        if len(order):
            parts.append(f"{kind} {show_some(order if names is None else names[order])}")
    return " and ".join(parts)
