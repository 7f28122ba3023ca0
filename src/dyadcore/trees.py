"""Decision trees as plain arrays, which need neither pickle nor the library that grew them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dyadcore import descent
from dyadcore.arrays import Floats, Ints, offsets_from
from dyadcore.parallel import run_all, slices

_VISITS_PER_TASK = 1 << 17


@dataclass(frozen=True, eq=False)
class Trees:
    """Binary trees. A row goes to ``children[node, row[features[node]] > thresholds[node]]``.

    A root or child n < 0 stands for leaf −n − 1. Nodes and leaves are numbered through all trees,
    and a child comes after its parent.
    """

    roots: Ints
    features: Ints
    thresholds: Floats
    children: Ints

    @classmethod
    def single(cls, features: Ints, thresholds: Floats, children: Ints) -> Trees:
        """Return one tree, whose root is its first node."""
        return cls(
            np.array([0 if len(features) else -1], np.int32),
            np.asarray(features, np.int32),
            np.asarray(thresholds, np.float64),
            np.asarray(children, np.int32).reshape(-1, 2),
        )

    @classmethod
    def joined(cls, parts: Sequence[Trees]) -> Trees:
        """Return the trees of all parts, numbered anew."""
        nodes = offsets_from([len(part.features) for part in parts])
        leaves = offsets_from([part.n_leaves for part in parts])

        def renumbered(name: str) -> Ints:
            links = enumerate(getattr(part, name) for part in parts)
            moved = [np.where(link >= 0, link + nodes[i], link - leaves[i]) for i, link in links]
            return np.concatenate(moved).astype(np.int32)

        return cls(
            renumbered("roots"),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.thresholds for part in parts]),
            renumbered("children"),
        )

    @property
    def n_leaves(self) -> int:
        """The number of leaves; a binary tree has one more than it has splits."""
        return len(self.features) + len(self.roots)

    def is_sound(self, width: int) -> bool:
        """Return whether every row of so many columns arrives at a leaf."""
        n = len(self.features)
        links = np.append(self.roots, self.children)
        return bool(
            self.roots.ndim == 1
            and len(self.roots)
            and self.features.shape == self.thresholds.shape == (n,)
            and self.children.shape == (n, 2)
            and np.all((self.features >= 0) & (self.features < width))
            and np.all((links >= -self.n_leaves) & (links < n))
            and np.all((self.children < 0) | (self.children > np.arange(n)[:, None]))
        )

    def leaves(self, rows: Floats, n_threads: int) -> Ints:
        """Return the (rows, trees) leaves at which the rows arrive."""
        if rows.shape[1] <= self.features.max(initial=-1):
            raise ValueError(f"the trees need more than {rows.shape[1]} features")
        result = np.empty((len(rows), len(self.roots)), np.int32)

        def fill(part: slice) -> None:
            block = np.ascontiguousarray(rows[part], np.float64)
            descent.find_leaves(
                block, self.roots, self.features, self.thresholds, self.children, result[part]
            )

        run_all(fill, slices(len(rows), 1 + _VISITS_PER_TASK // len(self.roots)), n_threads)
        return result
