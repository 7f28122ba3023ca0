"""The arrays of a set of rankings, laid out like a CSR matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dyadcore import concordance, structure
from dyadcore.parallel import run_all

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
class Lists:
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

    def chunk(self, span: Span | None = None) -> Lists:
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

    def chunks(self) -> Iterator[tuple[Span, Lists]]:
        """Yield each span with its chunk."""
        return ((span, self.chunk(span)) for span in self.spans())

    def stored(self) -> Lists:
        """Return the rankings without their open tails."""
        return replace(self, open_tail=False)

    def between(self, start: int, stop: int) -> Lists:
        """Return consecutive rankings, as views."""
        offsets = self.offsets[start : stop + 1]
        return self._select(
            offsets - offsets[0], slice(start, stop), slice(offsets[0], offsets[-1])
        )

    def take(self, rankings: Ints) -> Lists:
        """Return the rankings at some non-negative positions."""
        starts = self.offsets[rankings]
        lengths = self.offsets[rankings + 1] - starts
        offsets = offsets_from(lengths)
        entries = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return self._select(offsets, rankings, entries)

    def keep(self, entries: Flags) -> Lists:
        """Return the same rankings with only some of their entries."""
        whole = self.chunk()
        offsets = offsets_from(entries)[whole.offsets]
        kept = whole._select(offsets, slice(None), entries)
        if whole.tied is None:
            return kept
        return replace(kept, tied=ties_from(offsets, whole.ranks()[entries]))

    def _select(self, offsets: Ints, rankings: Any, entries: Any) -> Lists:
        return Lists(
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

    def sorted_by(
        self, values: Floats, key: Callable[[Floats], Floats], n_threads: int = 1
    ) -> Lists:
        """Return the rankings in the order of rising ``key(values)``, with equal keys tied."""
        tied = np.zeros(len(values), np.uint8)
        arrays = {name: getattr(self, name) for name in ("items", "features", "scores")}
        arrays |= {"context": self.context} if self.varying else {}
        moved = {name: np.empty_like(own) for name, own in arrays.items() if own is not None}

        def sort(span: Span) -> None:
            offsets = self.offsets[span[0] : span[1] + 1]
            entries, offsets = slice(offsets[0], offsets[-1]), offsets - offsets[0]
            keys = np.ascontiguousarray(key(values[entries]), np.float64)
            own = concordance.argsort_within(offsets, keys)
            if (flags := ties_from(offsets, keys[own])) is not None:
                tied[entries] = flags
            for name, target in moved.items():
                target[entries] = arrays[name][entries][own]

        run_all(sort, self.stored().spans(), n_threads)
        return replace(self, tied=tied if tied.any() else None, **moved)

    def best_first(self, values: Floats) -> tuple[Lists, Ints]:
        """Return the rankings in the order of falling values, and that order of their entries."""
        numbered = replace(self, items=np.arange(len(values))).sorted_by(values, np.negative)
        return replace(numbered, items=self.items[numbered.items]), numbered.items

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

    def group_sizes(self) -> Ints:
        """Return the size of each stored entry's tie group."""
        if self.tied is None:
            return np.ones(len(self.items), np.int64)
        sizes = np.diff(np.flatnonzero(self.tied == 0), append=len(self.tied))
        return np.repeat(sizes, sizes)

    def ranks(self) -> Ints:
        """Return each stored entry's rank: 1 plus the number of better entries."""
        first = np.arange(len(self.items))
        if self.tied is not None:
            first = np.maximum.accumulate(np.where(self.tied, 0, first))
        return first - self.spread(self.offsets[:-1]) + 1

    def mid_ranks(self) -> Floats:
        """Return each stored entry's rank, with tied entries at the mean of their positions."""
        return self.ranks() + (self.group_sizes() - 1) / 2

    def n_below(self) -> Ints:
        """Return the number of stored entries that each entry beats."""
        return self.spread(self.lengths) - self.ranks() - self.group_sizes() + 1

    def evidence(self) -> Floats:
        """Return each ranking's weight, or 0 if it prefers nothing to anything."""
        lengths = groups = self.lengths
        if self.tied is not None:
            groups = lengths - self.reduce(np.add, self.tied)
        if self.open_tail:
            groups = groups + (lengths < self.n_items)
        return (groups > 1) * (1.0 if self.weights is None else self.weights)

    def total_evidence(self) -> float:
        """Return the sum of `evidence`, in bounded memory."""
        spans = self.spans(16 * CHUNK_ENTRIES)
        return sum(float(self.between(*span).evidence().sum()) for span in spans)

    def mean_positions(self) -> Floats:
        """Return each item's mean mid-rank / (length + 1), by evidence; ½ if it never occurs."""
        totals, counts = np.zeros(self.n_items), self.item_evidence()
        for _, chunk in self.chunks():
            weights = chunk.spread(chunk.evidence() / (chunk.lengths + 1))
            totals += np.bincount(chunk.items, weights * chunk.mid_ranks(), self.n_items)
        return np.divide(totals, counts, out=np.full_like(totals, 0.5), where=counts > 0)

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

    def item_evidence(self) -> Floats:
        """Return the summed `evidence` of the rankings that hold each item."""
        if self.open_tail:
            return np.full(self.n_items, self.evidence().sum())
        totals = np.zeros(self.n_items)
        for span in self.spans(max(CHUNK_ENTRIES, self.n_items)):
            part = self.between(*span)
            totals += np.bincount(part.items, part.spread(part.evidence()), self.n_items)
        return totals


def concatenate(parts: Sequence[Lists]) -> Lists:
    """Return rankings of the same items, and with the same kinds of features, end to end."""
    if len({part.open_tail for part in parts}) > 1:
        parts = [part.chunk() for part in parts]

    def joined(name: str, filler: Callable[[Lists], Any] | None = None) -> Any:
        arrays = [getattr(part, name) for part in parts]
        if all(array is None for array in arrays):
            return None
        if filler is not None:
            arrays = [filler(p) if a is None else a for p, a in zip(parts, arrays, strict=True)]
        return np.concatenate(arrays)

    return replace(
        parts[0],
        offsets=offsets_from(joined("lengths")),
        items=joined("items"),
        tied=joined("tied", lambda part: np.zeros(len(part.items), np.uint8)),
        weights=joined("weights", lambda part: np.ones(len(part))),
        context=joined("context"),
        features=joined("features"),
        scores=joined("scores"),
    )


def ties_from(offsets: Ints, key: NDArray[Any]) -> Ints | None:
    """Return the `tied` flags of entries with the given keys, or None if none ties."""
    tied = np.zeros(len(key) + 1, np.uint8)
    tied[1:-1] = key[1:] == key[:-1]
    tied[offsets] = 0
    return tied[:-1] if tied.any() else None
