"""Fits of small tables against the stored results of other programs: see README.md."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

import dyad
from dyad import BilinPL, LatentClassPL, LinPL, MixedPL, PlackettLuce

HERE = Path(__file__).parent
R, PYTHON = (json.loads((HERE / f"{name}.json").read_text())["cases"] for name in ("r", "python"))
SURVEY, VOTES, CHOICES, POINTS = (
    pd.read_csv(HERE / f"{name}.csv") for name in ("survey", "votes", "choices", "points")
)
START, DELTA = np.hsplit(POINTS.to_numpy(), [2])
FEATURES = {"context_features": ["age"], "item_features": ["size"], "dyad_features": ["price"]}
TOP_2, TOP_3 = (SURVEY.assign(rank=SURVEY["rank"].where(SURVEY["rank"] <= k)) for k in (2, 3))

both_solvers = pytest.mark.parametrize("solver", ["lbfgs", "mm"])


def survey(table=SURVEY, rank="rank", **options):
    return dyad.Rankings.from_frame(table, ranking="person", item="item", rank=rank, **options)


def votes(table=VOTES):
    table = table.assign(conceded=1 - table["score"])
    return dyad.read(table, sides=("first", "second"), side_scores=("score", "conceded"))


def choices(**options):
    layout = {"ranking": "task", "item": "item", "chosen": "chosen"}
    return dyad.read(CHOICES, dyad_features=["price", "quality"], **layout, **options)


def assert_same_fit(table, expected, clusters=None):
    # R's sandwiches leave out the factor G / (G - 1) for G clusters.
    errors = table["std_err"] * (np.sqrt(1 - 1 / clusters) if clusters else 1)
    assert table["coef"].to_dict() == pytest.approx(expected["coef"], abs=2e-5)
    assert errors.to_dict() == pytest.approx(expected["std_err"], rel=2e-5)
    assert table.attrs["log_likelihood"] == pytest.approx(expected["log_likelihood"], abs=1e-6)


@both_solvers
def test_worths(solver):
    model = PlackettLuce(alpha=0, solver=solver).fit(survey())
    assert_same_fit(model.summary(), R["worths"])
    assert_allclose(model.coef_, PYTHON["plackett_luce"]["log_worths"], atol=2e-5)


@both_solvers
def test_bradley_terry(solver):
    model = PlackettLuce(alpha=0, solver=solver).fit(votes(VOTES[VOTES["score"] != 0.5]))
    worths = pd.Series(model.coef_, model.item_names_).sort_index()
    assert_allclose(worths, PYTHON["bradley_terry"]["log_worths"], atol=2e-5)


@both_solvers
def test_a_slope_for_each_label(solver):
    rankings = survey(context_features=["age"], dyad_features=["price"])
    assert_same_fit(LinPL(alpha=0, solver=solver).fit(rankings).summary(), R["labels"])


@both_solvers
@pytest.mark.parametrize(
    ("case", "ties", "options"),
    [
        ("features", "efron", {}),
        ("top_2", "efron", {"table": TOP_2, "unranked": "below"}),
        ("top_3_alone", "efron", {"table": TOP_3, "unranked": "unobserved"}),
        ("counts", "efron", {"weight": "count"}),
        ("real_counts", "efron", {"weight": "weight"}),
        ("efron", "efron", {"rank": "tier"}),
        ("breslow", "breslow", {"rank": "tier"}),
    ],
)
def test_rank_ordered_logit(solver, case, ties, options):
    model = BilinPL(alpha=0, solver=solver, ties=ties).fit(survey(**FEATURES, **options))
    assert_same_fit(model.summary(weight_type="frequency"), R[case])


@pytest.mark.parametrize(
    ("case", "weight", "clusters", "options"),
    [
        ("robust", None, 60, {"robust": True}),
        ("sampling_weights", "weight", 60, {"weight_type": "sampling"}),
        ("clustered", None, 12, {"cluster": SURVEY.groupby("person")["region"].first()}),
    ],
)
def test_sandwich_errors(case, weight, clusters, options):
    model = BilinPL(alpha=0).fit(survey(**FEATURES, weight=weight))
    assert_same_fit(model.summary(**options), R[case], clusters)


def test_best_worst():
    ends = SURVEY.assign(rank=SURVEY["rank"].map({1: 1, 2: 2, 3: 2, 4: 2, 5: 3}))
    model = LinPL(alpha=0, ties="best_worst").fit(survey(ends, dyad_features=["price"]))
    assert_same_fit(model.summary(), R["best_worst"])


def test_davidson_on_pairs():
    model = PlackettLuce(alpha=0, ties="davidson").fit(votes())
    assert_same_fit(model.summary(reference="a"), R["davidson_pairs"])


def test_davidson_on_tiers():
    model = LinPL(alpha=0, ties="davidson").fit(survey(rank="tier", dyad_features=["price"]))
    assert_same_fit(model.summary(), R["davidson_tiers"])


def test_half_wins():
    model = PlackettLuce(alpha=0, ties="half").fit(votes())
    assert_same_fit(model.summary(reference="a", robust=True), R["half"], len(VOTES))


def test_conditional_logit_and_willingness_to_pay():
    model = LinPL(alpha=0).fit(choices())
    assert_same_fit(model.summary(reference="a"), R["conditional_logit"])
    table = model.willingness_to_pay("price", reference="a")
    for column in "wtp", "std_err":
        assert table[column].to_dict() == pytest.approx(R["willingness_to_pay"][column], abs=2e-5)


@pytest.mark.parametrize("price", ["normal", "lognormal"])
def test_panel_mixed_logit(price):
    random = {"price": price, "quality": "normal"}
    model = MixedPL(random=random, formula="price + quality", random_state=0, n_jobs=1)
    table, expected = model.fit(choices(context="person")).summary(), PYTHON[f"mixed_{price}"]
    # The two programs take different draws, so they agree only to the error of the simulation.
    assert table["std_err"].to_dict() == pytest.approx(expected["std_err"], rel=0.03)
    gaps = (table["coef"] - pd.Series(expected["coef"])) / table["std_err"]
    assert_allclose(gaps, 0, atol=0.1)
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=0.1)


@pytest.mark.parametrize(("case", "membership"), [("classes", None), ("classes_by_age", ["age"])])
def test_latent_classes(case, membership):
    model = LatentClassPL(
        formula="price + quality", membership=membership, n_init=3, random_state=0
    )
    model.fit(choices(context="person", context_features=membership))
    assert model.log_likelihood_ == pytest.approx(R[case]["log_likelihood"], abs=1e-5)
    assert_allclose(model.coef_[["price", "quality"]], R[case]["coef"], atol=5e-4)
    assert_allclose(model.class_probabilities_["class1"], R[case]["posterior"], atol=5e-4)


def test_smacof_takes_the_same_steps():
    with pytest.warns(UserWarning, match="max_iter"):
        result = dyad.smacof(DELTA, init=START, max_iter=5, tol=0)
    assert_allclose(result.embedding, PYTHON["smacof_5_steps"]["embedding"], atol=1e-10)


@pytest.mark.parametrize("case", ["sammon", "sammon_with_gaps"])
def test_weighted_smacof_reaches_sammons_map(case):
    delta, weights = DELTA.copy(), squareform(1 / squareform(DELTA))
    if case == "sammon_with_gaps":
        delta[np.abs(np.subtract(*np.indices(delta.shape))) == 3] = np.nan
    result = dyad.smacof(delta, weights, START, 10_000, 1e-15)
    assert result.stress**2 == pytest.approx(R[case]["stress"], abs=1e-9)
    assert_allclose(pdist(result.embedding), R[case]["distances"], atol=1e-4)
