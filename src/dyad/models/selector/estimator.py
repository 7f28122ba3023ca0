"""The model that picks the item of least expected cost."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from dyad._utils.memory import require_memory
from dyad._utils.parameters import COMMON, COUNT, POSITIVE
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.models.base import PLRanker, check_labels
from dyad.models.selector.neighbours import CostForest, CostPairs
from dyad.models.selector.sharing import ItemKernel
from dyad.models.selector.trials import Trials
from dyad.models.stacking import stack_weights
from dyad.rankings.algebra import effective_weights, entry_ranks
from dyad.rankings.batch import Batch, features_of, labels_of
from dyad.rankings.charging import par10
from dyad.rankings.contexts import tuning_groups
from dyad.rankings.costs import cost_matrix
from dyad.rankings.schema import Schema, by_label
from dyad.rankings.tables import read_weights
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import slices

_MOST_TRIALS, _MOST_STACKED_PAIRS, _QUERIES = 4000, 1_000_000, 1024
# The first kind of tree sees the failures, and the last the gaps among runs that succeed.
_SHARP = ((1.0, 1), (0.5, 2), (0.25, 1))
_LEAST_LEAD = 0.01  # of the single best, in an order for all contexts


class _Attempt(NamedTuple):
    """One way to pick, and what it picks and pays out of bag."""

    forest: CostForest
    pairs: CostPairs
    shares: Floats
    margin: float
    picks: Ints
    paid: Floats


class SelectorPL(PLRanker, wire_name="SelectorPL"):
    """Pick the item of least expected cost: the model for rankings that come with scores.

    Forests find the training instances whose costs resemble a context's. A Plackett-Luce model is
    fitted to those instances' pairs of items, each weighted by what the wrong order would lose.
    Instances that a tree has not seen then decide between small and large leaves, how much similar
    items count, what head start the single best gets, and whether the features pay at all.

    Scores may be runtimes, errors or accuracies. Rankings without scores cost their ranks.

    Parameters
    ----------
    cutoff : float, optional
        For runtimes, the time limit. A run that reaches it, or has no time, costs ten cutoffs.
    presolve : bool
        Whether to propose `schedule_`. It needs `cutoff`.
    n_estimators : int
        The trees with small leaves. A third as many with large leaves are tried beside them.
    random_state : int, RandomState or None
        For the trees' samples and splits.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    single_best_ : item name
        The item with the least mean cost.
    margin_ : float
        Its head start, in log-worth.
    uses_features_ : bool
        If False, every context gets the single best, and its features need not be computed.
    schedule_ : list of (item name, seconds)
        Up to three short runs to make before the features are computed. Together they take
        at most about a tenth of the cutoff.
    weights_ : (2,) array
        Those of an item's local utility, and of what items with like features say about it.
    feature_importances_ : (r,) array
        Each context feature's share of the trees' gain.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Xu, Hutter, Hoos and Leyton-Brown (2012). Evaluating component solver contributions to
    portfolio-based algorithm selectors. SAT. It weights pairs by their difference in cost.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import Rankings, SelectorPL
    >>> size = np.arange(1.0, 101)[:, None]
    >>> seconds = np.hstack([size**2 / 50, 20 + size / 10])
    >>> runs = Rankings.from_scores(
    ...     seconds, lower_is_better=True, contexts=size, item_names=["simple", "clever"]
    ... )
    >>> model = SelectorPL(cutoff=100, n_estimators=15, random_state=0).fit(runs)
    >>> model.item_names_[model.top_k([[5], [90]], 1)[0].ravel()].tolist()
    ['simple', 'clever']
    """

    _uses = frozenset({"contexts", "items", "labels"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "cutoff": [POSITIVE, None],
        "presolve": ["boolean"],
        "n_estimators": [COUNT],
        **COMMON,
    }
    _forest: CostForest | None
    _kernel: ItemKernel | None

    def __init__(
        self,
        *,
        cutoff: float | None = None,
        presolve: bool = False,
        n_estimators: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.cutoff = cutoff
        self.presolve = presolve
        self.n_estimators = n_estimators
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _inputs(self) -> frozenset[str]:
        return self._uses | {"ids"}

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, feature_costs: Any = None
    ) -> Self:
        """Learn from rankings and their scores.

        Parameters
        ----------
        X, y, sample_weight
            As in `BilinPL.fit`.
        feature_costs : float, (n,) array or Series, optional
            What it costs to compute each instance's features, in the units of the scores.

        Returns
        -------
        self
            The fitted model.
        """
        data, schema = self._training_data(X, y, sample_weight)
        if np.ndim(feature_costs) == 0:
            feature_costs = np.full(len(data), feature_costs or 0)
        given = data._row_ids().align(feature_costs, "feature_costs")
        overheads = read_weights(given, len(data), None, "feature_costs")
        batch = schema.align(data)
        self._fit_costs(batch, schema, self._costs(data._arrays, data._lower_is_better), overheads)
        self._remember(schema, batch.dtype, batch.arrays.varying)
        self._report(data, batch)
        return self

    def _fit(self, batch: Batch, schema: Schema) -> None:
        """Fit as a member of a stack, which has no scores."""
        self._fit_costs(batch, schema, self._costs(batch.arrays, True), np.zeros(len(batch.arrays)))

    def _fit_costs(self, batch: Batch, schema: Schema, costs: Floats, overheads: Any) -> None:
        weights = effective_weights(batch.arrays)
        check_labels(batch.arrays, schema)
        least = np.fmin.reduce(costs, axis=1, keepdims=True)
        rows = np.flatnonzero((weights > 0) & (costs > least).any(axis=1))
        if not len(rows):
            raise ValueError("on no instance do two items differ in cost; is the cutoff too low?")
        regrets, weights = (costs - least)[rows], weights[rows] / weights[rows].mean()
        self._fit_overall(regrets, weights, schema)
        trials = Trials(costs[rows], overheads[rows], weights, self.cutoff)
        picks: Any = self._single_best
        if schema.n_contexts:
            groups = tuning_groups(batch.arrays, batch.contexts)[rows]
            contexts = batch.context_rows(schema.model)[rows]
            found = self._fit_forest(contexts, regrets, groups, trials, schema)
            trials, picks = found or (trials, picks)
        names = schema.labels().tolist()
        self.uses_features_, self.single_best_ = self._forest is not None, names[self._single_best]
        steps = trials.schedule(picks, self.uses_features_) if self.presolve else []
        self.schedule_ = [(names[item], seconds) for item, seconds in steps]

    def _fit_overall(self, regrets: Floats, weights: Floats, schema: Schema) -> None:
        """Fit one order for all contexts, led by the single best."""
        overall = _mean_regrets(regrets, weights)
        self._has_runs: Any = ~np.isnan(regrets).all(axis=0)
        self._single_best = best = int(np.argmin(np.where(self._has_runs, overall, np.inf)))
        self._pairs, self._forest, self._kernel = CostPairs.of(regrets, overall), None, None
        if schema.items is not None:
            self._kernel = ItemKernel.of(schema.items.values, np.flatnonzero(self._has_runs))
        self._overall = self._pairs.utilities(sparse.csr_array(weights[None]), 1)[0]
        lead = self._overall[best] - np.delete(self._overall, best).max()
        self.margin_ = max(0.0, _LEAST_LEAD - float(lead))
        self.weights_: Floats = np.array([1.0, 0.0])
        self.feature_importances_: Floats = np.zeros(schema.n_contexts)

    def _fit_forest(
        self, contexts: Floats, regrets: Floats, groups: Ints, trials: Trials, schema: Schema
    ) -> tuple[Trials, Ints] | None:
        """Keep a forest if it pays out of bag, and then return those trials with its picks."""
        rng, n_threads = check_random_state(self.random_state), self._n_threads
        broad = [(0.5, max(2, round(len(contexts) ** 0.5)))]
        plans = (_SHARP, self.n_estimators), (broad, 1 + self.n_estimators // 3)
        with Progress(
            schema.model, self.verbose, unit="trees", total=sum(n for _, n in plans)
        ) as bar:
            (sharp, self.feature_importances_), (smooth, _) = (
                CostForest.grow(contexts, regrets, trials.weights, kinds, n, rng, n_threads, bar)
                for kinds, n in plans
            )
        rows = rng.permutation(len(contexts))[:_MOST_TRIALS]
        trials = trials.take(rows)

        def attempt(forest: CostForest, pairs: CostPairs) -> _Attempt:
            near = forest.out_of_bag(contexts, rows, groups, n_threads)
            utilities, shares = pairs.utilities(near, n_threads), self.weights_
            if self._kernel is not None:
                members = np.array(self._members(utilities, schema.candidates(None)))
                shares = self._stack(pairs, members, rows, trials.weights)
                utilities = np.tensordot(shares, members, 1)
            # What no tree has left out gets the single best, and so speaks for neither side.
            utilities[np.diff(near.indptr) == 0, self._single_best] = np.inf
            margin = trials.margin(utilities, self._single_best)
            picks = trials.picks(utilities, self._single_best, margin)
            return _Attempt(forest, pairs, shares, margin, picks, trials.paid(picks, True))

        # Few neighbours need the steadier roots. Many can take the regrets, and suit noisy costs.
        first, second = attempt(sharp, self._pairs.softened()), attempt(smooth, self._pairs)
        alone = trials.paid(self._single_best, False)
        for found in (
            (second, first) if trials.is_better(second.paid, first.paid) else (first, second)
        ):
            if trials.is_better(found.paid, alone):
                self._forest, self._pairs, self.weights_, self.margin_ = found[:4]
                return trials, found.picks
        return None

    def _stack(self, pairs: CostPairs, members: Floats, rows: Ints, weights: Floats) -> Floats:
        """Return the shares of (members, rows, K) utilities that fit those rows' pairs best."""
        n = 1 + _MOST_STACKED_PAIRS // len(pairs.pairs)
        weights = pairs.weights(rows[:n]) * weights[:n, None]
        row, pair = weights.nonzero()
        if not len(row):
            return self.weights_
        arrays = replace(pairs.as_rankings(pairs.pairs[pair]), weights=weights[row, pair])
        entries = members[:, np.repeat(row, 2), arrays.items]
        found = stack_weights(self._likelihood, arrays, entries, self.weights_, self._n_threads)
        return found / found.sum()

    def _costs(self, arrays: RankingArrays, lower_is_better: bool) -> Floats:
        """Return the (n, K) costs, with NaN for an item that a ranking does not list."""
        size = 48.0 * len(arrays) * arrays.n_items + 16.0 * len(arrays) * self.n_estimators
        require_memory(size, "a cost for each instance and item", "use weighted_by_regret")
        if self.presolve and self.cutoff is None:
            raise ValueError("presolve needs the cutoff of the runs")
        chunk = arrays.chunk()
        if chunk.scores is None:
            if self.cutoff is not None:
                raise ValueError("cutoff is for runtimes, and these rankings have no scores")
            return cost_matrix(replace(chunk, scores=1.0 * entry_ranks(chunk)), True)
        if self.cutoff is not None:
            if not lower_is_better:
                raise ValueError("cutoff is for runtimes, and here higher scores are better")
            return cost_matrix(replace(chunk, scores=par10(chunk.scores, self.cutoff)), True)
        if (infinite := np.isinf(chunk.scores)).any():
            row = chunk.cells()[0][np.argmax(infinite)]
            raise ValueError(f"ranking {row} has an infinite score; for runtimes, pass the cutoff")
        return cost_matrix(chunk, lower_is_better)

    def _members(self, local: Floats, items: Any) -> tuple[Floats, Floats]:
        """Return some items' local utilities, and what the other items say; a new one has that."""
        assert self._kernel is not None
        labels = labels_of(items)
        shared = self._kernel.from_others(local, features_of(items), labels)
        return np.where((labels >= 0) & self._has_runs[labels], local[:, labels], shared), shared

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        utilities = np.empty((len(contexts), items.shape[0]), self._precision(contexts))
        for rows in slices(len(contexts), _QUERIES):
            local = self._overall[None]
            if self._forest is not None:
                near = self._forest.neighbourhoods(contexts[rows], self._n_threads)
                local = self._pairs.utilities(near, self._n_threads)
            if self._kernel is None:
                utilities[rows] = by_label(local, items)
            else:
                utilities[rows] = np.tensordot(self.weights_, self._members(local, items), 1)
        utilities[:, labels_of(items) == self._single_best] += self.margin_
        return utilities

    def _is_sound(self) -> bool:
        schema, forest, kernel = self._schema, self._forest, self._kernel
        return (
            super()._is_sound()
            and self._pairs.is_sound(schema.n_items)
            and self._overall.shape == self._has_runs.shape == (schema.n_items,)
            and self._has_runs.dtype == bool
            and self._single_best in range(schema.n_items)
            and bool(np.isfinite([self.margin_, *self.weights_, *self._overall]).all())
            and (forest is None or forest.is_sound(schema.n_contexts, len(self._pairs.losses)))
            and (kernel is None) == (schema.items is None)
            and (kernel is None or kernel.is_sound(schema.n_items, schema.widths[1]))
        )


def _mean_regrets(regrets: Floats, weights: Floats) -> Floats:
    """Return each item's mean; one that has missed runs counts a single one at the grand mean."""
    known = ~np.isnan(regrets)
    extra = ~known.all(axis=0)
    return (weights @ np.nan_to_num(regrets) + extra * np.nanmean(regrets)) / (
        weights @ known + extra
    )
