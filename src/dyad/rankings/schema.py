"""How later data are matched to the training data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.frames import as_pandas, index_of
from dyad._utils.memory import dense
from dyad._utils.messages import IdentifiabilityWarning, Message, Option, refusal, show_some, warn
from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyad.rankings.batch import Batch, ContextIds, LabelledItems, features_of, labels_of
from dyad.rankings.container import Rankings
from dyad.rankings.encoding import Encodings, read_encoded
from dyad.rankings.formula import Formula, Side, Sources
from dyad.rankings.ids import (
    ROW_UNITS,
    check_indices,
    explicit_names,
    find_rows,
    match_ids,
    read_ids,
)
from dyad.rankings.tables import Table, count_axes, with_ids


@record("Schema")
@dataclass(frozen=True)
class Schema:
    """What a model keeps of its training data's shape: widths, names and the item table.

    With a `formula`, these describe the features that it makes. `source` then describes the
    columns that it names, and the `encodings` are those of the source.
    """

    model: str
    n_contexts: int
    context_columns: pd.Index | None
    n_items: int
    item_names: pd.Index | None
    items: Table | None
    n_dyad_features: int
    dyad_columns: pd.Index | None
    uses_labels: bool
    calibrated: bool
    encodings: Encodings
    keeps_sparse: bool
    # Items that have features, or no other effect, are also told apart by who they are.
    uses_ids: bool = False
    formula: Formula | None = None
    source: Schema | None = None
    layout: str | None = None  # as in `Rankings`

    @classmethod
    def of(cls, data: Rankings, model: str, uses: frozenset[str]) -> Schema:
        """Describe the parts of the data that a model uses."""
        contexts = data._contexts if "contexts" in uses else None
        items = data._items if "items" in uses else None
        features = data._arrays.features if "dyads" in uses else None
        uses_labels = "labels" in uses and items is None and not data._anonymous
        if data._anonymous and features is None:
            remedy: Message | Option = Option("item")
            if "dyads" in uses:
                remedy = Message(Option("dyad_features"), ", or ", remedy)
            problem = f"{model} cannot tell these items apart; build the rankings with "
            raise ValueError(Message(problem, remedy))
        if data._anonymous and "item_effects" in uses:
            warn(f"these items have no ids, so {model} gives them no item effects", UserWarning)
        if items is not None:
            values = items.values if "sparse" in uses else dense(items.values)
            items = replace(items, values=values.copy())
        return cls(
            model,
            0 if contexts is None else contexts.values.shape[1],
            None if contexts is None else contexts.columns,
            data.n_items,
            data.item_names,
            items,
            0 if features is None else features.shape[1],
            None if features is None else data._feature_names,
            uses_labels,
            data._calibrated,
            Encodings(
                None if contexts is None else data._encodings.contexts,
                None if items is None else data._encodings.items,
                None if features is None else data._encodings.dyads,
            ),
            "sparse" in uses,
            "ids" in uses and not uses_labels and not data._anonymous,
            layout=data._layout,
        )

    def narrowed(self, model: str, uses: frozenset[str]) -> Schema:
        """Return the schema of another model, which may use fewer kinds of features."""
        schema = replace(self, model=model, uses_labels=self.uses_labels and "labels" in uses)
        if "contexts" not in uses:
            schema = replace(schema, n_contexts=0, context_columns=None)
        return schema if "dyads" in uses else replace(schema, n_dyad_features=0, dyad_columns=None)

    @property
    def inputs(self) -> Schema:
        """The schema of what the user passes."""
        return self.source or self

    @property
    def columns(self) -> dict[str, pd.Index | None]:
        """The names of each side's features."""
        contexts, dyads = self.context_columns, self.dyad_columns
        return {"contexts": contexts, "items": self.item_columns, "dyads": dyads}

    @property
    def item_columns(self) -> pd.Index | None:
        """The names of the item features."""
        return None if self.items is None else self.items.columns

    @property
    def widths(self) -> tuple[int, int, int]:
        """The numbers of context features, of item features or labels, and of dyad features."""
        n_labels = self.n_items if self.uses_labels else 0
        items = n_labels if self.items is None else self.items.values.shape[1]
        return self.n_contexts, items, self.n_dyad_features

    def is_sound(self) -> bool:
        """Return whether the names fit the widths; for a schema that comes from a file."""
        sized = [
            (self.context_columns, self.n_contexts),
            (self.dyad_columns, self.n_dyad_features),
            (self.item_names, self.n_items),
            (self.items, self.n_items),
        ]
        if (self.formula or self.source) and not self._fits_formula():
            return False
        for side, names in self.inputs.columns.items():
            encoding = self.encodings[side]
            if encoding is not None and names is not None and not encoding.names.equals(names):
                return False
        return (
            all(size >= 0 and (part is None or len(part) == size) for part, size in sized)
            and (self.item_names is None or self.item_names.is_unique)
            and not (self.uses_ids and self.uses_labels)
            and (self.items is None or (self.items.is_sound() and not self.uses_labels))
        )

    def _fits_formula(self) -> bool:
        formula, source = self.formula, self.source
        if formula is None or source is None or source.formula is not None or not source.is_sound():
            return False
        encodings = [source.encodings[side] for side in source.columns]
        n_columns = self.n_items if formula.has_labels else formula.width(formula.item_parts)
        return (
            formula.is_sound(self._sources)
            and (self.encodings, self.n_items) == (source.encodings, source.n_items)
            and source.widths == tuple(0 if e is None else len(e.names) for e in encodings)
            and self.widths
            == (formula.width(formula.row_parts), n_columns, formula.width(formula.dyad_terms))
            and self.uses_labels == formula.has_labels
            and (source.uses_ids or not (formula.identity or self.uses_ids))
        )

    def labels(self) -> pd.Index:
        """Return the items' names, or their indices if they have none."""
        return pd.RangeIndex(self.n_items) if self.item_names is None else self.item_names

    def align(self, data: Rankings, *, warn_new: bool = True, items: Any = None) -> Batch:
        """Return the data in the model's terms; `items` is `inputs.items_of`, if at hand."""
        if self.source is not None:
            data = data._recoded(self.encodings)
            given = self.source.align(data, items=items)
            if warn_new:
                self.warn_of_new(given.items)
            return self.derived(given, self.source.context_names(data))
        arrays, features = data._arrays, None
        if self.n_dyad_features:
            if arrays.features is None:
                raise ValueError(
                    f"{self.model} was fitted on dyad features, so it needs them here too: pass "
                    "Rankings that carry them, or an array of shape (contexts, items, features)"
                )
            table = Table(arrays.features, data._feature_names)
            features = table.select_columns(
                self.dyad_columns, self.n_dyad_features, "dyad_features", self.model
            )
        if not self.n_contexts:
            arrays = replace(arrays, context=None, varying=False)
        arrays = replace(arrays, features=features, scores=None)
        items = self.items_of(data, warn_new) if items is None else items
        contexts = self.contexts(data._contexts, len(data))
        return Batch(arrays, contexts, items, ContextIds.of(data), rows=data._row_ids())

    @property
    def _sources(self) -> Sources:
        assert self.formula is not None
        return Sources(self.encodings, self.formula.identity, self.labels())

    def derived(self, given: Batch, names: pd.Index | None = None) -> Batch:
        """Return a batch of `inputs` in the model's terms; errors use its contexts' `names`."""
        formula, arrays = self.formula, given.arrays
        if formula is None:
            return given
        sources = self._sources
        by_context = sources.contexts(given.contexts, names)
        by_item = sources.candidates(given.items, formula.item_levels)
        blocks = formula.evaluate("contexts", by_context) | formula.evaluate("items", by_item)
        source = replace(given, arrays=replace(arrays, features=None))
        if self.n_dyad_features:
            features = formula.dyad_features(given, sources, (by_context, by_item), blocks)
            arrays = replace(arrays.chunk() if arrays.open_tail else arrays, features=features)
        contexts = formula.table(formula.row_parts, blocks, by_context)
        if not self.n_contexts:
            arrays = replace(arrays, context=None, varying=False)
            contexts = np.empty((len(arrays), 0))
        items = self._derived_items(given.items, by_item, blocks)
        return Batch(arrays, contexts, items, given.ids, source, given.rows)

    def sides(self, contexts: Floats, items: Any, names: pd.Index | None) -> tuple[Floats, Any]:
        """Return the contexts and items of `inputs` as a model's matrix of all pairs takes them.

        If the formula has dyad terms they stay as they are, and are only checked.
        """
        formula = self.formula
        if formula is None:
            return contexts, items
        self.warn_of_new(items)
        by_context = self._sources.contexts(contexts, names)
        by_item = self._sources.candidates(items, formula.item_levels)
        blocks = formula.evaluate("contexts", by_context) | formula.evaluate("items", by_item)
        if self.n_dyad_features:
            return contexts, items
        table = formula.table(formula.row_parts, blocks, by_context)
        return table, self._derived_items(items, by_item, blocks)

    def _derived_items(self, given: Any, side: Side, blocks: dict[int, Any]) -> Any:
        assert self.formula is not None
        table, known = None, self.inputs.items
        if self.items is not None:
            # All shards share the one table of the training items.
            is_shared = known is not None and features_of(given) is known.values
            parts = self.formula.item_parts
            table = self.items.values if is_shared else self.formula.table(parts, blocks, side)
        return self._labelled(table, labels_of(given))

    def warn_of_new(self, items: Any) -> None:
        """Warn if the formula has terms for each item, and some items of `inputs` are new."""
        if self.formula is None or not self.formula.identity:
            return
        if n_new := np.count_nonzero(labels_of(items) < 0):
            warn(
                f"{n_new} of these items are new, so in the formula's terms with "
                f"{self.formula.identity[0]!r} they count as the mean of the known ones",
                IdentifiabilityWarning,
            )

    def context_names(self, data: Rankings) -> pd.Index | None:
        """Return the ids of the rows of the contexts that `align` gives, if they have any."""
        if self.n_contexts and data._arrays.context is not None:
            return data._context_names
        if self.n_contexts and data.names is None and data._contexts is not None:
            return data._contexts.index
        return data.names

    def contexts(self, table: Table | None, n: int) -> Floats:
        """Return context features in the training order; n empty rows if the model uses none."""
        if not self.n_contexts:
            return np.empty((n, 0), np.float64 if table is None else table.values.dtype)
        if table is None:
            raise refusal(
                f"{self.model} was fitted on {self.n_contexts} context features, but none are "
                "given; ",
                "pass X, or Rankings built with {contexts=}",
            )
        values = table.select_columns(self.context_columns, self.n_contexts, "X", self.model)
        return values if self.keeps_sparse else dense(values, "X")

    def items_of(self, data: Rankings, warn_new: bool = True) -> Any:
        """Return the features or labels of the data's items."""
        if self.items is not None and data._items is not None:
            return self._features(data._items, data.item_names)
        if not (self.uses_labels or self.uses_ids) and self.items is None:
            return np.arange(data.n_items)
        names, n = data.item_names, data.n_items
        numbered = pd.api.types.is_numeric_dtype(self.labels())
        if names is not None and (numbered or explicit_names(names) is not None):
            return self._by_name(names, warn_new)
        # Positions are ambiguous beside numeric ids, and beside another number of names.
        if explicit_names(self.labels()) is not None and (numbered or n != self.n_items):
            raise ValueError(
                f"{self.model} was fitted on {self.n_items} items with ids, but these rankings "
                f"have {n} without; build them with item_names=model.item_names_"
            )
        return self._known(np.arange(n), pd.RangeIndex(n), warn_new)

    def read_items(self, items: Any) -> Any:
        """Return an ``items=`` argument in a form that can be read twice, with its ids as index."""
        items = as_pandas(items)
        if isinstance(items, pd.DataFrame) and index_of(items) is None:
            encoding, name = self.encodings.items, self.labels().name
            features = self.inputs.item_columns
            if encoding is not None:
                features = [column.name for column in encoding.columns]
            known = () if features is None else features
            if name in items and name not in known:
                return with_ids(items, name)
            return items if encoding is not None and items.columns[0] in known else with_ids(items)
        return list(items) if isinstance(items, Iterator) else items

    def candidates(self, items: Any) -> Any:
        """Return the features or labels for an ``items=`` argument."""
        if items is None:
            return self._labelled(
                None if self.items is None else self.items.values, np.arange(self.n_items)
            )
        if self.source is not None and self.formula is not None:
            given = self.source.candidates(items)
            self.warn_of_new(given)
            side = self._sources.candidates(given, self.formula.item_levels)
            return self._derived_items(given, side, self.formula.evaluate("items", side))
        items = self.read_items(items)
        if count_axes(items) == 2:
            if self.items is not None:
                table = read_encoded(items, self.encodings.items, "items")
                # A column of ids is one even if it counts from 0.
                has_ids = isinstance(items, pd.DataFrame) and items.index.name is not None
                return self._features(table, items.index if has_ids else table.index)
            if index_of(items) is not None:
                return self._by_name(items.index, True)
            raise refusal(
                f"{self.model} was fitted without item features, ",
                "so {items=} must list names or indices; to rank new items by their features, "
                "fit a model on item features",
            )
        ids = read_ids(items) if count_axes(items) == 1 else None
        if ids is None or pd.api.types.infer_dtype(ids) == "boolean":
            raise ValueError("items must be a table of features, or a list of names or indices")
        if ids.dtype.kind in "iuf" and self.item_names is None:
            ids, _ = check_indices(ids, None, "item", lambda k: "items")
        if ids.dtype.kind in "iuf" and not pd.api.types.is_numeric_dtype(self.labels()):
            rows, _ = check_indices(ids, self.n_items, "item", lambda k: "items")
            return self._known(rows, pd.Index(rows), True)
        if self.item_names is None and ids.dtype.kind not in "iuf":
            raise ValueError(f"{self.model} was fitted on items without names; pass indices")
        return self._by_name(pd.Index(ids, tupleize_cols=False), True)

    def _features(self, table: Table, names: pd.Index | None) -> Any:
        assert self.items is not None
        values = table.select_columns(
            self.items.columns, self.items.values.shape[1], "items", self.model
        )
        values = values if self.keeps_sparse else dense(values, "items")
        return LabelledItems(values, self._identify(values, names)) if self.uses_ids else values

    def _identify(self, values: Any, names: pd.Index | None) -> Ints:
        """Return each item's label: by name if both sides have names, or else by features."""
        assert self.items is not None
        known, is_numeric = self.labels(), pd.api.types.is_numeric_dtype
        if names is not None and (names.name not in ROW_UNITS or names.name == known.name):
            if self.item_names is None:
                are_ids = names.name is not None and is_numeric(names)
            else:
                are_ids = is_numeric(known) or explicit_names(names) is not None
            if are_ids:
                return match_ids(known, names)
        return match_rows_by_value(self.items.values, values)

    def _labelled(self, features: Any, labels: Ints) -> Any:
        """Return items in the form that the model takes."""
        if self.uses_ids:
            return LabelledItems(
                np.empty((len(labels), 0)) if features is None else features, labels
            )
        return labels if features is None else features

    def _by_name(self, names: pd.Index, warn_new: bool) -> Any:
        if self.item_names is None and not pd.api.types.is_numeric_dtype(names):
            if len(names) != self.n_items:
                raise ValueError(
                    f"{self.model} was fitted on {self.n_items} items without names, which "
                    f"cannot be matched to {len(names)} named ones"
                )
            return self._known(np.arange(self.n_items), names, warn_new)
        if self.items is not None:
            rows = find_rows(self.labels(), names, "the training items")
            return self._labelled(self.items.values[rows], rows)
        return self._known(match_ids(self.labels(), names), names, warn_new)

    def _known(self, rows: Ints, names: pd.Index, warn_new: bool) -> Any:
        new = (rows < 0) | (rows >= self.n_items)
        if self.items is not None:
            if new.any():
                raise refusal(
                    f"item {show_some(names[new], 1)} is new to {self.model} and has no features; ",
                    "build the rankings with {items=}",
                )
            return self._labelled(self.items.values[rows], rows)
        if new.any() and warn_new and self.uses_labels:
            warn_unseen(names[new])
        return self._labelled(None, np.where(new, -1, rows))

    def with_labels_of(self, data: Rankings) -> Schema:
        """Return the schema with the data's new labels appended."""
        if not self.uses_labels or (self.item_names is None) != (data.item_names is None):
            return self
        if self.item_names is None or data.item_names is None:
            return self._grown(max(self.n_items, data.n_items), None, data)
        names = self.item_names.append(data.item_names.difference(self.item_names, sort=False))
        return self._grown(len(names), names, data)

    def _grown(self, n_items: int, names: pd.Index | None, data: Rankings) -> Schema:
        """Return the schema with more labels, whose features a formula's source takes in."""
        source = self.source
        if source is not None and n_items > self.n_items:
            table = source.items
            if table is not None:
                given = features_of(source.items_of(data))
                rows: Any = slice(self.n_items, None)
                if names is not None and data.item_names is not None:
                    rows = data.item_names.get_indexer(names[rows])
                values = np.vstack([dense(table.values), dense(given[rows])])
                table = Table(values, table.columns, names)
            source = replace(source, n_items=n_items, item_names=names, items=table)
        return replace(self, n_items=n_items, item_names=names, source=source)


