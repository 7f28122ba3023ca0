"""Workbooks. The header is found as in a CSV file, and the cells keep their types."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from dyad._utils.extras import import_extra
from dyad._utils.memory import require_memory
from dyad._utils.messages import Message, Option, show_some
from dyad.io.table.cells import UNCALCULATED, cell_text
from dyad.io.table.delimited import SAMPLE_ROWS, sniff
from dyad.io.table.options import Options
from dyad.io.table.rows import without_empty, without_repeated_headers
from dyad.io.table.sheet import Sheet, folded
from dyad.io.table.text import GROWTH

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, options: Options) -> Sheet:
    """Return the worksheet that the options name, or the only one."""
    title, rows = _worksheet(path, options.sheet)
    name, text = f"{path}, sheet {title!r}", io.StringIO()
    start = ([" ".join(cell_text(cell).splitlines()) for cell in row] for row in rows[:SAMPLE_ROWS])
    csv.writer(text, lineterminator="\n").writerows(start)
    dialect = sniff(name, text.getvalue().encode(), replace(options, sep=","))
    body = [[None if cell == "" else cell for cell in row] for row in rows[dialect.n_lines :]]
    numbers = pd.RangeIndex(dialect.n_lines + 1, len(rows) + 1)
    frame = pd.DataFrame(body, numbers, dialect.names, object).infer_objects()
    frame = without_empty(name, frame, "row")[0]
    sheet = Sheet(name, frame, "row", options.decimal, labels=dialect.labels)
    return without_repeated_headers(sheet, dialect.header_rows)


def _worksheet(path: Path, title: str | None) -> tuple[str, list[list[Any]]]:
    calamine = import_extra("python_calamine", "excel", "reading a workbook")
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
            require_memory(GROWTH * size, f"reading {path}", "save it as CSV")
        with calamine.CalamineWorkbook.from_path(str(path)) as book:
            names = book.sheet_names
            wanted = [name for name in names if title is None or folded(name) == folded(title)]
            pages = (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted)
            found = [page for page in pages if page.height]
            if len(found) != 1:
                raise ValueError(
                    Message(
                        f"{path} has the sheets {show_some(names, 12)}; pass ",
                        Option("sheet"),
                        " to name the one that holds the table or, for a table of features, "
                        f"write {path.name}#SHEET",
                    )
                )
            rows = found[0].to_python(False)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            for row, column, error in _failed_cells(path, found[0].name):
                _put(rows, row, column, error)
    except (
        calamine.CalamineError,
        zipfile.BadZipFile,
        ElementTree.ParseError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    return found[0].name, rows


def _put(rows: list[list[Any]], row: int, column: int, cell: str) -> None:
    """Set a cell, which may lie beyond those that have a value."""
    if column >= len(rows[0]):
        for cells in rows:
            cells += [""] * (column + 1 - len(cells))
    rows += [[""] * len(rows[0]) for _ in range(len(rows), row + 1)]
    rows[row][column] = cell


def _failed_cells(path: Path, title: str) -> Iterator[tuple[int, int, str]]:
    """Yield the errors, and the formulas that were never calculated. Calamine gives blanks."""
    with zipfile.ZipFile(path) as archive:
        pages = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        page = {page.get("name"): page for page in pages}[title]
        key = next((value for name, value in page.items() if name.endswith("}id")), None)
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = {link.get("Id"): link.get("Target", "") for link in links}[key]
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"""t=["']e["']|[<:]f[ >]""", xml):
        return
    for _, cell in ElementTree.iterparse(io.BytesIO(xml)):
        if cell.tag.endswith("}row"):
            cell.clear()
        place = re.fullmatch(r"([A-Z]{1,3})([1-9]\d{0,6})", cell.get("r", ""))
        if not cell.tag.endswith("}c") or place is None:
            continue
        kind, value = cell.get("t"), cell.findtext("{*}v")
        if kind == "e" or (not value and kind != "str" and cell.find("{*}f") is not None):
            column = sum(26**k * (ord(c) - 64) for k, c in enumerate(reversed(place[1])))
            yield int(place[2]) - 1, column - 1, value or UNCALCULATED
