"""Reading data for a fitted model, whose schema says which features to look for."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.frames import check_embeddings
from dyad._utils.messages import refusal, show_some
from dyad.io.formats.detection import detect
from dyad.io.reader import read_source
from dyad.io.table import features
from dyad.io.table.entries import Reading
from dyad.io.table.guess import with_match
from dyad.io.table.options import HELP, LAYOUT, OF_ONE_FILE, Options, stored_layout
from dyad.io.table.sheet import UNNAMED, Sheet
from dyad.io.table.sources import as_path, open_table
from dyad.rankings.encoding import Column
from dyad.rankings.schema import Schema

_RESULTS = ("outcome", "side_scores", "counts")
_ANY = "(on offer)"


def _fitted_columns(schema: Schema, side: str) -> tuple[Column, ...]:
    """Return the columns of one side that a model was fitted on, as far as they have names."""
    encoding, names = schema.encodings[side], schema.columns[side]
    if encoding is not None:
        return encoding.columns
    return () if names is None else tuple(Column(str(name)) for name in names)


def read_dyads(
    schema: Schema, path: Path, options: Options, *, ranked: bool = True, contexts: Any = None
) -> Reading:
    """Return data with a model's features, in its layout by default. They need not be `ranked`.

    `contexts` is the table to look in for the context features that the data lack.
    """
    fitted = {side: _fitted_columns(schema.inputs, side) for side in schema.columns}
    if any(column.fill is not None for columns in fitted.values() for column in columns):
        options = replace(options, missing=options.missing or "impute")
    is_table = (options.format or detect(as_path(path, "path"))) == "table"
    opening, stored = options, stored_layout(schema.layout)
    if "user" in stored and not options.given() & set(LAYOUT):  # a log may have no header
        opening = replace(options, user=stored["user"], item=stored.get("item"))
    sheet = open_table(path, "the data", opening) if is_table else None
    options = _with_remembered(schema, sheet, options, ranked=ranked)
    if sheet is None:
        return read_source(path, options)
    for columns in fitted.values():
        check_embeddings((column.name for column in columns), sheet.columns, sheet.name)
    options = replace(options, known_items=schema.inputs.item_names)
    if options.contexts is None and not all(sheet.matches(c.name) for c in fitted["contexts"]):
        options = replace(options, contexts=contexts)
    if options.items is None and not options.item_features:
        # The model has the training items, but a formula finds its columns in the main table.
        by_item = fitted.pop("items")
        found = [column.name for column in by_item if column.name in sheet.columns]
        if schema.formula is not None and found:
            _require_all(path, found, by_item)
            fitted["items"] = by_item
    for side, columns in fitted.items():
        option = f"{side.removesuffix('s')}_features"
        if not getattr(options, option):
            named: dict[str, Any] = {option: [column.name for column in columns]}
            levelled = [column.name for column in columns if column.levels is not None]
            options = replace(options, categorical=[*options.categorical, *levelled], **named)
    return read_source(sheet, options if ranked else _on_offer(sheet, options))


def _with_remembered(
    schema: Schema, sheet: Sheet | None, options: Options, *, ranked: bool
) -> Options:
    """Fill in the training data's layout, unless the options name one or the table has another."""
    stored = {name: value for name, value in stored_layout(schema.layout).items() if name in HELP}
    if options.given() & set(LAYOUT) or not stored:
        return options
    known = Options(**{name: stored[name] for name in stored.keys() - set(OF_ONE_FILE)})
    merged = replace(
        options, **{name: getattr(known, name) for name in known.given() - options.given()}
    )
    if sheet is None:
        return options if known.given() & set(LAYOUT) - {"score"} else merged

    def has(name: str) -> bool:
        value = getattr(merged, name)
        patterns = value if isinstance(value, tuple) else [] if value is None else [value]
        return all(sheet.matches(re.sub(r"\{(task)?\}", "*", str(p))) for p in patterns)

    # The schema knows the features by name, but not the patterns that gave them.
    dropped = {"context_features", "item_features", *["dyad_features"] * known.is_long}
    dropped |= set() if has("categorical") else {"categorical"}
    dropped |= set() if has("time") else {"time"}
    dropped |= set() if has("rating") else {"rating", "threshold"}
    needed = {
        "ranking",
        "item",
        "context",
        "available",
        "loser",
        "shown",
        "worst",
        *LAYOUT,
        *_RESULTS,
    }
    if not ranked:
        optional = "weight", "context", "available", *["ranking"] * (not known.is_long)
        dropped |= {name for name in optional if not has(name)}
        if _needs_no_answer(merged):
            needed -= {*_RESULTS, "rank", "score", "chosen", "choices", "best", "worst"}
            needed |= set() if merged.is_long or merged.sides or merged.shown else {"dyad_features"}
    if not all(map(has, needed - dropped)):
        return options
    return replace(merged, **{name: getattr(options, name) for name in dropped})


