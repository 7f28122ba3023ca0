"""Instance-based Plackett-Luce label ranking, with neighbourhoods from a forest."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.utils import check_random_state

from dyad._utils.memory import require_memory
from dyad._utils.parameters import (
    AUTO,
    COMMON,
    COUNT,
    POSITIVE,
    Interval,
    RealNotInt,
    StrOptions,
)
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import TIES
from dyad.models.base import PLRanker, check_labels
from dyad.models.trees.growing import Grower, as_targets, is_projected, leaf_weights, positions
from dyad.rankings.algebra import effective_weights
from dyad.rankings.batch import Batch
from dyad.rankings.contexts import tuning_groups
from dyad.rankings.moments import Moments
from dyad.rankings.outliers import fits_columns, normal_scores, quantiles_of_swollen
from dyad.rankings.pairs import as_pairs
from dyad.rankings.schema import Schema, by_label
from dyadcore.arrays import Ragged, RankingArrays, offsets_from
from dyadcore.drivers import fit_neighbourhoods
from dyadcore.parallel import interruptible, slices
from dyadcore.trees import Trees

_FEWEST_CONTEXTS, _FEWEST_LEAVES = 10, 32
_LEAF_SIZES = (1, 2, 4, 8, 16, 32, 64)
_TRIAL_TREES, _MOST_TRIAL_ROWS = 24, 4000
_MOST_SAMPLES = {"random": 20_000, "best": 10_000}
_QUERIES, _QUERY_ENTRIES = 1024, 2e7


class ForestPL(PLRanker, wire_name="ForestPL"):
    """A basic Plackett-Luce model, fitted to the rankings that share leaves with each context.

    Trees are grown to predict the labels' positions. In each tree, the training rankings in a
    context's leaf share one vote. Items are plain labels. The rankings may be incomplete, top-k
    or tied. A feature with outliers or a heavy tail is split by its quantiles.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    splitter : {"random", "best"}
        Extremely randomised trees, or a random forest: the best splits of bootstrap samples.
    min_samples_leaf : int or "auto"
        "auto" takes the best of 1, 2, 4, ..., 64 by the out-of-bag error of small forests. On large
        data with many labels, it is also large enough for a leaf to see each label about once.
    max_samples : int, "auto" or None
        The most rankings in one tree, which draws its own. "auto" is 20,000, and half that for the
        best splits; None is all.
    max_features : int, float or "sqrt"
        The features that compete for a split, as in scikit-learn.
    pairwise : bool
        Whether the local fit takes each ordered pair as a ranking of its own. That estimates the
        same worths, but counts all positions alike, so it gives a better tau where the neighbours
        disagree more than the model allows. Its cost grows with the square of a ranking's length.
    prior : float
        As in `IBPL`, beside a neighbourhood that weighs as much as one ranking.
    ties : {"efron", "breslow"}
        The likelihood of tied items.
    random_state : int, RandomState or None
        For the trees' samples and splits.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    min_samples_leaf_ : int
        The size that was given or chosen.
    feature_importances_ : (r,) array
        Each feature's share of the trees' gain.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Breiman (2001). Random forests. Machine Learning 45.

    Geurts, Ernst and Wehenkel (2006). Extremely randomized trees. Machine Learning 63.

    Examples
    --------
    >>> from dyad import ForestPL
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = ForestPL(n_estimators=10, min_samples_leaf=1, random_state=0).fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    _uses = frozenset({"contexts", "labels"})
    _wire_attributes: ClassVar[dict[str, str]] = {"_lists": "_rankings"}
    _quantiles: Floats | None
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_estimators": [COUNT],
        "splitter": [StrOptions({"random", "best"})],
        "min_samples_leaf": [COUNT, AUTO],
        "max_samples": [COUNT, AUTO, None],
        "max_features": [COUNT, Interval(RealNotInt, 0, 1, closed="right"), StrOptions({"sqrt"})],
        "pairwise": ["boolean"],
        "prior": [POSITIVE],
        "ties": TIES,
        **COMMON,
    }

    def __init__(
        self,
        *,
        n_estimators: int = 200,
        splitter: str = "random",
        min_samples_leaf: int | str = "auto",
        max_samples: int | str | None = "auto",
        max_features: float | str = 1.0,
        pairwise: bool = False,
        prior: float = 0.01,
        ties: str = "efron",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.splitter = splitter
        self.min_samples_leaf = min_samples_leaf
        self.max_samples = max_samples
        self.max_features = max_features
        self.pairwise = pairwise
        self.prior = prior
        self.ties = ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit(self, batch: Batch, schema: Schema) -> None:
        self._likelihood.require_stagewise(type(self).__name__)
        rng = check_random_state(self.random_state)
        rows = np.flatnonzero(effective_weights(batch.arrays))
        contexts = batch.context_rows(schema.model)[rows]
        most = (
            _MOST_SAMPLES[self.splitter] if isinstance(self.max_samples, str) else self.max_samples
        )
        n_rows = min(most or len(rows), len(rows))
        require_memory(
            48.0 * batch.arrays.n_entries + 64.0 * self.n_estimators * n_rows,
            f"a forest over {len(rows):,} rankings of {schema.n_items:,} labels",
            "use fewer trees, or BoostedPL or PLNet",
        )
        arrays = replace(batch.arrays, context=None).take(rows).chunk()
        check_labels(arrays, schema)
        weights = effective_weights(arrays) / effective_weights(arrays).mean()
        moments = Moments.of(contexts, weights, self._n_threads)
        quantiles = quantiles_of_swollen(contexts, moments)
        if quantiles is not None:
            contexts = normal_scores(contexts, quantiles)
            moments = Moments.of(contexts, weights, self._n_threads)
        points, gaps = _rounded(moments, contexts), positions(arrays)
        size = self.min_samples_leaf
        if isinstance(size, str):
            groups = tuning_groups(batch.arrays, batch.contexts)[rows]
            trial = _by_context(points, gaps, weights, groups)
            size = round(self._choose_leaf_size(*trial, rng) * len(points) / len(trial[0]))
            if is_projected(min(n_rows, _MOST_TRIAL_ROWS), schema.n_items):
                # A projection of short rankings is too noisy for the trial to see what leaves lack.
                for_each_label = len(arrays) * schema.n_items // arrays.n_entries
                size = max(size, min(for_each_label, n_rows // _FEWEST_LEAVES))

        grower = Grower(self._forest(size), points, gaps, weights, n_rows, rng.randint(2**31 - 1))
        grown = []
        with Progress(schema.model, self.verbose, unit="trees", total=self.n_estimators) as bar:
            for tree in grower.trees(self.n_estimators, self._n_threads):
                grown.append(tree)
                bar.step()

        splits, members, sizes, shares = zip(*grown, strict=True)
        gains = np.sum(shares, axis=0)
        self._members, self._starts = np.concatenate(members), offsets_from(np.concatenate(sizes))
        self._trees = Trees.joined(splits)
        self._moments = moments
        self._quantiles = quantiles
        self._rankings = replace(arrays, weights=weights)
        self.min_samples_leaf_ = size
        self.feature_importances_ = gains / (gains.sum() or 1)

    def _forest(self, leaf_size: int, **options: Any) -> Any:
        kind = ExtraTreesRegressor if self.splitter == "random" else RandomForestRegressor
        options |= {"max_features": self.max_features, "n_jobs": self._n_threads}
        return kind(min_samples_leaf=leaf_size, **options)

    def _choose_leaf_size(
        self, points: Floats, gaps: Any, weights: Floats, rng: np.random.RandomState
    ) -> int:
        """Return the size at which an infinite forest would have the least squared error."""
        rows = rng.permutation(len(points))[:_MOST_TRIAL_ROWS]
        seed = rng.randint(2**31 - 1)
        points, targets, weights = points[rows], as_targets(gaps[rows], rng), weights[rows]
        best, least = 1, np.inf
        for size in _LEAF_SIZES:
            forest = self._forest(size, n_estimators=_TRIAL_TREES, bootstrap=True)
            interruptible(forest.set_params(random_state=seed).fit, points, targets)
            count, squares, total = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros_like(targets)
            for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
                out = np.bincount(drawn, minlength=len(rows)) == 0
                errors = (tree.predict(points, check_input=False) - targets) * out[:, None]
                count, squares, total = count + out, squares + (errors**2).sum(1), total + errors
            # Products of two different trees' errors leave out the noise of a small forest.
            pairs = np.maximum(count * (count - 1), 1)
            error = weights @ (((total**2).sum(1) - squares) / pairs)
            if not error < least:
                break
            best, least = size, error
        return best

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        utilities = np.empty((len(contexts), len(items)), contexts.dtype)
        length = self._rankings.n_entries / len(self._rankings)
        n_near = len(self._trees.roots) * len(self._members) / self._trees.n_leaves
        entries = n_near * length ** (2 if self.pairwise else 1)
        for rows in slices(len(contexts), int(np.clip(_QUERY_ENTRIES / entries, 32, _QUERIES))):
            arrays, near = self._rankings, self._neighbourhoods(contexts[rows])
            if self.pairwise:
                arrays, near = as_pairs(arrays, near)
            rule = self._likelihood.require_stagewise(type(self).__name__)
            local = fit_neighbourhoods(
                arrays, near.indptr, near.indices, near.data, self.prior, rule, self._n_threads
            )
            utilities[rows] = by_label(local, items)
        return utilities

    def _neighbourhoods(self, contexts: Floats) -> sparse.csr_array:
        """Return each context's weights on the training rankings; they sum to 1."""
        points = _rounded(self._moments, normal_scores(contexts, self._quantiles))
        leaves = self._trees.leaves(points, self._n_threads)
        members = Ragged(self._starts, self._members)
        return leaf_weights(members, leaves, effective_weights(self._rankings))

    def _is_sound(self) -> bool:
        return (
            super()._is_sound()
            and self._rankings.is_chunk_of(self._schema.n_items)
            and self._moments.mean.shape == (self._schema.n_contexts,)
            and fits_columns(self._quantiles, self._schema.n_contexts)
            and self._trees.is_sound(self._schema.n_contexts)
            and len(self._starts) == self._trees.n_leaves + 1
            and Ragged(self._starts, self._members).is_well_formed(len(self._rankings))
        )


def has_plain_labels(arrays: RankingArrays, schema: Schema) -> bool:
    """Return whether this is label ranking: features for each ranking's context, and no others."""
    only_contexts = schema.uses_labels and not schema.n_dyad_features
    return only_contexts and schema.n_contexts > 0 and not arrays.varying


def _rounded(moments: Moments, contexts: Floats) -> Floats:
    """Return float32, as the trees need it; standardising first keeps timestamps apart."""
    return moments.standardise(contexts).clip(-1e30, 1e30).astype(np.float32)


def _by_context(
    points: Floats, gaps: Any, weights: Floats, groups: Ints
) -> tuple[Floats, Any, Floats]:
    """Merge the rankings of each context, lest a tree be tested on one that it has seen."""
    _, first, codes = np.unique(groups, return_index=True, return_inverse=True)
    if not _FEWEST_CONTEXTS <= len(first) < len(groups):
        return points, gaps, weights
    totals: Any = np.bincount(codes, weights)
    shares = sparse.csr_array((weights / totals[codes], (codes, np.arange(len(codes)))))
    return points[first], shares @ gaps, totals
