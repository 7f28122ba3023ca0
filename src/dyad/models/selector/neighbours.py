"""Forests that find instances with like costs, and a Plackett-Luce fit to those instances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr
from sklearn.ensemble import ExtraTreesRegressor

from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import likelihood_for
from dyad.models.trees.growing import Grower, leaf_weights
from dyad.persistence.registry import record
from dyad.rankings.outliers import fits_columns, normal_scores, quantiles_of
from dyadcore.arrays import Ragged, RankingArrays, offsets_from
from dyadcore.drivers import fit_neighbourhoods
from dyadcore.parallel import slices
from dyadcore.trees import Trees

_SHARE, _MOST_ROWS = 0.8, 20_000  # of the instances, in one tree
_SAMPLES = 25  # for each forest; trees share them, which saves time
_LEAST_TRIED = 10  # features that compete for a split; of more, half do
_PRIOR = 0.002
_ANCHORS = 32  # with more items, each is compared only with so many good ones
_CELLS = 1 << 22


@record("CostPairs")
@dataclass(frozen=True, eq=False)
class CostPairs:
    """Training instances as pairs of items, each with the weight of what a wrong order would lose.

    `losses` is (instances, items), the regret or its root, and NaN for a run that was not made.
    """

    losses: Floats
    pairs: Ints

    @classmethod
    def of(cls, regrets: Floats, overall: Floats) -> CostPairs:
        """Take the regrets, and each item's mean."""
        n_items = regrets.shape[1]
        is_anchor = overall.argsort(kind="stable").argsort() < _ANCHORS
        pairs = np.argwhere((is_anchor[:, None] | is_anchor) & ~np.eye(n_items, dtype=bool))
        return cls((regrets / np.nanmax(regrets)).astype(np.float32), pairs.astype(np.int32))

    def softened(self) -> CostPairs:
        """Return the pairs of the losses' cube roots, in which a rare failure counts less."""
        return CostPairs(np.cbrt(self.losses), self.pairs)

    def weights(self, rows: Ints) -> Floats:
        """Return the (rows, pairs) weights with which the first item beats the second."""
        losses = self.losses[rows]
        return np.fmax(losses[:, self.pairs[:, 1]] - losses[:, self.pairs[:, 0]], 0)

    def as_rankings(self, pairs: Ints) -> RankingArrays:
        """Return pairs of items as rankings."""
        return RankingArrays(2 * np.arange(len(pairs) + 1), pairs.ravel(), self.losses.shape[1])

    def utilities(self, near: sparse.csr_array, n_threads: int) -> Floats:
        """Return the log-worths that fit each row of weights on the instances."""
        (n, _), n_items = near.shape, self.losses.shape[1]
        utilities, step = np.empty((n, n_items)), 1 + _CELLS // len(self.pairs)
        rule = likelihood_for("efron").require_stagewise("SelectorPL")
        arrays = self.as_rankings(self.pairs)
        for rows in slices(n, step):
            block = near[rows]
            used, sums = np.unique(block.indices), np.zeros((block.shape[0], len(self.pairs)), "f4")
            for part in slices(len(used), step):
                sums += block[:, used[part]].astype(np.float32) @ self.weights(used[part])
            # Each neighbourhood weighs as much as one ranking, so that the prior is alike for all.
            totals = sums.sum(axis=1, keepdims=True).clip(min=1e-30)
            found = sparse.csr_array(sums / totals * np.float64(n_items - 1))
            utilities[rows] = fit_neighbourhoods(
                arrays, found.indptr, found.indices, found.data, _PRIOR, rule, n_threads
            )
        return utilities

    def is_sound(self, n_items: int) -> bool:
        """Return whether arrays from a file suit each other."""
        return (
            isinstance(self.losses, np.ndarray)
            and self.losses.shape[1:] == (n_items,)
            and self.pairs.shape[1:] == (2,)
            and self.pairs.dtype == np.int32
            and len(self.pairs) > 0
            and self.as_rankings(self.pairs).is_well_formed(n_items)
            and not np.isinf(self.losses).any()
        )


