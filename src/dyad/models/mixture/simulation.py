"""The simulated likelihood of random tastes (Train, 2009, chapters 6 and 11), and posteriors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from dyad._utils.typing import Floats, Ints
from dyad.models.mixture.design import TasteDesign, as_choices
from dyad.models.mixture.panel import Panel, sums_by_person
from dyad.persistence.registry import record
from dyadcore.panels import PanelArrays, Proposal, Tastes, in_lanes, simulate
from dyadcore.parallel import slices

_PEOPLE, _MOST_ROUNDS = 2048, 12
_POWERS = 0.6 ** np.arange(16)
_ENOUGH_SHARE = 0.1  # of the draws, as an effective sample size
_WIDER, _WIDEST = 1.1, 1.25  # a proposal than its target: while it moves, and while θ does
_FEWEST_DRAWS = 1.0  # that are effective for a person


@record("RandomTastes")
@dataclass(frozen=True, eq=False)
class RandomTastes:
    """The tastes that are random, and for each its sign if it is log-normal, or else 0.

    θ ends in the free cells of the loading: its diagonal or, with correlation, its lower part.
    """

    tastes: Ints
    signs: Floats
    correlated: bool

    @property
    def cells(self) -> tuple[Ints, Ints]:
        """Those cells."""
        q = len(self.tastes)
        return np.tril_indices(q) if self.correlated else (np.arange(q), np.arange(q))

    def split(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and the loading."""
        loading, cut = np.zeros((len(self.tastes),) * 2), len(theta) - len(self.cells[0])
        loading[self.cells] = theta[cut:]
        return theta[:cut], loading

    def applied(self, locations: Floats, loading: Floats, z: Floats) -> Floats:
        """Return (people, draws, tastes) tastes, from standard normal draws for the random ones."""
        tastes = np.repeat(locations[:, None], z.shape[1], axis=1)
        tastes[..., self.tastes] += z @ loading.T
        logs = self.tastes[self.signs != 0]
        tastes[..., logs] = self.signs[self.signs != 0] * np.exp(tastes[..., logs].clip(max=100))
        return tastes


