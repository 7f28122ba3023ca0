"""Forest plots: a row for each estimate, with its interval."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas
from dyad._utils.messages import show_some
from dyad._utils.typing import Floats
from dyad.plot.fonts import as_written, shortened, text_width
from dyad.plot.style import COLOURS, new_axes

_SCORES, _RANKS = ["score", "low", "high"], ["rank", "rank_low", "rank_high"]
_AXES = {"elo": "Elo score", "logit": "score in logits"}
# In inches: a row, the least that a name needs, and what the axis and its label take.
_ROW, _LEAST_ROW, _MARGINS = 0.21, 0.13, 0.9
_MOST_ROWS = 400  # beyond these, a new figure grows no taller
_TALL = 30  # rows from which the scale stands at the top too


def leaderboard(table: Any, ax: Any = None) -> Any:
    """Draw a leaderboard: each item's score with its interval, and its range of ranks.

    Parameters
    ----------
    table : DataFrame
        What a model's `leaderboard` returns, or some of its rows, such as ``table.head(20)``.
        Several boards stand below each other, on one scale.
    ax : Axes, optional
        New axes have room for 400 names. Where rows are too many for the axes, all are drawn,
        and evenly spaced ones are named.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from dyad import BilinPL, Rankings, plot
    >>> model = BilinPL(alpha=1).fit(Rankings.from_ranks([[1, 2, 3], [1, 3, 2], [2, 1, 3]]))
    >>> plot.leaderboard(model.leaderboard()).get_xlabel()
    'Elo score, with 95% interval'
    """
    table = _checked(table)
    names: list[Any] = []
    ranks, rows, headings = [], [], []
    several = table.index.nlevels == 2
    boards = table.groupby(level=0, sort=False, dropna=False) if several else [(None, table)]
    for board, part in boards:
        if several:
            headings.append(len(names))
            names.append(board)
            ranks.append("")
            rows.append(np.full((1, 3), np.nan))
        names += part.index.get_level_values(-1).tolist()
        ranks += [_rank_range(*row) for row in part[_RANKS].to_numpy(float, na_value=np.nan)]
        rows.append(part[_SCORES].to_numpy(float, na_value=np.nan))
    ax = forest(ax, names, np.vstack(rows), headings)

    ticks = ax.get_yticks().astype(int)
    right = ax.secondary_yaxis("right")
    right.set_ticks(ticks, [ranks[row] for row in ticks], fontsize=9)
    right.tick_params(length=0, pad=6)
    right.spines["right"].set_visible(False)
    place = {"xycoords": "axes fraction", "textcoords": "offset points"}
    ax.annotate("rank (range)", (1, 1), (6, 3), fontsize=9, color="0.35", **place)
    scale, level = _AXES.get(table.attrs.get("scale"), "score"), table.attrs.get("level")
    ax.set_xlabel(scale if level is None else f"{scale}, with {100 * level:g}% interval")
    return ax


def _checked(table: Any) -> pd.DataFrame:
    table = as_pandas(table)
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"table must be a model's leaderboard, not {type(table).__name__}")
    if lacking := [name for name in _SCORES + _RANKS if name not in table]:
        raise ValueError(f"the table is no leaderboard: it lacks {show_some(lacking, 6)}")
    if "item" in table:  # as it comes back from a file
        table = table.set_index([name for name in ("board", "item") if name in table])
    if table.empty or table.index.nlevels > 2:
        raise ValueError("a leaderboard needs one row or more, indexed by item or by (board, item)")
    return table


def _rank_range(rank: float, low: float, high: float) -> str:
    if np.isnan(rank):
        return ""
    return f"{rank:.0f} ({low:.0f}–{high:.0f})" if low < high else f"{rank:.0f}"


def forest(ax: Any, names: Sequence[Any], rows: Floats, headings: Sequence[int] = ()) -> Any:
    """Draw rows of an estimate and its two bounds, from the top; `headings` have only a name."""
    n, texts = len(rows), list(map(shortened, names))
    ax = new_axes(ax, *figure_size(names, n))
    left, right = _limits(rows)
    places, (estimates, low, high) = np.arange(n), rows.T
    room = max(ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi, _ROW)
    size = float(np.clip(40 * room / n, 1, 5))

    ax.hlines(places, *np.clip([low, high], left, right), color=COLOURS[0], linewidth=size / 3.5)
    ax.plot(estimates, places, "o", color=COLOURS[0], markersize=size)
    for marker, edge, beyond in ("<", left, low < left), (">", right, high > right):
        if beyond.any():
            style = {"color": COLOURS[0], "markersize": size, "clip_on": False}
            ax.plot(np.full(beyond.sum(), edge), places[beyond], marker, **style)
    ax.set(xlim=(left, right), ylim=(n - 0.4, -0.6))

    ticks = _named_rows(n, int(np.ceil(n * _LEAST_ROW / room)), headings)
    font = {"fontsize": 9, **as_written(texts)}
    ax.set_yticks(ticks, [texts[row] for row in ticks], **font)
    for row, label in zip(ticks, ax.get_yticklabels(), strict=True):
        if row in headings:
            label.set(color=COLOURS[1], fontsize=10)
            ax.axhline(row, color=COLOURS[1], linewidth=0.8)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.tick_params(axis="x", labelsize=9, top=n >= _TALL, labeltop=n >= _TALL)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["left", "right", "top"]].set_visible(False)
    return ax


def figure_size(names: Iterable[Any], n_rows: int) -> tuple[float, float]:
    """Return the width and the height, in inches, that a forest plot takes."""
    widest = max(text_width(shortened(name)) for name in names)
    return 5.2 + 0.07 * widest, _MARGINS + _ROW * min(max(n_rows, 3), _MOST_ROWS)


def _named_rows(n: int, step: int, headings: Sequence[int]) -> list[int]:
    """Return rows that are a step apart or more, with as many of the headings as fit."""
    rows: list[int] = []
    starts = [0, *(row for row in headings if row)]
    for start, stop in zip(starts, [*starts[1:], n + step - 1], strict=True):
        if not rows or start - rows[-1] >= step:
            rows += range(start, max(start + 1, stop - step + 1), step)
    return rows


def _limits(rows: Floats) -> tuple[float, float]:
    """Return limits that hold all estimates, and all bounds but those that would dwarf the rest."""
    estimates = rows[np.isfinite(rows[:, 0]), 0]
    if not estimates.size:
        return -1.0, 1.0
    widths = rows[:, 2] - rows[:, 1]
    widths = widths[np.isfinite(widths)]
    reach = max(np.ptp(estimates), 2 * np.median(widths) if widths.size else 0)
    near = rows[(rows >= estimates.min() - reach) & (rows <= estimates.max() + reach)]
    margin = 0.04 * np.ptp(near) or 1.0
    return float(near.min() - margin), float(near.max() + margin)
