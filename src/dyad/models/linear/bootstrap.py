"""The bootstrap of a linear model: each resample is a reweighting, fitted from the estimate.

Under a penalty each resample also draws the prior's centre, so that a weight of which the data
say little keeps the prior's doubt. That about an estimated penalty is added as normal noise.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dyad._utils.memory import require_memory
from dyad._utils.messages import refusal
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.inference.fit import Fit, LabelFit, LinearFit, check_weight_type, read_clusters
from dyad.inference.scores import square_root
from dyad.models.linear.base import LinearModel
from dyad.models.linear.fitting import penalty_of
from dyad.models.linear.problem import Problem
from dyad.models.parametric import Training
from dyad.rankings.batch import Batch, labels_of
from dyad.rankings.merging import merged_places
from dyad.solvers.lbfgs import Run
from dyad.solvers.objective import Objective, Point
from dyad.solvers.parts import LocalParts
from dyad.solvers.preconditioner import Whitening
from dyadcore.laplacian import Laplacian

_DECREMENT, _MOST_STEPS = 1e-7, 500  # the former in squared standard errors
_MOST_WORK = 2e9


@dataclass(frozen=True)
class Units:
    """What is drawn with replacement: `count` times, from units with some `chances` or equal ones.

    The sparse `weights` have a row for each ranking: what each unit adds to its weight.
    """

    weights: Any
    count: int
    chances: Floats | None = None

    def draw(self, rng: np.random.Generator) -> Floats:
        """Return the rankings' weights in one resample."""
        if self.chances is not None:
            return self.weights @ rng.multinomial(self.count, self.chances)
        return self.weights @ np.bincount(
            rng.integers(self.count, size=self.count), None, self.count
        )


class _Resample(Objective):
    """The NLL under other weights, less the `pull` of a prior that is not centred at 0."""

    def __init__(self, whole: Objective, batch: Batch, pull: Floats) -> None:
        super().__init__(LocalParts.of(batch), whole.stats, whole.utility, whole.likelihood)
        self.first_nll, self._pull = 1.0, pull  # so that the tolerance is absolute

    def at(self, theta: Floats) -> Point:
        point = super().at(theta)
        return Point(theta, point.nll - float(self._pull @ theta), point.nll_gradient - self._pull)


def resampled(
    model: LinearModel,
    fit: Fit[Any, Any],
    n_resamples: int,
    cluster: Any,
    weight_type: str | None,
    rng: np.random.Generator,
) -> tuple[Floats, str]:
    """Return θ in each resample as a column, and the kind of errors in words."""
    check_weight_type(weight_type, cluster, fit.information.whole_weights)
    if fit.batch is None:
        raise refusal("the bootstrap needs the training data; ", "pass {rankings=}")
    size = len(fit.theta)
    require_memory(32.0 * n_resamples * size, f"{n_resamples:,} resamples", "take fewer")
    clusters = None if cluster is None else read_clusters(cluster, fit.batch)
    batch, units = _units(model, fit.batch, clusters, weight_type == "sampling")
    if units.count < 2:
        raise ValueError(f"the bootstrap needs two independent units or more, not {units.count}")
    schema, scaling = model._schema, model._scaling
    training = Training.of(LocalParts.of(batch), schema, fit.likelihood.freed(), model._n_threads)
    whole = Problem(training, model._form(schema, False), scaling).objective
    penalty, whitening = penalty_of(scaling, model._alphas or model.alpha_), _whitening(fit)
    thetas = np.empty((n_resamples, size))
    with Progress("bootstrap", model.verbose, unit="resamples", total=n_resamples) as progress:
        for theta in thetas:
            drawn = replace(batch, arrays=replace(batch.arrays, weights=units.draw(rng)))
            objective = _Resample(whole, drawn, np.sqrt(fit.strengths) * rng.standard_normal(size))
            run = Run(objective, objective.at(fit.theta), whitening, penalty)
            run.minimise(np.sqrt(_DECREMENT), _MOST_STEPS, finish=True)
            theta[:] = run.point.theta
            progress.step()
    if fit.estimated and isinstance(fit, LinearFit):
        thetas += rng.standard_normal(thetas.shape) @ square_root(fit.penalty_doubt).T
    of = "" if cluster is None else f" of {units.count:,} clusters"
    return thetas.T, f"bootstrap, {n_resamples:,} resamples{of}"


def _units(
    model: LinearModel, given: Batch, clusters: Ints | None, is_sample: bool
) -> tuple[Batch, Units]:
    """Return the rankings that inform, merged if they can be, and the units to resample."""
    merged = given.merged
    batch = merged or given
    weights = model._effective_weights(batch.arrays)
    rows = np.flatnonzero(weights)
    if clusters is not None:
        places: Ints = np.arange(len(weights))
        if merged is not None:
            places = merged_places(given.arrays, merged.arrays)
        used = np.flatnonzero(weights[places])
        codes = np.unique(clusters[used], return_inverse=True)[1]
        shape = len(weights), int(codes.max()) + 1
        shares = weights[used] if merged is None else np.ones(len(used))
        units = Units(sparse.csr_array((shares, (places[used], codes)), shape)[rows], shape[1])
    elif merged is None and (is_sample or np.all(weights[rows] == 1)):
        units = Units(sparse.diags_array(weights[rows]), len(rows))
    else:
        total = weights.sum()
        each = sparse.eye_array(len(rows)) * (total / max(1, round(total)))
        units = Units(each, round(total), weights[rows] / total)
    batch = batch if len(rows) == len(weights) else batch.take(rows)
    return _with_training_items(model, batch), units


def _with_training_items(model: LinearModel, batch: Batch) -> Batch:
    """Return rankings whose items are numbered as θ numbers them."""
    labels, n_items = labels_of(batch.items), model._schema.n_items
    uses_labels = model._schema.uses_labels or model._schema.uses_ids
    if not uses_labels or np.array_equal(labels, np.arange(n_items)):
        return batch
    arrays = batch.arrays.chunk()
    arrays = replace(arrays, items=labels[arrays.items].astype(np.int32), n_items=n_items)
    return Batch(arrays, batch.contexts, model._schema.candidates(None))


def _whitening(fit: Fit[Any, Any]) -> Whitening:
    """Return the coordinates that whiten the estimate's Hessian, and nearly a resample's."""
    if isinstance(fit, LabelFit):
        factor = Laplacian(fit.information.edges, fit.alpha, _MOST_WORK)
        return Whitening(
            len(fit.theta),
            lambda white: factor.unwhitened(white[:, None])[:, 0],
            lambda gradient: factor.whitened(gradient[:, None])[:, 0],
        )
    assert isinstance(fit, LinearFit)
    root = square_root(fit.inverse)
    return Whitening(len(root), root.__matmul__, root.T.__matmul__)
