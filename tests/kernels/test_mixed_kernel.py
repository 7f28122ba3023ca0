import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal as normal

from dyad.likelihood import likelihood_for
from dyad.models.mixture.design import as_choices
from dyadcore import panels
from dyadcore.arrays import offsets_from
from dyadcore.panels import PanelArrays, Proposal, Tastes, in_lanes, simulate


def case(rng, counts, q, correlated, efron=True, weighted=True, spread=1.0):
    """Return a panel, its ranks, and tastes."""
    lengths = rng.integers(2, 6, sum(counts))
    offsets = offsets_from(lengths)
    tied = (rng.random(offsets[-1]) < 0.4).astype(np.uint8)
    tied[offsets[:-1]] = tied[offsets[:-1] + rng.integers(1, lengths)] = 0
    exponents = rng.choice([1, 0.5, 2.0] if weighted else [1.0], len(lengths))
    rows = spread * rng.standard_normal((len(tied), q))
    loading = np.tril(rng.standard_normal((q, q))) * (1 if correlated else np.eye(q)) / 2
    tastes = Tastes(
        rng.standard_normal(len(tied)),
        rng.standard_normal((len(counts), q)) / 2,
        loading,
        rng.choice([0.0, 0, 1, -1], q),
    )
    return PanelArrays(offsets_from(counts), offsets, tied, exponents, rows, efron), tastes


def by_numpy(panel, tastes, draws, proposal=None):
    """Return the (people, draws) log-weights."""
    result = np.zeros((len(tastes.locations), draws.shape[1]))
    for i, location in enumerate(tastes.locations):
        z = draws[i % len(draws)]
        if proposal is not None:
            centre, root = proposal.centres[i], proposal.roots[i]
            z = centre + z @ root.T
            result[i] = normal(0 * centre).logpdf(z) - normal(centre, root @ root.T).logpdf(z)
        t = location + z @ tastes.loading.T
        U = tastes.fixed + np.where(tastes.signs, tastes.signs * np.exp(t), t) @ panel.rows.T
        for r in range(*panel.starts[i : i + 2]):
            entries = slice(*panel.offsets[r : r + 2])
            ranks, u = np.cumsum(panel.tied[entries] == 0), U[:, entries]
            for chosen, share in plain.stages(ranks, "efron" if panel.efron else "breslow"):
                total = logsumexp(np.where(share > 0, u, -np.inf), axis=1, b=share)
                result[i] += panel.exponents[r] * (u[:, chosen] - total)
    return result


@given(plain.seeds, st.integers(0, 4), st.sampled_from([1, 32, 45]), *[st.booleans()] * 3)
def test_likelihood_equals_plain_numpy(seed, q, n_draws, correlated, efron, adapted):
    rng = np.random.default_rng(seed)
    panel, tastes = case(rng, [1, 3, 2], q, correlated, efron)
    draws, proposal = rng.standard_normal((2, n_draws, q)), None
    if adapted and q:
        roots = np.tril(rng.random((3, q, q)) / 3) + np.eye(q) / 2
        proposal = Proposal(rng.standard_normal((3, q)) / 2, roots)
    expected = by_numpy(panel, tastes, draws, proposal)
    options = {"correlated": correlated, "proposal": proposal}
    found = simulate(panel, tastes, in_lanes(draws), n_draws, by_draw=True, **options)
    assert_allclose(found.by_draw, expected, atol=1e-9)
    found = simulate(panel, tastes, in_lanes(draws), n_draws, **options)
    assert_allclose(found.values, logsumexp(expected, axis=1) - np.log(n_draws), atol=1e-9)


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize("adapted", [False, True])
def test_gradient_equals_finite_differences(correlated, adapted):
    rng = np.random.default_rng(0)
    panel, tastes = case(rng, [4, 1, 2], 3, correlated)
    tastes = tastes._replace(signs=np.array([0.0, -1, 1]))
    draws = in_lanes(rng.standard_normal((2, 70, 3)))
    proposal = Proposal(rng.random((3, 3)), np.tril(rng.random((3, 3, 3)))) if adapted else None

    def run(**changes):
        options = {"correlated": correlated, "proposal": proposal, "to_fixed": True}
        return simulate(panel, tastes._replace(**changes), draws, 70, **options)

    found = run()
    to_loading = found.to_loading.sum(axis=0)
    gradients = found.to_fixed, found.to_locations, to_loading * (1 if correlated else np.eye(3))
    for name, gradient in zip(Tastes._fields, gradients, strict=False):
        at = getattr(tastes, name)
        expected = plain.finite_differences(
            lambda x, name=name, at=at: run(**{name: x.reshape(at.shape)}).values.sum(), at.ravel()
        )
        assert_allclose(gradient.ravel(), expected, atol=1e-6)


def test_a_long_panel_and_wide_utilities_neither_underflow_nor_overflow():
    rng = np.random.default_rng(0)
    panel, tastes = case(rng, [1500], 2, False, weighted=False, spread=20)
    tastes, draws = tastes._replace(signs=np.zeros(2)), rng.standard_normal((1, 40, 2))
    found = simulate(panel, tastes, in_lanes(draws), 40, correlated=False)
    assert found.values[0] < -2000
    assert found.values[0] == pytest.approx(logsumexp(by_numpy(panel, tastes, draws)) - np.log(40))
    huge = tastes._replace(signs=np.ones(2), locations=np.full((1, 2), 1e4))
    found = simulate(panel, huge, in_lanes(draws), 40, correlated=False)
    assert np.isfinite([found.values[0], *found.to_locations[0]]).all()


def test_threads_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    panel, tastes = case(rng, [2] * 30, 2, True)
    draws = in_lanes(rng.standard_normal((4, 33, 2)))
    whole = simulate(panel, tastes, draws, 33, correlated=True, to_fixed=True)
    monkeypatch.setattr(panels, "_WORK", 500)
    cut = simulate(panel, tastes, draws, 33, correlated=True, to_fixed=True, n_threads=3)
    for one, other in zip(whole[:4], cut[:4], strict=True):
        assert_array_equal(one, other)


@given(plain.seeds)
def test_best_worst_answers_are_choices_under_breslows_rule(seed):
    rng = np.random.default_rng(seed)
    chunk = plain.random_rankings(rng, lengths=6, tied=True)._arrays.chunk()
    utilities = rng.standard_normal(chunk.n_entries)
    arrays, owners, entries, signs = as_choices(chunk)
    losses = likelihood_for("breslow").losses(arrays, signs * utilities[entries])
    expected = likelihood_for("best_worst").losses(chunk, utilities)
    assert_allclose(np.bincount(owners, losses, len(chunk)), expected, atol=1e-12)
