"""One side of a low-rank utility during a fit: its ids, its features and their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dyad._utils.typing import Floats, Ints
from dyad.rankings.moments import Moments, row_blocks

# Beyond so many features, their correlations are left out of the preconditioner and the evidence.
MOST_CORRELATED = 1000


class Block(NamedTuple):
    """The parameters of some vectors: a row for each id, and one for each feature."""

    by_id: Floats
    coef: Floats


class Levels(NamedTuple):
    """The ids' counts, rounded to a few thousand distinct values for which priors are computed."""

    counts: Floats
    of_ids: Ints
    sizes: Ints


def affine(features: Any, centre: Floats, coef: Floats) -> Floats:
    """Return (features − centre) @ coef, in the precision of `coef`."""
    return (features @ coef - centre @ coef).astype(coef.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Rows:
    """Some contexts or items: their features, their ids' numbers, and the curvature of each."""

    features: Any
    ids: Ints | None
    counts: Floats

    @cached_property
    def run(self) -> slice | None:
        """The ids as a slice, if they are consecutive."""
        if self.ids is None or not len(self.ids) or np.any(np.diff(self.ids) != 1):
            return None
        return slice(self.ids[0], self.ids[-1] + 1)


class Side:
    """Rows whose vectors are  by_id[id] + standardised features @ coef."""

    def __init__(self, rows: Sequence[Rows], n_ids: int, moments: Moments | None) -> None:
        self.rows, self.n_ids = rows, n_ids
        self.moments = moments or Moments(0.0, np.empty(0), np.empty(0))
        self.gain = self.moments.gain(centred=True)
        self.n_features = len(self.gain)
        self.total_count = sum(float(part.counts.sum()) for part in rows)

    def explained(self, features: Any, coef: Floats) -> Floats:
        """Return the standardised features times `coef`."""
        return affine(features, self.moments.mean, (self.gain[:, None] * coef).astype(coef.dtype))

    def to_coef(self, features: Any, gradient: Floats) -> Floats:
        """Return the transpose of `explained` times a gradient."""
        sums = gradient.sum(axis=0, dtype=np.float64)
        return self.gain[:, None] * (features.T @ gradient - np.outer(self.moments.mean, sums))

    def vectors(self, rows: Rows, by_id: Floats, coef: Floats) -> Floats:
        """Return the rows' vectors, which may be a view of `by_id`."""
        if rows.ids is None:
            return self.explained(rows.features, coef)
        from_ids = by_id[rows.run or rows.ids]
        return from_ids + self.explained(rows.features, coef) if self.n_features else from_ids

    def add_gradient(self, rows: Rows, gradient: Floats, to_ids: Floats, to_coef: Floats) -> None:
        """Add a gradient in the rows' vectors to those in the parameters."""
        if rows.run is not None:
            to_ids[rows.run] += gradient
        elif rows.ids is not None:
            np.add.at(to_ids, rows.ids, gradient)
        if self.n_features:
            to_coef += self.to_coef(rows.features, gradient)

    def second_moment(self, block: Block, *, centred: bool) -> Floats:
        """Return that of the vectors, weighted by their counts."""
        width = block.coef.shape[1]
        mean, products = np.zeros(width), np.zeros((width, width))
        for rows in self.rows:
            vectors = self.vectors(rows, *block)
            shares = (rows.counts / self.total_count).astype(vectors.dtype)
            mean += shares @ vectors
            products += (vectors * shares[:, None]).T @ vectors
        return products - np.outer(mean, mean) if centred else products

    @cached_property
    def levels(self) -> Levels:
        """The ids' counts, to ten bits."""
        mantissas, exponents = np.frexp(self.id_counts)
        rounded = np.ldexp(np.round(mantissas * 1024), exponents - 10)
        return Levels(*np.unique(rounded, return_inverse=True, return_counts=True))

    @cached_property
    def id_counts(self) -> Floats:
        """The curvature of each id."""
        counts = np.zeros(self.n_ids)
        for rows in self.rows:
            if rows.ids is not None:
                counts += np.bincount(rows.ids, rows.counts, self.n_ids)
        return counts

    @cached_property
    def id_features(self) -> Any:
        """The mean features of each id."""
        first = self.rows[0]
        if first.run == slice(0, self.n_ids) and len(self.rows) == 1:
            return first.features
        sizes = np.bincount(np.concatenate([np.asarray(rows.ids) for rows in self.rows]))
        total: Any = None
        for rows in self.rows:
            assert rows.ids is not None
            cells = 1 / sizes[rows.ids], (rows.ids, np.arange(len(rows.ids)))
            share = sparse.csr_array(cells, shape=(self.n_ids, len(rows.ids))) @ rows.features
            total = share if total is None else total + share
        return total

    @cached_property
    def row_gram(self) -> Floats:
        """`gram` over all rows, weighted by their counts."""
        return np.sum([self.gram(rows.features, rows.counts) for rows in self.rows], axis=0)

    def gram(self, features: Any, weights: Floats) -> Floats:
        """Return the weighted products of standardised features, or only their squares if wide."""
        mean, is_wide = self.moments.mean, self.n_features > MOST_CORRELATED
        if is_wide:
            found = Moments.of(features, weights, 1)
            return found.weight * (found.variance + (found.mean - mean) ** 2) * self.gain**2
        if sparse.issparse(features):
            cross = np.outer(weights @ features - mean * weights.sum() / 2, mean)
            products = (features.T @ (features * weights[:, None])).toarray() - cross - cross.T
            return products * np.outer(self.gain, self.gain)
        products = np.zeros((self.n_features,) * 2)
        for block in row_blocks(features):
            scaled = self.moments.standardise(features[block]) * np.sqrt(weights[block, None])
            products += scaled.T @ scaled
        return products
