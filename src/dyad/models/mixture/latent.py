"""Plackett-Luce with latent classes of people."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from dyad._utils.frames import as_pandas
from dyad._utils.messages import IdentifiabilityWarning, UnusedDataWarning, show_some, warn
from dyad._utils.parameters import AUTO, COUNT, StrOptions
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.likelihood.base import Likelihood
from dyad.models.mixture.design import TasteDesign
from dyad.models.mixture.maximum import Peak, Problem, unit_steps
from dyad.models.mixture.membership import Membership
from dyad.models.mixture.panel import Panel, People, sums_by_person
from dyad.models.mixture.reports import bic
from dyad.models.mixture.willingness import MixtureRanker
from dyad.rankings import Rankings
from dyad.rankings.arguments import read_data
from dyad.rankings.encoding import Encodings
from dyad.rankings.formula_fitting import encodings_for
from dyad.rankings.formula_syntax import parse
from dyad.rankings.schema import Schema
from dyadcore.parallel import ordered_map

_MOST_CLASSES, _ROUGH_TOL = 12, 0.03
_FEWEST_PEOPLE, _LEAST_SHARE = 2, 0.002  # of a class that is not empty


def _split(theta: Floats, n_coef: int, n_covariates: int) -> tuple[Floats, Floats]:
    """Return each class's coefficients, and those of its log-odds against the first class."""
    n_classes = (len(theta) + 1 + n_covariates) // (n_coef + 1 + n_covariates)
    coef, odds = np.split(theta, [n_classes * n_coef])
    odds = np.append(np.zeros(1 + n_covariates), odds)
    return coef.reshape(n_classes, -1), odds.reshape(n_classes, -1)


def _log_priors(odds: Floats, covariates: Floats) -> Floats:
    return log_softmax(odds[:, 0] + covariates @ odds[:, 1:].T, axis=1)


