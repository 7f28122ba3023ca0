"""PrefLib's orders (.soc, .soi, .toc, .toi), under the current header and the legacy one."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from dyad.io.table.entries import Reading, assemble, with_declared_items
from dyad.io.table.layouts import orderings
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.io.table.text import numbered_lines, read_text

_GROUP = re.compile(r"\{([^{}]*)\}|([^,{}]+)|([{}])")
_COUNT = r"[0-9]{1,15}"

Lines = list[tuple[int, str]]


def read_preflib(path: Path, options: Options) -> Reading:
    """Read one ranking for each line; its count becomes its weight."""
    options.only("a PrefLib file", "items", "unranked", "item_features", "categorical")
    lines = numbered_lines(read_text(path, options.encoding))
    current = lines[0][1].startswith("#")
    names, n_voters, lines = _current_header(lines) if current else _legacy_header(path, lines)
    if not names or not lines:
        raise ValueError(f"{path} needs a header that names the alternatives, and orders below it")
    rows = []
    for number, line in lines:
        found = re.fullmatch(rf"({_COUNT})\s*(?:[:,](.*))?", line)
        if not found:
            raise ValueError(f"{path}, line {number}: expected a count and then an order")
        rows.append((float(found[1]), found[2] or ""))
    frame = pd.DataFrame(rows, [number for number, _ in lines], ["count", "order"])
    total = frame["count"].sum()
    if n_voters is not None and n_voters != total:
        raise ValueError(
            f"{path}: the header counts {n_voters:,} voters, but the orders {total:,.0f}; "
            "is the file cut short?"
        )
    # Some elections have two alternatives with one name.
    repeated = pd.Index(list(names.values())).duplicated(keep=False)
    for key, again in zip(list(names), repeated, strict=True):
        if again or not names[key]:
            names[key] = f"{names[key]} ({key})".strip()

    def split(order: str) -> list[list[str]]:
        groups = []
        for tied, single, stray in _GROUP.findall(order):
            members = [member.strip() for member in (tied or single or stray).split(",")]
            odd = [member for member in members if member and member not in names]
            if odd:
                raise ValueError(f"{odd[0]!r} is not the number of an alternative")
            groups.append([names[member] for member in members if member])
        return groups

    entries = orderings(Sheet(str(path), frame), "order", split)
    entries = with_declared_items(entries, list(names.values()))
    entries = replace(entries, layout="PrefLib orders, weighted by their counts")
    return assemble(entries, replace(options, weight="count"))


def _current_header(lines: Lines) -> tuple[dict[str, str], int | None, Lines]:
    names, n_voters = {}, None
    for _, line in lines:
        if found := re.fullmatch(r"#\s*ALTERNATIVE NAME (\d+)\s*:(.*)", line, re.IGNORECASE):
            names[found[1]] = found[2].strip()
        elif found := re.fullmatch(rf"#\s*NUMBER VOTERS\s*:\s*({_COUNT})", line, re.IGNORECASE):
            n_voters = int(found[1])
    return names, n_voters, [(number, line) for number, line in lines if line[0] != "#"]


def _legacy_header(path: Path, lines: Lines) -> tuple[dict[str, str], int, Lines]:
    def matched(k: int, pattern: str, what: str) -> re.Match[str]:
        if k >= len(lines) or not (found := re.fullmatch(pattern, lines[k][1])):
            raise ValueError(f"{path}, line {lines[min(k, len(lines) - 1)][0]}: expected {what}")
        return found

    n_items = int(matched(0, _COUNT, "the number of alternatives, or a header with #")[0])
    listed = (matched(k, r"(\d+)\s*,(.*)", "a number and a name") for k in range(1, n_items + 1))
    names = {found[1]: found[2].strip() for found in listed}
    totals = matched(n_items + 1, rf"\d+\s*,\s*({_COUNT})\s*,\s*\d+", "three totals")
    return names, int(totals[1]), lines[n_items + 2 :]
