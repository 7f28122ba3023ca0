"""Feature tables as tensors, and the products that gather their rows.

No sum here uses atomic additions, so a device gives the same bits each time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_RUN = 512  # the most rows that one thread of a GPU adds up, before the runs are added


def count_to(stop: int, like: Tensor) -> Tensor:
    """Return 0, 1, ... below `stop`, on another tensor's device."""
    return torch.arange(stop, device=like.device)


def owners(offsets: Tensor, count: int) -> Tensor:
    """Return the row of each of the `count` entries under some CSR offsets."""
    return torch.searchsorted(offsets, count_to(count, offsets), right=True) - 1


def row_sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return Σ weights · table[rows] from each start to the next, without writing the rows out."""
    if not (len(rows) and table.shape[1]):
        return table.new_zeros((len(starts), table.shape[1]))
    weights = None if weights is None else weights.to(table.dtype)
    return embedding_bag(rows, table.contiguous(), starts, mode="sum", per_sample_weights=weights)


def row_dots(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    """Return each left[left_rows] · right[right_rows], without writing the rows out."""
    # This is the derivative of `row_sums` in its weights, for which PyTorch has a fused kernel.
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(
        left, right, right_rows, left_rows.new_zeros(len(left)), left_rows, 0
    )


class Groups:
    """Entries sorted by their codes, which are below `count`, for float64 sums within each code."""

    def __init__(self, codes: Tensor, count: int) -> None:
        ordered, self._order = codes.sort(stable=True)
        starts = torch.searchsorted(ordered, count_to(count, codes))
        self._runs = torch.cat([starts, count_to(len(codes) // _RUN, codes) * _RUN]).sort().values
        self._first_runs = torch.searchsorted(self._runs, starts)

    def sums(self, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """Return each group's Σ weights · table[rows]."""
        return self._joined(row_sums(table, rows[self._order], self._runs, weights[self._order]))

    def totals(self, values: Tensor) -> Tensor:
        """Return each group's sum of one value for each entry."""
        return self._joined(row_sums(values[:, None], self._order, self._runs))[:, 0]

    def _joined(self, runs: Tensor) -> Tensor:
        return row_sums(runs.double(), count_to(len(runs), runs), self._first_runs)


@dataclass(frozen=True)
class Dense:
    """A table A with all its cells."""

    values: Tensor

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.values.shape[1]

    def take(self, rows: Tensor) -> Dense:
        """Return some rows."""
        return Dense(self.values.index_select(0, rows))

    def between(self, start: int, stop: int) -> Dense:
        """Return consecutive rows."""
        return Dense(self.values[start:stop])

    def dense(self) -> Tensor:
        """Return A."""
        return self.values

    def times(self, matrix: Tensor) -> Tensor:
        """Return A M."""
        return self.values @ matrix.to(self.values.dtype)

    def dots(self, matrix: Tensor) -> Tensor:
        """Return M Aᵀ."""
        return matrix @ self.values.T

    def transposed_times(self, matrix: Tensor) -> Tensor:
        """Return Aᵀ M."""
        return self.values.T @ matrix.to(self.values.dtype)

    def double(self) -> Dense:
        """Return the table in float64."""
        return Dense(self.values.double())

    def combined(self, rows: Tensor, offsets: Tensor, weights: Tensor) -> Dense:
        """Return the table of Σ weights · A[rows] between each two offsets."""
        return Dense(row_sums(self.values, rows, offsets[:-1], weights))

    def gram(self, weights: Tensor, widest: int) -> Tensor:
        """Return Σ weight · row rowᵀ, or only its diagonal if the rows are wide."""
        scaled = self.values * weights.sqrt()[:, None]
        return scaled.T @ scaled if self.width <= widest else scaled.square().sum(dim=0)


@dataclass(frozen=True)
class Sparse:
    """A table in CSR form, with the methods of `Dense`."""

    offsets: Tensor
    columns: Tensor
    values: Tensor
    width: int
    block_cells: int  # the most that are written out at once

    @cached_property
    def _rows(self) -> Tensor:
        return owners(self.offsets, len(self.values))

    @cached_property
    def _by_column(self) -> Groups:
        return Groups(self.columns, self.width)

    def take(self, rows: Tensor) -> Sparse:
        """Return some rows. The host waits to learn how many values they hold."""
        starts = self.offsets[rows]
        offsets = torch.cat([starts.new_zeros(1), (self.offsets[rows + 1] - starts).cumsum(0)])
        count = int(offsets[-1])
        cells = (starts - offsets[:-1])[owners(offsets, count)] + count_to(count, rows)
        return replace(
            self, offsets=offsets, columns=self.columns[cells], values=self.values[cells]
        )

    def between(self, start: int, stop: int) -> Sparse:
        """Return consecutive rows."""
        return self.take(torch.arange(start, stop, device=self.offsets.device))

    def dense(self) -> Tensor:
        """Return A."""
        table = self.values.new_zeros((len(self.offsets) - 1, self.width))
        table.view(-1).index_add_(0, self._rows * self.width + self.columns, self.values)
        return table

    def times(self, matrix: Tensor) -> Tensor:
        """Return A M."""
        return row_sums(matrix.to(self.values.dtype), self.columns, self.offsets[:-1], self.values)

    def dots(self, matrix: Tensor) -> Tensor:
        """Return M Aᵀ."""
        return self.times(matrix.T).T

    def transposed_times(self, matrix: Tensor) -> Tensor:
        """Return Aᵀ M."""
        return self._by_column.sums(matrix, self._rows, self.values)

    def double(self) -> Sparse:
        """Return the table in float64."""
        return replace(self, values=self.values.double())

    def combined(self, rows: Tensor, offsets: Tensor, weights: Tensor) -> Sparse:
        """Return the table of Σ weights · A[rows] between each two offsets."""
        taken = self.take(rows)
        cells = owners(offsets, len(rows))[taken._rows] * self.width + taken.columns
        cells, codes = torch.unique(cells, return_inverse=True)
        values = Groups(codes, len(cells)).totals(taken.values * weights[taken._rows])
        offsets = torch.searchsorted(cells, count_to(len(offsets), cells) * self.width)
        return replace(self, offsets=offsets, columns=cells % self.width, values=values)

    def gram(self, weights: Tensor, widest: int) -> Tensor:
        """Return Σ weight · row rowᵀ, or only its diagonal if the rows are wide."""
        if self.width > widest:
            return self._by_column.totals(weights[self._rows] * self.values.double().square())
        total = weights.new_zeros((self.width, self.width))
        step = 1 + self.block_cells // max(1, self.width)
        for start in range(0, len(weights), step):
            block = self.between(start, min(start + step, len(weights))).dense()
            total += Dense(block).gram(weights[start : start + step], widest)
        return total


class Labels:
    """The identity matrix, which is the table of items without features."""

    def times(self, matrix: Tensor) -> Tensor:
        """Return M."""
        return matrix

    dots = transposed_times = times


Table: TypeAlias = Dense | Sparse
