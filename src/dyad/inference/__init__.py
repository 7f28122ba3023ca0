"""Comparing nested linear models. A model's errors and shares are its methods."""

from dyad.inference.likelihood_ratio import LikelihoodRatio, likelihood_ratio_test

__all__ = ["LikelihoodRatio", "likelihood_ratio_test"]
