"""The information in a linear model's data: what standard errors are made of.

Here x ⊗ y is written out, a block of rankings at a time, in the coordinates θ that the penalty
sees. That costs entries × weights², so the number of weights is limited.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dyad._utils.memory import TooLargeError, dense, require_memory
from dyad._utils.typing import Floats, Ints, Span
from dyad.likelihood import likelihood_for
from dyad.models.linear.scaling import Scaling
from dyad.persistence.registry import record
from dyad.rankings.algebra import effective_weights
from dyad.rankings.moments import FeatureMoments
from dyadcore.arrays import RankingArrays
from dyadcore.kernels import pl

_MOST_WEIGHTS = 4096
_CELLS = 1 << 21
_FLAT = 1e-11  # a variance below this share of the columns' own is rounding


@dataclass(frozen=True, eq=False)
class JointFeatures:
    """The features that θ multiplies. `items` is a table, or each item's label: −1 if new."""

    arrays: RankingArrays
    contexts: Floats
    items: Any
    scaling: Scaling
    moments: FeatureMoments

    @property
    def size(self) -> int:
        """The number of weights."""
        scaling = self.scaling
        return (len(scaling.gain) + 1) * len(scaling.item_gain) + len(scaling.dyad_gain)

    def blocks(self) -> Iterator[tuple[Span, RankingArrays, Floats]]:
        """Yield each span with its chunk, and a row for each entry. Only rows' gaps count."""
        refuse_many(self.size)
        scaling, width = self.scaling, len(self.scaling.item_gain)
        for span in self.arrays.spans(_CELLS // self.size):
            chunk = self.arrays.chunk(span)
            require_memory(32.0 * chunk.n_entries * self.size, "x ⊗ y", "use shorter rankings")
            x = dense(self.contexts[chunk.entry_contexts() + span[0] * (chunk.context is None)])
            x = scaling.scale_rows(np.vstack([x.T, np.ones(len(x))])).T
            if self.items.ndim == 1:
                y = 1.0 * (self.items[chunk.items, None] == np.arange(width))
            else:
                known = None if chunk.varying else self.moments.items
                y = dense(self.items[chunk.items]) - (0.0 if known is None else known.mean)
            rows = np.einsum("er,ec->erc", x, y * scaling.item_gain)
            parts = [rows.reshape(len(x), x.shape[1] * width)]
            if chunk.features is not None:
                parts.append((chunk.features - self.moments.dyads.mean) * scaling.dyad_gain)
            yield span, chunk, np.hstack(parts)


def refuse_many(size: int) -> None:
    """Refuse a model whose covariance matrix is too large."""
    if size > _MOST_WEIGHTS:
        raise TooLargeError(
            f"standard errors would need {64 * size**2 / 1e9:,.1f} GB of memory for {size:,} "
            f"weights, and take at most {_MOST_WEIGHTS:,}; use fewer features or labels"
        )


def sum_rows(groups: Ints, n_groups: int, weights: Floats, rows: Floats) -> Floats:
    """Return each group's weighted sum of rows."""
    shape = n_groups, len(rows)
    return sparse.coo_array((weights, (groups, np.arange(len(rows)))), shape=shape).tocsr() @ rows


@record("Information")
@dataclass(frozen=True, eq=False)
class Information:
    """The NLL's curvature at a fit, and how the rankings' gradients scatter about it.

    `scatter` takes weights as counts, and `sampled_scatter` as sampling weights; the latter is
    None if all weights are 1. `flat` has a column for each direction that changes no utility gap.
    """

    nll: float
    chance_nll: float
    n_rankings: int
    weight: float
    whole_weights: bool
    hessian: Floats
    scatter: Floats
    sampled_scatter: Floats | None
    flat: Floats

    @classmethod
    def of(cls, joint: JointFeatures, theta: Floats, ties: int) -> Information:
        """Measure the data at θ."""
        refuse_many(size := joint.size)
        hessian, scatter, sampled, gram = (np.zeros((size, size)) for _ in range(4))
        nll, chance, total = 0.0, 0.0, np.zeros(size)
        weights = effective_weights(joint.arrays)
        weighted = bool(np.any(weights[weights > 0] != 1))
        for _, chunk, rows in joint.blocks():
            own = effective_weights(chunk)
            total += chunk.spread(own > 0) @ rows**2
            means = sum_rows(chunk.cells()[0], len(chunk), 1 / chunk.spread(chunk.lengths), rows)
            rows -= chunk.spread(means)
            gram += (informative := rows[chunk.spread(own > 0)]).T @ informative
            utilities, columns = rows @ theta, np.ascontiguousarray(rows.T)
            bent = np.empty_like(columns)
            for column, out in zip(columns, bent, strict=True):
                pl.hessian_product(chunk, utilities, column, out, ties)
            hessian += bent @ rows
            scores = _scores(chunk, rows, utilities, ties)
            scatter += scores.T * own @ scores
            if weighted:
                sampled += scores.T * own**2 @ scores
            nll += float(
                own @ likelihood_for("efron" if ties else "breslow").losses(chunk, utilities)
            )
            chance += float(
                own
                @ likelihood_for("efron" if ties else "breslow").losses(
                    chunk, np.zeros_like(utilities)
                )
            )

        sizes = np.sqrt(np.where(total > 0, total, 1))
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        return cls(
            nll,
            chance,
            int(np.count_nonzero(weights)),
            float(weights.sum()),
            bool(np.all(weights % 1 == 0)),
            (hessian + hessian.T) / 2,
            scatter,
            sampled if weighted else None,
            vectors[:, values < _FLAT] / sizes[:, None],
        )

    def inverse(self, alpha: float) -> Floats:
        """Return the inverse of the penalised Hessian; along `flat` it is arbitrary."""
        matrix = self.hessian + alpha * np.eye(len(self.hessian))
        sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        flat = np.linalg.qr(self.flat * sizes[:, None])[0] * (alpha == 0)
        values, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes) + flat @ flat.T)
        root = vectors / np.sqrt(np.maximum(values, 1e-16)) / sizes[:, None]
        return root @ root.T

    def degrees_of_freedom(self, alpha: float) -> float:
        """Return the number of identified weights or, under a penalty, the effective number."""
        if alpha == 0:
            return len(self.hessian) - self.flat.shape[1]
        return float(np.sum(self.inverse(alpha) * self.hessian))


def _scores(chunk: RankingArrays, rows: Floats, utilities: Floats, ties: int) -> Floats:
    """Return each ranking's gradient, without its weight."""
    slopes = np.empty_like(utilities)
    pl.loss(replace(chunk, weights=None), utilities, slopes, ties)
    return sum_rows(chunk.cells()[0], len(chunk), slopes, rows)


def cluster_scatter(joint: JointFeatures, theta: Floats, ties: int, clusters: Ints) -> Floats:
    """Return the scatter of the clusters' summed, weighted gradients."""
    count = int(clusters.max()) + 1
    require_memory(8.0 * count * joint.size, f"{count:,} clusters' gradients", "use fewer clusters")
    sums = np.zeros((count, joint.size))
    for span, chunk, rows in joint.blocks():
        scores = _scores(chunk, rows, rows @ theta, ties)
        np.add.at(sums, clusters[slice(*span)], scores * effective_weights(chunk)[:, None])
    return sums.T @ sums
