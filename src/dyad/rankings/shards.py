"""A list of shards, and matching each of them to the first."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyad._utils.messages import Message, refusal
from dyad.rankings import files
from dyad.rankings.batch import Batch
from dyad.rankings.container import Rankings
from dyad.rankings.formula_fitting import schema_for
from dyad.rankings.schema import Schema
from dyad.rankings.unused import describe_features


@dataclass(frozen=True)
class Shard:
    """A shard's place in its list, and its path or its data."""

    number: int
    source: Rankings | str

    @property
    def name(self) -> str:
        """How messages call it."""
        path = f" ({self.source})" if isinstance(self.source, str) else ""
        return f"shard {self.number}{path}"

    def opened(self) -> Rankings:
        """Return its data; a file is mapped."""
        return files.load(self.source, mapped=True) if isinstance(self.source, str) else self.source


def list_shards(given: Any) -> list[Shard] | None:
    """Return the shards of a folder, a path or a list of paths and `Rankings`; else None."""
    kinds = (Rankings, str, os.PathLike)
    if isinstance(given, str | os.PathLike):
        given = files.shard_paths(given) if os.path.isdir(given) else [given]
    if not (isinstance(given, Sequence) and len(given) and isinstance(given[0], kinds)):
        return None
    for number, source in enumerate(given):
        if not isinstance(source, kinds):
            raise TypeError(f"shard {number} is a {type(source).__name__}, not Rankings or a path")
    return [
        Shard(
            number, source._checked() if isinstance(source, Rankings) else os.path.abspath(source)
        )
        for number, source in enumerate(given)
    ]


@dataclass(frozen=True)
class ShardSchema:
    """What the first shard looks like, and so must all."""

    schema: Schema
    digest: str
    varying: bool
    uses: frozenset[str]
    features: dict[str, str]  # as `describe_features` gives them

    @classmethod
    def of(
        cls, data: Rankings, model: str, uses: frozenset[str], formula: str | None = None
    ) -> "ShardSchema":
        """Describe the first shard, from which a formula's transforms learn."""
        schema = schema_for(data, model, uses, formula)
        return cls(
            schema, files.items_digest(data), data._arrays.varying, uses, describe_features(data)
        )

    def aligned(self, name: str, data: Rankings, digest: str) -> Batch:
        """Return a shard in the model's terms, with the one item table."""
        schema = self.schema
        try:
            if digest != self.digest and not data._anonymous:
                raise refusal(
                    "its items differ in number, names, order or features; ",
                    "build all shards with the same {items=} or {item_names=}",
                )
            for side, width in ("contexts", schema.n_contexts), ("dyads", schema.n_dyad_features):
                is_used = side in self.uses and schema.formula is None
                if is_used and data._tables()[side] is not None and not width:
                    raise ValueError(f"its {side} have features, and those of the first do not")
            items = np.arange(data.n_items) if data._anonymous else schema.inputs.candidates(None)
            batch = schema.align(data._recoded(schema.encodings), items=items)
            if (batch.source or batch).arrays.varying and not self.varying:
                raise ValueError("its context varies within a ranking; put such a shard first")
        except ValueError as error:
            raise ValueError(Message(f"{name} does not match the first: ", error)) from None
        if self.varying and schema.n_contexts and not batch.arrays.varying:
            arrays = batch.arrays.chunk()
            arrays = replace(arrays, context=arrays.entry_contexts(), varying=True)
            batch = replace(batch, arrays=arrays)
        return batch


def open_shards(
    shards: list[Shard], model: str, uses: frozenset[str], formula: str | None = None
) -> tuple[Rankings, Schema, list[Batch]]:
    """Return the first shard's data, its schema, and all shards in the model's terms."""
    opened = [shard.opened() for shard in shards]
    first = ShardSchema.of(opened[0], model, uses, formula)
    aligned = [
        first.aligned(shard.name, data, files.items_digest(data))
        for shard, data in zip(shards, opened, strict=True)
    ]
    return opened[0], first.schema, aligned


def without_items(shard: Shard) -> tuple[Shard, str | None]:
    """Return a shard to send, and the digest of the items that it leaves behind."""
    data = shard.source
    if isinstance(data, str):
        return shard, None
    # The rankings' names are needed only where they are the contexts' ids.
    names = data.names if data._arrays.context is None else None
    bare = data._with_used_contexts()._replace(items=None, item_names=None, names=names)
    return replace(shard, source=bare), files.items_digest(data)
