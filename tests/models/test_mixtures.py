import pickle
import warnings
from copy import copy, deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats.qmc import MultivariateNormalQMC
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import dyad
from dyad import BilinPL, IdentifiabilityWarning, LatentClassPL, MixedPL, Rankings
from dyad.metrics import scorer

FEATURES = ["price", "size"]
N, TASKS, K = 300, 8, 4
AGE = np.random.default_rng(1).standard_normal(N)


def survey(tastes, tasks=TASKS, seed=0):
    """Return a long table in which each person ranks some offers by their tastes."""
    rng, size = np.random.default_rng(seed), len(tastes) * tasks * K
    table = pd.DataFrame(rng.standard_normal((size, 2)), columns=FEATURES)
    table["task"], table["person"] = table.index // K, table.index // (K * tasks)
    table["age"] = np.resize(AGE, len(tastes))[table.person]
    table["appeal"] = (table[FEATURES] * tastes[table.person]).sum(axis=1) + rng.gumbel(size=size)
    return table


def read(table, **options):
    options = {"context": "person", "score": "appeal", "dyad_features": FEATURES, **options}
    return dyad.read(table, ranking="task", **options)


COVARIANCE = [[0.64, 0.48], [0.48, 1.0]]
TASTES = MultivariateNormalQMC([-1, 0.5], COVARIANCE, seed=2).random(512)[:N]
TABLE = survey(TASTES)
IS_SECOND = np.random.default_rng(3).logistic(size=N) < AGE - 0.7
CLASS_TASTES = np.array([[-2, 0.5], [-0.5, -1]])
CLASS_TABLE = survey(CLASS_TASTES[1 * IS_SECOND], 4)
BOTH = pytest.mark.parametrize("kind", ["mixed", "classes"])


@cache
def fitted(kind):
    if kind == "mixed":
        data = read(TABLE)
        return MixedPL(correlated=True, n_draws=300, random_state=0).fit(data), data
    data = read(CLASS_TABLE, context_features=["age"])
    return LatentClassPL(n_init=3, random_state=0).fit(data), data


def assert_recovered(model, truth):
    table = model.summary().loc[list(truth)]
    assert np.all(np.abs(table.coef - pd.Series(truth)) < 3 * table.std_err)
    assert np.all(table.std_err < 0.2)


def test_correlated_tastes_are_recovered():
    model, _ = fitted("mixed")
    truth = {"price": -1, "size": 0.5, "sd.price": 0.8, "sd.size": 1, "cor.price:size": 0.6}
    assert_recovered(model, truth)
    assert model.correlation_.iloc[0, 1] == model.summary().coef["cor.price:size"]
    errors = (model.tastes_ - TASTES) / model.tastes_std_
    assert_allclose(errors.std(), 1, atol=0.15)
    assert_allclose(model.summary(robust=True).std_err, model.summary().std_err, rtol=0.2)
    assert_allclose(np.diag(model.covariance()), model.summary().std_err ** 2)


def test_likelihood_and_posteriors_equal_quadrature():
    model, data = fitted("mixed")
    nodes = np.linspace(-5, 5, 61)
    z = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    root = np.linalg.cholesky(model.correlation_ * np.outer(model.std_, model.std_))
    tastes, prior = model.coef_.to_numpy() + z @ root.T, softmax(-(z**2).sum(axis=1) / 2)
    first = data[: 10 * TASKS]
    worths = np.exp(first.dyad_features.reshape(10, TASKS, K, 2) @ tastes.T)
    joint = prior * np.prod(worths / worths[:, :, ::-1].cumsum(axis=2)[:, :, ::-1], axis=(1, 2))
    assert model.log_likelihood(first) == pytest.approx(np.log(joint.sum(axis=1)).sum(), abs=0.3)
    posterior = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(model.tastes_[:10], posterior @ tastes, atol=0.01)
    chances = (worths / worths.sum(axis=2, keepdims=True)).reshape(-1, K, len(z))
    cells = np.arange(len(first))[:, None], first.item_index.reshape(-1, K)
    expected = np.einsum("nks,ns->nk", chances, posterior.repeat(TASKS, axis=0))
    assert_allclose(model.predict_proba(first)[cells], expected, atol=0.01)
    shares = np.bincount(first.item_index, (chances @ prior).ravel()) / len(first)
    assert_allclose(model.shares(first).share, shares, atol=0.002)


