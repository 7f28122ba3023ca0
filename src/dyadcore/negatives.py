"""Samples of a catalogue, from which blocks of rankings estimate the worth of their open tails."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dyadcore.arrays import Floats, Ints

# Every item is in some sample, and that takes at most this share of the places.
_SHARE_OF_FIRSTS = 1 / 3
_BISECTIONS = 30


@dataclass(frozen=True, eq=False)
class Negatives:
    """A row of distinct items for each block, and the log of the share of rows that hold each."""

    samples: Ints
    log_chances: Floats

    def of_blocks(self, start: int, stop: int) -> Negatives:
        """Return the samples of some blocks."""
        return Negatives(self.samples[start:stop], self.log_chances)


class Deck:
    """So many copies of each item, in proportion to its popularity, that they fill all samples.

    They are dealt like cards. Unlike independent draws, that gives each item exactly its expected
    number of samples, so a rare item meets neither too few rivals nor too many.
    """

    def __init__(self, popularity: Floats, n_blocks: int, size: int) -> None:
        n_items = len(popularity)
        size = min(n_items, max(size, int(np.ceil(n_items / n_blocks / _SHARE_OF_FIRSTS))))
        weights = popularity / (popularity.mean() or 1) + 0.2

        def copies(scale: float) -> Floats:
            return np.clip(np.floor(scale * weights), 1, n_blocks)

        low, high = 0.0, n_blocks / weights.min()
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if copies(middle).sum() <= n_blocks * size else (low, middle)
        counts = copies(low).astype(np.int64)
        while missing := n_blocks * size - counts.sum():
            counts[np.flatnonzero(counts < n_blocks)[:missing]] += 1
        self._counts, self._shape = counts, (size, n_blocks)

    def deal(self, rng: np.random.Generator) -> Negatives:
        """Return new samples.

        Each round goes to the blocks in a new order. If blocks shared more items than by chance,
        factors would learn which samples they are in.
        """
        n_blocks = self._shape[1]
        order = rng.permutation(len(self._counts)).astype(np.int32)
        rounds = np.repeat(order, self._counts[order]).reshape(self._shape)
        hands = np.empty_like(rounds)
        for turn, cards in enumerate(rounds):
            blocks = rng.permutation(n_blocks)
            if turn and cards[0] == rounds[turn - 1, -1]:  # its other copies are dealt already
                free = np.flatnonzero(hands[turn - 1, blocks] != cards[0])
                first = free[: np.count_nonzero(cards == cards[0])]
                blocks = np.append(blocks[first], np.delete(blocks, first))
            hands[turn, blocks] = cards
        return Negatives(
            np.ascontiguousarray(np.sort(hands.T, axis=1)), np.log(self._counts / n_blocks)
        )
