"""`save` and `load`, for every estimator."""

from importlib import import_module
from inspect import isfunction
from typing import Any, ClassVar, Self

from sklearn.utils.validation import check_is_fitted

from dyad._utils.typing import PathLike
from dyad.display.estimators import Displayed
from dyad.persistence import archive
from dyad.persistence.registry import ESTIMATORS
from dyad.persistence.versions import Node, newest
from dyadcore.process import keeping_filters


class Persistent(Displayed):
    """An estimator that a model file can hold.

    ``class Mine(Persistent, wire_name="Mine")`` registers it; the default is its import path. The
    file has its public fitted attributes, and the private ones that the schema lists. For a class
    that no schema lists, it has each private attribute that the class itself does not define.
    """

    _wire_name: ClassVar[str]
    # The attribute for each wire name that differs from it. Those of the base classes count too.
    _wire_attributes: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, wire_name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        path = f"{cls.__module__}.{cls.__qualname__}"
        cls._wire_name = wire_name or path
        other = ESTIMATORS.get(cls._wire_name, cls)
        if f"{other.__module__}.{other.__qualname__}" != path:
            raise TypeError(f"the wire name {wire_name!r} belongs to {other!r} already")
        ESTIMATORS[cls._wire_name] = cls
        inherited = getattr(super(cls, cls), "_wire_attributes", {})
        cls._wire_attributes = inherited | cls._wire_attributes
        if path.startswith("dyad."):  # any public method may be called from several threads
            for name, method in list(vars(cls).items()):
                if isfunction(method) and not name.startswith("_"):
                    setattr(cls, name, keeping_filters(method))

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically and without pickle.

        Parameters
        ----------
        path : path
            The file, which `dyad.load` opens. One that exists is replaced.
        """
        check_is_fitted(self)
        self._validate_params()
        archive.write(path, "model", self)

    @classmethod
    def _schema_name(cls) -> str:
        """Return the wire name of the nearest class that the schema lists, or else this one's."""
        names = (vars(kind).get("_wire_name") for kind in cls.__mro__)
        return next((str(name) for name in names if name in newest().estimators), cls._wire_name)

    @classmethod
    def _is_state(cls, name: str) -> bool:
        foreign = name.startswith(("__", "_metadata_request", "_sklearn"))
        fitted = name.startswith("_") or name.endswith("_")
        return fitted and not foreign and not hasattr(cls, name)

    def _state(self) -> dict[str, Any]:
        """Return what was learnt, by attribute."""
        return {name: value for name, value in vars(self).items() if self._is_state(name)}

    def _to_node(self) -> Node:
        wire_names = {attribute: key for key, attribute in self._wire_attributes.items()}
        state = {wire_names.get(name, name): value for name, value in self._state().items()}
        if self._wire_name in newest().estimators:
            listed = newest().estimators[self._wire_name][1].split()
            state = {key: state[key] for key in state if key in listed or key.endswith("_")}
        return Node(self._schema_name(), dict(sorted(state.items())), self.get_params(deep=False))

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        """Return the estimator of a node; one without fields is not fitted."""
        model = cls(**node.parameters)
        state = {cls._wire_attributes.get(key, key): value for key, value in node.fields.items()}
        if not all(map(cls._is_state, state)):
            raise ValueError(f"{cls.__name__} has attributes that are no fitted state")
        for name, value in state.items():
            setattr(model, name, value)
        if state:
            model._validate_params()
            if not model._is_sound():
                raise ValueError(f"the arrays of {cls.__name__} do not fit together")
            model._finish_loading()
        return model

    def _is_sound(self) -> bool:
        """Return whether the kernels can trust a state that comes from a file."""
        return True

    def _finish_loading(self) -> None:
        """Rebuild what the file leaves out, and fail now if the state lacks something."""


def named_estimators() -> list[type]:
    """Return the classes that chose a wire name, in the schema's order."""
    names = dict.fromkeys([*newest().estimators, *ESTIMATORS])
    return [ESTIMATORS[name] for name in names if name in ESTIMATORS and name.isidentifier()]


def load(path: PathLike) -> Any:
    """Return the estimator that its ``save`` method wrote.

    Nothing in the file is run. A subclass of yours must be defined before its file is loaded.

    Parameters
    ----------
    path : path
        The file.

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or of a newer format version.

    Examples
    --------
    >>> import dyad
    >>> votes = dyad.Rankings.from_orderings([["ash", "birch"], ["birch", "ash"]], weights=[3, 1])
    >>> dyad.PlackettLuce(alpha=0).fit(votes).save("model.dyad")
    >>> dyad.load("model.dyad").predict_proba().round(2)
    array([[0.75, 0.25]])
    """
    import_module("dyad.exports")  # a worker process may have imported this module alone
    model = archive.read(path, "model")
    with archive.reporting_damage(path):
        if not isinstance(model, Persistent) or not model._state():
            raise ValueError("it holds no fitted model")
    return model
