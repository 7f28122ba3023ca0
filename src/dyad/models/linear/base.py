"""What the four linear models share: one objective, three solvers, and one way to predict."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from dyad._utils.memory import require_memory
from dyad._utils.messages import IdentifiabilityWarning, show_some, warn
from dyad._utils.parameters import COUNT, N_JOBS, THRESHOLD, VERBOSE, Interval, StrOptions
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.likelihood import TIES
from dyad.models.linear import separation as flat
from dyad.models.linear.curvature import Curvature
from dyad.models.linear.marginal_likelihood import choose_alpha
from dyad.models.online import OnlineRanker
from dyad.models.reports import OnlineState, Reports
from dyad.models.sharded import ShardedRanker
from dyad.rankings.algebra import effective_weights
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments
from dyad.rankings.schema import Schema, by_label
from dyad.solvers import lbfgs, mm, sgd
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Objective, Point, Solution
from dyad.solvers.parts import DataStats, LocalParts, Parts
from dyadcore.sparse_design import design_for

_DEFAULT_TOL = {"lbfgs": 1e-7, "mm": 1e-7, "sgd": 1e-6}
_SGD_ALPHA_SAMPLE = 20_000
_VECTORS_HELD = 40  # L-BFGS's history, the gradients in flight, and temporaries


class LinearRanker(Reports, ShardedRanker, OnlineRanker):
    """Utilities xᵀWy + βᵀz. A subclass says which features it uses, and how it shows W and β."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "alpha": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "solver": [StrOptions(set(_DEFAULT_TOL))],
        "ties": TIES,
        "fit_intercept": ["boolean"],
        "scale": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "max_iter": [COUNT],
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

    def _refuse_early(self, schema: Schema) -> None:
        r, n_columns, d = schema.widths
        if not (d or (n_columns and (r or self.fit_intercept))):
            remedy = "context features or fit_intercept=True" if n_columns else "dyad features"
            raise ValueError(f"{schema.model} has nothing to fit: it needs {remedy}")
        size = (r + 1) * n_columns + d
        if self.solver == "mm":
            mm.refuse_large(size)
        require_memory(
            8.0 * _VECTORS_HELD * size, f"fitting {size:,} weights", "use fewer features or labels"
        )

    def _objective(
        self, parts: Parts, stats: DataStats, schema: Schema, earlier: FeatureMoments | None = None
    ) -> Objective:
        return Objective(
            parts,
            stats,
            schema.widths[1],
            labels=schema.uses_labels,
            scale=self.scale,
            intercept=self.fit_intercept,
            ties=self._likelihood.kernel_rule,
            n_threads=self._n_threads,
            earlier=earlier,
        )

    @staticmethod
    def _item_side(items: Any, schema: Schema) -> Floats | None:
        """Return the item features: None for labels, and no columns if items do not count."""
        if schema.uses_labels:
            return None
        return items if items.ndim == 2 else np.empty((items.shape[0], 0))

    def _fit_shards(
        self, parts: Parts, stats: DataStats, schema: Schema, checkpoint: Checkpoint
    ) -> None:
        if self.selective and self.solver != "sgd":
            raise ValueError("selective=True samples rankings one by one, so it needs solver='sgd'")
        unit = "epochs" if self.solver == "sgd" else "iterations"
        with Progress(schema.model, self.verbose, unit=unit) as progress:
            objective = self._objective(parts, stats, schema)
            at_origin = Curvature(objective, objective.origin)
            alpha, solution, schedule = self._solve(
                objective, at_origin, parts, schema, progress, checkpoint
            )
            point, direction = solution.point, None
            if alpha == 0:
                if self.solver != "sgd" and not objective.has_only_labels:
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
        steps = stats.n_informative * solution.n_iter
        stream = OnlineState(
            objective.moments, stats.weight, steps, at_origin.values.sum(), point.nll
        )
        self._finish(objective, point, alpha, solution.n_iter, stream)
        self.n_draws_, self.n_updates_ = schedule.draws, schedule.step
        self._keep(parts[0] if isinstance(parts, LocalParts) and parts.is_whole else None)

    def _solve(
        self,
        objective: Objective,
        at_origin: Curvature,
        parts: Parts,
        schema: Schema,
        progress: Progress,
        checkpoint: Checkpoint,
    ) -> tuple[float, Solution, sgd.Schedule]:
        tol = _DEFAULT_TOL[self.solver] if self.tol is None else self.tol
        rng, state = check_random_state(self.random_state), checkpoint.state
        point, curvature, n_iter = objective.origin, at_origin, 0
        if "alpha" in state:
            alpha = state["alpha"]
            if self.solver != "sgd":
                point, n_iter = objective.at(state["theta"]), state["n_iter"]
                curvature = at_origin.at(point)
        elif not isinstance(self.alpha, str):
            alpha = float(self.alpha)
        elif self.solver == "lbfgs":
            alpha, point, curvature, n_iter = choose_alpha(
                objective,
                at_origin,
                max_iter=self.max_iter,
                progress=progress,
                checkpoint=checkpoint,
            )
        else:
            sample = self._sample(objective, parts, schema, rng)
            with Progress(f"{schema.model} alpha", self.verbose, unit="iterations") as choosing:
                alpha = choose_alpha(
                    sample,
                    at_origin if sample is objective else Curvature(sample, sample.origin),
                    max_iter=1000,
                    progress=choosing,
                    checkpoint=Checkpoint(),
                )[0]

        checkpoint.settled["alpha"], weight = alpha, objective.stats.weight
        limits: dict[str, Any] = {"tol": tol, "max_iter": max(0, self.max_iter - n_iter)}
        limits["progress"] = progress
        schedule = self._schedule(at_origin.values.sum() / weight, alpha / weight)
        if self.solver == "sgd":
            solution = sgd.solve(
                objective, at_origin, alpha, schedule, rng, checkpoint=checkpoint, **limits
            )
        else:
            solve = lbfgs.solve if self.solver == "lbfgs" else mm.solve
            keep = checkpoint.follower(n_iter)
            solution = solve(objective, point, curvature, alpha, keep=keep, **limits)
        return alpha, replace(solution, n_iter=solution.n_iter + n_iter), schedule

    def _sample(
        self, objective: Objective, parts: Parts, schema: Schema, rng: np.random.RandomState
    ) -> Objective:
        """Return the objective on which to choose alpha: for SGD on large data, a sample's."""
        share = _SGD_ALPHA_SAMPLE / objective.stats.n_informative
        if self.solver != "sgd" or share >= 1:
            return objective
        assert isinstance(parts, LocalParts)
        drawn = []
        for part in parts:
            rows = np.flatnonzero(effective_weights(part.arrays))
            drawn.append(
                part.take(rng.choice(rows, int(np.ceil(share * len(rows))), replace=False))
            )
        sample = LocalParts.of(*drawn)
        return self._objective(sample, self._census(sample, schema), schema)

    def _schedule(self, curvature: float, decay: float, cooling: float = 1.0) -> sgd.Schedule:
        """Return SGD's schedule; by default, η₀ is half the inverse curvature of a ranking."""
        auto = 0.5 * cooling / curvature if curvature else 1.0
        rate = auto if isinstance(self.learning_rate, str) else float(self.learning_rate)
        return sgd.Schedule(rate, decay, self.threshold if self.selective else None)

    def _finish(
        self, objective: Objective, point: Point, alpha: float, n_iter: int, stream: OnlineState
    ) -> None:
        scaling = objective.user_scaling
        self._publish(*scaling.split(scaling.weights(point.theta).astype(objective.stats.dtype)))
        self._theta, self._scaling = point.theta, scaling
        self.alpha_, self.n_iter_, self._stream = alpha, n_iter, stream

    def _continue(self, batch: Batch, schema: Schema) -> None:
        before = self._stream if self.__sklearn_is_fitted__() else None
        self._refuse_early(schema)
        stats = self._census(parts := LocalParts.of(batch), schema)
        objective = self._objective(
            parts, stats, schema, None if before is None else before.moments
        )
        theta: Floats = np.zeros(objective.size)
        weight = stats.weight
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
        cooling *= min(1.0, ((steps + len(batch.arrays)) / 20) ** 2)
        # The rate must suit this batch as well as the average one.
        schedule = self._schedule(max(trace / weight, steepest), alpha / weight, cooling)
        schedule.step = steps
        point = sgd.epoch(objective, theta, schedule, check_random_state(self.random_state))
        self._finish(
            objective,
            point,
            alpha,
            n_iter + 1,
            OnlineState(objective.moments, weight, schedule.step, trace),
        )
        self._keep(None)
        draws, updates = (0, 0) if before is None else (self.n_draws_, self.n_updates_)
        self.n_draws_, self.n_updates_ = draws + schedule.draws, updates + schedule.step - steps

    def _is_sound(self) -> bool:
        (r, c, d), (W, beta), known = self._schema.widths, self._weights(), self._information
        scaling, size = self._scaling, (r + 1) * c + d
        shapes = [
            W.shape,
            beta.shape,
            self._theta.shape,
            scaling.gain.shape,
            scaling.dyad_gain.shape,
        ]
        return (
            super()._is_sound()
            and shapes == [(r + 1, c), (d,), (size,), (r,), (d,)]
            and self._theta.dtype == np.float64
            and (scaling.centre.shape, scaling.item_gain.shape) == ((r,), (c,))
            and self._stream.moments.has_widths(r, None if self._schema.items is None else c, d)
            and (known is None or known.hessian.shape == known.scatter.shape == (size, size))
        )

    def _for_items(self, items: Any) -> Floats:
        """Return W; for labels, its column for each item, or 0 for a new one."""
        W = self._weights()[0]
        return by_label(W, items) if self._schema.uses_labels else W

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        W, table = self._for_items(items), self._item_side(items, self._schema)
        dtype = self._precision(contexts, table)
        contexts, W = contexts.astype(dtype, copy=False), W.astype(dtype, copy=False)
        if table is not None and table.shape[0] > min(table.shape[1], contexts.shape[0]):
            return (contexts @ W[:-1] + W[-1]) @ table.astype(dtype, copy=False).T
        W = W if table is None else W @ table.astype(dtype, copy=False).T
        return contexts @ W[:-1] + W[-1]

    def _entries(self, batch: Batch) -> Floats:
        table = self._item_side(batch.items, self._schema)
        dtype = self._precision(batch.contexts, table, batch.arrays.features)
        design = design_for(
            batch.arrays, batch.contexts, table, ties=True, n_threads=self._n_threads, dtype=dtype
        )
        w = np.concatenate([self._for_items(batch.items).ravel(), self._weights()[1]], dtype=float)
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
