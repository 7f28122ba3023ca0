"""Scores as costs: what picking an item loses, and the weights and ties that follow from it."""

from dataclasses import replace
from numbers import Real

import numpy as np

from dyad._utils.messages import Message, Option
from dyad._utils.typing import Floats, Ints
from dyad.rankings.charging import par10
from dyadcore.arrays import DRAWN, RankingArrays


def entry_costs(chunk: RankingArrays, lower_is_better: bool) -> Floats:
    """Return the scores such that lower is better; a blank costs as much as its ranking's worst."""
    assert chunk.scores is not None
    costs = chunk.scores if lower_is_better else -chunk.scores
    return np.where(np.isnan(costs), chunk.spread(chunk.reduce(np.fmax, costs)), costs)


def entry_regrets(chunk: RankingArrays, costs: Floats) -> Floats:
    """Return how much more each entry costs than the best of its ranking."""
    return np.nan_to_num(costs - chunk.spread(chunk.reduce(np.minimum, costs)))


def cost_matrix(arrays: RankingArrays, lower_is_better: bool) -> Floats:
    """Return `entry_costs` as an (n, K) matrix, with NaN for an item that is not listed."""
    chunk = arrays.chunk()
    costs = np.full((len(chunk), chunk.n_items), np.nan)
    costs[chunk.cells()] = entry_costs(chunk, lower_is_better)
    return costs


def par10_matrix(arrays: RankingArrays, cutoff: float) -> Floats:
    """Return (n, K) runtimes in which a run that is late, blank or absent costs ten cutoffs."""
    chunk = arrays.chunk()
    assert chunk.scores is not None
    return par10(cost_matrix(replace(chunk, scores=par10(chunk.scores, cutoff)), True), cutoff)


def weighted_by_regret(
    arrays: RankingArrays, lower_is_better: bool, tolerance: float
) -> RankingArrays:
    """Return the arrays of `Rankings.weighted_by_regret`."""
    if not isinstance(tolerance, Real) or not 0 <= tolerance < np.inf:
        problem = f" must be a finite number of 0 or more, not {tolerance!r}"
        raise ValueError(Message(Option("tolerance"), problem))
    if arrays.scores is None:
        raise ValueError("weighting by regret needs scores, and these rankings have only an order")
    if (infinite := np.isinf(arrays.scores)).any():
        row = arrays.cells()[0][np.argmax(infinite)]
        raise ValueError(
            f"ranking {row} has an infinite score, and so no regret; write in what such a run "
            "costs, such as ten times the cutoff"
        )
    regrets = np.concatenate([_mean_regrets(c, lower_is_better) for _, c in arrays.chunks()])
    weights = np.ones(len(arrays)) if arrays.weights is None else arrays.weights
    if not (total := weights @ regrets) > 0:
        raise ValueError("no ranking has two different scores, so none has any regret")
    tied = _tied_within(arrays, tolerance) if tolerance else arrays.tied
    return replace(arrays, weights=weights * (regrets / total) * weights.sum(), tied=tied)


def _mean_regrets(chunk: RankingArrays, lower_is_better: bool) -> Floats:
    regrets = entry_regrets(chunk, entry_costs(chunk, lower_is_better))
    return chunk.reduce(np.add, regrets) / np.maximum(chunk.lengths, 1)


def _tied_within(arrays: RankingArrays, tolerance: float) -> Ints | None:
    """Tie each entry to the group before it, if it is near enough to that group's best."""
    scores = arrays.scores
    assert scores is not None
    tied = np.zeros(len(scores), np.uint8) if arrays.tied is None else arrays.tied.copy()
    leaders, entries, ends = arrays.offsets[:-1], arrays.offsets[:-1] + 1, arrays.offsets[1:]
    while (going := entries < ends).any():
        leaders, entries, ends = leaders[going], entries[going], ends[going]
        best = scores[leaders]
        # In floating point, 0.8 - 0.7 is a little more than 0.1.
        near = np.abs(scores[entries] - best) <= tolerance + 4 * np.spacing(
            np.abs(best) + tolerance
        )
        tied[entries[near & (tied[entries] == 0)]] = DRAWN
        leaders, entries = np.where(tied[entries], leaders, entries), entries + 1
    return tied if tied.any() else None
