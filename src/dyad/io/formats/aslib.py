"""ASlib's scenarios: runs, instance features and algorithm features."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from dyad._utils.memory import require_memory
from dyad._utils.messages import advice, show, show_some, warn
from dyad._utils.typing import Floats
from dyad.io.formats.scenario_files import DESCRIPTION, RUNS, ScenarioFiles
from dyad.io.table.arff import averaged, features_in
from dyad.io.table.assembly import assemble
from dyad.io.table.entries import Reading
from dyad.io.table.features import side_ids
from dyad.io.table.layouts import long
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.rankings.charging import PENALTY

_KEYS = ["instance_id", "algorithm"]
# ASlib writes ? for what is unknown, which to YAML starts a key.
_BARE_UNKNOWN = re.compile(rb"(?m)(:[ \t]+|-[ \t]+|[\[,][ \t]*)\?(?=[ \t]*(?:$|[#,\]]))")


@dataclass(frozen=True)
class _Measure:
    name: str
    maximise: bool
    kind: str
    cutoff: float | None


def read_aslib(path: Path, options: Options) -> Reading:
    """Rank each instance's algorithms by their mean performance over the repetitions."""
    tables = "items", "context_features", "item_features", "categorical"
    options.only("an ASlib scenario", "score", "unranked", *tables)
    return read_runs(ScenarioFiles(path, options), options)[0]


def read_runs(
    files: ScenarioFiles, options: Options, features: set[str] | None = None
) -> tuple[Reading, float | None]:
    """Return the rankings, with all or some instance features, and the cutoff of a runtime."""
    measure = _describe(files, options)
    arff = files.arff(RUNS)
    arff.warn_unused(features=False, weights=True)
    scores, cutoff, note = _scores(arff.sheet, measure)
    keys = {name: np.asarray(arff.sheet.ids(arff.sheet.find(name))) for name in _KEYS}
    _warn_of_partial_means(arff.sheet, keys, scores)
    runs = averaged(arff.sheet, keys, {"score": scores})
    runs, unranked = _with_absent_runs(runs, options.unranked)

    notes, items = [note], options.items
    if items is None and (name := "algorithm_feature_values.arff") in files:
        items = _algorithms(features_in(files.arff(name)), keys["algorithm"], notes)
    contexts = features_in(files.arff("feature_values.arff"))
    if features is not None:
        key, *columns = contexts.columns
        if not (kept := [column for column in columns if column in features]):
            raise ValueError(f"{contexts.name} has none of the features that the steps provide")
        contexts = replace(contexts, frame=contexts.frame[[key, *kept]])
    options = replace(
        options,
        ranking="instance_id",
        item="algorithm",
        score="score",
        lower_is_better=not measure.maximise,
        unranked=unranked,
        missing=options.missing or "impute",
        contexts=contexts,
        items=items,
    )
    return Reading(assemble(long(runs, options), options).rankings, notes), cutoff


def description_of(files: ScenarioFiles) -> dict[str, Any]:
    """Return the fields of a scenario's description."""
    text = _BARE_UNKNOWN.sub(rb"\1'?'", files.text(DESCRIPTION))
    try:
        return {**yaml.safe_load(text)}
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise _undescribed(files, error) from None


def _undescribed(files: ScenarioFiles, error: Exception) -> ValueError:
    path = files.path(DESCRIPTION)
    return ValueError(f"{path} does not describe the performance measure: {error}")


def _describe(files: ScenarioFiles, options: Options) -> _Measure:
    """Return the measure that `score` names, or else the first."""
    described = description_of(files)
    try:
        values = [described[k] for k in ("performance_measures", "maximize", "performance_type")]
        measures, maximise, kinds = map(listed, values)
        if options.score is not None and options.score not in measures:
            raise ValueError(f"its measures are {show_some(measures)}, not {options.score!r}")
        k = measures.index(options.score or measures[0])
        higher = {"true": True, "false": False}[maximise[k].lower()]
        kind = kinds[k].lower()
        written = described.get("algorithm_cutoff_time") if kind == "runtime" else None
        cutoff = 0.0 if written in (None, "?") else float(written)
        return _Measure(measures[k], higher, kind, cutoff if 0 < cutoff < np.inf else None)
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise _undescribed(files, error) from None


def listed(value: Any) -> list[str]:
    """Return the items of a list, which the first version of the format wrote between commas."""
    items = value if isinstance(value, list) else str(value).split(",")
    return [str(item).strip() for item in items]


