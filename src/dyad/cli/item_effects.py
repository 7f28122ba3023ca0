"""Turning on item effects where they help, for a user who has chosen no model."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.base import clone

# In utility: a deviation below this changes the odds of a pair by about a tenth or less.
_LEAST_SPREAD = 0.07


def left_open(args: argparse.Namespace) -> bool:
    """Return whether the user has left the form of the model to us."""
    settings = {pair.partition("=")[0] for pair in args.set}
    chosen = args.model_given or args.alpha is not None or args.formula is not None
    return not chosen and not settings & {"alpha", "item_effects", "formula"}


def fit_with_useful_effects(model: Any, fit: Callable[[Any], Any]) -> Any:
    """Return the model with item effects if they say what the items' features cannot.

    Their penalty is chosen on held-out contexts, so effects that do not help come out near 0.
    """
    with_effects = fit(clone(model).set_params(item_effects=True))
    if _unexplained_spread(with_effects) > _LEAST_SPREAD:
        return with_effects
    return fit(model)


def _unexplained_spread(model: Any) -> float:
    """Return the deviation of the item effects about their regression on the item features."""
    table, effects = model._schema.items.values, model.item_effects_.astype(np.float64)
    moments = model._online.moments.items
    gain = moments.gain(centred=True)

    def centred(values: Any) -> Any:
        return values - values.mean()

    regression = LinearOperator(
        table.shape,
        matvec=lambda weights: centred(table @ (gain * weights)),
        rmatvec=lambda values: gain * (centred(values) @ table),
        dtype=float,
    )
    return float(lsqr(regression, centred(effects), iter_lim=1000)[3] / np.sqrt(len(effects)))
