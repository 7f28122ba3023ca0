"""The table of coefficients: in the user's units, and with references held at 0."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from dyad._utils.messages import IdentifiabilityWarning, show, show_some, warn
from dyad._utils.typing import Flags, Floats
from dyad.inference.fit import standard_errors

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Coefficients:
    """What a model reports: `matrix` maps θ to coefficients with these `names`."""

    names: pd.Index
    matrix: Floats
    # The coefficients to hold at 0 where that changes no utility gap, and their names for people.
    is_reference: Flags
    references: list[str]
    # As in R, intercepts count as the first coefficients, and so are the last to be held at 0.
    is_intercept: Flags


def contrasts(
    coefficients: Coefficients, null_space: Floats
) -> tuple[Floats, Flags, dict[int, list[int]]]:
    """Hold one coefficient at 0 for each null direction: a reference, or else the last.

    Return the map from θ to the coefficients that then give the same utility gaps, which are
    held, and for each of those the others whose columns add up to its column.
    """
    matrix, size = coefficients.matrix, len(null_space)
    # Judge dependence with all columns at one size.
    units = np.linalg.norm(matrix, axis=1) if null_space.size else np.ones(size)
    basis = np.linalg.qr(matrix @ null_space / units[:, None])[0]
    held, rest = np.zeros(size, bool), basis.copy()
    for j in np.lexsort([-np.arange(size), coefficients.is_intercept, ~coefficients.is_reference]):
        length = np.linalg.norm(rest[j])
        if length > _ROUNDING:
            held[j], direction = True, rest[j] / length
            rest -= np.outer(rest @ direction, direction)
    shift = basis @ np.linalg.inv(basis[held])
    shift[np.abs(shift) < 1e-9] = 0
    partners = {
        int(j): np.flatnonzero((np.abs(column) > _ROUNDING) & ~held).tolist()
        for j, column in zip(np.flatnonzero(held), shift.T, strict=True)
    }
    return matrix - (shift * units[:, None] / units[held]) @ matrix[held], held, partners


def coefficient_table(
    coefficients: Coefficients, theta: Floats, covariance: Floats, null_space: Floats, z_crit: float
) -> pd.DataFrame:
    """Return estimates, errors and intervals; warn of those that cannot be identified."""
    names, (matrix, held, partners) = coefficients.names, contrasts(coefficients, null_space)
    coef = np.where(held, np.nan, matrix @ theta)
    error = np.where(held, np.nan, standard_errors(matrix, covariance))
    with np.errstate(divide="ignore", invalid="ignore"):
        z = coef / error
    table = pd.DataFrame(
        {"coef": coef, "std_err": error, "z": z, "p_value": 2 * ndtr(-np.abs(z))}, names
    ).assign(low=coef - z_crit * error, high=coef + z_crit * error)

    aliased = np.flatnonzero(held & ~coefficients.is_reference)
    if len(aliased):
        causes = [
            f"{show(names[j])} follows from {show_some(names[partners[j]], 4)}"
            if partners[j]
            else f"{show(names[j])} never varies within a ranking"
            for j in aliased[:5]
        ]
        if len(aliased) > 5:
            causes.append("...")
        warn(
            f"{len(aliased)} coefficients cannot be identified, and are held at 0: "
            + "; ".join(causes),
            IdentifiabilityWarning,
        )
    table = table[~(held & coefficients.is_reference)]
    table.attrs = {"references": coefficients.references, "not_identified": list(names[aliased])}
    return table
