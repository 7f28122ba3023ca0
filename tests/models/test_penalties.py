"""alpha="auto", item effects, and the intervals under an estimated penalty."""

import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize

import dyad
from dyad import BilinPL, JointPL, LinPL, PlackettLuce, Rankings, pl_loss
from dyad.model_selection import train_test_split

STRENGTHS = {"interactions": 3.0, "main_effects": 0.2, "dyad_features": 9.0, "item_effects": 0.7}


def loss(model, rankings):
    return -model.log_likelihood(rankings) / len(rankings)


def sampled(utilities, rng, **tables):
    return Rankings.from_scores(utilities + rng.gumbel(size=utilities.shape), **tables)


@pytest.mark.parametrize("solver", ["lbfgs", "mm", "sgd"])
@pytest.mark.parametrize("contexts", ["own", "shared", "varying"])
@pytest.mark.parametrize("thin", [False, True])
def test_each_block_gets_its_penalty(solver, contexts, thin):
    rng = np.random.default_rng(0)
    data = plain.random_rankings(rng, 80, lengths=4, r=2, c=3, d=2, contexts=contexts)
    Z = np.hstack([plain.design_matrix(data), np.eye(data.n_items)[data.item_index]])
    strengths = np.repeat(list(STRENGTHS.values()), [6, 3, 2, data.n_items])

    def objective(w):
        nll, gradient = pl_loss(Z @ w, data)
        return nll + strengths @ w**2 / 2, Z.T @ gradient + strengths * w

    best = minimize(objective, np.zeros(Z.shape[1]), jac=True, tol=1e-10).x
    if thin:
        tables = {name: sparse.csr_array(getattr(data, name)) for name in ("contexts", "items")}
        indices = data.offsets, data.item_index, data.context_index
        data = Rankings.from_csr(*indices, dyad_features=data.dyad_features, **tables)
    options = {"scale": False, "item_effects": True, "solver": solver, "random_state": 0}
    model = BilinPL(alpha=STRENGTHS, **options).fit(data)
    found = [model.coef_.ravel(), model.intercept_, model.dyad_coef_, model.item_effects_]
    assert_allclose(np.concatenate(found), best, atol=0.08 if solver == "sgd" else 1e-5)
    assert_allclose(model.utilities(data), Z @ np.concatenate(found), atol=1e-10)
    assert (model.alphas_, model.alpha_) == (STRENGTHS, 3.0)


def test_a_number_is_every_blocks_penalty():
    data = dyad.datasets.make_dyad_ranking(50, coef_std=0.5, random_state=0)
    assert BilinPL(alpha=2).fit(data).alphas_ == {"interactions": 2, "main_effects": 2}
    assert list(PlackettLuce().fit(data).alphas_) == ["main_effects"]
    with pytest.raises(ValueError, match="needs a strength for main_effects"):
        BilinPL(alpha={"interactions": 1}).fit(data)
    with pytest.raises(ValueError, match="alpha has 'main': 1"):
        BilinPL(alpha={"main": 1}).fit(data)


def test_useless_features_leave_the_items_strengths_alone():
    rng, utilities = np.random.default_rng(0), np.linspace(-1.5, 1.5, 10)
    shown = np.argsort(rng.random((3000, 10)))[:, :2]
    order = np.argsort(-utilities[shown] - rng.gumbel(size=shown.shape))
    votes = np.take_along_axis(shown, order, axis=1)
    data = Rankings.from_orderings(votes, contexts=rng.standard_normal((3000, 100)))
    ours, simple = BilinPL().fit(data[:2000]), PlackettLuce().fit(data[:2000])
    assert_allclose(ours.intercept_, simple.coef_, atol=0.05)
    assert loss(ours, data[2000:]) < 1.005 * loss(simple, data[2000:])


