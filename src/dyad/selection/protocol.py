"""Fitting selectors on a scenario's folds, and charging them for their picks."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from dyad._utils.messages import UnusedDataWarning, show_some, silenced, warn
from dyad._utils.progress import Progress
from dyad._utils.typing import Flags, Floats
from dyad.io.table.sources import is_path
from dyad.rankings import Rankings
from dyad.rankings.charging import charged
from dyad.rankings.costs import cost_matrix, par10_matrix
from dyad.selection.aslib import read_scenario
from dyad.selection.evaluation import ORACLE, SINGLE_BEST, Evaluation
from dyad.selection.peers import peer
from dyad.selection.scenario import Scenario, with_arrays


def evaluate(
    selectors: Any,
    scenarios: Any,
    *,
    cost_sensitive: bool = False,
    tolerance: float = 0.0,
    credit_presolved: bool = False,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Evaluation:
    """Cross-validate algorithm selectors on scenarios, beside the single best and the oracle.

    A selector runs the algorithm of highest `decision_function`, after paying for the features.
    If that reaches the cutoff, it costs ten cutoffs. Instances that no algorithm
    solves are trained on, but not tested on. The single best is chosen on the training folds;
    neither it nor the oracle pays for features.

    A model's `fit` gets ``feature_costs=`` if it takes them, and a parameter `cutoff` that is None
    becomes the scenario's. A fitted model whose `uses_features_` is False pays for none. Its
    `schedule_`, a list of (algorithm, seconds), runs before the features are computed.

    Parameters
    ----------
    selectors : a ranker or a name in `PEERS`, or a list or dict of them
        They are cloned. A dict's keys name the rows of the results.
    scenarios : a Scenario or a path, or a list of them
        A path is read by `read_scenario`.
    cost_sensitive : bool
        Whether the rankers, but not the peers, train on `Rankings.weighted_by_regret`.
    tolerance : float
        As in `Rankings.weighted_by_regret`; it needs `cost_sensitive`.
    credit_presolved : bool
        Whether an instance that a feature step solves costs only its features, as in ASlib.
        By default the pick must still solve it, as in the Run2Survive study.
    random_state : int, optional
        For the peers, and for the folds that are drawn.
    n_jobs : int, optional
        The peers' threads, by default all cores.

    Returns
    -------
    Evaluation
        The figures of each fold, with methods that sum them up.

    References
    ----------
    Tornede, Wever, Werner, Mohr and Hüllermeier (2020). Run2Survive: a decision-theoretic
    approach to algorithm selection based on survival analysis. ACML.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import BilinPL, Rankings
    >>> from dyad.selection import Scenario, evaluate
    >>> size = np.linspace(-1, 1, 40)[:, None]
    >>> runs = Rankings.from_scores(5 + size * [4, -4], lower_is_better=True, contexts=size)
    >>> scenario = Scenario(runs, name="sizes", cutoff=10, folds=np.arange(40) % 2)
    >>> evaluate(BilinPL(alpha=0.1), scenario).summary()["normalised"].round(1).tolist()
    [0.0, 1.0, 0.0]
    """
    if tolerance and not cost_sensitive:
        raise ValueError("tolerance= needs cost_sensitive=True")
    named = _named(selectors)
    weighted = {name for name in named if cost_sensitive and not isinstance(named[name], str)}
    models = {
        k: peer(v, random_state, n_jobs) if isinstance(v, str) else v for k, v in named.items()
    }
    cases = _scenarios(scenarios, random_state)
    splits = [(case, *split) for case in cases for split in _splits(case)]
    rows = []
    with Progress("folds", "auto", unit="folds", total=len(splits)) as bar:
        for case, repetition, fold, train, test in splits:
            costs, data = _costs(case), case.rankings[train]
            paid = {}
            for name, model in models.items():
                start = time.perf_counter()
                given = data.weighted_by_regret(tolerance=tolerance) if name in weighted else data
                fitted = _fit(model, given, case, train)
                seconds = time.perf_counter() - start
                paid[name] = _charge(fitted, case, test, credit_presolved), seconds
            paid[SINGLE_BEST] = costs[test, np.nanmean(costs[train], axis=0).argmin()], np.nan
            paid[ORACLE] = costs[test].min(axis=1), np.nan
            place = {"scenario": case.name, "repetition": repetition, "fold": fold}
            rows += [place | row for row in _figures(paid, case)]
            bar.step()
    folds = pd.DataFrame(rows)
    _warn_of_undefined(folds)
    return Evaluation(folds)


def _named(selectors: Any) -> dict[str, Any]:
    if isinstance(selectors, Mapping):
        pairs = list(selectors.items())
    else:
        given = selectors if isinstance(selectors, list | tuple) else [selectors]
        pairs = [(one if isinstance(one, str) else type(one).__name__, one) for one in given]
    for name, one in pairs:
        if isinstance(one, type) or not (isinstance(one, str) or hasattr(one, "decision_function")):
            raise TypeError(f"{name!r} must be a ranker, such as BilinPL(), or a peer's name")
    if twice := _repeated([name for name, _ in pairs] + [SINGLE_BEST, ORACLE]):
        raise ValueError(f"two selectors are called {twice}; each needs another name")
    return dict(pairs)


def _scenarios(scenarios: Any, random_state: Any) -> list[Scenario]:
    is_one = isinstance(scenarios, Scenario | Rankings) or is_path(scenarios)
    given = [scenarios] if is_one else list(scenarios)
    if any(isinstance(one, Rankings) for one in given):
        raise TypeError(
            "evaluate must know whether the scores are runtimes, so put them in a "
            "dyad.selection.Scenario(rankings), with cutoff= if they are"
        )
    cases = [
        one if isinstance(one, Scenario) else read_scenario(one, random_state=random_state)
        for one in given
    ]
    if not cases:
        raise ValueError("there is no scenario to evaluate on")
    if twice := _repeated([case.name for case in cases]):
        raise ValueError(f"two scenarios are called {twice}; each needs another name")
    return [with_arrays(case, random_state) for case in cases]


def _repeated(names: Sequence[str]) -> str:
    return show_some([name for name, count in Counter(names).items() if count > 1])


def _costs(case: Scenario) -> Floats:
    arrays, lower_is_better = case.rankings._arrays, case.rankings._lower_is_better
    if arrays.scores is None:
        raise ValueError(f"{case.name} needs scores, and its rankings have only an order")
    if case.cutoff is None:
        return cost_matrix(arrays, lower_is_better)
    if not lower_is_better:
        raise ValueError(f"{case.name} has a cutoff, so its runtimes need lower_is_better=True")
    return par10_matrix(arrays, case.cutoff)


def _splits(case: Scenario) -> Iterator[tuple[int, int, Flags, Flags]]:
    """Yield the repetition, the fold, the training instances and the test instances that count."""
    costs = _costs(case)
    if np.isinf(costs).any():
        raise ValueError(f"{case.name} has infinite scores, which have no mean")
    counted = (costs < (np.inf if case.cutoff is None else case.cutoff)).any(axis=1)
    if not counted.any() or len(costs) < 2:
        raise ValueError(f"{case.name} needs two instances, and one that some algorithm solves")
    for repetition, folds in enumerate(case.folds, 1):
        for fold in np.unique(folds[counted]).tolist():
            yield repetition, fold, folds != fold, (folds == fold) & counted


def _fit(model: Any, data: Rankings, case: Scenario, train: Flags) -> Any:
    model, extra = clone(model), {}
    if case.cutoff is not None:
        if model.get_params().get("cutoff", case.cutoff) is None:
            model.set_params(cutoff=case.cutoff)
        if has_fit_parameter(model, "feature_costs"):
            extra["feature_costs"] = case.feature_costs[train]
    with silenced(UnusedDataWarning, match=r"\d"):  # that unsolved instances are all ties
        return model.fit(data, **extra)


def _charge(model: Any, case: Scenario, test: Flags, credit_presolved: bool) -> Floats:
    """Return what a fitted selector pays on each test instance."""
    costs, schedule = _costs(case)[test], getattr(model, "schedule_", ())
    picks = model.decision_function(case.rankings[test]).argmax(axis=1)
    paid = costs[np.arange(len(costs)), picks]
    if case.cutoff is None:
        if len(schedule):
            raise ValueError(f"a schedule needs runtimes, and {case.name} has solution qualities")
        return paid
    if getattr(model, "uses_features_", True):
        paid = np.where(case.presolved[test] & credit_presolved, 0, paid) + case.feature_costs[test]
    names = case.rankings.item_names
    steps = [(name if names is None else names.get_loc(name), limit) for name, limit in schedule]
    return charged(costs, paid, case.cutoff, steps)


def _figures(paid: dict[str, tuple[Floats, float]], case: Scenario) -> Iterator[dict[str, Any]]:
    """Yield each selector's figures on one fold."""
    best, oracle = paid[SINGLE_BEST][0].mean(), paid[ORACLE][0].mean()
    for name, (costs, seconds) in paid.items():
        yield {
            "selector": name,
            "instances": len(costs),
            "normalised": (costs.mean() - oracle) / (best - oracle) if best > oracle else np.nan,
            "score": costs.mean() if case.rankings._lower_is_better else -costs.mean(),
            "solved": np.nan if case.cutoff is None else np.mean(costs < case.cutoff),
            "seconds": seconds,
        }


def _warn_of_undefined(folds: pd.DataFrame) -> None:
    undefined = folds[folds["normalised"].isna() & (folds["selector"] == ORACLE)]
    for name, count in undefined["scenario"].value_counts(sort=False).items():
        warn(
            f"{name}: in {count} of the folds the single best is as good as the oracle, so they "
            "have no normalised score, and are left out of its mean",
            UserWarning,
        )