@record("CostForest")
@dataclass(frozen=True, eq=False)
class CostForest:
    """Extremely randomised trees on the features' quantiles, with the instances in each leaf."""

    quantiles: Floats
    trees: Trees
    starts: Ints
    members: Ints
    weights: Floats

    @classmethod
    def grow(
        cls,
        contexts: Floats,
        regrets: Floats,
        weights: Floats,
        kinds: Sequence[tuple[float, int]],
        n_trees: int,
        rng: np.random.RandomState,
        n_threads: int,
        progress: Progress,
    ) -> tuple[CostForest, Floats]:
        """Return the forest, and each feature's share of its gain.

        A kind of tree is the power of the regret that it predicts, and its least leaf.
        """
        quantiles, grown = quantiles_of(contexts), []
        points = _points(contexts, quantiles)
        n_rows = int(np.clip(_SHARE * len(points), 1, _MOST_ROWS))
        n_tried = max(points.shape[1] // 2, min(points.shape[1], _LEAST_TRIED))
        counts = map(len, np.array_split(np.arange(n_trees), len(kinds)))
        for (power, leaf), count in zip(kinds, counts, strict=True):
            forest = ExtraTreesRegressor(max_features=n_tried, min_samples_leaf=leaf)
            gaps = sparse.csr_array(_residuals((regrets / np.nanmax(regrets)) ** power))
            seed = rng.randint(2**31 - 1)
            grower = Grower(forest, points, gaps, weights, n_rows, seed, max(1, count // _SAMPLES))
            for tree in grower.trees(count, n_threads):
                grown.append(tree)
                progress.step()
        splits, members, sizes, gains = zip(*grown, strict=True)
        leaves = offsets_from(np.concatenate(sizes)), np.concatenate(members)
        total = np.sum(gains, axis=0)
        return cls(quantiles, Trees.joined(splits), *leaves, weights), total / (total.sum() or 1)

    def _leaves(self, contexts: Floats, n_threads: int) -> Ints:
        return self.trees.leaves(_points(contexts, self.quantiles), n_threads)

    def neighbourhoods(self, contexts: Floats, n_threads: int) -> sparse.csr_array:
        """Return each context's weights on the training instances."""
        leaves = self._leaves(contexts, n_threads)
        return leaf_weights(Ragged(self.starts, self.members), leaves, self.weights)

    def out_of_bag(
        self, contexts: Floats, rows: Ints, groups: Ints, n_threads: int
    ) -> sparse.csr_array:
        """Return those of some training instances, by the trees that saw none of their group."""
        leaves = self._leaves(contexts[rows], n_threads)
        found = Ragged(self.starts, self.members).take(leaves.ravel())
        is_kin = groups[found.items] == found.spread(np.repeat(groups[rows], leaves.shape[1]))
        unseen = ~found.reduce(np.logical_or, is_kin).reshape(leaves.shape)
        return leaf_weights(Ragged(self.starts, self.members), leaves, self.weights, unseen)

    def is_sound(self, n_features: int, n_instances: int) -> bool:
        """Return whether arrays from a file suit each other."""
        return (
            fits_columns(self.quantiles, n_features)
            and self.trees.is_sound(n_features)
            and self.weights.shape == (n_instances,)
            and len(self.starts) == self.trees.n_leaves + 1
            and Ragged(self.starts, self.members).is_well_formed(n_instances)
        )


def _points(contexts: Floats, quantiles: Floats) -> Floats:
    return ndtr(normal_scores(contexts, quantiles)).astype(np.float32)


def _residuals(losses: Floats) -> Floats:
    """Return a table less its columns' means, and 0 for a blank."""
    known = ~np.isnan(losses)
    return np.nan_to_num(losses - np.nansum(losses, axis=0) / known.sum(axis=0).clip(min=1))
