"""What all rankers share: everything that follows from utilities."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas, index_of
from dyad._utils.memory import require_memory
from dyad._utils.messages import (
    IdentifiabilityWarning,
    Message,
    Option,
    UnusedDataWarning,
    show_some,
    warn,
)
from dyad._utils.parameters import check_k
from dyad._utils.typing import Flags, Floats, Ints
from dyad.distribution import Distribution
from dyad.likelihood import likelihood_for
from dyad.likelihood.base import Likelihood
from dyad.likelihood.plackett_luce import CountsDraws
from dyad.metrics.averages import weighted_mean
from dyad.models.retrieval import best_of_rows, read_excluded, search
from dyad.persistence.estimator import Persistent
from dyad.rankings import Rankings
from dyad.rankings.algebra import effective_weights, item_weights
from dyad.rankings.arguments import read_data, row_ids, with_cube
from dyad.rankings.batch import Batch, all_pairs, features_of
from dyad.rankings.encoding import Encodings, read_encoded
from dyad.rankings.formula_fitting import encodings_for, schema_for
from dyad.rankings.ids import explicit_names
from dyad.rankings.offers import is_among_listed, with_all_items
from dyad.rankings.schema import Schema, warn_unseen
from dyad.rankings.tables import Table, count_axes
from dyad.rankings.unused import count_tied, describe_features, warn_about_tied
from dyadcore import drivers, tails
from dyadcore.arrays import RankingArrays
from dyadcore.design import common_dtype
from dyadcore.parallel import count_threads, slices

_CELLS = 1 << 22  # utilities held at a time by methods that do not return them all
_BLOCKS_AT_WORK = 8  # the temporaries of ranking one block, in blocks


class Ranker(Persistent, ABC):
    """A model that gives each dyad a utility.

    A subclass says which features it `_uses`, and implements `_fit` and `_matrix`.
    """

    # Any of "contexts", "items", "dyads", "labels" for items without features, and "sparse".
    _uses: ClassVar[frozenset[str]]
    _schema: Schema

    @property
    def _can_count_draws(self) -> bool:
        """Whether another value of `ties` would make the model learn from draws."""
        return False

    @property
    def _inputs(self) -> frozenset[str]:
        """`_uses`, with what the parameters add: "ids" for labels beside the items' features."""
        return self._uses

    @property
    def _formula(self) -> str | None:
        """The formula that makes the model's features, if it has one."""
        return None

    @abstractmethod
    def _fit(self, batch: Batch, schema: Schema) -> None:
        """Learn from rankings of which at least one informs."""

    @abstractmethod
    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        """Return the (n, K) utilities of all pairs; `items` is as in `Batch`."""

    def _entries(self, batch: Batch) -> Floats:
        """Return one utility for each entry."""
        parts = []
        for span, chunk in batch.arrays.chunks():
            first = span[0] if chunk.context is None else 0
            rows, owner = np.unique(first + chunk.entry_contexts(), return_inverse=True)
            utilities, step = np.empty(len(owner)), max(1, _CELLS // max(1, batch.items.shape[0]))
            for start in range(0, len(rows), step):
                here = (owner >= start) & (owner < start + step)
                matrix = self._matrix(batch.contexts[rows[start : start + step]], batch.items)
                utilities[here] = matrix[owner[here] - start, chunk.items[here]]
            parts.append(utilities)
        return np.concatenate(parts)

    def _matrix_from_entries(self, contexts: Floats, items: Any) -> Floats:
        """Implement `_matrix` for a model that overrides `_entries`."""
        shape = contexts.shape[0], items.shape[0]
        return self._utilities(all_pairs(contexts, items)).reshape(shape)

    def _is_sound(self) -> bool:
        schema = self._schema
        return schema.is_sound() and self.item_names_.shape == (schema.n_items,) == (self.n_items_,)

    def _finish_loading(self) -> None:
        schema, n = self._schema, min(2, self._schema.n_items)
        require_memory(800.0 * sum(schema.widths), "the model", "is the file damaged?")
        features = np.zeros((n, schema.n_dyad_features)) if schema.n_dyad_features else None
        arrays = RankingArrays(np.array([0, n]), np.arange(n), schema.n_items, features=features)
        with np.errstate(all="ignore"):
            utilities = self._utilities(
                Batch(arrays, np.zeros((1, schema.n_contexts)), schema.candidates(None))
            )
        if utilities.shape != (n,) or self._contextual not in (True, False):
            raise ValueError("it predicts the wrong number of utilities")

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

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from dyad import IBPL, Rankings
        >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
        >>> IBPL(n_neighbors=5).fit(X, ranks).n_items_
        3
        >>> IBPL(n_neighbors=5).fit(Rankings.from_ranks(ranks, contexts=X)).n_features_in_
        1
        """
        data, schema = self._training_data(X, y, sample_weight)
        batch = schema.align(data)
        self._fit_aligned(batch, schema)
        self._report(data, batch)
        return self

    def _report(self, data: Rankings, batch: Batch) -> None:
        """After a fit, publish the contexts' columns and warn of what went unused."""
        self._remember_contexts(data._contexts)
        tied = count_tied(batch, self._effective_weights)
        warn_about_tied(tied, self._schema.model, self._can_count_draws)
        self._warn_unused(describe_features(data))

    def _unused_sides(self) -> dict[str, str]:
        """Return the sides whose features play no part in the fitted model, each with the cause."""
        schema = self._schema
        taken = {
            "contexts": schema.n_contexts,
            "items": schema.items is not None,
            "dyads": schema.n_dyad_features,
        }
        causes = "BilinPL and PLNet take every kind of feature", "its first batch had none"
        return {side: causes[side in self._uses] for side in taken if not taken[side]}

    def _warn_unused(self, features: dict[str, str]) -> None:
        """Warn of training features that the model leaves out, unless a formula chose them."""
        causes = {side: cause for side, cause in self._unused_sides().items() if side in features}
        if causes and self._formula is None:
            unused = " or ".join(features[side] for side in causes)
            why = "; ".join(dict.fromkeys(causes.values()))
            warn(f"{self._schema.model} does not use {unused}; {why}", UnusedDataWarning)

    def _training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rankings, Schema]:
        self._validate_params()
        name, formula, X = type(self).__name__, self._formula, as_pandas(X)
        data = read_data(X, y, sample_weight, name, encodings=encodings_for(X, formula))
        self._require_preferences(data._arrays)
        return data, schema_for(data, name, self._inputs, formula)

    def _effective_weights(self, arrays: RankingArrays) -> Floats:
        """Return each ranking's weight, or 0 if it tells this model nothing."""
        return effective_weights(arrays)

    def _require_preferences(self, arrays: RankingArrays) -> None:
        if not any(self._effective_weights(arrays.between(*span)).any() for span in arrays.spans()):
            raise no_preferences(len(arrays), arrays.n_items)

    def _fit_aligned(self, batch: Batch, schema: Schema) -> None:
        self._fit(batch, schema)
        self._remember(schema, batch.dtype, batch.arrays.varying)

    def _remember(self, schema: Schema, dtype: np.dtype[Any], varying: bool) -> None:
        """Keep the schema, and publish it under scikit-learn's names."""
        self._schema, self._was_float32, self._contextual = schema, dtype == np.float32, not varying
        self.n_items_, self.n_features_in_ = schema.n_items, schema.n_contexts
        self.item_names_ = np.asarray(schema.labels())
        self._name_columns("feature_names_in_", schema.context_columns)
        self._name_columns("item_feature_names_", schema.item_columns)
        self._name_columns("dyad_feature_names_", schema.dyad_columns)

    def _remember_contexts(self, contexts: Table | None) -> None:
        """Publish the contexts' columns even if the model ignores them, as scikit-learn asks."""
        if contexts is not None and self._formula is None:
            self.n_features_in_ = contexts.values.shape[1]
            self._name_columns("feature_names_in_", contexts.columns)

    def _name_columns(self, attribute: str, columns: Any) -> None:
        self.__dict__.pop(attribute, None)
        if columns is not None and explicit_names(columns) is not None:
            setattr(self, attribute, np.asarray(columns, dtype=object))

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
        """Return each item's utility in each context.

        Parameters
        ----------
        X : (n, r) table, Rankings, or None
            The contexts. `Rankings` bring their contexts and their items. A model without
            context features gives one row for None. A model with dyad features needs `Rankings`
            or an (n, K, d) array, and gives −inf to an item that a ranking does not list.
        items : (K, c) table, or K names or indices, optional
            The items to rank, which may be new. By default, those of the training data.

        Returns
        -------
        (n, K) array
            Higher is better. Only differences within a row matter.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.decision_function(items=["tea", "rum"]).round(2).tolist()
        [[0.55, -0.55]]
        """
        return self._whole(X, items)

    def _whole(
        self,
        X: Any,
        items: Any,
        convert: Callable[[Floats], Any] = np.asarray,
        among: str | None = None,
    ) -> Any:
        """Return an (n, K) matrix, converted from the utilities block by block, or refuse it."""
        (n, n_items), utilities = self._rows(X, items, among)
        head, *rest = _row_blocks(n, n_items)
        first = convert(utilities(head))
        if not rest:
            return first
        size = float(n) * n_items * first.itemsize + _BLOCKS_AT_WORK * first.nbytes
        what = f"a matrix of {n:,} contexts by {n_items:,} items"
        require_memory(size, what, "use top_k, or pass fewer contexts at a time")
        matrix = np.empty((n, n_items), first.dtype)
        matrix[head] = first
        for rows in rest:
            matrix[rows] = convert(utilities(rows))
        return matrix

    def _blocks(self, X: Any, items: Any, *, among: str | None = None) -> Iterator[Floats]:
        """Yield the rows of `decision_function`, a bounded number at a time."""
        shape, utilities = self._rows(X, items, among)
        yield from map(utilities, _row_blocks(*shape))

    def _rows(
        self, X: Any, items: Any, among: str | None
    ) -> tuple[tuple[int, int], Callable[[slice], Floats]]:
        """Return the shape of `decision_function`, and the function that gives some of its rows."""
        check_is_fitted(self)
        has_dyad_features = self._schema.inputs.n_dyad_features > 0
        if not (is_among_listed(among, has_dyad_features) or has_dyad_features):
            contexts, candidates = self._sides(X, items)
            shape = contexts.shape[0], candidates.shape[0]
            return shape, lambda rows: self._matrix(contexts[rows], candidates)
        batch = self._listed(X, items, among)

        def listed(rows: slice) -> Floats:
            part = batch.between(*rows.indices(len(batch.arrays))[:2])
            arrays, utilities = part.arrays.chunk(), self._utilities(part)
            matrix = np.full((len(arrays), arrays.n_items), -np.inf, utilities.dtype)
            matrix[arrays.cells()] = utilities
            return matrix

        return (len(batch.arrays), batch.arrays.n_items), listed

    def _sides(self, X: Any, items: Any) -> tuple[Floats, Any]:
        """Return a prediction's contexts and items, as `_matrix` takes them."""
        X = as_pandas(X)
        names = X.names if isinstance(X, Rankings) else index_of(X)
        return self._schema.sides(*self._given_sides(X, items), names)

    def _given_sides(self, X: Any, items: Any) -> tuple[Floats, Any]:
        """Return a prediction's contexts and items, before any formula is applied."""
        schema, X = self._schema.inputs, list(X) if isinstance(X, Iterator) else as_pandas(X)
        if isinstance(X, Rankings):
            data = X._checked()._recoded(schema.encodings)
            table = data._context_rows() if schema.n_contexts else data._contexts
            candidates = schema.items_of(data) if items is None else schema.candidates(items)
            return schema.contexts(table, len(X)), candidates
        table, width = None, schema.n_contexts or self.n_features_in_
        if isinstance(X, pd.DataFrame) and not (width and X.shape[1]):
            table = Table(np.empty((len(X), 0)))
        elif X is not None:
            table = read_encoded(X, schema.encodings.contexts, "X")
            self._check_width(table)
        return schema.contexts(table, 1 if table is None else len(table)), schema.candidates(items)

    def _describe_items(self, X: Any, items: Any) -> tuple[Any, Any]:
        """Return the features and the names of a prediction's columns, each if it is known."""
        schema, given, features = self._schema.inputs, None, None
        items = schema.read_items(items)
        if isinstance(X, Rankings) and items is None:
            given = X._checked()._recoded(Encodings(items=schema.encodings.items))
        if schema.items is not None:
            features = features_of(
                schema.candidates(items) if given is None else schema.items_of(given)
            )
        if items is None:
            return features, schema.item_names if given is None else given.item_names
        if count_axes(items) == 2:
            return features, index_of(items)
        by_position = (
            np.asarray(items).dtype.kind in "iu" and self.item_names_.dtype.kind not in "iuf"
        )
        return features, self.item_names_[np.asarray(items)] if by_position else items

    def _listed(self, X: Any, items: Any, among: str | None = None) -> Batch:
        """Return the dyads to predict, for a model with dyad features or ``among="listed"``."""
        X = list(X) if isinstance(X, Iterator) else X
        if not self._schema.inputs.n_dyad_features:
            if items is not None or not isinstance(X, Rankings):
                raise ValueError("among='listed' needs Rankings as X, which bring their own items")
        elif items is not None:
            raise ValueError(
                Message(
                    "with dyad features, the items to rank come inside X, not as ",
                    Option("items"),
                    "; read the new offers as you read the training data",
                )
            )
        if isinstance(X, Rankings):
            data = X._checked()._recoded(self._schema.encodings)
            data._context_rows()
        elif X is not None and count_axes(X) == 3:
            data = with_cube(Rankings.from_ranks(np.ones(np.shape(X)[:2]))._checked(), X)
        else:
            data = Rankings.from_orderings([])._checked()
        return self._schema.align(with_all_items(data) if among == "all" else data)

    def predict(self, X: Any = None, items: Any = None) -> Ints:
        """Return each item's rank in each context.

        Parameters
        ----------
        X, items
            As in `decision_function`.

        Returns
        -------
        (n, K) array of ints
            1 is best, and equal utilities share a rank.

        Examples
        --------
        >>> from dyad import LinPL
        >>> model = LinPL(alpha=1).fit([[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10)
        >>> model.predict([[0.1], [0.9]]).tolist()
        [[1, 2, 3], [3, 2, 1]]
        """
        return self._whole(X, items, _ranks)

    def top_k(
        self, X: Any, k: int, items: Any = None, *, exclude: Any = None
    ) -> tuple[Ints, Floats]:
        """Return the indices and utilities of each context's k best items, best first.

        The search is exact, and its memory does not grow with n × K.

        Parameters
        ----------
        X, items
            As in `decision_function`.
        k : int
            The number of items for each context.
        exclude : n lists, Rankings, or a sparse or boolean (n, K) matrix, optional
            The items to leave out for each context. As in `items`, numbers are positions unless
            the items' ids are numbers too; an id that is no candidate is passed over. `Rankings`
            exclude what they list but for a top-k list's tail, and where they list every
            candidate, a tied last group is such a tail. A context that is left with fewer than k
            items ends in the index −1 and the utility −inf.

        Returns
        -------
        indices, utilities : (n, k) arrays
            The items' positions among the candidates, and their utilities.

        Examples
        --------
        >>> from dyad import LinPL
        >>> model = LinPL(alpha=1).fit([[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10)
        >>> indices, utilities = model.top_k([[0.1], [0.9]], 2, exclude=[[0], []])
        >>> indices.tolist()
        [[1, 2], [2, 1]]
        """
        check_is_fitted(self)
        X, items, matrix = as_pandas(X), self._schema.read_items(items), None
        if self._ranks_whole_rows:
            matrix = self.decision_function(X, items)
            shape = matrix.shape[0], matrix.shape[1]
        else:
            contexts, candidates = self._sides(X, items)
            shape = contexts.shape[0], candidates.shape[0]
        k = check_k(k, shape[1])
        rows = row_ids(X).names
        excluded = read_excluded(exclude, shape, rows, lambda: self._describe_items(X, items)[1])
        if matrix is not None:
            return best_of_rows(matrix, k, excluded)
        return self._best(contexts, candidates, k, excluded)

    @property
    def _ranks_whole_rows(self) -> bool:
        """Whether `top_k` needs all of `decision_function`, since contexts and items do not do."""
        return self._schema.inputs.n_dyad_features > 0

    def _best(self, contexts: Floats, items: Any, k: int, excluded: Any) -> tuple[Ints, Floats]:
        """Search whole rows of labels, which may depend on each other, and tiles of other items."""
        shape, dtype = (
            (contexts.shape[0], items.shape[0]),
            self._matrix(contexts[:0], items[:1]).dtype,
        )
        if items.ndim == 2:
            return search(
                lambda rows: lambda columns: self._matrix(contexts[rows], items[columns]),
                shape,
                k,
                dtype,
                excluded,
            )
        found = [
            best_of_rows(
                self._matrix(contexts[rows], items), k, None if excluded is None else excluded[rows]
            )
            for rows in _row_blocks(*shape)
        ]
        indices, utilities = zip(*found, strict=True)
        return np.concatenate(indices), np.concatenate(utilities)

    def utilities(self, rankings: Rankings) -> Floats:
        """Return the utilities of just the items that each ranking lists.

        Parameters
        ----------
        rankings : Rankings
            With the features that the model uses.

        Returns
        -------
        (entries,) array
            In the order of ``rankings.item_index``.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.utilities(Rankings.from_orderings([["rum", "tea"]])).round(2).tolist()
        [-0.55, 0.55]
        """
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
            else np.result_type(*(table.dtype for table in tables))
        )

    def _utilities(self, batch: Batch) -> Floats:
        dtype = self._precision(batch.contexts, batch.table, batch.arrays.features)
        return self._entries(batch).astype(dtype, copy=False)

    def _check_width(self, contexts: Table | None) -> None:
        """Refuse contexts of a new width even if the model ignores them, as scikit-learn asks."""
        if contexts is not None and self.n_features_in_ and not self._schema.n_contexts:
            contexts.select_columns(None, self.n_features_in_, "X", self._schema.model)

    def _read(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Rankings, Batch]:
        check_is_fitted(self)
        data = read_data(X, y, sample_weight, type(self).__name__, self._schema)
        self._check_width(data._contexts)
        return data, self._schema.align(data)

    def _scored_parts(self, batch: Batch) -> Iterator[tuple[RankingArrays, Floats]]:
        """Yield runs of rankings with their utilities, a bounded number of entries at a time."""
        for span in batch.arrays.spans(_CELLS):
            part = batch.between(*span)
            yield part.arrays, self._entries(part)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of Kendall's tau between the rankings and the predictions.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
            From −1, if every pair is reversed, to 1.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.score(votes)
        0.5
        """
        _, batch = self._read(X, y, sample_weight)
        return weighted_mean(self._taus(batch), batch.arrays)

    def _taus(self, batch: Batch) -> Floats:
        """Return each ranking's tau, or NaN where it orders no pair."""
        arrays = batch.arrays
        if arrays.open_tail and len(arrays) and not batch.contexts.shape[1]:
            utility = self._entries(all_pairs(batch.contexts[:1], batch.items))
            return tails.kendall(arrays, utility, self._n_threads)
        parts = self._scored_parts(batch)
        return np.concatenate([drivers.kendall(*part, self._n_threads) for part in parts])


