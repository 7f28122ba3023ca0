"""Training a network: its first weights, one epoch, and when to slow down and stop."""

from dataclasses import dataclass, field, replace

import numpy as np

from dyad._progress import Progress
from dyad.optimize.stochastic import diverged, draw_rankings, has_blown_up
from dyadcore import likelihood
from dyadcore.lists import Floats, Lists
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


def mean_loss(lists: Lists, utilities: Floats, data: Evaluator) -> float:
    """Return the NLL of an average ranking."""
    nll = likelihood.loss(lists, utilities, data.efron, data.n_threads)[0]
    return nll / float(lists.evidence().sum())


def chance_loss(data: Evaluator) -> float:
    """Return the NLL of an average ranking under equal utilities, from a bounded sample."""
    informative = np.flatnonzero(data.lists.evidence())
    sample = data.lists.take(informative[:: 1 + data.lists.n_entries // 50_000])
    return mean_loss(sample, np.zeros(sample.n_entries), data)


def epoch(
    data: Evaluator, state: State, steps: Steps, chance: float, rng: np.random.RandomState
) -> None:
    """Visit each ranking once, on average, and record the mean loss met on the way."""
    order = draw_rankings(data.lists.evidence(), rng)
    if steps.batch_size is None:
        nll, taken = data.staged(state.w, order, steps.rate, steps.decay)
    else:
        nll, taken = data.adam(
            state.w, state.moments, order, steps.batch_size, steps.rate, steps.decay, state.steps
        )
    state.steps += taken
    # The last step shows in no loss yet, so look at the weights too.
    if has_blown_up(nll / len(order), chance, len(order)) or not np.abs(state.w).max() < 1e8:
        raise diverged(state.steps, steps.rate)
    state.losses.append(nll / len(order))


def train(
    data: Evaluator,
    validation: Evaluator | None,
    state: State,
    steps: Steps,
    rng: np.random.RandomState,
    *,
    max_iter: int,
    patience: int,
    tol: float,
    progress: Progress,
) -> tuple[int, bool]:
    """Run epochs, halving the rate on each plateau of the loss, and stop on the last plateau.

    With validation data it is their loss, and the state ends with the best weights by it.
    Return the epoch whose weights the state holds, and whether training ended by itself.
    """
    chance, best, best_epoch, best_w = chance_loss(data), np.inf, 0, state.w
    n = np.count_nonzero(data.lists.evidence())
    patience = max(patience, round(patience * np.sqrt(_SMALL_DATA / n)))
    mark, waited, halvings = np.inf, 0, 0
    for n_iter in range(1, max_iter + 1):
        epoch(data, state, steps, chance, rng)
        loss = state.losses[-1]
        if validation is not None:
            loss = mean_loss(validation.lists, validation.utilities(state.w), validation)
            state.validation_losses.append(loss)
        if validation is None or loss < best:
            best, best_epoch, best_w = loss, n_iter, state.w.copy()
        progress.step(loss=loss, rate=steps.rate)
        mark, waited = (loss, 0) if loss < mark - tol * chance else (mark, waited + 1)
        if waited >= patience:
            steps, waited, halvings = replace(steps, rate=steps.rate / 2), 0, halvings + 1
            if halvings > _HALVINGS:
                break
    state.w = best_w
    return best_epoch, halvings > _HALVINGS
