"""Stress over blocks of pairs, so that pairs without weight are never stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from dyadcore.arrays import Floats, Span
from dyadcore.kernels import smacof
from dyadcore.parallel import ordered_sum

_PAIRS_PER_TASK = 1 << 19


@dataclass(frozen=True, eq=False)
class Block:
    """The dissimilarities between two runs of points, or within one run if they are the same.

    A pair's weight is `factor`, times its entry of `weights` if there are any.
    """

    rows: slice
    columns: slice
    delta: Floats
    factor: float = 1.0
    weights: Floats | None = None

    @property
    def triangle(self) -> bool:
        """Whether the block is symmetric, so that half of it is enough."""
        return self.rows == self.columns

    @cached_property
    def spans(self) -> list[Span]:
        """Runs of rows with about equally many pairs."""
        n, m = self.delta.shape
        pairs = np.cumsum(np.arange(m - 1, -1, -1) if self.triangle else np.full(n, m))
        per_task = max(_PAIRS_PER_TASK, 32 * m)
        cuts = np.searchsorted(pairs, np.arange(per_task, pairs[-1], per_task))
        return list(pairwise(sorted({0, n, *cuts.tolist()})))

    def sweep(self, rows: Floats, columns: Floats, n_threads: int) -> tuple[float, Floats, Floats]:
        """Return the raw stress, and the block's terms of B(X) X for its rows and its columns."""
        rows, by_axis = np.ascontiguousarray(rows), np.ascontiguousarray(columns.T)
        to_rows = np.zeros_like(rows)

        def part(span: Span) -> list[Any]:
            to_columns = np.zeros_like(by_axis)
            stress = smacof.sweep(
                self.delta, self.weights, self.triangle, *span, rows, by_axis, to_rows, to_columns
            )
            return [stress, to_columns]

        stress, to_columns = ordered_sum(part, self.spans, n_threads)
        return self.factor * stress, self.factor * to_rows, self.factor * to_columns.T


def guttman(blocks: Sequence[Block], points: Floats, n_threads: int) -> tuple[float, Floats]:
    """Return Σ w (δ − d)² and B(X) X."""
    total, product = 0.0, np.zeros_like(points)
    for block in blocks:
        stress, to_rows, to_columns = block.sweep(
            points[block.rows], points[block.columns], n_threads
        )
        total += stress
        product[block.rows] += to_rows
        product[block.columns] += to_columns
    return total, product
