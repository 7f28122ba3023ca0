"""The Plackett-Luce loss, for models of the user's own."""

from typing import Any

import numpy as np

from dyad._utils.typing import Floats
from dyad.likelihood import likelihood_for
from dyad.rankings import Rankings
from dyad.rankings.ids import locator
from dyad.rankings.tables import all_finite
from dyadcore.parallel import count_threads


def pl_loss(
    utilities: Any,
    rankings: Rankings,
    *,
    ties: str = "efron",
    n_jobs: int | None = None,
    tie_coef: Any = None,
) -> tuple[float, Floats]:
    """Return the negative log-likelihood of rankings, and its gradient in the utilities.

    A ranking's NLL is the sum, over its places, of the log-sum-exp of the utilities from that place
    on, less the utility in that place; it is multiplied by the ranking's weight. M items cost O(M),
    and the result is stable at any spread of utilities.

    Parameters
    ----------
    utilities : (entries,) array
        One for each entry, in the order of ``rankings.item_index``. For an (n, K) matrix U of
        complete or partial rankings, that is ``U[rows, rankings.item_index]`` with
        ``rows = np.repeat(np.arange(n), np.diff(rankings.offsets))``.
    rankings : Rankings
        What was observed. Their features are not used.
    ties : {"efron", "breslow", "half", "davidson", "exact", "best_worst"}
        What a tie means. Tied items leave the denominator in equal parts ("efron"), or are each
        chosen from all that is left ("breslow"). A tie is every order in equal parts ("half"), an
        outcome with its propensity ("davidson"), or an order that was not recorded ("exact").
        "best_worst" chooses the best, and then the worst of the rest.
    n_jobs : int, optional
        Threads; by default, all cores.
    tie_coef : array, optional
        Davidson's log tie parameters, for ties of 2, 3, and so on. By default they are fitted to
        these utilities, and the gradient is that of the profile likelihood.

    Returns
    -------
    nll : float
        The weighted sum over the rankings.
    gradient : (entries,) array
        float32 if the utilities are, and float64 otherwise.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
    feature representations. Machine Learning 107. Equation 27.

    Efron (1977). The efficiency of Cox's likelihood function for censored data. Journal of the
    American Statistical Association 72.

    Examples
    --------
    >>> from dyad import Rankings, pl_loss
    >>> nll, gradient = pl_loss([0.0, 0.0], Rankings.from_orderings([["ash", "birch"]]))
    >>> round(nll, 3), gradient
    (0.693, array([-0.5,  0.5]))
    """
    if not isinstance(rankings, Rankings):
        raise TypeError(f"rankings must be a Rankings, not {type(rankings).__name__}")
    n_threads = count_threads(n_jobs)
    values = read_utilities(utilities, rankings, n_threads)
    arrays, likelihood = rankings._checked()._arrays, likelihood_for(ties, tie_coef)
    if tie_coef is None:
        likelihood = likelihood.fitted_to(arrays, values, n_threads)
    return likelihood.loss(arrays, values, n_threads)


def read_utilities(utilities: Any, rankings: Rankings, n_threads: int = 1) -> Floats:
    """Return one finite float for each entry, as the kernels need them."""
    values = np.asarray(utilities)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"utilities must be real numbers, not of type {values.dtype}")
    if values.shape != (rankings.n_entries,):
        raise ValueError(
            f"utilities has shape {values.shape}, but needs ({rankings.n_entries},): one for each "
            "entry, in the order of rankings.item_index"
        )
    values = np.require(
        values, np.float32 if values.dtype == np.float32 else np.float64, ["C", "A"]
    )
    if not all_finite(values, n_threads):
        entry = int(np.argmin(np.isfinite(values)))
        place = locator(rankings.offsets, rankings.names)(entry)
        raise ValueError(
            f"{place} has the utility {values[entry]} (entry {entry}); it must be finite"
        )
    return values