@pytest.mark.parametrize("votes_each", [1, 30])
def test_contexts_that_differ_for_no_known_reason_are_not_learnt_by_heart(votes_each):
    # Each context has tastes that its features do not explain; its choices all share them.
    rng, n, n_items = np.random.default_rng(0), 80, 60 if votes_each == 1 else 4
    X, Y = rng.standard_normal((n, 25)), rng.standard_normal((n_items, 3))
    utilities = (1.5 * rng.standard_normal((n, 3)) + [1, 0, 0]) @ Y.T
    data = sampled(
        np.repeat(utilities, votes_each, 0), rng, contexts=np.repeat(X, votes_each, 0), items=Y
    )
    train, test = data[: len(data) // 2], data[len(data) // 2 :]
    simple = loss(PlackettLuce().fit(train), test)
    assert loss(BilinPL(alpha=1).fit(train), test) > 1.2 * simple
    assert loss(BilinPL().fit(train), test) < 1.01 * simple


def test_ids_as_features_are_still_learnt():
    rng = np.random.default_rng(0)
    utilities = 2 * rng.standard_normal((60, 2)) @ rng.standard_normal((2, 20))
    items = np.linalg.svd(utilities)[2][:2].T
    data = sampled(utilities, rng, contexts=sparse.eye(60, format="csr"), items=items)
    assert BilinPL().fit(data).score(sampled(utilities, rng, contexts=np.eye(60))) > 0.55


def test_rare_levels_help():
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, 101)
    X, level = rng.standard_normal((2000, 3)), rng.choice(100, 2000, p=chances / chances.sum())
    utilities = X @ rng.standard_normal((3, 5)) + 0.5 * rng.standard_normal((100, 5))[level]
    ranks = sampled(utilities, rng).to_ranks()
    losses = []
    for table in X, np.hstack([X, np.eye(100)[level]]):
        data = Rankings.from_ranks(ranks, contexts=table)
        losses.append(loss(LinPL().fit(data[:1000]), data[1000:]))
    assert losses[1] < losses[0] - 0.03


@pytest.mark.filterwarnings("ignore:.*stray values")
@pytest.mark.parametrize("side", ["contexts", "dyad_features"])
@pytest.mark.parametrize("value", [30, 999999])
def test_a_stray_value_costs_at_most_its_own_column(side, value):
    rng = np.random.default_rng(0)
    shape, W = ((600, 3), (3, 6)) if side == "contexts" else ((600, 6, 3), (3,))
    features = rng.standard_normal(shape)
    scores = features @ rng.standard_normal(W) + rng.gumbel(size=(600, 6))

    def held_out_loss(table):
        data = Rankings.from_scores(scores, **{side: table})
        return loss(LinPL().fit(data[:200]), data[200:])

    without = held_out_loss(features[..., 1:])
    features.reshape(-1, 3)[3, 0] = value
    assert held_out_loss(features) < 1.01 * without


def test_large_weights_do_not_make_noise_count():
    rng = np.random.default_rng(0)
    data = sampled(np.tile(np.linspace(-1, 1, 10), (400, 1)), rng, contexts=rng.random((400, 20)))
    model = LinPL().fit(data[:40], sample_weight=np.full(40, 1e5))
    assert loss(model, data[40:]) < 1.01 * loss(PlackettLuce().fit(data[:40]), data[40:])


def test_a_stray_value_is_named():
    data = dyad.datasets.make_dyad_ranking(300, coef_std=0.5, random_state=0)
    X = data.contexts.copy()
    X[7, 1] = 999999
    with pytest.warns(UserWarning, match="column 1 has stray values: row 7 holds 999999"):
        BilinPL().fit(X, data)


@pytest.mark.filterwarnings("ignore:.*stray values")
@pytest.mark.parametrize("informs", [False, True])
def test_a_heavy_tail_is_kept_only_if_it_informs(informs):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 2))
    tails = rng.lognormal(0, 1 if informs else 4, (3000, 1 if informs else 12))
    W, slopes = rng.standard_normal((2, 8)), rng.standard_normal(8) / 2
    ranks = sampled(X @ W + informs * tails[:, :1] * slopes, rng).to_ranks()
    losses = []
    for table in X, np.hstack([X, tails]):
        data = Rankings.from_ranks(ranks, contexts=table)
        losses.append(loss(LinPL().fit(data[:150]), data[150:]))
    assert losses[1] < losses[0] * (0.95 if informs else 1.02)


@pytest.mark.parametrize("kind", [BilinPL, PlackettLuce])
def test_tiny_weights_are_as_good_as_ones(kind):
    data = dyad.datasets.make_dyad_ranking(200, 6, coef_std=0.5, random_state=0)
    tiny = kind().fit(data, sample_weight=np.full(200, 1e-6))
    assert loss(tiny, data) == pytest.approx(loss(kind().fit(data), data), rel=0.01)
    with pytest.warns(UserWarning, match="weights of 200 rankings sum to 0.0002"):
        kind(alpha=1).fit(data, sample_weight=np.full(200, 1e-6))


def test_much_noiseless_data_make_a_model_sure():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((22_000, 3))
    data = Rankings.from_scores(X @ rng.standard_normal((3, 4)), contexts=X)
    train, test = data[:20_000], data[20_000:]
    assert loss(LinPL().fit(train), test) < 0.6 * loss(LinPL(alpha=0.01).fit(train), test)