def test_a_log_normal_taste_moves_with_a_persons_features():
    rng = np.random.default_rng(0)
    tastes = np.c_[-np.exp(0.4 * AGE + 0.5 * rng.standard_normal(N)), 1 - 0.5 * AGE]
    data = read(survey(tastes), context_features=["age"])
    options = {"formula": "(price + size) * age", "n_draws": 100, "random_state": 0}
    model = MixedPL(random={"price": "lognormal"}, **options).fit(data)
    assert_recovered(model, {"price": 0, "price:age": 0.4, "sd.price": 0.5, "size:age": -0.5})
    assert np.all(model.tastes_.price < 0)
    table, coef = model.willingness_to_pay("price"), model.coef_
    inverse = np.exp(model.std_.price**2 / 2 - coef["price"] - coef["price:age"] * AGE)
    expected = np.mean((coef["size"] + coef["size:age"] * AGE) * inverse)
    assert table.wtp["size"] == pytest.approx(expected, rel=0.01)
    assert table.q10["size"] < table["median"]["size"] < table.wtp["size"] < table.q90["size"]


def test_classes_and_their_membership_are_recovered():
    model, data = fitted("classes")
    truth = {"class1.price": -2, "class2.price": -0.5, "class2.size": -1}
    assert_recovered(
        model, truth | {"membership.class2.age": 1, "membership.class2.constant": -0.7}
    )
    assert np.mean((model.class_probabilities_.class2 > 0.5) == IS_SECOND) > 0.97
    chosen = clone(model).set_params(n_classes="bic").fit(data)
    assert (chosen.n_classes_, len(chosen.bics_)) == (2, 3)
    assert chosen.bic() == pytest.approx(model.bic()) == chosen.bics_[1]
    expected = model.class_shares_ @ -(model.coef_["size"] / model.coef_["price"])
    assert model.willingness_to_pay("price").wtp["size"] == pytest.approx(expected)


def alike(**options):
    return [
        MixedPL(random={}, tol=1e-6, **options),
        LatentClassPL(n_classes=1, membership=None, tol=1e-6, **options),
    ]


