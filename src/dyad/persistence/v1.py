"""Format version 1, as released. Nothing in this file may change.

These are wire names. A class's attributes may be called otherwise; see `registry`.
"""

RECORDS = {
    "Column": "name levels fill flagged",
    "Data": "lists contexts items names item_names context_names feature_names lower_is_better "
    "calibrated anonymous encodings",
    "Encoding": "columns sparse",
    "Encodings": "contexts items dyads",
    "FeatureMoments": "contexts items dyads",
    "Information": "nll chance_nll n_rankings weight whole_weights hessian scatter "
    "sampled_scatter flat",
    "Items": "table names digest n_shards",
    "Lists": "offsets items n_items tied weights context varying features scores open_tail",
    "Moments": "weight mean variance",
    "Network": "widths activation n_contexts n_dyad_features n_item_inputs labels centre gain",
    "Scaling": "centre gain intercept item_gain dyad_gain",
    "Schema": "model n_contexts context_columns n_items item_names items n_dyad_features "
    "dyad_columns uses_labels calibrated encodings keeps_sparse",
    "State": "w moments steps losses validation_losses",
    "Stream": "moments weight steps trace nll",
    "Table": "values columns index is_frame",
    "Transform": "kind utilities deltas",
    "Trees": "roots features thresholds children",
}

_SOLVER = (
    "alpha learning_rate max_iter n_jobs random_state selective solver threshold ties tol verbose"
)
_STOPPING = "early_stopping max_iter n_iter_no_change validation_fraction"
_RANKER = "_contextual _schema _was_float32"
_LINEAR = f"{_SOLVER} fit_intercept scale", f"{_RANKER} _information _scaling _stream _theta"

# Each estimator's parameters, and its private state. Its public fitted attributes are stored too,
# under the names that the API fixes.
ESTIMATORS = {
    "BilinPL": _LINEAR,
    "LinPL": _LINEAR,
    "JointPL": _LINEAR,
    "PlackettLuce": (_SOLVER, _LINEAR[1]),
    "PLNet": (
        f"{_STOPPING} activation alpha batch_size hidden_layer_sizes learning_rate n_jobs "
        "random_state solver ties tol verbose",
        f"{_RANKER} _moments _network _seen _solver_state _weight",
    ),
    "IBPL": ("n_jobs n_neighbors prior scale ties weights", f"{_RANKER} _lists _moments _points"),
    "ForestPL": (
        "max_features min_samples_leaf n_estimators n_jobs pairwise prior random_state splitter "
        "ties verbose",
        f"{_RANKER} _lists _members _moments _starts _trees",
    ),
    "BoostedPL": (
        f"{_STOPPING} alpha learning_rate max_features max_leaf_nodes min_samples_leaf n_jobs "
        "random_state ties verbose",
        f"{_RANKER} _codes _n_outputs _trees _values",
    ),
    "EnsemblePL": ("cv estimators n_jobs random_state ties verbose", _RANKER),
    "SiDRa": (
        "alpha kinds learning_rate max_draws max_steps n_jobs random_state selective threshold "
        "verbose",
        "_columns _rng _scale",
    ),
    "AverageRanks": ("", _RANKER),
    "ConstraintClassification": ("alpha", f"{_RANKER} _W _moments"),
    "IBMallows": ("n_neighbors scale weights", f"{_RANKER} _lists _moments _points"),
    "LinLL": ("alpha", f"{_RANKER} _W _moments"),
    "PairwiseComparison": ("alpha", f"{_RANKER} _coef _moments _pairs"),
    "QueryRankRLS": ("alpha", f"{_RANKER} _W _item_moments _moments"),
    "DyadicUnfolding": (
        "alpha beta dissimilarity gamma init max_iter n_components n_jobs random_state tol verbose",
        "_columns _features _normalised _pulls _reach _transform",
    ),
}
