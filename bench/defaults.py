"""Compare the linear models' defaults with a model without features, and with the best penalties.

    python bench/defaults.py DATA_FOLDER [--only svm beans] [--out build/experiments]

Each finished cell is kept in the output folder, so a run that is stopped goes on where it was.
docs/accuracy.md has the method and the results.
"""

import argparse
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import real_data
from experiments import markdown, remembered
from joblib import Parallel, delayed
from tqdm import tqdm

from dyad import BilinPL, IdentifiabilityWarning, LinPL, PlackettLuce, Rankings, read
from dyad.datasets import load_ga_tsp
from dyad.metrics import kendall_tau, log_loss
from dyad.model_selection import k_fold

MODELS = {
    "PlackettLuce": PlackettLuce,
    "LinPL": LinPL,
    "BilinPL": lambda **options: BilinPL(item_effects=True, **options),
}
GRID = 10.0 ** np.arange(-4, 8.1, 0.5)


def bundled(_):
    problems, configurations, results = load_ga_tsp(as_frames=True)
    return read(results, problems, configurations, score="tour_length", lower_is_better=True)


def svm(folder):
    files = [
        folder / "configurations" / "svm" / f"{name}.csv.gz"
        for name in ("accuracy", "datasets", "configurations")
    ]
    return read(*files, ranking="dataset", scores="*")


def beans(folder):
    layout = {"context": "farm", "unranked": "unobserved"}
    return read(folder / "choice/beans_long.csv.gz", context_features=["maxTN", "season"], **layout)


def carconf(folder):
    people = ["sex", "age", "segment"]
    layout = {"ranks": "*", "unranked": "below", "context_features": people, "categorical": people}
    return read(folder / "choice/carconf.csv.gz", **layout)


def decided(votes, first, second, first_won):
    """Return the votes that have a winner, with the columns won and lost."""
    votes = votes[votes["winner"].isin(first_won) & (votes[first] != votes[second])]
    won = votes["winner"] == first_won[0]
    return votes.assign(
        won=votes[first].where(won, votes[second]), lost=votes[second].where(won, votes[first])
    )


def llmfao(folder):
    votes = decided(pd.read_csv(folder / "arena/llmfao.csv.gz"), "left", "right", ["left", "right"])
    return read(votes, winner="won", loser="lost", context="prompt", context_features="category")


def battles(folder, n_noise):
    sides = ["model_a", "model_b"]
    votes = decided(pd.read_csv(folder / "arena/battles.csv.gz"), *sides, sides)
    noise = np.random.default_rng(0).standard_normal((len(votes), n_noise)) if n_noise else None
    return Rankings.from_pairs(votes["won"].to_numpy(), votes["lost"].to_numpy(), contexts=noise)


LOADERS = {
    "bundled": bundled,
    "OPENML-WEKA": lambda folder: read(folder / "aslib/OPENML-WEKA-2017-ALGO"),
    "SAT11-HAND": lambda folder: read(folder / "aslib/SAT11-HAND-ALGO"),
    "svm": svm,
    "beans": beans,
    "carconf": carconf,
    "llmfao": llmfao,
    **{f"battles+{n}": lambda folder, n=n: battles(folder, n) for n in (0, 64, 384)},
}


def load(folder, dataset):
    if dataset in LOADERS:
        return LOADERS[dataset](folder)
    X, ranks = real_data.kebi(folder, dataset)
    return Rankings.from_ranks(ranks, contexts=X)


def held_out(folds, model):
    """Return the mean tau and log-loss over the folds."""
    figures = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", IdentifiabilityWarning)  # a fold may lack an item
        warnings.filterwarnings("ignore", ".* has stray values")  # the data are used as they come
        for train, test in folds:
            utilities = model.fit(train).utilities(test)
            figures.append([kendall_tau(test, utilities=utilities), log_loss(test, utilities)])
    return np.mean(figures, axis=0)


def best_on_grid(folds, method, start):
    """Return the least test loss that moving one block's penalty at a time along the grid finds."""

    @cache
    def loss(places):
        alpha = {name: GRID[place] for name, place in zip(start, places, strict=True)}
        return held_out(folds, MODELS[method](alpha=alpha, tol=1e-4))[1]

    best = tuple(int(np.argmin(np.abs(np.log(GRID / alpha)))) for alpha in start.values())
    while True:
        near = [
            (*best[:block], best[block] + step, *best[block + 1 :])
            for block in range(len(best))
            for step in (-4, -1, 1, 4)
            if 0 <= best[block] + step < len(GRID)
        ]
        better = min(near, key=loss)
        if loss(better) > loss(best) * (1 - 1e-4):
            return min(loss(best), loss(better))
        best = better


def default_cell(folder, dataset, method):
    rankings = load(folder, dataset)
    if method == "BilinPL" and rankings.items is None:
        return {}  # it is LinPL then
    folds, model = list(k_fold(rankings, random_state=0)), MODELS[method]()
    tau, loss = held_out(folds, model)
    best = np.nan if method == "PlackettLuce" else best_on_grid(folds, method, model.alphas_)
    return {"tau": tau, "loss": loss, "best": best}


def report(results):
    plain = results[results["method"] == "PlackettLuce"].set_index("dataset")
    fits = results[results["method"] != "PlackettLuce"].dropna(subset="loss").set_index("dataset")
    base = plain.loc[fits.index]
    columns = {
        "model": fits["method"].to_numpy(),
        "tau": fits["tau"].map("{:.3f}".format).to_numpy(),
        "PlackettLuce's": base["tau"].map("{:.3f}".format).to_numpy(),
        "log-loss": fits["loss"].map("{:.4g}".format).to_numpy(),
        "over PlackettLuce": [f"{x:+.1%}" for x in fits["loss"].to_numpy() / base["loss"] - 1],
        "over the best": [f"{x:+.1%}" for x in fits["loss"] / fits["best"] - 1],
    }
    return markdown(pd.DataFrame(columns, fits.index))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that docs/accuracy.md describes")
    parser.add_argument("--only", nargs="+", metavar="DATASET")
    parser.add_argument("--out", type=Path, default=Path("build/experiments"))
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    kebi = sorted(path.name.split(".")[0] for path in (args.data / "kebi").glob("*.csv.gz"))
    names = args.only or [*LOADERS, *kebi]
    cells = [{"dataset": dataset, "method": method} for dataset in names for method in MODELS]
    jobs = (delayed(remembered)(default_cell, args.data, args.out, cell) for cell in cells)
    found = Parallel(args.jobs, batch_size=1, return_as="generator")(jobs)
    figures = pd.DataFrame(tqdm(found, "defaults", len(cells), disable=None))
    print(report(pd.DataFrame(cells).join(figures)))


if __name__ == "__main__":
    main()
