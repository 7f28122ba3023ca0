"""xᵀWy + βᵀz + e[item] as a utility model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dyad._utils.memory import dense
from dyad._utils.typing import Floats, Ints
from dyad.likelihood.base import Likelihood
from dyad.models.linear.scaling import BLOCKS, Scaling, shifted
from dyad.rankings.batch import Batch, features_of
from dyad.rankings.moments import Moments
from dyad.solvers.sgd import Schedule
from dyad.solvers.stats import DataStats
from dyad.solvers.stochastic import diverged
from dyad.solvers.utility import UtilityModel
from dyadcore.arrays import RankingArrays
from dyadcore.design import Design, LocalMap
from dyadcore.kernels import sgd
from dyadcore.memory import used_rows
from dyadcore.sparse_design import design_for

_BATCH_WORK = 2e7  # SGD's multiply-adds between returns to Python


class LinearUtility(UtilityModel):
    """Its parameters θ are the weights of the scaled features; with `labels`, y is one-hot.

    `user_scaling` maps θ to the user's units, and `scaling` to those of the tables that the
    kernel sees. A table is copied only to remove an offset that costs precision.
    """

    # Takes the place of the host's sums for the preconditioner, where the data lie elsewhere.
    curvature_sums: Callable[..., list[Any]] | None = None

    def __init__(
        self,
        scaling: Scaling,
        stats: DataStats,
        labels: bool,
        n_threads: int,
        item_table: Any = None,
    ) -> None:
        self.item_table = item_table
        self.labels, self.n_threads, self._dtype = labels, n_threads, stats.dtype
        self.scaling = self.user_scaling = scaling
        self.size, moments = scaling.size, stats.moments
        self.has_only_labels = labels and self.size == len(scaling.item_gain)
        self._context_shift = self._offset(moments.contexts, stats.sparse[0])
        if self._context_shift is not None:
            self.scaling = replace(scaling, centre=scaling.centre - self._context_shift)
        # A shift of y or z moves all utilities of a ranking alike, so it changes no likelihood.
        self._dyad_shift, self._item_shift = self._offset(moments.dyads, False), None
        if moments.items is not None and not stats.varying:
            self._item_shift = (
                self._offset(moments.items, True) if stats.sparse[1] else moments.items.mean
            )
        self._shared: dict[int, tuple[Floats, Floats]] = {}

    def _offset(self, moments: Moments, is_sparse: bool) -> Floats | None:
        """Return the means to subtract, if any is large; a sparse table keeps its other zeros."""
        far = moments.far_from_zero(self._dtype)
        if not far.any():
            return None
        return np.where(far, moments.mean, 0) if is_sparse else moments.mean

    def _shifted(self, table: Any, shift: Floats | None, *, shared: bool) -> Any:
        if shift is None:
            return table
        if id(table) in self._shared:
            return self._shared[id(table)][1]
        result = shifted(table, shift, self._dtype)
        if shared:
            self._shared[id(table)] = table, result
        return result

    @property
    def blocks(self) -> dict[str, slice]:
        """Those of the scaling."""
        return self.scaling.blocks

    def prepare(self, batch: Batch, likelihood: Likelihood) -> Design:
        """Return the batch's design."""
        arrays, items = batch.arrays, item_side(batch.items, self.labels)
        if batch.table is not None:
            items = self._shifted(items, self._item_shift, shared=True)
        features = self._shifted(arrays.features, self._dyad_shift, shared=False)
        return self.design(
            replace(arrays, features=features),
            self._shifted(batch.contexts, self._context_shift, shared=arrays.context is not None),
            items,
            likelihood.kernel_rule,
        )

    def design(self, arrays: RankingArrays, contexts: Any, items: Any, ties: Any) -> Design:
        """Return the design of some rankings and their tables."""
        return design_for(arrays, contexts, items, **self._options(ties))

    def _options(self, ties: Any) -> dict[str, Any]:
        effects = self.scaling.n_effects > 0
        return {"effects": effects, "ties": ties, "n_threads": self.n_threads, "dtype": self._dtype}

    def forward(self, part: Design, params: Floats) -> Floats:
        """Return a utility for each entry, up to a constant in each ranking."""
        return part.utilities(self.scaling.weights(params))

    def backward(self, part: Design, params: Floats, gradient: Floats) -> Floats:
        """Return a gradient in the utilities as one in θ."""
        return self.scaling.gradient(part.backward(self.scaling.weights(params), gradient))

    def loss(self, part: Design, params: Floats, likelihood: Likelihood) -> tuple[float, Floats]:
        """Return the NLL and its gradient, in one pass if the kernel knows the likelihood."""
        if likelihood.kernel_rule is None:
            return super().loss(part, params, likelihood)
        nll, gradient = part.loss(self.scaling.weights(params))
        return nll, self.scaling.gradient(gradient)

    def hessian_operator(
        self, part: Design, params: Floats, local: LocalMap
    ) -> Callable[[Floats], Floats]:
        """Return v ↦ Zᵀ A Z v, where `local` gives each chunk's A from its utilities."""
        scaling = self.scaling
        product = part.hessian_operator(scaling.weights(params), local)
        return lambda v: scaling.gradient(product(scaling.weights(v)))

    def descend(self, part: Design, params: Floats, order: Ints, schedule: Schedule) -> Floats:
        """Step through some rankings. A step is dense, so sparse rows are written out for it."""
        scaling = self.scaling
        matrix, beta, effects = scaling.split(params.copy())
        columns = np.array(matrix.T, order="C")
        decays = np.array([schedule.decays[name] for name in BLOCKS])
        arrays, (rows, width), table = part.arrays, part.shape, part.items
        items = None if table is None or issparse(table) else table * scaling.item_gain
        length = arrays.n_entries / len(arrays)
        work = length * (100 + 20 * part.n_features + rows) + 20 * rows
        work += rows * width * (length if arrays.varying else 1) if table is not None else 0
        size = max(1, int(max(_BATCH_WORK, 4 * len(params)) / work))
        for start in range(0, len(order), size):
            drawn = order[start : start + size]
            chunk = arrays.take(drawn).chunk()
            effect_index = chunk.items
            if table is not None and issparse(table):
                written, places = used_rows(table, chunk.items)
                chunk, items = replace(chunk, items=places), written * scaling.item_gain
            contexts = dense(part.contexts[drawn if chunk.context is None else chunk.context])
            contexts = scaling.scale_rows(np.vstack([contexts.T, np.ones(len(contexts))])).T
            features = (
                np.empty((0, 0)) if chunk.features is None else chunk.features * scaling.dyad_gain
            )
            done, taken = sgd.descend(
                chunk,
                part.fused_rule,
                np.ascontiguousarray(contexts),
                items,
                features,
                columns,
                beta,
                schedule.rate,
                schedule.decay,
                schedule.step,
                -np.inf if schedule.threshold is None else -np.log(schedule.threshold),
                decays,
                effects,
                effect_index,
            )
            schedule.step, schedule.draws = schedule.step + taken, schedule.draws + done
            if done < len(drawn):
                raise diverged(schedule.step, schedule.rate)
        return np.concatenate([columns.T.ravel(), beta, effects])


def item_side(items: Any, labels: bool) -> Floats | None:
    """Return the item features: None for labels, and no columns if items do not count."""
    if labels:
        return None
    table = features_of(items)
    return np.empty((items.shape[0], 0)) if table is None else table
