"""From a value for each ranking to their mean."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dyad._utils.typing import Floats
from dyad.rankings.algebra import (
    effective_weights,
)
from dyadcore.arrays import RankingArrays


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Divide, with 0 where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def total_weight(
    arrays: RankingArrays, weights_of: Callable[[RankingArrays], Floats] = effective_weights
) -> float:
    """Return the weight of the rankings that inform, and refuse 0."""
    if not (total := float(weights_of(arrays).sum())):
        raise ValueError(
            f"none of the {len(arrays)} rankings prefers one item to another, so there is nothing "
            "to score"
        )
    return total


def weighted_mean(values: Floats, arrays: RankingArrays) -> float:
    """Return the mean of a value for each ranking, over those that hold a preference."""
    weights = effective_weights(arrays)
    return float(np.where(weights > 0, values, 0) @ weights) / total_weight(arrays)


def summarised(values: Floats, arrays: RankingArrays, average: bool) -> Any:
    """Return their mean or, without `average`, the values with NaN for no preference."""
    if average:
        return weighted_mean(values, arrays)
    return np.where(effective_weights(replace(arrays, weights=None)) > 0, values, np.nan)
