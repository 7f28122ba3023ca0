"""Write the simulated survey of the manual: 400 people pick their top three of six coffees.

python examples/simulate_survey.py examples/survey
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import dyad

COFFEES = pd.DataFrame(
    {
        "price": [2.0, 2.5, 3.0, 3.5, 4.0, 3.0],
        "roast": ["dark", "light", "dark", "light", "dark", "light"],
        "organic": [0, 0, 1, 1, 1, 0],
    },
    pd.Index(["House", "Morning", "Forest", "Highland", "Reserve", "City"], name="coffee"),
)


def repeated_choices(rng: np.random.Generator) -> pd.DataFrame:
    """Let 150 people, whose tastes differ, each choose eight times among three offers."""
    task = np.arange(150 * 8).repeat(3)
    offers = pd.DataFrame({"person": task // 8, "task": task})
    offers["price"] = rng.uniform(2, 4, len(task)).round(1)
    offers["organic"] = rng.integers(2, size=len(task))
    thrift = rng.lognormal(0, 0.5, 150)[offers["person"]]
    zeal = rng.normal(1, 1.5, 150)[offers["person"]]
    appeal = zeal * offers["organic"] - thrift * offers["price"] + rng.gumbel(size=len(task))
    return offers.assign(chosen=(appeal == appeal.groupby(task).transform("max")).astype(int))


def main(folder: Path) -> None:
    """Write the answers, the coffees, an offer with one more, and a second study's choices."""
    rng = np.random.default_rng(0)
    student = rng.integers(2, size=400)
    price, light, organic = COFFEES.assign(roast=COFFEES["roast"] == "light").to_numpy(float).T
    utilities = -(1.0 + 0.5 * student[:, None]) * price + 0.4 * light + 0.8 * organic
    best = dyad.distribution.sample(utilities, random_state=0)[:, :3]
    answers = pd.DataFrame(COFFEES.index.to_numpy()[best], columns=["First", "Second", "Third"])
    answers.insert(0, "Student", np.where(student, "yes", "no"))
    offer = COFFEES.copy()
    offer.loc["Meadow"] = 2.8, "light", 1

    folder.mkdir(exist_ok=True)
    answers.to_csv(folder / "answers.csv", sep=";", index=False)
    for name, table in ("coffees", COFFEES), ("offer", offer):
        table.to_csv(folder / f"{name}.csv", sep=";", decimal=",")
    repeated_choices(rng).to_csv(folder / "choices.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
