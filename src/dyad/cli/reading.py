"""The options that say how to read data, which all commands share."""

import argparse
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dyad import Rankings
from dyad.io.reader import FORMATS, describe, detect, read_source
from dyad.io.table import features
from dyad.io.table.layouts import read_layout
from dyad.io.table.options import LAYOUT, Options
from dyad.io.table.sheet import Sheet
from dyad.io.table.sources import as_path, open_table
from dyad.rankings.encoding import Column, Encoding

_ONE: dict[str, Any] = {"metavar": "COLUMN"}
_MANY: dict[str, Any] = {"metavar": "COLUMN", "nargs": "+", "action": "extend"}
_FILE: dict[str, Any] = {"metavar": "FILE"}
_GROUPS: dict[str, dict[str, tuple[dict[str, Any], str]]] = {
    "layout of a table (a header such as ranking,item,rank needs no option)": {
        "rank": (_ONE, "a row for each dyad, with ranks; 1 is best"),
        "score": (_ONE, "a row for each dyad, with scores"),
        "ranks": (_MANY, "a column of ranks for each item; in 'rank_{}', {} is the item"),
        "scores": (_MANY, "a column of scores for each item"),
        "choices": (_MANY, "the first choice, the second, and so on"),
        "ordering": (_ONE, "strings such as A>B=C"),
        "winner": (_ONE, "votes: the item that won"),
        "loser": (_ONE, "votes: the item that lost"),
        "ranking": (_MANY, "the ranking's id: the person, problem or query; or several columns"),
        "item": (_ONE, "the item's id"),
        "context": (_ONE, "the context's id, if it has several rankings"),
        "varying_context": ({"action": "store_true"}, "a ranking may compare several contexts"),
        "weight": (_ONE, "each ranking's weight"),
        "lower_is_better": ({"action": "store_true"}, "for scores such as time or error"),
        "unranked": (
            {"choices": ["below", "unobserved"]},
            "whether an unranked item lost to the ranked ones (top-k) or was not shown",
        ),
        "blank": ({**_MANY, "metavar": "CODE"}, "codes for an unranked item, such as 0 or 99"),
    },
    "features (* is a wildcard in a list of columns)": {
        "contexts": (_FILE, "a table of context features, with ids in its first column"),
        "items": (_FILE, "a table of item features, with ids in its first column"),
        "context_features": (_MANY, "columns that describe the context"),
        "item_features": (_MANY, "columns that describe the item"),
        "dyad_features": (_MANY, "columns that describe the pair"),
        "categorical": (_MANY, "features that are categories, though they hold numbers"),
        "missing": ({"choices": ["refuse", "impute"]}, "what to do about a missing feature"),
    },
    "the file, where it cannot be told": {
        "format": ({"choices": list(FORMATS), "metavar": "NAME"}, ", ".join(FORMATS)),
        "labels": (_FILE, "MULAN's XML file"),
        "sheet": ({"metavar": "NAME"}, "a workbook's sheet"),
        "sep": ({"metavar": "CHAR"}, "the separator"),
        "decimal": ({"metavar": "MARK"}, "the decimal mark, . or ,"),
        "encoding": ({"metavar": "NAME"}, "the text encoding"),
    },
}
_NAMES = [name for group in _GROUPS.values() for name in group]
_FLAGGED = "|".join([*_NAMES, "alpha", "reference", "weight_type", "checkpoint"])


def add_command(commands: Any, name: str, summary: str, example: str, run: Any) -> Any:
    """Return a new command's parser."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.\n\nexample:\n  dyad {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        usage=f"dyad {name} {example.split(' --')[0].split(' -o')[0]} [options]",
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    return parser


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each option of `dyad.read`."""
    for title, options in _GROUPS.items():
        group = parser.add_argument_group(title)
        for name, (settings, text) in options.items():
            group.add_argument(f"--{name.replace('_', '-')}", help=text, **settings)


def with_flags(message: str) -> str:
    """Return a message in which Python's keywords are spelt as flags."""

    def flag(found: re.Match[str]) -> str:
        value = (found[2] or "").strip("'")
        return f"--{found[1].replace('_', '-')} {'' if value == 'True' else value}".rstrip()

    message = message.replace("them as rankings=", "their file after the model's")
    return re.sub(rf"(?<![\w'\"/:])({_FLAGGED})=('[^']*'|True|-?\d+)?(?=[\s,;.]|$)", flag, message)


def options_of(args: argparse.Namespace) -> Options:
    """Return the reading options that were given."""
    given = {name: getattr(args, name) for name in _NAMES}
    given["sep"] = "\t" if args.sep in ("\\t", "tab") else args.sep
    return Options(**given)


def say(message: str) -> None:
    """Tell the user something that is no result."""
    print(message, file=sys.stderr)


def read_rankings(path: Path, options: Options) -> Rankings:
    """Read data, and say how."""
    reading = read_source(path, options)
    say(describe(path, reading))
    return Rankings._wrap(reading.data)


