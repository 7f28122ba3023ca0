"""Plackett-Luce with random coefficients: the mixed logit, for choices and for rankings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from dyad._utils.messages import IdentifiabilityWarning, show, show_some, warn
from dyad._utils.parameters import COUNT, StrOptions
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.models.mixture.draws import N_POINTS, Draws
from dyad.models.mixture.maximum import Peak, Problem, unit_steps
from dyad.models.mixture.panel import Panel, People
from dyad.models.mixture.simulation import RandomTastes, Simulation, proposal_for
from dyad.models.mixture.willingness import MixtureRanker
from dyadcore.panels import Proposal

# A log-normal taste's sign; NaN is that of the linear model's estimate.
_SIGNS = {"normal": 0.0, "lognormal": np.nan, "+lognormal": 1.0, "-lognormal": -1.0}
_FIRST_DRAWS, _ROUGH_TOL = 128, 0.1
_MOST_ROUNDS, _LEAST_GAIN = 6, 0.05  # for each person
_MOST_BIAS = 0.05  # of a person's simulated log-likelihood


class MixedPL(MixtureRanker, wire_name="MixedPL"):
    """The linear model with tastes that vary at random between people: the mixed logit.

    The utility is that of `BilinPL`. Each random coefficient is drawn once for a person, and
    holds for all rankings with that person's context id. A context feature's term, such as
    "age:price", shifts the mean of the taste. The fit maximises the simulated likelihood.

    Parameters
    ----------
    random : dict or str
        For each random feature "normal" or "lognormal", as in ``{"price": "lognormal"}``; one such
        word is for all features. "item" stands for all items' constants, and a category for all
        its levels. A log-normal taste has the sign that the linear model finds, unless it is
        "+lognormal" or "-lognormal"; its coefficients are those of the logarithm of its size.
    correlated : bool
        Whether the random tastes have a full covariance.
    n_draws : int
        The quasi-random draws for each person.
    formula, item_effects
        As in `BilinPL`.
    reference : item, optional
        The item whose constant has the mean 0; by default, the first.
    alpha : float
        `BilinPL`'s penalty, on the fixed tastes and on the means of the normal ones.
    ties : {"efron", "breslow", "best_worst"}
        The likelihood of tied items, as in `BilinPL`.
    tol : float
        The fit ends about so many standard errors from a maximum.
    max_iter : int
        The most iterations of BFGS.
    random_state : int, RandomState or None
        For the draws.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    coef_ : Series
        The fixed tastes, and the means of the random ones.
    std_ : Series
        The standard deviations of the random tastes.
    correlation_ : DataFrame
        Their correlations.
    tastes_, tastes_std_ : DataFrame
        Each person's posterior mean tastes, and their deviations.
    context_names_ : (people,) array
        The people.
    log_likelihood_ : float
        The simulated log-likelihood of the training data.
    n_people_, n_iter_ : int
        The people in training, and the iterations that were run.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Revelt and Train (1998). Mixed logit with repeated choices: households' choices of appliance
    efficiency level. Review of Economics and Statistics 80.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> import dyad
    >>> rng = np.random.default_rng(0)
    >>> offers = pd.DataFrame({"task": np.arange(6000) // 3, "price": rng.normal(size=6000)})
    >>> offers["person"] = offers["task"] // 10
    >>> tastes = rng.normal(-2, 1, size=200)[offers["person"]]
    >>> offers["appeal"] = tastes * offers["price"] + rng.gumbel(size=6000)
    >>> rankings = dyad.read(
    ...     offers, ranking="task", context="person", score="appeal", dyad_features=["price"]
    ... )
    >>> model = dyad.MixedPL(random={"price": "normal"}, random_state=0).fit(rankings)
    >>> model.summary()["coef"].round().to_dict()
    {'price': -2.0, 'sd.price': 1.0}
    """

    _rules = ("efron", "breslow", "best_worst")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MixtureRanker._parameter_constraints,
        "random": [dict, StrOptions(set(_SIGNS))],
        "correlated": ["boolean"],
        "n_draws": [COUNT],
    }

    def __init__(
        self,
        *,
        random: dict[str, str] | str = "normal",
        correlated: bool = False,
        n_draws: int = 1000,
        formula: str | None = None,
        item_effects: bool = False,
        reference: Any = None,
        alpha: float = 0.0,
        ties: str = "efron",
        tol: float = 0.01,
        max_iter: int = 500,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.random = random
        self.correlated = correlated
        self.n_draws = n_draws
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

    def _random_tastes(self, means: Floats) -> RandomTastes:
        """Read `random`, given the linear model's mean tastes."""
        design, kinds = self._design, {}
        is_free = np.isin(np.arange(len(design.names)), design.owners)
        given = self.random if isinstance(self.random, Mapping) else {}
        if isinstance(self.random, str):
            kinds = dict.fromkeys(np.flatnonzero(is_free).tolist(), self.random)
        # A name of its own overrides its category's.
        for key in sorted(given, key=lambda key: key in design.names):
            if not isinstance(given[key], str) or given[key] not in _SIGNS:
                raise ValueError(
                    f"random[{key!r}] must be {show_some(list(_SIGNS))}, not {given[key]!r}"
                )
            found = design.find(key)
            # Only differences count, so a reference's deviation needs two others, all independent.
            if len(found) > 1 and (self.correlated or len(found) < 3 or given[key] != "normal"):
                found = found[is_free[found]]
            kinds |= dict.fromkeys(found.tolist(), given[key])
        tastes = np.array(sorted(kinds), np.int64)
        signs = np.array([_SIGNS[kinds[taste]] for taste in tastes])
        if (held := tastes[(signs != 0) & ~is_free[tastes]]).size:
            raise ValueError(f"{show(design.names[held[0]])} is held at 0, so cannot be log-normal")
        signs = np.where(np.isnan(signs), np.where(means[tastes] < 0, -1.0, 1.0), signs)
        return RandomTastes(tastes, signs, bool(self.correlated))

    def _maximise(self, panel: Panel, start: Floats) -> tuple[Problem, Peak]:
        design, multipliers = self._design, panel.people.multipliers
        means = np.average(design.tastes(multipliers, start), 0, panel.weights)
        self._random = random = self._random_tastes(means)
        q, rng = len(random.tastes), check_random_state(self.random_state)
        self._draws = Draws.of(
            self.n_draws if q else 1, q, np.random.default_rng(rng.randint(2**31))
        )
        units, logs = 1 / panel.spreads, random.tastes[random.signs != 0]
        is_log = np.isin(design.owners, logs)
        sizes = np.log(np.maximum(np.abs(means), 0.1 * units))[design.owners]
        start = np.where(is_log, sizes * (design.columns[design.owners] == design.free), start)
        units[logs] = 1
        of_coef = units[design.owners] * unit_steps(multipliers, design.owners)
        penalty = self._penalty() * np.outer(~is_log, ~is_log)
        simulation, draws = self._simulation(panel), self._draws.sets()

        def problem(random: RandomTastes, n_draws: int, proposal: Proposal | None) -> Problem:
            rows = random.cells[0]
            return Problem(
                partial(simulation.terms, random, draws, n_draws, proposal),
                panel.weights,
                block_diag(of_coef, np.diag(units[random.tastes[rows]])),
                block_diag(penalty, np.zeros((len(rows),) * 2)),
            )

        with Progress(self._schema.model, self.verbose, unit="iterations") as progress:
            # A first search is cheap: it has few draws, and no correlations.
            rough = problem(
                replace(random, correlated=False), min(self._draws.n, _FIRST_DRAWS), None
            )
            theta = np.append(start, 0.5 * units[random.tastes])
            theta = rough.climb(theta, _ROUGH_TOL, self.max_iter, progress.step).theta
            # The likelihood is level at a deviation of 0, so no search starts there.
            deviations = np.maximum(np.abs(theta[len(start) :]), 0.1 * units[random.tastes])
            theta = np.append(theta[: len(start)], np.diag(deviations)[random.cells])
            n_iter = 0
            for _ in range(_MOST_ROUNDS):
                posteriors = simulation.posteriors(random, self._draws.few_points, theta)
                proposal = proposal_for(posteriors, self._draws.n)
                whole = problem(random, self._draws.n, proposal)
                peak = whole.climb(theta, self.tol, self.max_iter, progress.step)
                theta, n_iter = peak.theta, n_iter + peak.n_iter
                # Draws that moved to people must follow them, if θ has gone far.
                if proposal is None or peak.gain < _LEAST_GAIN * panel.weights.sum():
                    break
            return whole, peak._replace(n_iter=n_iter)

    def _simulation(self, panel: Panel) -> Simulation:
        return Simulation(panel, self._design, self._random, self.ties, self._n_threads)

    def _terms(
        self, panel: Panel, posteriors: Floats | None = None, turn: int = 0
    ) -> tuple[Floats, Floats]:
        """Return each person's log-likelihood and score; another `turn` gives them other draws."""
        draws, n = np.roll(self._draws.sets(), turn, axis=0), self._draws.n
        proposal = proposal_for(self._posteriors(panel) if posteriors is None else posteriors, n)
        return self._simulation(panel).terms(self._random, draws, n, proposal, self._theta)

    def _posteriors(self, panel: Panel) -> Floats:
        return self._simulation(panel).posteriors(self._random, self._draws.points, self._theta)

    @property
    def _n_components(self) -> int:
        return N_POINTS

    def _tastes(self, theta: Floats, people: People, known: Ints) -> tuple[Floats, Floats]:
        points = self._draws.points
        z, found = np.tile(points, (len(people), 1, 1)), self._posterior[known[known >= 0]]
        z[known >= 0] = found[:, :1] + points @ found[:, 1:].swapaxes(1, 2)
        return self._tastes_at(theta, people, z)

    def _some_tastes(
        self, theta: Floats, people: People, turns: Ints, n_draws: int
    ) -> tuple[Floats, Floats]:
        # Few people take several turns each.
        n_turns = max(1, n_draws // N_POINTS)
        z = self._draws.in_turn((turns[:, None] * n_turns + np.arange(n_turns)).ravel(), n_draws)
        return self._tastes_at(
            theta, people, z.reshape(len(turns), n_turns * z.shape[1], z.shape[2])
        )

    def _tastes_at(self, theta: Floats, people: People, z: Floats) -> tuple[Floats, Floats]:
        coef, loading = self._random.split(theta)
        tastes = self._random.applied(self._design.tastes(people.multipliers, coef), loading, z)
        return tastes, np.full(z.shape[:2], 1 / z.shape[1])

    @property
    def _shown(self) -> Any:
        return super()._shown | np.isin(np.arange(len(self._columns)), self._random.tastes)

    @property
    def _lognormal(self) -> dict[str, str]:
        pairs = zip(self._design.names[self._random.tastes], self._random.signs, strict=True)
        return {name: "negative" if sign < 0 else "positive" for name, sign in pairs if sign}

    def _has_mean_ratios(self, price: int) -> bool:
        return price not in self._random.tastes[self._random.signs == 0]

    @property
    def _pairs(self) -> tuple[Ints, Ints]:
        return np.triu_indices(len(self._random.tastes) * self._random.correlated, 1)

    @property
    def _parameter_names(self) -> pd.Index:
        names = self._design.names[self._random.tastes]
        pairs = [f"cor.{names[a]}:{names[b]}" for a, b in zip(*self._pairs, strict=True)]
        return pd.Index([*self._design.coefficient_names, *(f"sd.{n}" for n in names), *pairs])

    def _spread(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the random tastes' deviations and correlations."""
        loading = self._random.split(theta)[1]
        deviations = np.linalg.norm(loading, axis=1)
        rows = loading / deviations.clip(min=1e-300)[:, None]
        return deviations, rows @ rows.T

    def _parameters(self, theta: Floats) -> Floats:
        deviations, correlations = self._spread(theta)
        return np.concatenate([theta[: len(self._free)], deviations, correlations[self._pairs]])

    @property
    def coef_(self) -> pd.Series:
        """The fixed tastes, and the means of the random ones."""
        check_is_fitted(self)
        return pd.Series(self._theta[: len(self._free)], self._design.coefficient_names)

    @property
    def std_(self) -> pd.Series:
        """The standard deviations of the random tastes."""
        check_is_fitted(self)
        return pd.Series(self._spread(self._theta)[0], self._design.names[self._random.tastes])

    @property
    def correlation_(self) -> pd.DataFrame:
        """Their correlations."""
        names = self.std_.index
        return pd.DataFrame(self._spread(self._theta)[1], names, names)

    def _warn_about_fit(self, panel: Panel, values: Floats) -> None:
        super()._warn_about_fit(panel, values)
        if not len(self._random.tastes):
            return
        rows = slice(len(self._free), len(self._free) + len(self._random.tastes))
        if (is_zero := self._plain_summary()["z"].to_numpy()[rows] < 2).any():
            warn(
                f"the deviation of {show_some(self.std_.index[is_zero])} cannot be told from zero; "
                "such a taste may as well be fixed, and its test is not exact at that boundary",
                IdentifiabilityWarning,
            )
        # A simulated log-likelihood falls short by half its variance, which other draws reveal.
        n, other = self._draws.n, self._terms(panel, self._posterior, 1)[0]
        bias = np.mean((values - other) ** 2) / 4
        if bias > _MOST_BIAS or n**2 < len(panel):
            warn(
                f"n_draws={n:,} is too few draws for these data: the log-likelihood may be some "
                f"{bias * panel.weights.sum():.2g} too low, and the estimates biased; raise it "
                "until they settle",
                UserWarning,
            )

    def _is_sound(self) -> bool:
        random, q = self._random, len(self._random.tastes)
        return (
            super()._is_sound()
            and np.array_equal(
                random.tastes, np.intersect1d(random.tastes, range(len(self._columns)))
            )
            and random.signs.shape == (q,)
            and random.signs.dtype == np.float64
            and self._draws.is_sound(q)
            and self._theta.shape == (len(self._free) + len(random.cells[0]),)
            and self._posterior.shape[1:] == (1 + q, q)
        )
