"""Short runs of L-BFGS, between which the penalties are chosen anew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.likelihood import likelihood_for
from dyad.models.factor.pieces import Piece
from dyad.models.factor.prior import TINY, Prior, relevant_alphas
from dyad.models.factor.spectral import first_factors
from dyad.models.factor.utility import LowRank
from dyad.models.parametric import Training
from dyad.solvers.lbfgs import History, Run
from dyad.solvers.objective import Objective, Point
from dyad.solvers.parts import LocalParts
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Whitening
from dyadcore.low_rank import entry_utilities
from dyadcore.negatives import Deck

_STAGE, _SLOTS = 8, 5  # a run's iterations, and the steps that it remembers
_SAMPLED_STAGE = 2  # a longer run would learn its samples
_LAST_CHOICE = 96  # the iteration after which penalties stay; on little data they can cycle
_MEASURED_ENTRIES = 1 << 15
# Factors on the blur and on MacKay's alpha above open tails, where the curvature is that of the
# few likely items and so varies more than the counts say.
_TAIL_BLUR, _TAIL_ALPHA = 1.7, 1.2
_GREATEST_CHANGE = 3.0  # of an alpha, between two runs


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters that the fit needs. None is "auto"."""

    alpha: float | None
    feature_alpha: float | None
    tol: float
    max_iter: int


@dataclass
class State:
    """Where a fit stands between two runs. Pairs are for the contexts and the items."""

    theta: Floats
    alphas: Floats  # a pair, and that of the biases
    feature_alphas: list[Floats]
    spreads: Floats  # as `Prior` has them, at equal utilities
    blurs: Floats
    bend: float = 1.0  # the likelihood's curvature, as a share of that at equal utilities
    n_iter: int = 0
    promised: float = 1e300  # the NLL at which the last run would keep half its gain