@pytest.mark.parametrize("ties", ["efron", "breslow", "best_worst"])
@pytest.mark.parametrize("formula", [None, "item + price + size:age"])
def test_people_who_are_alike_give_the_linear_model(ties, formula):
    rng = np.random.default_rng(0)
    table = TABLE[:3200].assign(item=TABLE.index[:3200] % K, appeal=TABLE.appeal.round())
    table["weight"] = rng.integers(1, 4, 800)[table.task]
    table = table[rng.random(len(table)) < 0.9]
    data = read(
        table, item="item", context_features=["age"], weight="weight", unranked="unobserved"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dyad.UnusedDataWarning)
        linear = BilinPL(alpha=0, ties=ties, formula=formula).fit(data)
        models = [model.fit(data) for model in alike(ties=ties, formula=formula)]
    for model in models:
        found = model.summary(weight_type="frequency").iloc[:, :2]
        assert_allclose(found, linear.summary().iloc[:, :2], atol=1e-5)
        assert model.log_likelihood_ == pytest.approx(linear.log_likelihood(data))
        assert_allclose(model.predict_proba(data), linear.predict_proba(data), atol=1e-5)
        assert_allclose(model.shares(weight_type="frequency"), linear.shares(), atol=1e-5)
        assert model.shares(weight_type="frequency").attrs == linear.shares().attrs
        clustered = linear.summary(cluster="context", weight_type="sampling").std_err
        assert_allclose(model.summary(weight_type="sampling").std_err, clustered, rtol=1e-3)
        households = pd.Series(np.arange(800) // (3 * TASKS))[data.names].to_numpy()
        found, expected = (m.summary(cluster=households).std_err for m in (model, linear))
        assert_allclose(found, expected, rtol=1e-3)


def test_deviations_of_zero_give_the_linear_likelihood():
    model, data = fitted("mixed")
    linear, model = BilinPL(alpha=0).fit(data), pickle.loads(pickle.dumps(model))
    model._theta = np.append(linear.dyad_coef_, np.zeros(3))
    assert model.log_likelihood(data) == pytest.approx(linear.log_likelihood(data))


def test_item_features_and_constants_can_be_random():
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"dose": [0.0, 1, 2, 4]}, list("abcd"))
    utilities = rng.normal(0.3, 0.6, (200, 1, 1)) * items.dose.to_numpy() + rng.normal(
        size=(200, 1, 4)
    )
    table = survey(np.zeros((200, 2)), 5).assign(item=list("abcd") * 1000)
    table["appeal"] += np.tile(utilities, (1, 5, 1)).ravel()
    data = read(table, item="item", items=items, dyad_features=None)
    model = MixedPL(
        random={"dose": "normal", "item": "normal"}, item_effects=True, n_draws=300, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", IdentifiabilityWarning)
        model.fit(data)
    assert list(model.std_.index) == ["dose", "item=a", "item=b", "item=c", "item=d"]
    assert_allclose(model.std_, [0.6, 1, 1, 1, 1], atol=0.35)
    new = pd.DataFrame({"dose": [0.0, 9]}, ["x", "y"])
    assert model.predict_proba(None, new)[0, 1] > 0.5


@BOTH
def test_a_known_person_is_predicted_better_than_a_new_one(kind):
    model, data = fitted(kind)
    tastes, options = (
        (TASTES, {})
        if kind == "mixed"
        else (CLASS_TASTES[1 * IS_SECOND], {"context_features": ["age"]})
    )
    later = survey(tastes, 2, seed=5)
    known, new = (read(later.assign(person=later.person + k), **options) for k in (0, 1000))
    loss = scorer("log_loss")
    assert loss(model, known) > loss(model, new) + 0.1
    assert loss(model, new) > loss(BilinPL(formula="price + size").fit(data), new)
    assert model.score(known) > model.score(new) + 0.05
    assert_allclose(model.fold_in(data).predict_proba(known), model.predict_proba(known))
    assert loss(model.fold_in(new), new) > loss(model, new) + 0.1
    if kind == "mixed":  # tasks that are numbered like the people are not those people
        nobody = dyad.read(later, ranking="task", score="appeal", dyad_features=FEATURES)
        assert_allclose(model.predict_proba(nobody), model.predict_proba(new))


@BOTH
def test_all_predictions_agree(kind):
    model, data = fitted(kind)
    some = data[:6]
    chances, distribution = model.predict_proba(some), model.distribution(some)
    utilities = model.decision_function(some)
    assert_allclose(distribution.top_k_probabilities(1), chances)
    assert_allclose(distribution.rank_marginals()[..., 0], chances)
    assert distribution.log_prob(some).mean() == pytest.approx(scorer("log_loss")(model, some))
    orderings = distribution.sample(4000, random_state=0)
    assert_allclose((orderings[..., :1] == np.arange(K)).mean(axis=0), chances, atol=0.03)
    before = (orderings.argsort()[..., :, None] < orderings.argsort()[..., None, :]).mean(axis=0)
    assert_allclose(before + np.eye(K) / 2, distribution.pairwise_probabilities(), atol=0.03)
    assert_array_equal(model.top_k(some, 1)[0][:, 0], utilities.argmax(axis=1))
    assert_allclose(model.utilities(some), utilities[np.arange(6).repeat(K), some.item_index])
    assert model.log_likelihood(data) == pytest.approx(model.log_likelihood_)


@BOTH
def test_a_change_of_shares_has_an_interval(kind):
    model, _ = fitted(kind)
    table = (TABLE if kind == "mixed" else CLASS_TABLE)[:400]
    dearer = table.assign(price=table.price + (table.index % K == 0))
    after, before = (read(t, context_features=["age"]) for t in (dearer, table))
    change = model.shares(after, baseline=before)
    assert change.change_low[0] < change.change[0] < change.change_high[0] < -0.05
    assert change.change.sum() == pytest.approx(0, abs=1e-9)


@BOTH
def test_saving_threads_and_the_order_of_rows_change_nothing(kind, tmp_path):
    model, data = fitted(kind)
    model.save(tmp_path / "model")
    for other in dyad.load(tmp_path / "model"), clone(model).set_params(n_jobs=1).fit(data):
        assert_array_equal(other.predict_proba(data[:20]), model.predict_proba(data[:20]))
        pd.testing.assert_frame_equal(other.summary(robust=True), model.summary(robust=True))
        pd.testing.assert_frame_equal(other.tastes_, model.tastes_)
        assert other.log_likelihood(data) == model.log_likelihood(data)
    by_turn = data[np.argsort(np.arange(len(data)) % (len(data) // N), kind="stable")]
    assert model.log_likelihood(by_turn) == pytest.approx(model.log_likelihood(data))


def test_a_persons_weight_counts_like_copies():
    table = CLASS_TABLE.assign(weight=1 + CLASS_TABLE.person % 2)
    twins = table[table.weight == 2].assign(
        person=lambda t: t.person + N, task=lambda t: t.task + 9999
    )
    model = LatentClassPL(n_init=2, tol=1e-5, random_state=0)
    found = model.fit(read(table, weight="weight")).summary(robust=True)
    assert_allclose(
        found, model.fit(read(pd.concat([table, twins]))).summary(robust=True), 1e-3, 1e-4
    )


@BOTH
def test_the_scale_of_sampling_weights_changes_nothing(kind):
    model, data = fitted(kind)
    weighted = clone(model).fit(data, sample_weight=np.full(len(data), 0.37))
    with pytest.raises(ValueError, match="no whole numbers; pass weight_type="):
        weighted.summary()
    table = weighted.summary(weight_type="sampling")
    assert "sampling weights" in table.attrs["errors"]
    assert_allclose(table.iloc[:, :2], model.summary(robust=True).iloc[:, :2], atol=2e-3)
    assert "std_err" in weighted._repr_html_()


def test_doubtful_fits_warn():
    same = read(survey(np.tile([-1, 0.5], (N, 1)), 3))
    with pytest.warns(
        IdentifiabilityWarning, match="deviation of .*'price'.* cannot be told from zero"
    ):
        MixedPL(n_draws=100, random_state=0).fit(same)
    with pytest.warns(UserWarning, match="n_draws=6 is too few"):
        MixedPL(n_draws=6, random_state=0).fit(read(TABLE))
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        MixedPL(n_draws=100, max_iter=1, random_state=0).fit(read(TABLE))
    one_odd = read(survey(np.vstack([np.tile([-1, 0.5], (60, 1)), [2, -2]])))
    with pytest.warns(IdentifiabilityWarning, match="'class2' is all but empty"):
        LatentClassPL(random_state=0).fit(one_odd)
    with pytest.warns(UserWarning, match="has no mean, and wtp is its median"):
        table = fitted("mixed")[0].willingness_to_pay("price")
    assert table.attrs["statistic"] == "median"
    assert 0.02 < table.std_err["size"] < 0.2
    with pytest.warns(dyad.UnusedDataWarning, match="'age'; name them in membership"):
        LatentClassPL(membership=[], n_init=1, random_state=0).fit(fitted("classes")[1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MixedPL(random={"cost": "normal"}), "random names 'cost', but .* 'price', 'size'"),
        (MixedPL(random={"price": "uniform"}), r"random\['price'\] must be 'normal'"),
        (MixedPL(ties="half"), "cannot use ties='half'"),
        (LatentClassPL(ties="davidson"), "cannot use ties='davidson'"),
        (LatentClassPL(membership=["age"]), "membership needs context features"),
        (LatentClassPL(n_classes=301), "more than the 300 people"),
        (dyad.EnsemblePL(estimators=[MixedPL()]), "cannot be a member"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(read(TABLE))
    assert not model.__sklearn_is_fitted__()


def test_a_person_has_one_set_of_features():
    X = pd.DataFrame({"age": np.arange(40.0)}, pd.Index(np.arange(40) // 2, name="person"))
    with pytest.raises(ValueError, match="rankings of 0 have different context features"):
        LatentClassPL().fit(X, np.random.default_rng(0).random((40, 3)).argsort() + 1)
    varying = Rankings.from_dyads([[(0, 0), (1, 1)], [(1, 1), (0, 0)]], contexts=[[0.0], [1]])
    with pytest.raises(ValueError, match="varies within a ranking"):
        MixedPL().fit(varying)


def test_electricity_agrees_with_xlogit_and_scipy(shared):
    names = ["pf", "cl", "loc", "wk", "tod", "seas"]
    layout = {"ranking": "chid", "context": "id", "chosen": "choice", "dyad_features": names}
    data = dyad.read(shared.folder / "choice/electricity.csv.gz", **layout)
    model, reference = (
        MixedPL(random_state=0).fit(data),
        shared.reference("electricity_mixed", "choice"),
    )
    assert model.log_likelihood_ == pytest.approx(-3886, abs=6)
    gaps = model.summary().coef - pd.Series(reference["estimates"])
    assert np.all(gaps.abs() < 3 * pd.Series(reference["std_err"])[gaps.index])
    model, reference = (
        LatentClassPL(random_state=0).fit(data),
        shared.reference("electricity_latent_class", "choice"),
    )
    assert model.log_likelihood_ > -4526.83
    assert_allclose(
        model.coef_,
        pd.DataFrame(reference["estimates"]).loc[names, ["class1", "class2"]].T,
        atol=0.005,
    )


def test_swissmetro_agrees_with_biogeme(shared):
    path = shared.folder / "choice/swissmetro_long.csv.gz"
    layout = {"ranking": "obs", "item": "alt", "chosen": "chosen", "available": "av"}
    layout["dyad_features"] = ["time", "cost"]
    model = MixedPL(random={"time": "normal"}, reference="SM", n_draws=300, random_state=0)
    assert model.fit(dyad.read(path, **layout)).log_likelihood_ == pytest.approx(-5215.7, abs=3)
    model.set_params(random={"time": "normal", "item": "normal"}, n_draws=1000)
    with pytest.warns(IdentifiabilityWarning, match="deviation of 'SM'"):
        model.fit(dyad.read(path, context="ID", **layout))
    assert model.log_likelihood_ > -3574.9 - 10


@pytest.mark.parametrize(
    "model",
    [
        MixedPL(formula="price * age + size", n_draws=50, random_state=0),
        LatentClassPL(n_init=2, random_state=0),
    ],
)
def test_a_feature_far_from_zero_keeps_its_errors(model):
    table = CLASS_TABLE[:2400]
    near, far = (
        clone(model).fit(read(table.assign(age=table.age + shift), context_features=["age"]))
        for shift in (0, 2000)
    )
    assert far.log_likelihood_ == pytest.approx(near.log_likelihood_, abs=1e-3)
    slope = near.summary().filter(like="age", axis=0)
    assert_allclose(far.summary().loc[slope.index].iloc[:, :2], slope.iloc[:, :2], rtol=0.01)


@pytest.mark.parametrize("formula", ["item", "item + item:age"])
def test_a_frame_gives_the_membership_features_that_the_formula_lacks(formula):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sex": rng.choice(["f", "m"], N), "age": AGE, "note": "x"})
    signs = np.where(rng.random(N) < np.where(X.sex == "f", 0.9, 0.3), 1, -1)
    y = pd.DataFrame(signs[:, None] * np.arange(5) + rng.gumbel(size=(N, 5))).rank(axis=1)
    X.index = y.index = [f"p{k}" for k in range(N)]
    model = LatentClassPL(formula=formula, membership=["sex"], n_init=2, random_state=0).fit(X, y)
    slope = model.summary().loc["membership.class2.sex=m"]
    assert abs(slope.coef - 3.04) < 3 * slope.std_err
    assert model.log_likelihood(X[::-1], y) == pytest.approx(model.log_likelihood_)
    assert -N * scorer("log_loss")(model, X, y[::-1]) == pytest.approx(-model.log_likelihood_)
    assert_allclose(model.shares().share, model.predict_proba(X).mean(axis=0))
    with pytest.raises(ValueError, match="'gender', which X lacks"):
        model.set_params(membership=["gender"]).fit(X, y)


def test_people_under_another_columns_name_are_not_silently_new():
    other = read(TABLE[:8].rename(columns={"person": "id"}), context="id")
    with pytest.warns(UserWarning, match="knows people by 'person'"):
        fitted("mixed")[0].predict_proba(other)


def test_sandwich_errors_of_two_people_warn():
    model = LatentClassPL(n_classes=1).fit(read(TABLE[: 2 * K * TASKS]))
    with pytest.warns(IdentifiabilityWarning, match="far more people"):
        model.summary(robust=True)


def test_draws_are_reported_once_and_without_a_rule_that_is_refused():
    table = TABLE[:1600].assign(appeal=TABLE.appeal.where(TABLE.task > 2, 0))
    with pytest.warns(dyad.UnusedDataWarning, match="tie all their items") as caught:
        MixedPL(n_draws=50, random_state=0).fit(read(table))
    assert ["half" in str(warning.message) for warning in caught] == [False]


def test_an_interrupted_fit_leaves_the_model_as_it_was(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model, data = fitted("classes")
    before = model.predict_proba(data[:5])
    monkeypatch.setattr(LatentClassPL, "_search", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(read(TABLE))
    assert_array_equal(model.predict_proba(data[:5]), before)


def test_a_tie_rule_that_is_set_after_the_fit_is_checked(tmp_path):
    model, data = fitted("mixed")
    model = copy(model).set_params(ties="half")
    assert model.summary().attrs["ties"] == "efron"
    for call, argument in (model.log_likelihood, data), (model.save, tmp_path / "model"):
        with pytest.raises(ValueError, match="MixedPL cannot use ties='half'"):
            call(argument)


def test_willingness_to_pay_for_contexts_and_for_levels():
    table = CLASS_TABLE.assign(town=np.where(CLASS_TABLE.person % 3, "Ulm", "Bonn"))
    data = read(table, context_features=["age", "town"])
    model = LatentClassPL(n_init=2, random_state=0).fit(data)
    people = table.groupby("person")[["age", "town"]].first()
    each = model.willingness_to_pay("price", people).wtp.xs("size", level="attribute")
    coef, ratios = model.summary().coef, -model.coef_["size"] / model.coef_["price"]
    odds = coef.filter(like="membership").to_numpy() @ [np.ones(N), AGE, people.town == "Ulm"]
    assert_allclose(each, softmax(np.c_[0 * odds, odds], axis=1) @ ratios)
    assert model.willingness_to_pay("price").wtp["size"] == pytest.approx(each.mean())
    # A person with many rankings counts once.
    uneven = read(table[(table.age > 0) | (table.task % 4 == 0)], context_features=["age", "town"])
    loaded = pickle.loads(pickle.dumps(model))
    for found in (
        model.willingness_to_pay("price", by="town"),
        loaded.willingness_to_pay("price", uneven, by="town"),
        loaded.willingness_to_pay("price", by="town", rankings=data),
    ):
        assert_allclose(found.wtp, each.groupby(people.town).mean())
        assert found.index.tolist() == [("Bonn", "size"), ("Ulm", "size")]
    with pytest.raises(ValueError, match="needs the training data"):
        loaded.willingness_to_pay("price", by="town")


@BOTH
def test_clusters_hold_whole_people_of_the_training_data(kind):
    model, data = fitted(kind)
    loaded, robust = pickle.loads(pickle.dumps(model)), model.summary(robust=True).std_err
    assert_allclose(deepcopy(model).summary(cluster="context").std_err, robust, rtol=0.01)
    assert_allclose(loaded.summary(data, cluster="context").std_err, robust, rtol=0.01)
    assert loaded.aic(data) == model.aic()
    assert_allclose(loaded.shares(rankings=data), model.shares())
    with pytest.raises(ValueError, match="need the training data"):
        loaded.summary(cluster="context")
    with pytest.raises(ValueError, match="not the data that the model was fitted on"):
        model.summary(data[:40])
    with pytest.raises(ValueError, match="rankings of 0 lie in several clusters"):
        model.summary(cluster=np.arange(len(data)) % 2)
