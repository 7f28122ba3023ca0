"""The tree models and the stack against the label-ranking records, and against other rankers.

    python bench/records.py DATA_FOLDER [--only complete missing] [--out build/experiments]

Like experiments.py, it keeps each finished cell, and every model runs with its defaults. Times
are seconds of one core, for a fit and a prediction.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import real_data
from experiments import markdown, remembered
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import KFold
from tqdm import tqdm

import dyad
from dyad.metrics import kendall_tau, log_loss, ndcg
from dyad.model_selection import delete_labels, k_fold

BINS = np.linspace(0, 1, 11)


def kebi_fold(folder, dataset, fold, missing_percent=0):
    X, ranks = real_data.kebi(folder, dataset)
    train, test = list(KFold(10, shuffle=True, random_state=0).split(X))[fold]
    seen = delete_labels(ranks[train], missing_percent / 100, random_state=fold)
    return X[train], seen, X[test], ranks[test]


def stack_cell(folder, dataset, fold, missing_percent):
    X, seen, test_X, truth = kebi_fold(folder, dataset, fold, missing_percent)
    start = time.process_time()
    model = dyad.EnsemblePL(random_state=0, n_jobs=1).fit(X, seen)
    utilities = model.decision_function(test_X)
    result = {"seconds": time.process_time() - start}
    result |= {"tau": kendall_tau(truth, utilities=utilities), "loss": log_loss(truth, utilities)}
    if missing_percent:
        return result
    members = [log_loss(truth, member.decision_function(test_X)) for member in model.estimators_]
    pairs = ~np.eye(truth.shape[1], dtype=bool)
    chances = dyad.distribution.pairwise_probabilities(utilities)[:, pairs]
    wins = (truth[:, :, None] < truth[:, None])[:, pairs]
    counts = [
        np.histogram(chances, BINS, weights=w)[0] for w in (wins * 0.0 + 1, chances, wins * 1.0)
    ]
    trees = ExtraTreesRegressor(random_state=0)
    start = time.process_time()
    plain = kendall_tau(truth, trees.fit(X, seen).predict(test_X))
    return result | {
        "best member's loss": min(members),
        "bins": (np.array(counts) / chances.size).tolist(),
        "extra trees": plain,
        "extra trees' seconds": time.process_time() - start,
    }


def single_cell(folder, dataset, method):
    X, seen, test_X, truth = kebi_fold(folder, dataset, 0)
    start = time.process_time()
    tau = getattr(dyad, method)(random_state=0, n_jobs=1).fit(X, seen).score(test_X, truth)
    return {"tau": tau, "seconds": time.process_time() - start}


def rows_of(rankings):
    """Return the usual table for a boosting library, each row's grade, and the groups' sizes."""
    entries, sizes = rankings.to_frame(), np.diff(rankings.offsets)
    if rankings.dyad_features is not None:
        return rankings.dyad_features, entries["score"].to_numpy(int), sizes
    table = np.hstack(
        [rankings.contexts[rankings.context_index], rankings.items[rankings.item_index]]
    )
    return table, np.repeat(sizes, sizes) - entries["rank"].to_numpy(), sizes


def rival_utilities(method, train, test):
    import lightgbm
    import xgboost

    table, grades, sizes = rows_of(train)
    library, objective = method.split()
    # An exponential gain suits five grades, and not a position among dozens.
    linear = grades.max() > 10
    if linear and objective == "rank_xendcg":  # it has no other gain, so it gets five grades
        grades = grades * 5 // (grades.max() + 1)
    if library == "LightGBM":
        gains = {"label_gain": list(range(grades.max() + 1))} if linear else {}
        model = lightgbm.LGBMRanker(objective=objective, n_jobs=1, verbose=-1, **gains)
        return model.fit(table, grades, group=sizes).booster_.predict(rows_of(test)[0])
    model = xgboost.XGBRanker(objective=objective, ndcg_exp_gain=not linear, n_jobs=1)
    return model.fit(table, grades, group=sizes).predict(rows_of(test)[0])


def rival_cell(folder, task, method):
    if task == "letor":
        splits = [[dyad.read(folder / "letor" / f"rank.{part}.gz") for part in ("train", "test")]]
    else:
        splits = k_fold(real_data.GaTsp(folder).full, hold_out="items", random_state=0)
    figures = []
    for train, test in splits:
        start = time.process_time()
        if " " in method:
            utilities = rival_utilities(method, train, test)
        else:
            utilities = getattr(dyad, method)(random_state=0, n_jobs=1).fit(train).utilities(test)
        seconds, gain = time.process_time() - start, "exponential" if task == "letor" else "linear"
        quality = ndcg(test, utilities=utilities, k=10, gain=gain)
        figures.append([kendall_tau(test, utilities=utilities), quality, seconds])
    return dict(zip(["tau", "NDCG@10", "seconds"], np.mean(figures, axis=0), strict=True))


def plan(name, datasets):
    if name == "rivals":
        rivals = ["LightGBM lambdarank", "LightGBM rank_xendcg", "XGBoost rank:ndcg"]
        methods = ["BoostedPL", "BilinPL", *rivals, "XGBoost rank:pairwise"]
        return rival_cell, {"task": ["ga_tsp", "letor"], "method": methods}
    if name == "single":
        methods = ["LinPL", "PLNet", "ForestPL", "BoostedPL"]
        return single_cell, {"method": methods, "dataset": datasets}
    rates = [0] if name == "complete" else [30, 60]
    return stack_cell, {"fold": range(10), "missing_percent": rates, "dataset": datasets}


def draw_reliability(results, path):
    share, said, seen = np.mean(results["bins"].tolist(), axis=0)
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    ax = figure.subplots()
    ax.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    ax.plot(said / share, seen / share, marker="o", color="#0072B2")
    ax.set(xlabel="predicted probability that one label beats another", ylabel="observed share")
    ax.set(title="EnsemblePL on 16 sets", aspect="equal")
    figure.savefig(path, dpi=100)
    return f"The largest gap of a bin is {np.abs((said - seen) / share).max():.3f}; see {path}"


def report(name, results, published, out):
    extra = ""
    if name == "complete":
        extra = "\n\n" + draw_reliability(results, out / "reliability.png")
        table = results.drop(columns=["fold", "missing_percent", "bins"]).groupby("dataset").mean()
        table["record"] = pd.read_csv(published / "records.csv", index_col=0)["tau"]
        table.loc["**mean**"] = table.mean()
    elif name == "missing":
        best = pd.read_csv(published / "2010_poster.csv").groupby(["missing_percent", "dataset"])
        table = results.groupby("missing_percent")[["tau"]].mean()
        table["the poster's best"] = best["tau"].max().groupby("missing_percent").mean()
    elif name == "single":
        table = results.groupby("method", sort=False).agg({"tau": "mean", "seconds": "mean"})
    else:
        table = results.set_index(results["task"] + ", " + results["method"]).iloc[:, 2:]
    return markdown(table.round(4).rename_axis(table.index.name or "")) + extra


def main():
    names = ["complete", "rivals", "missing", "single"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that docs/accuracy.md describes")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--out", type=Path, default=Path("build/experiments"))
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    published = args.data / "published"
    for name in args.only:
        function, axes = plan(name, pd.read_csv(published / "records.csv")["dataset"])
        cells = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
        arguments = cells.to_dict("records")
        jobs = (delayed(remembered)(function, args.data, args.out, cell) for cell in arguments)
        found = Parallel(args.jobs, batch_size=1, return_as="generator")(jobs)
        results = cells.join(pd.DataFrame(tqdm(found, name, len(cells), disable=None)))
        print(f"\n## {name}\n\n{report(name, results, published, args.out)}", flush=True)


if __name__ == "__main__":
    main()
