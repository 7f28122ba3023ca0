"""Ranking by pairwise comparison."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import config_context
from sklearn.linear_model import LogisticRegression

from dyad._utils.typing import Floats
from dyad.baselines.shared import PenalisedRanker
from dyad.rankings.algebra import effective_weights
from dyad.rankings.pairs import preferences
from dyad.rankings.schema import by_label
from dyadcore.arrays import RankingArrays


class PairwiseComparison(PenalisedRanker, wire_name="PairwiseComparison"):
    """Ranking by pairwise comparison (RPC): a logistic regression for each pair of labels.

    A label's utility is the sum of its probabilities of beating the others, less a half each.
    A pair that always came in one order gets that order, with Laplace's smoothing.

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
    Hüllermeier, Fürnkranz, Cheng and Brinker (2008). Label ranking by learning pairwise
    preferences. Artificial Intelligence 172.

    Examples
    --------
    >>> from dyad.baselines import PairwiseComparison
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = PairwiseComparison().fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    def _learn(self, X: Floats, arrays: RankingArrays, items: Any) -> None:
        ranking, winner, loser = preferences(arrays, 64)
        lower, higher = np.minimum(winner, loser), np.maximum(winner, loser)
        key = lower.astype(np.int64) * arrays.n_items + higher
        order = np.argsort(key, kind="stable")
        keys, starts = np.unique(key[order], return_index=True)
        self._pairs = np.divmod(keys, arrays.n_items)
        self._coef = np.zeros((X.shape[1], len(keys)))
        learner = LogisticRegression(solver="newton-cholesky", tol=1e-8)
        pair_weights = effective_weights(arrays)[ranking]
        for j, pairs in enumerate(np.split(order, starts[1:])):
            lower_won, weights = winner[pairs] < loser[pairs], pair_weights[pairs]
            if lower_won.all() or not lower_won.any():
                self._coef[-1, j] = np.log1p(weights.sum()) * (1 if lower_won[0] else -1)
                continue
            with config_context(assume_finite=True, skip_parameter_validation=True):
                learner.fit(X[ranking[pairs], :-1], lower_won, sample_weight=weights / self.alpha)
            self._coef[:, j] = np.append(learner.coef_, learner.intercept_)

    def _scores(self, X: Floats, items: Any) -> Floats:
        votes = np.zeros((self.n_items_, len(X)))
        for lower, higher, coef in zip(*self._pairs, self._coef.T, strict=True):
            margin = expit(X @ coef) - 0.5
            votes[lower] += margin
            votes[higher] -= margin
        return by_label(votes.T, items)
