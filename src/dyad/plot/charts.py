"""Heat maps and curves."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas
from dyad._utils.messages import warn
from dyad._utils.typing import Floats
from dyad.display.cells import printable
from dyad.models.mixture.base import MixtureModel
from dyad.plot.fonts import as_written, text_width
from dyad.plot.style import COLOURS, new_axes
from dyad.rankings.tables import read_table

_MOST_NAMES = 300  # beyond these, a new figure grows no larger
_NAME, _LEAST_NAME, _LETTER = 0.17, 0.07, 0.07  # in inches
_MOST_WRITTEN = 14  # rows or columns whose cells still have room for a number


def rank_marginals(marginals: Any, ax: Any = None, *, item_names: Any = None) -> Any:
    """Draw one context's probability of each item at each rank, as a heat map.

    Parameters
    ----------
    marginals : (K, positions) array or DataFrame
        M[item, position]. The items are drawn in the order of their mean rank.
    ax : Axes, optional
        Where to draw; by default, on a new figure.
    item_names : (K,) array, optional
        By default, the frame's index, or the rows' numbers.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from dyad import plot
    >>> ax = plot.rank_marginals([[0.2, 0.8], [0.8, 0.2]], item_names=["tea", "coffee"])
    >>> [name.get_text() for name in ax.get_yticklabels()]
    ['coffee', 'tea']
    """
    marginals = as_pandas(marginals)
    if np.ndim(marginals) == 3 and len(marginals) == 1:
        marginals = marginals[0]
    table = read_table(marginals, "marginals")
    M = table.values
    names = table.index if item_names is None else as_pandas(item_names)
    names = np.arange(len(M)) if names is None else np.asarray(names)
    if len(names) != len(M):
        raise ValueError(f"there are {len(names)} item names for {len(M)} items")
    # Summing the cumulative probabilities also serves a matrix of only the first positions.
    order = np.argsort(-M.cumsum(axis=1).sum(axis=1), kind="stable")
    ax = _heat_map(ax, M[order], names[order], np.arange(M.shape[1]) + 1, "probability", "Blues", 0)
    ax.set(xlabel="rank", ylabel="item")
    return ax


def coefficients(model: Any, ax: Any = None) -> Any:
    """Draw a linear model's matrix W, in the features' own units, and any item effects.

    The effects of plain labels are a row of the matrix. Those of items with features are bars
    below it: all that there is room to name, or else the highest and the lowest.

    Parameters
    ----------
    model : BilinPL, LinPL or SiDRa
        A fitted model. Of another model with item effects, only the bars are drawn.
    ax : Axes, optional
        A new figure grows to name up to 300 rows and columns. If the axes have no room for every
        name, evenly spaced ones are written, with a warning.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from dyad import BilinPL, plot
    >>> model = BilinPL(alpha=1).fit([[0], [1], [3]], [[1, 2, 3], [1, 3, 2], [2, 1, 3]])
    >>> plot.coefficients(model).get_ylabel()
    'context feature'
    """
    check_is_fitted(model)
    if isinstance(model, MixtureModel):
        raise ValueError(f"{type(model).__name__} has no one matrix W; draw it with plot.tastes")
    effects = getattr(model, "item_effects_", np.empty(0))
    if np.ndim(getattr(model, "coef_", 0)) != 2:
        if effects.any():
            return _effect_bars(ax, effects, model.item_names_)
        raise ValueError(f"{type(model).__name__} has no matrix W to draw")
    W = model.coef_
    rows = list(getattr(model, "feature_names_in_", range(len(W))))[: len(W)]
    columns, side = rows, "item feature"
    if hasattr(model, "intercept_"):
        columns = list(getattr(model, "item_feature_names_", range(W.shape[1])))
        if model.intercept_.any():
            W, rows = np.vstack([W, model.intercept_]), [*rows, "(intercept)"]
        if model._schema.uses_labels:
            columns, side = list(model.item_names_), "label"
            if effects.any():
                W, rows = np.vstack([W, effects]), [*rows, "(item effect)"]
    has_bars = effects.any() and side != "label"
    if not W.size:
        if has_bars:
            return _effect_bars(ax, effects, model.item_names_)
        raise ValueError(f"the matrix W of this {type(model).__name__} is empty")
    if has_bars:
        width, height = _size(rows, columns)
        bars_width, bars_height = _size([], model.item_names_)
        ax = new_axes(ax, max(8, width, bars_width), 1.5 * height + bars_height - 2)
        _effect_bars(_room_below(ax), effects, model.item_names_)
    ax = _heat_map(ax, W, rows, columns, "weight", "RdBu_r", -1)
    ax.set(xlabel=side, ylabel="context feature")
    return ax


def _room_below(ax: Any) -> Any:
    """Return new axes in the lower part of the room that `ax` has had."""
    cell = ax.get_subplotspec()
    if cell is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + height / 2, width, height / 2))
        return ax.figure.add_axes((left, bottom, width, height / 4))
    upper, lower = cell.subgridspec(2, 1, height_ratios=(2, 1))
    ax.set_subplotspec(upper)
    return ax.figure.add_subplot(lower)


def _effect_bars(ax: Any, effects: Floats, names: Any) -> Any:
    width, height = _size([], names)
    ax = new_axes(ax, max(7, width), height)
    order, title = np.argsort(-effects, kind="stable"), "item effect"
    half = max(1, min(_MOST_NAMES, int(_inches(ax.xaxis) / _LEAST_NAME)) // 2)
    if len(order) > 2 * half:
        title += f"\n(extremes of {len(order):,})"
        order = np.concatenate([order[:half], order[-half:]])
    ax.bar(range(len(order)), effects[order], color=COLOURS[0])
    ax.axhline(0, color="0.4", linewidth=0.6)
    ax.set(ylabel=title, xlim=(-0.5, len(order) - 0.5))
    _name_ticks(ax.xaxis, names[order])
    return ax


def loss_curves(model: Any, ax: Any = None) -> Any:
    """Draw the loss for each epoch of a network or round of a `BoostedPL`, and where it stopped.

    Parameters
    ----------
    model : PLNet, DeepPL or BoostedPL
        A fitted model.
    ax : Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from dyad import PLNet, plot
    >>> ranks = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [3, 2, 1]]
    >>> model = PLNet(tol=0.1, random_state=0).fit([[0], [1], [2], [3]], ranks)
    >>> plot.loss_curves(model).get_xlabel()
    'epoch'
    """
    check_is_fitted(model)
    if not hasattr(model, "loss_curve_"):
        raise ValueError(f"{type(model).__name__} has no loss curve to draw")
    # A network goes back to its best epoch; boosting is run again for the best number of rounds.
    step, kept, mark = (
        ("epoch", model.best_iter_, "weights kept")
        if hasattr(model, "best_iter_")
        else ("round", model.n_iter_, "rounds kept")
    )
    ax = new_axes(ax, 6, 4)
    steps = np.arange(len(model.loss_curve_)) + 1
    ax.plot(steps, model.loss_curve_, color=COLOURS[0], label="training")
    held = model.validation_loss_curve_
    if held:
        ax.plot(np.arange(len(held)) + 1, held, "--", color=COLOURS[1], label="validation")
        ax.axvline(kept, color="0.4", linestyle=":", label=mark)
    ax.set(xlabel=step, ylabel="NLL of a ranking")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def _size(rows: Any, columns: Any) -> tuple[float, float]:
    """Return the width and the height, in inches, of a figure with room for all the names."""

    def side(along: Any, across: Any, margin: float) -> float:
        cells = max(min(0.45 * len(along), 7), _NAME * min(len(along), _MOST_NAMES))
        longest = max((text_width(printable(name)) for name in across), default=0)
        return max(3.5, cells + margin) + _LETTER * min(longest, 100)

    return side(columns, rows, 2.5), side(rows, columns, 1.5)


def _inches(axis: Any) -> float:
    return float(axis.axes.bbox.size["xy".index(axis.axis_name)] / axis.figure.dpi)


def _name_ticks(axis: Any, names: Any) -> None:
    """Name every row or column, in smaller type if need be, or warn that there is no room."""
    room = _inches(axis) / len(names)
    step = int(np.ceil(_LEAST_NAME / room))
    if step > 1:
        warn(
            f"there is room for only one in {step} of the {len(names):,} "
            f"{'columns' if axis.axis_name == 'x' else 'rows'} to be named; pass larger axes",
            UserWarning,
        )
    ticks = range(0, len(names), step)
    texts = [printable(names[i]) for i in ticks]
    axis.set_ticks(ticks, texts, fontsize=min(8, 62 * room * step), **as_written(texts))
    if axis.axis_name == "x" and _LETTER * (max(map(text_width, texts)) + 1) > room * step:
        axis.set_tick_params(labelrotation=90)


def _heat_map(
    ax: Any, matrix: Floats, rows: Any, columns: Any, meaning: str, cmap: str, lowest: int
) -> Any:
    """Draw a matrix whose colours run from `lowest` times its largest size up to that size."""
    ax = new_axes(ax, *_size(rows, columns))
    top = float(np.abs(matrix).max()) or 1.0
    image = ax.imshow(matrix, cmap=cmap, vmin=lowest * top, vmax=top, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=meaning)
    _name_ticks(ax.yaxis, rows)
    _name_ticks(ax.xaxis, columns)
    if max(matrix.shape) <= _MOST_WRITTEN:
        for (i, j), value in np.ndenumerate(matrix):
            if abs(value) >= 0.005 * top:
                colour = "white" if abs(value) > 0.6 * top else "black"
                text = f"{value:.2f}" if 0.5 <= top < 100 and abs(value) > 0.005 else f"{value:.2g}"
                ax.text(j, i, text, ha="center", va="center", fontsize=7, color=colour)
    return ax
