"""SiDRa's steps on a PyTorch device, a whole block at a time.

As in `dyadcore.sidra`, one GEMM multiplies a block's left members by W and another applies its
updates. In between, each step depends on the earlier ones only: a triangular system. A sweep takes
all steps at once, each against the last sweep's guess of the earlier updates. The first step that a
sweep changes is then final, so the sweeps end, and they end at the step-by-step result.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyadcore.arrays import Floats
from dyadcore.parallel import slices
from dyadcore.sidra import Counts, Draws
from dyadcore.torch.device import Device
from dyadcore.torch.tables import count_to

_ROUNDING = 4  # a step whose size moves by fewer units in the last place has not changed


class DeviceLearner:
    """A `dyadcore.sidra.Learner` on a device. W is up to date only after `finish`.

    The decays of updates m to n multiply to (1 + rate · decay · m) / (1 + rate · decay · n), just
    as the rate falls. So if W is kept without its decay, all updates have the same rate.
    """

    def __init__(
        self,
        device: Device,
        W: Floats,
        X: Any,
        counts: Counts,
        *,
        threshold: float,
        rate: float,
        unit: float,
        decay: float,
    ) -> None:
        self._device, self._result, self._X, self._counts = device, W, X, counts
        self._W = device.upload(W)
        self._threshold, self._fading = float(threshold), float(rate * decay)
        self._age = 1 + self._fading * counts.updates
        self._rate = float(rate * unit / self._age)
        self._noise = _ROUNDING * float(np.finfo(W.dtype).eps)

    def learn(self, draws: Draws) -> None:
        """Take a block of steps."""
        lefts = np.stack([draws.first, draws.third], axis=1)
        rights = np.stack([draws.second, draws.fourth], axis=1)
        per_step = 4 * (rights.shape[2] + 3) * self._result[0].nbytes
        for steps in slices(len(lefts), max(1, self._device.working // per_step)):
            right = self._samples(rights[steps])
            right[:, 1].neg_()
            if np.array_equal(*lefts[steps].T):  # the two dyads of a triplet make one term
                self._take(self._samples(lefts[steps, :1]), right.sum(dim=1, keepdim=True))
            else:
                self._take(self._samples(lefts[steps]), right)

    def _samples(self, members: Any) -> Tensor:
        return self._device.rows(self._X, members.ravel()).dense().view(*members.shape, -1)

    def _take(self, left: Tensor, right: Tensor) -> None:
        """Take steps t, whose try j has the margin Σₛ left[t, s]ᵀ W right[t, s, j]."""
        (n, sides, tries, d), counts = right.shape, self._counts
        left, steps = left.view(-1, d), count_to(n, left)
        owner = count_to(n * sides, left) // sides
        overlaps = (left @ left.T).mul_(owner[:, None] > owner).mul_(self._rate)

        def margins(products: Tensor, start: int) -> Tensor:
            dots = right[start:].view(-1, tries, d) @ products[:, :, None]
            return dots.view(-1, sides, tries).sum(dim=1, dtype=torch.float64)

        before = now = margins(left @ self._W, 0)
        pending = right.new_zeros((n, sides, d))
        # For each step: whether it learns, from which try, and 1 − P.
        state, done = before.new_zeros((3, n)), 0
        while True:
            earlier = (state[0].cumsum(0) - state[0])[done:, None]
            ages = (earlier + counts.updates) * self._fading + 1
            chances = (now * self._age / ages).sigmoid()
            learns, choice = (chances < self._threshold).max(dim=1)
            doubt = torch.where(learns, 1 - chances.gather(1, choice[:, None])[:, 0], 0)
            found = torch.stack([learns, choice, doubt])
            changed = ((found - state[:, done:]).abs() > self._noise).any(dim=0)
            state[:, done:] = found
            torch.mul(right[steps[done:], :, choice], doubt[:, None, None], out=pending[done:])
            done = int(torch.where(changed, steps[done:], n).min()) + 1
            if done >= n:
                break
            now = before[done:] + margins(overlaps[done * sides :] @ pending.view(-1, d), done)

        updates, passed = map(int, state[:2].sum(dim=1).tolist())
        counts.updates += updates
        counts.draws += updates + passed + (n - updates) * tries
        self._W.addmm_(left.T, pending.view(-1, d).mul_(self._rate))

    def finish(self) -> bool:
        """Apply the decay, bring W back, and return whether it is finite."""
        self._W.mul_(self._age / (1 + self._fading * self._counts.updates))
        torch.from_numpy(self._result).copy_(self._W)
        return bool(torch.stack(self._W.aminmax()).isfinite().all())
