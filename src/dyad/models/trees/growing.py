"""Growing a forest's trees, at a cost that neither many rankings nor many labels can swell."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone

from dyad._utils.typing import Flags, Floats, Ints
from dyad.rankings.algebra import mean_positions, mid_ranks
from dyadcore.arrays import Ragged, RankingArrays, offsets_from
from dyadcore.parallel import interruptible, ordered_map, slices
from dyadcore.trees import Trees

_MOST_SEED = np.iinfo(np.int32).max
_GROWING_WORK = 5e6  # the cells that one task splits
_DIRECTIONS, _MOST_EXACT_CELLS = 24, 1 << 19


class Tree(NamedTuple):
    """One tree, the rankings in its leaves, the size of each leaf, and the features' gains."""

    splits: Trees
    members: Ints
    sizes: Ints
    gains: Floats


def positions(arrays: RankingArrays) -> sparse.csr_array:
    """Return how far each label's relative position is from its usual one; 0 if it is missing."""
    shares = mid_ranks(arrays) / arrays.spread(arrays.lengths + 1)
    gaps = shares - mean_positions(arrays)[arrays.items]
    return sparse.csr_array((gaps, arrays.items, arrays.offsets), (len(arrays), arrays.n_items))


def as_targets(gaps: sparse.csr_array, rng: np.random.RandomState) -> Floats:
    """Return `positions` as a table or, if that is large, in a few random directions.

    A split's gain is a squared distance, which a random projection keeps on average (Joly, Geurts
    and Wehenkel, 2014). One step of the power method turns the directions towards those in which
    the rankings differ most.
    """
    if not is_projected(*gaps.shape):
        return gaps.toarray()
    directions = gaps.T @ (gaps @ rng.standard_normal((gaps.shape[1], _DIRECTIONS)))
    return gaps @ np.linalg.qr(directions)[0]


def is_projected(n_rankings: int, n_labels: int) -> bool:
    """Return whether trees are grown on a projection of the labels' positions."""
    return n_labels > 2 * _DIRECTIONS and n_rankings * n_labels > _MOST_EXACT_CELLS


@dataclass(frozen=True, eq=False)
class Grower:
    """Grows trees like those of scikit-learn's `forest`, each from at most `n_rows` rankings."""

    forest: Any
    points: Floats
    gaps: sparse.csr_array
    weights: Floats
    n_rows: int
    seed: int
    most_in_a_group: int = 12  # the trees that share one sample

    def trees(self, n_trees: int, n_threads: int) -> Iterator[Tree]:
        """Yield the trees; they do not depend on the number of threads."""
        n_labels = self.gaps.shape[1]
        n_targets = _DIRECTIONS if is_projected(self.n_rows, n_labels) else n_labels
        work = self.n_rows * self.points.shape[1] * n_targets
        size = int(np.clip(_GROWING_WORK / work, 1, self.most_in_a_group))
        groups = [range(n_trees)[part] for part in slices(n_trees, size)]

        def wave(part: slice) -> list[list[Tree]]:
            return list(ordered_map(self._group, groups[part], n_threads))

        for part in slices(len(groups), 2 * n_threads):
            for trees in interruptible(wave, part):
                yield from trees

    def _group(self, numbers: range) -> list[Tree]:
        """Grow some trees from one sample, with the seeds that they have in a whole forest."""
        seeds, rng = (
            np.random.RandomState(self.seed),
            np.random.RandomState([self.seed, numbers[0]]),
        )
        seeds.randint(_MOST_SEED, size=numbers[0])
        rows: Any = np.arange(len(self.points), dtype=np.int32)
        if self.n_rows < len(rows):
            rows = np.sort(rng.choice(rows, self.n_rows, replace=False))
        points = self.points[rows]
        data = points, as_targets(self.gaps[rows], rng), self.weights[rows]
        grown = []
        for tree in _fitted_trees(self.forest, len(numbers), seeds, data):
            splits = _flattened(tree.tree_)
            leaves = splits.leaves(points, 1)[:, 0]
            sizes = np.bincount(leaves, minlength=splits.n_leaves)
            members = rows[np.argsort(leaves, kind="stable")]
            grown.append(Tree(splits, members, sizes, tree.feature_importances_))
        return grown


def _fitted_trees(forest: Any, count: int, seeds: np.random.RandomState, data: Any) -> list[Any]:
    if forest.bootstrap:
        forest = clone(forest).set_params(n_estimators=count, random_state=seeds, n_jobs=1)
        return forest.fit(*data).estimators_
    # A forest's fit empties the warning filters for a moment, which other threads would see.
    options = {name: getattr(forest, name) for name in forest.estimator_params}
    points, targets, weights = (np.ascontiguousarray(array) for array in data)
    return [
        type(forest.estimator)(**options | {"random_state": seeds.randint(_MOST_SEED)}).fit(
            points, targets, weights, check_input=False
        )
        for _ in range(count)
    ]


def leaf_weights(
    members: Ragged, leaves: Ints, weights: Floats, votes: Flags | None = None
) -> sparse.csr_array:
    """Return each context's weights on the training rankings, from its (n, trees) leaves.

    The rankings in a leaf share one vote, unless `votes` withholds it. A row's votes sum to 1.
    """
    votes = np.ones(leaves.shape, bool) if votes is None else votes
    found, counts = members.take(leaves[votes]), votes.sum(axis=1)
    shares = weights[found.items]
    shares /= found.spread(found.reduce(np.add, shares) * np.repeat(counts, counts))
    cells = shares, found.items, found.offsets[offsets_from(counts)]
    near = sparse.csr_array(cells, shape=(len(leaves), len(weights)))
    near.sum_duplicates()
    return near


def _flattened(tree: Any) -> Trees:
    splits = tree.children_left >= 0
    numbers: Ints = np.where(splits, np.cumsum(splits) - 1, -np.cumsum(~splits))
    children = np.column_stack([tree.children_left, tree.children_right])[splits]
    return Trees.single(tree.feature[splits], tree.threshold[splits], numbers[children])
