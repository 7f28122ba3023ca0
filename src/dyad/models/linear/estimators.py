"""The four linear models, which differ in the features that they use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from dyad._utils.memory import dense
from dyad._utils.messages import show_some
from dyad._utils.typing import Floats, Ints
from dyad.models.linear.boards import BoardRanker
from dyad.models.linear.contrasts import ContrastRanker, PriceRanker
from dyad.models.retrieval import Products, search
from dyad.rankings.batch import features_of

_FEW_ITEMS = 2048


class _WithItemEffects(BoardRanker, PriceRanker):
    @property
    def item_effects_(self) -> Floats:
        """Each training item's own effect; all 0 without ``item_effects=True``."""
        check_is_fitted(self)
        return np.zeros(self.n_items_) if self._item_effects is None else self._item_effects


class _MatrixRanker(_WithItemEffects):
    def _publish(self, W: Floats, beta: Floats) -> None:
        self.coef_, self.intercept_, self.dyad_coef_ = W[:-1], W[-1], beta

    def _weights(self) -> tuple[Floats, Floats]:
        return np.vstack([self.coef_, self.intercept_]), self.dyad_coef_

    def query_vectors(self, X: Any = None) -> Floats:
        """Return a vector for each context, whose inner product with an item's is the utility.

        With `item_vectors`, any inner-product index can serve the model. The vectors are as
        short as they can be: the item features' number, or the context features' plus 1. Item
        effects add a dimension to the former.

        Parameters
        ----------
        X : (n, r) table, Rankings, or None
            The contexts, as in `decision_function`.

        Returns
        -------
        (n, length) array
            A row for each context.

        Examples
        --------
        >>> import numpy as np
        >>> from dyad import LinPL
        >>> model = LinPL(alpha=1).fit([[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10)
        >>> products = model.query_vectors([[0.2]]) @ model.item_vectors().T
        >>> np.allclose(products, model.decision_function([[0.2]]))
        True
        """
        self._require_vectors()
        contexts, _ = self._sides(X, np.empty(0, np.int64))
        W = self._weights()[0].astype(self._precision(contexts))
        if self._items_are_vectors():
            queries = contexts.astype(W.dtype, copy=False) @ W[:-1] + W[-1]
            if self._item_effects is None:
                return queries
            contexts = queries
        return np.column_stack([dense(contexts), np.ones(contexts.shape[0])]).astype(W.dtype)

    def item_vectors(self, items: Any = None) -> Floats:
        """Return a vector for each item, for any inner-product index.

        Parameters
        ----------
        items : (K, c) table, or K names or indices, optional
            As in `decision_function`.

        Returns
        -------
        (K, length) array
            Rows as long as those of `query_vectors`.

        Examples
        --------
        >>> from dyad import LinPL
        >>> model = LinPL(alpha=1).fit([[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10)
        >>> model.item_vectors().shape
        (3, 2)
        """
        self._require_vectors()
        candidates: Any = self._schema.candidates(items)
        W, table = self._for_items(candidates), features_of(candidates)
        effects = self._effects(candidates)
        if self._items_are_vectors():
            vectors = dense(table) if effects is None else np.column_stack([dense(table), effects])
            return vectors.astype(self._precision(table))
        vectors = np.array(
            W.T if table is None else table @ W.T.astype(self._precision(table)), order="C"
        )
        if effects is not None:
            vectors[:, -1] += effects
        return vectors

    def _require_vectors(self) -> None:
        check_is_fitted(self)
        formula = self._schema.formula
        if formula is not None and formula.dyad_terms:
            terms = show_some([formula.describe(term) for term in formula.dyad_terms])
            raise ValueError(
                f"a utility is no product of two vectors here, since {terms} of the formula "
                "became dyad features; vectors need terms that form a full product of context "
                "terms and item terms, as in (price + roast) * (age + student)"
            )
        if self._schema.n_dyad_features:
            raise ValueError("with dyad features, a utility is no product of two vectors")

    def _items_are_vectors(self) -> bool:
        r, c, _ = self._schema.widths
        return not self._schema.uses_labels and c + (self._item_effects is not None) <= r + 1

    def _best(self, contexts: Floats, items: Any, k: int, excluded: Any) -> tuple[Ints, Floats]:
        if items.ndim == 1 or items.shape[0] <= _FEW_ITEMS or self._schema.n_dyad_features:
            return super()._best(contexts, items, k, excluded)
        table, effects = features_of(items), self._effects(items)
        dtype = self._precision(contexts, table)
        W = self._weights()[0].astype(dtype)

        def tiles(rows: slice) -> Callable[[slice], Floats]:
            queries = contexts[rows].astype(dtype, copy=False) @ W[:-1] + W[-1]
            return Products(queries, table, effects)

        return search(
            tiles, (contexts.shape[0], items.shape[0]), k, dtype, excluded, self._n_threads
        )


