"""Likelihoods, which turn utilities into a loss: a class for each value of ``ties=``."""

from dyad._utils.parameters import StrOptions
from dyad.likelihood.base import Likelihood
from dyad.likelihood.plackett_luce import Breslow, Efron

_BY_NAME: dict[str, type[Likelihood]] = {kind.name: kind for kind in (Efron, Breslow)}
TIES = [StrOptions(set(_BY_NAME))]


def likelihood_for(ties: str) -> Likelihood:
    """Return the likelihood that a value of ``ties=`` names."""
    if not isinstance(ties, str) or ties not in _BY_NAME:
        raise ValueError(f"ties must be {' or '.join(map(repr, _BY_NAME))}, not {ties!r}")
    return _BY_NAME[ties]()
