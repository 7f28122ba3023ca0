"""What mixed and latent-class models share: the fit, and the people whom it knows."""

from __future__ import annotations

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dyad._utils.messages import UnusedDataWarning, silenced, warn
from dyad._utils.parameters import COMMON, COUNT, NOT_NEGATIVE, POSITIVE
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import TIES
from dyad.models.linear.base import count_weights
from dyad.models.linear.estimators import BilinPL
from dyad.models.linear.family import LinearFamily
from dyad.models.mixture.design import TasteDesign, given_contexts, with_source
from dyad.models.mixture.maximum import Curvature, Peak, Problem
from dyad.models.mixture.panel import Panel, People
from dyad.persistence.registry import record
from dyad.rankings import Rankings
from dyad.rankings.arguments import read_data
from dyad.rankings.batch import Batch, ContextIds, contexts_of
from dyad.rankings.ids import match_ids
from dyad.rankings.schema import Schema
from dyadcore.parallel import slices
from dyadcore.process import serial_blas

_MOST_WEIGHTS, CELLS = 500, 1 << 21


@record("PanelTotals")
@dataclass(frozen=True)
class Totals:
    """The training rankings' number and weight, and their log-likelihood at equal utilities."""

    n_rankings: int
    weight: float
    chance: float
    is_whole: bool  # the people's weights


