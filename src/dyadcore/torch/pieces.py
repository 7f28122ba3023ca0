"""A span of rankings on a device, with its likelihood."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from dyadcore.arrays import CENSORED, RankingArrays, Span, Ties
from dyadcore.catalogue_design import LossHessian
from dyadcore.kernels import pl
from dyadcore.torch.device import Device, download
from dyadcore.torch.lists import Lists
from dyadcore.torch.loss import list_losses
from dyadcore.torch.stages import Hessian
from dyadcore.torch.tables import Groups, Table, count_to, owners, row_sums


def _is_stagewise(ties: Ties) -> bool:
    return isinstance(ties, int) and ties in (pl.BRESLOW_RULE, pl.EFRON_RULE)


class Piece:
    """The tensors of `RankingArrays.chunk`. Feature tables stay with the device, if they can.

    A tie rule other than Efron's and Breslow's is left to the compiled kernel, on the host.
    """

    def __init__(self, device: Device, arrays: RankingArrays, contexts: Any, span: Span) -> None:
        self._device, self._arrays, self._contexts, self.span = device, arrays, contexts, span
        self.lists = lists = arrays.between(*span)
        self.offsets, self.items = device.upload(lists.offsets), device.indices(lists.items)
        self.tied = None if lists.tied is None else device.upload(lists.tied)
        self.weights = None if lists.weights is None else device.upload(lists.weights)
        self._context = None if lists.context is None else device.indices(lists.context)
        if lists.open_tail:
            self._write_tails()
        self._longest = lists.n_items if lists.open_tail else int(lists.lengths.max())
        self.ranking = owners(self.offsets, len(self.items))
        # Each entry's row in `contexts`.
        self.runs = count_to(len(self.items), self.items) if lists.varying else self.ranking

    def _write_tails(self) -> None:
        n, n_items, listed = len(self.lists), self.lists.n_items, len(self.items)
        rows = owners(self.offsets, listed)
        places = count_to(listed, rows) - self.offsets[rows]
        keys = rows.new_full((n, n_items), n_items)
        keys[rows, self.items] = places
        tied = (count_to(n_items, rows) > self.offsets.diff()[:, None]).to(torch.uint8) * CENSORED
        if self.tied is not None:
            tied[rows, places] = self.tied
        self.items, self.tied = keys.argsort(dim=1, stable=True).view(-1), tied.view(-1)
        self.offsets = count_to(n + 1, rows) * n_items

    @cached_property
    def by_item(self) -> Groups:
        """The entries of each item."""
        return Groups(self.items, self.lists.n_items)

    def by_ranking(self, values: Tensor) -> Tensor:
        """Return each ranking's sum of one value for each entry."""
        return row_sums(values[:, None], count_to(len(values), values), self.offsets[:-1])[:, 0]

    def contexts(self) -> Table:
        """Return a row for each ranking or, if the context varies, for each entry."""
        return self._sparse_contexts if issparse(self._contexts) else self._fetch_contexts()

    @cached_property
    def _sparse_contexts(self) -> Table:
        """They are kept for the sake of their transpose."""
        return self._fetch_contexts()

    def _fetch_contexts(self) -> Table:
        rows = slice(*self.span) if self.lists.context is None else self.lists.context
        return self._device.rows(self._contexts, rows, self._context)

    def features(self) -> Table:
        """Return the dyad features."""
        return self._device.rows(self._arrays.features, self._arrays.entry_span(self.span))

    def _weighted(self, values: Tensor) -> Tensor:
        return values if self.weights is None else values * self.weights[self.ranking]

    def loss(self, utilities: Tensor, ties: Ties) -> tuple[Tensor, Tensor]:
        """Return the weighted NLL, and its gradient in the utilities."""
        if not _is_stagewise(ties):
            values = download(utilities)
            nll = pl.loss(self.lists.chunk(), values, values, ties)
            return utilities.new_full((), nll), self._device.upload(values)
        # Given the one length of all rankings, the loss need not wait for the device.
        width = self._longest if self._longest * len(self.lists) == len(self.items) else None
        lists = Lists(self.offsets, width, tied=self.tied, efron=bool(ties == pl.EFRON_RULE))
        losses, gradient = list_losses(utilities, lists)
        total = losses.sum() if self.weights is None else losses @ self.weights
        return total, self._weighted(gradient)

    def _hessian(self, utilities: Tensor, ties: Ties) -> Hessian:
        efron = bool(ties == pl.EFRON_RULE)
        return Hessian(utilities, self.offsets, self.ranking, self.tied, efron, self._longest)

    def hessian_diagonal(self, utilities: Tensor, ties: Ties) -> Tensor:
        """Return the diagonal of the weighted NLL's Hessian in the utilities."""
        if _is_stagewise(ties):
            return self._weighted(self._hessian(utilities, ties).diagonal())
        result = np.empty(len(utilities))
        pl.hessian_diagonal(self.lists.chunk(), download(utilities), result, ties)
        return self._device.upload(result)

    def hessian_operator(self, utilities: Tensor, ties: Ties) -> Callable[[Tensor], Tensor]:
        """Return the product with that Hessian."""
        if _is_stagewise(ties):
            hessian = self._hessian(utilities, ties)
            return lambda direction: self._weighted(hessian.times(direction))
        product = LossHessian(ties)(self.lists.chunk(), download(utilities))
        return lambda direction: self._device.upload(product(download(direction)))
