"""FactorPL's defaults on a large log of interactions, beside implicit's ALS."""

import time
from functools import cache

import interactions
import numpy as np
import pytest
from interactions import hold_out, ndcg, simulate

from dyad import FactorPL, Rankings

# The best of six pairs, on a simulation with another seed.
ALS = {"regularization": 1000, "alpha": 30}


@cache
def log(n_users, n_items):
    """Return about 50 interactions a user for training, and a ninth as many held out."""
    return hold_out(simulate(n_users, n_items, 61 * n_users), 0.1, np.random.default_rng(0))


def fit(train):
    rankings = Rankings.from_interactions(train)
    model = FactorPL(random_state=0).fit(rankings)
    return model.query_vectors(rankings), model.item_vectors()


@pytest.mark.parametrize("contender", ["dyad", "ALS"])
def test_fit(timed, sized, note, contender):
    shape = sized(200_000) // (4 if sized(1000) < 100 else 1), sized(50_000)
    train, held = log(*shape)
    title = f"FactorPL, {train.nnz:,} interactions"

    def tenfold():
        larger = log.__wrapped__(10 * shape[0], shape[1])[0]
        return lambda: fit(larger)

    if contender == "dyad":
        vectors = timed(title, contender, lambda: fit(train), rounds=1, warm=False, tenfold=tenfold)
    else:
        steps = [(time.perf_counter(), None)]

        def keep(users, items):
            steps.append((time.perf_counter(), (users[:6000].copy(), items.copy())))

        def peer():
            steps[0] = time.perf_counter(), None
            return interactions.als(train, callback=keep, **ALS)

        vectors = timed(title, contender, peer, rounds=1, warm=False)
        scores = np.array([ndcg(*kept, held[:6000], train[:6000]) for _, kept in steps[1:]])
        seconds = steps[1 + np.argmax(scores >= 0.99 * scores[-1])][0] - steps[0][0]
        note(f"{title}: ALS is within 1% of its last NDCG@10 after {seconds:.1f} s")
    score = ndcg(*vectors, held[:6000], train[:6000])
    note(f"{title}: {contender} has an NDCG@10 of {score:.4f}")
    if contender == "dyad":
        popularity = np.ones((shape[0], 1)), np.asarray(train.sum(axis=0)).T
        assert score > ndcg(*popularity, held[:6000], train[:6000])
