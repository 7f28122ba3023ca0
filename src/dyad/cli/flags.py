"""The flags that several commands share. Nothing here is slow to import."""

import argparse
import ast
import shlex
from importlib import import_module
from pathlib import Path
from typing import Any

from dyad._utils.messages import Option, show
from dyad.io.table.options import FORMATS, HELP, PLURAL
from dyad.persistence.versions import newest

# The option at which each group of flags starts, and the group's title.
_TITLES = {
    "rank": "layout of a table (ranking,item,rank and model_a,model_b,winner need no option)",
    "contexts": "features (* is a wildcard in a list of columns)",
    "format": "the file, where it cannot be told",
}
_FLAGS = {
    *HELP,
    *("alpha", "among", "formula", "reference", "weight_type", "checkpoint", "ties"),
    *("robust", "cluster", "level", "bootstrap", "by", "tolerance"),
}
_TIES = ("efron", "breslow", "half", "davidson", "exact", "best_worst")
FORMS = {".csv": "csv", ".json": "json", ".md": "markdown", ".html": "html"}
_MODELS = [
    name for name in newest().estimators if name.isidentifier() and name != "DyadicUnfolding"
]


def add_command(commands: Any, name: str, summary: str, example: str, module: str) -> Any:
    """Return a new command's parser; its `module` is imported only to run it."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.\n\nexample:\n  dyad {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        usage=f"dyad {name} {example.split(' --')[0].split(' -o')[0]} [options]",
        allow_abbrev=False,
    )
    parser.set_defaults(module=module)
    return parser


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each option of `dyad.read`."""
    for name, (text, takes) in HELP.items():
        if name in _TITLES:
            group = parser.add_argument_group(_TITLES[name])
        settings: dict[str, Any] = {"help": text}
        if takes is None:
            settings["action"] = "store_true"
        else:
            settings["choices" if isinstance(takes, tuple) else "metavar"] = takes
        if name in PLURAL:
            settings |= {"nargs": "+", "action": "extend"}
        if name == "format":
            settings |= {"choices": list(FORMATS), "help": ", ".join(FORMATS)}
        group.add_argument(as_flag(Option(name)), **settings)


def add_model_options(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    """Add the data, --model and the model's parameters."""
    parser.add_argument("data", type=Path, help="a table, a file in a known format, or a folder")
    group = add_model_flags(parser, _MODELS, "+" if several else 1)
    group.add_argument("--label", metavar="COLUMN", help="for SiDRa: each row's class")
    group.add_argument(
        "--cost-sensitive", action="store_true", help="weight each training ranking by its regret"
    )
    group.add_argument(
        "--tolerance", type=float, metavar="GAP", help="with it: scores so close to each other tie"
    )
    group = parser.add_argument_group("tastes that differ between people (these imply the model)")
    group.add_argument(
        "--random",
        nargs="+",
        action="extend",
        metavar="NAME[=KIND]",
        help="MixedPL's random tastes (default: all); KIND is normal, as by default, or lognormal",
    )
    group.add_argument(
        "--correlated", action="store_true", default=None, help="let the random tastes correlate"
    )
    group.add_argument("--n-draws", type=int, metavar="N", help="for each person (default: 1000)")
    group.add_argument(
        "--classes",
        type=as_value,
        metavar="N",
        help="LatentClassPL's classes, or 'bic' (default: 2)",
    )
    group.add_argument(
        "--membership",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="the context features that the chances of the classes depend on",
    )


def add_model_flags(parser: argparse.ArgumentParser, names: list[str], count: int | str) -> Any:
    """Add --model, which takes some of these names, and its parameters; return their group."""
    group = parser.add_argument_group("model")
    for_logs = ", and for a log FactorPL" * ("FactorPL" in names)
    group.add_argument(
        "-m",
        "--model",
        metavar="NAME",
        type=_kind,
        nargs=count,
        help=f"{', '.join(names)} (default: {names[0]}{for_logs})",
    )
    group.add_argument("--alpha", type=as_value, help="the penalty; 0 is maximum likelihood")
    group.add_argument(
        "--formula",
        metavar="TERMS",
        help="a linear model's terms, as in 'item + price + price:student'",
    )
    group.add_argument(
        "--ties",
        choices=_TIES,
        metavar="RULE",
        help=f"{', '.join(_TIES)} (default: half for matches with draws, best_worst for best and "
        "worst, and else efron)",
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
    return group


def add_error_options(parser: argparse.ArgumentParser) -> Any:
    """Add the flags that choose a kind of errors, and return their group."""
    group = parser.add_argument_group("errors")
    group.add_argument("--robust", action="store_true", help="use sandwich errors")
    group.add_argument("--cluster", metavar="COLUMN", help="rankings with one value go together")
    group.add_argument(
        "--weight-type", choices=["frequency", "sampling"], help="what the weights are"
    )
    group.add_argument("--level", type=float, default=0.95, help="coverage (default: %(default)s)")
    return group


def add_prediction_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the model, and the data that may stand in for --contexts and --items."""
    parser.add_argument("model_file", type=Path, metavar="MODEL", help="a file from 'dyad fit'")
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        metavar="DATA",
        help="data as for 'dyad fit', instead of --contexts and --items alone; a model with dyad "
        "features needs them. Their layout is that of the training data, and they need no answers",
    )


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Add -o, and a flag for each form of output."""
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="a .csv, .json, .md or .html file"
    )
    group = parser.add_mutually_exclusive_group()
    for name in "CSV", "JSON", "Markdown", "HTML":
        form = name.lower()
        group.add_argument(
            f"--{form}", dest="form", action="store_const", const=form, help=f"write {name}"
        )


def as_flag(option: Option) -> str:
    """Return an option as the command line spells it, or as a keyword if it has no flag."""
    if option.name == "rankings":
        return "the data's file after the model's"
    if option.name not in _FLAGS:
        return option.as_keyword()
    flag, value = f"--{option.name.replace('_', '-')}", option.value
    if value is None or value is True:
        return flag
    return f"{flag} {shlex.quote(value) if isinstance(value, str) else show(value)}"


def as_value(text: str) -> Any:
    """Return a text as the Python literal that it is, if any."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def _kind(name: str) -> type:
    models = import_module("dyad.cli.models").MODELS
    found = [kind for kind in models if kind.__name__.lower() == name.lower()]
    if not found:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(k.__name__ for k in models)}")
    return found[0]
