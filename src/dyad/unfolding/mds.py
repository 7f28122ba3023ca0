"""Metric multidimensional scaling."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from dyad._utils.frames import as_pandas, index_of
from dyad._utils.memory import require_memory
from dyad._utils.typing import Flags, Floats
from dyad.rankings.ids import find_rows, match_rows
from dyad.rankings.tables import count_axes, read_numbers
from dyad.unfolding.majorise import SmacofResult, choose_start, majorise
from dyadcore.parallel import count_threads, slices
from dyadcore.process import serial_blas
from dyadcore.stress import Block, survey

_TILE = 256


def smacof(
    delta: Any,
    weights: Any = None,
    init: Any = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    *,
    n_components: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | str = "auto",
) -> SmacofResult:
    """Place points so that their distances match dissimilarities: minimise Σ w (δ − d)².

    Parameters
    ----------
    delta : (n, n) array
        Symmetric and not negative, with 0 on the diagonal. NaN is missing.
    weights : (n, n) array, optional
        Symmetric and not negative. The pairs with weight must link all points.
    init : "classical", "random" or (n, n_components) array
        By default classical scaling, with the mean dissimilarity for pairs without weight.
    max_iter : int
        The most iterations; reaching it gives a warning.
    tol : float
        The iteration stops when the squared stress falls by less.
    n_components : int, optional
        By default 2, or the width of `init`.
    random_state : int, RandomState or None
        Seeds the random start.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" shows that of a long run on a terminal.

    Returns
    -------
    SmacofResult
        With `embedding`, `stress`, `n_iter` and `stress_curve`.

    References
    ----------
    de Leeuw (1977). Applications of convex analysis to multidimensional scaling. Recent
    Developments in Statistics.

    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. Equation 39.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import smacof
    >>> points = smacof([[0, 3, 4], [3, 0, 5], [4, 5, 0]]).embedding
    >>> print(np.linalg.norm(points[1] - points[2]).round(3))
    5.0
    """
    delta, weights, init = _labelled(delta), _labelled(weights), as_pandas(init)
    if n_components is None:
        n_components = np.shape(init)[1] if count_axes(init) == 2 else 2
    for name, value in ("max_iter", max_iter), ("n_components", n_components):
        if not isinstance(value, Integral) or value < 1:
            raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}")
    if not isinstance(tol, Real) or not tol >= 0:
        raise ValueError(f"tol must be 0 or more, not {tol!r}")
    if isinstance(init, pd.DataFrame):
        init = init.iloc[match_rows(index_of(init), index_of(delta), "init")]
    n_threads = count_threads(n_jobs)
    delta, weights, largest = _read(delta, weights, n_threads)
    n = len(delta)
    block = Block(slice(0, n), slice(0, n), delta, weights=weights)

    def filled() -> list[Block]:
        if weights is None:
            return [block]
        gaps = np.where(weights > 0, delta, np.vdot(weights, delta) / weights.sum())
        np.fill_diagonal(gaps, 0)
        return [replace(block, delta=gaps)]

    solve = None if weights is None else _inverse_laplacian(weights)
    with serial_blas():
        start = choose_start(init, filled, n, n_components, random_state, n_threads) * largest
        return majorise([block], solve, start, max_iter, tol, n_threads, verbose)


def _labelled(matrix: Any) -> Any:
    """Name the rows of a square frame that has no index after its columns."""
    matrix = as_pandas(matrix)
    if isinstance(matrix, pd.DataFrame) and index_of(matrix) is None:
        return matrix.set_axis(matrix.columns) if len(matrix) == matrix.shape[1] else matrix
    return matrix


def _read(delta: Any, weights: Any, n_threads: int) -> tuple[Floats, Floats | None, float]:
    """Return checked float64 matrices, with 0 in both for a missing pair, and the largest delta."""
    shape: tuple[int, ...] = getattr(delta, "shape", ())
    if len(shape) == 2:
        copies = 1 if weights is None else 5
        require_memory(
            8.0 * copies * shape[0] * shape[1], f"SMACOF on {shape[0]:,} points", "use fewer"
        )
    if sparse.issparse(delta):
        raise ValueError(
            "delta is sparse, so its gaps could be 0 or missing; make it dense, with NaN"
        )
    if isinstance(delta, pd.DataFrame) and isinstance(weights, pd.DataFrame):
        rows = find_rows(weights.index, delta.index, "the index of weights")
        weights = weights.iloc[rows, find_rows(weights.columns, delta.columns, "its header")]
    if weights is not None:
        # The diagonal does not count, and weights such as 1/δ are infinite there.
        weights = read_numbers(weights, "weights").values.copy()
        np.fill_diagonal(weights, 0)
    values, largest, has_gaps = _square(delta, "delta", n_threads)
    bad = np.flatnonzero(values.diagonal() > 1e-6 * largest)
    if bad.size:
        raise ValueError(
            f"delta: row {bad[0]}, column {bad[0]} is not 0; "
            "turn similarities into dissimilarities first"
        )
    if weights is not None or has_gaps:
        if weights is None:
            weights = np.ones_like(values)
        else:
            weights, _, has_nan = _square(weights, "weights", n_threads)
            if weights.shape != values.shape or has_nan:
                raise ValueError(f"weights must have delta's shape, {values.shape}, and no NaN")
        weights = np.where(np.isnan(values), 0, weights)
        np.fill_diagonal(weights, 0)
        values = np.where(weights > 0, values, 0)
        _require_links(weights > 0)
        weights /= weights.max()
        largest = float(values.max())
    if not largest:
        raise ValueError("all dissimilarities are zero, so there is nothing to map")
    if not 1e-100 < largest < 1e100:
        raise ValueError(f"the largest dissimilarity is {largest:g}; rescale them")
    return values, weights, largest


def _square(matrix: Any, what: str, n_threads: int) -> tuple[Floats, float, bool]:
    """Return a checked symmetric matrix, its largest entry, and whether it has NaN."""
    values = read_numbers(matrix, what).values.astype(np.float64, copy=False)
    n = len(values)
    if values.shape != (n, n) or n < 2:
        raise ValueError(
            f"{what} must be square, for two points or more, but has shape {values.shape}"
        )
    low, high, asymmetry, has_nan = survey(values, n_threads)
    if low < 0 or high == np.inf:
        row, column = np.argwhere((values < 0) | (values == np.inf))[0]
        raise ValueError(
            f"{what}: row {row}, column {column} is {values[row, column]}; "
            "it must be finite and not negative"
        )
    for rows in slices(n, _TILE) if asymmetry > 1e-7 * max(high, 0) else []:
        close = np.isclose(values[rows], values[:, rows].T, 0, 1e-7 * high, equal_nan=True)
        if not close.all():
            row, column = np.argwhere(~close)[0] + (rows.start, 0)
            raise ValueError(
                f"{what} is asymmetric: row {row}, column {column} is {values[row, column]}, "
                f"but its mirror is {values[column, row]}; average it with its transpose"
            )
    return values, high, has_nan


def _require_links(linked: Flags) -> None:
    reached = frontier = np.arange(len(linked)) == 0
    while frontier.any():
        frontier = linked[frontier].any(axis=0) & ~reached
        reached = reached | frontier
    if not reached.all():
        raise ValueError(
            f"no chain of weighted, known dissimilarities links point 0 to point "
            f"{np.argmin(reached)}, so their distance is arbitrary; map the groups apart"
        )


def _inverse_laplacian(weights: Floats) -> Callable[[Floats], Floats]:
    """Return V⁺ for centred columns: adding a constant to V removes its one null direction."""
    V = weights.mean() - weights
    V[np.diag_indices_from(V)] += weights.sum(axis=1)
    try:
        factor = cho_factor(V.T, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise ValueError(
            "some points are linked to the rest only by vanishing weights; raise those"
        ) from None
    return partial(cho_solve, factor, check_finite=False)
