"""The linear map from parameters to utilities, on a PyTorch device.

An evaluation sends the parameters up, queues the work of all pieces, and waits once, for the loss
and its gradient.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from dyadcore.arrays import Floats, RankingArrays, Span
from dyadcore.catalogue_design import LossHessian
from dyadcore.design import Design, LocalMap, Plan
from dyadcore.torch.device import KEPT_PER_ENTRY, Device, download, table_bytes
from dyadcore.torch.pieces import Piece
from dyadcore.torch.tables import Labels, Table, row_dots, row_sums

# The routes: x · (W y) and (Wᵀx) · y for each entry, or Wᵀx against all items.
BY_ITEM, BY_CONTEXT, ALL_CELLS = range(3)
_GATHER = 15.0  # the cost of a number that is fetched, in multiply-adds inside a GEMM
_WORKING_PER_ENTRY, _WORKING_PER_CELL = 200, 24  # in bytes


@dataclass(frozen=True)
class Projected:
    """The parameters as all pieces need them. `matrix` has W y for each item, or is W."""

    matrix: Tensor
    bias: Tensor | None
    beta: Tensor


class DeviceDesign(Design):
    """A `Design` whose products and likelihood run on a device."""

    def __init__(
        self, device: Device, arrays: RankingArrays, contexts: Any, items: Any, **options: Any
    ) -> None:
        self.device = device
        super().__init__(arrays, contexts, items, **options)
        self.table: Table | Labels = Labels() if items is None else device.whole(self.items)
        self._kept: dict[Span, Piece] = {}
        self._has_products = bool((self.shape[0] - 1) * self.shape[1])

    @property
    def _n_runs(self) -> int:
        return self.arrays.n_entries if self.arrays.varying else len(self.arrays)

    def plans(self) -> list[Plan]:
        """Return the routes that suit the tables. A plan's shape is that of its widest result."""
        (r, c), runs = (self.shape[0] - 1, self.shape[1]), self._n_runs
        n_items, entries = self.arrays.n_items, self.arrays.n_entries
        per_context = _row_cost(self.contexts)
        all_items = 0 if self.items is None else n_items * _row_cost(self.items)
        by_item = Plan(BY_ITEM, all_items * r + entries * r * _GATHER, (runs, 0), True)
        if not r * c:
            return [by_item]
        cost = runs * (per_context * c + all_items + n_items * _GATHER)
        plans = [Plan(ALL_CELLS, cost, (runs, max(n_items, c)), False)]
        fits = _WORKING_PER_CELL * n_items * r <= self.device.working or n_items <= c
        if fits and not issparse(self.contexts):
            plans.append(by_item)
        if self.items is not None and not issparse(self.items):
            cost = runs * (per_context + _GATHER) * c + entries * c * _GATHER
            plans.append(Plan(BY_CONTEXT, cost, (runs, c), False))
        return plans

    @cached_property
    def spans(self) -> list[Span]:
        """Pieces whose intermediate results fit the device's working memory."""
        entries, per_run = self.arrays.n_entries, self.plan.shape[1]
        per_run += self.contexts.size // max(1, self.contexts.shape[0])
        cells = entries * self.n_features
        if self.items is not None:
            per_item = self.items.size // max(1, self.items.shape[0])
            cells += per_item * (entries if issparse(self.items) else self._n_runs)
        needed = entries * _WORKING_PER_ENTRY + (cells + self._n_runs * per_run) * _WORKING_PER_CELL
        spans = self.arrays.spans(entries * self.device.working // max(1, needed))
        return [span for span in spans if (run := self.arrays.entry_span(span)).stop > run.start]

    def pieces(self) -> Iterator[Piece]:
        """Yield the pieces. Those for which the device has no room go up again each time."""
        for span in self.spans:
            yield self._kept.get(span) or self._new_piece(span)

    def _new_piece(self, span: Span) -> Piece:
        piece = Piece(self.device, self.arrays, self.contexts, span)
        n_bytes = KEPT_PER_ENTRY * len(piece.items) + 24 * (len(piece.lists) + piece.lists.n_items)
        if issparse(self.contexts):
            runs = len(piece.items) if self.arrays.varying else len(piece.lists)
            n_bytes += table_bytes(self.contexts) * runs // self.contexts.shape[0]
            n_bytes += 16 * self.contexts.shape[1]
        piece.contexts()  # tables have the first claim to the room
        if self.device.reserve(piece, n_bytes):
            self._kept[span] = piece
        return piece

    def prepare(self, w: Floats) -> Any:
        """Send the parameters up, and do the projections that all pieces share."""
        sizes = [part.size for part in self.split(w)]
        flat, beta, effects = self.device.upload(w).split_with_sizes(sizes)
        W, bias = flat.view(self.shape), effects if self.n_effects else None
        dtype = getattr(torch, self.dtype.name)
        if self.plan.route != BY_ITEM:
            return Projected(W.to(dtype), bias, beta)
        by_item = self.table.times(W.T)
        if self.shape[1]:
            bias = by_item[:, -1].double() if bias is None else by_item[:, -1] + bias
        return Projected(by_item[:, :-1].to(dtype).contiguous(), bias, beta)

    def scores(self, piece: Piece, x: Table, z: Table | None, at: Projected) -> Tensor:
        """Return the float64 utilities of a piece with contexts x and dyad features z."""
        terms = [] if at.bias is None else [at.bias[piece.items]]
        if z is not None:
            terms.append(z.times(at.beta[:, None])[:, 0])
        if self.plan.route != BY_ITEM:
            projected = x.times(at.matrix[:-1]).add_(at.matrix[-1])
            if self.plan.route == ALL_CELLS:
                terms.append(self.table.dots(projected)[piece.runs, piece.items])
            else:
                terms.append(row_dots(projected, piece.runs, self._item_values, piece.items))
        elif self._has_products:
            terms.append(row_dots(x.values, piece.runs, at.matrix, piece.items))
        return sum(terms[1:], terms[0].double())

    @property
    def _item_values(self) -> Tensor:
        assert not isinstance(self.table, Labels)
        return self.table.values

    def tables_of(self, piece: Piece) -> tuple[Table, Table | None]:
        """Return a piece's contexts, and its dyad features if there are any."""
        return piece.contexts(), piece.features() if self.n_features else None

    def _pull(
        self, local: Callable[[Piece, Table, Table | None], tuple[Tensor | float, Tensor]]
    ) -> tuple[float, Floats]:
        """Sum what `local` gives for each piece: a loss, and a gradient in the utilities."""
        (rows, c), n_items, route = self.shape, self.arrays.n_items, self.plan.route
        sizes = [1, rows * c, self.n_features, self.n_effects]
        result = self.device.zeros(sum(sizes))
        nll, flat, beta, effects = result.split_with_sizes(sizes)
        W, is_by_item = flat.view(rows, c), route == BY_ITEM and c > 0
        by_item = self.device.zeros(n_items * is_by_item, rows)
        for piece in self.pieces():
            x, z = self.tables_of(piece)
            loss, slopes = local(piece, x, z)
            nll += loss
            if z is not None:
                beta += z.transposed_times(slopes[:, None])[:, 0]
            if is_by_item or self.n_effects:
                totals = piece.by_item.totals(slopes)
                effects += totals[: self.n_effects]
            if is_by_item:
                by_item[:, -1] += totals
                if self._has_products:
                    by_item[:, :-1] += piece.by_item.sums(x.values, piece.runs, slopes)
            elif c:
                by_run = self._by_run(piece, slopes.to(x.values.dtype))
                W[:-1] += x.transposed_times(by_run)
                W[-1] += by_run.sum(dim=0, dtype=torch.float64)
        if is_by_item:
            W += self.table.transposed_times(by_item).T
        values = download(result)
        return float(values[0]), values[1:]

    def _by_run(self, piece: Piece, slopes: Tensor) -> Tensor:
        """Return the gradient in each Wᵀx."""
        starts = piece.runs if self.arrays.varying else piece.offsets[:-1]
        if self.plan.route == BY_CONTEXT:
            return row_sums(self._item_values, piece.items, starts, slopes)
        cells = slopes.new_zeros((len(starts), self.arrays.n_items))
        cells.view(-1).index_add_(0, piece.runs * self.arrays.n_items + piece.items, slopes)
        return self.table.transposed_times(cells.T).T

    def loss(self, w: Floats) -> tuple[float, Floats]:
        """Return the weighted NLL and its gradient in the parameters."""
        at, ties = self.prepare(w), self.fused_rule
        return self._pull(lambda piece, x, z: piece.loss(self.scores(piece, x, z, at), ties))

    def backward(self, w: Floats, gradient: Floats) -> Floats:
        """Return Zᵀ times a gradient in the utilities, where Z is this design."""
        upload, entries = self.device.upload, self.arrays.entry_span
        return self._pull(lambda piece, *_: (0.0, upload(gradient[entries(piece.span)])))[1]

    def utilities(self, w: Floats) -> Floats:
        """Return one utility for each entry, in float64."""
        at, result = self.prepare(w), np.empty(self.arrays.n_entries)
        for piece in self.pieces():
            scores = self.scores(piece, *self.tables_of(piece), at)
            result[self.arrays.entry_span(piece.span)] = download(scores)
        return result

    def forward(self, span: Span, chunk: RankingArrays, operands: Any) -> Floats:
        """Return the utilities of one chunk."""
        piece = self._kept.get(span) or Piece(self.device, self.arrays, self.contexts, span)
        return download(self.scores(piece, *self.tables_of(piece), operands))

    def hessian_operator(self, w: Floats, local: LocalMap) -> Callable[[Floats], Floats]:
        """Return v ↦ Zᵀ A Z v, where A is the NLL's Hessian in the utilities at the point w."""
        assert isinstance(local, LossHessian)
        at, ties = self.prepare(w), local.ties

        def linearise(piece: Piece) -> Callable[[Tensor], Tensor]:
            return piece.hessian_operator(self.scores(piece, *self.tables_of(piece), at), ties)

        is_one_piece = len(self.spans) == 1 and self.spans[0] in self._kept
        lookup = cache(linearise) if is_one_piece else linearise

        def product(v: Floats) -> Floats:
            along = self.prepare(v)
            return self._pull(lambda p, x, z: (0.0, lookup(p)(self.scores(p, x, z, along))))[1]

        return product


def _row_cost(table: Any) -> float:
    """Return the cost of multiplying an average row by one column."""
    return (_GATHER if issparse(table) else 1) * table.size / max(1, table.shape[0])
