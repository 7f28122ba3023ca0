"""A linear model's utility, as attributes of a dyad times a person's tastes for them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import dense, require_memory
from dyad._utils.messages import show_some
from dyad._utils.typing import Floats, Ints
from dyad.inference.summary import Coefficients
from dyad.models.linear.attributes import Attributes
from dyad.models.linear.context_groups import ContextGroups
from dyad.models.linear.explicit import coefficients
from dyad.rankings.batch import Batch
from dyad.rankings.encoding import MISSING
from dyadcore.arrays import RankingArrays


@dataclass(frozen=True, eq=False)
class TasteDesign:
    """Which of a fitted linear model's coefficients are `free`, and the taste that each moves.

    A taste has the name and the column of a coefficient, such as "price". "age:price" moves it too,
    by the person's age. `columns` has each taste's coefficient, and `owners` each free one's taste.
    """

    linear: Any
    reference: Any
    free: Ints
    columns: Ints
    owners: Ints

    @classmethod
    def of(cls, linear: Any, reference: Any, free: pd.Index, batch: Batch) -> TasteDesign:
        """Take the names of the free coefficients, and the training data."""
        every = np.arange(len(linear._theta))
        whole = cls(linear, reference, every, every, every)
        names = whole.reported.names
        if not names.is_unique:
            twice = show_some(names[names.duplicated()])
            raise ValueError(f"two features are called {twice}; give each a name of its own")
        attributes, gaps = whole._attributes(given_contexts(batch)), whole.gaps(batch)
        mains = names.get_indexer(attributes.names[attributes.codes])
        # A formula may have "age:price" without "price", whose column is then none or empty.
        folded = batch.arrays.chunk().spread(attributes.multipliers) * gaps[:, mains]
        errors = np.abs(folded - gaps).sum(axis=0)
        mains = np.where((mains >= 0) & (errors <= 1e-4 * np.abs(gaps).sum(axis=0)), mains, every)
        kept = names.get_indexer(free)
        varies = gaps.any(axis=0) & (mains == every)
        columns = np.union1d(mains[kept], np.flatnonzero(varies))
        return cls(linear, reference, kept, columns, np.searchsorted(columns, mains[kept]))

    @cached_property
    def reported(self) -> Coefficients:
        """All of the linear model's coefficients."""
        linear = self.linear
        return coefficients(linear._schema, linear._scaling, self.reference, bool(linear.alpha_))

    @property
    def names(self) -> pd.Index:
        """Those of the tastes."""
        return self.reported.names[self.columns]

    @property
    def coefficient_names(self) -> pd.Index:
        """Those of the free coefficients."""
        return self.reported.names[self.free]

    @cached_property
    def to_weights(self) -> Floats:
        """The map from all coefficients to the linear model's standardised weights."""
        return np.linalg.inv(self.reported.matrix.toarray())

    def rows(self, batch: Batch) -> Floats:
        """Return each entry's attributes, open tails included."""
        size = 32.0 * batch.arrays.n_entries * len(self.columns)
        require_memory(size, "a row for each dyad", "use a sample, or a linear model")
        matrix = self.to_weights[:, self.columns]
        return np.vstack([rows @ matrix for _, _, rows in self.linear._explicit.rows(batch)])

    def gaps(self, batch: Batch) -> Floats:
        """Return `rows` less the first of each ranking, of which none may be empty."""
        rows, chunk = self.rows(batch), batch.arrays.chunk()
        gaps = rows - chunk.spread(rows[chunk.offsets[:-1]])
        return gaps * (np.abs(gaps) > 1e-12 * np.abs(rows).max(axis=0))

    def _attributes(self, contexts: Floats) -> Attributes:
        shares = sparse.eye_array(len(contexts), format="csr")
        groups = ContextGroups(self.linear._schema, np.empty(0), contexts, shares)
        return Attributes.of(self.reported, self.linear._scaling, groups)

    def multipliers(self, batch: Batch) -> Floats:
        """Return `multipliers_at` each ranking's context."""
        return self.multipliers_at(given_contexts(batch))

    def multipliers_at(self, contexts: Any) -> Floats:
        """Return how far each free coefficient moves its taste, for people with these contexts."""
        is_main = self.columns[self.owners] == self.free
        if is_main.all() or not contexts.shape[0]:
            return np.ones((contexts.shape[0], len(self.free)))
        return np.where(is_main, 1, self._attributes(dense(contexts)).multipliers[:, self.free])

    def tastes(self, multipliers: Floats, coef: Floats) -> Floats:
        """Return the (people, tastes) values that follow from the free coefficients."""
        matrix = np.zeros((len(coef), len(self.columns)))
        matrix[np.arange(len(coef)), self.owners] = coef
        return multipliers @ matrix

    def to_coef(self, multipliers: Floats, gradient: Floats) -> Floats:
        """Return each person's gradient in the free coefficients, from that in the tastes."""
        return multipliers * gradient[:, self.owners]

    def find(self, name: Any) -> Ints:
        """Return the tastes that a name stands for: one, a category's levels, or the items'."""
        names, schema = self.names, self.linear._schema
        found = np.asarray(names == name)
        if not found.any():
            found = np.array([n.startswith(f"{name}=") and ":" not in n for n in names])
            found &= names != f"{name}={MISSING}"
        if not found.any() and name in ("item", schema.labels().name):
            labels = list(map(str, schema.labels()))
            found = names.isin(labels if schema.uses_labels else [f"item={x}" for x in labels])
        if not found.any():
            hint = "; for constants beside item features, pass item_effects=True" * (name == "item")
            raise ValueError(
                f"random names {name!r}, but this model's tastes are {show_some(names, 12)}{hint}"
            )
        return np.flatnonzero(found)

    def price(self, name: Any, context: Floats) -> int:
        """Return the position of a taste in which the utility is linear; any one context serves."""
        attributes = self._attributes(context)
        name = attributes.names[attributes.price(name)]
        if name not in self.names:
            raise ValueError(f"{name!r} has no coefficient, since the data do not identify one")
        return int(self.names.get_indexer([name])[0])

    def is_sound(self) -> bool:
        """Return whether indices from a file suit the linear model."""
        arrays, size = (self.free, self.columns, self.owners), len(self.linear._theta)
        return self.free.shape == self.owners.shape and all(
            array.ndim == 1 and array.dtype.kind == "i" and np.isin(array, range(stop)).all()
            for array, stop in zip(arrays, (size, size, len(self.columns)), strict=True)
        )


