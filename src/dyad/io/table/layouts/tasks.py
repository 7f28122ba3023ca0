"""Many tasks in a row, as survey tools export them: {task} in a name stands for each one."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dyad._utils.messages import as_text, refusal, show_some
from dyad.io.table.cells import as_ids
from dyad.io.table.entries import Entries
from dyad.io.table.layouts.patterns import as_regex, end_to_end
from dyad.io.table.options import COLUMNS, Options
from dyad.io.table.sheet import Sheet

TASK = "{task}"


def each(sheet: Sheet, options: Options, read: Callable[[Sheet, Options], Entries]) -> Entries:
    """Return the entries that a layout finds for all tasks, or just once if there are none."""
    options = _with_placeholders(options)
    by_task = {name: getattr(options, name) for name in COLUMNS}
    by_task = {name: value for name, value in by_task.items() if TASK in str(value)}
    if not by_task:
        return read(sheet, options)
    if misplaced := by_task.keys() & {
        "ranking",
        "context",
        "weight",
        "context_features",
        "item_features",
    }:
        raise ValueError(f"{min(misplaced)} names a column of the whole row, so it takes no {TASK}")
    if options.counts or by_task.keys() <= {"dyad_features", "available", "categorical"}:
        raise ValueError(
            f"{TASK} must stand in the names of the answers' columns, and not in counts"
        )
    patterns = (p for value in by_task.values() for p in np.ravel(value) if TASK in p)
    # Without answers, their columns may be missing.
    fitting = (
        p
        for p in patterns
        if not options.on_offer or any(map(as_regex(p, {}).fullmatch, sheet.columns))
    )
    names = _tasks(sheet, str(next(fitting, next(iter(by_task.values())))))

    def settings(task: str) -> dict[str, Any]:
        return {name: _filled(value, task) for name, value in by_task.items()}

    # A wildcard passes over the used columns, but all tasks may share some.
    parts, used_before = [], set(sheet.used)
    for task in names:
        used = set(sheet.used)
        sheet.used.intersection_update(used_before)
        parts.append(read(sheet, replace(options, **settings(task))))
        sheet.used.update(used)
    return _joined(parts, names, options)


def _with_placeholders(options: Options) -> Options:
    """In the names of the best and worst columns, {} and * can only stand for the task."""
    if (
        options.best is None
        or TASK in str(options.best)
        or not re.search(r"\{\}|\*", str(options.best))
    ):
        return options

    def marked(name: Any) -> Any:
        return name if name is None or TASK in name else re.sub(r"\{\}|\*", TASK, name, count=1)

    shown = tuple(map(marked, options.shown))
    return replace(options, best=marked(options.best), worst=marked(options.worst), shown=shown)


def _filled(value: Any, task: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_filled(part, task) for part in value)
    return str(value).replace(TASK, task)


def _tasks(sheet: Sheet, pattern: str) -> list[str]:
    """Return the tasks for which a pattern has columns: numbers, if it fits any with a number."""
    for form in r"(\d+)", "(.+?)":
        found = map(as_regex(pattern, {TASK: form}).fullmatch, sheet.columns)
        if names := list(dict.fromkeys(match[1] for match in found if match)):
            return sorted(names, key=lambda name: name.zfill(20)) if names[0].isdecimal() else names
    raise ValueError(
        f"{sheet.name} has no column {pattern!r}; its columns are {show_some(sheet.columns, 20)}"
    )


def _joined(parts: list[Entries], names: list[str], options: Options) -> Entries:
    """Return the entries of all tasks as one, in the order of the rows."""
    first, sizes = parts[0], [len(part.rows) for part in parts]
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")
    codes, texts, slots, columns = [], list[str](), [], list[str]()
    for part in parts:
        assert part.item is not None
        codes.append(part.item.codes.astype(np.int64) + len(texts))
        texts += map(as_text, part.item.categories)
        slots.append(
            len(columns) + (np.zeros(len(part.rows), int) if part.slots is None else part.slots)
        )
        columns += part.value_columns
    skipped = {why: np.concatenate([part.skipped[why] for part in parts]) for why in first.skipped}
    by_column = bool(options.ranks or options.scores or options.marks or first.keeps_items)
    return replace(
        first,
        layout=f"{len(names)} tasks a row; the first has {first.layout}",
        rows=rows[order],
        item=as_ids(np.concatenate(codes)[order], texts, sort=not by_column),
        values=np.concatenate([part.values for part in parts])[order],
        value_columns=columns,
        slots=np.concatenate(slots)[order] if columns else None,
        dyads={name: values[order] for name, values in _dyads(parts, options).items()},
        parts=np.repeat(np.arange(len(parts)), sizes)[order],
        part_names=names,
        is_by_task=True,
        skipped=skipped,
        notes=[] if options.sides else first.notes,
    )


def _dyads(parts: list[Entries], options: Options) -> dict[str, Any]:
    """Return the features of all tasks, under names without the task."""
    sheet, patterns = parts[0].sheet, list(map(str, options.dyad_features))
    if any(len(part.dyads or {}) != len(patterns) for part in parts):
        raise refusal(
            f"{sheet.name}: with many tasks a row, each pattern in ",
            "{dyad_features=} must fit one column for each item",
        )
    answered = [list((part.dyads or {}).values()) for part in parts if len(part.rows)]
    names = [re.sub(r"[ _.:-]*\{(task)?\}", "", p).strip(" _.:-[]()") or p for p in patterns]
    return {
        name: end_to_end(list(versions), f"{sheet.name}: of {name!r}, ")
        for name, *versions in zip(names, *answered, strict=True)
        if versions
    }
