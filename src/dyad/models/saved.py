"""`save`, for every estimator."""

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dyad.storage.atomic import PathLike


class Saved(BaseEstimator):
    """An estimator that a model file can hold.

    Its state is each attribute that is neither a parameter nor defined on its class. The
    attributes' names are thus part of the file format.
    """

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically and without pickle; see `dyad.load`."""
        from dyad.io.model_file import save  # it imports all the models

        check_is_fitted(self)
        self._validate_params()
        save(self, path)

    def _is_state(self, name: str) -> bool:
        foreign = name.startswith(("__", "_metadata_request", "_sklearn"))
        own = name.startswith("_") or name.endswith("_")
        return own and not foreign and not hasattr(type(self), name)

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in sorted(vars(self).items()) if self._is_state(name)}

    def _adopt(self, other: Self) -> None:
        """Replace all that was learnt by what another estimator of this class has learnt."""
        for name in [name for name in vars(self) if name == "_training" or self._is_state(name)]:
            delattr(self, name)
        for name, value in other._state().items():
            setattr(self, name, value)

    def _restored(self, state: dict[str, Any]) -> Self:
        """Take on a state from a file; an empty one leaves the estimator unfitted."""
        if not all(map(self._is_state, state)):
            raise ValueError(f"{type(self).__name__} has attributes that are no fitted state")
        for name, value in state.items():
            setattr(self, name, value)
        if state:
            self._validate_params()
            if not self._is_sound():
                raise ValueError(f"the arrays of {type(self).__name__} do not fit together")
            self._try_out()
        return self

    def _is_sound(self) -> bool:
        """Return whether the kernels can trust the state."""
        return True

    def _try_out(self) -> None:
        """Make one prediction, so that a state which lacks something fails now."""
