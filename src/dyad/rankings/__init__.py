"""The `Rankings` container."""

from dyad.rankings.container import Rankings

__all__ = ["Rankings"]
