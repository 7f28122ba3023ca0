"""The Plackett-Luce distribution over rankings, given the items' utilities.

Each function takes utilities `u` of shape (K,), or (n, K) for n contexts, and its result has the
same leading axis. Items of utility −inf come last, in random order. ``model.distribution(X)``
gives the same functions as methods.
"""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.utils import check_random_state

from dyad._utils.frames import as_pandas
from dyad._utils.memory import require_memory
from dyad._utils.parameters import check_k
from dyad._utils.typing import Flags, Floats, Ints
from dyad.display.distributions import distribution_html, distribution_line
from dyad.likelihood import likelihood_for
from dyad.likelihood.davidson import Davidson
from dyad.rankings import Rankings
from dyad.rankings.algebra import entry_ranks
from dyad.rankings.alignment import align_cells
from dyad.rankings.ids import find_rows, match_rows
from dyadcore.kernels import marginals
from dyadcore.parallel import count_threads, run_all, slices

__all__ = [
    "Distribution",
    "draw_probabilities",
    "log_prob",
    "pairwise_probabilities",
    "partial_order",
    "rank_marginals",
    "sample",
    "top_k_probabilities",
]

_UNDERFLOW_GAP = 800.0  # a gap in utility at which the lower item's chance underflows to 0
_ITEMS_PER_TASK = 256


def log_prob(u: Any, orderings: Any, *, ties: str = "efron", tie_coef: Any = None) -> Any:
    """Return the log-probability of each ranking, without its weight.

    For a tie above the last group, "efron", "breslow" and "half" give the term that a fit
    maximises, which is no probability: for m tied items of equal utility, Efron's is m! times too
    small.

    Parameters
    ----------
    u : (K,) or (n, K) array
        One context for all rankings, or one for each.
    orderings : Rankings, a list of orderings, or one ordering
        Item indices, best first, as `sample` gives them. They may leave items out.
        For `Rankings`, the columns of u are its items, in its order, unless u is a data frame
        or Series that names them.
    ties : {"efron", "breslow", "half", "davidson", "exact", "best_worst"}
        "exact" is the probability that the tied items take their places, in any order.
    tie_coef : array, optional
        The log tie parameters that "davidson" needs, as in a model's `tie_coef_`.

    Returns
    -------
    float or array
        A float for one ordering in one context, and otherwise a value for each ranking.

    References
    ----------
    Plackett (1975). The analysis of permutations. Applied Statistics 24.

    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
    feature representations. Machine Learning 107. Equation 9.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad.distribution import log_prob
    >>> np.exp(log_prob(np.log([3, 2, 1]), [[0, 1, 2], [2, 0]])).round(3)  # 3/6 · 2/3, and 1/4
    array([0.333, 0.25 ])
    """
    u, likelihood = as_pandas(u), likelihood_for(ties, tie_coef)
    if ties == "davidson" and tie_coef is None:
        raise ValueError("ties='davidson' needs tie_coef, the log tie parameters")
    if isinstance(orderings, Rankings) and isinstance(u, pd.DataFrame | pd.Series):
        table = u if u.ndim == 2 else u.to_frame().T
        u = align_cells(table, orderings._row_ids().names, orderings.item_names, "u")
    U, _ = _read(u)
    single = False
    if isinstance(orderings, np.ndarray) and orderings.ndim == 3:
        return np.array([log_prob(u, draw, ties=ties, tie_coef=tie_coef) for draw in orderings])
    if not isinstance(orderings, Rankings):
        orderings = orderings if isinstance(orderings, np.ndarray) else list(orderings)
        single = any(np.isscalar(entry) for entry in orderings)
        orderings = Rankings.from_orderings([orderings] if single else orderings, U.shape[1])
        if orderings.item_names is not None:
            raise ValueError("orderings must list item indices; for names, pass Rankings")
    if single and len(U) != 1:
        orderings, single = orderings[np.zeros(len(U), np.int64)], False
    arrays = orderings._checked()._arrays.chunk()
    if arrays.varying or arrays.n_items != U.shape[1] or len(U) not in (1, len(arrays)):
        raise ValueError(
            f"u has shape {np.shape(u)}, which does not fit {len(arrays)} rankings of "
            f"{arrays.n_items} items with one context each"
        )
    entries = np.broadcast_to(U, (len(arrays), U.shape[1]))[arrays.cells()]
    result = -likelihood.losses(arrays, entries)
    # Choosing an item that is not on offer, before one that is, cannot happen.
    absent = np.broadcast_to(np.isneginf(u), (len(arrays), U.shape[1]))[arrays.cells()]
    last_offered = arrays.spread(arrays.reduce(np.maximum, entry_ranks(arrays) * ~absent))
    result[arrays.reduce(np.logical_or, absent & (entry_ranks(arrays) < last_offered))] = -np.inf
    return float(result[0]) if single else result


