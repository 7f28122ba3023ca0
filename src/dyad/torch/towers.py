"""The ready module: a vector for the context, one for the item, and their inner product."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dyad._utils.memory import require_memory
from dyad.rankings.moments import Moments
from dyad.rankings.outliers import with_plain_indicators

_FIRST_SCALE = 10.0  # cosines alone are too close together to give any item a high probability
_BYTES_PER_WEIGHT = 40.0  # with its gradient, Adam's two moments and the best copy


@dataclass(frozen=True)
class TowerInput:
    """What a ready tower is built for: features, or else labels, or else nothing."""

    n_features: int
    n_labels: int = 0
    moments: Moments | None = None


class TwoTower(nn.Module):
    """A module whose utility is the inner product of a context's vector and an item's.

    `DeepPL` passes each distinct context and item of a batch through its tower once, and offers
    the vectors for retrieval. Dyad features play no part.

    Parameters
    ----------
    context_tower, item_tower : torch.nn.Module, optional
        Each maps a batch of its side to (batch, d) vectors. One module given twice is shared.
        `DeepPL` builds a tower that is left out, to suit the data: a perceptron with ReLU on
        standardised features, or an embedding for items without features.
    n_components : int
        The length of a ready tower's vectors.
    hidden_layer_sizes : int or sequence of ints
        Of a ready tower; ``()`` makes it linear.
    cosine : bool
        Whether the utility is the vectors' cosine times a learnt scale, which starts at 10.

    Examples
    --------
    >>> import torch
    >>> from dyad.torch import TwoTower
    >>> module = TwoTower(torch.nn.Linear(5, 8), torch.nn.Embedding(100, 8))
    >>> contexts, items = torch.ones(3, 5), torch.tensor([7, 0, 42])
    >>> products = module.embed_contexts(contexts) * module.embed_items(items)
    >>> torch.allclose(module(contexts, items), products.sum(1), atol=1e-5)
    True
    """

    def __init__(
        self,
        context_tower: nn.Module | None = None,
        item_tower: nn.Module | None = None,
        *,
        n_components: int = 32,
        hidden_layer_sizes: Any = (64,),
        cosine: bool = False,
    ) -> None:
        """Check the options."""
        super().__init__()
        for name, tower in ("context_tower", context_tower), ("item_tower", item_tower):
            if not isinstance(tower, nn.Module | None):
                raise TypeError(f"{name} must be a torch.nn.Module, not {type(tower).__name__}")
        widths = np.ravel(hidden_layer_sizes).tolist()
        if not all(isinstance(n, Integral) and int(n) > 0 for n in [n_components, *widths]):
            raise ValueError(
                "n_components and hidden_layer_sizes must be positive whole numbers, not "
                f"{n_components!r} and {hidden_layer_sizes!r}"
            )
        self.context_tower, self.item_tower = context_tower, item_tower
        self.n_components, self.hidden_layer_sizes = int(n_components), tuple(widths)
        self.cosine = bool(cosine)
        self.log_scale = nn.Parameter(torch.tensor(math.log(_FIRST_SCALE))) if cosine else None

    def extra_repr(self) -> str:
        """Return the options, for PyTorch's description of the module.

        Returns
        -------
        str
            One line.
        """
        return ", ".join(f"{name}={value}" for name, value in self._options().items())

    def _options(self) -> dict[str, Any]:
        names = "n_components", "hidden_layer_sizes", "cosine"
        return {name: getattr(self, name) for name in names}

    def _build(self, contexts: TowerInput, items: TowerInput, dtype: torch.dtype) -> None:
        """Add the towers that were left out, in the precision of one that was given, if any."""
        given = [tower for tower in (self.context_tower, self.item_tower) if tower is not None]
        dtype = next((weights.dtype for tower in given for weights in tower.parameters()), dtype)
        if self.context_tower is None:
            self.context_tower = self._ready_tower(contexts).to(dtype)
        if self.item_tower is None:
            self.item_tower = self._ready_tower(items).to(dtype)
        if self.log_scale is not None:
            self.log_scale.data = self.log_scale.data.to(dtype)

    def _ready_tower(self, side: TowerInput) -> nn.Module:
        widths = [side.n_features, *self.hidden_layer_sizes, self.n_components]
        if not side.n_features:
            widths = [max(side.n_labels, 1), self.n_components]
        size = sum(before * after for before, after in pairwise(widths))
        require_memory(_BYTES_PER_WEIGHT * size, f"a tower of {size:,} weights", "use fewer units")
        if side.n_labels:
            embedding = nn.Embedding(side.n_labels, self.n_components)
            nn.init.normal_(embedding.weight, std=self.n_components**-0.5)
            return embedding
        if not side.n_features:
            return _Constant(self.n_components)
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(_Standardise(side), *layers[:-1])

    def embed_contexts(self, contexts: Tensor) -> Tensor:
        """Return a vector for each context, whose inner product with an item's is the utility.

        Parameters
        ----------
        contexts : (batch, ...) tensor
            What the context tower takes.

        Returns
        -------
        (batch, d) tensor
            With `cosine`, each row's length is the learnt scale.
        """
        vectors = self._embed(self.context_tower, contexts, "context")
        return vectors if self.log_scale is None else vectors * self.log_scale.exp()

    def embed_items(self, items: Tensor) -> Tensor:
        """Return a vector for each item.

        Parameters
        ----------
        items : (batch, ...) tensor
            What the item tower takes.

        Returns
        -------
        (batch, d) tensor
            With `cosine`, each row's length is 1.
        """
        return self._embed(self.item_tower, items, "item")

    def _embed(self, tower: nn.Module | None, inputs: Tensor, side: str) -> Tensor:
        if tower is None:
            raise ValueError(
                f"this TwoTower has no {side} tower yet; give it one, or use a fitted DeepPL's "
                "module_"
            )
        vectors = tower(inputs)
        if not isinstance(vectors, Tensor) or vectors.ndim != 2 or len(vectors) != len(inputs):
            raise ValueError(
                f"the {side} tower must return a vector for each of its {len(inputs)} inputs, "
                f"but it returned {describe_output(vectors)}"
            )
        return nn.functional.normalize(vectors, dim=1) if self.cosine else vectors

    def forward(self, contexts: Tensor, items: Tensor) -> Tensor:
        """Return the utility of each dyad, given its context and its item.

        Parameters
        ----------
        contexts, items : (batch, ...) tensors
            A row of each for each dyad.

        Returns
        -------
        (batch,) tensor
            Higher is better.
        """
        queries, vectors = self.embed_contexts(contexts), self.embed_items(items)
        check_lengths(queries, vectors)
        return (queries * vectors).sum(dim=1)


def check_lengths(queries: Tensor, vectors: Tensor) -> None:
    """Refuse vectors that have no inner product."""
    if queries.shape[1] != vectors.shape[1]:
        raise ValueError(
            f"the context tower's vectors have length {queries.shape[1]} and the item tower's "
            f"{vectors.shape[1]}; make them equal, which for a ready tower is n_components"
        )


def describe_output(output: Any) -> str:
    """Return the words for what a module has returned."""
    if isinstance(output, Tensor):
        return f"a tensor of shape {tuple(output.shape)}"
    return f"a {type(output).__name__}"


class _Standardise(nn.Module):
    centre: Tensor
    gain: Tensor

    def __init__(self, side: TowerInput) -> None:
        super().__init__()
        moments = side.moments or Moments(0, np.zeros(side.n_features), np.ones(side.n_features))
        centre, gain = moments.mean, with_plain_indicators(moments).gain(centred=True)
        self.register_buffer("centre", torch.tensor(centre))
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, features: Tensor) -> Tensor:
        return (features.flatten(1) - self.centre) * self.gain


class _Constant(nn.Module):
    """The one vector of a side that has no features."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.vector = nn.Parameter(torch.full((length,), length**-0.5))

    def forward(self, nothing: Tensor) -> Tensor:
        return self.vector.expand(len(nothing), -1)
