"""How well predictions agree with observed rankings.

`top_k_scores` judges a model on interactions. The other metrics compare a prediction with the
truth, and share the arguments of `kendall_tau`. `scorer` turns one into a ``scoring=`` argument
for scikit-learn.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import gammaln
from sklearn.utils.metadata_routing import MetadataRequest

from dyad._utils.frames import as_pandas
from dyad._utils.memory import require_memory
from dyad._utils.messages import warn
from dyad._utils.typing import Flags, Floats
from dyad.likelihood import likelihood_for
from dyad.likelihood.loss import pl_loss
from dyad.rankings import Rankings
from dyad.rankings.algebra import (
    best_first,
    effective_weights,
    entry_ranks,
    group_sizes,
    keep_entries,
    mid_ranks,
    n_below,
)
from dyad.rankings.alignment import align_cells
from dyad.rankings.costs import entry_costs, entry_regrets
from dyad.rankings.grades import cannot_be_ranks, warn_about_matrix
from dyad.rankings.ids import locator
from dyad.rankings.seen import as_matrix, item_ids, seen_items, user_ids
from dyad.rankings.tables import count_axes, read_numbers, with_ids
from dyad.rankings.targets import read_target
from dyadcore import drivers
from dyadcore.arrays import RankingArrays, offsets_from
from dyadcore.parallel import count_threads, slices

__all__ = [
    "kendall_tau",
    "log_loss",
    "mean_average_precision",
    "ndcg",
    "precision",
    "regret",
    "scorer",
    "spearman",
    "top_k_scores",
]

_BYTES_PER_ENTRY = 16.0  # the least that a metric needs
_USERS, _PICKS = 1 << 14, 1 << 22  # the most that `top_k_scores` asks a model for at a time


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
    data, u = _read(y_true, y_pred, utilities, sample_weight)
    return _summary(drivers.kendall(data._arrays, u, count_threads(None)), data._arrays, average)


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
    data, u = _read(y_true, y_pred, utilities, sample_weight)
    truth = data._arrays.chunk()
    predicted, order = best_first(truth, u)
    middle = truth.spread(truth.lengths + 1) / 2
    a, b = mid_ranks(truth)[order] - middle, mid_ranks(predicted) - middle
    norm = np.sqrt(truth.reduce(np.add, a * a) * truth.reduce(np.add, b * b))
    return _summary(_ratio(truth.reduce(np.add, a * b), norm), truth, average)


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
    data, u = _read(y_true, y_pred, utilities, sample_weight)
    if matrix is not None and len(matrix) == 1:  # elsewhere, one row is too little to doubt
        warn_about_matrix(matrix, "y_true", declared=False, boolean=False)
    truth = data._arrays.chunk()
    if truth.scores is None or data._lower_is_better:
        gains = n_below(truth).astype(np.float64)
    else:
        gains = np.where(np.isnan(truth.scores), 0, truth.scores)
        _refuse(data, ~(np.isfinite(gains) & (gains >= 0)), "NDCG needs finite scores of 0 or more")
    if gain == "exponential":
        top = truth.spread(truth.reduce(np.maximum, gains))  # cancels in the ratio
        gains = np.exp2(gains - top) - np.exp2(-top)
    positions = truth.positions()
    discount = (positions < _cutoff(k)) / np.log2(positions + 2)
    found, ideal = _collected(truth, gains, u, discount), truth.reduce(np.add, gains * discount)
    return _summary(_ratio(found, ideal), truth, average)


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
    inside = (truth.positions() < _cutoff(k)) * 1.0
    found = _collected(truth, relevant * 1.0, u, inside)
    return _summary(_ratio(found, truth.reduce(np.add, inside)), truth, average)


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
    return _summary(average_precision(truth, relevant, u), truth, average)


def _read_relevance(y_true: Any, *prediction: Any) -> tuple[RankingArrays, Flags, Floats]:
    _refuse_indicators(y_true)
    data, u = _read(y_true, *prediction)
    if data._calibrated:
        data, u = _without_calibration(data), u[data._arrays.items < data._arrays.n_items - 1]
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


def _without_calibration(data: Rankings) -> Rankings:
    """Drop the calibration label, and keep what it said as scores of 1 and 0."""
    arrays = data._arrays
    real, ranks = arrays.items < arrays.n_items - 1, entry_ranks(arrays)
    relevant = ranks < arrays.spread(arrays.reduce(np.add, ranks * ~real))
    arrays = keep_entries(replace(arrays, scores=relevant * 1.0, n_items=arrays.n_items - 1), real)
    return data._replace(arrays=arrays, calibrated=False)


def average_precision(arrays: RankingArrays, relevant: Flags, u: Floats) -> Floats:
    """Return each ranking's average precision, given its entries' utilities."""
    predicted, order = best_first(arrays, u)
    relevant, starts = relevant[order], arrays.spread(arrays.offsets[:-1])
    last_rank, hits = entry_ranks(predicted) + group_sizes(predicted) - 1, offsets_from(relevant)
    precisions = (hits[starts + last_rank] - hits[starts]) / last_rank
    return _ratio(arrays.reduce(np.add, precisions * relevant), arrays.reduce(np.add, relevant))


def _collected(truth: RankingArrays, gains: Floats, u: Floats, discount: Floats) -> Floats:
    """Return Σ gain · the discount of its predicted position, averaged over ties."""
    predicted, order = best_first(truth, u)
    group = truth.spread(truth.offsets[:-1]) + entry_ranks(predicted) - 1
    shared = np.bincount(group, discount, len(u))[group] / group_sizes(predicted)
    return truth.reduce(np.add, gains[order] * shared)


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
    data, u = _read(y_true, y_pred, utilities, sample_weight)
    truth, cutoff = data._arrays.chunk(), _cutoff(k)
    cost: Floats = entry_ranks(truth).astype(np.float64)
    if truth.scores is not None:
        _refuse(data, np.isinf(truth.scores), "regret needs finite scores")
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
    return _summary(truth.reduce(np.add, chance * np.minimum(cost, best_sure)), truth, average)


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
    data, u = _read(y_true, None, utilities, sample_weight)
    weight = _total_weight(data._arrays, likelihood_for(ties).effective_weights)
    return pl_loss(u, data, ties=ties, tie_coef=tie_coef)[0] / weight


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
    deepest, model = max(map(_cutoff, cutoffs)), getattr(model, "best_estimator_", model)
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
        columns.append(_ratio(hits[:, :k].sum(axis=1), 1.0 * counts))
        columns.append(_ratio(hits[:, :k] @ discount[:k], ideal[np.minimum(counts, k)]))
    return np.where(counts[:, None] > 0, np.column_stack(columns), np.nan)


_METRICS: dict[str, tuple[Callable[..., Any], int]] = {
    "kendall_tau": (kendall_tau, 1),
    "spearman": (spearman, 1),
    "ndcg": (ndcg, 1),
    "precision": (precision, 1),
    "mean_average_precision": (mean_average_precision, 1),
    "regret": (regret, -1),
    "log_loss": (log_loss, -1),
}


def scorer(metric: str | Callable[..., Any], **options: Any) -> Callable[..., float]:
    """Return a metric as a ``scoring=`` argument for scikit-learn.

    Parameters
    ----------
    metric : str or function
        One of this module's metrics but `top_k_scores`, or its name.
    **options
        They go to the metric, as ``k=3`` does.

    Returns
    -------
    callable
        It takes ``(model, X, y)`` or ``(model, rankings)``, and Pipelines too. Higher is better,
        so regret and log-loss are negated.

    Examples
    --------
    >>> from dyad import PlackettLuce, Rankings
    >>> from dyad.metrics import scorer
    >>> votes = Rankings.from_orderings([["a", "b"], ["a", "b"], ["a", "b"], ["b", "a"]])
    >>> scorer("precision", k=1)(PlackettLuce(alpha=0).fit(votes), votes)
    0.75
    """
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", repr(metric))
    if name not in _METRICS:
        raise ValueError(f"there is no metric {name!r}; choose from {', '.join(_METRICS)}")
    # A trial now, because cross-validation would turn a wrong option into NaN scores.
    _METRICS[name][0]([[1, 2]], utilities=[1.0, 0.0], **options)
    return _Scorer(name, options)


@dataclass
class _Scorer:
    name: str
    options: dict[str, Any]
    weight_request: bool | str | None = True

    def _accept_sample_weight(self) -> bool:
        """Answer scikit-learn, which asks each scorer of a dict."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``sample_weight``, where scikit-learn routes metadata."""
        request = MetadataRequest(owner=f"scorer({self.name!r})")
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Decline routed weights, or take them under another name."""
        self.weight_request = sample_weight
        return self

    def __call__(self, model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        model, X = unwrap(model, X)
        if not hasattr(model, "_read"):
            raise TypeError(f"{type(model).__name__} is no ranker of this package")
        metric, sign = _METRICS[self.name]
        if metric is log_loss and hasattr(model, "_log_loss"):  # its utilities are only means
            if self.options.get("ties", model.ties) != model.ties:
                raise ValueError(f"this model has a log-loss only under ties={model.ties!r}")
            return sign * model._log_loss(X, y, sample_weight)
        data, batch = model._read(X, y, sample_weight)
        options = self.options
        if metric is log_loss:
            options = {"ties": getattr(model, "ties", "efron"), **options}
            if options["ties"] == "davidson" and hasattr(model, "tie_coef_"):
                options.setdefault("tie_coef", model.tie_coef_)
        if batch.arrays.open_tail:  # a model need not write the tails out for these two
            if metric is kendall_tau and not options:
                return weighted_mean(model._taus(batch), batch.arrays)
            if hasattr(model, "_likelihood") and options == {"ties": model._likelihood.name}:
                weight = _total_weight(batch.arrays, model._effective_weights)
                return model._log_likelihood(batch) / weight
        size = float(batch.arrays.n_entries)
        require_memory(
            _BYTES_PER_ENTRY * size,
            f"{self.name} of {size:,.0f} entries",
            "score fewer rankings at a time",
        )
        return sign * metric(data, utilities=model._entries(batch), **options)


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the model inside any searches and pipelines, and X as it arrives there."""
    while hasattr(model, "best_estimator_") or hasattr(model, "steps"):
        if hasattr(model, "steps"):
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        else:
            model = model.best_estimator_
    return model, X


