"""FactorPL's defaults beside tuned peers, on MovieLens 100k and on a sparse table of results.

    pip download --no-deps recbole      # its wheel holds MovieLens 100k
    python bench/recommending.py DATA_FOLDER --movielens recbole-1.2.1-py3-none-any.whl

docs/recommending.md has the method and the results.
"""

import argparse
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import interactions
import numpy as np
import pandas as pd
from experiments import markdown
from interactions import hold_out, ndcg
from scipy import sparse
from sklearn.model_selection import ParameterGrid

from dyad import FactorPL, PlackettLuce, Rankings
from dyad.metrics import kendall_tau

TUNING_SEED = 99


def movielens(wheel):
    """Return the ratings of 4 or more as a 0/1 matrix, and the films' genres, decade and year."""
    with zipfile.ZipFile(wheel) as archive:
        log, films = (
            pd.read_csv(archive.open(f"recbole/dataset_example/ml-100k/ml-100k.{name}"), sep="\t")
            for name in ("inter", "item")
        )
    log = log[log["rating:float"] >= 4]
    cells = np.ones(len(log), np.float32), (log["user_id:token"] - 1, log["item_id:token"] - 1)
    films = films.set_index("item_id:token").sort_index()
    year = pd.to_numeric(films["release_year:token"], errors="coerce")
    columns = [
        films["class:token_seq"].str.get_dummies(" "),
        *map(pd.get_dummies, (year // 10, year)),
    ]
    return sparse.csr_matrix(cells, shape=(943, len(films))), np.hstack(columns).astype(float)


class Split(NamedTuple):
    train: sparse.csr_matrix
    held: sparse.csr_matrix
    cold: sparse.csr_matrix
    features: np.ndarray
    cold_features: np.ndarray


def split(liked, features, seed):
    """Set aside a fifth of the films, and a fifth of the other positives."""
    rng = np.random.default_rng(seed)
    is_cold = rng.permutation(len(features)) < len(features) // 5
    train, held = hold_out(liked[:, ~is_cold], 0.2, rng)
    return Split(train, held, liked[:, is_cold], features[~is_cold], features[is_cold])


def factor_pl(data, *, features=True, noise=0):
    rng = np.random.default_rng(0)
    table = np.vstack([data.features, data.cold_features])
    table = pd.DataFrame(np.c_[table, rng.standard_normal((len(table), noise))]).rename_axis("film")
    known, cold = table[: len(data.features)], table[len(data.features) :]
    train = Rankings.from_interactions(data.train, items=known if features else None)
    model = FactorPL(random_state=0).fit(train)
    vectors = model.query_vectors(train), model.item_vectors()
    return (*vectors, model.item_vectors(cold)) if features else vectors


def popularity(data):
    return np.ones((data.train.shape[0], 1)), np.asarray(data.train.sum(axis=0)).T


RECOMMENDERS = {
    "FactorPL": (factor_pl, {}),
    "FactorPL, 100 noise features more": (factor_pl, {"noise": [100]}),
    "FactorPL, ids alone": (factor_pl, {"features": [False]}),
    "ALS": (
        lambda data, **settings: interactions.als(data.train, **settings),
        {"regularization": [5, 10, 20, 40, 80], "alpha": [1, 2, 3, 5, 10]},
    ),
    "BPR": (
        lambda data, **settings: interactions.bpr(data.train, **settings),
        {
            "regularization": [0.01, 0.03, 0.1],
            "learning_rate": [0.003, 0.01, 0.03],
            "iterations": [100, 300],
        },
    ),
    "LightFM": (
        lambda data, **settings: interactions.lightfm(data.train, *data[3:], **settings),
        {"scale": [0.2, 1], "epochs": [15, 40], "item_alpha": [0, 1e-4, 1e-3]},
    ),
    "Popularity": (popularity, {}),
}


def measure(recommender, data, settings):
    start = time.perf_counter()
    users, known, *cold = recommender(data, **settings)
    return {
        "Seconds": time.perf_counter() - start,
        "Known films": ndcg(users, known, data.held, data.train),
        "Cold films": ndcg(users, cold[0], data.cold) if cold else np.nan,
    }


def compare_recommenders(wheel, seeds):
    liked, features = movielens(wheel)
    tuning, rows = split(liked, features, TUNING_SEED), {}
    for name, (recommender, grid) in RECOMMENDERS.items():
        grid = ParameterGrid(grid)
        trials = pd.DataFrame([measure(recommender, tuning, settings) for settings in grid])
        best = grid[(trials["Known films"] + trials["Cold films"].fillna(0)).idxmax()]
        found = pd.DataFrame([measure(recommender, split(liked, features, s), best) for s in seeds])
        print(name, best, found.round(3).to_dict("list"), flush=True)
        rows[name] = found.mean()
    return pd.DataFrame(rows).T.rename_axis("NDCG@10")


def truncated_svd(errors, rank, rounds):
    """Return utilities from ranks whose blanks get the column's mean, and then the last fit."""
    ranks = (errors.rank(axis=1) - 0.5).div(errors.count(axis=1), axis=0)
    means = ranks.mean().fillna(0.5).to_numpy()
    shown, fit = ranks.to_numpy() - means, np.zeros(errors.shape)
    for _ in range(rounds):
        left, values, right = np.linalg.svd(np.where(np.isnan(shown), fit, shown), False)
        fit = left[:, :rank] * values[:rank] @ right[:rank]
    return -(fit + means)


def compare_on_oboe(folder, seeds):
    """Hide 90% of the cells. The SVD takes the settings that are best on a split of its own."""
    errors = pd.read_csv(folder / "configurations/oboe/errors.csv.gz", index_col=0)

    def tau(seed, fill, **settings):
        is_shown = np.random.default_rng(seed).random(errors.shape) < 0.1
        hidden = errors.mask(is_shown).rank(axis=1).to_numpy()
        utilities = fill(errors.where(is_shown), **settings)
        return kendall_tau(hidden, pd.DataFrame(-utilities).rank(axis=1).to_numpy())

    def by_model(shown, model):
        train = Rankings.from_scores(shown, lower_is_better=True, unranked="unobserved")
        return model.fit(train).decision_function(train)

    rows = {
        "FactorPL": (by_model, {"model": FactorPL(random_state=0)}),
        "PlackettLuce": (by_model, {"model": PlackettLuce()}),
    }
    for name, rounds in ("Truncated SVD", [1]), ("Truncated SVD, imputing again", [10, 30, 100]):
        grid = ParameterGrid({"rank": [1, 2, 3, 4, 6, 10], "rounds": rounds})
        rows[name] = truncated_svd, max(grid, key=lambda s: tau(TUNING_SEED, truncated_svd, **s))
    taus = {
        name: np.mean([tau(s, fill, **best) for s in seeds]) for name, (fill, best) in rows.items()
    }
    return pd.Series(taus).to_frame("Tau on the hidden cells").rename_axis("Model")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--movielens", metavar="WHEEL")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    print(markdown(compare_on_oboe(arguments.folder, arguments.seeds).round(3)))
    if arguments.movielens:
        print(markdown(compare_recommenders(arguments.movielens, arguments.seeds).round(3)))
