"""What the parametric baselines share: a penalty and standardised contexts."""

from abc import abstractmethod
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval

from dyad.models.base import Ranker, check_labels
from dyad.models.inputs import Schema
from dyad.optimize.scaling import Moments
from dyad.rankings._dyads import Dyads
from dyadcore.lists import Floats, Lists
from dyadcore.memory import require_memory
from dyadcore.parallel import serial_blas


class PenalisedRanker(Ranker):
    """A baseline on standardised contexts and a constant, with an L2 penalty."""

    _uses = frozenset({"contexts", "labels"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "alpha": [Interval(Real, 0, None, closed="neither")]
    }

    def __init__(self, *, alpha: float = 1.0) -> None:
        self.alpha = alpha

    @abstractmethod
    def _learn(self, X: Floats, lists: Lists, items: Any) -> None:
        """Learn from informative rankings, each with its row of X."""

    @abstractmethod
    def _scores(self, X: Floats, items: Any) -> Floats:
        """Return the (n, K) utilities."""

    def _fit(self, dyads: Dyads, schema: Schema) -> None:
        dyads = dyads.take(np.flatnonzero(dyads.lists.evidence()))
        contexts, lists = dyads.context_rows(schema.model), dyads.lists
        require_memory(40.0 * lists.n_entries, "listing all entries", "use LinPL")
        check_labels(lists, schema)
        self._moments = Moments.of(contexts, lists.evidence(), 1)
        with serial_blas():
            self._learn(self._with_constant(contexts), lists.chunk(), dyads.items)

    def _with_constant(self, contexts: Floats) -> Floats:
        return np.column_stack([self._moments.standardise(contexts), np.ones(len(contexts))])

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        return self._scores(self._with_constant(contexts), items).astype(contexts.dtype)
