"""Inference for the linear models: standard errors, information criteria and what-if shares."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri
from sklearn.utils.validation import check_is_fitted

from dyad._utils.messages import IdentifiabilityWarning, show, show_some, warn
from dyad._utils.typing import Flags, Floats
from dyad.inference.contrasts import contrasts
from dyad.inference.information import (
    Information,
    JointFeatures,
    cluster_scatter,
    refuse_many,
    sum_rows,
)
from dyad.models.base import PLRanker
from dyad.models.linear.scaling import Scaling
from dyad.persistence.registry import record
from dyad.rankings import Rankings
from dyad.rankings.algebra import effective_weights
from dyad.rankings.batch import Batch, all_pairs
from dyad.rankings.data import Data
from dyad.rankings.moments import FeatureMoments
from dyad.rankings.tables import distinct, find_rows, match_ids, own_names, read_ids, read_weights

_MOST_KEPT_BYTES = 1 << 26
_MOST_SAVED_WEIGHTS, _MOST_SAVING_WORK = 512, 2e10


@record("Stream")
@dataclass(frozen=True)
class OnlineState:
    """What is known of the data seen so far. `nll` is NaN after `partial_fit`."""

    moments: FeatureMoments
    weight: float
    steps: int
    trace: float
    nll: float = float("nan")


class Reports(PLRanker):
    """What a linear model can say about its own uncertainty.

    It needs the training data. A model holds on to small data, without a copy, and `save` keeps
    what follows from them; otherwise they are passed again.
    """

    _theta: Floats
    _scaling: Scaling
    _stream: OnlineState
    _information: Information | None
    _training: Batch | None = None
    alpha_: float

    def _keep(self, batch: Batch | None) -> None:
        small = batch is not None and batch.n_bytes <= _MOST_KEPT_BYTES
        self._training, self._information = batch if small else None, None

    def __getstate__(self) -> dict[str, Any]:
        return {key: own for key, own in super().__getstate__().items() if key != "_training"}

    def _state(self) -> dict[str, Any]:
        state, size = super()._state(), len(getattr(self, "_theta", ()))
        if self._training is not None and size <= _MOST_SAVED_WEIGHTS:
            quick = self._training.arrays.n_entries * size**2 <= _MOST_SAVING_WORK
            if quick and self._fits(information := self._measure(self._training)):
                state["_information"] = information
        return state

    def _joint(self, batch: Batch) -> JointFeatures:
        items = batch.items
        if not self._schema.uses_labels and batch.table is None:
            items = np.empty((len(items), 0))
        return JointFeatures(
            batch.arrays, batch.contexts, items, self._scaling, self._stream.moments
        )

    def _measure(self, batch: Batch) -> Information:
        return Information.of(self._joint(batch), self._theta, self._likelihood.kernel_rule)

    def _fits(self, information: Information) -> bool:
        tolerance = 1e-5 if self._was_float32 else 1e-9
        return not abs(information.nll - self._stream.nll) > tolerance * information.chance_nll

    def _evidence(self, rankings: Any) -> tuple[Information, Data | None, Batch | None]:
        """Return the information, and the training data as far as they are at hand."""
        check_is_fitted(self)
        data, batch = None, self._training
        if rankings is not None:
            data, batch = self._read(
                *(rankings if isinstance(rankings, tuple) else (rankings, None))
            )
        elif self._information is not None:
            return self._information, None, None
        if batch is None:
            refuse_many(len(self._theta))
            raise ValueError(
                "this model does not hold its training data, so pass them as rankings="
            )
        if not self._fits(information := self._measure(batch)):
            raise ValueError(
                "these are not the data that the model was fitted on, or they have changed since; "
                "pass the training rankings, with their weights"
            )
        return information, data, batch

    def _covariance(
        self, rankings: Any, robust: bool, cluster: Any, weight_type: str | None
    ) -> tuple[Information, Floats, str]:
        """Return the information, θ's covariance, and the kind of errors in words."""
        if weight_type not in (None, "frequency", "sampling"):
            raise ValueError(f"weight_type must be 'frequency' or 'sampling', not {weight_type!r}")
        information, data, batch = self._evidence(rankings)
        if weight_type is None and cluster is None and not information.whole_weights:
            raise ValueError(
                "some weights are no whole numbers; pass weight_type='sampling' if they correct "
                "for how people were sampled, or weight_type='frequency' if they are counts"
            )
        inverse = information.inverse(self.alpha_)
        if cluster is not None:
            if batch is None:
                raise ValueError("clustered errors need the training data; pass them as rankings=")
            codes = _clusters(cluster, data, batch)
            count: float = len(np.unique(codes[effective_weights(batch.arrays) > 0]))
            scatter = cluster_scatter(
                self._joint(batch), self._theta, self._likelihood.kernel_rule, codes
            )
            kind = f"clustered, {count:,} clusters"
        elif weight_type == "sampling":
            own, count = information.sampled_scatter, information.n_rankings
            scatter, kind = (
                information.scatter if own is None else own,
                "sandwich, sampling weights",
            )
        elif robust:
            scatter, count, kind = information.scatter, information.weight, "sandwich"
        else:
            return information, inverse, "model-based"
        if count < 2:
            raise ValueError(f"robust errors need two independent units or more, not {count:g}")
        return information, inverse @ scatter @ inverse * (count / (count - 1)), kind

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
            reference is its first level. References have no row.
        robust : bool
            Whether to use sandwich errors, which hold even if the model is wrong.
        cluster : (n,) ids or "context", optional
            Rankings with one id may depend on each other, as one person's answers do.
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
        """
        reach = _reach(level)
        information, covariance, kind = self._covariance(rankings, robust, cluster, weight_type)
        names, preferred, references = self._coefficient_names(reference)
        own = contrasts(self._scaling, information.flat, preferred)
        coef = np.where(own.held, np.nan, own.matrix @ self._theta)
        error = np.where(own.held, np.nan, _deviations(own.matrix, covariance))
        with np.errstate(divide="ignore", invalid="ignore"):
            z = coef / error
        table = pd.DataFrame(
            {"coef": coef, "std_err": error, "z": z, "p_value": 2 * ndtr(-np.abs(z))}, names
        ).assign(low=coef - reach * error, high=coef + reach * error)

        if len(aliased := np.flatnonzero(own.held & ~preferred)):
            causes = [
                f"{show(names[j])} follows from {show_some(names[own.partners[j]], 4)}"
                if own.partners[j]
                else f"{show(names[j])} never varies within a ranking"
                for j in aliased[:5]
            ]
            warn(
                f"{len(aliased)} coefficients cannot be identified, and are held at 0: "
                + "; ".join(causes + ["..."] * (len(aliased) > 5)),
                IdentifiabilityWarning,
            )
        table = table[~(own.held & preferred)]
        table.attrs = self._statistics(information, weight_type) | {
            "errors": kind,
            "references": references,
            "not_identified": list(names[aliased]),
        }
        return table

    def _coefficient_names(self, reference: Any) -> tuple[pd.Index, Flags, list[str]]:
        """Return the names, which of them to hold at 0 if possible, and the references."""
        schema, (r, c, d) = self._schema, self._schema.widths

        def named(columns: Any, count: int, letter: str) -> list[str]:
            known = columns is not None and own_names(columns) is not None
            return list(map(str, columns)) if known else [f"{letter}{j}" for j in range(count)]

        rows, dyads = named(schema.context_columns, r, "x"), named(schema.dyad_columns, d, "z")
        columns = named(schema.item_columns, c, "y")
        first: list[list[str]] = [
            [] if own is None else own.references() for own in vars(schema.encodings).values()
        ]
        if schema.uses_labels:
            columns = list(map(str, schema.labels()))
            place = 0 if reference is None else match_ids(schema.labels(), pd.Index([reference]))[0]
            if place < 0:
                raise ValueError(f"there is no item {reference!r}; they are {show_some(columns)}")
            first[1] = [columns[place]]
        elif reference is not None:
            raise ValueError("reference= names a label, but this model knows items by features")
        names = [f"{row}:{column}" for row in rows for column in columns] + columns + dyads
        by_row = np.append(np.isin(rows, first[0]), not self._scaling.intercept)
        preferred = np.append(
            by_row[:, None] | np.isin(columns, first[1]), np.isin(dyads, first[2])
        )
        shown = [
            n
            for own, side in zip(first, (rows, columns, dyads), strict=True)
            for n in own
            if n in side
        ]
        return pd.Index(names), preferred, shown

    def _statistics(
        self, information: Information, weight_type: str | None = None
    ) -> dict[str, Any]:
        df = information.degrees_of_freedom(self.alpha_)
        counted = weight_type == "frequency" or (weight_type is None and information.whole_weights)
        # Under sampling weights there is no likelihood to compare.
        deviance = 2 * information.nll if counted else np.nan
        return {
            "n_rankings": information.weight if counted else information.n_rankings,
            "alpha": self.alpha_,
            "log_likelihood": -information.nll,
            "null_log_likelihood": -information.chance_nll,
            "df": df,
            "aic": deviance + 2 * df,
            "bic": float(deviance + np.log(information.weight) * df),
        }

    def aic(self, rankings: Any = None) -> float:
        """Return 2 NLL + 2 df, with weights as frequencies; `rankings` is as in `summary`."""
        return self._statistics(self._evidence(rankings)[0], "frequency")["aic"]

    def bic(self, rankings: Any = None) -> float:
        """Return 2 NLL + log(n) df, where n counts the rankings that hold a preference."""
        return self._statistics(self._evidence(rankings)[0], "frequency")["bic"]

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
    ) -> pd.DataFrame:
        """Return each item's mean probability of coming first, with an interval.

        Parameters
        ----------
        X, items
            The contexts and the items on offer, as in `predict_proba`. To ask what happens if
            an item is added or changed, pass a table that has it so. By default, both are those
            of the training data.
        baseline : optional
            Other `items`, or with dyad features another X, for the same contexts. The result
            then has the change from their shares too; an item that one side lacks has share 0.
        sample_weight : (n,) array, optional
            Multiplies the weights of `Rankings`.
        rankings, robust, cluster, weight_type, level
            As in `summary`. The intervals are by the delta method, and take X as given.

        Returns
        -------
        DataFrame
            With the columns share, std_err, low and high; with a baseline, also change,
            change_low and change_high.
        """
        reach = _reach(level)
        information, covariance, _ = self._covariance(rankings, robust, cluster, weight_type)
        X = rankings if X is None and isinstance(rankings, Rankings) else X
        after = self._shares(X, items, sample_weight, information)
        if baseline is not None:
            if self._schema.n_dyad_features:
                if len(baseline) != (n := len(self._scenario(X, items)[0].arrays)):
                    raise ValueError(
                        f"the baseline has {len(baseline):,} contexts, and needs the same {n:,}"
                    )
                X, items = baseline, None
            else:
                items = baseline
            before = self._shares(X, items, sample_weight, information)
            names = after.index.append(before.index.difference(after.index, sort=False))
            after, before = (own.reindex(names, fill_value=0.0) for own in (after, before))
        share, error = after[0], _deviations(after.to_numpy()[:, 1:], covariance)
        # On the logit scale, an interval stays between 0 and 1.
        odds, half = logit(share), reach * error / np.maximum(share * (1 - share), 1e-100)
        table = pd.DataFrame({"share": share, "std_err": error})
        table["low"], table["high"] = expit(odds - half), expit(odds + half)
        if baseline is not None:
            change = (after - before).to_numpy()
            half = reach * _deviations(change[:, 1:], covariance)
            table["change"] = change[:, 0]
            table["change_low"], table["change_high"] = change[:, 0] - half, change[:, 0] + half
        return table

    def _shares(self, X: Any, items: Any, sample_weight: Any, known: Information) -> pd.DataFrame:
        """Return a row for each item: its share, and then the share's gradient in θ."""
        batch, names = self._scenario(X, items)
        if self._schema.uses_labels and (new := batch.items < 0).any():
            raise ValueError(
                f"item {show(names[np.argmax(new)])} is new, and a model of labels knows nothing "
                "of it; fit on item features to ask about new items"
            )
        n, own = len(batch.arrays), batch.arrays.weights
        extra = read_weights(sample_weight, n, None, "sample_weight")
        weights = np.ones(n) * (1 if own is None else own) * (1 if extra is None else extra)
        if not (weight := weights @ (batch.arrays.open_tail | (batch.arrays.lengths > 0))):
            raise ValueError("there is no context with an item on offer and a positive weight")
        total = np.zeros((len(names), 1 + len(self._theta)))
        for span, chunk, rows in self._joint(batch).blocks():
            utilities = rows @ self._theta
            chances = np.exp(utilities - chunk.spread(chunk.reduce(np.maximum, utilities)))
            chances /= chunk.spread(chunk.reduce(np.add, chances))
            rows -= chunk.spread(sum_rows(chunk.cells()[0], len(chunk), chances, rows))
            chances *= chunk.spread(weights[slice(*span)]) / weight
            total += sum_rows(chunk.items, len(names), chances, np.insert(rows, 0, 1, axis=1))
        flat = known.flat / np.linalg.norm(known.flat, axis=0)
        size = np.linalg.norm(total[:, 1:], axis=1)
        if (np.linalg.norm(total[:, 1:] @ flat, axis=1) > 1e-6 * size + 1e-12).any():
            warn(
                "these shares depend on a mix of features that never varied in the training data, "
                "so the data do not determine them",
                IdentifiabilityWarning,
            )
        return pd.DataFrame(total, names)

    def _scenario(self, X: Any, items: Any) -> tuple[Batch, pd.Index]:
        """Return each context's items on offer, and the items' names."""
        schema, training = self._schema, self._training if X is None else None
        if schema.n_dyad_features:
            batch = training if training is not None and items is None else self._listed(X, items)
        elif training is None:
            batch = all_pairs(*self._sides(X, items))
        else:
            contexts = (
                training.context_rows(schema.model) if schema.n_contexts else training.contexts
            )
            batch = all_pairs(contexts, schema.candidates(items))
        weights = None if training is None else training.arrays.weights
        weights = X.weights if isinstance(X, Rankings) else weights
        names = self._describe_items(X, items)[1]
        names = pd.RangeIndex(batch.arrays.n_items) if names is None else pd.Index(names)
        return replace(batch, arrays=replace(batch.arrays, weights=weights)), names


def _reach(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(ndtri(0.5 + level / 2))


def _deviations(gradients: Floats, covariance: Floats) -> Floats:
    return np.sqrt(np.maximum(np.sum(gradients @ covariance * gradients, axis=1), 0))


def _clusters(cluster: Any, data: Data | None, batch: Batch) -> Any:
    """Return each ranking's cluster, numbered from 0."""
    arrays = batch.arrays if data is None else data._arrays
    if isinstance(cluster, str):
        if cluster != "context" or arrays.context is None or arrays.varying:
            raise ValueError(
                "cluster must hold an id for each ranking; 'context' serves if you pass "
                "rankings= that were built with context= or context_ids="
            )
        cluster = arrays.context
    elif isinstance(cluster, pd.Series) and own_names(cluster.index) is not None:
        if data is None:
            raise ValueError("cluster has an index, so pass the rankings= to join it to")
        if data.names is not None:
            cluster = cluster.iloc[find_rows(cluster.index, data.names, "cluster")]
    if (ids := read_ids(cluster)).shape != (len(arrays),):
        raise ValueError(f"cluster has shape {ids.shape}, but there are {len(arrays)} rankings")
    return distinct(ids, "cluster", lambda row: f"cluster, row {row}")[0]
