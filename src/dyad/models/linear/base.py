"""What the four linear models share: their parameters, their fit and their predictions."""

from abc import abstractmethod
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dyad._utils.devices import open_device
from dyad._utils.memory import require_memory
from dyad._utils.messages import Message, Option, refusal, warn
from dyad._utils.parameters import (
    AUTO,
    COMMON,
    COUNT,
    DEVICE,
    NOT_NEGATIVE,
    POSITIVE,
    THRESHOLD,
    StrOptions,
)
from dyad._utils.typing import Floats, PathLike
from dyad.inference.information import Information
from dyad.likelihood import TIES
from dyad.models.linear.family import LinearFamily
from dyad.models.linear.fitting import (
    DEFAULT_TOL,
    Estimate,
    Fitter,
    pass_over_some_items,
    penalty_of,
)
from dyad.models.linear.problem import Form
from dyad.models.linear.utility import item_side
from dyad.models.linear.wide import VECTORS_HELD, WideFitter, wide_batch
from dyad.models.online import OnlinePL
from dyad.models.parametric import Training
from dyad.rankings.batch import Batch, all_pairs, labels_of
from dyad.rankings.formula_syntax import parse
from dyad.rankings.schema import Schema, by_label
from dyad.solvers import mm
from dyad.solvers.parts import LocalParts, Parts
from dyadcore.catalogue_design import CatalogueDesign
from dyadcore.design import Design
from dyadcore.parallel import slices
from dyadcore.sparse_design import design_for

_VECTORS_OF_RESULT = 4  # θ, and the weights on their way to the user's units
_WEIGHT_PER_ALPHA = 10  # below this, a penalty shrinks much
_MOST_KEPT_BYTES, _MOST_WRITTEN_CELLS = 1 << 26, 1 << 22


def count_weights(schema: Schema) -> int:
    """Return the number of weights of a linear model of such data."""
    r, n_columns, d = schema.widths
    return (r + 1) * n_columns + d + schema.uses_ids * schema.n_items


def _require_vectors(schema: Schema, count: int) -> None:
    size = count_weights(schema)
    require_memory(8.0 * count * size, f"fitting {size:,} weights", "use fewer features or labels")


