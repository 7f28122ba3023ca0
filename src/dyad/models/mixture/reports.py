"""What a mixture reports: parameters with errors, information criteria, and shares."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dyad._utils.messages import IdentifiabilityWarning, refusal, show, show_some, warn
from dyad._utils.typing import Floats, Ints
from dyad.display.frames import FitTable
from dyad.inference.fit import (
    check_weight_type,
    critical_value,
    other_data,
    read_clusters,
    sandwich_factor,
)
from dyad.inference.information import sum_rows
from dyad.inference.shares import share_table
from dyad.inference.summary import wald_table
from dyad.models.mixture.distribution import first_places
from dyad.models.mixture.maximum import linearised
from dyad.models.mixture.panel import Panel, People, ids_of
from dyad.models.mixture.predictions import MixturePredictor
from dyad.rankings import Rankings
from dyad.rankings.arguments import row_ids
from dyad.rankings.batch import Batch
from dyad.rankings.offers import is_among_listed
from dyadcore.process import serial_blas


class MixtureReporter(MixturePredictor):
    """A mixture with inference. A saved model needs its training data only for clusters."""

    @property
    @abstractmethod
    def _parameter_names(self) -> pd.Index:
        """The rows of `summary`."""

    @abstractmethod
    def _parameters(self, theta: Floats) -> Floats:
        """Return their values."""

    def _scored(self, rankings: Any) -> tuple[Batch, Panel, Floats]:
        """Return the training data with each person's score, and refuse any other data."""
        check_is_fitted(self)
        given, _, batch = self._aligned(*_as_pair(rankings), None)
        self._require_preferences(batch.arrays)
        panel = self._panel(given, batch)
        values, scores = self._terms(panel)
        if not np.isclose(panel.weights @ values, self.log_likelihood_, rtol=1e-7):
            raise other_data()
        return batch, panel, scores

    def _check_training_data(self, rankings: Any) -> None:
        check_is_fitted(self)
        if rankings is not None:
            self._scored(rankings)

    def _cluster_meat(self, rankings: Any, cluster: Any) -> tuple[Floats, int]:
        """Return the scatter of the clusters' summed, weighted scores, and their number."""
        if rankings is None and self._training is None:
            raise refusal("clustered errors need the training data; ", "pass {rankings=}")
        batch, panel, scores = self._scored(self._training if rankings is None else rankings)
        rows = np.flatnonzero(self._effective_weights(batch.arrays))
        people = ids_of(batch)[rows].factorize(use_na_sentinel=False)[0]
        codes, clusters = pd.factorize(read_clusters(cluster, batch)[rows])
        by_person = codes[np.unique(people, return_index=True)[1]]
        if (is_split := codes != by_person[people]).any():
            raise ValueError(
                f"the rankings of {show(panel.names[people[np.argmax(is_split)]])} lie in several "
                "clusters, but a mixture takes a person's rankings together"
            )
        sums = sum_rows(by_person, len(clusters), panel.weights, scores @ self._curvature.basis)
        return sums.T @ sums, len(clusters)

    def _root(
        self, rankings: Any, robust: bool, cluster: Any, weight_type: str | None
    ) -> tuple[Floats, str]:
        """Return a root of θ's covariance, and its kind in words."""
        self._check_training_data(rankings if cluster is None else None)
        check_weight_type(weight_type, cluster, self._totals.is_whole)
        units, by_count, by_sampling = "people", *self._curvature.meats
        if cluster is not None:
            (meat, n_units), units = self._cluster_meat(rankings, cluster), "clusters"
            count, kind = float(n_units), f"clustered, {n_units:,} clusters"
        elif weight_type == "sampling":
            meat, n_units, count = by_sampling, self.n_people_, self.n_people_
            kind = "sandwich, by person, sampling weights"
        elif robust:
            meat, n_units, count = by_count, self.n_people_, self._population[2].sum()
            kind = "sandwich, by person"
        else:
            return self._curvature.root(), "model-based"
        meat = meat * sandwich_factor(count)
        if n_units <= len(self._theta):
            warn(
                f"sandwich errors need far more {units} than parameters, and with {n_units} for "
                f"{len(self._theta)} they are too small",
                IdentifiabilityWarning,
            )
        return self._curvature.root(meat), kind

    def _plain_summary(self) -> pd.DataFrame:
        """Return `summary` without asking: weights that are not whole count as sampling weights."""
        is_sampled = not self._totals.is_whole and self.n_people_ > len(self._theta)
        return self.summary(weight_type="sampling" if is_sampled else "frequency")

    def _is_counted(self, weight_type: str | None) -> bool:
        return weight_type == "frequency" or (weight_type is None and self._totals.is_whole)

    def _errors(self, root: Floats) -> tuple[Floats, Floats]:
        """Return the parameters with their changes along a root; NaN if the data leave one open."""
        values, changes = linearised(self._parameters, self._theta, root)
        drift = linearised(self._parameters, self._theta, self._curvature.flat)[1]
        changes[np.linalg.norm(drift, axis=1) > 0.1 * np.linalg.norm(changes, axis=1)] = np.nan
        return values, changes

    def _warn_about_fit(self, panel: Panel, values: Floats) -> None:
        changes = self._errors(self._curvature.root())[1]
        if self._curvature.flat.size:
            names = self._parameter_names[np.isnan(changes).any(axis=1)]
            warn(
                f"the likelihood is flat in {show_some(names) or 'some parameters'}, so the data "
                "do not settle them, and they have no standard errors; simplify the model",
                IdentifiabilityWarning,
            )

    def summary(
        self,
        rankings: Any = None,
        *,
        robust: bool = False,
        cluster: Any = None,
        weight_type: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the parameters with their standard errors, intervals and p-values.

        Parameters
        ----------
        rankings : Rankings or (X, y), optional
            The training data. A model that was saved or pickled needs them for `cluster`.
        robust : bool
            Whether to use sandwich errors, in which each person is a cluster.
        cluster : Series or (n,) ids, optional
            Groups of people, such as households, with an id for each ranking as in
            `BilinPL.summary`.
        weight_type : {"frequency", "sampling"}, optional
            What the people's weights are. Whole numbers count as frequencies by default; sampling
            weights always get sandwich errors.
        level : float
            The intervals' coverage.

        Returns
        -------
        DataFrame
            With the columns coef, std_err, z, p_value, low and high. ``attrs`` has the fit's
            statistics.
        """
        z_crit, (root, kind) = (
            critical_value(level),
            self._root(rankings, robust, cluster, weight_type),
        )
        values, changes = self._errors(root)
        table = wald_table(values, np.linalg.norm(changes, axis=1), self._parameter_names, z_crit)
        is_counted, totals = self._is_counted(weight_type), self._totals
        return FitTable.of(
            table,
            model=type(self).__name__,
            ties=self._linear.ties,
            errors=kind,
            n_rankings=totals.weight if is_counted else totals.n_rankings,
            n_people=self.n_people_,
            log_likelihood=self.log_likelihood_,
            null_log_likelihood=totals.chance,
            df=len(self._theta),
            aic=self.aic() if is_counted else np.nan,
            bic=self.bic() if is_counted else np.nan,
            references=self._design.reported.references,
            lognormal=self._lognormal,
        )

    @property
    def _lognormal(self) -> dict[str, str]:
        """The log-normal tastes, each "positive" or "negative"."""
        return {}

    def covariance(
        self,
        rankings: Any = None,
        *,
        robust: bool = False,
        cluster: Any = None,
        weight_type: str | None = None,
    ) -> pd.DataFrame:
        """Return the covariance of the estimates in `summary`.

        Parameters
        ----------
        rankings, robust, cluster, weight_type
            As in `summary`.

        Returns
        -------
        DataFrame
            With a row and a column for each row of `summary`.
        """
        changes, names = (
            self._errors(self._root(rankings, robust, cluster, weight_type)[0])[1],
            self._parameter_names,
        )
        return pd.DataFrame(changes @ changes.T, names, names)

    def aic(self, rankings: Any = None) -> float:
        """Return Akaike's information criterion, with weights as frequencies.

        Parameters
        ----------
        rankings : Rankings or (X, y), optional
            As in `summary`.

        Returns
        -------
        float
            2 NLL + 2 df; lower is better.
        """
        self._check_training_data(rankings)
        return 2 * len(self._theta) - 2 * self.log_likelihood_

    def bic(self, rankings: Any = None) -> float:
        """Return the Bayesian information criterion.

        Parameters
        ----------
        rankings : Rankings or (X, y), optional
            As in `summary`.

        Returns
        -------
        float
            2 NLL + log(n) df, where n counts the people; lower is better.
        """
        self._check_training_data(rankings)
        return bic(self.log_likelihood_, len(self._theta), self._population[2].sum())

    def shares(
        self,
        X: Any = None,
        items: Any = None,
        *,
        baseline: Any = None,
        sample_weight: Any = None,
        rankings: Any = None,
        robust: bool = False,
        cluster: Any = None,
        weight_type: str | None = None,
        level: float = 0.95,
        among: str | None = None,
    ) -> pd.DataFrame:
        """Return each item's probability of coming first, over the contexts and the tastes.

        Parameters
        ----------
        X, items, baseline, sample_weight, among
            As in `BilinPL.shares`. Everybody has the population's tastes, given their features.
            A model that was saved or pickled needs X, if it has context or dyad features.
        rankings, robust, cluster, weight_type, level
            As in `summary`. The intervals are by the delta method.

        Returns
        -------
        DataFrame
            With the columns share, std_err, low and high; with a baseline, also change,
            change_low and change_high. ``attrs["among"]`` says which items competed.

        Examples
        --------
        >>> import numpy as np
        >>> from dyad import LatentClassPL, Rankings
        >>> tastes = np.where(np.arange(200)[:, None] < 140, -1, 1) * np.arange(4)
        >>> scores = tastes + np.random.default_rng(0).gumbel(size=(200, 4))
        >>> model = LatentClassPL(n_init=2, random_state=0).fit(Rankings.from_scores(scores))
        >>> model.shares()["share"].round(1).tolist()
        [0.5, 0.2, 0.1, 0.2]
        """
        z_crit, (root, _) = (
            critical_value(level),
            self._root(rankings, robust, cluster, weight_type),
        )
        X = self._training_contexts(rankings) if X is None else X
        after, before = self._shares(X, items, among, sample_weight, root), None
        has_dyad_features = self._schema.inputs.n_dyad_features > 0
        if baseline is not None:
            if has_dyad_features:
                if len(baseline) != len(X):
                    raise ValueError(f"the baseline needs the same {len(X):,} contexts")
                X, baseline = baseline, None
            before = self._shares(X, baseline, among, sample_weight, root)
        table = share_table(after, before, np.eye(root.shape[1]), z_crit)
        table.attrs["among"] = "listed" if is_among_listed(among, has_dyad_features) else "all"
        return table

    def _training_contexts(self, rankings: Any) -> Any:
        """Return the training data as an X, or None if they are neither passed nor held."""
        return self._training if rankings is None else self._aligned(*_as_pair(rankings), None)[0]

    def _shares(
        self, X: Any, items: Any, among: str | None, sample_weight: Any, root: Floats
    ) -> pd.DataFrame:
        """Return a row for each item: its share, and then its changes along a root."""
        offer = self._offer(X, items, among)
        n, n_items = len(offer.people), offer.batch.arrays.n_items
        weights = X.weights if isinstance(X, Rankings) and X.weights is not None else np.ones(n)
        extra = row_ids(X).weights(sample_weight, n)
        weights = weights if extra is None else weights * extra
        # The mean over many contexts needs few draws for each, if they take different ones.
        n_draws = max(16, 2**16 // max(1, n))
        total = np.zeros((n_items, 1 + root.shape[1]))

        def sums(run: slice, attributes: Floats, absent: Floats, theta: Floats) -> Floats:
            turns = np.arange(run.start, run.stop)
            tastes, shares = self._some_tastes(theta, offer.people[run], turns, n_draws)
            utilities = tastes @ attributes.swapaxes(1, 2) + absent[:, None]
            return weights[run] @ first_places(utilities, shares)

        with serial_blas():
            for block in self._blocks_of(offer):
                total += np.column_stack(linearised(partial(sums, *block), self._theta, root))
        if not (weight := total[:, 0].sum()):
            raise ValueError("there is no context with an item on offer and a positive weight")
        names = self._describe_items(X, items)[1]
        return pd.DataFrame(total / weight, pd.RangeIndex(n_items) if names is None else names)

    def _some_tastes(
        self, theta: Floats, people: People, turns: Ints, n_draws: int
    ) -> tuple[Floats, Floats]:
        """Return the population's tastes. A model may give each turn only so many of its draws."""
        return self._tastes(theta, people, np.full(len(people), -1))

    def _fitted_table(self) -> pd.DataFrame | None:
        table = self._plain_summary()[["coef", "std_err"]]
        return table.rename_axis("parameter").reset_index()


def _as_pair(rankings: Any) -> tuple[Any, Any]:
    return rankings if isinstance(rankings, tuple) else (rankings, None)


def bic(log_likelihood: float, size: int, n_people: float) -> float:
    """Return the Bayesian information criterion."""
    return float(size * np.log(n_people) - 2 * log_likelihood)
