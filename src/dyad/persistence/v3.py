"""Format version 3: version 2, with the additions below and the values that they have there."""

from typing import Any

# A layout holds the options with which a table was read, as JSON. Times are those of a log.
FIELDS: dict[str, dict[str, Any]] = {
    "Data": {"layout": None, "times": None},
    "Schema": {"layout": None},
    **{name: {"_votes": None} for name in ("BilinPL", "LinPL", "JointPL", "PlackettLuce")},
}
PARAMETERS: dict[str, dict[str, Any]] = {
    name: {"max_samples": "auto"} for name in ("ForestPL", "BoostedPL")
} | {name: {"device": None} for name in ("BilinPL", "LinPL", "JointPL", "PlackettLuce", "SiDRa")}

_MIXTURE = (
    "formula item_effects reference alpha ties tol max_iter random_state n_jobs verbose",
    "_schema _was_float32 _contextual _linear _reference _free _columns _owners _one_context "
    "_theta _curvature _totals _population _by_id _posterior _moments",
)
# `module` is a ready module's options or another's name, and `module_` its arrays by name.
ESTIMATORS = {
    "dyad.torch.DeepPL": (
        "module context_shape item_shape learning_rate schedule weight_decay batch_size shuffle "
        "max_iter early_stopping validation_fraction n_iter_no_change tol ties device "
        "random_state verbose",
        "_schema _was_float32 _contextual _seen",
    ),
    "Popularity": ("", "_schema _was_float32 _contextual"),
    "FactorPL": (
        "n_components ids alpha feature_alpha length_discount n_negatives ties tol max_iter "
        "random_state n_jobs verbose",
        "_schema _was_float32 _contextual _contexts _items _prior _explained _by_position",
    ),
    "SelectorPL": (
        "cutoff presolve n_estimators random_state n_jobs verbose",
        "_schema _was_float32 _contextual _pairs _forest _kernel _has_runs _overall _single_best",
    ),
    "MixedPL": (f"random correlated n_draws {_MIXTURE[0]}", f"{_MIXTURE[1]} _random _draws"),
    "LatentClassPL": (f"n_classes membership n_init {_MIXTURE[0]}", f"{_MIXTURE[1]} _membership"),
}
RECORDS = {
    "Curvature": "basis hessian meats",
    "Draws": "cells shifts n",
    "Membership": "encoding columns width kept",
    "PanelTotals": "n_rankings weight chance is_whole",
    "RandomTastes": "tastes signs correlated",
    "CostPairs": "losses pairs",
    "CostForest": "quantiles trees starts members weights",
    "ItemKernel": "labels moments points precision",
    "Embedding": "by_id coef centre",
    "ContextPrior": "alpha spread blur discount typical_size",
}


def has_new_values(name: str, fields: dict[str, Any]) -> bool:
    """Return whether rankings mark a censored tail, by a 2 in `tied`."""
    return name == "Lists" and fields["tied"] is not None and fields["tied"].max(initial=0) > 1
