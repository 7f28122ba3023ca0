"""The model that picks the item of least expected cost."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Self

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
from dyad.rankings.charging import PENALTY
from dyad.rankings.contexts import tuning_groups
from dyad.rankings.costs import cost_matrix
from dyad.rankings.schema import Schema, by_label
from dyad.rankings.tables import read_weights
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import slices

_MOST_TRIALS, _MOST_STACKED_PAIRS, _QUERIES = 4000, 200_000, 1024
_LEAST_LEAD = 0.01  # of the single best, in an order for all contexts


class SelectorPL(PLRanker, wire_name="SelectorPL"):
    """Picks the item of least expected cost: the model for rankings that come with scores.

    Forests find the training instances whose costs resemble a context's. A Plackett-Luce model is
    fitted to those instances' pairs of items, each weighted by what the wrong order would lose.
    Instances that a tree has not seen then decide how much similar items count, what head start
    the single best item gets, and whether the features are worth their cost at all.

    Scores may be runtimes, errors or accuracies. Rankings without scores cost their ranks.

    Parameters
    ----------
    cutoff : float, optional
        For runtimes, the time limit. A run that reaches it, or has no time, costs ten cutoffs.
    presolve : bool
        Whether to propose `schedule_`. It needs `cutoff`.
    n_estimators : int
        The trees.
    random_state : int, RandomState or None
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; by default, only on a terminal.

    Attributes
    ----------
    single_best_ : item name
        The item with the least mean cost.
    margin_ : float
        Its head start, in log-worth.
    uses_features_ : bool
        If False, every context gets the single best, and its features need not be computed.
    schedule_ : list of (item name, seconds)
        Up to three short runs to make before the features are computed, in a tenth of the cutoff.
    weights_ : (2,) array
        Those of an item's local utility, and of what items with like features say about it.
    feature_importances_ : (r,) array
        Each context feature's share of the trees' gain.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Xu, Hutter, Hoos and Leyton-Brown (2012). Evaluating component solver contributions to
    portfolio-based algorithm selectors. It weights pairs by their difference in cost.

    Examples
    --------
    >>> import numpy as np
    >>> from dyad import Rankings, SelectorPL
    >>> size = np.arange(1.0, 101)[:, None]
    >>> seconds = np.hstack([size**2 / 50, 20 + size / 10])
    >>> runs = Rankings.from_scores(
    ...     seconds, lower_is_better=True, contexts=size, item_names=["simple", "clever"]
    ... )
    >>> model = SelectorPL(cutoff=100, random_state=0).fit(runs)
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
        SelectorPL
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
        contexts, weights = batch.context_rows(schema.model), effective_weights(batch.arrays)
        check_labels(batch.arrays, schema)
        least = np.fmin.reduce(costs, axis=1, keepdims=True)
        rows = np.flatnonzero((weights > 0) & (costs > least).any(axis=1))
        if not len(rows):
            raise ValueError("on no instance do two items differ in cost; is the cutoff too low?")
        regrets, weights = (costs - least)[rows], weights[rows] / weights[rows].mean()
        overall = self._fit_overall(regrets, weights, schema)
        # A run that was not made costs what its item does on average.
        filled = np.where(np.isnan(regrets), least[rows] + overall, costs[rows])
        trials = Trials(filled, overheads[rows], weights, self.cutoff)
        picks: Any = self._single_best
        if schema.n_contexts:
            groups = tuning_groups(batch.arrays, batch.contexts)[rows]
            found = self._fit_forest(contexts[rows], regrets, groups, trials, schema)
            trials, picks = found or (trials, picks)
        names = schema.labels().tolist()
        self.uses_features_, self.single_best_ = self._forest is not None, names[self._single_best]
        steps = trials.schedule(picks, self.uses_features_) if self.presolve else []
        self.schedule_ = [(names[item], seconds) for item, seconds in steps]

    def _fit_overall(self, regrets: Floats, weights: Floats, schema: Schema) -> Floats:
        """Fit one order for all contexts, led by the single best, and return the mean regrets."""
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
        return overall

    def _fit_forest(
        self, contexts: Floats, regrets: Floats, groups: Ints, trials: Trials, schema: Schema
    ) -> tuple[Trials, Ints] | None:
        """Keep a forest if it pays out of bag, and then return those trials with its picks."""
        rng, n_threads = check_random_state(self.random_state), self._n_threads
        with Progress(schema.model, self.verbose, unit="trees", total=self.n_estimators) as bar:
            forest, self.feature_importances_ = CostForest.grow(
                contexts, regrets, trials.weights, self.n_estimators, rng, n_threads, bar
            )
        rows = rng.permutation(len(contexts))[:_MOST_TRIALS]
        near = forest.out_of_bag(contexts, rows, groups, n_threads)
        is_tried = np.diff(near.indptr) > 0
        if not is_tried.any():
            return None
        rows, utilities = rows[is_tried], self._pairs.utilities(near[is_tried], n_threads)
        trials, shares = trials.take(rows), self.weights_
        if self._kernel is not None:
            members = np.array(self._members(utilities, schema.candidates(None)))
            shares = self._stack(members, rows, trials.weights)
            utilities = np.tensordot(shares, members, 1)
        margin = trials.margin(utilities, self._single_best)
        picks = trials.picks(utilities, self._single_best, margin)
        if not trials.is_better(trials.paid(picks, True), trials.paid(self._single_best, False)):
            return None
        self._forest, self.weights_, self.margin_ = forest, shares, margin
        return trials, picks

    def _stack(self, members: Floats, rows: Ints, weights: Floats) -> Floats:
        """Return the shares of (members, rows, K) utilities that fit those rows' pairs best."""
        n = 1 + _MOST_STACKED_PAIRS // len(self._pairs.pairs)
        weights = self._pairs.weights(rows[:n]) * weights[:n, None]
        row, pair = weights.nonzero()
        if not len(row):
            return self.weights_
        pairs = self._pairs.pairs[pair]
        arrays = replace(self._pairs.as_rankings(pairs), weights=weights[row, pair])
        entries = members[:, np.repeat(row, 2), pairs.ravel()]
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
            scores = np.where(chunk.scores < self.cutoff, chunk.scores, PENALTY * self.cutoff)
            return cost_matrix(replace(chunk, scores=scores), True)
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
