"""The base of the models that a solver fits, from memory or from shards."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from operator import concat
from typing import TYPE_CHECKING, Any, Self

from dyad._utils.typing import Floats, PathLike
from dyad.likelihood.base import Likelihood
from dyad.models.base import PLRanker, no_preferences, warn_about_labels
from dyad.rankings.batch import Batch
from dyad.rankings.outliers import find_swamped, warn_about_tiny_weights, warn_swamped
from dyad.rankings.schema import Schema
from dyad.rankings.shards import list_shards, open_shards
from dyad.rankings.unused import count_tied, describe_features, warn_about_tied
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Objective
from dyad.solvers.parts import LocalParts, Parts
from dyad.solvers.stats import DataStats
from dyad.solvers.utility import UtilityModel
from dyadcore.arrays import RankingArrays
from dyadcore.process import serial_blas

if TYPE_CHECKING:
    from dyadcore.torch.device import Device


@dataclass(frozen=True)
class Training:
    """All that one fit works with, beside the estimator's parameters."""

    parts: Parts
    stats: DataStats
    schema: Schema
    likelihood: Likelihood
    n_threads: int
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    device: Device | None = None
    is_merged: bool = False  # whether the weights count equal rankings

    @classmethod
    def of(
        cls,
        parts: Parts,
        schema: Schema,
        likelihood: Likelihood,
        n_threads: int,
        device: Device | None = None,
    ) -> Self:
        """Make the first pass over the parts."""
        sums = None if device is None else partial(_sums_on, device)
        stats = parts.total(DataStats.of, likelihood, schema.uses_labels, n_threads, sums)
        if (
            device is not None
            and isinstance(parts, LocalParts)
            and device.can_keep(stats.n_entries)
        ):
            parts = parts.held()  # mapped files need not be prepared for each pass
        return cls(parts, stats, schema, likelihood, n_threads, device=device)

    @property
    def local_parts(self) -> LocalParts:
        """The parts, for a solver that never runs on a cluster."""
        assert isinstance(self.parts, LocalParts)
        return self.parts

    def warn_about_data(self, weight_needed: float, *, tails: bool = False) -> None:
        """Warn of swamped columns, and of tiny weights that sum to less than a penalty needs."""
        stats, schema = self.stats, self.schema
        found = self.parts.total(find_swamped, stats.moments, tails, self.n_threads, combine=concat)
        warn_swamped(found, schema)
        warn_about_tiny_weights(schema.model, stats.weight, stats.n_informative, weight_needed)

    def objective(self, utility: UtilityModel) -> Objective:
        """Return the NLL of a utility model on these data."""
        return Objective(self.parts, self.stats, utility, self.likelihood)


def _sums_on(device: Device, table: Floats, weights: Floats, origin: Floats, _: int) -> Floats:
    return device.power_sums(table, weights, origin, None)


def _on_arrays(batch: Batch, function: Callable[[RankingArrays], Any]) -> Any:
    return function(batch.arrays)


class ParametricPL(PLRanker):
    """A model whose training sees its data one part at a time.

    A subclass implements `_train` and `_entries`.
    """

    # Whether an evaluation's parameters are few enough to send to a cluster.
    _can_distribute = True
    _takes_every_tie_rule = True

    @abstractmethod
    def _train(self, training: Training) -> None:
        """Learn, and set the fitted attributes."""

    def _refuse_early(self, schema: Schema) -> None:
        """Refuse, before any pass over the data, a model that cannot be fitted."""

    def _open_device(self) -> Device | None:
        """Return the device to fit on, if it is not the compiled kernels."""
        return None

    def _parts(self, *shards: Batch) -> LocalParts:
        """Return some shards as the parts to train on."""
        return LocalParts.of(*shards)

    def _condensed(self, parts: Parts, schema: Schema) -> Parts:
        """Return the parts, or others in which equal rankings are merged and counted by weights."""
        return parts

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        return self._matrix_from_entries(contexts, items)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Learn from rankings.

        Parameters
        ----------
        X : (n, r) table, Rankings, None, or shards
            One context for each ranking; it replaces any that `y` carries. An (n, K, d) array
            holds dyad features. `Rankings` stand alone, without `y`, and so do shards: a list of
            `Rankings` or of their files, or a folder from `Rankings.save_shards`.
        y : Rankings, (n, K) rank matrix, or (n,) labels
            In a rank matrix 1 is best and NaN is unobserved. Labels are top-1 choices.
        sample_weight : (n,) array, optional
            Multiplies the rankings' own weights.
        checkpoint : path, optional
            A file that keeps the progress. If it exists, the fit resumes from it. It is deleted
            when the fit ends.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> monday = Rankings.from_orderings([["tea", "rum"]] * 3)
        >>> tuesday = Rankings.from_orderings([["rum", "tea"]])
        >>> model = PlackettLuce(alpha=0).fit([monday, tuesday])  # two shards
        >>> round(float(model.worth_.max()), 2)
        0.75
        """
        shards = list_shards(X) if y is None else None
        if shards is None:
            data, schema = self._training_data(X, y, sample_weight)
            self._fit_parts(self._parts(schema.align(data)), schema, checkpoint)
            self._remember_contexts(data._contexts)
            self._warn_unused(describe_features(data))
            return self
        if sample_weight is not None:
            raise ValueError("shards carry their own weights, so sample_weight must be left out")
        self._validate_params()
        first, schema, aligned = open_shards(
            shards, type(self).__name__, self._inputs, self._formula
        )
        self._fit_parts(self._parts(*aligned), schema, checkpoint)
        self._remember_contexts(first._contexts)
        self._warn_unused(describe_features(first))
        return self

    def _fit(self, batch: Batch, schema: Schema) -> None:
        self._fit_parts(LocalParts.of(batch), schema, None)

    def _fit_parts(
        self, parts: Parts, schema: Schema, path: PathLike | None, n_threads: int | None = None
    ) -> None:
        with serial_blas():
            self._refuse_early(schema)
            device = self._open_device()
            # A checkpoint knows its data as they were given.
            used = self._condensed(parts, schema) if path is None else parts
            n_threads = n_threads or self._n_threads
            likelihood = self._likelihood.for_data(partial(used.total, _on_arrays), n_threads)
            training = Training.of(used, schema, likelihood, n_threads, device)
            stats = training.stats
            if not stats.weight:
                raise no_preferences(stats.n_rankings, schema.n_items)
            checkpoint = Checkpoint.of(path, self, parts, stats)
            if schema.uses_labels:
                warn_about_labels(stats.label_weights, stats.label_groups, schema)
            self._train(replace(training, checkpoint=checkpoint, is_merged=used is not parts))
        self._remember(schema, stats.dtype, stats.varying)
        checkpoint.finish()
        if stats.n_informative < stats.n_rankings:
            tied = used.total(count_tied, training.likelihood.effective_weights)
            tied = tied if used is parts else tied[:, [1, 1]]  # merged weights are numbers
            warn_about_tied(tied, schema.model, self._can_count_draws)