def sample(u: Any, size: int | None = None, *, random_state: Any = None) -> Ints:
    """Draw orderings, by sorting the utilities plus Gumbel noise.

    Parameters
    ----------
    u : (K,) or (n, K) array
        The items' utilities, in one context or in each of n.
    size : int, optional
        The number of draws for each context; by default one, without an axis for it.
    random_state : int, RandomState or None
        An int gives the same draws each time.

    Returns
    -------
    array of int
        Item indices, best first. Its shape is ``u.shape`` or ``(size, *u.shape)``.

    References
    ----------
    Yellott (1977). The relationship between Luce's choice axiom, Thurstone's theory of comparative
    judgment, and the double exponential distribution. Journal of Mathematical Psychology 15.

    Examples
    --------
    >>> from dyad.distribution import sample
    >>> sample([0.0, 20.0, 10.0], 2, random_state=0)
    array([[1, 2, 0],
           [1, 2, 0]])
    """
    U, batch = _read(u)
    if size is not None and (not isinstance(size, Integral) or size < 0):
        raise ValueError(f"size must be a whole number of 0 or more, not {size!r}")
    shape = U.shape if size is None else (size, *U.shape)
    require_memory(24.0 * np.prod(shape, dtype=float), "the sample", "draw it in parts")
    # Sorting utilities plus Gumbel noise gives a Plackett-Luce sample.
    noise = check_random_state(random_state).gumbel(size=shape)
    orderings = np.argsort(U.max(axis=1, keepdims=True) - U - noise, axis=-1)
    return orderings if batch else orderings[..., 0, :]


def pairwise_probabilities(u: Any) -> Floats:
    """Return the probability that each item comes before each other one.

    Parameters
    ----------
    u : (K,) or (n, K) array
        The items' utilities, in one context or in each of n.

    Returns
    -------
    (K, K) or (n, K, K) array
        ``P[i, j]`` is the probability that i comes before j, and ``P[i, i]`` is ½.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
    feature representations. Machine Learning 107. Equation 8.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad.distribution import pairwise_probabilities
    >>> pairwise_probabilities(np.log([3, 1]))
    array([[0.5 , 0.75],
           [0.25, 0.5 ]])
    """
    U, batch = _read(u)
    require_memory(8.0 * U.size * U.shape[1], "the pairwise probabilities", "pass fewer contexts")
    gaps = U[:, :, None] - U[:, None, :]
    expit(gaps, out=gaps)
    return gaps if batch else gaps[0]


def draw_probabilities(u: Any, tie_coef: Any) -> Floats:
    """Return the probability that two items draw when they meet, by Davidson's model.

    Parameters
    ----------
    u : (K,) or (n, K) array
        The items' utilities, in one context or in each of n.
    tie_coef : array
        The log tie parameters, as in a model's `tie_coef_`. The first is that of pairs.

    Returns
    -------
    (K, K) or (n, K, K) array
        ``D[i, j]`` for items i and j. Item i wins with probability ``1 - D[i, j]`` times what
        `pairwise_probabilities` gives.

    References
    ----------
    Davidson (1970). On extending the Bradley-Terry model to accommodate ties in paired comparison
    experiments. Journal of the American Statistical Association 65.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad.distribution import draw_probabilities
    >>> draw_probabilities(np.log([4, 1]), tie_coef=[0.0])[0].round(3)  # 1/3, and 2 / (4 + 1 + 2)
    array([0.333, 0.286])
    """
    log_tie = np.append(Davidson(tie_coef).tie_coef, -np.inf)[0]
    U, batch = _read(u)
    require_memory(24.0 * U.size * U.shape[1], "the chances of a draw", "pass fewer contexts")
    leads = (U[:, :, None] - U[:, None, :]) / 2
    draws = expit(log_tie - np.logaddexp(leads, -leads))
    return draws if batch else draws[0]


def partial_order(u: Any, threshold: float = 0.75) -> Flags:
    """Return the preferences that are more probable than a threshold.

    Parameters
    ----------
    u : (K,) or (n, K) array
        The items' utilities, in one context or in each of n.
    threshold : float
        The probability that a preference must exceed, from 0.5 to 1.

    Returns
    -------
    (K, K) or (n, K, K) array of bool
        ``O[i, j]`` says that i comes before j. Where neither it nor ``O[j, i]`` holds, the model
        abstains. The relation is transitive.

    References
    ----------
    Cheng, Hüllermeier, Waegeman and Welker (2012). Label ranking with partial abstention based on
    thresholded probabilistic models. NeurIPS.

    Examples
    --------
    >>> from dyad.distribution import partial_order
    >>> partial_order([2.0, 1.9, 0.0])
    array([[False, False,  True],
           [False, False,  True],
           [False, False, False]])
    """
    if not isinstance(threshold, Real) or not 0.5 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0.5 to 1, not {threshold!r}")
    return pairwise_probabilities(u) > threshold


