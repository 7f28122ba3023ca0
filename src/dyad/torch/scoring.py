"""Passing the dyads of rankings through a module."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dyad._utils.memory import dense
from dyad._utils.typing import Flags, Floats, Ints
from dyad.rankings.batch import Batch
from dyad.torch.towers import TwoTower, check_lengths, describe_output
from dyadcore.parallel import slices

Shape = tuple[int, ...]

_BLOCK_CELLS, _FEWEST_ROWS, _MOST_ROWS = 1 << 18, 16, 8192  # of one call in a prediction
_GEMM_GAIN = 16  # how much faster a matrix product is than gathered inner products
_GATHERED = 1 << 15  # entries whose vectors a prediction gathers at a time


def is_two_tower(module: nn.Module) -> bool:
    """Return whether the towers alone give a module's utilities; a subclass may add to them."""
    return isinstance(module, TwoTower) and type(module).forward is TwoTower.forward


def as_array(values: Tensor) -> Floats:
    """Return a tensor in the host's memory, in at least single precision."""
    return values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()


@dataclass(frozen=True, eq=False)
class Scorer:
    """A module, with the shapes that the rows of the two tables have for it.

    `seen` flags the labels that training has met; it is empty unless the items are labels.
    """

    module: nn.Module
    context_shape: Shape
    item_shape: Shape
    seen: Flags

    @cached_property
    def _like(self) -> Tensor:
        """Weights whose device and precision the inputs take."""
        return next(weights for weights in self.module.parameters() if weights.is_floating_point())

    def tensor(self, values: Any) -> Tensor:
        """Return a copy of an array on the module's device, and floats in its precision."""
        dtype = self._like.dtype if values.dtype.kind == "f" else torch.int64
        return torch.tensor(np.ascontiguousarray(values), dtype=dtype, device=self._like.device)

    def _contexts(self, table: Any, rows: Any) -> Tensor:
        values = dense(table[rows])
        return self.tensor(values).reshape(len(values), *self.context_shape)

    def _items(self, items: Any, rows: Any) -> Tensor:
        values = dense(items[rows])
        if len(self.seen):
            if (values < 0).any():
                raise ValueError(
                    "the module has no utility for a label that is new; leave such items out, or "
                    "fit on item features"
                )
            return self.tensor(values)
        if values.ndim == 1:  # anonymous items, known by their dyad features alone
            values = np.empty((len(values), 0))
        return self.tensor(values).reshape(len(values), *self.item_shape)

    def _blocks(self, n: int, *shapes: Shape) -> list[slice]:
        width = sum(int(np.prod(shape)) for shape in shapes)
        return slices(n, int(np.clip(_BLOCK_CELLS // max(width, 1), _FEWEST_ROWS, _MOST_ROWS)))

    def utilities(self, batch: Batch, chunk: Any, *, at_once: bool) -> Tensor:
        """Return the utility of each entry of a chunk whose contexts are rows of the batch's.

        Training takes them `at_once`, and a prediction in blocks of bounded size.
        """
        rows = chunk.entry_contexts()
        if is_two_tower(self.module):
            return self._products(batch, rows, chunk.items, at_once)
        blocks = self._blocks(len(rows), self.context_shape, self.item_shape)
        parts = []
        for block in [slice(None)] if at_once else blocks:
            inputs = [
                self._contexts(batch.contexts, rows[block]),
                self._items(batch.items, chunk.items[block]),
            ]
            if chunk.features is not None:
                inputs.append(self.tensor(chunk.features[block]))
            output, n = self.module(*inputs), len(inputs[0])
            if not isinstance(output, Tensor) or output.shape not in ((n,), (n, 1)):
                raise ValueError(
                    f"the module must return one utility for each of its {n} dyads, but it "
                    f"returned {describe_output(output)}"
                )
            parts.append(output.reshape(n))
        return torch.cat(parts)

    def _products(self, batch: Batch, rows: Ints, columns: Ints, at_once: bool) -> Tensor:
        if not batch.contexts.shape[1]:
            rows = np.zeros_like(rows)
        contexts, rows = np.unique(rows, return_inverse=True)
        items, columns = np.unique(columns, return_inverse=True)
        if at_once:
            towers: Any = self.module
            queries = towers.embed_contexts(self._contexts(batch.contexts, contexts))
            vectors = towers.embed_items(self._items(batch.items, items))
        else:
            queries = self.query_vectors(batch.contexts, contexts)
            vectors = self.item_vectors(batch.items, items)
        check_lengths(queries, vectors)
        if len(contexts) * len(items) <= _GEMM_GAIN * len(rows):
            cells = self.tensor(rows * len(items) + columns)
            return (queries @ vectors.T).flatten().index_select(0, cells)
        pairs = zip(*(torch.split(self.tensor(i), _GATHERED) for i in (rows, columns)), strict=True)
        return torch.cat(
            [(queries.index_select(0, i) * vectors.index_select(0, j)).sum(1) for i, j in pairs]
        )

    def query_vectors(self, table: Any, rows: Ints) -> Tensor:
        """Return the context tower's vectors of some rows."""
        embed: Any = self.module.embed_contexts
        if not len(rows):  # not every layer takes an empty batch
            return embed(self.tensor(np.zeros((1, *self.context_shape))))[:0]
        blocks = self._blocks(len(rows), self.context_shape)
        return torch.cat([embed(self._contexts(table, rows[block])) for block in blocks])

    def item_vectors(self, items: Any, rows: Ints) -> Tensor:
        """Return the item tower's vectors of some rows; an unseen label has the mean one."""
        if not len(self.seen):
            return self._item_vectors(items, rows)
        labels, known = items[rows], np.flatnonzero(self.seen)
        unseen = (labels < 0) | ~self.seen[labels]
        vectors = self._item_vectors(np.where(unseen, known[0], labels), np.arange(len(labels)))
        if unseen.any():
            mean = self._item_vectors(known, np.arange(len(known))).mean(dim=0)
            vectors[self.tensor(np.flatnonzero(unseen))] = mean
        return vectors

    def _item_vectors(self, items: Any, rows: Ints) -> Tensor:
        embed: Any = self.module.embed_items
        if not len(rows):
            blank = np.zeros(1, np.int64) if len(self.seen) else np.zeros((1, *self.item_shape))
            return embed(self.tensor(blank))[:0]
        blocks = self._blocks(len(rows), self.item_shape)
        return torch.cat([embed(self._items(items, rows[block])) for block in blocks])

    def predict(self, batch: Batch) -> Floats:
        """Return the utility of each entry, for a module in evaluation mode."""
        parts: list[Floats] = [np.empty(0, np.float32)]
        # Larger spans let the towers embed a context or an item fewer times.
        with torch.no_grad():
            for span in batch.arrays.spans(1 << 20):
                part = batch.between(*span)
                if part.arrays.n_entries:
                    parts.append(as_array(self.utilities(part, part.arrays.chunk(), at_once=False)))
        return np.concatenate(parts)
