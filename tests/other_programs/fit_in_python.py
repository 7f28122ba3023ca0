"""Fit the tables with choix, xlogit and scikit-learn, and store their results in python.json."""

import json
import platform
from importlib.metadata import version
from pathlib import Path

import choix
import numpy as np
import pandas as pd
from sklearn.manifold import smacof
from xlogit import MixedLogit

HERE = Path(__file__).parent


def number(items):
    return items.map("abcde".index).to_numpy()


def bradley_terry():
    votes = pd.read_csv(HERE / "votes.csv").query("score != 0.5")
    pairs = np.column_stack([number(votes["first"]), number(votes["second"])])
    pairs = np.where(votes[["score"]] == 1, pairs, pairs[:, ::-1])
    return {"log_worths": choix.ilsr_pairwise(5, pairs, tol=1e-12).tolist()}


def plackett_luce():
    survey = pd.read_csv(HERE / "survey.csv").sort_values(["person", "rank"])
    orderings = number(survey["item"]).reshape(-1, 5)
    return {"log_worths": choix.ilsr_rankings(5, orderings, tol=1e-12).tolist()}


def mixed_logit(random, sign=1):
    """xlogit wants every item in every task, and its log-normal tastes are positive."""
    choices = pd.read_csv(HERE / "choices.csv").assign(offered=1).set_index(["task", "item"])
    table = choices.unstack(fill_value=0).stack().reset_index()
    table["price"] *= sign
    names, model = ["price", "quality"], MixedLogit()
    model.fit(
        table[names],
        table["chosen"],
        names,
        alts=table["item"],
        ids=table["task"],
        panels=table.groupby("task")["person"].transform("max"),
        avail=table["offered"],
        randvars=random,
        n_draws=2000,
        init_coeff=np.array([0, 0, 0.5, 0.5]),
        num_hess=True,
        random_state=0,
        verbose=0,
    )
    if not model.convergence:
        raise RuntimeError(model.estimation_message)
    return {
        "coef": dict(zip(model.coeff_names, model.coeff_, strict=True)),
        "std_err": dict(zip(model.coeff_names, model.stderr, strict=True)),
        "log_likelihood": model.loglikelihood,
    }


def smacof_steps():
    points = pd.read_csv(HERE / "points.csv").to_numpy()
    embedding, _ = smacof(points[:, 2:], init=points[:, :2], n_init=1, max_iter=5, eps=0)
    return {"embedding": embedding.tolist()}


if __name__ == "__main__":
    results = {
        "bradley_terry": ("choix", bradley_terry()),
        "plackett_luce": ("choix", plackett_luce()),
        "mixed_normal": ("xlogit", mixed_logit({"price": "n", "quality": "n"})),
        "mixed_lognormal": ("xlogit", mixed_logit({"price": "ln", "quality": "n"}, sign=-1)),
        "smacof_5_steps": ("scikit-learn", smacof_steps()),
    }
    stored = {
        "command": "python fit_in_python.py",
        "language": f"Python {platform.python_version()}",
        "cases": {
            name: {"program": f"{program} {version(program)}", **values}
            for name, (program, values) in results.items()
        },
    }
    (HERE / "python.json").write_text(json.dumps(stored, indent=2) + "\n")
