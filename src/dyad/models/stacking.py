"""The weights with which several models' utilities fit held-out rankings best."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from dyad._utils.typing import Floats
from dyad.likelihood.base import Likelihood
from dyad.rankings.algebra import total_weight
from dyadcore.arrays import RankingArrays

_NEGLIGIBLE = 0.01  # of the stack's spread of utilities
_PENALTY = 1.0  # a ridge towards the prior's weights, which keeps a perfect member's weight finite


def stack_weights(
    likelihood: Likelihood, arrays: RankingArrays, utilities: Floats, prior: Floats, n_threads: int
) -> Any:
    """Return the weights of the rows of `utilities`; one that hardly matters is 0."""
    weight = total_weight(arrays)
    penalty = _PENALTY / len(arrays)

    def objective(weights: Floats) -> tuple[Any, Floats]:
        nll, gradient = likelihood.loss(arrays, weights @ utilities, n_threads)
        gap = weights - prior
        value = nll / weight + penalty / 2 * gap @ gap
        return value, utilities @ gradient / weight + penalty * gap

    best = minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(prior))
    means = [arrays.reduce(np.add, row) / arrays.lengths for row in utilities]
    spreads = best.x * np.std(utilities - [arrays.spread(mean) for mean in means], axis=1)
    if not spreads.any():  # members that do worse than chance would leave every item tied
        return 1e-3 * prior
    return np.where(spreads > _NEGLIGIBLE * spreads.sum(), best.x, 0)
