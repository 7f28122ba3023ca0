"""Default parameters on the papers' data."""

import defaults
import experiments
import numpy as np
import pytest

from dyad import BilinPL, LinPL, PlackettLuce, PLNet
from dyad.model_selection import k_fold


def mean_tau(model, ga_tsp, M, N):
    splits = (ga_tsp.split(M, N, repetition) for repetition in range(1, 11))
    return np.mean([model.fit(train).score(test) for train, test in splits])


def test_bilinpl_reaches_table_4(shared, ga_tsp):
    """The bar is Table 4 of Schäfer and Hüllermeier (2018), less its sampling error.

    The splits here are not the draws behind the table, and each side is a mean of ten splits.
    """
    table = shared.csv("published/2018_table4.csv").query("method == 'BilinPL' and N <= 90")
    assert len(table) == 12
    ours = np.array([mean_tau(BilinPL(), ga_tsp, cell.M, cell.N) for cell in table.itertuples()])
    errors = table["sd"].to_numpy() * np.sqrt(2 / 10)  # of a difference between two such means
    assert np.all(ours > table["tau"] - 3 * errors)
    assert ours.mean() > table["tau"].mean() - np.linalg.norm(errors) / len(table)


@pytest.mark.filterwarnings("ignore:these labels never occur")
def test_linpl_learns_from_a_few_observations_of_each_label(ga_tsp):
    assert mean_tau(LinPL(), ga_tsp, 5, 90) >= 0.55  # published: 0.575


@pytest.mark.parametrize(
    ("dataset", "least_tau"), [("bundled", 0.775), ("OPENML-WEKA", 0.43), ("carconf", 0.21)]
)
def test_the_defaults_do_not_lose_to_a_model_without_features(shared, dataset, least_tau):
    folds = list(k_fold(defaults.load(shared.folder, dataset), random_state=1))
    simple = defaults.held_out(folds, PlackettLuce())[1]
    for model in LinPL(), BilinPL(item_effects=True):
        tau, loss = defaults.held_out(folds, model)
        assert tau >= least_tau
        assert loss < 1.01 * simple


def test_the_table_of_defaults_resumes(shared, tmp_path, capsys, monkeypatch):
    arguments = [str(shared.folder), "--only", "iris", "--out", str(tmp_path), "--jobs", "1"]
    defaults.main(arguments)
    first = capsys.readouterr().out
    assert "| iris | LinPL | 0.8" in first
    monkeypatch.setattr(defaults, "load", None)
    defaults.main(arguments)
    assert capsys.readouterr().out == first


def test_plnet_reaches_table_4(ga_tsp):
    assert mean_tau(PLNet(random_state=0), ga_tsp, 30, 90) >= 0.79


@pytest.mark.parametrize("name", ["table2", "poster"])
def test_methods_reach_their_published_mean_on_three_small_sets(shared, name):
    cells = experiments.plan(shared.folder, name)[1]
    cells = cells[
        cells["dataset"].isin(["housing", "vowel", "wine"]) & (cells["missing_percent"] != 30)
    ]
    for (rate, method), published in cells.groupby(["missing_percent", "method"]):
        ours = [
            experiments.kebi_cell(shared.folder, dataset, rate, method)["ours"]
            for dataset in published["dataset"]
        ]
        assert np.mean(ours) > published["tau"].mean() - 0.02, (rate, method)


def test_sidra_beats_the_cosine_on_images(shared):
    curve = experiments.images_cell(shared.folder, "selective", 0)["curve"]
    assert curve[-1]["map"] > curve[0]["map"] + 0.09


def test_experiments_resume(shared, tmp_path, capsys, monkeypatch):
    arguments = [
        str(shared.folder),
        "--only",
        "emotions",
        "fig4",
        "--out",
        str(tmp_path),
        "--jobs",
        "1",
    ]
    monkeypatch.setattr(experiments, "CURVE_SIZES", (20,))
    monkeypatch.setattr(experiments, "CURVE_LABELS", (4, 5))
    monkeypatch.setattr(experiments, "REPETITIONS", (1, 2))
    experiments.main(arguments)
    first = capsys.readouterr().out
    loss = next(line for line in first.splitlines() if "PLNet" in line).split("|")[2]
    assert float(loss) < 0.2
    assert (tmp_path / "learning-curves.png").stat().st_size > 10_000
    monkeypatch.setattr(experiments, "real_data", None)
    experiments.main(arguments)
    assert capsys.readouterr().out == first
