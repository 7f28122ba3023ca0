"""`fit` for the models that can learn from more data than fit in memory."""

from abc import abstractmethod
from typing import Any, Self

from dyad._utils.typing import PathLike
from dyad.models.base import PLRanker, no_evidence, warn_about_labels
from dyad.rankings import files
from dyad.rankings.batch import Batch
from dyad.rankings.schema import Schema
from dyad.rankings.shards import ShardSchema, list_shards
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.parts import DataStats, LocalParts, Parts
from dyadcore.parallel import serial_blas


class ShardedRanker(PLRanker):
    """A model whose training sees its data one part at a time."""

    @abstractmethod
    def _fit_shards(
        self, parts: Parts, stats: DataStats, schema: Schema, checkpoint: Checkpoint
    ) -> None:
        """Learn from parts that are `Batch`."""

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
        """
        if y is not None or (shards := list_shards(X)) is None:
            data, schema = self._training_data(X, y, sample_weight)
            self._fit_parts(LocalParts.of(schema.align(data)), schema, checkpoint)
            self._remember_contexts(data._contexts)
            return self
        if sample_weight is not None:
            raise ValueError("shards carry their own weights, so sample_weight must be left out")
        self._validate_params()
        opened = [shard.opened() for shard in shards]
        pattern = ShardSchema.of(opened[0], type(self).__name__, self._uses)
        aligned = [
            pattern.aligned(shard.name, data, files.items_digest(data))
            for shard, data in zip(shards, opened, strict=True)
        ]
        self._fit_parts(LocalParts.of(*aligned), pattern.schema, checkpoint)
        self._remember_contexts(opened[0]._contexts)
        return self

    def _fit(self, batch: Batch, schema: Schema) -> None:
        self._fit_parts(LocalParts.of(batch), schema, None)

    def _census(self, parts: Parts, schema: Schema) -> DataStats:
        return parts.total(DataStats.of, schema.uses_labels, self._n_threads)

    def _fit_parts(self, parts: Parts, schema: Schema, path: PathLike | None) -> None:
        with serial_blas():
            self._refuse_early(schema)
            stats = self._census(parts, schema)
            if not stats.weight:
                raise no_evidence(stats.n_rankings, schema.n_items)
            checkpoint = Checkpoint.of(path, self, parts, stats)
            if schema.uses_labels:
                warn_about_labels(stats.label_evidence, stats.label_groups, schema)
            self._fit_shards(parts, stats, schema, checkpoint)
        self._remember(schema, stats.dtype, stats.varying)
        checkpoint.finish()

    def _refuse_early(self, schema: Schema) -> None:
        """Refuse, before any pass over the data, a model that cannot be fitted."""
