"""What users have interacted with, as a sparse matrix of other users by other items."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.messages import show_some, warn
from dyad.rankings.batch import ContextIds
from dyad.rankings.container import Rankings
from dyad.rankings.ids import match_ids
from dyadcore.arrays import RankingArrays


def user_ids(data: Rankings) -> pd.Index:
    """Return the id of each ranking's context, or its position if it has none."""
    ids = ContextIds.of(data)
    return pd.RangeIndex(len(data)) if ids is None else pd.Index(ids.to_array())


def item_ids(data: Rankings) -> pd.Index:
    """Return the items' names, or their indices if they have none."""
    return pd.RangeIndex(data.n_items) if data.item_names is None else data.item_names


def as_matrix(arrays: RankingArrays) -> Any:
    """Return a boolean CSR matrix of the stored entries, which shares no memory with them."""
    cells = np.ones(len(arrays.items), bool), arrays.items, arrays.offsets
    return sparse.csr_array(cells, shape=(len(arrays), arrays.n_items), copy=True)


def seen_items(history: Rankings, users: pd.Index, items: pd.Index) -> Any:
    """Return a boolean CSR matrix of the stored entries of `history`, joined by ids."""
    arrays, (codes, known) = history._arrays, pd.factorize(user_ids(history))
    rows, columns = match_ids(known, users), match_ids(item_ids(history), items)
    if len(rows) and (rows < 0).all():
        warn(
            f"none of the users {show_some(users, 3)} is among those whose items are to be left "
            f"out: {show_some(known, 3)}",
            UserWarning,
        )
    by_user = _selector(rows, len(known)) @ _selector(codes, len(known)).T
    return sparse.csr_array(by_user @ as_matrix(arrays) @ _selector(columns, arrays.n_items).T)


def _selector(positions: Any, n: int) -> Any:
    """Return the matrix whose rows mark these positions among n; −1 marks none."""
    rows = np.flatnonzero(positions >= 0)
    cells = np.ones(len(rows), bool), (rows, positions[rows])
    return sparse.csr_array(cells, shape=(len(positions), n))