class BilinPL(_MatrixRanker, wire_name="BilinPL"):
    """The bilinear Plackett-Luce model: utility = xᵀWy + βᵀz.

    x describes the context, y the item and z, if there is one, the dyad. The model ranks items
    that it has never seen, by their features. Without item features, y is one-hot and the model
    is `LinPL`. It minimises Σ weight · NLL, plus alpha / 2 times each block's squared norm.

    Parameters
    ----------
    alpha : "auto", float or dict
        The penalty, which covers the intercept too. "auto" chooses one for each block of weights,
        by the marginal likelihood and by held-out contexts. A number is the penalty of all blocks,
        and 0 is plain maximum likelihood. A dict like `alphas_` gives each block a positive one.
    solver : {"lbfgs", "mm", "sgd"}
        Preconditioned L-BFGS, iterative majorisation, or stochastic gradient descent.
    ties : {"efron", "breslow", "half", "davidson", "exact", "best_worst"}
        The likelihood of tied items. Only "half" and "davidson" learn from a draw.
    fit_intercept : bool
        Whether a constant 1 joins x, so that items have an effect of their own.
    scale : bool
        Whether the penalty sees standardised features. `coef_` is in your units either way.
    tol : float, optional
        For "lbfgs" and "mm", the whitened gradient's norm over the square root of the first
        NLL (default 1e-7). For "sgd", the least gain of an epoch over that NLL (default 1e-6).
    max_iter : int
        The most iterations, or epochs for "sgd".
    learning_rate : float or "auto"
        SGD's first rate, on the features that the penalty sees.
    selective : bool
        Whether SGD passes over the rankings that the model is already sure of (uncertainty
        sampling). That saves updates on pairs, but leaves the probabilities uncalibrated.
    threshold : float
        With `selective`, a ranking is learnt from if its probability is below this.
    random_state : int, RandomState or None
        The order in which SGD visits the rankings.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.
    item_effects : bool
        Whether each training item gets a penalised effect of its own, beside its features. An
        item is known by its name or, without names, by its features; a new one gets 0.
    formula : str, optional
        The terms of the utility, over the named columns of all three tables, as in
        ``"price + price:student"``; ``item`` is the item's identity. It takes the place of
        `fit_intercept`. W gets the largest full product of context terms and item terms, and the
        other terms become dyad features; the attributes below then name these derived columns.
    device : str, optional
        A PyTorch device to fit on, such as "cuda"; by default, the compiled kernels do the work.
        It needs ``solver="lbfgs"``. The fitted model predicts on the host, without PyTorch.

    Attributes
    ----------
    coef_ : (r, c) array
        W, with a row for each context feature and a column for each item feature.
    intercept_ : (c,) array
        W's row for the constant.
    dyad_coef_ : (d,) array
        β.
    item_effects_ : (K,) array
        The items' effects. For plain labels, they take the place of `intercept_`.
    alphas_ : dict
        The penalty of each of "interactions" (`coef_`), "main_effects" (`intercept_`),
        "dyad_features" and "item_effects" that the model has.
    alpha_ : float
        The first of those.
    tie_coef_ : array
        With ``ties="davidson"``, the log tie parameters for ties of 2, 3, and so on; −inf for a
        size that the training data lack.
    n_iter_ : int
        The iterations or epochs that were run.
    n_draws_, n_updates_ : int
        The rankings that SGD looked at, and those that it learnt from.
    n_items_, item_names_ : int and (K,) array
        The training items: by default, the columns of a prediction.
    n_features_in_, feature_names_in_, item_feature_names_, dyad_feature_names_
        The names exist if the tables had any.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. The model is its eq. 14, "mm" its eqs. 22 to 24, and
    "sgd" its Algorithm 1.

    Examples
    --------
    Children prefer sweet drinks and adults dry ones, also among drinks that nobody has ranked.

    >>> from dyad import BilinPL, Rankings
    >>> ages, sugar = [[8], [50]] * 10, [[10], [5], [0]]
    >>> rankings = Rankings.from_ranks([[1, 2, 3], [3, 2, 1]] * 10, contexts=ages, items=sugar)
    >>> model = BilinPL(alpha=1).fit(rankings)
    >>> model.predict([[10], [45]], items=[[8], [2]]).tolist()
    [[1, 2], [2, 1]]
    """

    _uses = frozenset({"contexts", "items", "labels", "dyads", "sparse"})


