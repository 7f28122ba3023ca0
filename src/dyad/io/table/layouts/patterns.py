"""Patterns in which {} stands for an item or a side, and the features that they gather."""

import re
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from dyad._utils.messages import Message, advice, refusal, show_some, warn
from dyad._utils.typing import Flags, Ints
from dyad.io.table import features
from dyad.io.table.cells import words_of
from dyad.io.table.layouts.cells import flags_of, known_items
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet, folded

_NO_ITEM = re.compile(r".*(_DO(_.*)?|\d_TEXT)")  # Qualtrics' display orders and free texts
_CODE = re.compile(r"(.*\d_)?\d+")
_JOINS = " _.:-[]()"


class Keys(NamedTuple):
    """What {} may stand for, and each entry's position among those texts."""

    texts: list[str]
    codes: Ints


def as_regex(pattern: str, groups: dict[str, str]) -> re.Pattern[str]:
    """Return a regex that fits a name as `folded` does; `groups` has one for each placeholder."""
    pieces = re.split(r"(\{task\}|\{\}|\*|[\s_]+)", str(pattern).strip())
    known = {"*": ".*?", "{}": ".+?", "{task}": ".+?", **groups}
    parts = (known.get(p) or (r"[\s_]+" if p and not folded(p) else re.escape(p)) for p in pieces)
    return re.compile("".join(parts), re.IGNORECASE | re.DOTALL)


def columns_by_key(sheet: Sheet, pattern: str) -> dict[str, str]:
    """Return the unused columns that fit a name or pattern, by what {} stands for in them."""
    columns = sheet.select_unused([str(pattern).replace("{}", "*")])
    if len(columns) > 1 and not _NO_ITEM.fullmatch(str(pattern)):
        columns = [column for column in columns if not _NO_ITEM.fullmatch(column)]
    if "{}" not in str(pattern):
        return {column: column for column in columns}
    regex = as_regex(pattern, {"{}": "(.+)"})
    return {found[1].strip(): c for c in columns if (found := regex.fullmatch(c))}


def item_columns(sheet: Sheet, patterns: Any, options: Options) -> dict[str, str]:
    """Return `columns_by_key` of several patterns, but no column that has another role."""
    named = [sheet.find(c) for c in (options.ranking, options.context, options.weight) if c]
    named += [c for name in options.context_features if name != "*" for c in sheet.matches(name)]
    return {
        key: column
        for pattern in patterns
        for key, column in columns_by_key(sheet, pattern).items()
        if column not in named
    }


def item_names(sheet: Sheet, columns: dict[str, str], options: Options) -> list[str]:
    """Return the names that a second header row gives to items with codes, or else the codes."""
    keys, labels = list(columns), [sheet.labels.get(column, "") for column in columns.values()]
    if not all(labels) or not all(map(_CODE.fullmatch, keys)):
        return keys
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False))
    question = "".join(letters[0] for letters in shared)
    dash = " - " if " - " in question else "-"
    start = question.rindex(dash) + len(dash) if dash in question else 0
    names = [label[start:].strip() for label in labels]
    by_code = not known_items(options).isdisjoint(keys)
    return keys if by_code or not all(names) or len(set(names)) < len(names) else names


def side_names(columns: list[str]) -> list[list[str]]:
    """Return the columns' names, and the parts in which they differ: a and b, for x_a and x_b."""
    words = list(map(words_of, columns))
    shared = set.intersection(*map(set, words))
    parts = [" ".join(word for word in some if word not in shared) for some in words]
    return [columns, parts] if all(parts) and len(set(parts)) == len(parts) else [columns]


def availability(sheet: Sheet, namings: list[list[str]], options: Options) -> Flags:
    """Return for each row and item whether it was on offer; an item without a column always is."""
    on_offer = np.ones((len(sheet), len(namings[0])), bool)
    if options.available is None:
        return on_offer
    pattern = str(options.available)
    _require_placeholder(sheet, pattern, "its availability")
    columns = [
        next((c for key in keys for c in sheet.matches(pattern.replace("{}", key))), None)
        for keys in zip(*namings, strict=True)
    ]
    if not any(columns):
        sheet.select([pattern.replace("{}", namings[0][0])])
    for j, column in enumerate(columns):
        if column is not None:
            on_offer[:, j] = flags_of(sheet, sheet.find(column))
    always = [key for key, column in zip(namings[0], columns, strict=True) if column is None]
    if always:
        sheet.notes.append(f"always available, with no column for it: {show_some(always)}")
    return on_offer


def _require_placeholder(sheet: Sheet, pattern: str, what: str) -> None:
    if "{}" not in pattern:
        raise refusal(
            f"{sheet.name}: a row holds several items here, so each needs a column for {what}; "
            f"write {{}} for the item or side, as in '{pattern}_{{}}'",
            ", or name a feature of the whole row in {context_features=}" * ("feature" in what),
        )


def fitting_keys(sheet: Sheet, pattern: str, namings: list[Keys]) -> Keys | None:
    """Return the first keys for each of which a pattern has a column."""
    for keys in namings:
        if all(sheet.matches(pattern.replace("{}", key)) for key in keys.texts):
            return keys
    return None


