"""``dyad summary``: coefficients with errors, what follows from them, or what a model is."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from dyad import EnsemblePL, LatentClassPL, MixedPL, inference, load
from dyad._utils.messages import Message, Option
from dyad.cli.models import describe_penalty, feature_called
from dyad.cli.output import TABLES, check_output, check_path, form_of, write_report
from dyad.cli.pictures import PICTURES, interval_picture, tastes_picture, write_picture
from dyad.cli.reading import (
    clusters_in,
    options_of,
    read_for,
    say,
    schema_of,
    table_for,
    training_data,
)
from dyad.cli.report import Report
from dyad.display.facts import fit_lines
from dyad.inference.information import MOST_WEIGHTS
from dyad.io.table.entries import Reading
from dyad.io.table.options import Options
from dyad.models.linear.contrasts import PriceRanker
from dyad.models.linear.reports import LinearRanker
from dyad.models.mixture.base import MixtureModel

_NOT_FOR_MIXTURES = {
    "reference": "fit it with --set reference=ITEM",
    "against": "the test does not hold where a deviation or a class vanishes, so compare the BICs",
}


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    check_output(args, TABLES)
    check_path(args.plot, args, PICTURES)
    if args.statistics and args.form is None and args.output is None:
        args.form = "json"
    if args.statistics and form_of(args) != "json":
        raise ValueError("--statistics goes with JSON")
    model, tastes = load(args.model_file), None
    if isinstance(model, MixtureModel):
        report, tastes = _mixture_report(model, args)
    elif args.people or args.plot is not None:
        raise ValueError(
            f"--people and --plot are for MixedPL and LatentClassPL, not {type(model).__name__}"
        )
    elif isinstance(model, LinearRanker):
        report = _linear_report(model, args)
    elif _asks_for_errors(args):
        raise ValueError(f"{type(model).__name__} is no linear model, and has no errors")
    else:
        report = Report(f"Summary of {args.model_file.name}", _described(model))
    statistics = {"model": type(model).__name__, **report.table.attrs}
    if args.plot is not None and tastes is not None:
        write_picture(tastes, args.plot)
        say(f"The picture is in {args.plot}")
    # The facts stay out of a table that another program reads.
    if report.lines and form_of(args) in ("csv", "json"):
        say("\n".join(report.lines) + "\n")
    write_report(replace(report, json={"statistics": statistics} if args.statistics else {}), args)


def _check_tables(args: argparse.Namespace, shares: bool) -> None:
    if shares + args.covariance + (args.willingness_to_pay is not None) > 1:
        raise ValueError("pass only one of --shares, --covariance and --willingness-to-pay")
    if args.among and not shares:
        raise ValueError("--among goes with --shares")
    if args.by is not None and args.willingness_to_pay is None:
        raise ValueError("--by goes with --willingness-to-pay")


def _errors(args: argparse.Namespace, reading: Reading | None) -> dict[str, Any]:
    """Return the options of `summary`, given the training data if they were read."""
    return {
        "rankings": None if reading is None else reading.rankings,
        "robust": args.robust,
        "cluster": clusters_in(reading, args.cluster),
        "weight_type": args.weight_type,
    }


def _data_of(model: Any, args: argparse.Namespace) -> Any:
    """Return DATA or, for a flag that needs them, the training data."""
    needs = [f"--{name}" for name in ("cluster", "by") if getattr(args, name) is not None]
    return training_data(model, args, needs[0]) if needs else args.data


def _mixture_report(model: Any, args: argparse.Namespace) -> tuple[Report, Callable[[], Any]]:
    """Return the report, and what draws the tastes."""
    shares, options = bool(args.shares or args.what_if), options_of(args)
    _check_tables(args, shares)
    for flag, advice in _NOT_FOR_MIXTURES.items():
        if getattr(args, flag) is not None:
            raise ValueError(f"--{flag} does not apply to {type(model).__name__}; {advice}")
    if args.people and (shares or args.covariance or args.willingness_to_pay is not None):
        raise ValueError(
            "--people goes with none of --shares, --covariance and --willingness-to-pay"
        )
    data = _data_of(model, args)
    if not shares and (options.contexts or options.items) and data is None:
        raise ValueError("--contexts and --items go with DATA, or with --shares")
    # Shares and posteriors may be for other people.
    others = (shares or args.people) and args.cluster is None
    reading = data and read_for(model, args, data, ranked=args.people or not others)
    errors = _errors(args, None if others else reading)
    tastes = partial(tastes_picture, model, level=args.level, **errors)
    report = _mixture_table(model, args, reading and reading.rankings, errors)
    if report.draw is None and not args.covariance:
        has_picture = not isinstance(model, MixedPL) or len(model.std_)
        report = replace(report, draw=tastes if has_picture else None)
    return report, tastes


def _mixture_table(
    model: Any, args: argparse.Namespace, rankings: Any, errors: dict[str, Any]
) -> Report:
    name, price = args.model_file.name, args.willingness_to_pay
    if args.shares or args.what_if:
        return _share_report(model, args, rankings, errors)
    if args.people:
        known = model if rankings is None else model.fold_in(rankings)
        return Report(f"People by {name}", _people(known))
    table = model.summary(level=args.level, **errors)
    facts, lines = table.attrs, fit_lines(table.attrs)
    if args.covariance:
        return _covariance_report(model.covariance(**errors), name, facts, lines)
    if price is not None:
        by = feature_called(model, args.by)
        table = model.willingness_to_pay(price, by=by, level=args.level, **errors)
        lines = fit_lines(facts | {"lognormal": None})  # which is about the coefficients
        return _worth_report(table, args, facts, lines)
    return Report(f"Summary of {name}", table.rename_axis("coefficient").reset_index(), lines)


def _share_report(
    model: Any, args: argparse.Namespace, rankings: Any, errors: dict[str, Any]
) -> Report:
    errors = errors | {"level": args.level, "among": args.among}
    table = _shares(model, rankings, args, options_of(args), errors).rename_axis("item")
    return _with_intervals(f"Shares by {args.model_file.name}", table, "share", args.level, [])


def _people(model: MixtureModel) -> pd.DataFrame:
    """Return each person's likeliest class, the chances, and the posterior of each taste."""
    names, parts = model.context_names_, [model.tastes_, model.tastes_std_.add_prefix("sd.")]
    if isinstance(model, LatentClassPL):
        chances = model.class_probabilities_
        parts = [chances.idxmax(axis=1).to_frame("class"), chances.add_prefix("p."), *parts]
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    table.insert(0, "person", names, allow_duplicates=True)
    if not table.columns.is_unique:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"--people heads a column {twice!r}; rename that feature")
    return table


