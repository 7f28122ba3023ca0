"""Keeping a fit's progress in a file, and finding it there again."""

import hashlib
import time
import zlib
from collections.abc import Callable, Iterable
from itertools import count
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dyad._utils.messages import Message, Option
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, PathLike
from dyad.likelihood.base import Likelihood
from dyad.persistence import archive, v2
from dyad.rankings.algebra import item_weights
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments, Moments, row_blocks
from dyad.solvers.objective import Point
from dyad.solvers.parts import Parts
from dyad.solvers.penalty import Penalty
from dyad.solvers.stats import DataStats
from dyadcore.parallel import ordered_sum

_PAUSE = 30  # times a write's duration, so that writing takes about 3% of a fit
_CHECKED_ROWS = 4096
_FREE_TO_CHANGE = ("device", "max_iter", "n_jobs", "verbose")


class OtherFitError(ValueError):
    """A checkpoint belongs to other data or parameters."""


class Checkpoint:
    """A solver's state between its iterations. Without a path, nothing is kept.

    `state` is what the last run left, and `settled` goes into the file with each new state.
    """

    def __init__(
        self, path: PathLike | None = None, fingerprint: str = "", earlier: Callable[[], str] = str
    ) -> None:
        self._path, self._fingerprint, self._due = path, fingerprint, 0.0
        self.state: dict[str, Any] = {}
        self.settled: dict[str, Any] = {}
        if path is not None and Path(path).exists():
            stored = archive.read(path, "checkpoint")
            with archive.reporting_damage(path):
                found, self.state = stored["fingerprint"], dict(stored["state"])
            if found != fingerprint and found != earlier():
                raise OtherFitError(
                    Message(
                        f"{path} is the checkpoint of a fit with other data or parameters; delete "
                        "it, or pass another file as ",
                        Option("checkpoint"),
                    )
                )

    @classmethod
    def of(cls, path: PathLike | None, model: Any, parts: Parts, stats: DataStats) -> "Checkpoint":
        """Return the checkpoint of a model's fit to some data."""
        if path is None:
            return cls()
        # A parameter at the value that it had before it existed leaves the fingerprint as it was.
        added = v2.PARAMETERS.get(model._schema_name(), {})
        parameters = {
            name: _plain(value)
            for name, value in model.get_params().items()
            if name not in _FREE_TO_CHANGE and (name not in added or value != added[name])
        }
        checksum = parts.total(_checksum)

        def fingerprint(columns: Iterable[tuple[Floats, Floats]]) -> str:
            rounded = [f"{value:.6g}" for pair in columns for value in np.concatenate(pair)]
            facts = type(model).__name__, parameters, rounded, f"{stats.weight:.9g}"
            return hashlib.sha256(repr((facts, checksum)).encode()).hexdigest()

        def of_formats_1_and_2() -> str:
            sides = _sides(parts.total(_moments_by_blas, model._likelihood))
            return fingerprint((side.mean, side.variance) for side in sides)

        # A centred column's mean is all rounding, so it counts only beside the column's spread.
        sides = _sides(stats.moments)
        columns = ((side.mean + np.pi * side.variance**0.5, side.variance) for side in sides)
        return cls(path, fingerprint(columns), of_formats_1_and_2)

    def first_rng(self, rng: np.random.RandomState) -> np.random.RandomState:
        """Return the generator as the first run had it, so that each run makes the same start."""
        if self._path is not None:
            rng.set_state(self.state.get("first_rng", rng).get_state())
            self.settled["first_rng"] = np.random.RandomState()
            self.settled["first_rng"].set_state(rng.get_state())
        return rng

    def keep(self, state: dict[str, Any]) -> None:
        """Write a state, unless the last write was only just now."""
        start = time.monotonic()
        if self._path is not None and start >= self._due:
            stored = {"fingerprint": self._fingerprint, "state": self.settled | state}
            archive.write(self._path, "checkpoint", stored)
            self._due = start + _PAUSE * (time.monotonic() - start)

    def recorder(self, progress: Progress, n_iter: int) -> Callable[[Point, Penalty], None]:
        """Return a callback that shows and keeps each point of a solver, after `n_iter` others."""
        counter = count(n_iter + 1)

        def record(point: Point, penalty: Penalty) -> None:
            progress.step(loss=penalty.value(point))
            self.keep({"theta": point.theta, "n_iter": next(counter)})

        return record

    def finish(self) -> None:
        """Delete the file, since the fit is over."""
        if self._path is not None:
            Path(self._path).unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return None
    return float(value) if isinstance(value, Real) else value


def _sides(moments: FeatureMoments) -> list[Moments]:
    return [side for side in (moments.contexts, moments.items, moments.dyads) if side]


def _moments_by_blas(batch: Batch, likelihood: Likelihood) -> FeatureMoments:
    """Return the moments with the very rounding that the earlier formats' fingerprints hold."""

    def sums(table: Floats, weights: Floats, origin: Floats, n_threads: int) -> list[Floats]:
        def part(rows: slice) -> list[Floats]:
            gaps = table[rows] - origin
            return [weights[rows] @ gaps, weights[rows] @ gaps**2]

        return ordered_sum(part, row_blocks(table), n_threads)

    weights_of = likelihood.effective_weights
    by_item = np.empty(0) if batch.table is None else item_weights(batch.arrays, weights_of)
    return FeatureMoments.of(batch, weights_of(batch.arrays), by_item, 1, sums)


def _checksum(batch: Batch) -> int:
    """Cover the rankings in full, and the tables by evenly spaced rows."""
    arrays = batch.arrays
    tied = None if arrays.tied is None else arrays.tied > 0
    checked: list[Any] = [arrays.offsets, arrays.items, tied, arrays.weights, arrays.context]
    for table in batch.contexts, batch.table, arrays.features:
        if table is not None:
            rows: Any = table[:: 1 + table.shape[0] // _CHECKED_ROWS]
            checked += [rows.data, rows.indices] if issparse(rows) else [rows]
    checksum = int(arrays.open_tail)
    for array in checked:
        checksum = checksum if array is None else zlib.crc32(array.ravel().data, checksum)
    return checksum
