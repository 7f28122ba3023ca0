"""`fit` for the models that can learn from more data than fit in memory."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dyad.models.base import PLRanker, no_evidence, warn_about_labels
from dyad.models.inputs import Schema
from dyad.optimize.checkpoint import Checkpoint
from dyad.optimize.parts import Census, LocalParts, Parts
from dyad.rankings import Rankings, _files
from dyad.rankings._data import Data
from dyad.rankings._dyads import Dyads
from dyad.storage.atomic import PathLike
from dyadcore.parallel import serial_blas


@dataclass(frozen=True)
class Shard:
    """A shard's place in its list, and its path or its data."""

    number: int
    source: Data | str

    @property
    def name(self) -> str:
        """How messages call it."""
        return f"shard {self.number}" + (
            f" ({self.source})" if isinstance(self.source, str) else ""
        )

    def opened(self) -> Data:
        """Return its data; a file is mapped."""
        return (
            _files.load(self.source, mapped=True) if isinstance(self.source, str) else self.source
        )


def list_shards(given: Any) -> list[Shard] | None:
    """Return the shards of a folder, a path or a list of paths and `Rankings`; else None."""
    kinds = (Rankings, str, os.PathLike)
    if isinstance(given, str | os.PathLike):
        given = _files.shard_paths(given) if os.path.isdir(given) else [given]
    if not (isinstance(given, Sequence) and len(given) and isinstance(given[0], kinds)):
        return None
    for number, own in enumerate(given):
        if not isinstance(own, kinds):
            raise TypeError(f"shard {number} is a {type(own).__name__}, not Rankings or a path")
    return [
        Shard(number, own._data if isinstance(own, Rankings) else os.path.abspath(own))
        for number, own in enumerate(given)
    ]


@dataclass(frozen=True)
class Pattern:
    """What the first shard looks like, and so must all."""

    schema: Schema
    digest: str
    varying: bool
    uses: frozenset[str]

    @classmethod
    def of(cls, data: Data, model: str, uses: frozenset[str]) -> "Pattern":
        """Describe the first shard."""
        schema = Schema.of(data, model, uses)
        return cls(schema, _files.items_digest(data), data.lists.varying, uses)

    def aligned(self, name: str, data: Data, digest: str) -> Dyads:
        """Return a shard in the model's terms, with the one item table."""
        schema = self.schema
        try:
            if digest != self.digest and not data.anonymous:
                raise ValueError(
                    "its items differ in number, names, order or features; build all shards with "
                    "the same items= or item_names="
                )
            for kind, own, width in [
                ("contexts", data.contexts, schema.n_contexts),
                ("dyads", data.lists.features, schema.n_dyad_features),
            ]:
                if kind in self.uses and own is not None and not width:
                    raise ValueError(f"its {kind} have features, and those of the first do not")
            items = np.arange(data.lists.n_items) if data.anonymous else schema.candidates(None)
            dyads = schema.align(data.recoded(schema.encodings), items=items)
            if dyads.lists.varying and not self.varying:
                raise ValueError("its context varies within a ranking; put such a shard first")
        except ValueError as error:
            raise ValueError(f"{name} does not match the first: {error}") from None
        if self.varying and schema.n_contexts and not dyads.lists.varying:
            lists = dyads.lists.chunk()
            dyads = replace(
                dyads, lists=replace(lists, context=lists.entry_contexts(), varying=True)
            )
        return dyads


class ShardedRanker(PLRanker):
    """A model whose training sees its data one part at a time."""

    @abstractmethod
    def _fit_shards(
        self, parts: Parts, census: Census, schema: Schema, checkpoint: Checkpoint
    ) -> None:
        """Learn from parts that are `Dyads`."""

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
            self._remember_contexts(data.contexts)
            return self
        if sample_weight is not None:
            raise ValueError("shards carry their own weights, so sample_weight must be left out")
        self._validate_params()
        opened = [shard.opened() for shard in shards]
        pattern = Pattern.of(opened[0], type(self).__name__, self._uses)
        aligned = [
            pattern.aligned(shard.name, data, _files.items_digest(data))
            for shard, data in zip(shards, opened, strict=True)
        ]
        self._fit_parts(LocalParts.of(*aligned), pattern.schema, checkpoint)
        self._remember_contexts(opened[0].contexts)
        return self

    def _fit(self, dyads: Dyads, schema: Schema) -> None:
        self._fit_parts(LocalParts.of(dyads), schema, None)

    def _census(self, parts: Parts, schema: Schema) -> Census:
        return parts.total(Census.of, schema.uses_labels, self._n_threads)

    def _fit_parts(self, parts: Parts, schema: Schema, path: PathLike | None) -> None:
        with serial_blas():
            self._refuse_early(schema)
            census = self._census(parts, schema)
            if not census.weight:
                raise no_evidence(census.n_rankings, schema.n_items)
            checkpoint = Checkpoint.of(path, self, parts, census)
            if schema.uses_labels:
                warn_about_labels(census.label_evidence, census.label_groups, schema)
            self._fit_shards(parts, census, schema, checkpoint)
        self._remember(schema, census.dtype, census.varying)
        checkpoint.finish()

    def _refuse_early(self, schema: Schema) -> None:
        """Refuse, before any pass over the data, a model that cannot be fitted."""
