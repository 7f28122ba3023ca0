"""The Plackett-Luce loss in plain tensor operations, for any device.

With worths v = exp(u) and Tₖ = Σ_{l≥k} vₗ, the stages of a tie group [a, b) have the denominators
Dₖ = sₖ Tₐ + (1 − sₖ) T_b, where sₖ is the share of the group that is still on offer. With stage
weights w, an entry of that group has the gradient v (Σ_{k<a} wₖ/Dₖ + Σ_{a≤k<b} sₖwₖ/Dₖ) − w.
So running sums are all that ties need. Here they are kept as logarithms.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from dyadcore.torch.lists import Lists


def fill(
    utilities: Tensor, lists: Lists, rows: Tensor | None, width: int, losses: Tensor, slopes: Tensor
) -> None:
    """Write the losses and the gradient of some lists, which are in order and at most so long."""
    device = utilities.device
    dtype = torch.float32 if device.type == "mps" else torch.float64
    rows = torch.arange(len(lists), device=device) if rows is None else rows
    column = torch.arange(width, device=device).expand(len(rows), -1)
    first = lists.offsets[rows, None]
    inside = first + column < lists.offsets[rows + 1, None]
    place = (first + column).where(inside, 0)
    entry = place if lists.order is None else (first + lists.order[place]).where(inside, 0)
    live = inside if lists.mask is None else inside & lists.mask[entry]
    u = utilities[entry].to(dtype).where(live, -math.inf)

    start, stop = column, column + 1
    if lists.tied is not None:
        opens = (lists.tied[place] == 0) | (column == 0) | ~inside
        start = start.where(opens, 0).cummax(1).values
        stop = stop.where(opens.roll(-1, 1), width).flip(1).cummin(1).values.flip(1)
    position = pad(live.cumsum(1), (1, 0))
    ahead, through = position.gather(1, start), position.gather(1, stop)
    size = (through - ahead).clamp(min=1).to(dtype)
    chosen = live & (through < position[:, -1:]) & (ahead < lists.top_k)
    weight = chosen.to(dtype)
    if lists.cumulative is not None:
        sums, last = lists.cumulative.to(dtype), len(lists.cumulative) - 1
        weight *= (sums[through.clamp(max=last)] - sums[ahead.clamp(max=last)]) / size
    share = (through - position[:, :-1]) / size if lists.efron else torch.ones_like(u)

    remaining = pad(u.flip(1).logcumsumexp(1).flip(1), (0, 1), value=-math.inf)
    denominator = torch.logaddexp(
        share.log() + remaining.gather(1, start), (-share).log1p() + remaining.gather(1, stop)
    )
    hazard = (weight.log() - denominator).where(chosen, -math.inf)

    def times_sum(terms: Tensor, ends: Tensor) -> Tensor:
        return (u + pad(terms.logcumsumexp(1), (1, 0), value=-math.inf).gather(1, ends)).exp()

    partly = hazard + share.log()
    slope = times_sum(hazard, start) + (times_sum(partly, stop) - times_sum(partly, start)) - weight
    loss = (weight * (denominator - u)).where(chosen, 0).sum(1)

    is_finite = (u.isfinite() | ~live).all(1)
    losses[rows] = loss.where(is_finite, math.nan).to(losses.dtype)
    slope = slope.where(is_finite[:, None], math.nan).where(live, 0)
    slopes[entry[inside]] = slope[inside].to(slopes.dtype)