class LinPL(_MatrixRanker, wire_name="LinPL"):
    """The linear Plackett-Luce model: utility = xᵀw⁽ᵏ⁾ + βᵀz for label k.

    Items are plain labels, and their features are ignored. A label that was never seen gets
    the utility of an average one.

    Parameters
    ----------
    alpha, solver, ties, fit_intercept, scale, tol, max_iter, learning_rate
        As in `BilinPL`.
    selective, threshold, random_state, n_jobs, verbose, item_effects, device
        As in `BilinPL`.
    formula : str, optional
        As in `BilinPL`. It may name item features too; all its terms but ``item`` and ``item`` by
        context become dyad features.

    Attributes
    ----------
    coef_ : (r, K) array
        A column of weights for each label.
    intercept_ : (K,) array
        Each label's constant.
    dyad_coef_, item_effects_, alphas_, alpha_, tie_coef_, n_iter_, n_draws_, n_updates_
        As in `BilinPL`.
    n_items_, item_names_, n_features_in_, feature_names_in_, dyad_feature_names_
        As in `BilinPL`.

    References
    ----------
    Cheng, Dembczyński and Hüllermeier (2010). Label ranking methods based on the Plackett-Luce
    model. ICML.

    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. The model is its eq. 11.

    Examples
    --------
    >>> from dyad import LinPL
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = LinPL(alpha=1).fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    _uses = frozenset({"contexts", "labels", "dyads", "sparse"})


class JointPL(_WithItemEffects, wire_name="JointPL"):
    """The joint-feature Plackett-Luce model: utility = wᵀΦ.

    Φ is the dyad features: those that the rankings carry, or an X of shape (n, K, d). Context and
    item features are ignored. This is the rank-ordered logit model of survey analysis, and linear
    listwise learning to rank.

    Parameters
    ----------
    alpha, solver, ties, scale, tol, max_iter, learning_rate, selective, threshold
        As in `BilinPL`.
    random_state, n_jobs, verbose, item_effects, device
        As in `BilinPL`.
    fit_intercept : bool
        It has no effect, since a constant cancels within a ranking.
    formula : str, optional
        As in `BilinPL`. It may name the columns of all three tables, and each of its terms becomes
        part of Φ.

    Attributes
    ----------
    coef_ : (d,) array
        w, in the units of the features.
    item_effects_, alphas_, alpha_, tie_coef_, n_iter_, n_draws_, n_updates_
        As in `BilinPL`.
    n_items_, item_names_, n_features_in_, feature_names_in_, dyad_feature_names_
        As in `BilinPL`.

    References
    ----------
    Beggs, Cardell and Hausman (1981). Assessing the potential demand for electric cars. Journal of
    Econometrics 17.

    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. The model is its eq. 12.

    Examples
    --------
    The cheaper of two offers wins three times in four, so a unit of price costs log 3.

    >>> import numpy as np
    >>> from dyad import JointPL
    >>> prices = np.array([[[1.0], [2.0]]] * 4)
    >>> model = JointPL(alpha=0).fit(prices, [[1, 2], [1, 2], [1, 2], [2, 1]])
    >>> model.coef_.round(2).tolist()
    [-1.1]
    """

    _uses = frozenset({"dyads"})

    def _publish(self, W: Floats, beta: Floats) -> None:
        self.coef_ = beta

    def _weights(self) -> tuple[Floats, Floats]:
        return np.empty((1, 0), self.coef_.dtype), self.coef_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.sparse = False
        tags.input_tags.three_d_array = True
        return tags


class PlackettLuce(BoardRanker, ContrastRanker, wire_name="PlackettLuce"):
    """The Plackett-Luce model without features: one worth for each item.

    On pairs it is the Bradley-Terry model. All features are ignored.

    Parameters
    ----------
    alpha, solver, ties, tol, max_iter, learning_rate, selective, threshold
        As in `BilinPL`.
    random_state, n_jobs, verbose, device
        As in `BilinPL`.

    Attributes
    ----------
    coef_ : (K,) array
        The log-worths, which sum to 0. Subtract one to make its item the reference.
    worth_ : (K,) array
        The worths, which sum to 1: each item's probability of coming first.
    alphas_, alpha_, tie_coef_, n_iter_, n_draws_, n_updates_, n_items_, item_names_
        As in `BilinPL`.

    References
    ----------
    Luce (1959). Individual Choice Behavior: A Theoretical Analysis. Wiley.

    Plackett (1975). The analysis of permutations. Applied Statistics 24.

    Examples
    --------
    >>> from dyad import PlackettLuce, Rankings
    >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
    >>> model = PlackettLuce(alpha=0).fit(votes)
    >>> model.item_names_.tolist(), model.worth_.round(2).tolist()
    (['rum', 'tea'], [0.25, 0.75])
    """

    _uses = frozenset({"labels"})

    def __init__(
        self,
        *,
        alpha: float | str | dict[str, float] = "auto",
        solver: str = "lbfgs",
        ties: str = "efron",
        tol: float | None = None,
        max_iter: int = 1000,
        learning_rate: float | str = "auto",
        selective: bool = False,
        threshold: float = 0.55,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
        device: str | None = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            solver=solver,
            ties=ties,
            tol=tol,
            max_iter=max_iter,
            learning_rate=learning_rate,
            selective=selective,
            threshold=threshold,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
            device=device,
        )

    def _publish(self, W: Floats, beta: Floats) -> None:
        self.coef_ = W[0]
        self.worth_ = softmax(self.coef_)

    def _weights(self) -> tuple[Floats, Floats]:
        return self.coef_[None], np.empty(0)
