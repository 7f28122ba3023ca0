"""A list of shards, and matching each of them to the first."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyad.rankings import Rankings, files
from dyad.rankings.batch import Batch
from dyad.rankings.data import Data
from dyad.rankings.schema import Schema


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
        return files.load(self.source, mapped=True) if isinstance(self.source, str) else self.source


def list_shards(given: Any) -> list[Shard] | None:
    """Return the shards of a folder, a path or a list of paths and `Rankings`; else None."""
    kinds = (Rankings, str, os.PathLike)
    if isinstance(given, str | os.PathLike):
        given = files.shard_paths(given) if os.path.isdir(given) else [given]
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
class ShardSchema:
    """What the first shard looks like, and so must all."""

    schema: Schema
    digest: str
    varying: bool
    uses: frozenset[str]

    @classmethod
    def of(cls, data: Data, model: str, uses: frozenset[str]) -> "ShardSchema":
        """Describe the first shard."""
        schema = Schema.of(data, model, uses)
        return cls(schema, files.items_digest(data), data.arrays.varying, uses)

    def aligned(self, name: str, data: Data, digest: str) -> Batch:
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
                ("dyads", data.arrays.features, schema.n_dyad_features),
            ]:
                if kind in self.uses and own is not None and not width:
                    raise ValueError(f"its {kind} have features, and those of the first do not")
            items = np.arange(data.arrays.n_items) if data.anonymous else schema.candidates(None)
            batch = schema.align(data.recoded(schema.encodings), items=items)
            if batch.arrays.varying and not self.varying:
                raise ValueError("its context varies within a ranking; put such a shard first")
        except ValueError as error:
            raise ValueError(f"{name} does not match the first: {error}") from None
        if self.varying and schema.n_contexts and not batch.arrays.varying:
            arrays = batch.arrays.chunk()
            batch = replace(
                batch, arrays=replace(arrays, context=arrays.entry_contexts(), varying=True)
            )
        return batch


def without_items(shard: Shard) -> tuple[Shard, str | None]:
    """Return a shard to send, and the digest of the items that it leaves behind."""
    if isinstance(data := shard.source, str):
        return shard, None
    bare = replace(data.with_used_contexts(), items=None, item_names=None, names=None)
    return replace(shard, source=bare), files.items_digest(data)
