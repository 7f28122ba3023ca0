"""SMACOF against scikit-learn, a large unfolding, and rank marginals."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import manifold

from dyad import smacof
from dyad.distribution import rank_marginals

ITERATIONS = 40

UNFOLDING = """
import sys, time
import numpy as np
from scipy.spatial.distance import cdist
import dyad
rng = np.random.default_rng(0)
U = cdist(rng.standard_normal((int(sys.argv[1]), 3)), rng.standard_normal((100, 3)))
U *= -1
start = time.perf_counter()
fitted = dyad.DyadicUnfolding(dissimilarity=sys.argv[2]).fit(U)
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(int(peak) * 1024 / 1e6, seconds, fitted.n_iter_, fitted.score())
"""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("contender", ["dyad", "scikit-learn"])
def test_smacof(timed, sized, contender):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((sized(4000), 5))
    delta, start = cdist(points, points), rng.standard_normal((len(points), 2))
    runs = {
        "dyad": lambda: smacof(delta, init=start, max_iter=ITERATIONS, tol=0).embedding,
        "scikit-learn": lambda: manifold.smacof(
            delta, init=start, n_init=1, max_iter=ITERATIONS, eps=0
        )[0],
    }
    title = f"{ITERATIONS} SMACOF iterations on {len(points):,} points, checks included"
    result = timed(
        title, contender, runs[contender], rounds=7 if contender == "dyad" else 2, warm=False
    )
    np.testing.assert_allclose(result, runs["dyad"](), atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("dissimilarity", ["log", "rank"])
def test_unfolding_memory(note, sized, dissimilarity):
    command = [sys.executable, "-c", UNFOLDING, str(sized(100_000)), dissimilarity]
    peak, seconds, n_iter, tau = map(float, subprocess.check_output(command).split())
    note(
        f"unfolding {sized(100_000):,} by 100, {dissimilarity}: the whole process peaks at "
        f"{peak:.0f} MB; {n_iter:.0f} iterations in {seconds:.1f} s"
    )
    assert tau > 0.5


@pytest.mark.parametrize("spread", [1, 10, 1000])
def test_rank_marginals(timed, spread):
    u = np.random.default_rng(0).uniform(-spread, spread, 100)
    contender = "dyad" if spread == 1 else f"dyad, utilities over ±{spread}"
    M = timed("rank marginals of 100 items, one context", contender, lambda: rank_marginals(u))
    np.testing.assert_allclose(M.sum(axis=0), 1, atol=1e-9)
