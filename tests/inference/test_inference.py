"""Standard errors, tests and shares, against R and against simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dyad
from dyad import BilinPL, JointPL, LinPL, PlackettLuce, Rankings
from dyad.inference import likelihood_ratio_test


def assert_errors(table, expected):
    names = [name.removeprefix("(Intercept):").removeprefix("bias:") for name in expected["se"]]
    assert sorted(table.index) == sorted(names)
    assert_allclose(table["std_err"][names], list(expected["se"].values()), rtol=1e-4)
    assert_allclose(table["coef"][names], list(expected["coef"].values()), atol=1e-4)


def game(shared, person=(), **options):
    return dyad.read(
        shared.folder / "reference/game.csv",
        ranking="person",
        item="platform",
        context_features=person,
        dyad_features="own",
        **{"rank": "rank", **options},
    )


def test_nascar(shared):
    races, expected = shared.csv("reference/nascar_races.csv"), shared.reference("nascar")
    rankings = Rankings.from_frame(
        races[races.driver <= 83], ranking="race", item="driver", rank="position"
    )
    table = PlackettLuce(alpha=0).fit(rankings).summary()
    assert_allclose(table["std_err"], expected["se"][1:], rtol=1e-4)
    assert table.attrs["df"] == 82


def test_salad(shared):
    expected, frame = shared.reference("salad"), shared.csv("reference/salad.csv")
    rankings = dyad.read(frame, ranking="judge", item="salad", item_features=["acetic", "gluconic"])
    assert_errors(BilinPL(alpha=0).fit(rankings).summary(), expected["covariates"])
    assert_errors(PlackettLuce(alpha=0).fit(rankings).summary(), expected["item_worths"])


@pytest.mark.parametrize(
    ("file", "name", "person", "options"),
    [
        ("game", "own", [], {}),
        ("game", "own_hours_age", ["hours", "age"], {}),
        ("game_topk", "top3", ["hours"], {"blank": [4, 5, 6], "unranked": "below"}),
        ("game_ties", "efron_last_group_censored", [], {"rank": "tier"}),
        ("game_weighted", "weight_int", ["hours"], {"weight": "weight_int"}),
        ("game_weighted", "weight_real", ["hours"], {"weight": "weight_real"}),
    ],
)
def test_game(shared, file, name, person, options):
    model = LinPL(alpha=0).fit(game(shared, person, **options))
    table = model.summary(reference="PC", weight_type="frequency")
    assert_errors(table, shared.reference(file)["models"][name])


def test_ga_tsp_names_what_cannot_be_identified(shared, ga_tsp):
    model = BilinPL(alpha=0).fit(ga_tsp.split(10, 60, 1)[0])
    with pytest.warns(dyad.IdentifiabilityWarning, match="'x1:y5' follows from 'x1:y3', 'x1:y4'"):
        table = model.summary()
    assert table.attrs["not_identified"] == ["x1:y5", "x2:y5", "x3:y5", "x4:y5", "y5"]
    assert_errors(table.dropna(), shared.reference("ga_tsp_bilinear"))


# R's survival 3.8-12: coxph(Surv(rank, rank < 6) ~ platform + own + strata(person), cluster = ...)
# on game.csv, with PC as the reference. It leaves out the factor G / (G - 1) for G clusters.
TERMS = ["GameBoy", "GameCube", "PlayStation", "PSPortable", "Xbox", "own"]
BY_AGE = [0.21347415, 0.23515036, 0.29318685, 0.21124534, 0.20207997, 0.11329340]
BY_PERSON = [0.26131861, 0.29505662, 0.24604670, 0.25348673, 0.26692021, 0.18092270]
WEIGHTED = [0.29246500, 0.35047002, 0.29135307, 0.30855710, 0.29479344, 0.19497693]


def test_robust_errors_equal_coxph(shared):
    def errors(model, count, *rankings, **options):
        table = model.summary(*rankings, reference="PC", **options)
        return table["std_err"][TERMS] * np.sqrt((count - 1) / count)

    ages = shared.csv("reference/game.csv").groupby("person")["age"].first()
    model = LinPL(alpha=0).fit(rankings := game(shared))
    assert_allclose(errors(model, 11, rankings, cluster=ages[::-1]), BY_AGE, rtol=1e-5)
    assert_allclose(errors(model, 91, robust=True), BY_PERSON, rtol=1e-5)
    model.fit(game(shared, weight="weight_real"))
    assert_allclose(errors(model, 91, weight_type="sampling"), WEIGHTED, rtol=1e-5)
    with pytest.raises(ValueError, match="pass weight_type='sampling' if"):
        model.summary()


def test_likelihood_ratio_and_criteria(shared):
    expected = shared.reference("game")["models"]
    small, large = (LinPL(alpha=0).fit(game(shared, features)) for features in ([], ["hours"]))
    test = likelihood_ratio_test(small, large)
    gain = expected["own_hours"]["loglik"] - expected["own"]["loglik"]
    assert (test.statistic, test.df) == (pytest.approx(2 * gain), 5)
    assert test.p_value == pytest.approx(9.9e-6, rel=0.01)
    assert small.aic() == pytest.approx(12 - 2 * expected["own"]["loglik"])
    assert small.bic() == pytest.approx(6 * np.log(91) - 2 * expected["own"]["loglik"])
    with pytest.raises(ValueError, match="no special case"):
        likelihood_ratio_test(large, small)
    with pytest.raises(ValueError, match="alpha=0"):
        likelihood_ratio_test(small, LinPL(alpha=1).fit(game(shared, ["hours"])))


ITEMS = pd.DataFrame({"price": [1, 2, 3, 1.5, 2.5], "size": [0, 1, 1, 0.5, 0]}, list("abcde"))
TRUE = pd.Series({"age:price": 0.3, "age:size": -0.5, "price": -1.0, "size": 0.8})


def utilities(age, items):
    return (np.column_stack([age, np.ones(len(age))]) @ TRUE.to_numpy().reshape(2, 2)) @ items.T


def survey(rng, age):
    noisy = utilities(age, ITEMS.to_numpy()) + rng.gumbel(size=(len(age), 5))
    best = np.argsort(-noisy, axis=1)[:, :3]
    return Rankings.from_orderings(
        best, 5, "below", contexts=pd.DataFrame({"age": age}), items=ITEMS
    )


def test_intervals_cover_95_percent():
    rng, covered = np.random.default_rng(0), []
    age, offer = rng.standard_normal(150), pd.concat([ITEMS, ITEMS[:1].set_axis(["new"]) + 0.4])
    worths = np.exp(utilities(age, offer.to_numpy()))
    shares = (worths / worths.sum(axis=1, keepdims=True)).mean(axis=0)
    twice = np.repeat(np.arange(150), 2)
    for _ in range(200):
        model = BilinPL(alpha=0).fit(rankings := survey(rng, age))
        repeated = BilinPL(alpha=0).fit(rankings[twice])
        tables = [model.summary(), model.summary(robust=True)]
        tables += [repeated.summary(cluster=twice), repeated.summary(), model.shares(items=offer)]
        truths = zip(tables, [*[TRUE] * 4, shares], strict=True)
        covered.append([np.mean((t["low"] < truth) & (truth < t["high"])) for t, truth in truths])
    plain, robust, clustered, ignoring_clusters, share = np.mean(covered, axis=0)
    assert_allclose([plain, robust, clustered, share], 0.95, atol=0.02)
    assert ignoring_clusters < 0.88


def test_what_if_shares():
    model = BilinPL(alpha=0).fit(
        rankings := survey(np.random.default_rng(0), np.arange(-2, 2, 0.01))
    )
    before = model.shares()
    assert_allclose(before["share"], model.predict_proba(rankings).mean(axis=0))
    cheaper = ITEMS.assign(price=ITEMS["price"] - (ITEMS.index == "b"))
    after = model.shares(items=cheaper.drop("e"), baseline=ITEMS)
    assert_allclose(after["change"], after["share"] - before["share"])
    assert after.loc["b", "change_low"] > 0 == after.loc["e", "share"]


def test_a_penalty_narrows_the_errors_and_frequencies_count_as_repeats():
    rankings = survey(np.random.default_rng(0), np.linspace(-2, 2, 30))
    free, tight = (BilinPL(alpha=alpha).fit(rankings).summary() for alpha in (0, 30))
    assert (tight["std_err"] < free["std_err"]).all()
    assert 0 < tight.attrs["df"] < free.attrs["df"] == 4
    counts = np.arange(30) % 3
    weighted = BilinPL(alpha=0).fit(rankings, sample_weight=counts).summary(robust=True)
    repeated = BilinPL(alpha=0).fit(rankings[np.repeat(np.arange(30), counts)]).summary(robust=True)
    assert_allclose(weighted, repeated, rtol=1e-5)


def test_a_saved_model_reports_the_same_and_knows_its_data(tmp_path):
    rankings = survey(np.random.default_rng(0), np.linspace(-2, 2, 30))
    (model := BilinPL().fit(rankings)).save(tmp_path / "model")
    loaded = dyad.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.summary(robust=True), model.summary(robust=True))
    with pytest.raises(ValueError, match="not the data that the model was fitted on"):
        loaded.summary(rankings[:20])
    with pytest.raises(ValueError, match="need the training data"):
        loaded.summary(cluster=np.arange(30) // 2)


def test_errors_for_too_many_weights_are_refused():
    rng = np.random.default_rng(0)
    model = JointPL(alpha=1e3).fit(rng.standard_normal((4, 2, 5000)), [[1, 2]] * 4)
    with pytest.raises(MemoryError, match=r"1\.6 GB of memory for 5,000 weights"):
        model.summary()


def test_a_new_items_share_allows_for_its_unknown_effect():
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"f": rng.normal(size=12)}, [f"i{k}" for k in range(12)])
    scores = pd.DataFrame(
        rng.normal(size=10) + rng.gumbel(size=(3000, 10)), columns=items.index[:10]
    )
    model = BilinPL(alpha=4, item_effects=True).fit(Rankings.from_scores(scores, items=items[:10]))
    table = model.shares(items=items, baseline=items[:11])
    p, q = table.share.to_numpy(), (table.share - table.change).to_numpy()
    after, before = ((np.diag(s) - np.outer(s, s))[:, 10:] / 2 for s in (p, q))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BilinPL, "_effect_variance", 0.0)
        known = model.shares(items=items, baseline=items[:11])
    assert_allclose(table.std_err**2, known.std_err**2 + (after**2).sum(axis=1))
    widths = [((t.change_high - t.change) / 1.959964) ** 2 for t in (table, known)]
    assert_allclose(widths[0], widths[1] + ((after - before) ** 2).sum(axis=1), rtol=1e-6)
    assert table.high["i11"] > 5 * table.low["i11"]
