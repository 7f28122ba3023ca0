"""A mixture's predictions, which are averages over each person's tastes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas
from dyad._utils.memory import require_memory
from dyad._utils.typing import Floats, Ints
from dyad.models.mixture.base import CELLS, MixtureModel
from dyad.models.mixture.distribution import Mixture, first_places, mean_utilities
from dyad.models.mixture.panel import People
from dyad.rankings import Rankings
from dyad.rankings.arguments import row_ids
from dyad.rankings.batch import Batch, all_pairs
from dyad.rankings.offers import is_among_listed
from dyadcore.parallel import slices


class Offer(NamedTuple):
    """Items on offer to some people, each with their row among the known ones, or −1."""

    batch: Batch
    people: People
    known: Ints


class MixturePredictor(MixtureModel):
    """A known person has their posterior tastes, and a new one those of the population."""

    def _offer(self, X: Any, items: Any, among: str | None) -> Offer:
        check_is_fitted(self)
        X, inputs = list(X) if isinstance(X, Iterator) else as_pandas(X), self._schema.inputs
        has_dyad_features = inputs.n_dyad_features > 0
        if is_among_listed(among, has_dyad_features) or has_dyad_features:
            return self._offer_of(X, self._listed(X, items, among))
        given = X
        if isinstance(X, pd.DataFrame) and not inputs.n_contexts:
            given = X.iloc[:, :0]
        contexts, candidates = self._given_sides(given, items)
        self._schema.warn_of_new(candidates)
        return self._offer_of(X, self._schema.derived(all_pairs(contexts, candidates)))

    def _offer_of(self, X: Any, batch: Batch) -> Offer:
        n = len(batch.arrays)
        people = People(self._design.multipliers(batch), self._covariates(X, n))
        return Offer(batch, people, self._known(X, n))

    def _blocks_of(
        self, offer: Offer, rows: slice = slice(None)
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield runs of an offer's rows with (n, K, tastes) attributes, and 0 or −inf for each."""
        arrays, width = offer.batch.arrays, len(self._columns)
        start, stop, _ = rows.indices(len(arrays))
        step = 1 + CELLS // (self._n_components * (arrays.n_items + width))
        for first in range(start, stop, step):
            part = offer.batch.between(first, min(first + step, stop))
            cells, shape = part.arrays.chunk().cells(), (len(part.arrays), arrays.n_items)
            attributes, absent = np.zeros((*shape, width)), np.full(shape, -np.inf)
            attributes[cells], absent[cells] = self._design.rows(part), 0
            yield slice(first, first + shape[0]), attributes, absent

    def _components(
        self, offer: Offer, rows: slice = slice(None), *, of_means: bool = False
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield runs of (n, components, K) utilities with their shares, or only their means."""
        for run, attributes, absent in self._blocks_of(offer, rows):
            tastes, shares = self._tastes(self._theta, offer.people[run], offer.known[run])
            tastes = shares[:, None] @ tastes if of_means else tastes
            yield tastes @ attributes.swapaxes(1, 2) + absent[:, None], shares

    def _distributions(self, X: Any, items: Any, among: str | None) -> Iterator[Mixture]:
        for components, shares in self._components(self._offer(X, items, among)):
            means = mean_utilities(components, shares)
            yield Mixture(means, ties=self.ties, components=components, shares=shares)

    def _stacked(self, offer: Offer, blocks: Any) -> Floats:
        batch = offer.batch
        dtype = self._precision(batch.contexts, batch.table, batch.arrays.features)
        return np.vstack([np.empty((0, batch.arrays.n_items)), *blocks], dtype=dtype)

    def _means(self, offer: Offer, rows: slice = slice(None)) -> Floats:
        return self._stacked(
            offer, (u[:, 0] for u, _ in self._components(offer, rows, of_means=True))
        )

    def _rows(
        self, X: Any, items: Any, among: str | None
    ) -> tuple[tuple[int, int], Callable[[slice], Floats]]:
        offer = self._offer(X, items, among)
        shape = len(offer.people), offer.batch.arrays.n_items
        return shape, lambda rows: self._means(offer, rows)

    @property
    def _ranks_whole_rows(self) -> bool:
        return True

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        """Return the utilities of tastes, and of rows of attributes."""
        return contexts @ items.T

    def _read(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Rankings, Batch]:
        """Return a batch whose contexts are mean tastes, and whose dyad features are attributes."""
        given, data, batch = self._aligned(X, y, sample_weight)
        offer = self._offer_of(given, batch)
        runs = slices(len(offer.people), 1 + CELLS // (self._n_components * len(self._columns)))
        blocks = (self._tastes(self._theta, offer.people[run], offer.known[run]) for run in runs)
        means = [(shares[:, None] @ tastes)[:, 0] for tastes, shares in blocks]
        dtype = self._precision(batch.contexts, batch.table, batch.arrays.features)
        arrays = replace(
            batch.arrays.chunk(), context=None, features=self._design.rows(batch).astype(dtype)
        )
        contexts = np.vstack([np.empty((0, len(self._columns))), *means], dtype=dtype)
        return data, Batch(arrays, contexts, np.arange(arrays.n_items))

    def _entries(self, batch: Batch) -> Floats:
        assert batch.arrays.features is not None
        return np.einsum("ea,ea->e", batch.arrays.features, batch.arrays.spread(batch.contexts))

    def _log_loss(self, X: Any, y: Any, sample_weight: Any) -> float:
        """Return the mean NLL of rankings that are each predicted alone, known people as known."""
        given, _, batch = self._aligned(X, y, sample_weight)
        self._require_preferences(batch.arrays)
        losses, done = [], 0
        for utilities, shares in self._components(self._offer_of(given, batch)):
            chunk, done = batch.arrays.chunk((done, done + len(shares))), done + len(shares)
            rows, items = chunk.cells()
            by_draw = np.ascontiguousarray(utilities[rows, :, items].T)
            logs = [-self._likelihood.losses(chunk, u) for u in by_draw]
            losses.append(-logsumexp(np.transpose(logs), axis=1, b=shares))
        return float(
            np.average(np.concatenate(losses), weights=self._effective_weights(batch.arrays))
        )

    def predict_proba(
        self, X: Any = None, items: Any = None, *, among: str | None = None
    ) -> Floats:
        """Return each item's probability of coming first, averaged over each person's tastes.

        Parameters
        ----------
        X, items, among
            As in `BilinPL.predict_proba`. A known person has their posterior tastes, and a new
            one those of the population.

        Returns
        -------
        (n, K) array
            A row for each context.
        """
        offer = self._offer(X, items, among)
        size = 16.0 * len(offer.people) * offer.batch.arrays.n_items
        require_memory(size, "the probabilities", "pass fewer contexts at a time")
        return self._stacked(offer, (first_places(*block) for block in self._components(offer)))

    def distribution(self, X: Any = None, items: Any = None) -> Mixture:
        """Return each context's distribution over rankings, which is a mixture over tastes.

        Parameters
        ----------
        X, items
            As in `predict_proba`.

        Returns
        -------
        dyad.distribution.Distribution
            Its probabilities are averages over the tastes.
        """
        check_is_fitted(self)
        X, items = as_pandas(X), self._schema.read_items(items)
        offer = self._offer(X, items, None)
        shape = len(offer.people), self._n_components, offer.batch.arrays.n_items
        require_memory(16.0 * np.prod(shape, dtype=float), "all draws", "pass fewer contexts")
        blocks = [(np.empty((0, *shape[1:])), np.empty((0, shape[1]))), *self._components(offer)]
        components, shares = map(np.concatenate, zip(*blocks, strict=True))
        return Mixture(
            self._stacked(offer, [mean_utilities(components, shares)]),
            ties=self.ties,
            item_names=self._describe_items(X, items)[1],
            names=row_ids(X).names,
            components=components,
            shares=shares,
        )
