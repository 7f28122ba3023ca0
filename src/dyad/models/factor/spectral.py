"""First factors from correspondence analysis (Greenacre, 1984).

From a random start, a fit with sampled tails would learn its samples before it found the data.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dyad._utils.typing import Floats
from dyad.models.factor.pieces import Piece
from dyad.models.factor.side import Side
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import ordered_map, ordered_sum

_ROUNDS, _SPARE_COLUMNS = 3, 16
_ENTRIES = 1 << 20  # of a task
_PRIOR_COUNT = 0.3  # added to each count, as a share of the mean, so that rare ids take no axis
_DAMPING = 0.55  # the analysis is linear, and overshoots as an exponent


class _Residuals:
    """The table of contexts by listed items, less its expectation and scaled by its margins."""

    def __init__(
        self, pieces: Sequence[Piece], contexts: Side, items: Side, n_threads: int
    ) -> None:
        self._total, self._n_threads = items.total_count, n_threads
        margins = [(side.id_counts / self._total).astype(np.float32) for side in (contexts, items)]
        self.scales = [(m[:, None] + _PRIOR_COUNT * m.mean()) ** -0.5 for m in margins]
        self._item_shares = margins[1]
        self._tasks = [
            (piece.arrays.stored().between(*span), np.asarray(rows.ids)[piece.rows[slice(*span)]])
            for piece, rows in zip(pieces, contexts.rows, strict=True)
            if piece.arrays.open_tail
            for span in piece.arrays.stored().spans(_ENTRIES)
        ]

    def _shares(self, lists: RankingArrays) -> sparse.csr_array:
        weights = np.ones(len(lists)) if lists.weights is None else lists.weights
        values = lists.spread((weights / self._total).astype(np.float32))
        cells = values, lists.items, lists.offsets.astype(lists.items.dtype)
        return sparse.csr_array(cells, (len(lists), len(self._item_shares)))

    def times(self, right: Floats) -> Floats:
        right = self.scales[1] * right
        right -= self._item_shares @ right
        left = np.zeros((len(self.scales[0]), right.shape[1]), np.float32)
        products = ordered_map(lambda t: self._shares(t[0]) @ right, self._tasks, self._n_threads)
        for (_, ids), product in zip(self._tasks, products, strict=True):
            distinct, places = np.unique(ids, return_inverse=True)
            cells = np.ones(len(ids), np.float32), places, np.arange(len(ids) + 1)
            left[distinct] += sparse.csc_array(cells, (len(distinct), len(ids))) @ product
        return self.scales[0] * left

    def transposed_times(self, left: Floats) -> Floats:
        left = self.scales[0] * left
        (right,) = ordered_sum(
            lambda t: [self._shares(t[0]).T @ left[t[1]]], self._tasks, self._n_threads
        )
        return self.scales[1] * (right - np.outer(self._item_shares, right.sum(axis=0)))


def first_factors(
    pieces: Sequence[Piece],
    sides: Sequence[Side],
    n_components: int,
    rng: np.random.Generator,
    n_threads: int,
) -> tuple[Floats, Floats]:
    """Return up to `n_components` factors for both sides' ids, by subspace iteration."""
    table, n_items = _Residuals(pieces, sides[0], sides[1], n_threads), sides[1].n_ids
    right: Floats = rng.standard_normal(
        (n_items, min(n_components + _SPARE_COLUMNS, n_items)), "f4"
    )
    for _ in range(_ROUNDS):
        right = np.linalg.qr(table.transposed_times(table.times(right)))[0]
    left = table.times(right)
    squares, axes = (part[..., ::-1][..., :n_components] for part in np.linalg.eigh(left.T @ left))
    roots = squares.clip(min=1e-6) ** 0.25
    left, right = left @ (axes / roots), right @ (axes * roots)
    return _DAMPING * table.scales[0] * left, _DAMPING * table.scales[1] * right
