"""A PyTorch device for the length of one fit: what goes up to it, and what stays there."""

import weakref
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import issparse
from torch import Tensor

from dyadcore.arrays import Floats, Ints
from dyadcore.limits import total_memory
from dyadcore.parallel import slices
from dyadcore.torch.tables import Dense, Sparse, Table

_KEPT_SHARE, _WORKING_SHARE = 0.6, 0.15  # of the free memory
_MOST_WORKING, _MOST_WORKING_ON_HOST = 1 << 31, 1 << 26  # in bytes
_STAGED_BYTES = 1 << 25
KEPT_PER_ENTRY = 40  # bytes of indices
_PER_NONZERO = 32  # bytes: its value, column and row, and its place in the transpose


def free_bytes(where: torch.device) -> int:
    """Return the memory that a fit may count on."""
    module = torch.get_device_module(where)
    if not hasattr(module, "mem_get_info"):
        return int(total_memory()) // 2
    cached = module.memory_reserved(where) - module.memory_allocated(where)
    return module.mem_get_info(where)[0] + cached


def table_bytes(table: Any) -> int:
    """Return about the memory that an array or a CSR matrix takes on a device."""
    return _PER_NONZERO * table.nnz + 8 * table.shape[0] if issparse(table) else table.nbytes


def _shared(array: NDArray[Any]) -> Tensor:
    """Return a tensor of an array's own memory. PyTorch knows no read-only arrays."""
    array = np.ascontiguousarray(array)
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False), "strides": None}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, base=array)))


def staged(source: Tensor, where: torch.device) -> Tensor:
    """Copy a tensor without waiting. One part crosses while the next goes to pinned memory."""
    result = torch.empty_like(source, device=where)
    for part in slices(source.numel(), _STAGED_BYTES // source.itemsize):
        result.view(-1)[part].copy_(source.view(-1)[part].pin_memory(), non_blocking=True)
    return result


def _identity(table: Any) -> tuple[Any, ...]:
    """Return what all views of the same cells have in common."""
    arrays = (table.data, table.indices, table.indptr) if issparse(table) else (table,)
    return table.shape, *((array.ctypes.data, array.strides, array.dtype) for array in arrays)


class Device:
    """Keeps each table that it is shown while there is `room`, and sends other rows when needed.

    `working` is the memory for the piece of data at hand, with its intermediate results.
    """

    def __init__(self, name: str) -> None:
        try:
            self.where = torch.zeros(1, dtype=torch.float64, device=name).device
            torch.ones(1, device=self.where).item()
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            cause = str(error).strip().partition("\n")[0].partition(". ")[0]
            raise ValueError(f"PyTorch {torch.__version__} says: {cause}") from error
        self.free = free_bytes(self.where)
        most = _MOST_WORKING_ON_HOST if self.where.type == "cpu" else _MOST_WORKING
        self.room = int(_KEPT_SHARE * self.free)
        self.working = min(most, int(_WORKING_SHARE * self.free))
        # The host's table is kept too, so that no other can take its address.
        self._kept: dict[tuple[Any, ...], tuple[Any, Table]] = {}
        self._has_refused = False

    def upload(self, array: NDArray[Any]) -> Tensor:
        """Return an array as a tensor, which on the host itself is no copy."""
        source = _shared(array)
        return staged(source, self.where) if self.where.type == "cuda" else source.to(self.where)

    def indices(self, array: Ints) -> Tensor:
        """Upload indices, and only then widen them."""
        return self.upload(array).long()

    def zeros(self, *shape: int) -> Tensor:
        """Return float64 zeros."""
        return torch.zeros(shape, dtype=torch.float64, device=self.where)

    def can_keep(self, n_entries: int) -> bool:
        """Return whether all tables so far have stayed, and so many entries could join them."""
        return not self._has_refused and KEPT_PER_ENTRY * n_entries <= self.room

    def reserve(self, owner: object, n_bytes: int) -> bool:
        """Set memory aside while `owner` lives, and return whether there was room."""
        if n_bytes > self.room:
            return False
        self.room -= n_bytes
        weakref.finalize(owner, self._release, n_bytes)
        return True

    def _release(self, n_bytes: int) -> None:
        self.room += n_bytes

    def _sent(self, table: Any) -> Table:
        if not issparse(table):
            return Dense(self.upload(table))
        offsets, columns = self.indices(table.indptr), self.indices(table.indices)
        return Sparse(offsets, columns, self.upload(table.data), table.shape[1], self.working // 32)

    def _resident(self, table: Any) -> Table | None:
        key = _identity(table)
        if key not in self._kept:
            if table_bytes(table) > self.room:
                self._has_refused = True
                return None
            self._kept[key] = table, self._sent(table)
            self.room -= table_bytes(table)
        return self._kept[key][1]

    def whole(self, table: Any) -> Table:
        """Return all of a table."""
        return self._resident(table) or self._sent(table)

    def rows(self, table: Any, rows: slice | Ints, uploaded: Tensor | None = None) -> Table:
        """Return some rows of a table; their indices may have been `uploaded` already."""
        whole = self._resident(table)
        if whole is None:
            return self._sent(table[rows])
        if isinstance(rows, slice):
            return whole.between(*rows.indices(table.shape[0])[:2])
        return whole.take(self.indices(rows) if uploaded is None else uploaded)

    def blocks(self, table: Any) -> Iterator[tuple[slice, Table]]:
        """Yield a table in runs of rows, of which a few float64 copies fit."""
        n = table.shape[0]
        for rows in slices(n, max(1, self.working * n // max(1, 6 * table_bytes(table)))):
            yield rows, self.rows(table, rows)

    def mean_square_norm(self, table: Any) -> float:
        """Return the mean of the rows' squared norms."""
        total = self.zeros()
        for _, block in self.blocks(table):
            total += block.values.square().sum(dtype=torch.float64)
        return float(total) / table.shape[0]

    def power_sums(
        self, table: Floats, weights: Floats, origin: Floats, gain: Floats | None
    ) -> Floats:
        """Return what `drivers.power_sums` does."""
        total, centre = self.zeros(2, table.shape[1]), self.upload(origin)
        factors = None if gain is None else self.upload(gain)
        for rows, block in self.blocks(table):
            shares, values = self.upload(weights[rows]).double(), block.values - centre
            if factors is not None:
                values.mul_(factors).square_()
            total[0] += shares @ values
            total[1] += shares @ values.square_()
        return download(total)


def download(tensor: Tensor) -> Floats:
    """Wait for a tensor, and return it as an array."""
    return tensor.cpu().numpy()
