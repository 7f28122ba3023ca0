"""An ARFF file as a sheet, in which each column has the type that the header declares."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import show_some, warn
from dyad._utils.typing import Floats, Ints
from dyad.io.table.arff_syntax import Attribute, split_file, split_rows, value_of
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet, header
from dyad.io.table.text import read_text
from dyad.rankings.checks import check_weights, refuse_first

_NUMERIC = ("numeric", "real", "integer")
# The fields of Java's SimpleDateFormat, as strptime has them.
_DATE_FIELDS = {
    "yy": "%y", "y+": "%Y", "MM?": "%m", "MMM": "%b", "M+": "%B", "d+": "%d", "D+": "%j",
    "E{1,3}": "%a", "E+": "%A", "H+": "%H", "h+": "%I", "a+": "%p", "m+": "%M", "s+": "%S",
    "SSS": "%f", "X+|Z+": "%z",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Arff:
    """A file's table, and what its header and its rows say besides.

    `attributes` has the declaration of each column, and of each one that the sheet cannot hold.
    """

    sheet: Sheet
    relation: str
    attributes: dict[str, Attribute]
    weights: Floats | None

    def warn_unused(self, *, features: bool = True, weights: bool = False) -> None:
        """Name what is passed over. The flags say whether these would have counted."""
        declared = self.attributes.items()
        parts = {
            "attributes that are relational, or dates of an unknown pattern": [
                name for name in self.attributes if features and name not in self.sheet.frame
            ],
            "the weights of attributes": [
                name for name, attribute in declared if attribute.weight not in ("1", "1.0")
            ],
        }
        unused = [f"{what} ({show_some(names)})" for what, names in parts.items() if names]
        if weights and self.weights is not None:
            unused.append("the weights of rows")
        if unused:
            warn(f"{self.sheet.name}: these are not used: {'; '.join(unused)}", UserWarning)


def read_arff(path: Path, options: Options) -> Arff:
    """Read a file, dense or sparse."""
    return parse_arff(path, read_text(path, options.encoding), options)


def parse_arff(path: Path, text: bytes, options: Options) -> Arff:
    """Read a file's text."""
    relation, declared, rows = split_file(path, text)
    attributes = dict(zip(header(attribute.name for attribute in declared), declared, strict=True))
    cells, weights = split_rows(path, rows, len(declared))
    lines = pd.DataFrame(index=[number for number, _ in rows])
    sheet = Sheet(str(path), lines, decimal=options.decimal, typed=True)
    columns = {}
    for (name, attribute), written in zip(attributes.items(), cells.T, strict=True):
        if attribute.kind == "relational":
            continue
        codes, found = pd.factorize(written)
        values = list(map(value_of, found))
        if (codes < 0).any():
            values.append(_left_out(attribute))
        if (typed := _typed(sheet, name, attribute, codes % len(values), values)) is not None:
            columns[name] = pd.Series(typed[codes], sheet.frame.index, typed.dtype)
    sheet.frame = pd.DataFrame(columns, sheet.frame.index)
    return Arff(sheet, relation, attributes, _weights(sheet, weights))


def _left_out(attribute: Attribute) -> Any:
    """Return the value that a sparse row does not write: 0, or the first level."""
    if attribute.kind == "nominal":
        return next(iter(attribute.levels), None)
    return {"date": datetime(1970, 1, 1), "ranking": None}.get(attribute.kind, "0")


def _typed(sheet: Sheet, name: str, attribute: Attribute, codes: Ints, values: list[Any]) -> Any:
    """Return a column's distinct values in their type, or None if there is no telling it."""
    if attribute.kind == "date":
        return _dates(sheet, name, attribute.date_format, codes, values)
    if attribute.kind == "string":
        sheet.literal.add(name)
    elif attribute.kind == "nominal":
        shown = _level_names(attribute.levels)
        refuse_first(
            np.array([value is not None and value not in shown for value in values])[codes],
            lambda row: (
                f"{sheet.place(row, name)}: {values[codes[row]]!r} is none of its levels, "
                f"{show_some(attribute.levels)}"
            ),
        )
        values = [shown.get(value) for value in values]
        if set(shown.values()) == {"0", "1"}:
            return np.array(values, np.float64)
        sheet.literal.add(name)
        sheet.categorical.add(name)
    elif attribute.kind in _NUMERIC and name != "instance_id":
        return _numbers(sheet, name, codes, values)
    return np.array(values, object)