def _covariance_report(matrix: pd.DataFrame, name: str, facts: Any, lines: list[str]) -> Report:
    matrix.attrs = facts
    if "coefficient" in matrix:
        raise ValueError("--covariance heads a column 'coefficient'; rename that feature")
    return Report(f"Covariance of {name}", matrix.reset_index(names="coefficient"), lines)


def _worth_report(
    table: pd.DataFrame, args: argparse.Namespace, facts: Any, lines: list[str]
) -> Report:
    lines = lines + fit_lines(
        {k: table.attrs[k] for k in table.attrs.keys() & {"price", "statistic"}}
    )
    table.attrs = facts | table.attrs
    title = f"Willingness to pay by {args.model_file.name}"
    return _with_intervals(title, table, "willingness to pay", args.level, lines)


def _linear_report(model: LinearRanker, args: argparse.Namespace) -> Report:
    shares, name = bool(args.shares or args.what_if), args.model_file.name
    _check_tables(args, shares)
    if args.against is not None and (shares or args.weight_type == "sampling"):
        raise ValueError("--against goes neither with shares nor with sampling weights")
    # Shares may be for other people, if the model brings all that its errors need.
    others = shares and args.cluster is None and model._information is not None
    data = _data_of(model, args)
    reading = None if data is None else read_for(model, args, data, ranked=not others)
    rankings = None if reading is None else reading.rankings
    errors = _errors(args, None if others else reading)
    if shares:
        return _share_report(model, args, rankings, errors)

    if _effects_forbid_errors(model, rankings) and not _asks_for_errors(args):
        say(
            "With so many item effects, only the other coefficients are shown; for errors, "
            f"pass the training data (up to {MOST_WEIGHTS:,} weights) or fit with --model BilinPL"
        )
        return Report(f"Summary of {name}", model._estimates().reset_index(names="coefficient"))
    errors["reference"] = args.reference
    table = model.summary(level=args.level, **errors)
    facts, lines = table.attrs, fit_lines(table.attrs)
    if facts["alpha"]:
        lines.append(
            f"The penalty {describe_penalty(model)} shrinks the coefficients, and the errors are "
            "posterior deviations; fit with --alpha 0 for maximum likelihood"
        )
    if (facts["ties"], facts["errors"]) == ("half", "model-based"):
        lines.append("Half wins vary less than whole ones, so these errors are wide; pass --robust")
    if args.against is not None:
        test = _test_against(model, args, rankings)
        facts["against"] = {"statistic": test.statistic, "df": test.df, "p_value": test.p_value}
        lines.append(
            f"Against {args.against}: chi-squared {test.statistic:.3f} on {test.df} df, "
            f"p = {test.p_value:.3g}"
        )
    if args.covariance:
        return _covariance_report(model.covariance(**errors), name, facts, lines)
    if args.willingness_to_pay is not None:
        if not isinstance(model, PriceRanker):
            raise ValueError(f"{type(model).__name__} has no features, and so no price")
        by = feature_called(model, args.by)
        table = model.willingness_to_pay(args.willingness_to_pay, by=by, level=args.level, **errors)
        return _worth_report(table, args, facts, lines)
    table = table.rename_axis("coefficient")
    return _with_intervals(f"Summary of {name}", table, "coefficient", args.level, lines)


