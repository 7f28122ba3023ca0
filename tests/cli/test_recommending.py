"""The commands on a log of interactions."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dyad
from dyad.baselines import Popularity
from dyad.cli import main
from dyad.model_selection import train_test_split

_rng = np.random.default_rng(0)
_user, _film = np.nonzero(np.kron(np.eye(3), np.ones((20, 8))) + 0.05 > 2 * _rng.random((60, 24)))
LOG = pd.DataFrame({"userId": _user + 100, "movieId": 50 - _film})
LOG["rating"] = _rng.choice([1, 4, 5], len(LOG), p=[0.1, 0.4, 0.5])
LOG["timestamp"] = 881250949 + _rng.permutation(len(LOG))
FILMS = pd.DataFrame({"movieId": 50 - np.arange(24), "genre": np.repeat(list("abc"), 8)})
FLAGS = "--threshold 4 --set n_components=4"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command, and returns its table, or else its stderr."""
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)
    LOG.to_csv("u.data", index=False, header=False, sep="\t")
    FILMS.to_csv("films.csv", index=False)

    def run(command, status=0):
        code, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert code == status, err
        return pd.read_csv(io.StringIO(out)) if "--csv" in command else err

    return run


def seen(table, log=LOG):
    return table.merge(log, left_on=["context", "item"], right_on=["userId", "movieId"])


@pytest.mark.parametrize(
    "data",
    [
        "log.csv",
        "u.data",
        "u.data --user 1 --item 2 --rating 3",
        "log.csv --items films.csv",
        "u.data --items films.csv",
    ],
)
def test_each_user_gets_the_best_unseen_items(run, data):
    run(f"fit {data} {FLAGS} -o m.dyad")
    model, table = dyad.load("m.dyad"), run("rank m.dyad --top 3 --csv")
    assert isinstance(model, dyad.FactorPL)
    users = table.context.unique()
    assert sorted(users) == list(range(100, 160))
    utilities = pd.DataFrame(model.decision_function(users), users, model.item_names_)
    for user, rows in table.groupby("context"):
        best = utilities.loc[user].drop(LOG.movieId[LOG.userId == user]).nlargest(3)
        assert_allclose(rows.utility, best, rtol=1e-5)
        assert_allclose(utilities.loc[user, rows.item], best, rtol=1e-5)
    assert len(seen(run("rank m.dyad --among all --csv"))) > len(LOG) / 2


@pytest.mark.parametrize("items", ["", "--items films.csv"])
def test_a_newer_log_brings_its_users(run, items):
    run(f"fit log.csv {items} {FLAGS} -o m.dyad")
    new = pd.DataFrame({"userId": [1, 1, 1, 100, 2], "movieId": [27, 28, 29, 40, 50]})
    new.assign(rating=[5, 5, 5, 5, 1]).to_csv("new.csv", index=False)
    table = run("rank m.dyad new.csv --top 24 --csv")
    assert table.groupby("context").size()[[1, 2]].tolist() == [21, 23]
    assert set(table.context) == {1, 2, 100}
    assert seen(table, pd.concat([LOG, new])).empty
    assert set(table.item[table.context == 1][:3]) < set(range(30, 35))
    Path("new.csv").write_text("userId,movieId\n1,27\n1,28\n1,29\n1,99\n")
    assert "lacks the items 99" in run("rank m.dyad new.csv --top 24 -o best.csv")
    assert pd.read_csv("best.csv").item.tolist() == table.item[table.context == 1].tolist()


def test_some_users_and_new_items(run):
    run(f"fit log.csv --items films.csv {FLAGS} -o m.dyad")
    Path("users.csv").write_text("userId\n159\n100\n")
    Path("new.csv").write_text("movieId,genre\n1,a\n2,b\n3,c\n")
    table = run("rank m.dyad --contexts users.csv --items new.csv --top 1 --csv")
    assert table[["context", "item"]].to_numpy().tolist() == [[159, 3], [100, 1]]
    assert len(run("rank m.dyad log.csv --items new.csv --csv")) == 180


def test_users_with_features(run):
    users = pd.DataFrame({"userId": range(100, 160), "club": np.repeat(list("xyz"), 20)})
    users.to_csv("users.csv", index=False)
    run(f"fit log.csv --contexts users.csv {FLAGS} -o m.dyad")
    table = run("rank m.dyad --csv")
    assert (len(table), len(seen(table))) == (600, 0)
    Path("new.csv").write_text("userId,club\n1,z\n")
    assert set(run("rank m.dyad --contexts new.csv --top 3 --csv").item) < set(range(27, 35))


def test_a_log_that_has_moved(run):
    run("fit log.csv --threshold 4 --model popularity -o m.dyad")
    expected = run("rank m.dyad --csv")
    Path("log.csv").rename("moved.csv")
    assert "name their log" in run("rank m.dyad", 1)
    pd.testing.assert_frame_equal(run("rank m.dyad moved.csv --csv"), expected)
    counts = LOG.movieId[LOG.rating >= 4].value_counts()
    assert run("rank m.dyad --among all --csv").utility.tolist() == counts.tolist()[:10]


def test_shards(run):
    run("convert log.csv --threshold 4 --shard-rows 100 -o shards")
    run("fit shards --set n_components=4 -o m.dyad")
    table = run("rank m.dyad log.csv --csv")
    assert (len(table), len(seen(table))) == (600, 0)


@pytest.mark.parametrize("hold_out", ["interactions", "time", "cold_items"])
@pytest.mark.filterwarnings("ignore:these labels never occur")  # popularity, of cold items
def test_evaluate(run, hold_out):
    flags = f"--items films.csv {FLAGS} --hold-out {hold_out} --test-size 0.25 --top 3"
    table = run(f"evaluate log.csv {flags} --csv").set_index("model")
    data = dyad.read("log.csv", items="films.csv", threshold=4)
    train, test = train_test_split(data, hold_out=hold_out, random_state=0)
    expected = dyad.metrics.top_k_scores(Popularity().fit(train), test, k=3, exclude=train)
    assert_allclose(table.loc["popularity", expected.index], expected)
    assert (table.loc["FactorPL"] > table.loc["popularity"] + 0.1).all()


def test_folds_and_mistakes(run):
    table = run(f"evaluate log.csv {FLAGS} --folds 2 --csv")
    assert list(table) == ["model", "ndcg@10", "ndcg@10_sd", "recall@10"]
    for flags, message in {
        "--hold-out dyads": "one of interactions",
        "--hold-out cold-items": "--items",
        "--hold-out time --folds 3": "--test-size",
    }.items():
        assert message in run(f"evaluate log.csv {FLAGS} {flags}", 1)


def test_a_table_of_results_is_completed_for_its_contexts(run):
    run("fit log.csv --ranking userId --item movieId --score timestamp --model FactorPL -o m.dyad")
    assert sorted(run("rank m.dyad --top 1 --csv").context) == list(range(100, 160))