class Fit:
    """The search for a low-rank utility and for its penalties."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        utility: LowRank,
        training: Training,
        settings: Settings,
        seed: int,
        deck: Deck | None,
    ) -> None:
        self.deck = deck
        self._is_spectral = deck is not None and all(side.n_ids for side in utility.sides)
        self.pieces, self.utility, self.settings, self.seed = pieces, utility, settings, seed
        self.stats, self.likelihood = training.stats, training.likelihood
        self.checkpoint = training.checkpoint
        if kept := self.checkpoint.state:
            self.state = State(**kept["state"])
            self.likelihood = likelihood_for(self.likelihood.name, kept["tie_coef"])
        else:
            self.state = self._first_state()
            self._update_blurs()
            if self._is_spectral:
                self._rotate()
                self._update_blurs()

    def _first_state(self) -> State:
        """Return small random factors, since zero is a saddle, and biases that suit the counts."""
        utility, given, rng = self.utility, self.settings, np.random.default_rng(self.seed)
        width, sides = utility.n_components, utility.sides[:2]
        alpha = 0.7 * width**0.5 if given.alpha is None else given.alpha
        theta, size = np.zeros(utility.size, utility.dtype), 0.3 / max(alpha, 1) ** 0.5
        params = utility.split(theta)
        for side, (by_id, coef) in zip(sides, params[:2], strict=True):
            rng.standard_normal(dtype=coef.dtype, out=coef)
            coef *= (size / max(1, side.n_features) ** 0.5 * (side.gain > 0))[:, None]
            rng.standard_normal(dtype=by_id.dtype, out=by_id)
            by_id *= (size * (side.id_counts > 0)).astype(by_id.dtype)[:, None]
        if self.stats.open_tail and sides[1].n_ids:
            counts, offered = sides[1].id_counts, ~utility.withheld
            logs = np.log(counts[offered] + 0.5 * min(1, counts.mean()))
            params.biases.by_id[offered, 0] = logs - logs.mean()
        if self._is_spectral:
            found = first_factors(self.pieces, sides, width, rng, utility.n_threads)
            for block, factors in zip(params, found, strict=False):
                block.by_id[:, : factors.shape[1]] = factors
        return State(
            theta,
            np.array([alpha, alpha, given.alpha or 1.0]),
            [
                np.full(s.n_features, float(given.feature_alpha or 2 * alpha * s.n_features))
                for s in sides
            ],
            np.full((2, width), 0.25 / max(alpha, 1)),
            np.zeros((2, width)),
        )

    def priors(self) -> list[Prior]:
        """Return the priors of the contexts' factors, the items' factors and the biases."""
        state = self.state
        columns = (
            self.utility.sides,
            state.alphas.tolist(),
            [*state.feature_alphas, state.feature_alphas[1]],
            [state.bend * spread for spread in (*state.spreads, np.ones(1))],
            [*state.blurs.copy(), np.zeros(1)],
            [self.utility.dtype] * 3,
        )
        return [Prior(*row) for row in zip(*columns, strict=True)]

    def run(self, progress: Progress) -> bool:
        """Iterate, and return whether the gains became smaller than the tolerance."""
        state, utility, settings, deck = self.state, self.utility, self.settings, self.deck
        least_gain = settings.tol * utility.sides[1].total_count
        while state.n_iter < settings.max_iter:
            utility.blurs, priors = state.blurs, self.priors()
            if deck is not None:
                utility.negatives = deck.deal(np.random.default_rng([self.seed, state.n_iter]))
            run = self._start(priors, progress)
            # It is over once new samples take back half of what the last run gained on its own.
            may_end = deck is not None and state.n_iter >= 3 * _SAMPLED_STAGE
            if may_end and state.promised - self._nll(run.point) <= least_gain:
                return True
            gain, point = self._descend(run), run.point
            if deck is not None:
                state.promised = self._nll(point) + gain / 2
            del run
            scored = partial(utility.scored, self.pieces, state.theta)
            self.likelihood = self.likelihood.refitted(scored, utility.n_threads, roughly=True)
            if gain <= least_gain:
                return True
            if state.n_iter <= _LAST_CHOICE:
                self._choose_anew(point)
            del point, priors
            self.checkpoint.keep({"state": vars(state), "tie_coef": self.likelihood.tie_coef})
        return False

    def _choose_anew(self, point: Point) -> None:
        """Update the axes, the curvature and the penalties, without changing a utility."""
        self._rotate(point.nll_gradient)
        self.state.bend = self._bend()
        if self.settings.feature_alpha is None:
            self._weigh_features(self.priors(), point)
        self._update_blurs()
        if self.settings.alpha is None:
            self._update_alphas()
        self._balance()

    def _start(self, priors: list[Prior], progress: Progress) -> Run:
        utility = self.utility
        parts = LocalParts([lambda: self.pieces], lazy=False)
        objective = Objective(parts, self.stats, utility, self.likelihood)
        point = objective.at(self.state.theta)
        objective.first_nll = point.nll
        return Run(
            objective,
            point,
            self._whitening(priors),
            self._penalty(priors),
            lambda point, _: progress.step(loss=point.nll),
            History(utility.size, utility.n_threads, _SLOTS, utility.dtype),
        )

    def _descend(self, run: Run) -> float:
        """Make one run, and return how much it lowered the objective."""
        state, before = self.state, run.value
        length = _STAGE if self.deck is None else _SAMPLED_STAGE
        run.minimise(1e-6, min(length, self.settings.max_iter - state.n_iter))
        state.theta, state.n_iter = run.point.theta, state.n_iter + max(1, run.n_iter)
        return before - run.value

    def _nll(self, point: Point) -> float:
        """Return the NLL without the blur's terms."""
        return point.nll - self.utility.blur_loss(point.theta)

    def _whitening(self, priors: list[Prior]) -> Whitening:
        split = self.utility.split

        def apply(vector: Floats, transposed: bool = False) -> Floats:
            out = np.empty_like(vector)
            for prior, block, target in zip(priors, split(vector), split(out), strict=True):
                prior.whiten(block, target, transposed=transposed)
            return out

        return Whitening(self.utility.size, apply, partial(apply, transposed=True))

    def _penalty(self, priors: list[Prior]) -> Penalty:
        strengths: list[Any] = []
        for prior in priors:
            shares = np.ones(len(prior.spread)) if self.settings.feature_alpha else prior.shares
            strengths += [prior.alpha, np.outer(prior.feature_alphas, shares).ravel()]
        blocks = self.utility.blocks
        return Penalty(blocks, dict(zip(blocks, strengths, strict=True)))

    def _weigh_features(self, priors: list[Prior], point: Point) -> None:
        """Choose each feature's penalty. An item feature's bias counts as one more component."""
        blocks, gradients = map(self.utility.split, (point.theta, point.nll_gradient))
        for side, prior in enumerate(priors[:2]):
            if not prior.side.n_features:
                continue
            scores, weights = prior.scores(blocks[side], gradients[side])
            if side:
                of_bias, weight = priors[2].scores(blocks.biases, gradients.biases)
                ratio = prior.information.sum() / (priors[2].information.sum() + TINY)
                scores = np.hstack([scores, of_bias * ratio**0.5])
                weights = np.append(weights, weight)
            self.state.feature_alphas[side] = relevant_alphas(prior, scores, weights)

    def _rotate(self, gradient: Floats | None = None) -> None:
        """Turn the factors to their principal axes, in which the Hessian is nearly diagonal."""
        state, utility = self.state, self.utility
        blocks = utility.split(state.theta)[:2]
        # A shift of all items changes no ranking, so only theirs are centred.
        left = utility.sides[0].second_moment(blocks[0], centred=False)
        right = utility.sides[1].second_moment(blocks[1], centred=True)
        both = left / (np.trace(left) or 1) + right / (np.trace(right) or 1)
        axes = np.linalg.eigh(both)[1][:, ::-1]
        for block in blocks + (() if gradient is None else utility.split(gradient)[:2]):
            for part in block:
                part[:] = part @ axes.astype(part.dtype)
        state.spreads = np.array([np.diag(axes.T @ m @ axes) for m in (right, left)]).clip(min=0)
        state.blurs = state.blurs @ axes**2

    def _bend(self) -> float:
        """Measure `State.bend` on a sample. Above an open tail the curvature hardly changes."""
        now = before = 0.0
        for piece, model in zip(self.pieces, self.utility.factors(self.state.theta), strict=True):
            arrays = replace(piece.arrays, context=piece.rows)
            if arrays.open_tail or not len(arrays):
                continue
            step = 1 + len(arrays.items) * len(self.pieces) // _MEASURED_ENTRIES
            sample = arrays.take(np.arange(0, len(arrays), step)).chunk()
            assert sample.context is not None
            utilities = entry_utilities(sample, sample.context, model, 1)
            now += self.likelihood.hessian_diagonal(sample, utilities).sum()
            before += self.likelihood.hessian_diagonal(sample, 0 * utilities).sum()
        return float(max(now / before, 1e-3)) if before else 1.0

    def _update_blurs(self) -> None:
        """Blur each side by the other's uncertainty, unless that has a penalty from the user."""
        given, factor = self.settings, self.state.bend * (_TAIL_BLUR if self.stats.open_tail else 1)
        for _ in range(2):  # the uncertainty depends on the blur in turn
            for blur, other in zip(self.state.blurs[::-1], self.priors(), strict=False):
                if (given.alpha if other.side.n_ids else given.feature_alpha) is None:
                    blur[:] = factor * other.uncertainty()

    def _update_alphas(self) -> None:
        alphas, factor = self.state.alphas, _TAIL_ALPHA if self.stats.open_tail else 1
        blocks = self.utility.split(self.state.theta)
        for number, (prior, block) in enumerate(zip(self.priors(), blocks, strict=True)):
            if prior.side.n_ids:
                change = prior.best_alpha(block) * (factor if number < 2 else 1) / prior.alpha
                alphas[number] *= np.clip(change, 1 / _GREATEST_CHANGE, _GREATEST_CHANGE)
        if all(side.n_ids for side in self.utility.sides):
            alphas[:2] = np.sqrt(alphas[:2].prod())  # only their product changes the utilities
        np.clip(alphas, 1e-4, 1e8, out=alphas)
        self._update_blurs()

    def _balance(self) -> None:
        """Scale each component up on one side and down on the other, to the least penalty."""
        state, utility = self.state, self.utility
        blocks = utility.split(state.theta)
        pulls = utility.split(self._penalty(self.priors()).times(state.theta))
        costs = state.blurs * state.spreads[::-1] * utility.sides[1].total_count + 1e-30
        for cost, block, pull in zip(costs, blocks[:2], pulls[:2], strict=True):
            cost += sum(map(partial(np.einsum, "ij,ij->j"), block, pull))
        scale = (costs[1] / costs[0]) ** 0.25
        for block, factor in zip(blocks[:2], (scale, 1 / scale), strict=True):
            for part in block:
                part *= factor.astype(part.dtype)
        state.spreads *= np.array([scale**-2, scale**2])
