"""Reading an ASlib scenario with its folds, its feature steps and what they cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import show, show_some, warn
from dyad._utils.typing import Flags, Floats, Ints, PathLike
from dyad.io.formats.aslib import description_of, listed, read_runs
from dyad.io.formats.scenario_files import DESCRIPTION, ScenarioFiles
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.io.table.sources import as_path
from dyad.model_selection import drawn_folds
from dyad.rankings import Rankings
from dyad.rankings.builder import Builder
from dyad.rankings.charging import par10
from dyad.rankings.checks import refuse_first
from dyad.rankings.costs import par10_matrix
from dyad.selection.scenario import N_FOLDS, Scenario
from dyadcore.arrays import RankingArrays

_FOLDS, _COSTS, _STATUS = "cv.arff", "feature_costs.arff", "feature_runstatus.arff"


def read_scenario(
    path: PathLike,
    *,
    steps: str | Sequence[str] = "all",
    score: str | None = None,
    encoding: str | None = None,
    random_state: Any = 0,
) -> Scenario:
    """Read an ASlib scenario, for `evaluate`.

    Parameters
    ----------
    path : path
        A folder, or a tar or zip archive of one.
    steps : "all", "default", or names
        The feature steps to use and to pay for; those that they require are added. "default"
        takes the scenario's ``default_steps``. The Run2Survive study took all.
    score : str, optional
        The performance measure, by default the first.
    encoding : str, optional
        That of the files' text, where it cannot be told.
    random_state : int, optional
        Draws ten folds, if the scenario has no cv.arff.

    Returns
    -------
    Scenario
        The runs as rankings, with the folds and the features' costs.

    References
    ----------
    Bischl et al. (2016). ASlib: a benchmark library for algorithm selection. Artificial
    Intelligence 237.

    Examples
    --------
    A scenario of two instances and two algorithms, of which one run times out:

    >>> from pathlib import Path
    >>> from dyad.selection import read_scenario
    >>> def write(name, columns, rows):
    ...     header = [f"@attribute {column}" for column in ["instance_id string", *columns]]
    ...     with open(f"tiny/{name}", "w") as file:
    ...         for line in "@relation r", *header, "@data", *rows:
    ...             print(line, file=file)
    >>> Path("tiny").mkdir()
    >>> _ = Path("tiny", "description.txt").write_text(
    ...     "{performance_measures: [runtime], performance_type: [runtime], maximize: [false],"
    ...     " algorithm_cutoff_time: 10}"
    ... )
    >>> runs = ["i,1,a,2,ok", "i,1,b,10,timeout", "j,1,a,5,ok", "j,1,b,1,ok"]
    >>> columns = ["repetition real", "algorithm string", "runtime real", "runstatus string"]
    >>> write("algorithm_runs.arff", columns, runs)
    >>> write("feature_values.arff", ["repetition real", "size real"], ["i,1,3", "j,1,8"])
    >>> write("cv.arff", ["repetition real", "fold real"], ["i,1,1", "j,1,2"])
    >>> scenario = read_scenario("tiny")
    >>> scenario.cutoff, scenario.rankings.scores.tolist()
    (10.0, [2.0, 100.0, 1.0, 5.0])
    """
    options = Options(score=score, encoding=encoding)
    files = ScenarioFiles(as_path(path, "path"), options)
    used, features = _steps(files, [steps] if isinstance(steps, str) else list(steps))
    reading, cutoff = read_runs(files, options, features)
    rankings, notes = reading.rankings, list(reading.notes)
    instances = pd.Index(rankings.names).astype(str)
    costs: Floats = np.zeros(len(rankings))
    presolved: Flags = np.zeros(len(rankings), bool)
    notes.append(f"feature steps: {show_some(used, 10) or 'none are declared'}")
    if cutoff is not None:
        rankings = _as_par10(rankings, cutoff)
        charged = None if features is None else used
        if _COSTS in files:
            costs = _feature_costs(files.arff(_COSTS).sheet, instances, charged, notes)
        else:
            notes.append(f"there is no {_COSTS}, so features are free")
        if _STATUS in files:
            presolved = _presolved(files.arff(_STATUS).sheet, instances, charged)
            notes += [f"the steps solve {presolved.sum():,} instances"] * bool(presolved.any())
    elif _COSTS in files:
        notes.append("feature costs are not charged to a solution quality")
    if _FOLDS in files:
        folds = _folds(files.arff(_FOLDS).sheet, instances)
    else:
        folds = drawn_folds(rankings, N_FOLDS, random_state)[None]
        problem = f"{path} has no {_FOLDS}, so its folds are drawn at random"
        warn(f"{problem}, and the figures do not compare with published ones", UserWarning)
    rankings = rankings._replace(source_rows=None)  # the arrays follow the rankings, not the file
    return Scenario(
        rankings,
        name=files.name,
        cutoff=cutoff,
        folds=folds,
        feature_costs=costs,
        presolved=presolved,
        steps=used,
        notes=tuple(notes),
    )


def _as_par10(rankings: Rankings, cutoff: float) -> Rankings:
    """Count absent runs, and those that finished too late, as failures."""
    chunk, (n, k) = rankings._arrays.chunk(), (len(rankings), rankings.n_items)
    assert chunk.scores is not None
    if chunk.n_entries == n * k and np.array_equal(chunk.scores, par10(chunk.scores, cutoff)):
        return rankings
    scores = par10_matrix(chunk, cutoff).ravel()
    full = RankingArrays(np.arange(n + 1) * k, np.tile(np.arange(k, dtype=np.int32), n), k)
    builder = Builder(replace(full, context=chunk.context), lower_is_better=True)
    return rankings._replace(arrays=builder.sort(scores, are_scores=True).arrays)


def _steps(files: ScenarioFiles, wanted: list[str]) -> tuple[tuple[str, ...], set[str] | None]:
    """Return the steps in use and the features that they provide, which is None for all."""
    described, place = description_of(files), files.path(DESCRIPTION)
    declared = described.get("feature_steps")
    steps = {str(k): v for k, v in declared.items()} if isinstance(declared, dict) else {}
    if wanted == ["all"]:
        return tuple(steps), None
    if not steps or not all(isinstance(step, dict) for step in steps.values()):
        raise ValueError(f"{place} does not say what its feature_steps provide")
    if wanted == ["default"]:
        of_algorithms = described.get("algorithm_feature_steps") or ()
        named = listed(described.get("default_steps") or [])
        wanted = [name for name in named if name in steps or name not in of_algorithms]
    used = set()
    while wanted:
        if (name := wanted.pop()) not in steps:
            raise ValueError(f"{place} has no feature step {name!r}, but {show_some([*steps], 10)}")
        if name not in used:
            used.add(name)
            wanted += listed(steps[name].get("requires") or [])
    if not used:
        raise ValueError(f"{place}: no feature step is chosen among {show_some([*steps], 10)}")
    features = {feature for name in used for feature in listed(steps[name].get("provides") or [])}
    return tuple(name for name in steps if name in used), features


def _instances(sheet: Sheet, instances: pd.Index) -> Ints:
    """Return the position of each row's instance, or -1 for one that has no runs."""
    ids = pd.Index(np.asarray(sheet.ids(sheet.find("instance_id")))).astype(str)
    rows = instances.get_indexer(ids)
    if (rows < 0).any():
        warn(
            f"{sheet.place(np.argmax(rows < 0))}: instances without runs are left out: "
            f"{show_some(ids[rows < 0].unique(), 3)}",
            UserWarning,
        )
    return rows


