"""What the stochastic solvers share: the order of the rankings, and noticing divergence."""

import numpy as np

from dyadcore.lists import Floats, Ints

_BLOW_UP = 10.0  # times the loss of a model that knows nothing


def draw_rankings(weights: Floats, rng: np.random.RandomState) -> Ints:
    """Draw an epoch's rankings in proportion to their weights; equal ones give a permutation.

    Steps of one size are safer than steps scaled by a weight, which may be huge.
    """
    n = np.count_nonzero(weights)
    edges = np.cumsum(weights)
    marks = (np.arange(n) + rng.uniform(0.01, 0.99)) * (edges[-1] / n)
    return rng.permutation(np.searchsorted(edges, marks))


def has_blown_up(nll: float, nll_of_chance: float, n_rankings: int) -> bool:
    """Return whether a loss is beyond any sound model's; a few rankings can surprise one."""
    return not nll <= _BLOW_UP * nll_of_chance * (1 + 100 / n_rankings)


def diverged(
    step: int, rate: float, remedy: str = "lower it, or pass learning_rate='auto'"
) -> ValueError:
    """Return the error for a rate that is too high."""
    return ValueError(f"training diverged by step {step} with learning_rate={rate:g}; {remedy}")
