"""Heat maps and curves."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from dyad._utils.typing import Floats
from dyad.plot.style import COLOURS, new_axes
from dyad.rankings.tables import read_table

_MOST_TICKS = 40
_MOST_WRITTEN = 14  # rows or columns whose cells still have room for a number


def rank_marginals(marginals: Any, ax: Any = None, *, item_names: Any = None) -> Any:
    """Draw one context's M[item, position], with the items in the order of their mean rank."""
    if np.ndim(marginals) == 3 and len(marginals) == 1:
        marginals = marginals[0]
    table = read_table(marginals, "marginals")
    M = table.values
    names = table.index if item_names is None else item_names
    names = np.arange(len(M)) if names is None else np.asarray(names)
    if len(names) != len(M):
        raise ValueError(f"there are {len(names)} item names for {len(M)} items")
    # Summing the cumulative probabilities also serves a matrix of only the first positions.
    order = np.argsort(-M.cumsum(axis=1).sum(axis=1), kind="stable")
    ax = _heat_map(ax, M[order], names[order], np.arange(M.shape[1]) + 1, "probability", "Blues", 0)
    ax.set(xlabel="rank", ylabel="item")
    return ax


def coefficients(model: Any, ax: Any = None) -> Any:
    """Draw W of a `BilinPL`, `LinPL` or `SiDRa`, in the features' own units."""
    check_is_fitted(model)
    if np.ndim(getattr(model, "coef_", 0)) != 2:
        raise ValueError(f"{type(model).__name__} has no matrix W to draw")
    W = model.coef_
    rows = list(getattr(model, "feature_names_in_", range(len(W))))[: len(W)]
    columns, side = rows, "item feature"
    if hasattr(model, "intercept_"):
        columns = list(getattr(model, "item_feature_names_", range(W.shape[1])))
        if model._schema.uses_labels:
            columns, side = list(model.item_names_), "label"
        if model.intercept_.any():
            W, rows = np.vstack([W, model.intercept_]), [*rows, "(intercept)"]
    ax = _heat_map(ax, W, rows, columns, "weight", "RdBu_r", -1)
    ax.set(xlabel=side, ylabel="context feature")
    return ax


def loss_curves(model: Any, ax: Any = None) -> Any:
    """Draw a `PLNet`'s loss for each epoch, and mark the epoch whose weights it kept."""
    check_is_fitted(model)
    if not hasattr(model, "loss_curve_"):
        raise ValueError(f"{type(model).__name__} has no loss curve to draw")
    ax = new_axes(ax, 6, 4)
    epochs = np.arange(len(model.loss_curve_)) + 1
    ax.plot(epochs, model.loss_curve_, color=COLOURS[0], label="training")
    held = model.validation_loss_curve_
    if held:
        ax.plot(np.arange(len(held)) + 1, held, "--", color=COLOURS[1], label="validation")
        ax.axvline(model.best_iter_, color="0.4", linestyle=":", label="weights kept")
    ax.set(xlabel="epoch", ylabel="NLL of a ranking")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def _heat_map(
    ax: Any, matrix: Floats, rows: Any, columns: Any, meaning: str, cmap: str, lowest: int
) -> Any:
    """Draw a matrix whose colours run from `lowest` times its largest size up to that size."""
    height, width = np.clip(0.45 * np.array(matrix.shape) + (2, 3), 3.5, 10)
    ax = new_axes(ax, width, height)
    top = float(np.abs(matrix).max()) or 1.0
    image = ax.imshow(matrix, cmap=cmap, vmin=lowest * top, vmax=top, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=meaning)
    for axis, names in (ax.yaxis, rows), (ax.xaxis, columns):
        ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
        axis.set_ticks(ticks, [str(names[i]) for i in ticks], fontsize=8, parse_math=False)
    if sum(len(label.get_text()) + 1 for label in ax.get_xticklabels()) > 8 * width:
        ax.tick_params(axis="x", labelrotation=90)
    if max(matrix.shape) <= _MOST_WRITTEN:
        for (i, j), value in np.ndenumerate(matrix):
            if abs(value) >= 0.005 * top:
                colour = "white" if abs(value) > 0.6 * top else "black"
                text = f"{value:.2f}" if 0.5 <= top < 100 else f"{value:.2g}"
                ax.text(j, i, text, ha="center", va="center", fontsize=7, color=colour)
    return ax
