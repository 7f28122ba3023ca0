"""No public call crashes the interpreter, whatever arrays it gets: it answers, or it raises."""

import os
import random
import warnings
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from scipy import sparse

import dyad
from dyad import Rankings, distribution, metrics
from dyad.boosting import Objective

_rng = np.random.default_rng(0)
X, Y, U = _rng.random((12, 2)), _rng.random((4, 3)), _rng.random((12, 4))
R = U.argsort(axis=1).argsort(axis=1) + 1
OFFSETS, INDEX = np.arange(13) * 4, U.argsort(axis=1).ravel()
DELTA = np.abs(X[:, None] - X).sum(axis=2)


def misaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def with_value(value):
    def change(array):
        array = array.astype(np.result_type(array, np.array(value)))
        array.flat[array.size // 2] = value
        return array

    return change


CHANGES = [
    *map(with_value, [-1, 99, 2**31, 2**62, -(2**63), np.nan, np.inf, -np.inf, 1e308, 5e-324]),
    *(lambda a, kind=kind: a.astype(kind) for kind in ["?", "u1", "u8", "f2", "f4", ">f8", ">i8"]),
    *(lambda a, kind=kind: a.astype(kind) for kind in ["g", "c16", "O", "U9"]),
    *(lambda a, key=key: a[key] for key in np.s_[:0, :1, 1:, ::-1, 0, None]),
    *(lambda a, key=key: a[..., key] for key in np.s_[:0, :1, 1:, ::-1, None]),
    *(np.zeros_like, np.transpose, np.asfortranarray, np.ma.masked_array, sparse.coo_array),
    misaligned,
    lambda a: np.broadcast_to(a[:1], a.shape),
    lambda a: np.concatenate([a, a]),
]

MODELS = {
    "BilinPL": lambda: dyad.BilinPL(alpha=1, max_iter=3),
    "SGD": lambda: dyad.BilinPL(alpha=1, solver="sgd", max_iter=2, random_state=0),
    "MM": lambda: dyad.LinPL(alpha=1, solver="mm", max_iter=2),
    "PLNet": lambda: dyad.PLNet(hidden_layer_sizes=(3, 2), max_iter=2, random_state=0),
    "IBPL": lambda: dyad.IBPL(n_neighbors=3),
    "ForestPL": lambda: dyad.ForestPL(
        n_estimators=2, min_samples_leaf=2, pairwise=True, random_state=0
    ),
    "BoostedPL": lambda: dyad.BoostedPL(
        max_iter=2, min_samples_leaf=2, early_stopping=False, random_state=0
    ),
}
# These take long, so only `make test-sanitized` runs them, which names an instruction set.
if "DYAD_SIMD" in os.environ:
    MODELS |= {
        "FactorPL": lambda: dyad.FactorPL(
            n_components=2, n_negatives=2, max_iter=2, random_state=0
        ),
        "SelectorPL": lambda: dyad.SelectorPL(n_estimators=3, random_state=0),
        "MixedPL": lambda: dyad.MixedPL(n_draws=5, alpha=1, max_iter=2, random_state=0),
        "LatentClassPL": lambda: dyad.LatentClassPL(n_init=1, alpha=1, max_iter=2, random_state=0),
    }


@cache
def fitted(name):
    return MODELS[name]().fit(Rankings.from_ranks(R, contexts=X, items=Y))


def through_csr(offsets, index, contexts, ranks, unranked):
    rankings = Rankings.from_csr(
        offsets, index, contexts, ranks=ranks, contexts=X, unranked=unranked, n_items=5
    )
    return MODELS["BilinPL"]().fit(rankings).score(rankings)


def fit_and_predict(name):
    def call(X, ranks, Y, weights):
        rankings = Rankings.from_ranks(ranks, "below", contexts=X, items=Y, weights=weights)
        return MODELS[name]().fit(rankings).predict(rankings)

    return call, X, R, Y, U[:, 0]


def predict(name):
    items = Y if "items" in MODELS[name]()._uses else np.arange(4)
    return (
        lambda X, items, out: fitted(name).top_k(X, 2, items, exclude=out),
        X,
        items,
        R[:, :1] - 1,
    )


CALLS = {
    **{f"fit {name}": fit_and_predict(name) for name in MODELS},
    **{f"top_k {name}": predict(name) for name in MODELS},
    "from_csr": (
        lambda *a: through_csr(*a, "below"),
        OFFSETS,
        INDEX,
        np.arange(12),
        np.sort(R).ravel() // 2,
    ),
    "varying": (lambda *a: through_csr(*a, None, "unobserved"), OFFSETS, INDEX, np.arange(48) % 12),
    "from_pairs": (lambda *a: Rankings.from_pairs(*a, n_items=5).to_ranks(), R[:, 0], R[:, 1]),
    "from_orderings": (lambda a: Rankings.from_orderings(a, 5, "below").to_ranks(), R[:, :2]),
    "JointPL": (dyad.JointPL(alpha=1, max_iter=2).fit, np.dstack([U, U**2]), R),
    "pl_loss": (lambda u, r: dyad.pl_loss(u, Rankings.from_ranks(r)), U.ravel(), R),
    "Objective": (Objective().for_sklearn, R.ravel(), U.ravel(), U.ravel(), np.diff(OFFSETS)),
    "tau": (metrics.kendall_tau, R, U),
    "ndcg": (metrics.ndcg, R, U),
    "log_loss": (metrics.log_loss, R, U),
    "marginals": (distribution.rank_marginals, U),
    "log_prob": (distribution.log_prob, U, R - 1),
    "sample": (distribution.sample, U),
    "smacof": (lambda *a: dyad.smacof(*a, max_iter=2), DELTA, DELTA + 1, X),
    "unfolding": (dyad.DyadicUnfolding(alpha=0.1, beta=0.1, max_iter=2).fit, U, X, Y),
    "SiDRa": (
        lambda *a: dyad.SiDRa(max_steps=9, random_state=0).fit(*a).top_k(a[0], 2),
        X,
        np.arange(12) % 3,
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_in_each_odd_form(name):
    (call, *arguments), rng = CALLS[name], random.Random(0)
    if "Boosted" in name:
        pytest.importorskip("lightgbm")
    trials = [[(place, change)] for place in range(len(arguments)) for change in CHANGES]
    trials += [rng.choice(trials) + rng.choice(trials) for _ in range(20)]
    with warnings.catch_warnings(action="ignore"):
        assert call(*arguments) is not None
        for trial in trials:
            changed = list(arguments)
            with suppress(ValueError, TypeError, IndexError, OverflowError, NotImplementedError):
                for place, change in trial:
                    changed[place] = change(arguments[place])
                call(*changed)


def test_indices_that_change_after_they_were_checked():
    index, contexts = INDEX.copy(), sparse.csr_array(X)
    rankings = Rankings.from_csr(OFFSETS, index, contexts=contexts)
    contexts.indices[:] = 2**30
    model = dyad.LinPL().fit(rankings)
    index[5] = 2**30
    for call in model.fit, model.utilities, lambda data: dyad.pl_loss(U.ravel()[:12], data[:3]):
        with pytest.raises(ValueError, match="from_csr have been changed"):
            call(rankings)
