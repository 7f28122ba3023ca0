"""``dyad evaluate``: cross-validate models beside the baselines."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import KFold

from dyad import IdentifiabilityWarning, Rankings, metrics
from dyad._utils.messages import UnusedDataWarning, advice, silenced, warn
from dyad._utils.progress import Progress
from dyad.baselines import AverageRanks
from dyad.cli import selection
from dyad.cli.interactions import HELD_OUT, log_folds, settle_evaluation, splits_of
from dyad.cli.item_effects import effects_help, left_open, say_effects
from dyad.cli.models import build_models, check_costs, check_models, for_training, read_samples
from dyad.cli.output import TABLES, check_output, write_report
from dyad.cli.pictures import interval_picture
from dyad.cli.reading import is_log, options_of, read_rankings, say
from dyad.cli.report import Report
from dyad.cli.ties import pick_ties
from dyad.models.base import PLRanker
from dyad.models.mixture.base import MixtureModel
from dyad.rankings.algebra import effective_weights, total_weight
from dyad.rankings.contexts import ranking_groups, row_keys
from dyad.rankings.costs import entry_costs
from dyad.rankings.unused import count_tied, warn_about_tied


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    check_output(args, TABLES)
    check_costs(args)
    if selection.is_asked_for(args):
        selection.run(args)
        return
    if (args.folds is not None and args.folds < 2) or (args.top is not None and args.top < 1):
        raise ValueError("--folds must be 2 or more, and --top 1 or more")
    if args.test_size is not None and (not 0 < args.test_size < 1 or args.label is not None):
        raise ValueError("--test-size must be a share between 0 and 1, and is not for SiDRa")
    folds, held_out = _folds(args)
    results = []
    # That labels are new is the point of the folds that hold out items.
    expected = [IdentifiabilityWarning] if args.hold_out in ("items", "both", "cold_items") else []
    with silenced(*expected), Progress("folds", "auto", unit="folds", total=args.folds) as bar:
        for weight, figures in folds:
            results.append((weight, pd.DataFrame(figures).T))
            bar.step()
    table: Any = sum(weight * fold for weight, fold in results) / sum(w for w, _ in results)
    first, draw = table.columns[0], None
    if len(results) > 1:
        mean, spread = table[first], np.std([fold[first] for _, fold in results], axis=0, ddof=1)
        table.insert(1, f"{first}_sd", spread)
        bounds = pd.concat([mean, mean - spread, mean + spread], axis=1)
        draw = partial(interval_picture, bounds, f"{first}, with its deviation over the folds")
    title = f"Cross-validation on {args.data.name}, in {held_out}"
    write_report(Report(title, table.reset_index(names="model"), draw=draw), args)


def _folds(args: argparse.Namespace) -> tuple[Iterator[tuple[float, Any]], str]:
    """Fill in the flags that depend on the data. Return the folds' results, and what they are."""
    check_models(args)
    rankings = None if args.label is not None else read_rankings(args.data, options_of(args))
    models, of_log = build_models(args, rankings), rankings is not None and is_log(rankings._layout)
    if of_log:
        if args.cost_sensitive:
            raise ValueError("--cost-sensitive needs scores, and a log has only positives")
        settle_evaluation(args)
    elif args.hold_out in HELD_OUT.keys() - {"contexts"}:
        raise ValueError(f"--hold-out {args.hold_out} needs a log of interactions; see --user")
    args.hold_out, args.top = args.hold_out or "contexts", args.top or 1
    args.folds = (args.folds or 5) if args.test_size is None else 1
    splits = f"{args.folds} folds" if args.folds > 1 else f"a test set of {100 * args.test_size:g}%"
    held_out = f"{splits} of {HELD_OUT[args.hold_out] if of_log else f'new {args.hold_out}'}"
    if rankings is None:
        return _class_folds(models[0], args), held_out
    return (log_folds if of_log else _ranking_folds)(models, rankings, args, held_out), held_out


