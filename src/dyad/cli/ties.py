"""Picking the rule for ties that suits a layout, for a user who has chosen none."""

import argparse
from collections.abc import Iterable
from typing import Any

import numpy as np

from dyad import BoostedPL, Rankings
from dyad.cli.reading import say
from dyad.io.table.options import stored_layout
from dyad.models.mixture.base import MixtureModel
from dyad.models.parametric import ParametricPL

_MEANINGS = {
    "half": "a draw counts as half a win for each side",
    "best_worst": "the best is picked from all items, and then the worst from the rest",
}


def pick_ties(models: list[Any], parts: Iterable[Rankings], args: argparse.Namespace) -> str | None:
    """Give the models that take it the rule that suits the data, say so, and return it."""
    if args.ties is not None or any(pair.partition("=")[0] == "ties" for pair in args.set):
        return None
    takers = [m for m in models if takes_every_rule(m) or isinstance(m, MixtureModel)]
    rule = _suitable(parts) if takers else None
    if rule is None:
        return None
    for model in takers:
        if isinstance(model, MixtureModel) and rule not in model._rules:
            raise ValueError(
                f"{type(model).__name__} cannot count a draw as half a win; pass --ties efron to "
                "leave the draws out"
            )
    for model in takers:
        model.set_params(ties=rule)
    names = " and ".join(type(model).__name__ for model in takers)
    which = f" for {names}" if len(takers) < len(models) else ""
    say(f"Using --ties {rule}{which}: {_MEANINGS[rule]}")
    return rule


def _suitable(parts: Iterable[Rankings]) -> str | None:
    for part in parts:
        layout = stored_layout(part._layout)
        if "worst" in layout or "marks" in layout or _are_marks(part):
            return "best_worst"
        if "sides" not in layout:
            break
        if part._arrays.tied is not None:
            return "half"
    return None


def _are_marks(rankings: Rankings) -> bool:
    """Return whether each ranking's scores are one 1, one −1, and 0 for the items between."""
    arrays = rankings._arrays
    scores = arrays.scores
    if scores is None or arrays.tied is None or arrays.open_tail:
        return False
    answered = np.flatnonzero(arrays.lengths)
    firsts, lasts = scores[arrays.offsets[answered]], scores[arrays.offsets[answered + 1] - 1]
    are_ends = (np.abs(firsts) == 1) & (firsts == -lasts)
    return bool(are_ends.all() and np.count_nonzero(scores) == 2 * len(answered))


def takes_every_rule(model: Any) -> bool:
    """Return whether a model can learn from draws, and from best and worst."""
    return isinstance(model, ParametricPL | BoostedPL) and getattr(model, "solver", None) != "mm"
