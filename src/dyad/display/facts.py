"""A fit's statistics in words."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from dyad.display.cells import printable

_SCALES = {"elo": "the Elo scale", "logit": "the logit scale"}


def fit_lines(facts: Mapping[Any, Any]) -> list[str]:
    """Return what a table's ``attrs`` say of the fit behind it; they may say nothing."""
    lines = []
    if {"model", "n_rankings", "errors"} <= facts.keys():
        ties = "" if facts.get("ties", "efron") == "efron" else f"; ties: {facts['ties']}"
        people = f" of {facts['n_people']:,} people" if "n_people" in facts else ""
        lines.append(
            f"{facts['model']} on {facts['n_rankings']:,.0f} rankings{people}{ties}; "
            f"errors: {facts['errors']}"
        )
    if {"log_likelihood", "null_log_likelihood", "df", "aic", "bic"} <= facts.keys():
        criteria = f", AIC {facts['aic']:.2f}, BIC {facts['bic']:.2f}"
        lines.append(
            f"Log-likelihood {facts['log_likelihood']:.3f} "
            f"(chance {facts['null_log_likelihood']:.3f}), df {facts['df']:.4g}"
            + ("" if pd.isna(facts["aic"]) else criteria)
        )
    if facts.get("references"):
        lines.append(f"References, held at 0: {', '.join(facts['references'])}")
    if facts.get("lognormal"):
        names = ", ".join(f"{name} ({sign})" for name, sign in facts["lognormal"].items())
        lines.append(f"Log-normal, with estimates for the logarithm of the taste's size: {names}")
    if facts.get("scale") in _SCALES and "level" in facts:
        lines.append(
            f"Scores on {_SCALES[facts['scale']]}, with {100 * facts['level']:g}% intervals; "
            "the ranges of ranks hold for all items at once"
        )
    if "price" in facts:
        lines.append(f"Willingness to pay, in units of {facts['price']}")
        if "statistic" in facts:
            lines[-1] += f"; wtp is the {facts['statistic']} over people"
    if facts.get("controls"):
        lines.append(f"Controls, held level: {', '.join(map(str, facts['controls']))}")
    return list(map(printable, lines))
