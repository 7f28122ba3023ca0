"""A stack of Plackett-Luce models."""

from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from dyad._utils.messages import IdentifiabilityWarning, Message, Option, silenced
from dyad._utils.parameters import COMMON, Interval
from dyad._utils.progress import Progress
from dyad._utils.typing import Flags, Floats
from dyad.likelihood import TIES
from dyad.models.base import PLRanker, Ranker, check_labels
from dyad.models.ibpl import IBPL
from dyad.models.linear.estimators import BilinPL
from dyad.models.plnet.estimator import PLNet
from dyad.models.stacking import stack_weights
from dyad.models.trees.boosted import BoostedPL
from dyad.models.trees.forest import ForestPL, has_plain_labels
from dyad.rankings.algebra import concatenate, item_weights
from dyad.rankings.batch import Batch, LabelledItems, features_of, labels_of
from dyad.rankings.contexts import tuning_groups
from dyad.rankings.outliers import warn_about_outliers, without_tiny_weights
from dyad.rankings.schema import Schema
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import slices

_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 1500, 4000  # rankings, for a handful of weights
_ENOUGH_ENTRIES = 100_000  # held out, where rankings are long
_ENOUGH_TO_TRAIN = 10_000  # rankings in a fold
_MOST_FOREST_LABELS, _LONGEST_FOR_PAIRS = 1000, 32
_MOST_OPTIONAL_CELLS = 2e7  # rankings times items, for forests beside item features
_REFERENCES = 32  # known items, whose mean utility places the new ones
_RUN = 2048


