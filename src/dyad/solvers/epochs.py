"""Training a network: its first weights, one epoch, and when to slow down and stop."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import likelihood_for
from dyad.persistence.registry import record
from dyad.rankings.algebra import effective_weights, item_weights, total_weight
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Point, Smooth
from dyad.solvers.parts import DataStats, LocalParts, Parts
from dyad.solvers.stochastic import diverged, has_blown_up, hold_out, visits
from dyadcore.network import ACTIVATIONS, Evaluator, Network

_HALVINGS = 4
_SMALL_DATA = 2000  # below this many rankings an epoch shows little, so patience grows


def first_layer_spread(network: Network) -> float:
    """Return the deviation of the first weights: a sigmoid bends over a wider range."""
    return 2.0 if ACTIVATIONS[network.activation] == "sigmoid" else 1.0


def draw_weights(network: Network, rng: np.random.RandomState) -> Floats:
    """Return random parameters under which the first layer's inputs have about unit variance.

    Contexts, dyads and items each get an equal share of it, however many features they have.
    """
    w, spread = np.zeros(network.size), first_layer_spread(network)
    (first, *later, output), (biases, *_) = network.layers(w)
    sides = [network.n_contexts, network.n_dyad_features, network.n_item_inputs]
    active = np.repeat([*sides[:2], 1 if network.labels else sides[2]], sides)
    first[:] = rng.normal(0, 0.5 * spread, first.shape) / np.sqrt(active)[:, None]
    biases[:] = rng.normal(0, 0.5 * spread, biases.shape)
    for weights in later:
        weights[:] = rng.normal(0, spread / np.sqrt(len(weights)), weights.shape)
    output[:] = rng.normal(0, 0.3 / np.sqrt(len(output)), output.shape)
    return w


@record("State")
@dataclass
class State:
    """The parameters, and what the solver carries from one epoch to the next."""

    w: Floats
    moments: Floats  # Adam's running mean and mean square
    steps: int = 0
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Steps:
    """How to step. No batch size means staged back-propagation."""

    rate: float
    decay: float
    batch_size: int | None


class Batches:
    """A network's training data, part by part, less the rankings that are held out."""

    def __init__(
        self, parts: LocalParts, share: float, labels: bool, rng: np.random.RandomState
    ) -> None:
        self._parts = parts
        self._held: list[Ints] = []
        self.validation: list[Evaluator] = []
        self.seen: Any = False
        self.n, self.weight, entries, chance = 0, 0.0, 0.0, 0.0
        for whole in parts:
            self._held.append(held := hold_out(whole.arrays, share, labels, rng))
            self.validation += [whole.only(held)] if len(held) else []
            arrays = whole.without(held).arrays
            informative = np.flatnonzero(weights := effective_weights(arrays))
            self.n, self.weight = self.n + len(informative), self.weight + float(weights.sum())
            self.seen = self.seen | (item_weights(arrays) > 0)
            entries += whole.length * len(informative)
            if len(informative):
                sample = arrays.take(informative[:: 1 + arrays.n_entries // 50_000])
                nll = likelihood_for("efron" if whole.ties else "breslow").loss(
                    sample, np.zeros(sample.n_entries), 1
                )[0]
                chance += nll / total_weight(sample) * float(weights.sum())
        # An average ranking's length, and its NLL under equal utilities.
        self.length, self.chance = entries / self.n, chance / self.weight

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, number: int) -> Evaluator:
        part, held = self._parts[number], self._held[number]
        return part.without(held) if len(held) else part

    def validation_loss(self, w: Floats) -> float:
        """Return the NLL of an average held-out ranking."""
        nll = sum(
            likelihood_for("efron" if own.ties else "breslow").loss(
                own.arrays, own.utilities(w), own.n_threads
            )[0]
            for own in self.validation
        )
        return nll / sum(total_weight(own.arrays) for own in self.validation)


def epoch(data: Batches, state: State, steps: Steps, rng: np.random.RandomState) -> None:
    """Visit each ranking once, on average, and record the mean loss met on the way."""
    total, n = 0.0, 0
    for part, order in visits(data, data.n, data.weight, rng):
        if steps.batch_size is None:
            nll, taken = part.staged(state.w, order, steps.rate, steps.decay)
        else:
            nll, taken = part.adam(
                state.w,
                state.moments,
                order,
                steps.batch_size,
                steps.rate,
                steps.decay,
                state.steps,
            )
        state.steps, total, n = state.steps + taken, total + nll, n + len(order)
        # The last step shows in no loss yet, so look at the weights too.
        if has_blown_up(total / n, data.chance, n) or not np.abs(state.w).max() < 1e8:
            raise diverged(state.steps, steps.rate)
    state.losses.append(total / n)


@dataclass
class _Watch:
    """The best epoch so far, and how long progress has been wanting."""

    best_w: Floats
    best: float = np.inf
    best_epoch: int = 0
    mark: float = np.inf
    waited: int = 0
    halvings: int = 0


def train(
    data: Batches,
    state: State,
    steps: Steps,
    rng: np.random.RandomState,
    *,
    max_iter: int,
    patience: int,
    tol: float,
    progress: Progress,
    checkpoint: Checkpoint,
) -> tuple[State, int, bool]:
    """Run epochs, halving the rate on each plateau of the loss, and stop on the last plateau.

    With validation data it is their loss, and the state ends with the best weights by it.
    Return the state, the epoch whose weights it holds, and whether training ended by itself.
    """
    watch = _Watch(state.w)
    if stored := checkpoint.state:
        fresh, state, watch = state, State(**stored["state"]), _Watch(**stored["watch"])
        arrays = [state.w, watch.best_w, *state.moments]
        if [(a.shape, a.dtype) for a in arrays] != [(fresh.w.shape, fresh.w.dtype)] * 4:
            raise ValueError("the checkpoint holds the weights of another network")
        rng = stored["rng"]
    patience = max(patience, round(patience * np.sqrt(_SMALL_DATA / data.n)))
    while len(state.losses) < max_iter and watch.halvings <= _HALVINGS:
        rate = steps.rate / 2**watch.halvings
        epoch(data, state, replace(steps, rate=rate), rng)
        loss = state.losses[-1]
        if data.validation:
            state.validation_losses.append(loss := data.validation_loss(state.w))
        if not data.validation or loss < watch.best:
            watch.best, watch.best_epoch, watch.best_w = loss, len(state.losses), state.w.copy()
        progress.step(loss=loss, rate=rate)
        watch.waited += 1
        if loss < watch.mark - tol * data.chance:
            watch.mark, watch.waited = loss, 0
        if watch.waited >= patience:
            watch.waited, watch.halvings = 0, watch.halvings + 1
        checkpoint.keep({"state": vars(state), "watch": vars(watch), "rng": rng})
    return replace(state, w=watch.best_w), watch.best_epoch, watch.halvings > _HALVINGS


class NetworkLoss(Smooth):
    """The NLL of all rankings as a function of a network's parameters, for L-BFGS."""

    def __init__(self, evaluators: Parts, stats: DataStats, size: int) -> None:
        self._evaluators, self.stats, self.size = evaluators, stats, size

    def at(self, theta: Floats) -> Point:
        """Evaluate the loss and its gradient."""
        return Point(theta, *self._evaluators.total(Evaluator.loss, theta.astype(self.stats.dtype)))
