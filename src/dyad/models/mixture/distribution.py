"""A mixture of Plackett-Luce distributions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.utils import check_random_state

from dyad._utils.typing import Flags, Floats, Ints
from dyad.distribution import Distribution
from dyadcore.parallel import slices

_CELLS = 1 << 21


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Distribution):
    """Each context has (components, K) utilities with their `shares`; `utilities` are the means."""

    _: KW_ONLY
    components: Floats
    shares: Floats

    def _component(self, utilities: Floats) -> Distribution:
        return Distribution(utilities, ties=self.ties, item_names=self.item_names, names=self.names)

    def _mean(self, function: Callable[[Distribution], Floats]) -> Any:
        total, (n, count, n_items) = 0.0, self.components.shape
        for run in slices(count, 1 + _CELLS // max(1, n * n_items**2)):
            utilities, shares = self.components[:, run], self.shares[:, run]
            values = function(Distribution(utilities.reshape(-1, n_items), ties=self.ties))
            values = values.reshape(*shares.shape, *values.shape[1:])
            total = total + np.einsum("nc,nc...->n...", shares, values)
        return total

    def _first_place(self) -> Floats:
        return first_places(self.components, self.shares)

    def log_prob(self, orderings: Any, *, ties: str | None = None) -> Any:
        """Return each ranking's log-probability, taken by itself."""
        logs = [
            self._component(u).log_prob(orderings, ties=ties)
            for u in self.components.swapaxes(0, 1)
        ]
        shares = self.shares[self._rows_of(orderings)]
        values = logsumexp(np.moveaxis(np.array(logs), 0, -1), b=shares, axis=-1)
        return float(values[0]) if np.isscalar(logs[0]) else values

    def sample(self, size: int | None = None, *, random_state: Any = None) -> Ints:
        """Draw a component, and then an ordering."""
        rng, (n, _, n_items) = check_random_state(random_state), self.components.shape
        shape = self._component(np.zeros((n, 1))).sample(size, random_state=0).shape[:-1]
        totals, chances = self.shares.cumsum(axis=1)[:, :-1], rng.random_sample(shape)
        drawn = [np.searchsorted(totals[i], chances[..., i]) for i in range(n)]
        utilities = self.components[np.arange(n), np.moveaxis(np.array(drawn, int), 0, -1)]
        flat = Distribution(utilities.reshape(-1, n_items)).sample(random_state=rng)
        return flat.reshape(*shape, n_items)

    def pairwise_probabilities(self) -> Floats:
        """Return P[context, i, j] that i comes before j."""
        return self._mean(Distribution.pairwise_probabilities)

    def partial_order(self, threshold: float = 0.75) -> Flags:
        """Return the preferences that are more probable than `threshold`; they may form a cycle."""
        self._component(self.utilities[:0]).partial_order(threshold)  # checks it
        return self.pairwise_probabilities() > threshold

    def rank_marginals(
        self, *, n_positions: int | None = None, n_jobs: int | None = None
    ) -> Floats:
        """Return M[context, item, position]."""
        return self._mean(lambda one: one.rank_marginals(n_positions=n_positions, n_jobs=n_jobs))

    def top_k_probabilities(self, k: int, *, n_jobs: int | None = None) -> Floats:
        """Return each item's probability of being among the first k."""
        return self._mean(lambda one: one.top_k_probabilities(k, n_jobs=n_jobs))


def first_places(components: Floats, shares: Floats) -> Floats:
    """Return the (n, K) probabilities of coming first; a context without an item on offer has 0."""
    worths = np.exp(components - components.max(axis=2, keepdims=True, initial=-1e300))
    return ((shares / worths.sum(axis=2).clip(min=1))[:, None] @ worths)[:, 0]


def mean_utilities(components: Floats, shares: Floats) -> Floats:
    """Return the (n, K) means; an item that is not on offer has −inf."""
    is_offered = components[:, :1] > -np.inf
    means = shares[:, None] @ np.where(is_offered, components, 0)
    return np.where(is_offered, means, -np.inf)[:, 0]