def _encodings(model: Any) -> dict[str, Encoding]:
    """Return the columns that a ranker was fitted on, for each kind of features that it has."""
    schema, found = model._schema, {}
    names = schema.context_columns, schema.item_columns, schema.dyad_columns
    kinds = "context", "item", "dyad"
    for kind, own, columns in zip(kinds, vars(schema.encodings).values(), names, strict=True):
        if own is not None or columns is not None:
            found[kind] = own or Encoding(tuple(Column(str(name)) for name in columns))
    return found


def read_for(model: Any, path: Path, options: Options, *, ranked: bool = True) -> Rankings:
    """Read data with the features that a model was fitted on; they need not be `ranked`."""
    encodings = _encodings(model)
    if any(c.fill is not None for own in encodings.values() for c in own.columns):
        options = replace(options, missing=options.missing or "impute")
    if (options.format or detect(as_path(path, "path"))) != "table":
        return read_rankings(path, options)
    if options.items is None and not options.item_features:
        encodings.pop("item", None)  # the model has the training items
    for kind, own in encodings.items():
        if not getattr(options, f"{kind}_features"):
            columns: dict[str, Any] = {f"{kind}_features": [c.name for c in own.columns]}
            levelled = [c.name for c in own.columns if c.levels is not None]
            options = replace(options, categorical=[*options.categorical, *levelled], **columns)
    if ranked or options.given() & set(LAYOUT) - {"rank", "score"}:
        return read_rankings(path, options)
    options = replace(
        options, rank=None, score=None, lower_is_better=False, unranked=None, blank=()
    )
    sheet = open_table(path, "the data", options)
    sheet.frame["(on offer)"] = 0.0
    rankings = Rankings._wrap(read_layout(sheet, replace(options, score="(on offer)")).data)
    say(f"Read {rankings.n_entries:,} dyads of {len(rankings):,} contexts from {path}")
    return rankings


def table_for(model: Any, kind: str, source: Any, options: Options) -> Any:
    """Return a model's contexts or items from a table of features, or None without a table."""
    ids = "ranking", "context", "item", "sheet"
    options.only("tables of features without DATA", "contexts", "items", *ids)
    page = options.sheet if kind == "context" else None
    if (sheet := features.open_side(source, f"{kind}s", options, page)) is None:
        return None
    if hasattr(model, "similarity"):
        return numeric_table(sheet, getattr(model, "feature_names_in_", None), options)
    encoding = _encodings(model).get(kind, Encoding(()))
    columns = [sheet.find(column.name) for column in encoding.columns]
    pairs = list(zip(columns, encoding.columns, strict=True))
    sheet.categorical.update(name for name, own in pairs if own.levels is not None)
    values = {}
    for name, own in pairs:
        lenient = replace(options, missing=None if own.fill is None else "impute")
        if own.levels is None:
            sheet.frame[name] = sheet.numbers(name)
        values[own.name] = features.gather(sheet, [name], slice(None), lenient)[name]
    id_column = options.item if kind == "item" else options.context or options.ranking
    if id_column is not None:
        sheet.find(id_column)
    elif kind == "item":
        id_column = model._schema.labels().name
    frame = pd.DataFrame(values, _ids(sheet, id_column, columns))
    if not columns and getattr(model._schema, "n_contexts" if kind == "context" else "items"):
        frame = numeric_table(sheet, None, options)
    say(f"Read {len(frame):,} {kind}s from {sheet.name}, with ids from {frame.index.name!r}")
    return frame


def numeric_table(sheet: Sheet, columns: Any, options: Options, skip: Any = None) -> pd.DataFrame:
    """Return some numeric columns; by default, all but one that holds ids."""
    id_column = options.context or options.ranking
    if columns is None:
        first = sheet.columns[0]
        named = first.lower() == "id" or sheet.frame[first].dtype.kind not in "biuf"
        id_column = (
            sheet.find(id_column) if id_column else first if named and first != skip else None
        )
        columns = [column for column in sheet.columns if column not in (id_column, skip)]
    found = [sheet.find(name) for name in columns]
    sheet.frame = sheet.frame.assign(**{name: sheet.numbers(name) for name in found})
    values = features.gather(sheet, found, slice(None), replace(options, missing=None))
    frame = pd.DataFrame(values, _ids(sheet, id_column, [*found, skip]))
    return frame.set_axis(list(columns), axis=1)


def _ids(sheet: Sheet, name: str | None, taken: list[str]) -> pd.Index:
    """Return the named column, or the first if it holds ids, or else the rows' numbers."""
    first = sheet.columns[0]
    if name is not None and sheet.matches(name):
        return features.side_ids(sheet, name)
    spare = [column for column in sheet.columns if column not in taken]
    if len(spare) == 1 and sheet.frame[spare[0]].dtype.kind == "O":
        first = spare[0]
    if first in spare and (sheet.frame[first].is_unique or spare == sheet.columns[:1]):
        return features.side_ids(sheet, first)
    return pd.Index(sheet.frame.index.to_numpy(), name=sheet.unit)
