"""Logs of interactions for the recommenders' benchmarks, their peers, and NDCG in plain NumPy."""

import numpy as np
from scipy import sparse


def simulate(n_users, n_items, n_interactions, seed=0, n_tastes=200):
    """Return a 0/1 matrix. Users mix three tastes, and items have a Zipf popularity in several.

    This is a topic model, and so no model's own form. Activity is log-normal.
    """
    rng = np.random.default_rng(seed)
    popularity = rng.permutation(np.arange(20, n_items + 20)) ** -0.8
    directions, items = (rng.standard_normal((n, 16), np.float32) for n in (n_tastes, n_items))
    activity = rng.lognormal(sigma=0.8, size=n_users)
    counts = 1 + rng.poisson(activity * (n_interactions / n_users - 1) / activity.mean())
    users = np.repeat(np.arange(n_users, dtype=np.int32), counts)
    tastes = rng.integers(n_tastes, size=(n_users, 3), dtype=np.int16)
    tastes = tastes[users, rng.choice(3, len(users), p=[0.6, 0.3, 0.1])]
    order, chosen = np.argsort(tastes, kind="stable"), np.empty(len(users), np.int32)
    for direction, rows in zip(
        directions, np.split(order, np.cumsum(np.bincount(tastes))[:-1]), strict=False
    ):
        worths = popularity * np.exp(0.5 * items @ direction)
        chosen[rows] = rng.choice(n_items, len(rows), p=worths / worths.sum())
    cells = np.ones(len(users), bool), (users, chosen)
    return sparse.csr_matrix(cells, shape=(n_users, n_items)).astype(np.float32)


def hold_out(matrix, share, rng):
    """Return a matrix's cells in two, at random."""
    held, parts = rng.random(matrix.nnz) < share, [matrix.copy(), matrix.copy()]
    for part, kept in zip(parts, (~held, held), strict=True):
        part.data *= kept
        part.eliminate_zeros()
    return parts


def ndcg(queries, items, test, seen=None, most_users=5000):
    """Return NDCG@10 over all items but those seen, for the first users with a test item."""
    users = np.flatnonzero(np.diff(test.indptr))[:most_users]
    discounts, values = 1 / np.log2(np.arange(2, 12)), []
    for rows in np.array_split(users, 1 + len(users) // 200):
        scores = queries[rows] @ items.T
        if seen is not None:
            scores[seen[rows].nonzero()] = -np.inf
        best = np.argpartition(-scores, 10)[:, :10]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
        hits = test[rows[:, None], best].toarray()
        ideal = np.cumsum(discounts)[np.minimum(np.diff(test.indptr)[rows], 10) - 1]
        values.append(hits @ discounts / ideal)
    return float(np.concatenate(values).mean())


def als(train, *, iterations=15, callback=None, **settings):
    """Return the users' and the items' vectors of implicit's ALS."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as its manual asks
        model = AlternatingLeastSquares(32, iterations=iterations, random_state=0, **settings)
        report = callback and (lambda *_: callback(model.user_factors, model.item_factors))
        model.fit(train, show_progress=False, callback=report)
    return model.user_factors, model.item_factors


def bpr(train, **settings):
    """Return those of implicit's BPR."""
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    model = BayesianPersonalizedRanking(32, random_state=0, num_threads=1, **settings)
    model.fit(train, show_progress=False)
    return model.user_factors, model.item_factors


def lightfm(train, features, cold_features, *, scale, epochs, **settings):
    """Return those of LightFM's hybrid WARP model, and the vectors of some cold items."""
    from lightfm import LightFM

    def table(ids, values):
        return sparse.hstack([ids, sparse.csr_matrix(scale * values)], "csr", np.float32)

    known = table(sparse.identity(len(features)), features)
    cold = table(sparse.csr_matrix((len(cold_features), len(features))), cold_features)
    model = LightFM(32, loss="warp", random_state=0, **settings)
    model.fit(train, item_features=known, epochs=epochs)
    users = np.column_stack([np.ones(train.shape[0]), model.get_user_representations()[1]])
    return users, *(np.column_stack(model.get_item_representations(t)) for t in (known, cold))
