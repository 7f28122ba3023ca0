"""Outliers, heavy tails, rare levels, tiny weights and sparse labels, in the nonlinear models."""

import numpy as np
import pandas as pd
import pytest
import real_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import clone

import dyad
from dyad import IBPL, BilinPL, BoostedPL, EnsemblePL, ForestPL, LinPL, PLNet, Rankings
from dyad.baselines import IBMallows, LinLL
from dyad.rankings.outliers import warn_about_outliers
from dyad.rankings.schema import Schema

N = 500
_rng = np.random.default_rng(0)


def ranks_of(utilities, rng):
    return rankdata(-utilities - rng.gumbel(size=utilities.shape), axis=1)


Z = _rng.standard_normal((2 * N, 4))
R = ranks_of(Z @ _rng.standard_normal((4, 6)), _rng)
_zipf = 1 / np.arange(1, 101)
STRAY = Z.copy()
STRAY[7, 1] = 999999
FEATURES = {
    "outlier": STRAY,
    "nearly constant": np.c_[Z, 5 + 1e-3 * (np.arange(2 * N) % N == 3)],
    "rare levels": np.c_[Z, np.eye(100)[_rng.choice(100, 2 * N, p=_zipf / _zipf.sum())]],
    "heavy tails": np.exp(3 * Z),
}
ROBUST = [
    IBPL(),
    ForestPL(n_estimators=30, min_samples_leaf=4, random_state=0),
    BoostedPL(learning_rate=0.3, max_leaf_nodes=6, random_state=0),
]


def name_of(model):
    return type(model).__name__


def fitted(model, X, weights=None):
    if isinstance(model, BoostedPL):
        pytest.importorskip("lightgbm")
    return clone(model).fit(X[:N], R[:N], weights)


def tau(model, X, weights=None):
    return fitted(model, X, weights).score(X[N:], R[N:])


def check(rankings, **options):
    data = rankings._checked()
    schema = Schema.of(data, "PLNet", PLNet._uses)
    warn_about_outliers(schema.align(data), schema, **options)


@pytest.mark.parametrize("model", ROBUST, ids=name_of)
def test_awkward_columns_cost_little(model):
    clean = tau(model, Z)
    for kind, X in FEATURES.items():
        assert tau(model, X) > clean - 0.03, kind


@pytest.mark.parametrize("kind", ["nearly constant", "rare levels"])
def test_the_network_copes_with_rare_values(kind):
    model = PLNet(random_state=0)
    assert tau(model, FEATURES[kind]) > tau(model, Z) - 0.04


def test_the_network_keeps_its_scaling_of_indicators_in_a_stream():
    X = FEATURES["rare levels"]
    model = fitted(PLNet(random_state=0), X)
    assert model.partial_fit(X[:N], R[:N])._network.gain[4:].max() == 1


@pytest.mark.parametrize(
    "model", [PLNet(random_state=0, tol=0.1), LinLL(), IBMallows()], ids=name_of
)
def test_models_that_standardise_name_a_swamped_column(model):
    with pytest.warns(UserWarning, match="contexts: column 1 has stray values: row 7 holds 999999"):
        fitted(model, STRAY)
    with pytest.warns(UserWarning, match="has a heavy tail") as said:
        fitted(model, FEATURES["heavy tails"])
    assert len(said) == 1


def test_the_stack_warns_once_of_an_outlier_and_takes_heavy_tails_and_tiny_weights():
    model = EnsemblePL(cv=2, random_state=0)
    clean = tau(model, Z)
    with pytest.warns(UserWarning, match="column 1 has stray values") as said:
        fitted(model, STRAY)
    assert len(said) == 1
    assert tau(model, FEATURES["heavy tails"], np.full(N, 1e-6)) > clean - 0.06


@pytest.mark.parametrize("weight", [1e-6, 1 / N])
def test_tiny_weights_change_nothing_or_are_named(weight):
    weights = np.full(N, weight)
    for model in ROBUST[0], ROBUST[2]:
        expected = fitted(model, Z).predict_proba(Z[N:])
        assert_allclose(fitted(model, Z, weights).predict_proba(Z[N:]), expected, atol=0.02)
    for model in PLNet(random_state=0, tol=0.1, alpha=0.001), LinLL():
        with pytest.warns(UserWarning, match="the weights of 500 rankings sum to"):
            fitted(model, Z, weights)
    fitted(PLNet(random_state=0, tol=0.1, alpha=0.01 * weight), Z, weights)


def test_no_leaf_swallows_a_heavy_tailed_column():
    forest = fitted(ROBUST[1], FEATURES["heavy tails"])
    assert np.diff(forest._starts).max() < N / 5
    assert forest.fit(Z, R)._quantiles is None


