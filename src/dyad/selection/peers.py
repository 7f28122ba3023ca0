"""The selectors to beat, from scikit-learn's forests."""

from collections.abc import Iterable
from functools import partial
from itertools import combinations
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

from dyad._utils.typing import Floats
from dyad.rankings import Rankings
from dyad.rankings.costs import cost_matrix
from dyadcore.parallel import count_threads

_SHORTEST = 0.005  # seconds: half of what most timers resolve, so that 0 has a logarithm
_LARGEST = 1e30  # scikit-learn's trees take float32


class _Peer(BaseEstimator):
    """A selector that learns from the instances' features and the matrix of costs."""

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        cutoff: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.cutoff = cutoff
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _forests(self, kind: Any, tasks: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Fit a forest to each task, on threads."""
        forest = kind(self.n_estimators, random_state=self.random_state)
        run = Parallel(count_threads(self.n_jobs), prefer="threads")
        return run(delayed(clone(forest).fit)(*task) for task in tasks)


class _Regressors(_Peer):
    """A forest for each algorithm, which predicts its cost."""

    _kind: Any = ExtraTreesRegressor

    def _targets(self, costs: Floats) -> Floats:
        return costs

    def fit(self, rankings: Rankings) -> Self:
        X, costs = _training_data(rankings)
        self.forests_ = self._forests(self._kind, ((X, y) for y in self._targets(costs).T))
        return self

    def decision_function(self, rankings: Rankings) -> Floats:
        X = _features(rankings)
        return -np.column_stack([forest.predict(X) for forest in self.forests_])


class _LogRegressors(_Regressors):
    """A random forest for each algorithm, on log PAR10, or on a solution quality as it is."""

    # A third of the features is Breiman's choice, and that of R's forests in ASlib's own study.
    _kind = staticmethod(partial(RandomForestRegressor, max_features=1 / 3))

    def _targets(self, costs: Floats) -> Floats:
        return costs if self.cutoff is None else np.log10(np.maximum(costs, _SHORTEST))


class _PairwiseForests(_Peer):
    """SATzilla 2011: each pair of algorithms has a vote, learnt with the gap in cost as weight."""

    def fit(self, rankings: Rankings) -> Self:
        X, costs = _training_data(rankings)
        pairs = combinations(range(rankings.n_items), 2)
        self.pairs_ = [(i, j) for i, j in pairs if (costs[:, i] != costs[:, j]).any()]
        gaps = (costs[:, j] - costs[:, i] for i, j in self.pairs_)
        tasks = ((X[gap != 0], gap[gap != 0] > 0, np.abs(gap[gap != 0])) for gap in gaps)
        self.forests_ = self._forests(RandomForestClassifier, tasks)
        return self

    def decision_function(self, rankings: Rankings) -> Floats:
        X, k = _features(rankings), rankings.n_items
        votes = np.zeros((len(X), k))
        for (i, j), forest in zip(self.pairs_, self.forests_, strict=True):
            margin = forest.predict_proba(X) @ forest.classes_ - 0.5
            vote = np.sign(margin) + margin / k  # the margins only break ties
            votes[:, i] += vote
            votes[:, j] -= vote
        return votes


def _features(rankings: Rankings) -> Floats:
    if rankings.contexts is None:
        raise ValueError("the forests need instance features, and there are none")
    rows = rankings.contexts[rankings.context_index[rankings.offsets[:-1]]]
    return np.clip(rows, -_LARGEST, _LARGEST)


def _training_data(rankings: Rankings) -> tuple[Floats, Floats]:
    costs = cost_matrix(rankings._arrays, rankings._lower_is_better)
    known = ~np.isnan(costs).any(axis=1)
    return _features(rankings)[known], costs[known]


_KINDS = {
    "extra trees": _Regressors,
    "log forests": _LogRegressors,
    "pairwise forests": _PairwiseForests,
}
PEERS = tuple(_KINDS)


def peer(name: str, random_state: Any, n_jobs: int | None) -> Any:
    """Return the unfitted peer of some name."""
    if name not in _KINDS:
        raise ValueError(f"there is no peer {name!r}; choose from {', '.join(map(repr, PEERS))}")
    return _KINDS[name](random_state=random_state, n_jobs=n_jobs)