def _read(y_true: Any, y_pred: Any, utilities: Any, sample_weight: Any) -> tuple[Rankings, Floats]:
    """Return the truth, and for each of its entries a value of which higher is better."""
    if (y_pred is None) == (utilities is None):
        raise ValueError("pass exactly one of y_pred (ranks) and utilities=")
    data = read_target(y_true, what="y_true")._reweighted(sample_weight)
    given, what = (utilities, "utilities") if y_pred is None else (y_pred, "y_pred")
    if isinstance(given, Rankings):
        given = pd.DataFrame(given.to_ranks(), given._row_ids().names, given.item_names)
    if isinstance(given := as_pandas(given), pd.DataFrame):
        given = align_cells(with_ids(given), data._row_ids().names, data.item_names, what)
    values, arrays = np.asarray(given, np.float64), data._arrays
    if data._calibrated and values.shape == (len(arrays), arrays.n_items - 1):
        data = _without_calibration(data)
        arrays = data._arrays
    if values.shape == (len(arrays), arrays.n_items) and not arrays.varying:
        whole = arrays.chunk()
        data, values = data._replace(arrays=whole), values[whole.cells()]
    elif y_pred is not None or values.shape != (arrays.n_entries,):
        hint = ""
        if arrays.varying:
            hint = "; their contexts vary, so pass one utility for each entry"
        elif arrays.open_tail:
            hint = "; if y_true lacks some labels, use a scorer, which knows all"
        raise ValueError(
            f"{what} has shape {values.shape}, but y_true has {len(arrays)} rankings of "
            f"{arrays.n_items} items, with {arrays.n_entries} entries{hint}"
        )
    _refuse(data, np.isnan(values), f"{what} is NaN for an item that it lists")
    if y_pred is None:
        return data, values
    # Negated utilities are ranks enough, so the agreement with the truth decides.
    if len(data) > 1 and cannot_be_ranks(values):
        taus = drivers.kendall(data._arrays, -values, count_threads(None))
        if np.nansum(taus) < 0:
            warn(
                "y_pred is read as ranks, of which the lowest is best, but it looks like utilities "
                "or probabilities; pass values of which higher is better as utilities=",
                UserWarning,
            )
    return data, -values


