"""How tastes differ between people, in a panel for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.ndimage import gaussian_filter1d
from sklearn.utils.validation import check_is_fitted

from dyad._utils.messages import show_some, warn
from dyad._utils.typing import Floats
from dyad.models.mixture.latent import LatentClassPL
from dyad.models.mixture.mixed import MixedPL
from dyad.plot.fonts import font_families, shortened
from dyad.plot.forest import forest
from dyad.plot.style import COLOURS, LITERAL, new_axes

_MOST_PANELS, _WIDTH = 30, 2.9  # in inches
_CELLS, _BARS = 300, 30


def tastes(
    model: Any,
    ax: Any = None,
    *,
    names: Any = None,
    rankings: Any = None,
    robust: bool = False,
    cluster: Any = None,
    weight_type: str | None = None,
    level: float = 0.95,
) -> list[Any]:
    """Draw how the tastes of a `MixedPL` or a `LatentClassPL` differ between people.

    A random taste's panel has its density in the population, the shares below and above zero, and
    the known people's posterior means, which lie closer together. For classes, the first panel has
    their shares, and each other one a coefficient in each class, with intervals.

    Parameters
    ----------
    model : MixedPL or LatentClassPL
        A fitted model.
    ax : Axes or Figure, optional
        The panels take the place of axes. An empty figure is sized to hold them.
    names : list of str, optional
        The random tastes, or the classes' coefficients, to draw; by default, the first 30.
    rankings, robust, cluster, weight_type, level
        For the classes' intervals, as in the model's `summary`.

    Returns
    -------
    list of Axes
        The panels, row by row.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from dyad import LatentClassPL, Rankings, plot
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.choice([-1, 1], (300, 1)) * np.arange(4) + rng.gumbel(size=(300, 4))
    >>> model = LatentClassPL(random_state=0).fit(Rankings.from_scores(scores))
    >>> len(plot.tastes(model, Figure()))
    4
    """
    if not isinstance(model, MixedPL | LatentClassPL):
        raise TypeError(f"pass a MixedPL or a LatentClassPL, not a {type(model).__name__}")
    check_is_fitted(model)
    if isinstance(model, MixedPL):
        return _densities(model, ax, _chosen(model.std_.index, names))
    table = model.summary(
        rankings, robust=robust, cluster=cluster, weight_type=weight_type, level=level
    )
    return _classes(model, ax, _chosen(model.coef_.columns, names), table, level)


def _chosen(known: pd.Index, names: Any) -> list[str]:
    if not len(known):
        raise ValueError("this model has no random taste to draw")
    if names is None:
        if len(known) > _MOST_PANELS:
            warn(f"only the first {_MOST_PANELS} of {len(known)} tastes are drawn", UserWarning)
        return list(known[:_MOST_PANELS])
    names = [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= set(known):
        raise ValueError(f"names must be some of {show_some(known, 12)}, not {names}")
    return names


def _panels(ax: Any, titles: Sequence[str], height: float) -> list[Any]:
    """Return titled axes in a grid, in the place of `ax`, or on a figure that is sized to suit."""
    n_rows = -(-len(titles) // (3 if len(titles) <= 12 else 5))
    n_columns = -(-len(titles) // n_rows)
    size = _WIDTH * n_columns + 0.5, height * n_rows + 0.3
    if isinstance(ax, Figure):
        ax.set_size_inches(size)
        ax = ax.subplots()
    ax = new_axes(ax, *size)
    if ax.get_subplotspec() is None:
        raise ValueError("ax must be a subplot, whose room the panels share")
    grid = ax.get_subplotspec().subgridspec(n_rows, n_columns)
    ax.set_subplotspec(grid[0])
    axes = [ax, *(ax.figure.add_subplot(grid[k]) for k in range(1, len(titles)))]
    for panel, title in zip(axes, map(shortened, titles), strict=True):
        panel.set_title(title, fontsize=10, fontfamily=font_families([title]), **LITERAL)
        panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return axes


def _densities(model: MixedPL, ax: Any, names: list[str]) -> list[Any]:
    draws, shares = model._population_tastes(model._theta, *model._training_population)
    axes, people = _panels(ax, names, 2.1), model.tastes_
    for panel, name in zip(axes, names, strict=True):
        values = draws[:, model._design.names.get_loc(name)]
        _density(panel, values, shares, people[name].to_numpy())
    style = {"frameon": False, "fontsize": 8, "handlelength": 1, "borderaxespad": 0}
    axes[-1].legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, **style)
    return axes


def _density(ax: Any, values: Floats, shares: Floats, means: Floats) -> None:
    tails = np.quantile(values, [0.002, 0.25, 0.75, 0.998], weights=shares, method="inverted_cdf")
    reach = 5 * (tails[2] - tails[1])  # a log-normal tail would dwarf the rest
    low, high = min(max(tails[0], tails[1] - reach), 0), max(min(tails[3], tails[2] + reach), 0)
    margin = 0.06 * (high - low) or 1.0
    edges = np.linspace(low - margin, high + margin, _CELLS + 1)
    step, middles = edges[1] - edges[0], (edges[1:] + edges[:-1]) / 2
    blur = max(0.08 * (tails[2] - tails[1]) / step, 0.5)
    density = gaussian_filter1d(np.histogram(values, edges, weights=shares)[0] / step, blur)
    below, above = shares @ (values < 0), shares @ (values > 0)
    density[np.where(middles < 0, below, above) == 0] = 0
    bars = edges[:: _CELLS // _BARS]
    heights = np.histogram(means, bars)[0] / (len(means) * np.diff(bars))
    ax.stairs(heights, bars, fill=True, color=COLOURS[4], alpha=0.55, label="people's means")
    ax.plot(middles, density, color=COLOURS[0], label="population")
    ax.axvline(0, ymax=0.87, color="0.4", linewidth=0.6)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1.2 * max(density.max(), heights.max())), yticks=[])
    ax.tick_params(labelsize=9)
    ax.spines[["left", "right", "top"]].set_visible(False)
    style = {"transform": ax.transAxes, "va": "top", "fontsize": 8, "color": "0.25"}
    ax.text(0.04, 0.98, f"{below:.0%} below 0", ha="left", **style)
    ax.text(0.96, 0.98, f"{above:.0%} above 0", ha="right", **style)


def _classes(
    model: LatentClassPL, ax: Any, names: list[str], table: pd.DataFrame, level: float
) -> list[Any]:
    """Draw the classes' shares and coefficients from the model's summary."""
    shares = model.class_shares_
    rows = [f"{name} ({share:.0%})" for name, share in shares.items()]
    axes = _panels(ax, ["share of people", *names], 0.75 + 0.22 * len(rows))
    table = table[["coef", "low", "high"]]
    of_shares = table.reindex([f"share.{name}" for name in shares.index]).fillna({"coef": 1.0})
    forest(axes[0], rows, of_shares.to_numpy().clip(0, 1))
    axes[0].set_xlim(-0.03, 1.03)
    axes[0].xaxis.set_major_formatter(PercentFormatter(1))
    for panel, name in zip(axes[1:], names, strict=True):
        forest(panel, rows, table.loc[[f"{c}.{name}" for c in shares.index]].to_numpy())
        left, right = panel.get_xlim()
        margin = 0.04 * (max(right, 0) - min(left, 0))
        panel.set_xlim(min(left, -margin), max(right, margin))
        panel.axvline(0, color="0.4", linewidth=0.6)
        panel.tick_params(labelleft=panel.get_subplotspec().is_first_col())
    axes[-1].set_xlabel(f"with {100 * level:g}% intervals", fontsize=8)
    return axes
