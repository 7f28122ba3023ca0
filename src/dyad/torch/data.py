"""Rankings and shards as padded tensors, for a training loop of the user's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import Dataset

from dyad._utils.typing import Ints
from dyad.rankings import Rankings, files
from dyad.rankings.algebra import entry_ranks
from dyad.rankings.batch import Batch
from dyad.rankings.shards import ShardSchema, list_shards
from dyadcore.arrays import offsets_from


class RankingBatch(NamedTuple):
    """Some rankings, best first and padded with zeros to the longest, K.

    Parameters
    ----------
    contexts : (batch, r) tensor or None
        (batch, K, r) if the context varies within a ranking.
    items : (batch, K, c) tensor or None
        The items' features.
    dyad_features : (batch, K, d) tensor or None
        The features of each context with each of its items.
    item_index : (batch, K) int64 tensor
        For an embedding of the items, or for a table that the rankings do not hold.
    ranks : (batch, K) int64 tensor
        1 is best, and tied items share a rank.
    mask : (batch, K) bool tensor
        False for padding.
    weights : (batch,) tensor
        The rankings' weights.
    rows : (batch,) int64 tensor
        Each ranking's position in the data set.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.torch import RankingDataset
    >>> batch = RankingDataset(Rankings.from_ranks([[3, 1, 2]]))[0]
    >>> batch.item_index.tolist(), batch.ranks.tolist()
    ([[1, 2, 0]], [[1, 2, 3]])
    """

    contexts: Tensor | None
    items: Tensor | None
    dyad_features: Tensor | None
    item_index: Tensor
    ranks: Tensor
    mask: Tensor
    weights: Tensor
    rows: Tensor

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> RankingBatch:
        """Return the batch on a device.

        Parameters
        ----------
        device : torch.device or str
            Such as "cuda".
        non_blocking : bool
            As in `torch.Tensor.to`.

        Returns
        -------
        RankingBatch
            With each of its tensors there.

        Examples
        --------
        >>> from dyad import Rankings
        >>> from dyad.torch import RankingDataset
        >>> RankingDataset(Rankings.from_ranks([[3, 1, 2]]))[0].to("cpu").ranks.device
        device(type='cpu')
        """
        return RankingBatch._make(
            t if t is None else t.to(device, non_blocking=non_blocking) for t in self
        )


class RankingDataset(Dataset[RankingBatch]):
    """Rankings or shards for a `DataLoader`, whose `collate_fn` must be `collate`.

    Shards stay in their files. The unranked items of a top-k list are written out as a last tie.

    Parameters
    ----------
    rankings : Rankings, a path, a folder of shards, or a list of paths and Rankings
        The data.
    dtype : torch.dtype, optional
        Of the features; by default PyTorch's.

    Examples
    --------
    >>> from torch.utils.data import DataLoader
    >>> from dyad import Rankings
    >>> from dyad.torch import RankingDataset, collate
    >>> dataset = RankingDataset(Rankings.from_ranks([[1, 2], [2, 1], [1, 2]]))
    >>> [batch.rows.tolist() for batch in DataLoader(dataset, batch_size=2, collate_fn=collate)]
    [[0, 1], [2]]
    """

    def __init__(self, rankings: Any, *, dtype: torch.dtype | None = None) -> None:
        """Open and check all shards."""
        shards = list_shards([rankings] if isinstance(rankings, Rankings) else rankings)
        if shards is None:
            raise TypeError(
                f"RankingDataset needs Rankings, a path or a list of them, not {rankings!r:.60}"
            )
        self._shards, self._dtype = shards, dtype or torch.get_default_dtype()
        self._batches = self._open()
        self._offsets = offsets_from([len(batch.arrays) for batch in self._batches])

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, row: int) -> RankingBatch:
        """Return a batch of one ranking."""
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[RankingBatch]:
        """Return the rankings as one batch, which spares a loader a call for each."""
        index = np.asarray(rows)
        if index.ndim != 1 or index.dtype.kind not in "iu":
            raise IndexError("select rankings by their positions")
        outside = (index < -len(self)) | (index >= len(self))
        if outside.any():
            raise IndexError(f"there is no ranking {index[outside][0]} among {len(self)}")
        index = index.astype(np.int64) % len(self)
        shards = np.searchsorted(self._offsets, index, side="right") - 1
        whole = collate([self._padded(k, index[shards == k]) for k in np.unique(shards)])
        if np.all(shards[1:] >= shards[:-1]):
            return [whole]
        back = torch.from_numpy(np.argsort(np.argsort(shards, kind="stable")))
        return [RankingBatch._make(t if t is None else t[back] for t in whole)]

    def __getstate__(self) -> dict[str, Any]:
        """Send a worker the paths, and not the mapped arrays."""
        return {name: value for name, value in vars(self).items() if name != "_batches"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._batches = self._open()

    def _open(self) -> list[Batch]:
        opened = [shard.opened() for shard in self._shards]
        first = ShardSchema.of(opened[0], "RankingDataset", frozenset(opened[0]._tables()))
        return [
            first.aligned(shard.name, data, files.items_digest(data))
            for shard, data in zip(self._shards, opened, strict=True)
        ]

    def _padded(self, shard: int, rows: Ints) -> RankingBatch:
        batch = self._batches[shard].take(rows - self._offsets[shard])
        arrays = batch.arrays.chunk()
        mask = np.arange(arrays.lengths.max()) < arrays.lengths[:, None]

        def padded(values: Any) -> Any:
            result = np.zeros(mask.shape + values.shape[1:], values.dtype)
            result[mask] = values
            return result

        def features(table: Any, index: Any, *, by_entry: bool = True) -> Tensor | None:
            if table is None or not table.shape[1]:
                return None
            values = table if index is None else table[index]
            values = values.toarray() if sparse.issparse(values) else values
            return torch.tensor(padded(values) if by_entry else values, dtype=self._dtype)

        weights = np.ones(len(rows)) if arrays.weights is None else arrays.weights
        return RankingBatch(
            features(batch.contexts, arrays.context, by_entry=arrays.varying),
            features(batch.table, arrays.items),
            features(arrays.features, None),
            torch.tensor(padded(arrays.items), dtype=torch.int64),
            torch.tensor(padded(entry_ranks(arrays)), dtype=torch.int64),
            torch.from_numpy(mask),
            torch.tensor(weights, dtype=torch.promote_types(self._dtype, torch.float32)),
            torch.from_numpy(rows),
        )


def collate(batches: Sequence[RankingBatch]) -> RankingBatch:
    """Join what a `RankingDataset` gives into one batch, padded to the longest ranking.

    Parameters
    ----------
    batches : sequence of RankingBatch
        Each holds one ranking or more.

    Returns
    -------
    RankingBatch
        All their rankings, in order.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.torch import RankingDataset, collate
    >>> dataset = RankingDataset(Rankings.from_orderings([["a", "b", "c"], ["c", "a"]]))
    >>> collate([dataset[0], dataset[1]]).mask.tolist()
    [[True, True, True], [True, True, False]]
    """
    if not len(batches) or not all(isinstance(batch, RankingBatch) for batch in batches):
        raise TypeError("collate needs a list of what a RankingDataset gives")
    if len(batches) == 1:
        return batches[0]
    width = max(batch.mask.shape[1] for batch in batches)

    def joined(name: str, parts: Sequence[Any]) -> Tensor | None:
        if len({None if part is None else (part.ndim, part.shape[2:]) for part in parts}) > 1:
            raise ValueError(f"the rankings differ in the shape of their {name}")
        if parts[0] is None:
            return None
        if parts[0].ndim > (2 if name == "contexts" else 1):
            after = (0, 0) * (parts[0].ndim - 2)
            parts = [pad(part, (*after, 0, width - part.shape[1])) for part in parts]
        return torch.cat(list(parts))

    return RankingBatch._make(map(joined, RankingBatch._fields, zip(*batches, strict=True)))
