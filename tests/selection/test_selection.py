"""ASlib's protocol, on a scenario that is small enough to work out by hand."""

import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from format_samples import RUNS, arff
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator

import dyad
from dyad.cli import main
from dyad.selection import PEERS, Evaluation, Scenario, evaluate, read_scenario
from dyad.selection.peers import peer

PUZZLES = Path(__file__).parents[2] / "examples/puzzles"
KEYS = "instance_id string|repetition real"
# With a cutoff of 10, nothing solves m, and b is late on k. The folds are i, j, m and k, l.
FILES = {
    "description.txt": "performance_measures: [t]\nmaximize: [false]\nperformance_type: [runtime]\n"
    "algorithm_cutoff_time: 10\ndefault_steps: [s, code]\nalgorithm_feature_steps: {code: 1}\n"
    "feature_steps:\n  s: {provides: [f]}\n  t: {provides: [g], requires: [s]}\n"
    "  u: {provides: [h]}\n",
    "algorithm_runs.arff": arff(
        RUNS,
        "i,1,a,1,ok\ni,1,b,4,ok\nj,1,a,10,timeout\nj,1,b,9,ok\nk,1,a,2,ok\nk,1,b,11,ok\n"
        "l,1,a,6,ok\nl,1,b,3,ok\nm,1,a,1,timeout\nm,1,b,10,timeout\n",
    ),
    "feature_values.arff": arff(
        f"{KEYS}|f real|g real|h real", "m,1,0,1,2\ni,1,0,3,4\nj,1,1,5,6\nk,1,0,7,8\nl,1,1,9,0\n"
    ),
    "feature_costs.arff": arff(
        f"{KEYS}|s real|t real|u real",
        "l,1,1,0,0\nl,2,2,0,0\ni,1,0.5,0.25,0.25\nj,1,1,1,0\nk,1,1,?,?\nm,1,0,0,3\n",
    ),
    "feature_runstatus.arff": arff(
        f"{KEYS}|s string|t string|u string", "i,1,ok,ok,ok\nj,1,ok,presolved,ok\n"
    ),
    "cv.arff": arff(f"{KEYS}|fold real", "k,1,2\nl,1,2\ni,1,1\nj,1,1\nm,1,1\n"),
}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "tiny").mkdir()
    for name, text in FILES.items():
        (path / name).write_text(text)
    return path


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


class ByFeature(BaseEstimator):
    """Picks the algorithm that the first feature names, which is the fastest."""

    def __init__(self, cutoff=None, free=False, schedule=(), report=None):
        self.cutoff, self.free, self.schedule, self.report = cutoff, free, schedule, report

    def fit(self, rankings, feature_costs=None):
        self.uses_features_, self.schedule_ = not self.free, self.schedule
        if self.report:
            self.report(self.cutoff, rankings, feature_costs)
        return self

    def decision_function(self, rankings):
        return np.eye(2)[rankings.contexts[:, 0].astype(int)]


@pytest.mark.parametrize(
    ("model", "credit", "paid"),
    [
        (ByFeature(), False, [[2, 100], [3, 4.5]]),
        (ByFeature(), True, [[2, 2], [3, 4.5]]),
        (ByFeature(free=True), True, [[1, 9], [2, 3]]),
        (ByFeature(schedule=[("a", 1), ("b", 3)]), False, [[1, 100], [7, 4]]),
        (ByFeature(schedule=[("a", 1)]), True, [[1, 3], [4, 5.5]]),
    ],
)
def test_charges(folder, model, credit, paid):
    result = evaluate({"ours": model}, folder, credit_presolved=credit)
    folds = result.folds.set_index("selector")
    best, oracle, ours = np.array([50.5, 51.5]), np.array([5, 2.5]), np.mean(paid, axis=1)
    assert_allclose(folds.loc["single best", "score"], best)
    assert_allclose(folds.loc["oracle", "score"], oracle)
    assert_allclose(folds.loc["ours", "score"], ours)
    assert_allclose(
        result.summary().loc[("tiny", "ours"), ["normalised", "score", "solved"]],
        [np.mean((ours - oracle) / (best - oracle)), ours.mean(), np.mean(np.less(paid, 100))],
    )


