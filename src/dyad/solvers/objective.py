"""The one objective of the linear models: Σ weight · NLL + (alpha / 2) ‖θ‖²."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np

from dyad._utils.typing import Floats
from dyad.models.linear.scaling import Scaling, shifted
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments
from dyad.solvers.parts import DataStats, Parts
from dyadcore.arrays import RankingArrays
from dyadcore.design import Design, LocalMap
from dyadcore.kernels import pl
from dyadcore.sparse_design import design_for


@dataclass(frozen=True)
class Point:
    """Parameters with their unpenalised loss and gradient, which serve any alpha."""

    theta: Floats
    nll: float
    nll_gradient: Floats

    def value(self, alpha: float) -> float:
        """Return the penalised objective."""
        return self.nll + 0.5 * alpha * float(self.theta @ self.theta)

    def gradient(self, alpha: float) -> Floats:
        """Return the penalised gradient."""
        return self.nll_gradient + alpha * self.theta


@dataclass(frozen=True)
class Solution:
    """Where a solver stopped."""

    point: Point
    n_iter: int
    converged: bool


class Smooth(ABC):
    """A loss that is summed over parts, as L-BFGS sees it."""

    size: int
    stats: DataStats
    has_only_labels = False

    @abstractmethod
    def at(self, theta: Floats) -> Point:
        """Evaluate the loss and its gradient."""

    @cached_property
    def origin(self) -> Point:
        """The point at which all utilities are equal."""
        return self.at(np.zeros(self.size))

    def rounding(self, point: Point) -> float:
        """Return how much of a change in the objective may be rounding alone."""
        per_entry = np.finfo(self.stats.dtype).eps / np.sqrt(self.stats.n_entries)
        return float(8 * (per_entry + np.finfo(np.float64).eps) * point.nll)

    def is_close(self, decrement: float, point: Point, tol: float) -> bool:
        """Return whether a Newton decrement, twice the gap to the minimum, is small enough."""
        return decrement <= max(tol**2 * self.origin.nll, 2 * self.rounding(point))


@dataclass
class _Designer:
    """Makes each part's design. A table is copied only to remove an offset that costs precision."""

    shifts: tuple[Floats | None, Floats | None, Floats | None]
    labels: bool
    options: dict[str, Any]
    _shared: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)

    def _shifted(self, table: Any, side: int, *, shared: bool) -> Any:
        if (shift := self.shifts[side]) is None:
            return table
        if id(table) in self._shared:
            return self._shared[id(table)][1]
        result = shifted(table, shift, self.options["dtype"])
        if shared:
            self._shared[id(table)] = table, result
        return result

    def __call__(self, batch: Batch) -> Design:
        arrays, items = batch.arrays, None if self.labels else np.empty((batch.items.shape[0], 0))
        if batch.table is not None:
            items = self._shifted(batch.table, 1, shared=True)
        arrays = replace(arrays, features=self._shifted(arrays.features, 2, shared=False))
        contexts = self._shifted(batch.contexts, 0, shared=arrays.context is not None)
        return design_for(arrays, contexts, items, **self.options)


class Objective(Smooth):
    """The NLL of a linear model as a function of θ, the weights of the scaled features.

    `user_scaling` maps θ to the user's units, and `scaling` to those of the tables that the
    kernel sees. `n_columns` counts W's columns, which with `labels` stand for the items.
    """

    def __init__(
        self,
        parts: Parts,
        stats: DataStats,
        n_columns: int,
        *,
        labels: bool,
        scale: bool,
        intercept: bool,
        ties: int,
        n_threads: int,
        earlier: FeatureMoments | None = None,
    ) -> None:
        own, dtype, dense_sides = stats.moments, stats.dtype, ~stats.sparse
        self.stats, self.labels, self.ties = stats, labels, ties
        self.moments = own if earlier is None else earlier + own
        self.scaling = self.user_scaling = Scaling.of(
            self.moments, n_columns, scale=scale, intercept=intercept, varying=stats.varying
        )
        context_shift = item_shift = None
        if dense_sides[0] and own.contexts.is_far_from_zero(dtype):
            context_shift = own.contexts.mean
            self.scaling = replace(self.scaling, centre=self.scaling.centre - context_shift)
        # A shift of y or z moves all utilities of a ranking alike, so it changes no likelihood.
        if dense_sides[1] and own.items is not None:
            item_shift = own.items.mean * (not stats.varying)
        dyad_shift = own.dyads.mean if own.dyads.is_far_from_zero(dtype) else None
        options = {"ties": ties, "n_threads": n_threads, "dtype": dtype}
        self.designs = parts.map(
            _Designer((context_shift, item_shift, dyad_shift), labels, options)
        )
        r, d = len(own.contexts.mean), len(own.dyads.mean)
        self.size, self.has_only_labels = (r + 1) * n_columns + d, labels and not r and not d

    def at(self, theta: Floats) -> Point:
        """Evaluate the loss and its gradient."""
        nll, gradient = self.designs.total(Design.loss, self.scaling.weights(theta))
        return Point(theta, nll, self.scaling.gradient(gradient))

    def hessian(self, theta: Floats) -> Callable[[Floats], Floats]:
        """Return the product with the NLL's Hessian at θ."""
        return self.sandwich(theta, partial(_local_hessian, self.ties))

    def sandwich(self, theta: Floats, local: LocalMap) -> Callable[[Floats], Floats]:
        """Carry a symmetric map on utilities over to θ."""
        products = self.designs.map(Design.sandwich, self.scaling.weights(theta), local)
        return lambda v: self.scaling.gradient(products.total(call, self.scaling.weights(v)))


def _local_hessian(
    ties: int, chunk: RankingArrays, utilities: Floats
) -> Callable[[Floats], Floats]:
    def apply(direction: Floats) -> Floats:
        result = np.empty_like(utilities)
        pl.hessian_product(chunk, utilities, direction, result, ties)
        return result

    return apply
