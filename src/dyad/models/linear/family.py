"""What the linear models share with their mixtures."""

from copy import deepcopy
from typing import Any, Self

from dyad.models.base import PLRanker


class LinearFamily(PLRanker):
    """A model with a formula and item effects, which holds its training data but for a pickle."""

    formula: str | None
    item_effects: bool
    _training: Any = None

    @property
    def _inputs(self) -> frozenset[str]:
        return self._uses | {"ids", "item_effects"} if self.item_effects else self._uses

    @property
    def _formula(self) -> str | None:
        return self.formula

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_training"}

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update(vars(self))
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Unlike a pickle, a copy can share the training data, which never change.
        copy = memo[id(self)] = object.__new__(type(self))
        memo[id(self._training)] = self._training
        copy.__dict__.update(deepcopy(vars(self), memo))
        return copy
