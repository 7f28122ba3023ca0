"""Baselines that learn linear utilities under another loss than Plackett-Luce's."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from dyad._utils.memory import require_memory
from dyad._utils.messages import warn
from dyad._utils.typing import Floats
from dyad.baselines.shared import PenalisedRanker
from dyad.rankings.algebra import effective_weights, item_weights, mid_ranks
from dyad.rankings.moments import Moments
from dyad.rankings.pairs import preferences
from dyad.rankings.schema import by_label
from dyadcore.arrays import RankingArrays

_MAX_ITER = 5000


class _LabelWeights(PenalisedRanker):
    _W: Floats

    def _scores(self, X: Floats, items: Any) -> Floats:
        return by_label(X @ self._W, items)


class ConstraintClassification(_LabelWeights, wire_name="ConstraintClassification"):
    """Constraint classification: all preferences as examples of one logistic regression.

    "Label a beats b in context x" becomes a vector with x in a's block and −x in b's.

    Parameters
    ----------
    alpha : float
        The L2 penalty on standardised contexts; scikit-learn's 1 / C.

    Attributes
    ----------
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `dyad.BilinPL`.

    References
    ----------
    Har-Peled, Roth and Zimak (2002). Constraint classification for multiclass classification and
    ranking. NeurIPS.

    Examples
    --------
    >>> from dyad.baselines import ConstraintClassification
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = ConstraintClassification().fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    def _learn(self, X: Floats, arrays: RankingArrays, items: Any) -> None:
        r = X.shape[1]
        ranking, winner, loser = preferences(arrays, 64 * r)
        # A classifier needs two classes, so the first pair also comes mirrored, at half weight.
        pair = np.append(0, np.arange(len(ranking)))
        sign = np.where(np.arange(len(pair)) == 0, -1.0, 1.0)
        weights = effective_weights(arrays)[ranking[pair]]
        weights[:2] /= 2
        values = X[ranking[pair]] * sign[:, None]
        columns = np.stack([winner, loser], axis=1)[pair, :, None] * np.int64(r) + np.arange(r)
        offsets = np.arange(len(pair) + 1) * 2 * r
        examples = sparse.csr_array(
            (np.hstack([values, -values]).ravel(), columns.ravel(), offsets),
            shape=(len(pair), arrays.n_items * r),
        )
        learner = LogisticRegression(
            fit_intercept=False, solver="newton-cg", tol=1e-8, max_iter=_MAX_ITER
        )
        # scikit-learn's versions name the penalty differently, so the weights carry it.
        learner.fit(examples, sign, sample_weight=weights / self.alpha)
        self._W = learner.coef_.reshape(-1, r).T


class LinLL(_LabelWeights, wire_name="LinLL"):
    """The log-linear model for label ranking, with a linear utility for each label.

    A ranking's loss is log(1 + Σ exp(u_loser − u_winner)), over all pairs that it orders.

    Parameters
    ----------
    alpha : float
        The L2 penalty on standardised contexts.

    Attributes
    ----------
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `dyad.BilinPL`.

    References
    ----------
    Dekel, Manning and Singer (2003). Log-linear models for label ranking. NeurIPS.

    Cheng, Dembczyński and Hüllermeier (2010). Label ranking methods based on the Plackett-Luce
    model. ICML. It compares with this form of the model.

    Examples
    --------
    >>> from dyad.baselines import LinLL
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = LinLL().fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    def _learn(self, X: Floats, arrays: RankingArrays, items: Any) -> None:
        ranking, winner, loser = preferences(arrays, 64)
        shape = X.shape[1], arrays.n_items
        weights = effective_weights(arrays)
        winner, loser = ranking * arrays.n_items + winner, ranking * arrays.n_items + loser
        starts = np.searchsorted(ranking, np.arange(len(X)))
        cells = len(X) * arrays.n_items

        def objective(w: Floats) -> tuple[float, Floats]:
            u = (X @ w.reshape(shape)).ravel()
            margins = u[loser] - u[winner]
            shift = np.maximum(np.maximum.reduceat(margins, starts), 0)
            terms = np.exp(margins - shift[ranking])
            total = np.exp(-shift) + np.add.reduceat(terms, starts)
            terms *= (weights / total)[ranking]
            gradient = np.bincount(loser, terms, cells) - np.bincount(winner, terms, cells)
            loss = weights @ (shift + np.log(total)) + self.alpha / 2 * w @ w
            return loss, (X.T @ gradient.reshape(len(X), -1)).ravel() + self.alpha * w

        options = {"maxiter": _MAX_ITER, "ftol": 1e-12}
        result = minimize(
            objective, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options
        )
        if result.nit >= _MAX_ITER:
            warn(
                f"LinLL did not converge in {_MAX_ITER} iterations; raise alpha", ConvergenceWarning
            )
        self._W = result.x.reshape(shape)


class QueryRankRLS(PenalisedRanker, wire_name="QueryRankRLS"):
    """RankRLS on the features x ⊗ y, with a ranking as a query.

    It is ridge regression of the negated ranks, with targets and features centred within each
    ranking. With item features it ranks new items; without them, y is one-hot.

    Parameters
    ----------
    alpha : float
        The L2 penalty on standardised features.

    Attributes
    ----------
    n_items_, item_names_, n_features_in_, feature_names_in_, item_feature_names_
        As in `dyad.BilinPL`.

    References
    ----------
    Pahikkala, Airola, Stock, De Baets and Waegeman (2013). Efficient regularized least-squares
    algorithms for conditional ranking on relational data. Machine Learning 93.

    Examples
    --------
    >>> from dyad.baselines import QueryRankRLS
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = QueryRankRLS().fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    _uses = frozenset({"contexts", "items", "labels"})

    def _learn(self, X: Floats, arrays: RankingArrays, items: Any) -> None:
        width = arrays.n_items if items.ndim == 1 else items.shape[1]
        require_memory(
            24.0 * arrays.n_entries * X.shape[1] * width, "building x ⊗ y", "use BilinPL"
        )
        self._item_moments = Moments.of(items, item_weights(arrays), 1) if items.ndim == 2 else None
        Y = np.eye(width) if self._item_moments is None else self._item_moments.standardise(items)
        Y = Y[arrays.items]
        Y -= arrays.spread(np.add.reduceat(Y, arrays.offsets[:-1]) / arrays.lengths[:, None])
        joint = np.einsum("er,ec->erc", arrays.spread(X), Y).reshape(len(Y), -1)
        target = arrays.spread(arrays.lengths + 1) / 2 - mid_ranks(arrays)
        learner = Ridge(self.alpha, fit_intercept=False, copy_X=False)
        learner.fit(joint, target, arrays.spread(effective_weights(arrays)))
        self._W = learner.coef_.reshape(-1, width)

    def _scores(self, X: Floats, items: Any) -> Floats:
        if self._item_moments is None:
            return by_label(X @ self._W, items)
        return X @ self._W @ self._item_moments.standardise(items).T
