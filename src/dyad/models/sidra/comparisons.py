"""Drawing the comparisons of dyads that SiDRa learns from.

The kinds are Fig. 9 of Schäfer and Hüllermeier (2018), "Dyad ranking using Plackett-Luce models
based on joint feature representations".
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dyad._utils.typing import Ints
from dyad.rankings.ids import check_indices, distinct, read_ids
from dyadcore.arrays import offsets_from

KINDS = ("disjoint", "shared_class", "triplet")

Members = tuple[Ints, Ints, Ints, Ints]


class FromClasses:
    """Draws (x₁, x₂) ≻ (x₃, x₄), where x₁ and x₂ share a class and x₃ and x₄ do not.

    In a triplet x₃ is x₁. With a shared class it is another member of x₁'s class. If the dyads
    are disjoint, neither x₃ nor x₄ is of that class. x₁ and x₃ stay while x₂ and x₄ are redrawn.
    """

    def __init__(self, labels: Any, kinds: Sequence[str]) -> None:
        codes, classes = read_classes(labels)
        self.order = np.argsort(codes, kind="stable")
        # From here on, samples are numbered class by class.
        sizes = np.bincount(codes)
        self.start, self.size = np.repeat(offsets_from(sizes)[:-1], sizes), np.repeat(sizes, sizes)
        self.anchors = np.flatnonzero(self.size > 1)
        if len(classes) < 2:
            raise ValueError("the labels hold one class only, so no pair of samples is dissimilar")
        if not len(self.anchors):
            raise ValueError("every class is a singleton, so no pair of samples is similar")
        self.kinds = np.array([kind for kind in kinds if kind != "disjoint" or len(classes) > 2])
        if not len(self.kinds):
            raise ValueError(
                "disjoint dyads need three classes, but there are two; add other kinds"
            )

    def draw(self, n: int, tries: int, rng: np.random.RandomState) -> Members:
        """Return x₁ and x₃ of shape (n,), and x₂ and x₄ of shape (n, tries)."""
        kind = rng.choice(self.kinds, n)[:, None]
        first = rng.choice(self.anchors, n)[:, None]
        second, mate = self._classmates(first, tries, rng), self._classmates(first, 1, rng)
        third = np.where(kind == "triplet", first, mate)
        third = np.where(kind == "disjoint", self._outsiders(first, first, 1, rng), third)
        fourth = self._outsiders(first, third, tries, rng)
        order = self.order
        return order[first[:, 0]], order[second], order[third[:, 0]], order[fourth]

    def _classmates(self, sample: Ints, count: int, rng: np.random.RandomState) -> Ints:
        other = self.start[sample] + rng.randint(self.size[sample] - 1, size=(len(sample), count))
        return other + (other >= sample)

    def _outsiders(self, a: Ints, b: Ints, count: int, rng: np.random.RandomState) -> Ints:
        """Draw among the samples outside the classes of a and b."""
        low, high = np.minimum(a, b), np.maximum(a, b)
        second_gap = np.where(self.start[low] != self.start[high], self.size[high], 0)
        other = rng.randint(len(self.order) - self.size[low] - second_gap, size=(len(a), count))
        other += self.size[low] * (other >= self.start[low])
        return other + second_gap * (other >= self.start[high])


class FromList:
    """Goes through given comparisons, in a new random order each time round."""

    def __init__(self, comparisons: Any, n_samples: int) -> None:
        rows = np.asarray(comparisons)
        if rows.ndim != 2 or rows.shape[1] not in (3, 4) or not len(rows):
            raise ValueError(
                f"y has shape {rows.shape}; it must hold one label for each sample, or rows of "
                "sample indices: (anchor, closer, farther), or (a, b, c, d) for (a, b) ≻ (c, d)"
            )
        width = rows.shape[1]
        flat, _ = check_indices(
            rows.ravel(), n_samples, "sample", lambda k: f"comparison {k // width}"
        )
        self.rows = flat.reshape(-1, width)[:, [0, 1, 0, 2] if width == 3 else slice(None)]
        if rows.max() == 1 and np.all(rows.sum(axis=1) == 1):
            raise ValueError("y looks one-hot; pass one label for each sample, y.argmax(axis=1)")
        same = np.flatnonzero((self.rows[:, :2] == self.rows[:, 2:]).all(axis=1))
        if same.size:
            raise ValueError(f"comparison {same[0]} compares a pair of samples with itself")
        self.queue: Ints = np.empty(0, np.int64)

    def draw(self, n: int, tries: int, rng: np.random.RandomState) -> Members:
        """Return the members as `FromClasses` does, but with one try each."""
        while len(self.queue) < n:
            self.queue = np.append(self.queue, rng.permutation(len(self.rows)))
        rows, self.queue = self.rows[self.queue[:n]].astype(np.int64), self.queue[n:]
        return rows[:, 0].copy(), rows[:, 1:2].copy(), rows[:, 2].copy(), rows[:, 3:].copy()


def read_classes(labels: Any) -> tuple[Ints, Any]:
    """Return a code for each label, and the classes."""
    return distinct(read_ids(labels), "label", lambda row: f"y, row {row}")
