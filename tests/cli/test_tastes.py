"""Mixed and latent-class models on the command line."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import dyad
from dyad.cli import main

READ = "offers.csv --ranking task --context person --chosen chosen --dyad-features price organic"
LAYOUT = {"ranking": "task", "context": "person", "chosen": "chosen"}
FITS = {
    "mixed": "--random price=lognormal organic --correlated --n-draws 50",
    "classes": "--classes 2 --membership age sex --set n_init=2",
    "terms": "--membership age sex --formula 'price + organic' --set n_init=2",
}
EACH = pytest.mark.parametrize("kind", FITS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tastes"), np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.uniform(1, 4, 1800), "organic": rng.integers(2, size=1800)})
    table["task"], who = table.index // 3, table.index // 30
    table["person"] = [f"p{k}" for k in who]
    table["age"], table["sex"] = rng.normal(size=60)[who], rng.choice(["f", "m"], 60)[who]
    thrift, zeal = rng.lognormal(0, 0.8, 60)[who], rng.normal(0, 2, 60)[who] + table.age
    appeal = zeal * table.organic - thrift * table.price + rng.gumbel(size=1800)
    table["chosen"] = appeal == appeal.groupby(table.task).transform("max")
    table.to_csv(folder / "offers.csv", index=False)
    table[24:36].replace("p1", "new").to_csv(folder / "few.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for kind, flags in FITS.items():
            assert main(shlex.split(f"fit {READ} {flags} -o {kind}")) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(command, status=0):
        capsys.readouterr()
        code, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert code == status, err
        return err if status else out

    return run


def table(text):
    return pd.read_csv(io.StringIO(text), index_col=0)


def read(name):
    return dyad.read(
        name, dyad_features=["price", "organic"], context_features=["age", "sex"], **LAYOUT
    )


def test_flags_imply_the_model_and_its_parameters(run):
    mixed, classes = dyad.load("mixed"), dyad.load("classes")
    assert mixed.random == {"price": "lognormal", "organic": "normal"}
    assert (mixed.correlated, mixed.n_draws, classes.membership) == (True, 50, ["age", "sex"])
    assert "logarithm of the taste's size: price (negative)" in run("summary mixed")


@EACH
def test_reports_are_the_models(run, kind):
    model, few = dyad.load(kind), read("few.csv")
    assert_allclose(table(run(f"summary {kind} --robust --csv")), model.summary(robust=True))
    assert_allclose(table(run(f"summary {kind} few.csv --shares --csv")), model.shares(few))
    worth = json.loads(run(f"summary {kind} --willingness-to-pay price --statistics"))
    assert worth["rows"][0]["wtp"] == pytest.approx(model.willingness_to_pay("price").wtp.iloc[0])
    for data, known in ("", model), ("few.csv", model.fold_in(few)):
        people = table(run(f"summary {kind} {data} --people --csv"))
        assert people.index.tolist() == known.context_names_.tolist()
        assert_allclose(people[["price", "organic"]], known.tastes_)
        if kind != "mixed":
            assert_allclose(people[["p.class1", "p.class2"]], known.class_probabilities_)


@pytest.mark.parametrize("kind", ["classes", "terms"])
def test_clusters_and_levels_come_from_the_training_file(run, kind):
    model = dyad.load(kind)
    found = table(run(f"summary {kind} --cluster person --csv"))
    assert_allclose(found, model.summary(robust=True), rtol=1e-5, atol=1e-9)
    found = table(run(f"summary {kind} --willingness-to-pay price --by sex --csv"))
    expected = model.willingness_to_pay("price", read("offers.csv"), by="sex")
    assert found.index.tolist() == ["f", "m"]
    assert_allclose(found.wtp, expected.wtp)


def test_the_picture_is_written(run):
    run("summary classes --plot tastes.png")
    assert Path("tastes.png").read_bytes().startswith(b"\x89PNG")


@EACH
def test_rank_integrates_over_tastes(run, kind):
    model, few = dyad.load(kind), read("few.csv")
    ranked = table(run(f"rank {kind} few.csv --top 3")).sort_values(["context", "item"])
    assert_allclose(ranked.p_first, model.predict_proba(few).ravel())
    assert_allclose(ranked.p_top_3, 1, atol=1e-6)
    assert np.abs(ranked.p_first - softmax(model.decision_function(few), 1).ravel()).max() > 0.01


def test_classes_rank_labels_for_a_table_of_people(run):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"sex": rng.choice(["f", "m"], 150)})
    signs = np.where(rng.random(150) < np.where(people.sex == "f", 0.8, 0.2), 1, -1)
    people[list("abcd")] = signs[:, None] * np.arange(4) + rng.gumbel(size=(150, 4))
    people.to_csv("labels.csv", index=False)
    Path("two.csv").write_text("id,sex\nu,f\nv,m\n")
    run("fit labels.csv --scores a b c d --membership sex --set n_init=2 -o labels")
    ranked = table(run("rank labels --contexts two.csv")).sort_values(["context", "item"])
    expected = dyad.load("labels").predict_proba(pd.DataFrame({"sex": ["f", "m"]}))
    assert_allclose(ranked.p_first, expected.ravel())
    assert_allclose(
        table(run("summary labels --contexts two.csv --shares --csv")).share, expected.mean(0)
    )
    assert "needs --contexts" in run("rank labels", 1)
    assert "one set of tastes" in run("map labels --contexts two.csv -o map.png", 1)


def test_best_and_worst_pick_their_rule_and_draws_are_refused(run):
    rng = np.random.default_rng(0)
    marks = pd.DataFrame([rng.permutation([1, 0, 0, -1]) for _ in range(40)], columns=list("abcd"))
    marks.to_csv("marks.csv", index=False)
    run("fit marks.csv --scores a b c d --classes 1 -o marks")
    assert dyad.load("marks").ties == "best_worst"
    Path("votes.csv").write_text("model_a,model_b,winner\na,b,model_a\na,b,tie\nb,a,model_a\n")
    assert "half a win" in run("fit votes.csv --n-draws 9 -o x", 1)


def test_evaluate_takes_the_models_likelihood(run, monkeypatch):
    monkeypatch.setattr(dyad.LatentClassPL, "_log_loss", lambda *_: 0.125)
    figures = table(run(f"evaluate {READ} --classes 2 --set n_init=1 --folds 2 --csv"))
    assert figures.log_loss["LatentClassPL"] == pytest.approx(0.125)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"fit {READ} --n-draws 9 --classes 2 -o x", "either random tastes"),
        (f"fit {READ} --model BilinPL --classes 2 -o x", "--classes is for LatentClassPL"),
        (f"fit {READ} --random price=lognorm -o x", "price=lognorm"),
        (f"fit {READ} --correlated --checkpoint k -o x", "writes no checkpoints"),
        (f"fit {READ} --correlated --scheduler local -o x", "no full-batch objective"),
        ("leaderboard mixed", "has no leaderboard"),
        ("summary mixed --cluster task", "lie in several clusters"),
        ("summary mixed --against classes", "compare the BICs"),
        ("summary mixed --people --shares", "goes with none"),
        ("summary mixed --plot tastes.txt", "must end in"),
    ],
)
def test_refusals(run, command, message):
    assert message in run(command, 1)
