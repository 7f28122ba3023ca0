"""``dyad summary``: coefficients with standard errors, shares, or what a model is."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dyad import EnsemblePL, inference, load
from dyad._utils.messages import Message, Option
from dyad.cli.models import describe_penalty
from dyad.cli.output import add_output_options, check_output, write_table
from dyad.cli.reading import add_command, add_reading_options, options_of, read_for, say, table_for
from dyad.inference.information import MOST_WEIGHTS
from dyad.io.reader import read_source
from dyad.io.table.options import Options
from dyad.models.linear.reports import LinearRanker


def register(commands: Any) -> None:
    """Add the command to the parser."""
    summary = "report a model: for a linear one, coefficients with standard errors, or shares"
    parser = add_command(commands, "summary", summary, "MODEL [DATA] --robust", _run)
    parser.add_argument("model_file", type=Path, metavar="MODEL", help="a file from 'dyad fit'")
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        metavar="DATA",
        help="the training data and their layout, for --cluster, for shares, or for a large model",
    )
    add_output_options(parser)
    group = parser.add_argument_group("errors")
    group.add_argument("--reference", metavar="ITEM", help="the label to compare the others with")
    group.add_argument("--robust", action="store_true", help="use sandwich errors")
    group.add_argument("--cluster", metavar="COLUMN", help="rankings with one value go together")
    group.add_argument(
        "--weight-type", choices=["frequency", "sampling"], help="what the weights are"
    )
    group.add_argument("--level", type=float, default=0.95, help="coverage (default: %(default)s)")
    group.add_argument(
        "--against", type=Path, metavar="MODEL", help="a smaller model, for a likelihood-ratio test"
    )
    group = parser.add_argument_group("shares, for the contexts of DATA or --contexts")
    group.add_argument("--shares", action="store_true", help="report shares of first choices")
    group.add_argument(
        "--what-if",
        type=Path,
        metavar="FILE",
        help="also their change under these items; with dyad features, a changed copy of DATA",
    )
    add_reading_options(parser)


def _run(args: argparse.Namespace) -> None:
    check_output(args, (".csv", ".json"))
    model, options = load(args.model_file), options_of(args)
    if not isinstance(model, LinearRanker):
        if _asks_for_errors(args):
            raise ValueError(f"{type(model).__name__} is no linear model, and has no errors")
        write_table(_described(model), args)
        return
    shares = args.shares or args.what_if
    if args.against is not None and (shares or args.weight_type == "sampling"):
        raise ValueError("--against goes neither with shares nor with sampling weights")
    # Shares may be for other people, if the model brings all that its errors need.
    others = shares and args.cluster is None and model._information is not None
    rankings = None if args.data is None else read_for(model, args.data, options, ranked=not others)
    errors = {name: getattr(args, name) for name in ("robust", "weight_type", "level")}
    errors |= {"rankings": None if others else rankings, "cluster": _clusters(args, options)}
    if shares:
        table = _shares(model, rankings, args, options, errors)
        write_table(table.reset_index(names="item"), args)
        return

    if _effects_forbid_errors(model, rankings) and not _asks_for_errors(args):
        say(
            "With so many item effects, only the other coefficients are shown; for errors, "
            f"pass the training data (up to {MOST_WEIGHTS:,} weights) or fit with --model BilinPL"
        )
        write_table(model._estimates().reset_index(names="coefficient"), args)
        return
    table = model.summary(reference=args.reference, **errors)
    facts = table.attrs
    lines = [
        f"{type(model).__name__} on {facts['n_rankings']:,.0f} rankings; errors: {facts['errors']}",
        f"Log-likelihood {facts['log_likelihood']:.3f} (chance {facts['null_log_likelihood']:.3f})"
        f", df {facts['df']:.4g}"
        + ("" if pd.isna(facts["aic"]) else f", AIC {facts['aic']:.2f}, BIC {facts['bic']:.2f}"),
    ]
    if facts["references"]:
        lines.append(f"References, held at 0: {', '.join(facts['references'])}")
    if facts["alpha"]:
        lines.append(
            f"The penalty {describe_penalty(model)} shrinks the coefficients, and the errors are "
            "posterior deviations; fit with --alpha 0 for maximum likelihood"
        )
    if args.against is not None:
        smaller = load(args.against)
        if not isinstance(smaller, LinearRanker):
            raise ValueError(f"--against: {args.against} holds no linear model")
        test = inference.likelihood_ratio_test(smaller, model, rankings=(None, rankings))
        lines.append(
            f"Against {args.against}: chi-squared {test.statistic:.3f} on {test.df} df, "
            f"p = {test.p_value:.3g}"
        )
    # The facts stay out of a table that another program reads.
    print("\n".join(lines) + "\n", file=sys.stderr if args.form or args.output else sys.stdout)
    write_table(table.reset_index(names="coefficient"), args)


def _asks_for_errors(args: argparse.Namespace) -> bool:
    asked = ("reference", "robust", "cluster", "weight_type", "against", "shares", "what_if")
    return any(getattr(args, name) for name in asked)


def _effects_forbid_errors(model: LinearRanker, rankings: Any) -> bool:
    """Return whether a model has too many weights for errors, but not without its item effects."""
    size, n_effects = model._scaling.size, model._scaling.n_effects
    lacking = model._information is None and (rankings is None or size > MOST_WEIGHTS)
    return bool(lacking and n_effects and size - n_effects <= MOST_WEIGHTS)


def _clusters(args: argparse.Namespace, options: Options) -> Any:
    """Return each ranking's value in a column, by reading that column as the context's id."""
    if args.cluster is None:
        return None
    if args.data is None:
        raise ValueError("--cluster needs the training data after the model")
    settled = read_source(args.data, options).options or options
    long = settled.rank is not None or settled.score is not None
    plain = replace(
        settled,
        varying_context=long,
        context=args.cluster,
        contexts=None,
        context_features=(),
        categorical=(),
    )
    arrays = read_source(args.data, plain).rankings._arrays
    if arrays.varying:
        raise ValueError(f"--cluster: column {args.cluster!r} varies within a ranking")
    return arrays.context


def _shares(
    model: Any, rankings: Any, args: argparse.Namespace, options: Options, errors: dict[str, Any]
) -> pd.DataFrame:
    schema, X, items = model._schema.inputs, rankings, None
    if rankings is None:
        if schema.n_dyad_features or (schema.n_contexts and options.contexts is None):
            raise ValueError(
                Message("shares need people to average over: pass DATA, or ", Option("contexts"))
            )
        X = table_for(model, "contexts", options.contexts, options)
        items = table_for(model, "items", options.items, options)
    if args.what_if is None:
        return model.shares(X, items, **errors)
    if schema.n_dyad_features:
        return model.shares(
            read_for(model, args.what_if, options, ranked=False), baseline=X, **errors
        )
    changed = table_for(model, "items", args.what_if, options.of_file())
    return model.shares(
        X, changed, baseline=model.item_names_ if items is None else items, **errors
    )


def _described(model: Any) -> pd.DataFrame:
    """Return a model's parameters, and its fitted figures."""
    facts = {"model": type(model).__name__, **model.get_params(deep=False)}
    for name, value in vars(model).items():
        if name.endswith("_") and isinstance(value, int | float):
            facts[name] = value
    if isinstance(model, EnsemblePL):
        for weight, member in zip(model.weights_, model.estimators_, strict=True):
            facts[f"weight of {type(member).__name__}"] = round(float(weight), 4)
    return pd.DataFrame({"name": list(facts), "value": list(map(str, facts.values()))})
