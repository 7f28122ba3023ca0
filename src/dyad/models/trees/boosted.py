"""Gradient-boosted trees under the Plackett-Luce likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from dyad._utils.extras import import_extra
from dyad._utils.memory import require_memory
from dyad._utils.messages import IdentifiabilityWarning, warn
from dyad._utils.parameters import AUTO, COMMON, COUNT, NOT_NEGATIVE, Interval
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.likelihood import TIES
from dyad.likelihood.base import Likelihood
from dyad.models.base import PLRanker, check_labels
from dyad.models.trees.forest import has_plain_labels
from dyad.rankings.algebra import (
    effective_weights,
    item_weights,
    mean_positions,
    mid_ranks,
    sparsity,
    total_weight,
)
from dyad.rankings.batch import Batch
from dyad.rankings.contexts import tuning_groups
from dyad.rankings.moments import Moments
from dyad.rankings.schema import Schema, by_label
from dyad.solvers.stochastic import diverged, has_blown_up, hold_out
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import slices, steps_of
from dyadcore.trees import Trees

_MOST_OUTPUTS = 32  # up to this many labels, each gets trees of its own
_MOST_IDLE = 50  # rounds in a row without a split
_FEW_SIGHTINGS = 100  # rankings for each label
_FOLDS, _ROUNDS_A_DRAW = 10, 5
_PRIOR_SIGHTINGS = 5.0
_CELLS = 1 << 22
_DRAWN, _LARGE, _ENOUGH_HELD = 200_000, 500_000, 50_000  # dyads
_SHARE = Interval(Real, 0, 1, closed="right")


@dataclass(frozen=True)
class _Sample:
    """Rankings with LightGBM's table, and each entry's cell among its flat scores."""

    arrays: RankingArrays
    table: Floats
    cells: Ints


class BoostedPL(PLRanker, wire_name="BoostedPL"):
    """LightGBM's trees, boosted by the gradient and Hessian diagonal of the likelihood.

    The trees see context, dyad and item features, so the model ranks new items. Up to 32 plain
    labels get trees of their own; beyond that, or beside dyad features, a label is described by
    its mean position and its index or, if labels are seldom seen, by that position and its linear
    trend in the context. Only the ratios of the rankings' weights count. Fitting needs the extra
    ``[boost]``; predicting does not.

    Parameters
    ----------
    max_iter : int
        The most rounds of boosting.
    learning_rate : float
        The factor that shrinks each tree.
    max_leaf_nodes, min_samples_leaf : int
        The most leaves of a tree, and the fewest dyads in a leaf.
    max_samples : int, "auto" or None
        A round sees as many dyads, drawn at random, as so many rankings have; None is all. "auto"
        is 200,000 dyads, on data with over 500,000. Unless it is None, such data hold out only
        50,000 dyads, and keep the model of that search.
    max_features : float
        The share of the features that compete for a split.
    alpha : float
        The L2 penalty on the leaves' values.
    early_stopping : bool
        Whether to find the number of rounds on held-out rankings first. The model is then
        fitted to all rankings. With fewer than ten rankings, none is held out.
    validation_fraction : float
        The share of the rankings that early stopping holds out.
    n_iter_no_change : int
        The rounds without a better held-out loss that end the search.
    ties : {"efron", "breslow", "half", "davidson", "exact", "best_worst"}
        The likelihood of tied items, as in `BilinPL`.
    random_state : int, RandomState or None
        For the held-out rankings, and the samples of dyads and features.
    n_jobs : int, optional
        Threads; by default, all cores.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    n_iter_ : int
        The rounds that the model has.
    loss_curve_, validation_loss_curve_ : lists of floats
        The NLL of an average ranking after each round, of the final fit and of the search.
    tie_coef_, n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Ke, Meng, Finley, Wang, Chen, Ma, Ye and Liu (2017). LightGBM: a highly efficient gradient
    boosting decision tree. NeurIPS.

    Examples
    --------
    >>> from dyad import BoostedPL
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = BoostedPL(max_iter=20, min_samples_leaf=2, early_stopping=False, random_state=0)
    >>> model.fit(X, ranks).predict([[0.0], [1.0]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    _uses = frozenset({"contexts", "items", "labels", "dyads"})
    _takes_every_tie_rule = True
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "max_iter": [COUNT],
        "learning_rate": [_SHARE],
        "max_leaf_nodes": [Interval(Integral, 2, 131072, closed="both")],
        "min_samples_leaf": [COUNT],
        "max_samples": [COUNT, AUTO, None],
        "max_features": [_SHARE],
        "alpha": [NOT_NEGATIVE],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [COUNT],
        "ties": TIES,
        **COMMON,
    }
    _trends: Floats | None

    def __init__(
        self,
        *,
        max_iter: int = 1000,
        learning_rate: float = 0.05,
        max_leaf_nodes: int = 31,
        min_samples_leaf: int = 10,
        max_samples: int | str | None = "auto",
        max_features: float = 0.5,
        alpha: float = 1.0,
        early_stopping: bool = True,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 20,
        ties: str = "efron",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.max_samples = max_samples
        self.max_features = max_features
        self.alpha = alpha
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.ties = ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit(self, batch: Batch, schema: Schema) -> None:
        rng = check_random_state(self.random_state)
        weights_of = self._effective_weights
        batch = batch.take(np.flatnonzero(weights_of(batch.arrays)))
        arrays = batch.arrays
        check_labels(arrays, schema, weights_of)
        likelihood = self._likelihood.for_arrays(arrays, self._n_threads)
        if arrays.weights is not None:  # LightGBM's limits and its float32 suit weights near 1
            arrays = replace(arrays, weights=arrays.weights / arrays.weights.mean())
            batch = replace(batch, arrays=arrays)
        n_outputs = 1
        if has_plain_labels(arrays, schema) and schema.n_items <= _MOST_OUTPUTS:
            n_outputs = schema.n_items
        else:
            require_memory(
                arrays.n_entries * (16.0 * _width(schema) + 64),
                f"a row for each of {arrays.n_entries:,} dyads",
                "fit on a sample, or use PLNet",
            )
        coded = schema.uses_labels and n_outputs == 1
        seldom = coded and _is_sparse(arrays)

        def describe(part: Batch) -> tuple[Floats, Floats | None]:
            if seldom:
                return _trends_of(part)
            return 0.5 - mean_positions(part.arrays) if coded else np.empty(0), None

        def sample(part: Batch, source: Batch | None = None) -> _Sample:
            """Return rankings to train on or, with the labels as `source` shows them, to test."""
            chunk = part.arrays.chunk()
            if n_outputs == 1:
                if seldom and source is None:
                    table = _rows_out_of_fold(part, _width(schema))
                else:
                    table = _rows(part, *describe(part if source is None else source))
                return _Sample(chunk, table, np.arange(chunk.n_entries))
            rows, labels = chunk.cells()
            return _Sample(chunk, part.context_rows(schema.model), rows * n_outputs + labels)

        seed = rng.randint(2**31 - 1)
        is_large = self.max_samples is not None and arrays.n_entries > _LARGE

        def boost(train: _Sample, test: _Sample | None, rounds: int) -> Iterator[Any]:
            steps = self._boost(train, test, likelihood, n_outputs, seed, rounds, is_large)
            return steps_of(steps) if arrays.n_entries > _LARGE else steps

        share = self.validation_fraction if self.early_stopping else 0
        if is_large:
            share = min(share, max(_ENOUGH_HELD / arrays.n_entries, 50 / len(arrays)))
        held = hold_out(arrays, batch.contexts, share, schema.uses_labels, rng, weights_of)
        rounds, losses, held_losses, source = self.max_iter, [], [], batch
        rules: list[Likelihood] = []
        if len(held):
            train, test = batch.take(np.setdiff1d(np.arange(len(arrays)), held)), batch.take(held)
            for booster, loss, held_loss, rule in boost(sample(train), sample(test, train), rounds):  # noqa: B007
                rules.append(rule)
                losses.append(loss)
                held_losses.append(held_loss)
                if len(held_losses) - np.argmin(held_losses) > self.n_iter_no_change:
                    break
            rounds = int(np.argmin(held_losses)) + 1
        if len(held) and is_large:  # the few rankings that were held out are not worth a refit
            source, losses, fitted = train, losses[:rounds], rules[rounds - 1]
        else:
            history = list(boost(sample(batch), None, rounds))
            booster, losses = history[-1][0], [loss for _, loss, _, _ in history]
            fitted = history[-1][3]
        trees, values = _parse_trees(booster.model_to_string(num_iteration=rounds), n_outputs)
        if not len(trees.features):
            warn(
                "no tree could split the data, so the features have no effect; lower "
                f"min_samples_leaf (now {self.min_samples_leaf}), or use BilinPL",
                IdentifiabilityWarning,
            )
        self._trees, self._values = trees, values
        self._codes, self._trends = describe(source)
        self._n_outputs = n_outputs
        self._publish_likelihood(fitted)
        self.n_iter_ = len(self._trees.roots) // n_outputs
        self.loss_curve_, self.validation_loss_curve_ = list(losses), held_losses

    def _boost(
        self,
        train: _Sample,
        held: _Sample | None,
        likelihood: Likelihood,
        n_outputs: int,
        seed: int,
        rounds: int,
        is_large: bool,
    ) -> Iterator[tuple[Any, float, float, Likelihood]]:
        """Yield after each round the booster, its losses on both samples, and the likelihood.

        That one's own parameters follow the utilities, by a Newton step in each round.
        """
        lightgbm = import_extra("lightgbm", "boost", "BoostedPL")
        settings = {
            "objective": "none",
            "num_class": n_outputs,
            "learning_rate": self.learning_rate,
            "num_leaves": self.max_leaf_nodes,
            "min_data_in_leaf": self.min_samples_leaf,
            "feature_fraction_bynode": self.max_features,
            "lambda_l2": self.alpha,
            "max_delta_step": 3.0,  # a Newton step is too long where the likelihood is flat
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "use_missing": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": self._n_threads if train.table.size > 100_000 else 1,
            "seed": seed,
            "verbosity": -1,
        }
        share = self._drawn_share(train.arrays, is_large)
        if share < 1:
            settings |= {"bagging_fraction": share, "bagging_freq": _ROUNDS_A_DRAW}
        dataset = lightgbm.Dataset(train.table, params=settings).construct()
        booster = lightgbm.Booster(settings, dataset)
        if held is not None:
            booster.add_valid(dataset.create_valid(held.table, params=settings), "held")
        n_threads = self._n_threads

        def derivatives(scores: Floats, _: Any) -> Any:
            nonlocal likelihood
            terms = np.zeros((2, scores.size), np.float32)
            utilities = scores.ravel()[train.cells]
            scored = [(train.arrays, utilities)]
            likelihood = likelihood.refitted(lambda: scored, n_threads, roughly=True)
            terms[:, train.cells] = likelihood.newton_terms(train.arrays, utilities, n_threads)
            return terms.reshape(2, *scores.shape)

        def mean_loss(sample: _Sample, scores: Floats, _: Any = None) -> tuple[str, float, bool]:
            nll = likelihood.loss(sample.arrays, scores.ravel()[sample.cells], n_threads)[0]
            return "loss", nll / total_weight(sample.arrays, likelihood.effective_weights), False

        monitored = train if held is None else held
        chance = mean_loss(monitored, np.zeros(len(monitored.table) * n_outputs))[1]
        if not any(dataset.feature_num_bin(j) > 1 for j in range(train.table.shape[1])):
            yield booster, chance, chance, likelihood
            return
        idle = 0
        with Progress(type(self).__name__, self.verbose, unit="rounds") as progress:
            for done in range(1, rounds + 1):
                # A round finds no split if it draws only context features, which have no effect
                # by themselves; the next one draws again.
                idle = idle + 1 if booster.update(fobj=derivatives) else 0
                fitted = loss = booster.eval_train(partial(mean_loss, train))[-1][2]
                if held is not None:
                    loss = booster.eval_valid(partial(mean_loss, held))[-1][2]
                if has_blown_up(loss, chance, len(monitored.arrays)):
                    raise diverged(done, self.learning_rate, "lower it, or raise alpha")
                progress.step(loss=loss)
                yield booster, fitted, loss, likelihood
                if idle > _MOST_IDLE:
                    return

    def _drawn_share(self, arrays: RankingArrays, is_large: bool) -> float:
        """Return the share of the dyads that a round sees."""
        if self.max_samples is None:
            return 1.0
        if isinstance(self.max_samples, str):
            return _DRAWN / arrays.n_entries if is_large else 1.0
        return self.max_samples / len(arrays)

    def _sums(self, table: Floats) -> Floats:
        """Return the (rows, outputs) sums of the trees."""
        result = np.empty((len(table), self._n_outputs))
        for rows in slices(len(table), 1 + _CELLS // len(self._trees.roots)):
            values = self._values[self._trees.leaves(table[rows], self._n_threads)]
            result[rows] = values.reshape(len(values), -1, self._n_outputs).sum(axis=1)
        return result

    def _entries(self, batch: Batch) -> Floats:
        if self._n_outputs > 1:
            return super()._entries(batch)
        spans = batch.arrays.spans(1 + _CELLS // _width(self._schema))
        tables = (_rows(batch.between(*span), self._codes, self._trends) for span in spans)
        return np.concatenate([self._sums(table)[:, 0] for table in tables])

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        if self._n_outputs == 1:
            return self._matrix_from_entries(contexts, items)
        sums = self._sums(contexts)
        return by_label(sums - sums.mean(axis=1, keepdims=True), items).astype(contexts.dtype)

    def _is_sound(self) -> bool:
        schema = self._schema
        width = _width(schema) if self._n_outputs == 1 else schema.n_contexts
        return (
            super()._is_sound()
            and self._trees.is_sound(width)
            and self._values.shape == (self._trees.n_leaves,)
            and (
                self._trends is None
                or self._trends.shape == (schema.n_contexts + 1, schema.n_items)
            )
        )


def _width(schema: Schema) -> int:
    """Return the number of columns that `_rows` gives."""
    width = schema.n_contexts + schema.n_dyad_features
    if schema.items is not None:
        return width + schema.items.values.shape[1]
    return width + 2 if schema.uses_labels else width


def _is_sparse(arrays: RankingArrays) -> bool:
    """Return whether rankings hold few of the labels, and a typical label is seldom seen."""
    sightings = item_weights(arrays)
    return sparsity(arrays) > 1 and bool(np.median(sightings[sightings > 0]) < _FEW_SIGHTINGS)


def _trends_of(batch: Batch) -> tuple[Floats, Floats]:
    """Return each label's mean lead on the middle position, and its (r + 1, K) linear trend.

    Both shrink towards 0 for a label that is seldom seen. The trends' last row is the constant.
    """
    chunk = batch.arrays.chunk()
    weights, rows = chunk.spread(effective_weights(chunk)), chunk.entry_contexts()
    leads = 0.5 - mid_ranks(chunk) / chunk.spread(chunk.lengths + 1)
    shares = weights / (item_weights(chunk) + _PRIOR_SIGHTINGS)[chunk.items]
    codes = np.bincount(chunk.items, shares * leads, chunk.n_items).astype(float)
    used, rows = np.unique(rows, return_inverse=True)
    contexts = batch.contexts[used]
    moments = Moments.of(contexts, np.bincount(rows, weights).astype(float), 1)
    residuals = sparse.csr_array(
        (shares * (leads - codes[chunk.items]), (chunk.items, rows)), (chunk.n_items, len(used))
    )
    slopes = residuals @ moments.standardise(contexts) * moments.gain(centred=True)
    return codes, np.vstack([slopes.T, codes - slopes @ moments.mean])


def _rows_out_of_fold(batch: Batch, width: int) -> Floats:
    """Return `_rows` in which other rankings describe each label, so none gives itself away."""
    arrays = batch.arrays
    # Rankings that share a context stay in one fold, unless there are too few contexts.
    groups = tuning_groups(arrays, batch.contexts)
    groups = groups if groups.max() >= _FOLDS else np.arange(len(arrays))
    fold, table = groups % _FOLDS, np.empty((arrays.n_entries, width))
    for number in np.unique(fold):
        inside = fold == number
        others = batch if inside.all() else batch.take(np.flatnonzero(~inside))
        table[arrays.spread(inside)] = _rows(
            batch.take(np.flatnonzero(inside)), *_trends_of(others)
        )
    return table


def _rows(batch: Batch, codes: Floats, trends: Floats | None) -> Floats:
    """Return [x, z, y] for each entry; a label's y is its code, and its trend or else its index."""
    spans = batch.arrays.spans(_CELLS // 16)
    if len(spans) > 1:  # in pieces, which stay in cache and let Ctrl-C through
        first = _rows_at_once(batch.between(0, 1), codes, trends)
        table = np.empty((batch.arrays.n_entries, first.shape[1]))
        for span in spans:
            table[batch.arrays.entry_span(span)] = _rows_at_once(
                batch.between(*span), codes, trends
            )
        return table
    return _rows_at_once(batch, codes, trends)


def _rows_at_once(batch: Batch, codes: Floats, trends: Floats | None) -> Floats:
    chunk = batch.arrays.chunk()
    parts = [batch.contexts[chunk.entry_contexts()]]
    if chunk.features is not None:
        parts.append(chunk.features)
    if batch.table is not None:
        parts.append(batch.table[chunk.items])
    elif len(codes):
        labels = batch.items[chunk.items].astype(int)
        second = labels
        if trends is not None:
            lines = by_label(trends, labels)
            second = np.einsum("er,re->e", parts[0], lines[:-1]) + lines[-1]
        parts += [by_label(codes[None], labels).T, second[:, None]]
    return np.hstack(parts, dtype=np.float64)


def _parse_trees(text: str, n_outputs: int) -> tuple[Trees, Floats]:
    """Return the trees of LightGBM's text format, and their leaves' values."""
    trees, values = [], []
    for block in text.partition("end of trees")[0].split("\nTree=")[1:]:
        fields = dict(line.split("=") for line in block.splitlines()[1:] if "=" in line)
        features, thresholds, left, right, leaf_values = (
            np.array(fields.get(name, "").split(), float)
            for name in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        )
        trees.append(Trees.single(features, thresholds, np.column_stack([left, right])))
        values.append(leaf_values)
    if not trees:
        stump = Trees.single(*np.empty((3, 0), np.int32))
        return Trees.joined([stump] * n_outputs), np.zeros(n_outputs)
    return Trees.joined(trees), np.concatenate(values)
