"""Dyadic unfolding, as in section 7.2 of Schäfer and Hüllermeier (2018)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas, index_of
from dyad._utils.memory import require_memory
from dyad._utils.messages import DegenerateMapWarning, Message, Option, warn
from dyad._utils.parameters import COMMON, COUNT, NOT_NEGATIVE, StrOptions
from dyad._utils.typing import Floats
from dyad.metrics import kendall_tau
from dyad.metrics.scorers import unwrap
from dyad.models.mixture.base import MixtureModel
from dyad.persistence.estimator import Persistent
from dyad.rankings import Rankings
from dyad.rankings.ids import match_rows
from dyad.rankings.moments import row_blocks
from dyad.rankings.tables import Table, count_axes, read_table
from dyad.unfolding.dissimilarity import KINDS, Transform
from dyad.unfolding.majorise import choose_start, majorise
from dyadcore.parallel import count_threads, slices
from dyadcore.process import serial_blas
from dyadcore.stress import Block

_LEAST_TAU = 0.2
_LEAST_CONTRAST = 0.05  # of a context's distances, as a share of their mean
_PLACING_STEPS = 300
_PLACING_CELLS = 1 << 19


class DyadicUnfolding(Persistent, wire_name="DyadicUnfolding"):
    """A map of contexts and items, on which each context lies near the items that it prefers.

    It minimises a weighted stress by SMACOF. To map a model, use `dyad.unfold`.

    Parameters
    ----------
    alpha, beta, gamma : float
        The weights of the distances among contexts, among items, and between the two. Only their
        ratios matter. With ``alpha=0``, nothing grows with the square of the contexts.
    dissimilarity : {"log", "inverse", "rank"}
        How a worth v = exp(u) becomes a distance: −log v, 1/v, or its rank in the whole matrix.
        "log" and "rank" are scaled to run from 0 to 1.
    n_components : int
        The map's dimensions.
    init : "classical", "svd", "random" or (contexts + items, n_components) array
        "classical" is the paper's start, which tends to put contexts and items on two sides.
        "svd" mixes them, and often ends at a lower stress when `alpha` and `beta` are 0.
    max_iter : int
        The most iterations; reaching it gives a warning.
    tol : float
        The iteration stops when the squared stress falls by less.
    random_state : int, RandomState or None
        Seeds the random start.
    n_jobs : int, optional
        Threads; by default, all cores.
    verbose : bool or "auto"
        Whether to show progress; "auto" shows that of a long run on a terminal.

    Attributes
    ----------
    context_embedding_, item_embedding_ : (n, n_components) and (K, n_components) arrays
        The points.
    stress_ : float
        √(Σ w (δ − d)² / Σ w δ²).
    n_iter_ : int
        The iterations that were run.
    stress_curve_ : (iterations + 1,) array
        The stress of the start, and after each iteration.
    context_tau_ : (n,) array
        Kendall's tau between each context's ranking and its distances to the items.
    utilities_ : (n, K) array
        The utilities that were mapped.
    context_names_, item_names_ : arrays
        The frame's index and columns, or else numbers from 0.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. Section 7.2, equations 37 and 40.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import DyadicUnfolding
    >>> utilities = -np.abs(np.linspace(0, 1, 8)[:, None] - np.linspace(0, 1, 4))
    >>> fitted = DyadicUnfolding().fit(utilities)
    >>> fitted.context_embedding_.shape, fitted.item_embedding_.shape
    ((8, 2), (4, 2))
    >>> fitted.score() > 0.9
    True
    """

    _wire_attributes: ClassVar[dict[str, str]] = {
        "_pulls": "_block_weights",
        "_reach": "_max_distance",
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{name: [NOT_NEGATIVE] for name in ("alpha", "beta", "gamma", "tol")},
        "dissimilarity": [StrOptions(set(KINDS))],
        "n_components": [COUNT],
        "init": [StrOptions({"classical", "svd", "random"}), "array-like"],
        "max_iter": [COUNT],
        **COMMON,
    }

    def __init__(
        self,
        *,
        alpha: float = 0,
        beta: float = 0,
        gamma: float = 1,
        dissimilarity: str = "log",
        n_components: int = 2,
        init: Any = "classical",
        max_iter: int = 5000,
        tol: float = 1e-6,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma
        self.dissimilarity = dissimilarity
        self.n_components = n_components
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, utilities: Any, contexts: Any = None, items: Any = None) -> Self:
        """Map a matrix of utilities, taken as they are.

        Parameters
        ----------
        utilities : (n, K) array or DataFrame
            A row for each context and a column for each item; higher is better.
        contexts, items : tables, optional
            The features, which a positive `alpha` and `beta` need. Their Euclidean distances are
            divided by the largest, so scale the features first.

        Returns
        -------
        DyadicUnfolding
            This map, fitted.
        """
        self._validate_params()
        if self.gamma == 0:
            raise ValueError("gamma is 0, so nothing relates the contexts to the items; raise it")
        utilities = as_pandas(utilities)
        n, n_items = np.shape(utilities) if count_axes(utilities) == 2 else (0, 0)
        cells = n * n_items + (n**2 if self.alpha else 0) + (n_items**2 if self.beta else 0)
        require_memory(
            8 * (cells + 30.0 * (n + n_items)),
            f"unfolding {n:,} contexts by {n_items:,} items",
            Message(
                "pass ",
                Option("alpha", 0),
                ", or fit on a sample and place the rest with transform",
            ),
        )
        table = read_table(utilities, "utilities")
        U = table.values
        n, n_items = U.shape
        if not np.ptp(U, axis=1).any():
            raise ValueError(
                "the utilities are constant in every row, so there is no preference to map"
            )

        transform = Transform.of(self.dissimilarity, U)
        upper, lower = slice(0, n), slice(n, n + n_items)
        blocks = [Block(upper, lower, transform(U), self.gamma)]
        features, max_distance = None, 1.0
        if self.alpha:
            features = _features(contexts, table.index, n, "contexts", "alpha")
            features = replace(features, values=features.values.copy())
            delta, max_distance = _distances(features, "contexts")
            blocks.append(Block(upper, upper, delta, self.alpha))
        if self.beta:
            item_features = _features(items, table.columns, n_items, "items", "beta")
            delta, _ = _distances(item_features, "items")
            blocks.append(Block(lower, lower, delta, self.beta))
        n_threads = count_threads(self.n_jobs)
        with serial_blas():
            start = choose_start(
                self.init,
                lambda: blocks,
                n + n_items,
                self.n_components,
                self.random_state,
                n_threads,
            )
            start = start * blocks[0].delta.max()
            solve = partial(self._solve, n)
            result = majorise(
                blocks, solve, start, self.max_iter, self.tol, n_threads, self.verbose
            )

        self.context_embedding_ = result.embedding[upper]
        self.item_embedding_ = result.embedding[lower]
        self.stress_ = result.stress
        self.n_iter_ = result.n_iter
        self.stress_curve_ = result.stress_curve
        self.utilities_ = U
        self.context_names_ = np.arange(n) if table.index is None else np.asarray(table.index)
        self.item_names_ = np.asarray(range(n_items) if table.columns is None else table.columns)
        self._columns = table.columns
        self._transform = transform
        self._features, self._max_distance = features, max_distance
        self._normalised = False
        self._block_weights = self.gamma, self.alpha
        self._check_map()
        return self

    def _is_sound(self) -> bool:
        n, d = self.context_embedding_.shape
        n_items = len(self.item_embedding_)
        return (
            d > 0
            and self.item_embedding_.shape == (n_items, d)
            and self.utilities_.shape == (n, n_items)
            and (self._features is None or (self._features.is_sound() and len(self._features) == n))
        )

    def _solve(self, n: int, product: Floats) -> Floats:
        """Apply V⁺. With block-constant weights, V scales each side's deviations from its mean."""
        contexts, items = product[:n], product[n:]
        n_items = len(items)
        middle, item_middle = contexts.mean(axis=0), items.mean(axis=0)
        gap = middle / (self.gamma * n_items * (n + n_items))
        return np.vstack(
            [
                (contexts - middle) / (self.alpha * n + self.gamma * n_items) + n_items * gap,
                (items - item_middle) / (self.beta * n_items + self.gamma * n) - n * gap,
            ]
        )

    def _check_map(self) -> None:
        """Measure how well the map keeps the rankings, and warn if it shows little."""
        self.context_tau_, contrast = self._compare(self.utilities_, self.context_embedding_)
        tau = np.nanmean(self.context_tau_)
        if tau < _LEAST_TAU or contrast < _LEAST_CONTRAST:
            warn(
                f"the map is degenerate: a context's distances to the items differ by "
                f"{contrast:.1%} and keep its ranking with tau {tau:.2f}; try more n_components, "
                "dissimilarity='rank', or removing each row's offset as dyad.unfold does",
                DegenerateMapWarning,
            )

    def _compare(self, utilities: Floats, points: Floats) -> tuple[Floats, float]:
        """Return each row's tau, and the mean coefficient of variation of its distances."""
        taus, spread, size = [], 0.0, 0.0
        for rows in row_blocks(utilities):
            distances = cdist(points[rows], self.item_embedding_)
            truth = Rankings.from_scores(utilities[rows])
            taus.append(kendall_tau(truth, distances, average=False))
            spread += distances.std(axis=1).sum()
            size += distances.mean(axis=1).sum()
        return np.concatenate(taus), spread / size if size else 0.0

    def score(self, utilities: Any = None, contexts: Any = None) -> float:
        """Return how well the map's distances keep the rankings.

        Parameters
        ----------
        utilities : (m, K) array or DataFrame, optional
            Those of new contexts, as in `transform`. By default, the fitted contexts are scored.
        contexts : table, optional
            As in `transform`.

        Returns
        -------
        float
            The mean of Kendall's tau between a context's ranking and its distances to the items.
        """
        check_is_fitted(self)
        if utilities is None:
            return float(np.nanmean(self.context_tau_))
        utilities = as_pandas(utilities)
        points = self.transform(utilities, contexts)
        truth = Rankings.from_scores(self._read(utilities).values)
        return float(kendall_tau(truth, cdist(points, self.item_embedding_)))

    def _read(self, utilities: Any) -> Table:
        table = read_table(utilities, "utilities")
        values = table.select_columns(
            self._columns, len(self.item_embedding_), "utilities", "DyadicUnfolding"
        )
        return replace(table, values=_normalised(values.copy()) if self._normalised else values)

    def transform(self, utilities: Any, contexts: Any = None) -> Floats:
        """Place new contexts on the fitted map, which stays as it is.

        Parameters
        ----------
        utilities : (m, K) array or DataFrame
            A column for each mapped item. After `dyad.unfold`, pass the model's
            `decision_function` as it comes.
        contexts : table, optional
            Their features, which are needed if `alpha` is positive.

        Returns
        -------
        (m, n_components) array
            The new contexts' points.
        """
        check_is_fitted(self)
        table = self._read(utilities)
        items, mapped = self.item_embedding_, self._features
        gamma, alpha = self._block_weights
        n_anchors = len(items)
        if mapped is not None:
            given = _features(contexts, table.index, len(table), "contexts", "alpha")
            width = mapped.values.shape[1]
            features = given.select_columns(mapped.columns, width, "contexts", "DyadicUnfolding")
            n_anchors += len(mapped)
        points = np.empty((len(table), items.shape[1]))
        for rows in slices(len(table), max(1, _PLACING_CELLS // n_anchors)):
            anchors = [(gamma, items, self._transform(table.values[rows]))]
            if mapped is not None:
                delta = cdist(features[rows], mapped.values) / self._max_distance
                anchors.append((alpha, self.context_embedding_, delta))
            points[rows] = _place(anchors)
        return points

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the map.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default, on a new figure.
        **options
            Those of `dyad.plot.unfolding`.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        from dyad.plot import unfolding  # matplotlib is slow to import

        return unfolding(self, ax, **options)


def unfold(model: Any, X: Any, items: Any = None, **options: Any) -> DyadicUnfolding:
    """Map a model's contexts and items, so that each context lies near the items that it prefers.

    A model that only ever compares items within one context leaves each row's offset free, so
    each row's log-sum-exp is subtracted from the utilities first.

    Parameters
    ----------
    model : estimator
        A fitted ranker or `SiDRa`, or a pipeline that ends in one.
    X, items
        The contexts and the items, as in the model's `decision_function`, or `SiDRa.similarity`.
        Every item is mapped, whether or not a context's ranking lists it.
    **options
        The parameters of `DyadicUnfolding`.

    Returns
    -------
    DyadicUnfolding
        The fitted map.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. Section 7.2.

    Examples
    --------
    >>> from dyad import BilinPL, unfold
    >>> X, ranks = [[0], [1], [2], [3]], [[1, 2, 3], [2, 1, 3], [3, 1, 2], [3, 2, 1]]
    >>> unfold(BilinPL(alpha=1).fit(X, ranks), X).item_embedding_.shape
    (3, 2)
    """
    unfolding = DyadicUnfolding(**options)
    items = list(items) if isinstance(items, Iterator) else items
    pipeline, given = model, X
    model, X = unwrap(pipeline, X)
    if isinstance(model, MixtureModel):
        raise ValueError(
            f"a map gives each context one set of tastes, but {type(model).__name__} has a "
            "distribution of them; map a linear model, or draw the tastes"
        )
    contexts = X = as_pandas(X)
    names = index_of(X if model is pipeline else as_pandas(given))
    if isinstance(X, Rankings):
        contexts, names = X._checked()._context_rows(), X.names
    if hasattr(model, "similarity"):
        features = X if items is None else as_pandas(unwrap(pipeline, items)[1])
        U, contextual = model.similarity(X, features), False
        item_names = names if items is None else index_of(as_pandas(items))
    else:
        items = as_pandas(items)
        U, contextual = model.decision_function(X, items), model._contextual
        features, item_names = model._describe_items(X, items)
        if np.isneginf(U.min(initial=0)):
            raise ValueError("a map needs every item's dyad features in every context")
    columns = None if item_names is None else pd.Index(item_names)
    unfolding.fit(Table(_normalised(U) if contextual else U, columns, names), contexts, features)
    unfolding._normalised = contextual
    return unfolding


def _normalised(utilities: Floats) -> Floats:
    """Subtract each row's log-sum-exp, in place."""
    for rows in row_blocks(utilities):
        utilities[rows] -= logsumexp(utilities[rows], axis=1, keepdims=True)
    return utilities


def _features(given: Any, names: Any, n: int, what: str, weight: str) -> Table:
    if given is None:
        raise ValueError(f"{weight} is positive, so the map needs the features of the {what}")
    table = read_table(given, what)
    if len(table) != n:
        raise ValueError(f"{what} has {len(table)} rows, but the utilities have {n} {what}")
    return table.take(match_rows(table.index, names, what))


def _distances(features: Table, what: str) -> tuple[Floats, float]:
    delta = cdist(features.values, features.values)
    largest = float(delta.max())
    if not largest:
        raise ValueError(f"all {what} have the same features, so their distances are all zero")
    delta /= largest
    return delta, largest


def _place(anchors: list[tuple[float, Floats, Floats]]) -> Floats:
    """Minimise each new point's stress to groups of fixed points, given as (weight, points, δ).

    The first group is the items. A point's stress can have several minima, so it starts both from
    the linear solution and from beside its best item, and keeps the result of lower stress.
    """
    _, items, item_delta = anchors[0]
    centre = items.mean(axis=0)
    total_weight = sum(weight * len(fixed) for weight, fixed, _ in anchors)
    weighted_sum = sum(weight * fixed.sum(axis=0) for weight, fixed, _ in anchors)
    # |x − y|² = δ² is linear in x, once its mean over the items is subtracted.
    excess = ((items - centre) ** 2).sum(axis=1) - item_delta**2
    excess -= excess.mean(axis=1, keepdims=True)
    linear = centre + excess @ np.linalg.pinv(2 * (items - centre)).T
    blocks = [(Block(slice(0), slice(1), delta, weight), fixed) for weight, fixed, delta in anchors]
    ends, stresses = [], []
    for points in linear, centre + 1.1 * (items[item_delta.argmin(axis=1)] - centre):
        for _ in range(_PLACING_STEPS):
            product = sum(block.sweep(points, fixed, 1)[1] for block, fixed in blocks)
            before, points = points, (weighted_sum + product) / total_weight
            if np.abs(points - before).max() <= 1e-7 * np.ptp(items):
                break
        ends.append(points)
        terms = (w * ((cdist(points, fixed) - delta) ** 2).sum(1) for w, fixed, delta in anchors)
        stresses.append(sum(terms))
    return np.where(np.less_equal(stresses[0], stresses[1])[:, None], ends[0], ends[1])