@settings(max_examples=8)
@given(plain.seeds, st.sampled_from([0, 3]))
def test_the_choice_ignores_order_shards_and_units(seed, r):
    rng = np.random.default_rng(seed)
    X, Y = rng.standard_normal((60, 3)), rng.standard_normal((6, 2))
    scores = X[:, :2] @ Y.T + rng.standard_normal(6) + rng.gumbel(size=(60, 6))

    def build(contexts):
        return Rankings.from_scores(scores, contexts=contexts if r else None, items=Y)

    data = build(X)
    model = BilinPL(item_effects=True)
    expected = model.fit(data).predict_proba(data)
    for source in data[rng.permutation(60)], [data[:7], data[7:]]:
        assert_allclose(model.fit(source).predict_proba(data), expected, atol=2e-3)
    scaled = build(X * [1e3, 1, 1e-2] + 5)
    assert_allclose(model.fit(scaled).predict_proba(scaled), expected, atol=2e-3)


def test_large_data_are_validated_on_a_sample(monkeypatch):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((900, 60)), rng.standard_normal((40, 3))
    data = sampled(1.5 * rng.standard_normal((900, 3)) @ Y.T, rng, contexts=X, items=Y)
    monkeypatch.setattr("dyad.models.linear.automatic._MOST_RANKINGS", 150)
    model = BilinPL().fit([data[:200], data[200:450]])
    assert loss(model, data[450:]) < 1.01 * loss(PlackettLuce().fit(data[:450]), data[450:])


@pytest.fixture(scope="module")
def doses():
    """The items' strengths rise and fall with their one feature."""
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"dose": [1.0, 2, 3, 4, 5]}, index=list("abcde"))
    X = rng.standard_normal((300, 2))
    utilities = [0, 4, 8, 4.5, 0.5] + X[:, :1] * items["dose"].to_numpy() / 2
    scores = pd.DataFrame(utilities + rng.gumbel(size=(300, 5)), columns=items.index)
    data = Rankings.from_scores(scores, contexts=X, items=items)
    return data, items, BilinPL(item_effects=True).fit(data)


def test_item_effects_keep_what_features_cannot_say(doses):
    data, _, model = doses
    train, test = train_test_split(data, random_state=0)
    assert BilinPL().fit(train).score(test) < 0.5
    assert BilinPL(item_effects=True).fit(train).score(test) > LinPL().fit(train).score(test) - 0.01
    assert abs(model.item_effects_.sum()) < 1e-9
    assert not BilinPL().fit(data).item_effects_.any()


def test_an_effect_follows_the_name_or_else_the_features(doses):
    data, items, model = doses
    X, effects = data.contexts[:4], model.item_effects_

    def extra(given):
        plain_part = (X @ model.coef_ + model.intercept_) @ np.asarray(given).T
        return (model.decision_function(X, given) - plain_part)[0]

    changed = pd.DataFrame({"dose": [9.0, 3.0]}, index=["b", "new"])
    assert_allclose(extra(changed), [effects[1], 0], atol=1e-12)
    assert_allclose(extra([[3.0], [2.5]]), [effects[2], 0], atol=1e-12)
    assert_allclose(extra(items.to_numpy()), effects, atol=1e-12)
    assert_allclose(model.decision_function(X, ["e", "a"]), model.decision_function(X)[:, [4, 0]])


@pytest.mark.parametrize("first", [0, 1])
def test_numbers_are_ids_unless_they_count_a_files_rows(doses, first):
    items = doses[1].set_axis(pd.RangeIndex(first, first + 5, name="item"))
    ranks = pd.DataFrame(doses[0].to_ranks(), columns=items.index)
    model = BilinPL(item_effects=True).fit(Rankings.from_ranks(ranks, items=items))
    utilities = model.decision_function(None)[0]
    assert_allclose(model.decision_function(None, items + 1e-6)[0], utilities, atol=1e-4)
    by_line = items[::-1].set_axis(pd.RangeIndex(2, 7, name="line"))
    assert_allclose(model.decision_function(None, by_line)[0], utilities[::-1])


def test_unnamed_twins_get_a_warning():
    data = Rankings.from_orderings([[0, 1, 2]] * 5 + [[1, 2, 0]], items=[[1.0], [1], [2]])
    model = BilinPL(item_effects=True).fit(data)
    with pytest.warns(dyad.IdentifiabilityWarning, match="several training items share"):
        found = model.decision_function(None, [[2.0], [3], [1]])[0]
    assert_allclose(found, model.intercept_ * [2, 3, 1])
    assert_allclose(model.decision_function(None, [[1.0], [1], [2]]), model.decision_function(None))