@dataclass(frozen=True, eq=False)
class _Classes:
    """The likelihood of a panel, for any number of classes."""

    panel: Panel
    design: TasteDesign
    likelihood: Likelihood

    def _of_class(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return each person's log-likelihood and score, if all were in one class."""
        panel, arrays, multipliers = self.panel, self.panel.arrays, self.panel.people.multipliers
        firsts = arrays.offsets[panel.starts]
        tastes = np.repeat(self.design.tastes(multipliers, coef), np.diff(firsts), axis=0)
        utilities, slopes = np.einsum("ea,ea->e", panel.gaps, tastes), np.empty(len(tastes))
        self.likelihood.chunk_loss(arrays, utilities, slopes)
        scores = self.design.to_coef(multipliers, sums_by_person(slopes, panel.gaps, firsts))
        return panel.log_likelihoods(self.likelihood, utilities), -scores

    def parts(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each person's log-likelihood, score, and posterior chances of the classes."""
        covariates = self.panel.people.covariates
        coef, odds = _split(theta, len(self.design.free), covariates.shape[1])
        values, scores = zip(*map(self._of_class, coef), strict=True)
        priors = _log_priors(odds, covariates)
        joint = priors + np.transpose(values)
        posteriors, features = softmax(joint, axis=1), np.insert(covariates, 0, 1, axis=1)
        blocks = [
            chances[:, None] * score for chances, score in zip(posteriors.T, scores, strict=True)
        ]
        blocks += [gaps[:, None] * features for gaps in (posteriors - np.exp(priors)).T[1:]]
        return np.logaddexp.reduce(joint, axis=1), np.hstack(blocks), posteriors

    def terms(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the first two."""
        return self.parts(theta)[:2]


class LatentClassPL(MixtureRanker, wire_name="LatentClassPL"):
    """A few classes of people, each with a linear model of its own.

    A class's utility is that of `BilinPL`, and so of any of the linear models. A person is in one
    class for all rankings with their context id. The chances of the classes are a multinomial
    logit of the person's features.

    Parameters
    ----------
    n_classes : int or "bic"
        "bic" adds classes for as long as the BIC falls, up to 12.
    membership : "auto", list of str or None
        The context features that the chances of the classes depend on. "auto" is all of them or,
        with a formula, none. Without a formula they enter the classes' utilities only for None.
    n_init : int
        The random starts, of which the best is kept.
    formula, item_effects
        As in `BilinPL`.
    reference : item, optional
        The item whose constant is 0; by default, the first.
    alpha : float
        `BilinPL`'s penalty, on each class's coefficients and on the membership's slopes.
    ties : {"efron", "breslow", "half", "exact", "best_worst"}
        The likelihood of tied items, as in `BilinPL`.
    tol : float
        The fit ends about so many standard errors from a maximum.
    max_iter : int
        The most iterations of BFGS, for each start.
    random_state : int, RandomState or None
        For the starts.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    coef_ : DataFrame
        A row for each class, the largest first.
    class_shares_ : Series
        The classes' shares of the training people.
    class_probabilities_ : DataFrame
        Each person's posterior chances of the classes.
    tastes_, tastes_std_ : DataFrame
        Each person's posterior mean tastes, and their deviations.
    context_names_ : (people,) array
        The people.
    n_classes_ : int
        The number that was given or chosen.
    bics_ : (n_classes tried,) array
        With "bic", the criterion of 1, 2 and more classes; otherwise that of the one fit.
    log_likelihood_ : float
        That of the training data.
    n_people_, n_iter_ : int
        The people in training, and the iterations that were run.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Kamakura and Russell (1989). A probabilistic choice model for market segmentation and
    elasticity structure. Journal of Marketing Research 26.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import LatentClassPL, Rankings
    >>> rng = np.random.default_rng(0)
    >>> tastes = np.where(np.arange(600)[:, None] < 420, 1, -1) * np.arange(5)
    >>> rankings = Rankings.from_scores(tastes + rng.gumbel(size=(600, 5)))
    >>> model = LatentClassPL(n_classes="bic", n_init=2, random_state=0).fit(rankings)
    >>> model.class_shares_.round(1).to_dict()
    {'class1': 0.7, 'class2': 0.3}
    """

    _rules = ("efron", "breslow", "half", "exact", "best_worst")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MixtureRanker._parameter_constraints,
        "n_classes": [COUNT, StrOptions({"bic"})],
        "membership": [AUTO, list, tuple, None],
        "n_init": [COUNT],
    }
    _membership: Membership | None

    def __init__(
        self,
        *,
        n_classes: int | str = 2,
        membership: Any = "auto",
        n_init: int = 10,
        formula: str | None = None,
        item_effects: bool = False,
        reference: Any = None,
        alpha: float = 0.0,
        ties: str = "efron",
        tol: float = 1e-3,
        max_iter: int = 500,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_classes = n_classes
        self.membership = membership
        self.n_init = n_init
        self.formula = formula
        self.item_effects = item_effects
        self.reference = reference
        self.alpha = alpha
        self.ties = ties
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _inputs(self) -> frozenset[str]:
        interacts = self.membership is None or self.formula is not None
        return super()._inputs if interacts else super()._inputs - {"contexts"}

    def _unused_sides(self) -> dict[str, str]:
        causes = super()._unused_sides()
        return {side: causes[side] for side in causes if side != "contexts"}

    def _meet_people(self, X: Any, y: Any, sample_weight: Any, data: Rankings) -> Rankings:
        is_auto, X = isinstance(self.membership, str), as_pandas(X)
        if self.formula and self.membership and not is_auto and isinstance(X, pd.DataFrame):
            if unknown := [name for name in self.membership if name not in X]:
                raise ValueError(f"membership names {show_some(unknown)}, which X lacks")
            X = X.loc[:, X.columns.isin([*self.membership, *parse(self.formula).names])]
            encodings = encodings_for(X, self.formula, self.membership)
            data = read_data(X, y, sample_weight, "LatentClassPL", encodings=encodings)
        contexts = data._contexts
        has_features = contexts is not None and contexts.values.shape[1] > 0
        self._membership = None
        if (has_features and self.formula is None) if is_auto else self.membership:
            self._membership = Membership.of(data, None if is_auto else self.membership)
        if has_features and not is_auto and "contexts" not in self._inputs:
            unused = Membership.names_in(data).difference(self.membership, sort=False)
            if len(unused):
                warn(
                    f"LatentClassPL does not use the context features {show_some(unused)}; name "
                    "them in membership, or in a formula",
                    UnusedDataWarning,
                )
        return data

    def _with_covariates(self, X: Any, y: Any, data: Rankings) -> Rankings:
        if self._membership is None or self._schema.formula is None:
            return data
        if X is None or isinstance(X, Rankings):
            return y if X is None else X
        return read_data(
            X, y, None, "LatentClassPL", encodings=Encodings(self._membership.encoding)
        )

    @property
    def _schema_to_read(self) -> Schema:
        """The schema, with the context features that only the membership needs."""
        schema, membership = self._schema, self._membership
        if membership is None:
            return schema
        inputs = replace(
            schema.inputs,
            n_contexts=membership.width,
            context_columns=membership.columns,
            encodings=Encodings(
                membership.encoding, schema.inputs.encodings.items, schema.inputs.encodings.dyads
            ),
        )
        return inputs if schema.source is None else replace(schema, source=inputs)

    def _context_table(self, X: Any) -> Any:
        return super()._context_table(X) if self._membership is None else self._membership.table(X)

    def _covariates(self, X: Any, n: int) -> Floats:
        return np.empty((n, 0)) if self._membership is None else self._membership.read(X)

    def _maximise(self, panel: Panel, start: Floats) -> tuple[Problem, Peak]:
        rng, fits, bics = check_random_state(self.random_state), [], []
        counts: Any = range(1, _MOST_CLASSES + 1) if self.n_classes == "bic" else [self.n_classes]
        if counts[0] > len(panel):
            raise ValueError(f"n_classes={counts[0]} is more than the {len(panel)} people")
        with Progress(self._schema.model, self.verbose, unit="starts") as progress:
            for count in counts[: len(panel)]:
                problem, peak = self._search(panel, start, count, rng, progress)
                value = float(panel.weights @ peak.terms[0])
                fits.append((problem, peak))
                bics.append(bic(value, len(peak.theta), panel.weights.sum()))
                if bics[-1] > min(bics):
                    break
        self.bics_, self.n_classes_ = np.array(bics), int(counts[np.argmin(bics)])
        return fits[np.argmin(bics)]

    def _search(
        self,
        panel: Panel,
        start: Floats,
        count: int,
        rng: np.random.RandomState,
        progress: Progress,
    ) -> tuple[Problem, Peak]:
        """Return the best maximum for so many classes."""
        design, people = self._design, panel.people
        classes = _Classes(panel, design, self._likelihood)
        units = unit_steps(people.multipliers, design.owners) / panel.spreads[design.owners]
        features = np.insert(people.covariates, 0, 1, axis=1)
        of_odds = unit_steps(features, np.zeros(features.shape[1], np.int64))
        spreads = people.covariates.std(axis=0)
        slopes = np.diag(np.append(0, self.alpha * spreads**2))
        problem = Problem(
            classes.terms,
            panel.weights,
            block_diag(*[units] * count, *[of_odds] * (count - 1)),
            block_diag(*[self._penalty()] * count, *[slopes] * (count - 1)),
        )
        # Each class starts about as far from the common tastes as one person's data could show.
        one = Problem(classes.terms, panel.weights, units, self._penalty())
        reach = one.basis(one.terms(start)[1]) * np.sqrt(panel.weights.sum() / len(start))
        moves = rng.standard_normal((self.n_init if count > 1 else 1, count, len(start))) @ reach.T
        even = np.zeros((count - 1) * (1 + len(spreads)))
        starts = [np.append(start + move - move.mean(axis=0), even) for move in moves]
        peaks = []
        for peak in ordered_map(
            lambda theta: problem.climb(theta, _ROUGH_TOL, self.max_iter), starts, self._n_threads
        ):
            peaks.append(peak)
            progress.step()
        best = max(peaks, key=lambda peak: peak.value)
        coef, odds = _split(best.theta, len(start), len(spreads))
        order = np.argsort(-panel.weights @ classes.parts(best.theta)[2], kind="stable")
        theta = np.append(coef[order], odds[order[1:]] - odds[order[0]])
        peak = problem.climb(theta, self.tol, self.max_iter)
        return problem, peak._replace(n_iter=best.n_iter + peak.n_iter)

    def _terms(self, panel: Panel, posteriors: Floats | None = None) -> tuple[Floats, Floats]:
        return _Classes(panel, self._design, self._likelihood).terms(self._theta)

    def _posteriors(self, panel: Panel) -> Floats:
        return _Classes(panel, self._design, self._likelihood).parts(self._theta)[2]

    @property
    def _n_components(self) -> int:
        return self.n_classes_

    def _split(self, theta: Floats) -> tuple[Floats, Floats]:
        return _split(theta, len(self._free), self._population[1].shape[1])

    def _tastes(self, theta: Floats, people: People, known: Ints) -> tuple[Floats, Floats]:
        coef, odds = self._split(theta)
        shares = np.exp(_log_priors(odds, people.covariates))
        shares[known >= 0] = self._posterior[known[known >= 0]]
        return np.stack([self._design.tastes(people.multipliers, row) for row in coef], 1), shares

    def _has_mean_ratios(self, price: int) -> bool:
        return True

    @property
    def _class_names(self) -> pd.Index:
        return pd.Index([f"class{k + 1}" for k in range(self.n_classes_)])

    @property
    def _parameter_names(self) -> pd.Index:
        classes = self._class_names
        terms = ["constant", *(() if self._membership is None else self._membership.names)]
        names = [f"{c}.{name}" for c in classes for name in self._design.coefficient_names]
        names += [f"membership.{c}.{term}" for c in classes[1:] for term in terms]
        return pd.Index(names + [f"share.{c}" for c in classes if len(classes) > 1])

    def _class_shares(self, theta: Floats) -> Floats:
        _, covariates, weights = self._population
        return np.average(np.exp(_log_priors(self._split(theta)[1], covariates)), 0, weights)

    def _parameters(self, theta: Floats) -> Floats:
        return np.append(theta, self._class_shares(theta) if self.n_classes_ > 1 else [])

    @property
    def coef_(self) -> pd.DataFrame:
        """The coefficients of each class."""
        check_is_fitted(self)
        coef = self._split(self._theta)[0]
        return pd.DataFrame(coef, self._class_names, self._design.coefficient_names)

    @property
    def class_shares_(self) -> pd.Series:
        """The classes' shares of the training people."""
        check_is_fitted(self)
        return pd.Series(self._class_shares(self._theta), self._class_names)

    @property
    def class_probabilities_(self) -> pd.DataFrame:
        """Each person's posterior chances of the classes."""
        check_is_fitted(self)
        return pd.DataFrame(self._posterior, self._context_ids, self._class_names, copy=True)

    def _warn_about_fit(self, panel: Panel, values: Floats) -> None:
        shares = self.class_shares_
        is_empty = (shares < _LEAST_SHARE) | (self._posterior.sum(axis=0) < _FEWEST_PEOPLE)
        if is_empty.any() and len(shares) > 1:
            warn(
                f"{show_some(shares.index[is_empty])} is all but empty, so its tastes mean little; "
                "use fewer classes, or n_classes='bic'",
                IdentifiabilityWarning,
            )
        super()._warn_about_fit(panel, values)

    def _is_sound(self) -> bool:
        membership, count = self._membership, self.n_classes_
        width = 0 if membership is None else len(membership.kept)
        return (
            super()._is_sound()
            and (membership is None or membership.is_sound())
            and self._population[1].shape[1] == width
            and self._theta.shape == (count * len(self._free) + (count - 1) * (1 + width),)
            and self._posterior.shape[1:] == (count,)
        )
