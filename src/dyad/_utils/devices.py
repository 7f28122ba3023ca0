"""The way from ``device=`` to PyTorch, which is imported only then."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dyad._utils.extras import import_extra
from dyad._utils.memory import TooLargeError
from dyad._utils.messages import Message, Option

if TYPE_CHECKING:
    from dyadcore.torch.device import Device


def open_device(name: str | None) -> Device | None:
    """Return the device for one fit; None stands for the compiled kernels."""
    if name is None:
        return None
    import_extra("torch", "torch", f"device={name!r}")
    from dyadcore.torch.device import Device

    try:
        return Device(name)
    except ValueError as error:
        raise ValueError(
            Message(
                Option("device", name),
                f" cannot be used. {error}. Leave it out to use the compiled kernels",
            )
        ) from error


def require_room(device: Device, n_bytes: float, what: str) -> None:
    """Raise a MemoryError, before any work, if something that cannot go in pieces is too large."""
    if n_bytes > device.free:
        raise TooLargeError(
            f"{what} needs {n_bytes / 1e9:,.2g} GB on {device.where} at once, where "
            f"{device.free / 1e9:,.2g} GB are free; leave out the device, or use fewer features"
        )
