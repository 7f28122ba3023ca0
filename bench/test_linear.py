"""The linear models against JAX, PyTorch and choix, in float64 on all cores."""

import tracemalloc

import choix
import numpy as np
import peers
import pytest
import workloads
from scipy.optimize import minimize

from dyad import BilinPL, PlackettLuce, Rankings
from dyadcore.design import Design
from dyadcore.parallel import count_threads

SHAPES = {
    "rankings of 10": (200_000, 10, 10),
    "ragged rankings of 2 to 50": (100_000, 2, 50),
    "pairs": (1_000_000, 2, 2),
}
ALPHA = 1.0


def our_loss(data):
    lists = data.rankings()._data.lists
    design = Design(lists, data.X, data.Y, efron=True, n_threads=count_threads(None))

    def evaluate(W):
        nll, gradient = design.loss(np.append(W, np.zeros(W.shape[1])))
        return nll, design.split(gradient)[0][:-1]

    return evaluate


@pytest.fixture(scope="module", params=SHAPES)
def shaped(request, sized):
    n, *lengths = SHAPES[request.param]
    data = workloads.bilinear(sized(n), *lengths)
    return f"loss and gradient, {sized(n):,} {request.param}", data, our_loss(data)


@pytest.mark.parametrize("contender", ["dyad", *peers.JAX_PRODUCTS, "torch"])
def test_loss_and_gradient(timed, shaped, contender):
    title, data, ours = shaped
    if contender in peers.JAX_PRODUCTS:
        evaluate = peers.jax_bilinear(data, contender)
    else:
        evaluate = ours if contender == "dyad" else peers.torch_bilinear(data)
    (nll, gradient), (our_nll, our_gradient) = evaluate(data.W), ours(data.W)
    assert nll == pytest.approx(our_nll, rel=1e-10)
    np.testing.assert_allclose(gradient, our_gradient, rtol=1e-7, atol=1e-7)
    timed(title, contender, lambda: evaluate(data.W), rounds=31 if contender == "dyad" else 7)


def test_bare_gemms(timed, shaped):
    title, data, _ = shaped
    projected = np.empty((len(data.X), data.W.shape[1]))

    def gemms():
        return data.X.T @ np.matmul(data.X, data.W, out=projected)

    assert timed(title, "two bare GEMMs", gemms, rounds=15).shape == data.W.shape


def our_fit(rankings):
    return BilinPL(alpha=ALPHA, scale=False, fit_intercept=False).fit(rankings)


@pytest.fixture(scope="module")
def correlated(sized):
    data = workloads.bilinear(sized(200_000), 10, 10, correlation=0.8)
    W = our_fit(data.rankings()).coef_
    title = f"whole fit, {len(data.X):,} rankings of 10, correlated features"
    return title, data, our_loss(data)(W)[0] + ALPHA / 2 * np.sum(W**2)


def test_fit(timed, correlated):
    title, data, _ = correlated
    model = timed(title, "dyad", lambda: our_fit(data.rankings()), rounds=5)
    assert model.n_iter_ < model.max_iter


def test_fit_with_automatic_alpha(timed, correlated):
    title, data, _ = correlated
    model = timed(
        title, "dyad, default parameters", lambda: BilinPL().fit(data.rankings()), rounds=3
    )
    assert model.alpha_ > 0


def test_fit_jax(timed, correlated):
    title, data, minimum = correlated
    evaluate, target = peers.jax_bilinear(data, "jax broadcast"), minimum * (1 + 1e-8)
    evaluate(data.W)  # compiling is not timed

    def objective(w):
        nll, gradient = evaluate(w.reshape(data.W.shape))
        return nll + ALPHA / 2 * w @ w, gradient.ravel() + ALPHA * w

    def stop_at_our_minimum(intermediate_result):
        if intermediate_result.fun <= target:
            raise StopIteration

    def fit():
        options = {"ftol": 0, "gtol": 0}
        start = np.zeros(data.W.size)
        return minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            callback=stop_at_our_minimum,
            options=options,
        )

    result = timed(title, "jax with SciPy's L-BFGS", fit, rounds=1, warm=False)
    assert result.fun == pytest.approx(minimum, rel=2e-8)


@pytest.mark.parametrize("contender", ["dyad", "choix I-LSR"])
def test_plackett_luce(timed, sized, contender):
    rng, n = np.random.default_rng(0), max(sized(20_000), 2000)
    index = workloads.draw_items(rng, n, 10, 500)
    lists = workloads.order(rng, index, rng.standard_normal(500)[index]).tolist()
    title = f"PlackettLuce from Python lists, {n:,} rankings of 10 from 500 items"

    def ours():
        return PlackettLuce(alpha=0).fit(Rankings.from_orderings(lists, 500)).coef_

    if contender == "dyad":
        result = timed(title, contender, ours)
    else:
        result = timed(
            title, contender, lambda: choix.ilsr_rankings(500, lists), rounds=1, warm=False
        )
    np.testing.assert_allclose(result, ours(), atol=1e-4)


@pytest.mark.parametrize("factor", [1, 10])
def test_scaling_and_memory(timed, note, sized, factor):
    data = workloads.bilinear(sized(100_000) * factor, 10, 10, correlation=0.8)
    rankings = data.rankings()
    contender = "dyad" if factor == 1 else "dyad, ten times the rankings"
    title = f"whole fit, {sized(100_000):,} rankings of 10"
    timed(title, contender, lambda: our_fit(rankings), rounds=3)

    tracemalloc.start()
    model = BilinPL().fit(rankings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(model.coef_).all()
    size = sum(a.nbytes for a in (data.X, data.Y, rankings.offsets, rankings.item_index))
    note(
        f"default fit of {len(rankings):,} rankings: {peak / 1e6:.0f} MB at peak "
        f"beyond {size / 1e6:.0f} MB of input"
    )
