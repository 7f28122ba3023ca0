"""The tie rules' kernels, against enumeration and finite differences."""

from itertools import combinations, permutations, product

import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import dyad
from dyad import Rankings, pl_loss
from dyad.likelihood import likelihood_for
from dyadcore.arrays import CENSORED, RankingArrays

RULES = ["half", "davidson", "exact", "best_worst"]
TIE_COEF = np.array([-0.3, 0.4, -1.0, -2.0, 0.1])


def log_probs_of_orders(u, groups, censored):
    """Return the PL log-probability of each order within the groups, but a censored one."""
    free = [permutations(group) for group in groups[: len(groups) - censored]]
    tail = list(groups[-1]) * censored
    found = []
    for parts in product(*free):
        order = [k for part in parts for k in part]
        found.append(sum(u[k] - logsumexp(u[order[i:] + tail]) for i, k in enumerate(order)))
    return found


def davidson(u, groups, censored):
    def worth(members):
        return np.append(0, TIE_COEF)[len(members) - 1] + u[list(members)].mean()

    total = 0.0
    for i, group in enumerate(groups[: len(groups) - censored]):
        left = [k for rest in groups[i:] for k in rest]
        sets = [s for size in range(1, min(len(left), 6) + 1) for s in combinations(left, size)]
        total += worth(group) - logsumexp([worth(s) for s in sets])
    return total


def best_worst(u, groups, _):
    groups, total, best_next = list(groups), 0.0, True
    while len(groups) > 1:
        left = [k for group in groups for k in group]
        best_next = len(groups[-1]) == 1 and not (best_next and len(groups[0]) == 1)
        sign = -1 if best_next else 1
        total += np.sum(sign * u[groups.pop(-best_next)] - logsumexp(sign * u[left]))
    return total


ENUMERATED = {
    "half": lambda *ranking: np.mean(log_probs_of_orders(*ranking)),
    "exact": lambda *ranking: logsumexp(log_probs_of_orders(*ranking)),
    "davidson": davidson,
    "best_worst": best_worst,
}


def drawn(rng, longest):
    """Return weighted rankings with any ties and tails, and each one's groups and censoring."""
    lengths = rng.integers(0, longest + 1, 5) if longest > 2 else np.full(5, 2)
    offsets = np.append(0, np.cumsum(lengths))
    tied, rankings = (rng.random(offsets[-1]) < rng.random()).astype(np.uint8), []
    for start, length in zip(offsets, lengths, strict=False):
        if length:
            tied[start], entries = 0, np.arange(start, start + length)
            groups = [list(g) for g in np.split(entries, np.flatnonzero(tied[entries] == 0)[1:])]
            if censored := bool(rng.random() < 0.3):
                tied[groups[-1][1:]] = CENSORED
        rankings.append((groups, censored) if length else None)
    items = np.zeros(len(tied), np.int32)
    return RankingArrays(offsets, items, 1, tied if tied.any() else None, rng.random(5)), rankings


def rule(name):
    return likelihood_for(name, TIE_COEF if name == "davidson" else None)


@pytest.mark.parametrize("name", RULES)
@settings(max_examples=60)
@given(plain.seeds, st.sampled_from([2, 5, 5]), st.sampled_from([0.0, 1.0, 8.0, 500.0]))
def test_losses_equal_enumeration(name, seed, longest, spread):
    rng = np.random.default_rng(seed)
    chunk, rankings = drawn(rng, longest)
    u = spread * rng.normal(size=chunk.n_entries) + 1000 * rng.integers(2)
    expected = [-ENUMERATED[name](u, *ranking) if ranking else 0.0 for ranking in rankings]
    assert_allclose(rule(name).losses(chunk, u), expected, rtol=1e-11, atol=1e-10)
    nll = rule(name).chunk_loss(chunk, u, np.empty_like(u))
    assert nll == pytest.approx(chunk.weights @ expected, rel=1e-11, abs=1e-10)


