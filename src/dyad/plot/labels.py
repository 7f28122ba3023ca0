"""Placing text beside points so that nothing collides."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.patheffects import withStroke

from dyad._utils.typing import Floats

_ANGLES = np.radians([30, 150, -30, -150, 90, -90, 0, 180, 60, 120, -60, -120])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_DISTANCES = (6, 14, 24, 36, 50, 66)  # in points
_MARKER_RADIUS = 4


def fix_layout(ax: Any) -> None:
    """Work out the layout and the limits, so that positions on the page hold from here on."""
    # The limits follow the layout, through the equal aspect, so it takes two passes.
    for _ in range(2):
        ax.figure.draw_without_rendering()


def overlapping(box: Floats, others: Floats) -> bool:
    """Return whether a box (left, bottom, right, top) meets any of the others."""
    return bool(((others[:, :2] < box[2:]) & (others[:, 2:] > box[:2])).all(axis=1).any())


def spread_out(points: Floats, count: int) -> list[int]:
    """Return up to `count` rows, each as far as can be from those before it."""
    rows: list[int] = []
    gaps = np.linalg.norm(points - points.mean(axis=0), axis=1)
    for _ in range(min(count, len(points))):
        rows.append(int(gaps.argmax()))
        distances = np.linalg.norm(points - points[rows[-1]], axis=1)
        gaps = np.minimum(gaps, distances) if len(rows) > 1 else distances
        gaps[rows[-1]] = -1
    return rows


def place_labels(
    ax: Any, points: Floats, texts: Sequence[str], looks: Sequence[Any], keep_clear: Floats
) -> None:
    """Label points in turn, each at the nearest free spot; a label without one is left out."""
    fix_layout(ax)
    unit = ax.figure.dpi / 72
    frame = ax.get_window_extent().extents
    markers = ax.transData.transform(keep_clear)
    taken = np.hstack([markers - _MARKER_RADIUS * unit, markers + _MARKER_RADIUS * unit])
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for point, text, look in zip(points, texts, looks, strict=True):
        style = {"fontsize": 8, "ha": "center", "va": "center", "zorder": 6, **look}
        trial = ax.text(*point, text, **style)
        half = trial.get_window_extent().size / 2 + 1.5 * unit
        trial.remove()
        anchor = ax.transData.transform(point)
        for distance, direction in product(_DISTANCES, _DIRECTIONS):
            shift = direction * distance * unit + half * np.clip(2 * direction, -1, 1)
            box = np.concatenate([anchor + shift - half, anchor + shift + half])
            inside = (box[:2] >= frame[:2]).all() and (box[2:] <= frame[2:]).all()
            if inside and not overlapping(box, taken):
                line = {"arrowstyle": "-", "linewidth": 0.5, "color": "0.35", "shrinkA": 0}
                label = ax.annotate(
                    text,
                    point,
                    shift / unit,
                    textcoords="offset points",
                    path_effects=halo,
                    arrowprops=line if distance > _DISTANCES[0] else None,
                    **style,
                )
                label.set_in_layout(False)
                taken = np.vstack([taken, box])
                break
