"""The commands and their flags. Nothing here is slow to import, so that --help answers at once."""

from pathlib import Path
from typing import Any

from dyad.cli.flags import (
    add_command,
    add_error_options,
    add_model_flags,
    add_model_options,
    add_output_options,
    add_prediction_arguments,
    add_reading_options,
)
from dyad.io.table.options import PIECE_ROWS


def add_commands(commands: Any) -> None:
    """Add each command to a parser's subparsers."""
    reports = _add_rank, _add_summary, _add_leaderboard, _add_map
    for add in _add_fit, _add_evaluate, *reports, _add_convert, _add_demo:
        add(commands)


def _add_fit(commands: Any) -> None:
    example = "DATA -o model.dyad --score accuracy --contexts datasets.csv --items algorithms.csv"
    parser = add_command(commands, "fit", "train a model and save it", example, "fit")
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


def _add_evaluate(commands: Any) -> None:
    summary = "cross-validate models beside a baseline"
    example = "DATA --score accuracy --contexts datasets.csv --model BilinPL PLNet"
    parser = add_command(commands, "evaluate", summary, example, "evaluate")
    parser.add_argument(
        "--hold-out",
        type=lambda text: text.replace("-", "_"),
        choices=["contexts", "items", "both", "dyads", "interactions", "time", "cold_items"],
        help="what is new in a test fold; the last three are for a log (default: contexts, and for "
        "a log interactions)",
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--folds", type=int, metavar="N", help="(default: 5)")
    group.add_argument(
        "--test-size", type=float, metavar="SHARE", help="one split that holds out so much"
    )
    parser.add_argument(
        "--top",
        type=int,
        metavar="K",
        help="regret of the best K (default: 1); for a log, their NDCG and recall (default: 10)",
    )
    add_output_options(parser)
    add_model_options(parser, several=True)
    group = parser.add_argument_group("algorithm selection (each of these implies --protocol)")
    group.add_argument(
        "scenarios", type=Path, nargs="*", default=[], metavar="SCENARIO", help="further scenarios"
    )
    group.add_argument(
        "--protocol",
        action="store_true",
        help="normalised PAR10 on an ASlib scenario's folds, with its feature costs",
    )
    group.add_argument("--peers", action="store_true", help="add three selectors made of forests")
    group.add_argument(
        "--steps", nargs="+", metavar="STEP", help="feature steps, or 'default' (default: all)"
    )
    group.add_argument("--presolve", action="store_true", help="add a row with a schedule")
    group.add_argument(
        "--credit-presolved",
        action="store_true",
        help="an instance that a feature step solves costs only its features",
    )
    add_reading_options(parser)


def _add_rank(commands: Any) -> None:
    summary = "rank items for contexts, either of which may be new"
    example = "MODEL [DATA] --contexts new-problems.csv --top 3 -o best.csv"
    parser = add_command(commands, "rank", summary, example, "rank")
    add_prediction_arguments(parser)
    parser.add_argument(
        "--top",
        type=int,
        metavar="K",
        help="the best K only (default: all; for a log or SiDRa, 10)",
    )
    parser.add_argument(
        "--among",
        choices=["all", "listed"],
        help="rank all of DATA's items, or those that it offers each context, as is the default "
        "for matches, items shown, availability and dyad features; for a log, 'all' keeps "
        "the items that a user has seen",
    )
    add_output_options(parser)
    add_reading_options(parser)


def _add_summary(commands: Any) -> None:
    summary = "report a model: for a linear one or a mixture, estimates with errors, or shares"
    parser = add_command(commands, "summary", summary, "MODEL [DATA] --robust", "summary")
    parser.add_argument("model_file", type=Path, metavar="MODEL", help="a file from 'dyad fit'")
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        metavar="DATA",
        help="the training data, for shares, for a large model, or if they have moved",
    )
    add_output_options(parser)
    parser.add_argument(
        "--statistics",
        action="store_true",
        help="make the JSON an object, with the fit's statistics beside the rows",
    )
    group = parser.add_argument_group("in place of the coefficients")
    group.add_argument(
        "--willingness-to-pay", metavar="PRICE", help="what each is worth, in units of this one"
    )
    group.add_argument("--by", metavar="COLUMN", help="that worth in each category of contexts")
    group.add_argument("--covariance", action="store_true", help="their covariance matrix")
    group = parser.add_argument_group("for MixedPL and LatentClassPL")
    group.add_argument(
        "--people",
        action="store_true",
        help="report each person's tastes and class: the training people's, or those of DATA",
    )
    group.add_argument(
        "--plot", type=Path, metavar="FILE", help="a .png, .svg or .pdf picture of the tastes"
    )
    group = add_error_options(parser)
    group.add_argument("--reference", metavar="ITEM", help="the label to compare the others with")
    group.add_argument(
        "--against", type=Path, metavar="MODEL", help="a smaller model, for a likelihood-ratio test"
    )
    group = parser.add_argument_group("shares, for the contexts of DATA or --contexts")
    group.add_argument("--shares", action="store_true", help="report shares of first choices")
    group.add_argument(
        "--among",
        choices=["all", "listed"],
        help="let all items compete in each context, or those that its ranking lists",
    )
    group.add_argument(
        "--what-if",
        type=Path,
        metavar="FILE",
        help="also their change under these items; with dyad features, a changed copy of DATA",
    )
    add_reading_options(parser)


