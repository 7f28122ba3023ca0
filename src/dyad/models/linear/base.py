"""What the four linear models share: their parameters, predictions and reports."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dyad._utils.memory import require_memory
from dyad._utils.messages import Message, Option, show
from dyad._utils.parameters import (
    AUTO,
    COMMON,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    THRESHOLD,
    StrOptions,
)
from dyad._utils.typing import Floats
from dyad.inference.fit import LinearFit, critical_value
from dyad.inference.information import DesignRows, Information, refuse_many
from dyad.inference.shares import share_table, shares_with_gradients
from dyad.inference.summary import coefficient_table
from dyad.likelihood import TIES
from dyad.models.linear.explicit import coefficients, design_rows
from dyad.models.linear.fitting import DEFAULT_TOL, Estimate, Fitter
from dyad.models.linear.utility import item_side
from dyad.models.parametric import ParametricPL, Training
from dyad.rankings import Rankings
from dyad.rankings.batch import Batch, all_pairs
from dyad.rankings.schema import Schema, by_label
from dyad.solvers import mm
from dyad.solvers.parts import LocalParts
from dyadcore.sparse_design import design_for

_VECTORS_HELD = 40  # L-BFGS's history, the gradients in flight, and temporaries
_MOST_KEPT_BYTES = 1 << 26
_MOST_SAVED_WEIGHTS, _MOST_SAVING_WORK = 512, 2e10


class LinearRanker(ParametricPL):
    """Utilities xᵀWy + βᵀz. A subclass says which features it uses, and how it shows W and β.

    Standard errors need the training data. A model holds on to small data, without a copy, and
    `save` keeps what follows from them; otherwise they are passed again.
    """

    _wire_attributes: ClassVar[dict[str, str]] = {"_stream": "_online"}
    _training: Batch | None = None
    _information: Information | None
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "alpha": [NOT_NEGATIVE, AUTO],
        "solver": [StrOptions(set(DEFAULT_TOL))],
        "ties": TIES,
        "fit_intercept": ["boolean"],
        "scale": ["boolean"],
        "tol": [NOT_NEGATIVE, None],
        "max_iter": [COUNT],
        "learning_rate": [POSITIVE, AUTO],
        "selective": ["boolean"],
        "threshold": THRESHOLD,
        **COMMON,
    }

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        solver: str = "lbfgs",
        ties: str = "efron",
        fit_intercept: bool = True,
        scale: bool = True,
        tol: float | None = None,
        max_iter: int = 1000,
        learning_rate: float | str = "auto",
        selective: bool = False,
        threshold: float = 0.55,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.alpha = alpha
        self.solver = solver
        self.ties = ties
        self.fit_intercept = fit_intercept
        self.scale = scale
        self.tol = tol
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.selective = selective
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @abstractmethod
    def _publish(self, W: Floats, beta: Floats) -> None:
        """Set the fitted attributes; W's last row is the intercept."""

    @abstractmethod
    def _weights(self) -> tuple[Floats, Floats]:
        """Return W and β from the fitted attributes."""

    def _refuse_early(self, schema: Schema) -> None:
        r, n_columns, d = schema.widths
        if not (d or (n_columns and (r or self.fit_intercept))):
            remedy = "context features or fit_intercept=True" if n_columns else "dyad features"
            raise ValueError(f"{schema.model} has nothing to fit: it needs {remedy}")
        size = (r + 1) * n_columns + d
        if self.solver == "mm":
            mm.refuse_large(size)
        require_memory(
            8.0 * _VECTORS_HELD * size, f"fitting {size:,} weights", "use fewer features or labels"
        )

    def _train(self, training: Training) -> None:
        if self.selective and self.solver != "sgd":
            raise ValueError("selective=True samples rankings one by one, so it needs solver='sgd'")
        self._set_estimate(Fitter(self, training).fit(), training.stats.dtype)
        parts = training.parts
        if (
            isinstance(parts, LocalParts)
            and parts.is_whole
            and parts[0].n_bytes <= _MOST_KEPT_BYTES
        ):
            self._training = parts[0]

    def _continue(self, training: Training) -> None:
        before = None
        if self.__sklearn_is_fitted__():
            before = Estimate(
                self._theta,
                self._scaling,
                self.alpha_,
                self.n_iter_,
                self._online,
                self.n_draws_,
                self.n_updates_,
            )
        fitter = Fitter(self, training, None if before is None else before.online.moments)
        self._set_estimate(fitter.continue_from(before), training.stats.dtype)

    def _set_estimate(self, estimate: Estimate, dtype: np.dtype[Any]) -> None:
        scaling = estimate.scaling
        self._publish(*scaling.split(scaling.weights(estimate.theta).astype(dtype)))
        self._theta, self._scaling, self._online = estimate.theta, scaling, estimate.online
        self.alpha_, self.n_iter_ = estimate.alpha, estimate.n_iter
        self.n_draws_, self.n_updates_ = estimate.n_draws, estimate.n_updates
        self._training = self._information = None

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_training"}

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

    def _is_sound(self) -> bool:
        (r, c, d), (W, beta), known = self._schema.widths, self._weights(), self._information
        scaling, size = self._scaling, (r + 1) * c + d
        shapes = [
            W.shape,
            beta.shape,
            self._theta.shape,
            scaling.gain.shape,
            scaling.dyad_gain.shape,
        ]
        return (
            super()._is_sound()
            and shapes == [(r + 1, c), (d,), (size,), (r,), (d,)]
            and self._theta.dtype == np.float64
            and (scaling.centre.shape, scaling.item_gain.shape) == ((r,), (c,))
            and self._online.moments.has_widths(r, None if self._schema.items is None else c, d)
            and (known is None or known.hessian.shape == known.meat.shape == (size, size))
        )

    def _for_items(self, items: Any) -> Floats:
        """Return W; for labels, its column for each item, or 0 for a new one."""
        W = self._weights()[0]
        return by_label(W, items) if self._schema.uses_labels else W

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        W, table = self._for_items(items), item_side(items, self._schema.uses_labels)
        dtype = self._precision(contexts, table)
        contexts, W = contexts.astype(dtype, copy=False), W.astype(dtype, copy=False)
        if table is not None and table.shape[0] > min(table.shape[1], contexts.shape[0]):
            return (contexts @ W[:-1] + W[-1]) @ table.astype(dtype, copy=False).T
        W = W if table is None else W @ table.astype(dtype, copy=False).T
        return contexts @ W[:-1] + W[-1]

    def _entries(self, batch: Batch) -> Floats:
        table = item_side(batch.items, self._schema.uses_labels)
        dtype = self._precision(batch.contexts, table, batch.arrays.features)
        design = design_for(
            batch.arrays, batch.contexts, table, n_threads=self._n_threads, dtype=dtype
        )
        w = np.concatenate([self._for_items(batch.items).ravel(), self._weights()[1]], dtype=float)
        return design.utilities(w)

    def _design_rows(self, batch: Batch) -> DesignRows:
        return design_rows(self._schema, self._scaling, self._online.moments, batch)

    def _measure(self, batch: Batch) -> Information | None:
        """Return the information in a batch, or None if it is not the training data."""
        weights = self._effective_weights(batch.arrays)
        found = Information.of(self._design_rows(batch), weights, self._theta, self._likelihood)
        tolerance = 1e-5 if self._was_float32 else 1e-9
        return None if abs(found.nll - self._online.nll) > tolerance * found.chance_nll else found

    def _linear_fit(self, given: Any) -> LinearFit:
        """Return the fit as inference takes it; `given` is the `rankings` of `summary`."""
        check_is_fitted(self)
        rankings, batch, information = None, self._training, self._information
        if given is not None:
            rankings, batch = self._read(*(given if isinstance(given, tuple) else (given, None)))
        if batch is not None:
            information = self._measure(batch)
            if information is None:
                raise ValueError(
                    "these are not the data that the model was fitted on, or they have changed "
                    "since; pass the training rankings, with their weights"
                )
        if information is None:
            refuse_many(len(self._theta))
            raise ValueError(
                Message("this model does not hold its training data, so pass ", Option("rankings"))
            )
        strengths = np.full(len(self._theta), self.alpha_)
        return LinearFit(
            self._theta,
            strengths,
            self.alpha_,
            self._likelihood,
            information,
            self._design_rows,
            rankings,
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
        z_crit, fit = critical_value(level), self._linear_fit(rankings)
        covariance, kind = fit.covariance(robust, cluster, weight_type)
        reported = coefficients(self._schema, self._scaling, reference)
        table = coefficient_table(
            reported, fit.theta, covariance, fit.information.null_space, z_crit
        )
        table.attrs = fit.statistics(weight_type) | {"errors": kind} | table.attrs
        return table

    def aic(self, rankings: Any = None) -> float:
        """Return 2 NLL + 2 df, with weights as frequencies; `rankings` is as in `summary`."""
        return self._linear_fit(rankings).statistics("frequency")["aic"]

    def bic(self, rankings: Any = None) -> float:
        """Return 2 NLL + log(n) df, where n counts the rankings that hold a preference."""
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
        z_crit, fit = critical_value(level), self._linear_fit(rankings)
        covariance, _ = fit.covariance(robust, cluster, weight_type)
        X = rankings if X is None and isinstance(rankings, Rankings) else X
        batch, names = self._on_offer(X, items)
        after, before = shares_with_gradients(fit, batch, names, sample_weight), None
        if baseline is not None:
            scenario = X, baseline
            if self._schema.n_dyad_features:
                scenario = baseline, None
                if len(baseline) != len(batch.arrays):
                    raise ValueError(
                        f"the baseline has {len(baseline):,} contexts, and needs the same "
                        f"{len(batch.arrays):,}"
                    )
            before = shares_with_gradients(fit, *self._on_offer(*scenario), sample_weight)
        return share_table(after, before, covariance, z_crit)

    def _on_offer(self, X: Any, items: Any) -> tuple[Batch, pd.Index]:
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
        if schema.uses_labels and (batch.items < 0).any():
            raise ValueError(
                f"item {show(names[np.argmin(batch.items)])} is new, and a model of labels knows "
                "nothing of it; fit on item features to ask about new items"
            )
        return replace(batch, arrays=replace(batch.arrays, weights=weights)), names
