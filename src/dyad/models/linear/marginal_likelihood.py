"""Choosing alpha by marginal likelihood, under Laplace's approximation (MacKay, 1992).

The penalty is a normal prior of precision alpha. Around a fit the NLL is close to a quadratic,
for which the marginal likelihood has a closed form in the Hessian's eigenvalues. Maximising it
and refitting take turns, each fit warm and loose.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from dyad._utils.progress import Progress
from dyad.models.linear.curvature import Curvature
from dyad.solvers import lbfgs
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Objective, Point
from dyad.solvers.penalty import Penalty

_LOOSE = 1e-3
_ROUNDS = 20
_MAX_STEP = np.log(100)  # how far one round trusts the quadratic
_SETTLED = 0.1


def choose_alpha(
    objective: Objective,
    curvature: Curvature,
    max_iter: int,
    progress: Progress,
    checkpoint: Checkpoint,
) -> tuple[float, Point, Curvature, int]:
    """Return alpha, a point near its optimum with the curvature there, and the iterations."""
    point, n_iter, top = objective.origin, 0, curvature.values.max(initial=0.0)
    if top == 0:
        return 1.0, point, curvature, 0
    # Data without a signal would drive alpha to infinity, and separable data to 0.
    limits = np.log(1e-6 * curvature.values[curvature.values > 0].min()), np.log(10 * top)
    alpha = float(np.exp(np.clip(0.0, *limits)))
    first = checkpoint.state.get("round", 0)
    if first:
        alpha, n_iter = checkpoint.state["trial_alpha"], checkpoint.state["n_iter"]
        point = objective.at(checkpoint.state["theta"])
        curvature = curvature.at(point)
    for done in range(first + 1, _ROUNDS + 1):
        solution = lbfgs.solve(
            objective,
            point,
            curvature,
            Penalty.uniform(objective.utility.blocks, alpha),
            tol=_LOOSE,
            max_iter=max_iter - n_iter,
            callback=Checkpoint().recorder(progress, 0),
        )
        point, n_iter = solution.point, n_iter + solution.n_iter
        curvature = curvature.at(point)
        earlier, alpha = alpha, _best_for_quadratic(point, curvature, alpha, limits)
        if abs(np.log(alpha / earlier)) < _SETTLED or n_iter >= max_iter:
            break
        checkpoint.keep(
            {"round": done, "trial_alpha": alpha, "theta": point.theta, "n_iter": n_iter}
        )
    return alpha, point, curvature, n_iter


def _best_for_quadratic(
    point: Point, curvature: Curvature, alpha: float, limits: tuple[float, float]
) -> float:
    values = curvature.values
    # The quadratic is ½ Σ value · θ² − linear_term · θ.
    linear_term = values * curvature.into(point.theta) - curvature.into(point.nll_gradient)

    def negative_log_marginal(log_alpha: float) -> float:
        trial = np.exp(log_alpha)
        return float(np.sum(np.log1p(values / trial) - linear_term**2 / (values + trial)))

    bounds = np.clip(np.log(alpha) + np.array([-_MAX_STEP, _MAX_STEP]), *limits)
    best = minimize_scalar(negative_log_marginal, bounds=bounds, options={"xatol": 1e-3})
    # Three digits are more than the choice is worth, and keep rounding noise out of it.
    return float(f"{np.exp(best.x):.3g}")
