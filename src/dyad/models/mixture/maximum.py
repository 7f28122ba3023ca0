"""The maximum of a likelihood that is a sum over people, and the errors of what depends on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record

_STEP = 1e-4  # of finite differences, in standard errors
_FLAT = 1e-3  # a curvature of less, in whitened units, is none


class Peak(NamedTuple):
    """Where a search ended, its `Problem.terms` and penalised log-likelihood, and its gain."""

    theta: Floats
    terms: tuple[Floats, Floats]
    value: float
    gain: float
    n_iter: int
    converged: bool


@record("Curvature")
@dataclass(frozen=True, eq=False)
class Curvature:
    """The Hessian and the scores' products, in coordinates x with  θ = estimate + basis · x.

    `meats` has the products under frequency weights and under sampling weights.
    """

    basis: Floats
    hessian: Floats
    meats: Floats

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self.hessian)

    @property
    def flat(self) -> Floats:
        """The directions in θ along which the likelihood does not fall, as columns."""
        values, axes = self._axes
        return self.basis @ axes[:, values <= _FLAT]

    def root(self, meat: Floats | None = None) -> Floats:
        """Return R such that R Rᵀ is the covariance of θ: classical, or a sandwich."""
        values, axes = self._axes
        values, axes = values[values > _FLAT], axes[:, values > _FLAT]
        if meat is None:
            return self.basis @ axes / np.sqrt(values)
        sizes, directions = np.linalg.eigh(axes.T @ meat @ axes)
        return self.basis @ (axes / values) @ directions * np.sqrt(sizes.clip(min=0))

    def is_sound(self, size: int) -> bool:
        """Return whether arrays from a file are those of so many parameters."""
        shapes = self.basis.shape, self.hessian.shape, self.meats.shape[1:]
        is_finite = np.isfinite(self.hessian).all() and np.isfinite(self.meats).all()
        return set(shapes) == {(size, size)} and len(self.meats) == 2 and bool(is_finite)


@dataclass(frozen=True, eq=False)
class Problem:
    """A log-likelihood and its penalty  ½ θᵀ · penalty · θ.

    `terms` gives each person's log-likelihood and score. `units` has typical steps as columns.
    """

    terms: Callable[[Floats], tuple[Floats, Floats]]
    weights: Floats
    units: Floats
    penalty: Floats

    def _total(self, theta: Floats, terms: tuple[Floats, Floats]) -> tuple[float, Floats]:
        pull = self.penalty @ theta
        return float(self.weights @ terms[0] - theta @ pull / 2), self.weights @ terms[1] - pull

    def basis(self, scores: Floats) -> Floats:
        """Return coordinates that whiten the scores (Berndt, Hall, Hall and Hausman, 1974)."""
        products = (scores.T * self.weights) @ scores + self.penalty
        values, axes = np.linalg.eigh(self.units.T @ products @ self.units)
        return self.units @ axes / np.sqrt(values.clip(min=0) + self.weights.mean())

    def climb(
        self, start: Floats, tol: float, max_iter: int, step: Callable[[], Any] = lambda: None
    ) -> Peak:
        """Run BFGS until it is about `tol` standard errors from a maximum."""
        first = self.terms(start)
        basis, scale = self.basis(first[1]), self.weights.mean()
        basis = basis * scale**0.5

        @lru_cache(maxsize=2)
        def terms(x: bytes) -> tuple[Floats, Floats]:
            return self.terms(start + basis @ np.frombuffer(x)) if any(x) else first

        def loss(x: Floats) -> tuple[float, Floats]:
            value, gradient = self._total(start + basis @ x, terms(x.tobytes()))
            return -value / scale, -gradient @ basis / scale

        options: Any = {"gtol": tol, "maxiter": max_iter}
        found = minimize(
            loss,
            np.zeros(len(start)),
            jac=True,
            method="BFGS",
            options=options,
            callback=lambda _: step(),
        )
        converged = bool(np.abs(found.jac).max() <= max(tol, 0.01))
        value, last = -found.fun * scale, terms(found.x.tobytes())
        gain = value - self._total(start, first)[0]
        return Peak(start + basis @ found.x, last, value, gain, found.nit, converged)

    def curvature(self, theta: Floats, terms: tuple[Floats, Floats]) -> Curvature:
        """Return that at a maximum, given its terms, by differences of the gradient."""
        basis, gradient = self.basis(terms[1]), self._total(theta, terms)[1]
        step = _STEP * self.weights.mean() ** 0.5
        moved = [self._total(at, self.terms(at))[1] for at in theta + step * basis.T]
        hessian, scores = (gradient - np.array(moved)) @ basis / step, terms[1] @ basis
        meats = [(scores.T * self.weights**power) @ scores for power in (1, 2)]
        return Curvature(basis, (hessian + hessian.T) / 2, np.array(meats))


def unit_steps(features: Floats, groups: Ints) -> Floats:
    """Return steps in some features' coefficients, as columns, that move each group's sum by 1.

    They are uncorrelated over the rows, so that a year of birth does as well as an age.
    """
    sizes = np.sqrt(np.mean(features**2, axis=0)).clip(min=1e-100)
    steps = np.diag(1 / sizes)
    for group in np.flatnonzero(np.bincount(groups) > 1):
        kept = np.flatnonzero(groups == group)
        scaled = features[:, kept] / sizes[kept]
        values, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        lengths = np.sqrt(np.where(values > 1e-13, values, 1))
        steps[np.ix_(kept, kept)] = axes / lengths / sizes[kept, None]
    return steps


def linearised(
    function: Callable[[Floats], Floats], theta: Floats, root: Floats, step: float = _STEP
) -> tuple[Floats, Floats]:
    """Return a function's values, and a column of their changes along each column of `root`.

    The length of a row of changes is that value's standard error, by the delta method.
    """
    values = function(theta)
    changes = [(function(at) - values) / step for at in theta + step * root.T]
    return values, np.array(changes).reshape(-1, len(values)).T
