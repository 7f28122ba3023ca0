"""The mixtures on held-out camera choices, and the coverage of their intervals in simulations.

    python bench/mixtures.py DATA_FOLDER [--rscript PATH] [--repeats 200]

With an Rscript that has bayesm, that is compared too. docs/mixtures.md has the results.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from experiments import markdown

import dyad

HELD_OUT = 3  # of each person's 16 tasks
MODELS = {
    "BilinPL": dyad.BilinPL(),
    "LatentClassPL, 5 classes": dyad.LatentClassPL(n_classes=5, alpha=0.1, random_state=0),
    "MixedPL": dyad.MixedPL(random_state=0),
    "MixedPL, correlated": dyad.MixedPL(correlated=True, random_state=0),
}


def figures(chances, test, start):
    chosen = test["choice"].to_numpy().reshape(chances.shape).argmax(axis=1)
    return {
        "Log-loss": -np.log(chances[np.arange(len(chosen)), chosen]).mean(),
        "Hit rate": np.mean(chances.argmax(axis=1) == chosen),
        "Seconds": time.perf_counter() - start,
    }


def camera(folder, rscript):
    table = pd.read_csv(folder / "choice/camera.csv.gz")
    parts = [rows for _, rows in table.groupby(table["task"] > 16 - HELD_OUT)]
    layout = {"ranking": "set", "context": "id", "item": "alt", "chosen": "choice"}
    features, rows = list(table.columns[4:]), {}
    train, test = (
        dyad.read(part.assign(set=part.index // 5), dyad_features=features, **layout)
        for part in parts
    )
    for name, model in MODELS.items():
        start = time.perf_counter()
        model.set_params(formula=" + ".join(features)).fit(train)
        rows[name] = figures(model.predict_proba(test), parts[1], start)
        print(name, rows[name], flush=True)
    if rscript:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, f"{name}.csv") for name in ("train", "test", "out")]
            for part, path in zip(parts, paths, strict=False):
                part.to_csv(path, index=False)
            start, script = time.perf_counter(), Path(__file__).with_name("bayesm_peer.R")
            subprocess.run([rscript, script, *paths], check=True, stdout=subprocess.DEVNULL)
            chances = pd.read_csv(paths[2])["chance"].to_numpy().reshape(-1, 5)
        rows["bayesm"] = figures(chances, parts[1], start)
    return pd.DataFrame(rows).T.rename_axis("Model")


def survey(tastes, ages, rng):
    """Return six choices of one out of three, for each person."""
    table = pd.DataFrame(rng.standard_normal((18 * len(tastes), 2)), columns=["price", "size"])
    table["task"], table["person"] = table.index // 3, table.index // 18
    appeal = (table[["price", "size"]] * tastes[table.person]).sum(axis=1)
    appeal += rng.gumbel(size=len(table))
    table["chosen"] = appeal == appeal.groupby(table.task).transform("max")
    layout = {"ranking": "task", "context": "person", "chosen": "chosen"}
    if ages is not None:
        table["age"], layout["context_features"] = ages[table.person], ["age"]
    return dyad.read(table, dyad_features=["price", "size"], **layout)


def correlated_tastes(rng):
    tastes = rng.multivariate_normal([-1, 0.5], [[0.64, 0.48], [0.48, 1]], 400)
    model = dyad.MixedPL(correlated=True, n_draws=256, random_state=rng.integers(2**31))
    return model.fit(survey(tastes, None, rng)), [-1, 0.5, 0.8, 1, 0.6]


def classes(rng):
    ages, tastes = rng.standard_normal(400), np.array([[-2, 0.5], [-0.5, -1]])
    data = survey(tastes[1 * (rng.logistic(size=400) < ages - 0.7)], ages, rng)
    return dyad.LatentClassPL(n_init=3, random_state=0).fit(data), [*tastes.ravel(), -0.7, 1]


def coverage(repeats):
    rows = {}
    for simulate in correlated_tastes, classes:
        tables = []
        for seed in range(repeats):
            model, truth = simulate(np.random.default_rng(seed))
            plain, robust = (model.summary(robust=flag)[: len(truth)] for flag in (False, True))
            columns = {"Bias": plain["coef"] - truth}
            for name, table in ("Model-based", plain), ("Robust", robust):
                columns[name] = (table["low"] < truth) & (table["high"] > truth)
            tables.append(pd.DataFrame(columns, dtype=float))
        rows[simulate.__name__] = sum(tables) / repeats
    return pd.concat(rows.values()).rename_axis("Parameter")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rscript")
    parser.add_argument("--repeats", type=int, default=200)
    arguments = parser.parse_args()
    print(markdown(coverage(arguments.repeats).round(3)), flush=True)
    print(markdown(camera(arguments.folder, arguments.rscript).round(3)))
