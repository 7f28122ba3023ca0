"""The moments of a design's features under the Hessian's diagonal, measured on its device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyadcore.arrays import Floats
from dyadcore.torch.design import DeviceDesign
from dyadcore.torch.device import download
from dyadcore.torch.pieces import Piece
from dyadcore.torch.tables import Dense, Labels, Table, count_to


def curvature_sums(
    design: DeviceDesign, w: Floats, floors: Floats, widest: int, full_labels: bool
) -> list[Any]:
    """Return the Hessian's trace in the utilities at w, and the moments of its three factors.

    An entry's curvature is at least its ranking's floor. A table of more than `widest` columns gets
    only a diagonal, and so do labels without `full_labels`.
    """
    device, varying, n_items = design.device, design.arrays.varying, design.arrays.n_items
    items = None if isinstance(design.table, Labels) else design.table.double()
    if items is None and full_labels:
        items = Dense(torch.eye(n_items, dtype=torch.float64, device=device.where))
    at = design.prepare(w)

    def square(width: int) -> Tensor:
        return device.zeros(width, width) if width <= widest else device.zeros(width)

    r, c, d = design.shape[0] - 1, design.shape[1], design.n_features
    trace, first, second = device.zeros(1), device.zeros(r), square(r)
    h_by_item, k_by_item, item_means = device.zeros(n_items), device.zeros(n_items), square(c)
    dyads, dyad_means = square(d), square(d)
    for piece in design.pieces():
        x, z = design.tables_of(piece)
        h = piece.hessian_diagonal(design.scores(piece, x, z, at), design.fused_rule)
        h = h.maximum(device.upload(floors[slice(*piece.span)])[piece.ranking])
        mass = piece.by_ranking(h)
        # A ranking's Hessian is close to diag(k) − k kᵀ / Σk, with k ∝ h and the same trace.
        spread = mass**2 - piece.by_ranking(h**2)
        k = h * torch.where(spread > 0, mass**2 / spread, 0)[piece.ranking]

        x, by_row = x.double(), h if varying else mass
        trace += mass.sum()
        first += x.transposed_times(by_row[:, None])[:, 0]
        second += x.gram(by_row, widest)
        h_by_item += piece.by_item.totals(h)
        if items is not None and not varying:
            k_by_item += piece.by_item.totals(k)
            item_means += _between(piece, items, piece.items, k, widest)
        if z is not None:
            z = z.double()
            dyads += z.gram(k, widest)
            dyad_means += _between(piece, z, count_to(len(k), k), k, widest)

    sums = [trace, first, second, h_by_item[: design.n_effects]]
    if items is None:
        sums += [h_by_item, device.zeros()]
    else:
        sums += _within(items.gram(h_by_item if varying else k_by_item, widest), item_means)
    sums += _within(dyads, dyad_means) if d else []
    flat = download(torch.cat([part.reshape(-1) for part in sums]))
    parts = np.split(flat, np.cumsum([part.numel() for part in sums])[:-1])
    return [flat[0], *(a.reshape(b.shape) for a, b in zip(parts[1:], sums[1:], strict=True))]


def _between(piece: Piece, table: Table, rows: Tensor, k: Tensor, widest: int) -> Tensor:
    """Return the second moment of each ranking's mean row."""
    mass = piece.by_ranking(k)
    return table.combined(rows, piece.offsets, k).gram(torch.where(mass > 0, 1 / mass, 0), widest)


def _within(moment: Tensor, between: Tensor) -> list[Tensor]:
    """Return the rows' second moment about their ranking's mean, and each column's plain one."""
    return [moment - between, moment if moment.ndim == 1 else moment.diagonal()]
