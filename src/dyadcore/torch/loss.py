"""Each list's Plackett-Luce loss and its gradient, by the best kernel for their device."""

import math
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from dyadcore.arrays import CHUNK_ENTRIES, Span
from dyadcore.kernels import lists as compiled
from dyadcore.kernels import pl
from dyadcore.parallel import run_all
from dyadcore.torch import scans
from dyadcore.torch.lists import Lists

Fill: TypeAlias = Callable[[Tensor, Lists, Tensor | None, int, Tensor, Tensor], None]


class UnorderedError(ValueError):
    """An entry's key is NaN. The argument is that entry."""


def list_losses(utilities: Tensor, lists: Lists) -> tuple[Tensor, Tensor]:
    """Return each list's NLL, and each entry's derivative of its own list's.

    All tensors are flat, contiguous and on one device. The results are at least float32, and NaN
    for a list with a utility that is not finite.
    """
    if utilities.device.type == "cpu":
        return on_host(utilities, lists)
    return on_device(
        utilities, lists, _fused if utilities.is_cuda and _has_triton() else scans.fill
    )


def precision(utilities: Tensor) -> torch.dtype:
    """Return the type of the results."""
    return torch.promote_types(utilities.dtype, torch.float32)


def on_host(utilities: Tensor, lists: Lists) -> tuple[Tensor, Tensor]:
    """Run the compiled kernel in the tensors' own memory, on as many threads as PyTorch has."""
    utilities = utilities.to(precision(utilities))
    losses, slopes = utilities.new_empty(len(lists)), torch.empty_like(utilities)
    keys = lists.keys if lists.tied is None else (lists.tied == 0).cumsum(0)
    if keys is None:
        keys = lists.offsets[:0]
    keys = keys.to(precision(keys) if keys.is_floating_point() else torch.int64)
    mask = None if lists.mask is None else lists.mask.view(torch.uint8)
    sums = None if lists.cumulative is None else lists.cumulative.double()
    u, by, live, offsets, cumulative, out, gradient = map(
        _array, (utilities, keys, mask, lists.offsets, sums, losses, slopes)
    )
    rule = pl.EFRON_RULE if lists.efron else pl.BRESLOW_RULE

    def run(span: Span) -> None:
        bounds, part = offsets[span[0] : span[1] + 1], out[slice(*span)]
        entry = compiled.losses(
            u, by, lists.descending, live, bounds, cumulative, lists.top_k, rule, part, gradient
        )
        if entry >= 0:
            raise UnorderedError(entry)

    cuts = np.searchsorted(offsets, range(0, len(u), CHUNK_ENTRIES)).tolist()
    run_all(run, list(pairwise(sorted({0, *cuts, len(lists)}))), torch.get_num_threads())
    return losses, slopes


def on_device(utilities: Tensor, lists: Lists, fill: Fill) -> tuple[Tensor, Tensor]:
    """Sort the lists, and apply a kernel to those of like lengths. A key of NaN gives NaN."""
    dtype = precision(utilities)
    losses = utilities.new_zeros(len(lists), dtype=dtype)
    slopes = torch.empty_like(utilities, dtype=dtype)
    if len(utilities):
        if lists.keys is not None and lists.keys.is_floating_point():
            utilities = utilities.masked_fill(lists.keys.isnan(), math.nan)
        lists = lists.in_order()
        for rows, width in lists.by_length():
            fill(utilities, lists, rows, max(1, width), losses, slopes)
    return losses, slopes


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().numpy()


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


def _fused(
    utilities: Tensor, lists: Lists, rows: Tensor | None, width: int, losses: Tensor, slopes: Tensor
) -> None:
    from dyadcore.torch import fused

    fill = fused.fill if width <= fused.LONGEST else scans.fill
    fill(utilities, lists, rows, width, losses, slopes)
