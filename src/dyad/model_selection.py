"""Splits into training and test rankings, and random deletion of labels.

The four prediction problems are those of Schäfer and Hüllermeier (2018, figure 1).

========== ==================== =============
`hold_out` test contexts        test items
========== ==================== =============
"dyads"    known (problem A)    known
"items"    known (problem B)    new
"contexts" new (problem C)      known
"both"     new (problem D)      new
========== ==================== =============

Rankings have one context if they share its id, or if their context features are equal and measure
something, as a category does not.

Holding out items changes the rankings themselves, so these splits return `Rankings` rather than
indices. Rankings that a split leaves without a preference are dropped. `as_cv` turns the splits
into something that scikit-learn's searches accept.

Three more values split what `Rankings.from_interactions` makes, and write out no tail. Both parts
keep every user, in the same order and under the same id, even one who is left with no positive.

============== ==============================================================================
"interactions" Positives drawn at random.
"time"         The latest positives of the whole log. Equal times stay on one side.
"cold_items"   Items drawn at random. They are the test's catalogue, and training lacks them.
============== ==============================================================================
"""

from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state

from dyad._utils.memory import require_memory
from dyad._utils.messages import refusal, silenced, warn
from dyad._utils.typing import Flags, Floats, Ints
from dyad.rankings import Rankings
from dyad.rankings.algebra import concatenate, effective_weights, keep_entries
from dyad.rankings.contexts import context_groups, ranking_groups
from dyad.rankings.interactions import are_interactions
from dyad.rankings.subsets import keep_items, keep_positives
from dyad.rankings.tables import Table, count_axes
from dyad.rankings.targets import read_target
from dyadcore.arrays import RankingArrays

__all__ = ["as_cv", "delete_labels", "k_fold", "train_test_split"]

# How many of (contexts, items) a test dyad must share with the training data.
_KNOWN_SIDES = {"contexts": 0, "items": 1, "both": 0, "dyads": 2}
_OF_INTERACTIONS = ("interactions", "time", "cold_items")
_HOLD_OUTS = (*_KNOWN_SIDES, *_OF_INTERACTIONS)
_MOST_TAIL_ENTRIES = 10**7  # more are not written out without a word
_BYTES_PER_ENTRY = 80.0


def train_test_split(
    rankings: Rankings,
    *,
    hold_out: str = "contexts",
    test_size: float = 0.25,
    random_state: Any = None,
) -> tuple[Rankings, Rankings]:
    """Split rankings into a training part and a test part.

    Parameters
    ----------
    rankings : Rankings
        The data to split.
    hold_out : str
        What is new in the test part: "contexts", "items", "both" or "dyads"; of interactions also
        "interactions", "time" or "cold_items". `dyad.model_selection` describes each.
    test_size : float
        The share of what is held out, between 0 and 1.
    random_state : int, RandomState or None
        An int gives the same split each time.

    Returns
    -------
    train, test : Rankings
        The two parts.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
    feature representations. Machine Learning 107. Figure 1.

    Examples
    --------
    >>> from dyad.datasets import make_dyad_ranking
    >>> from dyad.model_selection import train_test_split
    >>> rankings = make_dyad_ranking(20, 8, random_state=0)
    >>> train, test = train_test_split(rankings, random_state=0)
    >>> len(train), len(test)
    (15, 5)
    >>> train, test = train_test_split(rankings, hold_out="items", random_state=0)
    >>> len(test), len(set(test.item_index))
    (20, 2)
    """
    if not isinstance(test_size, Real) or not 0 < test_size < 1:
        raise ValueError(f"test_size must be a share between 0 and 1, not {test_size!r}")
    return _splitter(rankings, hold_out, 2, random_state).split(0, test_size)


