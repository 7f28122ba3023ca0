"""Choices that are made on training instances, by what they would have cost."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dyad._utils.typing import Floats, Ints
from dyad.rankings.charging import Schedule, charged

_MARGINS = (0.0, 0.35, 0.7, 1.1, 1.6, 2.3)  # in log-worth
_SLICES = np.geomspace(1e-4, 0.1, 19)  # of the cutoff
_MOST_STEPS = 3
_BAR = 1.5  # standard errors; the best of several options has had some luck


@dataclass(frozen=True, eq=False)
class Trials:
    """Instances that a selector has not seen: their (n, K) costs, feature costs and weights."""

    costs: Floats
    feature_costs: Floats
    weights: Floats
    cutoff: float | None

    def paid(self, picks: Ints | int, uses_features: bool, schedule: Schedule = ()) -> Floats:
        """Return each instance's cost, or NaN if the pick was not run on it."""
        picked = self.costs[np.arange(len(self.costs)), picks]
        after = picked + self.feature_costs * uses_features
        paid = charged(self.costs, after, self.cutoff, schedule)
        return np.where(np.isnan(picked), np.nan, paid)

    def mean(self, costs: Floats) -> float:
        """Return the mean of those costs that are known, or 0."""
        return float(self.weights @ np.nan_to_num(costs) / (self.weights @ ~np.isnan(costs) or 1))

    def take(self, rows: Ints) -> Trials:
        """Return some of the instances."""
        return Trials(self.costs[rows], self.feature_costs[rows], self.weights[rows], self.cutoff)

    def is_better(self, costs: Floats, others: Floats, errors: float = _BAR) -> bool:
        """Return whether some costs are lower than others, by so many paired standard errors."""
        gains = others - costs
        mean, total = self.mean(gains), self.weights @ ~np.isnan(gains)
        return bool(
            mean * total > errors * np.linalg.norm(self.weights * np.nan_to_num(gains - mean))
        )

    def picks(self, utilities: Floats, single_best: int, margin: float) -> Ints:
        """Return the items that are picked if the single best has a head start."""
        return np.argmax(utilities + margin * (np.arange(utilities.shape[1]) == single_best), 1)

    def margin(self, utilities: Floats, single_best: int) -> float:
        """Return the largest head start that is not clearly worse than the best one."""
        paid = [self.paid(self.picks(utilities, single_best, m), True) for m in _MARGINS]
        best = min(paid, key=lambda costs: self.mean(costs - paid[-1]))
        return max(m for m, p in zip(_MARGINS, paid, strict=True) if not self.is_better(best, p, 1))

    def schedule(self, picks: Ints | int, uses_features: bool) -> Schedule:
        """Add short runs, shortest first, for as long as the best one clearly lowers the cost."""
        assert self.cutoff is not None
        steps: list[tuple[int, float]] = []
        current = self.paid(picks, uses_features)
        for _ in range(_MOST_STEPS):
            left = self.cutoff * _SLICES[-1] - sum(seconds for _, seconds in steps)
            options = [
                sorted([*steps, (item, float(f"{seconds:.2g}"))], key=lambda step: step[1])
                for item in range(self.costs.shape[1])
                if item not in dict(steps)
                for seconds in self.cutoff * _SLICES[self.cutoff * _SLICES <= left]
            ]
            if not options:
                break
            best = min(options, key=lambda s: self.mean(self.paid(picks, uses_features, s)))
            paid = self.paid(picks, uses_features, best)
            if not self.is_better(paid, current):
                break
            steps, current = best, paid
        return steps
