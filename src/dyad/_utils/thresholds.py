"""The option `threshold`, which the command line reads before anything slow is imported."""

import math
from typing import Any

from dyad._utils.messages import Message, Option, show


def read_threshold(threshold: Any) -> float | None:
    """Return the least rating of a positive."""
    try:
        value = None if threshold is None else float(threshold)
    except (TypeError, ValueError):
        value = math.nan
    if value is not None and not math.isfinite(value):
        raise ValueError(Message(Option("threshold"), f" must be a number, not {show(threshold)}"))
    return value
