"""The vectors of a fitted low-rank model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dyad._utils.typing import Flags, Floats, Ints
from dyad.models.factor.side import Side, affine
from dyad.persistence.registry import record


@record("Embedding")
@dataclass(frozen=True, eq=False)
class Embedding:
    """The vectors  by_id[id] + (features − centre) @ coef,  for features in the user's units."""

    by_id: Floats
    coef: Floats
    centre: Floats

    @classmethod
    def of(cls, side: Side, by_id: Floats, coef: Floats, dtype: Any) -> Embedding:
        """Take a copy of a fit's parameters."""
        coef = (side.gain[:, None] * coef).astype(dtype)
        return cls(by_id.astype(dtype), coef, side.moments.mean)

    def explained(self, features: Any) -> Floats:
        """Return the features' part."""
        return affine(features, self.centre, self.coef)

    def vectors(self, features: Any, ids: Ints | None) -> Floats:
        """Return the vectors of some rows. A new id is −1, and None is no ids or no features."""
        if ids is None or not len(self.by_id):
            return self.explained(features)
        vectors = self.by_id.take(ids, axis=0)
        vectors[ids < 0] = 0
        if features is not None and len(self.coef):
            vectors += self.explained(features)
        return vectors

    def has_shape(self, n_ids: int, n_features: int, width: int) -> bool:
        """Return whether arrays from a file are of these sizes."""
        arrays = self.by_id, self.coef, self.centre
        shapes = (n_ids, width), (n_features, width), (n_features,)
        return self.by_id.dtype == self.coef.dtype and all(
            isinstance(array, np.ndarray) and array.shape == shape
            for array, shape in zip(arrays, shapes, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Embedded:
    """Contexts or items that have become vectors. They are sliced as their table would be."""

    vectors: Floats
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the vectors."""
        return self.vectors.shape

    def __getitem__(self, rows: Any) -> Embedded:
        return Embedded(self.vectors[rows])


def are_alike(first: Floats, second: Floats) -> Flags:
    """Return which rows are equal but for rounding."""
    return np.abs(first - second).sum(axis=1) <= 1e-3 * np.abs(second).sum(axis=1)
