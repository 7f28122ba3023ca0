"""Epochs of AdamW on a module, and when to slow down and stop."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dyad._utils.progress import Progress
from dyad._utils.typing import Ints
from dyad.likelihood.base import Likelihood
from dyad.rankings.batch import Batch
from dyad.solvers.parts import LocalParts
from dyad.solvers.stochastic import diverged, hold_out
from dyad.torch.loss import pl_loss
from dyad.torch.scoring import Scorer

_HALVINGS = 2
_WARM_UP = 0.03  # the share of a cosine schedule in which the rate rises
_FEWEST_STEPS = 10  # that count as an epoch of patience


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's generators, and put them back afterwards."""
    on_host = device.type == "cpu"
    devices = [] if on_host else range(torch.get_device_module(device).device_count())
    with torch.random.fork_rng(devices, device_type=device.type):
        (torch.default_generator.manual_seed if on_host else torch.manual_seed)(seed)
        yield


class Split:
    """The informative rankings of each part, as those to train on and those to validate on."""

    def __init__(
        self,
        parts: LocalParts,
        likelihood: Likelihood,
        share: float,
        labels: bool,
        rng: np.random.RandomState,
    ) -> None:
        """Hold out a share of each part."""
        self.parts, self.likelihood = parts, likelihood
        self._held: list[Ints] = []
        self._counts: list[int] = []
        self.weight = 0.0
        for part in parts:
            weights_of = likelihood.effective_weights
            held = hold_out(part.arrays, part.contexts, share, labels, rng, weights_of)
            weights = np.delete(weights_of(part.arrays), held)
            self._held.append(held)
            self._counts.append(int(np.count_nonzero(weights)))
            self.weight += float(weights.sum())
        self.n = sum(self._counts)

    def n_steps(self, batch_size: int) -> int:
        """Return the number of batches in an epoch."""
        return sum(-(-count // batch_size) for count in self._counts)

    def batches(self, size: int, shuffle: bool, rng: np.random.RandomState) -> Iterator[Batch]:
        """Yield an epoch's batches, in random order."""
        for number in rng.permutation(np.flatnonzero(self._counts)):
            part = self.parts[number]
            kept = self.likelihood.effective_weights(part.arrays) > 0
            kept[self._held[number]] = False
            rows = np.flatnonzero(kept)
            # A last batch of one ranking would upset batch normalisation.
            if shuffle:
                groups = np.array_split(rng.permutation(rows), -(-len(rows) // size))
            else:
                groups = np.split(rows, range(size, len(rows) - (size > 1), size))
            for group in rng.permutation(len(groups)):
                yield part.take(groups[group])

    def held_out(self) -> Iterator[Batch]:
        """Yield the validation rankings of each part that has any."""
        return (self.parts[i].take(held) for i, held in enumerate(self._held) if len(held))


@dataclass(frozen=True)
class Settings:
    """The parameters of `DeepPL` that steer training."""

    learning_rate: float
    schedule: str
    weight_decay: float
    batch_size: int
    shuffle: bool
    max_iter: int
    n_iter_no_change: int
    tol: float


@dataclass
class History:
    """The mean losses of each epoch, the epoch whose weights are kept, and how training ended."""

    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    best_epoch: int = 0
    ended: bool = False


def train(
    scorer: Scorer,
    data: Split,
    validation: Batch | None,
    settings: Settings,
    rng: np.random.RandomState,
    progress: Progress,
) -> History:
    """Train the module in place, and leave it in evaluation mode with its best weights."""
    module, history = scorer.module, History()
    learnt = [weights for weights in module.parameters() if weights.requires_grad]
    # Biases, scales and the weights of normalisation layers do not decay.
    groups = [
        {"params": [w for w in learnt if w.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [w for w in learnt if w.ndim <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups)
    n_steps, is_cosine = data.n_steps(settings.batch_size), settings.schedule == "cosine"
    patience = settings.n_iter_no_change * -(-_FEWEST_STEPS // n_steps)
    best, best_state, mark, waited, halvings, step = math.inf, None, math.inf, 0, 0, 0
    batch_weight = data.weight / n_steps
    figures: dict[str, float] = {}
    while len(history.losses) < settings.max_iter and halvings <= _HALVINGS:
        module.train()
        total, weight = 0.0, 0.0
        for batch in data.batches(settings.batch_size, settings.shuffle, rng):
            step += 1
            factor = _cosine(step, n_steps * settings.max_iter) if is_cosine else 0.5**halvings
            for group in optimiser.param_groups:
                group["lr"] = settings.learning_rate * factor
            nll = _nll(scorer, batch, data.likelihood.name, batch_weight)
            total += nll.item() * batch_weight
            weight += float(data.likelihood.effective_weights(batch.arrays).sum())
            _require_finite(total, step, settings)
            optimiser.zero_grad()
            nll.backward()  # type: ignore[no-untyped-call]
            for weights in learnt:
                if weights.grad is not None and weights.grad.is_sparse:  # AdamW takes none
                    weights.grad = weights.grad.to_dense()
            optimiser.step()
            progress.step(1, epoch=len(history.losses) + 1, loss=total / weight, **figures)
        module.eval()
        history.losses.append(total / weight)
        # The last step shows in no loss yet.
        _require_finite(sum(w.detach().sum().item() for w in learnt), step + 1, settings)
        held = data.held_out() if validation is None else iter([validation])
        loss = _mean_nll(scorer, held, data.likelihood)
        if loss is None:
            loss, history.best_epoch = history.losses[-1], len(history.losses)
        else:
            _require_finite(loss, step + 1, settings)
            history.validation_losses.append(loss)
            figures = {"validation": loss}
            if loss < best:
                best, history.best_epoch = loss, len(history.losses)
                best_state = deepcopy(module.state_dict())
        waited += 1
        if loss < mark - settings.tol * history.losses[0]:
            mark, waited = loss, 0
        if waited >= patience and not is_cosine:
            waited, halvings = 0, halvings + 1
    optimiser.zero_grad()
    if best_state is not None:
        module.load_state_dict(best_state)
    history.ended = is_cosine or halvings > _HALVINGS
    return history


def _cosine(step: int, n_steps: int) -> float:
    """Return the share of the full rate at a step, counted from 1."""
    return min(step / (_WARM_UP * n_steps), (1 + math.cos(math.pi * (step - 1) / n_steps)) / 2)


def _nll(scorer: Scorer, batch: Batch, ties: str, unit: float) -> Tensor:
    """Return the NLL of a batch, with its rankings' weights divided by `unit`."""
    chunk = batch.arrays.chunk()
    utilities = scorer.utilities(batch, chunk, at_once=True)
    if not utilities.requires_grad:
        raise ValueError("the module's utilities depend on no weights that require a gradient")
    ranks = None if chunk.tied is None else scorer.tensor(np.cumsum(chunk.tied == 0))
    offsets = scorer.tensor(chunk.offsets)
    weights = (np.ones(len(chunk)) if chunk.weights is None else chunk.weights) / unit
    return pl_loss(utilities, ranks, offsets=offsets, weights=weights, ties=ties, reduction="sum")


def _mean_nll(scorer: Scorer, batches: Iterator[Batch], likelihood: Likelihood) -> float | None:
    """Return the NLL of an average ranking, or None if there is none."""
    nll, weight = 0.0, 0.0
    for batch in batches:
        for span in batch.arrays.spans(1 << 22):
            part = batch.between(*span)
            nll += likelihood.loss(part.arrays, scorer.predict(part), 1)[0]
            weight += float(likelihood.effective_weights(part.arrays).sum())
    return nll / weight if weight else None


def _require_finite(value: float, step: int, settings: Settings) -> None:
    if math.isfinite(value):
        return
    if step == 1:
        raise ValueError(
            "the module's utilities are not finite before any training; check its weights, and "
            "the scale of the features"
        )
    raise diverged(step - 1, settings.learning_rate, "lower it, or rescale the features")
