"""Lists of utilities as tensors, and putting them in order on their device."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

# Lists up to this length are padded to one width, whatever their own lengths.
_SHORT = 16


@dataclass(frozen=True, eq=False)
class Lists:
    """Where lists lie among flat entries, how they are ordered, and which stages count.

    Attributes
    ----------
    offsets : int64 (n + 1,)
    width : int or None
        The length of all lists, if they are the rows of a matrix.
    keys : (entries,) or None
        Lower is better, or higher if `descending`. Without keys, lists are best first.
    mask : bool (entries,) or None
        False for padding.
    order : int64 (entries,) or None
        In place of keys: for each place in a list, the column of the entry that takes it.
    tied : (entries,) or None
        In place of keys: whether a place ties with the one before it.
    cumulative : (positions + 1,) or None
        The sums of the first 0, 1, 2, ... positions' weights.
    """

    offsets: Tensor
    width: int | None = None
    keys: Tensor | None = None
    descending: bool = False
    mask: Tensor | None = None
    order: Tensor | None = None
    tied: Tensor | None = None
    cumulative: Tensor | None = None
    top_k: int = sys.maxsize
    efron: bool = True

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def in_order(self) -> Lists:
        """Return the lists with an order and ties in place of their keys."""
        keys, descending = self.keys, self.descending
        if keys is None:
            return self
        if self.mask is not None:  # padding must not part equal keys, as NaN might
            keys = keys.where(self.mask, 0)
        if self.width is not None:
            keys, order = keys.view(len(self), self.width).sort(descending=descending, stable=True)
        else:
            rows = torch.repeat_interleave(self.offsets.diff(), output_size=len(keys))
            order = keys.argsort(descending=descending, stable=True)
            order = order[rows[order].argsort(stable=True)]
            keys, order = keys[order], order - self.offsets[rows]
        keys = keys.flatten()
        return replace(self, keys=None, order=order.flatten(), tied=keys == keys.roll(1))

    def by_length(self) -> Iterator[tuple[Tensor | None, int]]:
        """Yield lists of like lengths, with the longest of them. None stands for all lists.

        Without a `width`, this waits for the device.
        """
        if self.width is not None:
            yield None, self.width
            return
        lengths = self.offsets.diff()
        shortest, longest = torch.stack(lengths.aminmax()).tolist()
        if longest <= max(_SHORT, 2 * shortest):
            yield None, longest
            return
        low, high = -1, _SHORT
        while low < longest:
            rows = ((lengths > low) & (lengths <= high)).nonzero()[:, 0]
            if len(rows):
                yield rows, min(high, longest)
            low, high = high, 2 * high