@pytest.mark.parametrize(("r", "c", "n_items"), [(1, 4, 9), (6, 2, 9), (3, 2, 2500), (2, 0, 5)])
def test_vectors_and_top_k_carry_the_effects(r, c, n_items, tmp_path):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((200, r)), rng.standard_normal((n_items, c)) if c else None
    lists = [rng.permutation(n_items)[:3] for _ in range(200)]
    data = Rankings.from_orderings(lists, n_items, contexts=X, items=Y)
    BilinPL(alpha=1, item_effects=True).fit(data).save(tmp_path / "model")
    model = dyad.load(tmp_path / "model")
    utilities = model.decision_function(X)
    assert model.item_effects_.any()
    assert_allclose(model.query_vectors(X) @ model.item_vectors().T, utilities, atol=1e-10)
    assert_array_equal(model.top_k(X, 2)[0], np.argsort(-utilities, kind="stable")[:, :2])


def test_a_labels_main_effect_is_its_item_effect(doses):
    data = doses[0]
    plain_model, model = LinPL().fit(data), LinPL(item_effects=True).fit(data)
    assert_allclose(model.item_effects_, plain_model.intercept_)
    assert_allclose(model.decision_function(data), plain_model.decision_function(data))
    assert_allclose(model.summary(), plain_model.summary())


def test_joint_features_get_a_constant_for_each_alternative():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((300, 3, 2))
    data = sampled(Z[..., 0] + [1, 0, -1], rng, dyad_features=Z)
    ours = JointPL(alpha=0, item_effects=True).fit(data).summary()
    labels = LinPL(alpha=0).fit(data).summary()
    assert list(ours.index) == ["z0", "z1", "item=1", "item=2"]
    assert_allclose(ours, labels.loc[["z0", "z1", "1", "2"]], atol=1e-5)


def test_the_summary_shows_penalised_effects_as_they_are(doses):
    data, items, model = doses
    table = model.summary()
    assert_allclose(
        table.loc[[f"item={name}" for name in items.index], "coef"], model.item_effects_
    )
    assert table.loc["dose", "coef"] == pytest.approx(model.intercept_[0])
    assert table.attrs["references"] == table.attrs["not_identified"] == []
    assert_allclose(model.shares()["share"], model.predict_proba(data).mean(axis=0))
    gaps = model.summary(reference="c")["coef"].filter(like="item=")
    assert_allclose(gaps, np.delete(model.item_effects_ - model.item_effects_[2], 2))


def test_partial_fit_keeps_the_effects_of_absent_items(doses):
    data, items, _ = doses
    model = BilinPL(item_effects=True, random_state=0).fit(data)
    before, alphas = model.item_effects_.copy(), model.alphas_
    table = pd.DataFrame({"dose": [5.0, 7.0, 1.0]}, index=["e", "new", "a"])
    batch = Rankings.from_orderings([["a", "new", "e"]] * 9, contexts=np.ones((9, 2)), items=table)
    with pytest.warns(UserWarning, match="1 items of this batch are new"):
        model.partial_fit(batch)
    assert_array_equal(model.item_effects_[1:4], before[1:4])
    assert model.item_effects_[0] > before[0]
    assert model.item_effects_[4] < before[4]
    assert (model.alphas_, list(model.item_names_)) == (alphas, list(items.index))


def test_items_without_ids_get_a_warning_and_no_effects():
    frame = pd.DataFrame({"q": [0, 0, 1, 1], "rank": [1, 2, 1, 2], "z": [1.0, 0, 0.2, 0.5]})
    data = Rankings.from_frame(frame, ranking="q", rank="rank", dyad_features="z")
    with pytest.warns(UserWarning, match="no item effects"):
        assert not JointPL(item_effects=True).fit(data).item_effects_.any()


@pytest.mark.filterwarnings("ignore::dyad.IdentifiabilityWarning")
@pytest.mark.parametrize("spread", [0.7, 1.5])
def test_default_intervals_cover_on_thirty_votes(spread):
    rng, hits, widths = np.random.default_rng(1), [], []
    for _ in range(150):
        utilities, first = spread * rng.standard_normal(6), np.arange(30) % 6
        second = (first + rng.integers(1, 6, 30)) % 6
        won = rng.logistic(size=30) < utilities[first] - utilities[second]
        votes = Rankings.from_pairs(np.where(won, first, second), np.where(won, second, first))
        table, truth = PlackettLuce().fit(votes).summary(), utilities[1:] - utilities[0]
        hits.extend((table["low"] <= truth) & (truth <= table["high"]))
        widths.extend(table["high"] - table["low"])
    assert np.mean(hits) >= 0.92
    assert np.median(widths) < 3.5 + 1.5 * spread
