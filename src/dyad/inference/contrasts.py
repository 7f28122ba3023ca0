"""Linear combinations of the coefficients that `summary` reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import dense, require_memory
from dyad._utils.messages import IdentifiabilityWarning, as_text, show, show_some, warn
from dyad._utils.typing import Flags, Floats
from dyad.inference.fit import standard_errors
from dyad.inference.labels import LabelCovariance
from dyad.inference.summary import Coefficients, anchors_of, contrasts
from dyadcore.parallel import slices

_ROUNDING = 1e-6
_CELLS = 1 << 22


@dataclass(frozen=True)
class Estimates:
    """The coefficients ``matrix @ θ``, of which some are `held` at 0.

    Each column of `open_moves` is a change of the coefficients that changes no utility gap and
    no reference. Both matrices are dense or sparse.
    """

    coefficients: Coefficients
    theta: Floats
    covariance: Any
    matrix: Any
    held: Flags
    open_moves: Any

    @classmethod
    def of(
        cls, coefficients: Coefficients, theta: Floats, covariance: Any, null_space: Floats | None
    ) -> Estimates:
        """Hold coefficients as `summary` does; a `LabelCovariance` needs no null space."""
        if isinstance(covariance, LabelCovariance):
            size, groups = len(theta), covariance.groups[coefficients.matrix.indices]
            anchors, held = anchors_of(coefficients, groups), np.zeros(size, bool)
            held[anchors] = True
            matrix = coefficients.matrix - coefficients.matrix[anchors[groups]]
            moves = sparse.csc_array((np.ones(size), (np.arange(size), groups)))
        else:
            assert null_space is not None
            matrix, held, moves = contrasts(coefficients, null_space)
            anchors = np.flatnonzero(held)
        is_open = ~coefficients.is_reference[anchors]
        return cls(coefficients, theta, covariance, matrix, held, moves[:, np.flatnonzero(is_open)])

    @property
    def is_reference(self) -> Flags:
        """The coefficients that are 0 by definition."""
        return self.held & self.coefficients.is_reference

    def covariance_table(self) -> pd.DataFrame:
        """Return the covariance of all but the references; NaN marks what is not identified."""
        shown = np.flatnonzero(~self.is_reference)
        size, matrix = len(shown), self.matrix[shown]
        require_memory(16.0 * size**2, f"the covariance of {size:,} coefficients", "use contrast")
        result = np.empty((size, size))
        for part in slices(size, 1 + _CELLS // len(self.theta)):
            result[:, part] = matrix @ (self.covariance @ dense(matrix[part]).T)
        result += result.T
        result /= 2
        result[self.held[shown]] = result[:, self.held[shown]] = np.nan
        names = self.coefficients.names[shown]
        return pd.DataFrame(result, names, names, copy=False)

    def gradients(self, weights: Any, names: pd.Index) -> Floats:
        """Return the gradient in θ of each row of sparse weights; NaN if it is not identified."""
        size = float(weights.shape[0]) * len(self.theta)
        require_memory(40 * size, f"{len(names):,} combinations", "take fewer at a time")
        gradients, moves = dense(weights @ self.matrix), self.open_moves
        is_open = np.abs(dense(weights @ moves)) > _ROUNDING * dense(abs(weights) @ abs(moves))
        if (rows := is_open.any(axis=1)).any():
            gradients[rows] = np.nan
            warn(
                f"the data do not determine {show_some(names[rows])}; summary says which "
                "coefficients cannot be identified",
                IdentifiabilityWarning,
            )
        return gradients

    def errors(self, gradients: Floats) -> Floats:
        """Return the delta method's error for each row of gradients in θ."""
        return standard_errors(gradients, self.covariance)


def read_contrasts(given: Any, known: pd.Index) -> tuple[Any, pd.Index]:
    """Return a sparse row of weights on the `known` names for each contrast, and their labels."""
    rows = _rows(given)
    places = pd.Series(np.arange(len(known)), known)
    matrix = sparse.lil_array((len(rows), len(known)))
    for row, (_, weights) in enumerate(rows):
        for key, weight in weights.items():
            name = as_text(key) if str(key) not in places else str(key)
            if name not in places:
                close = [f"the nearest is {c!r}" for c in get_close_matches(name, list(known), 1)]
                others = close[0] if close else f"they are {show_some(known, 8)}"
                raise ValueError(f"there is no coefficient {name!r}; {others}")
            if np.ndim(places[name]):
                raise ValueError(
                    f"two coefficients are called {name!r}; rename an item or a column"
                )
            if not isinstance(weight, int | float | np.integer | np.floating) or np.isinf(weight):
                raise ValueError(f"the weight of {name!r} must be a number, not {show(weight)}")
            if np.isnan(weight) and not isinstance(given, pd.DataFrame):
                raise ValueError(f"the weight of {name!r} is NaN")
            matrix[row, places[name]] += np.nan_to_num(weight)
    labels = [_written(weights) if label is None else label for label, weights in rows]
    return matrix.tocsr(), pd.Index(labels, tupleize_cols=False)


def _rows(given: Any) -> list[tuple[Any, Any]]:
    """Return each contrast's label, if it has one, and its weights by name."""
    rows: list[tuple[Any, Any]] = []
    if isinstance(given, pd.DataFrame):
        rows = list(given.iterrows())
    elif isinstance(given, Mapping) and all(map(_has_names, given.values())):
        rows = list(given.items())
    elif isinstance(given, list | tuple):
        rows = [(None, weights) for weights in given]
    else:
        rows = [(None, given)]
    if not rows or not all(_has_names(weights) and len(weights) for _, weights in rows):
        raise ValueError(
            "a contrast is a dict from coefficients' names to weights, such as {'a': 1, 'b': -1}; "
            "several go in a list, in a dict by their labels, or in the rows of a data frame"
        )
    return rows


def _has_names(weights: Any) -> bool:
    return isinstance(weights, Mapping | pd.Series)


def _written(weights: Any) -> str:
    """Return a contrast as in ``a - 0.5 b``."""
    terms = (
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} '}{name}"
        for name, weight in weights.items()
    )
    return " ".join(terms).removeprefix("+ ")
