"""What the X, y and sample_weight of an estimator mean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas, index_of
from dyad.rankings.alignment import RowIds, align_rows
from dyad.rankings.checks import check_row_count
from dyad.rankings.container import Rankings
from dyad.rankings.encoding import NO_ENCODINGS, Encodings, read_encoded
from dyad.rankings.schema import Schema
from dyad.rankings.tables import Table, count_axes, read_table
from dyad.rankings.targets import read_target


def read_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    model: str,
    known: Schema | None = None,
    encodings: Encodings = NO_ENCODINGS,
) -> Rankings:
    """Read the arguments of `fit` or `score`, in the `encodings` unless a schema is `known`."""
    encodings = encodings if known is None else known.encodings
    if isinstance(X, Rankings):
        if y is not None:
            raise ValueError("X already holds the rankings, so y must be left out")
        return X._checked()._recoded(encodings)._reweighted(sample_weight)
    first = X[0] if isinstance(X, list | tuple) and X else None
    if y is None and (isinstance(X, str | PathLike) or isinstance(first, Rankings | PathLike)):
        raise ValueError(
            "files and shards go only into the fit of a linear model, PLNet, FactorPL or DeepPL; "
            "here, pass one Rankings, from dyad.read or Rankings.load"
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
    X = as_pandas(X)
    X = list(X) if isinstance(X, Iterator) else X
    if X is not None and count_axes(X) == 3:
        data = with_cube(data, X)
    elif isinstance(X, pd.DataFrame) and _ignores_contexts(known, encodings):
        check_row_count(len(X), len(data), "X")
    elif X is not None:
        data = _with_contexts(data, read_encoded(X, encodings.contexts, "X"))
    return data._recoded(encodings)._reweighted(sample_weight)


def row_ids(X: Any) -> RowIds:
    """Return who the rows of a prediction are."""
    return X._row_ids() if isinstance(X, Rankings) else RowIds(index_of(X))


def _ignores_contexts(known: Schema | None, encodings: Encodings) -> bool:
    """Return whether a formula needs no context column, so that X may hold anything."""
    if known is not None:
        return known.formula is not None and not known.inputs.n_contexts
    return encodings.contexts is not None and not encodings.contexts.columns


def _with_contexts(data: Rankings, X: Table) -> Rankings:
    """Return the rankings with a row of X each, in place of any contexts that they have."""
    given, rows = X.ids, data._source_rows
    # An X without ids, beside contexts that the rankings have, is most likely made from those.
    X = data._row_ids().align(X, "X") if data._contexts is None else align_rows(X, data.names, "X")
    if given is not None and X.ids is not None and X.ids.equals(data.names):
        rows = None if given.equals(X.ids) else given.get_indexer(X.ids)
    if data._arrays.varying:
        raise ValueError(
            "X gives each ranking one context, but in these rankings the context varies; pass "
            "the rankings alone, with their contexts inside"
        )
    check_row_count(len(X), len(data), "X")
    encodings = replace(data._encodings, contexts=None)
    data = data._with_arrays(context=None)
    return data._replace(contexts=X, context_names=None, encodings=encodings, source_rows=rows)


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
