"""Threads for the kernel of low-rank utilities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dyadcore.arrays import Floats, Ints, RankingArrays, Span, Ties
from dyadcore.kernels import factors
from dyadcore.memory import aligned, aligned_zeros
from dyadcore.negatives import Negatives
from dyadcore.parallel import ordered_map, run_all

# In units of an entry: what a candidate costs, and a row of a task's own gradient.
_CANDIDATE, _ROW = 1 / 16, 4.0
_CALL, _LEAST_TASK, _MOST_TASKS = 1 << 20, 1 << 14, 32


@dataclass(frozen=True, eq=False)
class Factors:
    """The utilities  left[row] · right[item] + bias[item],  or a gradient in those three."""

    left: Floats
    right: Floats
    bias: Floats


def count_blocks(arrays: RankingArrays) -> int:
    """Return how many samples some rankings need."""
    return -(-len(arrays) // factors.BLOCK_ROWS)


def entry_utilities(arrays: RankingArrays, rows: Ints, model: Factors, n_threads: int) -> Floats:
    """Return a utility for each entry, open tails included; `rows` is as in `add_gradient`."""
    out = np.empty(arrays.n_entries)

    def fill(span: Span) -> None:
        chunk, entries = arrays.chunk(span), arrays.entry_span(span)
        by_entry = rows[entries] if arrays.varying else chunk.spread(rows[slice(*span)])
        factors.utilities(chunk, by_entry, model.left, model.right, model.bias, out[entries])

    run_all(fill, arrays.spans(), n_threads)
    return out


def add_gradient(
    arrays: RankingArrays,
    rows: Ints,
    model: Factors,
    ties: Ties,
    gradient: Factors,
    *,
    negatives: Negatives | None = None,
    writes_tails: bool = False,
    n_threads: int = 1,
) -> float:
    """Return the weighted NLL, and add its gradient. One without item rows leaves the items out.

    `rows` is int32, with the row of `left` for each ranking or, if the context varies, each entry.
    `writes_tails` is for a rule that needs more of an open tail than the sum of its worths.
    """
    n_items, moves_items = len(model.right), len(gradient.right) > 0
    right, corrected = aligned(model.right, model.right.dtype), None
    if negatives is not None:
        corrected = (model.bias - negatives.log_chances).astype(model.bias.dtype)
    width = n_items if negatives is None else negatives.samples.shape[1]
    per_tail = arrays.open_tail * (n_items if writes_tails else _CANDIDATE * width)
    starts = np.append(np.arange(0, len(arrays), factors.BLOCK_ROWS), len(arrays))
    work = arrays.offsets[starts] + (1 + per_tail) * starts

    def slots(start: int, stop: int) -> Ints:
        return rows[arrays.entry_span((start, stop))] if arrays.varying else rows[start:stop]

    def task(blocks: Span) -> tuple[float, int, list[Any]]:
        used = slots(starts[blocks[0]], starts[blocks[1]])
        first, last = (used.min(), used.max()) if len(used) else (0, 0)
        left = model.left[first : last + 1]
        sums: list[Any] = [np.zeros_like(left), None, None]
        if moves_items:
            sums[1:] = aligned_zeros(right.shape, right.dtype), np.zeros(n_items)
        places = None if negatives is None else np.full(n_items, -1, np.int32)
        nll = 0.0
        for low, high in _cuts(work, blocks, (work[blocks[1]] - work[blocks[0]]) / _CALL):
            part = arrays.between(starts[low], starts[high])
            part = part.chunk() if writes_tails else _with_short_indices(part)
            nll += factors.loss(
                part,
                slots(starts[low], starts[high]) - first,
                left,
                right,
                model.bias,
                ties,
                None if negatives is None else negatives.samples[low:high],
                corrected,
                places,
                *sums,
            )
        return nll, first, sums

    is_sorted = np.all(rows[1:] >= rows[:-1])
    overhead = _ROW * (n_items * moves_items + (0 if is_sorted else len(model.left)))
    n_tasks = min(work[-1] / max(_LEAST_TASK, 4 * overhead), _MOST_TASKS)
    n_tasks = 2 ** np.floor(np.log2(max(n_tasks, 1)))  # so that usual numbers of threads divide it
    total = 0.0
    for nll, first, sums in ordered_map(task, _cuts(work, (0, len(work) - 1), n_tasks), n_threads):
        total += nll
        gradient.left[first : first + len(sums[0])] += sums[0]
        if moves_items:
            gradient.right[:] += sums[1]
            gradient.bias[:] += sums[2]
    return total


def _cuts(work: Floats, blocks: Span, count: float) -> list[Span]:
    """Cut a span of blocks into about so many, with equal shares of the cumulative work."""
    marks = np.linspace(work[blocks[0]], work[blocks[1]], int(np.ceil(count)) + 1)[1:-1]
    return list(pairwise(sorted({*blocks, *np.searchsorted(work, marks).tolist()})))


def _with_short_indices(arrays: RankingArrays) -> RankingArrays:
    return replace(arrays, items=arrays.items.astype(np.int32, copy=False))
