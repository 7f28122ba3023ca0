"""The likelihood-ratio test of nested linear models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from dyad._utils.messages import Message, Option


@dataclass(frozen=True)
class LikelihoodRatio:
    """What `likelihood_ratio_test` returns.

    Parameters
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    df : int
        The degrees of freedom: how many more free weights the full model has.
    p_value : float
        The chance of so large a statistic under the restricted model, by the χ² distribution.

    Examples
    --------
    >>> from dyad import PlackettLuce, Rankings
    >>> from dyad.inference import likelihood_ratio_test
    >>> votes = Rankings.from_orderings([["ash", "birch"], ["birch", "ash"]], weights=[15, 5])
    >>> likelihood_ratio_test(None, PlackettLuce(alpha=0).fit(votes))
    LikelihoodRatio(statistic=5.23..., df=1, p_value=0.022...)
    """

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

    Returns
    -------
    LikelihoodRatio
        The statistic, its degrees of freedom and its p-value.

    References
    ----------
    Wilks (1938). The large-sample distribution of the likelihood ratio for testing composite
    hypotheses. Annals of Mathematical Statistics 9.

    Examples
    --------
    >>> from dyad import BilinPL, PlackettLuce, Rankings
    >>> from dyad.inference import likelihood_ratio_test
    >>> votes = Rankings.from_orderings([[0, 1], [1, 0]] * 2, weights=[15, 5, 5, 15])
    >>> by_group = Rankings.from_orderings(
    ...     votes.to_orderings(), weights=votes.weights, contexts=[[0], [0], [1], [1]]
    ... )
    >>> alike, different = PlackettLuce(alpha=0).fit(votes), BilinPL(alpha=0).fit(by_group)
    >>> test = likelihood_ratio_test(alike, different)
    >>> test.df, round(test.p_value, 4)
    (1, 0.0012)
    """
    models = [full] if restricted is None else [full, restricted]
    if not all(hasattr(model, "_linear_fit") for model in models):
        raise TypeError("the test compares BilinPL, LinPL, JointPL and PlackettLuce models")
    if not isinstance(rankings, tuple | list):
        rankings = rankings, rankings
    large = full._linear_fit(rankings[-1])
    small = None if restricted is None else restricted._linear_fit(rankings[0])
    chance_nll = large.information.chance_nll
    if any(model.alpha_ for model in models):
        raise ValueError(
            Message(
                "under a penalty the statistic is not χ²; fit both models with ", Option("alpha", 0)
            )
        )
    if not large.information.whole_weights:
        raise ValueError("the test needs weights that count observations, and so are whole")
    nll, df = chance_nll, len(large.likelihood.freed().params)
    if small is not None:
        same_data = np.isclose(small.information.chance_nll, chance_nll, rtol=1e-9)
        if not same_data or restricted.ties != full.ties:
            raise ValueError(
                "the models were fitted on different rankings, or with different ties="
            )
        nll, df = small.information.nll, small.degrees_of_freedom
    statistic, df = 2 * (nll - large.information.nll), round(large.degrees_of_freedom - df)
    if df < 1 or statistic < -1e-6 * chance_nll:
        raise ValueError(
            f"the second model has {df:+d} weights and {statistic / 2:+.3f} log-likelihood, so the "
            "first is no special case of it; compare them by aic() instead"
        )
    return LikelihoodRatio(max(statistic, 0.0), df, float(chdtrc(df, max(statistic, 0.0))))
