# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
"""The Plackett-Luce loss and its gradient as one Triton kernel.

A program holds a tile of whole lists in registers, and follows the formulas of `scans`. A running
sum is kept as a pair (top, total) that stands for exp(top) · total, so float32 serves any spread.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dyadcore.torch.lists import Lists

# A longer list does not fit in a program's registers.
LONGEST = 4096
_TILE, _ENTRIES_PER_WARP = 512, 128


def fill(
    utilities: Tensor, lists: Lists, rows: Tensor | None, width: int, losses: Tensor, slopes: Tensor
) -> None:
    """Write the losses and the gradient of some lists, which are in order and at most so long."""
    n = len(lists) if rows is None else len(rows)
    columns = max(2, triton.next_power_of_2(width))
    height = max(1, min(_TILE // columns, triton.next_power_of_2(n)))
    sums = None if lists.cumulative is None else lists.cumulative.to(losses.dtype)
    with torch.cuda.device(utilities.get_device()):
        _kernel[(triton.cdiv(n, height),)](
            utilities,
            lists.offsets,
            rows,
            lists.order,
            lists.tied,
            lists.mask,
            sums,
            losses,
            slopes,
            n,
            0 if sums is None else len(sums) - 1,
            min(lists.top_k, columns),
            lowest=torch.finfo(losses.dtype).min,
            efron=lists.efron,
            height=height,
            width=columns,
            num_warps=min(16, max(1, height * columns // _ENTRIES_PER_WARP)),
        )


@triton.jit
def _add_scaled(top_a, total_a, top_b, total_b):
    factor = tl.exp(-tl.abs(top_a - top_b))
    total = tl.where(top_a > top_b, total_a + factor * total_b, factor * total_a + total_b)
    return tl.maximum(top_a, top_b), total


@triton.jit
def _larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def _smaller(a, b):
    return tl.minimum(a, b)


@triton.jit
def _times_sum(u, top, total, end):
    """Return exp(u) times the running sum over the columns before `end`."""
    last = tl.maximum(end - 1, 0)
    return tl.where(end > 0, tl.exp(u + tl.gather(top, last, 1)) * tl.gather(total, last, 1), 0.0)


@triton.jit(do_not_specialize=["n", "n_weights", "top_k"])
def _kernel(
    utilities,
    offsets,
    rows,
    order,
    tied,
    mask,
    sums,
    losses,
    slopes,
    n,
    n_weights,
    top_k,
    lowest: tl.constexpr,
    efron: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
):
    dtype = losses.dtype.element_ty
    row = tl.program_id(0).to(tl.int64) * height + tl.arange(0, height)
    exists = row < n
    if rows is not None:
        row = tl.load(rows + row, exists, 0)
    column = tl.broadcast_to(tl.arange(0, width)[None, :], (height, width))
    first = tl.load(offsets + row, exists, 0)[:, None]
    end = tl.load(offsets + row + 1, exists, 0)[:, None]
    place = first + column
    inside = place < end
    entry, live = place, inside
    if order is not None:
        entry = first + tl.load(order + place, inside, 0)
    if mask is not None:
        live = inside & (tl.load(mask + entry, inside, 0) != 0)

    nothing = tl.full((height, width), lowest, dtype)
    u = tl.load(utilities + entry, live, 0.0).to(dtype)
    is_number = tl.abs(u) < float("inf")
    is_finite = tl.min(is_number.to(tl.int32), 1) > 0
    u = tl.where(is_number, u, 0.0)
    count = live.to(tl.int32)
    through = tl.cumsum(count, 1)
    position = through - count
    ahead = position
    top, total = tl.associative_scan(
        (tl.where(live, u, nothing), live.to(dtype)), 1, _add_scaled, reverse=True
    )

    start, stop = column, column + 1
    share = tl.full((height, width), 1.0, dtype)
    if tied is not None:
        opens = tl.load(tied + place, inside, 0) == 0
        closes = tl.load(tied + place + 1, place + 1 < end, 0) == 0
        start = tl.associative_scan(tl.where(opens, start, 0), 1, _larger)
        stop = tl.associative_scan(tl.where(closes, stop, width), 1, _smaller, reverse=True)
        ahead, through = tl.gather(position, start, 1), tl.gather(through, stop - 1, 1)
        after = tl.minimum(stop, width - 1)
        later_top, later = tl.gather(top, after, 1), tl.gather(total, after, 1)
        top, total = tl.gather(top, start, 1), tl.gather(total, start, 1)
        if efron:
            share = (through - position).to(dtype) / tl.maximum(through - ahead, 1).to(dtype)
            total = share * total + (1 - share) * later * tl.exp(later_top - top)

    chosen = live & (through < tl.sum(count, 1)[:, None]) & (ahead < top_k)
    weight = chosen.to(dtype)
    if sums is not None:
        high = tl.load(sums + tl.minimum(through, n_weights))
        low = tl.load(sums + tl.minimum(ahead, n_weights))
        weight *= (high - low) / tl.maximum(through - ahead, 1).to(dtype)
    total = tl.where(chosen, total, 1.0)
    loss = tl.sum(tl.where(chosen, weight * (top - u + tl.log(total)), 0.0), 1)

    inverse_top, hazard = tl.where(chosen, -top, nothing), weight / total
    top, total = tl.associative_scan((inverse_top, hazard), 1, _add_scaled)
    if tied is not None and efron:
        _, partly = tl.associative_scan((inverse_top, share * hazard), 1, _add_scaled)
        within = _times_sum(u, top, partly, stop) - _times_sum(u, top, partly, start)
        slope = _times_sum(u, top, total, start) + within
    elif tied is not None:
        slope = _times_sum(u, top, total, stop)
    else:
        slope = tl.exp(u + top) * total

    slope = tl.where(is_finite[:, None], slope - weight, float("nan"))
    tl.store(losses + row, tl.where(is_finite, loss, float("nan")), exists)
    tl.store(slopes + entry, tl.where(live, slope, 0.0), inside)
