"""A linear model written out, for inference: the design matrix's rows, and their names."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.memory import dense, require_memory
from dyad._utils.messages import Message, Option, show_some
from dyad.inference.information import DesignRows, refuse_many
from dyad.inference.summary import Coefficients
from dyad.models.linear.formula_names import named_by_formula
from dyad.models.linear.scaling import Scaling
from dyad.models.linear.utility import item_side
from dyad.rankings.batch import Batch, labels_of
from dyad.rankings.ids import explicit_names, match_ids
from dyad.rankings.moments import FeatureMoments
from dyad.rankings.schema import Schema

_CELLS = 1 << 21


def design_rows(
    schema: Schema, scaling: Scaling, moments: FeatureMoments, batch: Batch
) -> DesignRows:
    """Yield the features that θ multiplies. Only the gaps between a ranking's rows count."""
    refuse_many(scaling.size)
    table, width = item_side(batch.items, schema.uses_labels), len(scaling.item_gain)
    for span in batch.arrays.spans(_CELLS // scaling.size):
        chunk = batch.arrays.chunk(span)
        require_memory(32.0 * chunk.n_entries * scaling.size, "x ⊗ y", "use shorter rankings")
        first = span[0] if chunk.context is None else 0
        x = dense(batch.contexts[first + chunk.entry_contexts()])
        x = scaling.scale_rows(np.vstack([x.T, np.ones(len(x))])).T
        if table is None:
            y = 1.0 * (batch.items[chunk.items, None] == np.arange(width))
        else:
            y = dense(table[chunk.items])
            if moments.items is not None and not chunk.varying:
                y = y - moments.items.mean
        rows = np.einsum("er,ec->erc", x, y * scaling.item_gain)
        parts = [rows.reshape(len(x), x.shape[1] * width)]
        if chunk.features is not None:
            parts.append((chunk.features - moments.dyads.mean) * scaling.dyad_gain)
        if scaling.n_effects:
            parts.append(
                1.0 * (labels_of(batch.items)[chunk.items, None] == np.arange(scaling.n_effects))
            )
        yield span, chunk, np.hstack(parts)


def coefficients(schema: Schema, scaling: Scaling, reference: Any, penalised: bool) -> Coefficients:
    """Return the coefficients in the user's units; `reference` is the label to hold at 0."""
    (r, c, d), encodings = schema.widths, schema.encodings
    rows, dyads = _names(schema.context_columns, r, "x"), _names(schema.dyad_columns, d, "z")
    columns = _names(schema.item_columns, c, "y")
    first_rows, first_columns, first_dyads = (
        [] if encoding is None else encoding.references()
        for encoding in (encodings.contexts, encodings.items, encodings.dyads)
    )
    effects, first_effects, place = [], [], 0
    if schema.uses_labels or schema.uses_ids or (schema.formula and schema.formula.identity):
        labels = list(map(str, schema.labels()))
        place = 0 if reference is None else match_ids(schema.labels(), pd.Index([reference]))[0]
        if place < 0:
            raise ValueError(f"there is no item {reference!r}; they are {show_some(labels)}")
        if schema.uses_labels:
            columns, first_columns = labels, [labels[place]]
        elif schema.uses_ids:
            effects = [f"item={label}" for label in labels]
            first_effects = [] if penalised and reference is None else [effects[place]]
    elif reference is not None:
        raise ValueError(
            Message(Option("reference"), " names a label, but this model knows items by features")
        )
    by_row = np.append(np.isin(rows, first_rows), not scaling.intercept)
    is_intercept = np.zeros(scaling.size, bool)
    is_intercept[scaling.blocks["main_effects"]] = True
    sides = (
        (first_rows, rows),
        (first_columns, columns),
        (first_dyads, dyads),
        (first_effects, effects),
    )

    # A constant column has no gain, but the map to the coefficients must be invertible.
    gain, item_gain, dyad_gain = (
        np.where(gains > 0, gains, 1)
        for gains in (scaling.gain, scaling.item_gain, scaling.dyad_gain)
    )
    whole = replace(scaling, gain=gain, item_gain=item_gain, dyad_gain=dyad_gain, intercept=1.0)
    plain = Coefficients(
        pd.Index(
            [f"{row}:{column}" for row in rows for column in columns] + columns + dyads + effects
        ),
        np.array([whole.weights(unit) for unit in np.eye(scaling.size)]).T,
        np.concatenate(
            [
                (by_row[:, None] | np.isin(columns, first_columns)).ravel(),
                np.isin(dyads, first_dyads),
                np.isin(effects, first_effects),
            ]
        ),
        [name for first, side in sides for name in first if name in side],
        is_intercept,
    )
    return plain if schema.formula is None else named_by_formula(plain, schema, scaling, place)


def _names(columns: Any, count: int, letter: str) -> list[str]:
    known = columns is not None and explicit_names(columns) is not None
    return list(map(str, columns)) if known else [f"{letter}{j}" for j in range(count)]
