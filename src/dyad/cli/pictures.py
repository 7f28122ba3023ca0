"""Pictures for files and pages. Matplotlib is slow to import, so only drawing one loads it."""

import warnings
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd

from dyad._utils.messages import warn
from dyad.persistence.atomic import new_file

PICTURES = (".png", ".svg", ".pdf")
_NO_GLYPH = (
    r"Glyph \d+ .* missing from|Matplotlib currently does not support|matplotlib knows no font"
)


def board_picture(table: pd.DataFrame) -> Any:
    """Return the figure of one or several leaderboards."""
    from dyad.plot.forest import leaderboard

    n_boards = len(table.index.unique(0)) if table.index.nlevels > 1 else 0
    return leaderboard(table, _axes(table.index.get_level_values(-1), n_boards)).figure


def interval_picture(table: pd.DataFrame, label: str, *, from_zero: bool = False) -> Any:
    """Return the figure of a table whose three columns are an estimate and its bounds."""
    from dyad.plot.forest import forest

    names = table.index.tolist()
    if table.index.nlevels > 1:
        names = [": ".join(map(str, name)) for name in names]
    ax = forest(_axes(names), names, table.to_numpy(float))
    ax.set_xlabel(label, parse_math=False)
    if from_zero:
        ax.axvline(0, color="0.4", linewidth=0.6)
    return ax.figure


def tastes_picture(model: Any, **errors: Any) -> Any:
    """Return the figure of a mixture's tastes."""
    from matplotlib.figure import Figure

    from dyad.plot.mixtures import tastes

    return tastes(model, Figure(layout="constrained"), **errors)[0].figure


def _axes(names: Any, n_headings: int = 0) -> Any:
    from matplotlib.figure import Figure

    from dyad.plot.forest import figure_size

    size = figure_size(names, len(names) + n_headings)
    return Figure(figsize=size, layout="constrained").subplots()


def picture_bytes(draw: Callable[[], Any], kind: str, *, for_page: bool = False) -> bytes:
    """Return a figure as a file's content. On a page, the browser's fonts write its names."""
    from matplotlib import rc_context

    file, metadata = BytesIO(), {"Date": None} if kind == "svg" else None
    settings: Any = {"svg.fonttype": "none" if for_page else "path", "svg.hashsalt": "dyadrank"}
    with rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", _NO_GLYPH)
        draw().savefig(file, format=kind, dpi=110, metadata=metadata)
    if caught and not for_page:
        warn(
            "matplotlib knows no font for some letters of the names, so the picture has boxes for "
            "them; install one and clear matplotlib's cache, or write a report as an .html "
            "page, which uses the browser's fonts",
            UserWarning,
        )
    return file.getvalue()


def write_picture(draw: Callable[[], Any], path: Path) -> None:
    """Write a figure, atomically, in the format that the file's name ends in."""
    content = picture_bytes(draw, path.suffix[1:].lower() or "png")
    with new_file(path) as file:
        file.write(content)
