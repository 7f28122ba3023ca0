"""Pictures and other tensors as the rows of a table."""

from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import torch

from dyad.torch.scoring import Shape, as_array


def from_tensor(value: Any) -> Any:
    """Return a tensor as an array, and all else as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    return as_array(value) if value.is_floating_point() else value.numpy(force=True)


def stacked(value: Any, what: str) -> Any:
    """Return a tensor or a list of tensors as one array, and all else as it is."""
    first = value[0] if isinstance(value, list | tuple) and value else None
    if not isinstance(first, np.ndarray | torch.Tensor):
        return from_tensor(value)
    for number, row in enumerate(value):
        if np.shape(row) != first.shape:
            raise ValueError(
                f"row {number} of {what} has shape {tuple(np.shape(row))}, and the first "
                f"{tuple(first.shape)}; resize or pad them to one shape"
            )
    return np.stack([from_tensor(row) for row in value])


def shape_of(value: Any) -> Shape | None:
    """Return the shape of one row of an array that is no table."""
    is_stack = isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 2
    return tuple(value.shape[1:]) if is_stack else None


def as_rows(value: Any, shape: Shape | None, what: str) -> Any:
    """Return a stack of tensors of some shape as a table, and all else as it is."""
    value = stacked(value, what)
    found = shape_of(value)
    if found is None or shape is None:
        return value
    if found != shape:
        raise ValueError(f"each of {what} has shape {found}, but the module takes {shape}")
    rows = value.reshape(len(value), prod(shape))
    return rows.astype(np.float32) if rows.dtype.itemsize < 4 else rows


def read_shape(shape: Any, name: str) -> Shape | None:
    """Return the value of a parameter that gives a shape."""
    if shape is None:
        return None
    if not len(shape) or not all(isinstance(size, Integral) and int(size) > 0 for size in shape):
        raise ValueError(f"{name} must be one or more positive whole numbers, not {shape!r}")
    return tuple(map(int, shape))


def fitted_shape(shape: Shape | None, width: int, name: str) -> Shape:
    """Return the shape that a table's rows have for the module."""
    if shape is not None and prod(shape) != width:
        raise ValueError(
            f"{name}={shape} needs {prod(shape):,} features, but the data have {width:,}"
        )
    return shape or (width,)
