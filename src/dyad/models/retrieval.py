"""Each context's best items, exactly, from tiles of utilities that stay in cache."""

from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass
from itertools import chain
from queue import SimpleQueue
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import require_memory
from dyad._utils.typing import Flags, Floats, Ints
from dyad.rankings import Rankings
from dyad.rankings.algebra import group_sizes, keep_entries, n_below
from dyad.rankings.alignment import align_rows
from dyad.rankings.batch import ContextIds
from dyad.rankings.ids import check_indices, locator, match_ids, match_rows, read_ids
from dyad.rankings.tables import read_sparse
from dyadcore.arrays import offsets_from
from dyadcore.kernels import heaps
from dyadcore.parallel import run_all, slices

# Given some rows, return the function that gives their scores for some columns.
Tiles = Callable[[slice], Callable[[slice], Floats]]

_ROWS, _TILE_CELLS, _WIDEST_TILE = 512, 1 << 18, 1 << 14
_STRIPE_WORK, _BLOCK_WORK = 1 << 29, 1 << 34  # multiply-adds of a task with some items, or all


@dataclass(frozen=True, eq=False)
class Products:
    """The scores queries @ tableᵀ + effects, which a kernel can search by itself."""

    queries: Floats
    table: Any
    effects: Floats | None = None

    def __call__(self, columns: slice) -> Floats:
        """Return the scores of some columns."""
        scores = self.queries @ self.table[columns].astype(self.queries.dtype, copy=False).T
        if self.effects is not None:
            scores += self.effects[columns]
        return scores


def best_of_rows(matrix: Floats, k: int, excluded: Any = None) -> tuple[Ints, Floats]:
    """Return the columns and values of each row's k largest entries, largest first."""
    return search(
        lambda rows: lambda columns: matrix[rows, columns].copy(),
        (matrix.shape[0], matrix.shape[1]),
        k,
        matrix.dtype,
        excluded,
    )


