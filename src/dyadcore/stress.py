"""Stress over blocks of pairs, so that pairs without weight are never stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from dyadcore.kernels import smacof
from dyadcore.lists import Floats, Span
from dyadcore.parallel import ordered_sum

_PAIRS_PER_TASK = 1 << 19
_CELLS_SQUARED = 1 << 16
_MOST_DENSE_POINTS = 200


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


def classical_scaling(blocks: Sequence[Block], n: int, dim: int) -> Floats:
    """Return Torgerson's scaling of factor · δ, with 0 outside the blocks and no n × n matrix.

    An axis without a positive eigenvalue stays 0.
    """

    def inner_products(vectors: Floats) -> Floats:
        vectors = vectors - vectors.mean(axis=0)
        result = np.zeros_like(vectors)
        for block in blocks:
            step = max(1, _CELLS_SQUARED // block.delta.shape[1])
            for start in range(0, len(block.delta), step):
                rows = slice(start, start + step)
                squares, factor = np.square(block.delta[rows]), block.factor**2
                result[block.rows][rows] += factor * (squares @ vectors[block.columns])
                if not block.triangle:
                    result[block.columns] += factor * (squares.T @ vectors[block.rows][rows])
        return -0.5 * (result - result.mean(axis=0))

    if n <= max(_MOST_DENSE_POINTS, 2 * dim):
        values, vectors = np.linalg.eigh(inner_products(np.eye(n)))
    else:
        operator = LinearOperator((n, n), inner_products, dtype=float)
        start = np.random.default_rng(0).standard_normal(n)
        values, vectors = eigsh(operator, dim, which="LA", v0=start, tol=1e-10)
    top = np.argsort(-values)[:dim]
    values, vectors = values[top], vectors[:, top]
    # Eigenvectors have no sign, so give each one that makes maps repeatable.
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(top))])
    points = vectors * np.sqrt(np.where(values > 1e-12 * values[0], values, 0))
    return np.pad(points, [(0, 0), (0, dim - len(top))])