def _scores(runs: Sheet, measure: _Measure) -> tuple[Floats, float | None, str]:
    """Return what each run counts as, the cutoff of a runtime, and all that in words."""
    scores = runs.numbers(runs.find(measure.name))
    codes, texts = runs.texts(runs.find("runstatus"))
    failed = np.array([*(text.lower() != "ok" for text in texts), True])[codes]
    unknown = np.isnan(scores)
    note = f"ASlib: {measure.name!r} ({'higher' if measure.maximise else 'lower'} is better)"
    if measure.kind == "runtime" and not measure.maximise:
        failed |= unknown
        longest = np.max(scores, initial=0, where=np.isfinite(scores))
        limit = "the cutoff" if measure.cutoff else "the longest run, for want of a cutoff"
        note += f"; {failed.sum():,} failed runs count as {PENALTY} times {limit} (PAR10)"
        cutoff = float(measure.cutoff or longest or 1.0)
        return np.where(failed, PENALTY * cutoff, scores), cutoff, note
    if failed.any() and measure.kind != "solution_quality":
        raise ValueError(
            f"{runs.place(np.argmax(failed))}: what a failed run is worth depends on "
            "performance_type in description.txt, which must be solution_quality, or runtime "
            "with maximize false"
        )
    if n_recorded := np.count_nonzero(failed & ~unknown):
        note += f"; {n_recorded:,} failed runs count with their recorded values"
    if unknown.any():
        note += f"; {unknown.sum():,} runs without a value rank last"
    return scores, None, note


def _warn_of_partial_means(runs: Sheet, keys: dict[str, Any], scores: Floats) -> None:
    unknown = np.isnan(scores)
    if not unknown.any():
        return
    skipped = unknown & ~pd.Series(unknown).groupby(list(keys.values())).transform("all").to_numpy()
    if skipped.any():
        warn(
            f"{runs.place(np.argmax(skipped))}: repetitions without a value ({skipped.sum():,} in "
            "all) are left out of their algorithm's mean, which may flatter it; write in what "
            "such a run is worth",
            UserWarning,
        )


def _with_absent_runs(runs: Sheet, unranked: str | None) -> tuple[Sheet, str]:
    """Return the runs and the meaning of a gap, such that a run without a value always loses."""
    frame = runs.frame
    has_blanks = frame["score"].isna().any()
    instances, algorithms = (pd.unique(frame[key]) for key in _KEYS)
    n_absent = len(instances) * len(algorithms) - len(frame)
    if unranked == "unobserved" and not has_blanks:
        return runs, unranked
    if unranked == "unobserved" or not n_absent:
        return runs, "below"
    if unranked is None:
        short = frame["instance_id"].value_counts().idxmin()
        warn(
            advice(
                f"{runs.name}: {n_absent:,} pairs of an instance and an algorithm have no run, as "
                f"on {show(short)}, and rank last; ",
                "pass {unranked='unobserved'} to leave them out, or {unranked='below'}",
            ),
            UserWarning,
        )
    if has_blanks:  # beside blanks, only a blank loses
        require_memory(200.0 * n_absent, f"reading {runs.name}", "leave fewer runs out")
        every = pd.MultiIndex.from_product([instances, algorithms], names=_KEYS)
        frame = frame.reset_index(names="line").set_index(_KEYS).reindex(every).reset_index()
        lines = frame.groupby("instance_id")["line"].transform("min")
        frame.index = pd.Index(frame.pop("line").fillna(lines), int)
    return replace(runs, frame=frame), "below"


def _algorithms(sheet: Sheet, ran: Any, notes: list[str]) -> Sheet:
    """Return a row for each algorithm that ran; one without features gets an indicator."""

    def key(name: Any) -> str:
        # R has put an X before a leading digit, and a dot for each other mark.
        return re.sub(r"^X(?=\d)|[\W_]", "", str(name))

    names, ids = pd.unique(ran), side_ids(sheet, sheet.find("algorithm"))
    table = sheet.frame.drop(columns=ids.name).set_axis(ids)
    loose = {key(name): name for name in table.index}
    labels = [name if name in table.index else loose.get(key(name)) for name in names]
    frame = table.reindex(labels).fillna(table.mean(numeric_only=True)).set_axis(names)
    lacking = [name for name, found in zip(names, labels, strict=True) if found is None]
    if lacking:
        notes.append(
            f"{len(lacking)} algorithms have no features, and get the means and an indicator "
            f"each: {show_some(lacking, 3)}"
        )
    frame = frame.join(pd.DataFrame({f"algorithm={n}": 1.0 * (names == n) for n in lacking}, names))
    frame = frame.copy().reset_index(names="algorithm")
    return replace(sheet, frame=frame, unit="row", used=set())
