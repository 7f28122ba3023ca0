"""Selective-sampling SGD for the bilinear similarity xᵀWx′ (Algorithms 1 and 4).

For (x₁, x₂) ≻ (x₃, x₄), which has probability P, a step adds η (1 − P) (x₁x₂ᵀ − x₃x₄ᵀ) to W and
then divides W by 1 + η · decay. Done one by one, each step streams all of W through memory
twice. So the updates are delayed, exactly: the left members of a block of steps are multiplied by
W in one GEMM, each product is corrected for the rank-one terms still pending, and another GEMM
applies those. Very sparse rows are cheaper still when stepped on directly.

Importing this module imports Numba.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from scipy import sparse

from dyadcore.blas import multiply
from dyadcore.lists import Floats, Ints
from dyadcore.parallel import run_all

_PANEL = 512  # rows or columns of W in one thread's product
_RUN = 16  # steps whose corrections are left to the scalar loop
_SCATTERED = 120  # the cost of touching one weight directly, in multiply-adds of a GEMM


def _compiled(function: Callable[..., Any]) -> Any:
    # Only sums may be reordered, so that they vectorise; NaN and subnormals keep their meaning.
    options: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no folder to write the cache in
        return numba.njit(**options)(function)


@dataclass(frozen=True)
class Draws:
    """A block of steps: ``(first[t], second[t, j]) ≻ (third[t], fourth[t, j])`` for try j."""

    first: Ints
    second: Ints
    third: Ints
    fourth: Ints


@dataclass
class Counts:
    """Comparisons that were looked at, and those that changed W."""

    draws: int = 0
    updates: int = 0


@_compiled
def _dot(row: Floats, samples: Any, i: int) -> float:
    values, columns, starts = samples
    total = row.dtype.type(0)
    if len(starts):
        for k in range(starts[i], starts[i + 1]):
            total += row[columns[k]] * values[k]
    else:
        own = values[i * len(row) : (i + 1) * len(row)]
        for j in range(len(row)):
            total += row[j] * own[j]
    return total  # type: ignore[return-value]


@_compiled
def _add(row: Floats, factor: float, samples: Any, i: int) -> None:
    values, columns, starts = samples
    own_factor = row.dtype.type(factor)
    if len(starts):
        for k in range(starts[i], starts[i + 1]):
            row[columns[k]] += own_factor * values[k]
    else:
        own = values[i * len(row) : (i + 1) * len(row)]
        for j in range(len(row)):
            row[j] += own_factor * own[j]


@_compiled
def _utility(table: Floats, direct: bool, samples: Any, left: int, right: int) -> float:
    """Return leftᵀ W right: from W and a sparse sample, or from that sample's row of products."""
    if not direct:
        return _dot(table[left], samples, right)
    values, columns, starts = samples
    total = 0.0
    for k in range(starts[left], starts[left + 1]):
        total += values[k] * _dot(table[columns[k]], samples, right)
    return total


@_compiled
def _update(table: Floats, direct: bool, samples: Any, left: int, right: int, size: float) -> None:
    """Add size · left rightᵀ: to W, or to what is pending for that left member."""
    if not direct:
        _add(table[left], size, samples, right)
        return
    values, columns, starts = samples
    for k in range(starts[left], starts[left + 1]):
        _add(table[columns[k]], size * values[k], samples, right)


@_compiled
def _steps(
    samples: Any,
    direct: bool,
    products: Floats,
    pending: Floats,
    gram: Floats,
    first: Ints,
    second: Ints,
    third: Ints,
    fourth: Ints,
    threshold: float,
    rate: float,
    unit: float,
    decay: float,
    shrink: float,
    updates: int,
) -> tuple[float, int, int]:
    """Take a run of steps. W is `shrink` times the arrays, so that decay costs one division.

    If `direct`, both `products` and `pending` are W. Otherwise `first` and `third` number their
    rows, in rising order. Return `shrink`, the updates so far, and the draws of this run.
    """
    draws = 0
    for t in range(len(first)):
        a, b = first[t], third[t]
        for i in range(0 if direct else a, 0 if direct else b + 1):
            for j in range(first[0], a):
                overlap, row, earlier = gram[i, j], products[i], pending[j]
                for k in range(len(row)):
                    row[k] += overlap * earlier[k]
        for j in range(fourth.shape[1]):
            draws += 1
            better = _utility(products, direct, samples, a, second[t, j])
            worse = _utility(products, direct, samples, b, fourth[t, j])
            agreement = 1 / (1 + np.exp(shrink * (worse - better)))
            if agreement < threshold:
                eta = rate / (1 + rate * decay * updates)
                size = eta * unit * (1 - agreement) / shrink
                _update(pending, direct, samples, a, second[t, j], size)
                _update(pending, direct, samples, b, fourth[t, j], -size)
                shrink /= 1 + eta * decay
                updates += 1
                break
    return shrink, updates, draws


