"""The network as a utility model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dyad._utils.typing import Floats
from dyad.likelihood.base import Likelihood
from dyad.rankings.batch import Batch
from dyad.solvers.utility import UtilityModel
from dyadcore.network import ACTIVATIONS, Evaluator, Network


@dataclass
class NetworkUtility(UtilityModel):
    """A multilayer perceptron, evaluated in `dtype` by a kernel that is fused with the loss."""

    network: Network
    dtype: np.dtype[Any]
    n_threads: int = 1

    def __post_init__(self) -> None:
        """Count the parameters."""
        self.size = self.network.size

    def start(self, rng: np.random.RandomState) -> Floats:
        """Return random parameters."""
        return draw_weights(self.network, rng).astype(self.dtype)

    def prepare(self, batch: Batch, likelihood: Likelihood) -> Evaluator:
        """Return the batch's evaluator."""
        return Evaluator(
            self.network,
            batch.arrays,
            batch.contexts,
            batch.table,
            dtype=self.dtype,
            ties=likelihood.require_kernel("PLNet"),
            weights=likelihood.effective_weights(batch.arrays),
            n_threads=self.n_threads,
        )

    def forward(self, part: Evaluator, params: Floats) -> Floats:
        """Return a utility for each entry."""
        return part.utilities(params.astype(self.dtype, copy=False))

    def loss(self, part: Evaluator, params: Floats, likelihood: Likelihood) -> tuple[float, Floats]:
        """Return the NLL and its gradient."""
        return part.loss(params.astype(self.dtype, copy=False))


def draw_weights(network: Network, rng: np.random.RandomState) -> Floats:
    """Return random parameters under which the first layer's inputs have about unit variance.

    Contexts, dyads and items each get an equal share of it, however many features they have.
    """
    w = np.zeros(network.size)
    # A sigmoid bends over a wider range than the other activations.
    spread = 2.0 if ACTIVATIONS[network.activation] == "sigmoid" else 1.0
    (first, *later, output), (biases, *_) = network.layers(w)
    sides = [network.n_contexts, network.n_dyad_features, network.n_item_inputs]
    active = np.repeat([*sides[:2], 1 if network.labels else sides[2]], sides)
    first[:] = rng.normal(0, 0.5 * spread, first.shape) / np.sqrt(active)[:, None]
    biases[:] = rng.normal(0, 0.5 * spread, biases.shape)
    for weights in later:
        weights[:] = rng.normal(0, spread / np.sqrt(len(weights)), weights.shape)
    output[:] = rng.normal(0, 0.3 / np.sqrt(len(output)), output.shape)
    return w
