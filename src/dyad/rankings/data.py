"""Aliases."""

from dyad.rankings.container import Rankings as Data
from dyad.rankings.ids import locator

__all__ = ["Data", "locator"]