def test_what_a_model_is_told(folder):
    seen = []
    model = ByFeature(report=lambda *given: seen.append(given))
    evaluate(model, folder, cost_sensitive=True)
    cutoff, rankings, costs = seen[1]
    assert (cutoff, model.cutoff, costs.tolist()) == (10, None, [1, 2, 3])
    assert rankings.scores.tolist() == [1, 4, 9, 100, 100, 100]
    assert_allclose(rankings.weights, np.array([3, 91, 0]) * 3 / 94)
    evaluate(model.set_params(cutoff=5), folder)
    assert (seen[-1][0], seen[-1][1].weights) == (5, None)


@pytest.mark.parametrize(
    ("steps", "used", "costs", "first", "presolved"),
    [
        ("all", "stu", [1, 2, 1, 1.5, 3], [0, 3, 4], 1),
        ("default", "s", [0.5, 1, 1, 1.5, 0], [0], 0),
        (["t"], "st", [0.75, 2, 1, 1.5, 0], [0, 3], 1),
        ("u", "u", [0.25, 0, 0, 0, 3], [4], 0),
    ],
)
def test_steps(folder, steps, used, costs, first, presolved):
    scenario = read_scenario(folder, steps=steps)
    assert (scenario.steps, scenario.feature_costs.tolist()) == (tuple(used), costs)
    assert (scenario.rankings.contexts[0].tolist(), scenario.presolved.sum()) == (first, presolved)


def test_late_and_absent_runs_fail_only_in_the_protocol(folder):
    change(folder / "algorithm_runs.arff", "i,1,b,4,ok\n", "")
    with pytest.warns(UserWarning, match="have no run"):
        plain, scenario = dyad.read(folder), read_scenario(folder)
    assert_array_equal(plain.scores[:6], [1, np.nan, 9, 100, 2, 11])
    assert_array_equal(scenario.rankings.scores[:6], [1, 100, 9, 100, 2, 100])


def test_a_quality_is_maximised_and_pays_for_no_features(folder):
    change(folder / "description.txt", "[false]", "[true]")
    change(folder / "description.txt", "[runtime]", "[solution_quality]")
    change(folder / "algorithm_runs.arff", "l,1,b,3", "l,1,b,7")
    with pytest.warns(UserWarning, match="in 1 of the folds the single best is as good"):
        result = evaluate(ByFeature(), folder)
    table = result.summary().loc["tiny"]
    assert_allclose(table["score"], [(11 / 3 + 4.5) / 2, (23 / 3 + 9) / 2, (8 + 9) / 2])
    assert_allclose(table["normalised"], [13, 1, 0])
    assert table[["low", "solved"]].isna().all(axis=None)


