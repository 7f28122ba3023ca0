"""The information in a linear model's data: what standard errors are made of.

The design matrix is written out, a block of rankings at a time. That costs entries × weights², so
the number of weights is limited.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

from dyad._utils.memory import TooLargeError, require_memory
from dyad._utils.typing import Floats, Ints, Span
from dyad.likelihood.base import Likelihood
from dyad.persistence.registry import record
from dyadcore.arrays import RankingArrays

MOST_WEIGHTS = 4096
_FLAT = 1e-11  # a variance below this share of the columns' own is rounding


# Each span of some rankings with its chunk, and the design matrix's row for each entry.
DesignRows: TypeAlias = Iterable[tuple[Span, RankingArrays, Floats]]


def refuse_many(size: int) -> None:
    """Refuse a model whose covariance matrix is too large."""
    if size > MOST_WEIGHTS:
        raise TooLargeError(
            f"standard errors would need {64 * size**2 / 1e9:,.1f} GB of memory for {size:,} "
            f"weights, and take at most {MOST_WEIGHTS:,}; use fewer features or labels, or no "
            "item effects"
        )


def sum_rows(groups: Ints, n_groups: int, weights: Floats, rows: Floats) -> Floats:
    """Return each group's weighted sum of rows."""
    shape = n_groups, len(rows)
    return sparse.coo_array((weights, (groups, np.arange(len(rows)))), shape=shape).tocsr() @ rows


@record("Information", scatter="meat", sampled_scatter="sampled_meat", flat="null_space")
@dataclass(frozen=True, eq=False)
class Information:
    """The NLL's curvature at a fit, and how the rankings' gradients scatter about it.

    The sandwich's `meat` takes weights as counts, and `sampled_meat` as sampling weights; that is
    None if all weights are 1. `null_space` spans the directions that change no utility gap.
    """

    nll: float
    chance_nll: float
    n_rankings: int
    weight: float
    whole_weights: bool
    hessian: Floats
    meat: Floats
    sampled_meat: Floats | None
    null_space: Floats

    @classmethod
    def of(
        cls, design: DesignRows, weights: Floats, theta: Floats, likelihood: Likelihood
    ) -> Information:
        """Measure rankings with some effective weights at θ."""
        size = len(theta)
        refuse_many(size)
        hessian, meat, sampled, gram = (np.zeros((size, size)) for _ in range(4))
        nll, chance, total = 0.0, 0.0, np.zeros(size)
        weighted = bool(np.any(weights[weights > 0] != 1))
        for span, chunk, rows in design:
            counts = weights[slice(*span)]
            total += chunk.spread(counts > 0) @ rows**2
            means = sum_rows(chunk.cells()[0], len(chunk), 1 / chunk.spread(chunk.lengths), rows)
            rows -= chunk.spread(means)
            informative = rows[chunk.spread(counts > 0)]
            gram += informative.T @ informative
            utilities, columns = rows @ theta, np.ascontiguousarray(rows.T)
            products = [likelihood.hessian_product(chunk, utilities, column) for column in columns]
            hessian += np.array(products) @ rows
            scores = _scores(chunk, rows, utilities, likelihood)
            meat += scores.T * counts @ scores
            if weighted:
                sampled += scores.T * counts**2 @ scores
            nll += float(counts @ likelihood.losses(chunk, utilities))
            chance += float(counts @ likelihood.losses(chunk, np.zeros_like(utilities)))

        sizes = np.sqrt(np.where(total > 0, total, 1))
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        return cls(
            nll,
            chance,
            int(np.count_nonzero(weights)),
            float(weights.sum()),
            bool(np.all(weights % 1 == 0)),
            (hessian + hessian.T) / 2,
            meat,
            sampled if weighted else None,
            vectors[:, values < _FLAT] / sizes[:, None],
        )

    def pinned(self, block: slice) -> Information:
        """Return the information without the null directions that move some parameters."""
        basis = np.linalg.qr(self.null_space)[0]
        moves, directions = np.linalg.eigh(basis[block].T @ basis[block])
        return replace(self, null_space=basis @ directions[:, moves < _FLAT])

    def inverse(self, strengths: Floats) -> Floats:
        """Return the inverse of the penalised Hessian; along `null_space` it is arbitrary."""
        matrix = self.hessian + np.diag(strengths)
        sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        matrix /= np.outer(sizes, sizes)
        if not strengths.any():
            flat = np.linalg.qr(self.null_space * sizes[:, None])[0]
            matrix += flat @ flat.T
        values, vectors = np.linalg.eigh(matrix)
        root = vectors / np.sqrt(np.maximum(values, 1e-16)) / sizes[:, None]
        return root @ root.T

    def degrees_of_freedom(self, strengths: Floats) -> float:
        """Return the number of identified weights or, under a penalty, the effective number."""
        if not strengths.any():
            return len(self.hessian) - self.null_space.shape[1]
        return float(np.sum(self.inverse(strengths) * self.hessian))


def _scores(
    chunk: RankingArrays, rows: Floats, utilities: Floats, likelihood: Likelihood
) -> Floats:
    """Return each ranking's gradient, without its weight."""
    gradient = np.empty_like(utilities)
    likelihood.chunk_loss(replace(chunk, weights=None), utilities, gradient)
    return sum_rows(chunk.cells()[0], len(chunk), gradient, rows)


def cluster_meat(
    design: DesignRows, theta: Floats, likelihood: Likelihood, clusters: Ints
) -> Floats:
    """Return the scatter of the clusters' summed, weighted gradients."""
    count = int(clusters.max()) + 1
    require_memory(8.0 * count * len(theta), f"{count:,} clusters' gradients", "use fewer clusters")
    sums = np.zeros((count, len(theta)))
    for span, chunk, rows in design:
        scores = _scores(chunk, rows, rows @ theta, likelihood)
        np.add.at(
            sums, clusters[slice(*span)], scores * likelihood.effective_weights(chunk)[:, None]
        )
    return sums.T @ sums
