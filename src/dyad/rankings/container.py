"""The public face of a set of rankings."""

from __future__ import annotations

from itertools import groupby, pairwise
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.typing import Floats, Ints, PathLike
from dyad.rankings import files, frames, matrices, sequences
from dyad.rankings.algebra import entry_ranks
from dyad.rankings.data import Data, checked_again


def _frozen(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return None if array is None else array.copy()  # a sparse table cannot be locked
    view = array.view()
    view.flags.writeable = False
    return view


class Rankings:
    """An immutable set of rankings, with the features of their contexts and items.

    Build one with a ``from_*`` method. Indexing selects rankings, so scikit-learn's splitters
    work on it. An *entry* is one item's place in one ranking; entries are stored best first.

    The constructors share these options:

    contexts : (n, r) table
        One row for each ranking. If the rankings have names, a data frame is joined by its index.
    items : (K, c) table
        One row for each item; a data frame is joined by its index. Without it, items are labels.
    weights : (n,) array
        A weight of 2 counts a ranking twice.
    item_names : sequence
        All items' names, in the order that results should have.
    unranked : {"unobserved", "below"}
        Whether a blank says nothing, or means that the item lost to all ranked ones (top-k).

    C-ordered float tables are kept without a copy, so do not change them afterwards.
    """

    __slots__ = ("_borrowed", "_held")
    _held: Data
    _borrowed: bool  # the indices may be arrays of the caller's

    def __init__(self) -> None:
        """Refuse direct construction."""
        raise TypeError("build Rankings with a constructor such as from_ranks or from_orderings")

    @classmethod
    def _wrap(cls, data: Data, borrowed: bool = False) -> Rankings:
        rankings = object.__new__(cls)
        rankings._held, rankings._borrowed = data, borrowed
        return rankings

    @property
    def _data(self) -> Data:
        """The data, with indices that kernels can trust."""
        return checked_again(self._held) if self._borrowed else self._held

    def _checked(self) -> Data:
        """Return the rankings, with indices that kernels can trust."""
        return self._data

    @classmethod
    def from_ranks(
        cls,
        R: Any,
        unranked: str | None = None,
        *,
        contexts: Any = None,
        items: Any = None,
        weights: Any = None,
        dyad_features: Any = None,
        item_names: Any = None,
    ) -> Rankings:
        """Read an (n, K) matrix in which ``R[i, j]`` is item j's position in ranking i.

        Lower is better and equal is tied; only the order matters. NaN is a blank, and blanks
        are refused until `unranked` says what they mean. `dyad_features` has shape (n, K, d).
        """
        return cls._wrap(
            matrices.from_matrix(
                R,
                "R",
                unranked=unranked,
                contexts=contexts,
                items=items,
                weights=weights,
                dyad_features=dyad_features,
                item_names=item_names,
            )
        )

    @classmethod
    def from_scores(
        cls,
        S: Any,
        lower_is_better: bool = False,
        *,
        unranked: str = "unobserved",
        contexts: Any = None,
        items: Any = None,
        weights: Any = None,
        dyad_features: Any = None,
        item_names: Any = None,
    ) -> Rankings:
        """Read an (n, K) table of performance or relevance; equal scores are tied.

        The scores are kept for `dyad.metrics.regret` and `dyad.metrics.ndcg`. NaN is a blank.
        `dyad_features` has shape (n, K, d).
        """
        return cls._wrap(
            matrices.from_matrix(
                S,
                "S",
                unranked=unranked,
                lower_is_better=bool(lower_is_better),
                contexts=contexts,
                items=items,
                weights=weights,
                dyad_features=dyad_features,
                item_names=item_names,
            )
        )

    @classmethod
    def from_multilabel(
        cls,
        Y: Any,
        calibrated: bool = True,
        *,
        contexts: Any = None,
        items: Any = None,
        weights: Any = None,
        item_names: Any = None,
    ) -> Rankings:
        """Read an (n, K) 0/1 matrix: the relevant labels tie, and beat the others.

        With `calibrated`, an extra last item stands between the two groups (section 8.3).
        NaN marks a label whose relevance is unknown.
        """
        return cls._wrap(
            matrices.from_multilabel(Y, bool(calibrated), contexts, items, weights, item_names)
        )

    @classmethod
    def from_orderings(
        cls,
        lists: Any,
        n_items: int | None = None,
        unranked: str = "unobserved",
        *,
        contexts: Any = None,
        context_ids: Any = None,
        items: Any = None,
        weights: Any = None,
        dyad_features: Any = None,
        item_names: Any = None,
    ) -> Rankings:
        """Read sequences of 0-based item indices or names, best first.

        A nested list, tuple or set is a tie group: ``["a", ("b", "c"), "d"]``. The keys of a
        dict or Series name the rankings. With `context_ids`, one for each ranking, rankings
        share the rows of `contexts`. `dyad_features` has one row for each listed item.
        """
        return cls._wrap(
            sequences.from_orderings(
                lists,
                n_items,
                unranked,
                contexts=contexts,
                context_ids=context_ids,
                items=items,
                item_names=item_names,
                weights=weights,
                dyad_features=dyad_features,
            )
        )

    @classmethod
    def from_pairs(
        cls,
        winners: Any,
        losers: Any,
        *,
        n_items: int | None = None,
        contexts: Any = None,
        context_ids: Any = None,
        items: Any = None,
        weights: Any = None,
        dyad_features: Any = None,
        item_names: Any = None,
    ) -> Rankings:
        """Read pairwise comparisons, as item indices or names.

        `context_ids` is as in `from_orderings`. `dyad_features` has shape (n, 2, d), winner first.
        """
        return cls._wrap(
            sequences.from_pairs(
                winners,
                losers,
                n_items=n_items,
                contexts=contexts,
                context_ids=context_ids,
                items=items,
                item_names=item_names,
                weights=weights,
                dyad_features=dyad_features,
            )
        )

    @classmethod
    def from_dyads(
        cls,
        lists: Any,
        *,
        n_items: int | None = None,
        contexts: Any = None,
        items: Any = None,
        weights: Any = None,
        dyad_features: Any = None,
        item_names: Any = None,
    ) -> Rankings:
        """Read sequences of (context, item) pairs, best first, in which the context may vary.

        Both members are indices or names, into `contexts` and `items`. A set of pairs is a tie
        group. This is eq. 4 of the paper.
        """
        return cls._wrap(
            sequences.from_dyads(
                lists,
                n_items=n_items,
                contexts=contexts,
                items=items,
                item_names=item_names,
                weights=weights,
                dyad_features=dyad_features,
            )
        )

    @classmethod
    def from_csr(
        cls,
        offsets: Any,
        item_index: Any,
        context_index: Any = None,
        *,
        n_items: int | None = None,
        unranked: str = "unobserved",
        ranks: Any = None,
        contexts: Any = None,
        items: Any = None,
        weights: Any = None,
        dyad_features: Any = None,
        item_names: Any = None,
    ) -> Rankings:
        """Wrap arrays in which ranking i is ``item_index[offsets[i]:offsets[i + 1]]``.

        `context_index` gives a row of `contexts` for each entry or for each ranking. `ranks`
        has one value for each entry, and equal ones are tied. Contiguous int64 offsets and
        int32 or int64 indices are not copied, and must not be changed afterwards. Each later call
        checks their range again.
        """
        return cls._wrap(
            sequences.from_csr(
                offsets,
                item_index,
                context_index,
                n_items=n_items,
                unranked=unranked,
                ranks=ranks,
                contexts=contexts,
                items=items,
                item_names=item_names,
                weights=weights,
                dyad_features=dyad_features,
            ),
            borrowed=True,
        )

    @classmethod
    def from_frame(
        cls,
        df: pd.DataFrame,
        *,
        ranking: Any,
        item: Any = None,
        rank: Any = None,
        score: Any = None,
        lower_is_better: bool = False,
        unranked: str | None = None,
        context: Any = None,
        context_features: Any = None,
        item_features: Any = None,
        dyad_features: Any = None,
        weight: Any = None,
        contexts: Any = None,
        items: Any = None,
        weights: Any = None,
    ) -> Rankings:
        """Read a long table with one row for each dyad, in any order.

        Parameters
        ----------
        df : DataFrame
        ranking, item : column names
            The ids; rankings and items are sorted by them. Without `item`, each row is an
            anonymous item, known by its dyad features.
        rank, score : column names
            Exactly one. A blank score is unobserved by default; a blank rank needs `unranked`.
        lower_is_better : bool
            For `score`.
        unranked : {"unobserved", "below"}
            "below" applies to rows with a blank, and an item without a row was not on offer.
            If the table has no blank, it applies to the items without a row.
        context : column name
            The context's id, if rankings share contexts or it varies within a ranking. By
            default it is the ranking's id.
        context_features, item_features, dyad_features : lists of column names
        weight : column name
        contexts, items, weights : data frames, and a Series
            Further features and weights, joined by their index.
        """
        return cls._wrap(
            frames.from_frame(
                df,
                ranking=ranking,
                item=item,
                rank=rank,
                score=score,
                lower_is_better=lower_is_better,
                unranked=unranked,
                context=context,
                context_features=context_features,
                item_features=item_features,
                dyad_features=dyad_features,
                weight=weight,
                contexts=contexts,
                items=items,
                weights=weights,
            )
        )

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = False) -> Rankings:
        """Open what `save` wrote, or one shard. Checksums and indices are verified.

        With `mmap`, the arrays stay in the file, and models train from it in bounded memory.
        """
        return cls._wrap(files.load(path, mapped=bool(mmap)))

    def save(self, path: PathLike) -> None:
        """Write the rankings with their tables and names to one file, atomically."""
        files.save(self._data, path)

    def save_shards(self, folder: PathLike, n_shards: int) -> list[Path]:
        """Write a new folder of even shards that share one item table, and return their paths."""
        if not isinstance(n_shards, Integral) or not 1 <= n_shards <= len(self):
            raise ValueError(f"n_shards must be from 1 to {len(self)}, not {n_shards!r}")
        cuts = pairwise(len(self) * k // n_shards for k in range(n_shards + 1))
        return files.save_shards((self._data.take(slice(*cut)) for cut in cuts), folder)

    def __len__(self) -> int:
        return len(self._held)

    def __getitem__(self, key: Any) -> Rankings:
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        n = len(self)
        if isinstance(key, slice):
            start, stop, step = key.indices(n)
            if step == 1:
                return self._wrap(self._held.take(slice(start, max(start, stop))), self._borrowed)
            key = np.arange(start, stop, step)
        index = np.atleast_1d(key)
        if index.dtype == bool and index.shape == (n,):
            index = np.flatnonzero(index)
        if (
            isinstance(key, tuple)
            or index.ndim > 1
            or (index.size and index.dtype.kind not in "iu")
        ):
            raise IndexError(f"select rankings by positions, a slice or a mask of length {n}")
        if (outside := (index < -n) | (index >= n)).any():
            raise IndexError(f"there is no ranking {index[outside][0]} among {n}")
        return self._wrap(self._held.take(index.astype(np.int64) % max(n, 1)), self._borrowed)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError(
            "Rankings is not an array; use .to_ranks() for a rank matrix or .contexts for the "
            "features. In a Pipeline, pass the features as X and the rankings as y"
        )

    def __repr__(self) -> str:
        parts = [f"{len(self)} rankings of {self.n_items} items", f"{self.n_entries} entries"]
        tables = {"context": self.contexts, "item": self.items, "dyad": self.dyad_features}
        parts += [f"{t.shape[1]} {side} features" for side, t in tables.items() if t is not None]
        arrays = self._held.arrays
        flags = {
            "ties": arrays.tied is not None,
            "top-k": arrays.open_tail,
            "weighted": arrays.weights is not None,
            "varying contexts": arrays.varying,
        }
        return f"<Rankings: {', '.join(parts + [flag for flag, on in flags.items() if on])}>"

    @property
    def shape(self) -> tuple[int]:
        """``(n,)``, for scikit-learn."""
        return (len(self),)

    @property
    def n_items(self) -> int:
        """The number of items, ranked or not."""
        return self._held.arrays.n_items

    @property
    def n_entries(self) -> int:
        """The number of entries. A top-k list's unranked items count, in index order."""
        return self._held.arrays.n_entries

    @property
    def offsets(self) -> Ints:
        """(n + 1,): ranking i holds the entries ``offsets[i]:offsets[i + 1]``."""
        arrays = self._held.arrays
        return _frozen(
            np.arange(len(self) + 1) * self.n_items if arrays.open_tail else arrays.offsets
        )

    @property
    def item_index(self) -> Ints:
        """(entries,): each entry's item."""
        arrays = self._data.arrays
        return _frozen(arrays.chunk().items if arrays.open_tail else arrays.items)

    @property
    def context_index(self) -> Ints:
        """(entries,): each entry's row in `contexts`."""
        arrays = self._held.arrays
        rows = np.arange(len(self)) if arrays.context is None else arrays.context
        return _frozen(rows if arrays.varying else np.repeat(rows, np.diff(self.offsets)))

    @property
    def contexts(self) -> Floats | None:
        """(rows, r) context features, or None."""
        return None if self._held.contexts is None else _frozen(self._held.contexts.values)

    @property
    def items(self) -> Floats | None:
        """(K, c) item features, or None."""
        return None if self._held.items is None else _frozen(self._held.items.values)

    @property
    def dyad_features(self) -> Floats | None:
        """(entries, d) dyad features, or None."""
        return _frozen(self._held.arrays.features)

    @property
    def weights(self) -> Floats | None:
        """(n,) weights, or None if all are 1."""
        return _frozen(self._held.arrays.weights)

    @property
    def names(self) -> pd.Index | None:
        """The rankings' ids, or None."""
        return self._held.names

    @property
    def item_names(self) -> pd.Index | None:
        """The items' ids, or None."""
        return self._held.item_names

    def to_ranks(self) -> Floats:
        """Return the (n, K) rank matrix: 1 is best, ties share the best rank, NaN is unobserved."""
        arrays = self._data.arrays.chunk()
        if arrays.varying:
            raise ValueError("rankings whose context varies have no rank matrix; use to_frame()")
        ranks = np.full((len(self), self.n_items), np.nan)
        ranks[arrays.cells()] = entry_ranks(arrays)
        return ranks

    def to_orderings(self) -> list[list[Any]]:
        """Return each ranking's items, best first, with ties as tuples; open tails are left out."""
        arrays = self._data.arrays.stored()
        items = (
            arrays.items if self.item_names is None else self.item_names[arrays.items]
        ).tolist()
        ranks, offsets = entry_ranks(arrays).tolist(), arrays.offsets.tolist()
        orderings = []
        for i in range(len(self)):
            runs = groupby(range(offsets[i], offsets[i + 1]), key=ranks.__getitem__)
            groups = [tuple(items[k] for k in run) for _, run in runs]
            orderings.append([group[0] if len(group) == 1 else group for group in groups])
        return orderings

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each entry: ranking, item, rank and, if known, context and score."""
        data, arrays = self._data, self._data.arrays.chunk()

        def named(index: Ints, names: pd.Index | None) -> Any:
            return index if names is None else names[index]

        columns = {"ranking": named(arrays.spread(np.arange(len(self))), data.names)}
        if arrays.context is not None:
            columns["context"] = named(self.context_index, data.context_names)
        columns |= {"item": named(arrays.items, data.item_names), "rank": entry_ranks(arrays)}
        if arrays.scores is not None:
            columns["score"] = arrays.scores
        if arrays.weights is not None:
            columns["weight"] = arrays.spread(arrays.weights)
        return pd.DataFrame(columns)
