"""What a mixture reports: parameters with errors, shares and willingness to pay."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dyad._utils.messages import IdentifiabilityWarning, show_some, warn
from dyad._utils.typing import Floats, Ints
from dyad.display.frames import FitTable
from dyad.inference.fit import critical_value
from dyad.inference.shares import share_table
from dyad.inference.summary import wald_table
from dyad.models.mixture.base import MixtureModel
from dyad.models.mixture.distribution import first_places
from dyad.models.mixture.maximum import linearised
from dyad.models.mixture.panel import Panel, People
from dyad.rankings import Rankings
from dyad.rankings.arguments import row_ids
from dyad.rankings.batch import contexts_of
from dyad.rankings.offers import is_among_listed
from dyadcore.process import serial_blas

_MOST_PEOPLE = 500  # who stand for a population
_MEDIAN_STEP = 0.2  # in standard errors; a simulated median moves in jumps


class MixtureRanker(MixtureModel):
    """A mixture with inference. A saved model needs no training data for it."""

    @property
    @abstractmethod
    def _parameter_names(self) -> pd.Index:
        """The rows of `summary`."""

    @abstractmethod
    def _parameters(self, theta: Floats) -> Floats:
        """Return their values."""

    @abstractmethod
    def _has_mean_ratios(self, price: int) -> bool:
        """Return whether a taste is kept so far from 0 that ratios to it have a mean."""

    def _root(self, robust: bool, weight_type: str | None) -> tuple[Floats, str]:
        """Return a root of θ's covariance, and its kind in words."""
        check_is_fitted(self)
        if weight_type not in (None, "frequency", "sampling"):
            raise ValueError(f"weight_type must be 'frequency' or 'sampling', not {weight_type!r}")
        if (robust or not self._is_counted(weight_type)) and self.n_people_ <= len(self._theta):
            warn(
                f"sandwich errors need far more people than parameters, and with {self.n_people_} "
                f"for {len(self._theta)} they are too small",
                IdentifiabilityWarning,
            )
        if not self._is_counted(weight_type):
            return self._curvature.root(1), "robust, by person, for sampling weights"
        if robust:
            return self._curvature.root(0), "robust, by person"
        return self._curvature.root(), "model-based"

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
        self, *, robust: bool = False, weight_type: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Return the parameters with their standard errors, intervals and p-values.

        Parameters
        ----------
        robust : bool
            Whether to use sandwich errors, in which each person is a cluster.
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
        z_crit, (root, kind) = critical_value(level), self._root(robust, weight_type)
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

    def covariance(self, *, robust: bool = False, weight_type: str | None = None) -> pd.DataFrame:
        """Return the covariance of the estimates in `summary`.

        Parameters
        ----------
        robust, weight_type
            As in `summary`.

        Returns
        -------
        DataFrame
            With a row and a column for each row of `summary`.
        """
        changes, names = self._errors(self._root(robust, weight_type)[0])[1], self._parameter_names
        return pd.DataFrame(changes @ changes.T, names, names)

    def aic(self) -> float:
        """Return Akaike's information criterion, with weights as frequencies.

        Returns
        -------
        float
            2 NLL + 2 df; lower is better.
        """
        check_is_fitted(self)
        return 2 * len(self._theta) - 2 * self.log_likelihood_

    def bic(self) -> float:
        """Return the Bayesian information criterion.

        Returns
        -------
        float
            2 NLL + log(n) df, where n counts the people; lower is better.
        """
        check_is_fitted(self)
        return bic(self.log_likelihood_, len(self._theta), self._population[2].sum())

    def shares(
        self,
        X: Any = None,
        items: Any = None,
        *,
        baseline: Any = None,
        sample_weight: Any = None,
        robust: bool = False,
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
        robust, weight_type, level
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
        z_crit, (root, _) = critical_value(level), self._root(robust, weight_type)
        X = self._training if X is None else X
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

    def _sample_of(self, X: Any) -> tuple[People, Floats]:
        """Return X's people or the training ones: the distinct, or a sample. And their shares."""
        *tables, weights = self._population
        if X is not None:
            offer = self._offer(X, None, None)
            tables = [offer.people.multipliers, offer.people.covariates]
            given = X.weights if isinstance(X, Rankings) else None
            weights = np.ones(len(offer.people)) if given is None else given
            if not weights.any():
                raise ValueError("X has no context with a positive weight")
            if isinstance(X, Rankings) and (ids := contexts_of(X)) is not None:
                # As in the fit, a person weighs as much as their rankings do on average.
                people = ids.factorize(use_na_sentinel=False)[0]
                weights = weights / np.bincount(people, weights > 0).clip(min=1)[people]
        _, first, codes = np.unique(np.hstack(tables), True, True, axis=0)
        shares = np.bincount(codes.ravel(), weights) / weights.sum()
        if len(first) > _MOST_PEOPLE:
            marks = (np.arange(_MOST_PEOPLE) + 0.5) / _MOST_PEOPLE
            first, shares = (
                first[np.searchsorted(shares.cumsum(), marks)],
                0 * marks + 1 / len(marks),
            )
        return People(*tables)[first], shares

    def _population_tastes(
        self, theta: Floats, people: People, shares: Floats
    ) -> tuple[Floats, Floats]:
        """Return (draws, tastes) tastes of a population, and their shares."""
        turns = np.arange(len(people))
        tastes, weights = self._some_tastes(theta, people, turns, max(32, 2**15 // len(people)))
        return tastes.reshape(-1, tastes.shape[2]), (weights * shares[:, None]).ravel()

    def willingness_to_pay(
        self,
        price: str,
        X: Any = None,
        *,
        robust: bool = False,
        weight_type: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return what people would pay for one more unit of each attribute.

        For one person it is the taste for the attribute over that for money. If the price's taste
        is normal, that ratio has no mean, and the median is given.

        Parameters
        ----------
        price : str
            The feature that is money.
        X : table or Rankings, optional
            The people to average over; by default, the training ones. Rankings with one context
            id count as one person.
        robust, weight_type, level
            As in `summary`.

        Returns
        -------
        DataFrame
            wtp, std_err, low and high are for the mean over people, or for the median if
            ``attrs["statistic"]`` says so. q10, median and q90 show how people differ.

        References
        ----------
        Daly, Hess and Train (2012). Assuring finite moments for willingness to pay in random
        coefficient models. Transportation 39.

        Examples
        --------
        Everybody minds the price alike, and a unit of speed is worth two of it on average.

        >>> import numpy as np, pandas as pd
        >>> import dyad
        >>> rng = np.random.default_rng(0)
        >>> offers = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["price", "speed"])
        >>> offers["task"], offers["person"] = offers.index // 5, offers.index // 20
        >>> tastes = rng.normal(2, 1, size=150)[offers["person"]]
        >>> offers["appeal"] = tastes * offers["speed"] - offers["price"] + rng.gumbel(size=3000)
        >>> columns = {"ranking": "task", "context": "person", "score": "appeal"}
        >>> rankings = dyad.read(offers, dyad_features=["price", "speed"], **columns)
        >>> model = dyad.MixedPL(random={"speed": "normal"}, n_draws=100, random_state=0)
        >>> model.fit(rankings).willingness_to_pay("price")["wtp"].round().to_dict()
        {'speed': 2.0}
        """
        z_crit, (root, _) = critical_value(level), self._root(robust, weight_type)
        money, population = self._design.price(price, self._one_context), self._sample_of(X)
        others, has_mean = self._shown.copy(), self._has_mean_ratios(money)
        others[money] = False

        def ratios(theta: Floats) -> tuple[Floats, Floats]:
            tastes, shares = self._population_tastes(theta, *population)
            return -tastes[:, others] / tastes[:, [money]], shares

        def quantiles(theta: Floats, levels: Any) -> Floats:
            values, shares = ratios(theta)
            return np.quantile(values, levels, 0, weights=shares, method="inverted_cdf")

        if has_mean:
            centre, changes = linearised(lambda t: np.dot(*ratios(t)[::-1]), self._theta, root)
        else:
            near_middle = np.linspace(0.48, 0.52, 9)
            changes = linearised(
                lambda t: quantiles(t, near_middle).mean(0), self._theta, root, _MEDIAN_STEP
            )[1]
            centre = quantiles(self._theta, 0.5)
        errors = np.linalg.norm(changes, axis=1)
        table = pd.DataFrame({"wtp": centre, "std_err": errors}, self._design.names[others])
        table["low"], table["high"] = centre - z_crit * errors, centre + z_crit * errors
        table[["q10", "median", "q90"]] = quantiles(self._theta, [0.1, 0.5, 0.9]).T
        self._warn_about_price(price, money, population, has_mean, root, z_crit)
        return FitTable.of(table, price=price, statistic="mean" if has_mean else "median")

    def _warn_about_price(
        self, price: str, money: int, population: Any, has_mean: bool, root: Floats, z_crit: float
    ) -> None:
        def slopes(theta: Floats) -> Floats:
            return self._population_tastes(theta, *population)[0][:, money]

        shares = self._population_tastes(self._theta, *population)[1]
        values, changes = linearised(slopes, self._theta, root)
        is_unclear = np.abs(values) <= z_crit * np.linalg.norm(changes, axis=1)
        if not has_mean:
            warn(
                f"the taste for {price!r} is normal (and positive for {shares @ (values > 0):.1%} "
                "of people), so willingness to pay has no mean, and wtp is its median; for a mean, "
                "make that taste log-normal or fixed",
                UserWarning,
            )
        elif (share := shares @ (is_unclear | (values > 0))) > 0.01:
            warn(
                f"a higher {price!r} does not clearly lower the utility of {share:.0%} of people, "
                "so their ratios are no willingness to pay, and the mean is unreliable",
                IdentifiabilityWarning,
            )

    def _fitted_table(self) -> pd.DataFrame | None:
        return self.summary()[["coef", "std_err"]].rename_axis("parameter").reset_index()


def bic(log_likelihood: float, size: int, n_people: float) -> float:
    """Return the Bayesian information criterion."""
    return float(size * np.log(n_people) - 2 * log_likelihood)