class LinearModel(OnlinePL, LinearFamily):
    """Utilities xᵀWy + βᵀz. A subclass says which features it uses, and how it shows W and β."""

    _wire_attributes: ClassVar[dict[str, str]] = {"_stream": "_online"}
    _training: Batch | None = None
    # What a file keeps of the training data: their information, and each item's votes.
    _information: Information | None
    _votes: Floats | None
    # Each block's strength, unless one serves all; and the effects of the training items.
    _alphas: dict[str, float] | None
    _item_effects: Floats | None
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "alpha": [NOT_NEGATIVE, AUTO, dict],
        "solver": [StrOptions(set(DEFAULT_TOL))],
        "ties": TIES,
        "fit_intercept": ["boolean"],
        "scale": ["boolean"],
        "item_effects": ["boolean"],
        "formula": [str, None],
        "device": DEVICE,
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
        alpha: float | str | dict[str, float] = "auto",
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
        item_effects: bool = False,
        formula: str | None = None,
        device: str | None = None,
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
        self.item_effects = item_effects
        self.formula = formula
        self.device = device

    @property
    def alphas_(self) -> dict[str, float]:
        """The penalty of each block of weights that the model has."""
        check_is_fitted(self)
        return dict(self._alphas or dict.fromkeys(self._scaling.used_blocks, self.alpha_))

    @property
    def _effect_variance(self) -> float:
        """The prior variance of a new item's effect; 0 without effects, or without a prior."""
        return 1 / self.alphas_["item_effects"] if self._schema.uses_ids and self.alpha_ else 0.0

    def _unused_sides(self) -> dict[str, str]:
        causes = super()._unused_sides()
        if self._schema.n_contexts and not self._schema.widths[1]:
            causes["contexts"] = (
                "a context acts through the items' ids or features, and these items have neither; "
                "a formula can join its columns to dyad features"
            )
        return causes

    def _form(self, schema: Schema, damp: bool) -> Form:
        intercept = self.fit_intercept if schema.formula is None else schema.formula.has_intercept
        # A label's main effect is its item effect.
        intercept = intercept or (self.item_effects and schema.uses_labels)
        return Form(self.scale, bool(intercept), damp)

    @abstractmethod
    def _publish(self, W: Floats, beta: Floats) -> None:
        """Set the fitted attributes; W's last row is the intercept."""

    @abstractmethod
    def _weights(self) -> tuple[Floats, Floats]:
        """Return W and β from the fitted attributes."""

    def _refuse_early(self, schema: Schema) -> None:
        if self.formula != (schema.formula and schema.formula.text):
            raise ValueError(
                f"{schema.model}'s formula takes effect only in a fit of its own: it cannot change "
                "between calls of partial_fit, nor serve in a member of an ensemble"
            )
        r, n_columns, d = schema.widths
        if not (d or schema.uses_ids or (n_columns and (r or self._form(schema, False).intercept))):
            remedy = "context features or fit_intercept=True" if n_columns else "dyad features"
            raise ValueError(f"{schema.model} has nothing to fit: it needs {remedy}")
        if self.solver == "mm":
            self._likelihood.require_stagewise("solver='mm'", Option("solver", "lbfgs"))
            mm.refuse_large(count_weights(schema))
        if self.solver == "sgd" and self._likelihood.tie_coef is not None:
            raise refusal("SGD cannot learn Davidson's tie parameters; ", "pass {solver='lbfgs'}")
        _require_vectors(schema, _VECTORS_OF_RESULT)

    def _open_device(self) -> Any:
        if self.device is not None and self.solver != "lbfgs":
            raise refusal(
                f"solver={self.solver!r} cannot run on a PyTorch device; ",
                "leave out the device, or pass {solver='lbfgs'}",
            )
        device = open_device(self.device)
        if device is not None and not self._likelihood.is_stagewise:
            message = Message(
                "the likelihood of ",
                Option("ties", self.ties),
                f" runs on the host, and only the products on {self.device!r}, so all utilities "
                "cross in each pass; Efron's and Breslow's rules run on the device",
            )
            warn(message, UserWarning)
        return device

    def _train(self, training: Training) -> None:
        if self.selective and self.solver != "sgd":
            raise ValueError("selective=True samples rankings one by one, so it needs solver='sgd'")
        fixed_alpha = float(self.alpha) if isinstance(self.alpha, Real) else 0.0
        training.warn_about_data(_WEIGHT_PER_ALPHA * fixed_alpha)
        # A checkpoint with one settled strength is from a fit that damped no column.
        damp = not isinstance(self.alpha, Real) and "alpha" not in training.checkpoint.state
        fitter = self._fitter(training, damp)
        self._set_estimate(fitter.fit(), training)
        self._publish_likelihood(fitter.training.likelihood)

    def _condensed(self, parts: Parts, schema: Schema) -> Parts:
        # SGD steps through single votes, and features are validated on held-out ones.
        may_merge = schema.uses_labels and self.solver != "sgd"
        if may_merge and isinstance(parts, LocalParts) and parts.is_whole:
            return parts if parts[0].merged is None else LocalParts.of(parts[0].merged)
        return parts

    def _fit_parts(
        self, parts: Parts, schema: Schema, path: PathLike | None, n_threads: int | None = None
    ) -> None:
        super()._fit_parts(parts, schema, path, n_threads)
        if (
            isinstance(parts, LocalParts)
            and parts.is_whole
            and parts[0].n_bytes <= _MOST_KEPT_BYTES
        ):
            self._training = parts[0]

    def _fitter(self, training: Training, damp: bool) -> Fitter:
        rough = self.solver == "lbfgs" and self.alpha != 0
        form = replace(self._form(training.schema, damp), rough=rough)
        if (batch := wide_batch(self, training, form)) is not None:
            return WideFitter(self, training, form, batch)
        _require_vectors(training.schema, VECTORS_HELD)
        return Fitter(self, training, form)

    def _continue(self, training: Training) -> None:
        if self.device is not None:
            raise ValueError(
                "partial_fit takes steps of SGD, which cannot run on a PyTorch device; call fit, "
                "which also takes shards, or first call set_params(device=None)"
            )
        _require_vectors(training.schema, VECTORS_HELD)
        before = None
        if self.__sklearn_is_fitted__():
            before = Estimate(
                self._theta,
                self._scaling,
                self._alphas or self.alpha_,
                self.n_iter_,
                self._online,
                self.n_draws_,
                self.n_updates_,
            )
        alpha = before.alpha if before is not None and self.alpha == "auto" else self.alpha
        form = self._form(training.schema, isinstance(alpha, dict))
        if training.schema.uses_ids:
            estimate = pass_over_some_items(self, training, form, before)
        else:
            estimate = Fitter(self, training, form, before).one_pass()
        self._set_estimate(estimate, training)

    def _set_estimate(self, estimate: Estimate, training: Training) -> None:
        scaling, schema = estimate.scaling, training.schema
        W, beta, effects = scaling.split(
            scaling.weights(estimate.theta).astype(training.stats.dtype)
        )
        self._item_effects = effects if schema.uses_ids else None
        if self.item_effects and schema.uses_labels:
            self._item_effects, W[-1] = W[-1].copy(), 0
        self._publish(W, beta)
        self._theta, self._scaling, self._online = estimate.theta, scaling, estimate.online
        self._alphas = estimate.alpha if isinstance(estimate.alpha, dict) else None
        self.alpha_ = penalty_of(scaling, estimate.alpha).strengths[scaling.used_blocks[0]]
        self.n_iter_, self.n_draws_, self.n_updates_ = (
            estimate.n_iter,
            estimate.n_draws,
            estimate.n_updates,
        )
        self._training = self._information = self._votes = None

    def _is_sound(self) -> bool:
        if self.formula is not None:
            parse(self.formula)
        (r, c, d), (W, beta), known = self._schema.widths, self._weights(), self._information
        scaling, n_effects = self._scaling, self._schema.uses_ids * self._schema.n_items
        size, effects = (r + 1) * c + d + n_effects, self._item_effects
        whole = size + np.count_nonzero(np.isfinite(vars(self).get("tie_coef_", ())))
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
            and scaling.n_effects == n_effects
            and (not n_effects if effects is None else effects.shape == (self.n_items_,))
            and (effects is None or self._schema.uses_ids or self._schema.uses_labels)
            and (self._alphas is None or list(self._alphas) == scaling.used_blocks)
            and self._theta.dtype == np.float64
            and (scaling.centre.shape, scaling.item_gain.shape) == ((r,), (c,))
            and self._online.moments.has_widths(r, None if self._schema.items is None else c, d)
            and (known is None or known.hessian.shape == known.meat.shape == (whole, whole))
        )

    def _for_items(self, items: Any) -> Floats:
        """Return W; for labels, its column for each item, or 0 for a new one."""
        W = self._weights()[0]
        return by_label(W, items) if self._schema.uses_labels else W

    def _effects(self, items: Any) -> Floats | None:
        """Return the items' effects, 0 for a new one; None if the model has none."""
        if self._item_effects is None:
            return None
        return by_label(self._item_effects[None], labels_of(items))[0]

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        if self._schema.n_dyad_features:
            return self._matrix_with_dyad_terms(contexts, items)
        W, table = self._for_items(items), item_side(items, self._schema.uses_labels)
        dtype = self._precision(contexts, table)
        contexts, W = contexts.astype(dtype, copy=False), W.astype(dtype, copy=False)
        if table is not None and table.shape[0] > min(table.shape[1], contexts.shape[0]):
            utilities = (contexts @ W[:-1] + W[-1]) @ table.astype(dtype, copy=False).T
        else:
            W = W if table is None else W @ table.astype(dtype, copy=False).T
            utilities = contexts @ W[:-1] + W[-1]
        if self._item_effects is not None:
            utilities += self._effects(items)
        return utilities

    def _matrix_with_dyad_terms(self, contexts: Floats, items: Any) -> Floats:
        """Write out a formula's dyad terms for all pairs, a bounded number at a time."""
        schema, utilities = self._schema, np.empty((contexts.shape[0], items.shape[0]))
        step = max(1, _MOST_WRITTEN_CELLS // max(1, items.shape[0] * schema.n_dyad_features))
        for rows in slices(len(utilities), step) if utilities.size else ():
            pairs = all_pairs(contexts[rows], items)
            batch = schema.derived(pairs, pd.RangeIndex(len(utilities))[rows])
            utilities[rows] = self._entries(batch).reshape(-1, items.shape[0])
        return utilities

    def _entries(self, batch: Batch) -> Floats:
        design, w = self._design(batch)
        return design.utilities(w)

    def _design(self, batch: Batch) -> tuple[Design, Floats]:
        """Return a batch's design, and the weights for it."""
        table, effects = (
            item_side(batch.items, self._schema.uses_labels),
            self._effects(batch.items),
        )
        dtype = self._precision(batch.contexts, table, batch.arrays.features)
        design = design_for(
            batch.arrays,
            batch.contexts,
            table,
            effects=effects is not None,
            ties=self._likelihood.kernel_rule,
            n_threads=self._n_threads,
            dtype=dtype,
        )
        blocks = [self._for_items(batch.items).ravel(), self._weights()[1]]
        blocks += [] if effects is None else [effects]
        return design, np.concatenate(blocks, dtype=float)

    def _taus(self, batch: Batch) -> Floats:
        if batch.arrays.open_tail and self._schema.n_contexts:
            design, w = self._design(batch)
            if isinstance(design, CatalogueDesign) and design.has_short_lists:
                return design.kendall(w)
        return super()._taus(batch)

    def _log_likelihood(self, batch: Batch) -> float:
        if batch.arrays.open_tail:
            design, w = self._design(batch)
            if isinstance(design, CatalogueDesign) and design.ties is not None:
                return -design.nll(w)
        return super()._log_likelihood(batch)
