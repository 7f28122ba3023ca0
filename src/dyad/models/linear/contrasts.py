"""Functions of a linear model's coefficients: covariance, contrasts and willingness to pay."""

from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas
from dyad.inference.contrasts import Estimates, read_contrasts
from dyad.inference.fit import Fit, critical_value
from dyad.inference.summary import wald_table
from dyad.inference.willingness import warn_about_price, willingness_table
from dyad.models.linear.attributes import Attributes, refuse_item_as_price
from dyad.models.linear.context_groups import ContextGroups, stacked
from dyad.models.linear.reports import LinearRanker


class ContrastRanker(LinearRanker):
    """A linear model with errors for functions of its coefficients."""

    def _with_errors(
        self, fit: Fit[Any, Any], reference: Any, robust: bool, cluster: Any, weight_type: Any
    ) -> tuple[Estimates, dict[str, Any]]:
        """Return the coefficients with their covariance, and the ``attrs`` of a table of them."""
        covariance, kind = fit.covariance(robust, cluster, weight_type)
        reported, null_space = self._reported(fit, reference)
        attrs = fit.statistics(weight_type) | {"errors": kind, "references": reported.references}
        return Estimates.of(reported, fit.theta, covariance, null_space), attrs

    def covariance(
        self,
        rankings: Any = None,
        *,
        reference: Any = None,
        robust: bool = False,
        cluster: Any = None,
        weight_type: str | None = None,
    ) -> pd.DataFrame:
        """Return the covariance of the coefficients.

        Parameters
        ----------
        rankings, reference, robust, cluster, weight_type
            As in `summary`.

        Returns
        -------
        DataFrame
            With a row and a column for each row of `summary`. Those of a coefficient that cannot
            be identified are NaN.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.covariance(reference="rum").round(3)
               tea
        tea  0.133
        """
        fit = self._linear_fit(rankings)
        estimates, attrs = self._with_errors(fit, reference, robust, cluster, weight_type)
        table = estimates.covariance_table()
        table.attrs = attrs
        return table

    def contrast(
        self,
        weights: Any,
        *,
        rankings: Any = None,
        reference: Any = None,
        robust: bool = False,
        cluster: Any = None,
        weight_type: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return weighted sums of coefficients, with their errors, intervals and p-values.

        Parameters
        ----------
        weights : dict, list of dicts, dict of dicts, or DataFrame
            A contrast maps the names of `summary` to weights, as in ``{"tea": 1, "coffee": -1}``.
            A reference may be named too, and counts as 0. Several contrasts go in a list, in a
            dict by their labels, or in the rows of a data frame, where a blank is 0.
        rankings, reference, robust, cluster, weight_type, level
            As in `summary`.

        Returns
        -------
        DataFrame
            With a row for each contrast, and the columns of `summary`. One that the data do not
            determine is NaN, and is named in a warning.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.contrast({"tea": 1, "rum": -1})["coef"].round(2).tolist()
        [1.1]
        """
        z_crit, fit = critical_value(level), self._linear_fit(rankings)
        estimates, attrs = self._with_errors(fit, reference, robust, cluster, weight_type)
        matrix, labels = read_contrasts(as_pandas(weights), estimates.coefficients.names)
        gradients = estimates.gradients(matrix, labels)
        table = wald_table(gradients @ fit.theta, estimates.errors(gradients), labels, z_crit)
        table.attrs = attrs
        return self._shown(table)


class PriceRanker(ContrastRanker):
    """A linear model with features, one of which may be money."""

    def willingness_to_pay(
        self,
        price: str,
        X: Any = None,
        *,
        by: Any = None,
        rankings: Any = None,
        reference: Any = None,
        robust: bool = False,
        cluster: Any = None,
        weight_type: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the rise in price that offsets one unit of each other attribute.

        That is −(its marginal utility) / (that of the price). An attribute is an item feature, a
        dyad feature, a label, or a formula's term less its context features. Levels and labels
        are compared with their reference.

        Parameters
        ----------
        price : str
            A numeric item feature or dyad feature, or a formula's term such as ``"log(price)"``.
            It may interact with context features, but with nothing else.
        X : (n, r) table or Rankings, optional
            Contexts, each of which gets its own rows. By default, both marginal utilities are
            their means over the training contexts.
        by : name, optional
            A context feature, each of whose levels gets its own rows, as in `leaderboard`.
        rankings, reference, robust, cluster, weight_type, level
            As in `summary`.

        Returns
        -------
        DataFrame
            With the columns wtp, std_err, low and high, by the delta method. Several contexts
            have the index (context, attribute). If the effect of the price cannot be told from 0,
            the intervals are unbounded. A warning says so, or that the effect is positive.

        Examples
        --------
        Ice raises the odds of a drink as much as two units off its price do.

        >>> import pandas as pd
        >>> from dyad import BilinPL, Rankings
        >>> drinks = pd.DataFrame({"price": [1, 3, 3], "ice": [0, 0, 1]}, index=["a", "b", "c"])
        >>> choices = [["a", "b"], ["c", "b"]] * 30 + [["b", "a"], ["b", "c"]] * 10
        >>> model = BilinPL(alpha=0).fit(Rankings.from_orderings(choices, items=drinks))
        >>> model.willingness_to_pay("price")["wtp"].round(2).to_dict()
        {'ice': 2.0}
        """
        z_crit, fit = critical_value(level), self._linear_fit(rankings)
        refuse_item_as_price(price, self._schema)
        groups = ContextGroups.of(self, fit, as_pandas(X), by)
        estimates, attrs = self._with_errors(fit, reference, robust, cluster, weight_type)
        attributes = Attributes.of(estimates.coefficients, self._scaling, groups)
        place, codes = attributes.price(price), attributes.codes
        shown = np.unique(codes[~estimates.is_reference[: len(codes)] & (codes != place)])
        if not len(shown):
            raise ValueError(f"the model has no attribute to pay for beside {price!r}")
        rows, names = np.append(shown, place), attributes.names[shown].rename("attribute")
        tables, z = [], np.empty(len(groups))
        for group in range(len(groups)):
            weights = attributes.weights(group, len(estimates.held))[rows]
            gradients = estimates.gradients(weights, attributes.names[rows])
            table, z[group] = willingness_table(
                estimates, gradients[:-1], gradients[-1], names, z_crit
            )
            tables.append(table)
        warn_about_price(price, z, z_crit)
        table = stacked(tables, groups.names, "context")
        table.attrs = attrs | {"price": price, "level": float(level)}
        return self._shown(table)
