"""The metrics as scikit-learn's scorers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from sklearn.utils.metadata_routing import MetadataRequest

from dyad._utils.memory import require_memory
from dyad.metrics.averages import total_weight, weighted_mean
from dyad.metrics.orders import kendall_tau, log_loss, regret, spearman
from dyad.metrics.relevance import mean_average_precision, ndcg, precision

_BYTES_PER_ENTRY = 16.0  # the least that a metric needs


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
                weight = total_weight(batch.arrays, model._effective_weights)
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
