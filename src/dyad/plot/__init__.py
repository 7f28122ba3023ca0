"""Pictures. Each function draws on the matplotlib axes given, or on new ones, and returns them."""

from dyad.plot.charts import coefficients, loss_curves, rank_marginals
from dyad.plot.forest import leaderboard
from dyad.plot.maps import thumbnails, unfolding
from dyad.plot.mixtures import tastes

__all__ = [
    "coefficients",
    "leaderboard",
    "loss_curves",
    "rank_marginals",
    "tastes",
    "thumbnails",
    "unfolding",
]
