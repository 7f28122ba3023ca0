"""What similar items say about an item: a Gaussian process over the items' features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyad.rankings.moments import Moments

_NOISE, _LEVEL = 0.1, 10.0  # variances: of an item's own part, and of a part that all share
_MOST_ITEMS = 2000


@record("ItemKernel")
@dataclass(frozen=True, eq=False)
class ItemKernel:
    """The training items that have runs: their labels, their features, and the kernel's inverse."""

    labels: Ints
    moments: Moments
    points: Floats
    precision: Floats

    @classmethod
    def of(cls, features: Floats, labels: Ints) -> ItemKernel:
        """Take the table of all items, and those of them that have runs."""
        labels = labels[:: 1 + (len(labels) - 1) // _MOST_ITEMS]
        moments = Moments.of(features[labels], np.ones(len(labels)), 1)
        points = moments.standardise(features[labels])
        covariance = _kernel(points, points) + _NOISE * np.eye(len(labels))
        return cls(labels, moments, points, np.linalg.inv(covariance))

    def from_others(self, utilities: Floats, features: Floats, labels: Ints) -> Floats:
        """Return some items' utilities as the other training items' utilities predict them."""
        known = utilities[:, self.labels]
        pulls = known @ self.precision
        predicted = pulls @ _kernel(self.points, self.moments.standardise(features))
        columns = np.flatnonzero(np.isin(labels, self.labels))
        places = np.searchsorted(self.labels, labels[columns])
        # Leaving one out has a closed form (Rasmussen and Williams, 2006, eq. 5.12).
        predicted[:, columns] = (known - pulls / self.precision.diagonal())[:, places]
        return predicted

    def is_sound(self, n_items: int, n_features: int) -> bool:
        """Return whether arrays from a file suit each other."""
        n = len(self.labels)
        return (
            self.labels.ndim == 1
            and np.array_equal(self.labels, np.intersect1d(self.labels, np.arange(n_items)))
            and self.moments.mean.shape == (n_features,)
            and (self.points.shape, self.precision.shape) == ((n, n_features), (n, n))
        )


def _kernel(first: Floats, second: Floats) -> Floats:
    """Return a constant plus a linear plus a squared-exponential kernel, on standardised rows."""
    width = first.shape[1]
    near = np.exp(-cdist(first, second, "sqeuclidean") / width)
    return _LEVEL + first @ second.T / width + near
