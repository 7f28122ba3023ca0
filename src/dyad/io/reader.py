"""`dyad.read`: telling the formats apart, and saying what was read."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dyad._utils.messages import Message, advice, show_some, warn
from dyad.io.formats.aslib import read_aslib
from dyad.io.formats.detection import detect
from dyad.io.formats.dyralib import read_dyralib
from dyad.io.formats.kebi import read_kebi
from dyad.io.formats.preflib import read_preflib
from dyad.io.formats.svmlight import read_svmlight
from dyad.io.formats.weka import read_mulan, read_xarff
from dyad.io.table.doubts import warn_about_alike
from dyad.io.table.entries import Reading
from dyad.io.table.layouts import read_layout
from dyad.io.table.options import FORMATS, Options
from dyad.io.table.sources import as_path, is_path, open_table
from dyad.rankings import Rankings
from dyad.rankings.algebra import effective_weights, weights_with_draws
from dyadcore.process import keeping_filters

Columns = str | Sequence[str] | None


def _read_table(source: Any, options: Options) -> Reading:
    return read_layout(open_table(source, "the data frame", options), options)


def _read_saved(path: Path, options: Options) -> Reading:
    options.only("saved rankings")
    return Reading(Rankings.load(path, mmap=True), ["saved rankings"])


_READERS: dict[str, Callable[[Any, Options], Reading]] = {
    "table": _read_table,
    "kebi": read_kebi,
    "xarff": read_xarff,
    "preflib": read_preflib,
    "aslib": read_aslib,
    "mulan": read_mulan,
    "svmlight": read_svmlight,
    "dyralib": read_dyralib,
    "rankings": _read_saved,
}


@keeping_filters
def read(
    path: Any,
    contexts: Any = None,
    items: Any = None,
    *,
    format: str | None = None,
    ranking: Columns = None,
    item: str | int | None = None,
    context: str | None = None,
    varying_context: bool = False,
    rank: str | None = None,
    score: str | None = None,
    chosen: str | None = None,
    ranks: Columns = None,
    scores: Columns = None,
    choices: Columns = None,
    ordering: str | None = None,
    winner: str | None = None,
    loser: str | None = None,
    sides: Columns = None,
    outcome: str | None = None,
    side_scores: Columns = None,
    counts: Columns = None,
    best: str | None = None,
    worst: str | None = None,
    marks: str | None = None,
    shown: Columns = None,
    available: str | None = None,
    codes: Mapping[Any, str] | None = None,
    user: str | int | None = None,
    rating: str | int | None = None,
    threshold: float | None = None,
    time: str | int | None = None,
    weight: str | None = None,
    lower_is_better: bool = False,
    unranked: str | None = None,
    blank: Any = None,
    repeats: str | None = None,
    context_features: Columns = None,
    item_features: Columns = None,
    dyad_features: Columns = None,
    categorical: Columns = None,
    missing: str | None = None,
    labels: Any = None,
    sheet: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    verbose: bool = False,
) -> Rankings:
    """Read rankings from a file, a folder or a data frame, and join their features by id.

    Columns are matched whatever their letter case. Where several are wanted, ``*`` is a wildcard.
    In a pattern, ``{}`` stands for an item or a side, and ``{task}`` for each of a row's tasks.

    Parameters
    ----------
    path : path or data frame
        The main table, or a file or folder in one of the other formats.
    contexts, items : path or data frame, optional
        Tables of features. The ids are in the column called as in the main table, or else in
        the first column; a data frame may have them in its index. ``"book.xlsx#People"`` names
        a sheet.
    format : str, optional
        "table", "kebi", "xarff", "preflib", "aslib", "mulan", "svmlight", "dyralib" or
        "rankings". By default the name and the first lines tell.
    ranking, item, rank, score : column names
        For a row for each dyad. In the other layouts, `ranking` names each row's id. It may
        list several columns, such as a person and a task.
    chosen : column name
        For a row for each dyad: 1, yes or true for the chosen one, or its id on every row.
    ranks, scores : column names
        For a column for each item. In a pattern such as ``"rank_{}"``, ``{}`` is the item.
    choices : column names
        The first choice, the second, and so on.
    ordering : column name
        Strings such as ``A>B=C``, or lists.
    winner, loser : column names
        For a row for each vote: the item that won, and the one that lost.
    sides : two column names
        For a row for each match. It needs one of the next three, unless the header shows which.
    outcome : column name
        Names the side that won, the item that won, or a tie.
    side_scores : two column names
        The score of each side, such as its goals.
    counts : column names
        The wins of the first side, those of the second, and then any columns of ties.
    best, worst : column names
        Each names an item, its column or its position. The other items shown tie between them.
    marks : pattern
        A column for each item, in which the best and the worst are marked.
    shown : column names
        The items that `best`, `worst` or `marks` choose from: a column for each, or one that lists
        them.
    available : column name or pattern
        Whether an item was on offer.
    codes : dict
        What the codes in `choices`, `outcome`, `best`, `worst` or `marks` stand for, such as
        ``{1: "bus", 2: "car"}`` or ``{2: "best", 1: "worst"}``.
    user, rating, time : column names
        For a log of interactions, with `item`; see `Rankings.from_interactions`. The usual names
        are found without options. If `user` and `item` are numbers, all four count a text file's
        columns from 1, and it needs no header; in a data frame they are the columns' labels.
    threshold : float
        For a log: the least rating of a positive.
    context : column name
        The context's id, if a context has several rankings.
    varying_context : bool
        Whether one ranking may compare dyads of different contexts.
    weight : column name
        Each ranking's weight; 2 counts it twice.
    lower_is_better : bool
        For scores.
    unranked : {"below", "unobserved"}
        Whether an item without a rank lost to the ranked ones or was not shown. It must be
        given if there is such an item.
    blank : value or list of values
        Codes for an unranked item, such as 0 or 99.
    repeats : {"first", "mean"}
        What to keep of an item that is in one ranking several times, which is otherwise refused.
    context_features, item_features, dyad_features : column names
        By default, all columns of `contexts` and `items`, and none of the main table. An empty
        list takes none.
    categorical : column names
        Features to encode one-hot though they hold numbers. Text always is.
    missing : {"refuse", "impute"}
        "impute" fills in a column's mean and adds an indicator. It is the default for ASlib only.
    labels : path or list of names
        MULAN's labels, if their XML file is not beside the data.
    sheet, sep, decimal, encoding : str, optional
        The worksheet, separator, decimal mark and text encoding, where they cannot be told.
    verbose : bool
        Whether to say on stderr how the data were read.

    Returns
    -------
    Rankings
        With the features, and with the layout, which a model fitted on them remembers.

    Examples
    --------
    >>> import pandas as pd
    >>> import dyad
    >>> survey = pd.DataFrame({"person": ["p1", "p2"], "rank_bus": [1, 2], "rank_car": [2, 1]})
    >>> survey.to_csv("survey.csv", index=False)
    >>> dyad.read("survey.csv", ranking="person", ranks="rank_{}").to_orderings()
    [['bus', 'car'], ['car', 'bus']]
    """
    options = {name: value for name, value in locals().items() if name not in ("path", "verbose")}
    reading = read_source(path, Options.of_user(**options))
    if verbose:
        print(describe(path, reading), file=sys.stderr)
    return reading.rankings


def read_source(source: Any, options: Options) -> Reading:
    """Read any source in the format that the options name, or that it shows."""
    if options.format is not None and options.format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {options.format!r}")
    if not is_path(source):
        reading = _read_table(source, options)
    else:
        path = as_path(source, "path")
        reading = _READERS[options.format or detect(path)](path, options)
    _warn_about_items(reading, options)
    return reading


def _warn_about_items(reading: Reading, options: Options) -> None:
    data = reading.rankings
    names = data.item_names
    if names is None:
        return
    joined = data._arrays.open_tail and options.items is not None and reading.all_rows is None
    if joined and (absent := np.bincount(data._arrays.items, minlength=len(names)) == 0).any():
        warn(
            advice(
                f"no ranking names {show_some(names[absent])}, ",
                "so with {unranked='below'} they lose every time; if they were not on offer, take "
                "them out of the item table",
            ),
            UserWarning,
        )
    warn_about_alike(names, "items")


def describe(source: Any, reading: Reading, *, ranked: bool = True) -> str:
    """Return how a source was read, for a person to check. Unless `ranked`, no order was."""
    data, name = reading.rankings, source if is_path(source) else "the data frame"
    arrays, notes = data._arrays, list(reading.notes)
    if data.item_names is not None:
        notes.append(f"items: {show_some(data.item_names, 8)}")
    for side, table in data._tables().items():
        kind, encoding = side.removesuffix("s"), data._encodings[side]
        if encoding is not None:
            columns = encoding.columns
            notes.append(f"{kind} features: {show_some([column.name for column in columns], 8)}")
            kinds = {
                "categorical": [c.name for c in columns if c.levels is not None],
                "imputed": [c.name for c in columns if c.flagged],
            }
            notes += [f"  {how}: {show_some(names)}" for how, names in kinds.items() if names]
        elif table is not None:
            notes.append(f"{table.values.shape[1]} {kind} features")
    if ranked and arrays.tied is not None:
        n_idle = np.count_nonzero(weights_with_draws(arrays) == 0)
        if n_draws := np.count_nonzero(effective_weights(arrays) == 0) - n_idle:
            notes.append(f"{n_draws:,} rankings are draws, which only some rules for ties count")
        if n_idle:
            notes.append(f"{n_idle:,} rankings prefer no item to another, and add nothing")
    items = "" if data._anonymous else f" of {arrays.n_items:,} items"
    lines = (part for note in notes for part in ("\n  ", note))
    return Message(f"Read {len(arrays):,} rankings{items} from {name}", *lines)
