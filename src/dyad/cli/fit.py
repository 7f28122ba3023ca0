"""``dyad fit``: train a model and save it."""

import argparse
import inspect
import time
from functools import partial
from typing import Any

from sklearn.base import clone

from dyad import LatentClassPL, Rankings, distributed
from dyad.cli.item_effects import effects_help, left_open, say_effects
from dyad.cli.models import (
    build_models,
    check_costs,
    check_models,
    describe_penalty,
    for_training,
    read_samples,
)
from dyad.cli.output import check_output
from dyad.cli.reading import options_of, read_rankings, say
from dyad.cli.ties import pick_ties
from dyad.cli.training_files import with_files
from dyad.models.mixture.base import MixtureModel
from dyad.rankings.files import is_shard_folder, shard_paths
from dyad.solvers.checkpoint import OtherFitError


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    check_output(args)
    check_models(args)
    check_costs(args)
    if len(args.model or ()) > 1:
        raise ValueError(
            "a model has either random tastes (--random, --correlated, --n-draws) or classes "
            "(--classes, --membership); 'dyad evaluate' compares the two"
        )
    data: Any
    if args.label is not None:
        (model,), data = build_models(args), read_samples(args)
    elif is_shard_folder(args.data):
        options_of(args).only("a folder of shards")
        if args.cost_sensitive:
            raise ValueError("--cost-sensitive does not apply to a folder of shards")
        if args.model and issubclass(args.model[0], MixtureModel):
            raise ValueError(f"{args.model[0].__name__} works in memory, and takes no shards")
        data = (shard_paths(args.data),)
        say(f"Found {len(data[0]):,} shards in {args.data}")
        (model,) = build_models(args, _at_hand(data[0]))
        pick_ties([model], (Rankings.load(path, mmap=True) for path in data[0]), args)
    else:
        options = options_of(args)
        rankings = for_training(read_rankings(args.data, options), args)
        data = (with_files(rankings, args.data, options, args.output),)
        (model,) = build_models(args, data[0])
        pick_ties([model], data, args)
    extra = {} if args.checkpoint is None else {"checkpoint": args.checkpoint}
    if extra and "checkpoint" not in inspect.signature(model.fit).parameters:
        raise ValueError(f"{type(model).__name__} writes no checkpoints")

    start = time.perf_counter()
    fit = partial(_fit, data, args.scheduler, extra)
    if left_open(args) and effects_help(model, _at_hand(data[0])):
        try:
            model = fit(clone(model).set_params(item_effects=True))
            say_effects()
        except OtherFitError:  # a fit that began without them is finished without them
            fit(model)
    else:
        fit(model)
    seconds = time.perf_counter() - start
    model.save(args.output)
    penalty = f" with alpha {describe_penalty(model)}" if hasattr(model, "alpha_") else ""
    if isinstance(model, LatentClassPL):
        penalty = f" with {model.n_classes_} class{'es' * (model.n_classes_ > 1)}"
    print(f"Fitted {type(model).__name__}{penalty} in {seconds:.2f} s; it is in {args.output}")


def _at_hand(data: Any) -> Rankings:
    """Return the rankings, or the first of their shards."""
    return data if isinstance(data, Rankings) else Rankings.load(data[0], mmap=True)


def _fit(data: tuple[Any, ...], scheduler: str | None, extra: dict[str, Any], model: Any) -> Any:
    if scheduler is None:
        return model.fit(*data, **extra)
    return distributed.fit(model, data[0], None if scheduler == "local" else scheduler, **extra)
