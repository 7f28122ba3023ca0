"""Keeping a column that is large in only a few rows from escaping the penalty.

Standardising gives the indicator of a rare level a huge value, and so almost no penalty. The same
goes for a nearly constant column and a heavy tail. What they share is a high kurtosis, so a column
above a limit is shrunk by the root of its excess; every rare indicator then has one scale.
"""

import os
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dyad._utils.typing import Floats
from dyad.likelihood.base import Likelihood
from dyad.models.parametric import Training
from dyad.rankings.algebra import item_weights
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments, Moments, row_blocks
from dyadcore.parallel import ordered_sum

_MOST_KURTOSIS = float(os.environ.get("KURT", 9))


def damping(training: Training) -> list[Any]:
    """Return the factors for the standardised columns of x, y and z."""
    moments = training.stats.moments
    kurtoses = training.parts.total(_kurtoses, moments, training.likelihood, training.n_threads)
    n = training.stats.n_informative
    P = float(os.environ.get("P", 2))
    N0 = min(n / float(os.environ.get("K0", 4)), 25)
    m = moments.contexts
    extra = np.where(
        np.isclose(m.variance, m.mean * (1 - m.mean)),
        1,
        np.minimum(1, n / np.maximum(kurtoses[0], 1) / N0) ** P,
    )
    return [
        np.sqrt(_MOST_KURTOSIS / np.maximum(kurtosis, _MOST_KURTOSIS)) * e
        for kurtosis, e in zip(kurtoses, (extra, 1, 1))
    ]


def _kurtoses(
    batch: Batch, moments: FeatureMoments, likelihood: Likelihood, n_threads: int
) -> list[Any]:
    """Return one part's share of each column's kurtosis."""
    arrays = batch.arrays
    weights = likelihood.effective_weights(arrays)
    by_context = arrays.spread(weights) if arrays.varying else weights
    if arrays.context is not None:
        by_context = np.bincount(arrays.context, by_context, batch.contexts.shape[0])
    result: list[Any] = [
        _fourth_moment(batch.contexts, by_context, moments.contexts, n_threads),
        0.0,
        0.0,
    ]
    if moments.items is not None:
        by_item = item_weights(arrays, likelihood.effective_weights)
        result[1] = _fourth_moment(batch.table, by_item, moments.items, n_threads)
    if arrays.features is not None:
        result[2] = _fourth_moment(
            arrays.features, arrays.spread(weights), moments.dyads, n_threads
        )
    return result


def _fourth_moment(table: Any, weights: Floats, moments: Moments, n_threads: int) -> Floats:
    gain, weights = moments.gain(centred=True), weights / moments.weight
    if issparse(table):
        at_zero, columns = (moments.mean * gain) ** 4, table.indices
        excess = ((table.data - moments.mean[columns]) * gain[columns]) ** 4 - at_zero[columns]
        by_cell = np.repeat(weights, np.diff(table.indptr))
        return at_zero * weights.sum() + np.bincount(columns, by_cell * excess, len(gain))

    def part(rows: slice) -> list[Floats]:
        block = table[rows] - moments.mean
        block *= gain
        block *= block
        return [weights[rows] @ np.square(block, out=block)]

    return ordered_sum(part, row_blocks(table), n_threads)[0]
