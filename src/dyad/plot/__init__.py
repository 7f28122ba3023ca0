"""Pictures. Each function draws on the matplotlib axes given, or on new ones, and returns them."""

from dyad.plot._charts import loss_curves, rank_marginals, weights
from dyad.plot._maps import thumbnails, unfolding

__all__ = ["loss_curves", "rank_marginals", "thumbnails", "unfolding", "weights"]
