"""The prior of one side's vectors, and its update by empirical Bayes.

A vector is its features' prediction plus a deviation for its id, whose precision is `alpha`. Near
a fit, the data give the component k of a vector the precision  count · spread[k],  where `spread`
is the variance of the other side's component. That is all that is used of the Hessian, both here
and to precondition it.

The other side is itself uncertain. Averaging the loss over its posterior adds
½ count · blur[k] · factor², as in variational matrix factorisation (Lim and Teh, 2007). Without
that term the estimates of `alpha` run away, to 0 on one side and to infinity on the other.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from dyad._utils.typing import Floats
from dyad.models.factor.side import Block, Side

TINY = 1e-300
_SWEEPS = 12
_LEAST_NOISE = 0.3  # as a share of what the model expects; a few ids may all be fitted exactly
# A feature's prior variance, times its information, when it is left out.
_LEFT_OUT = 1e-4
# Of d features, each must explain this many times √(log d) standard deviations more than noise.
_SIGNIFICANT = 0.9


@dataclass(frozen=True, eq=False)
class Prior:
    """The penalties of one block of parameters, and the curvature that they meet.

    `spread` and `blur` have a value for each component. A feature's coefficients have the penalty
    `feature_alphas` times `shares`.
    """

    side: Side
    alpha: float
    feature_alphas: Floats
    spread: Floats
    blur: Floats
    dtype: Any

    @cached_property
    def _variances(self) -> Floats:
        """(distinct counts, components): the posterior variance of a deviation."""
        return 1 / (np.outer(self.side.levels.counts, self.spread + self.blur) + self.alpha)

    @cached_property
    def _reliabilities(self) -> Floats:
        """The same shape: the data's share in that precision."""
        return np.outer(self.side.levels.counts, self.spread + self.blur) * self._variances

    def _for_ids(self, by_level: Floats) -> Floats:
        return by_level.astype(self.dtype).take(self.side.levels.of_ids, axis=0)

    @cached_property
    def reliability(self) -> Floats:
        """(ids, components)."""
        return self._for_ids(self._reliabilities)

    @cached_property
    def id_weights(self) -> Floats:
        """How much each id tells about the features' coefficients."""
        return self.alpha * self._reliabilities.mean(axis=1)[self.side.levels.of_ids]

    @cached_property
    def shares(self) -> Floats:
        """Each component's information about the coefficients, as a multiple of `gram`."""
        shares = self.spread + self.blur
        if self.side.n_ids:
            shares = self.side.levels.sizes @ self._reliabilities
        return np.maximum(shares / (shares.mean() or 1), 1e-3)

    @cached_property
    def gram(self) -> Floats:
        """The information about a typical component's coefficients, with the ids integrated out."""
        side = self.side
        if side.n_ids:
            return side.gram(side.id_features, self.id_weights)
        return side.row_gram * (self.spread + self.blur).mean()

    @property
    def information(self) -> Floats:
        """The diagonal of `gram`."""
        return self.gram if self.gram.ndim == 1 else self.gram.diagonal()

    def uncertainty(self) -> Floats:
        """Return each component's posterior variance, averaged over the entries."""
        if not self.side.n_ids:
            root, gram = self._root, self.side.row_gram
            total = gram @ root**-2 if root.ndim == 1 else np.trace(cho_solve((root, False), gram))
            return total / self.shares / self.side.total_count
        levels = self.side.levels
        return (levels.sizes * levels.counts) @ self._variances / self.side.total_count

    def best_alpha(self, block: Block) -> float:
        """Return MacKay's update: the well-determined deviations over the sum of their squares."""
        from_data = self.spread / np.maximum(self.spread + self.blur, TINY)
        determined = float(self.side.levels.sizes @ self._reliabilities @ from_data)
        return determined / max(float(np.vdot(block.by_id, block.by_id)), TINY)

    def scores(self, block: Block, gradient: Block) -> tuple[Floats, Floats]:
        """Return the data's pull on the coefficients from zero, and each component's weight.

        The pull has the covariance `gram` if no feature matters.
        """
        gram = self.gram
        curved = gram @ block.coef if gram.ndim == 2 else gram[:, None] * block.coef
        pull, noise = curved * self.shares - gradient.coef, self.shares
        if self.side.n_ids:
            # The gradient counts only as it would be once the ids have settled.
            unsettled = self.reliability * (gradient.by_id + self.alpha * block.by_id)
            pull += self.side.to_coef(self.side.id_features, unsettled)
            residuals = gradient.by_id - unsettled
            noise = np.einsum("ij,ij->j", residuals, residuals) / (self.id_weights.sum() + TINY)
            noise = np.maximum(noise, _LEAST_NOISE * self.shares)
        weights = self.spread / (self.spread + 0.05 * self.spread.max() + TINY)
        return pull / np.sqrt(np.maximum(noise, 1e-30)), weights

    def whiten(self, block: Block, out: Block, *, transposed: bool) -> None:
        """Write a step in the parameters from whitened coordinates, or the transpose of that map.

        A step in the coefficients takes the well-determined deviations the other way.
        """
        side = self.side
        np.multiply(block.by_id, self.id_scales, out=out.by_id)
        if not side.n_features:
            return
        coef, root = block.coef, self._root
        if transposed and side.n_ids:
            coef = coef - side.to_coef(side.id_features, self.reliability * block.by_id)
        if root.ndim == 1:
            coef = coef / root[:, None]
        else:
            coef = solve_triangular(root, coef, trans=int(transposed), check_finite=False)
        out.coef[:] = coef / np.sqrt(self.shares)
        if side.n_ids and not transposed:
            out.by_id[:] -= self.reliability * side.explained(side.id_features, out.coef)

    @cached_property
    def id_scales(self) -> Floats:
        """(ids, components): each deviation's posterior standard deviation."""
        return self._for_ids(np.sqrt(self._variances))

    @cached_property
    def _root(self) -> Floats:
        if self.gram.ndim == 1:
            return np.sqrt(self.gram + self.feature_alphas)
        return np.linalg.cholesky(_penalised(self.gram, self.feature_alphas)).T


def _penalised(gram: Floats, alphas: Floats) -> Floats:
    """Return the posterior precision, which rounding cannot make indefinite."""
    return gram + np.diag(alphas + 1e-9 * gram.diagonal())


def relevant_alphas(prior: Prior, scores: Floats, weights: Floats) -> Floats:
    """Return a penalty for each feature, from its pull on all components (Tipping, 2001).

    A feature is left out unless, given the others, it explains clearly more than noise would.
    """
    gram, alphas, diagonal = prior.gram, prior.feature_alphas, prior.information
    if not (weights.sum() > 0 and diagonal.max() > 1e-100):
        return alphas
    weights = weights / weights.sum()
    bar = 1 + _SIGNIFICANT * np.sqrt(2 * weights @ weights * np.log(len(alphas)))
    highest = np.maximum(diagonal, 1e-9 * diagonal.max()) / _LEFT_OUT
    for _ in range(_SWEEPS):
        information, pull = diagonal, scores
        if gram.ndim == 2:
            covariance = cho_solve(cho_factor(_penalised(gram, alphas)), np.eye(len(gram)))
            variance = covariance.diagonal()
            information, pull = 1 / variance - alphas, covariance @ scores / variance[:, None]
        information = np.maximum(information, 1e-12 * highest)
        excess = pull**2 @ weights / information - bar
        # Half a step, since two correlated features would each leave the work to the other.
        variance = 0.5 / alphas + 0.5 * np.maximum(excess, 0) / information
        alphas = np.clip(1 / variance, 1e-12 * highest, highest)
    return alphas
