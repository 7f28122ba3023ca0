"""The paper's four maps, drawn from our own models, and the experiments' curves."""

import numpy as np
import pandas as pd
import real_data
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from dyad import BilinPL, PLNet, Rankings, SiDRa, plot, unfold
from dyad.model_selection import delete_labels
from dyad.plot.style import COLOURS

STYLES = ("o-", "s-", "^-", "D-", "v-", "x-", ":")


def vowel(folder, ax):
    X, ranks = real_data.kebi(folder, "vowel")
    ranks = pd.DataFrame(ranks).rename(columns=lambda j: f"L{j + 1}")
    test = np.random.default_rng(0).permutation(len(X)) < len(X) // 10
    fitted = unfold(PLNet(random_state=0).fit(X[~test], ranks[~test]), X, init="svd")
    fitted.plot(ax, test=test, focus=int(np.argmax(test)), n_ranks=3)
    return fitted


def emotions(folder, ax):
    (X, Y), (test_X, _) = real_data.emotions(folder)
    model = PLNet(random_state=0).fit(Rankings.from_multilabel(Y, contexts=X))
    fitted = unfold(model, np.vstack([X, test_X]), init="svd")
    fitted.plot(ax, test=np.arange(len(X) + len(test_X)) >= len(X), focus=len(X), n_circles=2)
    return fitted


def ga_tsp(folder, ax):
    full = real_data.GaTsp(folder).full
    problems, configurations = (
        pd.read_csv(folder / "ga_tsp" / f"{name}.csv", index_col=0)
        for name in ("problems", "configurations")
    )
    test = np.random.default_rng(0).permutation(len(full)) >= 120
    model = BilinPL().fit(delete_labels(full[~test], 1 - 5 / 72, random_state=0))
    fitted = unfold(model, full, alpha=0.1, beta=0.1, gamma=0.8, init="svd")
    colours = {
        "context_color": problems["n_cities"],
        "item_color": configurations["crossover_type"],
    }
    fitted.plot(
        ax, test=test, focus=problems.index[problems["n_cities"] == 166][0], max_labels=0, **colours
    )
    return fitted


def digits(folder, ax):
    """The paper's photographs are not among the data, so handwritten digits stand in for them."""
    pixels, labels = load_digits(return_X_y=True)
    X = normalize(pixels - pixels.mean(axis=0))
    train, test = train_test_split(np.arange(len(X)), test_size=0.3, random_state=0)
    fitted = unfold(
        SiDRa(random_state=0).fit(X[train], labels[train]),
        X[test],
        dissimilarity="rank",
        init="svd",
    )
    plot.thumbnails(fitted.item_embedding_, pixels[test].reshape(-1, 8, 8), ax, size=16)
    return fitted


MAPS = {"vowel": vowel, "emotions": emotions, "ga-tsp": ga_tsp, "digits": digits}


def draw_map(folder, name, path):
    figure = Figure(figsize=(8, 6.5), layout="constrained")
    fitted = MAPS[name](folder, figure.subplots())
    figure.savefig(path, dpi=100)
    return {"iterations": fitted.n_iter_, "stress": fitted.stress_, "tau": fitted.score()}


def draw_curves(panels, xlabel, ylabel, path, *, ticks=None):
    """Plot each panel's table, whose columns are the curves."""
    figure = Figure(figsize=(2.5 + 3 * len(panels), 3.8), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for ax, (title, curves) in zip(all_axes, panels.items(), strict=True):
        for name, colour, style in zip(curves, (*COLOURS[:6], "black"), STYLES, strict=False):
            ax.plot(curves[name].dropna(), style, color=colour, markersize=4, label=name)
        ax.set(title=title, xlabel=xlabel)
        if ticks:
            ax.set_xscale("log")
            ax.set_xticks(ticks, ticks)
            ax.minorticks_off()
        ax.grid(alpha=0.3)
    all_axes[0].set_ylabel(ylabel)
    all_axes[-1].legend(loc="lower right")
    figure.savefig(path, dpi=110)
