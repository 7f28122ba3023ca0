"""SiDRa's steps taken one at a time: the definition, and the peer that the kernel must equal."""

import numpy as np
from scipy.linalg import get_blas_funcs
from scipy.special import expit


def blas_loop(X, draws, *, threshold, rate, decay):
    """Return W, the draws and the updates, by gemv and ger, with the decay kept in a scalar."""
    W = np.eye(X.shape[1], dtype=X.dtype)
    gemv, ger = get_blas_funcs(("gemv", "ger"), (W,))
    shrink, n_draws, updates = 1.0, 0, 0
    for a, seconds, b, fourths in zip(*draws, strict=True):
        upper = gemv(1, W.T, X[a])
        lower = upper if a == b else gemv(1, W.T, X[b])
        for better, worse in zip(X[seconds], X[fourths], strict=True):
            n_draws += 1
            P = expit(shrink * float(upper @ better - lower @ worse))
            if threshold > P:
                eta = rate / (1 + rate * decay * updates)
                terms = [(a, better - worse)] if a == b else [(a, better), (b, -worse)]
                for left, right in terms:
                    ger(eta * (1 - P) / shrink, right, X[left], a=W.T, overwrite_a=True)
                shrink, updates = shrink / (1 + eta * decay), updates + 1
                break
    return W * X.dtype.type(shrink), n_draws, updates
