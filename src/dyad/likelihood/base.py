"""What every likelihood provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from dyad._utils.messages import Message, Option
from dyad._utils.typing import Flags, Floats, Span, Ties
from dyad.rankings.algebra import effective_weights, n_below
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import ordered_sum, run_all

_ENTRIES_PER_TASK = 1 << 17

# Sums a function of rankings over all parts of some data.
Total: TypeAlias = Callable[[Callable[[RankingArrays], Any]], Any]


class Likelihood(ABC):
    """The negative log-likelihood (NLL) of rankings, as a function of their entries' utilities.

    A subclass works on one chunk. It never sees a feature or a model's parameters.
    """

    # The value of ``ties=`` that selects it.
    name: ClassVar[str]
    # The code by which the fused kernels know it, if they do.
    kernel_rule: Ties | None = None
    # Whether each tied item is a stage of Plackett-Luce's own form, which MM steps need.
    is_stagewise: ClassVar[bool] = False
    # What a model publishes as `tie_coef_`.
    tie_coef: Floats | None = None

    @abstractmethod
    def chunk_loss(self, chunk: RankingArrays, utilities: Floats, gradient: Floats) -> float:
        """Return the weighted NLL, and write its gradient in the utilities."""

    @abstractmethod
    def losses(self, chunk: RankingArrays, utilities: Floats) -> Floats:
        """Return each ranking's NLL, without its weight."""

    @abstractmethod
    def hessian_product(self, chunk: RankingArrays, utilities: Floats, direction: Floats) -> Floats:
        """Return the weighted NLL's Hessian in the utilities, times a direction."""

    @abstractmethod
    def hessian_diagonal(self, chunk: RankingArrays, utilities: Floats) -> Floats:
        """Return that Hessian's diagonal."""

    def pair_curvatures(self, chunk: RankingArrays, utilities: Floats) -> Floats:
        """Return that Hessian's cells above the diagonal, negated, for rankings of one length.

        Each ranking has a row, in the order of `np.triu_indices`.
        """
        rows, positions = [], chunk.positions()
        for place in range(len(utilities) // len(chunk) - 1):
            direction = 1.0 * (positions == place)
            product = self.hessian_product(chunk, utilities, direction).reshape(len(chunk), -1)
            rows.append(-product[:, place + 1 :])
        return np.hstack(rows)

    def effective_weights(self, arrays: RankingArrays) -> Floats:
        """Return each ranking's weight, or 0 if no utility changes its likelihood."""
        return effective_weights(arrays)

    def held_together(self, chunk: RankingArrays) -> Flags:
        """Return the entries of the groups in which any gap between utilities costs likelihood."""
        return n_below(chunk) > 0

    def for_data(self, total: Total, n_threads: int) -> Self:
        """Return the likelihood with the parameters that some data need, at equal utilities."""
        return self

    def for_arrays(self, arrays: RankingArrays, n_threads: int) -> Self:
        """Return `for_data` of rankings in memory."""
        return self.for_data(lambda function: function(arrays), n_threads)

    def refitted(self, scored: Callable[[], Any], n_threads: int, *, roughly: bool = False) -> Self:
        """Return it fitted to the rankings and utilities that `scored` yields, or a step nearer."""
        return self

    def fitted_to(self, arrays: RankingArrays, utilities: Floats, n_threads: int) -> Self:
        """Return the likelihood with the parameters that suit some utilities best."""
        return self.for_arrays(arrays, n_threads).refitted(lambda: [(arrays, utilities)], n_threads)

    def freed(self) -> Self:
        """Return it with any parameters that it holds fixed as `params`."""
        return self

    def fixed(self) -> Self:
        """Undo `freed`."""
        return self

    @property
    def params(self) -> Floats:
        """Its own parameters, which are fitted beside a model's and are not penalised."""
        return np.empty(0)

    def with_params(self, params: Floats) -> Self:
        """Return the likelihood at other parameters."""
        return self

    def params_gradient(self, chunk: RankingArrays, utilities: Floats) -> Floats:
        """Return the weighted NLL's gradient in `params`."""
        return np.empty(0)

    def params_scores(self, chunk: RankingArrays, utilities: Floats) -> Floats:
        """Return each ranking's unweighted gradient in the parameters."""
        return np.empty((len(chunk), 0))

    def params_hessian(self, chunk: RankingArrays, utilities: Floats) -> tuple[Floats, Floats]:
        """Return the weighted Hessian's rows for the parameters: by entries, and by parameters."""
        return np.empty((0, len(utilities))), np.empty((0, 0))

    def _losses_and_scores(self, chunk: RankingArrays, utilities: Floats) -> tuple[Floats, Floats]:
        return self.losses(chunk, utilities), self.params_scores(chunk, utilities)

    def params_terms(
        self, utilities: Floats | None, n_threads: int, arrays: RankingArrays
    ) -> list[Any]:
        """Return the NLL with its gradient and Hessian in the parameters; None is all zeros."""

        def part(span: Span) -> list[Any]:
            chunk, entries = arrays.chunk(span), arrays.entry_span(span)
            at = np.zeros(chunk.n_entries) if utilities is None else utilities[entries]
            (losses, scores), weights = (
                self._losses_and_scores(chunk, at),
                self.effective_weights(chunk),
            )
            nll = weights @ np.where(weights > 0, losses, 0)
            return [nll, weights @ scores, self.params_hessian(chunk, at)[1]]

        return ordered_sum(part, arrays.spans(), n_threads)

    def loss(
        self, arrays: RankingArrays, utilities: Floats, n_threads: int
    ) -> tuple[float, Floats]:
        """Return the weighted NLL of any number of rankings, and its gradient."""
        gradient = np.empty_like(utilities)

        def part(span: Span) -> list[float]:
            entries = arrays.entry_span(span)
            return [self.chunk_loss(arrays.chunk(span), utilities[entries], gradient[entries])]

        return ordered_sum(part, arrays.spans(_ENTRIES_PER_TASK), n_threads)[0], gradient

    def newton_terms(self, arrays: RankingArrays, utilities: Floats, n_threads: int) -> Floats:
        """Return the gradient and the Hessian's diagonal, as two rows."""
        terms = np.empty((2, len(utilities)))

        def fill(span: Span) -> None:
            chunk, entries = arrays.chunk(span), arrays.entry_span(span)
            self.chunk_loss(chunk, utilities[entries], terms[0, entries])
            terms[1, entries] = self.hessian_diagonal(chunk, utilities[entries])

        run_all(fill, arrays.spans(_ENTRIES_PER_TASK), n_threads)
        return terms

    def require_kernel(self, user: str) -> Ties:
        """Return `kernel_rule`, for code that has nothing but a fused kernel."""
        if self.kernel_rule is None:
            raise ValueError(f"{user} cannot use ties={self.name!r}")
        return self.kernel_rule

    def require_stagewise(self, user: str, remedy: str | Option = "") -> int:
        """Return `kernel_rule`, for code that knows only Efron's and Breslow's rules."""
        if not (self.is_stagewise and isinstance(self.kernel_rule, int)):
            remedy = remedy or "a linear model, PLNet or BoostedPL"
            rule = Option("ties", self.name)
            raise ValueError(Message(f"{user} cannot use ", rule, "; for that, use ", remedy))
        return self.kernel_rule
