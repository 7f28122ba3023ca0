"""The one objective of the linear models: Σ weight · NLL + (alpha / 2) ‖θ‖²."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dyad.optimize.scaling import FeatureMoments, Scaling, shifted
from dyadcore.design import Design, LocalMap, common_dtype
from dyadcore.kernels import pl
from dyadcore.likelihood import compared_groups
from dyadcore.lists import Floats, Ints, Lists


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


class Objective:
    """The NLL of a linear model as a function of θ, the weights of the scaled features.

    A table is copied only to remove an offset that would cost precision. `user_scaling` maps θ
    to the user's units, and `scaling` to those of the tables that the kernel sees.
    """

    def __init__(
        self,
        lists: Lists,
        contexts: Floats,
        items: Floats | None,
        *,
        scale: bool,
        intercept: bool,
        efron: bool,
        n_threads: int,
        earlier: FeatureMoments | None = None,
    ) -> None:
        own = FeatureMoments.of(lists, contexts, items, n_threads)
        self.moments = own if earlier is None else earlier + own
        self.scaling = self.user_scaling = Scaling.of(
            self.moments,
            lists.n_items if items is None else items.shape[1],
            scale=scale,
            intercept=intercept,
            varying=lists.varying,
        )
        dtype = common_dtype(contexts, items, lists.features)
        if own.contexts.is_far_from_zero(dtype):
            contexts = shifted(contexts, own.contexts.mean, dtype)
            self.scaling = replace(self.scaling, centre=self.scaling.centre - own.contexts.mean)
        # A shift of y or z moves all utilities of a ranking alike, so it changes no likelihood.
        if items is not None and own.items is not None:
            items = shifted(items, own.items.mean * (not lists.varying), dtype)
        if lists.features is not None and own.dyads.is_far_from_zero(dtype):
            lists = replace(lists, features=shifted(lists.features, own.dyads.mean, dtype))
        self.design = Design(lists, contexts, items, efron=efron, n_threads=n_threads, dtype=dtype)
        self.size = self.design.size

    def at(self, theta: Floats) -> Point:
        """Evaluate the loss and its gradient."""
        nll, gradient = self.design.loss(self.scaling.weights(theta))
        return Point(theta, nll, self.scaling.gradient(gradient))

    @cached_property
    def origin(self) -> Point:
        """The point at which all utilities are equal."""
        return self.at(np.zeros(self.size))

    @cached_property
    def label_groups(self) -> Ints:
        """For each label, the first label of its group; groups are never compared."""
        return compared_groups(self.design.lists)

    def rounding(self, point: Point) -> float:
        """Return how much of a change in the objective may be rounding alone."""
        per_entry = np.finfo(self.design.dtype).eps / np.sqrt(self.design.lists.n_entries)
        return float(8 * (per_entry + np.finfo(np.float64).eps) * point.nll)

    def is_close(self, decrement: float, point: Point, tol: float) -> bool:
        """Return whether a Newton decrement, twice the gap to the minimum, is small enough."""
        return decrement <= max(tol**2 * self.origin.nll, 2 * self.rounding(point))

    def hessian(self, theta: Floats) -> Callable[[Floats], Floats]:
        """Return the product with the NLL's Hessian at θ."""

        def local(chunk: Lists, utilities: Floats) -> Callable[[Floats], Floats]:
            def apply(direction: Floats) -> Floats:
                result = np.empty_like(utilities)
                pl.hessian_product(chunk, utilities, direction, result, self.design.efron)
                return result

            return apply

        return self.sandwich(theta, local)

    def sandwich(self, theta: Floats, local: LocalMap) -> Callable[[Floats], Floats]:
        """Carry a symmetric map on utilities over to θ."""
        product = self.design.sandwich(self.scaling.weights(theta), local)
        return lambda v: self.scaling.gradient(product(self.scaling.weights(v)))
