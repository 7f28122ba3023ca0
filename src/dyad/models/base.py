"""What all rankers share: everything that follows from utilities."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from dyad._warnings import IdentifiabilityWarning, warn
from dyad.distribution import Distribution
from dyad.metrics import _weighted_mean
from dyad.models.inputs import Dyads, Schema, read_data, warn_unseen, with_cube
from dyad.rankings import Rankings
from dyad.rankings._data import Data
from dyad.rankings._tables import Table, count_axes, own_names, read_table, show_some
from dyadcore import likelihood
from dyadcore.design import common_dtype
from dyadcore.lists import Flags, Floats, Ints, Lists
from dyadcore.parallel import count_threads

_CELLS = 1 << 22  # utilities held at a time by methods that do not return them all

N_JOBS = [Integral, None]
VERBOSE = ["verbose", StrOptions({"auto"})]
THRESHOLD = [Interval(Real, 0, 1, closed="right")]
TIES = [StrOptions({"efron", "breslow"})]


class Ranker(BaseEstimator, ABC):
    """A model that gives each dyad a utility.

    A subclass says which features it `_uses`, and implements `_fit` and `_matrix`.
    """

    # Any of "contexts", "items", "dyads", and "labels" for items without features.
    _uses: ClassVar[frozenset[str]]
    _schema: Schema

    @abstractmethod
    def _fit(self, dyads: Dyads, schema: Schema) -> None:
        """Learn from rankings of which at least one informs."""

    @abstractmethod
    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        """Return the (n, K) utilities of all pairs; `items` is as in `Dyads`."""

    def _entries(self, dyads: Dyads) -> Floats:
        """Return one utility for each entry."""
        parts = []
        for span, chunk in dyads.lists.chunks():
            owner = (
                np.arange(len(chunk.items))
                if chunk.varying
                else chunk.spread(np.arange(len(chunk)))
            )
            rows, owner = np.unique(
                owner + span[0] if chunk.context is None else chunk.context[owner],
                return_inverse=True,
            )
            utilities, step = np.empty(len(owner)), max(1, _CELLS // max(1, len(dyads.items)))
            for start in range(0, len(rows), step):
                here = (owner >= start) & (owner < start + step)
                matrix = self._matrix(dyads.contexts[rows[start : start + step]], dyads.items)
                utilities[here] = matrix[owner[here] - start, chunk.items[here]]
            parts.append(utilities)
        return np.concatenate(parts)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rankings.

        Parameters
        ----------
        X : (n, r) table, Rankings, or None
            One context for each ranking; it replaces any that `y` carries. `Rankings` stand
            alone, without `y`. An (n, K, d) array holds dyad features.
        y : Rankings, (n, K) rank matrix, or (n,) labels
            In a rank matrix 1 is best and NaN is unobserved. Labels are top-1 choices.
        sample_weight : (n,) array, optional
            Multiplies the rankings' own weights.
        """
        self._validate_params()
        data = read_data(X, y, sample_weight, type(self).__name__)
        require_evidence(data.lists)
        schema = Schema.of(data, type(self).__name__, self._uses)
        dyads = schema.align(data)
        self._fit(dyads, schema)
        self._remember(schema, data, dyads)
        return self

    def _remember(self, schema: Schema, data: Data, dyads: Dyads) -> None:
        """Keep the schema, and publish it under scikit-learn's names."""
        self._schema = schema
        self._was_float32 = (
            common_dtype(dyads.contexts, dyads.table, dyads.lists.features) == np.float32
        )
        self._contextual = not dyads.lists.varying
        self.n_items_ = schema.n_items
        self.item_names_ = np.asarray(schema.labels())
        self.n_features_in_ = 0 if data.contexts is None else data.contexts.values.shape[1]
        for name, columns in [
            ("feature_names_in_", None if data.contexts is None else data.contexts.columns),
            ("item_feature_names_", None if schema.items is None else schema.items.columns),
            ("dyad_feature_names_", schema.dyad_columns),
        ]:
            self.__dict__.pop(name, None)
            if columns is not None and own_names(columns) is not None:
                setattr(self, name, np.asarray(columns, dtype=object))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_threads(self) -> int:
        return count_threads(getattr(self, "n_jobs", 1))

    def decision_function(self, X: Any = None, items: Any = None) -> Floats:
        """Return the (n, K) utilities; higher is better.

        Parameters
        ----------
        X : (n, r) table, Rankings, or None
            The contexts. `Rankings` bring their contexts and their items. A model without
            context features gives one row for None. A model with dyad features needs `Rankings`
            or an (n, K, d) array, and gives −inf to an item that a ranking does not list.
        items : (K, c) table, or K names or indices, optional
            The items to rank, which may be new. By default, those of the training data.
        """
        return next(self._blocks(X, items, whole=True))

    def _blocks(self, X: Any, items: Any, *, whole: bool = False) -> Iterator[Floats]:
        """Yield the rows of `decision_function`, a bounded number at a time."""
        check_is_fitted(self)
        schema = self._schema
        X = list(X) if isinstance(X, Iterator) else X
        if schema.n_dyad_features:
            yield self._listed_utilities(X, items)
            return
        if isinstance(X, Rankings):
            table = X._data.context_rows() if schema.n_contexts else X._data.contexts
            contexts = schema.contexts(table, len(X))
            candidates = schema.items_of(X._data) if items is None else schema.candidates(items)
        else:
            table = None if X is None else read_table(X, "X")
            self._check_width(table)
            contexts = schema.contexts(table, 1 if table is None else len(table))
            candidates = schema.candidates(items)
        step = max(1, len(contexts) if whole else _CELLS // max(1, len(candidates)))
        for start in range(0, max(1, len(contexts)), step):
            yield self._matrix(contexts[start : start + step], candidates)

    def _describe_items(self, X: Any, items: Any) -> tuple[Any, Any]:
        """Return the features and the names of a prediction's columns, each if it is known."""
        schema, own = self._schema, X._data if isinstance(X, Rankings) and items is None else None
        features = None
        if schema.items is not None:
            features = schema.candidates(items) if own is None else schema.items_of(own)
        if items is None:
            return features, schema.item_names if own is None else own.item_names
        if count_axes(items) == 2:
            return features, items.index if hasattr(items, "iloc") else None
        by_position = (
            np.asarray(items).dtype.kind in "iu" and self.item_names_.dtype.kind not in "iuf"
        )
        return features, self.item_names_[np.asarray(items)] if by_position else items

    def _listed_utilities(self, X: Any, items: Any) -> Floats:
        if items is not None:
            raise ValueError("with dyad features, the items to rank come inside X, not as items=")
        if isinstance(X, Rankings):
            data = X._data
            data.context_rows()
        elif X is not None and count_axes(X) == 3:
            data = with_cube(Rankings.from_ranks(np.ones(np.shape(X)[:2]))._data, X)
        else:
            data = Rankings.from_orderings([])._data
        dyads = self._schema.align(data)
        lists, utilities = dyads.lists, self._utilities(dyads)
        matrix = np.full((len(lists), lists.n_items), -np.inf, utilities.dtype)
        matrix[lists.cells()] = utilities
        return matrix

    def predict(self, X: Any = None, items: Any = None) -> Ints:
        """Return the (n, K) ranks: 1 is best, and equal utilities share a rank.

        The arguments are those of `decision_function`.
        """
        return np.concatenate([_ranks(block) for block in self._blocks(X, items)])

    def top_k(self, X: Any, k: int, items: Any = None) -> tuple[Ints, Floats]:
        """Return the indices and utilities of each context's k best items, best first.

        Both have shape (n, k). `X` and `items` are as in `decision_function`.
        """
        indices: list[Ints] = []
        utilities: list[Floats] = []
        for block in self._blocks(X, items):
            if not isinstance(k, Integral) or not 1 <= k <= block.shape[1]:
                raise ValueError(f"k must be a whole number from 1 to {block.shape[1]}, not {k!r}")
            best, values = best_of_rows(block, k)
            indices.append(best)
            utilities.append(values)
        return np.concatenate(indices), np.concatenate(utilities)

    def utilities(self, rankings: Rankings) -> Floats:
        """Return one utility for each entry, in the order of ``rankings.item_index``."""
        if not isinstance(rankings, Rankings):
            raise TypeError(
                "utilities takes Rankings; for a table of contexts use decision_function"
            )
        return self._utilities(self._read(rankings, None)[1])

    def _precision(self, contexts: Floats, *others: Floats | None) -> np.dtype[Any]:
        """Return the precision of a prediction: float64 stays so, unless fit rounded it."""
        tables = [t for t in (contexts, *others) if t is not None and t.shape[1]] or [contexts]
        return (
            common_dtype(*tables, default=contexts.dtype)
            if self._was_float32
            else np.result_type(*tables)
        )

    def _utilities(self, dyads: Dyads) -> Floats:
        dtype = self._precision(dyads.contexts, dyads.table, dyads.lists.features)
        return self._entries(dyads).astype(dtype, copy=False)

    def _check_width(self, contexts: Table | None) -> None:
        """Refuse contexts of a new width even if the model ignores them, as scikit-learn asks."""
        if contexts is not None and self.n_features_in_ and not self._schema.n_contexts:
            contexts.like(None, self.n_features_in_, "X", self._schema.model)

    def _read(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Data, Dyads]:
        check_is_fitted(self)
        data = read_data(X, y, sample_weight, type(self).__name__, self._schema)
        self._check_width(data.contexts)
        return data, self._schema.align(data)

    def _scored_parts(self, dyads: Dyads) -> Iterator[tuple[Lists, Floats]]:
        """Yield runs of rankings with their utilities, a bounded number of entries at a time."""
        own = dyads.lists.context is None
        for start, stop in dyads.lists.spans(_CELLS):
            contexts = dyads.contexts[start:stop] if own else dyads.contexts
            part = replace(dyads, lists=dyads.lists.between(start, stop), contexts=contexts)
            yield part.lists, self._entries(part)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of Kendall's tau; the arguments are those of `fit`."""
        _, dyads = self._read(X, y, sample_weight)
        parts = [likelihood.kendall(*part, self._n_threads) for part in self._scored_parts(dyads)]
        return _weighted_mean(np.concatenate(parts), dyads.lists)


class PLRanker(Ranker):
    """A ranker whose utilities are the log-worths of a Plackett-Luce model."""

    @property
    def _efron(self) -> bool:
        return getattr(self, "ties", "efron") == "efron"

    def predict_proba(self, X: Any = None, items: Any = None) -> Floats:
        """Return the (n, K) probabilities of coming first.

        The arguments are those of `decision_function`.
        """
        utilities = self.decision_function(X, items)
        return softmax(utilities, axis=1) if utilities.size else utilities

    def distribution(self, X: Any = None, items: Any = None) -> Distribution:
        """Return each context's distribution over rankings; the arguments are as in `predict`."""
        items = list(items) if isinstance(items, Iterator) else items
        utilities, ties = self.decision_function(X, items), "efron" if self._efron else "breslow"
        return Distribution(utilities, ties, self._describe_items(X, items)[1])

    def predict_multilabel(self, X: Any = None) -> tuple[Ints, Flags]:
        """Return the labels' ranks, and which of them are relevant (section 8.3).

        The model must have been fitted on ``Rankings.from_multilabel(Y, calibrated=True)``. A
        label is relevant if it beats the calibration label. Both results have Y's columns; the
        other methods keep the calibration label as their last column.
        """
        check_is_fitted(self)
        if not self._schema.calibrated:
            raise ValueError(
                "predict_multilabel needs a model fitted on Rankings.from_multilabel(Y, "
                "calibrated=True), since only that teaches it where relevance ends"
            )
        utilities = self.decision_function(X, self.item_names_)
        return _ranks(utilities[:, :-1]), utilities[:, :-1] > utilities[:, -1:]

    def log_likelihood(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted sum of the rankings' log-probabilities, without the penalty."""
        parts = self._scored_parts(self._read(X, y, sample_weight)[1])
        return -sum(likelihood.loss(*part, self._efron, self._n_threads)[0] for part in parts)


def best_of_rows(matrix: Floats, k: int) -> tuple[Ints, Floats]:
    """Return the columns and values of each row's k largest entries, largest first."""
    best = np.sort(np.argpartition(matrix, -int(k), axis=1)[:, -int(k) :], axis=1)
    values = np.take_along_axis(matrix, best, axis=1)
    order = np.argsort(-values, axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1), np.take_along_axis(values, order, axis=1)


def _ranks(utilities: Floats) -> Ints:
    if (overflown := np.isnan(utilities).any(axis=1)).any():
        raise ValueError(
            f"the utilities of {overflown.sum()} contexts overflow; rescale their features"
        )
    return rankdata(-utilities, method="min", axis=1).astype(np.int64, copy=False)


def require_evidence(lists: Lists) -> None:
    """Refuse data in which no ranking prefers anything to anything."""
    if not lists.evidence().any():
        detail = (
            "there is one class only (labels go in a one-dimensional y)"
            if lists.n_items == 1
            else ("each has weight zero, fewer than two items, or only tied items")
        )
        raise ValueError(f"none of the {len(lists)} rankings prefers one item to another: {detail}")


def warn_about_labels(lists: Lists, groups: Ints, schema: Schema) -> None:
    """Warn of labels that never occur, and of groups of labels that are never compared."""
    names, seen = schema.labels(), lists.item_evidence() > 0
    if not seen.all():
        warn_unseen(names[~seen])
    roots = np.unique(groups[seen])
    if len(roots) > 1:
        listed = "; ".join(f"[{show_some(names[groups == root])}]" for root in roots[:5])
        warn(
            f"the labels fall into {len(roots)} groups that are never compared, so utilities mean "
            f"nothing across groups: {listed}{'; ...' * (len(roots) > 5)}",
            IdentifiabilityWarning,
        )
