"""The low-rank Plackett-Luce model."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas
from dyad._utils.memory import require_memory
from dyad._utils.messages import IdentifiabilityWarning, show_some, warn
from dyad._utils.parameters import (
    AUTO,
    COMMON,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    Interval,
    StrOptions,
)
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import TIES
from dyad.models.factor.embedding import Embedded, are_alike
from dyad.models.factor.fitting import Fit, Settings
from dyad.models.factor.folding import ContextPrior, fold
from dyad.models.factor.pieces import Piece, number_ids, typical_size
from dyad.models.factor.side import Rows, Side
from dyad.models.factor.utility import LowRank, deck_for
from dyad.models.parametric import ParametricPL, Training
from dyad.models.retrieval import Products, search
from dyad.rankings import Rankings
from dyad.rankings.arguments import read_data
from dyad.rankings.batch import Batch, contexts_of, features_of, labels_of
from dyad.rankings.ids import ROW_UNITS, match_ids, read_ids
from dyad.rankings.moments import Moments
from dyad.rankings.schema import Schema
from dyad.rankings.tables import count_axes
from dyad.solvers.parts import LocalParts
from dyad.solvers.stats import DataStats
from dyadcore.low_rank import Factors, entry_utilities
from dyadcore.process import serial_blas

_MOST_DOUBLES = 20_000  # factors; more are float32
_VECTORS_AT_WORK = 26  # of parameters, during a fit
_FEW_ITEMS = 256


class FactorPL(ParametricPL, wire_name="FactorPL"):
    """The low-rank model: utility = p(context) · q(item) + b(item).

    Each of p, q and b is a linear function of the features, plus a deviation for the id. So a
    known id uses its factors, and a new one its features. It suits recommendation, and tables of
    results in which most cells are blank.

    Parameters
    ----------
    n_components : int
        The length of p and q. Components that the data do not support shrink to zero.
    ids : {"auto", "both", "contexts", "items", "none"}
        The sides whose ids get deviations; a side without features always has them. "auto" gives
        them to the items, and to contexts that have ids and list over two items on average.
    alpha : "auto" or float
        The penalty (alpha / 2) ‖·‖² on the ids' deviations. "auto" chooses it by empirical Bayes,
        and also shrinks each vector by how uncertain the other side is.
    feature_alpha : "auto" or float
        The penalty on the standardised features' coefficients. "auto" gives each feature its own,
        and leaves out those that explain no more than noise would.
    length_discount : float
        A top-k list with ties, such as a user's interactions, has a weight in proportion to
        its length to the power of minus this. With 0, the most active users dominate.
    n_negatives : "auto", int or None
        The items that stand for the tail of a top-k list, with a correction for their chances.
        None sums over the whole catalogue; "auto" does so for up to 50 million dyads.
    ties : {"efron", "breslow", "half", "davidson", "exact", "best_worst"}
        The likelihood of tied items. Under "davidson" and "best_worst" no tail is sampled.
    tol : float
        The fit ends when a few iterations gain less log-likelihood than this for each choice.
    max_iter : int
        The most iterations of L-BFGS.
    random_state : int, RandomState or None
        For the first factors and the samples.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    context_names_ : array or None
        The ids of the contexts that have factors of their own.
    item_effects_ : (K,) array
        Each training item's deviation from the bias that its features give; 0 without item ids.
    alphas_ : dict
        The penalties on the deviations of "contexts", "items" and "item_effects", where they exist.
    feature_alphas_ : dict
        For "contexts" and "items", the penalty of each feature.
    n_iter_ : int
        The iterations that were run.
    tie_coef_, n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import FactorPL, Rankings
    >>> liked = np.kron(np.eye(2), np.ones((30, 6))) > np.random.default_rng(0).random((60, 12)) * 2
    >>> train = Rankings.from_interactions(liked)
    >>> model = FactorPL(random_state=0).fit(train)
    >>> best, utilities = model.top_k([0, 59], 1, exclude=train)
    >>> (best // 6).ravel().tolist()  # each user gets an item of their own group
    [0, 1]
    """

    _wire_attributes: ClassVar[dict[str, str]] = {"context_names_": "_context_ids"}
    _uses = frozenset({"contexts", "items", "labels", "sparse"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [COUNT],
        "ids": [StrOptions({"auto", "both", "contexts", "items", "none"})],
        "alpha": [POSITIVE, AUTO],
        "feature_alpha": [POSITIVE, AUTO],
        "length_discount": [Interval(Real, 0, 1, closed="both")],
        "n_negatives": [COUNT, AUTO, None],
        "ties": TIES,
        "tol": [NOT_NEGATIVE],
        "max_iter": [COUNT],
        **COMMON,
    }
    _can_distribute = False

    def __init__(
        self,
        *,
        n_components: int = 32,
        ids: str = "auto",
        alpha: float | str = "auto",
        feature_alpha: float | str = "auto",
        length_discount: float = 0.3,
        n_negatives: int | str | None = "auto",
        ties: str = "efron",
        tol: float = 0.003,
        max_iter: int = 400,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.ids = ids
        self.alpha = alpha
        self.feature_alpha = feature_alpha
        self.length_discount = length_discount
        self.n_negatives = n_negatives
        self.ties = ties
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _inputs(self) -> frozenset[str]:
        return self._uses if self.ids in ("contexts", "none") else self._uses | {"ids"}

    def _parts(self, *shards: Batch) -> LocalParts:
        """Keep mapped files whole: the kernel reads them in place."""
        return LocalParts([partial(replace, shard) for shard in shards], lazy=False)

    def _fit(self, batch: Batch, schema: Schema) -> None:
        """Fit as a member of a stack, which predicts from features alone."""
        if not schema.n_contexts:
            raise ValueError("inside another model, FactorPL needs context features")
        super()._fit(replace(batch, ids=None), schema)

    def _train(self, training: Training) -> None:
        schema, stats = training.schema, training.stats
        pieces = [Piece.of(batch) for batch in training.local_parts]
        discount = self.length_discount * any(piece.has_sets for piece in pieces)
        typical = typical_size(pieces, discount)
        pieces = [piece.discounted(discount, typical) for piece in pieces]
        names, utility = self._utility(pieces, training)
        rng = training.checkpoint.first_rng(check_random_state(self.random_state))
        alphas = [None if isinstance(a, str) else a for a in (self.alpha, self.feature_alpha)]
        settings = Settings(alphas[0], alphas[1], self.tol, self.max_iter)
        deck = deck_for(pieces, utility.sides[1], self.n_negatives, training.likelihood)
        fit = Fit(pieces, utility, training, settings, int(rng.randint(2**31)), deck)
        with Progress(schema.model, self.verbose, unit="iterations") as progress:
            if not fit.run(progress):
                warn(
                    f"FactorPL was still improving after max_iter={self.max_iter}; raise it",
                    ConvergenceWarning,
                )
        state, priors = fit.state, fit.priors()
        scored = partial(utility.scored, pieces, state.theta)
        self._publish_likelihood(fit.likelihood.refitted(scored, training.n_threads))
        dtype = np.float32 if stats.dtype == np.float32 else utility.dtype
        self._contexts, self._items = utility.embeddings(state.theta, dtype)
        self._prior = ContextPrior(
            priors[0].alpha, priors[0].spread, priors[0].blur, discount, typical
        )
        self._know(names, pieces[0].ids is None, utility.sides[0])
        self.n_iter_ = state.n_iter
        named = list(zip(("contexts", "items", "item_effects"), priors, strict=True))
        self.alphas_ = {name: prior.alpha for name, prior in named if prior.side.n_ids}
        self.feature_alphas_ = {name: prior.feature_alphas for name, prior in named[:2]}

    def _utility(self, pieces: list[Piece], training: Training) -> tuple[pd.Index | None, LowRank]:
        """Return the contexts' ids, if they get deviations, and the utility to fit."""
        schema, stats = training.schema, training.stats
        names, numbers = number_ids(pieces)
        has_ids = not schema.n_contexts or self.ids in ("both", "contexts")
        if self.ids == "auto" and pieces[0].ids is not None:
            has_ids = has_ids or stats.n_stored > 2 * len(names)
        counts = [piece.counts(training.likelihood) for piece in pieces]
        rows = [
            Rows(piece.features, ids if has_ids else None, by_row)
            for piece, ids, (by_row, _) in zip(pieces, numbers, counts, strict=True)
        ]
        contexts = Side(rows, len(names) * has_ids, stats.moments.contexts)
        n_ids = schema.n_items * (schema.uses_labels or schema.uses_ids)
        catalogue = Rows(
            np.empty((n_ids, 0)) if schema.items is None else schema.items.values,
            np.arange(n_ids) if n_ids else None,
            np.sum([by_item for _, by_item in counts], axis=0),
        )
        moments = stats.moments.items
        if n_ids and moments is not None:  # each id that is listed says as much about a feature
            moments = Moments.of(catalogue.features, 1.0 * (catalogue.counts > 0), 1)
        items = Side([catalogue], n_ids, moments)
        size = self.n_components * sum(s.n_ids + s.n_features for s in (contexts, items))
        what = f"fitting {size:,} factors"
        require_memory(4.0 * _VECTORS_AT_WORK * size, what, "lower n_components")
        dtype = np.float32 if size > _MOST_DOUBLES else np.float64
        utility = LowRank(contexts, items, self.n_components, dtype, stats.open_tail)
        utility.n_threads = training.n_threads
        return names if has_ids else None, utility

    def _know(self, names: pd.Index | None, by_position: bool, side: Side) -> None:
        """Keep the contexts' ids, and what the features of each said."""
        self._context_ids, self._by_position = names, by_position
        has_both = names is not None and len(self._contexts.coef)
        self._explained = self._contexts.explained(side.id_features) if has_both else None

    def fold_in(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Return a model for new contexts, whose factors are fitted to a few of their rankings.

        The items stay as they are, and this model is not changed. The tail of a top-k list is the
        model's whole catalogue, whichever items the new rankings know of.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        FactorPL
            It knows these contexts in place of the training ones, and shares the items' arrays.

        Examples
        --------
        >>> from dyad import FactorPL, Rankings
        >>> lists = [[("a", "b")], [("c", "d")]] * 20
        >>> model = FactorPL(random_state=0).fit(Rankings.from_orderings(lists, unranked="below"))
        >>> new = Rankings.from_orderings({"new": ["c"]}, unranked="below")
        >>> best, _ = model.fold_in(new).top_k(["new"], 1, exclude=new)
        >>> model.item_names_[best].tolist()
        [['d']]
        """
        check_is_fitted(self)
        data = read_data(X, y, sample_weight, type(self).__name__, self._schema)
        if not len(data):
            raise ValueError("fold_in needs at least one ranking, and there is none")
        batch, items = self._on_catalogue(data)
        likelihood, prior, n_threads = self._likelihood, self._prior, self._n_threads
        piece = Piece.of(batch).discounted(prior.discount, prior.typical_size)
        names, (numbers,) = number_ids([piece])
        side = Side([Rows(piece.features, numbers, piece.counts(likelihood)[0])], len(names), None)
        start = _factors(self._contexts.explained(piece.features), items)
        with serial_blas():
            stats = replace(DataStats.of(batch, likelihood, False, n_threads), dtype=items.dtype)
            by_id = fold(piece, side, start, prior, stats, likelihood, n_threads)
        folded = copy(self)
        folded._contexts = replace(self._contexts, by_id=by_id.astype(items.dtype))
        folded._know(names, piece.ids is None, side)
        return folded

    def _on_catalogue(self, data: Rankings) -> tuple[Batch, Floats]:
        """Return rankings and their items' vectors; the other training items join open tails."""
        schema = self._schema
        batch = schema.align(data)
        vectors, labels = self._item_vectors(batch.items), labels_of(batch.items)
        if labels is None and data.item_names is not None:
            labels = match_ids(schema.labels(), data.item_names)
        if batch.arrays.open_tail and labels is not None:
            others = np.setdiff1d(np.arange(schema.n_items), labels)
            vectors = np.vstack([vectors, self.item_vectors()[others]])
        arrays = replace(batch.arrays, n_items=len(vectors))
        return replace(batch, arrays=arrays, items=np.arange(len(vectors))), vectors

    def query_vectors(self, X: Any = None) -> Floats:
        """Return a vector for each context, whose inner product with an item's is the utility.

        Parameters
        ----------
        X : table, Rankings, list of ids, or None
            A frame's index and the rankings' ids say who the contexts are. None is an average one.

        Returns
        -------
        (n, n_components + 1) array
            The last component is 1.

        Examples
        --------
        >>> import numpy as np
        >>> from dyad import FactorPL, Rankings
        >>> train = Rankings.from_orderings([["a", "b", "c"], ["c", "b", "a"]] * 5)
        >>> model = FactorPL(n_components=2, alpha=1, random_state=0).fit(train)
        >>> products = model.query_vectors(train) @ model.item_vectors().T
        >>> np.allclose(products, model.decision_function(train), atol=1e-5)
        True
        """
        check_is_fitted(self)
        return self._sides(X, np.empty(0, np.int64))[0].vectors

    def item_vectors(self, items: Any = None) -> Floats:
        """Return a vector for each item, for any inner-product index.

        Parameters
        ----------
        items : (K, c) table, or K names or indices, optional
            As in `decision_function`.

        Returns
        -------
        (K, n_components + 1) array
            The last component is the item's bias.
        """
        check_is_fitted(self)
        return self._item_vectors(self._schema.candidates(items))

    @property
    def item_effects_(self) -> Floats:
        """Each training item's deviation from the bias that its features give."""
        check_is_fitted(self)
        by_id = self._items.by_id
        return by_id[:, -1].copy() if len(by_id) else np.zeros(self.n_items_, by_id.dtype)

    @property
    def context_names_(self) -> Any:
        """The ids of the contexts that have factors of their own, or None."""
        check_is_fitted(self)
        return None if self._context_ids is None else np.asarray(self._context_ids)

    def top_k(
        self, X: Any, k: int, items: Any = None, *, exclude: Any = None
    ) -> tuple[Ints, Floats]:
        """Return the indices and utilities of each context's k best items, best first.

        Parameters
        ----------
        X : table, Rankings, list of ids, or None
            As in `query_vectors`.
        k, items, exclude
            As in `BilinPL.top_k`. `Rankings` to exclude are joined to the contexts by their ids.

        Returns
        -------
        indices, utilities : (n, k) arrays
            The items' positions among the candidates, and their utilities.
        """
        check_is_fitted(self)
        return super().top_k(self._as_rows(X), k, items, exclude=exclude)

    def _as_rows(self, X: Any) -> Any:
        """Return a list of ids as a frame without columns, and any other X as it is."""
        X = as_pandas(X)
        if self._context_ids is None or X is None or isinstance(X, Rankings):
            return X
        if isinstance(X, str | Real):
            raise TypeError(f"X must list the contexts' ids, as in [{X!r}]")
        X = X if hasattr(X, "shape") else list(X)
        if count_axes(X) != 1:
            return X
        return pd.DataFrame(index=pd.Index(read_ids(X), name="context", tupleize_cols=False))

    def _sides(self, X: Any, items: Any) -> tuple[Any, Any]:
        X = self._as_rows(X)
        features: Any = None
        if isinstance(X, pd.DataFrame) and not X.shape[1] and self._context_ids is not None:
            candidates = self._schema.candidates(items)
        else:
            features, candidates = self._given_sides(X, items)
        if X is None:
            queries = self._queries(features, None)
        else:
            n = len(X) if features is None else features.shape[0]
            queries = self._embed(features, contexts_of(X), n)
        return Embedded(queries), Embedded(self._item_vectors(candidates))

    def _embed(self, features: Any, ids: pd.Index | None, n: int) -> Floats:
        """Return the query vectors of n contexts. Without features, they are the known ones."""
        known = self._context_ids
        if known is None:
            return self._queries(features, None)
        rows = np.full(n, -1)
        if ids is not None:
            rows = match_ids(known, ids)
        elif n == len(known) and (self._by_position or known.equals(pd.RangeIndex(n))):
            rows = np.arange(n)
        if features is not None and self._explained is not None:
            # Row numbers recur in other tables, so the features must confirm them.
            if ids is None or _are_row_numbers(ids) or _are_row_numbers(known):
                rows[~are_alike(self._contexts.explained(features), self._explained[rows])] = -1
            return self._queries(features, rows)
        if (rows < 0).any():
            who = "have no ids" if ids is None else f"are new ({show_some(ids[rows < 0])})"
            warn(
                f"{np.count_nonzero(rows < 0):,} contexts {who} and come without features, so they "
                "get the average order; for new contexts, use the model that fold_in returns",
                IdentifiabilityWarning,
            )
        queries = self._queries(None, rows)
        if self._explained is not None:
            queries[rows >= 0, :-1] += self._explained[rows[rows >= 0]]
        return queries

    def _queries(self, features: Any, rows: Ints | None) -> Floats:
        vectors = self._contexts.vectors(features, rows)
        return np.hstack([vectors, np.ones((len(vectors), 1), vectors.dtype)])

    def _item_vectors(self, items: Any) -> Floats:
        return self._items.vectors(features_of(items), labels_of(items))

    def _vectors(self, contexts: Any, items: Any) -> tuple[Floats, Floats]:
        """Return both sides' vectors. Contexts that are still features count as new."""
        return (
            contexts.vectors if isinstance(contexts, Embedded) else self._queries(contexts, None),
            items.vectors if isinstance(items, Embedded) else self._item_vectors(items),
        )

    def _identified(self, batch: Batch) -> Batch:
        """Return a batch whose contexts and items are vectors."""
        piece = Piece.of(batch)
        queries: Any = Embedded(self._embed(piece.features, piece.ids, piece.n_rows))
        items = Embedded(self._item_vectors(batch.items))
        return Batch(replace(piece.arrays, context=piece.rows), queries, items)

    def _read(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Rankings, Batch]:
        data, batch = super()._read(X, y, sample_weight)
        return data, self._identified(batch)

    def _listed(self, X: Any, items: Any, among: str | None = None) -> Batch:
        return self._identified(super()._listed(X, items, among))

    def _matrix(self, contexts: Any, items: Any) -> Floats:
        queries, vectors = self._vectors(contexts, items)
        return queries @ vectors.T

    def _entries(self, batch: Batch) -> Floats:
        queries, vectors = self._vectors(batch.contexts, batch.items)
        arrays = batch.arrays
        rows = np.arange(len(arrays)) if arrays.context is None else arrays.context
        model = Factors(queries, vectors, np.zeros(len(vectors), vectors.dtype))
        return entry_utilities(arrays, rows.astype(np.int32), model, self._n_threads)

    def _precision(self, contexts: Floats, *others: Floats | None) -> np.dtype[Any]:
        return self._items.coef.dtype

    def _best(self, contexts: Any, items: Any, k: int, excluded: Any) -> tuple[Ints, Floats]:
        if items.shape[0] <= _FEW_ITEMS:
            return super()._best(contexts, items, k, excluded)
        queries, vectors = self._vectors(contexts, items)
        return search(
            lambda rows: Products(queries[rows], vectors),
            (len(queries), len(vectors)),
            k,
            vectors.dtype,
            excluded,
            self._n_threads,
        )

    def _is_sound(self) -> bool:
        schema, names, prior = self._schema, self._context_ids, self._prior
        width, n_ids = len(prior.blur), 0 if names is None else len(names)
        n_labels = schema.n_items * (schema.uses_labels or schema.uses_ids)
        explained = (n_ids, width) if n_ids and schema.n_contexts else None
        return (
            super()._is_sound()
            and (names is None or names.is_unique)
            and self._contexts.has_shape(n_ids, schema.n_contexts, width)
            and self._items.has_shape(n_labels, schema.widths[1] * bool(schema.items), width + 1)
            and self._contexts.coef.dtype == self._items.coef.dtype
            and getattr(self._explained, "shape", None) == explained
            and prior.blur.shape == prior.spread.shape == (width,)
            and width > 0
        )


def _are_row_numbers(ids: pd.Index) -> bool:
    return ids.dtype.kind in "iu" and ids.name in (None, *ROW_UNITS)


def _factors(left: Floats, item_vectors: Floats) -> Factors:
    return Factors(left, item_vectors[:, :-1].copy(), item_vectors[:, -1].copy())
