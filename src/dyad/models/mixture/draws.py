"""Quasi-random normal draws, from a few numbers that a file can keep."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyadcore.panels import in_lanes

_BITS, _MOST_SETS, _MOST_CELLS = 30, 128, 1 << 21
N_POINTS = 1024  # for predictions


@record("Draws")
@dataclass(frozen=True, eq=False)
class Draws:
    """Scrambled Sobol points, and a digital shift for each set of them.

    People take different sets, so that their errors of simulation cancel.
    """

    cells: Ints
    shifts: Ints
    n: int

    @classmethod
    def of(cls, n: int, n_tastes: int, rng: np.random.Generator) -> Draws:
        """Return n draws in each set."""
        power = int(np.ceil(np.log2(max(n, N_POINTS // 2))))
        points = qmc.Sobol(n_tastes, bits=_BITS, seed=rng).random_base2(power)
        n_sets = np.clip(_MOST_CELLS // (n * max(1, n_tastes)), 2, _MOST_SETS)
        shifts = rng.integers(1 << _BITS, size=(n_sets, n_tastes), dtype=np.int32)
        return cls((points[: max(n, N_POINTS // 2)] * 2**_BITS).astype(np.int32), shifts, n)

    def sets(self) -> Floats:
        """Return all sets, for the kernel."""
        return in_lanes(_normal(self.cells[: self.n] ^ self.shifts[:, None]))

    @cached_property
    def points(self) -> Floats:
        """Points for predictions. They come in opposite pairs, so a normal's mean is exact."""
        return self.in_turn(np.zeros(1, np.int64), N_POINTS)[0]

    @property
    def few_points(self) -> Floats:
        """Such points for a rough posterior."""
        return self.in_turn(np.zeros(1, np.int64), 64 * max(4, self.cells.shape[1]))[0]

    def in_turn(self, turns: Ints, count: int) -> Floats:
        """Return about so many such points for each turn, other ones for each."""
        half = 1 << int(np.log2(min(count, N_POINTS) // 2))
        runs, sets = np.divmod(turns, len(self.shifts))
        rows = (runs[:, None] * half + np.arange(half)) % (N_POINTS // 2)
        points = _normal(self.cells[rows] ^ self.shifts[sets, None])
        return np.hstack([points, -points])

    def is_sound(self, n_tastes: int) -> bool:
        """Return whether arrays from a file suit each other."""
        arrays = self.cells, self.shifts
        return (
            all(a.shape[1:] == (n_tastes,) and not (a >> _BITS).any() for a in arrays)
            and len(self.cells) >= max(self.n, N_POINTS // 2)
            and min(self.n, len(self.shifts)) > 0
        )


def _normal(cells: Ints) -> Floats:
    return ndtri((cells + 0.5) / 2**_BITS)
