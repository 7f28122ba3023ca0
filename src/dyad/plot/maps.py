"""Drawing an unfolding."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.patches import Circle
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas, index_of
from dyad._utils.typing import Floats
from dyad.distribution import rank_marginals
from dyad.plot.fonts import as_written, shortened
from dyad.plot.labels import fix_layout, overlapping, place_labels, spread_out
from dyad.plot.style import COLOURS, MARKERS, new_axes
from dyad.rankings.ids import find_rows, match_rows
from dyad.rankings.tables import read_table

_MOST_CATEGORIES = 16
_MOST_AVOIDED = 200  # contexts; more would leave the labels no room


def unfolding(
    fitted: Any,
    ax: Any = None,
    *,
    test: Any = None,
    new_points: Any = None,
    context_color: Any = None,
    item_color: Any = None,
    focus: Any = None,
    n_circles: int = 3,
    n_ranks: int = 0,
    max_labels: int = 30,
    max_context_labels: int = 0,
) -> Any:
    """Draw a map: contexts as triangles, and items as named dots.

    Parameters
    ----------
    fitted : DyadicUnfolding
        Its first two dimensions are drawn.
    ax : Axes, optional
        Where to draw; by default, on a new figure.
    test : (n,) mask, optional
        The mapped contexts to draw as test contexts, upside down.
    new_points : (m, n_components) array, optional
        Further test contexts, as `transform` placed them.
    context_color, item_color : one value for each context or item, optional
        Numbers get a colour bar, and anything else a legend. A Series is joined by its index.
    focus : a context's name, optional
        Marks it with a star, and draws isopreference circles around it: items on one circle are
        about equally good for it, and those further out are worse. A caption says so.
    n_circles : int
        With `focus`, a circle passes through each of this many of its best items.
    n_ranks : int
        With `focus`, how many of each item's most probable ranks to write, as rank: probability.
    max_labels : int
        The best items are named first. A name for which there is no room is left out.
    max_context_labels : int
        How many contexts to name, in grey. They are chosen to lie far apart.

    Returns
    -------
    Axes
        The axes that were drawn on.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. Figures 5, 6 and 8.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import DyadicUnfolding, plot
    >>> utilities = -np.abs(np.linspace(0, 1, 8)[:, None] - np.linspace(0, 1, 4))
    >>> ax = plot.unfolding(DyadicUnfolding().fit(utilities), focus=0, max_labels=1)
    >>> [name.get_text() for name in ax.texts]
    ['0']
    """
    check_is_fitted(fitted)
    check_scalar(max_context_labels, "max_context_labels", Integral, min_val=0)
    ax = new_axes(ax, 8, 6)
    legend = _Legend(ax)
    test = as_pandas(test)
    contexts, items = _plane(fitted.context_embedding_), _plane(fitted.item_embedding_)
    if isinstance(test, pd.Series):
        test = _joined(test, fitted.context_names_, "test")
    held = np.zeros(len(contexts), bool) if test is None else np.asarray(test)
    if held.dtype != bool or held.shape != (len(contexts),):
        raise ValueError(f"test must be a mask of {len(contexts)} booleans, one for each context")
    colours = _joined(context_color, fitted.context_names_, "context_color")
    _draw_contexts(legend, contexts, held, colours, new_points)

    size = np.clip(4000 / len(items), 8, 60)
    style = {"s": size, "edgecolors": "black", "linewidths": 0.6, "zorder": 4}
    colours = _joined(item_color, fitted.item_names_, "item_color")
    if colours is None:
        legend.scatter("item", *items.T, color=COLOURS[1], **style)
    else:
        _coloured(legend, items, colours, np.full(len(items), ""), "plasma", style)

    utilities, caption = fitted.utilities_.mean(axis=0), ""
    texts = [shortened(name) for name in fitted.item_names_]
    rows = spread_out(contexts, max_context_labels)
    keep_clear = np.vstack([items, contexts if len(contexts) <= _MOST_AVOIDED else contexts[rows]])
    if focus is not None:
        row = find_rows(pd.Index(fitted.context_names_), [focus], "the mapped contexts")[0]
        utilities, keep_clear = fitted.utilities_[row], np.vstack([keep_clear, contexts[row]])
        star = style | {"s": 170, "color": "black", "edgecolors": "white", "zorder": 5}
        legend.scatter(f"context {focus}", *contexts[row], marker="*", **star)
        radii = np.linalg.norm(items - contexts[row], axis=1)[np.argsort(-utilities)[:n_circles]]
        line: dict[str, Any] = {"color": "0.25", "linestyle": ":", "linewidth": 0.9, "zorder": 3}
        for radius in radii:
            ax.add_artist(Circle(contexts[row], radius, fill=False, **line))
        caption = _explain_circles(len(radii), shortened(focus))
        if n_ranks:
            texts = [
                f"{text}\n{_likely_ranks(marginals, n_ranks)}"
                for text, marginals in zip(texts, rank_marginals(utilities), strict=True)
            ]

    named = np.argsort(-utilities, kind="stable")[:max_labels]
    texts = [texts[item] for item in named] + [shortened(n) for n in fitted.context_names_[rows]]
    font = as_written([*texts, caption, *legend.names, *(bar.get_text() for bar in legend.bars)])
    looks = [font] * len(named) + [font | {"color": "0.4", "fontsize": 7}] * len(rows)
    _frame(ax)
    legend.draw(caption, font)
    place_labels(ax, np.vstack([items[named], contexts[rows]]), texts, looks, keep_clear)
    return ax


def _explain_circles(count: int, focus: str) -> str:
    if not count:
        return ""
    if count == 1:
        where = f"The dotted circle passes through the best item for {focus}."
    else:
        where = f"The dotted circles pass through the {count} best items for {focus}."
    return (
        f"{where}\nOn a circle, items are about equally good for it; further out, they are worse."
    )


def thumbnails(
    points: Any, images: Any, ax: Any = None, *, size: float = 22, cmap: Any = "gray_r"
) -> Any:
    """Draw images at their points; one that would cover an earlier one is only a dot.

    Parameters
    ----------
    points : (n, n_components) array
        An embedding, such as `item_embedding_`. Its first two dimensions are drawn.
    images : n arrays
        One for each point, as `imshow` takes them. A Series is joined by its index.
    ax : Axes, optional
        Where to draw; by default, on a new figure.
    size : float
        An image's longer side, in typographic points.
    cmap : str or Colormap
        The colours of images that have one channel.

    Returns
    -------
    Axes
        The axes that were drawn on.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. Figure 10.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import plot
    >>> len(plot.thumbnails([[0, 0], [1, 1]], [np.eye(4), np.tri(4)]).artists)
    2
    """
    table, images = read_table(as_pandas(points), "points"), as_pandas(images)
    points = _plane(table.values)
    if isinstance(images, pd.Series):
        images = images.iloc[match_rows(index_of(images), table.ids, "images")].tolist()
    if len(images) != len(points):
        raise ValueError(f"there are {len(images)} images for {len(points)} points")
    ax = new_axes(ax, 8, 7)
    ax.scatter(*points.T, s=4, color="0.6", linewidths=0)
    _frame(ax)
    fix_layout(ax)
    half = (size / 2 + 1.5) * ax.figure.dpi / 72
    taken = np.empty((0, 4))
    for i, centre in enumerate(ax.transData.transform(points)):
        box = np.concatenate([centre - half, centre + half])
        if not overlapping(box, taken):
            image = np.asarray(images[i])
            picture = OffsetImage(image, zoom=size / max(image.shape[:2]), cmap=cmap)
            artist = AnnotationBbox(
                picture, tuple(points[i]), pad=0.05, bboxprops={"linewidth": 0.4}
            )
            ax.add_artist(artist).set_in_layout(False)
            taken = np.vstack([taken, box])
    return ax


class _Legend:
    """Names groups of points as they are written, after what the axes had named before.

    Left to itself, matplotlib drops a label that starts with _, and reads $ as a formula.
    """

    def __init__(self, ax: Any) -> None:
        self.ax = ax
        self._earlier = ax.get_legend_handles_labels()
        self._points: list[Any] = []
        self.names: list[str] = []
        self.bars: list[Any] = []  # the titles of colour bars

    def scatter(self, name: str, *coordinates: Any, **style: Any) -> None:
        self._points.append(self.ax.scatter(*coordinates, label=name, **style))
        self.names.append(shortened(name))

    def draw(self, caption: str, font: dict[str, Any]) -> None:
        handles, labels = self._earlier
        legend = self.ax.legend(
            [*handles, *self._points],
            [*labels, *[""] * len(self.names)],
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            ncols=5,
            frameon=False,
            fontsize=9,
            title=caption,
            title_fontsize=8,
        )
        ours = slice(-len(self.names), None)
        for handle in legend.legend_handles[ours]:
            handle.set(sizes=[max(55, *handle.get_sizes())], alpha=1)
        for text, name in zip(legend.get_texts()[ours], self.names, strict=True):
            text.set(text=name, **font)
        legend.get_title().set(color="0.25", multialignment="center")
        for text in legend.get_title(), *self.bars:
            text.set(**font)


def _plane(points: Floats) -> Floats:
    return np.pad(points[:, :2], [(0, 0), (0, max(0, 2 - points.shape[1]))])


def _frame(ax: Any) -> None:
    """Give both axes one scale and no ticks: only distances mean anything."""
    ax.set_aspect("equal", adjustable="datalim")
    ax.set(xticks=[], yticks=[])
    ax.margins(0.08)
    for spine in ax.spines.values():
        spine.set_color("0.8")


def _joined(values: Any, names: Any, what: str) -> Any:
    if values is None:
        return None
    values, names = as_pandas(values), pd.Index(names)
    index = index_of(values) if isinstance(values, pd.Series) else None
    if index is not None and names.isin(index).all():
        return values.iloc[find_rows(index, names, what)]
    if np.shape(values) != (len(names),):
        raise ValueError(f"{what} has shape {np.shape(values)}, but needs ({len(names)},)")
    return pd.Series(values).iloc[match_rows(index, names, what)]


def _draw_contexts(
    legend: _Legend, points: Floats, held: Any, colours: Any, new_points: Any
) -> None:
    # Markers shrink and fade as their number grows, so that their density stays visible.
    n = len(points)
    style = {"s": np.clip(900 / np.sqrt(n), 3, 40), "alpha": np.clip(30 / np.sqrt(n), 0.1, 0.85)}
    style |= {"linewidths": 0, "rasterized": n > 2000, "zorder": 2}
    tests: Floats = np.empty((0, 2))
    if new_points is not None:
        tests = _plane(read_table(new_points, "new_points").values)
    name = "training context" if held.any() or len(tests) else "context"
    if colours is None:
        legend.scatter(name, *points[~held].T, marker="^", color="0.55", **style)
        tests = np.vstack([points[held], tests])
        test_colour = COLOURS[2]
    else:
        stronger = style | {"alpha": max(style["alpha"], 0.5)}
        _coloured(legend, points, colours, np.where(held, "v", "^"), "viridis", stronger)
        legend.scatter(name, [], [], marker="^", color="0.55")
        test_colour = "0.55"
    if held.any() or len(tests):
        legend.scatter("test context", *tests.T, marker="v", color=test_colour, **style)


def _coloured(
    legend: _Legend, points: Floats, values: Any, markers: Any, cmap: str, style: dict[str, Any]
) -> None:
    """Scatter by value; a point without a marker of its own gets its category's."""
    ax = legend.ax
    if values.dtype.kind in "iuf":
        numbers = values.to_numpy(float, na_value=np.nan)
        limits = {"vmin": np.nanmin(numbers), "vmax": np.nanmax(numbers), "plotnonfinite": True}
        limits["cmap"] = colormaps[cmap].with_extremes(bad="0.7")
        for marker in np.unique(markers):
            rows = markers == marker
            drawn = ax.scatter(
                *points[rows].T, c=numbers[rows], marker=marker or "o", **limits, **style
            )
        bar = ax.figure.colorbar(drawn, ax=ax, shrink=0.6, pad=0.02)
        bar.set_label("" if values.name is None else shortened(values.name))
        legend.bars.append(bar.ax.yaxis.label)
        bar.solids.set_alpha(1)
        return
    codes, categories = pd.factorize(values, sort=True, use_na_sentinel=False)
    if len(categories) > _MOST_CATEGORIES:
        raise ValueError(
            f"{len(categories)} categories are too many to tell apart by colour; "
            f"the limit is {_MOST_CATEGORIES}"
        )
    for i, category in enumerate(categories):
        colour = COLOURS[i % len(COLOURS)]
        for k, marker in enumerate(np.unique(markers[codes == i])):
            rows = (codes == i) & (markers == marker)
            look = {"color": colour, "marker": marker or MARKERS[i % len(MARKERS)]}
            if marker and i >= len(COLOURS):
                look |= {"facecolors": "none", "linewidths": 0.8}
            scatter = ax.scatter if k else partial(legend.scatter, str(category))
            scatter(*points[rows].T, **(style | look))


def _likely_ranks(probabilities: Floats, count: int) -> str:
    best = [k for k in np.argsort(-probabilities)[:count] if probabilities[k] >= 0.005]
    return "\n".join(f"{k + 1}: {probabilities[k]:.2f}" for k in best)
