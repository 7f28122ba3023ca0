"""The commands, run in this process on small files."""

import io
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dyad
from dyad.cli import main
from dyad.cli.models import MODELS

DATA = "results.csv --score quality --contexts problems.csv --items methods.csv"
NAMES = ["=1+1", "007", "1-2", "plain", "größer"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command among the files, and returns stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    problems = pd.DataFrame({"problem": [f"p{i}" for i in range(40)], "size": rng.normal(size=40)})
    problems["kind"] = ["flat", "rugged"] * 20
    methods = pd.DataFrame({"method": NAMES, "depth": [-2, -1, 0, 1, 2]})
    results = problems.merge(methods, how="cross").assign(fit=rng.random(200))
    results["quality"] = results.eval("2 * size * depth + 2 * fit") + rng.gumbel(size=200)
    results[["problem", "method", "quality", "fit", "kind"]].to_csv("results.csv", index=False)
    problems.to_csv("problems.csv", index=False)
    methods.to_csv("methods.csv", index=False)

    def run(command, status=0):
        code, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert code == status, err
        return out, err

    return run


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.parametrize("name", [kind.__name__ for kind in MODELS if kind is not dyad.SiDRa])
def test_every_ranker(run, tmp_path, name):
    data = DATA + " --dyad-features fit" * (name == "JointPL")
    choice = f"--model {name.lower()}" + {"PLNet": " --set tol=0.01"}.get(name, "")
    choice += " --set n_estimators=10" * (name in ("ForestPL", "SelectorPL"))
    choice += {"MixedPL": " --n-draws 32", "LatentClassPL": " --set n_init=1"}.get(name, "")
    choice += " --set cv=2" * (name == "EnsemblePL")
    out, err = run(f"fit {data} {choice} -o m.dyad")
    assert "Read 40 rankings of 5 items" in err
    assert "categorical: 'kind'" in err
    assert name in out
    assert name in run("summary m.dyad")[0]
    query = data if name == "JointPL" else "--contexts problems.csv"
    rows = pd.DataFrame(json.loads(run(f"rank m.dyad {query} --top 2 --json")[0]))
    assert len(rows) == 80
    assert set(rows["item"]) <= set(NAMES)
    if name not in ("PlackettLuce", "AverageRanks", "Popularity", "MixedPL", "LatentClassPL"):
        run(f"map m.dyad {query} -o map.svg")
        assert "<svg" in (tmp_path / "map.svg").read_text(encoding="utf-8")
    figures = table(run(f"evaluate {data} {choice} --folds 2 --csv")[0])
    assert figures["model"].tolist() == [name, "average ranks", "single best"]


def test_sidra(run, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    samples = pd.DataFrame(rng.normal(np.eye(4)[labels], 0.2), columns=list("abcd"))
    samples.assign(kind=labels).rename(index="s{}".format).to_csv("samples.csv", index_label="id")
    options = "samples.csv --model SiDRa --label kind --set max_steps=300"
    run(f"fit {options} -o m.dyad")
    rows = table(run("rank m.dyad samples.csv --top 1")[0])
    assert (rows["item"].str[1:].astype(int) % 3 == labels).mean() > 0.9
    assert (rows["item"] != rows["context"]).all()
    assert table(run(f"evaluate {options} --folds 2 --csv")[0])["map"][0] > 0.9
    assert "max_steps" in run("summary m.dyad")[0]
    run("map m.dyad samples.csv -o map.png")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_rank_new_contexts_and_items(run, tmp_path):
    run(f"fit {DATA} -o m.dyad")
    (tmp_path / "new.csv").write_text("Problem;Kind;Size\nq;rugged;1,5\n")
    (tmp_path / "more.csv").write_text("method,depth\nlow,0.1\nhigh,0.5\nmid,0.3\n")
    rows = table(run("rank m.dyad --contexts new.csv --items more.csv --top 2")[0])
    chances = dyad.load("m.dyad").predict_proba(
        pd.DataFrame({"size": [1.5], "kind": ["rugged"]}), pd.DataFrame({"depth": [0.5, 0.3, 0.1]})
    )
    assert rows[["context", "rank", "item"]].to_numpy().tolist() == [
        ["q", 1, "high"],
        ["q", 2, "mid"],
    ]
    assert_allclose(rows["p_first"], chances[0, :2])
    assert (rows["p_top_2"] > rows["p_first"]).all()


def test_names_stay_text_in_a_spreadsheet(run):
    run(f"fit {DATA} -o m.dyad")
    assert run("rank m.dyad --contexts problems.csv -o out.csv")[0] == ""
    assert set(pd.read_csv("out.csv")["item"]) == {"'=1+1", "'007", "'1-2", "plain", "größer"}


@pytest.mark.parametrize("hold_out", ["contexts", "items", "both", "dyads"])
def test_evaluate_beats_the_baseline(run, hold_out):
    out, _ = run(f"evaluate {DATA} --hold-out {hold_out} --folds 2 --csv")
    ours, baseline = table(out)[:2].to_dict("records")
    assert ours["tau"] > baseline["tau"] + 0.3
    assert ours["regret@1"] < baseline["regret@1"]


def test_summary_options(run, tmp_path):
    plain = "results.csv --score quality --ranking problem --items methods.csv"
    run(f"fit {plain} --alpha 0 -o small.dyad")
    run(f"fit {DATA} --alpha 0 -o m.dyad")
    assert "on 2 df" in run("summary m.dyad --against small.dyad")[0]
    out, err = run(f"summary m.dyad {DATA} --cluster kind --csv")
    assert "clustered, 2 clusters" in err
    assert table(out)["coefficient"].tolist() == ["size:depth", "kind=rugged:depth", "depth"]
    (tmp_path / "offer.csv").write_text("method,depth\nplain,1\nnew,3\n")
    shares = table(run("summary m.dyad --contexts problems.csv --what-if offer.csv --csv")[0])
    assert shares["share"][:2].sum() == pytest.approx(1)
    assert shares["change"].sum() == pytest.approx(0, abs=1e-8)


def test_an_aslib_model_ranks_from_a_feature_file(run, shared):
    scenario = (shared.folder / "aslib/OPENML-WEKA-2017-ALGO").as_posix()
    run(f"fit '{scenario}' --alpha 1000 -o m.dyad")
    out, _ = run(f"rank m.dyad --contexts '{scenario}/feature_values.arff' --top 1")
    assert len(table(out)) == 105


def test_convert_and_fit_shards(run):
    assert "4 shards" in run(f"convert {DATA} --shard-rows 50 -o shards")[0]
    run("fit shards -o sharded.dyad --checkpoint progress --model BilinPL")
    run(f"fit {DATA} -o m.dyad --model BilinPL")
    assert_allclose(dyad.load("sharded.dyad").coef_, dyad.load("m.dyad").coef_, atol=1e-5)


@pytest.fixture
def humped(run):
    """Make the middle methods the best, which no line in their depth can say."""
    results = pd.read_csv("results.csv", dtype={"method": str})
    results["quality"] -= results["method"].map(dict(zip(NAMES, [4, 1, 0, 1, 4], strict=True)))
    results.to_csv("results.csv", index=False)


@pytest.mark.usefixtures("humped")
def test_item_effects_are_turned_on_for_a_user_who_chose_nothing(run):
    run(f"convert {DATA} --shard-rows 100 -o shards")
    for data in DATA, "shards":
        assert "Item effects are on," in run(f"fit {data} -o m.dyad")[1]
        assert dyad.load("m.dyad").item_effects_.argmax() in (1, 2, 3)
    for choice in "--model BilinPL", "--alpha 1", "--formula depth", "--set item_effects=false":
        assert "Item effects" not in run(f"fit {DATA} {choice} -o m.dyad")[1]
        assert not dyad.load("m.dyad").item_effects
    out, err = run(f"evaluate {DATA} --csv")
    assert "Item effects are on in 5 of 5 folds" in err
    assert table(out)["tau"][0] > table(run(f"evaluate {DATA} -m BilinPL --csv")[0])["tau"][0] + 0.1
    assert "Item effects" not in run(f"evaluate {DATA} --hold-out items --folds 2")[1]


@pytest.mark.usefixtures("humped")
def test_many_item_effects_do_not_stop_a_summary(run, monkeypatch):
    monkeypatch.setattr("dyad.models.linear.reports._MOST_SAVED_WEIGHTS", 5)
    run(f"fit {DATA} -o m.dyad")
    out, err = run("summary m.dyad --csv")
    assert "for errors, pass the training data" in err
    bare = table(out).set_index("coefficient")
    full = table(run(f"summary m.dyad {DATA} --csv")[0]).set_index("coefficient")
    assert bare["coef"]["size:depth"] == pytest.approx(full["coef"]["size:depth"])
    assert bare["std_err"].isna().all()
    assert full["std_err"].notna().all()


def test_item_effects_stay_off_where_the_features_say_it_all(run):
    results = pd.read_csv("results.csv", dtype={"method": str})
    copies = [results.assign(method=f"{n}:" + results["method"]) for n in range(2)]
    pd.concat(copies).to_csv("results.csv", index=False)
    methods = pd.DataFrame({"method": [f"{n}:{name}" for n in range(2) for name in NAMES]})
    features = pd.get_dummies(NAMES * 2, dtype=int).set_axis(list("abcde"), axis=1)
    methods.join(features).to_csv("methods.csv", index=False)
    assert "Item effects" not in run(f"fit {DATA} -o m.dyad")[1]
    assert not dyad.load("m.dyad").item_effects


@pytest.mark.usefixtures("humped")
def test_a_fit_begun_without_item_effects_is_finished_without(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dyad.solvers.checkpoint.Checkpoint.finish", lambda _: None)
        run(f"fit {DATA} --model BilinPL --checkpoint progress -o m.dyad")
    assert "Item effects" not in run(f"fit {DATA} --checkpoint progress -o m.dyad")[1]
    assert not dyad.load("m.dyad").item_effects


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nothing.csv -o m", "nothing.csv: No such file"),
        ("fit results.csv -o m", "Pass --rank or --score"),
        (f"fit {DATA} -o results.csv", "is an input"),
        (f"fit {DATA} -o nowhere/m", "a folder that exists"),
        (f"fit {DATA} -o m --set depth=3", "no parameter 'depth'"),
        (f"fit {DATA} -o m --alpha -1", "'alpha' parameter"),
        (f"fit {DATA} -o m --model SiDRa", "needs --label"),
        (f"fit {DATA} -o m --model IBPL --checkpoint c", "writes no checkpoints"),
        (f"evaluate {DATA} --folds 99", "use fewer folds"),
        ("rank results.csv", "not a file that dyadrank has saved"),
        ("rank m.dyad", "needs --contexts"),
        ("rank m.dyad --contexts methods.csv", "no column 'size'"),
        ("rank m.dyad --contexts problems.csv --weight size", "--weight does not apply"),
        ("summary m.dyad --against m.dyad --weight-type sampling", "sampling weights"),
        ("summary m.dyad --reference plain", "knows items by features"),
        ("map m.dyad --contexts problems.csv -o map.doc", "must end in .png"),
    ],
)
def test_a_mistake_gets_one_line(run, command, message):
    run(f"fit {DATA} --model BilinPL -o m.dyad")
    out, err = run(command, status=1)
    assert out == ""
    assert err.splitlines()[-1].startswith("dyad: error: ")
    assert message in err.splitlines()[-1]


@pytest.mark.parametrize(
    "command", ["fit", "evaluate", "rank", "summary", "leaderboard", "map", "convert"]
)
def test_help_shows_an_example(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"example:\n  dyad {command}" in capsys.readouterr().out


@pytest.mark.parametrize("place", [1, 3])
def test_marks_are_recognised_beside_a_row_without_answers(run, tmp_path, place):
    rows = ["1,1,0,0,-1", "2,0,1,-1,0", "3,-1,0,1,0"]
    rows.insert(place, "4,,,,")
    (tmp_path / "s.csv").write_text("\n".join(["id,a,b,c,d", *rows]))
    run("fit s.csv --ranking id --scores a b c d --unranked unobserved -o m.dyad")
    assert dyad.load("m.dyad").ties == "best_worst"


def test_a_worksheet_is_an_input_like_any_other(run):
    pd.read_csv("problems.csv").to_excel("book.xlsx", sheet_name="Problems", index=False)
    fit = "fit results.csv --score quality --item method --contexts book.xlsx#Problems --alpha 1"
    for _ in range(2):
        run(f"{fit} -o m.dyad")
    assert "is an input" in run(f"{fit} -o book.xlsx", 1)[1]


def test_data_to_rank_are_not_called_draws(run):
    run(f"fit {DATA} --alpha 1 -o m.dyad")
    assert "draws" not in run("rank m.dyad results.csv --contexts problems.csv")[1]
