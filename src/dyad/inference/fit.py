"""A fitted linear model as inference sees it, and the covariance of its parameters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dyad._utils.messages import refusal
from dyad._utils.typing import Floats, Ints
from dyad.inference.information import DesignRows, Information, cluster_meat, sum_rows
from dyad.inference.labels import LabelCovariance, LabelInformation, Scatter
from dyad.inference.pieces import Pieces
from dyad.inference.widening import widening
from dyad.likelihood.base import Likelihood
from dyad.rankings.alignment import RowIds
from dyad.rankings.batch import Batch
from dyad.rankings.ids import distinct, read_ids

_Information = TypeVar("_Information", Information, LabelInformation)
_Covariance = TypeVar("_Covariance")


class Design(Protocol):
    """The features that θ multiplies."""

    def rows(self, batch: Batch) -> DesignRows:
        """Yield the design matrix, a span of rankings at a time."""

    def pieces(self, batch: Batch, weights: Floats) -> Pieces:
        """Return the rankings that have weight, with the factors of their design."""


@dataclass(frozen=True)
class Fit(ABC, Generic[_Information, _Covariance]):
    """An estimate θ, with each parameter's penalty and the information in the training data."""

    theta: Floats
    strengths: Floats
    # The blocks whose strength was estimated from the same data.
    estimated: list[slice]
    alpha: float
    likelihood: Likelihood
    information: _Information
    design: Design
    # The training data, if they are at hand.
    batch: Batch | None

    @abstractmethod
    def _covariance(self, meat: Any, factor: float) -> _Covariance:
        """Return the sandwich times a factor or, for no meat, the model-based covariance."""

    @abstractmethod
    def _with_ridge(self, meat: Any, ridge: Floats) -> Any:
        """Return the meat plus a diagonal matrix."""

    @abstractmethod
    def _cluster_meat(self, batch: Batch, weights: Floats, clusters: Ints) -> Any:
        """Return the scatter of the clusters' summed, weighted gradients."""

    @property
    def degrees_of_freedom(self) -> float:
        """The number of identified weights or, under a penalty, the effective number."""
        return self.information.degrees_of_freedom(self.strengths)

    def covariance(
        self, robust: bool, cluster: Any, weight_type: str | None, *, with_prior: bool = False
    ) -> tuple[_Covariance, str]:
        """Return θ's covariance, and the kind of errors in words.

        A sandwich alone gives no error to a weight that only the penalty settles. `with_prior`
        adds the prior's doubt, which the model-based covariance always has.
        """
        information = self.information
        check_weight_type(weight_type, cluster, information.whole_weights)
        if cluster is not None:
            if self.batch is None:
                raise refusal("clustered errors need the training data; ", "pass {rankings=}")
            codes = read_clusters(cluster, self.batch)
            weights = self.likelihood.effective_weights(self.batch.arrays)
            count: float = len(np.unique(codes[weights > 0]))
            meat = self._cluster_meat(self.batch, weights, codes)
            kind = f"clustered, {count:,} clusters"
        elif weight_type == "sampling":
            meat = (
                information.meat if information.sampled_meat is None else information.sampled_meat
            )
            count, kind = information.n_rankings, "sandwich, sampling weights"
        elif robust:
            meat, count, kind = information.meat, information.weight, "sandwich"
        else:
            return self._covariance(None, 1.0), "model-based"
        factor = sandwich_factor(count)
        meat = self._with_ridge(meat, self.strengths / factor) if with_prior else meat
        return self._covariance(meat, factor), kind

    def statistics(self, weight_type: str | None) -> dict[str, Any]:
        """Return the log-likelihood and the information criteria."""
        information, df = self.information, self.degrees_of_freedom
        counted = weight_type == "frequency" or (weight_type is None and information.whole_weights)
        # Under sampling weights there is no likelihood to compare.
        deviance = 2 * information.nll if counted else np.nan
        return {
            "n_rankings": information.weight if counted else information.n_rankings,
            "alpha": self.alpha,
            "log_likelihood": -information.nll,
            "null_log_likelihood": -information.chance_nll,
            "df": df,
            "aic": deviance + 2 * df,
            "bic": float(deviance + np.log(information.weight) * df),
        }