def match_rows_by_value(known: Any, given: Any) -> Ints:
    """Return where each given row is among the known ones, or −1.

    If known rows repeat, a new item may well look like an old one. Then only positions count, in a
    table that is mostly the known one.
    """
    mix = np.random.default_rng(0).random(known.shape[1])
    known, given = (
        table @ mix if sparse.issparse(table) else np.einsum("ij,j->i", table, mix)
        for table in (known.astype(np.float32), given.astype(np.float32))
    )
    distinct, first = np.unique(known, return_index=True)
    places = np.searchsorted(distinct, given).clip(max=len(distinct) - 1)
    is_like = distinct[places] == given
    if len(distinct) == len(known):
        return np.where(is_like, first[places], -1)
    found, n = np.full(len(given), -1), min(len(known), len(given))
    in_place = np.flatnonzero(known[:n] == given[:n])
    if 2 * len(in_place) > n:
        found[in_place] = in_place
    if len(twins := np.flatnonzero(is_like & (found < 0))):
        warn(
            f"rows {show_some(twins)} of the items look like training items, but are taken for new "
            "ones, since several training items share their features; give the items names",
            IdentifiabilityWarning,
        )
    return found


def by_label(matrix: Floats, labels: Ints) -> Floats:
    """Return a matrix's column for each label, and zeros for a new one."""
    return np.where(labels >= 0, matrix[:, labels], 0)


def warn_unseen(labels: pd.Index) -> None:
    """Warn that some labels have nothing but the prior to go by."""
    warn(
        f"these labels never occur in an informative training ranking, and get the prior's "
        f"utility: {show_some(labels)}",
        IdentifiabilityWarning,
    )
