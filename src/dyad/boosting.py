"""The Plackett-Luce loss, for those who train with LightGBM themselves."""

from dataclasses import replace
from typing import Any

import numpy as np

from dyad._utils.messages import warn
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import likelihood_for
from dyad.rankings.algebra import best_first, total_weight
from dyad.rankings.tables import read_weights
from dyadcore.arrays import RankingArrays, offsets_from
from dyadcore.parallel import count_threads

__all__ = ["Objective"]


class Objective:
    """An objective for grouped rows whose labels are grades: higher is better, equal is tied.

    Pass it as ``objective`` to ``lightgbm.train``, and its `metric` as ``feval``. For
    ``LGBMRanker``, pass `for_sklearn` and `metric_for_sklearn`. A group's weight is the mean of
    its rows' weights. The model's raw scores are utilities, as `dyad.distribution` takes them.

    ``lightgbm.cv`` keeps queries whole only for its own ranking objectives, so give it
    ``folds=GroupKFold()``.

    Parameters
    ----------
    ties : {"efron", "breslow", "half", "davidson", "exact", "best_worst"}
        As in `dyad.pl_loss`. Davidson's parameters are fitted to the scores of each call.
    n_jobs : int, optional
        Threads; by default, all cores.

    Examples
    --------
    >>> import lightgbm
    >>> import numpy as np
    >>> from dyad.boosting import Objective
    >>> grades = np.tile([0, 1, 2], 30)
    >>> data = lightgbm.Dataset(grades[:, None] / 2, grades, group=[3] * 30)
    >>> settings = {"objective": Objective(), "num_threads": 1, "verbose": -1}
    >>> booster = lightgbm.train(settings, data, num_boost_round=3)
    >>> booster.predict([[0.0], [0.5], [1.0]]).argsort()
    array([0, 1, 2])
    """

    _has_warned = False

    def __init__(self, *, ties: str = "efron", n_jobs: int | None = None) -> None:
        self._likelihood, self._n_threads = likelihood_for(ties), count_threads(n_jobs)

    def __call__(self, scores: Any, dataset: Any) -> tuple[Floats, Floats]:
        """Return each row's gradient and Hessian diagonal."""
        unpacked = _unpacked(scores, dataset)
        if not self._has_warned and _cuts_groups(dataset):
            self._has_warned = True
            warn(
                "this subset holds parts of queries, so a query's rows may be both trained and "
                "tested on; pass folds=sklearn.model_selection.GroupKFold() to lightgbm.cv",
                UserWarning,
            )
        return self.for_sklearn(*unpacked)

    def for_sklearn(
        self, grades: Any, scores: Any, weight: Any, group: Any
    ) -> tuple[Floats, Floats]:
        """Return the derivatives of the loss, as the ``objective`` of an ``LGBMRanker``.

        Parameters
        ----------
        grades : (rows,) array
            The labels: higher is better, equal is tied.
        scores : (rows,) array
            The model's raw scores.
        weight : (rows,) array or None
            The rows' weights.
        group : array of int
            The size of each group; a group's rows stand together.

        Returns
        -------
        gradient, hessian : (rows,) arrays
            The first and the second derivative in each row's score.

        Examples
        --------
        >>> from dyad.boosting import Objective
        >>> Objective().for_sklearn([1, 0], [0.0, 0.0], None, [2])
        (array([-0.5,  0.5]), array([0.25, 0.25]))
        """
        arrays, rows, utilities = _read(grades, scores, weight, group)
        result = np.empty((2, len(rows)))
        likelihood = self._likelihood.fitted_to(arrays, utilities, self._n_threads)
        result[:, rows] = likelihood.newton_terms(arrays, utilities, self._n_threads)
        return result[0], result[1]

    def metric(self, scores: Any, dataset: Any) -> tuple[str, float, bool]:
        """Return the loss, as the ``feval`` of ``lightgbm.train``.

        Parameters
        ----------
        scores : (rows,) array
            The model's raw scores.
        dataset : lightgbm.Dataset
            It brings the labels, the weights and the groups.

        Returns
        -------
        name : str
            "pl_log_loss".
        value : float
            The negative log-likelihood of an average group.
        is_higher_better : bool
            False.
        """
        return self.metric_for_sklearn(*_unpacked(scores, dataset))

    def metric_for_sklearn(
        self, grades: Any, scores: Any, weight: Any, group: Any
    ) -> tuple[str, float, bool]:
        """Return the loss, as the ``eval_metric`` of an ``LGBMRanker``.

        Parameters
        ----------
        grades, scores, weight, group
            As in `for_sklearn`.

        Returns
        -------
        name : str
            "pl_log_loss".
        value : float
            The negative log-likelihood of an average group.
        is_higher_better : bool
            False.

        Examples
        --------
        >>> from dyad.boosting import Objective
        >>> Objective().metric_for_sklearn([1, 0], [0.0, 0.0], None, [2])
        ('pl_log_loss', 0.693..., False)
        """
        arrays, _, utilities = _read(grades, scores, weight, group)
        likelihood = self._likelihood.fitted_to(arrays, utilities, self._n_threads)
        nll = likelihood.loss(arrays, utilities, self._n_threads)[0]
        return (
            "pl_log_loss",
            nll / (total_weight(arrays, likelihood.effective_weights) or 1.0),
            False,
        )


def _unpacked(scores: Any, dataset: Any) -> tuple[Any, Any, Any, Any]:
    if not hasattr(dataset, "get_group"):
        raise TypeError("LGBMRanker takes an Objective's for_sklearn and metric_for_sklearn")
    return dataset.get_label(), scores, dataset.get_weight(), dataset.get_group()


def _cuts_groups(dataset: Any) -> bool:
    """Return whether a subset has more groups of some size than the data that it is taken from."""
    if getattr(dataset, "used_indices", None) is None or dataset.get_group() is None:
        return False
    part = np.bincount(dataset.get_group())
    whole = np.bincount(dataset.reference.get_group(), minlength=len(part))
    return bool((part[1:] > whole[1 : len(part)]).any())


def _read(grades: Any, scores: Any, weight: Any, group: Any) -> tuple[RankingArrays, Ints, Floats]:
    """Return the rankings, each entry's row, and its utility."""
    if group is None:
        raise ValueError("the Plackett-Luce objective needs group=, the size of each query")
    grades, scores = np.asarray(grades, np.float64), np.asarray(scores, np.float64)
    sizes = np.asarray(group, np.int64)
    fits = sizes.ndim == 1 and np.all((sizes >= 0) & (sizes <= grades.size))
    if not (fits and grades.shape == scores.shape == (sizes.sum(),)):
        raise ValueError(
            f"the groups hold {sizes.sum()} rows, but the labels have shape {grades.shape} "
            f"and the scores {scores.shape}"
        )
    finite = np.isfinite(grades) & np.isfinite(scores)
    if not finite.all():
        raise ValueError(f"row {np.argmin(finite)} has a label or a score that is not finite")
    arrays = RankingArrays(offsets_from(sizes), np.zeros(len(grades), np.int32), 1)
    by_row = read_weights(weight, len(grades), None, "weight")
    if by_row is not None:
        arrays = replace(arrays, weights=arrays.reduce(np.add, by_row) / np.maximum(sizes, 1))
    arrays, rows = best_first(arrays, grades)
    return arrays, rows, scores[rows]
