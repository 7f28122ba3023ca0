"""A linear model's objective on some data, in the coordinates that its penalty sees."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dyad.models.linear.curvature import Curvature
from dyad.models.linear.damping import Damping
from dyad.models.linear.scaling import Scaling
from dyad.models.linear.spikes import EXACT, Spiked
from dyad.models.linear.utility import LinearUtility
from dyad.models.parametric import Training
from dyad.rankings.moments import FeatureMoments
from dyad.solvers.objective import Objective, Point


@dataclass(frozen=True)
class Form:
    """How features become those that the penalty sees, and whether a `rough` curvature will do."""

    scale: bool
    intercept: bool
    damp: bool
    rough: bool = False

    def scaling(self, training: Training, moments: FeatureMoments) -> Scaling:
        """Return the scaling for some moments, before any damping."""
        schema, varying = training.schema, training.stats.varying
        scaling = Scaling.of(
            moments, schema.widths[1], scale=self.scale, intercept=self.intercept, varying=varying
        )
        return replace(scaling, n_effects=schema.n_items if schema.uses_ids else 0)


@dataclass(frozen=True)
class Problem:
    """Training data under a scaling, in which heavy tails are damped by `power`."""

    training: Training
    form: Form
    plain: Scaling
    damping: Damping | None = None
    power: float = 0.0

    @classmethod
    def of(cls, training: Training, form: Form) -> Problem:
        """Scale the data by their own moments."""
        damping = Damping.of(training) if form.scale and form.damp else None
        return cls(training, form, form.scaling(training, training.stats.moments), damping)

    def at_power(self, power: float) -> Problem:
        """Return the problem under another damping."""
        return self if power == self.power else replace(self, power=power)

    @cached_property
    def scaling(self) -> Scaling:
        """The map from θ to the weights in the user's units."""
        damping = self.damping
        return self.plain if damping is None else self.plain.damped(damping.at_power(self.power))

    @cached_property
    def objective(self) -> Objective:
        """The NLL as a function of θ."""
        training, schema = self.training, self.training.schema
        table = np.empty((schema.n_items, 0)) if schema.items is None else schema.items.values
        args = self.scaling, training.stats, schema.uses_labels, training.n_threads, table
        if training.device is None:
            return training.objective(LinearUtility(*args))
        from dyad.models.linear.device import DeviceUtility

        return training.objective(DeviceUtility(training.device, *args))

    @cached_property
    def at_origin(self) -> Curvature:
        """The curvature where all utilities are equal."""
        return self.curvature(None)

    def curvature(self, point: Point | None) -> Curvature:
        """Measure the curvature at a point or, without one, at the origin."""
        spiked = Spiked.of(self.objective) if self.form.rough else EXACT
        return Curvature(self.objective, point, spiked=spiked)
