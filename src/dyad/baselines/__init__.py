"""The methods that the papers compare Plackett-Luce models with."""

from dyad.baselines._average_ranks import AverageRanks

__all__ = ["AverageRanks"]