def _step_columns(sheet: Sheet, steps: tuple[str, ...] | None) -> list[str]:
    if steps is not None:
        return [sheet.find(step) for step in steps]
    return [name for name in sheet.columns if name.lower() not in ("instance_id", "repetition")]


def _feature_costs(
    sheet: Sheet, instances: pd.Index, steps: tuple[str, ...] | None, notes: list[str]
) -> Floats:
    """Return the sum of the steps' costs, each the mean over the repetitions that have one."""
    costs = pd.DataFrame({name: sheet.numbers(name) for name in _step_columns(sheet, steps)})
    refuse_first(
        ((costs < 0) | np.isinf(costs)).any(axis=1).to_numpy(),
        lambda row: f"{sheet.place(row)}: a feature cost must be finite, and 0 or more",
    )
    if costs.columns.empty:
        raise ValueError(f"{sheet.name} has no column for a feature step")
    means = costs.groupby(_instances(sheet, instances)).mean().reindex(range(len(instances)))
    if n_unknown := means.isna().any(axis=1).sum():
        notes.append(f"{n_unknown:,} instances have steps of unknown cost, which count as free")
    return means.sum(axis=1).to_numpy(np.float64)


def _presolved(sheet: Sheet, instances: pd.Index, steps: tuple[str, ...] | None) -> Flags:
    """Return whether some step solves each instance, in every repetition."""
    solved = np.zeros(len(sheet), bool)
    for name in _step_columns(sheet, steps):
        codes, texts = sheet.texts(name)
        solved |= np.array([*(text.lower() == "presolved" for text in texts), False])[codes]
    always = pd.Series(solved).groupby(_instances(sheet, instances)).all()
    return always.reindex(range(len(instances)), fill_value=False).to_numpy(bool)


def _folds(sheet: Sheet, instances: pd.Index) -> Ints:
    """Return each instance's fold in each repetition."""
    numbers = np.array([sheet.numbers(sheet.find(name)) for name in ("repetition", "fold")])
    refuse_first(
        ~((numbers >= 0) & (numbers < 2**31) & (numbers == numbers.round())).all(axis=0),
        lambda row: f"{sheet.place(row)}: the repetition and the fold must be whole numbers",
    )
    rows = _instances(sheet, instances)
    table = pd.DataFrame({"row": rows, "repetition": numbers[0], "fold": numbers[1]})
    refuse_first(
        table.duplicated(["row", "repetition"]).to_numpy() & (rows >= 0),
        lambda row: f"{sheet.place(row)}: {show(instances[rows[row]])} has a fold already",
    )
    folds = table[rows >= 0].set_index(["repetition", "row"])["fold"].unstack()
    folds = folds.reindex(columns=range(len(instances)))
    if (lacking := folds.isna().any().to_numpy() | folds.empty).any():
        raise ValueError(f"{sheet.name} lacks a fold for {show_some(instances[lacking], 3)}")
    if (folds.nunique(axis=1) < 2).any():
        raise ValueError(f"{sheet.name}: each repetition needs two folds or more")
    return folds.to_numpy(np.int64)
