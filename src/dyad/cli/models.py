"""Setting up the model that the options choose."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad import FactorPL, LatentClassPL, MixedPL, Rankings, SiDRa
from dyad.cli.flags import as_value
from dyad.cli.reading import is_log, options_of, say, schema_of
from dyad.io.prediction import numeric_table
from dyad.io.table.sheet import folded
from dyad.io.table.sources import open_table
from dyad.models.base import Ranker
from dyad.persistence.estimator import load, named_estimators

MODELS: list[type] = [kind for kind in named_estimators() if issubclass(kind, Ranker | SiDRa)]

# The flags that imply a model, and their parameters.
_IMPLYING = {
    MixedPL: {"random": "random", "correlated": "correlated", "n_draws": "n_draws"},
    LatentClassPL: {"classes": "n_classes", "membership": "membership"},
}
_KINDS = ("normal", "lognormal", "+lognormal", "-lognormal")


def check_models(args: argparse.Namespace) -> None:
    """Refuse wrong parameters before any data are read, unless the data decide on the model."""
    imply_models(args)
    if any(given is not None for given in (args.model, args.formula, args.label)):
        build_models(args)


def imply_models(args: argparse.Namespace) -> None:
    """Set --model by the flags for tastes, or check that it suits them."""
    chosen = args.model
    for kind, flags in _IMPLYING.items():
        given = [flag for flag in flags if getattr(args, flag, None) is not None]
        if given and chosen is None:
            args.model = [*(args.model or ()), kind]
        elif given and kind not in chosen:
            raise ValueError(f"--{given[0]} is for {kind.__name__}, which --model does not name")


def _taste_parameters(args: argparse.Namespace) -> dict[str, Any]:
    names = {flag: name for flags in _IMPLYING.values() for flag, name in flags.items()}
    given = {name: getattr(args, flag, None) for flag, name in names.items()}
    if given["random"] is not None:
        # A category's level, such as "roast=light", has the same sign in its name.
        parts = [(text, *text.rpartition("=")[::2]) for text in given["random"]]
        given["random"] = dict(
            (name, kind) if name and kind in _KINDS else (text, "normal")
            for text, name, kind in parts
        )
    return given


def check_costs(args: argparse.Namespace) -> None:
    """Refuse the flags of cost-sensitive training where they would do nothing."""
    if args.tolerance is not None and not args.cost_sensitive:
        raise ValueError("--tolerance needs --cost-sensitive")
    if args.cost_sensitive and args.label is not None:
        raise ValueError("--cost-sensitive needs scores, and SiDRa learns from classes")


def for_training(rankings: Rankings, args: argparse.Namespace) -> Rankings:
    """Return the rankings, weighted by their regret if that is asked for."""
    if not args.cost_sensitive:
        return rankings
    return rankings.weighted_by_regret(tolerance=args.tolerance or 0.0)


def build_models(args: argparse.Namespace, data: Rankings | None = None) -> list[Any]:
    """Return the unfitted models, by default one that suits the data.

    A parameter goes to each one that has it.
    """
    given = {name: as_value(text) for name, _, text in (pair.partition("=") for pair in args.set)}
    flags = {"alpha": args.alpha, "formula": args.formula, "ties": args.ties}
    flags |= _taste_parameters(args)
    given |= {name: value for name, value in flags.items() if value is not None}
    of_log = data is not None and is_log(data._layout) and args.formula is None
    models = [kind() for kind in args.model or ([FactorPL] if of_log else MODELS[:1])]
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


def feature_called(model: Any, name: str | None) -> Any:
    """Return a model's context feature of some name, in whatever letter case."""
    encoding = schema_of(model).inputs.encodings.contexts
    if name is None or encoding is None:
        return name
    known = [column.name for column in encoding.columns]
    alike = (other for other in known if folded(str(other)) == folded(name))
    return name if name in known else next(alike, name)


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
