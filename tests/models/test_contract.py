"""What every ranker promises. A new model joins with its defaults, or by a line in MODELS."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dyad
from dyad import (
    IBPL,
    BilinPL,
    BoostedPL,
    EnsemblePL,
    ForestPL,
    IdentifiabilityWarning,
    JointPL,
    LinPL,
    PlackettLuce,
    PLNet,
    Rankings,
    baselines,
    load,
    pl_loss,
)
from dyad.baselines import Popularity
from dyad.metrics import kendall_tau, scorer
from dyad.models.base import Ranker
from dyad.models.mixture.base import MixtureModel
from dyad.persistence.estimator import named_estimators

# In the data below, people with the same features are alike, and the mixtures say so.
pytestmark = pytest.mark.filterwarnings("ignore:the deviation of|.* is all but empty")

MODELS = [
    BilinPL(),
    BilinPL(solver="mm"),
    BilinPL(solver="sgd", random_state=0),
    LinPL(),
    JointPL(),
    PlackettLuce(),
    PLNet(hidden_layer_sizes=16, random_state=0, n_iter_no_change=2, tol=1e-3),
    PLNet(
        hidden_layer_sizes=(12, 6),
        solver="sbp",
        activation="tanh",
        random_state=0,
        n_iter_no_change=2,
        tol=1e-3,
    ),
    PLNet(hidden_layer_sizes=6, solver="lbfgs", alpha=1.0, random_state=0, tol=1e-3),
    IBPL(),
    ForestPL(n_estimators=15, min_samples_leaf=2, random_state=0),
    ForestPL(n_estimators=8, splitter="best", pairwise=True, random_state=0),
    BoostedPL(max_iter=25, learning_rate=0.3, min_samples_leaf=3, random_state=0),
    EnsemblePL(estimators=[BilinPL(alpha=1.0), BilinPL(alpha=30.0)], cv=2, random_state=0),
    dyad.SelectorPL(n_estimators=18, random_state=0),
    dyad.MixedPL(n_draws=32, alpha=0.1, random_state=0),
    dyad.LatentClassPL(n_init=1, alpha=0.3, random_state=0),
]


def with_defaults(kind):
    return kind(random_state=0) if "random_state" in kind().get_params() else kind()


RANKERS = [
    kind
    for kind in named_estimators()
    if issubclass(kind, Ranker) and kind.__module__.startswith("dyad.")
]
MODELS += [with_defaults(kind) for kind in RANKERS if kind not in map(type, MODELS)]
# A model's solvers share the code that scikit-learn's checks and searches meet.
ONE_OF_EACH = list({type(model): model for model in MODELS[::-1]}.values())[::-1]
one_of_each = pytest.mark.parametrize("model", ONE_OF_EACH, ids=repr, indirect=True)
# The default stack fits four members six times, so it takes only a few of the tests.
also_the_default_stack = pytest.mark.parametrize(
    "model", [*MODELS, with_defaults(EnsemblePL)], ids=repr, indirect=True
)

N, K = 90, 5
NAMES = list("abcde")
_rng = np.random.default_rng(0)
X = _rng.integers(-4, 5, (N, 3)).astype(float)
Y = _rng.standard_normal((K, 2))
U = (X @ _rng.standard_normal((3, 2)) / 2 + [3, -3]) @ Y.T
R = (-U - _rng.gumbel(size=U.shape)).argsort(axis=1).argsort(axis=1) + 1
PHI = np.stack([U, _rng.standard_normal(U.shape)], axis=2)


def tells_weights_from_repeats(model):
    draws = getattr(model, "random_state", None) is not None
    return (draws and getattr(model, "solver", None) != "lbfgs") or hasattr(model, "n_neighbors")


def expected_failures(model):
    reason = "it wants one prediction a row, and ours is a row of ranks; sparse X is tested below"
    failures = {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}
    if tells_weights_from_repeats(model):
        reason = "a weight and a repeated row give different random draws, or neighbours"
        failures |= {
            f"check_sample_weight_equivalence_on_{kind}_data": reason
            for kind in ("dense", "sparse")
        }
    return failures


# JointPL takes three-dimensional X, for which scikit-learn has no checks.
@parametrize_with_checks(
    [m for m in ONE_OF_EACH if not isinstance(m, JointPL)], expected_failed_checks=expected_failures
)
def test_scikit_learn_checks(estimator, check):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check(estimator)


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture
def features(model):
    """The X of `fit(X, y)`."""
    return PHI if isinstance(model, JointPL) else X


def bundle(model, ranks=R, dtype=np.float64, rows=slice(None), **options):
    """Return rankings that carry all that the model needs."""
    phi = PHI[rows].astype(dtype) if isinstance(model, JointPL) else None
    tables = {"contexts": X[rows].astype(dtype), "items": Y.astype(dtype), "dyad_features": phi}
    return Rankings.from_ranks(ranks, **{"unranked": "unobserved", **tables, **options})


def test_every_exported_ranker_is_tested():
    exported = [getattr(module, name) for module in (dyad, baselines) for name in module.__all__]
    rankers = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, Ranker)}
    assert rankers <= set(map(type, MODELS))


def test_the_default_stack_keeps_the_contract_on_labels(tmp_path):
    """Only plain labels bring in the forests."""
    model = with_defaults(EnsemblePL).fit(X, R)
    assert {type(member) for member in model.estimators_} == {BilinPL, PLNet, ForestPL}
    rankings = bundle(model, items=None)
    check_predictions(model, rankings)
    check_saving(model, rankings, tmp_path / "model")


@also_the_default_stack
def test_all_predictions_follow_from_the_utilities(model):
    rankings = bundle(model)
    check_predictions(model.fit(rankings), rankings)


def check_predictions(model, rankings):
    utilities = model.decision_function(rankings)
    assert utilities.shape == (N, K)
    assert_array_equal(
        model.predict(rankings), 1 + (utilities[:, None] > utilities[..., None]).sum(axis=2)
    )
    indices, values = model.top_k(rankings, 2)
    assert_array_equal(values, -np.sort(-utilities)[:, :2])
    assert_array_equal(values, np.take_along_axis(utilities, indices, axis=1))
    entries = model.utilities(rankings)
    assert_allclose(entries, utilities[rankings.context_index, rankings.item_index], atol=1e-9)
    assert model.score(rankings) == pytest.approx(kendall_tau(R, model.predict(rankings)))
    # Popularity counts first places, and learns nothing of the others.
    assert model.score(rankings) > (0.3 if isinstance(model, Popularity) else 0.5)
    if isinstance(model, MixtureModel):  # its utilities are only means
        assert_allclose(model.predict_proba(rankings).sum(axis=1), 1)
    elif hasattr(model, "predict_proba"):
        worths = np.exp(utilities)
        assert_allclose(model.predict_proba(rankings), worths / worths.sum(axis=1, keepdims=True))
        distribution = model.distribution(rankings)
        assert_allclose(
            distribution.top_k_probabilities(1), model.predict_proba(rankings), atol=1e-12
        )
        assert distribution.log_prob(rankings).sum() == pytest.approx(
            model.log_likelihood(rankings)
        )
        assert model.log_likelihood(rankings) == pytest.approx(-pl_loss(entries, rankings)[0])


@pytest.mark.parametrize("kind", ["subsets", "top-2", "ties", "choices"])
def test_partial_rankings_teach_the_full_one(model, features, kind):
    y = {
        "subsets": np.where(np.random.default_rng(0).random(R.shape) < 0.3, np.nan, R),
        "top-2": Rankings.from_orderings(R.argsort(axis=1)[:, :2], K, "below"),
        "ties": (R + 1) // 2,
        "choices": np.append(np.arange(K), R.argmin(axis=1)[K:]),
    }[kind]
    complete = clone(model).fit(features, R)
    model.fit(features, y)
    # It learns the preferences that it was shown nearly as well as from whole rankings.
    assert model.score(features, y) > 0.8 * complete.score(features, y)
    # Choices say little about the lower places, and so do top-2 lists without a context.
    only_top = kind == "choices" or (kind == "top-2" and not model._uses & {"contexts", "dyads"})
    only_top |= isinstance(model, dyad.SelectorPL)  # it looks no further if one item always wins
    assert model.score(features, R) > (0.5 if only_top else 0.7) * complete.score(features, R)


def test_clone_pickle_and_refit(model, features):
    before = model.get_params()
    utilities = model.fit(features, R).decision_function(features)
    assert model.get_params() == before
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(features), utilities)
    assert_array_equal(model.fit(features, R).decision_function(features), utilities)
    with pytest.raises(NotFittedError):
        clone(model).predict(features)


def test_a_saved_model_predicts_the_same(model, tmp_path):
    rankings = bundle(model, item_names=NAMES)
    check_saving(model.fit(rankings), rankings, tmp_path / "model")


def check_saving(model, rankings, path):
    model.save(path)
    loaded = load(path)
    assert repr(loaded) == repr(model)
    # A class declares the attributes that are caches, which a file need not hold.
    fitted = {name for name in vars(model) if not hasattr(type(model), name)}
    assert fitted <= set(vars(loaded))
    assert_array_equal(loaded.item_names_, model.item_names_)
    assert_array_equal(loaded.decision_function(rankings), model.decision_function(rankings))
    if hasattr(model, "partial_fit"):
        model.set_params(random_state=0), loaded.set_params(random_state=0)
        assert_array_equal(*(m.partial_fit(rankings).utilities(rankings) for m in (model, loaded)))


@one_of_each
def test_cross_validation_in_both_forms(model, features):
    rankings = bundle(model, items=None)
    scores = cross_val_score(model, rankings, cv=3)
    assert_allclose(cross_val_score(model, features, R, cv=3), scores)
    assert_allclose(
        cross_val_score(
            model, features, Rankings.from_ranks(R), cv=3, scoring=scorer("kendall_tau")
        ),
        scores,
    )
    assert kendall_tau(R, cross_val_predict(model, rankings, cv=3)) == pytest.approx(scores.mean())


@one_of_each
def test_pipeline_and_grid_search(model, features):
    pipeline = make_pipeline("passthrough" if features.ndim == 3 else StandardScaler(), model)
    grid = {f"{pipeline.steps[-1][0]}__alpha": [0.01, 1.0]} if "alpha" in model.get_params() else {}
    y = Rankings.from_ranks(R, items=Y)
    search = GridSearchCV(pipeline, grid, cv=3, scoring=scorer("ndcg", k=2), error_score="raise")
    assert search.fit(features, y).best_score_ > 0.7
    assert scorer("kendall_tau")(search, features, y) == pytest.approx(
        search.best_estimator_.score(features, y)
    )


def test_weights_count_like_repeats(model):
    counts = np.random.default_rng(0).integers(0, 4, N)
    rankings = bundle(model)
    weighted = model.fit(rankings, sample_weight=counts).predict(rankings)
    assert_array_equal(model.fit(bundle(model, weights=counts)).predict(rankings), weighted)
    repeated = rankings[np.repeat(np.arange(N), counts)]
    assert model.score(rankings, sample_weight=counts) == pytest.approx(model.score(repeated))
    agreement = kendall_tau(weighted, model.fit(repeated).predict(rankings))
    assert agreement > (0.7 if tells_weights_from_repeats(model) else 0.9999)


def test_rankings_without_a_preference_contribute_nothing(model):
    empty = [[np.nan] * K, [1, *[np.nan] * (K - 1)], [2] * K]
    padded = bundle(model, np.vstack([R, empty]), rows=[*range(N), 0, 1, 2])
    expected = model.fit(bundle(model)).decision_function(padded)
    assert model.score(padded) == pytest.approx(model.score(bundle(model)))
    assert_allclose(model.fit(padded).decision_function(padded), expected, atol=1e-4)
    with pytest.raises(ValueError, match="none of the 3 rankings prefers"):
        model.fit(padded[N:])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def wide_sparse(array):
    matrix = sparse.csr_array(array)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def test_any_container_gives_the_same_fit_and_is_left_alone(model, features):
    expected = model.fit(features, R).decision_function(features)
    forms = [
        np.ndarray.tolist,
        iter,
        read_only,
        np.asfortranarray,
        lambda a: np.repeat(a, 2, 0)[::2],
    ]
    x_forms = [pd.DataFrame, lambda a: a.astype(int), sparse.csc_matrix, wide_sparse]
    for form in forms + (x_forms if features.ndim == 2 else []):
        given, ranks = features.copy(), R.copy()
        model.fit(form(given), form(ranks) if form in forms else ranks)
        assert_allclose(
            model.decision_function(form(given)),
            expected,
            atol=1e-12 if form not in x_forms[2:] else 1e-5,
        )
        assert_array_equal(given, features)
        assert_array_equal(ranks, R)


@also_the_default_stack
def test_float32_stays_float32(model):
    rankings = bundle(model, dtype=np.float32)
    assert model.fit(rankings).decision_function(rankings).dtype == np.float32
    assert model.utilities(rankings).dtype == np.float32
    assert model.score(rankings) == pytest.approx(
        model.fit(bundle(model)).score(rankings), abs=0.02
    )


def test_items_are_matched_by_name(model, features):
    frame = pd.DataFrame(R, columns=NAMES)
    model.fit(features, frame)
    assert list(model.item_names_) == NAMES
    if features.ndim == 2:
        assert model.score(X, frame[NAMES[::-1]]) == pytest.approx(model.score(X, frame))
        assert_allclose(
            model.decision_function(X, ["d", "a"]), model.decision_function(X)[:, [3, 0]]
        )
        assert_allclose(model.decision_function(X, [3, 0]), model.decision_function(X)[:, [3, 0]])


def test_columns_are_matched_by_name(model):
    long = bundle(model).to_frame().assign(p=np.arange(N * K) % 7, q=np.arange(N * K) % K)
    contexts, items = pd.DataFrame(X, columns=list("xyz")), pd.DataFrame(Y, columns=list("uv"))

    def build(step):
        dyads = ["p", "q"][::step] if isinstance(model, JointPL) else None
        return Rankings.from_frame(
            long,
            ranking="ranking",
            item="item",
            rank="rank",
            dyad_features=dyads,
            contexts=contexts.iloc[:, ::step],
            items=items.iloc[:, ::step],
        )

    model.fit(build(1))
    assert_array_equal(model.utilities(build(-1)), model.utilities(build(1)))
    if "contexts" in model._uses:
        with pytest.raises(ValueError, match="missing: 'z'; not seen in fit: 'w'"):
            model.predict(contexts.rename(columns={"z": "w"}))


def test_new_items_are_ranked_by_features_or_get_the_prior(model):
    known = np.where(np.arange(K) < K - 1, R, np.nan)
    if model._uses & {"items", "dyads"} and not isinstance(model, LinPL):
        assert model.fit(bundle(model, known)).score(bundle(model)) > 0.6
        return
    model.fit(X, pd.DataFrame(R[:, :-1], columns=NAMES[:-1]))
    with pytest.warns(IdentifiabilityWarning, match="never occur.*'e'"):
        utilities = model.decision_function(X, NAMES)
    middling = (utilities[:, :-1].min(axis=1) < utilities[:, -1]) & (
        utilities[:, -1] < utilities[:, :-1].max(axis=1)
    )
    assert middling.mean() > 0.9 or isinstance(model, Popularity)  # its prior is a count of 0
    assert isinstance(model, PLNet) or not utilities[:, -1].any()


@pytest.mark.parametrize(
    "model", [m for m in MODELS if hasattr(m, "partial_fit")], ids=repr, indirect=True
)
def test_partial_fit_keeps_what_was_learnt_when_the_scaling_moves(model, features):
    before = model.fit(features, R).predict_proba(features)
    model.set_params(learning_rate=1e-12).partial_fit(features[:20] * 2 + 9, R[:20])
    assert_allclose(model.predict_proba(features), before, atol=1e-8)


def test_bad_arguments(model, features):
    spoilt = features.copy()
    spoilt[3, 1] = np.nan
    with pytest.raises(ValueError, match=r"X: row \(?3.* is NaN"):
        model.fit(spoilt, R)
    with pytest.raises(ValueError, match=r"sample_weight: row 0 has weight -1\.0"):
        model.fit(features, R, sample_weight=-np.ones(N))
    with pytest.raises(ValueError, match="from_orderings"):
        model.fit(features[:2], [[0, 1], [2]])
    model.fit(features, R)
    with pytest.raises(ValueError, match="has 1 features, but"):
        model.predict(features[..., :1])
    with pytest.raises(ValueError, match="y has 3 columns"):
        model.score(features, R[:, :3])
    with pytest.raises(ValueError, match="k must be"):
        model.top_k(features, K + 1)


def test_predictions_from_several_threads(model):
    rankings = bundle(model)
    expected = model.fit(rankings).utilities(rankings)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(model.utilities, [rankings] * 16):
            assert_array_equal(result, expected)
