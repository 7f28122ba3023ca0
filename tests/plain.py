"""Slow and obvious NumPy versions of the maths, and random data to compare them on."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import logsumexp

from dyad import Rankings

seeds = st.integers(0, 2**32 - 1)


def stages(ranks, ties):
    """Yield each stage of one ranking: the chosen entry, and every entry's share on offer."""
    for rank in np.unique(ranks)[:-1]:
        group = np.flatnonzero(ranks == rank)
        for j, chosen in enumerate(group):
            share = (ranks >= rank).astype(float)
            share[group] = 1 - j / len(group) if ties == "efron" else 1
            yield chosen, share


def likelihood(u, rankings, ties="efron"):
    """Return the NLL, its gradient and its Hessian in the utilities."""
    ranks, offsets = rankings.to_frame()["rank"].to_numpy(), rankings.offsets
    weights = np.ones(len(rankings)) if rankings.weights is None else rankings.weights
    nll, gradient, hessian = 0.0, np.zeros(len(u)), np.zeros((len(u), len(u)))
    for i, weight in enumerate(weights):
        entries = slice(offsets[i], offsets[i + 1])
        for chosen, share in stages(ranks[entries], ties):
            offered = np.where(share > 0, u[entries], -np.inf)
            total = logsumexp(offered, b=share)
            p = share * np.exp(offered - total)
            nll += weight * (total - u[entries][chosen])
            gradient[entries] += weight * (p - (np.arange(len(p)) == chosen))
            hessian[entries, entries] += weight * (np.diag(p) - np.outer(p, p))
    return nll, gradient, hessian


def design_matrix(rankings):
    """Return [x, 1] ⊗ y, then z, for each entry."""
    X = np.ones((rankings.n_entries, 1))
    if rankings.contexts is not None:
        X = np.hstack([rankings.contexts[rankings.context_index], X])
    Y = (np.eye(rankings.n_items) if rankings.items is None else rankings.items)[
        rankings.item_index
    ]
    Z = np.einsum("er,ec->erc", X, Y).reshape(len(X), X.shape[1] * Y.shape[1])
    return Z if rankings.dyad_features is None else np.hstack([Z, rankings.dyad_features])


def finite_differences(function, x, step=1e-6):
    return np.array([function(x + step * e) - function(x - step * e) for e in np.eye(len(x))]) / (
        2 * step
    )


def random_rankings(
    rng,
    n=12,
    n_items=7,
    *,
    lengths=None,
    tied=False,
    weighted=False,
    unranked="unobserved",
    r=0,
    c=0,
    d=0,
    contexts="own",
    dtype=np.float64,
):
    """Return rankings in random order. `contexts` is "own", "shared" or "varying"."""
    lengths = rng.integers(0, n_items + 1, n) if lengths is None else np.full(n, lengths)
    offsets = np.append(0, np.cumsum(lengths))
    items = np.concatenate([rng.permutation(n_items)[:m] for m in lengths])

    def table(rows, width):
        return rng.standard_normal((rows, width)).astype(dtype) if width else None

    index = {
        "own": None,
        "shared": np.repeat(rng.integers(5, size=n), lengths),
        "varying": rng.integers(5, size=len(items)),
    }
    return Rankings.from_csr(
        offsets,
        items,
        index[contexts],
        n_items=n_items,
        unranked=unranked,
        ranks=np.cumsum(rng.random(len(items)) < 0.6) if tied else None,
        weights=rng.uniform(0.2, 3, n) * (rng.random(n) < 0.9) if weighted else None,
        contexts=table(n if contexts == "own" else 5, r),
        items=table(n_items, c),
        dyad_features=table(len(items), d),
    )
