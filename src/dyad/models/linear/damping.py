"""Keeping a column that is large in only a few rows from escaping the penalty.

Standardising gives the indicator of a rare level a huge value, and so almost no penalty. The same
goes for a nearly constant column and a heavy tail. What they share is a high kurtosis, so a column
above a limit is shrunk by the root of its excess; every rare indicator then has one scale.

A heavy-tailed context feature has a second danger: a new context may lie thousands of deviations
out, and a linear utility follows it there. So such a feature is shrunk by a further power of its
kurtosis, which held-out contexts choose.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from dyad._utils.memory import dense
from dyad._utils.typing import Flags, Floats
from dyad.likelihood.base import Likelihood
from dyad.models.parametric import Training
from dyad.rankings.algebra import item_weights
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments, Moments
from dyad.rankings.outliers import indicators
from dyadcore.drivers import power_sums

_MOST_KURTOSIS = 9.0
_STRAY = 10  # standard deviations
# About n / kurtosis rows carry a column's variance. A tail is heavy if they are fewer than this.
_ENOUGH_ROWS, _HEAVY_FROM = 25, (3.0, 20.0)


@dataclass(frozen=True)
class Damping:
    """Factors for the standardised columns of x, y and z.

    `tails` has the log of each context feature's kurtosis over where heavy tails begin, or 0 if it
    is less or the feature is an indicator.
    """

    factors: list[Any]
    tails: Floats

    @classmethod
    def of(cls, training: Training) -> Self:
        """Make a pass over the data."""
        moments = training.stats.moments
        kurtoses = training.parts.total(
            _kurtoses, moments, training.likelihood, training.n_threads, training.device
        )
        n = max(training.stats.weight, training.stats.n_informative)
        heavy = np.clip(n / _ENOUGH_ROWS, *_HEAVY_FROM)
        return cls(
            [np.sqrt(_MOST_KURTOSIS / np.maximum(side, _MOST_KURTOSIS)) for side in kurtoses],
            np.where(indicators(moments.contexts), 0, np.log(np.maximum(kurtoses[0] / heavy, 1))),
        )

    @property
    def has_heavy_tails(self) -> bool:
        """Whether a context feature is well beyond that."""
        return bool(np.any(self.tails > np.log(2)))

    def strays(self, batch: Batch, moments: FeatureMoments) -> Flags:
        """Return the rankings of other data that hold a value far out in an ordinary column.

        Where most columns have heavy tails, such a value is no stray but what is to be expected.
        """
        arrays = batch.arrays
        ordinary = (self.factors[0] == 1) & (self.tails == 0)
        if 2 * np.count_nonzero(self.tails) > len(self.tails):
            ordinary[:] = False
        far = _far_rows(batch.contexts, moments.contexts, ordinary)
        far = far if arrays.context is None else far[arrays.context]
        far = arrays.reduce(np.logical_or, far) if arrays.varying else far
        if arrays.features is not None:
            by_entry = _far_rows(arrays.features, moments.dyads, self.factors[2] == 1)
            far = far | arrays.reduce(np.logical_or, by_entry)
        return far

    def at_power(self, power: float) -> list[Any]:
        """Return the factors, with the contexts' tails shrunk by a power of their kurtosis."""
        return [self.factors[0] * np.exp(-power * self.tails), *self.factors[1:]]


def _far_rows(table: Any, moments: Moments, ordinary: Flags) -> Flags:
    columns = np.flatnonzero(ordinary & (moments.variance > 0))
    gaps = np.abs(dense(table[:, columns]) - moments.mean[columns])
    return np.any(gaps > _STRAY * np.sqrt(moments.variance[columns]), axis=1)


def _kurtoses(
    batch: Batch, moments: FeatureMoments, likelihood: Likelihood, n_threads: int, device: Any
) -> list[Any]:
    """Return one part's share of each column's kurtosis."""
    arrays = batch.arrays
    sums = partial(power_sums, n_threads=n_threads) if device is None else device.power_sums
    weights = likelihood.effective_weights(arrays)
    by_context = arrays.spread(weights) if arrays.varying else weights
    if arrays.context is not None:
        by_context = np.bincount(arrays.context, by_context, batch.contexts.shape[0])
    result: list[Any] = [
        _fourth_moment(batch.contexts, by_context, moments.contexts, sums),
        0.0,
        0.0,
    ]
    if moments.items is not None:
        by_item = item_weights(arrays, likelihood.effective_weights, n_threads)
        result[1] = _fourth_moment(batch.table, by_item, moments.items, sums)
    if arrays.features is not None:
        result[2] = _fourth_moment(arrays.features, arrays.spread(weights), moments.dyads, sums)
    return result


def _fourth_moment(table: Any, weights: Floats, moments: Moments, sums: Any) -> Floats:
    gain, weights = moments.gain(centred=True), weights / moments.weight
    if issparse(table):
        at_zero, columns = (moments.mean * gain) ** 4, table.indices
        excess = ((table.data - moments.mean[columns]) * gain[columns]) ** 4 - at_zero[columns]
        by_cell = np.repeat(weights, np.diff(table.indptr))
        return at_zero * weights.sum() + np.bincount(columns, by_cell * excess, len(gain))
    return sums(table, weights, moments.mean, gain)[1]