def k_fold(
    rankings: Rankings, *, hold_out: str = "contexts", n_splits: int = 5, random_state: Any = None
) -> Iterator[tuple[Rankings, Rankings]]:
    """Return the splits of a cross-validation, which hold out each context, item or dyad once.

    Parameters
    ----------
    rankings, random_state
        As in `train_test_split`.
    hold_out : str
        As in `train_test_split`, but for "time". With "both", fold i tests the i-th group of
        contexts on the i-th group of items, and trains on the dyads that touch neither.
    n_splits : int
        The number of folds, 2 or more.

    Returns
    -------
    iterator of (Rankings, Rankings)
        The training and the test part of each fold.

    Examples
    --------
    >>> from dyad.datasets import make_dyad_ranking
    >>> from dyad.model_selection import k_fold
    >>> rankings = make_dyad_ranking(20, 8, random_state=0)
    >>> [(len(train), len(test)) for train, test in k_fold(rankings, n_splits=4, random_state=0)]
    [(15, 5), (15, 5), (15, 5), (15, 5)]
    """
    if not isinstance(n_splits, Integral) or n_splits < 2:
        raise ValueError(f"n_splits must be a whole number of 2 or more, not {n_splits!r}")
    if hold_out == "time":
        raise ValueError("folds by time would train on the future; use train_test_split")
    splitter = _splitter(rankings, hold_out, n_splits, random_state)
    return (splitter.split(i / n_splits, (i + 1) / n_splits) for i in range(n_splits))


def as_cv(splits: Iterable[tuple[Rankings, Rankings]]) -> tuple[Rankings, list[tuple[Ints, Ints]]]:
    """Turn splits into arguments for ``GridSearchCV(model, grid, cv=cv).fit(rankings)``.

    Parameters
    ----------
    splits : iterable of (Rankings, Rankings)
        Training and test parts of one data set, as `k_fold` gives them.

    Returns
    -------
    rankings : Rankings
        All the splits end to end. So search with ``refit=False``, and fit the best setting on the
        original data.
    cv : list of (array, array)
        The positions of each split's training and test rankings.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from dyad import BilinPL
    >>> from dyad.datasets import make_dyad_ranking
    >>> from dyad.model_selection import as_cv, k_fold
    >>> rankings = make_dyad_ranking(20, 8, random_state=0)
    >>> stacked, cv = as_cv(k_fold(rankings, hold_out="items", n_splits=2, random_state=0))
    >>> cross_val_score(BilinPL(alpha=1.0), stacked, cv=cv).shape
    (2,)
    """
    parts = [part._checked() for split in splits for part in split]
    if not parts:
        raise ValueError("there are no splits")
    first, contexts = parts[0], parts[0]._contexts
    if len({part.n_items for part in parts}) > 1:
        raise ValueError("the splits must all have the same items, which cold items do not")
    shared = first._arrays.context is not None
    for part in parts:
        same_contexts = (part._arrays.context is not None) == shared and (
            part._contexts is contexts or not shared
        )
        if (
            part._items is not first._items
            or part.item_names is not first.item_names
            or not same_contexts
        ):
            raise ValueError("the splits must all come from one Rankings")
    if contexts is not None and not shared:
        tables = [part._contexts.values for part in parts if part._contexts is not None]
        stack = sparse.vstack if sparse.issparse(tables[0]) else np.concatenate
        contexts = Table(stack(tables), contexts.columns)
    arrays = concatenate([part._arrays for part in parts])
    indices = np.split(np.arange(len(arrays)), np.cumsum([len(part) for part in parts])[:-1])
    ids = [part.names for part in parts if part.names is not None]
    names = ids[0].append(ids[1:]) if len(ids) == len(parts) else None
    whole = first._replace(arrays=arrays, contexts=contexts, names=names, source_rows=None)
    return whole, list(zip(indices[::2], indices[1::2], strict=True))


