"""Default parameters on the papers' data."""

import experiments
import numpy as np
import pytest

from dyad import BilinPL, PLNet


def mean_tau(model, ga_tsp, M, N):
    splits = (ga_tsp.split(M, N, repetition) for repetition in range(1, 11))
    return np.mean([model.fit(train).score(test) for train, test in splits])


def test_bilinpl_reaches_table_4(ga_tsp):
    cells = {
        (M, N): mean_tau(BilinPL(), ga_tsp, M, N) for M in (5, 10, 20, 30) for N in (30, 60, 90)
    }
    assert np.mean(list(cells.values())) >= 0.7755
    assert cells[5, 30] >= 0.727


def test_plnet_reaches_table_4(ga_tsp):
    assert mean_tau(PLNet(random_state=0), ga_tsp, 30, 90) >= 0.79


@pytest.mark.parametrize("name", ["table2", "poster"])
def test_methods_reach_their_published_mean_on_three_small_sets(shared, name):
    cells = experiments.plan(shared.folder, name)[1]
    cells = cells[cells["dataset"].isin(["housing", "vowel", "wine"])]
    for (rate, method), own in cells.groupby(["missing_percent", "method"]):
        ours = [
            experiments.kebi_cell(shared.folder, dataset, rate, method)["ours"]
            for dataset in own["dataset"]
        ]
        assert np.mean(ours) > own["tau"].mean() - 0.02, (rate, method)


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
