"""The second derivatives of the Plackett-Luce NLL in the utilities, by tensor operations.

Each entry above its ranking's last tie group is a stage, which adds diag(p) − p pᵀ. An item counts
there in full if it is in a later group, and by the stage's share if it is in the same one. All sums
are kept as logarithms, so no spread of utilities underflows.
"""

import torch
from torch import Tensor

from dyadcore.torch.tables import count_to


class Hessian:
    """The unweighted Hessian at some float64 utilities.

    `ranking` has each entry's ranking, and none has more entries than `longest`.
    """

    def __init__(
        self,
        utilities: Tensor,
        offsets: Tensor,
        ranking: Tensor,
        tied: Tensor | None,
        efron: bool,
        longest: int,
    ) -> None:
        entries = count_to(len(ranking), ranking)
        starts, stops = offsets[ranking], offsets[ranking + 1]
        self._above, self._below, self._longest = entries - starts, stops - entries - 1, longest
        self._share: Tensor | None = None
        self._first, self._last = entries, entries  # of an entry's tie group
        if tied is not None:
            group = (tied == 0).cumsum(0)
            self._first = torch.searchsorted(group, group)
            self._last = torch.searchsorted(group, group, right=True) - 1
            gone = (entries - self._first).double() / (self._last + 1 - self._first)
            self._share = 1 - gone * efron
        self._is_stage = self._last < stops - 1
        self._utilities, self._totals = utilities, self._over_items(utilities)
        self._hazard = (utilities + self._over_stages(-self._totals)).exp()

    def diagonal(self) -> Tensor:
        """Return the diagonal."""
        squares = 2 * self._utilities + self._over_stages(-2 * self._totals, power=2)
        return (self._hazard - squares.exp()).clamp_(min=0)

    def times(self, direction: Tensor) -> Tensor:
        """Return the product with a direction."""
        direction = direction - direction.min()  # a constant changes nothing
        means = self._over_items(self._utilities + direction.log()) - self._totals
        cross = self._utilities + self._over_stages(means - self._totals)
        return direction * self._hazard - cross.exp()

    def _running(self, logs: Tensor, *, upwards: bool = False) -> Tensor:
        """Return the running sums within each ranking; their reach doubles in each step."""
        logs, step = logs.clone(), 1
        while step < self._longest:
            here, there = slice(step, None), slice(-step)
            if upwards:
                here, there = there, here
            inside = (self._below if upwards else self._above)[here] >= step
            logs[here] = torch.where(inside, logs[here].logaddexp(logs[there]), logs[here])
            step *= 2
        return logs

    def _over_items(self, logs: Tensor) -> Tensor:
        """Return for each stage the sum over the items that it chooses from."""
        sums, share = self._running(logs, upwards=True), self._share
        if share is None:
            return sums
        later = sums[self._last + self._is_stage]
        return (share.log() + sums[self._first]).logaddexp((1 - share).log() + later)

    def _over_stages(self, logs: Tensor, power: int = 1) -> Tensor:
        """Return for each item the sum over the stages that it is in, with shares to a power."""
        logs = torch.where(self._is_stage, logs, -torch.inf)
        if self._share is None:
            return self._running(logs)
        share = self._share**power
        shared = self._running(logs + share.log())[self._last]
        rest = self._running(logs + (1 - share).log())[(self._first - 1).clamp_(min=0)]
        return torch.where(self._above[self._first] > 0, shared.logaddexp(rest), shared)