def test_the_warning_names_the_table_the_column_and_the_row():
    table = pd.DataFrame(STRAY[:60], columns=list("abcd"), index=[f"i{k}" for k in range(60)])
    scores = pd.DataFrame(Z[:240].reshape(-1, 60), columns=table.index)
    with pytest.warns(UserWarning, match="items: column 'b' .* row 'i7' holds 999999"):
        check(Rankings.from_scores(scores, items=table))
    cube = STRAY[:600].reshape(100, 6, 4)
    with pytest.warns(UserWarning, match="dyad_features: column 1 .* holds 999999"):
        PLNet(random_state=0, tol=0.1).fit(cube, R[:100])
    mostly_zero = sparse.csr_array(STRAY * (np.arange(2 * N) % 7 == 0)[:, None])
    with pytest.warns(UserWarning, match="contexts: column 1 .* row 7 holds 999999"):
        check(Rankings.from_ranks(R, contexts=mostly_zero))


def test_ordinary_columns_give_no_warning():
    rng = np.random.default_rng(1)
    counts = rng.geometric(0.3, (2 * N, 30)) * (rng.random((2 * N, 30)) < 0.05)
    skewed = np.c_[np.exp(Z), rng.exponential(size=2 * N), 1.7e9 + Z, rng.standard_t(3, 2 * N)]
    for X in skewed, counts, sparse.csr_array(counts), FEATURES["rare levels"]:
        check(Rankings.from_ranks(R, contexts=X), tails=True)
    check(Rankings.from_ranks(R, contexts=FEATURES["heavy tails"]))
    check(dyad.datasets.load_ga_tsp(), tails=True)


def test_the_label_ranking_sets_give_no_warning(shared):
    for path in (shared.folder / "kebi").glob("*.csv.gz"):
        X, ranks = real_data.kebi(shared.folder, path.name.removesuffix(".csv.gz"))
        check(Rankings.from_ranks(ranks, contexts=X), tails=True)


@pytest.mark.parametrize("model", [ROBUST[0], ROBUST[2]], ids=name_of)
def test_sparse_rankings_of_many_labels_beat_chance(model):
    pytest.importorskip("lightgbm")
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1200, 6))
    ranks = ranks_of(np.tanh(X) @ rng.standard_normal((6, 200)) / 1.5, rng)
    ranks[np.argsort(rng.random(ranks.shape), axis=1) >= 5] = np.nan
    data = Rankings.from_ranks(ranks, "unobserved", contexts=X)
    model = clone(model).fit(data[:800])
    assert -model.log_likelihood(data[800:]) / 400 < np.log(120) - 0.05


@pytest.mark.parametrize("top", [None, 8])
def test_early_stopping_trains_a_network_on_ids(top):
    rng = np.random.default_rng(0)
    scores, ids = rng.standard_normal((100, 2)) @ rng.standard_normal((2, 20)), sparse.eye(100)
    truth = data = Rankings.from_scores(scores, contexts=ids.tocsr())
    if top:
        ranks = rankdata(-scores, axis=1)
        data = Rankings.from_ranks(
            np.where(ranks > top, np.nan, ranks), "below", contexts=ids.tocsr()
        )
    assert PLNet(random_state=0).fit(data).score(truth) > 0.5


def test_early_stopping_on_ids_still_stops_on_noise():
    noise = np.random.default_rng(0).standard_normal((100, 20))
    data = Rankings.from_scores(noise, contexts=np.eye(100))
    model = PLNet(random_state=0).fit(data)
    assert model.best_iter_ < 10
    assert model.score(data) < 0.5


def test_the_stack_keeps_its_forests_beside_item_features():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 4, (150, 5))
    data = Rankings.from_scores(np.log(X[:, :4]), contexts=X, items=rng.standard_normal((4, 1)))
    model = EnsemblePL(cv=2, random_state=0).fit(data[:100])
    assert any(isinstance(member, ForestPL) for member in model.estimators_)
    assert model.score(data[100:]) > 0.7


def test_feature_members_rank_new_items_at_full_strength():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((300, 2)), rng.standard_normal((16, 2))
    utilities = X @ Y.T + 2 * X[:, :1] * rng.standard_normal(16) * (np.arange(16) < 10)
    data = Rankings.from_ranks(ranks_of(utilities[:, :10], rng), contexts=X, items=Y[:10])
    members = [BilinPL(item_effects=True), LinPL()]
    model = EnsemblePL(estimators=members, cv=2, random_state=0).fit(data)
    alone = EnsemblePL(estimators=members[:1], cv=2, random_state=0).fit(data)
    assert model.score(data) > alone.score(data) + 0.1
    new = Y[10:]
    assert_allclose(model.predict_proba(X, new), alone.predict_proba(X, new), atol=0.01)

    matrix = model.decision_function(X, Y)
    assert_allclose(matrix[:, :10], model.decision_function(X))
    mixed = Rankings.from_scores(utilities, contexts=X, items=Y)
    expected = matrix[mixed.context_index, mixed.item_index]
    assert_allclose(model.utilities(mixed), expected, atol=1e-9)
    assert_array_equal(model.top_k(X, 1, Y)[0][:, 0], matrix.argmax(axis=1))

    ranks = np.c_[ranks_of(utilities[:, :10], rng), np.full((300, 6), np.nan)]
    data = Rankings.from_ranks(ranks, "unobserved", contexts=X, items=Y)
    unranked = [m.fit(data).predict_proba(X, np.arange(10, 16)) for m in (model, alone)]
    assert_allclose(*unranked, atol=0.01)