def _needs_no_answer(options: Options) -> bool:
    """Return whether a layout shows what is on offer, without its column of answers."""
    has_alternatives = options.choices and (options.dyad_features or options.available)
    return bool(options.is_long or options.sides or options.shown or has_alternatives)


def _on_offer(sheet: Sheet, options: Options) -> Options:
    """Return the options that read the dyads of a table, whatever their answers are."""
    if options.user is not None:
        return options
    if not options.given() & set(LAYOUT):
        is_match = with_match(sheet, replace(options, on_offer=True)).sides
        options = replace(options, **({"sides": is_match} if is_match else {"score": _ANY}))
    if options.is_long:
        plain: dict[str, Any] = {
            "rank": None,
            "chosen": None,
            "lower_is_better": False,
            "unranked": None,
        }
        return replace(options, score=_ANY, blank=(), on_offer=True, **plain)
    if options.ranking is None and (options.contexts is None or options.context is not None):
        # Rows may be skipped, so each ranking is called by the number of its row.
        options = replace(options, ranking=sheet.added("(row)", np.arange(1, len(sheet) + 1)))
    return replace(options, on_offer=_needs_no_answer(options))


def _require_all(path: Path, found: list[str], columns: tuple[Column, ...]) -> None:
    """Refuse a main table with only some item features, whose values would be passed over."""
    if lacking := [column.name for column in columns if column.name not in found]:
        raise refusal(
            f"{path} has the item features {show_some(found)}, but not {show_some(lacking)}; ",
            "pass the others in {items=}",
        )


def open_features(source: Any, side: str, options: Options) -> Sheet | None:
    """Open a table of "contexts" or "items" that stands alone; without a source, return None."""
    ids = "ranking", "context", "item", "sheet"
    options.only("tables of features without DATA", "contexts", "items", *ids)
    return features.open_side(source, side, options, options.sheet if side == "contexts" else None)


def read_side(schema: Schema, side: str, sheet: Sheet, options: Options) -> pd.DataFrame:
    """Return a model's "contexts" or "items", with their ids in the index."""
    fitted = _fitted_columns(schema, side)
    check_embeddings((column.name for column in fitted), sheet.columns, sheet.name)
    names = [sheet.find(column.name) for column in fitted]
    values = {}
    for name, column in zip(names, fitted, strict=True):
        if column.levels is None:
            sheet.frame[name] = sheet.numbers(name)
        else:
            sheet.categorical.add(name)
        lenient = replace(options, missing=None if column.fill is None else "impute")
        values[column.name] = features.gather(sheet, [name], slice(None), lenient)[name]
    id_column = options.item if side == "items" else options.context or options.ranking
    if id_column is not None:
        sheet.find(id_column)
    elif side == "items":
        id_column = schema.labels().name
    frame = pd.DataFrame(values, _ids(sheet, id_column, names))
    has_features = schema.n_contexts if side == "contexts" else schema.items
    return numeric_table(sheet, None, options) if has_features and not fitted else frame


def numeric_table(sheet: Sheet, columns: Any, options: Options, skip: Any = None) -> pd.DataFrame:
    """Return some numeric columns; by default, all but one that holds ids."""
    id_column = options.context or options.ranking
    if columns is None:
        first = sheet.columns[0]
        named = first.lower() == "id" or sheet.frame[first].dtype.kind not in "biuf"
        if id_column:
            id_column = sheet.find(id_column)
        elif named and first != skip:
            id_column = first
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
    unused = [column for column in sheet.columns if column not in taken]
    named = [column for column in unused if not column.startswith(UNNAMED)]
    if sheet.frame[first].dtype.kind == "O" and first in unused:
        named = unused
    if len(named) == 1 and sheet.frame[named[0]].dtype.kind == "O":
        first = named[0]
    if first in unused and (sheet.frame[first].is_unique or unused == sheet.columns[:1]):
        return features.side_ids(sheet, first)
    return pd.Index(sheet.frame.index.to_numpy(), name=sheet.unit)
