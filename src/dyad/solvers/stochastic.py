"""What stepwise training shares: drawing and holding out rankings, and noticing divergence."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dyad._utils.typing import Floats, Ints
from dyad.rankings.algebra import effective_weights, item_weights
from dyadcore.arrays import RankingArrays

_BLOW_UP = 10.0  # times the loss of a model that knows nothing
_FEWEST_TO_VALIDATE = 10


def visits(
    parts: Any, n_draws: int, weight: float, rng: np.random.RandomState
) -> Iterator[tuple[Any, Ints]]:
    """Yield an epoch: the parts in random order, each with its share of the rankings to draw."""
    for number in rng.permutation(len(parts)) if len(parts) > 1 else [0]:
        weights = effective_weights((part := parts[number]).arrays)
        if n := int(np.ceil(n_draws * weights.sum() / weight - 1e-6)):
            yield part, _draw_rankings(weights, n, rng)


def _draw_rankings(weights: Floats, n: int, rng: np.random.RandomState) -> Ints:
    """Draw an epoch's rankings in proportion to their weights; equal ones give a permutation.

    Steps of one size are safer than steps scaled by a weight, which may be huge.
    """
    edges = np.cumsum(weights)
    marks = (np.arange(n) + rng.uniform(0.01, 0.99)) * (edges[-1] / n)
    return rng.permutation(np.searchsorted(edges, marks))


def hold_out(arrays: RankingArrays, share: float, labels: bool, rng: np.random.RandomState) -> Ints:
    """Draw validation rankings, but leave each label some training."""
    rows = np.flatnonzero(weights := effective_weights(arrays))
    if not share or len(rows) < _FEWEST_TO_VALIDATE:
        return rows[:0]
    held = rng.permutation(rows)[: int(np.clip(round(share * len(rows)), 1, len(rows) - 1))]
    if not labels:
        return held
    weights[held] = 0
    untrained, own = item_weights(replace(arrays, weights=weights)) == 0, arrays.take(held)
    return held[~own.reduce(np.logical_or, untrained[own.items])]


def has_blown_up(nll: float, nll_of_chance: float, n_rankings: int) -> bool:
    """Return whether a loss is beyond any sound model's; a few rankings can surprise one."""
    return not nll <= _BLOW_UP * nll_of_chance * (1 + 100 / n_rankings)


def diverged(
    step: int, rate: float, remedy: str = "lower it, or pass learning_rate='auto'"
) -> ValueError:
    """Return the error for a rate that is too high."""
    return ValueError(f"training diverged by step {step} with learning_rate={rate:g}; {remedy}")