class MixtureModel(LinearFamily):
    """A linear model whose coefficients, the tastes, have a distribution over people.

    A subclass fits that distribution's parameters θ, and turns them into weighted tastes.
    """

    _wire_attributes: ClassVar[dict[str, str]] = {"context_names_": "_context_ids"}
    _uses = frozenset({"contexts", "items", "labels", "dyads"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "formula": [str, None],
        "item_effects": ["boolean"],
        "reference": "no_validation",
        "alpha": [NOT_NEGATIVE],
        "ties": TIES,
        "tol": [POSITIVE],
        "max_iter": [COUNT],
        **COMMON,
    }
    reference: Any
    alpha: float
    ties: str
    max_iter: int
    _rules: ClassVar[tuple[str, ...]]  # the tie rules that it takes
    _training: Rankings | None = None
    _theta: Floats
    _curvature: Curvature

    @abstractmethod
    def _maximise(self, panel: Panel, start: Floats) -> tuple[Problem, Peak]:
        """Search for θ, from the linear model's coefficients."""

    @abstractmethod
    def _terms(self, panel: Panel, posteriors: Floats | None = None) -> tuple[Floats, Floats]:
        """Return each person's log-likelihood and score. Known posteriors may save work."""

    @abstractmethod
    def _posteriors(self, panel: Panel) -> Floats:
        """Return what each person's rankings say of their tastes, as an array with a row each."""

    @abstractmethod
    def _tastes(self, theta: Floats, people: People, known: Ints) -> tuple[Floats, Floats]:
        """Return (people, components, tastes) tastes, and the components' shares."""

    @property
    @abstractmethod
    def _n_components(self) -> int:
        """The number of those."""

    @abstractmethod
    def _warn_about_fit(self, panel: Panel, values: Floats) -> None:
        """Warn of what is doubtful in the estimate, given each person's log-likelihood."""

    @cached_property
    def _design(self) -> TasteDesign:
        return TasteDesign(self._linear, self._reference, self._free, self._columns, self._owners)

    def _validate_params(self) -> None:
        super()._validate_params()
        if self.ties not in self._rules:
            name, rules = type(self).__name__, ", ".join(map(repr, self._rules))
            raise ValueError(f"{name} cannot use ties={self.ties!r}; it takes {rules}")

    def _covariates(self, X: Any, n: int) -> Floats:
        """Return the features that the membership of classes depends on, for each of n rows."""
        return np.empty((n, 0))

    @property
    def _schema_to_read(self) -> Schema:
        """The schema of all that the model must be given."""
        return self._schema

    def _context_table(self, X: Any) -> Any:
        """Return a row for each of X's contexts or rankings, with that schema's columns."""
        return self._contexts_for_tastes(X)

    def _contexts_for_tastes(self, X: Any) -> Any:
        """Return such rows with only the columns that the utility reads."""
        if isinstance(X, pd.DataFrame) and not self._schema.inputs.n_contexts:
            X = X.iloc[:, :0]
        return self._given_sides(X, np.empty(0, np.int64))[0]

    def _fit(self, batch: Batch, schema: Schema) -> None:
        raise ValueError(f"{type(self).__name__} cannot be a member of another model")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rankings. Those with one context id are one person's.

        Parameters
        ----------
        X, y, sample_weight
            As in `BilinPL.fit`. A person weighs as much as their rankings do on average, and a
            ranking's likelihood is raised to its ratio to that.

        Returns
        -------
        self
            The fitted model.
        """
        data, schema = self._training_data(X, y, sample_weight)
        batch = schema.align(data)
        # A fit that fails leaves the model as it was.
        model = copy(self)
        model.__dict__.pop("_design", None)
        given = model._meet_people(X, y, sample_weight, data)
        with serial_blas():
            model._fit_people(data, given, batch, schema)
        self.__dict__ = model.__dict__
        self._report(data, batch)
        return self

    def _meet_people(self, X: Any, y: Any, sample_weight: Any, data: Rankings) -> Rankings:
        """Learn which features `_covariates` takes, and return the training data with those."""
        return data

    def _with_covariates(self, X: Any, y: Any, data: Rankings) -> Rankings:
        """Return the rankings of X and y with those features, which a formula may have dropped."""
        return data

    def _fit_people(self, data: Rankings, given: Rankings, batch: Batch, schema: Schema) -> None:
        start = self._fit_linear(batch, schema)
        self._remember(schema, batch.dtype, False)
        panel = self._panel(given, batch)
        problem, peak = self._maximise(panel, start)
        self._theta, self.n_iter_ = peak.theta, peak.n_iter
        self._curvature = problem.curvature(peak.theta, peak.terms)
        weights, chance = self._effective_weights(batch.arrays), self._chance(panel)
        is_whole = np.array_equal(panel.weights, panel.weights.round())
        self._totals = Totals(len(panel.arrays), float(weights.sum()), chance, is_whole)
        self._population = panel.people.multipliers, panel.people.covariates, panel.weights
        self._training = given
        self._know(panel, _has_people(data) or len(panel) < len(panel.arrays))
        values = self._terms(panel, self._posterior)[0]
        self.log_likelihood_, self.n_people_ = float(panel.weights @ values), len(panel)
        if not peak.converged:
            warn(
                f"{schema.model} did not converge in {peak.n_iter} iterations; raise max_iter, "
                "simplify the model, or pass a small alpha",
                ConvergenceWarning,
            )
        self._warn_about_fit(panel, values)

    def _fit_linear(self, batch: Batch, schema: Schema) -> Floats:
        """Fit the model in which all are alike, and return its free coefficients."""
        if batch.ids is not None and batch.ids.starts is not None:
            raise ValueError(
                f"{schema.model} takes a ranking's context for the person who gave it, but here "
                "the context varies within a ranking"
            )
        if (size := count_weights(schema)) > _MOST_WEIGHTS:
            raise ValueError(
                f"{schema.model} takes up to {_MOST_WEIGHTS} coefficients, and these features give "
                f"{size:,}; choose terms with a formula, or use FactorPL"
            )
        shared = ("alpha", "ties", "formula", "item_effects", "n_jobs")
        linear = BilinPL(verbose=False, **{name: getattr(self, name) for name in shared})
        with silenced(UnusedDataWarning, match=r"\d"):  # draws are reported once, with our remedy
            linear._fit_aligned(batch, schema)
        linear._training = batch
        coef = linear.summary(reference=self.reference, weight_type="frequency")["coef"].dropna()
        linear._training = None
        if not len(coef):
            raise ValueError(f"{schema.model} has nothing to fit: no feature varies in a ranking")
        informative = with_source(batch, np.flatnonzero(self._effective_weights(batch.arrays)))
        self._one_context = given_contexts(informative)[:1].copy()
        design = TasteDesign.of(linear, self.reference, coef.index, informative)
        self._linear, self._reference = linear, self.reference
        self._free, self._columns, self._owners = design.free, design.columns, design.owners
        return coef.to_numpy()

    def _chance(self, panel: Panel) -> float:
        """Return the log-likelihood of equal utilities."""
        utilities = np.zeros(panel.arrays.n_entries)
        return float(panel.weights @ panel.log_likelihoods(self._likelihood, utilities))

    def _penalty(self) -> Floats:
        """Return the linear model's penalty, as a matrix over the free coefficients."""
        matrix = self._design.to_weights[:, self._free]
        return self.alpha * matrix.T @ matrix

    def _panel(self, given: Any, batch: Batch) -> Panel:
        """Return a batch by people; `given` is the X or the rankings that it came from."""
        weights, covariates = (
            self._effective_weights(batch.arrays),
            self._covariates(given, len(batch.arrays)),
        )
        return Panel.of(batch, weights, self._design, covariates)

    def _read_panel(self, X: Any, y: Any, sample_weight: Any) -> Panel:
        self._validate_params()  # the tie rule may have been set since the fit
        given, _, batch = self._aligned(X, y, sample_weight)
        self._require_preferences(batch.arrays)
        return self._panel(given, batch)

    def _aligned(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Rankings, Batch]:
        """Return what says who the people are, the rankings, and their batch."""
        check_is_fitted(self)
        data = read_data(X, y, sample_weight, type(self).__name__, self._schema)
        self._check_width(data._contexts)
        data._context_rows()
        return self._with_covariates(X, y, data), data, self._schema.align(data)

    def _know(self, panel: Panel, by_id: bool) -> None:
        """Keep each person's posterior. Without `by_id`, no prediction will use them."""
        self._context_ids, self._by_id = panel.names, by_id
        self._posterior, moments = self._posteriors(panel), []
        for rows in slices(len(panel), 1 + CELLS // (self._n_components * len(self._columns))):
            tastes, shares = self._tastes(
                self._theta, panel.people[rows], np.arange(len(panel))[rows]
            )
            means = shares[:, None] @ tastes
            moments.append(np.hstack([means, np.sqrt(shares[:, None] @ (tastes - means) ** 2)]))
        self._moments = np.vstack(moments)

    @property
    def context_names_(self) -> Any:
        """The people."""
        check_is_fitted(self)
        return np.asarray(self._context_ids)

    @property
    def tastes_(self) -> pd.DataFrame:
        """Each person's posterior mean tastes."""
        return self._moment(0)

    @property
    def tastes_std_(self) -> pd.DataFrame:
        """Their posterior standard deviations."""
        return self._moment(1)

    def _moment(self, which: int) -> pd.DataFrame:
        check_is_fitted(self)
        table = pd.DataFrame(self._moments[:, which], self._context_ids, self._design.names)
        return table.loc[:, self._shown]

    @property
    def _shown(self) -> Any:
        """Which tastes are not held at 0 for all."""
        return np.isin(np.arange(len(self._columns)), self._owners)

    def fold_in(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Return a model that knows new people from their rankings. This one is not changed.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        estimator
            It has the same estimates, and knows these people in place of the training ones.

        Examples
        --------
        >>> import numpy as np
        >>> from dyad import LatentClassPL, Rankings
        >>> tastes = np.where(np.arange(200)[:, None] < 140, -1, 1) * np.arange(4)
        >>> scores = tastes + np.random.default_rng(0).gumbel(size=(200, 4))
        >>> model = LatentClassPL(n_init=2, random_state=0).fit(Rankings.from_scores(scores))
        >>> newcomer = Rankings.from_orderings({"ann": [3, 2, 1, 0]})
        >>> model.fold_in(newcomer).class_probabilities_.idxmax(axis=1).to_dict()
        {'ann': 'class2'}
        """
        panel, folded = self._read_panel(X, y, sample_weight), copy(self)
        folded._know(panel, ContextIds.from_index(panel.names) is not None)
        return folded

    def log_likelihood(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted sum over people of the log-probability of all their rankings.

        It takes everybody as new. For a known person's next ranking, use `distribution`.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
            At most 0; higher is better.
        """
        panel = self._read_panel(X, y, sample_weight)
        return float(panel.weights @ self._terms(panel)[0])

    def _known(self, X: Any, n: int) -> Ints:
        """Return the row of each of X's people among the known ones, or −1."""
        ids, known = None if X is None else contexts_of(X), self._context_ids
        if ids is None or not self._by_id:
            return np.full(n, -1)
        # Rankings without contexts' ids have names of their own, which may be those of tasks.
        is_lax = not isinstance(X, Rankings) or _has_people(X) or ids.dtype.kind not in "iuf"
        if ids.name == known.name or (is_lax and None in (ids.name, known.name)):
            return match_ids(known, ids)
        if isinstance(X, Rankings) and _has_people(X) and (match_ids(known, ids) >= 0).any():
            warn(
                f"the model knows people by {known.name!r}, and these are named by {ids.name!r}, "
                "so all count as new; if they are the same people, give the column that name",
                UserWarning,
            )
        return np.full(n, -1)

    def _is_sound(self) -> bool:
        linear, n, (multipliers, covariates, weights) = (
            self._linear,
            len(self._context_ids),
            self._population,
        )
        return (
            super()._is_sound()
            and isinstance(linear, BilinPL)
            and (linear._schema.widths, linear.n_items_) == (self._schema.widths, self.n_items_)
            and self._design.is_sound()
            and self._curvature.is_sound(len(self._theta))
            and multipliers.shape == (len(weights), len(self._free))
            and len(covariates) == len(weights)
            and self._one_context.shape == (1, self._schema.inputs.n_contexts)
            and self._moments.shape == (n, 2, len(self._columns))
            and len(self._posterior) == n
        )

    def _finish_loading(self) -> None:
        multipliers, covariates, _ = self._population
        with np.errstate(all="ignore"):
            self._tastes(self._theta, People(multipliers, covariates)[:1], np.zeros(1, np.int64))


def _has_people(data: Rankings) -> bool:
    """Return whether the rankings share contexts by their ids."""
    return data._arrays.context is not None
