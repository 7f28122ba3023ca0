"""``dyad map``: draw contexts near the items that they prefer."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad import DyadicUnfolding, SiDRa, unfold
from dyad.cli.models import load_model
from dyad.cli.output import check_output
from dyad.cli.pictures import PICTURES, write_picture
from dyad.cli.rank import read_sides
from dyad.cli.reading import options_of, read_for
from dyad.cli.training_files import training_files
from dyad.io.table.entries import Reading
from dyad.io.table.features import open_side, side_ids
from dyad.io.table.sheet import Sheet
from dyad.rankings.ids import find_rows, match_ids


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    check_output(args, PICTURES)
    for side, count in ("context", args.context_labels), ("item", args.item_labels):
        if count < 0:
            raise ValueError(f"--{side}-labels must be 0 or more, not {count}")
    model, reading = load_model(args.model_file), None
    if args.data is None or isinstance(model, SiDRa):
        X, items, _ = read_sides(model, args)
    else:
        reading = read_for(model, args, args.data, ranked=False)
        X, items = reading.rankings, None
    context_color = _context_colours(args, reading)
    fitted, focus = unfold(model, X, items, dissimilarity=args.dissimilarity), args.focus
    if focus is not None:
        place = match_ids(pd.Index(fitted.context_names_), pd.Index([focus]))[0]
        if place < 0:
            raise ValueError(f"--focus: there is no context {focus!r}")
        focus = fitted.context_names_[place]
    item_color = _item_colours(model, args, reading, fitted.item_names_)
    draw(
        fitted,
        args.output,
        focus=focus,
        context_color=_named(context_color, fitted.context_names_),
        item_color=_named(item_color, fitted.item_names_),
        max_labels=args.item_labels,
        max_context_labels=args.context_labels,
    )
    print(
        f"The map is in {args.output}. Its stress is {fitted.stress_:.3f}, and its distances keep "
        f"the rankings with tau {fitted.score():.3f}."
    )


def _context_colours(args: argparse.Namespace, reading: Reading | None) -> pd.Series | None:
    """Return the column of --context-color, in the order of the contexts."""
    name, options = args.context_color, options_of(args)
    if name is None:
        return None
    if reading is not None and reading.ids_in is not None:
        values = pd.Series(np.asarray(reading.ids_in(name)), name=name)
        with suppress(ValueError):
            values = pd.to_numeric(values)
        return values
    source = (options.contexts or args.data) if reading is None else None
    sheet = open_side(source, "contexts", options, options.sheet)
    if sheet is None:
        raise ValueError("--context-color needs a table with that column, as DATA or --contexts")
    return _column(sheet, name)


def _item_colours(
    model: Any, args: argparse.Namespace, reading: Reading | None, names: Any
) -> pd.Series | None:
    """Return the column of --item-color, in the order of the items' names."""
    name, options = args.item_color, options_of(args)
    if name is None:
        return None
    source, page = options.items, None
    if source is None and isinstance(model, SiDRa):
        source, page = options.contexts or args.data, options.sheet
    elif source is None:
        source = training_files(model, args.model_file).get("items")
    sheet = open_side(source, "items", options, page)
    if sheet is None:
        raise ValueError("--item-color needs --items, with a table that has that column")
    values = _column(sheet, name)
    if isinstance(model, SiDRa) or (reading is None and options.items is not None):
        return values  # the table's rows are the items
    wanted = pd.Index(names)
    ids = side_ids(sheet, options.item or model._schema.inputs.labels().name, wanted)
    return values.iloc[find_rows(ids, wanted, sheet.name)]


def _named(values: pd.Series | None, names: Any) -> pd.Series | None:
    """Index a column by names, lest its row numbers be taken for ids."""
    return None if values is None else values.set_axis(names)


def _column(sheet: Sheet, name: str) -> pd.Series:
    column = sheet.find(name)
    return pd.Series(sheet.feature(column), name=column)


def draw(fitted: DyadicUnfolding, path: Path, title: str = "", **options: Any) -> None:
    """Write a map's picture, atomically."""
    from matplotlib.figure import Figure  # slow to import, and not needed for --help

    def picture() -> Figure:
        figure = Figure(figsize=(9, 6), layout="constrained")
        ax = figure.subplots()
        ax.set_title(title, parse_math=False)
        fitted.plot(ax, **options)
        return figure

    write_picture(picture, path)
