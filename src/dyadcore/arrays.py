"""The arrays of a set of rankings, laid out like a CSR matrix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dyadcore import structure

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Span: TypeAlias = tuple[int, int]

CHUNK_ENTRIES = 1 << 16


def offsets_from(lengths: Any) -> Ints:
    """Return the CSR offsets of rows with the given lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _pick(array: Any, index: Any) -> Any:
    return None if array is None else array[index]


@dataclass(frozen=True, eq=False)
class RankingArrays:
    """Rankings as plain, trusted arrays. Kernels take a `chunk` of them.

    Attributes
    ----------
    offsets : int64 (n + 1,)
        Ranking i holds the entries ``offsets[i]:offsets[i + 1]``, best first.
    items : int32 or int64 (entries,)
    n_items : int
    tied : uint8 (entries,) or None
        1 where an entry ties with the one before it in its ranking.
    weights : float64 (n,) or None
    context : int32 or int64, or None
        The context's row for each ranking, or for each entry if `varying`. None means that
        ranking i has row i.
    features : float (entries, d) or None
        Dyad features.
    scores : float64 (entries,) or None
        The measurements that gave the order, in their own units.
    open_tail : bool
        Each ranking is followed by all other items as one tie group, which is not stored.
    """

    offsets: Ints
    items: Ints
    n_items: int
    tied: Ints | None = None
    weights: Floats | None = None
    context: Ints | None = None
    varying: bool = False
    features: Floats | None = None
    scores: Floats | None = None
    open_tail: bool = False

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_entries(self) -> int:
        """The number of entries, open tails included."""
        return len(self) * self.n_items if self.open_tail else len(self.items)

    @property
    def lengths(self) -> Ints:
        """The number of stored entries of each ranking."""
        return self.offsets[1:] - self.offsets[:-1]

    def entry_span(self, span: Span) -> slice:
        """Return the entries, open tails included, of a span of rankings."""
        start, stop = span
        if self.open_tail:
            return slice(start * self.n_items, stop * self.n_items)
        return slice(int(self.offsets[start]), int(self.offsets[stop]))

    def spans(self, entries: int = CHUNK_ENTRIES) -> list[Span]:
        """Cut the rankings into spans of about so many entries, by the data alone."""
        n, count = len(self), -(-self.n_entries // max(1, entries))
        if count <= 1 or n <= 1:
            return [(0, n)]
        count = min(count, n)
        if self.open_tail:
            cuts = np.arange(1, count) * n // count
        else:
            cuts = np.searchsorted(self.offsets, np.arange(1, count) * (self.n_entries / count))
        return list(pairwise(sorted({0, n, *cuts.tolist()})))

    def chunk(self, span: Span | None = None) -> RankingArrays:
        """Return a span of rankings as kernels need it: 32-bit indices and explicit tails."""
        part = self if span is None or span == (0, len(self)) else self.between(*span)
        context = part.context
        if part.items.dtype != np.int32 or (context is not None and context.dtype != np.int32):
            part = replace(
                part,
                items=part.items.astype(np.int32, copy=False),
                context=None if context is None else context.astype(np.int32, copy=False),
            )
        if not part.open_tail:
            return part
        shape = len(part), part.n_items
        items, tied = np.empty(shape, np.int32), np.empty(shape, np.uint8)
        structure.append_tails(part, items, tied)
        offsets = np.arange(len(part) + 1, dtype=np.int64) * part.n_items
        scores = None
        if part.scores is not None:
            scores = np.full(items.size, np.nan)
            scores[part.spread(offsets[:-1]) + part.positions()] = part.scores
        return replace(
            part,
            offsets=offsets,
            items=items.ravel(),
            tied=tied.ravel(),
            scores=scores,
            open_tail=False,
        )

    def chunks(self) -> Iterator[tuple[Span, RankingArrays]]:
        """Yield each span with its chunk."""
        return ((span, self.chunk(span)) for span in self.spans())

    def stored(self) -> RankingArrays:
        """Return the rankings without their open tails."""
        return replace(self, open_tail=False)

    def between(self, start: int, stop: int) -> RankingArrays:
        """Return consecutive rankings, as views."""
        offsets = self.offsets[start : stop + 1]
        return self.select(offsets - offsets[0], slice(start, stop), slice(offsets[0], offsets[-1]))

    def take(self, rankings: Ints) -> RankingArrays:
        """Return the rankings at some non-negative positions."""
        starts = self.offsets[rankings]
        lengths = self.offsets[rankings + 1] - starts
        offsets = offsets_from(lengths)
        entries = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return self.select(offsets, rankings, entries)

    def select(self, offsets: Ints, rankings: Any, entries: Any) -> RankingArrays:
        return RankingArrays(
            offsets,
            self.items[entries],
            self.n_items,
            _pick(self.tied, entries),
            _pick(self.weights, rankings),
            _pick(self.context, entries if self.varying else rankings),
            self.varying,
            _pick(self.features, entries),
            _pick(self.scores, entries),
            self.open_tail,
        )

    def spread(self, per_ranking: NDArray[Any]) -> NDArray[Any]:
        """Repeat each ranking's value, or row, for each of its stored entries."""
        return np.repeat(per_ranking, self.lengths, axis=0)

    def reduce(self, function: np.ufunc, per_entry: NDArray[Any]) -> NDArray[Any]:
        """Reduce the stored entries of each ranking; an empty ranking gives 0."""
        filled = self.lengths > 0
        if filled.all():
            return function.reduceat(per_entry, self.offsets[:-1])
        values = function.reduceat(per_entry, self.offsets[:-1][filled])
        result = np.zeros(len(self), values.dtype)
        result[filled] = values
        return result

    def cells(self) -> tuple[Ints, Ints]:
        """Return each stored entry's row and column in an (n, K) matrix."""
        return self.spread(np.arange(len(self))), self.items

    def positions(self) -> Ints:
        """Return each stored entry's position in its ranking, from 0."""
        return np.arange(len(self.items)) - self.spread(self.offsets[:-1])

    def entry_contexts(self) -> Ints:
        """Return each stored entry's row in the context table."""
        rows = np.arange(len(self)) if self.context is None else self.context
        return rows if self.varying else self.spread(rows)

    def is_sound(self, n_contexts: int | None = None) -> bool:
        """Return whether kernels can trust these arrays; for those that come from a file."""
        offsets, size, indices = self.offsets, self.items.size, (np.int32, np.int64)
        n = offsets.size - 1
        expected: list[tuple[Any, tuple[int, ...], Any]] = [
            (offsets, (n + 1,), [np.int64]),
            (self.items, (size,), indices),
            (self.tied, (size,), [np.uint8]),
            (self.weights, (n,), [np.float64]),
            (self.context, (size if self.varying else n,), indices),
            (self.scores, (size,), [np.float64]),
            (
                self.features,
                (size, *getattr(self.features, "shape", ())[-1:]),
                [np.float32, np.float64],
            ),
        ]
        if (
            n < 0
            or not 0 <= self.n_items < 2**31
            or any(a is not None and (a.shape != s or a.dtype not in t) for a, s, t in expected)
            or (offsets[0], offsets[-1]) != (0, size)
            or (self.varying and (self.context is None or self.open_tail))
            or (self.open_tail and self.features is not None)
            or (self.context is None and n_contexts not in (None, n))
        ):
            return False
        for start in range(0, n, CHUNK_ENTRIES):
            own = offsets[start : start + CHUNK_ENTRIES + 1]
            if np.any(own[1:] < own[:-1]) or own[-1] > size:
                return False
            if self.tied is not None and self.tied[own[own < size]].any():
                return False
        limits = [(self.items, self.n_items), (self.tied, 2), (self.weights, np.inf)]
        limits.append((self.context, 2**31 if n_contexts is None else n_contexts))
        return all(a is None or not a.size or 0 <= a.min() <= a.max() < top for a, top in limits)

    def is_chunk_of(self, n_items: int) -> bool:
        """Return whether these are sound rankings of so many items, as `chunk` returns them."""
        return self.is_sound() and self.n_items == n_items and not self.open_tail
