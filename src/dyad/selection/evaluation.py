"""The selectors' figures on each fold, and their means with paired bootstrap intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import show_some
from dyad._utils.typing import Floats

SINGLE_BEST, ORACLE = "single best", "oracle"
_RESAMPLES = 10_000
_ACROSS: dict[str, Any] = {"mean": np.mean, "median": np.median}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` returns.

    Parameters
    ----------
    folds : data frame
        A row for each scenario, repetition, fold and selector, with the number of test
        `instances` and the columns of `summary`.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import BilinPL, Rankings
    >>> from dyad.selection import Scenario, evaluate
    >>> size = np.linspace(-1, 1, 40)[:, None]
    >>> runs = Rankings.from_scores(5 + size * [4, -4], lower_is_better=True, contexts=size)
    >>> scenario = Scenario(runs, name="sizes", cutoff=10, folds=np.arange(40) % 2)
    >>> evaluation = evaluate(BilinPL(alpha=0.1), scenario)
    >>> evaluation.summary().loc["sizes", "normalised"].round(1).to_dict()
    {'BilinPL': 0.0, 'single best': 1.0, 'oracle': 0.0}
    >>> evaluation.differences("BilinPL").loc["sizes", "difference"].round(1).to_dict()
    {'single best': -1.0, 'oracle': 0.0}
    """

    folds: pd.DataFrame

    def summary(self, *, level: float = 0.95, random_state: Any = 0) -> pd.DataFrame:
        """Return each selector's means over the folds, by scenario and selector.

        Several scenarios are followed by their "mean" and their "median".

        Parameters
        ----------
        level : float
            The coverage of the intervals. They come from resampling each scenario's folds, the
            same ones for every selector; the scenarios are held fixed.
        random_state : int, optional
            The seed of the resampling.

        Returns
        -------
        data frame
            `normalised` is 0 for the oracle and 1 for the single best, and lies between `low` and
            `high`. `score` is PAR10 or the solution quality, `solved` the share solved in time,
            and `seconds` the time of one fit.
        """
        table = _intervals(self._resampled(random_state), level, "normalised")
        groups = self.folds.groupby(["scenario", "selector"], sort=False)
        means = groups[["score", "solved", "seconds"]].mean()
        # Scores have other units in each scenario.
        across = means[["solved", "seconds"]].groupby("selector", sort=False)
        overall = pd.concat({name: across.agg(name) for name in _ACROSS}, names=["scenario"])
        return table.join(pd.concat([means, overall]))

    def differences(
        self, selector: str, *, level: float = 0.95, random_state: Any = 0
    ) -> pd.DataFrame:
        """Return a selector's normalised score less that of each other one; below 0 it is better.

        Parameters
        ----------
        selector : str
            Its name in `summary`.
        level, random_state
            As in `summary`.

        Returns
        -------
        data frame
            `difference`, `low` and `high`, by scenario and other selector. In the rows "median"
            it is the difference of the medians.
        """
        if selector not in (names := self.folds["selector"].unique().tolist()):
            raise ValueError(f"there is no selector {selector!r}, but {show_some(names, 10)}")
        gaps = {
            scenario: draws.drop(columns=selector).rsub(draws[selector], axis=0)
            for scenario, draws in self._resampled(random_state).items()
        }
        return _intervals(gaps, level, "difference")

    def _resampled(self, random_state: Any) -> dict[str, pd.DataFrame]:
        """Return each scenario's normalised scores: as they are, and then in each resample."""
        rng, names = np.random.default_rng(random_state), self.folds["selector"].unique()
        draws: dict[str, Floats] = {}
        for scenario, rows in self.folds.groupby("scenario", sort=False):
            wide = rows.pivot(index=["repetition", "fold"], columns="selector", values="normalised")
            ratios = wide[names].dropna().to_numpy()
            draws[scenario] = np.full((_RESAMPLES + 1, len(names)), np.nan)
            if len(ratios):
                draws[scenario][0] = ratios.mean(axis=0)
            # Repetitions test the same instances again, so a resample is as large as one of them.
            if (size := round(len(ratios) / rows["repetition"].nunique())) > 1:
                picks = rng.integers(len(ratios), size=(_RESAMPLES, size))
                draws[scenario][1:] = ratios[picks].mean(axis=1)
        if len(draws) > 1:
            each = [one for one in draws.values() if not np.isnan(one[0, 0])] or [*draws.values()]
            if taken := draws.keys() & _ACROSS:
                raise ValueError(f"among several scenarios, none may be called {min(taken)!r}")
            draws |= {name: average(each, axis=0) for name, average in _ACROSS.items()}
        return {scenario: pd.DataFrame(one, columns=names) for scenario, one in draws.items()}


def _intervals(resampled: dict[str, pd.DataFrame], level: float, column: str) -> pd.DataFrame:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level!r}")
    tables = {}
    for scenario, draws in resampled.items():
        low, high = np.quantile(draws[1:], [(1 - level) / 2, (1 + level) / 2], axis=0)
        tables[scenario] = pd.DataFrame({column: draws.iloc[0], "low": low, "high": high})
    return pd.concat(tables, names=["scenario", "selector"])
