"""Metrics of how soon the relevant items come."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from dyad._utils.frames import as_pandas
from dyad._utils.typing import Flags, Floats
from dyad.metrics.averages import ratio, summarised
from dyad.metrics.reading import read_cutoff, read_prediction, refuse_entries, without_calibration
from dyad.rankings import Rankings
from dyad.rankings.algebra import (
    best_first,
    entry_ranks,
    group_sizes,
    n_below,
)
from dyad.rankings.grades import warn_about_matrix
from dyad.rankings.tables import count_axes, read_numbers, with_ids
from dyadcore.arrays import RankingArrays, offsets_from


def ndcg(
    y_true: Any,
    y_pred: Any = None,
    *,
    k: int | None = None,
    utilities: Any = None,
    gain: str = "linear",
    sample_weight: Any = None,
    average: bool = True,
) -> Any:
    """Return the normalised discounted cumulative gain of the k best predicted items.

    An item's relevance is its score, if the rankings came from scores of which higher is better,
    and otherwise the number of items that it beats. Predicted ties share their positions evenly.

    Parameters
    ----------
    y_true, y_pred, utilities, sample_weight, average
        As in `kendall_tau`.
    k : int, optional
        The number of positions that count; by default, all.
    gain : {"linear", "exponential"}
        An item's gain is its relevance, or ``2 ** relevance - 1``.

    Returns
    -------
    float or (n,) array
        From 0 to 1, which the true order reaches.

    References
    ----------
    Järvelin and Kekäläinen (2002). Cumulated gain-based evaluation of IR techniques. ACM
    Transactions on Information Systems 20.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.metrics import ndcg
    >>> grades = Rankings.from_scores([[4, 2, 0]])
    >>> ndcg(grades, utilities=[[0.3, 0.9, 0.1]], k=1)
    0.5
    """
    if gain not in ("linear", "exponential"):
        raise ValueError(f"gain must be 'linear' or 'exponential', not {gain!r}")
    matrix = _refuse_indicators(y_true)
    data, u = read_prediction(y_true, y_pred, utilities, sample_weight)
    if matrix is not None and len(matrix) == 1:  # elsewhere, one row is too little to doubt
        warn_about_matrix(matrix, "y_true", declared=False, boolean=False)
    truth = data._arrays.chunk()
    if truth.scores is None or data._lower_is_better:
        gains = n_below(truth).astype(np.float64)
    else:
        gains = np.where(np.isnan(truth.scores), 0, truth.scores)
        refuse_entries(
            data, ~(np.isfinite(gains) & (gains >= 0)), "NDCG needs finite scores of 0 or more"
        )
    if gain == "exponential":
        top = truth.spread(truth.reduce(np.maximum, gains))  # cancels in the ratio
        gains = np.exp2(gains - top) - np.exp2(-top)
    positions = truth.positions()
    discount = (positions < read_cutoff(k)) / np.log2(positions + 2)
    found, ideal = _collected(truth, gains, u, discount), truth.reduce(np.add, gains * discount)
    return summarised(ratio(found, ideal), truth, average)


def precision(
    y_true: Any,
    y_pred: Any = None,
    *,
    k: int = 10,
    utilities: Any = None,
    sample_weight: Any = None,
    average: bool = True,
) -> Any:
    """Return the share of relevant items among the k best predicted ones, or all if fewer.

    An item is relevant if its score is positive, where higher scores are better; if it beats the
    calibration label, where there is one; and otherwise if it beats any item. Predicted ties
    share their positions evenly.

    Parameters
    ----------
    y_true, y_pred, utilities, sample_weight, average
        As in `kendall_tau`.
    k : int
        The number of positions that count.

    Returns
    -------
    float or (n,) array
        From 0 to 1.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.metrics import precision
    >>> relevant = Rankings.from_scores([[1, 0, 1, 0]])
    >>> precision(relevant, utilities=[[0.9, 0.8, 0.3, 0.1]], k=2)
    0.5
    """
    truth, relevant, u = _read_relevance(y_true, y_pred, utilities, sample_weight)
    inside = (truth.positions() < read_cutoff(k)) * 1.0
    found = _collected(truth, relevant * 1.0, u, inside)
    return summarised(ratio(found, truth.reduce(np.add, inside)), truth, average)


def mean_average_precision(
    y_true: Any,
    y_pred: Any = None,
    *,
    utilities: Any = None,
    sample_weight: Any = None,
    average: bool = True,
) -> Any:
    """Return the mean, over the relevant items, of the precision at each one's position.

    Relevance is as in `precision`. Predicted ties all take their last position, as in
    scikit-learn's ``average_precision_score``.

    Parameters
    ----------
    y_true, y_pred, utilities, sample_weight, average
        As in `kendall_tau`.

    Returns
    -------
    float or (n,) array
        From 0 to 1, which is reached if the relevant items come first.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.metrics import mean_average_precision
    >>> relevant = Rankings.from_scores([[1, 0, 1, 0]])
    >>> mean_average_precision(relevant, utilities=[[0.9, 0.8, 0.1, 0.3]])  # of 1/1 and 2/4
    0.75
    """
    truth, relevant, u = _read_relevance(y_true, y_pred, utilities, sample_weight)
    return summarised(average_precision(truth, relevant, u), truth, average)


def _read_relevance(y_true: Any, *prediction: Any) -> tuple[RankingArrays, Flags, Floats]:
    _refuse_indicators(y_true)
    data, u = read_prediction(y_true, *prediction)
    if data._calibrated:
        data, u = without_calibration(data), u[data._arrays.items < data._arrays.n_items - 1]
    truth = data._arrays.chunk()
    if truth.scores is not None and not data._lower_is_better:
        return truth, truth.scores > 0, u
    return truth, n_below(truth) > 0, u


def _refuse_indicators(y_true: Any) -> Floats | None:
    """Refuse a bare matrix of 0 and 1, and return any other bare matrix."""
    y_true = as_pandas(y_true)
    if isinstance(y_true, Rankings) or issparse(y_true) or count_axes(y_true) != 2:
        return None
    matrix = read_numbers(with_ids(y_true), "y_true").values
    if np.isin(matrix, (0, 1)).all():
        raise ValueError(
            "y_true holds only 0 and 1, but a bare matrix is read as ranks, in which 0 is best; "
            "for relevance pass Rankings.from_scores(y_true)"
        )
    return matrix


def average_precision(arrays: RankingArrays, relevant: Flags, u: Floats) -> Floats:
    """Return each ranking's average precision, given its entries' utilities."""
    predicted, order = best_first(arrays, u)
    relevant, starts = relevant[order], arrays.spread(arrays.offsets[:-1])
    last_rank, hits = entry_ranks(predicted) + group_sizes(predicted) - 1, offsets_from(relevant)
    precisions = (hits[starts + last_rank] - hits[starts]) / last_rank
    return ratio(arrays.reduce(np.add, precisions * relevant), arrays.reduce(np.add, relevant))


def _collected(truth: RankingArrays, gains: Floats, u: Floats, discount: Floats) -> Floats:
    """Return Σ gain · the discount of its predicted position, averaged over ties."""
    predicted, order = best_first(truth, u)
    group = truth.spread(truth.offsets[:-1]) + entry_ranks(predicted) - 1
    shared = np.bincount(group, discount, len(u))[group] / group_sizes(predicted)
    return truth.reduce(np.add, gains[order] * shared)