def gather_dyads(
    sheet: Sheet,
    rows: Ints,
    namings: list[Keys],
    options: Options,
    needed: Flags | None = None,
    *,
    or_zero: bool = False,
) -> dict[str, Any]:
    """Return the dyad features of entries in some rows; they may lack those that are not `needed`.

    A feature that is called as one of the first keys is the indicator of that side. With `or_zero`,
    a key without a column has the value 0.
    """
    dyads: dict[str, Any] = {}
    sides = list(map(folded, namings[0].texts))
    for pattern in map(str, options.dyad_features):
        if folded(pattern) in sides and (options.sides or options.shown):
            side = sides.index(folded(pattern))
            dyads[namings[0].texts[side]] = (namings[0].codes == side).astype(np.float64)
            continue
        _require_placeholder(sheet, pattern, "a dyad feature")
        keys = fitting_keys(sheet, pattern, namings) or _nearest(sheet, pattern, namings)
        is_whole = not or_zero or not any(
            sheet.matches(pattern.replace("{}", key)) for key in keys.texts
        )
        by_key = [_feature_columns(sheet, pattern, key, required=is_whole) for key in keys.texts]
        for name in dict.fromkeys(name for columns in by_key for name in columns):
            columns = [some.get(name) for some in by_key]
            if lacking := [key for key, c in zip(keys.texts, columns, strict=True) if c is None]:
                problem = f"{sheet.name}: {show_some(lacking)} has no column for {name!r}"
                if not or_zero:
                    raise ValueError(problem)
                warn(f"{problem}, which counts as 0 there", UserWarning)
            if name in dyads:
                raise ValueError(f"{sheet.name}: two patterns give the dyad feature {name!r}")
            dyads[name] = _interleaved(sheet, columns, rows, keys.codes, needed, options)
    return dyads


def _nearest(sheet: Sheet, pattern: str, namings: list[Keys]) -> Keys:
    """Return the keys for which a pattern has the most columns, for an error to name the rest."""
    return max(
        namings,
        key=lambda keys: sum(bool(sheet.matches(pattern.replace("{}", k))) for k in keys.texts),
    )


def _feature_columns(sheet: Sheet, pattern: str, key: str, *, required: bool) -> dict[str, str]:
    """Return one item's columns by feature; a wildcard or an embedding gives several."""
    if not required and not sheet.matches(pattern.replace("{}", key)):
        return {}
    columns = sheet.select_unused([pattern.replace("{}", key)])
    name = pattern.replace("{}", "").strip(_JOINS) or pattern
    if "*" not in pattern and len(columns) == 1:
        return {name: columns[0]}
    if "*" not in pattern:
        return {name + column[column.rindex("[") :]: column for column in columns}
    regex = as_regex(pattern, {"{}": f"({as_regex(key, {}).pattern})"})
    spans = {column: found.span(1) for column in columns if (found := regex.fullmatch(column))}
    return {(c[:start] + c[stop:]).strip(_JOINS[:5]): c for c, (start, stop) in spans.items()}


def _interleaved(
    sheet: Sheet,
    columns: list[str | None],
    rows: Ints,
    codes: Ints,
    needed: Flags | None,
    options: Options,
) -> Any:
    """Return each entry's cell in the column that its code picks."""
    entries = np.arange(len(rows)) if needed is None else np.flatnonzero(needed)
    entries = entries[np.argsort(codes[entries], kind="stable")]
    groups = np.split(entries, np.searchsorted(codes[entries], np.arange(1, len(columns))))
    sheet.used.update(filter(None, columns))
    filled = [(column, group) for column, group in zip(columns, groups, strict=True) if len(group)]
    found = {c: features.gather(sheet, [c], rows[group], options)[c] for c, group in filled if c}
    if not found:
        return np.zeros(len(rows))
    are_levels = isinstance(next(iter(found.values())), pd.Categorical)

    def zeros(n: int) -> Any:
        return pd.Categorical(["0"] * n) if are_levels else np.zeros(n)

    parts = [found[column] if column else zeros(len(group)) for column, group in filled]
    # An entry that needs no feature borrows that of the first one that does.
    places = np.zeros(len(rows), np.int64)
    places[entries] = np.arange(len(entries))
    return end_to_end(parts, Message(f"{sheet.name}: of {show_some(columns)}, "))[places]


def end_to_end(parts: list[Any], place: str) -> Any:
    """Return the parts of a feature as one, if they are all numbers or all categories."""
    kinds = {isinstance(part, pd.Categorical) for part in parts}
    if len(kinds) > 1:
        raise ValueError(
            advice(
                f"{place}some columns hold text, and some not; ",
                "if they are categories, name their pattern in {categorical=}",
            )
        )
    if not kinds.pop():
        return np.hstack(parts)
    levels = [part.rename_categories(part.categories.astype(object)) for part in parts]
    return union_categoricals(levels, sort_categories=True)
