"""``device=`` against plain PyTorch on the same device, each with its upload, in float32.

It runs on CUDA. DYAD_BENCH_DEVICE names another device, such as "cpu".
"""

import os
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import workloads
from torch.nn.functional import embedding

from dyad import BilinPL, SiDRa
from dyad.models.sidra.comparisons import FromClasses
from dyad.models.sidra.estimator import _BLOCK_STEPS
from dyadcore.parallel import slices

DEVICE = os.environ.get("DYAD_BENCH_DEVICE", "cuda" if torch.cuda.is_available() else None)
pytestmark = pytest.mark.skipif(
    DEVICE is None, reason="needs a CUDA device; DYAD_BENCH_DEVICE=cpu runs it on the host"
)

ALPHA, PRECISION = 1.0, 1e-6  # the latter of the objective, relative
RATE, DECAY = 0.1, 1e-4
# The peer's gathered rows are bounded by this, which makes one block on a GPU.
CELLS = 1 << 22 if DEVICE == "cpu" else 1 << 30
CONTENDERS = {"dyad": DEVICE, "dyad, compiled kernels": None, "plain torch": DEVICE}
FITS = {
    "rankings of 10": (
        2_000_000,
        lambda n: workloads.bilinear(n, 10, 10, correlation=0.8, dtype=np.float32).rankings(),
    ),
    "votes, 384 + 384": (1_000_000, lambda n: workloads.embedded(n, 2, 384, 384)),
}


def upload(array):
    with warnings.catch_warnings(action="ignore"):  # the array may be read-only
        return torch.from_numpy(array).to(DEVICE)


def plain_loss(X, Y, index, W):
    """Return the objective and its gradient; `index` has the worst item first."""
    W = W.detach().requires_grad_()
    total, step = (
        ALPHA / 2 * W.detach().double().square().sum(),
        CELLS // index.shape[1] // Y.shape[1],
    )
    for x, rows in zip(X.split(step), index.split(step), strict=True):
        u = (embedding(rows, Y) * (x @ W)[:, None]).sum(dim=2)
        u = u - u.detach().amax(dim=1, keepdim=True)
        nll = (u.exp().cumsum(dim=1).log() - u).sum(dtype=torch.float64)
        nll.backward()
        total += nll.detach()
    return total.item(), W.grad + ALPHA * W.detach()


def tensors(rankings):
    index = upload(rankings.item_index).view(len(rankings), -1).flip(1)
    return upload(rankings.contexts), upload(rankings.items), index


def whitener(rows, ridge):
    moment = (rows.T @ rows).double() / len(rows)
    moment += ridge * torch.eye(len(moment), device=DEVICE)
    return torch.linalg.inv(torch.linalg.cholesky(moment)).T.float()


