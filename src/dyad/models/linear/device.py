"""The linear utility on a PyTorch device. Importing this module imports PyTorch."""

from typing import Any

from dyad._utils.devices import require_room
from dyad.models.linear.utility import LinearUtility
from dyadcore.arrays import RankingArrays
from dyadcore.design import Design
from dyadcore.torch.curvature import curvature_sums
from dyadcore.torch.design import DeviceDesign
from dyadcore.torch.device import Device, table_bytes

_COPIES = 4  # of the item table and of the weights, some of them in float64


class DeviceUtility(LinearUtility):
    """A `LinearUtility` whose designs lie on a device."""

    def __init__(self, device: Device, *args: Any) -> None:
        super().__init__(*args)
        self._device = device
        n_bytes = _COPIES * (table_bytes(self.item_table) + 8 * self.size)
        require_room(device, n_bytes, f"the item table, with {self.size:,} weights,")

    def design(self, arrays: RankingArrays, contexts: Any, items: Any, ties: Any) -> Design:
        """Return the design of some rankings and their tables."""
        return DeviceDesign(self._device, arrays, contexts, items, **self._options(ties))

    curvature_sums = staticmethod(curvature_sums)
