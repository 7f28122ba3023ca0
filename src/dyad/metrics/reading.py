"""Joining a prediction to the truth, as all metrics do."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas
from dyad._utils.messages import warn
from dyad._utils.typing import Floats
from dyad.rankings import Rankings
from dyad.rankings.algebra import (
    entry_ranks,
    keep_entries,
)
from dyad.rankings.alignment import align_cells
from dyad.rankings.grades import cannot_be_ranks
from dyad.rankings.ids import locator
from dyad.rankings.tables import with_ids
from dyad.rankings.targets import read_target
from dyadcore import drivers
from dyadcore.parallel import count_threads


def read_prediction(
    y_true: Any, y_pred: Any, utilities: Any, sample_weight: Any
) -> tuple[Rankings, Floats]:
    """Return the truth, and for each of its entries a value of which higher is better."""
    if (y_pred is None) == (utilities is None):
        raise ValueError("pass exactly one of y_pred (ranks) and utilities=")
    data = read_target(y_true, what="y_true")._reweighted(sample_weight)
    given, what = (utilities, "utilities") if y_pred is None else (y_pred, "y_pred")
    if isinstance(given, Rankings):
        given = pd.DataFrame(given.to_ranks(), given._row_ids().names, given.item_names)
    if isinstance(given := as_pandas(given), pd.DataFrame):
        given = align_cells(with_ids(given), data._row_ids().names, data.item_names, what)
    values, arrays = np.asarray(given, np.float64), data._arrays
    if data._calibrated and values.shape == (len(arrays), arrays.n_items - 1):
        data = without_calibration(data)
        arrays = data._arrays
    if values.shape == (len(arrays), arrays.n_items) and not arrays.varying:
        whole = arrays.chunk()
        data, values = data._replace(arrays=whole), values[whole.cells()]
    elif y_pred is not None or values.shape != (arrays.n_entries,):
        hint = ""
        if arrays.varying:
            hint = "; their contexts vary, so pass one utility for each entry"
        elif arrays.open_tail:
            hint = "; if y_true lacks some labels, use a scorer, which knows all"
        raise ValueError(
            f"{what} has shape {values.shape}, but y_true has {len(arrays)} rankings of "
            f"{arrays.n_items} items, with {arrays.n_entries} entries{hint}"
        )
    refuse_entries(data, np.isnan(values), f"{what} is NaN for an item that it lists")
    if y_pred is None:
        return data, values
    # Negated utilities are ranks enough, so the agreement with the truth decides.
    if len(data) > 1 and cannot_be_ranks(values):
        taus = drivers.kendall(data._arrays, -values, count_threads(None))
        if np.nansum(taus) < 0:
            warn(
                "y_pred is read as ranks, of which the lowest is best, but it looks like utilities "
                "or probabilities; pass values of which higher is better as utilities=",
                UserWarning,
            )
    return data, -values


def without_calibration(data: Rankings) -> Rankings:
    """Drop the calibration label, and keep what it said as scores of 1 and 0."""
    arrays = data._arrays
    real, ranks = arrays.items < arrays.n_items - 1, entry_ranks(arrays)
    relevant = ranks < arrays.spread(arrays.reduce(np.add, ranks * ~real))
    arrays = keep_entries(replace(arrays, scores=relevant * 1.0, n_items=arrays.n_items - 1), real)
    return data._replace(arrays=arrays, calibrated=False)


def refuse_entries(data: Rankings, entries: Any, reason: str) -> None:
    """Raise an error that names the ranking of the first flagged entry."""
    if entries.any():
        place = locator(data.offsets, data.names)
        raise ValueError(f"{place(int(np.argmax(entries)))}: {reason}")


def read_cutoff(k: int | None) -> float:
    """Return k, or infinity for None."""
    if k is not None and (not isinstance(k, Integral) or k < 1):
        raise ValueError(f"k must be a whole number of 1 or more, not {k!r}")
    return np.inf if k is None else k
