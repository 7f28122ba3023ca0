"""The methods that the papers compare Plackett-Luce models with.

They share the models' interface, without the probabilities.
"""

from dyad.baselines.average_ranks import AverageRanks
from dyad.baselines.linear import ConstraintClassification, LinLL, QueryRankRLS
from dyad.baselines.mallows import IBMallows
from dyad.baselines.pairwise import PairwiseComparison

__all__ = [
    "AverageRanks",
    "ConstraintClassification",
    "IBMallows",
    "LinLL",
    "PairwiseComparison",
    "QueryRankRLS",
]
