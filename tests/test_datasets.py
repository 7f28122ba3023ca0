import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dyad.cli import main
from dyad.datasets import load_ga_tsp, make_dyad_ranking


def test_generator_draws_first_places_with_their_probabilities():
    rankings, W = make_dyad_ranking(20_000, 4, coef_std=0.5, return_coef=True, random_state=0)
    worths = np.exp((rankings.contexts @ W[:-1] + W[-1]) @ rankings.items.T)
    expected = (worths / worths.sum(axis=1, keepdims=True)).mean(axis=0)
    np.testing.assert_allclose((rankings.to_ranks() == 1).mean(axis=0), expected, atol=0.01)
    assert make_dyad_ranking(500, 10, missing=0.3, random_state=0).n_entries == pytest.approx(
        3500, abs=120
    )


def test_the_example_script_reproduces_the_bundled_data(tmp_path, monkeypatch):
    script = Path(__file__).parents[1] / "examples" / "measure_ga_tsp.py"
    monkeypatch.setattr(sys, "argv", [script.name, str(tmp_path), "--problems", "1"])
    runpy.run_path(str(script), run_name="__main__")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "results.csv"), load_ga_tsp(as_frames=True)[2][:72]
    )


def test_demo_refuses_an_unknown_problem(capsys):
    assert main(["demo", "--problem", "paris"]) == 1
    assert "no problem 'paris'" in capsys.readouterr().err
