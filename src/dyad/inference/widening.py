"""The uncertainty that comes from estimating a penalty.

Intervals at a plugged-in penalty are too narrow on small data, most of all where it comes out too
strong. So the estimate and its variance are averaged over the penalty's posterior, under Laplace's
approximation and a flat prior on the weights' variance.
"""

import numpy as np
from scipy.special import softmax

from dyad._utils.typing import Floats

_GRID = 200
_BEYOND = 1e3  # how far the penalties reach beyond the data's least and greatest curvature


def widening(inverse: Floats, theta: Floats, strengths: Floats, block: slice) -> Floats:
    """Return what a block's penalty adds to θ's covariance, given the penalised inverse Hessian."""
    alpha = strengths[block.start]
    variances, axes = np.linalg.eigh(inverse[block, block])
    curvatures = 1 / np.maximum(variances, 1e-300) - alpha
    informed = curvatures > 1e-7 * max(alpha, curvatures.max())
    if not informed.any():
        return np.zeros_like(inverse)
    variances, axes, curvatures = variances[informed], axes[:, informed], curvatures[informed]
    trials = np.geomspace(curvatures.min() / _BEYOND, curvatures.max() * _BEYOND, _GRID)[:, None]
    # By Woodbury's identity, a trial moves θ by −through · (factors · coordinates).
    coordinates, through = theta[block] @ axes, inverse[:, block] @ axes
    factors = (trials - alpha) / (variances * (curvatures + trials))
    log_marginal = -0.5 * np.sum(np.log1p(curvatures / trials) + factors * coordinates**2, axis=1)
    posterior = softmax(log_marginal - np.log(trials[:, 0]))
    moves = factors * coordinates
    inner = moves.T * posterior @ moves + np.diag(np.maximum(-posterior @ factors, 0))
    return through @ inner @ through.T
