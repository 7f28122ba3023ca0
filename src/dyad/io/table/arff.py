"""ARFF files, dense or sparse."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.memory import require_memory
from dyad._utils.messages import show_some
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet, header
from dyad.io.table.text import numbered_lines, read_text

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)((?:\s*+(?:\d++\s++)?(?:{_QUOTED}))?[^,]*)")


def _unquoted(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text


def _split(line: str) -> list[str]:
    return _CELL.findall(line) if "'" in line or '"' in line else line.split(",")


def read_arff(path: Path, options: Options) -> tuple[Sheet, dict[str, list[str]]]:
    """Return the table, and the labels that each attribute of type RANKING declares."""
    lines = numbered_lines(read_text(path, options.encoding), "%")
    start = next((k for k, (_, line) in enumerate(lines) if line.lower() == "@data"), None)
    if start is None or start == len(lines) - 1:
        raise ValueError(f"{path} has no rows under a line @data")
    names, kinds, levels = [], [], []
    for number, line in lines[:start]:
        if found := _ATTRIBUTE.fullmatch(line):
            names.append(_unquoted(found[1]))
            kinds.append(found[2].lower())
            listed = found[2].partition("{")[2].rpartition("}")[0]
            levels.append([_unquoted(level) for level in _split(listed)] if listed else [])
        elif not line.lower().startswith("@relation"):
            raise ValueError(f"{path}, line {number}: expected @attribute NAME TYPE, or @data")
    names, rows = header(names), lines[start + 1 :]
    require_memory(32.0 * len(rows) * len(names), f"reading {path}", "select fewer attributes")

    # What a sparse row leaves out is 0, or an attribute's first level.
    defaults = [declared[0] if declared else "0" for declared in levels]
    cells = np.tile(np.array(defaults, object), (len(rows), 1))
    for i, (number, line) in enumerate(rows):
        if line[0] == "{" and line[-1] == "}":
            for cell in filter(str.strip, _split(line[1:-1])):
                column, *value = cell.split(None, 1)
                if not (value and column.isdecimal() and int(column[:12]) < len(names)):
                    raise ValueError(
                        f"{path}, line {number}: {cell.strip()!r} is not the number of one of "
                        f"the {len(names)} attributes, from 0, and a value"
                    )
                cells[i, int(column)] = _unquoted(value[0])
            continue
        row = _split(line)
        if len(row) != len(names):
            problem = f"{len(row)} values for {len(names)} attributes"
            raise ValueError(f"{path}, line {number}: {problem}")
        cells[i] = [_unquoted(cell) for cell in row] if "'" in line or '"' in line else row

    frame = pd.DataFrame(cells, [number for number, _ in rows], names, dtype=object)
    sheet, rankings = Sheet(str(path), frame), {}
    for name, kind, declared in zip(names, kinds, levels, strict=True):
        if kind.startswith("ranking"):
            rankings[name] = declared
        elif declared:
            codes, texts = sheet.texts(name)
            odd = [k for k, text in enumerate(texts) if text not in (*declared, "?")]
            if odd:
                raise ValueError(
                    f"{sheet.place(np.argmax(codes == odd[0]), name)}: {texts[odd[0]]!r} is none "
                    f"of its levels, {show_some(declared)}"
                )
            if set(declared) != {"0", "1"}:
                sheet.categorical.add(name)
        elif kind in ("numeric", "real", "integer") and name != "instance_id":
            frame[name] = sheet.numbers(name)
    sheet.used.clear()
    return sheet, rankings


def averaged(sheet: Sheet, keys: dict[str, Any], columns: dict[str, Any]) -> Sheet:
    """Return a row for each key, on the line of its first repetition."""
    frame = pd.DataFrame(keys | columns, sheet.frame.index)
    means = frame.groupby(list(keys), sort=False, as_index=False).mean()
    return Sheet(sheet.name, means.set_axis(frame.index[~frame.duplicated(list(keys))]))


def read_arff_features(path: Path, options: Options) -> Sheet:
    """Return a table of features; ASlib's repetitions of an id are averaged."""
    sheet = read_arff(path, options)[0]
    if "repetition" not in sheet.columns:
        return sheet
    key, *rest = (name for name in sheet.columns if name != "repetition")
    ids = np.asarray(sheet.ids(key))
    return averaged(sheet, {key: ids}, {name: sheet.numbers(name) for name in rest})
