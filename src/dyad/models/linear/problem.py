"""A linear model's objective on some data, in the coordinates that its penalty sees."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dyad.models.linear.curvature import Curvature
from dyad.models.linear.damping import damping
from dyad.models.linear.scaling import Scaling
from dyad.models.linear.utility import LinearUtility
from dyad.models.parametric import Training
from dyad.rankings.moments import FeatureMoments
from dyad.solvers.objective import Objective


@dataclass(frozen=True)
class Form:
    """How features become those that the penalty sees; see `damping` for `damp`."""

    scale: bool
    intercept: bool
    damp: bool

    def scaling(self, training: Training, moments: FeatureMoments, factors: Any = None) -> Scaling:
        """Return the scaling for some moments; `factors` replaces the data's own damping."""
        schema, varying = training.schema, training.stats.varying
        scaling = Scaling.of(
            moments, schema.widths[1], scale=self.scale, intercept=self.intercept, varying=varying
        )
        if self.scale and self.damp:
            scaling = scaling.damped(damping(training) if factors is None else factors)
        return replace(scaling, n_effects=schema.n_items if schema.uses_ids else 0)


class Problem:
    """The objective, with its curvature at the origin."""

    def __init__(self, training: Training, form: Form, scaling: Scaling | None = None) -> None:
        self.training, self.form, schema = training, form, training.schema
        self.scaling = scaling or form.scaling(training, training.stats.moments)
        table = np.empty((schema.n_items, 0)) if schema.items is None else schema.items.values
        utility = LinearUtility(
            self.scaling, training.stats, schema.uses_labels, training.n_threads, table
        )
        self.objective: Objective = training.objective(utility)

    @cached_property
    def at_origin(self) -> Curvature:
        """The curvature where all utilities are equal."""
        return Curvature(self.objective, self.objective.origin)
