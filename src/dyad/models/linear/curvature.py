"""A Kronecker approximation of the Hessian: the preconditioner, and the basis of alpha="auto".

For W it is the second moment of the contexts times the within-ranking covariance of the items,
and for β that of the dyad features. Entries are weighted by the Hessian's diagonal in the
utilities. Directions in which no utility gap changes are left out, so solvers never enter them.

On large data an exact measurement would cost several evaluations of the loss, so a sample is
measured, unless it misses a direction.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dyad._utils.typing import Floats, Ints, Span
from dyad.models.linear.utility import LinearUtility
from dyad.rankings.moments import BLOCK_CELLS
from dyad.solvers.objective import Objective, Point, Term
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Preconditioner, Whitening
from dyadcore import tails
from dyadcore.arrays import CHUNK_ENTRIES, RankingArrays
from dyadcore.design import Design
from dyadcore.parallel import ordered_sum
from dyadcore.sparse_design import design_for

_WIDEST_FULL = 2048  # beyond this many columns, a covariance is cut to its diagonal
_MOST_FULL_LABELS = 32
_LEAST_SAMPLE, _SAMPLE_PER_COLUMN, _MOST_SHARE = 30_000, 150, 0.5
_LIFETIME_FOR_LABELS = 3  # theirs is cheap, and changes much as their worths move apart
_FLAT = 1e-12  # a variance below this share of the columns' own is rounding
_LEAST_CURVATURE = 1e-6  # keeps certain outcomes from looking like unidentified directions


@dataclass(frozen=True)
class _Axes:
    """Eigenvalues and eigenvectors of one factor; no vectors means the coordinate axes."""

    values: Floats
    vectors: Floats | None = None
    # Labels' utilities are kept summing to 0 within each of these groups.
    groups: Ints | None = None

    def into(self, rows: Floats) -> Floats:
        return self._centred(rows) if self.vectors is None else rows @ self.vectors

    def out_of(self, rows: Floats) -> Floats:
        return self._centred(rows) if self.vectors is None else rows @ self.vectors.T

    def _centred(self, rows: Floats) -> Floats:
        if self.groups is None:
            return rows
        sizes = np.bincount(self.groups)[self.groups]
        return rows - np.array([np.bincount(self.groups, row)[self.groups] for row in rows]) / sizes


def _axes(moment: Floats, total: Floats, scale_rows: Callable[[Floats], Floats]) -> _Axes:
    """Decompose a moment matrix, or its diagonal, whose columns have the sizes `total`."""
    size = np.sqrt(np.where(total > 0, total, 1))
    if moment.ndim == 1:
        return _Axes(
            np.where(moment > _FLAT * total, moment, 0)
            * scale_rows(np.ones((len(size), 1)))[:, 0] ** 2
        )
    # Judge the rank where all columns have one size, and only then go to the penalty's units.
    values, vectors = np.linalg.eigh(moment / np.outer(size, size))
    real = values > _FLAT * values.max(initial=1.0)
    root = scale_rows(size[:, None] * vectors[:, real] * np.sqrt(values[real]))
    vectors, singular, _ = np.linalg.svd(root, full_matrices=False)
    real = singular > 1e-14 * singular.max(initial=0.0)
    return _Axes(singular[real] ** 2, vectors[:, real])


def _gram(rows: Floats, weights: Any) -> Floats:
    """Return Σ weight · row rowᵀ in float64, or only its diagonal if the rows are wide."""
    narrow = rows.shape[1] <= _WIDEST_FULL
    if sparse.issparse(rows):
        scaled = sparse.diags_array(np.sqrt(weights)) @ rows
        return (scaled.T @ scaled).toarray() if narrow else scaled.power(2).sum(axis=0)
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled if narrow else np.einsum("ij,ij->j", scaled, scaled)


def _row_cost(table: Any) -> float:
    """Return the numbers in an average row."""
    return table.size / max(1, table.shape[0])


def _within(
    chunk: RankingArrays, table: Floats, index: Ints | None, h: Floats, centre: bool
) -> list[Floats]:
    """Return the rows' second moment about their ranking's mean, and each column's plain one."""
    if index is not None and table.shape[0] > len(index):
        table, index = table[index], None
    index = np.arange(len(h), dtype=np.int32) if index is None else index
    moment = _gram(table, np.bincount(index, h, table.shape[0]))
    total = moment.copy() if moment.ndim == 1 else moment.diagonal().copy()
    if centre:
        sums = (
            sparse.csr_array((h, index, chunk.offsets), shape=(len(chunk), table.shape[0])) @ table
        )
        mass = chunk.reduce(np.add, h)
        moment -= _gram(sums, np.divide(1, mass, out=np.zeros_like(mass), where=mass > 0))
    return [moment, total]


