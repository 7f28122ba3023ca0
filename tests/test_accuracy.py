"""Default parameters on the papers' data."""

import numpy as np

from dyad import BilinPL


def mean_tau(model, ga_tsp, M, N):
    splits = (ga_tsp.split(M, N, repetition) for repetition in range(1, 11))
    return np.mean([model.fit(train).score(test) for train, test in splits])


def test_bilinpl_reaches_table_4(ga_tsp):
    cells = {
        (M, N): mean_tau(BilinPL(), ga_tsp, M, N) for M in (5, 10, 20, 30) for N in (30, 60, 90)
    }
    assert np.mean(list(cells.values())) >= 0.7755
    assert cells[5, 30] >= 0.727