def given_contexts(batch: Batch) -> Floats:
    """Return each ranking's context, before any formula."""
    given = batch.source or batch
    rows = given.arrays.context
    return dense(given.contexts if rows is None else given.contexts[rows])


def with_source(batch: Batch, rows: Ints) -> Batch:
    """Return some rankings of a batch, with the contexts that a formula read."""
    return replace(batch.take(rows), source=batch.source and batch.source.take(rows))


def as_choices(chunk: RankingArrays) -> tuple[RankingArrays, Ints, Ints, Floats]:
    """Write the stages of ``ties="best_worst"`` as rankings, for Breslow's rule.

    Return them, each one's ranking, and each entry's source and sign: the worst is best on −u.
    """
    tied = np.zeros(len(chunk.items), bool) if chunk.tied is None else chunk.tied > 0
    heads = np.append(np.flatnonzero(~tied), len(tied))
    owner, low, high = np.arange(len(chunk)), chunk.offsets[:-1], chunk.offsets[1:]
    is_best_next, found = np.ones(len(chunk), bool), []
    while len(owner):
        stop = heads[np.searchsorted(heads, low, side="right")]
        is_worst = ~tied[high - 1] & ~(is_best_next & (stop - low == 1))
        going = stop < high
        found.append(
            np.array([owner, low, high, np.where(is_worst, 1, stop - low), is_worst])[:, going]
        )
        owner, low, high = (
            a[going] for a in (owner, np.where(is_worst, low, stop), high - is_worst)
        )
        is_best_next = is_worst[going]
    stages = np.hstack(found)
    owner, low, high, n_chosen, is_worst = stages[:, np.argsort(stages[0], kind="stable")]
    offsets = np.append(0, np.cumsum(high - low))
    arrays = RankingArrays(offsets, np.zeros(offsets[-1], np.int32), 1)
    places, is_worst = arrays.positions(), arrays.spread(is_worst)
    entries = np.where(is_worst, arrays.spread(high - 1) - places, arrays.spread(low) + places)
    flags = (places > 0) & (places != arrays.spread(n_chosen))
    return replace(arrays, tied=flags.astype(np.uint8)), owner, entries, 1.0 - 2 * is_worst