def _refuse(data: Rankings, entries: Any, reason: str) -> None:
    if entries.any():
        place = locator(data.offsets, data.names)
        raise ValueError(f"{place(int(np.argmax(entries)))}: {reason}")


def _cutoff(k: int | None) -> float:
    if k is not None and (not isinstance(k, Integral) or k < 1):
        raise ValueError(f"k must be a whole number of 1 or more, not {k!r}")
    return np.inf if k is None else k


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def _log_choose(n: Any, k: Any) -> Floats:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _total_weight(
    arrays: RankingArrays, weights_of: Callable[[RankingArrays], Floats] = effective_weights
) -> float:
    if not (total := float(weights_of(arrays).sum())):
        raise ValueError(
            f"none of the {len(arrays)} rankings prefers one item to another, so there is nothing "
            "to score"
        )
    return total


def weighted_mean(values: Floats, arrays: RankingArrays) -> float:
    """Return the mean of a value for each ranking, over those that hold a preference."""
    weights = effective_weights(arrays)
    return float(np.where(weights > 0, values, 0) @ weights) / _total_weight(arrays)


def _summary(values: Floats, arrays: RankingArrays, average: bool) -> Any:
    if average:
        return weighted_mean(values, arrays)
    return np.where(effective_weights(replace(arrays, weights=None)) > 0, values, np.nan)
