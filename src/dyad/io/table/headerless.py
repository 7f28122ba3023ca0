"""Logs of interactions that have no header, as MovieLens' u.data and ratings.dat."""

import re
from dataclasses import replace

from dyad._utils.messages import advice, warn
from dyad.io.table import delimited
from dyad.io.table.options import LAYOUT, Options
from dyad.io.table.sheet import UNNAMED, Sheet
from dyad.rankings.logs import LogColumns, columns_called

_NAMES = ["user", "item", "rating", "timestamp"]
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
# Two ids, a rating and a Unix time.
_ROW = re.compile(r"[^\s,;:]+(::|[\t,; ])[^\s,;:]+\1-?\d{1,3}(\.\d+)?\1\d{9,13}(\.0)?")
_SAMPLE_LINES = 50


def read_headerless(name: str, text: bytes, options: Options) -> Sheet | None:
    """Return a log whose columns the options give by number, or whose rows leave no doubt."""
    if options.given() & set(LAYOUT) - {"user"}:
        return None
    start = text[: min(1 << 16, delimited.start_of_line(text, _SAMPLE_LINES))]
    lines = [line.strip() for line in start.decode(errors="ignore").splitlines() if line.strip()]
    by_number = str(options.user).isdecimal() and str(options.item).isdecimal()
    bare = [line.replace('"', "").rstrip(",;") for line in lines]
    if not lines or not (by_number or all(map(_ROW.fullmatch, bare))):
        return None
    sep = options.sep or next((s for s in ("::", *"\t;,| ") if s in lines[0]), "\t")
    rows = [[cell.strip(' "') for cell in line.split(sep)] for line in lines[:2]]
    if sep == "::":
        text, sep = text.replace(b"::", b"\t"), "\t"
    dialect = delimited.sniff(name, text, Options(sep=sep), headed=False)
    names = [str(j + 1) for j in range(len(dialect.names))]
    if not by_number:  # a separator may end each line
        names = [*_NAMES, *(f"{UNNAMED}{number})" for number in names[len(_NAMES) :])]
    has_header = by_number and _is_header(rows[0], rows[-1])
    n_lines = len(start[: -len(start.lstrip())].split(b"\n")) if has_header else 0
    dialect = replace(dialect, names=names, n_lines=n_lines, header_rows=[])
    first = delimited.start_of_line(text, n_lines)
    sheet = delimited.parse(name, text, first, dialect, n_lines + 1, options)
    sheet.notes.append("the header is skipped" if has_header else "the file has no header")
    if options.user is None:
        remedy = "confirm or change that by numbers, as in {user=1} {item=2} {rating=3} {time=4}"
        facts = f"{name} has no header, and is read as user, item, rating and time; "
        warn(advice(facts, remedy), UserWarning)
    return sheet


def _is_header(first: list[str], second: list[str]) -> bool:
    """Return whether a row has a name above a number, or one of a log's usual names."""
    pairs = zip(first, second, strict=False)
    return any(columns_called(first, role) for role in LogColumns._fields) or any(
        a and _NUMBER.fullmatch(b) and not re.search(r"\d", a) for a, b in pairs
    )
