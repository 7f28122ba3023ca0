"""Loaders for the papers' data sets, given the folder that holds them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from dyad import Rankings

FOLDER = Path(
    os.environ.get("DYAD_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data"
)


class GaTsp:
    """The GA/TSP data of Schäfer and Hüllermeier, with their splits."""

    def __init__(self, folder):
        folder = Path(folder) / "ga_tsp"
        problems = pd.read_csv(folder / "problems.csv", index_col=0).filter(regex=r"^x\d")
        items = pd.read_csv(folder / "configurations.csv", index_col=0).filter(regex=r"^y\d")
        ranks = pd.read_csv(folder / "ranks.csv", index_col=0).set_axis(items.index, axis=1)
        self.tables = {"contexts": problems, "items": items}
        self.full = Rankings.from_ranks(ranks, **self.tables)
        self.folds = pd.read_csv(folder / "folds.csv.gz").groupby(["M", "N", "repetition"])

    def split(self, M, N, repetition):
        """Return N training rankings of about M items, and the other problems' full rankings."""
        fold = self.folds.get_group((M, N, repetition)).set_index("problem")
        orderings = fold["ordering"].map(lambda text: [int(item) for item in text.split()])
        train = Rankings.from_orderings(orderings, **self.tables)
        return train, self.full[~self.full.names.isin(fold.index)]


def kebi(folder, name):
    """Return the features and the rank matrix of a label-ranking set."""
    table = pd.read_csv(Path(folder) / "kebi" / f"{name}.csv.gz")
    return table.filter(regex=r"^x\d").to_numpy(), table.filter(regex=r"^L\d").to_numpy()


def emotions(folder):
    """Return (features, 0/1 labels) of the 391 training songs and of the 202 test songs."""
    table = pd.read_csv(Path(folder) / "emotions" / "emotions.csv.gz", index_col="split")
    parts = [table.loc[split].reset_index(drop=True) for split in ("train", "test")]
    return [(part.iloc[:, :-6].to_numpy(), part.iloc[:, -6:]) for part in parts]


def images(folder):
    """Return Caltech images' visual-word counts, rooted, normalised, centred and normalised."""
    table = pd.read_csv(Path(folder) / "images" / "caltech10_surf.csv.gz")
    X = normalize(np.sqrt(table.iloc[:, 3:].to_numpy(np.float32)))
    return normalize(X - X.mean(axis=0)), table["label"].to_numpy()