class Learner:
    """Trains W in place on the rows of X: a C-ordered array or a CSR matrix of W's precision.

    A candidate is taken if its probability is below `threshold`. Update t has the rate
    rate / (1 + rate · decay · t), and its gradient is multiplied by `unit`. Call `finish` last.
    """

    def __init__(
        self,
        W: Floats,
        X: Any,
        counts: Counts,
        *,
        threshold: float,
        rate: float,
        unit: float,
        decay: float,
        n_threads: int,
    ) -> None:
        self.W, self.X, self.counts, self.n_threads = W, X, counts, n_threads
        self.settings = float(threshold), float(rate), float(unit), float(decay)
        self.panels = [slice(start, start + _PANEL) for start in range(0, len(W), _PANEL)]
        self.shrink, self.direct = 1.0, False
        arrays = [np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32)]
        if sparse.issparse(X):
            arrays = [X.data, X.indices, X.indptr]
            self.direct = bool(_SCATTERED * (X.nnz / X.shape[0]) ** 2 < W.size)
        else:
            arrays[0] = X.reshape(-1)
        # Read-only views, so that Numba compiles once for arrays and memory maps alike.
        self.samples = tuple(np.asarray(array).view() for array in arrays)
        for view in self.samples:
            view.flags.writeable = False

    def learn(self, draws: Draws) -> None:
        """Take a block of steps."""
        if self.direct:
            self._run(self.W, self.W, self.W, draws, slice(None))
            if self.shrink < 1e-6:
                self.finish()
            return
        # A triplet's two dyads share one left member, and so one row of the products.
        own_row = draws.first != draws.third
        last = np.cumsum(1 + own_row) - 1
        members = np.empty(last[-1] + 1, np.int64)
        members[last], members[last - own_row] = draws.third, draws.first
        left = self.X[members]
        left = left.toarray() if sparse.issparse(left) else np.asarray(left)
        products, pending = np.empty_like(left), np.zeros_like(left)
        gram = np.zeros((len(left), len(left)), left.dtype)

        def overlaps(rows: slice) -> None:
            multiply(left[rows], left[: rows.stop], gram[rows, : rows.stop], transpose_b=True)

        run_all(lambda p: multiply(left, self.W[:, p], products[:, p]), self.panels, self.n_threads)
        bands = [slice(start, start + 64) for start in range(0, len(left), 64)][::-1]
        run_all(overlaps, bands, self.n_threads if len(self.panels) > 1 else 1)
        numbered = Draws(last - own_row, draws.second, last, draws.fourth)
        for start in range(0, len(last), _RUN):
            steps = slice(start, start + _RUN)
            done, end = numbered.first[start], last[steps][-1] + 1
            if done:
                multiply(gram[done:end, :done], pending[:done], products[done:end], keep=1)
            self._run(products, pending, gram, numbered, steps)

        # Steps that found no uncertain pair have nothing pending.
        if not (used := pending.any(axis=1)).all():
            left, pending = left[used], pending[used]
        if len(left):
            factors: dict[str, Any] = {
                "transpose_a": True,
                "factor": self.shrink,
                "keep": self.shrink,
            }
            run_all(
                lambda p: multiply(left[:, p], pending, self.W[p], **factors),
                self.panels,
                self.n_threads,
            )
            self.shrink = 1.0

    def _run(
        self, products: Floats, pending: Floats, gram: Floats, draws: Draws, steps: slice
    ) -> None:
        members = (draws.first[steps], draws.second[steps], draws.third[steps], draws.fourth[steps])
        self.shrink, self.counts.updates, n_draws = _steps(
            self.samples,
            self.direct,
            products,
            pending,
            gram,
            *members,
            *self.settings,
            self.shrink,
            self.counts.updates,
        )
        self.counts.draws += n_draws

    def finish(self) -> None:
        """Apply the decay that is still owed."""
        if self.shrink != 1:
            self.W *= self.shrink
            self.shrink = 1.0