def test_repeated_and_absent_folds(folder):
    change(folder / "cv.arff", "k,1,2\n", "k,1,2\ni,2,2\nj,2,1\nk,2,1\nl,2,2\nm,2,2\n")
    assert read_scenario(folder).folds.tolist() == [[1, 1, 2, 2, 1], [2, 1, 1, 2, 2]]
    assert len(evaluate(ByFeature(), folder).folds) == 4 * 3
    (folder / "cv.arff").unlink()
    with pytest.warns(UserWarning, match="drawn at random"):
        first, second = (read_scenario(folder).folds[0].tolist() for _ in range(2))
    assert first == second
    assert sorted(first) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("cv.arff", "k,1,2\n", "", "lacks a fold for 'k'"),
        ("cv.arff", "k,1,2\n", "k,1,2\nk,1,1\n", r"line \d+: 'k' has a fold already"),
        ("cv.arff", "k,1,2\n", "k,1,?\n", "whole numbers"),
        ("cv.arff", ",2\n", ",1\n", "two folds or more"),
        ("feature_costs.arff", "j,1,1", "j,1,-1", r"line \d+: a feature cost must be"),
        ("description.txt", "[s, code]", "[v]", "no feature step 'v'"),
        ("description.txt", "provides: [f]", "provides: [z]", "none of the features"),
    ],
)
def test_faulty_files(folder, name, old, new, message):
    change(folder / name, old, new)
    with pytest.raises(ValueError, match=message):
        read_scenario(folder, steps="default")


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip"])
@pytest.mark.parametrize("nested", [True, False])
def test_archives(folder, kind, nested):
    inside = (folder.parent, "tiny") if nested else (folder,)
    path = Path(shutil.make_archive(folder, kind, *inside))
    assert dyad.read(path).to_frame().equals(dyad.read(folder).to_frame())
    scenario = read_scenario(path)
    assert (scenario.name, scenario.feature_costs.tolist()) == ("tiny", [1, 2, 1, 1.5, 3])
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ValueError, match="damaged"):
        read_scenario(path)


@pytest.mark.parametrize(
    ("folders", "left_out", "message"),
    [
        ("ab", "", "several scenarios, 'a', 'b'"),
        ("a", "algorithm_runs.arff", "holds no ASlib scenario"),
        ("a", "description.txt", r"s\.tgz.a.description\.txt is missing"),
    ],
)
def test_archives_without_one_scenario(folder, folders, left_out, message):
    with tarfile.open(path := folder / "s.tgz", "w:gz") as tar:
        for inside in folders:
            for name in FILES.keys() - {left_out}:
                tar.add(folder / name, f"{inside}/{name}")
    with pytest.raises(ValueError, match=message):
        dyad.read(path)


def test_intervals_are_paired_and_follow_the_standard_error():
    ratios = np.random.default_rng(0).normal([[0.2], [0.3], [1.0]], 0.1, (3, 100))
    rows = [
        (f"s{s}", 1, fold, name, ratio + shift, 0.0, 1.0, 0.0)
        for (s, fold), ratio in np.ndenumerate(ratios)
        for name, shift in [("a", 0), ("b", 0.01)]
    ]
    columns = ["scenario", "repetition", "fold", "selector", "normalised", "score", "solved"]
    result = Evaluation(pd.DataFrame(rows, columns=[*columns, "seconds"]))
    table, errors = result.summary().xs("a", level="selector"), ratios.std(axis=1) / 10
    assert_allclose(table["normalised"], [*ratios.mean(axis=1), ratios.mean(), ratios[1].mean()])
    errors = np.array([*errors, np.linalg.norm(errors) / 3, errors[1]])
    assert_allclose(table["high"] - table["low"], 2 * 1.96 * errors, rtol=0.05)
    assert_allclose(result.differences("a"), -0.01)


@pytest.mark.parametrize("name", PEERS)
def test_peers_close_most_of_the_gap(name):
    small = peer(name, 0, 1).set_params(n_estimators=5)
    assert 0 < evaluate(small, PUZZLES).summary()["normalised"].iloc[0] < 0.4


@pytest.mark.parametrize(
    ("selectors", "message"),
    [("trees", "no peer 'trees'"), ([ByFeature()] * 2, "two selectors are called 'ByFeature'")],
)
def test_wrong_selectors(folder, selectors, message):
    with pytest.raises(ValueError, match=message):
        evaluate(selectors, folder)


