"""The loss as an operator that PyTorch's autograd and compiler know."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from dyadcore.torch.lists import Lists
from dyadcore.torch.loss import UnorderedError, list_losses, precision


@torch.library.custom_op("dyad::pl_losses", mutates_args=())
def pl_losses(
    utilities: Tensor,
    keys: Tensor | None,
    mask: Tensor | None,
    offsets: Tensor | None,
    position_weights: Tensor | None,
    descending: bool,
    top_k: int,
    efron: bool,
) -> tuple[Tensor, Tensor]:
    """Return each ranking's NLL, and each utility's derivative of its own ranking's."""
    width = None
    if offsets is None:
        n, width = utilities.shape
        offsets = torch.arange(n + 1, device=utilities.device) * width
    else:
        _check_offsets(offsets, len(utilities))
    lists = Lists(
        offsets.contiguous(),
        width,
        _flat(keys),
        descending,
        _flat(mask),
        cumulative=None if position_weights is None else pad(position_weights.cumsum(0), (1, 0)),
        top_k=top_k,
        efron=efron,
    )
    try:
        losses, slopes = list_losses(_flat(utilities), lists)
    except UnorderedError as error:
        row = int(torch.searchsorted(offsets, error.args[0], right=True)) - 1
        raise ValueError(
            f"ranking {row} has the {'grade' if descending else 'rank'} NaN in column "
            f"{error.args[0] - int(offsets[row])}; leave that item out with mask=, or give it the "
            "worst value if it lost to all others"
        ) from None
    return losses, slopes.view(utilities.shape)


@torch.library.custom_op("dyad::checked_weights", mutates_args=())
def checked_weights(weights: Tensor, name: str) -> Tensor:
    """Return 1 if all weights are finite and not negative. Else raise or, on a device, give NaN."""
    is_fine = weights.isfinite() & (weights >= 0)
    if weights.device.type == "cpu" and not is_fine.all():
        place = int(is_fine.byte().argmin())
        raise ValueError(
            f"{name}[{place}] is {weights[place].item()}; it must be finite and not negative"
        )
    return weights.new_ones(()).where(is_fine.all(), torch.nan)


def _flat(tensor: Any) -> Any:
    return None if tensor is None else tensor.contiguous().view(-1)


def _check_offsets(offsets: Tensor, n_entries: int) -> None:
    falls = offsets.diff() < 0
    first, last, has_fall = torch.stack([offsets[0], offsets[-1], falls.any()]).tolist()
    if (first, last) != (0, n_entries):
        raise ValueError(
            f"offsets must run from 0 to the number of utilities, {n_entries}, but run from "
            f"{first} to {last}; ranking i is utilities[offsets[i]:offsets[i + 1]]"
        )
    if has_fall:
        raise ValueError(f"offsets fall at ranking {int(falls.byte().argmax())}; they must not")


@checked_weights.register_fake
def _one_number(weights: Tensor, name: str) -> Tensor:
    return weights.new_empty(())


@pl_losses.register_fake
def _shapes(
    utilities: Tensor, keys: Tensor | None, mask: Tensor | None, offsets: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    n = utilities.shape[0] if offsets is None else offsets.shape[0] - 1
    dtype = precision(utilities)
    return utilities.new_empty(n, dtype=dtype), utilities.new_empty(utilities.shape, dtype=dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], inputs[3])


def _backward(ctx: Any, of_losses: Tensor | None, of_slopes: Tensor | None) -> tuple[Any, ...]:
    if of_slopes is not None:
        raise NotImplementedError("dyad.torch.pl_loss has a gradient, but no second derivative")
    slopes, offsets = ctx.saved_tensors
    gradient = None
    if of_losses is not None and offsets is None:
        gradient = slopes * of_losses[:, None]
    elif of_losses is not None:
        gradient = slopes * of_losses.repeat_interleave(offsets.diff(), output_size=slopes.shape[0])
    return gradient, *[None] * 7


pl_losses.register_autograd(_backward, setup_context=_remember)
