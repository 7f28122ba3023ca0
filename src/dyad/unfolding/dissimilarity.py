"""From utilities to dissimilarities.

These are the transforms t₁, t₂ and t₃ of Schäfer and Hüllermeier (2018), section 7.2.
"""

from dataclasses import dataclass

import numpy as np

from dyad._utils.typing import Floats
from dyad.persistence.registry import record
from dyad.rankings.moments import row_blocks

KINDS = ("inverse", "log", "rank")

_MOST_KNOTS = 1 << 16
_WIDEST_INVERSE = 200.0  # beyond this, the squares of 1/v leave float64


@record("Transform")
@dataclass(frozen=True, eq=False)
class Transform:
    """A falling function of utility, fitted to a whole matrix so that it serves new rows too.

    For "rank" it runs through the knots: every distinct utility, or in a very large matrix some
    of its quantiles. "log" is the line through the two extremes.
    """

    kind: str
    utilities: Floats
    deltas: Floats

    @classmethod
    def of(cls, kind: str, utilities: Floats) -> "Transform":
        """Fit the transform."""
        extremes = np.array([utilities.min(), utilities.max()], np.float64)
        if kind != "rank":
            return cls(kind, extremes, np.array([1.0, 0.0]))
        ordered = np.sort(utilities, axis=None)
        picks = np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_KNOTS)).round()
        knots = np.unique(ordered[picks.astype(np.int64)])
        mid_ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
        return cls(kind, knots.astype(np.float64), (mid_ranks[-1] - mid_ranks) / np.ptp(mid_ranks))

    def __call__(self, utilities: Floats) -> Floats:
        """Return the dissimilarities, in float64."""
        lowest = utilities.min() if self.kind == "inverse" and len(utilities) else 0
        if abs(lowest) > _WIDEST_INVERSE:
            raise ValueError(
                f"1/exp(u) is out of range for the utility {lowest:g}; pass dissimilarity='log'"
            )
        low, high = self.utilities[[0, -1]]
        delta = np.empty(utilities.shape)
        for rows in row_blocks(utilities):
            u = utilities[rows].astype(np.float64)
            if self.kind == "inverse":
                delta[rows] = np.exp(-u)
            elif self.kind == "log":
                delta[rows] = np.maximum(high - u, 0) / (high - low)
            else:
                delta[rows] = np.interp(u, self.utilities, self.deltas)
        return delta
