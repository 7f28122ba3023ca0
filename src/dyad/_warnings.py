"""Warnings, attributed to the caller's own line."""

import sys
import warnings
from types import FrameType


class IdentifiabilityWarning(UserWarning):
    """The data leave some utilities undetermined, or push them to infinity."""


class DegenerateMapWarning(UserWarning):
    """A map, or its start, has collapsed so far that it shows little."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first frame outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("dyad."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
