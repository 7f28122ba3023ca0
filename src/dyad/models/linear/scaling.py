"""Standardising features by transforming the parameters, so that the data need no copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from dyad._utils.typing import Floats
from dyad.persistence.registry import record
from dyad.rankings.moments import FeatureMoments, carry_over, row_blocks
from dyadcore.memory import aligned_zeros

BLOCKS = ("interactions", "main_effects", "dyad_features", "item_effects")


@record("Scaling")
@dataclass(frozen=True)
class Scaling:
    """The map from the penalised parameters θ to the weights of the features as they are.

    θ multiplies [(x − centre) · gain, intercept], y · item_gain and z · dyad_gain, and ends in
    `n_effects` item effects, which are not scaled.
    """

    centre: Floats
    gain: Floats
    intercept: float
    item_gain: Floats
    dyad_gain: Floats
    n_effects: int = 0

    @classmethod
    def of(
        cls, moments: FeatureMoments, n_columns: int, *, scale: bool, intercept: bool, varying: bool
    ) -> Scaling:
        """Return the standardising map or, without `scale`, the identity."""
        r, d = len(moments.contexts.mean), len(moments.dyads.mean)
        if not scale:
            return cls(np.zeros(r), np.ones(r), float(intercept), np.ones(n_columns), np.ones(d))
        # Where the context varies within a ranking, a constant item feature has an effect.
        items = (
            np.ones(n_columns) if moments.items is None else moments.items.gain(centred=not varying)
        )
        return cls(
            moments.contexts.mean if intercept else np.zeros(r),
            moments.contexts.gain(centred=intercept),
            float(intercept),
            items,
            moments.dyads.gain(centred=True),
        )

    @property
    def size(self) -> int:
        """The number of parameters."""
        return (len(self.gain) + 1) * len(self.item_gain) + len(self.dyad_gain) + self.n_effects

    @property
    def blocks(self) -> dict[str, slice]:
        """The runs of θ: W's rows for the context features, its row for the constant, β and e."""
        width = len(self.item_gain)
        cuts = accumulate([0, len(self.gain) * width, width, len(self.dyad_gain), self.n_effects])
        return {name: slice(*cut) for name, cut in zip(BLOCKS, pairwise(cuts), strict=True)}

    @property
    def used_blocks(self) -> list[str]:
        """The blocks that hold a parameter."""
        names = [name for name, block in self.blocks.items() if block.stop > block.start]
        return [name for name in names if self.intercept or name != "main_effects"]

    def damped(self, factors: Sequence[Floats]) -> Scaling:
        """Return the map with the gains of x, y and z multiplied by some factors."""
        x, y, z = factors
        return replace(
            self, gain=self.gain * x, item_gain=self.item_gain * y, dyad_gain=self.dyad_gain * z
        )

    def damping_of(self, plain: Scaling) -> list[Floats]:
        """Return the factors that made this map from a plain one, which may have more labels."""
        item_gain = np.append(self.item_gain, plain.item_gain[len(self.item_gain) :])
        pairs = (
            (self.gain, plain.gain),
            (item_gain, plain.item_gain),
            (self.dyad_gain, plain.dyad_gain),
        )
        return [
            np.divide(ours, theirs, out=np.ones_like(theirs), where=ours * theirs > 0)
            for ours, theirs in pairs
        ]

    def split(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the matrix, the dyad part and the item effects of a parameter vector, as views."""
        shape = len(self.gain) + 1, len(self.item_gain)
        cut = shape[0] * shape[1]
        end = cut + len(self.dyad_gain)
        return theta[:cut].reshape(shape), theta[cut:end], theta[end:]

    def weights(self, theta: Floats) -> Floats:
        """Return the weights that θ stands for."""
        matrix, beta, effects = self.split(theta)
        W = matrix * self.item_gain
        W[:-1] *= self.gain[:, None]
        W[-1] = self.intercept * W[-1] - self.centre @ W[:-1]
        return np.concatenate([W.ravel(), beta * self.dyad_gain, effects])

    def carried_to(self, new: Scaling, theta: Floats) -> Floats:
        """Return the θ that means under a new scaling what this one does here; new labels get 0."""
        matrix, beta, effects = self.split(theta)
        factors, gain = carry_over(self.gain, new.gain)
        intercept = matrix[-1] + ((new.centre - self.centre) * gain) @ matrix[:-1]
        width = matrix.shape[1]
        matrix = np.vstack([matrix[:-1] * factors[:, None], intercept])
        matrix *= carry_over(self.item_gain, new.item_gain[:width])[0]
        matrix = np.pad(matrix, [(0, 0), (0, len(new.item_gain) - width)])
        beta = beta * carry_over(self.dyad_gain, new.dyad_gain)[0]
        return np.concatenate(
            [matrix.ravel(), beta, np.pad(effects, (0, new.n_effects - len(effects)))]
        )

    def gradient(self, in_weights: Floats) -> Floats:
        """Return the gradient in θ, given the gradient in the weights."""
        matrix, beta, effects = self.split(in_weights)
        scaled = self.scale_rows(matrix) * self.item_gain
        return np.concatenate([scaled.ravel(), beta * self.dyad_gain, effects])

    def scale_rows(self, matrix: Floats) -> Floats:
        """Scale each column of an (r + 1, k) matrix as if it were a context [x, 1]."""
        features = (matrix[:-1] - np.outer(self.centre, matrix[-1])) * self.gain[:, None]
        return np.vstack([features, self.intercept * matrix[-1]])


def shifted(table: Any, shift: Floats, dtype: np.dtype[Any]) -> Floats:
    """Return ``table - shift`` in the given precision, subtracting before it rounds."""
    if sparse.issparse(table):
        ones = sparse.csr_array(np.ones((table.shape[0], 1)))
        return (table - ones @ sparse.csr_array(shift[None])).astype(dtype)
    result = aligned_zeros((table.shape[0], table.shape[1]), dtype)
    for rows in row_blocks(table):
        result[rows] = table[rows] - shift
    return result
