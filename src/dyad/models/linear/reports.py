"""What a linear model reports: coefficients with errors, information criteria, and shares."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas
from dyad._utils.messages import Message, Option, show
from dyad._utils.typing import Floats, Ints
from dyad.display.frames import FitTable
from dyad.inference.fit import LabelFit, LinearFit, critical_value, other_data
from dyad.inference.information import MOST_WEIGHTS, Information, Totals, refuse_many
from dyad.inference.labels import LabelInformation
from dyad.inference.shares import share_table, shares_with_gradients
from dyad.inference.summary import Coefficients, coefficient_table, label_table
from dyad.models.linear.base import LinearModel
from dyad.models.linear.explicit import ExplicitDesign, coefficients
from dyad.models.linear.fitting import penalty_of
from dyad.rankings import Rankings
from dyad.rankings.arguments import row_ids
from dyad.rankings.batch import Batch, all_pairs, labels_of
from dyad.rankings.offers import all_items, is_among_listed
from dyadcore.arrays import RankingArrays

_MOST_SAVED_WEIGHTS, _MOST_SAVING_WORK = 512, 2e10
_MOST_DENSE_LABELS = 1024


class LinearRanker(LinearModel):
    """A linear model with inference.

    Standard errors need the training data. A model holds on to small data, without a copy, and
    `save` keeps what follows from them; otherwise they are passed again.
    """

    def _state(self) -> dict[str, Any]:
        state, batch = super()._state(), self._training
        if batch is not None:
            size = len(self._theta)
            if (
                size <= _MOST_SAVED_WEIGHTS
                and batch.arrays.n_entries * size**2 <= _MOST_SAVING_WORK
            ):
                state["_information"] = self._measure(batch)
        return state

    @property
    def _explicit(self) -> ExplicitDesign:
        return ExplicitDesign(self._schema, self._scaling, self._online.moments)

    @property
    def _has_many_labels(self) -> bool:
        """Whether the weights are only labels' utilities, and enough for sparse algebra."""
        size = len(self._theta) if self._likelihood.tie_coef is None else 0
        return self._schema.uses_labels and _MOST_DENSE_LABELS < size == self._schema.n_items

    def _measure(self, batch: Batch, by_graph: bool = False) -> Any:
        """Return the information in a batch, or None if it is not the training data."""
        if not by_graph and (merged := batch.merged) is not None:
            summed = self._measure(merged)
            return summed and replace(summed, n_rankings=int(summed.weight), sampled_meat=None)
        weights, labels = self._effective_weights(batch.arrays), labels_of(batch.items)
        if not weights.any() or (labels is not None and _lists_new(batch.arrays, weights, labels)):
            return None
        at = weights, self._theta, self._likelihood, self._n_threads
        found: Totals
        if by_graph:
            found = LabelInformation.of(batch, *at)
        else:
            found = Information.of(self._explicit.pieces(batch, weights), *at)
        if self._likelihood.tie_coef is not None:  # chance has tie parameters of its own
            arrays, zeros = batch.arrays, np.zeros(batch.arrays.n_entries)
            null = self._likelihood.for_arrays(arrays, self._n_threads)
            found = replace(found, chance_nll=null.loss(arrays, zeros, self._n_threads)[0])
        tolerance = 1e-5 if self._was_float32 else 1e-9
        return None if abs(found.nll - self._online.nll) > tolerance * found.chance_nll else found

    def _linear_fit(self, given: Any, *, dense: bool = False) -> Any:
        """Return the fit as inference takes it; `given` is the `rankings` of `summary`.

        It is a `LabelFit` where that serves, unless `dense` asks for a `LinearFit`.
        """
        check_is_fitted(self)
        batch, information = self._training, self._information
        if given is not None:
            _, batch = self._read(*(given if isinstance(given, tuple) else (given, None)))
        by_graph = self._has_many_labels and not dense
        if batch is not None:
            information = self._measure(batch, by_graph)
            if information is None:
                raise other_data()
        if information is None:
            if not by_graph:
                refuse_many(len(self._theta))
            raise ValueError(
                Message("this model does not hold its training data, so pass ", Option("rankings"))
            )
        penalty = penalty_of(self._scaling, self._alphas or self.alpha_)
        if self._scaling.n_effects and self.alpha_:
            # The penalty says how much of an item's strength its features get.
            information = information.pinned(self._scaling.blocks["item_effects"])
        chosen = self._scaling.used_blocks if self._alphas and self.alpha == "auto" else []
        kind: Any = LabelFit if isinstance(information, LabelInformation) else LinearFit
        theta = np.append(self._theta, self._likelihood.freed().params)
        return kind(
            theta,
            penalty.times(np.ones(len(theta))),
            [penalty.blocks[name] for name in chosen],
            self.alpha_,
            self._likelihood,
            information,
            self._explicit,
            batch,
        )

    def summary(
        self,
        rankings: Any = None,
        *,
        reference: Any = None,
        robust: bool = False,
        cluster: Any = None,
        weight_type: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the coefficients with their standard errors, intervals and p-values.

        At ``alpha=0`` these are the usual maximum-likelihood ones. Under a penalty, the errors
        are posterior deviations under the normal prior that it stands for, and the coefficients
        are shrunk towards 0.

        Parameters
        ----------
        rankings : Rankings or (X, y), optional
            The training data, if they take over 64 MB or the model was pickled. A saved model
            needs them for `cluster`, or if it has over 512 weights.
        reference : item, optional
            The label that the others are compared with; by default, the first. Each category's
            reference is its first level. References have no row. Penalised item effects beside
            item features are shown as they are, unless a reference is given.
        robust : bool
            Whether to use sandwich errors, which hold even if the model is wrong.
        cluster : "context", Series or (n,) ids, optional
            Rankings with one id may depend on each other, as one person's answers do. "context",
            or the name of the contexts' id column, takes those ids. A Series is joined by its
            index; an array follows ``rankings.names``, which need not be a table's order.
        weight_type : {"frequency", "sampling"}, optional
            What the rankings' weights are. Whole numbers count as frequencies by default.
        level : float
            The intervals' coverage.

        Returns
        -------
        DataFrame
            With the columns coef, std_err, z, p_value, low and high. A row such as "age:price"
            belongs to a context feature and an item feature or label. One that cannot be
            identified is NaN, and is named in a warning. ``attrs`` has the fit's statistics.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.summary(reference="rum").loc["tea", ["coef", "std_err"]].round(2).tolist()
        [1.1, 0.37]
        """
        z_crit, fit = critical_value(level), self._linear_fit(rankings)
        covariance, kind = fit.covariance(robust, cluster, weight_type)
        reported, null_space = self._reported(fit, reference)
        if null_space is None:
            table = label_table(reported, fit.theta, covariance, z_crit)
        else:
            table = coefficient_table(reported, fit.theta, covariance, null_space, z_crit)
        table.attrs = fit.statistics(weight_type) | {"errors": kind} | table.attrs
        return self._shown(table)

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table that shows the statistics in its ``attrs``, and whose they are."""
        return FitTable.of(table, model=type(self).__name__, ties=self.ties)

    def _fitted_lines(self) -> list[str]:
        lines, nll = super()._fitted_lines(), self._online.nll
        return lines if np.isnan(nll) else [*lines, f"Log-likelihood {-nll:.3f}"]

    def _fitted_table(self) -> pd.DataFrame | None:
        if self._schema.uses_labels and self._scaling.size == self.n_items_:
            table = pd.DataFrame({"item": self.item_names_, "utility": self.decision_function()[0]})
            return table.sort_values("utility", ascending=False, kind="stable")
        if self._scaling.size > MOST_WEIGHTS:
            return None
        return self._estimates()["coef"].rename_axis("coefficient").reset_index()

    def _reported(self, fit: Any, reference: Any) -> tuple[Coefficients, Floats | None]:
        """Return `summary`'s coefficients, and the directions to hold; None for a `LabelFit`."""
        reported = coefficients(self._schema, self._scaling, reference, bool(self.alpha_))
        reported = reported.with_ties(self._likelihood.tie_coef)
        if isinstance(fit, LabelFit):
            return reported, None
        null_space = fit.information.null_space
        if reference is not None and self._scaling.n_effects and self.alpha_:
            common_shift = np.zeros(len(fit.theta))
            common_shift[self._scaling.blocks["item_effects"]] = 1
            null_space = np.column_stack([null_space, common_shift])
        return reported, null_space

    def _estimates(self) -> pd.DataFrame:
        """Return `summary`'s table without errors and item effects; it needs no training data."""
        scaling = replace(self._scaling, n_effects=0)
        reported = coefficients(replace(self._schema, uses_ids=False), scaling, None, True)
        table = pd.DataFrame(
            {"coef": reported.matrix @ self._theta[: scaling.size]}, reported.names
        )
        return table.reindex(columns=["coef", "std_err", "z", "p_value", "low", "high"])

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

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> round(model.aic(), 1)
        47.0
        """
        return self._linear_fit(rankings).statistics("frequency")["aic"]

    def bic(self, rankings: Any = None) -> float:
        """Return the Bayesian information criterion.

        Parameters
        ----------
        rankings : Rankings or (X, y), optional
            As in `summary`.

        Returns
        -------
        float
            2 NLL + log(n) df, where n counts the rankings that hold a preference; lower is better.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> round(model.bic(), 1)
        48.7
        """
        return self._linear_fit(rankings).statistics("frequency")["bic"]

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
        """Return each item's mean probability of coming first, with an interval.

        Parameters
        ----------
        X, items
            The contexts and the items on offer, as in `predict_proba`. To ask what happens if
            an item is added or changed, pass a table that has it so. By default, both are those
            of the training data. With item effects, a new item's may be any that the prior allows.
        baseline : optional
            Other `items`, or with dyad features another X, for the same contexts. The result
            then has the change from their shares too; an item that one side lacks has share 0.
        sample_weight : (n,) array, optional
            Multiplies the weights of `Rankings`.
        rankings, robust, cluster, weight_type, level
            As in `summary`. The intervals are by the delta method, and take X as given.
        among : {"all", "listed"}, optional
            As in `predict_proba`. Among the listed items, which is the default with dyad features,
            an item's share also grows with how often it is on offer.

        Returns
        -------
        DataFrame
            With the columns share, std_err, low and high; with a baseline, also change,
            change_low and change_high. ``attrs["among"]`` says which items competed.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.shares().loc["tea", ["share", "std_err"]].round(2).tolist()
        [0.75, 0.07]
        """
        z_crit, fit = critical_value(level), self._linear_fit(rankings, dense=True)
        covariance, _ = fit.covariance(robust, cluster, weight_type)
        X = rankings if X is None and isinstance(rankings, Rankings) else X
        X, has_dyad_features = as_pandas(X), self._schema.inputs.n_dyad_features > 0
        among = "listed" if is_among_listed(among, has_dyad_features) else "all"
        batch, names = self._on_offer(X, items, among, sample_weight)
        after, before = self._shares(fit, batch, names), None
        if baseline is not None:
            scenario = X, baseline
            if has_dyad_features:
                scenario = baseline, None
                if len(baseline) != len(batch.arrays):
                    raise ValueError(
                        f"the baseline has {len(baseline):,} contexts, and needs the same "
                        f"{len(batch.arrays):,}"
                    )
            before = self._shares(fit, *self._on_offer(*scenario, among, sample_weight))
        table = share_table(after, before, covariance, z_crit)
        table.attrs["among"] = among
        if batch.arrays.n_entries < len(batch.arrays) * len(names):
            table.columns.name = "of these choice sets"
        return table

    def _shares(self, fit: LinearFit, batch: Batch, names: pd.Index) -> pd.DataFrame:
        labels = labels_of((batch.source or batch).items)
        is_new = np.zeros(len(names), bool) if labels is None else labels < 0
        return shares_with_gradients(fit, batch, names, np.sqrt(self._effect_variance) * is_new)

    def _on_offer(
        self, X: Any, items: Any, among: str, sample_weight: Any
    ) -> tuple[Batch, pd.Index]:
        """Return each context's items on offer with the contexts' weights, and the items' names."""
        schema, training = self._schema, self._training if X is None else None
        inputs, items = schema.inputs, schema.read_items(items)
        if among == "listed" or inputs.n_dyad_features:
            has_ids = schema.item_names is not None or schema.widths[1]
            if training is None or items is not None:
                batch = self._listed(X, items, among)
            elif among == "listed":
                batch = training
            elif schema.formula is None and has_ids and not training.arrays.varying:
                batch = replace(training, arrays=all_items(training.arrays))
            else:
                raise ValueError("for this model, among='all' needs Rankings as X")
        else:
            if training is None:
                contexts, candidates = self._given_sides(X, items)
            else:
                given, candidates = training.source or training, inputs.candidates(items)
                contexts = given.context_rows(schema.model) if inputs.n_contexts else given.contexts
            if not schema.uses_labels:
                schema.warn_of_new(candidates)
            batch = schema.derived(all_pairs(contexts, candidates))
        weights, rows = X.weights if isinstance(X, Rankings) else None, row_ids(X)
        if training is not None:
            weights, rows = training.arrays.weights, training.rows or rows
        if (extra := rows.weights(sample_weight, len(batch.arrays))) is not None:
            weights = extra if weights is None else weights * extra
        names = self._describe_items(X, items)[1]
        names = pd.RangeIndex(batch.arrays.n_items) if names is None else pd.Index(names)
        if schema.uses_labels and (batch.items < 0).any():
            raise ValueError(
                f"item {show(names[np.argmin(batch.items)])} is new, and a model of labels knows "
                "nothing of it; fit on item features to ask about new items"
            )
        return replace(batch, arrays=replace(batch.arrays, weights=weights)), names


def _lists_new(arrays: RankingArrays, weights: Floats, labels: Ints) -> bool:
    """Return whether a ranking with weight has an item that the model does not know."""
    if arrays.open_tail or labels.min() >= 0:
        return bool(labels.min() < 0)
    return bool(np.any(labels[arrays.items[arrays.spread(weights > 0)]] < 0))
