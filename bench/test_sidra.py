"""SiDRa at the paper's size: 4096 features in float32, 6,000 samples at 20% density."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import stepwise
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

from dyad import SiDRa
from dyad.optimize.comparisons import KINDS, FromClasses
from dyadcore.parallel import count_threads
from dyadcore.sidra import Counts, Draws, DualLearner, Learner

D, STEPS, RATE, DECAY = 4096, 256, 0.1, 1e-4
CASES = {"triplets": (["triplet"], 1, 2.0), "all kinds with selection": (KINDS, 10, 0.55)}


def samples(density):
    rng = np.random.default_rng(0)
    labels = rng.integers(60, size=6000)
    X = rng.random((6000, D), np.float32) + rng.random((60, D), np.float32)[labels]
    return normalize(X * (rng.random(X.shape, np.float32) < density)), labels


@pytest.fixture(scope="module")
def data():
    return samples(0.2)


def our_steps(X, draws, threshold, dual=False):
    W, counts = np.eye(D, dtype=np.float32), Counts()
    kind = partial(DualLearner, n_steps=len(draws[0])) if dual else Learner
    learner = kind(
        W,
        X,
        counts,
        threshold=threshold,
        rate=RATE,
        unit=1,
        decay=DECAY,
        n_threads=count_threads(None),
    )
    learner.learn(Draws(*draws))
    learner.finish()
    return W, counts.draws, counts.updates


def torch_triplets(X, draws):
    X, W = torch.from_numpy(X), torch.eye(D, requires_grad=True)
    for t, (a, (b,), _, (c,)) in enumerate(zip(*draws, strict=True)):
        torch.nn.functional.softplus(X[a] @ W @ (X[c] - X[b])).backward()
        eta = RATE / (1 + RATE * DECAY * t)
        with torch.no_grad():
            W.sub_(W.grad, alpha=eta).div_(1 + eta * DECAY)
        W.grad = None
    return W.detach().numpy(), len(draws[0]), len(draws[0])


@pytest.mark.parametrize(
    ("case", "contender"),
    [*((case, who) for case in CASES for who in ("dyad", "sgemv and sger")), ("triplets", "torch")],
)
def test_steps(timed, sized, data, case, contender):
    (X, labels), (kinds, tries, threshold) = data, CASES[case]
    draws = FromClasses(labels, kinds).draw(
        min(STEPS, sized(STEPS)), tries, np.random.RandomState(0)
    )
    run, rounds = {
        "dyad": (lambda: our_steps(X, draws, threshold), 15),
        "sgemv and sger": (
            lambda: stepwise.blas_loop(X, draws, threshold=threshold, rate=RATE, decay=DECAY),
            3,
        ),
        "torch": (lambda: torch_triplets(X, draws), 1),
    }[contender]
    title = f"SiDRa, {len(draws[0])} steps, {case}"
    W, *counts = timed(title, contender, run, rounds=rounds, warm=rounds > 1)
    for dual in False, True:
        ours, *our_counts = our_steps(X, draws, threshold, dual)
        assert counts == our_counts
        np.testing.assert_allclose(W, ours, atol=2e-5)


@pytest.mark.parametrize(
    ("case", "contender"),
    [
        ("triplets", "dyad"),
        *(
            ("all kinds with selection", who)
            for who in ("dyad", "dyad, in blocks", "its flops in sgemm")
        ),
    ],
)
def test_whole_fit(timed, note, sized, data, case, contender):
    (X, labels), steps = data, sized(30_000)
    title = f"SiDRa, a whole fit of {steps:,} steps, {case}"
    if contender == "its flops in sgemm":
        # A step has 5/3 left members on average. Each is multiplied by W, and then into it.
        rows, W, out = round(10 / 3 * steps), X[:D].copy(), np.empty((D, D), np.float32)
        blocks = [X[: min(D, rows - start)] for start in range(0, rows, D)]
        assert timed(
            title,
            contender,
            lambda: [np.matmul(b, W, out=out[: len(b)]) for b in blocks],
            rounds=1,
            warm=False,
        )
        return
    model = SiDRa(max_steps=1, kinds=CASES[case][0], selective=case != "triplets", random_state=0)
    model.fit(X, labels).set_params(max_steps=steps)  # compiling is not timed
    # Going on from a fitted W rules out the dual form.
    fit = model.fit if contender == "dyad" else model.partial_fit
    tracemalloc.start()
    timed(title, contender, lambda: fit(X, labels), rounds=1, warm=False)
    extra = tracemalloc.get_traced_memory()[1] - model.coef_.nbytes * (contender == "dyad")
    tracemalloc.stop()
    note(f"{contender}, {case}: {model.n_updates_:,} updates; {extra / 1e6:.0f} MB beyond X and W")
    assert model.n_updates_ > 0.9 * steps


@pytest.mark.parametrize("density", [0.002, 0.02, 0.2])
def test_sparse_cost_follows_the_non_zeros(timed, sized, density):
    X, labels = samples(density)
    X, model = sparse.csr_array(X), SiDRa(max_steps=sized(2048), random_state=0)
    contender = "dyad" if density == 0.2 else f"dyad at {density:.1%}"
    timed(
        f"SiDRa, {model.max_steps:,} steps on CSR at 20% density",
        contender,
        lambda: model.fit(X, labels),
        rounds=2,
    )
    assert model.n_updates_ > 0
