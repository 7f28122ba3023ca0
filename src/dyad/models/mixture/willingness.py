"""Willingness to pay, where it differs between people."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas
from dyad._utils.messages import IdentifiabilityWarning, refusal, warn
from dyad._utils.typing import Floats, Ints
from dyad.display.frames import FitTable
from dyad.inference.fit import critical_value
from dyad.models.linear.attributes import refuse_item_as_price
from dyad.models.linear.context_groups import (
    levels_of,
    require_column,
    row_names,
    stacked,
    warn_if_given,
)
from dyad.models.mixture.maximum import linearised
from dyad.models.mixture.panel import People
from dyad.models.mixture.reports import MixtureReporter
from dyad.rankings import Rankings
from dyad.rankings.batch import contexts_of
from dyadcore.process import serial_blas

_MOST_PEOPLE = 500  # who stand for a population
_MEDIAN_STEP = 0.2  # in standard errors; a simulated median moves in jumps


class Population(NamedTuple):
    """Some people who differ in their features, and their shares."""

    people: People
    shares: Floats

    @classmethod
    def of(cls, people: People, weights: Floats) -> Population:
        """Take the distinct people or, if they are many, a sample."""
        first, codes = _distinct(people)
        shares = np.bincount(codes, weights) / weights.sum()
        if len(first) <= _MOST_PEOPLE:
            return cls(people[first], shares)
        marks = (np.arange(_MOST_PEOPLE) + 0.5) / _MOST_PEOPLE
        drawn = first[np.searchsorted(shares.cumsum(), marks)]
        return cls(people[drawn], np.full(_MOST_PEOPLE, 1 / _MOST_PEOPLE))


class MixtureRanker(MixtureReporter):
    """A mixture with all its reports."""

    @abstractmethod
    def _has_mean_ratios(self, price: int) -> bool:
        """Return whether a taste is kept so far from 0 that ratios to it have a mean."""

    @property
    def _training_population(self) -> Population:
        multipliers, covariates, weights = self._population
        return Population.of(People(multipliers, covariates), weights)

    def _groups(
        self, X: Any, by: Any, rankings: Any
    ) -> tuple[list[Population], Ints, pd.Index | None]:
        """Read `X` and `by`. Return the distinct populations, and each group's with its name."""
        schema = self._schema_to_read
        if by is not None:
            require_column(schema, by)
        elif X is None or not schema.inputs.n_contexts:
            warn_if_given(X, schema)
            return [self._training_population], np.zeros(1, np.int64), None
        if X is None and (X := self._training_contexts(rankings)) is None:
            raise refusal("", "{by=} needs the training data, so pass {rankings=}")
        multipliers = self._design.multipliers_at(self._contexts_for_tastes(X))
        names = row_names(X, len(multipliers))
        people = People(multipliers, self._covariates(X, len(multipliers)))
        if by is None:
            first, codes = _distinct(people)
            return [Population(people[[row]], np.ones(1)) for row in first], codes, names
        weights = _weights_of_people(X, len(people))
        used = np.flatnonzero(weights)
        codes, names = levels_of(schema, self._context_table(X)[used], by)
        members = (used[codes == code] for code in range(len(names)))
        populations = [Population.of(people[rows], weights[rows]) for rows in members]
        return populations, np.arange(len(names)), names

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
        by: Any = None,
        rankings: Any = None,
        robust: bool = False,
        cluster: Any = None,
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
        X : (n, r) table or Rankings, optional
            Contexts, each of which gets its own rows: those of all people with such features. By
            default, the result is for the training people together.
        by : name, optional
            A context feature, each of whose levels gets its own rows, from the people of X or of
            the training data. Rankings with one context id count as one person.
        rankings, robust, cluster, weight_type, level
            As in `summary`.

        Returns
        -------
        DataFrame
            wtp, std_err, low and high are for the mean over people, or for the median if
            ``attrs["statistic"]`` says so. q10, median and q90 show how people differ. Several
            contexts have the index (context, attribute).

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
        z_crit, (root, kind) = (
            critical_value(level),
            self._root(rankings, robust, cluster, weight_type),
        )
        refuse_item_as_price(price, self._schema)
        money = self._design.price(price, self._one_context)
        populations, groups, names = self._groups(as_pandas(X), by, rankings)
        with serial_blas():
            tables = [self._ratio_table(money, one, root, z_crit) for one in populations]
            doubts = np.array([self._doubts(money, one, root, z_crit) for one in populations])
        has_mean = self._has_mean_ratios(money)
        _warn_about_price(price, has_mean, *doubts[groups].mean(axis=0))
        table = stacked([tables[group] for group in groups], names, "context")
        statistic = "mean" if has_mean else "median"
        return FitTable.of(table, errors=kind, price=price, statistic=statistic, level=float(level))

    def _ratio_table(
        self, money: int, population: Population, root: Floats, z_crit: float
    ) -> pd.DataFrame:
        others = self._shown.copy()
        others[money] = False

        def ratios(theta: Floats) -> tuple[Floats, Floats]:
            tastes, shares = self._population_tastes(theta, *population)
            return -tastes[:, others] / tastes[:, [money]], shares

        def quantiles(theta: Floats, levels: Any) -> Floats:
            values, shares = ratios(theta)
            return np.quantile(values, levels, 0, weights=shares, method="inverted_cdf")

        if self._has_mean_ratios(money):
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
        return table.rename_axis("attribute")

    def _doubts(
        self, money: int, population: Population, root: Floats, z_crit: float
    ) -> tuple[float, float]:
        """Return the shares of people whom a price attracts, and whom it does not clearly deter."""

        def slopes(theta: Floats) -> Floats:
            return self._population_tastes(theta, *population)[0][:, money]

        shares = self._population_tastes(self._theta, *population)[1]
        values, changes = linearised(slopes, self._theta, root)
        is_unclear = values >= -z_crit * np.linalg.norm(changes, axis=1)
        return float(shares @ (values > 0)), float(shares @ is_unclear)


def _distinct(people: People) -> tuple[Ints, Ints]:
    """Return the first row of each kind of person, and each row's kind."""
    table = np.hstack([people.multipliers, people.covariates])
    _, first, codes = np.unique(table, True, True, axis=0)
    return first, codes.ravel()


def _weights_of_people(X: Any, n: int) -> Floats:
    """Return each row's weight; as in the fit, a person has the mean of their rankings'."""
    weights = X.weights if isinstance(X, Rankings) and X.weights is not None else np.ones(n)
    if not weights.any():
        raise ValueError("X has no context with a positive weight")
    if not isinstance(X, Rankings) or (ids := contexts_of(X)) is None:
        return weights
    people = ids.factorize(use_na_sentinel=False)[0]
    return weights / np.bincount(people, weights > 0).clip(min=1)[people]


def _warn_about_price(price: str, has_mean: bool, attracted: float, undeterred: float) -> None:
    if not has_mean:
        warn(
            f"the taste for {price!r} is normal (and positive for {attracted:.1%} of people), so "
            "willingness to pay has no mean, and wtp is its median; for a mean, make that taste "
            "log-normal or fixed",
            UserWarning,
        )
    elif undeterred > 0.01:
        warn(
            f"a higher {price!r} does not clearly lower the utility of {undeterred:.0%} of people, "
            "so their ratios are no willingness to pay, and the mean is unreliable",
            IdentifiabilityWarning,
        )