def test_the_command_on_several_scenarios(folder, capsys):
    given = ["evaluate", str(folder), str(PUZZLES), "--steps", "default", "-m", "LinPL"]
    assert main([*given, "--alpha", "1", "--csv"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=[0, 1])
    scenarios = [read_scenario(path, steps="default") for path in (folder, PUZZLES)]
    expected = evaluate(dyad.LinPL(alpha=1), scenarios).summary().drop(columns="seconds")
    assert_allclose(table.loc[expected.index, expected.columns], expected)
    for flags, message in (["--presolve"], "cannot propose"), (["--folds", "3"], "does not apply"):
        assert main([*given, *flags]) == 1
        assert message in capsys.readouterr().err


def by_hand(runs):
    return Scenario(runs, name="runs", cutoff=10, folds=[1, 1, 2, 2])


@pytest.mark.parametrize("failure", [100.0, 11.0, 10.0, np.inf, np.nan, "absent"])
def test_a_scenario_made_by_hand_charges_everybody_ten_cutoffs(failure):
    seconds = [1, failure, 11, 8] * 2
    table = pd.DataFrame({"ranking": [*"iijjkkll"], "item": [*"ab"] * 4, "score": seconds})
    table = table[table["score"] != "absent"].astype({"score": float})
    blanks = {"unranked": "below"} if table["score"].isna().any() else {}
    runs = dyad.read(table, lower_is_better=True, **blanks)
    summary = evaluate({}, by_hand(runs)).summary().loc["runs"]
    assert summary["score"].to_dict() == {"single best": (1 + 100) / 2, "oracle": (1 + 8) / 2}
    assert summary["solved"].tolist() == [0.5, 1]


def test_runs_that_are_no_scenario():
    seconds = [[1, 2], [2, 1]] * 2
    runs = dyad.Rankings.from_scores(seconds)
    for given in runs, [runs]:
        with pytest.raises(TypeError, match=r"put them in a dyad\.selection\.Scenario"):
            evaluate(dyad.PlackettLuce(), given)
    with pytest.raises(ValueError, match="need lower_is_better=True"):
        evaluate(dyad.PlackettLuce(), by_hand(runs))
    with pytest.raises(ValueError, match="only an order"):
        evaluate(dyad.PlackettLuce(), by_hand(dyad.Rankings.from_ranks(seconds)))


def plain_runs():
    size = pd.DataFrame({"size": np.linspace(-1, 1, 40)}, [f"i{k}" for k in range(40)])
    seconds = pd.DataFrame({"a": 5 + 4 * size["size"], "b": 5 - 4 * size["size"]})
    return dyad.Rankings.from_scores(seconds, lower_is_better=True, contexts=size)


@pytest.mark.parametrize("cutoff", [None, 10])
def test_a_plain_table_needs_no_more_than_its_cutoff(cutoff):
    result = evaluate(dyad.LinPL(alpha=0.1), Scenario(plain_runs(), cutoff=cutoff, folds=4))
    assert result.folds["instances"].tolist() == [10] * 12
    assert result.summary().loc[("scenario", "LinPL"), "normalised"] < 0.05


def test_a_scenarios_series_are_joined_by_id():
    runs = plain_runs()
    given = pd.DataFrame({"folds": np.arange(40) // 7 % 2}, runs.names)
    given = given.assign(feature_costs=np.linspace(0, 3, 40), presolved=np.arange(40) < 9)
    cases = [
        Scenario(runs, cutoff=10, **{name: form(column) for name, column in given.items()})
        for form in (np.asarray, lambda column: column[::-1])
    ]
    model = dyad.LinPL(alpha=0.1)
    first, second = (evaluate(model, case, credit_presolved=True).folds for case in cases)
    assert first["score"].tolist() == second["score"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "a count of 2 or more"),
        ({"folds": [1, 2]}, "folds"),
        ({"folds": np.ones(40, int)}, "two folds or more"),
        ({"cutoff": -1}, "cutoff must be a positive number"),
        ({"feature_costs": 1}, "need runtimes and a cutoff"),
        ({"cutoff": 9, "feature_costs": -1}, "feature_costs.*not negative"),
        ({"cutoff": 9, "presolved": 3}, "True or False"),
    ],
)
def test_faulty_scenarios(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate({}, Scenario(plain_runs(), **options))
