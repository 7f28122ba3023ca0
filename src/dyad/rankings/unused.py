"""What the training data hold and a model cannot use: features, and rankings that are all tied."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dyad._utils.messages import UnusedDataWarning, advice, show_some, warn
from dyad._utils.typing import Floats
from dyad.rankings.batch import Batch
from dyad.rankings.container import Rankings
from dyadcore.arrays import CHUNK_ENTRIES, RankingArrays


def describe_features(data: Rankings) -> dict[str, str]:
    """Return the words for the features of each side that has any, by their users' names."""
    found = {}
    for side, table in data._tables().items():
        if table is None or not table.values.shape[1]:
            continue
        encoding, kind = data._encodings[side], side.removesuffix("s")
        names = table.columns if encoding is None else [c.name for c in encoding.columns]
        if names is None or isinstance(names, pd.RangeIndex):
            found[side] = f"the {kind} features ({table.values.shape[1]:,} without names)"
        else:
            found[side] = f"the {kind} features {show_some(names, 8)}"
    return found


def count_tied(data: Batch | Rankings, weights_of: Callable[[RankingArrays], Floats]) -> Floats:
    """Return the number and weight of the rankings lost to a tie, of all, and of the empty lost."""
    arrays, totals = data.arrays if isinstance(data, Batch) else data._arrays, np.zeros((3, 2))
    for span in arrays.stored().spans(16 * CHUNK_ENTRIES):
        part = arrays.between(*span)
        weights = np.ones(len(part)) if part.weights is None else part.weights
        totals[1] += len(part), weights.sum()
        if part.tied is not None or part.open_tail:
            lost = (part.open_tail | (part.lengths > 1)) & (weights_of(part) == 0) & (weights > 0)
            totals[0] += np.count_nonzero(lost), weights[lost].sum()
            lost &= part.lengths == 0
            totals[2] += np.count_nonzero(lost), weights[lost].sum()
    return totals


def warn_about_tied(totals: Floats, model: str, can_count: bool = False) -> None:
    """Warn of the rankings that `count_tied` has found, and name the option if there is one."""
    (count, weight), (n, total), (n_empty, _) = totals
    if count:
        share = "" if (weight, total) == (count, n) else f" (weight {weight:,g} of {total:,g})"
        cause = "as a draw does" if n_empty < count else "since they list none"
        facts = (
            f"{count:,.0f} of {n:,.0f} rankings{share} tie all their items, {cause}; "
            f"{model} learns nothing from these, so its utilities describe only the others"
        )
        remedy = "; to count draws, pass {ties='half'} or {ties='davidson'}"
        warn(advice(facts, remedy * (can_count and bool(n_empty < count))), UnusedDataWarning)
