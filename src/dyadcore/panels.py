"""Threads for the kernel of random tastes. A person is one thread's, so no sum depends on them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dyadcore.arrays import Floats, Ints
from dyadcore.kernels import mixed
from dyadcore.parallel import run_all

_WORK = 1 << 20  # of a task, in entries times draws


@dataclass(frozen=True, eq=False)
class PanelArrays:
    """Rankings, person by person. Each must prefer some item to another.

    `starts` has each person's first ranking, and `offsets` each ranking's first entry. A ranking's
    likelihood is raised to its exponent. `rows` has the features that the random tastes weigh.
    """

    starts: Ints
    offsets: Ints
    tied: Ints
    exponents: Floats
    rows: Floats
    efron: bool


class Tastes(NamedTuple):
    """The arguments of the same names in `mixed.simulate`."""

    fixed: Floats
    locations: Floats
    loading: Floats
    signs: Floats


class Proposal(NamedTuple):
    """A normal distribution for each person: its centre, and a lower triangular root."""

    centres: Floats
    roots: Floats


class Simulated(NamedTuple):
    """Each person's log-likelihood, with its gradient or else the log-weight of each draw."""

    values: Floats
    to_fixed: Floats | None
    to_locations: Floats
    to_loading: Floats
    by_draw: Floats | None


def in_lanes(draws: Floats) -> Floats:
    """Return (sets, draws, tastes) draws as the kernel takes them."""
    n_sets, n, q = draws.shape
    padded = np.pad(draws, [(0, 0), (0, -n % mixed.LANES), (0, 0)])
    return np.ascontiguousarray(
        padded.reshape(n_sets, padded.shape[1] // mixed.LANES, mixed.LANES, q).swapaxes(2, 3)
    )


def simulate(
    panel: PanelArrays,
    tastes: Tastes,
    draws: Floats,
    n_draws: int,
    *,
    correlated: bool,
    proposal: Proposal | None = None,
    to_fixed: bool = False,
    by_draw: bool = False,
    n_threads: int = 1,
) -> Simulated:
    """Run the kernel on the first `n_draws`. Uncorrelated, `to_loading` is the diagonal's."""
    n, q = tastes.locations.shape
    out = Simulated(
        np.empty(n),
        np.empty(len(tastes.fixed)) if to_fixed else None,
        np.empty((n, q)),
        np.empty((n, q, q if correlated else 1)),
        np.empty((n, n_draws)) if by_draw else None,
    )
    work = (panel.offsets[panel.starts] - panel.offsets[panel.starts[0]]) * n_draws
    cuts = np.unique([0, *np.searchsorted(work, np.arange(0, work[-1], _WORK)), n])
    given: Any = *tastes, draws, n_draws, *(proposal or (None, None))

    def fill(span: tuple[int, int]) -> None:
        arguments: Any = *given, *span, *out
        mixed.simulate(panel, *arguments)

    run_all(fill, list(pairwise(cuts.tolist())), n_threads)
    return out
