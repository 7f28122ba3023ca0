"""`Rankings`: rankings together with their tables and names."""

from __future__ import annotations

from dataclasses import fields, replace
from itertools import groupby, pairwise
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas, index_of
from dyad._utils.memory import dense
from dyad._utils.typing import Floats, Ints, PathLike
from dyad.persistence.registry import record
from dyad.rankings import costs, files, sequences
from dyad.rankings.algebra import entry_ranks
from dyad.rankings.alignment import RowIds
from dyad.rankings.builder import Builder
from dyad.rankings.checks import check_repeats
from dyad.rankings.encoding import Encodings
from dyad.rankings.frames import FrameColumns, listed
from dyad.rankings.grades import warn_about_column
from dyad.rankings.interactions import read_interactions
from dyad.rankings.logs import LogColumns
from dyad.rankings.long import LongTable
from dyad.rankings.matrices import read_matrix, read_multilabel
from dyad.rankings.tables import Table
from dyadcore.arrays import RankingArrays

_ATTRIBUTES = {field.name: f"_{field.name}" for field in fields(Builder)}
_STORED = {name: attribute for name, attribute in _ATTRIBUTES.items() if name != "source_rows"}
_ARGUMENTS = {"contexts": "X", "items": "items", "dyads": "dyad_features"}


