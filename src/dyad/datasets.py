"""A synthetic generator, and a small data set of measured genetic algorithms."""

from importlib.resources import files
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from dyad.model_selection import delete_labels
from dyad.rankings import Rankings

__all__ = ["load_ga_tsp", "make_dyad_ranking"]


def make_dyad_ranking(
    n_rankings: int = 100,
    n_items: int = 10,
    *,
    n_context_features: int = 2,
    n_item_features: int = 4,
    missing: float = 0.0,
    coef_std: float = 9.0,
    return_coef: bool = False,
    random_state: Any = None,
) -> Any:
    """Sample rankings from a bilinear Plackett-Luce model.

    The design is that of Schäfer and Hüllermeier (2018, section 8.1): features are standard normal,
    and the weights normal with mean 1. Their third context feature is a constant: here it is W's
    last row, the intercept, and no column.

    Parameters
    ----------
    n_rankings, n_items : int
        The number of contexts, each with one ranking, and that of the items.
    n_context_features, n_item_features : int
        The widths of the two tables.
    missing : float
        The probability of deleting each label; the paper uses 0.3 for training rankings.
    coef_std : float
        The weights' standard deviation. Less gives noisier rankings.
    return_coef : bool
        Whether to return the true weights too.
    random_state : int, RandomState or None
        An int gives the same data each time.

    Returns
    -------
    rankings : Rankings
        With `contexts` and `items`.
    W : (n_context_features + 1, n_item_features) array
        Only with `return_coef`.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint
    feature representations. Machine Learning 107.

    Examples
    --------
    >>> from dyad.datasets import make_dyad_ranking
    >>> make_dyad_ranking(20, 5, random_state=0)
    <Rankings: 20 rankings of 5 items, 100 entries, 2 context features, 4 item features>
    """
    sizes = {"n_rankings": n_rankings, "n_items": n_items}
    sizes |= {"n_context_features": n_context_features, "n_item_features": n_item_features}
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{name} must be a whole number of 1 or more, not {size!r}")
    if not isinstance(missing, Real) or not 0 <= missing <= 1:
        raise ValueError(f"missing must be a probability from 0 to 1, not {missing!r}")
    rng = check_random_state(random_state)
    W = rng.normal(1.0, coef_std, (n_context_features + 1, n_item_features))
    Y = rng.standard_normal((n_items, n_item_features))
    X = rng.standard_normal((n_rankings, n_context_features))
    # Sorting utilities plus Gumbel noise draws from the Plackett-Luce distribution.
    noisy = (X @ W[:-1] + W[-1]) @ Y.T + rng.gumbel(size=(n_rankings, n_items))
    rankings = Rankings.from_orderings(np.argsort(-noisy, axis=1), contexts=X, items=Y)
    if missing:
        rankings = delete_labels(rankings, missing, random_state=rng)
    return (rankings, W) if return_coef else rankings


def load_ga_tsp(*, as_frames: bool = False) -> Any:
    """Load the tour lengths of 72 genetic algorithms on 100 travelling-salesman problems.

    The project measured them with ``examples/measure_ga_tsp.py``. A problem is described by its
    number of cities and the tour lengths of three other genetic algorithms, the landmarkers. A
    configuration is described by its crossover, one-hot, and for each crossover by the crossover
    rate and a quadratic in the log mutation rate, since a rate acts differently on each.

    Parameters
    ----------
    as_frames : bool
        Whether to return the three files as they are.

    Returns
    -------
    Rankings, or three data frames
        A ranking for each problem; or the problems, the configurations and the results.

    Examples
    --------
    >>> from dyad.datasets import load_ga_tsp
    >>> rankings = load_ga_tsp()
    >>> len(rankings), rankings.n_items
    (100, 72)
    """
    tables = []
    for name in ("problems", "configurations", "results"):
        with (files("dyad") / "data" / "ga_tsp" / f"{name}.csv").open("rb") as file:
            tables.append(pd.read_csv(file, index_col=None if name == "results" else 0))
    problems, configurations, results = tables
    if as_frames:
        return problems, configurations, results
    kinds = pd.get_dummies(configurations["crossover"], dtype=float)
    mutation = np.log(configurations["mutation_rate"])
    terms = {
        "crossover_rate": configurations["crossover_rate"],
        "log_mutation": mutation,
        "log_mutation_squared": mutation**2,
    }
    items = kinds.join([kinds.mul(v, axis=0).add_suffix(f":{name}") for name, v in terms.items()])
    return Rankings.from_frame(
        results,
        ranking="problem",
        item="configuration",
        score="tour_length",
        lower_is_better=True,
        contexts=problems,
        items=items,
    )