class EnsemblePL(PLRanker, wire_name="EnsemblePL"):
    """A weighted sum of other models' utilities, with weights fitted on held-out likelihood.

    The weights are not negative and need not sum to 1, so they also calibrate the probabilities.
    Once they are found, each member that matters is fitted to all the data.

    Parameters
    ----------
    estimators : list of unfitted rankers, optional
        By default `BilinPL` with item effects, `PLNet` and, for at most 1,000 items with context
        features and no dyad features, a `ForestPL` with each splitter, `pairwise` on rankings of
        up to 32. Members without a `random_state` get one from this model's.
    cv : int
        The folds of contexts. On large data, only as many are run as hold out 1,500 rankings, or
        fewer if they are long. Each trains on at most 10,000, and tests on at most 4,000.
    ties : {"efron", "breslow"}
        The likelihood of tied items, for the weights and the default members.
    random_state : int, RandomState or None
        For the folds and the members.
    n_jobs : int, optional
        Threads of the default members; by default, all cores.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    estimators_ : list of fitted rankers
        Without those that would have given under 1% of the utilities' spread.
    weights_ : (members,) array
        New items are ranked by the members that use item features, with weights fitted to
        those alone. A member that only serves new items has the weight 0 here.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Breiman (1996). Stacked regressions. Machine Learning 24.

    Examples
    --------
    >>> from dyad import IBPL, EnsemblePL, LinPL
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> members = [LinPL(alpha=1), IBPL(n_neighbors=5)]
    >>> model = EnsemblePL(estimators=members, cv=2, random_state=0).fit(X, ranks)
    >>> model.predict([[0.1], [0.9]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    _uses = frozenset({"contexts", "items", "labels", "dyads"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimators": [list, tuple, None],
        "cv": [Interval(Integral, 2, None, closed="left")],
        "ties": TIES,
        **COMMON,
    }
    _weights_for_new: Floats | None
    _unseen: Flags | None  # items of the training table that no ranking held, which are new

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

    @property
    def _inputs(self) -> frozenset[str]:
        return self._uses | {"ids"}

    def _unused_sides(self) -> dict[str, str]:
        causes = super()._unused_sides()
        if self.estimators is not None:
            taken = {side for member in self.estimators for side in member._inputs}
            cause = "none of its estimators takes them, as BilinPL and PLNet do"
            causes |= {side: cause for side in ("contexts", "items", "dyads") if side not in taken}
        return causes

    def _members(self, batch: Batch, schema: Schema, rng: np.random.RandomState) -> list[Ranker]:
        members = self.estimators
        if members is None:
            options: dict[str, Any] = {"ties": self.ties, "n_jobs": self.n_jobs, "verbose": False}
            members = [BilinPL(item_effects=True, **options), PLNet(**options)]
            if _suits_forests(batch.arrays, schema):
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
            by_label = schema.uses_ids and "labels" in member._inputs
            if schema.items is not None and "items" not in member._inputs and not by_label:
                problem = (
                    f"{type(member).__name__} ignores item features, so it cannot join a stack "
                    "that ranks items by them; leave it out, or build the rankings without "
                )
                raise ValueError(Message(problem, Option("items")))
            if getattr(member, "random_state", 0) is None:
                member.set_params(random_state=rng.randint(2**31 - 1))
        return members

    def _fit(self, batch: Batch, schema: Schema) -> None:
        self._likelihood.require_stagewise(type(self).__name__)
        rng = check_random_state(self.random_state)
        given = batch
        batch = batch.take(np.flatnonzero(self._likelihood.effective_weights(batch.arrays)))
        arrays = without_tiny_weights(batch.arrays)
        batch = replace(batch, arrays=arrays)
        members = self._members(batch, schema, rng)
        by_features = np.array(["items" in member._inputs for member in members])
        by_ids = np.array(["ids" in member._inputs for member in members]) | ~by_features
        by_ids &= _has_labelled_items(arrays, schema)
        check_labels(arrays, schema)
        # Rankings that share a context stay in one fold, so that memorising it gains nothing.
        groups = tuning_groups(arrays, batch.contexts)
        groups = groups if groups.any() else np.arange(len(arrays))
        fold = rng.permutation(groups.max() + 1)[groups] % self.cv
        sizes = np.bincount(fold) if fold.any() else np.empty(0)
        enough = np.clip(_ENOUGH_ENTRIES * len(arrays) / arrays.n_entries, 200, _ENOUGH_HELD_OUT)
        n_folds = min(len(sizes), 1 + int(np.searchsorted(np.cumsum(sizes), enough)))

        held, utilities, as_new = [], [], []
        total = (n_folds + 1) * len(members)
        with (
            Progress(schema.model, self.verbose, unit="fits", total=total) as progress,
            # The weights make up for a member that a heavy tail defeats.
            silenced(UserWarning, match=r"\w+: column .* has (a heavy tail|stray values):"),
        ):

            def fitted(member: Ranker, train: Batch) -> Ranker:
                member_schema = _schema_for(member, schema)
                member = clone(member)
                member._fit_aligned(_batch_for(train, member_schema), member_schema)
                progress.step()
                return member

            # A fold may lack a label; `check_labels` has warned about the whole data.
            with silenced(IdentifiabilityWarning):
                for number in range(n_folds):
                    rows = np.flatnonzero(fold != number)
                    if len(rows) > _ENOUGH_TO_TRAIN:
                        rows = np.sort(rng.choice(rows, _ENOUGH_TO_TRAIN, replace=False))
                    tested_rows = np.flatnonzero(fold == number)
                    step = 1 + (len(tested_rows) - 1) // _MOST_HELD_OUT
                    train, test = batch.take(rows), batch.take(tested_rows[::step])
                    held.append(replace(test.arrays, features=None, context=None, varying=False))
                    trained = [fitted(member, train) for member in members]
                    utilities.append([_entries_of(member, test) for member in trained])
                    if by_ids.any():
                        strangers = LabelledItems(test.table, np.full(schema.n_items, -1))
                        test = replace(test, items=strangers)
                        as_new.append(
                            [_entries_of(m, test) for m in compress(trained, by_features)]
                        )
                weights = np.full(len(members), 1 / len(members))
                for_new = by_features / max(1, by_features.sum())
                if held:
                    tested = concatenate(held).chunk()
                    weights = self._stack(tested, np.hstack(utilities), weights)
                # What members know of an item by its id is of no use for a new one.
                if not weights[by_ids].any():
                    for_new = np.zeros(len(members))
                elif held and by_features.any():
                    uniform = for_new[by_features]
                    for_new[by_features] = self._stack(tested, np.hstack(as_new), uniform)
            kept: Flags = weights + for_new > 0
            with silenced(IdentifiabilityWarning, match="the(se)? labels"):
                members = [fitted(member, batch) for member in compress(members, kept)]
        if not all(isinstance(member, ForestPL | BoostedPL | IBPL) for member in members):
            warn_about_outliers(given, schema)
        self.estimators_, self.weights_ = members, weights[kept]
        self._weights_for_new = for_new[kept] if for_new.any() else None
        unseen = item_weights(arrays) == 0
        self._unseen = unseen if for_new.any() and unseen.any() else None

    def _stack(self, arrays: RankingArrays, utilities: Floats, uniform: Floats) -> Any:
        return stack_weights(self._likelihood, arrays, utilities, uniform, self._n_threads)

    def _weighted(self) -> list[tuple[float, Ranker]]:
        return [(float(w), m) for w, m in zip(self.weights_, self.estimators_, strict=True)]

    def _entries(self, batch: Batch) -> Floats:
        utilities = np.sum([w * _entries_of(m, batch) for w, m in self._weighted() if w], axis=0)
        new = self._new(batch.items)
        if new.any():
            chunk = batch.arrays.chunk()
            entries = np.flatnonzero(new[chunk.items])
            rows, columns = chunk.entry_contexts()[entries], chunk.items[entries]
            # Runs of entries, so that the block of their contexts and items stays small.
            for run in slices(len(entries), _RUN):
                contexts, row = np.unique(rows[run], return_inverse=True)
                items, column = np.unique(columns[run], return_inverse=True)
                block = self._corrections(batch.contexts[contexts], batch.items[items])
                utilities[entries[run]] += block[row, column]
        return utilities

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        parts = [w * _matrix_of(m, contexts, items) for w, m in self._weighted() if w]
        utilities = np.sum(parts, axis=0).astype(parts[0].dtype, copy=False)
        new = np.flatnonzero(self._new(items))
        if len(new):
            utilities[:, new] += self._corrections(contexts, items[new])
        return utilities

    def _new(self, items: Any) -> Flags:
        """Return the items that the second set of weights is for."""
        if self._weights_for_new is None:
            return np.zeros(items.shape[0], bool)
        labels = labels_of(items)
        return labels < 0 if self._unseen is None else (labels < 0) | self._unseen[labels]

    def _corrections(self, contexts: Floats, items: LabelledItems) -> Any:
        """Return what the second set of weights adds to new items' utilities.

        A member's level in a context is arbitrary, so only gaps from known items are reweighted.
        """
        assert self._weights_for_new is not None
        table = self._schema.candidates(None)
        seen = np.flatnonzero(~self._new(table))
        known, total = table[seen[:: 1 + (len(seen) - 1) // _REFERENCES]], 0.0
        for w, member in zip(self._weights_for_new - self.weights_, self.estimators_, strict=True):
            if member._schema.items is not None:
                level = _matrix_of(member, contexts, known).mean(axis=1, keepdims=True)
                total = total + w * (_matrix_of(member, contexts, items) - level)
        return total

    def _is_sound(self) -> bool:
        return (
            super()._is_sound()
            and any(w for w, _ in self._weighted())
            and (self._unseen is None or self._unseen.shape == (self._schema.n_items,))
            and (
                self._weights_for_new is None
                or (self._schema.uses_ids and self._weights_for_new.shape == self.weights_.shape)
            )
            and all(
                isinstance(member, Ranker)
                and member._schema.n_items == self._schema.n_items
                and member._schema.uses_labels <= _schema_for(member, self._schema).uses_labels
                and member._schema.uses_ids <= self._schema.uses_ids
                and member._schema.widths == _schema_for(member, self._schema).widths
                for member in self.estimators_
            )
        )


def _has_labelled_items(arrays: RankingArrays, schema: Schema) -> bool:
    """Return whether items have ids beside their features, and nothing depends on the entry."""
    return schema.uses_ids and not schema.n_dyad_features and not arrays.varying


def _suits_forests(arrays: RankingArrays, schema: Schema) -> bool:
    if schema.n_items > _MOST_FOREST_LABELS:
        return False
    if _has_labelled_items(arrays, schema):
        return schema.n_contexts > 0 and len(arrays) * schema.n_items <= _MOST_OPTIONAL_CELLS
    return has_plain_labels(arrays, schema)


def _schema_for(member: Ranker, schema: Schema) -> Schema:
    """Return a member's schema; to one that takes no item features, the items are labels."""
    inputs = member._inputs
    if schema.uses_labels and "item_effects" in inputs and "labels" not in inputs:
        raise ValueError(
            f"in a stack of labels, {type(member).__name__} cannot have item effects; use LinPL, "
            "which also takes dyad features"
        )
    if schema.uses_ids and "items" not in inputs:
        encodings = replace(schema.encodings, items=None)
        schema = replace(schema, items=None, encodings=encodings, uses_labels=True, uses_ids=False)
    schema = replace(schema, uses_ids=schema.uses_ids and "ids" in inputs)
    return schema.narrowed(type(member).__name__, inputs)


def _items_for(items: Any, schema: Schema) -> Any:
    """Return the stack's items in the form that a member with this schema takes."""
    if not isinstance(items, LabelledItems) or schema.uses_ids:
        return items
    return labels_of(items) if schema.items is None else features_of(items)


def _batch_for(batch: Batch, schema: Schema) -> Batch:
    return replace(batch.narrowed(schema), items=_items_for(batch.items, schema))


def _entries_of(member: Ranker, batch: Batch) -> Floats:
    return np.asarray(member._entries(_batch_for(batch, member._schema)), np.float64)


def _matrix_of(member: Ranker, contexts: Floats, items: Any) -> Floats:
    schema = member._schema
    return member._matrix(contexts[:, : schema.n_contexts], _items_for(items, schema))
