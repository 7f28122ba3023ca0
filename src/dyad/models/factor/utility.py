"""The low-rank utility as a function of one vector of parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dyad._utils.memory import require_memory
from dyad._utils.typing import Floats
from dyad.likelihood.base import Likelihood
from dyad.models.factor.embedding import Embedding
from dyad.models.factor.pieces import Piece
from dyad.models.factor.side import Block, Rows, Side
from dyad.solvers.utility import UtilityModel
from dyadcore.arrays import RankingArrays
from dyadcore.low_rank import Factors, add_gradient, count_blocks, entry_utilities
from dyadcore.negatives import Deck, Negatives

# Under these rules an open tail counts only by the sum of its worths.
SUMS_TAILS = ("efron", "breslow", "half", "exact")
_MOST_EXACT_DYADS, _NEGATIVES = 5e7, 512
_OUT_OF_REACH = -30.0  # as a utility


class Params(NamedTuple):
    """Views of a vector of parameters."""

    contexts: Block
    items: Block
    biases: Block


class LowRank(UtilityModel):
    """The utility  p(context) · q(item) + b(item).  Its one part is a list of all pieces.

    The loss includes ½ Σ count · blur · factor² for each context and item, where `blurs` has a
    value for each side and component; see `Prior`.

    An item with features that no top-k list names is most likely new, and would teach that its
    features are unwanted. It is `withheld` from the tails.
    """

    def __init__(
        self, contexts: Side, items: Side, n_components: int, dtype: Any, open_tail: bool
    ) -> None:
        self.sides, self.n_components, self.dtype = (contexts, items, items), n_components, dtype
        self.withheld = (items.rows[0].counts == 0) & bool(open_tail and items.n_features)
        self.withheld &= items.n_ids > 0
        self._shapes = [
            (height, width)
            for side, width in zip(self.sides, (n_components, n_components, 1), strict=True)
            for height in (side.n_ids, side.n_features)
        ]
        self._cuts = np.cumsum([0, *(height * width for height, width in self._shapes)]).tolist()
        self.size = self._cuts[-1]
        self.blurs: Floats = np.zeros((2, n_components))
        self.negatives: Negatives | None = None

    @property
    def blocks(self) -> dict[str, slice]:
        """The runs of parameters, as in `Params`."""
        names = [f"{side} {kind}" for side in Params._fields for kind in Block._fields]
        return dict(zip(names, (slice(*cut) for cut in pairwise(self._cuts)), strict=True))

    def split(self, theta: Floats) -> Params:
        """Return views of a vector."""
        views = [
            theta[run].reshape(shape)
            for run, shape in zip(self.blocks.values(), self._shapes, strict=True)
        ]
        return Params(Block(*views[:2]), Block(*views[2:4]), Block(*views[4:]))

    def factors(self, theta: Floats) -> Iterator[Factors]:
        """Yield the factors for each piece."""
        (contexts, items, _), params = self.sides, self.split(theta)
        right = items.vectors(items.rows[0], *params.items)
        bias = items.vectors(items.rows[0], *params.biases).ravel()
        bias = np.where(self.withheld, _OUT_OF_REACH, bias).astype(self.dtype, copy=False)
        for rows in contexts.rows:
            yield Factors(contexts.vectors(rows, *params.contexts), right, bias)

    def scored(
        self, pieces: Sequence[Piece], theta: Floats
    ) -> Iterator[tuple[RankingArrays, Floats]]:
        """Yield each piece's rankings with their utilities."""
        for piece, model in zip(pieces, self.factors(theta), strict=True):
            what = "a utility for each dyad, which Davidson's rule needs"
            require_memory(8.0 * piece.arrays.n_entries, what, "use shards, or another rule")
            yield piece.arrays, entry_utilities(piece.arrays, piece.rows, model, self.n_threads)

    def embeddings(self, theta: Floats, dtype: Any) -> tuple[Embedding, Embedding]:
        """Return the contexts' and the items' vectors. An item's last component is its bias."""
        (contexts, items, _), params = self.sides, self.split(theta)
        by_id, coef = (np.hstack(pair) for pair in zip(params.items, params.biases, strict=True))
        if self.withheld.any():
            # Nobody chose them, so they get half the worth of the least chosen tenth.
            counts = np.where(self.withheld, np.inf, items.id_counts)
            rare = counts <= np.quantile(counts[~self.withheld], 0.1)
            by_id[self.withheld, -1] = by_id[rare, -1].mean() - np.log(2)
        return (
            Embedding.of(contexts, *params.contexts, dtype),
            Embedding.of(items, by_id, coef, dtype),
        )

    def forward(self, part: Sequence[Piece], params: Floats) -> Floats:
        """Return a utility for each entry."""
        return np.concatenate([utilities for _, utilities in self.scored(part, params)])

    def blur_loss(self, theta: Floats) -> float:
        """Return the blur's share of `loss`."""
        blocks = zip(self.sides, self.split(theta), self.blurs, strict=False)
        return sum(
            blur_terms(rows, side.vectors(rows, *block), blur)[0]
            for side, block, blur in blocks
            for rows in side.rows
        )

    def loss(
        self, part: Sequence[Piece], params: Floats, likelihood: Likelihood
    ) -> tuple[float, Floats]:
        """Return the NLL with the blur's terms, and its gradient."""
        (contexts, items, _), gradient = self.sides, np.zeros_like(params)
        to, catalogue, n_items = self.split(gradient), items.rows[0], len(items.rows[0].counts)
        to_right = np.zeros((n_items, self.blurs.shape[1]), self.dtype)
        to_bias, nll, first = np.zeros(n_items), 0.0, 0
        for piece, rows, model in zip(part, contexts.rows, self.factors(params), strict=True):
            term, to_left = blur_terms(rows, model.left, self.blurs[0])
            last = first + piece.arrays.open_tail * count_blocks(piece.arrays)
            negatives = (
                self.negatives.of_blocks(first, last) if self.negatives and last > first else None
            )
            sums = Factors(to_left, to_right, to_bias)
            nll += term + piece_loss(piece, model, likelihood, sums, negatives, self.n_threads)
            contexts.add_gradient(rows, to_left, *to.contexts)
            first = last
        term, from_blur = blur_terms(catalogue, model.right, self.blurs[1])
        items.add_gradient(catalogue, to_right + from_blur, *to.items)
        items.add_gradient(catalogue, to_bias[:, None], *to.biases)
        return nll + term, gradient