def rank_marginals(u: Any, *, n_positions: int | None = None, n_jobs: int | None = None) -> Floats:
    """Return the probability of each item at each position.

    It is exact to about 1e-13, and takes polynomial time.

    Parameters
    ----------
    u : (K,) or (n, K) array
        The items' utilities, in one context or in each of n.
    n_positions : int, optional
        Keeps only so many first positions, which costs less.
    n_jobs : int, optional
        Threads; by default, all cores.

    Returns
    -------
    (K, positions) or (n, K, positions) array
        ``M[item, position]``, where position 0 is the best.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
    feature representations. Machine Learning 107. Equation 38.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad.distribution import rank_marginals
    >>> rank_marginals(np.log([3, 2, 1])).round(2)
    array([[0.5 , 0.35, 0.15],
           [0.33, 0.4 , 0.27],
           [0.17, 0.25, 0.58]])
    """
    U, batch = _read(u)
    n, n_items = U.shape
    k = n_items if n_positions is None else check_k(n_positions, n_items, "n_positions")
    require_memory(8.0 * (n + 4) * n_items * k, "the rank marginals", "ask for fewer n_positions")
    result = np.empty((n, n_items, k))

    def fill(rows: slice) -> None:
        order = np.argsort(-U[rows], axis=1)
        by_position = np.empty((len(order), k, n_items))
        marginals.rank_marginals(np.take_along_axis(U[rows], order, axis=1), by_position)
        result[rows][np.arange(len(order))[:, None], order] = by_position.clip(0, 1).swapaxes(1, 2)

    run_all(fill, slices(n, max(1, _ITEMS_PER_TASK // n_items)), count_threads(n_jobs))
    return result if batch else result[0]


def top_k_probabilities(u: Any, k: int, *, n_jobs: int | None = None) -> Floats:
    """Return each item's probability of being among the first k.

    Parameters
    ----------
    u : (K,) or (n, K) array
        The items' utilities, in one context or in each of n.
    k : int
        The number of positions, from 1 to K.
    n_jobs : int, optional
        Threads; by default, all cores.

    Returns
    -------
    (K,) or (n, K) array
        A context's probabilities sum to k.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad.distribution import top_k_probabilities
    >>> top_k_probabilities(np.log([3, 2, 1]), 2).round(2)
    array([0.85, 0.73, 0.42])
    """
    U, batch = _read(u)
    k = check_k(k, U.shape[1])
    blocks = np.array_split(U, 1 + U.size * k // (1 << 22))
    result = np.concatenate(
        [rank_marginals(b, n_positions=k, n_jobs=n_jobs).sum(axis=2) for b in blocks]
    ).clip(0, 1)
    return result if batch else result[0]


@dataclass(frozen=True, eq=False)
class Distribution:
    """The distributions of some contexts: this module's functions, bound to their utilities.

    A model's `distribution` method returns one.

    Parameters
    ----------
    utilities : (n, K) array
        A row for each context.
    ties : str
        The rule for ties, as in `dyad.pl_loss`. Under any rule, `sample` and the probabilities of
        positions choose one item after another from the top, without ties.
    item_names, names : sequences, optional
        The ids of the items and of the contexts, by which `log_prob` matches `Rankings`.
    tie_coef : array, optional
        The log tie parameters, for ``ties="davidson"``.

    Examples
    --------
    >>> from dyad import PlackettLuce, Rankings
    >>> votes = Rankings.from_orderings([["ash", "birch"], ["birch", "ash"]], weights=[3, 1])
    >>> distribution = PlackettLuce(alpha=0).fit(votes).distribution()
    >>> distribution.top_k_probabilities(1).round(2)
    array([[0.75, 0.25]])
    >>> distribution.log_prob(votes).round(2)
    array([-0.29, -1.39])
    >>> distribution.sample(100, random_state=0).shape
    (100, 1, 2)
    """

    utilities: Floats
    _: KW_ONLY
    ties: str = "efron"
    item_names: Any = None
    names: Any = None  # the contexts' ids
    tie_coef: Any = None  # Davidson's

    def _first_place(self) -> Floats:
        """Return each item's probability of coming first, in the utilities' precision."""
        return softmax(self.utilities, axis=-1) if self.utilities.size else self.utilities

    def log_prob(self, orderings: Any, *, ties: str | None = None) -> Any:
        """Return each ranking's log-probability, as `dyad.distribution.log_prob` does.

        Parameters
        ----------
        orderings : Rankings, a list of orderings, or one ordering
            `Rankings` are matched by their ids and their items' names; the others list indices.
        ties : str, optional
            Another rule than the model's, such as "exact" for the true probability of a tie.

        Returns
        -------
        float or array
            A float for one ordering in one context, and otherwise a value for each ranking.
        """
        utilities, names = (
            self.utilities[self._rows_of(orderings)],
            getattr(orderings, "item_names", None),
        )
        if names is not None:
            known = range(utilities.shape[-1]) if self.item_names is None else self.item_names
            columns = find_rows(pd.Index(known), names, "the distribution's items")
            utilities = utilities[..., columns]
        ties = self.ties if ties is None else ties
        tie_coef = self.tie_coef if ties == "davidson" else None
        return log_prob(utilities, orderings, ties=ties, tie_coef=tie_coef)

    def _rows_of(self, orderings: Any) -> Any:
        """Return the contexts of some rankings."""
        if isinstance(orderings, Rankings) and self.names is not None:
            return match_rows(pd.Index(self.names), orderings._row_ids().names, "the distribution")
        return slice(None)

    def __repr__(self) -> str:
        return f"<{distribution_line(self)}>"

    def _repr_html_(self) -> str:
        return distribution_html(self)

    def sample(self, size: int | None = None, *, random_state: Any = None) -> Ints:
        """Draw orderings.

        Parameters
        ----------
        size : int, optional
            The number of draws for each context; by default one, without an axis for it.
        random_state : int, RandomState or None
            An int gives the same draws each time.

        Returns
        -------
        (n, K) or (size, n, K) array of int
            Item indices, best first.
        """
        return sample(self.utilities, size, random_state=random_state)

    def pairwise_probabilities(self) -> Floats:
        """Return the probability that each item comes before each other one.

        Returns
        -------
        (n, K, K) array
            ``P[context, i, j]`` that i comes before j; under Davidson's rule, without a draw.
        """
        chances = pairwise_probabilities(self.utilities)
        return chances if self.tie_coef is None else chances * (1 - self.draw_probabilities())

    def draw_probabilities(self) -> Floats:
        """Return the probability that two items draw; it needs a model with ``ties="davidson"``.

        Returns
        -------
        (n, K, K) array
            ``D[context, i, j]`` for items i and j.
        """
        if self.tie_coef is None:
            raise ValueError(f"only ties='davidson' predicts draws, not ties={self.ties!r}")
        return draw_probabilities(self.utilities, self.tie_coef)

    def partial_order(self, threshold: float = 0.75) -> Flags:
        """Return the preferences that are more probable than a threshold.

        Parameters
        ----------
        threshold : float
            The probability that a preference must exceed, from 0.5 to 1.

        Returns
        -------
        (n, K, K) array of bool
            ``O[context, i, j]`` says that i comes before j.
        """
        order = partial_order(self.utilities, threshold)
        return order if self.tie_coef is None else self.pairwise_probabilities() > threshold

    def rank_marginals(
        self, *, n_positions: int | None = None, n_jobs: int | None = None
    ) -> Floats:
        """Return the probability of each item at each position.

        Parameters
        ----------
        n_positions : int, optional
            Keeps only so many first positions, which costs less.
        n_jobs : int, optional
            Threads; by default, all cores.

        Returns
        -------
        (n, K, positions) array
            ``M[context, item, position]``, where position 0 is the best.
        """
        return rank_marginals(self.utilities, n_positions=n_positions, n_jobs=n_jobs)

    def top_k_probabilities(self, k: int, *, n_jobs: int | None = None) -> Floats:
        """Return each item's probability of being among the first k.

        Parameters
        ----------
        k : int
            The number of positions, from 1 to K.
        n_jobs : int, optional
            Threads; by default, all cores.

        Returns
        -------
        (n, K) array
            A context's probabilities sum to k.
        """
        return top_k_probabilities(self.utilities, k, n_jobs=n_jobs)


def _read(u: Any) -> tuple[Floats, bool]:
    """Return finite (n, K) utilities in float64, and whether they came as a batch."""
    values = np.asarray(as_pandas(u))
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.shape[-1]:
        raise ValueError(
            f"u must be real utilities of shape (K,) or (n, K), "
            f"not {values.dtype} of shape {values.shape}"
        )
    require_memory(32.0 * values.size, "working on these utilities", "pass fewer contexts")
    U = np.array(values, np.float64, order="C", ndmin=2)
    absent = np.isneginf(U)
    bad = np.argwhere(~(np.abs(U) < 1e300) & ~absent)
    if bad.size:
        row, item = bad[0]
        raise ValueError(
            f"u: row {row}, item {item} is {U[row, item]}; a utility must be finite or −inf"
        )
    if absent.any():
        lowest = np.where(absent, 0, U).min(axis=1, keepdims=True)
        U = np.where(absent, 2 * np.minimum(lowest, 0) - _UNDERFLOW_GAP, U)
    return U, values.ndim == 2
