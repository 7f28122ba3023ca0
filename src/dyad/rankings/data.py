"""Rankings with their tables: what `Rankings` wraps and what models consume."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import label
from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyad.rankings.algebra import sorted_by
from dyad.rankings.encoding import NO_ENCODINGS, Encodings
from dyad.rankings.tables import (
    Table,
    count_axes,
    match_rows,
    read_features,
    read_table,
    read_weights,
)
from dyadcore import structure
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import count_threads


@record("Data", lists="arrays")
@dataclass(frozen=True, eq=False)
class Data:
    """Checked rankings. Without `lists.context`, `contexts` has one row for each ranking."""

    arrays: RankingArrays
    contexts: Table | None = None
    items: Table | None = None
    names: pd.Index | None = None
    item_names: pd.Index | None = None
    context_names: pd.Index | None = None
    feature_names: pd.Index | None = None
    lower_is_better: bool = False
    # The last item is the calibration label, which parts relevant labels from the rest.
    calibrated: bool = False
    # Items are only positions within their ranking, and mean nothing across rankings.
    anonymous: bool = False
    encodings: Encodings = NO_ENCODINGS

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def dyad_table(self) -> Table | None:
        """The dyad features with their names."""
        features = self.arrays.features
        return None if features is None else Table(features, self.feature_names)

    def recoded(self, wanted: Encodings) -> Data:
        """Return the data with their features encoded as others were."""
        data, own = self, self.encodings
        if wanted.contexts is not None and self.contexts is not None:
            data = replace(data, contexts=wanted.contexts.read(self.contexts, own.contexts, "X"))
            own = replace(own, contexts=wanted.contexts)
        if wanted.items is not None and self.items is not None:
            data = replace(data, items=wanted.items.read(self.items, own.items, "items"))
            own = replace(own, items=wanted.items)
        if wanted.dyads is not None and self.arrays.features is not None:
            table = wanted.dyads.read(self.dyad_table, own.dyads, "dyad_features")
            data = replace(data.with_lists(features=table.values), feature_names=table.columns)
            own = replace(own, dyads=wanted.dyads)
        return replace(data, encodings=own)

    def with_lists(self, **changes: Any) -> Data:
        """Return a copy with some of the arrays replaced."""
        return replace(self, arrays=replace(self.arrays, **changes))

    def take(self, rankings: Ints | slice) -> Data:
        """Return some rankings; a slice must have plain bounds and gives views."""
        if isinstance(rankings, slice):
            arrays = self.arrays.between(rankings.start, rankings.stop)
        else:
            arrays = self.arrays.take(rankings)
        contexts = self.contexts
        if contexts is not None and arrays.context is None:
            contexts = contexts.take(rankings)
        names = None if self.names is None else self.names[rankings]
        return replace(self, arrays=arrays, contexts=contexts, names=names)

    def with_used_contexts(self) -> Data:
        """Return the data without the shared contexts that none of their rankings has."""
        if self.arrays.context is None:
            return self
        used, context = np.unique(self.arrays.context, return_inverse=True)
        return replace(
            self.with_lists(context=context.astype(np.int32)),
            contexts=None if self.contexts is None else self.contexts.take(used),
            context_names=None if self.context_names is None else self.context_names[used],
        )

    def with_own_contexts(self, contexts: Table, what: str) -> Data:
        """Return a copy in which ranking i has row i of `contexts`."""
        if self.arrays.varying:
            raise ValueError(
                f"{what} gives each ranking one context, but in these rankings the context "
                "varies; pass the rankings alone, with their contexts inside"
            )
        if len(contexts) != len(self):
            raise ValueError(
                f"{what} has {len(contexts)} rows, but there are {len(self)} rankings; "
                "it needs one row for each"
            )
        return replace(
            self.with_lists(context=None),
            contexts=contexts,
            context_names=None,
            encodings=replace(self.encodings, contexts=None),
        )

    def context_rows(self) -> Table | None:
        """Return one row of context features for each ranking."""
        if self.arrays.varying:
            raise ValueError(
                "these rankings have no single context each, since it varies within a ranking; "
                "use utilities(rankings) for one utility per entry"
            )
        if self.contexts is None or self.arrays.context is None:
            return self.contexts
        return self.contexts.take(self.arrays.context)

    _recoded, _context_rows = recoded, context_rows
    _arrays = property(lambda self: self.arrays)
    _contexts = property(lambda self: self.contexts)

    def reweighted(self, sample_weight: Any) -> Data:
        """Return a copy whose weights are multiplied by `sample_weight`."""
        if isinstance(sample_weight, pd.Series):
            rows = match_rows(sample_weight.index, self.names, "sample_weight")
            sample_weight = sample_weight.iloc[rows]
        extra = read_weights(sample_weight, len(self), None, "sample_weight")
        if extra is None:
            return self
        own = self.arrays.weights
        return self.with_lists(weights=extra if own is None else own * extra)


def locator(offsets: Ints, names: pd.Index | None) -> Callable[[int], str]:
    """Return a function that names the ranking in which an entry lies."""
    return lambda entry: f"ranking {label(names, np.searchsorted(offsets, entry, 'right') - 1)}"


def attach(data: Data, contexts: Any, weights: Any, dyad_features: Any = None) -> Data:
    """Add weights, per-entry dyad features, and contexts if there is one for each ranking."""
    n = len(data)
    data = data.with_lists(weights=read_weights(weights, n, data.names, "weights"))
    if contexts is not None and data.arrays.context is None:
        table = read_features(contexts, "contexts")
        if table.is_frame and data.names is not None:
            table = table.join(data.names, "the context table")
        data = data.with_own_contexts(table, "contexts")
    if dyad_features is None:
        return data
    if data.arrays.open_tail:
        raise ValueError(
            "with unranked='below' the unlisted items need dyad features too; list them as a "
            "last tie group, or use from_ranks with features of shape (rankings, items, d)"
        )
    if count_axes(dyad_features) == 3:
        cube = np.asarray(dyad_features)
        if len(cube) != n or np.any(data.arrays.lengths != cube.shape[1]):
            raise ValueError(
                f"dyad_features has shape {cube.shape}, which is not (rankings, their common "
                "length, features); for ragged rankings pass one row for each entry"
            )
        dyad_features = cube.reshape(-1, cube.shape[2])
    table = read_table(dyad_features, "dyad_features")
    if len(table) != data.arrays.n_entries:
        raise ValueError(
            f"dyad_features has {len(table)} rows, but the rankings have "
            f"{data.arrays.n_entries} entries; it needs one row for each"
        )
    return replace(data.with_lists(features=table.values), feature_names=table.columns)


def settle_contexts(arrays: RankingArrays, per_entry: Ints) -> RankingArrays:
    """Store each entry's context, or only each ranking's if it never varies within one."""
    first = arrays.reduce(np.minimum, per_entry)
    if len(per_entry) and np.array_equal(first, arrays.reduce(np.maximum, per_entry)):
        return replace(arrays, context=first, varying=False)
    return replace(arrays, context=per_entry, varying=True)


def refuse_repeats(data: Data) -> Data:
    """Return the data, unless a ranking holds the same dyad twice."""
    arrays = data.arrays
    keys = replace(arrays, open_tail=False, context=None, varying=False)
    if arrays.varying or arrays.n_items > 4 * len(arrays.items):
        dyads = arrays.items.astype(np.int64)
        if arrays.varying and arrays.context is not None:
            dyads += arrays.context.astype(np.int64) * arrays.n_items
        codes, found = pd.factorize(dyads)
        keys = replace(keys, items=codes, n_items=len(found))
    last_seen = np.empty(keys.n_items, np.int64)
    for span in keys.spans(max(1 << 20, keys.n_items)):
        chunk = keys.chunk(span)
        last_seen.fill(-1)
        if repeat := structure.first_repeat(chunk.offsets, chunk.items, last_seen):
            i = int(np.searchsorted(chunk.offsets, repeat[0], "right")) - 1
            first, second = (entry - chunk.offsets[i] + 1 for entry in repeat)
            item = arrays.items[arrays.offsets[span[0]] + repeat[0]]
            raise ValueError(
                f"ranking {label(data.names, span[0] + i)} lists item "
                f"{label(data.item_names, item)} twice{' in one context' * arrays.varying} "
                f"(positions {first} and {second}); each item may appear once per ranking"
            )
    return data


def checked_again(data: Data) -> Data:
    """Return the data, unless their indices have been changed to ones that are unsafe."""
    if not data.arrays.is_sound(None if data.contexts is None else len(data.contexts)):
        raise ValueError("the arrays given to from_csr have been changed since; pass copies")
    return refuse_repeats(data) if data.arrays.open_tail else data


def is_below(unranked: str | None, first_blank: str | None = None) -> bool:
    """Return whether blanks lose to all ranked items; refuse to guess if there is a blank."""
    if unranked is None and first_blank is not None:
        raise ValueError(
            f"{first_blank} is blank, and a blank can mean two things: pass "
            "unranked='unobserved' if it says nothing about the item, or unranked='below' if "
            "the item lost to all ranked ones (top-k)"
        )
    if unranked is not None and unranked not in ("unobserved", "below"):
        raise ValueError(f"unranked must be 'unobserved' or 'below', not {unranked!r}")
    return unranked == "below"


def order_entries(data: Data, values: Any, *, are_scores: bool) -> Data:
    """Sort each ranking by its entries' ranks or scores; blanks come last, tied."""
    values = values.astype(np.float64, copy=False)
    sign = -1.0 if are_scores and not data.lower_is_better else 1.0

    def key(own: Floats) -> Floats:
        # Blanks must follow even an infinitely bad score.
        finite = np.isfinite(own).all()
        return sign * own if finite else np.nan_to_num(sign * own, nan=np.inf, neginf=-np.inf)

    arrays = replace(data.arrays, scores=values if are_scores else None)
    return replace(data, arrays=sorted_by(arrays, values, key, count_threads(None)))
