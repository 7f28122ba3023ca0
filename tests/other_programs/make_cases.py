"""Draw the small tables that the other programs and the tests both fit."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

ITEMS = np.array(list("abcde"))


def survey(rng, people=60):
    """Each person ranks five items. The tiers are the same preferences, coarsened into ties."""
    person, item = np.divmod(np.arange(people * 5), 5)
    table = pd.DataFrame({"person": person, "item": ITEMS[item], "region": person % 12})
    table["age"] = rng.normal(size=people)[person]
    table["size"] = np.array([0.0, 1.0, -0.5, 2.0, 0.5])[item]
    table["price"] = rng.uniform(1, 4, len(table))
    table["count"] = rng.integers(1, 5, people)[person]
    table["weight"] = rng.uniform(0.3, 3, people)[person]
    appeal = (0.5 + 0.4 * table.age) * table["size"] - 0.8 * table.price
    appeal += rng.gumbel(size=len(table))
    table["rank"] = appeal.groupby(person).rank(ascending=False).astype(int)
    table["tier"] = appeal.round().groupby(person).rank("dense", ascending=False).astype(int)
    return table


def votes(rng, n=200):
    """Two items meet, and the first scores 1, 0 or, for a draw, a half."""
    pairs = np.array([rng.choice(5, 2, replace=False) for _ in range(n)])
    lead = 0.4 * (pairs[:, 0] - pairs[:, 1]) + rng.logistic(size=n)
    score = np.where(np.abs(lead) < 0.5, 0.5, lead > 0)
    return pd.DataFrame({"first": ITEMS[pairs[:, 0]], "second": ITEMS[pairs[:, 1]], "score": score})


def choices(rng, people=80, tasks=6):
    """Each person chooses several times among two to four offers, with tastes from two groups."""
    sizes = rng.integers(2, 5, people * tasks)
    task = np.repeat(np.arange(len(sizes)), sizes)
    person = task // tasks
    item = np.concatenate([np.sort(rng.choice(4, size, replace=False)) for size in sizes])
    age = rng.normal(size=people)
    group = (age + rng.logistic(size=people) > 0.6).astype(int)
    tastes = np.array([[-0.5, 1.6], [-2.0, -0.2]])[group] + rng.normal(0, 0.3, (people, 2))
    table = pd.DataFrame({"person": person, "task": task, "item": ITEMS[item], "age": age[person]})
    table["price"] = rng.uniform(1, 4, len(table))
    table["quality"] = rng.normal(size=len(table))
    appeal = (table[["price", "quality"]] * tastes[person]).sum(axis=1)
    appeal += rng.gumbel(size=len(table))
    table["chosen"] = (appeal == appeal.groupby(task).transform("max")).astype(int)
    return table


def points(rng, n=12):
    """A start in the plane, and then the points' dissimilarities, which no plane holds."""
    true = rng.normal(size=(n, 3)) * [2, 1.5, 0.5]
    start = true[:, :2] + rng.normal(0, 0.3, (n, 2))
    columns = ["x", "y", *(f"to_{i}" for i in range(n))]
    return pd.DataFrame(np.hstack([start, squareform(pdist(true))]), columns=columns)


if __name__ == "__main__":
    for seed, draw in enumerate([survey, votes, choices, points]):
        path = Path(__file__).with_name(f"{draw.__name__}.csv")
        draw(np.random.default_rng(seed)).round(2).to_csv(path, index=False, lineterminator="\n")
