"""The options that choose and set up a model."""

import argparse
import ast
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad import SiDRa
from dyad.cli.reading import options_of, say
from dyad.io.prediction import numeric_table
from dyad.io.table.sources import open_table
from dyad.models.base import Ranker
from dyad.persistence.estimator import load, named_estimators

MODELS: list[type] = [kind for kind in named_estimators() if issubclass(kind, Ranker | SiDRa)]
_BY_NAME = {kind.__name__.lower(): kind for kind in MODELS}


def add_model_options(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    """Add the data, --model and the model's parameters."""
    parser.add_argument("data", type=Path, help="a table, a file in a known format, or a folder")
    group = parser.add_argument_group("model")
    group.add_argument(
        "-m",
        "--model",
        metavar="NAME",
        type=_kind,
        nargs="+" if several else 1,
        help=f"{', '.join(kind.__name__ for kind in MODELS)} (default: {MODELS[0].__name__})",
    )
    group.add_argument("--alpha", type=_value, help="the penalty; 0 is maximum likelihood")
    group.add_argument(
        "--formula",
        metavar="TERMS",
        help="a linear model's terms, as in 'item + price + price:student'",
    )
    group.add_argument(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="any other parameter, as in --set max_iter=200; may be repeated",
    )
    group.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    group.add_argument("--jobs", type=int, metavar="N", help="threads (default: all cores)")
    group.add_argument("--label", metavar="COLUMN", help="for SiDRa: each row's class")


def _kind(name: str) -> type:
    if name.lower() not in _BY_NAME:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(k.__name__ for k in MODELS)}")
    return _BY_NAME[name.lower()]


def _value(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def build_models(args: argparse.Namespace) -> list[Any]:
    """Return the unfitted models; a parameter goes to each one that has it."""
    given = {name: _value(text) for name, _, text in (pair.partition("=") for pair in args.set)}
    given |= {} if args.alpha is None else {"alpha": args.alpha}
    given |= {} if args.formula is None else {"formula": args.formula}
    models = [kind() for kind in args.model or MODELS[:1]]
    known = sorted({name for model in models for name in model.get_params()})
    unknown = given.keys() - known
    if unknown:
        names = " and ".join(type(model).__name__ for model in models)
        raise ValueError(
            f"{names}: no parameter {min(unknown)!r} among {', '.join(known) or 'none'}"
        )
    given = {"random_state": args.seed, "n_jobs": args.jobs} | given
    for model in models:
        model.set_params(**{name: given[name] for name in given.keys() & model.get_params()})
        model._validate_params()
    if any(isinstance(model, SiDRa) != (args.label is not None) for model in models):
        raise ValueError("SiDRa learns from classes and needs --label; no other model takes it")
    return models


def describe_penalty(model: Any) -> str:
    """Return a model's strength, or that of each block if they differ."""
    strengths = getattr(model, "alphas_", {})
    if len(set(strengths.values())) < 2:
        return f"{model.alpha_:g}"
    return ", ".join(f"{value:g} on {name.replace('_', ' ')}" for name, value in strengths.items())


def read_samples(args: argparse.Namespace) -> tuple[pd.DataFrame, Any]:
    """Return SiDRa's features and labels."""
    options = options_of(args)
    options.only("SiDRa", "ranking", "context", "context_features", "sheet")
    sheet = open_table(args.data, "the data", options)
    label = sheet.find(args.label)
    labels = np.asarray(sheet.ids(label))
    table = numeric_table(sheet, sheet.select(options.context_features) or None, options, label)
    say(
        f"Read {len(table):,} samples of {len(set(labels)):,} classes from {args.data}, with "
        f"{table.shape[1]:,} features from {table.columns[0]!r} to {table.columns[-1]!r}"
    )
    return table, labels


def load_model(path: Path) -> Any:
    """Load a model that predicts."""
    model = load(path)
    if not isinstance(model, Ranker | SiDRa):
        raise ValueError(f"{path} holds a {type(model).__name__}, which ranks nothing")
    return model
