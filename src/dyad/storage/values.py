"""Python values as JSON and a list of arrays, and back, without running anything in the file."""

import datetime
import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from dyadcore.lists import Floats, Ints

ARRAY_KINDS = "biufM"
_MT_WORDS = 624


class Packer:
    """Turns values into JSON, and collects their arrays. `classes` names all that it may meet."""

    def __init__(self, classes: Mapping[str, type]) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._names = {kind: name for name, kind in classes.items()}

    def pack(self, value: Any) -> Any:
        """Return the JSON form of a value."""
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
            return {"csr": self.pack([value.data, value.indices, value.indptr, *value.shape])}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.pack(list(value.get_state()))}
        if (name := self._names.get(type(value))) is None:
            raise TypeError(
                f"a {type(value).__name__} cannot be saved; ids must be text, numbers, dates, "
                "UUIDs or tuples, and estimators must be this package's own"
            )
        if isinstance(value, BaseEstimator):
            return {"estimator": self.pack([name, value.get_params(deep=False), value._state()])}
        own = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"record": self.pack([name, own])}


def unpack(node: Any, classes: Mapping[str, type], array: Callable[[int], NDArray[Any]]) -> Any:
    """Return the value of a JSON form. Any exception means that the form is damaged."""
    if isinstance(node, list):
        return [unpack(entry, classes, array) for entry in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "dict":
        return {key: unpack(entry, classes, array) for key, entry in content.items()}
    if isinstance(content, dict):
        raise ValueError(f"{tag} holds an object")
    content = unpack(content, classes, array)
    if tag == "array":
        return array(content)
    if tag == "record":
        return _record(classes[content[0]], content[1])
    if tag == "estimator":
        name, parameters, state = content
        return classes[name](**parameters)._restored(state)
    return _BUILDERS[tag](content)


def _record(kind: type, values: dict[str, Any]) -> Any:
    assert is_dataclass(kind)
    hints = get_type_hints(kind)
    for name, value in values.items():
        if not _conforms(value, hints[name]):
            raise ValueError(f"{kind.__name__}.{name} has the wrong type")
    return kind(**values)


def _conforms(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if hint == Floats:
        is_array = isinstance(value, np.ndarray) or sparse.issparse(value)
        return is_array and value.dtype in (np.float32, np.float64)
    if hint == Ints:
        return isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    if origin in (tuple, list):
        return isinstance(value, origin) and all(_conforms(v, arguments[0]) for v in value)
    return hint is Any or isinstance(value, (int, float) if hint is float else hint)


def _csr(content: list[Any]) -> Any:
    data, indices, offsets, *shape = content
    return checked_csr(sparse.csr_array((data, indices, offsets), shape=tuple(shape)), data.dtype)


def checked_csr(matrix: Any, dtype: Any) -> Any:
    """Return a sparse matrix as CSR, unless its indices would lead SciPy's native code astray."""
    if matrix.format in ("csr", "csc", "bsr"):
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        matrix.check_format(full_check=True)
        if np.any(matrix.indptr[1:] < matrix.indptr[:-1]):
            raise ValueError("its offsets fall")
    elif matrix.format == "coo":
        matrix = sparse.coo_array((matrix.data, (matrix.row, matrix.col)), shape=matrix.shape)
    return sparse.csr_array(matrix, dtype=dtype)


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
