"""Opening a table, whatever holds it: text, a workbook, Parquet, JSON or a data frame."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from dyad._utils.frames import as_pandas
from dyad._utils.messages import Message, Option
from dyad.io.table.arff import read_arff_features
from dyad.io.table.delimited import read_delimited
from dyad.io.table.frames import frame_sheet, with_index_as_ids
from dyad.io.table.headerless import read_headerless
from dyad.io.table.options import Options
from dyad.io.table.parquet import PARQUET, parquet_parts, read_parquet
from dyad.io.table.records import RECORDS, read_records, starts_as_records
from dyad.io.table.rows import without_repeated_headers
from dyad.io.table.sheet import Sheet
from dyad.io.table.text import is_verbatim, plain_name, read_text
from dyad.io.table.workbook import WORKBOOKS, read_workbook

_WITH_SHEET = re.compile(rf"(.+(?:{'|'.join(map(re.escape, WORKBOOKS))}))#([^/\\]+)", re.IGNORECASE)


def open_table(source: Any, what: str, options: Options, *, indexed: bool = False) -> Sheet:
    """Return the sheet of a file or of a data frame, which messages call `what`.

    If it is `indexed`, it is a table of features, whose ids may be in an index without a name.
    """
    if isinstance(source, Sheet):
        return source
    if isinstance(frame := as_pandas(source), pd.DataFrame):
        typed = frame is not source
        frame = with_index_as_ids(frame, what) if indexed else frame
        return without_repeated_headers(frame_sheet(what, frame, options, typed=typed))
    source, title = split_sheet(source)
    options = options if title is None else replace(options, sheet=title)
    path = as_path(source, what)
    if path.suffix.lower() in WORKBOOKS:
        return read_workbook(path, options)
    if options.sheet is not None:
        raise ValueError(
            Message(Option("sheet"), f" does not apply to {path}, which is no workbook")
        )
    if plain_name(path).suffix.lower() == ".arff":
        return read_arff_features(path, options)
    if is_parquet(path):
        return read_parquet(path, options, indexed=indexed)
    text = read_text(path, options.encoding)
    if is_json(path, text):
        return read_records(str(path), text, options)
    if not indexed and (log := read_headerless(str(path), text, options)) is not None:
        return log
    return read_delimited(str(path), text, options, path=path if is_verbatim(path, text) else None)


def split_sheet(source: Any) -> tuple[Any, str | None]:
    """Return a source, and the worksheet that it names as in book.xlsx#People."""
    found = _WITH_SHEET.fullmatch(str(source)) if is_path(source) else None
    return (source, None) if found is None else (found[1], found[2])


def is_path(source: Any) -> bool:
    """Return whether a source names a file or folder, rather than holding a table."""
    return isinstance(source, str | PathLike)


def is_parquet(path: Path) -> bool:
    """Return whether a path is a Parquet file, or a folder of them."""
    if path.suffix.lower() in PARQUET:
        return True
    return not (path / "algorithm_runs.arff").exists() and bool(parquet_parts(path))


def is_json(path: Path, start: bytes) -> bool:
    """Return whether a text file holds JSON, by its name or its start."""
    return plain_name(path).suffix.lower() in RECORDS or starts_as_records(start)


def is_table(path: Path) -> bool:
    """Return whether a path's name shows that it holds a table."""
    return path.suffix.lower() in WORKBOOKS + RECORDS or is_parquet(path)


def as_path(source: Any, what: str) -> Path:
    """Return the path of a file or folder that exists."""
    try:
        path = Path(source).expanduser()
    except TypeError:
        raise TypeError(f"{what} must be a path or a data frame, not {type(source)}") from None
    path.stat()
    return path
