"""Turning on item effects where they help, for a user who has chosen no model."""

import argparse
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.base import clone

from dyad import Rankings
from dyad._utils.messages import silenced
from dyad.cli.reading import is_log, say

# In utility: a deviation below this changes the odds of a pair by about a tenth or less.
_LEAST_SPREAD = 0.07
_MOST_RANKINGS = 100_000  # in the trial fit


def left_open(args: argparse.Namespace) -> bool:
    """Return whether the user has left the form of the model to us."""
    settings = {pair.partition("=")[0] for pair in args.set}
    chosen = any(value is not None for value in (args.model, args.alpha, args.formula))
    return not chosen and not settings & {"alpha", "item_effects", "formula"}


def effects_help(model: Any, rankings: Rankings) -> bool:
    """Return whether item effects say something that the items' features cannot.

    Their penalty is chosen on held-out contexts, so effects that do not help come out near 0.
    """
    if rankings._items is None or rankings._anonymous or is_log(rankings._layout):
        return False
    step = 1 + (len(rankings) - 1) // _MOST_RANKINGS
    trial = clone(model).set_params(item_effects=True, solver="lbfgs", selective=False)
    with silenced(Warning):  # the real fit repeats those that concern it
        trial.fit(rankings[::step] if step > 1 else rankings)
    return _unexplained_spread(trial) > _LEAST_SPREAD


def say_effects(where: str = "") -> None:
    """Tell the user that item effects are on."""
    say(
        f"Item effects are on{where}, since the items differ in ways that their features do not "
        "show; --model BilinPL leaves them off"
    )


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
