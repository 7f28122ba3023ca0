"""ARFF files, dense or sparse, and the two formats built on them: WEKA-LR's and MULAN's."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from dyad.io import features
from dyad.io.cells import as_ids
from dyad.io.entries import Entries, Reading, assemble
from dyad.io.layouts import orderings
from dyad.io.options import Options
from dyad.io.sheet import Sheet, header
from dyad.io.text import numbered_lines, plain_name, read_text
from dyad.rankings import Rankings
from dyad.rankings._encoding import Encodings
from dyad.rankings._tables import show_some
from dyadcore.memory import require_memory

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
    names, rows = header(str(path), names), lines[start + 1 :]
    require_memory(32.0 * len(rows) * len(names), f"reading {path}", "select fewer attributes")

    # What a sparse row leaves out is 0, or an attribute's first level.
    cells = np.tile(np.array([own[0] if own else "0" for own in levels], object), (len(rows), 1))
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
        elif len(own := _split(line)) != len(names):
            raise ValueError(
                f"{path}, line {number}: {len(own)} values for {len(names)} attributes"
            )
        else:
            cells[i] = [_unquoted(c) for c in own] if "'" in line or '"' in line else own

    frame = pd.DataFrame(cells, [number for number, _ in rows], names, dtype=object)
    sheet, rankings = Sheet(str(path), frame), {}
    for name, kind, declared in zip(names, kinds, levels, strict=True):
        if kind.startswith("ranking"):
            rankings[name] = declared
        elif declared:
            codes, texts = sheet.texts(name)
            if odd := [k for k, text in enumerate(texts) if text not in (*declared, "?")]:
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


def with_declared_items(entries: Entries, names: list[str]) -> Entries:
    """Return the entries with exactly these items, in this order."""
    assert entries.item is not None
    known = as_ids(np.arange(len(names)), names, sort=False).categories
    found = features.join(entries.item, known, "the header", entries.sheet, entries.rows)
    return replace(entries, item=pd.Categorical.from_codes(found[entries.item.codes], known))


def read_xarff(path: Path, options: Options) -> Reading:
    """Read features and, in the attribute of type RANKING, orderings such as L3>L1>L2."""
    options.only("an .xarff file", "items", "unranked", "categorical", "context_features")
    sheet, rankings = read_arff(path, options)
    if len(rankings) != 1:
        raise ValueError(f"{path} needs one attribute of type RANKING, and has {len(rankings)}")
    ((column, labels),) = rankings.items()
    entries = orderings(sheet, column)
    entries = with_declared_items(entries, labels) if labels else entries
    rest = options.context_features or [name for name in sheet.columns if name != column]
    return assemble(entries, replace(options, context_features=rest))


def read_mulan(path: Path, options: Options) -> Reading:
    """Read multi-label data as calibrated rankings; an XML file names the labels."""
    options.only("a MULAN file", "labels", "categorical", "context_features")
    sheet, rankings = read_arff(path, options)
    if rankings:
        return read_xarff(path, options)
    labels = sheet.select(_label_names(path, options.labels))
    relevant = pd.DataFrame({label: sheet.numbers(label) for label in labels})
    if (odd := np.argwhere((relevant.notna() & ~relevant.isin([0, 1])).to_numpy())).size:
        raise ValueError(f"{sheet.place(odd[0, 0], labels[odd[0, 1]])}: a label must be 0 or 1")
    rest = [c for c in sheet.select(options.context_features or "*") if c not in labels]
    columns = features.gather(sheet, rest, slice(None), options)
    contexts, encoding = features.encoded(columns, relevant.index, sheet.name, options)
    data = Rankings.from_multilabel(relevant, contexts=contexts)._data
    note = f"MULAN: relevant labels beat a calibration label; labels {show_some(labels, 8)}"
    return Reading(replace(data, names=None, encodings=Encodings(encoding)), [note])


def _label_names(path: Path, labels: Any) -> list[str]:
    if isinstance(labels, list | tuple):
        return list(labels)
    if labels is None:
        stem = plain_name(path).stem
        stems = stem, re.sub(r"[-_.](train|test|tra|tst)$", "", stem)
        labels = next((f for s in stems if (f := path.with_name(f"{s}.xml")).exists()), None)
    if labels is None:
        raise ValueError(f"{path} has no XML file beside it that names its labels; pass labels=")
    try:
        elements = ElementTree.parse(labels).iter()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{labels} is no XML: {error}") from None
    names = [e.get("name", "") for e in elements if e.tag.rpartition("}")[2] == "label"]
    if not names:
        raise ValueError(f"{labels} names no label")
    return names