class Simulation:
    """A panel, laid out for the kernel."""

    def __init__(
        self, panel: Panel, design: TasteDesign, random: RandomTastes, ties: str, n_threads: int
    ) -> None:
        self._design, self._multipliers, self._n_threads = (
            design,
            panel.people.multipliers,
            n_threads,
        )
        arrays, gaps, starts, exponents = (
            panel.arrays,
            panel.gaps,
            panel.starts,
            panel.arrays.weights,
        )
        assert exponents is not None
        if ties == "best_worst":
            arrays, owners, entries, signs = as_choices(arrays)
            gaps, exponents = gaps[entries] * signs[:, None], exponents[owners]
            starts = np.searchsorted(owners, starts)
        tied = np.zeros(len(gaps), np.uint8) if arrays.tied is None else arrays.tied
        rows = np.ascontiguousarray(gaps[:, random.tastes])
        self._arrays = PanelArrays(starts, arrays.offsets, tied, exponents, rows, ties == "efron")
        self._fixed = np.setdiff1d(design.owners, random.tastes)
        self._fixed_rows, self._firsts = gaps[:, self._fixed], arrays.offsets[starts]

    def _tastes(self, random: RandomTastes, theta: Floats) -> Tastes:
        coef, loading = random.split(theta)
        locations = self._design.tastes(self._multipliers, coef)
        by_entry = np.repeat(locations[:, self._fixed], np.diff(self._firsts), axis=0)
        fixed = np.einsum("ea,ea->e", self._fixed_rows, by_entry)
        return Tastes(
            fixed, np.ascontiguousarray(locations[:, random.tastes]), loading, random.signs
        )

    def terms(
        self,
        random: RandomTastes,
        draws: Floats,
        n_draws: int,
        proposal: Proposal | None,
        theta: Floats,
    ) -> tuple[Floats, Floats]:
        """Return each person's log-likelihood and score."""
        found = simulate(
            self._arrays,
            self._tastes(random, theta),
            draws,
            n_draws,
            correlated=random.correlated,
            proposal=proposal,
            to_fixed=len(self._fixed) > 0,
            n_threads=self._n_threads,
        )
        to_tastes = np.zeros((len(found.values), len(self._design.columns)))
        to_tastes[:, random.tastes] = found.to_locations
        if found.to_fixed is not None:
            to_tastes[:, self._fixed] = sums_by_person(
                found.to_fixed, self._fixed_rows, self._firsts
            )
        rows, columns = random.cells
        to_loading = found.to_loading[:, rows, columns * random.correlated]
        return found.values, np.hstack(
            [self._design.to_coef(self._multipliers, to_tastes), to_loading]
        )

    def posteriors(self, random: RandomTastes, points: Floats, theta: Floats) -> Floats:
        """Return each person's normal posterior of z: its mean, above its lower triangular root.

        After many rankings, few of the population's draws suit a person. So the draws move to the
        moments found so far, with the weights tempered until enough of them count.
        """
        tastes, (n_draws, q) = self._tastes(random, theta), points.shape
        draws, squares = in_lanes(points[None]), np.einsum("sa,sb->sab", points, points)
        result = np.zeros((len(tastes.locations), 1 + q, q))
        for rows in slices(len(result), _PEOPLE) if q else ():
            arrays = replace(self._arrays, starts=self._arrays.starts[rows.start : rows.stop + 1])
            part = tastes._replace(locations=tastes.locations[rows])
            centres, roots = result[rows, 0].copy(), np.tile(np.eye(q), (len(part.locations), 1, 1))
            for done in range(_MOST_ROUNDS):
                roots *= _WIDER
                logs = simulate(
                    arrays,
                    part,
                    draws,
                    n_draws,
                    correlated=random.correlated,
                    proposal=Proposal(centres, roots),
                    by_draw=True,
                    n_threads=self._n_threads,
                ).by_draw
                assert logs is not None
                weights, least_size = _tempered(logs)
                means = weights @ points
                spread = np.tensordot(weights, squares, 1) - means[:, :, None] * means[:, None]
                centres = centres + np.einsum("iab,ib->ia", roots, means)
                roots = roots @ np.linalg.cholesky(spread + 1e-6 * np.eye(q))
                if least_size >= _ENOUGH_SHARE * n_draws * (1 if done else 3):
                    break
            result[rows, 0], result[rows, 1:] = centres, roots
        return result


def proposal_for(posteriors: Floats, n_draws: int) -> Proposal | None:
    """Return draws of their own for people whom hardly any of the population's would suit."""
    centres, roots, identity = posteriors[:, 0], posteriors[:, 1:], np.eye(posteriors.shape[2])
    variances, axes = np.linalg.eigh(roots @ roots.swapaxes(1, 2))
    variances, along = variances.clip(1e-300, 1), np.einsum("ia,iab->ib", centres, axes)
    # The effective share of standard normal draws, as an importance sample of another normal.
    logs = np.log(variances * (2 - variances)) / 2 - along**2 / (2 - variances)
    is_far = n_draws * np.exp(logs.sum(axis=1)) < _FEWEST_DRAWS
    if not is_far.any():
        return None
    return Proposal(
        centres * is_far[:, None], np.where(is_far[:, None, None], _WIDEST * roots, identity)
    )


def _tempered(logs: Floats) -> tuple[Floats, float]:
    """Return weights under the greatest power that leaves enough, and the least size before it."""
    weights = softmax(logs, axis=1)
    sizes = 1 / np.einsum("is,is->i", weights, weights)
    least = float(sizes.min())
    for power in _POWERS[1:]:
        if not (few := sizes < _ENOUGH_SHARE * logs.shape[1]).any():
            break
        weights[few] = softmax(power * logs[few], axis=1)
        sizes[few] = 1 / np.sum(weights[few] ** 2, axis=1)
    return weights, least
