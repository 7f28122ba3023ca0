"""Breaking rankings into the pairs that they order."""

import numpy as np
from scipy import sparse

from dyadcore.lists import Ints, Lists, offsets_from
from dyadcore.memory import require_memory


def preferences(lists: Lists, bytes_each: int) -> tuple[Ints, Ints, Ints]:
    """Return the ranking, the winner and the loser of every pair that a chunk orders."""
    beaten = lists.n_below()
    count = int(beaten.sum())
    require_memory(
        float(bytes_each) * count, f"breaking the rankings into {count:,} pairs", "use LinPL"
    )
    winner = np.repeat(np.arange(len(beaten)), beaten)
    ranking = lists.cells()[0][winner]
    # An entry beats the last entries of its ranking.
    loser = lists.offsets[ranking + 1] - (offsets_from(beaten)[winner + 1] - np.arange(count))
    return ranking, lists.items[winner], lists.items[loser]


def as_pairs(lists: Lists, mixtures: sparse.csr_array) -> tuple[Lists, sparse.csr_array]:
    """Turn rows of weights on a chunk's rankings into weights on their distinct pairs.

    A ranking of m items has m − 1 stages, so each of its pairs weighs 2 / m.
    """
    used = np.unique(mixtures.indices)
    own = lists.take(used)
    ranking, winner, loser = preferences(own, 80)
    codes, pair = np.unique(winner * np.int64(lists.n_items) + loser, return_inverse=True)
    shares = (2 / own.lengths[ranking], (ranking, pair))
    items = np.column_stack(np.divmod(codes, lists.n_items)).astype(np.int32).ravel()
    weights = mixtures[:, used] @ sparse.csr_array(shares, shape=(len(used), len(codes)))
    weights.sort_indices()
    return Lists(2 * np.arange(len(codes) + 1), items, lists.n_items), weights
