"""``dyad rank`` for a model of a log: each user's best items, less those seen."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad import Rankings
from dyad._utils.messages import show_some, silenced, warn
from dyad.cli.interactions import TOP
from dyad.cli.reading import options_of, read_for, say, table_for
from dyad.cli.training_files import training_files
from dyad.io.table.options import HELP, Options
from dyad.rankings.ids import match_ids
from dyad.rankings.interactions import are_interactions
from dyad.rankings.seen import item_ids, seen_items, user_ids
from dyad.rankings.subsets import keep_items


def recommend(model: Any, args: argparse.Namespace) -> tuple[pd.Index, pd.Index, Any, Any]:
    """Return the users, the items, and the indices and utilities of each user's best."""
    if args.among == "listed":
        raise ValueError("a log offers every item to every user, so --among listed does not apply")
    options = options_of(args)
    written = options.of_file()
    items = table_for(model, "items", options.items, options if args.data is None else written)
    names = model._schema.labels() if items is None else items.index
    X, logs = _users_and_logs(model, args, options)
    users = pd.Index([1]) if X is None else user_ids(X) if isinstance(X, Rankings) else X.index
    excluded: Any = None
    if args.among is None:
        with silenced(UserWarning, match="none of the users"):  # they may all be new
            excluded = sum(seen_items(log, users, names) for log in logs)
        say("The items that a user has in the log are left out; --among all keeps them")
    k, candidates = min(args.top or TOP, len(names)), names if items is None else items
    best, values = np.empty((len(users), k), np.int64), np.empty((len(users), k))
    for rows, ranker, part in _rankers(model, X):
        banned = None if excluded is None else excluded[rows]
        best[rows], values[rows] = ranker.top_k(part, k, candidates, exclude=banned)
    return users, names, best, values


def known_contexts(model: Any) -> pd.DataFrame | None:
    """Return the contexts that a model knows by their ids, as a frame without columns."""
    names = getattr(model, "_context_ids", None)
    if names is None or not getattr(model, "_by_id", True):
        return None
    return pd.DataFrame(index=names.rename(names.name or "context"))


def _users_and_logs(model: Any, args: argparse.Namespace, options: Options) -> tuple[Any, Any]:
    """Return the users of DATA, of --contexts or of the training log, and what they have seen."""
    trained_on, logs = training_files(model, args.model_file).get("data"), []
    if args.data is not None:
        X, seen = _read_log(model, args, args.data, items=None)  # --items names the candidates
        X, logs = X[seen._arrays.lengths > 0], [seen]
        trained_on = None if trained_on and args.data.samefile(trained_on) else trained_on
    else:
        X = table_for(model, "contexts", options.contexts, options)
    if trained_on is not None and (X is None or args.among is None):
        no_flags = {name: getattr(Options(), name) for name in HELP}  # they describe other files
        everybody, seen = _read_log(model, args, trained_on, **no_flags)
        X, logs = everybody if X is None else X, [*logs, seen]
    if not logs and args.among is None:
        raise ValueError(
            "to leave out what the users have seen, name their log after the model; or pass "
            "--among all to rank every item"
        )
    return known_contexts(model) if X is None else X, logs


def _read_log(
    model: Any, args: argparse.Namespace, path: Path, **flags: Any
) -> tuple[Rankings, Rankings]:
    """Return a log's positives, and all its rows."""
    reading = read_for(model, argparse.Namespace(**vars(args) | flags), path, ranked=False)
    if not are_interactions(reading.rankings._arrays):
        raise ValueError(f"the model learnt from a log, but {path} is none; see --user and --item")
    return reading.rankings, reading.rankings if reading.all_rows is None else reading.all_rows()


def _rankers(model: Any, X: Any) -> list[tuple[Any, Any, Any]]:
    """Return groups of rows, each with its model and its users. New users are folded in."""
    known = getattr(model, "_context_ids", None)
    if known is None or not isinstance(X, Rankings):
        return [(slice(None), model, X)]
    is_new, in_model = (
        match_ids(known, user_ids(X)) < 0,
        match_ids(model._schema.labels(), item_ids(X)) >= 0,
    )
    if is_new.any() and not in_model.all():
        unknown = show_some(item_ids(X)[~in_model])
        warn(f"the model lacks the items {unknown}, which say nothing of a new user", UserWarning)
        X = keep_items(X, np.flatnonzero(in_model)) if in_model.any() else X
    is_new &= (X._arrays.lengths > 0) & in_model.any()
    if not is_new.any():
        return [(slice(None), model, X)]
    say(f"{is_new.sum():,} new users get factors from their positives in the log")
    old, new = np.flatnonzero(~is_new), np.flatnonzero(is_new)
    return [(new, model.fold_in(X[new]), X[new])] + ([(old, model, X[old])] if len(old) else [])
