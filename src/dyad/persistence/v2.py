"""Format version 2: version 1, with the additions below.

Each has the value that it takes in a version-1 file. Whatever has just those values is written as
version 1.
"""

from typing import Any

_LINEAR = ("BilinPL", "LinPL", "JointPL", "PlackettLuce")

FIELDS: dict[str, dict[str, Any]] = {
    "Scaling": {"n_effects": 0},
    "Schema": {"uses_ids": False, "formula": None, "source": None},
    **{name: {"_alphas": None, "_item_effects": None} for name in _LINEAR},
    "IBPL": {"_quantiles": None, "_shrinkage": None},
    "ForestPL": {"_quantiles": None},
    "BoostedPL": {"_trends": None},
    "EnsemblePL": {"_weights_for_new": None, "_unseen": None},
}
PARAMETERS: dict[str, dict[str, Any]] = {
    name: {"item_effects": False, "formula": None} for name in _LINEAR[:3]
}
RECORDS: dict[str, str] = {
    "Factor": "expression side names spans_constant levels states",
    "Formula": "text factors terms context_parts item_parts identity item_levels",
}
