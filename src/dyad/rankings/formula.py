"""A fitted formula: which terms W holds, and the features that its terms make of the tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import dense, require_memory
from dyad._utils.messages import label
from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyad.rankings.batch import Batch, features_of, labels_of
from dyad.rankings.encoding import MOST_DENSE_CELLS, SPARSE_SHARE, Encodings
from dyad.rankings.formula_factors import Factor, Place, Variable, identity_variable, variables_of
from dyad.rankings.formula_syntax import names_in, parse
from dyadcore.arrays import RankingArrays

# Positions among a formula's factors. The product of none is the constant.
Product = tuple[int, ...]

_FEWER = "use fewer terms or categories"


@dataclass(frozen=True)
class Side:
    """The contexts or the items: their columns by name, and how an error names a row."""

    variables: dict[str, Variable]
    n_rows: int
    place: Place


@dataclass(frozen=True)
class Sources:
    """What a formula may name: the columns of three tables, and the training items.

    `identity` has the names that stand for the item itself.
    """

    encodings: Encodings
    identity: tuple[str, ...]
    items: pd.Index

    def side_of(self, expression: str) -> str:
        """Return the one table that a factor needs, or else "dyads"."""
        homes = dict.fromkeys(self.identity, "items")
        for side in "contexts", "items", "dyads":
            encoding = self.encodings[side]
            homes |= {} if encoding is None else {c.name: side for c in encoding.columns}
        sides = {homes[name] for name in names_in(expression)}
        return sides.pop() if len(sides) == 1 else "dyads"

    def contexts(self, table: Any, names: pd.Index | None) -> Side:
        """Return the side of a context table."""

        def place(row: int) -> str:
            return f"context {'row ' * (names is None)}{label(names, row)}"

        return Side(variables_of(self.encodings.contexts, table), table.shape[0], place)

    def candidates(self, items: Any, levels: tuple[str, ...]) -> Side:
        """Return the side of a batch's items; `levels` are the items that have a term."""
        variables, labels = variables_of(self.encodings.items, features_of(items)), labels_of(items)
        for name in self.identity:
            variables[name] = identity_variable(name, levels, labels)

        def place(row: int) -> str:
            is_known = labels is not None and 0 <= labels[row] < len(self.items)
            return f"item {label(self.items, labels[row])}" if is_known else f"item row {row}"

        return Side(variables, items.shape[0], place)

    def entries(self, chunk: RankingArrays, contexts: Side, items: Side, names: set[str]) -> Side:
        """Return some columns of all three tables, with a row for each entry."""
        rows, variables = chunk.entry_contexts(), variables_of(self.encodings.dyads, chunk.features)
        for side, index in (contexts, rows), (items, chunk.items):
            variables |= {
                name: v.take(index) for name, v in side.variables.items() if name in names
            }

        def place(entry: int) -> str:
            return f"{items.place(chunk.items[entry])} in {contexts.place(rows[entry])}"

        return Side(variables, len(rows), place)


