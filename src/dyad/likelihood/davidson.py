"""Davidson's likelihood, in which a tie is an outcome with a propensity of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from dyad._utils.messages import refusal
from dyad._utils.typing import Floats
from dyad.likelihood.base import Total
from dyad.likelihood.plackett_luce import CountsDraws
from dyad.rankings.algebra import group_sizes
from dyadcore import ties
from dyadcore.arrays import RankingArrays

_LARGEST_TIE, _FARTHEST = 64, 300.0
_NEWTON_STEPS, _LONGEST_STEP, _SETTLED = 60, 3.0, 1e-9


class Davidson(CountsDraws):
    """A set S ties for first in proportion to δ of its size times its worths' geometric mean.

    `tie_coef` has log δ for ties of 2, 3, and so on, and −inf for a size that cannot occur. It is
    fixed, unless `is_free` makes its finite values the `params`.
    """

    name = "davidson"
    tie_coef: Floats

    def __init__(self, tie_coef: Any = (), *, is_free: bool = False) -> None:
        values = np.array(tie_coef, np.float64, ndmin=1)
        if not is_free and (
            values.ndim != 1 or len(values) >= _LARGEST_TIE or not np.all(values < _FARTHEST)
        ):
            raise ValueError(
                f"tie_coef takes a log tie parameter for each size of tie from 2 to at most "
                f"{_LARGEST_TIE}, each below {_FARTHEST:g}, not {tie_coef!r}"
            )
        self.kernel_rule = self.tie_coef = values
        self.is_free, self._used = is_free, np.flatnonzero(values > -np.inf)

    @property
    def params(self) -> Floats:
        """The finite parameters, if they are free."""
        return self.tie_coef[self._used] if self.is_free else np.empty(0)

    def with_params(self, params: Floats) -> Self:
        """Return the likelihood at other free parameters."""
        if not len(params):
            return self
        tie_coef = self.tie_coef.copy()
        tie_coef[self._used] = params
        return type(self)(tie_coef, is_free=True)

    def freed(self) -> Self:
        """Return it with its parameters as `params`."""
        return type(self)(self.tie_coef, is_free=True)

    def fixed(self) -> Self:
        """Return it without `params`."""
        return type(self)(self.tie_coef)

    def _losses_and_scores(self, chunk: RankingArrays, utilities: Floats) -> tuple[Floats, Floats]:
        losses, scores = np.empty(len(chunk)), np.zeros((len(chunk), len(self.tie_coef)))
        ties.tie_scores(chunk, np.asarray(utilities, float), self.tie_coef, losses, scores)
        return losses, scores[:, self._used]

    def params_scores(self, chunk: RankingArrays, utilities: Floats) -> Floats:
        """Return each ranking's unweighted gradient in the parameters."""
        return self._losses_and_scores(chunk, utilities)[1]

    def params_gradient(self, chunk: RankingArrays, utilities: Floats) -> Floats:
        """Return the weighted NLL's gradient in the parameters."""
        return self.effective_weights(chunk) @ self.params_scores(chunk, utilities)

    def params_hessian(self, chunk: RankingArrays, utilities: Floats) -> tuple[Floats, Floats]:
        """Return the weighted Hessian's rows for the parameters: by entries, and by parameters."""
        weights, size = self.effective_weights(chunk), len(self.tie_coef)
        by_entry, by_tie = np.zeros((len(self._used), len(utilities))), []
        for row, direction in zip(by_entry, np.eye(size)[self._used], strict=True):
            products = np.zeros((len(chunk), size))
            at = chunk, np.asarray(utilities, float), self.tie_coef
            ties.tie_products(*at, direction, row, products)
            by_tie.append(weights @ products[:, self._used])
        return by_entry * chunk.spread(weights), np.reshape(by_tie, (len(by_tie),) * 2)

    def for_data(self, total: Total, n_threads: int) -> Self:
        """Return the likelihood with the data's sizes of tie, fitted to equal utilities."""
        counts, offered = total(self._count_groups)
        if counts[-1]:
            raise refusal(
                f"Davidson's rule takes ties of up to {_LARGEST_TIE} items; ",
                "pass {unranked='below'} if a larger one is the rest of a top-k list, or else "
                "{ties='efron'}",
            )
        if counts.any() and not counts[1]:
            raise refusal(
                "no item of these rankings is chosen alone, so the chance of a tie has no finite "
                "estimate; ",
                "pass {ties='half'}",
            )
        sizes = np.arange(2, np.flatnonzero(counts).max(initial=1) + 1)
        # If every stage had so many items on offer, this start would be the estimate.
        n = np.maximum(offered / max(counts.sum(), 1e-300), sizes)
        log_sets = gammaln(n + 1) - gammaln(sizes + 1) - gammaln(n - sizes + 1)
        with np.errstate(divide="ignore"):
            start = type(self)(np.log(counts[sizes] * n / counts[1]) - log_sets)
        return start.minimised(lambda rule: total(partial(rule.params_terms, None, n_threads)))

    def _count_groups(self, arrays: RankingArrays) -> list[Any]:
        """Return the weight of the chosen groups of each size, and of the items on offer."""
        counts, offered = np.zeros(_LARGEST_TIE + 2), 0.0
        for _, chunk in arrays.chunks():
            weights = chunk.spread(self.effective_weights(chunk)) * self.held_together(chunk)
            if chunk.tied is not None:
                weights *= chunk.tied == 0
            counts += np.bincount(group_sizes(chunk).clip(0, len(counts) - 1), weights, len(counts))
            offered += float(weights @ (chunk.spread(chunk.lengths) - chunk.positions()))
        return [counts, offered]

    def minimised(self, terms: Callable[[Self], list[Any]], max_iter: int = _NEWTON_STEPS) -> Self:
        """Return it after Newton's method on the parameters, given the sum of `params_terms`."""
        rule = self.freed()
        if not len(rule.params):
            return self
        nll, gradient, hessian = terms(rule)
        for n_iter in range(1, max_iter + 1):
            step = -np.linalg.lstsq(hessian, gradient, rcond=None)[0]
            step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)
            while np.abs(step).max() > _SETTLED:
                trial = rule.with_params(rule.params + step)
                if np.abs(step).max() ** 2 < _SETTLED or (
                    n_iter == max_iter and max(abs(step)) < 0.5
                ):
                    return trial.fixed()
                if (found := terms(trial))[0] <= nll:
                    break
                step /= 2
            else:
                break
            rule, (nll, gradient, hessian) = trial, found
        return rule.fixed()

    def refitted(self, scored: Callable[[], Any], n_threads: int, *, roughly: bool = False) -> Self:
        """Return it fitted to the rankings and utilities that `scored` yields, or a step nearer."""

        def terms(rule: Self) -> list[Any]:
            parts = [
                rule.params_terms(utilities, n_threads, arrays) for arrays, utilities in scored()
            ]
            return [sum(column) for column in zip(*parts, strict=True)]

        return self.minimised(terms, 1 if roughly else _NEWTON_STEPS)
