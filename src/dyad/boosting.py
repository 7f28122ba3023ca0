"""The Plackett-Luce loss, for those who train with LightGBM themselves."""

from dataclasses import replace
from typing import Any

import numpy as np

from dyad._loss import is_efron
from dyad.rankings._tables import read_weights
from dyadcore import likelihood
from dyadcore.lists import Floats, Ints, Lists, offsets_from
from dyadcore.parallel import count_threads

__all__ = ["Objective"]


class Objective:
    """An objective for grouped rows whose labels are grades: higher is better, equal is tied.

    Pass it as ``objective`` to ``lightgbm.train``, and its `metric` as ``feval``. For
    ``LGBMRanker``, pass `for_sklearn` and `metric_for_sklearn`. A group's weight is the mean of
    its rows' weights. The model's raw scores are utilities, as `dyad.distribution` takes them.

    Parameters
    ----------
    ties : {"efron", "breslow"}
    n_jobs : int, optional
    """

    def __init__(self, *, ties: str = "efron", n_jobs: int | None = None) -> None:
        self._efron, self._n_threads = is_efron(ties), count_threads(n_jobs)

    def __call__(self, scores: Any, dataset: Any) -> tuple[Floats, Floats]:
        """Return each row's gradient and Hessian diagonal."""
        return self.for_sklearn(*_unpacked(scores, dataset))

    def for_sklearn(
        self, grades: Any, scores: Any, weight: Any, group: Any
    ) -> tuple[Floats, Floats]:
        """Return each row's gradient and Hessian diagonal; `group` holds the groups' sizes."""
        lists, rows, utilities = _read(grades, scores, weight, group)
        result = np.empty((2, len(rows)))
        result[:, rows] = likelihood.newton_terms(lists, utilities, self._efron, self._n_threads)
        return result[0], result[1]

    def metric(self, scores: Any, dataset: Any) -> tuple[str, float, bool]:
        """Return the NLL of an average group, in the form that LightGBM expects."""
        return self.metric_for_sklearn(*_unpacked(scores, dataset))

    def metric_for_sklearn(
        self, grades: Any, scores: Any, weight: Any, group: Any
    ) -> tuple[str, float, bool]:
        """Return what `metric` does."""
        lists, _, utilities = _read(grades, scores, weight, group)
        nll = likelihood.loss(lists, utilities, self._efron, self._n_threads)[0]
        return "pl_log_loss", nll / (lists.total_evidence() or 1.0), False


def _unpacked(scores: Any, dataset: Any) -> tuple[Any, Any, Any, Any]:
    if not hasattr(dataset, "get_group"):
        raise TypeError("LGBMRanker takes an Objective's for_sklearn and metric_for_sklearn")
    return dataset.get_label(), scores, dataset.get_weight(), dataset.get_group()


def _read(grades: Any, scores: Any, weight: Any, group: Any) -> tuple[Lists, Ints, Floats]:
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
    if not (finite := np.isfinite(grades) & np.isfinite(scores)).all():
        raise ValueError(f"row {np.argmin(finite)} has a label or a score that is not finite")
    lists = Lists(offsets_from(sizes), np.zeros(len(grades), np.int32), 1)
    if (by_row := read_weights(weight, len(grades), None, "weight")) is not None:
        lists = replace(lists, weights=lists.reduce(np.add, by_row) / np.maximum(sizes, 1))
    lists, rows = lists.best_first(grades)
    return lists, rows, scores[rows]
