"""What ``dyad map`` colours and names."""

import numpy as np
import pandas as pd
import pytest

from dyad.cli import main, maps

# Both sides' ids are shuffled row numbers, so that a join by position would show.
PEOPLE = pd.DataFrame({"who": [3, 0, 5, 1, 4, 2], "age": [0.0, 1, 2, 3, 4, 5]})
PEOPLE["town"] = list("aabbcc")
DISHES = pd.DataFrame({"dish": [2, 0, 3, 1], "heat": [-1.5, -0.5, 0.5, 1.5]})


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    """Fit a model, and return the list of the options that maps are drawn with."""
    monkeypatch.chdir(tmp_path)
    rows = PEOPLE.merge(DISHES, how="cross").sample(frac=1, random_state=0)
    rows["liking"] = rows.eval("(age - 2.4) * heat") + np.random.default_rng(0).gumbel(size=24)
    rows[["who", "dish", "liking"]].to_csv("data.csv", index=False)
    PEOPLE.to_csv("people.csv", index=False)
    DISHES.to_csv("dishes.csv", index=False)
    fit = "fit data.csv --ranking who --item dish --score liking --contexts people.csv"
    assert main(f"{fit} --context-features age --items dishes.csv --alpha 1 -o m.dyad".split()) == 0
    calls = []
    monkeypatch.setattr(maps, "draw", lambda fitted, path, **options: calls.append(options))
    return calls


@pytest.mark.parametrize("column", ["age", "town"])
@pytest.mark.parametrize(
    "data", ["data.csv", "--contexts people.csv", "--contexts people.csv --items dishes.csv"]
)
def test_colours_go_with_their_ids(drawn, data, column):
    flags = f"--context-color {column} --item-color heat --context-labels 2 --item-labels 3"
    assert main(f"map m.dyad {data} {flags} -o map.png".split()) == 0
    (options,) = drawn
    assert options["context_color"].to_dict() == PEOPLE.set_index("who")[column].to_dict()
    assert options["item_color"].to_dict() == DISHES.set_index("dish")["heat"].to_dict()
    assert (options["max_context_labels"], options["max_labels"]) == (2, 3)


def test_errors(drawn, capsys):
    for flags, message in {
        "--context-color liking": "a ranking needs one value",
        "--item-color salt": "has no column 'salt'",
        "--context-labels -1": "--context-labels must be 0 or more",
    }.items():
        assert main(f"map m.dyad data.csv {flags} -o map.png".split()) == 1
        assert message in capsys.readouterr().err
    assert not drawn
