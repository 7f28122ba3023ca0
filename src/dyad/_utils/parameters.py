"""Constraints on estimators' parameters: the one import of scikit-learn's private validation."""

from numbers import Integral, Real
from typing import Any

from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions

__all__ = ["Interval", "RealNotInt", "StrOptions"]

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
AUTO = StrOptions({"auto"})
N_JOBS = [Integral, None]
DEVICE = [str, None]
VERBOSE = ["verbose", AUTO]
THRESHOLD = [Interval(Real, 0, 1, closed="right")]
COMMON = {"random_state": ["random_state"], "n_jobs": N_JOBS, "verbose": VERBOSE}


def check_k(k: Any, n_items: int, name: str = "k") -> int:
    """Return k, if there are so many items."""
    if not isinstance(k, Integral) or not 1 <= int(k) <= n_items:
        raise ValueError(f"{name} must be a whole number from 1 to {n_items}, not {k!r}")
    return int(k)
