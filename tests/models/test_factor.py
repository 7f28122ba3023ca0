import warnings

import numpy as np
import pandas as pd
import plain
import pytest
from interactions import hold_out, ndcg, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning

import dyad
from dyad import BilinPL, FactorPL, IdentifiabilityWarning, PlackettLuce, Rankings
from dyad.models.factor.fitting import Fit
from dyad.solvers import checkpoint

RNG = np.random.default_rng(0)
N, K = 300, 120
USERS = pd.DataFrame(RNG.standard_normal((N, 2)), [f"user {i}" for i in range(N)], ["u0", "u1"])
FILMS = pd.DataFrame(RNG.standard_normal((K, 3)), [f"film {i}" for i in range(K)], list("abc"))
# Of three components, one is told by no user feature and one by no film feature.
U = np.c_[USERS, RNG.standard_normal(N)] @ np.c_[RNG.standard_normal(K), FILMS[["a", "b"]]].T
U += RNG.standard_normal(K) / 2
PLACES = (-U - RNG.gumbel(size=U.shape)).argsort(1).argsort(1)
LIKED = pd.DataFrame(PLACES < 10, USERS.index, FILMS.index)


def model(**options):
    return FactorPL(**{"n_components": 6, "random_state": 0, **options})


def likeness(found, expected):
    """Return the correlation of utilities, less each context's mean."""
    centred = [(u - u.mean(axis=1, keepdims=True)).ravel() for u in (found, expected)]
    return np.corrcoef(centred)[0, 1]


@pytest.fixture(scope="module")
def train():
    return Rankings.from_interactions(
        LIKED.iloc[:250, :100], contexts=USERS[:250], items=FILMS[:100]
    )


@pytest.fixture(scope="module")
def hybrid(train):
    return model().fit(train)


@pytest.fixture(scope="module")
def of_ids():
    return model().fit(Rankings.from_interactions(LIKED[:250]))


def test_a_fixed_penalty_gives_the_optimum_that_scipy_finds():
    chosen = PLACES[:12, :6].argsort(1)[:, :2]
    data = Rankings.from_orderings(chosen.tolist(), unranked="below")

    def utilities(theta):
        return np.outer(theta[:12], theta[12:18]) + theta[18:]

    def objective(theta):
        u, rows = utilities(theta), np.arange(12)
        nll = -log_softmax(u, axis=1)[rows, chosen[:, 0]].sum()
        u[rows, chosen[:, 0]] = -np.inf
        return nll - log_softmax(u, axis=1)[rows, chosen[:, 1]].sum() + 0.25 * theta @ theta

    fitted = model(n_components=1, alpha=0.5, tol=1e-12).fit(data)
    left, right = fitted.query_vectors(data), fitted.item_vectors(range(6))
    theta = np.concatenate([left[:, 0], *right.T])
    assert np.abs(left[:, 0]).max() > 0.3
    assert_allclose(
        fitted.decision_function(data, range(6)), utilities(minimize(objective, theta).x), atol=2e-3
    )


