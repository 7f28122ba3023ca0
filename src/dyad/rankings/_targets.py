"""The forms that a target `y` may take."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dyad.rankings._container import Rankings
from dyad.rankings._data import Data
from dyad.rankings._matrices import from_matrix
from dyad.rankings._sequences import from_choices


def count_axes(value: Any) -> int:
    """Return the dimensions of an array-like without converting it; ragged lists count as 2."""
    if hasattr(value, "ndim"):
        return int(value.ndim)
    if isinstance(value, list | tuple):
        return 1 + (count_axes(value[0]) if len(value) else 0)
    return np.asarray(value).ndim


def read_target(y: Any, known_labels: pd.Index | None = None) -> Data:
    """Read `Rankings`, a rank matrix in which NaN is unobserved, or one chosen label a row."""
    if isinstance(y, Rankings):
        return y._data
    y = list(y) if isinstance(y, Iterator) else y
    if count_axes(y) == 1:
        return from_choices(y, known_labels)
    if isinstance(y, list | tuple) and len({len(row) for row in y}) > 1:
        raise ValueError(
            "y's rows differ in length, so it is no rank matrix; for lists of items, best first, "
            "pass Rankings.from_orderings(y)"
        )
    return from_matrix(y, "y", unranked="unobserved")
