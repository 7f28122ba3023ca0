"""The items on a board, and the gradients of their scores with the dyad features held level."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import TooLargeError, dense
from dyad._utils.messages import (
    IdentifiabilityWarning,
    advice,
    refusal,
    show,
    show_some,
    silenced,
    warn,
)
from dyad._utils.typing import Flags, Floats, Ints
from dyad.inference.fit import Fit, LabelFit
from dyad.models.linear.base import LinearModel
from dyad.models.linear.context_groups import ContextGroups
from dyad.rankings import Rankings
from dyad.rankings.algebra import item_weights
from dyad.rankings.batch import Batch, all_pairs, labels_of
from dyad.rankings.formula import Formula, Product
from dyad.rankings.formula_syntax import names_in
from dyad.rankings.ids import match_ids, require_unique
from dyad.rankings.offers import all_items
from dyad.rankings.schema import Schema, by_label
from dyad.rankings.tables import count_axes
from dyadcore.parallel import slices

_CELLS = 1 << 21
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Board:
    """Items whose gaps the fit determines, each with its score's gradient in θ and its votes.

    `unknown` is the prior's variance of an effect that θ lacks, for an item that is new.
    """

    items: pd.Index
    gradients: Any
    votes: Floats
    unknown: Floats

    def take(self, kept: Flags) -> Board:
        """Return some of the items."""
        rows = np.flatnonzero(kept)
        return Board(self.items[rows], self.gradients[rows], self.votes[rows], self.unknown[rows])


def controls(schema: Schema) -> list[str]:
    """Return the names of the dyad features, as the user knows them."""
    inputs = schema.inputs
    if inputs.encodings.dyads is not None:
        return [column.name for column in inputs.encodings.dyads.columns]
    if inputs.dyad_columns is None or isinstance(inputs.dyad_columns, pd.RangeIndex):
        return [f"z{j}" for j in range(inputs.n_dyad_features)]
    return list(map(str, inputs.dyad_columns))


def count_votes(model: LinearModel, batch: Batch, names: pd.Index | None = None) -> Floats:
    """Return each training item's weight of rankings; `names` are those of the batch's items."""
    schema, labels = model._schema, labels_of((batch.source or batch).items)
    counts = item_weights((batch.merged or batch).arrays, model._effective_weights)
    if labels is None:
        by_name = names is not None and schema.item_names is not None
        labels = match_ids(schema.labels(), names) if by_name else np.arange(len(counts))
    known = (labels >= 0) & (labels < schema.n_items)
    return np.bincount(labels[known], counts[known], schema.n_items).astype(np.float64)


class Boards:
    """The boards of some items, one for each group of contexts.

    `data` are the training rankings, if the user has passed them.
    """

    def __init__(
        self,
        model: LinearModel,
        fit: Fit[Any, Any],
        groups: ContextGroups,
        items: Any,
        data: Rankings | None,
        most_items: int,
    ) -> None:
        self._model, self._fit, self._groups, self._data = model, fit, groups, data
        schema = self._schema = model._schema
        inputs, items = schema.inputs, schema.read_items(items)
        if not (inputs.uses_labels or inputs.uses_ids or inputs.items is not None):
            raise refusal(
                f"this {schema.model} tells items apart only by their dyad features, which a board "
                "holds level; ",
                "read the rankings with {item=}, and fit BilinPL",
            )
        with silenced(IdentifiabilityWarning, match="these labels"):
            self._given = inputs.candidates(items)
        size, names = self._given.shape[0], model._describe_items(None, items)[1]
        self._names = pd.Index(range(size) if names is None else names, tupleize_cols=False)
        require_unique(self._names, "items")
        if size > most_items:
            raise TooLargeError(
                advice(
                    f"this compares all pairs of items, and takes at most {most_items:,} items, "
                    f"not {size:,}; ",
                    "name the ones that matter in {items=}",
                )
            )
        self._labels = labels_of(self._given)
        if self._labels is None:
            has_names = names is not None and schema.item_names is not None
            is_named = items is None or has_names or count_axes(items) == 1
            self._labels = (
                match_ids(schema.labels(), self._names) if is_named else np.full(size, -1)
            )
        self._by_identity = schema.uses_labels or bool(schema.formula and schema.formula.identity)
        if self._by_identity and (self._labels < 0).any():
            raise ValueError(
                f"item {show(self._names[np.argmin(self._labels)])} is new, and the model knows "
                "nothing of it; fit on item features to put new items on a board"
            )
        self._items = schema.candidates(items) if schema.formula else self._given
        self._votes = self._count(fit.batch)

    @property
    def have_parameters(self) -> bool:
        """Whether each item has a parameter to itself."""
        return self._by_identity or self._schema.uses_ids

    def each(self, *, keep_unseen: bool = False) -> Iterator[Board]:
        """Yield the boards. With `keep_unseen`, the prior speaks for a label without votes."""
        model, fit, groups = self._model, self._fit, self._groups
        unknown = model._effect_variance * (self._labels < 0)
        is_unseen = (self._votes == 0) & (self._by_identity and not keep_unseen)
        if is_unseen.any():
            _warn_left_out(self._names[is_unseen], "")
        for group, context in enumerate(groups.means()):
            votes = self._votes
            if groups.members is not None and fit.batch is not None:
                votes = self._count(fit.batch, np.flatnonzero(groups.members == group))
            board = Board(self._names, self._gradients(group, context), votes, unknown)
            where = "" if groups.names is None else f" for {show(groups.names[group])}"
            yield self._determined(board.take(~is_unseen), where)

    def _count(self, batch: Batch | None, rankings: Ints | None = None) -> Floats:
        if batch is None:
            counts = getattr(self._model, "_votes", None)
            if counts is None:
                return np.full(len(self._names), np.nan)
        else:
            batch = batch if rankings is None else (batch.source or batch).take(rankings)
            counts = count_votes(self._model, batch, self._data and self._data.item_names)
        return by_label(counts[None], self._labels)[0]

    def _gradients(self, group: int, context: Floats) -> Any:
        size, width = len(self._names), len(self._fit.theta)
        if isinstance(self._fit, LabelFit):
            return sparse.csr_array(
                (np.ones(size), self._labels, np.arange(size + 1)), (size, width)
            )
        offer = all_pairs(context[None], self._items)
        arrays = all_items(offer.arrays)
        if self._schema.n_dyad_features:
            arrays = replace(arrays, features=self._dyad_terms(group))
        ((_, _, rows),) = self._fit.design.rows(replace(offer, arrays=arrays))
        return np.pad(rows, [(0, 0), (0, width - rows.shape[1])])

    def _dyad_terms(self, group: int) -> Floats:
        """Return each item's dyad features: level, but for a formula's terms of the item."""
        formula, mean = self._schema.formula, self._model._online.moments.dyads.mean
        features = np.tile(mean, (len(self._names), 1))
        if formula is not None:
            terms = formula.dyad_terms
            varies = ["items" in self._sides(formula, [term]) for term in terms]
            if kept := tuple(term for term, differs in zip(terms, varies, strict=True) if differs):
                columns = np.repeat(varies, [formula.width([term]) for term in terms])
                reduced = replace(formula, terms=kept, context_parts=(), item_parts=())
                features[:, columns] = self._mean_terms(reduced, group)
        return features

    def _sides(self, formula: Formula, terms: list[Product]) -> set[str]:
        """Return the tables whose columns some terms name."""
        names = (
            name for term in terms for k in term for name in names_in(formula.factors[k].expression)
        )
        return {self._schema._sources.side_of(f"`{name}`") for name in names}

    def _mean_terms(self, formula: Formula, group: int) -> Floats:
        """Return the mean of each item's terms over a group's contexts."""
        inputs, sources, size = self._schema.inputs, self._schema._sources, len(self._names)
        sides = self._sides(formula, formula.dyad_terms)
        shares: Any
        contexts, shares = np.zeros((1, inputs.n_contexts)), np.ones(1)
        if "contexts" in sides:
            row = self._groups.shares[[group]]
            table = dense(self._groups.required_table()[row.indices])
            contexts, places = np.unique(table, axis=0, return_inverse=True)
            shares = np.bincount(places.ravel(), row.data)
        level = self._dyad_level() if "dyads" in sides else np.zeros(inputs.n_dyad_features)
        by_item = sources.candidates(self._given, formula.item_levels)
        item_blocks = formula.evaluate("items", by_item)
        total = np.zeros((size, formula.width(formula.dyad_terms)))
        for part in slices(len(contexts), 1 + _CELLS // total.size):
            offer, by_context = (
                all_pairs(contexts[part], self._given),
                sources.contexts(contexts[part], None),
            )
            arrays = all_items(offer.arrays)
            offer = replace(
                offer, arrays=replace(arrays, features=np.tile(level, (arrays.n_entries, 1)))
            )
            blocks = formula.evaluate("contexts", by_context) | item_blocks
            terms = formula.dyad_features(offer, sources, (by_context, by_item), blocks)
            total += np.tensordot(shares[part], terms.reshape(-1, *total.shape), 1)
        return total

    def _dyad_level(self) -> Floats:
        """Return the mean of the dyad features that the user passes."""
        if self._data is None:
            raise refusal(
                "the formula joins a dyad feature to the items, so the board depends on that "
                "feature's mean; ",
                "pass the training data as {rankings=}",
            )
        arrays = self._schema.inputs.align(self._data._recoded(self._schema.encodings)).arrays
        assert arrays.features is not None
        return np.average(arrays.features, 0, arrays.spread(self._model._effective_weights(arrays)))

    def _determined(self, board: Board, where: str) -> Board:
        """Leave out the items of which nothing is known, and refuse gaps that nothing settles."""
        alpha, schema = self._model.alpha_, self._schema
        if len(board.items) > 1 and (not alpha or (schema.uses_labels and not schema.n_contexts)):
            classes = _classes(self._fit, board.gradients)
            kept = np.isin(classes, classes[board.votes > 0])
            kept |= not kept.any()
            if not alpha and not kept.all():
                _warn_left_out(board.items[~kept], where)
                board = board.take(kept)
            found = np.unique(classes[kept])
            if len(found) > 1:
                items, classes = board.items[kept] if alpha else board.items, classes[kept]
                listed = "; ".join(f"[{show_some(items[classes == c])}]" for c in found[:4])
                facts = (
                    f"the items fall into {len(found):,} groups{where} whose gaps the data do not "
                    "determine, as when they are never compared, or differ only as a control does: "
                    f"{listed}{'; ...' * (len(found) > 4)}; "
                )
                if not alpha:
                    raise refusal(facts, "name one group in {items=}, or fit with {alpha='auto'}")
                warn(f"{facts}only the penalty places the groups", IdentifiabilityWarning)
        if len(board.items) < 2:
            raise ValueError(
                f"the board{where} needs two items or more, and has {len(board.items)}"
            )
        return board


def _classes(fit: Fit[Any, Any], gradients: Any) -> Ints:
    """Return a number for each item, which two share if the data determine their gap."""
    if isinstance(fit, LabelFit):
        return fit.information.groups[gradients.indices]
    null_space = np.linalg.qr(fit.information.null_space)[0]
    probe = gradients @ (null_space @ np.random.default_rng(0).standard_normal(null_space.shape[1]))
    order, classes = np.argsort(probe), np.zeros(len(probe), np.int64)
    classes[order[1:]] = np.cumsum(np.diff(probe[order]) > _ROUNDING)
    return pd.factorize(classes)[0]


def _warn_left_out(items: pd.Index, where: str) -> None:
    warn(
        f"{len(items):,} items are left off the board{where}, since no vote tells of them: "
        f"{show_some(items)}",
        IdentifiabilityWarning,
    )
