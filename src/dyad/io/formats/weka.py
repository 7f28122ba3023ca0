"""The two formats built on ARFF: WEKA-LR's and MULAN's."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from dyad._utils.messages import refusal, show_some
from dyad.io.table import features
from dyad.io.table.arff import read_arff
from dyad.io.table.entries import Reading, assemble, with_declared_items
from dyad.io.table.layouts import orderings
from dyad.io.table.options import Options
from dyad.io.table.text import plain_name
from dyad.rankings import Rankings
from dyad.rankings.encoding import Encodings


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
    odd = np.argwhere((relevant.notna() & ~relevant.isin([0, 1])).to_numpy())
    if odd.size:
        raise ValueError(f"{sheet.place(odd[0, 0], labels[odd[0, 1]])}: a label must be 0 or 1")
    rest = [c for c in sheet.select(options.context_features or "*") if c not in labels]
    columns = features.gather(sheet, rest, slice(None), options)
    contexts, encoding = features.encoded(columns, relevant.index, sheet.name, options)
    labelled = Rankings.from_multilabel(relevant, contexts=contexts)
    note = f"MULAN: relevant labels beat a calibration label; labels {show_some(labels, 8)}"
    return Reading(labelled._replace(names=None, encodings=Encodings(encoding)), [note])


def _label_names(path: Path, labels: Any) -> list[str]:
    if isinstance(labels, list | tuple):
        return list(labels)
    if labels is None:
        stem = plain_name(path).stem
        stems = stem, re.sub(r"[-_.](train|test|tra|tst)$", "", stem)
        labels = next(filter(Path.exists, (path.with_name(f"{s}.xml") for s in stems)), None)
    if labels is None:
        raise refusal(f"{path} has no XML file beside it that names its labels; ", "pass {labels=}")
    try:
        elements = ElementTree.parse(labels).iter()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{labels} is no XML: {error}") from None
    names = [e.get("name", "") for e in elements if e.tag.rpartition("}")[2] == "label"]
    if not names:
        raise ValueError(f"{labels} names no label")
    return names