def search(
    tiles: Tiles,
    shape: tuple[int, int],
    k: int,
    dtype: Any,
    excluded: Any = None,
    n_threads: int = 1,
) -> tuple[Ints, Floats]:
    """Return what `best_of_rows` does, for a matrix that is never held. Tiles are overwritten.

    Of equal scores the first column wins. A score of −inf, and a cell that the CSR matrix
    `excluded` stores, never counts; a row with fewer than k others ends in −1 and −inf.
    """
    n, n_items = shape
    require_memory(16.0 * n * k, f"the best {k:,} items of {n:,} contexts", "lower k")
    indices, values = np.empty((n, k), np.int64), np.empty((n, k), dtype)
    height = max(1, min(n, _ROWS, _TILE_CELLS // k))
    width = min(_TILE_CELLS // height, _WIDEST_TILE)
    blocks, n_tiles = slices(n, height), -(-n_items // width)
    # Threads share the items of a block of rows, unless blocks are plenty and short.
    by_rows = len(blocks) >= min(n_tiles, 4 * n_threads) and n_threads > 1
    by_rows = by_rows and height * n_items * _depth(tiles(slice(1))) <= _BLOCK_WORK

    def fill(rows: slice) -> None:
        banned = None if excluded is None else excluded[rows].tocsc()
        scan = _Scan(tiles(rows), banned, (len(indices[rows]), k), dtype, width, n_items)
        indices[rows], values[rows] = scan.best(1 if by_rows else n_threads)

    run_all(fill, blocks, n_threads if by_rows else 1)
    return indices, values


class _Scan:
    """The search for one block of rows. Each busy thread has its own heaps, merged at the end."""

    def __init__(
        self,
        score: Callable[[slice], Floats],
        banned: Any,
        shape: tuple[int, int],
        dtype: Any,
        width: int,
        n_items: int,
    ) -> None:
        self.score, self.shape, self.dtype = score, shape, dtype
        self.width, self.n_items = width, n_items
        self.offsets = None if banned is None else banned.indptr.astype(np.int64)
        self.rows = None if banned is None else banned.indices.astype(np.int64)

    def best(self, n_threads: int) -> tuple[Ints, Floats]:
        """Return the columns and values of each row's best scores, best first."""
        n_tiles = min(
            _STRIPE_WORK // (self.shape[0] * self.width * _depth(self.score)),
            self.n_items // (4 * n_threads * self.width),
        )
        stripes = slices(self.n_items, self.width * max(1, n_tiles))
        shape = min(n_threads, len(stripes)), *self.shape
        columns, values = np.full(shape, -1, np.int64), np.full(shape, -np.inf, self.dtype)
        idle: SimpleQueue[int] = SimpleQueue()
        for heap in range(shape[0]):
            idle.put(heap)

        def scan(stripe: slice) -> None:
            heap = idle.get()
            try:
                n_nan = self._offer(stripe, values[heap], columns[heap])
            finally:
                idle.put(heap)
            if n_nan:
                raise ValueError("the utilities of some contexts overflow; rescale their features")

        def merge(rows: slice) -> None:
            heaps.merge(values, columns, *rows.indices(shape[1])[:2])

        run_all(scan, stripes, n_threads)
        run_all(merge, slices(shape[1], max(1, (1 << 14) // (shape[0] * shape[2]))), n_threads)
        return columns[0], values[0]

    def _offer(self, stripe: slice, values: Floats, columns: Ints) -> int:
        """Offer a stripe's scores to some heaps, and return how many are NaN."""
        score, width, n_nan = self.score, self.width, 0
        if isinstance(score, Products) and _suits_kernel(score.table, self.dtype):
            return heaps.offer_products(
                np.ascontiguousarray(score.queries, self.dtype),
                score.table[stripe],
                None if score.effects is None else score.effects[stripe].astype(np.float64),
                stripe.start,
                width,
                None if self.offsets is None else self.offsets[stripe.start :],
                self.rows,
                values,
                columns,
            )
        for start in range(stripe.start, min(stripe.stop, self.n_items), width):
            tile = np.ascontiguousarray(score(slice(start, start + width)), self.dtype)
            if self.offsets is not None and self.rows is not None:
                offsets = self.offsets[start : start + width + 1]
                tile_columns = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
                tile[self.rows[offsets[0] : offsets[-1]], tile_columns] = -np.inf
            n_nan += heaps.offer(tile, start, values, columns)
        return n_nan


def _depth(score: Callable[[slice], Floats]) -> int:
    """Return the multiply-adds of one score, or a guess; searching it costs a few more."""
    return 8 + score.queries.shape[1] if isinstance(score, Products) else 256


def _suits_kernel(table: Any, dtype: Any) -> bool:
    dense = isinstance(table, np.ndarray) and table.flags.c_contiguous
    return dense and table.dtype == dtype and table.size > 0


def read_excluded(
    exclude: Any, shape: tuple[int, int], rows: pd.Index | None, names: Callable[[], Any]
) -> Any:
    """Return a CSR matrix that stores the cells to leave out, or None; `rows` are X's ids."""
    if exclude is None:
        return None
    if not isinstance(exclude, Rankings):
        return _cells(align_rows(exclude, rows, "exclude"), shape, names)
    data = exclude._checked()
    ids = ContextIds.of(data)
    if rows is not None and ids is not None and _is_joined(ids, rows, data):
        return _cells_by_id(data, ids, rows, shape[1], names)
    order = match_rows(data._row_ids().names, rows, "exclude")
    data = data if isinstance(order, slice) else data._take(order)
    matrix = _cells(data, shape, names)
    leaves_none = np.diff(matrix.indptr) == shape[1]
    return _cells(_without_tails(data, leaves_none), shape, names) if leaves_none.any() else matrix


def _is_joined(ids: ContextIds, rows: pd.Index, data: Rankings) -> bool:
    """Return whether some rankings are other than one for each row, so that only ids can tell."""
    if ContextIds.from_index(rows) is None or data._arrays.varying:
        return False
    return len(data) != len(rows) or (ids.rows is not None and rows.name == "context")


def _cells_by_id(
    data: Rankings, ids: ContextIds, rows: pd.Index, n_items: int, names: Callable[[], Any]
) -> Any:
    """Return the cells of all the rankings that each row's context has."""
    numbers, wanted = rows.factorize(use_na_sentinel=False)
    owners = match_ids(wanted, pd.Index(ids.to_array(), tupleize_cols=False))
    kept = np.flatnonzero(owners >= 0)
    listed = read_excluded(data._take(kept), (len(kept), n_items), None, names)
    cells = np.ones(len(kept), bool), (owners[kept], np.arange(len(kept)))
    return (sparse.csr_array(cells, shape=(len(wanted), len(kept))) @ listed)[numbers]


def _without_tails(data: Rankings, rows: Flags) -> Rankings:
    """Return the rankings without the last group of some, if those are top-k lists in full."""
    arrays = data._arrays.stored()
    in_tail = (n_below(arrays) == 0) & arrays.spread(rows)
    if data._calibrated:
        in_tail &= arrays.items < arrays.n_items - 1
    elif data._arrays.open_tail or not np.any(group_sizes(arrays)[in_tail] > 1):
        return data
    return data._replace(arrays=keep_entries(arrays, ~in_tail))


def _cells(exclude: Any, shape: tuple[int, int], names: Callable[[], Any]) -> Any:
    if sparse.issparse(exclude):
        matrix = read_sparse(exclude, "exclude").values != 0
    elif getattr(exclude, "dtype", None) == np.dtype(bool) and exclude.ndim == 2:
        matrix = sparse.csr_array(exclude)
    else:
        offsets, ids = _listed(exclude)
        item_names = names()
        known = None if item_names is None else pd.Index(item_names)
        if known is not None and (ids.dtype.kind not in "iuf" or known.dtype.kind in "iuf"):
            codes, found = pd.factorize(known)
            ids = match_ids(found, pd.Index(ids))
            offsets, ids = offsets_from(ids >= 0)[offsets], ids[ids >= 0]
            n_ids = len(found)
        else:
            codes, n_ids = slice(None), shape[1]
            place = locator(offsets, None)
            ids = check_indices(ids, n_ids, "item", lambda entry: f"exclude: {place(entry)}")[0]
        cells = np.ones(len(ids), bool), ids, offsets
        matrix = sparse.csr_array(cells, shape=(len(offsets) - 1, n_ids))[:, codes]
        matrix.sum_duplicates()
    if matrix.shape != shape:
        raise ValueError(
            f"exclude covers {matrix.shape[0]} contexts and {matrix.shape[1]} items, but there "
            f"are {shape[0]} and {shape[1]}"
        )
    return matrix


def _listed(exclude: Any) -> tuple[Ints, Any]:
    """Return the offsets and the ids of each context's items."""
    if isinstance(exclude, Rankings):
        arrays, names = exclude._checked()._arrays, exclude.item_names
        return arrays.offsets, arrays.items if names is None else np.asarray(names)[arrays.items]
    rows: list[Any] = list(exclude) if isinstance(exclude, Iterable) else [None]
    if any(isinstance(row, str) or not isinstance(row, Sized) for row in rows):
        raise ValueError("exclude must hold a list of items for each context")
    return offsets_from(list(map(len, rows))), read_ids(chain.from_iterable(rows))
