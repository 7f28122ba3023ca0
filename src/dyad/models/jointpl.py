"""The Plackett-Luce model on given joint features."""

from typing import Any

import numpy as np

from dyad._utils.typing import Floats
from dyad.models.linear.base import LinearRanker


class JointPL(LinearRanker, wire_name="JointPL"):
    """The joint-feature Plackett-Luce model (eq. 12): utility = wᵀΦ.

    Φ is the dyad features: those that the rankings carry, or an X of shape (n, K, d). Context
    and item features are ignored. This is the rank-ordered logit model of survey analysis, and
    linear listwise learning to rank. The parameters are those of `BilinPL`; `fit_intercept` has
    no effect, since a constant cancels within a ranking.

    Attributes
    ----------
    coef_ : (d,) array
        w, in the units of the features.
    alpha_, n_iter_, dyad_feature_names_
        As in `BilinPL`.
    """

    _uses = frozenset({"dyads"})

    def _publish(self, W: Floats, beta: Floats) -> None:
        self.coef_ = beta

    def _weights(self) -> tuple[Floats, Floats]:
        return np.empty((1, 0), self.coef_.dtype), self.coef_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.sparse = False
        tags.input_tags.three_d_array = True
        return tags
