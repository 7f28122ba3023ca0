"""What an estimator's arguments mean, and how later data are matched to the training data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import dense
from dyad._utils.messages import IdentifiabilityWarning, Message, Option, refusal, show_some, warn
from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyad.rankings.batch import Batch, ContextIds, LabelledItems
from dyad.rankings.checks import check_row_count
from dyad.rankings.container import Rankings
from dyad.rankings.encoding import NO_ENCODINGS, Encodings, read_encoded
from dyad.rankings.ids import check_indices, explicit_names, find_rows, match_ids, read_ids
from dyad.rankings.tables import Table, align_rows, count_axes, read_table
from dyad.rankings.targets import read_target


def read_data(
    X: Any, y: Any, sample_weight: Any, model: str, known: Schema | None = None
) -> Rankings:
    """Read the arguments of `fit` or `score`."""
    encodings = NO_ENCODINGS if known is None else known.encodings
    if isinstance(X, Rankings):
        if y is not None:
            raise ValueError("X already holds the rankings, so y must be left out")
        return X._checked()._recoded(encodings)._reweighted(sample_weight)
    first = X[0] if isinstance(X, list | tuple) and X else None
    if y is None and (isinstance(X, str | PathLike) or isinstance(first, Rankings | PathLike)):
        raise ValueError(
            "files and shards go only into the fit of a linear model or PLNet; here, pass one "
            "Rankings, from dyad.read or Rankings.load"
        )
    if y is None:
        raise ValueError(
            f"{model} requires y to be passed, but the target y is None; pass features and "
            "rankings as (X, y), or a Rankings alone"
        )
    data = read_target(y, None if known is None else known.labels())
    if known is not None and not isinstance(y, Rankings) and data.item_names is None:
        if data.n_items != known.n_items:
            raise ValueError(
                f"y has {data.n_items} columns, but {model} was fitted on {known.n_items} items"
            )
        data = data._replace(item_names=known.item_names)
    X = list(X) if isinstance(X, Iterator) else X
    if X is not None and count_axes(X) == 3:
        data = with_cube(data, X)
    elif X is not None:
        data = _with_contexts(data, read_encoded(X, encodings.contexts, "X"))
    return data._recoded(encodings)._reweighted(sample_weight)


def _with_contexts(data: Rankings, X: Table) -> Rankings:
    """Return the rankings with a row of X each, in place of any contexts that they have."""
    X = align_rows(X, data.names, "X")
    if data._arrays.varying:
        raise ValueError(
            "X gives each ranking one context, but in these rankings the context varies; pass "
            "the rankings alone, with their contexts inside"
        )
    check_row_count(len(X), len(data), "X")
    encodings = replace(data._encodings, contexts=None)
    data = data._with_arrays(context=None)
    return data._replace(contexts=X, context_names=None, encodings=encodings)


def with_cube(data: Rankings, cube: Any) -> Rankings:
    """Attach dyad features given as an array of shape (rankings, items, d)."""
    cube, arrays = np.asarray(cube), data._arrays.chunk()
    if cube.shape[:2] != (len(arrays), arrays.n_items):
        raise ValueError(
            f"X has shape {cube.shape}, but dyad features need ({len(arrays)}, {arrays.n_items}, d)"
        )
    cells = arrays.cells()
    features = read_table(Table(cube[cells] * 1.0, index=pd.MultiIndex.from_arrays(cells)), "X")
    return data._replace(arrays=replace(arrays, features=features.values), feature_names=None)


@record("Schema")
@dataclass(frozen=True)
class Schema:
    """What a model keeps of its training data's shape: widths, names and the item table."""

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
        )

    def narrowed(self, model: str, uses: frozenset[str]) -> Schema:
        """Return the schema of another model, which may use fewer kinds of features."""
        schema = replace(self, model=model, uses_labels=self.uses_labels and "labels" in uses)
        if "contexts" not in uses:
            schema = replace(schema, n_contexts=0, context_columns=None)
        return schema if "dyads" in uses else replace(schema, n_dyad_features=0, dyad_columns=None)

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
        for side, names in self.columns.items():
            encoding = self.encodings[side]
            if encoding is not None and names is not None and not encoding.names.equals(names):
                return False
        return (
            all(size >= 0 and (part is None or len(part) == size) for part, size in sized)
            and (self.item_names is None or self.item_names.is_unique)
            and not (self.uses_ids and self.uses_labels)
            and (self.items is None or (self.items.is_sound() and not self.uses_labels))
        )

    def labels(self) -> pd.Index:
        """Return the items' names, or their indices if they have none."""
        return pd.RangeIndex(self.n_items) if self.item_names is None else self.item_names

    def align(self, data: Rankings, *, warn_new: bool = True, items: Any = None) -> Batch:
        """Return the data in the model's terms; `items` is `items_of`, if that is at hand."""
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
        return Batch(arrays, self.contexts(data._contexts, len(data)), items, ContextIds.of(data))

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

    def candidates(self, items: Any) -> Any:
        """Return the features or labels for an ``items=`` argument."""
        if items is None:
            return self._labelled(
                None if self.items is None else self.items.values, np.arange(self.n_items)
            )
        items = list(items) if isinstance(items, Iterator) else items
        if count_axes(items) == 2:
            if self.items is not None:
                table = read_encoded(items, self.encodings.items, "items")
                return self._features(table, table.index)
            if isinstance(items, pd.DataFrame):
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
        """Return each item's label: by its name if both sides have names, or else by its features."""
        assert self.items is not None
        if names is not None and self.item_names is not None:
            numbered = pd.api.types.is_numeric_dtype(self.item_names)
            if numbered or explicit_names(names) is not None:
                return match_ids(self.item_names, names)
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
            return replace(self, n_items=max(self.n_items, data.n_items))
        names = self.item_names.append(data.item_names.difference(self.item_names, sort=False))
        return replace(self, n_items=len(names), item_names=names)


def match_rows_by_value(known: Any, given: Any) -> Ints:
    """Return where each given row is among the known ones, or −1; its own position comes first."""
    mix = np.random.default_rng(0).random(known.shape[1])
    known, given = (
        table @ mix if sparse.issparse(table) else np.einsum("ij,j->i", table, mix)
        for table in (known.astype(np.float32), given.astype(np.float32))
    )
    distinct, first, counts = np.unique(known, return_index=True, return_counts=True)
    places = np.searchsorted(distinct, given).clip(max=len(distinct) - 1)
    found = np.where((distinct[places] == given) & (counts[places] == 1), first[places], -1)
    n = min(len(known), len(given))
    found[:n] = np.where(known[:n] == given[:n], np.arange(n), found[:n])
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
