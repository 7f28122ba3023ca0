"""Shares of first choices, with intervals by the delta method."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit

from dyad._utils.memory import require_memory
from dyad._utils.messages import IdentifiabilityWarning, warn
from dyad._utils.typing import Floats
from dyad.inference.fit import LinearFit, standard_errors
from dyad.inference.information import sum_rows
from dyad.rankings.batch import Batch


def shares_with_gradients(
    fit: LinearFit, batch: Batch, names: pd.Index, doubts: Floats
) -> pd.DataFrame:
    """Return a row for each item on offer in a batch: its share, and then the gradient in θ.

    `doubts` has the prior deviation of each item's effect that θ lacks. Each such item adds a
    column: the shares' change with one deviation.
    """
    arrays = batch.arrays
    weights = np.ones(len(arrays)) if arrays.weights is None else arrays.weights
    weight = weights @ (arrays.open_tail | (arrays.lengths > 0))
    if not weight:
        raise ValueError("there is no context with an item on offer and a positive weight")
    total = np.zeros((len(names), 1 + len(fit.theta)))
    new = np.flatnonzero(doubts)
    require_memory(24.0 * len(names) * len(new), f"{len(new):,} new items", "offer fewer at a time")
    overlaps = np.zeros((len(names), len(new)))
    for span, chunk, rows in fit.design.rows(batch):
        utilities = rows @ fit.theta[: rows.shape[1]]
        chances = np.exp(utilities - chunk.spread(chunk.reduce(np.maximum, utilities)))
        chances /= chunk.spread(chunk.reduce(np.add, chances))
        rows -= chunk.spread(sum_rows(chunk.cells()[0], len(chunk), chances, rows))
        plain, chances = chances, chances * chunk.spread(weights[slice(*span)]) / weight
        if len(new):
            cells, shape = (chunk.items, chunk.offsets), (len(chunk), len(names))
            left, right = (sparse.csr_array((p, *cells), shape) for p in (chances, plain))
            overlaps += (left.T @ right[:, new]).toarray()
        total[:, : 1 + rows.shape[1]] += sum_rows(
            chunk.items, len(names), chances, np.insert(rows, 0, 1, axis=1)
        )
    null_space, gradients = fit.information.null_space, total[:, 1:]
    undetermined = np.linalg.norm(
        gradients @ (null_space / np.linalg.norm(null_space, axis=0)), axis=1
    )
    if (undetermined > 1e-6 * np.linalg.norm(gradients, axis=1) + 1e-12).any():
        warn(
            "these shares depend on a mix of features that never varied in the training data, "
            "so the data do not determine them",
            IdentifiabilityWarning,
        )
    overlaps[new, np.arange(len(new))] -= total[new, 0]
    columns = [*range(total.shape[1]), *(f"new {name!r}" for name in names[new])]
    return pd.DataFrame(np.hstack([total, -overlaps * doubts[new]]), names, columns)


def share_table(
    after: pd.DataFrame, before: pd.DataFrame | None, covariance: Floats, z_crit: float
) -> pd.DataFrame:
    """Return shares with their intervals and, given a baseline's, their change from those."""
    if before is not None:
        names = after.index.append(before.index.difference(after.index, sort=False))
        both = {"index": names, "columns": after.columns.union(before.columns, sort=False)}
        after, before = (side.reindex(**both, fill_value=0.0) for side in (after, before))

    def errors(rows: pd.DataFrame) -> Floats:
        gradients, of_new = np.hsplit(rows.to_numpy()[:, 1:], [len(covariance)])
        return np.hypot(standard_errors(gradients, covariance), np.linalg.norm(of_new, axis=1))

    share, error = after[0], errors(after)
    # On the logit scale, an interval stays between 0 and 1.
    odds, half = logit(share), z_crit * error / np.maximum(share * (1 - share), 1e-100)
    table = pd.DataFrame({"share": share, "std_err": error})
    table["low"], table["high"] = expit(odds - half), expit(odds + half)
    if before is not None:
        change = after - before
        table["change"], half = change[0], z_crit * errors(change)
        table["change_low"], table["change_high"] = change[0] - half, change[0] + half
    return table
