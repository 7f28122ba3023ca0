"""ASlib's scenario folders: runs, instance features and algorithm features."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from dyad._utils.messages import show_some
from dyad.io.table.arff import averaged, read_arff, read_arff_features
from dyad.io.table.entries import Reading, assemble
from dyad.io.table.features import side_ids
from dyad.io.table.layouts import long
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.io.table.text import read_text

_PENALTY = 10  # PAR10: a run that fails counts as ten times the cutoff


def read_aslib(folder: Path, options: Options) -> Reading:
    """Rank each instance's algorithms by their mean performance over the repetitions."""
    options.only("an ASlib scenario", "score", "items", "context_features", "item_features")
    measure, maximise, cutoff = _describe(folder / "description.txt", options)
    runs = read_arff(folder / "algorithm_runs.arff", options)[0]
    scores = runs.numbers(runs.find(measure))
    failed = np.asarray(runs.ids(runs.find("runstatus")) != "ok") | np.isnan(scores)
    note = f"ASlib: {measure!r} ({'higher' if maximise else 'lower'} is better)"
    if cutoff is not None:
        scores = np.where(failed, _PENALTY * cutoff, scores)
        note += f"; {failed.sum():,} failed runs count as {_PENALTY} times the cutoff (PAR10)"
    elif failed.any():
        scores = np.where(failed, np.nan, scores)
        note += f"; {failed.sum():,} failed runs rank last"
    keys = {name: np.asarray(runs.ids(runs.find(name))) for name in ("instance_id", "algorithm")}
    runs = averaged(runs, keys, {"score": scores})

    notes, items = [note], options.items
    path = folder / "algorithm_feature_values.arff"
    if items is None and path.exists():
        items = _algorithms(read_arff_features(path, options), keys["algorithm"], notes)
    options = replace(
        options,
        ranking="instance_id",
        item="algorithm",
        score="score",
        lower_is_better=not maximise,
        unranked="below",
        missing=options.missing or "impute",
        contexts=read_arff_features(folder / "feature_values.arff", options),
        items=items,
    )
    return Reading(assemble(long(runs, options), options).rankings, notes)


def _describe(path: Path, options: Options) -> tuple[str, bool, float | None]:
    """Return the measure, whether more is better, and the cutoff if it is a runtime."""
    try:
        described = yaml.safe_load(read_text(path, options.encoding))
        values = [described[k] for k in ("performance_measures", "maximize", "performance_type")]
        measures, maximise, kinds = (
            list(map(str, value if isinstance(value, list) else [value])) for value in values
        )
        if options.score is not None and options.score not in measures:
            raise ValueError(f"its measures are {show_some(measures)}, not {options.score!r}")
        k = measures.index(options.score or measures[0])
        cutoff = float(described["algorithm_cutoff_time"]) if kinds[k] == "runtime" else None
        return measures[k], {"true": True, "false": False}[maximise[k].lower()], cutoff
    except (yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} does not describe the performance measure: {error}") from None


def _algorithms(sheet: Sheet, ran: Any, notes: list[str]) -> Sheet:
    """Return a row for each algorithm that ran; one without features gets an indicator."""

    def key(name: Any) -> str:
        # R has put an X before a leading digit, and a dot for each other mark.
        return re.sub(r"^X(?=\d)|[\W_]", "", str(name))

    names, ids = pd.unique(ran), side_ids(sheet, sheet.find("algorithm"))
    columns = {name: sheet.numbers(name) for name in sheet.columns if name != ids.name}
    table = pd.DataFrame(columns, ids)
    loose = {key(name): name for name in table.index}
    labels = [name if name in table.index else loose.get(key(name)) for name in names]
    frame = table.reindex(labels).fillna(table.mean()).set_axis(names)
    lacking = [name for name, found in zip(names, labels, strict=True) if found is None]
    if lacking:
        notes.append(
            f"{len(lacking)} algorithms have no features, and get the means and an indicator "
            f"each: {show_some(lacking, 3)}"
        )
    frame = frame.join(pd.DataFrame({f"algorithm={n}": 1.0 * (names == n) for n in lacking}, names))
    return Sheet(sheet.name, frame.copy().reset_index(names="algorithm"), "row")
