"""Breaking rankings into the pairs that they order."""

import numpy as np
from scipy import sparse

from dyad._utils.memory import require_memory
from dyad._utils.typing import Ints
from dyad.rankings.algebra import n_below
from dyadcore.arrays import RankingArrays, offsets_from


def preferences(arrays: RankingArrays, bytes_each: int) -> tuple[Ints, Ints, Ints]:
    """Return the ranking, the winner and the loser of every pair that a chunk orders."""
    beaten = n_below(arrays)
    count = int(beaten.sum())
    require_memory(
        float(bytes_each) * count, f"breaking the rankings into {count:,} pairs", "use LinPL"
    )
    winner = np.repeat(np.arange(len(beaten)), beaten)
    ranking = arrays.cells()[0][winner]
    # An entry beats the last entries of its ranking.
    loser = arrays.offsets[ranking + 1] - (offsets_from(beaten)[winner + 1] - np.arange(count))
    return ranking, arrays.items[winner], arrays.items[loser]


def as_pairs(
    arrays: RankingArrays, mixtures: sparse.csr_array
) -> tuple[RankingArrays, sparse.csr_array]:
    """Turn rows of weights on a chunk's rankings into weights on their distinct pairs.

    A ranking of m items has m − 1 stages, so each of its pairs weighs 2 / m.
    """
    used = np.unique(mixtures.indices)
    rankings = arrays.take(used)
    ranking, winner, loser = preferences(rankings, 80)
    codes, pair = np.unique(winner * np.int64(arrays.n_items) + loser, return_inverse=True)
    shares = (2 / rankings.lengths[ranking], (ranking, pair))
    items = np.column_stack(np.divmod(codes, arrays.n_items)).astype(np.int32).ravel()
    weights = mixtures[:, used] @ sparse.csr_array(shares, shape=(len(used), len(codes)))
    weights.sort_indices()
    return RankingArrays(2 * np.arange(len(codes) + 1), items, arrays.n_items), weights
