from itertools import combinations, permutations

import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score, make_scorer, ndcg_score
from sklearn.model_selection import cross_val_score

from dyad import BilinPL, Rankings, metrics
from dyad.datasets import make_dyad_ranking


def tied_case(seed, n_items):
    """Return scores with ties and a preference, and a prediction with ties."""
    rng = np.random.default_rng(seed)
    scores = rng.permutation([0, 4, *rng.integers(5, size=n_items - 2)])
    return scores.astype(float), rng.integers(4, size=n_items).astype(float)


@given(plain.seeds, st.integers(2, 60))
def test_kendall_tau_counts_pairs(seed, n_items):
    scores, u = tied_case(seed, n_items)
    scores[np.flatnonzero(scores == 2)[:2]] = np.nan
    signs = [
        np.sign((scores[i] - scores[j]) * (u[i] - u[j]))
        for i, j in combinations(range(n_items), 2)
        if abs(scores[i] - scores[j]) > 0
    ]
    truth = Rankings.from_scores([scores])
    assert metrics.kendall_tau(truth, utilities=[u]) == pytest.approx(np.mean(signs))
    assert metrics.kendall_tau([5 - scores], [-u]) == pytest.approx(np.mean(signs))


def test_kendall_tau_on_a_long_list():
    rng = np.random.default_rng(0)
    truth = rng.permutation(300_000)
    guess = truth + rng.normal(0, 1e5, len(truth))
    assert metrics.kendall_tau([truth], [guess]) == pytest.approx(stats.kendalltau(truth, guess)[0])


@given(plain.seeds, st.integers(2, 30), st.sampled_from([None, 1, 3, 100]))
def test_spearman_and_ndcg_equal_scipy_and_scikit_learn(seed, n_items, k):
    scores, u = tied_case(seed, n_items)
    truth = Rankings.from_scores([scores])
    expected = stats.spearmanr(scores, u)[0] if np.ptp(u) else 0
    assert metrics.spearman(truth, utilities=[u]) == pytest.approx(expected)
    for gain, gains in ("linear", scores), ("exponential", 2**scores - 1):
        assert metrics.ndcg(truth, [-u], k=k, gain=gain) == pytest.approx(
            ndcg_score([gains], [u], k=k)
        )


@given(plain.seeds, st.integers(2, 6), st.integers(1, 7))
def test_regret_is_the_mean_over_ways_to_break_ties(seed, n_items, k):
    scores, u = tied_case(seed, n_items)
    orders = [list(p) for p in permutations(range(n_items)) if np.all(np.diff(u[list(p)]) <= 0)]
    expected = np.mean([4 - scores[order[:k]].max() for order in orders])
    for truth in Rankings.from_scores([scores]), Rankings.from_scores([9 - scores], True):
        assert metrics.regret(truth, utilities=[u], k=k) == pytest.approx(expected, abs=1e-12)


def test_ranks_alone_give_gains_and_regret():
    assert metrics.regret([[1, 2, 3]], [[3, 2, 1]]) == 2
    assert metrics.ndcg([[1, 2, 3]], [[2, 1, 3]], k=1) == 0.5


def test_means_skip_rankings_without_a_preference_and_use_weights():
    truth, guess = [[1, 2], [1, 1], [2, 1], [np.nan, np.nan]], [[1, 2]] * 4
    for metric in metrics.kendall_tau, metrics.spearman:
        np.testing.assert_allclose(metric(truth, guess, average=False), [1, np.nan, -1, np.nan])
        assert metric(truth, guess, sample_weight=[3, 9, 1, 9]) == pytest.approx(0.5)
    assert metrics.regret(truth, guess) == 0.5
    assert metrics.ndcg(truth, guess, k=1) == 0.5
    assert metrics.log_loss(truth, np.zeros((4, 2))) == pytest.approx(np.log(2))


def test_predictions_in_a_frame_are_matched_by_name():
    truth = pd.DataFrame([[1, 2, 3]], columns=list("abc"))
    assert metrics.kendall_tau(truth, truth[list("cba")]) == 1


def test_scorers():
    rankings = make_dyad_ranking(60, 5, coef_std=1, random_state=0)
    model = BilinPL().fit(rankings)
    U = model.decision_function(rankings)
    assert metrics.scorer("log_loss")(model, rankings) == pytest.approx(
        model.log_likelihood(rankings) / 60
    )
    assert metrics.scorer(metrics.regret, k=2)(model, rankings) == -metrics.regret(
        rankings, utilities=U, k=2
    )
    scores = [
        cross_val_score(model, rankings.contexts, rankings, scoring=scoring, cv=3)
        for scoring in (metrics.scorer("spearman"), make_scorer(metrics.spearman))
    ]
    np.testing.assert_allclose(*scores)


BAD = {
    "exactly one": lambda: metrics.kendall_tau([[1, 2]]),
    r"y_pred has shape \(1, 3\)": lambda: metrics.kendall_tau([[1, 2]], [[1, 2, 3]]),
    "ranking 0: y_pred is NaN": lambda: metrics.spearman([[1, 2]], [[1, np.nan]]),
    "nothing to score": lambda: metrics.kendall_tau([[1, 1]], [[1, 2]]),
    "scores of 0 or more": lambda: metrics.ndcg(Rankings.from_scores([[-1, 1]]), [[1, 2]]),
    "k must be": lambda: metrics.scorer("ndcg", k=0),
    "no metric 'tau'": lambda: metrics.scorer("tau"),
}


@pytest.mark.parametrize("message", BAD)
def test_errors(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()


@given(plain.seeds, st.integers(2, 6), st.integers(1, 7))
def test_retrieval_metrics(seed, n_items, k):
    scores, u = tied_case(seed, n_items)
    orders = [list(p) for p in permutations(range(n_items)) if np.all(np.diff(u[list(p)]) <= 0)]
    relevant = scores > 0
    calibrated = Rankings.from_multilabel([relevant]), [[*u, 9]]
    for truth, utilities in (Rankings.from_scores([scores]), [u]), ([4 - scores], [u]), calibrated:
        expected = np.mean([relevant[order[:k]].mean() for order in orders])
        assert metrics.precision(truth, utilities=utilities, k=k) == pytest.approx(expected)
        assert metrics.mean_average_precision(truth, utilities=utilities) == pytest.approx(
            average_precision_score(relevant, u)
        )
