"""A Kronecker approximation of the Hessian: the preconditioner, and the basis of alpha="auto".

For W it is the second moment of the contexts times the within-ranking covariance of the items,
and for β that of the dyad features. Entries are weighted by the Hessian's diagonal in the
utilities. Directions in which no utility gap changes are left out, so solvers never enter them.

On large data an exact measurement would cost several evaluations of the loss, so a sample is
measured, unless it misses a direction.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dyad._utils.typing import Floats, Ints, Span
from dyad.models.linear.comparison_graph import measure_edges
from dyad.models.linear.kronecker import Axes, ContextFactor, Kronecker, axes_of, square_root
from dyad.models.linear.sampling import sampled
from dyad.models.linear.spikes import EXACT, Spiked
from dyad.models.linear.utility import LinearUtility
from dyad.rankings.moments import BLOCK_CELLS
from dyad.rankings.outliers import is_one_hot
from dyad.solvers.objective import Objective, Point, Term
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import Preconditioner, Whitening
from dyadcore import tails
from dyadcore.arrays import CHUNK_ENTRIES, RankingArrays
from dyadcore.catalogue_design import CatalogueDesign
from dyadcore.parallel import ordered_sum

_MOST_FULL_LABELS = 32
_LEAST_SAMPLE, _SAMPLE_PER_COLUMN, _MOST_SHARE = 25_000, 60, 0.5
_CHUNK_ENTRIES = 1 << 14
_LIFETIME_FOR_LABELS = 3  # theirs is cheap, and changes much as their worths move apart
_LEAST_CURVATURE = 1e-6  # keeps certain outcomes from looking like unidentified directions


def _gram(rows: Floats, weights: Any, widest: int) -> Floats:
    """Return Σ weight · row rowᵀ in float64, or only its diagonal if the rows are wide."""
    narrow = rows.shape[1] <= widest
    if sparse.issparse(rows):
        scaled = sparse.diags_array(np.sqrt(weights)) @ rows
        return (scaled.T @ scaled).toarray() if narrow else scaled.power(2).sum(axis=0)
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled if narrow else np.einsum("ij,ij->j", scaled, scaled)


def _row_cost(table: Any) -> float:
    """Return the numbers in an average row."""
    return table.size / max(1, table.shape[0])


def _between(chunk: RankingArrays, table: Floats, index: Ints, h: Floats, widest: int) -> Floats:
    """Return the second moment of each ranking's mean row."""
    shares = sparse.csr_array((h, index, chunk.offsets), shape=(len(chunk), table.shape[0]))
    mass = chunk.reduce(np.add, h)
    return _gram(
        shares @ table, np.divide(1, mass, out=np.zeros_like(mass), where=mass > 0), widest
    )


def _within(moment: Floats, between: Any) -> list[Floats]:
    """Return the rows' second moment about their ranking's mean, and each column's plain one."""
    return [moment - between, moment.copy() if moment.ndim == 1 else moment.diagonal().copy()]


def _within_entries(
    chunk: RankingArrays, rows: Floats, h: Floats, centre: bool, widest: int
) -> list[Floats]:
    """Return `_within` for a table with a row for each entry."""
    index = np.arange(len(h), dtype=np.int32)
    return _within(
        _gram(rows, h, widest), _between(chunk, rows, index, h, widest) if centre else 0.0
    )


def _catalogue_sums(
    design: CatalogueDesign, weights: Floats, likelihood: Any, widest: int
) -> list[Any]:
    """Return the `_sums` of top-k lists, without writing out their tails."""
    arrays, contexts = design.arrays, design.contexts
    h = design.diagonal(weights, likelihood.kernel_rule, likelihood.effective_weights(arrays))
    rows, mass = contexts if arrays.context is None else contexts[arrays.context], h.by_ranking
    sums = [mass.sum(), mass @ rows, _gram(rows, mass, widest), h.by_item[: design.n_effects]]
    if design.items is None:
        return [*sums, h.by_item, 0.0]
    return sums + _within(_gram(design.items, h.weights, widest), _gram(h.means, h.totals, widest))


