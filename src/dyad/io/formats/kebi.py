"""KEBI's text files: names, types, and rows of features and of the labels' ranks."""

import re
from dataclasses import replace
from pathlib import Path

from dyad.io.table.delimited import read_delimited
from dyad.io.table.entries import Reading, assemble
from dyad.io.table.layouts import wide
from dyad.io.table.options import Options
from dyad.io.table.text import read_text

TYPE_LINE = re.compile(r"(?:(?:DOUBLE|NUMERIC|NOMINAL|INTEGER)[\s,;]*){3,}")


def read_kebi(path: Path, options: Options) -> Reading:
    """Read the columns L1, L2, ... as ranks, and the others as features."""
    options.only("a KEBI file", "items", "unranked", "blank", "categorical", "context_features")
    text = read_text(path, options.encoding)
    # Emptying the line of types keeps the others' numbers.
    text = re.sub(rb"(?m)^[ \t]*(DOUBLE|NUMERIC|NOMINAL|INTEGER)\b.*", b"", text, count=1)
    sheet = read_delimited(str(path), text, options)
    labels = [column for column in sheet.columns if re.fullmatch(r"[Ll]\d+", column)]
    if len(labels) < 2:
        raise ValueError(f"{path} has no columns L1, L2, ... with the labels' ranks")
    rest = options.context_features or [name for name in sheet.columns if name not in labels]
    options = replace(options, ranks=labels, context_features=rest)
    return assemble(wide(sheet, options), options)
