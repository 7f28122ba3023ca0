"""Fitting a likelihood's own parameters together with a model's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyad._utils.typing import Floats
from dyad.likelihood.base import Likelihood
from dyad.solvers import lbfgs
from dyad.solvers.objective import Objective, Point, Solution, Term
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Preconditioner, Whitening


def solve(
    objective: Objective,
    start: Point,
    preconditioner: Preconditioner,
    penalty: Penalty,
    *,
    callback: Callable[[Point, Penalty], None],
    **options: Any,
) -> tuple[Solution, Likelihood]:
    """Run `lbfgs.solve`, and return its solution with the likelihood at its fitted parameters.

    Outside this call those are fixed, and no point holds them.
    """
    free, size = objective.likelihood.freed(), objective.size
    if not len(free.params):
        solution = lbfgs.solve(
            objective, start, preconditioner, penalty, callback=callback, **options
        )
        return solution, objective.likelihood
    options.pop("history", None)  # its vectors lack the new parameters
    joint = objective.under(free)
    joint.first_nll = objective.first_nll
    hessian = objective.terms.total(_params_hessian, start.theta)[0]
    solution = lbfgs.solve(
        joint,
        joint.at(np.append(start.theta, free.params)),
        _Beside(preconditioner, size, 1 / np.sqrt(np.maximum(hessian.diagonal(), 1e-300))),
        penalty,
        callback=lambda point, penalty: callback(_of_model(point, size), penalty),
        **options,
    )
    fitted = free.with_params(solution.point.theta[size:]).fixed()
    return replace(solution, point=_of_model(solution.point, size)), fitted


def _params_hessian(term: Term, theta: Floats) -> list[Floats]:
    utilities = term.utility.forward(term.part, theta)
    return term.likelihood.params_terms(utilities, 1, term.part.arrays)[2:]


def _of_model(point: Point, size: int) -> Point:
    return Point(point.theta[:size], point.nll, point.nll_gradient[:size])


@dataclass(frozen=True)
class _Beside(Preconditioner):
    """A model's preconditioner for its `size` parameters, and a scale for each of the others."""

    inner: Preconditioner
    size: int
    scales: Floats

    def whitening(self, penalty: Penalty) -> Whitening:
        inner, size, scales = self.inner.whitening(penalty), self.size, self.scales
        return Whitening(
            inner.size + len(scales),
            lambda white: np.append(inner.step(white[: inner.size]), white[inner.size :] * scales),
            lambda slopes: np.append(inner.gradient(slopes[:size]), slopes[size:] * scales),
        )

    def at(self, point: Point) -> _Beside:
        return replace(self, inner=self.inner.at(_of_model(point, self.size)))

    def sharpened(self, point: Point) -> _Beside:
        return replace(self, inner=self.inner.sharpened(_of_model(point, self.size)))
