"""``dyad evaluate --protocol``: selectors by their cost, on the folds of ASlib's scenarios."""

import argparse
from functools import partial
from typing import Any

import pandas as pd
from sklearn.base import clone

from dyad.cli.models import MODELS, build_models, imply_models
from dyad.cli.output import write_report
from dyad.cli.pictures import interval_picture
from dyad.cli.reading import options_of, say
from dyad.cli.report import Report, Section
from dyad.selection import PEERS, Evaluation, Scenario, evaluate, read_scenario
from dyad.selection.evaluation import ORACLE

_NOT_APPLIED = "folds", "test_size", "hold_out", "top", "label", "sep", "decimal", "missing"
_SCHEDULED = " with schedule"


def is_asked_for(args: argparse.Namespace) -> bool:
    """Return whether the arguments call for the protocol."""
    flags = args.protocol, args.peers, args.steps, args.presolve, args.credit_presolved
    return bool(args.scenarios) or any(flags)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    options_of(args).only("ASlib's protocol", "score")
    for name in _NOT_APPLIED:
        if getattr(args, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to ASlib's protocol")
    if args.format not in (None, "aslib"):
        raise ValueError(f"ASlib's protocol needs a scenario, not --format {args.format}")
    selectors = _selectors(args)
    scenarios = [_read(path, args) for path in (args.data, *args.scenarios)]
    result = evaluate(
        selectors,
        scenarios,
        cost_sensitive=args.cost_sensitive,
        tolerance=args.tolerance or 0.0,
        credit_presolved=args.credit_presolved,
        random_state=args.seed,
        n_jobs=args.jobs,
    )
    write_report(_report(result, scenarios, args.seed), args)


def _selectors(args: argparse.Namespace) -> dict[str, Any]:
    imply_models(args)
    args.model = args.model or [kind for kind in MODELS if kind.__name__ == "SelectorPL"]
    selectors: dict[str, Any] = {type(model).__name__: model for model in build_models(args)}
    if args.presolve:
        able = {
            name: model for name, model in selectors.items() if "presolve" in model.get_params()
        }
        if not able:
            raise ValueError(f"--presolve: {' and '.join(selectors)} cannot propose a schedule")
        for name, model in able.items():
            selectors[name + _SCHEDULED] = clone(model).set_params(presolve=True)
    return selectors | {name: name for name in PEERS if args.peers}


def _read(path: Any, args: argparse.Namespace) -> Scenario:
    given = {"score": args.score, "encoding": args.encoding, "random_state": args.seed}
    scenario = read_scenario(path, steps=args.steps or "all", **given)
    data = scenario.rankings
    size = f"Read {len(data):,} instances and {data.n_items:,} algorithms from {path}"
    say("\n  ".join([size, *scenario.notes]))
    return scenario


def _report(result: Evaluation, scenarios: list[Scenario], seed: int) -> Report:
    summary = result.summary(random_state=seed)
    names = summary.index.unique("selector").tolist()
    gaps = result.differences(names[0], random_state=seed)
    table = summary.join(gaps.rename(columns={"low": "difference_low", "high": "difference_high"}))
    runtimes = {scenario.name for scenario in scenarios if scenario.cutoff is not None}
    headings = {name: f"The {name} of {len(scenarios)} scenarios" for name in ("mean", "median")}
    headings |= {scenario.name: scenario.name for scenario in scenarios}
    sections = []
    for name, rows in summary.groupby("scenario", sort=False):
        rows = rows.droplevel("scenario")
        draw = partial(interval_picture, rows.iloc[:, :3], "0 is the oracle, 1 the single best")
        rows = rows.dropna(axis=1, how="all")
        rows = rows.rename(columns={"score": "PAR10"} if name in runtimes else {})
        sections.append(Section(headings[name], rows.reset_index(), draw))
    for name in ("mean", "median") if len(scenarios) > 1 else (scenarios[0].name,):
        rows = pd.DataFrame(gaps.xs(name)).drop(ORACLE).reset_index()
        where = f", in the {name}" * (len(scenarios) > 1)
        sections.append(Section(f"{names[0]} less each other selector{where}", rows))
    return Report("Algorithm selection by cost", table.reset_index(), sections=sections)
