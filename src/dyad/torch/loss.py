"""The Plackett-Luce loss on tensors."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyad.torch.operator import checked_weights, pl_losses
from dyadcore.torch.loss import precision

_EVERY_STAGE = 2**31 - 1


def pl_loss(
    utilities: Tensor,
    ranks: Any = None,
    *,
    grades: Any = None,
    mask: Any = None,
    offsets: Any = None,
    weights: Any = None,
    position_weights: Any = None,
    top_k: int | None = None,
    ties: str = "efron",
    reduction: str = "mean",
) -> Tensor:
    """Return the Plackett-Luce negative log-likelihood of rankings, which autograd can follow.

    Without ties it is ListMLE, Σₘ (log Σ_{l≥m} exp(uₗ) − uₘ). It is exact at any spread of
    utilities. A utility that is not finite makes its ranking's loss NaN, as loss scaling expects.

    Parameters
    ----------
    utilities : (batch, K) tensor, or (entries,) with `offsets`
        From bfloat16 to float64. Higher is better. A vector without `offsets` is one ranking.
    ranks : tensor like `utilities`, optional
        Each item's position: lower is better, equal is tied, and only the order matters.
        Without `ranks` or `grades`, each ranking is listed best first.
    grades : tensor like `utilities`, optional
        In place of `ranks`, relevance: higher is better.
    mask : tensor like `utilities`, optional
        True for an item and False for padding, whose utility and rank may be anything.
    offsets : (batch + 1,) integer tensor, optional
        Ranking i is ``utilities[offsets[i]:offsets[i + 1]]``.
    weights : (batch,) tensor, optional
        A weight of 2 counts a ranking twice.
    position_weights : (positions,) tensor, optional
        The weights of the first, second, ... stage; those beyond its length weigh 0. Tied items
        share the mean weight of their positions.
    top_k : int, optional
        Count only the first k stages, and the rest of a tie that starts among them. All items
        stay in the denominators.
    ties : {"efron", "breslow"}
        The worst tie group adds no stage under either rule.
    reduction : {"mean", "sum", "none"}
        "mean" divides by the number of rankings, or by the sum of their weights. "none" gives each
        ranking's loss times its weight.

    Returns
    -------
    tensor
        float64 if the utilities are, and float32 otherwise.

    References
    ----------
    Xia, Liu, Wang, Zhang and Li (2008). Listwise approach to learning to rank: theory and
    algorithm. ICML.

    Examples
    --------
    >>> import torch
    >>> from dyad.torch import pl_loss
    >>> pl_loss(torch.tensor([[30.0, 0.0, 1.0]]))
    tensor(1.3133)
    """
    _check_options(utilities, top_k, ties, reduction)
    if ranks is not None and grades is not None:
        raise ValueError("pass ranks (lower is better) or grades= (higher is better), not both")
    descending = grades is not None
    keys = _like(utilities, grades if descending else ranks, "grades" if descending else "ranks")
    mask = _like(utilities, mask, "mask")
    if mask is not None and mask.is_floating_point():
        raise TypeError(f"mask is of type {mask.dtype}; pass True for items and False for padding")
    if keys is not None and keys.dtype == torch.bool:
        if not descending:
            raise TypeError("ranks is boolean; pass it as grades= if True is better, or as mask=")
        keys = keys.long()
    mask = None if mask is None else mask.bool()

    if offsets is not None:
        offsets = _offsets(offsets, utilities)
    elif utilities.ndim == 1:
        utilities, keys, mask = [None if t is None else t[None] for t in (utilities, keys, mask)]  # type: ignore[assignment]
    elif utilities.ndim != 2:
        raise ValueError(
            f"utilities has shape {tuple(utilities.shape)}, but needs (batch, K), or (entries,) "
            "with offsets=; squeeze(-1) drops a network's last axis"
        )
    if position_weights is not None:
        position_weights = _weights(position_weights, "position_weights", utilities)
        if position_weights.requires_grad:
            raise ValueError("the loss has no gradient in position_weights; detach them")

    stages = _EVERY_STAGE if top_k is None else min(int(top_k), _EVERY_STAGE)
    losses, _ = pl_losses(
        utilities, keys, mask, offsets, position_weights, descending, stages, ties == "efron"
    )
    if weights is None:
        return _reduced(losses, max(1, losses.shape[0]), reduction)
    weights = _weights(weights, "weights", utilities)
    if weights.shape != losses.shape:
        raise ValueError(f"there are {len(weights)} weights for {len(losses)} rankings")
    total = weights.sum()
    return _reduced(losses * weights, total.where(total != 0, 1), reduction)


def _check_options(utilities: Any, top_k: Any, ties: Any, reduction: Any) -> None:
    if not isinstance(utilities, Tensor):
        raise TypeError(
            f"utilities must be a tensor, not {type(utilities).__name__}; dyad.pl_loss takes arrays"
        )
    if not utilities.is_floating_point():
        raise TypeError(f"utilities must be floating-point numbers, not of type {utilities.dtype}")
    if ties not in ("efron", "breslow"):
        raise ValueError(f"ties must be 'efron' or 'breslow', not {ties!r}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    is_count = isinstance(top_k, Integral) and not isinstance(top_k, bool)
    if top_k is not None and not (is_count and top_k >= 1):
        raise ValueError(f"top_k must be None or a positive integer, not {top_k!r}")


def _tensor(values: Any, name: str) -> Tensor:
    """Return real numbers as a tensor, without rounding Python's floats to float32."""
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.array(values, order="C"))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must be a tensor or an array of numbers ({error})") from None
    if values.is_complex():
        raise TypeError(f"{name} must be real numbers, not of type {values.dtype}")
    return values


def _like(utilities: Tensor, values: Any, name: str) -> Tensor | None:
    if values is None:
        return None
    tensor = _tensor(values, name)
    if tensor.shape != utilities.shape:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but utilities has {tuple(utilities.shape)}"
        )
    return tensor.detach().to(utilities.device)


def _offsets(values: Any, utilities: Tensor) -> Tensor:
    offsets = _tensor(values, "offsets")
    if utilities.ndim != 1:
        raise ValueError(f"offsets= needs flat utilities, not of shape {tuple(utilities.shape)}")
    if offsets.ndim != 1 or not offsets.shape[0] or offsets.is_floating_point():
        raise ValueError("offsets must be a vector of integers, one more than there are rankings")
    return offsets.to(utilities.device, torch.int64)


def _weights(values: Any, name: str, utilities: Tensor) -> Tensor:
    weights = _tensor(values, name).to(precision(utilities))
    if weights.ndim != 1:
        raise ValueError(f"{name} must be a vector, not of shape {tuple(weights.shape)}")
    return (weights * checked_weights(weights.detach(), name)).to(utilities.device)


def _reduced(losses: Tensor, count: Tensor | int, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() / count if reduction == "mean" else losses.sum()
