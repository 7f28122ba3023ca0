"""Judging algorithm selectors by their cost, on the folds of ASlib's scenarios."""

from dyad.selection import peers
from dyad.selection.aslib import read_scenario
from dyad.selection.evaluation import Evaluation
from dyad.selection.protocol import evaluate
from dyad.selection.scenario import Scenario

#: The names of the selectors, made of scikit-learn's forests, that `evaluate` takes as models.
PEERS = peers.PEERS

__all__ = ["PEERS", "Evaluation", "Scenario", "evaluate", "read_scenario"]