class LinearFit(Fit[Information, Floats]):
    """A fit whose covariance is a matrix."""

    @cached_property
    def inverse(self) -> Floats:
        """The inverse of the penalised Hessian."""
        return self.information.inverse(self.strengths)

    @cached_property
    def penalty_doubt(self) -> Any:
        """What the estimated penalties add to the covariance; 0 if there are none."""
        at = self.inverse, self.theta, self.strengths
        return sum(widening(*at, block) for block in self.estimated)

    def _covariance(self, meat: Any, factor: float) -> Floats:
        inverse, extra = self.inverse, self.penalty_doubt
        return (inverse if meat is None else inverse @ meat @ inverse * factor) + extra

    def _with_ridge(self, meat: Floats, ridge: Floats) -> Floats:
        return meat + np.diag(ridge)

    def _cluster_meat(self, batch: Batch, weights: Floats, clusters: Ints) -> Floats:
        pieces = self.design.pieces(batch, weights)
        return cluster_meat(pieces, self.theta, self.likelihood, weights, clusters)


class LabelFit(Fit[LabelInformation, LabelCovariance]):
    """A fit of many labels alone, whose covariance is never written out."""

    def _covariance(self, meat: Any, factor: float) -> LabelCovariance:
        covariance = LabelCovariance(self.information, self.alpha, meat, factor)
        return covariance.widened(self.theta) if self.estimated else covariance

    def _with_ridge(self, meat: Scatter, ridge: Floats) -> Scatter:
        return meat.plus(ridge)

    def _cluster_meat(self, batch: Batch, weights: Floats, clusters: Ints) -> Scatter:
        return Scatter(
            sum_rows(clusters, int(clusters.max()) + 1, weights, self.information.scores)
        )


def check_weight_type(weight_type: str | None, cluster: Any, are_whole: bool) -> None:
    """Refuse weights whose meaning is open."""
    if weight_type not in (None, "frequency", "sampling"):
        raise ValueError(f"weight_type must be 'frequency' or 'sampling', not {weight_type!r}")
    if weight_type is None and cluster is None and not are_whole:
        raise refusal(
            "some weights are no whole numbers; ",
            "pass {weight_type='sampling'} if they correct for how people were sampled, or "
            "{weight_type='frequency'} if they are counts",
        )


def other_data() -> ValueError:
    """Return the error for rankings that were passed as the training data, and are not."""
    return ValueError(
        "these are not the data that the model was fitted on, or they have changed since; pass the "
        "training rankings, with their weights"
    )


def sandwich_factor(count: float) -> float:
    """Return the correction G / (G − 1) for so many independent units."""
    if count < 2:
        raise ValueError(f"robust errors need two independent units or more, not {count:g}")
    return count / (count - 1)


def read_clusters(cluster: Any, batch: Batch) -> Ints:
    """Return each ranking's cluster, numbered from 0."""
    arrays, rows = batch.arrays, batch.rows or RowIds()
    if isinstance(cluster, str):
        cluster = _named_clusters(cluster, batch)
    else:
        cluster = rows.groups(cluster, "cluster")
    ids = read_ids(cluster)
    if ids.shape != (len(arrays),):
        raise ValueError(f"cluster has shape {ids.shape}, but there are {len(arrays)} rankings")
    return distinct(ids, "cluster", lambda row: f"cluster, row {row}")[0]


def _named_clusters(name: str, batch: Batch) -> Any:
    """Return the contexts' ids, for "context" or the name of their column, or an index level."""
    ids, names = batch.ids, None if batch.rows is None else batch.rows.names
    if isinstance(names, pd.MultiIndex) and name in names.names:
        return names.get_level_values(name)
    if ids is not None and ids.starts is None:
        is_shared = ids.rows is not None or (ids.names is not None and not ids.names.is_unique)
        if is_shared and name in ("context", getattr(ids.names, "name", None)):
            return ids.to_array()
    raise ValueError(
        f"cluster={name!r} names no ids of these rankings. 'context' serves for rankings that "
        "were built with context= or context_ids=, if no context varies within one; otherwise "
        "pass a Series of cluster ids whose index holds the rankings' ids"
    )


def critical_value(level: float) -> float:
    """Return the half-width of a normal interval, in standard errors."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(ndtri(0.5 + level / 2))


def standard_errors(gradients: Floats, covariance: Any) -> Floats:
    """Return the delta method's error for each row of gradients in θ; NaN for a row with NaN."""
    products = covariance @ np.nan_to_num(gradients).T
    return np.sqrt(np.maximum(np.einsum("ij,ji->i", gradients, products), 0))
