"""Stored files of special data, and checkpoints. Running this writes those that are missing.

A file is never written again: it stands for what is on users' disks. The data come from
RandomState, whose stream NumPy keeps fixed.
"""

import json
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import stored
from scipy import sparse
from sklearn.base import clone

import dyad
from dyad import BilinPL, Rankings, baselines
from dyad._utils.progress import Progress
from dyad.solvers import checkpoint

FOLDER = stored.FOLDER / "v1" / "cases"
N, K = 40, 5


@cache
def data(kind):
    rng = np.random.RandomState(0)
    X, Y = rng.randint(-4, 5, (N, 3)) / 2, rng.randint(-4, 5, (K, 2)) / 2
    Z = rng.randint(0, 3, (N, K, 2)) / 2
    scores = (X[:, :2] + 0.5) @ Y.T / 2 + Z[..., 0] + rng.gumbel(size=(N, K))
    best_first = np.argsort(-scores, axis=1)
    if kind == "plain":
        return Rankings.from_scores(scores, contexts=X, items=Y)
    if kind == "float32":
        X, Y, Z = (table.astype(np.float32) for table in (X, Y, Z))
        return Rankings.from_scores(scores.round(), contexts=X, items=Y, dyad_features=Z)
    if kind == "sparse":
        X, Y = (sparse.csr_array(np.maximum(table, 0)) for table in (X, Y))
        return Rankings.from_orderings(
            best_first, contexts=X, items=Y, weights=1 + X[:, [0]].sum(1)
        )
    if kind == "top-k":
        return Rankings.from_orderings(best_first[:, :2], K, "below", contexts=X)
    if kind == "labels":
        return Rankings.from_scores(pd.DataFrame(scores, columns=list("vwxyz")), contexts=X)
    if kind == "multi-label":
        return Rankings.from_multilabel(1 * (scores > 1), contexts=X)
    if kind == "varying":
        pairs = [[(i, row[0]), ((i + 1) % N, row[-1])] for i, row in enumerate(best_first)]
        return Rankings.from_dyads(pairs, contexts=X, items=Y)
    assert kind == "categories"
    task, item = np.divmod(np.arange(N * K), K)
    table = pd.DataFrame({"task": task, "item": item + 10, "score": scores.ravel()})
    table["person"] = [f"p{number}" for number in task // 2]
    table["shelf"] = np.array(["low", "middle", "top"])[(2 * Z[..., 0]).astype(int).ravel()]
    people = pd.DataFrame({"person": table["person"].unique(), "age": X[:20, 0]})
    people["region"] = ["north", "south", None, "west"] * 5
    items = pd.DataFrame({"item": range(10, 15), "brand": [7, 7, 9, 9, 11], "size": Y[:, 0]})
    layout = {"ranking": "task", "context": "person", "dyad_features": "shelf"}
    return dyad.read(table, people, items, categorical="brand", missing="impute", **layout)


DATA = ["float32", "sparse", "top-k", "labels", "multi-label", "varying", "categories"]
_NETWORK = {"hidden_layer_sizes": 3, "random_state": 0}
_NET = dyad.PLNet(tol=0.1, **_NETWORK)
_BOOSTED = dyad.BoostedPL(max_iter=3, min_samples_leaf=3, random_state=0)
_FOREST = dyad.ForestPL(n_estimators=3, pairwise=True, random_state=0)
_MEMBERS = [dyad.LinPL(), _NET, _FOREST, dyad.IBPL()]
_MODELS = {
    "float32": [BilinPL(), dyad.JointPL(alpha=0, ties="breslow"), _NET, dyad.IBPL()],
    "sparse": [BilinPL(), _NET, baselines.QueryRankRLS()],
    "top-k": [dyad.PlackettLuce(), dyad.LinPL(solver="sgd", random_state=0), _FOREST],
    "labels": [_NET, _BOOSTED, dyad.EnsemblePL(estimators=_MEMBERS, cv=2, random_state=0)],
    "multi-label": [dyad.LinPL()],
    "varying": [BilinPL(alpha=1)],
    "categories": [BilinPL(), _NET, _BOOSTED],
}
MODELS = {
    f"{kind}-{type(model).__name__}": (kind, model)
    for kind, models in _MODELS.items()
    for model in models
}
# Each fit was stopped in the given step of its progress; a negative one counts from the end.
CHECKPOINTS = {
    "lbfgs": (BilinPL(alpha=1), 4),
    "lbfgs-choosing-alpha": (BilinPL(), 8),
    "lbfgs-after-alpha": (BilinPL(), -2),
    "mm": (BilinPL(alpha=1, solver="mm"), 4),
    "sgd": (BilinPL(alpha=1, solver="sgd", random_state=0), 6),
    "network-adam": (dyad.PLNet(tol=1e-2, **_NETWORK), 30),
    "network-sbp": (dyad.PLNet(solver="sbp", tol=1e-2, **_NETWORK), 30),
    "network-lbfgs": (dyad.PLNet(solver="lbfgs", alpha=1, tol=1e-6, **_NETWORK), -8),
}


def answers(model, kind):
    """Return a model's utilities and errors, and its utilities after it has learnt on."""
    rankings = data(kind)
    found = {"utilities": model.utilities(rankings[:4])}
    if hasattr(model, "shares") and kind != "varying":
        found["errors"] = model.shares(rankings, weight_type="frequency", robust=True)["std_err"]
    if hasattr(model, "partial_fit"):
        model.set_params(random_state=0).partial_fit(rankings[:10])
        found["continued"] = model.utilities(rankings[:4])
    return {name: np.asarray(values, float).tolist() for name, values in found.items()}


def count_steps(model, path=None, stop_at=None):
    """Fit the plain data, and return the steps that it took; interrupt it in step `stop_at`."""
    steps = []

    def step(*_, **__):
        steps.append(1)
        if len(steps) == stop_at:
            raise KeyboardInterrupt

    with patch.object(Progress, "step", step), patch.object(checkpoint, "_PAUSE", 0):
        try:
            model.fit(data("plain"), checkpoint=path)
        except KeyboardInterrupt:
            if stop_at is None:
                raise
    return len(steps)


def write_missing():
    FOLDER.mkdir(exist_ok=True)
    for kind in DATA:
        if not (path := FOLDER / f"{kind}.dyad").exists():
            data(kind).save(path)
    if not (FOLDER / "categories-shards").exists():
        data("categories").save_shards(FOLDER / "categories-shards", 2)
    for name, (kind, model) in MODELS.items():
        if not (path := FOLDER / f"{name}.dyad").exists():
            clone(model).fit(data(kind)).save(path)
            found = answers(dyad.load(path), kind)
            path.with_suffix(".json").write_text(json.dumps(found) + "\n")
    for name, (model, stop_at) in CHECKPOINTS.items():
        if not (path := FOLDER / f"checkpoint-{name}.dyad").exists():
            whole = count_steps(finished := clone(model))
            count_steps(clone(model), path, stop_at % whole)
            found = {"steps": whole, "utilities": finished.utilities(data("plain")[:4]).tolist()}
            path.with_suffix(".json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    write_missing()
