"""A module as the values that a model file can hold, and back."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from dyad.persistence.codec import UnavailableError
from dyad.torch.shapes import from_tensor
from dyad.torch.towers import TwoTower

# The module that the user has passed to `DeepPL.load`.
supplied: ContextVar[nn.Module | None] = ContextVar("supplied", default=None)


def describe(module: nn.Module | None) -> dict[str, Any] | str | None:
    """Return the options of a ready module, and for any other only its class's name."""
    if type(module) is TwoTower and module.context_tower is None and module.item_tower is None:
        return module._options()
    return None if module is None else type(module).__name__


def module_for(description: Any) -> nn.Module | None:
    """Undo `describe`, with the user's help where it left only a name."""
    if not isinstance(description, str):
        return None if description is None else TwoTower(**description)
    if supplied.get() is None:
        raise UnavailableError(
            f"holds the weights of your own module, a {description[:200]}, but not its code; "
            "build such a module, and call dyad.torch.DeepPL.load(path, module)"
        )
    return supplied.get()


def arrays_of(module: nn.Module) -> dict[str, Any]:
    """Return a module's parameters and buffers, by name."""
    state = module.state_dict()
    for name, value in state.items():
        if not isinstance(value, torch.Tensor) or value.is_complex() or value.is_sparse:
            raise TypeError(f"the module's {name} cannot be saved; it is no dense, real tensor")
    return {name: from_tensor(value) for name, value in state.items()}


def fill(module: nn.Module, arrays: dict[str, Any]) -> None:
    """Give a module the stored parameters and buffers."""
    state = {name: torch.tensor(array) for name, array in arrays.items()}
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).partition("\n")[2].split())
        if supplied.get() is None:
            raise ValueError(cause) from None
        raise UnavailableError(f"holds weights that do not fit this module: {cause}") from None
