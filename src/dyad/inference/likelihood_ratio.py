"""Comparing nested linear models. A model's own errors and shares are its methods."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc


@dataclass(frozen=True)
class LikelihoodRatio:
    """Twice the gain in log-likelihood, its degrees of freedom, and its χ² p-value."""

    statistic: float
    df: int
    p_value: float


def likelihood_ratio_test(restricted: Any, full: Any, *, rankings: Any = None) -> LikelihoodRatio:
    """Test whether a linear model explains the rankings better than a special case of it.

    Both must have been fitted with ``alpha=0`` on the same rankings, whose weights count as
    frequencies. That one is a special case of the other is for you to ensure.

    Parameters
    ----------
    restricted, full : fitted linear models
        `restricted` may be None, for the model in which all rankings are equally likely.
    rankings : pair of Rankings, optional
        Each model's training data, where `summary` would need them.
    """
    models = [full] if restricted is None else [full, restricted]
    if not all(hasattr(model, "_evidence") for model in models):
        raise TypeError("the test compares BilinPL, LinPL, JointPL and PlackettLuce models")
    if not isinstance(rankings, tuple | list):
        rankings = rankings, rankings
    large, *small = (m._evidence(data)[0] for m, data in zip(models, rankings[::-1], strict=False))
    if any(model.alpha_ for model in models):
        raise ValueError("under a penalty the statistic is not χ²; fit both models with alpha=0")
    if not large.whole_weights:
        raise ValueError("the test needs weights that count observations, and so are whole")
    if small and not (
        np.isclose(small[0].chance_nll, large.chance_nll, rtol=1e-9)
        and restricted.ties == full.ties
    ):
        raise ValueError("the models were fitted on different rankings, or with different ties=")
    nll, df = (small[0].nll, small[0].degrees_of_freedom(0)) if small else (large.chance_nll, 0)
    statistic, df = 2 * (nll - large.nll), round(large.degrees_of_freedom(0) - df)
    if df < 1 or statistic < -1e-6 * large.chance_nll:
        raise ValueError(
            f"the second model has {df:+d} weights and {statistic / 2:+.3f} log-likelihood, so the "
            "first is no special case of it; compare them by aic() instead"
        )
    return LikelihoodRatio(max(statistic, 0.0), df, float(chdtrc(df, max(statistic, 0.0))))
