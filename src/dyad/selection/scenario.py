"""A selection problem: the runs, their cutoff, the folds and what the features cost."""

from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from dyad._utils.typing import Floats, Ints
from dyad.model_selection import drawn_folds
from dyad.rankings import Rankings
from dyad.rankings.tables import read_weights

N_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Scenario:
    """A selection problem, as `read_scenario` returns it and `evaluate` takes it.

    Parameters
    ----------
    rankings : Rankings
        With scores, one for each instance, solved or not.
    name : str
        What the results call it.
    cutoff : float, optional
        For runtimes, the time limit. A run that reaches it, is blank or is absent costs ten
        cutoffs. Without it, the scores are solution qualities.
    folds : int, (n,) or (repetitions, n) whole numbers
        How many folds `evaluate` draws, or the fold in which each instance is tested.
    feature_costs : float or (n,) array
        The seconds that an instance's features take.
    presolved : bool or (n,) array
        Whether computing them solves the instance. A Series is joined by the instances' ids, here
        and in `folds` and `feature_costs`.
    steps : tuple of str
        The feature steps in use, with those that they require.
    notes : tuple of str
        How the files were read.

    Examples
    --------
    >>> from dyad import Rankings
    >>> from dyad.selection import Scenario
    >>> runs = Rankings.from_scores([[1.5, 9.0], [7.0, 0.5]], lower_is_better=True)
    >>> Scenario(runs, name="two", cutoff=10.0, folds=2)
    Scenario(rankings=<Rankings: 2 rankings of 2 items, ...>, name='two', cutoff=10.0, steps=())
    """

    rankings: Rankings
    _: KW_ONLY
    name: str = "scenario"
    cutoff: float | None = None
    folds: Any = field(default=N_FOLDS, repr=False)
    feature_costs: Any = field(default=0.0, repr=False)
    presolved: Any = field(default=False, repr=False)
    steps: tuple[str, ...] = ()
    notes: tuple[str, ...] = field(default=(), repr=False)


def with_arrays(case: Scenario, random_state: Any) -> Scenario:
    """Check a scenario, and return it with a value for each instance in place of any number."""
    if not isinstance(case.rankings, Rankings):
        raise TypeError(f"{case.name} needs Rankings, not a {type(case.rankings).__name__}")
    costs, presolved = _by_instance(case, "feature_costs"), _by_instance(case, "presolved")
    if not np.isin(presolved, (0, 1)).all():
        raise ValueError(f"{case.name}: presolved must be True or False for each instance")
    if case.cutoff is None:
        if costs.any() or presolved.any():
            raise ValueError(f"{case.name}: feature_costs and presolved need runtimes and a cutoff")
    elif not isinstance(case.cutoff, Real) or not 0 < case.cutoff < np.inf:
        raise ValueError(f"{case.name}: cutoff must be a positive number, not {case.cutoff!r}")
    folds = _folds(case, random_state)
    return replace(case, folds=folds, feature_costs=costs, presolved=presolved > 0)


def _by_instance(case: Scenario, what: str) -> Floats:
    given, data = getattr(case, what), case.rankings
    given = data._row_ids().groups(given, what) if np.ndim(given) else given or 0
    return np.asarray(read_weights(given, len(data), data.names, f"{case.name}: {what}"))


def _folds(case: Scenario, random_state: Any) -> Ints:
    data, given = case.rankings, case.folds
    if isinstance(given, Integral) and int(given) >= 2:
        given = drawn_folds(data, int(given), random_state)
    elif np.ndim(given) == 1:
        given = data._row_ids().groups(given, "folds")
    folds = np.atleast_2d(given)
    if folds.dtype.kind not in "iu" or folds.shape[1:] != (len(data),) or not folds.size:
        raise ValueError(
            f"{case.name}: folds must be a count of 2 or more, or a whole number for each of the "
            f"{len(data):,} instances"
        )
    if (folds == folds[:, :1]).all(axis=1).any():
        raise ValueError(f"{case.name}: each repetition needs two folds or more")
    return folds
