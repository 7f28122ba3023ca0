"""Rerun the two papers' experiments, and print our results beside the published ones (in brackets).

    python bench/experiments.py DATA_FOLDER [--only table2 poster] [--out build/experiments]

Each finished cell is kept in the output folder, so a run that is stopped goes on where it was.
Every method runs with its default parameters. docs/accuracy.md has the method and the results.
"""

import argparse
import json
import warnings
from pathlib import Path

import figures
import numpy as np
import pandas as pd
import real_data
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, label_ranking_loss
from sklearn.model_selection import KFold, train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from dyad import (
    IBPL,
    BilinPL,
    IdentifiabilityWarning,
    LinPL,
    PLNet,
    Rankings,
    SiDRa,
    UnusedDataWarning,
    baselines,
)
from dyad.datasets import make_dyad_ranking
from dyad.metrics import kendall_tau
from dyad.model_selection import delete_labels

METHODS = {
    "AR": baselines.AverageRanks,
    "BilinPL": BilinPL,
    "CC": baselines.ConstraintClassification,
    "IB-Mal": baselines.IBMallows,
    "IB-PL": IBPL,
    "Lin-LL": baselines.LinLL,
    "LinPL": LinPL,
    "PLNet": lambda: PLNet(random_state=0),
    "QRRLS": baselines.QueryRankRLS,
    "RPC": baselines.PairwiseComparison,
}
SPELLINGS = {"RPC-LR": "RPC", "Lin-PL": "LinPL"}
REPETITIONS = range(1, 11)
CURVE_METHODS = ("BilinPL", "PLNet", "LinPL", "QRRLS", "CC", "RPC", "ground truth")
CURVE_LABELS = (5, 10, 20)
CURVE_SIZES = (5, 10, 20, 40, 80, 160, 320)
CURVE_TEST_SIZE = 1000


def summary(taus):
    return {"ours": np.mean(taus), "our_sd": np.std(taus, ddof=1)}


def kebi_cell(folder, dataset, missing_percent, method):
    X, ranks = real_data.kebi(folder, dataset)
    taus = []
    for fold, (train, test) in enumerate(KFold(10, shuffle=True, random_state=0).split(X)):
        seen = delete_labels(ranks[train], missing_percent / 100, random_state=fold)
        taus.append(METHODS[method]().fit(X[train], seen).score(X[test], ranks[test]))
    return summary(taus)


def ga_tsp_cell(folder, M, N, method):
    data = real_data.GaTsp(folder)
    splits = (data.split(M, N, repetition) for repetition in REPETITIONS)
    return summary([METHODS[method]().fit(train).score(test) for train, test in splits])


def curve_cell(folder, labels, size, method):
    taus = []
    for seed in REPETITIONS:
        data, W = make_dyad_ranking(
            CURVE_TEST_SIZE + max(CURVE_SIZES), labels, return_coef=True, random_state=seed
        )
        test = data[:CURVE_TEST_SIZE]
        train = delete_labels(data[CURVE_TEST_SIZE:], 0.3, random_state=seed)[:size]
        if method == "ground truth":
            taus.append(
                kendall_tau(test, utilities=(test.contexts @ W[:-1] + W[-1]) @ test.items.T)
            )
        else:
            taus.append(METHODS[method]().fit(train).score(test))
    return summary(taus)


def emotions_cell(folder, method):
    (X, Y), (test_X, test_Y) = real_data.emotions(folder)
    if method in METHODS:
        model = METHODS[method]().fit(Rankings.from_multilabel(Y, contexts=X))
        ranks, relevant = model.predict_multilabel(test_X)
        scores = -ranks
    else:
        model = make_pipeline(
            StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=1000))
        ).fit(X, Y)
        scores, relevant = model.decision_function(test_X), model.predict(test_X)
    f1 = {
        f"F1 {mean}": f1_score(test_Y, relevant, average=mean, zero_division=0)
        for mean in ("micro", "macro", "samples")
    }
    return {"ranking loss": label_ranking_loss(test_Y, scores), **f1}


def images_cell(folder, sampling, split):
    X, test_X, y, test_y = train_test_split(
        *real_data.images(folder), test_size=0.3, random_state=split
    )
    # The first model cannot learn, so it is the cosine.
    cosine = SiDRa(max_steps=1, threshold=1e-9).fit(X, y).score(test_X, test_y)
    curve = [{"steps": 0, "updates": 0, "map": cosine}]
    model = SiDRa(max_steps=1500, selective=sampling == "selective", random_state=split)
    for _ in range(20):
        score = model.partial_fit(X, y).score(test_X, test_y)
        curve.append({"steps": model.n_iter_, "updates": model.n_updates_, "map": score})
    return {"curve": curve}


