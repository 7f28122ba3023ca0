import numpy as np
import plain
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from dyadcore.drivers import fit_neighbourhoods


@settings(max_examples=20)
@given(
    plain.seeds, st.booleans(), st.sampled_from(["efron", "breslow"]), st.sampled_from([0.1, 2.0])
)
def test_local_fits_are_the_posterior_modes(seed, tied, ties, prior):
    rng = np.random.default_rng(seed)
    rankings = plain.random_rankings(rng, tied=tied)
    starts, neighbours, weights = (
        np.array([0, 0, 1, 5]),
        rng.integers(12, size=5),
        rng.uniform(0.2, 2, 5),
    )
    ours = fit_neighbourhoods(
        rankings._checked()._arrays.chunk(), starts, neighbours, weights, prior, ties == "efron", 2
    )

    def objective(u, members):
        value, gradient = prior * np.sum(np.exp(u) - u), prior * (np.exp(u) - 1)
        for i, weight in zip(neighbours[members], weights[members], strict=True):
            items = rankings[i].item_index
            nll, by_entry, _ = plain.likelihood(u[items], singles[i], ties)
            value += weight * nll
            gradient[items] += weight * by_entry
        return value, gradient

    singles = {i: rankings[i] for i in neighbours}
    assert not ours[0].any()
    for row in 1, 2:
        best = minimize(
            objective, ours[row], slice(starts[row], starts[row + 1]), jac=True, tol=1e-7
        )
        assert_allclose(ours[row], best.x, atol=2e-3)
