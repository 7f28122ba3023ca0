"""``dyad evaluate`` on a log of interactions."""

import argparse
from collections.abc import Iterator
from typing import Any

from sklearn.base import clone

from dyad import Rankings, metrics
from dyad._utils.messages import UnusedDataWarning, silenced
from dyad.baselines import Popularity
from dyad.cli.reading import say
from dyad.model_selection import k_fold, train_test_split
from dyad.rankings.algebra import total_weight

HELD_OUT = {
    "interactions": "interactions drawn at random",
    "time": "interactions, the latest",
    "cold_items": "cold items",
    "contexts": "new users",
}
TOP, _LATEST = 10, 0.2


def settle_evaluation(args: argparse.Namespace) -> None:
    """Fill in the flags of ``dyad evaluate`` for a log."""
    args.hold_out, args.top = args.hold_out or "interactions", args.top or TOP
    if args.hold_out not in HELD_OUT:
        raise ValueError(f"for a log of interactions, --hold-out is one of {', '.join(HELD_OUT)}")
    if args.hold_out == "time" and args.test_size is None:
        if args.folds is not None:
            raise ValueError("--hold-out time makes one split; pass --test-size, not --folds")
        args.test_size = _LATEST


def splits_of(rankings: Rankings, args: argparse.Namespace) -> Any:
    """Return the folds, or the one split of --test-size."""
    options = {"hold_out": args.hold_out, "random_state": args.seed}
    if args.test_size is None:
        return k_fold(rankings, n_splits=args.folds, **options)
    return [train_test_split(rankings, test_size=args.test_size, **options)]


def log_folds(
    models: list[Any], rankings: Rankings, args: argparse.Namespace, held_out: str
) -> Iterator[tuple[float, Any]]:
    """Yield each fold's number of test users, and each model's NDCG and recall."""
    is_cold, k = args.hold_out == "cold_items", args.top
    if is_cold and rankings._items is None:
        raise ValueError("cold items are known only by their features; pass those in --items")
    if is_cold:
        say(f"{held_out}; each user ranks those alone, so popularity is mere chance")
    elif args.hold_out == "contexts":
        say(f"{held_out}, of whom a model knows only their features, if any")
    else:
        say(f"{held_out}; each user ranks all items but their positives in training")
    named = {type(model).__name__: model for model in models if not isinstance(model, Popularity)}
    for train, test in splits_of(rankings, args):
        seen, figures = None if args.hold_out == "contexts" else train, {}
        for name, model in (named | {"popularity": Popularity()}).items():
            with silenced(UnusedDataWarning, match=r"Popularity|\d"):
                fitted = clone(model).fit(train)
            scores = metrics.top_k_scores(fitted, test, k=k, exclude=seen)
            figures[name] = scores[[f"ndcg@{k}", f"recall@{k}"]]
        yield total_weight(test._arrays), figures
