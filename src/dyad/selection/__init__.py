"""Judging algorithm selectors by their cost, on the folds of ASlib's scenarios."""

from dyad.selection.evaluation import Evaluation
from dyad.selection.peers import PEERS
from dyad.selection.protocol import evaluate
from dyad.selection.scenario import Scenario, read_scenario

__all__ = ["PEERS", "Evaluation", "Scenario", "evaluate", "read_scenario"]