def deck_for(
    pieces: Sequence[Piece], items: Side, n_negatives: Any, likelihood: Likelihood
) -> Deck | None:
    """Return the deck from which open tails are sampled, or None if they are summed exactly."""
    tailed = [piece.arrays for piece in pieces if piece.arrays.open_tail and len(piece.arrays)]
    size, counts = _NEGATIVES if n_negatives == "auto" else n_negatives, items.rows[0].counts
    if not tailed or size is None or size >= len(counts) or likelihood.name not in SUMS_TAILS:
        return None
    n_dyads = sum(arrays.n_entries for arrays in tailed)
    if n_negatives == "auto" and (n_dyads <= _MOST_EXACT_DYADS or len(counts) <= 2 * size):
        return None
    return Deck(counts, sum(map(count_blocks, tailed)), size)


def blur_terms(rows: Rows, vectors: Floats, blur: Floats) -> tuple[float, Floats]:
    """Return ½ Σ count · blur · factor², and its gradient."""
    gradient = vectors * blur.astype(vectors.dtype)
    squares = np.einsum("ij,ij->i", gradient, vectors)
    gradient *= rows.counts.astype(vectors.dtype)[:, None]
    return 0.5 * float(rows.counts @ squares), gradient


def piece_loss(
    piece: Piece,
    model: Factors,
    likelihood: Likelihood,
    gradient: Factors,
    negatives: Negatives | None,
    n_threads: int,
) -> float:
    """Return a piece's NLL, and add its gradient."""
    return add_gradient(
        piece.arrays,
        piece.rows,
        model,
        likelihood.require_kernel("FactorPL"),
        gradient,
        negatives=negatives,
        writes_tails=piece.arrays.open_tail and likelihood.name not in SUMS_TAILS,
        n_threads=n_threads,
    )