def plain_fit(rankings, target):
    """Run PyTorch's L-BFGS on whitened features until the objective reaches the target."""
    X, Y, index = tensors(rankings)
    unit = index.numel() / 4  # so that the first step is about Newton's
    ridge = np.sqrt(ALPHA / unit)
    A, B = whitener(X[:: 1 + len(X) // 50_000], ridge), whitener(Y - Y.mean(dim=0), ridge)
    V = X.new_zeros((X.shape[1], Y.shape[1]))
    options = {"history_size": 10, "tolerance_grad": 0, "tolerance_change": 0}
    optimiser = torch.optim.LBFGS([V], max_iter=200, line_search_fn="strong_wolfe", **options)

    def closure():
        loss, gradient = plain_loss(X, Y, index, W := A @ V @ B.T)
        if loss <= target:
            raise StopIteration(W.cpu().numpy())
        V.grad = A.T @ gradient @ B / unit
        return loss / unit

    with pytest.raises(StopIteration) as reached:
        optimiser.step(closure)
    return reached.value.value


def our_fit(rankings, device, tol=PRECISION**0.5):
    model = BilinPL(alpha=ALPHA, scale=False, fit_intercept=False, tol=tol, device=device)
    return model.fit(rankings).coef_


@pytest.fixture(scope="module", params=FITS)
def large(request, sized):
    n, make = FITS[request.param]
    rankings = make(sized(n))

    def objective(W):
        return plain_loss(*tensors(rankings), upload(W))[0]

    title = f"fit on {DEVICE}, {sized(n):,} {request.param}"
    return title, rankings, objective, objective(our_fit(rankings, None, tol=0))


@pytest.mark.parametrize("contender", CONTENDERS)
def test_fit(timed, large, contender):
    """Both sides stop near the minimum: we at a tolerance, and the peer when it is told."""
    title, rankings, objective, minimum = large
    run = partial(our_fit, rankings, CONTENDERS[contender])
    if contender == "plain torch":
        run = partial(plain_fit, rankings, minimum * (1 + 2 * PRECISION))
    W = timed(title, contender, run, rounds=1 if DEVICE == "cpu" else 5)
    assert objective(W) == pytest.approx(minimum, rel=2 * PRECISION)


@pytest.fixture(scope="module")
def samples(sized):
    rng, n, d = (
        np.random.default_rng(0),
        sized(20_000),
        round(4096 * (sized(20_000) / 20_000) ** 0.5),
    )
    labels = rng.integers(max(3, n // 117), size=n)
    X = rng.random((labels.max() + 1, d), np.float32)[labels] + rng.random((n, d), np.float32)
    X *= rng.random((n, d), np.float32) < 0.2
    return X / np.linalg.norm(X, axis=1, keepdims=True), labels


def our_steps(X, labels, model):
    return model.fit(X, labels).coef_


def plain_steps(X, labels, model):
    """Take the model's steps one by one. Nothing in the loop waits for the device."""
    source, rng = FromClasses(labels, model.kinds), np.random.RandomState(model.random_state)
    X, tries = upload(X), model.max_draws if model.selective else 1
    W, steps = torch.eye(X.shape[1], device=DEVICE), range(model.max_steps)
    updates = W.new_zeros(()) if model.selective else 0
    for block in slices(len(steps), _BLOCK_STEPS):
        first, second, _, fourth = source.draw(len(steps[block]), tries, rng)
        gaps = X[upload(second)] - X[upload(fourth)]
        for a, gap in zip(first.tolist(), gaps, strict=True):
            # W is kept without its decay, which the falling rate cancels.
            chances = (gap @ (X[a] @ W) / (1 + RATE * DECAY * updates)).sigmoid()
            if model.selective:
                learns, choice = (chances < model.threshold).max(dim=0, keepdim=True)
                W.addr_(X[a], (learns * (1 - chances[choice]) * gap[choice])[0], alpha=RATE)
                updates += learns[0]
            else:
                W.addr_(X[a], (1 - chances) * gap[0], alpha=RATE)
                updates += 1
    return (W / (1 + RATE * DECAY * updates)).cpu().numpy()


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("selective", [False, True])
def test_sidra(timed, sized, samples, selective, contender):
    (X, labels), options = samples, {"learning_rate": RATE, "alpha": DECAY, "random_state": 0}
    model = SiDRa(max_steps=sized(5000), kinds=["triplet"], selective=selective, **options)
    expected = model.fit(X, labels).coef_
    model.set_params(device=CONTENDERS[contender])
    run = partial(plain_steps, X, labels, model)
    if contender != "plain torch":
        run = partial(our_steps, X, labels, model)
    title = f"SiDRa on {DEVICE}, {len(expected)}², {model.max_steps:,} triplets"
    W = timed(title + ", selective" * selective, contender, run, rounds=1 if DEVICE == "cpu" else 5)
    # Rounding may tip a comparison that lies at the threshold.
    learnt = np.linalg.norm(expected - np.eye(len(W)))
    assert np.linalg.norm(W - expected) < (0.1 if selective else 1e-3) * learnt
