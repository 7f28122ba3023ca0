"""The contexts at which a model is read: their mean, given ones, or the mean of each category."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import dense
from dyad._utils.messages import UnusedDataWarning, refusal, show, show_some, warn
from dyad._utils.typing import Floats, Ints
from dyad.inference.fit import Fit
from dyad.models.linear.base import LinearModel
from dyad.rankings import Rankings
from dyad.rankings.arguments import row_ids
from dyad.rankings.encoding import MISSING, Column, Encoding
from dyad.rankings.formula import Product
from dyad.rankings.formula_factors import variables_of
from dyad.rankings.schema import Schema

_MOST_LEVELS = 1000


@dataclass(frozen=True)
class ContextGroups:
    """Weighted means of contexts: each row of the sparse `shares` weighs the rows of a `table`.

    The table has the columns that the user passes. It is None for a model that knows no more of
    its training contexts than `training_mean`, which is that of W's rows. One group has no `names`.
    """

    schema: Schema
    training_mean: Floats
    table: Any
    shares: Any
    names: pd.Index | None = None
    # The group of each training ranking, if the groups divide those.
    members: Ints | None = None

    def __len__(self) -> int:
        return self.shares.shape[0]

    @classmethod
    def of(cls, model: LinearModel, fit: Fit[Any, Any], X: Any, by: Any) -> ContextGroups:
        """Read the arguments `X` and `by`."""
        schema, one = model._schema, sparse.csr_array([[1.0]])
        known = schema, model._online.moments.contexts.mean
        if by is not None:
            require_column(schema, by)
        if not schema.inputs.n_contexts:
            warn_if_given(X, schema)
            return cls(*known, np.empty((1, 0)), one)
        rows: Ints | None = None
        weights: Any
        if X is not None:
            table = model._given_sides(X, np.empty(0, np.int64))[0]
            names = row_names(X, n := table.shape[0])
            if by is None:
                return cls(*known, table, sparse.eye_array(n, format="csr"), names)
            weights = X.weights if isinstance(X, Rankings) and X.weights is not None else np.ones(n)
        elif fit.batch is not None:
            given, weights = (
                fit.batch.source or fit.batch,
                model._effective_weights(fit.batch.arrays),
            )
            table, arrays = given.contexts, given.arrays
            if arrays.varying and by is not None:
                raise refusal("", "{by=} needs one context for each ranking, but it varies within")
            if (rows := arrays.context) is not None:
                by_row = arrays.spread(weights) if arrays.varying else weights
                weights = np.bincount(rows, by_row, table.shape[0])
        elif by is None:
            return cls(*known, None, one)
        else:
            raise refusal("", "{by=} needs the training data, so pass {rankings=}")

        used, codes, names = np.flatnonzero(weights), np.zeros(len(weights), np.int64), None
        if by is not None:
            codes[:] = -1
            codes[used], names = levels_of(schema, table[used], by)
        totals = np.bincount(codes[used], weights[used])
        cells = weights[used] / totals[codes[used]], (codes[used], used)
        shares = sparse.csr_array(cells, shape=(len(totals), len(weights)))
        members = None if by is None or X is not None else codes if rows is None else codes[rows]
        return cls(*known, table, shares, names, members)

    def required_table(self) -> Any:
        """Return the table, for a formula whose terms W does not hold."""
        if self.table is None:
            raise refusal(
                "this formula's terms need contexts, and the model does not hold its training "
                "data; ",
                "pass contexts as X, or {rankings=}",
            )
        return self.table

    def means(self) -> Floats:
        """Return each group's mean of the context features that W has rows for."""
        formula = self.schema.formula
        if self.table is None:
            return self.training_mean[None]
        if formula is None:
            return dense(self.shares @ self.table)
        return self.product_means(formula.row_parts)

    def product_means(self, products: Sequence[Product]) -> Floats:
        """Return each group's mean of the columns of some products of a formula's factors."""
        formula = self.schema.formula
        assert formula is not None
        if self.table is None and set(products) <= set(formula.row_parts):
            cuts = np.cumsum([formula.width([part]) for part in formula.row_parts])
            means = dict(zip(formula.row_parts, np.split(self.training_mean, cuts), strict=False))
            return np.concatenate([means[part] for part in products])[None]
        side = self.schema._sources.contexts(self.required_table(), None)
        return dense(
            self.shares @ formula.table(products, formula.evaluate("contexts", side), side)
        )


def stacked(tables: list[pd.DataFrame], names: pd.Index | None, level: str) -> pd.DataFrame:
    """Return a table for each group as one, with the groups' names as its first level."""
    if names is None:
        return tables[0]
    table = pd.concat(tables)
    keys = names.repeat([len(part) for part in tables]).rename(level)
    return table.set_axis(pd.MultiIndex.from_arrays([keys, table.index]))


def warn_if_given(X: Any, schema: Schema) -> None:
    """Warn of contexts for a model that reads none."""
    if X is not None:
        warn(
            f"X is not used, since this {schema.model} has no context features; training data go "
            "in rankings=",
            UnusedDataWarning,
        )


def row_names(X: Any, n: int) -> pd.Index | None:
    """Return the names of the groups that are X's n rows."""
    if not n:
        raise ValueError("X has no rows")
    names = row_ids(X).names
    names = None if n == 1 else pd.RangeIndex(n) if names is None else names
    return names.to_flat_index() if isinstance(names, pd.MultiIndex) else names


def _columns(schema: Schema) -> Encoding:
    """Return the context columns, as the user knows them."""
    inputs = schema.inputs
    names: Any = inputs.context_columns
    names = range(inputs.n_contexts) if names is None else names
    return inputs.encodings.contexts or Encoding(tuple(map(Column, names)))


def require_column(schema: Schema, by: Any) -> None:
    """Refuse a `by` that names no context feature."""
    names = [column.name for column in _columns(schema).columns]
    if not np.isscalar(by):
        raise TypeError(f"by takes the name of one context feature, not a {type(by).__name__}")
    if by not in names:
        has = f"its context features are {show_some(names, 10)}" if names else "it has none"
        raise refusal(
            f"{show(by)} is no context feature of this {schema.model}; {has}; ",
            "read the column with {context_features=}, and fit a model that uses it",
        )


def levels_of(schema: Schema, table: Any, by: Any) -> tuple[Ints, pd.Index]:
    """Return each context's level of a column, and the levels that occur."""
    variable = variables_of(_columns(schema), table)[by]
    codes, levels = pd.factorize(variable.column.decode(variable.block), sort=True)
    if len(levels) > _MOST_LEVELS:
        raise refusal(
            f"{show(by)} has {len(levels):,} values, and is no category; ",
            "pass some contexts as X instead of {by=}",
        )
    names = pd.Index([*levels, *[MISSING] * int(codes.min() < 0)], name=by)
    return np.where(codes < 0, len(levels), codes), names
