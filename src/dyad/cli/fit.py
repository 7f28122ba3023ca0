"""``dyad fit``: train a model and save it."""

import argparse
import inspect
import time
from pathlib import Path
from typing import Any

from dyad import distributed
from dyad.cli.models import add_model_options, build_models, read_samples
from dyad.cli.output import check_output
from dyad.cli.reading import add_command, add_reading_options, options_of, read_rankings, say
from dyad.rankings.files import is_shard_folder, shard_paths


def register(commands: Any) -> None:
    """Add the command to the parser."""
    example = "DATA -o model.dyad --score accuracy --contexts datasets.csv --items algorithms.csv"
    parser = add_command(commands, "fit", "train a model and save it", example, _run)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", required=True, help="the model file to write"
    )
    add_model_options(parser)
    group = parser.add_argument_group("large data (DATA may be a folder from 'dyad convert')")
    group.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, or 'local'")
    group.add_argument(
        "--checkpoint", type=Path, metavar="FILE", help="keep the progress here, and resume from it"
    )
    add_reading_options(parser)


def _run(args: argparse.Namespace) -> None:
    check_output(args)
    (model,) = build_models(args)
    extra = {} if args.checkpoint is None else {"checkpoint": args.checkpoint}
    if extra and "checkpoint" not in inspect.signature(model.fit).parameters:
        raise ValueError(f"{type(model).__name__} writes no checkpoints")
    data: Any
    if args.label is not None:
        data = read_samples(args)
    elif is_shard_folder(args.data):
        options_of(args).only("a folder of shards")
        data = (shard_paths(args.data),)
        say(f"Found {len(data[0]):,} shards in {args.data}")
    else:
        data = (read_rankings(args.data, options_of(args)),)

    start = time.perf_counter()
    if args.scheduler is None:
        model.fit(*data, **extra)
    else:
        client = None if args.scheduler == "local" else args.scheduler
        model = distributed.fit(model, data[0], client, **extra)
    seconds = time.perf_counter() - start
    model.save(args.output)
    penalty = f" with alpha {model.alpha_:g}" if hasattr(model, "alpha_") else ""
    print(f"Fitted {type(model).__name__}{penalty} in {seconds:.2f} s; it is in {args.output}")