def _sample(term: Term, share: float) -> Design:
    """Return the design of some rankings, weighted to stand for all."""
    design, n = term.part, len(term.part.arrays)
    rows = np.sort(np.random.default_rng(0).choice(n, int(np.ceil(share * n)), replace=False))
    arrays = design.arrays.take(rows)
    weights = term.likelihood.effective_weights(arrays) * n / max(1, len(rows))
    arrays = replace(
        arrays, weights=weights, context=rows if arrays.context is None else arrays.context
    )
    return design_for(
        arrays, design.contexts, design.items, n_threads=design.n_threads, dtype=design.dtype
    )


def _sums(term: Term, weights: Floats, share: float) -> list[Any]:
    """Return the Hessian's trace in the utilities, and the three factors' moments."""
    design = term.part if share == 1 else _sample(term, share)
    arrays, operands, c = design.arrays, design.prepare(weights), design.shape[1]
    items = design.items
    if items is None and 0 < c <= _MOST_FULL_LABELS:
        items = np.eye(c)

    def part(span: Span) -> list[Any]:
        chunk = arrays.chunk(span)
        utilities = (
            design.forward(span, chunk, operands) if weights.any() else np.zeros(len(chunk.items))
        )
        h = term.likelihood.hessian_diagonal(chunk, utilities)
        floor = _LEAST_CURVATURE * chunk.spread(term.likelihood.effective_weights(chunk))
        np.maximum(h, floor, out=h)
        mass = chunk.reduce(np.add, h)
        # A ranking's Hessian is close to diag(k) − k kᵀ / Σk, with k ∝ h and the same trace.
        spread = mass**2 - chunk.reduce(np.add, h**2)
        k = h * chunk.spread(np.divide(mass**2, spread, out=np.zeros_like(mass), where=spread > 0))

        rows = design.contexts[slice(*span) if chunk.context is None else chunk.context]
        by_row = h if arrays.varying else mass
        sums = [mass.sum(), by_row @ rows, _gram(rows, by_row)]
        if items is None:
            sums += [np.bincount(chunk.items, h, c), 0.0]
        else:
            sums += _within(
                chunk, items, chunk.items, h if arrays.varying else k, not arrays.varying
            )
        if chunk.features is not None:
            sums += _within(chunk, chunk.features, None, k, True)
        return sums

    per_ranking = 1 if arrays.varying else max(1, arrays.n_entries // max(1, len(arrays)))
    item_cost = (
        0 if items is None else _row_cost(items) * (per_ranking if sparse.issparse(items) else 1)
    )
    width = max((1 + _row_cost(design.contexts) + item_cost) / per_ranking, design.n_features, 1)
    if items is not None and items.shape[0] > CHUNK_ENTRIES // 4:
        width = max(width, _row_cost(items))
    # Labels' sums are as long as the label set, so their chunks must not be much shorter.
    entries = max(min(int(4 * BLOCK_CELLS / width), CHUNK_ENTRIES), c if items is None else 256)
    return ordered_sum(part, arrays.spans(entries), design.n_threads)


def _times_listed(term: Term) -> Floats:
    stored = term.part.arrays.stored()
    return 1.0 * np.bincount(stored.items, stored.spread(term.weights), term.part.size)


class Curvature(Preconditioner):
    """The approximate Hessian of the NLL at a point, in its eigenbasis.

    Attributes
    ----------
    values : (k,) array
        The eigenvalues; 0 marks a direction that the data do not determine.
    """

    def __init__(self, objective: Objective, point: Point, rank: int | None = None) -> None:
        assert isinstance(objective.utility, LinearUtility)
        self._objective, self._utility = objective, objective.utility
        stats, scaling = objective.stats, self._utility.scaling
        self.has_only_labels = self._utility.has_only_labels
        if self.has_only_labels and point is objective.origin:
            self.lifetime = _LIFETIME_FOR_LABELS
        r, c, d = len(scaling.gain), len(scaling.item_gain), len(scaling.dyad_gain)
        if rank is None:
            centred = self._utility.labels and c <= _MOST_FULL_LABELS and not stats.varying
            rank = (r + int(scaling.intercept)) * (c - centred) + d
        share = max(_LEAST_SAMPLE, _SAMPLE_PER_COLUMN * max(r, c, d)) / stats.n_informative
        sampled = share < _MOST_SHARE and self._measure(point, share)
        if not (sampled and np.count_nonzero(self.values) >= rank):
            self._measure(point, 1.0)

    def _measure(self, point: Point, share: float) -> bool:
        """Set the axes from a share of the rankings, and return whether any of them informs."""
        objective = self._objective
        stats, scaling = objective.stats, self._utility.scaling
        sums: list[Any]
        bare = self.has_only_labels and stats.open_tail
        if bare and tails.are_long(stats.n_entries, stats.n_stored):
            # In a long tail each probability is small, so curvature is the expected count.
            chosen = objective.terms.total(_times_listed)
            expected = np.maximum(point.nll_gradient + chosen, _LEAST_CURVATURE * chosen.mean())
            sums = [expected.sum(), np.empty(0), np.empty((0, 0)), expected, 0.0]
        else:
            sums = objective.terms.total(_sums, scaling.weights(point.theta), share)
        trace, first, second, item_moment, item_total, *dyads = sums
        if share < 1 and not trace:
            return False
        first, second = first / trace, second / trace

        if second.ndim == 1:
            about_centre = np.maximum(second - scaling.centre * (2 * first - scaling.centre), 0)
            self._left = _Axes(np.append(about_centre * scaling.gain**2, scaling.intercept))
        else:
            moment = np.block([[second, first[:, None]], [first, 1.0]])
            self._left = _axes(moment, moment.diagonal(), scaling.scale_rows)
        if self._utility.labels and item_moment.ndim == 1:
            self._right = _Axes(item_moment, groups=None if stats.varying else stats.label_groups)
        else:
            self._right = _axes(item_moment, item_total, lambda m: m * scaling.item_gain[:, None])
        self._dyads = _Axes(np.empty(0))
        if dyads:
            self._dyads = _axes(dyads[0], dyads[1], lambda m: m * scaling.dyad_gain[:, None])
        kronecker = np.outer(self._left.values, self._right.values)
        self._shape = kronecker.shape
        self.values = np.concatenate([kronecker.ravel(), self._dyads.values])
        return True

    def at(self, point: Point) -> "Curvature":
        """Measure it again at another point."""
        return Curvature(self._objective, point, int(np.count_nonzero(self.values)))

    def whitening(self, penalty: Penalty) -> Whitening:
        """Return the eigenbasis, scaled; it leaves out what the data do not determine."""
        scale = self.inverse_roots(penalty)
        return Whitening(
            len(scale),
            lambda white: self.out_of(scale * white),
            lambda gradient: scale * self.into(gradient),
        )

    def inverse_roots(self, penalty: Penalty) -> Floats:
        """Return 1/√ of the penalised Hessian's diagonal in the eigenbasis; 0 where flat."""
        strengths = penalty.strengths
        by_row = np.full(len(self._utility.scaling.gain) + 1, float(strengths["interactions"]))
        by_row[-1] = strengths["main_effects"]
        if self._left.vectors is not None:
            by_row = by_row @ self._left.vectors**2
        by_dyad = np.full(len(self._dyads.values), strengths["dyad_features"])
        root = np.sqrt(self.values + np.append(np.repeat(by_row, self._shape[1]), by_dyad))
        return np.divide(1, root, out=np.zeros_like(root), where=self.values > 0)

    def into(self, theta: Floats) -> Floats:
        """Return the coordinates of θ, or of a gradient, in the eigenbasis."""
        matrix, beta = self._utility.scaling.split(theta)
        matrix = self._right.into(self._left.into(matrix.T).T)
        return np.concatenate([matrix.ravel(), self._dyads.into(beta)])

    def out_of(self, coordinates: Floats) -> Floats:
        """Return the θ with the given coordinates."""
        cut = len(coordinates) - len(self._dyads.values)
        matrix = self._right.out_of(self._left.out_of(coordinates[:cut].reshape(self._shape).T).T)
        return np.concatenate([matrix.ravel(), self._dyads.out_of(coordinates[cut:])])
