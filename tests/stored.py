"""Files that users may have stored. Running this writes those that the current version lacks.

A file is never written again: it stands for what is on users' disks.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import dyad
from dyad import baselines
from dyad.persistence import versions

FOLDER = Path(__file__).with_name("stored_files")
PEOPLE = pd.DataFrame({"age": [np.nan, *range(21, 44)], "city": ["Bonn", "Köln", "Ulm"] * 8})
DRINKS = pd.DataFrame({"price": [2.0, 3.0, 3.5]}, index=["tea", "café", "juice"])

MODELS = [
    dyad.BilinPL(),
    dyad.LinPL(),
    dyad.JointPL(),
    dyad.PlackettLuce(),
    dyad.PLNet(hidden_layer_sizes=3, tol=0.1, random_state=0),
    dyad.IBPL(),
    dyad.ForestPL(n_estimators=3, random_state=0),
    dyad.BoostedPL(max_iter=3, min_samples_leaf=3, random_state=0),
    dyad.EnsemblePL(estimators=[dyad.BilinPL(), dyad.BilinPL(alpha=1)], random_state=0),
    dyad.SiDRa(max_steps=50, random_state=0),
    dyad.DyadicUnfolding(),
    *(getattr(baselines, name)() for name in baselines.__all__ if name != "Popularity"),
]
# The models that version 3 added.
SINCE_3 = [
    baselines.Popularity(),
    dyad.FactorPL(n_components=2, ids="both", alpha=0.3, random_state=0),
    dyad.SelectorPL(n_estimators=6, random_state=0),
    dyad.MixedPL(
        random={"price": "normal"}, formula="own + price * age", n_draws=50, random_state=0
    ),
    dyad.LatentClassPL(membership=["city"], alpha=1, n_init=2, random_state=0),
]


# Models that fill what version 2 added, by the name of their files.
SINCE_2 = {
    "item-effects": dyad.BilinPL(item_effects=True),
    "label-effects": dyad.LinPL(item_effects=True),
    "formula": dyad.BilinPL(formula="own + price * (bs(age, df=4) + city) + log(price):own"),
    "strengths": dyad.LinPL(alpha={"interactions": 3, "main_effects": 0.1, "dyad_features": 1}),
    "stack-with-ids": dyad.EnsemblePL(
        estimators=[dyad.BilinPL(item_effects=True), dyad.BilinPL(alpha=1)], random_state=0
    ),
}


@cache
def rankings():
    return rankings_with_layout()._replace(layout=None)


@cache
def rankings_with_layout():
    person, drink = np.divmod(np.arange(72), 3)
    table = pd.DataFrame({"ranking": person, "item": DRINKS.index[drink]})
    table["score"] = (person * 7 + drink * 5) % 11 + 6 * (person % 3 == drink)
    table["own"] = 1.0 * ((person + drink) % 4 == 0)
    contexts = PEOPLE.reset_index(names="ranking")
    return dyad.read(table, contexts, DRINKS, dyad_features="own", missing="impute")


def draws_and_tails():
    ranks = [[1, 2, 3], [2, 1, 1], [1, np.nan, np.nan], [2, 2, 1], [3, 1, 2], [np.nan, 1, np.nan]]
    return dyad.Rankings.from_ranks(ranks, unranked="below")


def davidson_answers(model, data):
    return np.append(model.summary()[["coef", "std_err"]], model.log_likelihood(data))


def fitted(model):
    if isinstance(model, dyad.SiDRa):
        return model.fit(rankings().contexts / 40, PEOPLE["city"])
    if isinstance(model, dyad.DyadicUnfolding):
        return model.fit(-rankings().to_ranks())
    return model.fit(rankings())


def answers(model):
    """Return some of a model's results, as one vector."""
    if isinstance(model, dyad.SiDRa):
        return model.similarity(rankings().contexts[:3]).ravel()
    if isinstance(model, dyad.DyadicUnfolding):
        return np.append(model.item_embedding_, model.score())
    errors = model.summary()["std_err"].dropna() if isinstance(model, dyad.JointPL) else []
    return np.append(model.utilities(rankings()[:4]), errors)


if __name__ == "__main__":
    (folder := FOLDER / f"v{len(versions.VERSIONS)}").mkdir(parents=True, exist_ok=True)
    if not (path := folder / "sampled.dyad").exists():
        members = [kind(max_samples=20, random_state=0) for kind in (dyad.ForestPL, dyad.BoostedPL)]
        members[0].set_params(n_estimators=2)
        members[1].set_params(max_iter=3, min_samples_leaf=3)
        fitted(model := dyad.EnsemblePL(estimators=members, random_state=0)).save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(model).tolist()) + "\n")
    if not (path := folder / "layout.dyad").exists():
        (model := dyad.BilinPL().fit(rankings_with_layout())).save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(model).tolist()) + "\n")
        rankings_with_layout().save(folder / "rankings.dyad")
    if not (path := folder / "davidson.dyad").exists():
        (model := dyad.PlackettLuce(alpha=0, ties="davidson").fit(draws_and_tails())).save(path)
        found = davidson_answers(model, draws_and_tails()).tolist()
        path.with_suffix(".json").write_text(json.dumps(found) + "\n")
        draws_and_tails().save(folder / "tails.dyad")
    if not (path := folder / "DeepPL.dyad").exists():
        from dyad.torch import DeepPL, TwoTower

        towers = TwoTower(n_components=2, hidden_layer_sizes=3, cosine=True)
        fitted(model := DeepPL(towers, schedule="cosine", max_iter=3, random_state=0)).save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(model).tolist()) + "\n")
    for model in SINCE_3:
        if not (path := folder / f"{type(model).__name__}.dyad").exists():
            fitted(model).save(path)
            path.with_suffix(".json").write_text(json.dumps(answers(model).tolist()) + "\n")
