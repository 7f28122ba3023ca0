"""The L2 penalty, with a strength for each block of parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dyad._utils.typing import Floats
from dyad.solvers.objective import Point


@dataclass(frozen=True)
class Penalty:
    """Σ (strength / 2) ‖θ[block]‖² over named blocks. A parameter outside them is free."""

    blocks: Mapping[str, slice]
    strengths: Mapping[str, float]

    @classmethod
    def uniform(cls, blocks: Mapping[str, slice], alpha: float) -> Penalty:
        """Return the penalty with one strength for all blocks."""
        return cls(blocks, dict.fromkeys(blocks, alpha))

    def times(self, theta: Floats) -> Floats:
        """Return each parameter times its strength, which is the penalty's gradient."""
        result = np.zeros_like(theta)
        for name, block in self.blocks.items():
            np.multiply(theta[block], self.strengths[name], out=result[block])
        return result

    def value(self, point: Point) -> float:
        """Return the penalised objective."""
        return point.nll + 0.5 * float(point.theta @ self.times(point.theta))

    def gradient(self, point: Point) -> Floats:
        """Return the penalised objective's gradient."""
        return point.nll_gradient + self.times(point.theta)