def _sums(term: Term, weights: Floats, share: float, widest: int) -> list[Any]:
    """Return the Hessian's trace in the utilities, and the three factors' moments."""
    design = (term if share == 1 else sampled(term, share)).part
    if isinstance(design, CatalogueDesign) and term.likelihood.kernel_rule is not None:
        return _catalogue_sums(design, weights, term.likelihood, widest)
    arrays, c = design.arrays, design.shape[1]
    full_labels = design.items is None and 0 < c <= _MOST_FULL_LABELS
    if term.utility.curvature_sums is not None:
        floors = _LEAST_CURVATURE * term.likelihood.effective_weights(arrays)
        return term.utility.curvature_sums(design, weights, floors, widest, full_labels)
    operands, items = design.prepare(weights), np.eye(c) if full_labels else design.items
    # A table that the rankings share is multiplied out once, at the end.
    is_shared = items is not None and items.shape[0] <= min(arrays.n_entries, CHUNK_ENTRIES // 4)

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
        sums = [mass.sum(), by_row @ rows, _gram(rows, by_row, widest)]
        sums.append(
            np.bincount(chunk.items, h, design.n_effects) if design.n_effects else np.empty(0)
        )
        if items is None:
            sums += [np.bincount(chunk.items, h, c), 0.0]
        elif not is_shared:
            by_entry = h if arrays.varying else k
            sums += _within_entries(chunk, items[chunk.items], by_entry, not arrays.varying, widest)
        elif arrays.varying:
            sums += [np.bincount(chunk.items, h, items.shape[0]), 0.0]
        else:
            by_item = np.bincount(chunk.items, k, items.shape[0])
            sums += [by_item, _between(chunk, items, chunk.items, k, widest)]
        if chunk.features is not None:
            sums += _within_entries(chunk, chunk.features, k, True, widest)
        return sums

    per_ranking = 1 if arrays.varying else max(1, arrays.n_entries // max(1, len(arrays)))
    item_cost = (
        0 if items is None else _row_cost(items) * (per_ranking if sparse.issparse(items) else 1)
    )
    width = max((1 + _row_cost(design.contexts) + item_cost) / per_ranking, design.n_features, 1)
    if items is not None and not is_shared:
        width = max(width, _row_cost(items))
    # Labels' sums are as long as the label set, so their chunks must not be much shorter.
    entries = max(
        min(int(4 * BLOCK_CELLS / width), _CHUNK_ENTRIES),
        c if items is None else 256,
        design.n_effects,
    )
    sums = ordered_sum(part, arrays.spans(entries), design.n_threads)
    if is_shared and items is not None:
        sums[4:6] = _within(_gram(items, sums[4], widest), sums[5])
    return sums


def _times_listed(term: Term) -> Floats:
    stored = term.part.arrays.stored()
    return 1.0 * np.bincount(stored.items, stored.spread(term.weights), term.part.size)


class Curvature(Preconditioner):
    """The approximate `hessian` of the NLL at a point or, without one, at the origin.

    `spiked` says which factors are cut.
    """

    hessian: Kronecker

    def __init__(
        self,
        objective: Objective,
        point: Point | None = None,
        rank: int | None = None,
        spiked: Spiked = EXACT,
    ) -> None:
        assert isinstance(objective.utility, LinearUtility)
        self._objective, self._utility = objective, objective.utility
        stats, scaling = objective.stats, self._utility.scaling
        self._spiked = spiked
        self.has_only_labels = self._utility.has_only_labels
        if self.has_only_labels and point is None:
            self.lifetime = _LIFETIME_FOR_LABELS
        r, c, d = len(scaling.gain), len(scaling.item_gain), len(scaling.dyad_gain)
        if rank is None:
            centred = self._utility.labels and c <= _MOST_FULL_LABELS and not stats.varying
            rank = (r + int(scaling.intercept)) * (c - centred) + d + scaling.n_effects
        share = max(_LEAST_SAMPLE, _SAMPLE_PER_COLUMN * max(r, c, d)) / stats.n_informative
        is_measured = share < _MOST_SHARE and self._measure(point, share)
        if not (is_measured and np.count_nonzero(self.values) >= rank):
            self._measure(point, 1.0)

    def _measure(self, point: Point | None, share: float) -> bool:
        """Set the axes from a share of the rankings, and return whether any of them informs."""
        objective, spiked = self._objective, self._spiked
        stats, scaling = objective.stats, self._utility.scaling
        sums: list[Any]
        bare = self.has_only_labels and stats.open_tail and objective.likelihood.is_stagewise
        if bare and tails.are_long(stats.n_entries, stats.n_stored):
            # In a long tail each probability is small, so curvature is the expected count.
            chosen = objective.terms.total(_times_listed)
            gradient = (point or objective.origin).nll_gradient
            expected = np.maximum(gradient + chosen, _LEAST_CURVATURE * chosen.mean())
            sums = [expected.sum(), np.empty(0), np.empty((0, 0)), np.empty(0), expected, 0.0]
        else:
            weights = np.zeros(scaling.size) if point is None else scaling.weights(point.theta)
            sums = objective.terms.total(_sums, weights, share, spiked.widest)
        trace, first, second, by_item, item_moment, item_total, *dyads = sums
        if share < 1 and not trace:
            return False
        first, second = first / trace, second / trace

        if second.ndim == 1:
            about_centre = np.maximum(second - scaling.centre * (2 * first - scaling.centre), 0)
            contexts = ContextFactor(
                np.append(np.sqrt(about_centre) * scaling.gain, scaling.intercept),
                spikes=spiked.contexts,
            )
        else:
            moment = np.block([[second, first[:, None]], [first, 1.0]])
            root = square_root(moment, moment.diagonal())
            contexts = ContextFactor(scaling.scale_rows(root), root[-1])
        if self._utility.labels and item_moment.ndim == 1:
            items = Axes(item_moment, groups=None if stats.varying else stats.label_groups)
        else:
            items = axes_of(item_moment, item_total, scaling.item_gain, spiked.items)
            table = self._utility.item_table
            if sparse.issparse(table) and is_one_hot(stats.moments.items) and not stats.varying:
                items = items.without_level(table, scaling.item_gain)
        items, by_dyad = replace(items, n_threads=self._utility.n_threads), Axes(np.empty(0))
        if dyads:
            by_dyad = axes_of(dyads[0], dyads[1], scaling.dyad_gain, spiked.dyads)
        self.hessian = Kronecker(
            scaling, contexts, items, by_dyad, by_item, self._utility.item_table
        )
        return True

    @property
    def values(self) -> Floats:
        """The eigenvalues; 0 marks a direction that the data do not determine."""
        return self.hessian.values

    def whitening(self, penalty: Penalty) -> Whitening:
        """Return the coordinates that whiten it."""
        return self.hessian.whitening(penalty)

    def at(self, point: Point) -> "Curvature":
        """Measure it again at another point."""
        return Curvature(self._objective, point, int(np.count_nonzero(self.values)), self._spiked)

    def sharpened(self, point: Point) -> "Curvature":
        """Measure it again, with the graph of the labels if it had only their diagonal.

        Tables of twice the width are decomposed then.
        """
        rank, utility = int(np.count_nonzero(self.values)), self._utility
        curvature = Curvature(self._objective, point, rank, self._spiked.widened())
        has_labels = utility.labels or is_one_hot(self._objective.stats.moments.items)
        items = curvature.hessian.items
        has_effects = utility.scaling.n_effects > 0
        if has_effects or (has_labels and items.vectors is None and items.leading is None):
            table = None if has_effects or utility.labels else utility.item_table
            edges = measure_edges(self._objective, utility.scaling.weights(point.theta), table)
            curvature.hessian = replace(curvature.hessian, edges=edges)
        return curvature
