"""Recall and NDCG of a model's picks from a whole catalogue."""

from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import warn
from dyad._utils.typing import Floats
from dyad.metrics.averages import ratio
from dyad.metrics.reading import read_cutoff
from dyad.rankings import Rankings
from dyad.rankings.seen import as_matrix, item_ids, seen_items, user_ids
from dyadcore.parallel import slices

_USERS, _PICKS = 1 << 14, 1 << 22  # the most that a model is asked for at a time


def top_k_scores(
    model: Any, test: Rankings, *, k: Any = 10, exclude: Any = None, average: bool = True
) -> Any:
    """Return the recall and the NDCG of each user's k best items in the whole catalogue.

    Recall is the share of a user's test positives that are among them. NDCG gives a positive at
    position p the gain 1 / log₂(p + 1), and divides by the most that k items could gain. Of equal
    utilities, the first item is taken. Memory does not grow with users × items.

    Parameters
    ----------
    model : fitted ranker
        Or a fitted search over one.
    test : Rankings
        The held-out interactions. They bring the users and the catalogue.
    k : int or list of ints
        The lengths of the recommended lists.
    exclude : Rankings, optional
        What the users have seen, usually the training interactions, which are joined by the ids of
        users and items. It is neither recommended nor counted among the positives.
    average : bool
        By default the result is the weighted mean over the users who have a test positive.

    Returns
    -------
    Series or data frame
        With the labels "recall@10", "ndcg@10" and so on. Without `average`, a row for each user,
        and NaN for those who have no test positive.

    References
    ----------
    Järvelin and Kekäläinen (2002). Cumulated gain-based evaluation of IR techniques. ACM
    Transactions on Information Systems 20.

    Krichene and Rendle (2020). On sampled metrics for item recommendation. KDD.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.baselines import Popularity
    >>> from dyad.metrics import top_k_scores
    >>> train = Rankings.from_interactions([[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]])
    >>> test = Rankings.from_interactions([[0, 1, 0, 1], [0, 0, 0, 1], [0, 0, 0, 0]])
    >>> top_k_scores(Popularity().fit(train), test, k=1, exclude=train).to_dict()
    {'recall@1': 0.25, 'ndcg@1': 0.5}
    """
    cutoffs = list(dict.fromkeys(np.ravel(np.array(k, object)))) or [k]
    if None in cutoffs:
        raise ValueError("k must be a whole number of 1 or more, not None")
    deepest, model = max(map(read_cutoff, cutoffs)), getattr(model, "best_estimator_", model)
    if not hasattr(model, "top_k") or not hasattr(model, "_read"):
        raise TypeError(f"{type(model).__name__} is no ranker of this package")
    test = _read_interactions(test, "test")
    arrays, seen = test._arrays, None
    if exclude is not None:
        seen = seen_items(_read_interactions(exclude, "exclude"), user_ids(test), item_ids(test))
    depth, users = int(min(deepest, arrays.n_items)), np.flatnonzero(arrays.lengths)
    labels = [f"{name}@{cutoff}" for cutoff in cutoffs for name in ("recall", "ndcg")]
    table, n_positives = np.full((len(test), len(labels)), np.nan), 0
    for block in slices(len(users), max(1, min(_USERS, _PICKS // max(1, depth)))):
        part, banned = test._take(users[block]), None if seen is None else seen[users[block]]
        positives = as_matrix(part._arrays) if banned is None else as_matrix(part._arrays) > banned
        best = model.top_k(part, depth, exclude=banned)[0]
        table[users[block]] = _recall_and_ndcg(best, positives, cutoffs)
        n_positives += positives.nnz
    weights = ~np.isnan(table[:, 0]) * (1.0 if arrays.weights is None else arrays.weights)
    if not weights.any():
        raise ValueError("no user has a test positive that is not excluded")
    if n_seen := len(arrays.items) - n_positives:
        warn(f"{n_seen:,} of the test's positives are excluded, and do not count", UserWarning)
    if not average:
        return pd.DataFrame(table, test.names, labels)
    return pd.Series(weights @ np.nan_to_num(table) / weights.sum(), labels)


def _read_interactions(given: Any, what: str) -> Rankings:
    if not isinstance(given, Rankings):
        raise TypeError(f"{what} must be Rankings, as Rankings.from_interactions makes them")
    if not given._arrays.open_tail:
        raise ValueError(
            f"{what} must list each user's positives above all other items; build it with "
            "Rankings.from_interactions, and hold out 'interactions', 'time' or 'cold_items'"
        )
    return given._checked()


def _recall_and_ndcg(best: Any, positives: Any, cutoffs: list[int]) -> Floats:
    """Return both for each cutoff, given each user's best items; NaN without a positive."""
    n, depth = best.shape
    found = positives[np.repeat(np.arange(n), depth), np.maximum(best, 0).ravel()]
    hits, counts = np.reshape(found, best.shape) & (best >= 0), np.diff(positives.indptr)
    discount = 1 / np.log2(np.arange(depth) + 2)
    ideal, columns = np.append(0, discount.cumsum()), []
    for k in (min(cutoff, depth) for cutoff in cutoffs):
        columns.append(ratio(hits[:, :k].sum(axis=1), 1.0 * counts))
        columns.append(ratio(hits[:, :k] @ discount[:k], ideal[np.minimum(counts, k)]))
    return np.where(counts[:, None] > 0, np.column_stack(columns), np.nan)
