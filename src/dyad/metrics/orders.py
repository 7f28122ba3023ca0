"""Metrics of the whole order, of the pick, and of the probabilities."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from dyad._utils.typing import Floats
from dyad.likelihood import likelihood_for
from dyad.likelihood.loss import pl_loss
from dyad.metrics.averages import ratio, summarised, total_weight
from dyad.metrics.reading import read_cutoff, read_prediction, refuse_entries
from dyad.rankings.algebra import (
    best_first,
    entry_ranks,
    group_sizes,
    mid_ranks,
)
from dyad.rankings.costs import entry_costs, entry_regrets
from dyadcore import drivers
from dyadcore.parallel import count_threads


def kendall_tau(
    y_true: Any,
    y_pred: Any = None,
    *,
    utilities: Any = None,
    sample_weight: Any = None,
    average: bool = True,
) -> Any:
    """Return the pairs in the right order less those in the wrong one, as a share of all pairs.

    The pairs are those that the truth orders, so a perfect prediction scores 1 even if the truth
    has ties. A predicted tie is neither right nor wrong. A ranking of M items costs O(M log M).

    Parameters
    ----------
    y_true : Rankings, (n, K) rank matrix, or (n,) labels
        It may be incomplete, top-k or tied. Only the items that a ranking lists are compared.
    y_pred : (n, K) array, optional
        Ranks, as `predict` returns them: lower is better. Pass either this or `utilities`.
    utilities : (n, K) or (entries,) array, optional
        As a model's `decision_function` or `utilities` returns them: higher is better.
    sample_weight : (n,) array, optional
        Multiplies the rankings' weights.
    average : bool
        By default the result is the weighted mean over the rankings that prefer something to
        something. With False it is one value for each ranking, and NaN for the others.

    Returns
    -------
    float or (n,) array
        From −1 for the reverse order to 1 for the true one.

    References
    ----------
    Kendall (1938). A new measure of rank correlation. Biometrika 30.

    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
    feature representations. Machine Learning 107. Equation 41.

    Examples
    --------
    >>> from dyad.metrics import kendall_tau
    >>> kendall_tau([[1, 2, 3], [1, 2, 3]], [[1, 2, 3], [2, 1, 3]], average=False).round(2)
    array([1.  , 0.33])
    """
    data, u = read_prediction(y_true, y_pred, utilities, sample_weight)
    return summarised(drivers.kendall(data._arrays, u, count_threads(None)), data._arrays, average)


def spearman(
    y_true: Any,
    y_pred: Any = None,
    *,
    utilities: Any = None,
    sample_weight: Any = None,
    average: bool = True,
) -> Any:
    """Return the correlation of true and predicted mid-ranks.

    Parameters
    ----------
    y_true, y_pred, utilities, sample_weight, average
        As in `kendall_tau`.

    Returns
    -------
    float or (n,) array
        From −1 to 1, and 0 if the prediction ties all items.

    References
    ----------
    Spearman (1904). The proof and measurement of association between two things. American Journal
    of Psychology 15.

    Examples
    --------
    >>> from dyad.metrics import spearman
    >>> spearman([[1, 2, 3]], [[2, 1, 3]])
    0.5
    """
    data, u = read_prediction(y_true, y_pred, utilities, sample_weight)
    truth = data._arrays.chunk()
    predicted, order = best_first(truth, u)
    middle = truth.spread(truth.lengths + 1) / 2
    a, b = mid_ranks(truth)[order] - middle, mid_ranks(predicted) - middle
    norm = np.sqrt(truth.reduce(np.add, a * a) * truth.reduce(np.add, b * b))
    return summarised(ratio(truth.reduce(np.add, a * b), norm), truth, average)


def regret(
    y_true: Any,
    y_pred: Any = None,
    *,
    k: int = 1,
    utilities: Any = None,
    sample_weight: Any = None,
    average: bool = True,
) -> Any:
    """Return how far the best of the k best predicted items falls short of the best of all.

    It is in the units of the scores, if the rankings came from scores, and in ranks otherwise.
    An unranked item counts as the worst scored one. Over predicted ties it is the expectation.

    Parameters
    ----------
    y_true, y_pred, utilities, sample_weight, average
        As in `kendall_tau`.
    k : int
        The number of items that may be tried.

    Returns
    -------
    float or (n,) array
        0 or more; lower is better.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.metrics import regret
    >>> seconds = Rankings.from_scores([[12.0, 3.5, 60.0]], lower_is_better=True)
    >>> regret(seconds, [[1, 2, 3]]), regret(seconds, [[1, 2, 3]], k=2)
    (8.5, 0.0)
    """
    data, u = read_prediction(y_true, y_pred, utilities, sample_weight)
    truth, cutoff = data._arrays.chunk(), read_cutoff(k)
    cost: Floats = entry_ranks(truth).astype(np.float64)
    if truth.scores is not None:
        refuse_entries(data, np.isinf(truth.scores), "regret needs finite scores")
        cost = entry_costs(truth, data._lower_is_better)
    cost = entry_regrets(truth, cost)

    predicted, order = best_first(truth, u)
    cost, before, size = cost[order], entry_ranks(predicted) - 1, group_sizes(predicted)
    drawn = np.clip(np.minimum(cutoff, len(u)) - before, 0, size)
    best_sure = truth.spread(truth.reduce(np.minimum, np.where(drawn == size, cost, np.inf)))
    # One tie group may straddle k. Its members are in their true order, and the j-th of n is the
    # best of d drawn with probability C(n − 1 − j, d − 1) / C(n, d).
    later = size - 1 - (truth.positions() - before)
    last = (drawn > 0) & (
        (before + size >= cutoff) | (before + size == truth.spread(truth.lengths))
    )
    last &= later >= drawn - 1
    chance = np.zeros(len(u))
    chance[last] = np.exp(
        _log_choose(later[last], drawn[last] - 1) - _log_choose(size[last], drawn[last])
    )
    return summarised(truth.reduce(np.add, chance * np.minimum(cost, best_sure)), truth, average)


def _log_choose(n: Any, k: Any) -> Floats:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def log_loss(
    y_true: Any,
    utilities: Any,
    *,
    ties: str = "efron",
    sample_weight: Any = None,
    tie_coef: Any = None,
) -> float:
    """Return the mean Plackett-Luce negative log-likelihood of a ranking.

    Parameters
    ----------
    y_true, utilities, sample_weight
        As in `kendall_tau`. Ranks cannot stand in for the utilities.
    ties, tie_coef
        As in `dyad.pl_loss`.

    Returns
    -------
    float
        In nats; lower is better.

    Examples
    --------
    >>> from dyad.metrics import log_loss
    >>> round(log_loss([[1, 2, 3]], [[0.0, 0.0, 0.0]]), 3)  # log 6: all orders are equally likely
    1.792
    """
    data, u = read_prediction(y_true, None, utilities, sample_weight)
    weight = total_weight(data._arrays, likelihood_for(ties).effective_weights)
    return pl_loss(u, data, ties=ties, tie_coef=tie_coef)[0] / weight