def _add_leaderboard(commands: Any) -> None:
    summary = "rate the items from votes or a model, with intervals and ranges of ranks"
    example = "FILE [DATA] --controls model_a 'length_{}' --by category -o board.html"
    parser = add_command(commands, "leaderboard", summary, example, "leaderboard")
    parser.add_argument(
        "model_file", type=Path, metavar="FILE", help="votes or rankings, or a file from 'dyad fit'"
    )
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        metavar="DATA",
        help="after a model: its training data, if they have moved",
    )
    add_output_options(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="a .png, .svg or .pdf picture")
    group = parser.add_argument_group("the board")
    group.add_argument("--scale", choices=["elo", "logit"], default="elo", help="(default: elo)")
    group.add_argument(
        "--controls",
        dest="dyad_features",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="dyad features to hold level: a side's column for its position, or as in 'length_{}'",
    )
    group.add_argument("--by", metavar="COLUMN", help="a board for each of its categories")
    group.add_argument("--top", type=int, metavar="K", help="show the best K only (default: all)")
    group.add_argument(
        "--next", type=int, metavar="K", help="the K pairs whose next vote would narrow it most"
    )
    add_error_options(parser).add_argument(
        "--bootstrap", type=int, metavar="N", help="take the intervals from N resamples"
    )
    add_model_flags(parser, ["BilinPL", "LinPL", "JointPL", "PlackettLuce"], 1)
    parser.set_defaults(label=None)
    add_reading_options(parser)


def _add_map(commands: Any) -> None:
    summary = "draw a map on which each context lies near the items that it prefers"
    example = "MODEL [DATA] --contexts problems.csv -o map.png"
    parser = add_command(commands, "map", summary, example, "maps")
    add_prediction_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", required=True, help="a .png, .svg or .pdf file"
    )
    parser.add_argument(
        "--focus", metavar="ID", help="a context to mark, with circles through its three best items"
    )
    for side, count, which in (
        ("context", 15, "spread over the map"),
        ("item", 30, "the best first"),
    ):
        parser.add_argument(
            f"--{side}-color",
            metavar="COLUMN",
            help=f"colour the {side}s by a column of their table",
        )
        parser.add_argument(
            f"--{side}-labels",
            type=int,
            default=count,
            metavar="N",
            help=f"name up to N {side}s, {which} (default: %(default)s)",
        )
    parser.add_argument(
        "--dissimilarity",
        choices=["log", "inverse", "rank"],
        default="log",
        help="how a utility becomes a distance (default: %(default)s)",
    )
    add_reading_options(parser)


def _add_convert(commands: Any) -> None:
    summary = "turn a CSV, JSON Lines or Parquet table into shards, a piece at a time"
    parser = add_command(commands, "convert", summary, "DATA -o shards --score clicks", "convert")
    parser.add_argument("data", type=Path, help="a table whose rankings' rows stand together")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", required=True, help="the folder to make"
    )
    parser.add_argument(
        "--shard-rows",
        type=int,
        default=PIECE_ROWS,
        metavar="N",
        help="rows of the table in a shard (default: %(default)s)",
    )
    add_reading_options(parser)


def _add_demo(commands: Any) -> None:
    summary = "train a bilinear Plackett-Luce model on the bundled data and show its results"
    parser = commands.add_parser("demo", help=summary, description=summary.capitalize() + ".")
    parser.add_argument(
        "--problem", default="tsp080", help="the problem to recommend for (default: %(default)s)"
    )
    parser.add_argument(
        "--map",
        type=Path,
        default=Path("dyad-demo-map.png"),
        metavar="FILE",
        help="where to write the map: a PNG, SVG or PDF file (default: %(default)s)",
    )
    parser.set_defaults(module="demo")
