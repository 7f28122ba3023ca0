"""What instance-based rankers share: the neighbour search, and choosing its size."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dyad._utils.memory import require_memory
from dyad._utils.parameters import AUTO, COUNT, N_JOBS, StrOptions
from dyad._utils.typing import Floats, Ints
from dyad.metrics.averages import weighted_mean
from dyad.models.base import Ranker, check_labels
from dyad.rankings.algebra import effective_weights
from dyad.rankings.batch import Batch
from dyad.rankings.moments import Moments
from dyad.rankings.outliers import without_tiny_weights
from dyad.rankings.schema import Schema, by_label
from dyadcore import drivers
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import slices
from dyadcore.process import serial_blas

_SIZES = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 130, 200)
_MOST_TRIALS = 1000
_WORSE_IN_A_ROW = 3
_MOST_NEIGHBOURS = 1 << 22  # of all the queries in hand
_SEARCH_WORK = 1.5e9  # between returns to Python, so that Ctrl-C is prompt
_WIDEST_TREE = 15  # up to so many features, scikit-learn searches a tree
_PER_VISIT = 400  # the work of a tree on one point, which is mostly a cache miss


class NeighbourRanker(Ranker):
    """A label ranker that combines the rankings of the nearest training contexts."""

    _uses = frozenset({"contexts", "labels"})
    _wire_attributes: ClassVar[dict[str, str]] = {"_lists": "_rankings"}
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_neighbors": [COUNT, AUTO],
        "weights": [StrOptions({"uniform", "distance"})],
        "scale": ["boolean"],
        "n_jobs": N_JOBS,
    }
    n_neighbors: int | str
    weights: str
    scale: bool
    _search: NearestNeighbors = None

    @abstractmethod
    def _combine(self, arrays: RankingArrays, neighbours: Ints, weights: Floats) -> Floats:
        """Return (n, K) utilities, 0 for an average label, from (n, k) weighted rankings."""

    def _fit(self, batch: Batch, schema: Schema) -> None:
        rows = np.flatnonzero(effective_weights(batch.arrays))
        contexts = batch.context_rows(schema.model)[rows]
        if not isinstance(self.n_neighbors, str) and self.n_neighbors > len(rows):
            raise ValueError(
                f"n_neighbors is {self.n_neighbors}, but only n_samples = {len(rows)} rankings "
                "prefer one item to another; lower it, or pass n_neighbors='auto'"
            )
        require_memory(5.0 * batch.arrays.n_entries, "storing the rankings", "use LinPL or PLNet")
        arrays = replace(batch.arrays, context=None).take(rows).chunk()
        arrays = without_tiny_weights(arrays)
        check_labels(arrays, schema)
        self._measure(contexts, effective_weights(arrays))
        points = self._points_of(contexts)
        search = NearestNeighbors().fit(points)
        if isinstance(self.n_neighbors, str):
            self.n_neighbors_ = self._choose_size(arrays, search, points)
        else:
            self.n_neighbors_ = int(self.n_neighbors)
        self._rankings, self._points, self._search = arrays, points, search

    def _measure(self, contexts: Floats, weights: Floats) -> None:
        """Learn what `_points_of` needs."""
        moments = Moments.of(contexts, weights, self._n_threads)
        if not self.scale:
            moments = replace(moments, variance=np.ones_like(moments.variance))
        self._moments = moments

    def _points_of(self, contexts: Floats) -> Floats:
        """Return contexts in the space where distances are taken."""
        return self._moments.standardise(contexts)

    def _sizes(self, arrays: RankingArrays) -> list[int]:
        """Return the numbers of neighbours to try."""
        return list(_SIZES)

    def _calibrate(self, truth: RankingArrays, utilities: Floats) -> None:
        """Learn from the leave-one-out utilities of the chosen size."""

    def _is_sound(self) -> bool:
        return (
            super()._is_sound()
            and self._rankings.is_chunk_of(self._schema.n_items)
            and self._points.shape == (len(self._rankings), self._schema.n_contexts)
        )

    def _finish_loading(self) -> None:
        self._search = NearestNeighbors().fit(self._points)
        super()._finish_loading()

    def _choose_size(self, arrays: RankingArrays, search: NearestNeighbors, points: Floats) -> int:
        """Return the size with the best leave-one-out tau, on evenly spaced rankings."""
        sizes = [k for k in self._sizes(arrays) if k < len(arrays)]
        if not sizes:
            return 1
        trials = np.linspace(0, len(arrays) - 1, min(len(arrays), _MOST_TRIALS)).astype(np.int64)
        distances, found = _nearest(search, points[trials], sizes[-1] + 1)
        # Among duplicates a ranking need not be its own first neighbour, or a neighbour at all.
        others = np.argsort(found == trials[:, None], axis=1, kind="stable")
        distances = np.take_along_axis(distances, others, axis=1)
        found = np.take_along_axis(found, others, axis=1)
        truth = arrays.take(trials)
        scores, utilities = [], []
        for k in sizes:
            matrix = self._local(arrays, found[:, :k], distances[:, :k])
            utilities.append(matrix[truth.cells()])
            tau = drivers.kendall(truth, utilities[-1], self._n_threads)
            scores.append(weighted_mean(tau, truth))
            if len(scores) - np.argmax(scores) > _WORSE_IN_A_ROW:
                break
        best = int(np.argmax(scores))
        self._calibrate(truth, utilities[best])
        return sizes[best]

    def _local(self, arrays: RankingArrays, neighbours: Ints, distances: Floats) -> Floats:
        weights = np.ones(neighbours.shape)
        if self.weights == "distance":
            # 1/distance, scaled to a mean of 1. An exact match gets nearly all the weight.
            weights /= distances + 1e-6 * distances[:, -1:] + 1e-150
            weights /= weights.mean(axis=1, keepdims=True)
        if arrays.weights is not None:
            weights *= arrays.weights[neighbours]
        return self._combine(arrays, neighbours, weights)

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        utilities = np.empty((len(contexts), len(items)), contexts.dtype)
        for rows in slices(len(contexts), 1 + _MOST_NEIGHBOURS // self.n_neighbors_):
            points = self._points_of(contexts[rows])
            distances, found = _nearest(self._search, points, self.n_neighbors_)
            utilities[rows] = by_label(self._local(self._rankings, found, distances), items)
        return utilities


@serial_blas()  # scikit-learn lowers BLAS itself, and in threads may restore the lowered count
def _nearest(search: NearestNeighbors, points: Floats, k: int) -> tuple[Floats, Ints]:
    """Return the distances and indices of each point's k nearest training points."""
    n, width = search.n_samples_fit_, points.shape[1]
    step = max(16, int(_SEARCH_WORK / (n * (width + 50))))
    if width <= _WIDEST_TREE:
        visited = min(n, (k + search.leaf_size) * 2**width)
        step = min(step, 1 + int(_SEARCH_WORK / (_PER_VISIT * visited)))
    distances, found = zip(
        *(search.kneighbors(points[rows], k) for rows in slices(len(points), step)), strict=True
    )
    return np.concatenate(distances), np.concatenate(found)
