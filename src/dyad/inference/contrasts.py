"""From θ to coefficients that can be reported: the user's units, and a reference held at 0."""

from dataclasses import dataclass, replace

import numpy as np

from dyad._utils.typing import Flags, Floats
from dyad.models.linear.scaling import Scaling

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Contrasts:
    """`matrix` maps θ to the coefficients that give the same utility gaps with `held` ones at 0."""

    matrix: Floats
    held: Flags
    # For each held coefficient, the others whose columns add up to its own.
    partners: dict[int, list[int]]


def contrasts(scaling: Scaling, flat: Floats, preferred: Flags) -> Contrasts:
    """Hold one coefficient at 0 for each flat direction: a `preferred` one, or else the last.

    The intercepts count as the first coefficients, as in R.
    """
    size, width = len(flat), len(scaling.item_gain)
    gain, item_gain, dyad_gain = (
        np.where(own > 0, own, 1) for own in (scaling.gain, scaling.item_gain, scaling.dyad_gain)
    )
    whole = replace(scaling, gain=gain, item_gain=item_gain, dyad_gain=dyad_gain, intercept=1.0)
    matrix = np.array([whole.weights(unit) for unit in np.eye(size)]).T
    # Judge dependence with all columns at one size.
    units = np.linalg.norm(matrix, axis=1) if flat.size else np.ones(size)
    basis = np.linalg.qr(matrix @ flat / units[:, None])[0]

    intercepts = np.zeros(size, bool)
    intercepts[len(gain) * width : (len(gain) + 1) * width] = True
    if not scaling.intercept:
        preferred = preferred | intercepts
    held, rest = np.zeros(size, bool), basis.copy()
    for j in np.lexsort([-np.arange(size), intercepts, ~preferred]):
        if (length := np.linalg.norm(rest[j])) > _ROUNDING:
            held[j], direction = True, rest[j] / length
            rest -= np.outer(rest @ direction, direction)
    shift = basis @ np.linalg.inv(basis[held])
    shift[np.abs(shift) < 1e-9] = 0
    matrix -= (shift * units[:, None] / units[held]) @ matrix[held]
    partners = {
        int(j): np.flatnonzero((np.abs(column) > _ROUNDING) & ~held).tolist()
        for j, column in zip(np.flatnonzero(held), shift.T, strict=True)
    }
    return Contrasts(matrix, held, partners)
