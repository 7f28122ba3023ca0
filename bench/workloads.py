"""Seeded synthetic rankings for the benchmarks."""

from dataclasses import dataclass

import numpy as np

from dyad import Rankings


@dataclass
class Workload:
    """Padded orderings, as the peers need them, with their features and true weights."""

    X: np.ndarray
    Y: np.ndarray
    W: np.ndarray
    index: np.ndarray
    mask: np.ndarray

    def rankings(self, features=True):
        offsets = np.append(0, np.cumsum(self.mask.sum(axis=1)))
        tables = {"contexts": self.X, "items": self.Y} if features else {"n_items": len(self.Y)}
        return Rankings.from_csr(offsets, self.index[self.mask], **tables)


def features(rng, n, width, correlation):
    """Standard normal columns, of which neighbours have the given correlation."""
    lags = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
    return rng.standard_normal((n, width)) @ np.linalg.cholesky(correlation**lags).T


def draw_items(rng, n, length, n_items):
    """Distinct random items for each ranking."""
    rises = np.sort(rng.integers(n_items - length + 1, size=(n, length)), axis=1)
    return rng.permuted(rises + np.arange(length), axis=1).astype(np.int32)


def order(rng, index, utilities):
    """Sort each row by a draw from the Plackett-Luce distribution."""
    noisy = utilities + rng.gumbel(size=index.shape)
    return np.take_along_axis(index, np.argsort(-noisy, axis=1), axis=1)


def bilinear(n, shortest, longest, *, r=64, c=32, n_items=1000, correlation=0.0, dtype=np.float64):
    rng = np.random.default_rng(0)
    X, Y = features(rng, n, r, correlation), features(rng, n_items, c, correlation)
    W = rng.standard_normal((r, c)) / np.sqrt(r * c)
    index = draw_items(rng, n, longest, n_items)
    mask = np.arange(longest) < rng.integers(shortest, longest + 1, size=(n, 1))
    projected = X @ W
    utilities = np.column_stack([np.einsum("nc,nc->n", projected, Y[column]) for column in index.T])
    index = order(rng, index, np.where(mask, utilities, -np.inf))
    return Workload(X.astype(dtype), Y.astype(dtype), W.astype(dtype), index, mask)
