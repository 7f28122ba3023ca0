"""Columns and weights that defeat standardising: how to notice them, and how to tame them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import ndtr

from dyad._utils.messages import label, warn
from dyad._utils.typing import Flags, Floats
from dyad.rankings.algebra import effective_weights, item_weights
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments, Moments
from dyad.rankings.schema import Schema
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import run_all, slices

# A column's swell is its standard deviation over its typical gap from the median: 1.5 if normal.
_SWOLLEN, _SWAMPED, _DROWNED = 5.0, 15.0, 100.0
_LEAP = 30.0  # how many times further out stray values lie than any ordinary one
_STRAY_SHARE = 0.01
_FEWEST_VALUES, _FEWEST_DISTINCT = 20, 5
_SAMPLE_ROWS, _SAMPLE_CELLS, _SORTED_CELLS = 2000, 1 << 21, 1 << 14
_MOST_SUSPECTS = 16
_RARE = 0.05  # of the rows
_MANY_LEVELS = 32
_TINY_WEIGHT = 0.1
_SCORES = np.linspace(-3, 3, 49)


@dataclass(frozen=True)
class Swamped:
    """A column whose spread comes from its extremes, with the farthest of them."""

    side: str
    column: int
    row: int
    value: float
    median: float
    gap: float  # of a typical value from the median
    is_stray: bool  # a few values stand apart, rather than ending a smooth tail


def warn_about_outliers(batch: Batch, schema: Schema, *, tails: bool = False) -> None:
    """Warn once if stray values swamp a column or, with `tails`, if a heavy tail does."""
    warn_swamped(find_swamped(batch, tails=tails), schema)


def find_swamped(
    batch: Batch, moments: FeatureMoments | None = None, tails: bool = False, n_threads: int = 1
) -> list[Swamped]:
    """Return a batch's swamped columns. The lists of several parts add up.

    With `moments`, which may be those of all parts, only suspect columns are read in full.
    """
    if moments is None:
        weights = effective_weights(batch.arrays)
        by_item = np.empty(0) if batch.table is None else item_weights(batch.arrays)
        moments = FeatureMoments.of(batch, weights, by_item, 1)
    sides = [
        ("contexts", batch.contexts, moments.contexts),
        ("items", batch.table, moments.items),
        ("dyads", batch.arrays.features, moments.dyads),
    ]
    return [
        one
        for side, table, measured in sides
        if table is not None and measured is not None and table.size
        for one in _swamped_columns(side, table, measured, n_threads)
        if tails or one.is_stray
    ]


def _swamped_columns(
    side: str, table: Any, moments: Moments, n_threads: int = 1
) -> Iterator[Swamped]:
    median, gap = _ordinary(table, n_threads)
    swell = np.sqrt(moments.variance) / gap
    # Real tables often have a heavy tail or two, which the other columns make up for.
    is_widespread = 2 * np.count_nonzero(swell > _SWAMPED) >= np.count_nonzero(np.isfinite(gap))
    limit = _SWAMPED if is_widespread else _DROWNED
    for j in np.argsort(-swell)[: min(_MOST_SUSPECTS, np.count_nonzero(swell > _SWOLLEN))]:
        values = table[:, [j]].toarray()[:, 0] if issparse(table) else table[:, j]
        gaps = np.abs(values - median[j])
        row, is_stray = int(np.argmax(gaps)), _stand_apart(gaps, gap[j])
        # The moments may be swollen by another part than this one.
        if is_stray or min(swell[j], gaps[row] / gap[j]) > limit:
            yield Swamped(side, j, row, values[row], median[j], gap[j], is_stray)


def warn_swamped(found: list[Swamped], schema: Schema) -> None:
    """Warn about the worst of some swamped columns, and count the others."""
    if not found:
        return
    worst = max(found, key=lambda one: (one.is_stray, abs(one.value - one.median) / one.gap))
    table = "dyad_features" if worst.side == "dyads" else worst.side
    row = label(schema.item_names if worst.side == "items" else None, worst.row)
    problem, remedy = "a heavy tail", "take its logarithm or its quantiles"
    if worst.is_stray:
        problem, remedy = "stray values", "correct or clip them"
    others = len({(one.side, one.column) for one in found}) - 1
    warn(
        f"{table}: column {label(schema.columns[worst.side], worst.column)} has {problem}: row "
        f"{row} holds {worst.value:.7g}, where half of the values are within {worst.gap:.3g} of "
        f"{worst.median:.3g}. Standardising leaves {schema.model} little of the column's ordinary "
        f"variation, so {remedy}" + (f" (other swamped columns: {others})" if others else ""),
        UserWarning,
    )


def _ordinary(table: Any, n_threads: int = 1) -> tuple[Floats, Floats]:
    """Return each column's median, and the median of the gaps from it that are not 0.

    The gap is infinite for a column with too few values to tell, such as an indicator.
    """
    n, width = table.shape
    median, gap = np.zeros(width), np.full(width, np.inf)
    size = _SAMPLE_ROWS if issparse(table) else np.clip(_SAMPLE_CELLS // width, 100, _SAMPLE_ROWS)
    # Evenly spaced rows could fall in step with the items of a dyad table.
    rows = np.arange(n) if n <= size else np.unique(np.random.default_rng(0).integers(n, size=size))
    sample, columns = table[rows], np.arange(width)
    if issparse(sample):
        counts = np.bincount(sample.indices, minlength=width)
        columns = np.argsort(-counts, kind="stable")[: _SAMPLE_CELLS // len(rows)]
        columns = columns[counts[columns] >= _FEWEST_VALUES]
        sample = sample[:, columns].toarray()

    def measure(part: slice) -> None:
        values, places = np.array(sample[:, part].T, np.float64, order="C"), columns[part]
        values.sort()
        median[places] = values[:, len(rows) // 2]
        gaps = np.sort(np.abs(values - median[places, None]))
        counts = np.count_nonzero(gaps, axis=1)
        distinct = 1 + np.count_nonzero(values[:, 1:] != values[:, :-1], axis=1)
        known = np.flatnonzero((counts >= _FEWEST_VALUES) & (distinct >= _FEWEST_DISTINCT))
        gap[places[known]] = gaps[known, len(rows) - 1 - counts[known] // 2]

    run_all(measure, slices(len(columns), max(1, _SORTED_CELLS // len(rows))), n_threads)
    return median, gap


def _stand_apart(gaps: Floats, typical: float) -> bool:
    """Return whether a few gaps lie far beyond all others, which have no heavy tail themselves."""
    few = max(1, int(_STRAY_SHARE * np.count_nonzero(gaps)))
    far = gaps > 3 * _SWAMPED * typical
    if not 0 < np.count_nonzero(far) <= few:
        return False
    return bool(gaps.max() > _LEAP * gaps.max(initial=typical, where=~far))


def quantiles_of_swollen(table: Floats, moments: Moments) -> Floats | None:
    """Return a row of quantiles for each column that its extremes dominate, and zeros for others.

    It is None unless some column is swamped, so that an ordinary table stays as it is.
    """
    if not any(_swamped_columns("contexts", table, moments)):
        return None
    swollen = np.flatnonzero(np.sqrt(moments.variance) > _SWOLLEN * _ordinary(table)[1])
    quantiles = np.zeros((table.shape[1], len(_SCORES)))
    quantiles[swollen] = quantiles_of(table[:, swollen])
    return quantiles


def quantiles_of(table: Floats) -> Floats:
    """Return a row of quantiles for each column, as `normal_scores` takes them."""
    rows = [np.quantile(column, ndtr(_SCORES), method="nearest") for column in table.T]
    return np.array(rows, np.float64).reshape(-1, len(_SCORES))


def fits_columns(quantiles: Floats | None, width: int) -> bool:
    """Return whether quantiles from a file, if any, are those of so many columns."""
    return quantiles is None or quantiles.shape == (width, len(_SCORES))


def normal_scores(table: Floats, quantiles: Floats | None) -> Floats:
    """Return a table in which each column that has quantiles is about standard normal."""
    if quantiles is None:
        return table
    table = table.astype(np.float64)
    for j in np.flatnonzero(np.ptp(quantiles, axis=1)):
        knots, owners = np.unique(quantiles[j], return_inverse=True)
        scores = np.bincount(owners, _SCORES) / np.bincount(owners)
        table[:, j] = np.interp(table[:, j], knots, scores)
    return table


def indicators(moments: Moments) -> Flags:
    """Return the columns whose variance shows that they hold zeros and ones."""
    bernoulli = moments.mean * (1 - moments.mean)
    return (moments.variance > 0) & (np.abs(moments.variance - bernoulli) <= 1e-6 * bernoulli)


def is_one_hot(moments: Moments | None) -> bool:
    """Return whether a table seems to hold one category of many levels, and nothing else."""
    if moments is None:
        return False
    flags, is_empty = indicators(moments), (moments.mean == 0) & (moments.variance == 0)
    is_category = (flags | is_empty).all() and abs(moments.mean.sum() - 1) < 1e-6
    return bool(is_category and np.count_nonzero(flags) > _MANY_LEVELS)


def with_plain_indicators(moments: Moments) -> Moments:
    """Return moments that leave a table's indicators unscaled, if any of them is rare.

    Standardised, a rare level is huge, and a category counts as many columns rather than as one.
    """
    flags = indicators(moments)
    if not (moments.variance[flags] < _RARE * (1 - _RARE)).any():
        return moments
    return replace(moments, variance=np.where(flags, 1.0, moments.variance))


def unit_weight(weight: float, n: int) -> float:
    """Return the weight of one observation: 1, or the mean of weights too small to be counts."""
    return weight / n if _is_tiny(weight / n, n) else 1.0


def without_tiny_weights(arrays: RankingArrays) -> RankingArrays:
    """Return informative rankings with a mean weight of 1, if theirs are too small to be counts."""
    if arrays.weights is None:
        return arrays
    mean = arrays.weights.mean()
    return replace(arrays, weights=arrays.weights / mean) if _is_tiny(mean, len(arrays)) else arrays


def warn_about_tiny_weights(model: str, weight: float, n: int, needed: float) -> None:
    """Warn if n rankings have tiny weights, whose sum falls short of what the penalty needs."""
    if _is_tiny(weight / n, n) and weight < needed:
        warn(
            f"the weights of {n:,} rankings sum to {weight:.3g}, and weights count as repeats, so "
            f"the penalty of {model} outweighs the data; scale them to a mean of 1, or lower alpha",
            UserWarning,
        )


def _is_tiny(mean: float, n: int) -> bool:
    return mean < _TINY_WEIGHT or (n > 1 and mean * n < 1 + 1e-6)
