"""Rankings grouped by the people who gave them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.messages import show
from dyad._utils.typing import Floats, Ints
from dyad.likelihood.base import Likelihood
from dyad.models.mixture.design import TasteDesign, with_source
from dyad.rankings.batch import Batch
from dyadcore.arrays import RankingArrays, offsets_from


@dataclass(frozen=True, eq=False)
class People:
    """What sets some people's tastes before any of their rankings is seen.

    `multipliers` are as in `TasteDesign`, and `covariates` are for the membership of classes.
    """

    multipliers: Floats
    covariates: Floats

    def __len__(self) -> int:
        return len(self.multipliers)

    def __getitem__(self, rows: Any) -> People:
        return People(self.multipliers[rows], self.covariates[rows])


@dataclass(frozen=True, eq=False)
class Panel:
    """The rankings that inform, person by person; `starts` has each person's first.

    A person weighs as much as their rankings do on average. In `arrays`, a ranking's weight is its
    ratio to that. `gaps` has the entries' attributes.
    """

    arrays: RankingArrays
    starts: Ints
    gaps: Floats
    names: pd.Index
    people: People
    weights: Floats

    @classmethod
    def of(cls, batch: Batch, weights: Floats, design: TasteDesign, covariates: Floats) -> Panel:
        """Take a batch, and each ranking's effective weight and covariates."""
        ids, rows = ids_of(batch), np.flatnonzero(weights)
        codes, names = ids[rows].factorize(use_na_sentinel=False)
        rows, counts = rows[np.argsort(codes, kind="stable")], np.bincount(codes)
        batch, starts = with_source(batch, rows), offsets_from(counts)
        features = People(design.multipliers(batch), covariates[rows])
        for table in features.multipliers, features.covariates:
            differs = (table != np.repeat(table[starts[:-1]], counts, axis=0)).any(axis=1)
            if differs.any():
                raise ValueError(
                    f"the rankings of {show(ids[rows[np.argmax(differs)]])} have different context "
                    "features, but a context is one person here; make what changes a dyad feature"
                )
        weights = weights[rows]
        means = np.add.reduceat(weights, starts[:-1]) / counts
        ratios = (weights / np.repeat(means, counts)).round(12)
        arrays = replace(batch.arrays.chunk(), weights=ratios, features=None, context=None)
        names = names.set_names(ids.names)
        return cls(arrays, starts, design.gaps(batch), names, features[starts[:-1]], means)

    def __len__(self) -> int:
        return len(self.names)

    def log_likelihoods(self, likelihood: Likelihood, utilities: Floats) -> Floats:
        """Return each person's, given a utility for each entry."""
        assert self.arrays.weights is not None
        losses = likelihood.losses(self.arrays, utilities) * self.arrays.weights
        return -np.add.reduceat(losses, self.starts[:-1])

    @property
    def spreads(self) -> Floats:
        """How much each attribute differs within a ranking."""
        spreads = np.sqrt(np.mean(self.gaps**2, axis=0))
        return np.where(spreads > 0, spreads, 1)


def sums_by_person(factors: Floats, rows: Floats, firsts: Ints) -> Floats:
    """Return Σ factor · row over each person's entries; `firsts` has their offsets."""
    shape = len(firsts) - 1, len(factors)
    return sparse.csr_array((factors, np.arange(len(factors)), firsts), shape) @ rows


def ids_of(batch: Batch) -> pd.Index:
    """Return each ranking's person: the id of its context, or else its own name or position."""
    return pd.RangeIndex(len(batch.arrays)) if batch.ids is None else batch.ids.to_index()