def _level_names(levels: tuple[str, ...]) -> dict[str, str]:
    """Return what each level is called: as it is less its spaces, unless only they tell it."""
    counts = Counter(level.strip() for level in levels)
    names = {}
    for level in levels:
        bare = level.strip()
        names[level] = bare if bare and (bare == level or counts[bare] == 1) else repr(level)
    return {name: name for name in names.values()} | names


def _numbers(sheet: Sheet, name: str, codes: Ints, values: list[Any]) -> Any:
    """Return numbers; whole ones stay whole, since they may be ids."""
    texts = np.array(values, object)
    with suppress(ValueError, OverflowError):
        if (numbers := pd.to_numeric(texts)).dtype in (np.int64, np.float64):
            return numbers
    # A sheet knows more spellings, such as NA, and names the cell that is no number.
    frame = pd.DataFrame({name: texts[codes]}, sheet.frame.index)
    numbers = np.full(len(values), np.nan)
    numbers[codes] = Sheet(sheet.name, frame).numbers(name)
    return numbers


def _weights(sheet: Sheet, written: list[str]) -> Floats | None:
    if set(written) == {"1"}:
        return None
    weights = pd.to_numeric(np.array(written, object), errors="coerce").astype(np.float64)
    problem = "a weight must be a number of 0 or more"
    check_weights(weights, lambda row: f"{sheet.place(row)}: {problem}, not {written[row]!r}")
    return weights


def _strptime_pattern(java: str) -> str | None:
    """Translate a date format, unless it has a field that strptime lacks."""
    parts = []
    for found in re.finditer(r"([a-zA-Z])\1*|'((?:[^']|'')++)'|''|.", java):
        if found[1]:
            fitting = (to for field, to in _DATE_FIELDS.items() if re.fullmatch(field, found[0]))
            if (part := next(fitting, None)) is None or part in parts:
                return None
            parts.append(part)
        else:
            parts.append((found[2] or found[0]).replace("''", "'").replace("%", "%%"))
    return "".join(parts)


def _dates(sheet: Sheet, name: str, java: str | None, codes: Ints, values: list[Any]) -> Any:
    """Return times in UTC. Without a format, they are written as ISO 8601 has them."""
    pattern = java and _strptime_pattern(java)
    if java and not pattern:
        return None
    dates = np.full(len(values), np.datetime64("NaT", "us"))
    for k, value in enumerate(values):
        try:
            if isinstance(value, str):
                value = (
                    datetime.strptime(value, pattern) if pattern else datetime.fromisoformat(value)
                )
                value = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        except (ValueError, OverflowError):
            place, form = sheet.place(np.argmax(codes == k), name), java or "yyyy-MM-dd'T'HH:mm:ss"
            raise ValueError(f"{place}: {values[k]!r} is no date of the form {form}") from None
        dates[k] = value
    return dates


def averaged(sheet: Sheet, keys: dict[str, Any], columns: dict[str, Any]) -> Sheet:
    """Return a row for each key, on the line of its first repetition.

    It has the mean of numbers, and the commonest level of text.
    """
    frame = pd.DataFrame(keys | columns, sheet.frame.index)
    literal = {name for name in columns if frame[name].dtype.kind == "O"}
    again = frame.duplicated(list(keys))
    sheet = replace(sheet, frame=frame, literal=literal, used=set())
    if not again.any():
        return sheet
    groups = frame.groupby(list(keys), sort=False)
    merged = groups[[name for name in columns if name not in literal]].mean()
    modes = {
        name: groups[name].agg(lambda cells: min(cells.mode(), default=None)) for name in literal
    }
    merged = pd.concat([merged, pd.DataFrame(modes, merged.index)], axis=1).reset_index()
    return replace(sheet, frame=merged[frame.columns].set_axis(frame.index[~again]))


def read_arff_features(path: Path, options: Options) -> Sheet:
    """Return the `features_in` a file."""
    return features_in(read_arff(path, options))


def features_in(arff: Arff) -> Sheet:
    """Return a table; in one of ASlib's features, the repetitions of an id are averaged."""
    arff.warn_unused(weights=True)
    sheet = arff.sheet
    others = [name for name in sheet.columns if name != "repetition"]
    if "repetition" not in sheet.columns or "runstatus" in others or not others:
        return sheet
    key, *rest = others
    untyped = set(sheet.frame.select_dtypes(object)) - sheet.literal
    columns = {name: sheet.numbers(name) if name in untyped else sheet.frame[name] for name in rest}
    return averaged(sheet, {key: np.asarray(sheet.ids(key))}, columns)
