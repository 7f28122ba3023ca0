"""``dyad demo``: recommend genetic algorithms for travelling-salesman problems."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

from dyad import BilinPL, IdentifiabilityWarning, Rankings, read, unfold
from dyad._utils.messages import UnusedDataWarning, silenced
from dyad.baselines import AverageRanks
from dyad.cli.maps import draw
from dyad.datasets import load_ga_tsp
from dyad.model_selection import k_fold
from dyadcore.kernels import bilinear, instruction_set

_FOLDS = 5
_TOP = 5


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    contexts, items, results = load_ga_tsp(as_frames=True)
    rankings = read(results, contexts, items, score="tour_length", lower_is_better=True)
    problems = contexts.index
    if args.problem not in problems:
        raise ValueError(
            f"there is no problem {args.problem!r}; try {problems[0]} to {problems[-1]}"
        )
    print(
        f"{len(rankings)} travelling-salesman problems each rank {rankings.n_items} "
        "genetic algorithms by the tours they found.\n"
    )
    print(f"{f'Kendall tau, {_FOLDS}-fold':<24}{'BilinPL':>9}{'average ranks':>16}")
    for title, hold_out in (
        ("new problems", "contexts"),
        ("new configurations", "items"),
        ("both new", "both"),
    ):
        ours, baseline = _cross_validate(rankings, hold_out)
        print(f"  {title:<22}{ours:>9.3f}{baseline:>16.3f}")
    _draw_map(_recommend(rankings, args.problem), rankings, args.problem, args.map)


def _cross_validate(rankings: Rankings, hold_out: str) -> Any:
    folds = k_fold(rankings, hold_out=hold_out, n_splits=_FOLDS, random_state=0)
    # That average ranks know nothing of a new configuration is what the table shows.
    with silenced(IdentifiabilityWarning, UnusedDataWarning):
        models = BilinPL(item_effects=True), AverageRanks()
        return np.mean(
            [[m.fit(train).score(test) for m in models] for train, test in folds], axis=0
        )


def _recommend(rankings: Rankings, problem: str) -> BilinPL:
    chosen = np.asarray(rankings.names == problem)
    train, test = rankings[~chosen], rankings[chosen]
    start = time.perf_counter()
    model = BilinPL(item_effects=True).fit(train)
    seconds = time.perf_counter() - start
    first, measured = model.predict_proba(test)[0], test.to_frame().set_index("item")
    print(f"\nBest configurations for {problem}, which the model has not seen:")
    print(f"  {'crossover-rate-mutation':<25}{'P(best)':>8}{'true rank':>11}{'tour length':>13}")
    for item in model.top_k(test, _TOP)[0][0]:
        name = model.item_names_[item]
        rank, length = measured.loc[name, ["rank", "score"]]
        print(f"  {name:<25}{first[item]:>8.3f}{rank:>11.0f}{length:>13.1f}")
    print(f"\nThe fit took {1000 * seconds:.0f} ms on the {instruction_set(bilinear)} kernels.")
    return model


def _draw_map(model: BilinPL, rankings: Rankings, problem: str, path: Path) -> None:
    problems, configurations, _ = load_ga_tsp(as_frames=True)
    draw(
        unfold(model, rankings, verbose=False),
        path,
        "Problems lie near the genetic algorithms that suit them",
        context_color=problems["n_cities"],
        item_color=configurations["crossover"],
        focus=problem,
        n_circles=1,
        max_labels=3,
    )
    print(f"The map is in {path}.")