def _ranking_folds(
    models: list[Any], rankings: Rankings, args: argparse.Namespace, held_out: str
) -> Iterator[tuple[float, Any]]:
    # Log-losses compare only under one rule.
    picked = pick_ties(models, [rankings], args)
    if rankings._anonymous and args.hold_out != "contexts":
        raise ValueError("these items have no ids, so only contexts can be held out")
    unit = "ranks" if rankings._arrays.scores is None else "the units of the scores"
    say(f"{held_out}; regret is in {unit}")
    if args.hold_out in ("contexts", "both"):
        _warn_about_shared_contexts(rankings, max(2, args.folds))
    named = {type(model).__name__: model for model in models}
    named |= {} if rankings._anonymous else {"average ranks": AverageRanks()}

    # An effect is of no use for an item that is new.
    choose, n_with_effects = left_open(args) and args.hold_out in ("contexts", "dyads"), 0
    for train, test in splits_of(rankings, args):
        weighted = for_training(train, args)
        if choose:
            effects = effects_help(models[0], weighted)
            models[0].set_params(item_effects=effects)
            n_with_effects += effects
        figures = {}
        for name, model in named.items():
            with silenced(UnusedDataWarning, match=r"AverageRanks|\d"):  # ties are counted once
                fitted = clone(model).fit(train if name == "average ranks" else weighted)
            utilities = fitted.utilities(test)
            figures[name] = _figures(test, utilities, args.top)
            if isinstance(fitted, MixtureModel):  # its utilities are only means
                figures[name]["log_loss"] = -metrics.scorer("log_loss")(fitted, test)
            elif isinstance(fitted, PLRanker):
                ties, tie_coef = picked or fitted._likelihood.name, fitted._likelihood.tie_coef
                loss = metrics.log_loss(test, utilities, ties=ties, tie_coef=tie_coef)
                figures[name]["log_loss"] = loss
        if rankings._anonymous:
            figures["chance"] = _figures(test, np.zeros(test.n_entries), args.top)
        elif rankings._arrays.scores is not None and args.hold_out in ("contexts", "dyads"):
            figures["single best"] = _figures(test, _mean_scores(train)[test.item_index], args.top)
        yield total_weight(test._arrays), figures
    for model in models:
        lost = count_tied(rankings, model._effective_weights)
        warn_about_tied(lost, type(model).__name__, model._can_count_draws)
    if n_with_effects:
        say_effects(f" in {n_with_effects} of {args.folds} folds")


def _warn_about_shared_contexts(rankings: Rankings, n_folds: int) -> None:
    """Warn if contexts without ids have so few distinct features that no fold is new in them."""
    arrays, table = rankings._arrays, rankings._contexts
    if table is None or arrays.context is not None:
        return
    n_distinct = len(np.unique(row_keys(table.values)))
    if ranking_groups(arrays, table.values, n_folds).max() + 1 > 2 * n_distinct:
        warn(
            advice(
                f"the {len(rankings):,} rankings have only {n_distinct:,} different rows of "
                "context features, which the folds share; that suits groups of people, but ",
                "if each row is one problem or prompt, name its id in {context=}",
            ),
            UserWarning,
        )


def _figures(test: Rankings, utilities: Any, k: int) -> dict[str, float]:
    scores = test._arrays.scores
    finite = scores is None or not np.isinf(scores).any()
    return {
        "tau": metrics.kendall_tau(test, utilities=utilities),
        f"regret@{k}": metrics.regret(test, utilities=utilities, k=k) if finite else np.nan,
    }


def _mean_scores(train: Rankings) -> Any:
    """Return each item's mean training score as a utility; an unranked item scores the worst."""
    arrays = train._arrays.chunk()
    gains = -entry_costs(arrays, train._lower_is_better)
    weights = arrays.spread(effective_weights(arrays))
    totals = np.bincount(arrays.items, np.nan_to_num(gains) * weights, arrays.n_items)
    counts = np.bincount(arrays.items, weights, arrays.n_items)
    return np.divide(totals, counts, out=np.full(arrays.n_items, -np.inf), where=counts > 0)


def _class_folds(model: Any, args: argparse.Namespace) -> Iterator[tuple[float, Any]]:
    table, labels = read_samples(args)
    say(f"{args.folds} folds of new samples; each retrieves its class from the rest of its fold")
    X = table.to_numpy()
    for train, test in KFold(args.folds, shuffle=True, random_state=args.seed).split(X):
        ours = clone(model).fit(X[train], labels[train]).score(X[test], labels[test])
        same = np.where(np.eye(len(test)), np.nan, labels[test, None] == labels[test])
        cosine = metrics.mean_average_precision(
            Rankings.from_scores(same), utilities=cosine_similarity(X[test])
        )
        yield len(test), {"SiDRa": {"map": ours}, "cosine": {"map": cosine}}
