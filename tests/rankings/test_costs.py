"""Scores, and the weights and ties that follow from them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dyad
from dyad import Rankings
from dyad.cli import main

S = np.random.default_rng(0).exponential(size=(30, 4))


def test_scores_follow_the_entries():
    data = Rankings.from_scores(S)
    assert_array_equal(data.scores, S[data.context_index, data.item_index])
    assert not data.scores.flags.writeable
    assert Rankings.from_ranks([[1, 2]]).scores is None
    top = Rankings.from_scores([[np.nan, 1, 3], [2, np.nan, np.nan]], unranked="below")
    assert_array_equal(top.scores, [3, 1, np.nan, 2, np.nan, np.nan])


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("weights", [None, np.arange(30.0)])
def test_weights_are_regrets_with_the_old_mean(lower, weights):
    data = Rankings.from_scores(S, lower, weights=weights)
    old = np.ones(30) if weights is None else weights
    expected = old * abs(S.mean(1) - (S.min(1) if lower else S.max(1)))
    weighted = data.weighted_by_regret()
    assert_allclose(weighted.weights, expected * old.mean() / expected.mean())
    assert_array_equal(weighted.scores, data.scores)
    assert_array_equal(weighted.to_ranks(), data.to_ranks())


@pytest.mark.parametrize(("unranked", "regrets"), [("below", [4, 1]), ("unobserved", [3, 1])])
def test_an_unranked_item_costs_as_much_as_the_worst(unranked, regrets):
    data = Rankings.from_scores([[0, 6, np.nan], [0, 1, 2]], True, unranked=unranked)
    assert_allclose(data.weighted_by_regret().weights, regrets / np.mean(regrets))


def test_near_scores_tie_without_chaining():
    scores = [[0.8, 0.7, 0.6, 0.55, 0.1], [0.5, 0.45, np.nan, np.nan, 0.2]]
    data = Rankings.from_scores(scores, unranked="below").weighted_by_regret(tolerance=0.1)
    assert data.to_ranks().tolist() == [[1, 1, 3, 3, 5], [1, 1, 4, 4, 3]]


@pytest.mark.parametrize(
    ("data", "tolerance", "message"),
    [
        (Rankings.from_ranks([[1, 2]]), 0, "needs scores"),
        (Rankings.from_scores([[1, 2], [1, np.inf]]), 0, "ranking 1 has an infinite"),
        (Rankings.from_scores([[2, 2]]), 0, "none has any regret"),
        *((Rankings.from_scores(S), bad, "0 or more") for bad in (-1, np.nan, "1", {})),
    ],
)
def test_refusals(data, tolerance, message):
    with pytest.raises(ValueError, match=message):
        data.weighted_by_regret(tolerance=tolerance)


def test_the_command_line_trains_on_the_same_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(S, columns=list("abcd")).to_csv("runs.csv", index=False)
    given = ["runs.csv", "--scores", *"abcd", "--model", "PlackettLuce"]
    assert main(["fit", *given, "--cost-sensitive", "--tolerance", "0.2", "-o", "m.dyad"]) == 0
    model = dyad.PlackettLuce().fit(Rankings.from_scores(S).weighted_by_regret(tolerance=0.2))
    assert_allclose(dyad.load("m.dyad").decision_function(), model.decision_function(), atol=1e-6)
    capsys.readouterr()
    tables = []
    for flags in [], ["--cost-sensitive"]:
        assert main(["evaluate", *given, *flags, "--csv"]) == 0
        tables.append(capsys.readouterr().out.splitlines())
    assert tables[0][1] != tables[1][1]
    assert tables[0][2:] == tables[1][2:]  # the baselines and the test folds are not weighted
    assert main(["evaluate", *given, "--tolerance", "1"]) == 1
    assert "needs --cost-sensitive" in capsys.readouterr().err
