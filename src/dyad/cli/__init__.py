"""The ``dyad`` command."""

import argparse
from collections.abc import Sequence

from dyad import __version__
from dyad.cli import demo

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = argparse.ArgumentParser(prog="dyad", description="Learn from rankings of dyads.")
    parser.add_argument("--version", action="version", version=f"dyadrank {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    demo.register(commands)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except KeyboardInterrupt:
        return 130
    except ValueError as error:
        parser.exit(1, f"dyad: error: {error}\n")
    return 0
