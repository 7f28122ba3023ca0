"""The large workloads of serial.py and threads.py.

Each returns its title, and a call that takes `n_jobs` and returns the numbers that it found.
"""

import argparse
import warnings
from functools import partial

import interactions
import numpy as np
import pandas as pd
import workloads
from scipy.spatial.distance import cdist

import dyad


def loss(sized):
    n = sized(2_000_000)
    utilities = np.random.default_rng(0).standard_normal(10 * n)
    data = dyad.Rankings.from_csr(np.arange(n + 1) * 10, np.tile(np.arange(10, dtype=np.int32), n))
    title = f"pl_loss, {n:,} rankings of 10"
    return title, lambda n_jobs: dyad.pl_loss(utilities, data, n_jobs=n_jobs)[1]


def fit_linear(data, n_jobs):
    return dyad.BilinPL(alpha=1, n_jobs=n_jobs).fit(data).coef_


def bilinear(n):
    return f"BilinPL, {n:,} rankings of 10", partial(fit_linear, workloads.embedded(n, 10, 64, 32))


def votes(sized):
    data = workloads.embedded(n := sized(1_000_000), 2, 384, 384, decay=1.0)
    return f"BilinPL, {n:,} votes, 384 + 384", partial(fit_linear, data)


def network(sized):
    data = workloads.embedded(n := sized(200_000), 10, 64, 32)
    options = {"solver": "adam", "batch_size": 256, "max_iter": 1, "early_stopping": False}

    def call(n_jobs):
        model = dyad.PLNet(hidden_layer_sizes=128, random_state=0, n_jobs=n_jobs, **options)
        return model.fit(data).coefs_[0]

    return f"PLNet, an epoch of {n:,} rankings", call


def factors(sized):
    n_users = sized(40_000)
    log = interactions.simulate(n_users, sized(20_000), 61 * n_users)
    data = dyad.Rankings.from_interactions(log)
    title = f"FactorPL, {log.nnz:,} interactions"
    return (
        title,
        lambda n_jobs: dyad.FactorPL(random_state=0, n_jobs=n_jobs).fit(data).item_vectors(),
    )


def mixed(sized):
    rng, n_people = np.random.default_rng(0), sized(1000)
    person = np.repeat(np.arange(n_people), 12)
    features, tastes = rng.standard_normal((len(person), 4, 6)), rng.normal(1, 1, (n_people, 6))
    utilities = np.einsum("nkd,nd->nk", features, tastes[person]) + rng.gumbel(
        size=(len(person), 4)
    )
    table = pd.DataFrame(features.reshape(-1, 6), columns=list("abcdef")).assign(
        person=person.repeat(4),
        task=np.arange(len(person)).repeat(4),
        chosen=(utilities == utilities.max(axis=1, keepdims=True)).ravel(),
    )
    data = dyad.read(
        table, ranking="task", context="person", chosen="chosen", dyad_features=list("abcdef")
    )

    def call(n_jobs):
        model = dyad.MixedPL(n_draws=sized(1000), random_state=0, n_jobs=n_jobs)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "n_draws=")
            return model.fit(data).summary()["coef"].to_numpy()

    return f"MixedPL, {n_people:,} people, 6 tastes", call


def smacof(sized):
    points = np.random.default_rng(0).standard_normal((sized(4000), 5))
    run = partial(dyad.smacof, cdist(points, points), init=points[:, :2], max_iter=100, tol=0)
    return (
        f"SMACOF, {len(points):,} points, 100 iterations",
        lambda n_jobs: run(n_jobs=n_jobs).embedding,
    )


def sidra(sized):
    rng, n = np.random.default_rng(0), sized(20_000)
    X, labels = rng.random((n, min(n, 4096)), np.float32), rng.integers(20, size=n)
    model = partial(dyad.SiDRa, max_steps=n // 4, random_state=0)
    title = f"SiDRa, {n:,} samples, {n // 4:,} steps"
    return title, lambda n_jobs: model(n_jobs=n_jobs).fit(X, labels).coef_


def top_k(sized):
    data, rng = workloads.embedded(1000, 10, 64, 64), np.random.default_rng(0)
    model = dyad.BilinPL(alpha=1).fit(data)
    items = rng.standard_normal((sized(1_000_000), 64), np.float32)
    title = f"top_k, 1,000 by {len(items):,}"
    return title, lambda n_jobs: model.set_params(n_jobs=n_jobs).top_k(data.contexts, 10, items)[0]


WORKLOADS = {
    "pl_loss": loss,
    "fit": lambda sized: bilinear(sized(200_000)),
    "large_fit": lambda sized: bilinear(sized(2_000_000)),
    "votes": votes,
    "network": network,
    "factors": factors,
    "mixed": mixed,
    "smacof": smacof,
    "sidra": sidra,
    "top_k": top_k,
}


def chosen_workloads(description):
    """Return the names on the command line, and the function that scales a count by --size."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--size", type=float, default=1.0, help="share of the full size to run")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)!r}")
    return args.names or list(WORKLOADS), lambda count: max(50, round(count * args.size))
