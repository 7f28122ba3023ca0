"""The `Rankings` container."""

from dyad.rankings._container import Rankings

__all__ = ["Rankings"]
