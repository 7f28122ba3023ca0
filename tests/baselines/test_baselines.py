"""Each baseline against a plain transcription of its definition."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from dyad import Rankings, baselines

K = 4
_rng = np.random.default_rng(0)
X = _rng.standard_normal((60, 2))
X = (X - X.mean(axis=0)) / X.std(axis=0)
X1 = np.column_stack([X, np.ones(60)])
R = (X @ _rng.standard_normal((2, K)) + _rng.standard_normal((60, K))).argsort(1).argsort(1) + 1.0
R[::3, 1] = np.nan
R[1::5][R[1::5] == 4] = 3
ORDERED = [[(a, b) for a, b in permutations(range(K), 2) if row[a] < row[b]] for row in R]


def test_average_ranks():
    model = baselines.AverageRanks().fit(None, [[1, 2, 3], [2, 1, 3], [1, 3, 2]])
    assert_allclose(model.average_ranks_, [4 / 3, 2, 8 / 3])
    assert_allclose(model.fit(None, [[1, 2, 3], [np.nan, 2, 1]]).average_ranks_, [1, 7 / 3, 13 / 6])


def test_pairwise_comparison_sums_soft_votes():
    votes = np.zeros((60, K))
    for a, b in permutations(range(K), 2):
        rows = np.abs(R[:, a] - R[:, b]) > 0
        learner = LogisticRegression(tol=1e-10)
        learner.fit(X[rows], R[rows, a] < R[rows, b], np.full(rows.sum(), 0.5))
        votes[:, a] += learner.predict_proba(X)[:, 1] - 0.5
    assert_allclose(
        baselines.PairwiseComparison(alpha=2).fit(X, R).decision_function(X), votes, atol=1e-5
    )


def logistic_on_pairs(u, row, pairs):
    return sum(np.log1p(np.exp(u[b] - u[a])) for a, b in pairs)


def log_linear(u, row, pairs):
    return np.log1p(sum(np.exp(u[b] - u[a]) for a, b in pairs))


def centred_squares(u, row, pairs):
    seen = row[~np.isnan(row)]
    middle = [(seen < rank).sum() + (seen == rank).sum() / 2 for rank in seen]
    residual = u[~np.isnan(row)] + middle
    return np.sum((residual - residual.mean()) ** 2) / 2


@pytest.mark.parametrize(
    ("kind", "loss"),
    [
        (baselines.ConstraintClassification, logistic_on_pairs),
        (baselines.LinLL, log_linear),
        (baselines.QueryRankRLS, centred_squares),
    ],
)
def test_linear_baselines_minimise_their_loss(kind, loss):
    best = minimize(
        lambda w: sum(map(loss, X1 @ w.reshape(3, K), R, ORDERED)) + w @ w, np.zeros(3 * K)
    )
    assert_allclose(
        kind(alpha=2).fit(X, R).decision_function(X), X1 @ best.x.reshape(3, K), atol=1e-4
    )


@pytest.mark.parametrize(
    "name", ["ConstraintClassification", "LinLL", "PairwiseComparison", "QueryRankRLS"]
)
def test_one_pair_is_enough(name):
    model = getattr(baselines, name)().fit(Rankings.from_pairs([1], [0], contexts=[[3.0]]))
    assert_array_equal(model.predict([[0.0]]), [[2, 1]])