class PLRanker(Ranker):
    """A ranker whose utilities are the log-worths of a Plackett-Luce model."""

    _takes_every_tie_rule: ClassVar[bool] = False

    @property
    def _can_count_draws(self) -> bool:
        return self._takes_every_tie_rule and not isinstance(self._likelihood, CountsDraws)

    @property
    def _likelihood(self) -> Likelihood:
        ties = getattr(self, "ties", "efron")
        return likelihood_for(ties, vars(self).get("tie_coef_") if ties == "davidson" else None)

    def _publish_likelihood(self, likelihood: Likelihood) -> None:
        """Keep the parameters that a fit has given the likelihood, if it has any."""
        self.__dict__.pop("tie_coef_", None)
        if likelihood.tie_coef is not None:
            self.tie_coef_ = likelihood.tie_coef

    def _finish_loading(self) -> None:
        if hasattr(self, "tie_coef_"):
            self._publish_likelihood(likelihood_for("davidson", self.tie_coef_))
        super()._finish_loading()

    def _effective_weights(self, arrays: RankingArrays) -> Floats:
        return self._likelihood.effective_weights(arrays)

    def _distributions(self, X: Any, items: Any, among: str | None) -> Iterator[Distribution]:
        """Yield the contexts' distributions, a bounded number at a time."""
        return map(self._distribution, self._blocks(X, items, among=among))

    def _distribution(self, utilities: Floats) -> Distribution:
        """Return the distribution of some contexts; all probabilities come from it."""
        likelihood = self._likelihood
        return Distribution(utilities, ties=likelihood.name, tie_coef=likelihood.tie_coef)

    def _log_likelihood(self, batch: Batch) -> float:
        """Return the weighted sum of observed rankings' log-probabilities."""
        parts = self._scored_parts(batch)
        return -sum(self._likelihood.loss(*part, self._n_threads)[0] for part in parts)

    def predict_proba(
        self, X: Any = None, items: Any = None, *, among: str | None = None
    ) -> Floats:
        """Return each item's probability of coming first.

        Parameters
        ----------
        X, items
            As in `decision_function`.
        among : {"all", "listed"}, optional
            Whether all K items compete, or only those that each ranking of X lists. The default
            is "all" but, for a model with dyad features, "listed". For such a model, "all" gives
            every item the same dyad features: the mean of those in X.

        Returns
        -------
        (n, K) array
            A row for each context.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.predict_proba(items=["tea", "rum"]).round(2).tolist()
        [[0.75, 0.25]]
        """
        return self._whole(X, items, lambda block: self._distribution(block)._first_place(), among)

    def distribution(self, X: Any = None, items: Any = None) -> Distribution:
        """Return each context's distribution over rankings.

        Parameters
        ----------
        X, items
            As in `decision_function`.

        Returns
        -------
        dyad.distribution.Distribution
            It draws rankings, and gives the probabilities of rankings, pairs and positions.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.distribution(items=["tea", "rum"]).rank_marginals().round(2).tolist()
        [[[0.75, 0.25], [0.25, 0.75]]]
        """
        check_is_fitted(self)
        X, items = as_pandas(X), self._schema.read_items(items)
        distribution = self._distribution(self._whole(X, items))
        item_names = self._describe_items(X, items)[1]
        return replace(distribution, item_names=item_names, names=row_ids(X).names)

    def predict_multilabel(self, X: Any = None) -> tuple[Ints, Flags]:
        """Return the labels' ranks, and which of them are relevant.

        The model must have been fitted on ``Rankings.from_multilabel(Y, calibrated=True)``. A
        label is relevant if it beats the calibration label. Both results have Y's columns; the
        other methods keep the calibration label as their last column.

        Parameters
        ----------
        X : (n, r) table, Rankings, or None
            The contexts, as in `decision_function`.

        Returns
        -------
        ranks : (n, labels) array of ints
            1 is best.
        relevant : (n, labels) array of bools
            The predicted Y.

        References
        ----------
        Fürnkranz, Hüllermeier, Loza Mencía and Brinker (2008). Multilabel classification via
        calibrated label ranking. Machine Learning 73.

        Examples
        --------
        >>> from dyad import LinPL, Rankings
        >>> X, Y = [[0.0], [1.0]] * 10, [[1, 1, 0], [0, 0, 1]] * 10
        >>> model = LinPL(alpha=1).fit(X, Rankings.from_multilabel(Y, calibrated=True))
        >>> ranks, relevant = model.predict_multilabel([[0.0], [1.0]])
        >>> relevant.tolist()
        [[True, True, False], [False, False, True]]
        """
        check_is_fitted(self)
        if not self._schema.calibrated:
            raise ValueError(
                "predict_multilabel needs a model fitted on Rankings.from_multilabel(Y, "
                "calibrated=True), since only that teaches it where relevance ends"
            )
        ranks = self.predict(X, self.item_names_)
        require_memory(10.0 * ranks.size, "the labels' ranks", "pass fewer contexts at a time")
        labels, calibration = ranks[:, :-1], ranks[:, -1:]
        return labels - (labels > calibration), labels < calibration

    def log_likelihood(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted sum of the rankings' log-probabilities, without the penalty.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
            At most 0; higher is better.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> round(model.log_likelihood(votes), 2)  # 30 log 0.75 + 10 log 0.25
        -22.49
        """
        return self._log_likelihood(self._read(X, y, sample_weight)[1])


def _row_blocks(n: int, n_items: int) -> list[slice]:
    return slices(max(1, n), max(1, _CELLS // max(1, n_items)))


def _ranks(utilities: Floats) -> Ints:
    overflown = np.isnan(utilities).any(axis=1)
    if overflown.any():
        raise ValueError(
            f"the utilities of {overflown.sum()} contexts overflow; rescale their features"
        )
    return rankdata(-utilities, method="min", axis=1).astype(np.int64, copy=False)


def no_preferences(n_rankings: int, n_items: int) -> ValueError:
    """Return the error for data in which no ranking informs."""
    detail = "each has weight zero, fewer than two items, or only tied items"
    if n_items == 1:
        detail = "there is one class only (labels go in a one-dimensional y)"
    return ValueError(f"none of the {n_rankings} rankings prefers one item to another: {detail}")


def check_labels(
    arrays: RankingArrays,
    schema: Schema,
    weights_of: Callable[[RankingArrays], Floats] = effective_weights,
) -> None:
    """Warn about the labels of some rankings, if the model uses labels."""
    if schema.uses_labels:
        groups = drivers.compared_groups(arrays, weights_of)
        warn_about_labels(item_weights(arrays, weights_of), groups, schema)


def warn_about_labels(weights: Floats, groups: Ints, schema: Schema) -> None:
    """Warn of labels that never occur, and of groups of labels that are never compared."""
    names, seen = schema.labels(), weights > 0
    if not seen.all():
        warn_unseen(names[~seen])
    roots = np.unique(groups[seen])
    if len(roots) > 1:
        listed = "; ".join(f"[{show_some(names[groups == root])}]" for root in roots[:5])
        if len(roots) > 5:
            listed += "; ..."
        warn(
            f"the labels fall into {len(roots)} groups that are never compared, so utilities mean "
            f"nothing across groups: {listed}",
            IdentifiabilityWarning,
        )
