"""Writing a report: for the eye, as CSV, JSON or Markdown, or as a page."""

import argparse
import datetime
import json
import math
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad.cli.flags import FORMS
from dyad.cli.report import Report
from dyad.io.table.sources import split_sheet
from dyad.persistence.atomic import new_file

# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s*[-+=@'#].*|[\t\r].*|[\d\s.,:/%$€£()-]*\d[\d\s.,:/%$€£()-]*([e][-+]?\d+|[ap]m)?|true|false"
    r"|[\d\s./-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[\s./-]*\d[\d\s.,/-]*"
    r"|\d+[\s./-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}",
    re.IGNORECASE | re.DOTALL,
)
_MOST_EXACT = 10**15
TABLES = tuple(FORMS)


def check_output(args: argparse.Namespace, suffixes: tuple[str, ...] = ()) -> None:
    """Check --output; a flag such as --csv frees its name from the suffixes."""
    check_path(args.output, args, () if getattr(args, "form", None) else suffixes)


def check_path(path: Path | None, args: argparse.Namespace, suffixes: tuple[str, ...]) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    if path is None:
        return
    if not path.absolute().parent.is_dir() or path.is_dir():
        raise ValueError(f"cannot write {path}: it must be a file in a folder that exists")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    names = "data", "model_file", "contexts", "items", "what_if", "against"
    for source in *(getattr(args, name, None) for name in names), *getattr(args, "scenarios", ()):
        file = split_sheet(source)[0]
        if file is not None and path.exists() and os.path.exists(file) and path.samefile(file):
            raise ValueError(f"{path} is an input; write to another file")


def as_spreadsheet_text(value: Any) -> Any:
    """Put an apostrophe before a name that a spreadsheet would not keep as it is."""
    long = isinstance(value, int) and abs(value) >= _MOST_EXACT
    return f"'{value}" if long or (isinstance(value, str) and _NOT_TEXT.fullmatch(value)) else value


def form_of(args: argparse.Namespace, default: str = "text") -> str:
    """Return the form that a flag or the output's name asks for."""
    return args.form or (default if args.output is None else FORMS[args.output.suffix.lower()])


def write_report(report: Report, args: argparse.Namespace, default: str = "text") -> None:
    """Write to --output, or else to stdout."""
    form = form_of(args, default)
    if form == "text":
        text = report.as_text()
    elif form == "markdown":
        text = report.as_markdown(args.warnings)
    elif form == "html":
        text = report.as_html(args.warnings)
    elif form == "csv":
        text = _as_csv(report.table)
    elif report.json:
        members = {"statistics": None, "rows": report.table} | report.json
        text = "{" + ",\n".join(f'"{k}": {_as_member(v)}' for k, v in members.items()) + "}\n"
    else:
        text = _as_json(report.table)
    if args.output is None:
        # A page declares its encoding, so it keeps to what all encodings share.
        encoding = "ascii" if form == "html" else sys.stdout.encoding or "utf-8"
        spelling = "xmlcharrefreplace" if form in ("html", "markdown") else "backslashreplace"
        sys.stdout.write(text.encode(encoding, spelling).decode(encoding))
        return
    with new_file(args.output) as file:
        # Without the mark, Excel takes UTF-8 for a Western code page.
        file.write(text.encode("utf-8-sig" if form == "csv" and not text.isascii() else "utf-8"))


def _as_csv(table: pd.DataFrame) -> str:
    table = table.copy(deep=False)
    for k in np.flatnonzero([dtype.kind != "f" for dtype in table.dtypes]).tolist():
        codes, names = pd.factorize(table.iloc[:, k], use_na_sentinel=False)
        safe = pd.Index([as_spreadsheet_text(cell) for cell in names.tolist()], dtype=object)
        table.isetitem(k, safe[codes])
    header = list(map(as_spreadsheet_text, table.columns))
    return table.to_csv(index=False, header=header, lineterminator="\n", float_format=_exact)


def _as_member(value: Any) -> str:
    """Return a table, or a dict of statistics, as JSON."""
    if isinstance(value, pd.DataFrame):
        return _as_json(value).rstrip()
    return json.dumps(_finite(value), ensure_ascii=False, default=_plain)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(member) for key, member in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_json(table: pd.DataFrame) -> str:
    """Return a list of objects, one to a line. pandas would cut numbers to 15 decimals at most."""
    columns = []
    for _, column in table.items():
        if column.dtype == np.float32:  # its shortest digits, as in CSV
            column = column.astype(str).astype(np.float64)
        values = column.to_numpy(object, copy=True)
        values[column.isna() | column.isin([np.inf, -np.inf])] = None
        columns.append(values.tolist())
    encode, keys = json.JSONEncoder(ensure_ascii=False, default=_plain).encode, list(table.columns)
    rows = (encode(dict(zip(keys, row, strict=True))) for row in zip(*columns, strict=True))
    return "[" + ",".join(f"\n {row}" for row in rows) + "\n]\n"


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def _exact(value: float) -> str:
    """Return the fewest digits that read back as this number."""
    return str(value).removesuffix(".0")