def delete_labels(y: Any, p: float, *, random_state: Any = None) -> Any:
    """Delete each label of each ranking independently with probability p.

    Parameters
    ----------
    y : Rankings or (n, K) rank matrix
        The rankings, which are left as they are.
    p : float
        From 0 to 1.
    random_state : int, RandomState or None
        An int gives the same result each time.

    Returns
    -------
    Rankings or (n, K) rank matrix
        Of the kind and the length of `y`. A matrix has NaN for the deleted labels, and the others
        ranked anew.

    References
    ----------
    Cheng, Dembczyński and Hüllermeier (2010). Label ranking methods based on the Plackett-Luce
    model. ICML.

    Examples
    --------
    >>> from dyad.model_selection import delete_labels
    >>> delete_labels([[1, 2, 3, 4]], 0.3, random_state=1)
    array([[ 1.,  2., nan,  3.]])
    """
    if not isinstance(p, Real) or not 0 <= p <= 1:
        raise ValueError(f"p must be a probability from 0 to 1, not {p!r}")
    with silenced(UserWarning, match="y is read as ranks"):  # only their order matters here
        data = read_target(y)
    _check_tails(data._arrays, "deleting labels")
    kept = check_random_state(random_state).random_sample(data._arrays.n_entries) >= p
    result = data._replace(arrays=keep_entries(data._arrays, kept))
    if isinstance(y, Rankings) or count_axes(y) != 2:
        return result
    if isinstance(y, pd.DataFrame):
        return pd.DataFrame(result.to_ranks(), y.index, y.columns)
    return result.to_ranks()


def drawn_folds(data: Rankings, n_folds: int, random_state: Any) -> Ints:
    """Return each ranking's fold, from 1, as `k_fold` holds out contexts."""
    table = None if data._contexts is None else data._contexts.values
    places = _places(ranking_groups(data._arrays, table, n_folds), check_random_state(random_state))
    return 1 + np.unique(np.floor(places * n_folds), return_inverse=True)[1]


def _splitter(
    rankings: Rankings, hold_out: str, n_splits: int, random_state: Any
) -> "_Splitter | _InteractionSplitter":
    if not isinstance(rankings, Rankings):
        raise TypeError(f"rankings must be a Rankings, not {type(rankings).__name__}")
    if hold_out not in _HOLD_OUTS:
        raise ValueError(f"hold_out must be one of {_HOLD_OUTS}, not {hold_out!r}")
    data, rng = rankings._checked(), check_random_state(random_state)
    if hold_out in _OF_INTERACTIONS:
        return _InteractionSplitter(data, hold_out, rng)
    return _Splitter(data, hold_out, n_splits, rng)


def _check_tails(arrays: RankingArrays, action: str) -> None:
    """Refuse to write out open tails that do not fit in memory, and warn if they are very long."""
    if arrays.n_entries - len(arrays.items) <= _MOST_TAIL_ENTRIES:
        return
    what = f"{action} writes out all {arrays.n_entries:,} pairs of a ranking and an item, which"
    remedy = "hold out 'contexts' or, of interactions, 'interactions', 'time' or 'cold_items'"
    require_memory(_BYTES_PER_ENTRY * arrays.n_entries, what, remedy)
    warn(f"{what} is slow; {remedy}", UserWarning)


def _identified(data: Rankings) -> Rankings:
    """Return rankings that have no ids with their positions as names."""
    if data.names is not None or data._arrays.context is not None:
        return data
    ids = None if data._contexts is None else data._contexts.index
    return data._replace(names=pd.RangeIndex(len(data), name="context") if ids is None else ids)