def _frozen(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return None if array is None else array.copy()  # a sparse table cannot be locked
    view = array.view()
    view.flags.writeable = False
    return view


def _named(index: Ints, names: pd.Index | None) -> Any:
    return index if names is None else names[index]


def _some(arrays: RankingArrays, rankings: Ints | slice) -> RankingArrays:
    if isinstance(rankings, slice):
        return arrays.between(rankings.start, rankings.stop)
    return arrays.take(rankings)


@record("Data", lists="_arrays", **_STORED)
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

    Examples
    --------
    >>> from dyad import Rankings
    >>> rankings = Rankings.from_orderings([["tea", "coffee", "milk"], ["milk", "tea"]])
    >>> rankings
    <Rankings: 2 rankings of 3 items, 5 entries>
    >>> rankings[1].to_orderings()
    [['milk', 'tea']]
    """

    __slots__ = (*_ATTRIBUTES.values(), "_borrowed")
    _arrays: RankingArrays
    _contexts: Table | None  # without `_arrays.context`, it has one row for each ranking
    _items: Table | None
    _names: pd.Index | None
    _item_names: pd.Index | None
    _context_names: pd.Index | None
    _feature_names: pd.Index | None
    _lower_is_better: bool
    _calibrated: bool  # the last item parts the relevant labels from the rest
    _anonymous: bool  # items are only positions within their ranking
    _encodings: Encodings
    _layout: str | None  # the options with which `read` took them from a table, as JSON
    _source_rows: Ints | None  # where each stood in a table that had another order
    _times: Floats | None  # when each stored entry of a log came about
    _borrowed: bool  # the indices may be arrays of the caller's

    def __init__(self) -> None:
        """Refuse direct construction."""
        raise TypeError("build Rankings with a constructor such as from_ranks or from_orderings")

    @classmethod
    def _of(cls, builder: Builder) -> Self:
        """Return what a builder has made."""
        rankings = object.__new__(cls)
        for name, attribute in _ATTRIBUTES.items():
            setattr(rankings, attribute, getattr(builder, name))
        rankings._borrowed = False
        return rankings

    @classmethod
    def _from_record(cls, **attributes: Any) -> Self:
        return cls._of(Builder(**{key.removeprefix("_"): attributes[key] for key in attributes}))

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
        """Read a matrix in which ``R[i, j]`` is item j's position in ranking i.

        Parameters
        ----------
        R : (n, K) array or data frame
            Lower is better and equal is tied; only the order matters. NaN is a blank.
        unranked : {"unobserved", "below"}, optional
            Whether a blank says nothing, or lost to all ranked items. Any blank needs it.
        contexts, items, weights, item_names : optional
            As described under `Rankings`.
        dyad_features : (n, K, d) array, optional
            The features of each pair of a context and an item.

        Returns
        -------
        Rankings
            One for each row.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_ranks([[2, 1, 3], [1, 1, 2]], item_names=["a", "b", "c"]).to_orderings()
        [['b', 'a', 'c'], [('a', 'b'), 'c']]
        """
        matrix = read_matrix(R, "R", unranked, items, item_names, are_scores=False)
        return cls._of(matrix.build(contexts, weights, dyad_features))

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
        """Read a table of performance or relevance; equal scores are tied.

        The scores are kept for `dyad.metrics.regret` and `dyad.metrics.ndcg`.

        Parameters
        ----------
        S : (n, K) array or data frame
            A row for each ranking and a column for each item. NaN is a blank.
        lower_is_better : bool
            True for scores such as time or error.
        unranked, contexts, items, weights, item_names : optional
            As described under `Rankings`.
        dyad_features : (n, K, d) array, optional
            The features of each pair of a context and an item.

        Returns
        -------
        Rankings
            One for each row.

        Examples
        --------
        >>> from dyad import Rankings
        >>> seconds = [[12.0, 3.5, 60.0], [0.2, 0.9, 0.4]]
        >>> Rankings.from_scores(seconds, lower_is_better=True).to_orderings()
        [[1, 0, 2], [0, 2, 1]]
        """
        matrix = read_matrix(S, "S", unranked, items, item_names, are_scores=True)
        return cls._of(matrix.build(contexts, weights, dyad_features, bool(lower_is_better)))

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
        """Read sets of labels: the relevant labels tie, and beat the others.

        Parameters
        ----------
        Y : (n, K) array or data frame
            1 for a relevant label, 0 for another, and NaN where it is unknown.
        calibrated : bool
            Whether an extra last item stands between the two groups, so that a model learns where
            to part them. `predict_multilabel` needs it.
        contexts, items, weights, item_names : optional
            As described under `Rankings`.

        Returns
        -------
        Rankings
            One for each row.

        References
        ----------
        Fürnkranz, Hüllermeier, Loza Mencía and Brinker (2008). Multilabel classification via
        calibrated label ranking. Machine Learning 73.

        Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
        feature representations. Machine Learning 107. Section 8.3.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_multilabel([[1, 0, 1]]).to_orderings()  # 3 is the extra item
        [[(0, 2), 3, 1]]
        """
        matrix = read_multilabel(Y, bool(calibrated), items, item_names)
        return cls._of(matrix.build(contexts, weights))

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

        Parameters
        ----------
        lists : sequence, dict or Series of sequences
            A nested list, tuple or set is a tie group: ``["a", ("b", "c"), "d"]``. The keys of a
            dict or Series name the rankings.
        n_items : int, optional
            The number of items, if there are more than the indices show.
        unranked : {"unobserved", "below"}
            Whether an item that a list lacks was not shown, or lost to all listed ones (top-k).
        contexts, items, weights, item_names : optional
            As described under `Rankings`.
        context_ids : (n,) sequence, optional
            Each ranking's context. With it, rankings share the rows of `contexts`.
        dyad_features : (entries, d) array, optional
            One row for each listed item.

        Returns
        -------
        Rankings
            One for each list.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_orderings([[2, 0], [1]], n_items=4, unranked="below").to_ranks()
        array([[2., 3., 1., 3.],
               [2., 1., 2., 2.]])
        """
        builder = sequences.read_orderings(lists, unranked, (items, item_names, n_items))
        return cls._of(sequences.finish(builder, contexts, context_ids, weights, dyad_features))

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
        """Read pairwise comparisons.

        Parameters
        ----------
        winners, losers : (n,) sequences
            The two items of each comparison, as indices or names.
        n_items, context_ids : optional
            As in `from_orderings`.
        contexts, items, weights, item_names : optional
            As described under `Rankings`.
        dyad_features : (n, 2, d) array, optional
            The features of the winner, and then of the loser.

        Returns
        -------
        Rankings
            One of two items for each comparison.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_pairs(["ash", "birch"], ["birch", "cedar"]).to_orderings()
        [['ash', 'birch'], ['birch', 'cedar']]
        """
        builder = sequences.read_pairs(winners, losers, (items, item_names, n_items))
        return cls._of(sequences.finish(builder, contexts, context_ids, weights, dyad_features))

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

        Parameters
        ----------
        lists : sequence of sequences of pairs
            Both members of a pair are indices or names, into `contexts` and `items`. A set of
            pairs is a tie group.
        n_items, dyad_features : optional
            As in `from_orderings`.
        contexts : table, optional
            One row for each context, and not for each ranking.
        items, weights, item_names : optional
            As described under `Rankings`.

        Returns
        -------
        Rankings
            One for each list.

        References
        ----------
        Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
        feature representations. Machine Learning 107. Equation 4.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_dyads([[(0, 1), (1, 1), (0, 0)]], contexts=[[0.5], [2.0]]).to_frame()
           ranking  context  item  rank
        0        0        0     1     1
        1        0        1     1     2
        2        0        0     0     3
        """
        builder = sequences.read_dyads(lists, contexts, (items, item_names, n_items))
        return cls._of(sequences.finish(builder, None, None, weights, dyad_features))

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

        Contiguous int64 offsets and int32 or int64 indices are not copied, and must not be changed
        afterwards. Each later call checks their range again.

        Parameters
        ----------
        offsets : (n + 1,) array of int
            Where each ranking starts, and where the last one ends.
        item_index : (entries,) array of int
            Each entry's item, best first.
        context_index : (entries,) or (n,) array of int, optional
            A row of `contexts` for each entry or for each ranking.
        n_items, unranked, dyad_features : optional
            As in `from_orderings`.
        ranks : (entries,) array, optional
            Each entry's rank; equal ones are tied.
        contexts, items, weights, item_names : optional
            As described under `Rankings`.

        Returns
        -------
        Rankings
            A view of the arrays, where their types allow it.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_csr([0, 3, 5], [2, 0, 1, 1, 2]).to_orderings()
        [[2, 0, 1], [1, 2]]
        """
        given = items, item_names, n_items
        builder = sequences.read_csr(offsets, item_index, ranks, unranked, given)
        if context_index is not None:
            sequences.index_contexts(builder, context_index, contexts)
        sequences.finish(builder, contexts, None, weights, dyad_features)
        return cls._of(builder)._replace(borrowed=True)

    @classmethod
    def from_frame(
        cls,
        df: Any,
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
        df : data frame
            Of pandas, Polars, Arrow, or another library that narwhals knows.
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
            A column of lists is an embedding, with a feature for each position.
        weight : column name
            Each ranking's weight, the same on all its rows.
        contexts, items, weights : data frames, and a Series
            Further features and weights, joined by their index. A frame without one is joined by
            its column of the same name as `item`, or as `context` or else `ranking`.

        Returns
        -------
        Rankings
            One for each value of `ranking`.

        Examples
        --------
        >>> import pandas as pd
        >>> from dyad import Rankings
        >>> df = pd.DataFrame({"judge": [1, 1, 2, 2], "wine": list("abab"), "points": [7, 9, 8, 6]})
        >>> Rankings.from_frame(df, ranking="judge", item="wine", score="points").to_orderings()
        [['b', 'a'], ['a', 'b']]
        """
        df = as_pandas(df)
        if not isinstance(df, pd.DataFrame):
            raise TypeError(f"from_frame needs a data frame, not {type(df).__name__}")
        if (rank is None) == (score is None):
            raise ValueError("pass exactly one of rank= (1 is best) and score=")
        if weight is not None and weights is not None:
            raise ValueError("pass weight= (a column) or weights= (one for each ranking), not both")
        if weights is not None and (index_of(weights) is None or weights.ndim != 1):
            raise ValueError("weights must be a Series whose index holds the rankings' ids")
        by_context, by_item, by_dyad = map(listed, (context_features, item_features, dyad_features))
        if item is None and (by_item or items is not None):
            raise ValueError("item features need item=, the column that names the item")
        named = ranking, item, rank, score, context, weight
        frame = FrameColumns.of(df, *named, *by_context, *by_item, *by_dyad)

        values, below = frame.values(rank, score, unranked)
        ids, item_ids, context_ids = frame.ids(ranking), None, None
        if item is not None:
            item_ids = frame.with_features(frame.ids(item), by_item, items, "item")
        if context is None:
            ids = frame.with_features(ids, by_context, contexts, "context")
        else:
            context_ids = frame.with_features(frame.ids(context), by_context, contexts, "context")
        if weight is not None:
            weights = frame.per_id([weight], ids, "a ranking has one weight").values[:, 0]
        table = LongTable(ids, item_ids, context_ids, values, rank is None, lower_is_better, below)
        dyads = frame.features(by_dyad, table.kept).take if by_dyad else None
        builder = table.build(dyads).attach(weights=weights)
        if rank is not None:
            warn_about_column(values, ids.codes, rank)
        return cls._of(builder)

    @classmethod
    def from_interactions(
        cls,
        R: Any,
        *,
        contexts: Any = None,
        items: Any = None,
        weights: Any = None,
        user: Any = None,
        item: Any = None,
        rating: Any = None,
        threshold: float | None = None,
        time: Any = None,
    ) -> Rankings:
        """Read clicks, purchases or ratings: each user's positives tie, above all other items.

        Only the positives are stored. Users and items without any stay.

        Parameters
        ----------
        R : (users, items) matrix, or a log
            A sparse matrix, an array or a data frame, in which 0 and NaN are no interaction; or a
            data frame with a row for each interaction. A pair that a log has several times is a
            positive if any of its rows is, and keeps the earliest time of those.
        contexts, items : tables, optional
            The users' and the items' features. A data frame is joined by id, and may list more of
            them than R does: those users have no positive, and those items join the catalogue.
        weights : (users,) array or Series, optional
            A weight of 2 counts a user twice.
        user, item, rating, time : column names, optional
            For a log. Names such as user_id, movieId, rating and timestamp are found without them.
            Times are numbers or dates, and serve ``hold_out="time"``.
        threshold : float, optional
            The least rating or count of a positive. By default every value above 0 is one, with a
            warning if they differ.

        Returns
        -------
        Rankings
            One for each user, whose id is its name. The rows of a bare matrix are numbered.

        Examples
        --------
        >>> import pandas as pd
        >>> from dyad import Rankings
        >>> log = pd.DataFrame({"user": [7, 7, 7, 9], "item": list("abca"), "rating": [5, 4, 1, 5]})
        >>> Rankings.from_interactions(log, threshold=4).to_orderings()
        [[('a', 'b')], ['a']]
        """
        columns = LogColumns(user, item, rating, time)
        builder = read_interactions(R, contexts, items, columns, threshold)
        return cls._of(builder.attach(weights=weights))

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = False) -> Rankings:
        """Open what `save` wrote, or one shard. Checksums and indices are verified.

        Parameters
        ----------
        path : path
            The file.
        mmap : bool
            Whether the arrays stay in the file, so that models train from it in bounded memory.

        Returns
        -------
        Rankings
            With their tables and names.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_orderings([["a", "b"], ["b", "a"]]).save("votes.dyad")
        >>> Rankings.load("votes.dyad").to_orderings()
        [['a', 'b'], ['b', 'a']]
        """
        loaded = files.load(path, mapped=bool(mmap))
        return cls._from_record(**{name: getattr(loaded, name) for name in _STORED.values()})

    def save(self, path: PathLike) -> None:
        """Write the rankings with their tables and names to one file, atomically.

        Parameters
        ----------
        path : path
            The file, which `load` opens. One that exists is replaced.
        """
        files.save(self._checked(), path)

    def save_shards(self, folder: PathLike, n_shards: int) -> list[Path]:
        """Write a new folder of even shards that share one item table.

        Parameters
        ----------
        folder : path
            The folder to create, for `dyad.distributed.fit` or a `fit` that takes shards.
        n_shards : int
            The number of files, at most that of the rankings.

        Returns
        -------
        list of Path
            The shards, in the order of the rankings.

        Examples
        --------
        >>> from dyad import Rankings
        >>> paths = Rankings.from_orderings([[0, 1], [1, 0]] * 3).save_shards("shards", 2)
        >>> [len(Rankings.load(path)) for path in paths]
        [3, 3]
        """
        if not isinstance(n_shards, Integral) or not 1 <= n_shards <= len(self):
            raise ValueError(f"n_shards must be from 1 to {len(self)}, not {n_shards!r}")
        cuts = pairwise(len(self) * k // n_shards for k in range(n_shards + 1))
        checked = self._checked()
        return files.save_shards((checked._take(slice(*cut)) for cut in cuts), folder)

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, key: Any) -> Rankings:
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        n = len(self)
        if isinstance(key, slice):
            start, stop, step = key.indices(n)
            if step == 1:
                return self._take(slice(start, max(start, stop)))
            key = np.arange(start, stop, step)
        index = np.atleast_1d(key)
        if index.dtype == bool and index.shape == (n,):
            index = np.flatnonzero(index)
        are_positions = index.ndim == 1 and (not index.size or index.dtype.kind in "iu")
        if isinstance(key, tuple) or not are_positions:
            raise IndexError(f"select rankings by positions, a slice or a mask of length {n}")
        outside = (index < -n) | (index >= n)
        if outside.any():
            raise IndexError(f"there is no ranking {index[outside][0]} among {n}")
        return self._take(index.astype(np.int64) % max(n, 1))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError(
            "Rankings is not an array; use .to_ranks() for a rank matrix or .contexts for the "
            "features. In a Pipeline, pass the features as X and the rankings as y"
        )

    def __repr__(self) -> str:
        parts = [f"{len(self)} rankings of {self.n_items} items", f"{self.n_entries} entries"]
        for side, table in self._tables().items():
            if table is not None:
                parts.append(f"{table.values.shape[1]} {side.removesuffix('s')} features")
        arrays = self._arrays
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
        return self._arrays.n_items

    @property
    def n_entries(self) -> int:
        """The number of entries. A top-k list's unranked items count, in index order."""
        return self._arrays.n_entries

    @property
    def offsets(self) -> Ints:
        """(n + 1,): ranking i holds the entries ``offsets[i]:offsets[i + 1]``."""
        arrays = self._arrays
        return _frozen(
            np.arange(len(self) + 1) * self.n_items if arrays.open_tail else arrays.offsets
        )

    @property
    def item_index(self) -> Ints:
        """(entries,): each entry's item."""
        arrays = self._checked()._arrays
        return _frozen(arrays.chunk().items if arrays.open_tail else arrays.items)

    @property
    def scores(self) -> Floats | None:
        """(entries,): the measurements behind the order, or None. An unranked item has NaN."""
        arrays = self._checked()._arrays
        return None if arrays.scores is None else _frozen(arrays.chunk().scores)

    @property
    def context_index(self) -> Ints:
        """(entries,): each entry's row in `contexts`."""
        arrays = self._arrays
        rows = np.arange(len(self)) if arrays.context is None else arrays.context
        return _frozen(rows if arrays.varying else np.repeat(rows, np.diff(self.offsets)))

    @property
    def contexts(self) -> Floats | None:
        """(rows, r) context features, or None."""
        return self._public_table("contexts")

    @property
    def items(self) -> Floats | None:
        """(K, c) item features, or None."""
        return self._public_table("items")

    @property
    def dyad_features(self) -> Floats | None:
        """(entries, d) dyad features, or None."""
        return _frozen(self._arrays.features)

    @property
    def weights(self) -> Floats | None:
        """(n,) weights, or None if all are 1."""
        return _frozen(self._arrays.weights)

    @property
    def names(self) -> pd.Index | None:
        """The rankings' ids, or None."""
        return self._names

    @property
    def item_names(self) -> pd.Index | None:
        """The items' ids, or None."""
        return self._item_names

    def weighted_by_regret(self, *, tolerance: float = 0.0) -> Rankings:
        """Return the rankings weighted by what a wrong pick costs, for cost-sensitive training.

        A ranking's regret is the distance from its mean score to its best, which is what a
        random pick loses. It multiplies the ranking's weight, and the mean weight stays as it
        was. An unranked item counts as the worst scored one. The scores are kept.

        Parameters
        ----------
        tolerance : float
            Scores tie if they are within so much of the best of their group. Groups are formed
            from the top, so that small steps do not chain into one tie.

        Returns
        -------
        Rankings
            The same rankings, with the new weights and ties.

        Examples
        --------
        >>> from dyad import Rankings
        >>> seconds = Rankings.from_scores([[1, 2, 9], [5, 4, 6]], lower_is_better=True)
        >>> weighted = seconds.weighted_by_regret(tolerance=1)
        >>> weighted.weights.tolist(), weighted.to_orderings()
        ([1.5, 0.5], [[(0, 1), 2], [(1, 0), 2]])
        """
        data = self._checked()
        arrays = costs.weighted_by_regret(data._arrays, self._lower_is_better, tolerance)
        return self._replace(arrays=arrays)

    def to_ranks(self) -> Floats:
        """Return the rankings as a matrix.

        Returns
        -------
        (n, K) array
            1 is best, tied items share the best of their ranks, and NaN is unobserved.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_orderings([[(0, 2), 1], [2, 1]]).to_ranks()
        array([[ 1.,  3.,  1.],
               [nan,  2.,  1.]])
        """
        arrays = self._checked()._arrays.chunk()
        if arrays.varying:
            raise ValueError("rankings whose context varies have no rank matrix; use to_frame()")
        ranks = np.full((len(self), self.n_items), np.nan)
        ranks[arrays.cells()] = entry_ranks(arrays)
        return ranks

    def to_orderings(self) -> list[list[Any]]:
        """Return each ranking's items, best first.

        Returns
        -------
        list of lists
            Names, or else indices, with ties as tuples. A top-k list's unranked items are left out.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_ranks([[3, 1, 1]]).to_orderings()
        [[(1, 2), 0]]
        """
        arrays = self._checked()._arrays.stored()
        items = _named(arrays.items, self.item_names).tolist()
        ranks, offsets = entry_ranks(arrays).tolist(), arrays.offsets.tolist()
        orderings = []
        for i in range(len(self)):
            runs = groupby(range(offsets[i], offsets[i + 1]), key=ranks.__getitem__)
            groups = [tuple(items[k] for k in run) for _, run in runs]
            orderings.append([group[0] if len(group) == 1 else group for group in groups])
        return orderings

    def to_frame(self) -> pd.DataFrame:
        """Return the rankings as a long table.

        Returns
        -------
        data frame
            A row for each entry: ranking, item, rank and, if known, context, score and weight.

        Examples
        --------
        >>> from dyad import Rankings
        >>> Rankings.from_scores([[0.2, 0.7]], item_names=["a", "b"]).to_frame()
           ranking item  rank  score
        0        0    b     1    0.7
        1        0    a     2    0.2
        """
        arrays = self._checked()._arrays.chunk()
        columns = {"ranking": _named(arrays.spread(np.arange(len(self))), self.names)}
        if arrays.context is not None:
            columns["context"] = _named(self.context_index, self._context_names)
        columns |= {"item": _named(arrays.items, self.item_names), "rank": entry_ranks(arrays)}
        if arrays.scores is not None:
            columns["score"] = arrays.scores
        if arrays.weights is not None:
            columns["weight"] = arrays.spread(arrays.weights)
        return pd.DataFrame(columns)

    def _replace(self, **changes: Any) -> Self:
        """Return a copy with other private attributes, which are named without the underscore."""
        copy = object.__new__(type(self))
        for attribute in Rankings.__slots__:
            setattr(copy, attribute, getattr(self, attribute))
        if changes.get("arrays", self._arrays).items is not self._arrays.items:
            copy._times = None  # they are those of other entries
        for name, value in changes.items():
            setattr(copy, f"_{name}", value)
        return copy

    def _with_arrays(self, **changes: Any) -> Self:
        """Return a copy with some of the arrays replaced."""
        return self._replace(arrays=replace(self._arrays, **changes))

    def _checked(self) -> Self:
        """Return the rankings, with indices that kernels can trust."""
        if not self._borrowed:
            return self
        if not self._arrays.is_sound(None if self._contexts is None else len(self._contexts)):
            raise ValueError("the arrays given to from_csr have been changed since; pass copies")
        if self._arrays.open_tail:
            check_repeats(self._arrays, self.names, self.item_names)
        return self._replace(borrowed=False)

    def _tables(self) -> dict[str, Table | None]:
        """Return the features of each side: contexts, items and dyads."""
        features = self._arrays.features
        dyads = None if features is None else Table(features, self._feature_names)
        return {"contexts": self._contexts, "items": self._items, "dyads": dyads}

    def _public_table(self, side: str) -> Any:
        """Return a side's features. They are sparse only if the user passed them so."""
        table = self._tables()[side]
        if table is None:
            return None
        return _frozen(table.values if self._encodings[side] is None else dense(table.values, side))

    def _recoded(self, wanted: Encodings) -> Self:
        """Return the rankings with their features encoded as others were."""
        rankings = self
        for side, table in self._tables().items():
            encoding = wanted[side]
            if encoding is None or table is None:
                continue
            current = self._encodings[side]
            table = encoding.read(table, current, _ARGUMENTS[side], keep_dense=side == "dyads")
            changes: dict[str, Any] = {side: table}
            if side == "dyads":
                arrays = replace(self._arrays, features=table.values)
                changes = {"arrays": arrays, "feature_names": table.columns}
            encodings = replace(rankings._encodings, **{side: encoding})
            rankings = rankings._replace(encodings=encodings, **changes)
        return rankings

    def _take(self, rankings: Ints | slice) -> Self:
        """Return some rankings; a slice must have plain bounds and gives views."""
        arrays, contexts = _some(self._arrays, rankings), self._contexts
        if contexts is not None and arrays.context is None:
            contexts = contexts.take(rankings)
        names = None if self.names is None else self.names[rankings]
        rows = None if self._source_rows is None else self._source_rows[rankings]
        times = None
        if self._times is not None:
            timed = RankingArrays(self._arrays.offsets, self._arrays.items, 0, scores=self._times)
            times = _some(timed, rankings).scores
        return self._replace(
            arrays=arrays, contexts=contexts, names=names, source_rows=rows, times=times
        )

    def _with_used_contexts(self) -> Self:
        """Drop the shared contexts that no ranking has. Unnamed ones get their rows as ids."""
        if self._arrays.context is None:
            return self
        used, context = np.unique(self._arrays.context, return_inverse=True)
        names = self._context_names
        return self._with_arrays(context=context.astype(np.int32))._replace(
            contexts=None if self._contexts is None else self._contexts.take(used),
            context_names=pd.Index(used) if names is None else names[used],
        )

    def _context_rows(self) -> Table | None:
        """Return one row of context features for each ranking."""
        if self._arrays.varying:
            raise ValueError(
                "these rankings have no single context each, since it varies within a ranking; "
                "use utilities(rankings) for one utility per entry"
            )
        if self._contexts is None or self._arrays.context is None:
            return self._contexts
        return self._contexts.take(self._arrays.context)

    def _row_ids(self) -> RowIds:
        """Return the rankings' ids or, if they have none, those of their rows of contexts."""
        names = self.names
        if names is None and self._contexts is not None and self._arrays.context is None:
            names = self._contexts.ids
        return RowIds(names, self._source_rows)

    def _reweighted(self, sample_weight: Any) -> Self:
        """Return the rankings with their weights multiplied by `sample_weight`."""
        extra = self._row_ids().weights(sample_weight, len(self))
        if extra is None:
            return self
        weights = self._arrays.weights
        return self._with_arrays(weights=extra if weights is None else weights * extra)
