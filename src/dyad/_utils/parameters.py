"""Constraints on estimators' parameters: the one import of scikit-learn's private validation."""

from numbers import Integral, Real

from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions

__all__ = ["Interval", "RealNotInt", "StrOptions"]

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
AUTO = StrOptions({"auto"})
N_JOBS = [Integral, None]
VERBOSE = ["verbose", AUTO]
THRESHOLD = [Interval(Real, 0, 1, closed="right")]
