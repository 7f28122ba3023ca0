"""How well predictions agree with observed rankings.

`top_k_scores` judges a model on interactions. The other metrics compare a prediction with the
truth, and share the arguments of `kendall_tau`. `scorer` turns one into a ``scoring=`` argument
for scikit-learn.
"""

from dyad.metrics.catalogue import top_k_scores
from dyad.metrics.orders import kendall_tau, log_loss, regret, spearman
from dyad.metrics.relevance import mean_average_precision, ndcg, precision
from dyad.metrics.scorers import scorer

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