def _with_intervals(
    title: str, table: pd.DataFrame, meaning: str, level: float, lines: list[str]
) -> Report:
    """Return the report of a table whose first column has the bounds low and high."""
    bounds = table[[table.columns[0], "low", "high"]]
    label = f"{meaning}, with {100 * level:g}% interval"
    draw = partial(interval_picture, bounds, label, from_zero=True) if len(table) else None
    return Report(title, table.reset_index(), lines, draw)


def _test_against(model: LinearRanker, args: argparse.Namespace, rankings: Any) -> Any:
    smaller = load(args.against)
    if not isinstance(smaller, LinearRanker):
        raise ValueError(f"--against: {args.against} holds no linear model")
    return inference.likelihood_ratio_test(smaller, model, rankings=(None, rankings))


def _asks_for_errors(args: argparse.Namespace) -> bool:
    asked = ("reference", "robust", "cluster", "weight_type", "against", "shares", "what_if")
    return any(getattr(args, name) for name in (*asked, "covariance", "willingness_to_pay"))


def _effects_forbid_errors(model: LinearRanker, rankings: Any) -> bool:
    """Return whether a model has too many weights for errors, but not without its item effects."""
    size, n_effects = model._scaling.size, model._scaling.n_effects
    lacking = model._information is None and (rankings is None or size > MOST_WEIGHTS)
    return bool(lacking and n_effects and size - n_effects <= MOST_WEIGHTS)


def _shares(
    model: Any, rankings: Any, args: argparse.Namespace, options: Options, errors: dict[str, Any]
) -> pd.DataFrame:
    schema, X, items = schema_of(model).inputs, rankings, None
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
            read_for(model, args, args.what_if, ranked=False).rankings, baseline=X, **errors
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
        kinds = [type(member).__name__ for member in model.estimators_]
        for k, (weight, kind) in enumerate(zip(model.weights_, kinds, strict=True), 1):
            facts[f"weight of {kind}" + f" (member {k})" * (kinds.count(kind) > 1)] = float(weight)
    return pd.DataFrame({"name": list(facts), "value": list(map(str, facts.values()))})