@pytest.mark.parametrize("name", RULES)
@settings(max_examples=40)
@given(plain.seeds, st.sampled_from([2, 6, 6, 14]), st.sampled_from([1.0, 30.0]))
def test_derivatives_equal_finite_differences(name, seed, longest, spread):
    rng, likelihood = np.random.default_rng(seed), rule(name)
    chunk, _ = drawn(rng, min(longest, 6) if name == "davidson" else longest)
    u, v = spread * rng.normal(size=chunk.n_entries), rng.normal(size=chunk.n_entries)

    def both(at):
        gradient = np.empty_like(at)
        return np.append(likelihood.chunk_loss(chunk, at, gradient), gradient)

    slopes = (both(u + 1e-5 * v) - both(u - 1e-5 * v)) / 2e-5
    assert both(u)[1:] @ v == pytest.approx(slopes[0], abs=1e-6)
    assert_allclose(likelihood.hessian_product(chunk, u, v), slopes[1:], atol=1e-7)
    columns = [likelihood.hessian_product(chunk, u, e) @ e for e in np.eye(len(u))]
    assert_allclose(likelihood.hessian_diagonal(chunk, u), columns, atol=1e-10)


@given(plain.seeds, st.sampled_from([2, 6]))
def test_derivatives_in_davidsons_parameters(seed, longest):
    rng, free = np.random.default_rng(seed), rule("davidson").freed()
    chunk, _ = drawn(rng, longest)
    u, v = rng.normal(size=chunk.n_entries), rng.normal(size=len(TIE_COEF))

    def all_at(params):
        moved, gradient = free.with_params(params), np.empty_like(u)
        nll = moved.chunk_loss(chunk, u, gradient)
        return np.concatenate([[nll], gradient, moved.params_gradient(chunk, u)])

    slopes = (all_at(TIE_COEF + 1e-5 * v) - all_at(TIE_COEF - 1e-5 * v)) / 2e-5
    assert free.params_gradient(chunk, u) @ v == pytest.approx(slopes[0], abs=1e-7)
    assert_allclose(v @ np.hstack(free.params_hessian(chunk, u)), slopes[1:], atol=1e-7)


@pytest.mark.parametrize("size", [3, 40, 400])
def test_a_large_exact_tie_of_equals_has_the_chance_of_one_subset(size):
    rankings = Rankings.from_ranks([[1] * size + [2] * 7])
    nll, gradient = pl_loss(np.zeros(size + 7), rankings, ties="exact")
    assert nll == pytest.approx(np.log(np.arange(size + 1, size + 8) / np.arange(1, 8)).sum())
    assert gradient.sum() == pytest.approx(0, abs=1e-9)


def test_half_approximates_a_group_too_large_to_enumerate():
    u = np.random.default_rng(0).normal(0, 0.2, 11)
    order = np.random.default_rng(1).random((4000, 9)).argsort()
    for length in 9, 11:
        full = np.hstack([order, np.tile(np.arange(9, length), (4000, 1))])
        mean = pl_loss(u[full].ravel(), Rankings.from_orderings(full))[0] / 4000
        tied = Rankings.from_orderings([[tuple(range(9)), *range(9, length)]])
        assert pl_loss(u[:length], tied, ties="half")[0] == pytest.approx(mean, abs=0.06)


def test_a_long_davidson_ranking_without_tie_parameters_is_plackett_luce():
    u = np.random.default_rng(0).normal(0, 300, 5000)
    rankings = Rankings.from_orderings([np.arange(5000)])
    for found, expected in zip(
        pl_loss(u, rankings, ties="davidson"), pl_loss(u, rankings), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(
    "model", [dyad.BilinPL(alpha=1), dyad.PLNet(solver="lbfgs", tol=0.02, random_state=0)], ids=str
)
def test_fused_kernels_agree_with_the_plain_one(name, model):
    rng = np.random.default_rng(0)
    data = plain.random_rankings(rng, 200, 6, tied=True, r=2, c=2)
    model.set_params(ties=name).fit(data)
    u, tie_coef = model.utilities(data), getattr(model, "tie_coef_", None)
    nll, weight = (
        pl_loss(u, data, ties=name, tie_coef=tie_coef)[0],
        model._effective_weights(data._arrays).sum(),
    )
    fused = model._online.nll if isinstance(model, dyad.BilinPL) else model.loss_curve_[-1] * weight
    assert fused == pytest.approx(nll, rel=1e-9)
