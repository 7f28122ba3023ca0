"""The methods that Plackett-Luce models are compared with.

They share the models' interface, without the probabilities.
"""

from dyad.baselines.average_ranks import AverageRanks
from dyad.baselines.linear import ConstraintClassification, LinLL, QueryRankRLS
from dyad.baselines.mallows import IBMallows
from dyad.baselines.pairwise import PairwiseComparison
from dyad.baselines.popularity import Popularity

__all__ = [
    "AverageRanks",
    "ConstraintClassification",
    "IBMallows",
    "LinLL",
    "PairwiseComparison",
    "Popularity",
    "QueryRankRLS",
]
