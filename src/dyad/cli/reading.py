"""Reading data as the options say, for all commands."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dyad import Rankings, SiDRa
from dyad._utils.messages import Message
from dyad.cli.flags import as_flag
from dyad.cli.training_files import recalled, training_files
from dyad.io import prediction
from dyad.io.reader import describe, read_source
from dyad.io.table.entries import Reading
from dyad.io.table.options import HELP, Options, stored_layout
from dyad.models.mixture.base import MixtureModel
from dyad.rankings.formula_syntax import parse
from dyad.rankings.schema import Schema


def options_of(args: argparse.Namespace) -> Options:
    """Return the reading options that were given."""
    given = {name: getattr(args, name) for name in HELP}
    given["sep"] = "\t" if args.sep in ("\\t", "tab") else args.sep
    formula = getattr(args, "formula", None)
    wanted = None if formula is None else parse(formula).names
    if members := getattr(args, "membership", None):
        wanted = [*(wanted or ()), *members]
    return Options(**given, wanted=wanted)


def say(message: str) -> None:
    """Tell the user something that is no result."""
    print(Message(message).spelt(as_flag), file=sys.stderr)


def is_log(layout: str | None) -> bool:
    """Return whether data, or a model's training data, were read as interactions."""
    return "user" in stored_layout(layout)


def read_rankings(path: Path, options: Options) -> Rankings:
    """Read data, and say how."""
    reading = read_source(path, options)
    say(describe(path, reading))
    return reading.rankings


def schema_of(model: Any) -> Schema:
    """Return the schema of all that a model must be given."""
    return model._schema_to_read if isinstance(model, MixtureModel) else model._schema


def read_for(model: Any, args: argparse.Namespace, path: Path, *, ranked: bool = True) -> Reading:
    """Read data with the layout and the features that a model was fitted on, and say how."""
    files = training_files(model, args.model_file)
    options = recalled(options_of(args), files, path)
    if ranked and options.items is None:
        options = replace(options, items=files.get("items"))
    reading = prediction.read_dyads(
        schema_of(model), path, options, ranked=ranked, contexts=files.get("contexts")
    )
    say(describe(path, reading, ranked=ranked))
    return reading


def training_data(model: Any, args: argparse.Namespace, flag: str) -> Path:
    """Return the file that a model was fitted on, which a flag needs."""
    data = args.data or training_files(model, args.model_file).get("data")
    if data is None:
        raise ValueError(f"{flag} needs the training data after the model")
    return data


def clusters_in(reading: Reading | None, column: str | None) -> Any:
    """Return a code for each ranking's value in a column."""
    if reading is None or column is None:
        return None
    if reading.ids_in is None:
        raise ValueError("--cluster needs a table, and these data have no columns")
    codes, names = reading.ids_in(column).codes, reading.rankings.names
    return codes if names is None else pd.Series(codes, names)


def table_for(model: Any, side: str, source: Any, options: Options) -> Any:
    """Return a model's "contexts" or "items" from a table of features, or None without a table."""
    sheet = prediction.open_features(source, side, options)
    if sheet is None:
        return None
    if isinstance(model, SiDRa):
        return prediction.numeric_table(sheet, getattr(model, "feature_names_in_", None), options)
    frame = prediction.read_side(schema_of(model).inputs, side, sheet, options)
    say(f"Read {len(frame):,} {side} from {sheet.name}, with ids from {frame.index.name!r}")
    return frame
