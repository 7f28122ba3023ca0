"""A stack of Plackett-Luce models."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.utils import check_random_state

from dyad._utils.messages import IdentifiabilityWarning, Message, Option
from dyad._utils.parameters import COMMON, Interval
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.likelihood import TIES
from dyad.models.base import PLRanker, Ranker, check_labels
from dyad.models.linear.estimators import BilinPL
from dyad.models.plnet.estimator import PLNet
from dyad.models.trees.forest import ForestPL, has_plain_labels
from dyad.rankings.algebra import concatenate, total_weight
from dyad.rankings.batch import Batch
from dyad.rankings.schema import Schema
from dyadcore.arrays import RankingArrays

_ENOUGH_HELD_OUT = 1500  # rankings, for a handful of weights
_ENOUGH_TO_TRAIN = 10_000  # rankings in a fold
_NEGLIGIBLE = 0.01  # of the stack's spread of utilities
_MOST_FOREST_LABELS, _LONGEST_FOR_PAIRS = 1000, 32
_PENALTY = 1.0  # a ridge towards equal weights, which keeps a perfect member's weight finite


class EnsemblePL(PLRanker, wire_name="EnsemblePL"):
    """A weighted sum of other models' utilities, with weights fitted on held-out likelihood.

    The weights are not negative and need not sum to 1, so they also calibrate the probabilities.
    Once they are found, each member that matters is fitted to all the data.

    Parameters
    ----------
    estimators : list of unfitted rankers, optional
        By default `BilinPL`, `PLNet` and, for at most 1,000 plain labels with context features,
        a `ForestPL` with each splitter, `pairwise` on rankings of up to 32. Members without a
        `random_state` get one from this model's.
    cv : int
        The folds of contexts. On large data, only as many are run as hold out 1,500 rankings,
        and each trains on at most 10,000.
    ties : {"efron", "breslow"}
    random_state : int, RandomState or None
    n_jobs : int, optional
        Threads of the default members; by default, all cores.
    verbose : bool or "auto"

    Attributes
    ----------
    estimators_ : list of fitted rankers
        Without those that would have given under 1% of the utilities' spread.
    weights_ : (members,) array
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.
    """

    _uses = frozenset({"contexts", "items", "labels", "dyads"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimators": [list, tuple, None],
        "cv": [Interval(Integral, 2, None, closed="left")],
        "ties": TIES,
        **COMMON,
    }

    def __init__(
        self,
        *,
        estimators: Any = None,
        cv: int = 5,
        ties: str = "efron",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.ties = ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _members(self, batch: Batch, schema: Schema, rng: np.random.RandomState) -> list[Ranker]:
        members = self.estimators
        if members is None:
            options: dict[str, Any] = {"ties": self.ties, "n_jobs": self.n_jobs, "verbose": False}
            members = [BilinPL(**options), PLNet(**options)]
            if has_plain_labels(batch.arrays, schema) and schema.n_items <= _MOST_FOREST_LABELS:
                # One forest follows the data closely, and the other smooths over noise.
                longest = schema.n_items if batch.arrays.open_tail else batch.arrays.lengths.max()
                options |= {"n_estimators": 100, "pairwise": bool(longest <= _LONGEST_FOR_PAIRS)}
                members += [
                    ForestPL(min_samples_leaf=1, **options),
                    ForestPL(splitter="best", min_samples_leaf=3, max_features=0.8, **options),
                ]
        if not members or not all(isinstance(member, Ranker) for member in members):
            raise ValueError(f"estimators must be rankers of this package, not {members!r}")
        members = [clone(member) for member in members]
        for member in members:
            member._validate_params()
            if schema.items is not None and "items" not in member._uses:
                problem = (
                    f"{type(member).__name__} ignores item features, so it cannot join a stack "
                    "that ranks items by them; leave it out, or build the rankings without "
                )
                raise ValueError(Message(problem, Option("items")))
            if getattr(member, "random_state", 0) is None:
                member.set_params(random_state=rng.randint(2**31 - 1))
        return members

    def _fit(self, batch: Batch, schema: Schema) -> None:
        rng = check_random_state(self.random_state)
        batch = batch.take(np.flatnonzero(self._likelihood.effective_weights(batch.arrays)))
        arrays = batch.arrays
        members = self._members(batch, schema, rng)
        check_labels(arrays, schema)
        # Rankings that share a context stay in one fold, so that memorising it gains nothing.
        groups = np.arange(len(arrays))
        if arrays.context is not None and not arrays.varying and np.ptp(arrays.context):
            groups = np.unique(arrays.context, return_inverse=True)[1]
        fold = rng.permutation(groups.max() + 1)[groups] % self.cv
        sizes = np.bincount(fold) if fold.any() else np.empty(0)
        n_folds = min(len(sizes), 1 + int(np.searchsorted(np.cumsum(sizes), _ENOUGH_HELD_OUT)))

        held, utilities = [], []
        total = (n_folds + 1) * len(members)
        with Progress(schema.model, self.verbose, unit="fits", total=total) as progress:

            def fitted(member: Ranker, train: Batch) -> Ranker:
                member_schema = schema.narrowed(type(member).__name__, member._uses)
                member = clone(member)
                member._fit_aligned(train.narrowed(member_schema), member_schema)
                progress.step()
                return member

            # A fold may lack a label; `check_labels` has warned about the whole data.
            with warnings.catch_warnings(action="ignore", category=IdentifiabilityWarning):
                for number in range(n_folds):
                    rows = np.flatnonzero(fold != number)
                    if len(rows) > _ENOUGH_TO_TRAIN:
                        rows = np.sort(rng.choice(rows, _ENOUGH_TO_TRAIN, replace=False))
                    train, test = batch.take(rows), batch.take(np.flatnonzero(fold == number))
                    held.append(replace(test.arrays, features=None, context=None, varying=False))
                    utilities.append([_entries_of(fitted(m, train), test) for m in members])
                weights = np.full(len(members), 1 / len(members))
                if held:
                    weights = self._stack(concatenate(held).chunk(), np.hstack(utilities), weights)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the(se)? labels", IdentifiabilityWarning)
                members = [fitted(m, batch) for m, w in zip(members, weights, strict=True) if w]
        self.estimators_, self.weights_ = members, weights[weights > 0]

    def _stack(self, arrays: RankingArrays, utilities: Floats, uniform: Floats) -> Any:
        """Return the weights of the rows of `utilities`; one that hardly matters is 0."""
        weight = total_weight(arrays)
        penalty = _PENALTY / len(arrays)

        def objective(weights: Floats) -> tuple[Any, Floats]:
            nll, gradient = self._likelihood.loss(arrays, weights @ utilities, self._n_threads)
            gap = weights - uniform
            value = nll / weight + penalty / 2 * gap @ gap
            return value, utilities @ gradient / weight + penalty * gap

        best = minimize(
            objective, uniform, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(uniform)
        )
        means = [arrays.reduce(np.add, row) / arrays.lengths for row in utilities]
        spreads = best.x * np.std(utilities - [arrays.spread(mean) for mean in means], axis=1)
        if not spreads.any():  # members that do worse than chance would leave every item tied
            return 1e-3 * uniform
        return np.where(spreads > _NEGLIGIBLE * spreads.sum(), best.x, 0)

    def _weighted(self) -> list[tuple[float, Ranker]]:
        return [(float(w), m) for w, m in zip(self.weights_, self.estimators_, strict=True)]

    def _entries(self, batch: Batch) -> Floats:
        return np.sum([w * _entries_of(member, batch) for w, member in self._weighted()], axis=0)

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        parts = [
            w * m._matrix(contexts[:, : m._schema.n_contexts], items) for w, m in self._weighted()
        ]
        return np.sum(parts, axis=0).astype(parts[0].dtype, copy=False)

    def _is_sound(self) -> bool:
        return (
            super()._is_sound()
            and bool(self._weighted())
            and all(
                isinstance(member, Ranker)
                and member._schema.n_items == self._schema.n_items
                and member._schema.uses_labels <= self._schema.uses_labels
                and member._schema.widths == self._schema.narrowed("", member._uses).widths
                for member in self.estimators_
            )
        )


def _entries_of(member: Ranker, batch: Batch) -> Floats:
    return np.asarray(member._entries(batch.narrowed(member._schema)), np.float64)
