"""What a selector pays on an instance: its schedule, the features, and then its pick."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dyad._utils.typing import Floats

PENALTY = 10  # PAR10: a run that fails counts as ten times the cutoff
# Short runs that come first, each an item's column and its seconds.
Schedule: TypeAlias = Sequence[tuple[int, float]]


def par10(seconds: Floats, cutoff: float) -> Floats:
    """Return times in which one that reaches the cutoff, or is unknown, is ten cutoffs."""
    return np.where(seconds < cutoff, seconds, PENALTY * cutoff)


def charged(costs: Floats, after: Floats, cutoff: float | None, schedule: Schedule = ()) -> Any:
    """Return each instance's total, given all (n, K) costs and those that follow the schedule."""
    for item, seconds in reversed(schedule):
        after = np.where(costs[:, item] <= seconds, costs[:, item], seconds + after)
    return after if cutoff is None else par10(after, cutoff)
