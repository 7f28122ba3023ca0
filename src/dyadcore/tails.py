"""Top-k lists of labels without features, in time that does not grow with the unlisted labels.

A tail enters a likelihood only through the sum of its worths, so it acts as one last entry,
whose worth is the total less the listed worths.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dyadcore.arrays import CHUNK_ENTRIES, Floats, RankingArrays, Span
from dyadcore.kernels import pl
from dyadcore.parallel import ordered_sum

# Below this share of the total, the subtraction cancels and the tail is written out instead.
_SMALLEST_TAIL = 1e-3


def are_long(n_entries: int, n_stored: int) -> bool:
    """Return whether open tails make up enough of the entries for this shortcut to pay."""
    return n_entries > 8 * n_stored


def loss(arrays: RankingArrays, utility: Floats, ties: int, n_threads: int) -> tuple[float, Floats]:
    """Return the NLL of rankings with open tails, and its gradient in each label's utility."""
    utility = utility - utility.max()
    worth = np.exp(utility)
    total = worth.sum()
    stored = arrays.stored()

    def part(span: Span) -> list[Any]:
        chunk = stored.chunk(span)
        tail = total - chunk.reduce(np.add, worth[chunk.items])
        small = tail < _SMALLEST_TAIL * total
        nll, gradient = 0.0, np.zeros(arrays.n_items)
        if small.any():
            for _, whole in replace(chunk.take(np.flatnonzero(small)), open_tail=True).chunks():
                values = utility[whole.items]
                nll += pl.loss(whole, values, values, ties)
                gradient += np.bincount(whole.items, values, arrays.n_items)
            chunk, tail = chunk.take(np.flatnonzero(~small)), tail[~small]

        ends = chunk.offsets[1:]
        closed = replace(
            chunk,
            offsets=chunk.offsets + np.arange(len(chunk) + 1),
            tied=None if chunk.tied is None else np.insert(chunk.tied, ends, 0),
        )
        values = np.insert(utility[chunk.items], ends, np.log(tail))
        nll += pl.loss(closed, values, values, ties)
        last = closed.offsets[1:] - 1
        per_worth = values[last] / tail
        # Give every label its share of every tail, and take it back where it is listed.
        listed = np.delete(values, last) - worth[chunk.items] * chunk.spread(per_worth)
        gradient += worth * per_worth.sum() + np.bincount(chunk.items, listed, arrays.n_items)
        return [nll, gradient]

    nll, gradient = ordered_sum(part, stored.spans(max(CHUNK_ENTRIES, arrays.n_items)), n_threads)
    return nll, gradient
