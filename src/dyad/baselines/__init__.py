"""The methods that the papers compare Plackett-Luce models with.

They share the models' interface, without the probabilities.
"""

from dyad.baselines._average_ranks import AverageRanks
from dyad.baselines._linear import ConstraintClassification, LinLL, QueryRankRLS
from dyad.baselines._mallows import IBMallows
from dyad.baselines._pairwise import PairwiseComparison

__all__ = [
    "AverageRanks",
    "ConstraintClassification",
    "IBMallows",
    "LinLL",
    "PairwiseComparison",
    "QueryRankRLS",
]