class _InteractionSplitter:
    """Gives each positive or item a place in [0, 1); a test set is an interval of places."""

    def __init__(self, data: Rankings, hold_out: str, rng: np.random.RandomState) -> None:
        arrays = data._arrays
        if not are_interactions(arrays):
            raise ValueError(
                f"holding out {hold_out!r} needs interactions, as Rankings.from_interactions makes "
                "them; of other rankings, hold out 'dyads' or 'items'"
            )
        if hold_out == "time" and data._times is None:
            raise refusal("these interactions have no times; ", "name the log's column in {time=}")
        self.data, self.hold_out = _identified(data), hold_out
        n = arrays.n_items if hold_out == "cold_items" else len(arrays.items)
        self.places = np.empty(0) if hold_out == "time" else (rng.permutation(n) + 0.5) / max(1, n)

    def split(self, low: float, high: float) -> tuple[Rankings, Rankings]:
        held = (low <= self.places) & (self.places < high)
        if self.hold_out == "cold_items":
            # The first of equal utilities wins, so an order that means something would give a hint.
            cold = np.flatnonzero(held)[np.argsort(self.places[held])]
            train, test = keep_items(self.data, np.flatnonzero(~held)), keep_items(self.data, cold)
        else:
            held = self._latest(high) if self.hold_out == "time" else held
            train, test = keep_positives(self.data, ~held), keep_positives(self.data, held)
        for name, part in ("training", train), ("test", test):
            if not effective_weights(part._arrays).any():
                raise ValueError(
                    f"holding out {self.hold_out!r} leaves no {name} ranking with a preference; "
                    "use fewer folds or another share"
                )
        return train, test

    def _latest(self, share: float) -> Flags:
        """Return the entries after the cut between two times that comes closest to a share."""
        times = self.data._times
        assert times is not None
        if not len(times) or times.min() == times.max():
            raise ValueError("these interactions all have one time, so none are the latest")
        n_early = min(round((1 - share) * len(times)), len(times) - 1)
        cut = np.partition(times, n_early)[n_early]
        options = [late for late in (times >= cut, times > cut) if late.any() and not late.all()]
        return min(options, key=lambda late: abs(late.mean() - share))


class _Splitter:
    """Gives each context, item or dyad a place in [0, 1); a test set is an interval of places."""

    def __init__(
        self, rankings: Rankings, hold_out: str, n_splits: int, rng: np.random.RandomState
    ) -> None:
        if _KNOWN_SIDES[hold_out] and rankings._contexts is None:
            rankings = _identified(rankings)
        self.data, self.hold_out, arrays = rankings, hold_out, rankings._arrays
        self.whole_rankings = hold_out == "contexts" and not arrays.varying
        table = None if self.data._contexts is None else self.data._contexts.values
        if self.whole_rankings:
            self.places = [_places(ranking_groups(arrays, table, n_splits), rng)]
            return
        _check_tails(arrays, f"holding out {hold_out!r}")
        contexts = context_groups(table, rankings.context_index, n_splits)
        items = rankings.item_index
        self.sides = contexts, items
        ids: dict[str, list[Ints]] = {
            "contexts": [contexts],
            "items": [items],
            "both": [contexts, items],
            "dyads": [contexts.astype(np.int64) * arrays.n_items + items],
        }
        self.places = [_places(side, rng) for side in ids[hold_out]]

    def split(self, low: float, high: float) -> tuple[Rankings, Rankings]:
        held = [(low <= place) & (place < high) for place in self.places]
        in_train, in_test = ~np.logical_or.reduce(held), np.logical_and.reduce(held)
        if self.whole_rankings:
            train, test = (self.data._take(np.flatnonzero(mask)) for mask in (in_train, in_test))
        else:
            train, in_train = self._keep(in_train)
            # What the problem calls known must really occur in training.
            for side in self.sides[: _KNOWN_SIDES[self.hold_out]]:
                in_test &= np.isin(side, side[in_train])
            test, _ = self._keep(in_test)
        for name, part in ("training", train), ("test", test):
            if not effective_weights(part._arrays).any():
                raise ValueError(
                    f"holding out {self.hold_out} leaves no {name} ranking with a preference; "
                    "use fewer folds or another share, so that each side keeps two items of some "
                    "ranking"
                )
        return train, test

    def _keep(self, entries: Flags) -> tuple[Rankings, Flags]:
        """Return the rankings that some entries leave informative, and their entries."""
        arrays: RankingArrays = keep_entries(self.data._arrays, entries)
        informative = effective_weights(arrays) > 0
        entries[entries] = arrays.spread(informative)
        return self.data._replace(arrays=arrays)._take(np.flatnonzero(informative)), entries


def _places(ids: Ints, rng: np.random.RandomState) -> Floats:
    """Spread the distinct ids evenly over [0, 1), in random order."""
    found, codes = np.unique(ids, return_inverse=True)
    return ((rng.permutation(len(found)) + 0.5) / max(1, len(found)))[codes]
