"""Maximum-likelihood fits against R's PlackettLuce, survival and mlogit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dyad import BilinPL, JointPL, LinPL, PlackettLuce, Rankings

pytestmark = pytest.mark.parametrize("solver", ["lbfgs", "mm"])


def assert_matches(model, rankings, coef, expected):
    assert model.log_likelihood(rankings) == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose(
        [coef[name] for name in expected["coef"]], list(expected["coef"].values()), atol=1e-4
    )


def test_nascar(shared, solver):
    races, expected = shared.csv("reference/nascar_races.csv"), shared.reference("nascar")
    rankings = Rankings.from_frame(
        races[races.driver <= 83], ranking="race", item="driver", rank="position"
    )
    model = PlackettLuce(alpha=0, solver=solver).fit(rankings)
    assert model.log_likelihood(rankings) == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose(model.coef_, expected["log_worth_centred"], atol=1e-4)
    assert_allclose(model.coef_ - model.coef_[0], expected["log_worth"], atol=1e-4)


def test_nascar_drivers_who_only_lose_are_separation(shared, solver):
    races = shared.csv("reference/nascar_races.csv")
    rankings = Rankings.from_frame(races, ranking="race", item="driver", rank="position")
    with pytest.warns(UserWarning, match=r"separation.*label 8[4-7]"):
        PlackettLuce(alpha=0, solver=solver).fit(rankings)


def test_salad(shared, solver):
    expected, acids = shared.reference("salad"), ["acetic", "gluconic"]
    rankings = Rankings.from_frame(
        shared.csv("reference/salad.csv"),
        ranking="judge",
        item="salad",
        rank="rank",
        item_features=acids,
        dyad_features=acids,
    )
    joint = JointPL(alpha=0, solver=solver).fit(rankings)
    assert_matches(
        joint, rankings, dict(zip(acids, joint.coef_, strict=True)), expected["covariates"]
    )
    # The same features on both sides are not identified, and the minimum norm shares them evenly.
    both = BilinPL(alpha=0, solver=solver).fit(rankings)
    assert_allclose([both.intercept_, both.dyad_coef_], [joint.coef_ / 2] * 2, atol=1e-5)
    worths = PlackettLuce(alpha=0, solver=solver).fit(rankings)
    coef = dict(zip(worths.item_names_, worths.coef_ - worths.coef_[0], strict=True))
    assert_matches(worths, rankings, coef, expected["item_worths"])


@pytest.mark.parametrize(
    ("file", "name", "person", "top", "options"),
    [
        ("game", "own", [], 6, {}),
        ("game", "own_hours", ["hours"], 6, {}),
        ("game", "own_hours_age", ["hours", "age"], 6, {}),
        ("game_topk", "top1", ["hours"], 1, {"unranked": "below"}),
        ("game_topk", "top2", ["hours"], 2, {"unranked": "below"}),
        ("game_topk", "top3", ["hours"], 3, {"unranked": "below"}),
        ("game_topk", "top3_as_subset", ["hours"], 3, {"unranked": "unobserved"}),
        ("game_weighted", "weight_int", ["hours"], 6, {"weight": "weight_int"}),
        ("game_weighted", "weight_real", ["hours"], 6, {"weight": "weight_real"}),
        ("game_ties", "efron_last_group_censored", [], 6, {"rank": "tier"}),
        ("game_ties", "breslow_last_group_censored", [], 6, {"rank": "tier"}),
    ],
)
def test_game(shared, solver, file, name, person, top, options):
    game = shared.csv("reference/game.csv")
    game["rank"] = game["rank"].where(game["rank"] <= top)
    rankings = Rankings.from_frame(
        game,
        ranking="person",
        item="platform",
        context_features=person,
        dyad_features=["own"],
        **{"rank": "rank", **options},
    )
    ties = "breslow" if name.startswith("breslow") else "efron"
    model = LinPL(alpha=0, solver=solver, ties=ties).fit(rankings)
    W = pd.DataFrame(
        np.vstack([model.coef_, model.intercept_]), [*person, "(Intercept)"], model.item_names_
    )
    coef = {":".join(key): value for key, value in W.sub(W["PC"], axis=0).stack().items()}
    coef["own"] = model.dyad_coef_[0]
    assert_matches(model, rankings, coef, shared.reference(file)["models"][name])


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_letor_ties(shared, solver, ties):
    expected = shared.reference("letor_ties")["models"][f"{ties}_last_group_censored"]
    rankings = Rankings.from_frame(
        shared.csv("reference/letor_ties.csv"),
        ranking="query",
        score="grade",
        dyad_features=list(expected["coef"]),
    )
    model = JointPL(alpha=0, solver=solver, ties=ties).fit(rankings)
    assert_matches(
        model, rankings, dict(zip(model.dyad_feature_names_, model.coef_, strict=True)), expected
    )


def test_ga_tsp(shared, ga_tsp, solver):
    train, _ = ga_tsp.split(10, 60, 1)
    model = BilinPL(alpha=0, solver=solver).fit(train)
    W = pd.DataFrame(
        np.vstack([model.coef_, model.intercept_]),
        [*model.feature_names_in_, "bias"],
        model.item_feature_names_,
    )
    # The reference leaves out y5, the last of three one-hot columns.
    W[["y3", "y4"]] = W[["y3", "y4"]].sub(W["y5"], axis=0)
    coef = {":".join(key): value for key, value in W.stack().items()}
    assert_matches(model, train, coef, shared.reference("ga_tsp_bilinear"))