@pytest.mark.parametrize("ties", ["efron", "breslow", "half", "davidson", "exact", "best_worst"])
@pytest.mark.parametrize("unranked", ["unobserved", "below"])
def test_factors_that_the_penalty_removes_leave_the_basic_model(ties, unranked):
    ranks = (-RNG.gumbel(size=(40, 5)) - np.arange(5) / 2).argsort(1).argsort(1)
    ranks = np.where(ranks > 2, np.nan, np.where(np.arange(40)[:, None] % 2, ranks, ranks // 2))
    data = Rankings.from_ranks(ranks + 1, unranked=unranked)
    found = model(alpha=8, ties=ties, tol=1e-10, length_discount=0).fit(data)
    expected = PlackettLuce(alpha=8, ties=ties).fit(data)
    assert_allclose(found.predict_proba(data), expected.predict_proba(data), atol=1e-3)
    assert found.log_likelihood(data) == pytest.approx(expected.log_likelihood(data), rel=1e-3)


def test_features_alone_at_full_rank_are_the_bilinear_model():
    data = Rankings.from_ranks(PLACES[:, :12] + 1, contexts=USERS, items=FILMS[:12])
    found = model(ids="none", feature_alpha=1e-3, tol=1e-10).fit(data)
    assert found.context_names_ is None
    assert_allclose(
        found.predict_proba(USERS), BilinPL(alpha=0).fit(data).predict_proba(USERS), atol=2e-3
    )


def test_ids_and_features_together_beat_either(train, hybrid, of_ids):
    truth = U[:250, :100]
    both = likeness(hybrid.decision_function(train), truth)
    assert both > 0.85
    assert both > likeness(of_ids.decision_function(USERS.index[:250], FILMS.index[:100]), truth)
    assert both > likeness(model(ids="none").fit(train).decision_function(train), truth) + 0.2


def test_new_ids_use_their_features(hybrid):
    known, new = USERS[:250], USERS[250:]
    assert likeness(hybrid.decision_function(known, FILMS[100:]), U[:250, 100:]) > 0.6
    assert likeness(hybrid.decision_function(new), U[250:, :100]) > 0.6
    assert hybrid.feature_alphas_["items"][2] > 10 * hybrid.feature_alphas_["items"][:2].max()


def test_a_known_id_is_found_however_it_is_given(train, hybrid):
    expected = hybrid.decision_function(train)[[7, 2]]
    for X in train[[7, 2]], USERS.iloc[[7, 2]], ["user 7", "user 2"], USERS.index[[7, 2]]:
        assert_allclose(hybrid.decision_function(X), expected, atol=1e-9)
        assert_allclose(hybrid.query_vectors(X) @ hybrid.item_vectors().T, expected, atol=1e-9)
    assert_allclose(
        hybrid.decision_function(["user 7"], FILMS.iloc[[9, 3]])[0], expected[0, [9, 3]]
    )
    with pytest.raises(TypeError, match=r"as in \['user 7'\]"):
        hybrid.top_k("user 7", 1)


def test_item_effects_are_what_the_features_leave(hybrid):
    table = pd.DataFrame(hybrid._schema.items.values).rename(index="new {}".format)
    table.columns = getattr(hybrid, "item_feature_names_", table.columns)
    gaps = hybrid.item_vectors() - hybrid.item_vectors(table)
    assert_allclose(hybrid.item_effects_, gaps[:, -1], atol=1e-6)
    assert hybrid.item_effects_.any()


def test_a_stranger_without_features_is_named(of_ids):
    with pytest.warns(IdentifiabilityWarning, match="1 contexts are new.*nobody.*fold_in"):
        found = of_ids.decision_function(["nobody", "user 0"])
    assert_allclose(found[0], of_ids.item_effects_)


def test_the_row_numbers_of_another_table_are_not_known_ids():
    X = USERS.to_numpy()
    fitted = model().fit(Rankings.from_interactions(LIKED.to_numpy()[:150], contexts=X[:150]))
    strangers = pd.DataFrame(X[150:], index=USERS.index[150:])
    assert_allclose(fitted.query_vectors(X[150:]), fitted.query_vectors(strangers))
    assert_allclose(fitted.query_vectors(X[:150]), fitted.query_vectors(range(150)))


def test_top_k_joins_what_was_seen_by_id(train, hybrid):
    best, utilities = hybrid.top_k(["user 9", "user 4"], 5, exclude=train)
    expected = np.where(LIKED.iloc[[9, 4], :100], -np.inf, hybrid.decision_function(train)[[9, 4]])
    assert_array_equal(best, np.argsort(-expected)[:, :5])
    assert_allclose(utilities, -np.sort(-expected)[:, :5])


def test_folding_in_equals_training_and_changes_nothing(train, hybrid, of_ids):
    before = hybrid.query_vectors(train)
    again = hybrid.fold_in(train[:40]).decision_function(train[:40])
    assert likeness(again, hybrid.decision_function(train[:40])) > 0.995
    assert_array_equal(hybrid.query_vectors(train), before)

    log = LIKED[250:].stack().pipe(lambda cells: cells[cells]).index.to_frame(name=["user", "item"])
    folded = of_ids.fold_in(Rankings.from_interactions(log.reset_index(drop=True)))
    assert likeness(folded.decision_function(USERS.index[250:]), U[250:]) > 0.7
    whole = of_ids.fold_in(Rankings.from_interactions(LIKED[250:]))
    assert_allclose(*(m.query_vectors(USERS.index[250:]) for m in (folded, whole)), atol=1e-3)


def test_a_user_with_one_choice_is_folded_in_alike_alone_and_among_others(of_ids):
    log = pd.DataFrame({"user": ["x", "y", "y"], "item": ["film 1", "film 2", "film 3"]})
    models = [of_ids.fold_in(Rankings.from_interactions(rows)) for rows in (log[:1], log)]
    assert_allclose(*(folded.query_vectors(["x"]) for folded in models), atol=1e-3)


def test_sampled_tails_predict_like_exact_ones_and_beat_popularity():
    seen, held = hold_out(simulate(1500, 600, 40_000, n_tastes=10), 0.2, np.random.default_rng(0))
    data, scores = Rankings.from_interactions(seen), []
    for n_negatives in None, 100:
        fitted = model(n_components=12, n_negatives=n_negatives).fit(data)
        scores.append(ndcg(fitted.query_vectors(data), fitted.item_vectors(), held, seen))
    assert scores[1] > 0.96 * scores[0]
    assert scores[1] > 1.5 * ndcg(np.ones((1500, 1)), np.asarray(seen.sum(0)).T, held, seen)
    best = fitted.top_k(data, 3)[0]
    assert np.mean(best == np.argsort(-fitted.decision_function(data))[:, :3]) > 0.999


def test_noise_features_are_left_out(train, hybrid):
    noise = pd.DataFrame(np.random.default_rng(1).standard_normal((100, 40)), FILMS.index[:100])
    items = FILMS[:100].join(noise.add_prefix("noise"))
    noisy = Rankings.from_interactions(LIKED.iloc[:250, :100], contexts=USERS[:250], items=items)
    found = likeness(model().fit(noisy).decision_function(noisy), U[:250, :100])
    assert found > likeness(hybrid.decision_function(train), U[:250, :100]) - 0.01


def test_an_item_that_nobody_chose_does_not_spoil_its_features(hybrid):
    data = Rankings.from_interactions(LIKED.iloc[:250, :100], contexts=USERS[:250], items=FILMS)
    found = model().fit(data).decision_function(USERS[:250], FILMS[100:])
    assert likeness(found, hybrid.decision_function(USERS[:250], FILMS[100:])) > 0.97


def test_a_sparse_table_of_results_is_filled_in():
    shown = np.random.default_rng(0).random(U.shape) < 0.15
    data = Rankings.from_scores(np.where(shown, -PLACES, np.nan), unranked="unobserved")
    assert likeness(model().fit(data).decision_function(data), U) > 0.8
    assert likeness(PlackettLuce().fit(data).decision_function(data), U) < 0.4


@pytest.mark.parametrize("contexts", ["shared", "varying"])
def test_contexts_that_rankings_share_have_one_vector(contexts):
    data = plain.random_rankings(np.random.default_rng(0), 80, r=1, lengths=5, contexts=contexts)
    fitted = model(ids="both", alpha=1).fit(data)
    assert len(fitted.context_names_) == 5
    table = fitted.query_vectors(range(5)) @ fitted.item_vectors().T
    assert_allclose(fitted.utilities(data), table[data.context_index, data.item_index])


def test_shards_sparse_features_and_threads_give_the_same_model(train, hybrid, tmp_path):
    expected = hybrid.decision_function(train)
    train.save_shards(tmp_path / "shards", 3)
    assert_allclose(model().fit(tmp_path / "shards").decision_function(train), expected, atol=1e-4)
    assert_array_equal(model(n_jobs=3).fit(train).decision_function(train), expected)
    tables = {"contexts": sparse.csr_array(USERS[:250]), "items": sparse.csr_array(FILMS[:100])}
    thin = Rankings.from_interactions(LIKED.to_numpy()[:250, :100], **tables)
    assert likeness(model().fit(thin).decision_function(thin), expected) > 0.9999


def test_an_interrupted_fit_resumes(train, tmp_path, monkeypatch):
    options, descend, calls = {"n_negatives": 30}, Fit._descend, []

    def interrupted(fit, *arguments):
        calls.append(fit.state.n_iter)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return descend(fit, *arguments)

    expected = model(**options).fit(train).decision_function(train)
    monkeypatch.setattr(checkpoint, "_PAUSE", 0)
    monkeypatch.setattr(Fit, "_descend", interrupted)
    keep = {"checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        model(**options).fit(train, **keep)
    assert_allclose(model(**options).fit(train, **keep).decision_function(train), expected)
    assert calls[3] == calls[2] > 0


def test_saved_models_keep_their_ids_and_can_fold_in(train, hybrid, tmp_path):
    for fitted in hybrid, hybrid.fold_in(train[:5]):
        fitted.save(tmp_path / "model")
        loaded = dyad.load(tmp_path / "model")
        assert_array_equal(*(m.decision_function(["user 3"]) for m in (loaded, fitted)))
        assert_allclose(
            *(m.fold_in(train[7:9]).query_vectors(["user 8"]) for m in (loaded, fitted))
        )


def test_too_few_iterations_warn(train):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert model(max_iter=2).fit(train).n_iter_ == 2


@pytest.mark.parametrize("liked", [np.eye(3), [[1, 0]], [[1, 1, 0], [0, 0, 0], [1, 1, 1]]])
def test_tiny_data_give_finite_utilities(liked):
    data = Rankings.from_interactions(np.array(liked))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dyad.UnusedDataWarning)
        assert np.isfinite(FactorPL(random_state=0).fit(data).decision_function(data)).all()


def test_folding_in_nobody_is_refused():
    data = Rankings.from_orderings([["a", "b"], ["b", "a"]])
    with pytest.raises(ValueError, match="at least one ranking"):
        model().fit(data).fold_in(data[:0])