@record("Formula")
@dataclass(frozen=True)
class Formula:
    """A formula's terms that have an effect, as products of its factors.

    W holds the product of each of `context_parts` with each of `item_parts`, all of which are
    terms. The other terms become dyad features. `identity` has the names that stand for the item
    itself, and `item_levels` the training items if there is such a name.
    """

    text: str
    factors: tuple[Factor, ...]
    terms: tuple[tuple[int, ...], ...]
    context_parts: tuple[tuple[int, ...], ...]
    item_parts: tuple[tuple[int, ...], ...]
    identity: tuple[str, ...]
    item_levels: tuple[str, ...]

    @property
    def has_intercept(self) -> bool:
        """Whether W has a row for the constant."""
        return () in self.context_parts

    @property
    def row_parts(self) -> list[Product]:
        """The products that make W's other rows."""
        return [part for part in self.context_parts if part]

    @property
    def dyad_terms(self) -> list[Product]:
        """The terms that W does not hold."""
        held = {frozenset(x + y) for x in self.context_parts for y in self.item_parts}
        return [term for term in self.terms if frozenset(term) not in held]

    def is_identity(self, factor: int) -> bool:
        """Return whether a factor is the item itself."""
        expression = self.factors[factor].expression
        return any(
            expression in (name, f"`{name}`", f"C({name})", f"C(`{name}`)")
            for name in self.identity
        )

    @property
    def has_labels(self) -> bool:
        """Whether W has just a column for each item."""
        parts = self.item_parts
        return len(parts) == len(parts[0] if parts else ()) == 1 and self.is_identity(parts[0][0])

    def describe(self, term: Product) -> str:
        """Return a term as it is written."""
        return ":".join(self.factors[k].expression for k in term)

    def width(self, products: Sequence[Product]) -> int:
        """Return the number of numeric columns of some products."""
        return sum(math.prod(len(self.factors[k].names) for k in part) for part in products)

    def names(self, products: Sequence[Product]) -> pd.Index | None:
        """Return the names of the numeric columns of some products, or None if there are none."""
        require_memory(200.0 * self.width(products), "the formula", _FEWER)
        by_part = (product(*(self.factors[k].names for k in part)) for part in products)
        return (
            pd.Index([":".join(names) for part in by_part for names in part]) if products else None
        )

    def is_sound(self, sources: Sources) -> bool:
        """Return whether its pieces fit together; for a formula that comes from a file."""
        written = {expression for term in parse(self.text).terms for expression in term}
        sides = {k: factor.side for k, factor in enumerate(self.factors)}
        return (
            all(factor.is_sound() and factor.expression in written for factor in self.factors)
            and all(factor.side == sources.side_of(factor.expression) for factor in self.factors)
            and all(term and all(k in sides for k in term) for term in self.terms)
            and all(sides.get(k) == "contexts" for part in self.context_parts for k in part)
            and all(part and all(sides.get(k) == "items" for k in part) for part in self.item_parts)
        )

    def evaluate(self, name: str, side: Side) -> dict[int, Any]:
        """Return the columns of each factor of one side, but for those that labels stand for."""
        needed = [*self.row_parts, *self.dyad_terms, *(() if self.has_labels else self.item_parts)]
        return {
            k: self.factors[k].evaluate(side.variables, side.place)
            for k in sorted({k for part in needed for k in part})
            if self.factors[k].side == name
        }

    def table(self, products: Sequence[Product], blocks: dict[int, Any], side: Side) -> Any:
        """Return the columns of some products; a large table that is mostly zeros is CSR."""
        if not products:
            return np.empty((side.n_rows, 0))
        cells = float(side.n_rows) * self.width(products)
        parts = [self._multiplied(part, blocks, side.place) for part in products]
        if cells > MOST_DENSE_CELLS and sum(part.size for part in parts) <= SPARSE_SHARE * cells:
            return sparse.hstack(list(map(sparse.csr_array, parts)), "csr", np.float64)
        require_memory(16.0 * cells, "the formula's features", _FEWER)
        return np.ascontiguousarray(np.hstack(list(map(dense, parts))), np.float64)

    def _multiplied(self, part: Product, blocks: dict[int, Any], place: Place) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            block = reduce(_row_products, (blocks[k].astype(np.float64, copy=False) for k in part))
        if not np.isfinite(block.data if sparse.issparse(block) else block).all():
            row = int(np.argmin(np.isfinite(dense(block)).all(axis=1)))
            raise ValueError(
                f"the formula's term {self.describe(part)!r} overflows for {place(row)}"
            )
        return block

    def dyad_features(
        self, batch: Batch, sources: Sources, sides: tuple[Side, Side], blocks: dict[int, Any]
    ) -> Floats:
        """Return the dyad terms of each entry, open tails included.

        `blocks` has the columns of the contexts' and the items' factors.
        """
        arrays, terms = batch.arrays, self.dyad_terms
        shape = arrays.n_entries, self.width(terms)
        require_memory(
            8.0 * shape[0] * shape[1],
            f"writing out {shape[1]:,} features of the formula for each of {shape[0]:,} dyads",
            "use terms that form a full product of context terms and item terms",
        )
        used, features = {k for term in terms for k in term}, np.empty(shape)
        mixed = [factor.expression for factor in self.factors if factor.side == "dyads"]
        names = {name for expression in mixed for name in names_in(expression)}
        for span in arrays.spans(max(1, MOST_DENSE_CELLS // shape[1])):
            chunk = arrays.chunk(span)
            if chunk.context is None:
                chunk = replace(chunk, context=np.arange(*span))
            entries = sources.entries(chunk, *sides, names)
            rows: dict[str, Ints] = {"contexts": chunk.entry_contexts(), "items": chunk.items}
            spread = {k: blocks[k][rows[self.factors[k].side]] for k in used & blocks.keys()}
            spread |= self.evaluate("dyads", entries)
            features[arrays.entry_span(span)] = dense(self.table(terms, spread, entries))
        return features


def _row_products(left: Any, right: Any) -> Any:
    """Return the product of each left column with each right one; the right ones run fastest."""
    n, width = left.shape[0], left.shape[1] * right.shape[1]
    if not (sparse.issparse(left) or sparse.issparse(right) or n * width > MOST_DENSE_CELLS):
        return (left[:, :, None] * right[:, None, :]).reshape(n, width)
    cells = sparse.coo_array(left)
    partners = sparse.csr_array(right)[cells.row].tocoo()
    rows, columns = cells.row[partners.row], cells.col[partners.row].astype(np.int64)
    values = cells.data[partners.row] * partners.data
    return sparse.csr_array((values, (rows, columns * right.shape[1] + partners.col)), (n, width))
