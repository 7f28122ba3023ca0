"""Python values as JSON and a list of arrays, and back, without running anything in the file."""

import datetime
import math
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from dyad._utils.csr import checked_csr
from dyad.persistence.registry import ESTIMATORS, build_record, record_node
from dyad.persistence.versions import VERSIONS, Node, downgraded, upgraded

ARRAY_KINDS = "biufM"
_MT_WORDS = 624
# The estimators that `import dyad` does not register, each with the module that does.
_IN_EXTRAS = {"dyad.torch.DeepPL": "dyad.torch"}


class UnknownEstimatorError(LookupError):
    """A file names an estimator that no imported module has registered."""


class UnavailableError(Exception):
    """A sound file needs something that is not at hand. The message goes on from its name."""


class _TooNewError(Exception):
    """A version cannot hold some value."""


def pack(value: Any) -> tuple[int, Any, list[NDArray[Any]]]:
    """Return the oldest version that holds a value, its JSON form in that, and its arrays."""
    nodes: dict[int, Node] = {}
    for version in range(1, len(VERSIONS) + 1):
        packer = _Packer(version, nodes)
        with suppress(_TooNewError):
            return version, packer.pack(value), packer.arrays
    raise AssertionError("the newest version holds every node")


class _Packer:
    def __init__(self, version: int, nodes: dict[int, Node]) -> None:
        self.arrays: list[NDArray[Any]] = []
        # An estimator's node may be costly, so the packers of all versions share it.
        self._version, self._nodes = version, nodes

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = pd.Timestamp(value) if value.dtype.kind == "M" else value.item()
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, list):
            return [self.pack(entry) for entry in value]
        if isinstance(value, tuple | range):
            return {"tuple": self.pack(list(value))}
        if isinstance(value, dict):
            if others := [key for key in value if not isinstance(key, str)]:
                raise TypeError(f"a dict with the key {others[0]!r} cannot be saved; keys are text")
            return {"dict": {key: self.pack(entry) for key, entry in value.items()}}
        if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, np.ndarray) and value.ndim == 1:
            return {"objects": self.pack(value.tolist())}
        if isinstance(value, pd.RangeIndex):
            return {"range": self.pack([value.start, value.stop, value.step, value.name])}
        if isinstance(value, pd.Index):
            return {"index": self.pack([np.asarray(value), value.name])}
        if isinstance(value, datetime.date):
            return {"time" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
        if isinstance(value, UUID):
            return {"uuid": str(value)}
        if sparse.issparse(value):
            value = value.tocsr()
            return {"csr": self.pack([value.data, value.indices, value.indptr, *value.shape])}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.pack(list(value.get_state()))}
        if isinstance(value, BaseEstimator) and hasattr(value, "_to_node"):
            if id(value) not in self._nodes:
                self._nodes[id(value)] = value._to_node()
            node = self._in_version(self._nodes[id(value)])
            return {"estimator": self.pack([value._wire_name, node.parameters, node.fields])}
        found = record_node(value)
        if found is None:
            raise TypeError(
                f"a {type(value).__name__} cannot be saved; ids must be text, numbers, dates, "
                "UUIDs or tuples, and estimators must be this package's or subclasses of them"
            )
        node = self._in_version(found)
        return {"record": self.pack([node.name, node.fields])}

    def _in_version(self, node: Node) -> Node:
        older = downgraded(node, self._version)
        if older is None:
            raise _TooNewError
        return older


def unpack(form: Any, version: int, array: Callable[[int], NDArray[Any]]) -> Any:
    """Return the value of a JSON form. Any exception means that the form is damaged."""
    if isinstance(form, list):
        return [unpack(entry, version, array) for entry in form]
    if not isinstance(form, dict):
        return form
    ((tag, content),) = form.items()
    if tag == "dict":
        return {key: unpack(entry, version, array) for key, entry in content.items()}
    if isinstance(content, dict):
        raise ValueError(f"{tag} holds an object")
    content = unpack(content, version, array)
    if tag == "array":
        return array(content)
    if tag == "record":
        return build_record(upgraded(Node(*content), version))
    if tag == "estimator":
        name, parameters, state = content
        if name in _IN_EXTRAS:
            try:
                import_module(_IN_EXTRAS[name])
            except ImportError as error:
                raise UnavailableError(f"holds a {name}, and {error}") from None
        if name not in ESTIMATORS:
            raise UnknownEstimatorError(name)
        kind = ESTIMATORS[name]
        return kind._from_node(upgraded(Node(kind._schema_name(), state, parameters), version))
    return _BUILDERS[tag](content)


def _csr(content: list[Any]) -> Any:
    data, indices, offsets, *shape = content
    return checked_csr(sparse.csr_array((data, indices, offsets), shape=tuple(shape)), data.dtype)


def _random_state(content: list[Any]) -> np.random.RandomState:
    if np.shape(content[1]) != (_MT_WORDS,) or not 0 <= content[2] <= _MT_WORDS:
        raise ValueError("the random state is out of range")
    if not content[1][1:].any():
        raise ValueError("the random state is all zeros")
    rng = np.random.RandomState()
    rng.set_state(tuple(content))
    return rng


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "objects": lambda content: np.fromiter(content, object),
    "range": lambda content: pd.RangeIndex(*content[:3], name=content[3]),
    "index": lambda content: pd.Index(content[0], name=content[1], tupleize_cols=False),
    "time": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "uuid": UUID,
    "csr": _csr,
    "random_state": _random_state,
}
