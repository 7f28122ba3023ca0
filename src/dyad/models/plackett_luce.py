"""The basic Plackett-Luce model."""

from typing import Any

import numpy as np
from scipy.special import softmax

from dyad._utils.typing import Floats
from dyad.models.linear.base import LinearRanker


class PlackettLuce(LinearRanker, wire_name="PlackettLuce"):
    """The Plackett-Luce model without features (eq. 7): one worth for each item.

    On pairs it is the Bradley-Terry model. All features are ignored. The parameters are those
    of `BilinPL`.

    Attributes
    ----------
    coef_ : (K,) array
        The log-worths, which sum to 0. Subtract one to make its item the reference.
    worth_ : (K,) array
        The worths, which sum to 1: each item's probability of coming first.
    alpha_, n_iter_, n_items_, item_names_
        As in `BilinPL`.
    """

    _uses = frozenset({"labels"})

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        solver: str = "lbfgs",
        ties: str = "efron",
        tol: float | None = None,
        max_iter: int = 1000,
        learning_rate: float | str = "auto",
        selective: bool = False,
        threshold: float = 0.55,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(
            alpha=alpha,
            solver=solver,
            ties=ties,
            tol=tol,
            max_iter=max_iter,
            learning_rate=learning_rate,
            selective=selective,
            threshold=threshold,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )

    def _publish(self, W: Floats, beta: Floats) -> None:
        self.coef_ = W[0]
        self.worth_ = softmax(self.coef_)

    def _weights(self) -> tuple[Floats, Floats]:
        return self.coef_[None], np.empty(0)