def plan(folder, name, out=None):
    """Return an experiment's function, and each cell's arguments and published figures."""

    def published(file):
        return pd.read_csv(folder / "published" / file).replace({"method": SPELLINGS})

    if name == "table2":
        return kebi_cell, published("2018_table2.csv").assign(missing_percent=0)
    if name == "poster":
        return kebi_cell, published("2010_poster.csv").drop(columns="rank")
    if name == "table4":
        # The authors' files have no splits for N = 120.
        return ga_tsp_cell, published("2018_table4.csv").query("N <= 90")
    if name == "images":
        grid = pd.MultiIndex.from_product(
            [["selective", "random"], range(5)], names=["sampling", "split"]
        )
        return images_cell, grid.to_frame(index=False)
    if name == "maps":
        return figures.draw_map, pd.DataFrame(
            {"name": n, "path": out / f"map-{n}.png"} for n in figures.MAPS
        )
    if name == "emotions":
        return emotions_cell, pd.DataFrame(
            {"method": ["PLNet", "LinPL", "IB-PL", "one-vs-rest logistic"]}
        )
    grid = pd.MultiIndex.from_product(
        [CURVE_LABELS, CURVE_SIZES, CURVE_METHODS], names=["labels", "size", "method"]
    )
    return curve_cell, grid.to_frame(index=False)


def remembered(function, folder, out, arguments):
    """Return a cell's result, computing and storing it unless an earlier run did."""
    path = out / (
        "-".join(
            [
                function.__name__,
                *(str(arguments[key]) for key in sorted(arguments) if key != "path"),
            ]
        )
        + ".json"
    )
    if not path.exists():
        with warnings.catch_warnings():
            # By design, small training sets leave labels unseen, and some methods ignore a side.
            warnings.simplefilter("ignore", IdentifiabilityWarning)
            warnings.simplefilter("ignore", UnusedDataWarning)
            result = function(folder, **arguments)
        path.with_suffix(".part").write_text(json.dumps(result))
        path.with_suffix(".part").replace(path)
    return json.loads(path.read_text())


def markdown(table):
    rows = [[table.index.name, *table.columns], ["---"] * (table.shape[1] + 1), *table.itertuples()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def beside_published(results, row):
    """Return a table of "ours (published)", with a last row of means."""
    ours, theirs = (
        results.pivot_table(value, row, "method", sort=False) for value in ("ours", "tau")
    )
    ours.loc["**mean**"], theirs.loc["**mean**"] = ours.mean(), theirs.mean()
    return markdown(ours.map("{:.3f}".format) + theirs.map(" ({:.3f})".format))


def report_images(results, path):
    points = pd.concat(
        [pd.DataFrame(row.curve).assign(sampling=row.sampling) for row in results.itertuples()]
    )
    curves = points.groupby(["sampling", "steps"]).mean()
    cosine, goal = curves.loc[("random", 0), "map"], curves.loc["random", "map"].iloc[-1]
    selective = curves.loc["selective"]
    enough = selective["updates"][selective["map"] >= goal].min()
    panel = curves.reset_index().pivot_table("map", "updates", "sampling")
    figures.draw_curves(
        {"SiDRa on Caltech images": panel}, "updates", "mean average precision", path
    )
    return (
        f"Cosine {cosine:.3f}; random sampling {goal:.3f}; selective sampling "
        f"{selective['map'].iloc[-1]:.3f}, which passes random sampling by {enough:,.0f} updates. "
        f"Plotted in {path}"
    )


def report(name, results, out):
    if name == "fig4":
        panels = {
            f"{n} labels": part.pivot_table("ours", "size", "method", sort=False)
            for n, part in results.groupby("labels")
        }
        path = out / "learning-curves.png"
        figures.draw_curves(panels, "training rankings", "Kendall's tau", path, ticks=CURVE_SIZES)
        return f"Plotted in {path}"
    if name == "images":
        return report_images(results, out / "sidra-sampling.png")
    if name == "maps":
        return (
            f"{markdown(results.drop(columns='path').set_index('name').round(3))}\n\nDrawn in {out}"
        )
    if name == "emotions":
        return markdown(results.set_index("method").map("{:.3f}".format))
    if name == "table4":
        cells = results["M"].astype(str) + ", " + results["N"].astype(str)
        return beside_published(results.assign(**{"M, N": cells}), "M, N")
    if name == "poster":
        rates = results.groupby("missing_percent")
        return "\n\n".join(
            f"{rate}% missing\n\n{beside_published(part, 'dataset')}" for rate, part in rates
        )
    net = results[results["method"] == "PLNet"].set_index("dataset").eval("(ours - tau) / sd")
    least = (
        f"PLNet's least lead is {net.min():+.2f} published standard deviations, on {net.idxmin()}."
    )
    return f"{beside_published(results, 'dataset')}\n\n{least}"


def main(argv=None):
    names = ["table2", "poster", "table4", "emotions", "fig4", "images", "maps"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that docs/accuracy.md describes")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--out", type=Path, default=Path("build/experiments"))
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    args = parser.parse_args(argv)
    if not (args.data / "published").is_dir():
        parser.error(f"{args.data} has no folder 'published'; docs/accuracy.md gives the layout")
    args.out.mkdir(parents=True, exist_ok=True)

    for name in args.only:
        function, cells = plan(args.data, name, args.out)
        arguments = cells.drop(columns=["tau", "sd"], errors="ignore").to_dict("records")
        jobs = (delayed(remembered)(function, args.data, args.out, cell) for cell in arguments)
        found = Parallel(args.jobs, batch_size=1, return_as="generator")(jobs)
        results = cells.join(pd.DataFrame(tqdm(found, name, len(cells), disable=None), cells.index))
        print(f"\n## {name}\n\n{report(name, results, args.out)}", flush=True)


if __name__ == "__main__":
    main()
