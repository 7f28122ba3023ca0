"""Similarity learning by dyad ranking."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from dyad._utils.devices import open_device, require_room
from dyad._utils.frames import as_pandas, index_of
from dyad._utils.memory import require_memory
from dyad._utils.messages import Message, Option
from dyad._utils.parameters import (
    COMMON,
    COUNT,
    DEVICE,
    NOT_NEGATIVE,
    POSITIVE,
    THRESHOLD,
    Interval,
    StrOptions,
    check_k,
)
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints
from dyad.metrics.relevance import average_precision
from dyad.models.retrieval import Products, search
from dyad.models.sidra.comparisons import KINDS, FromClasses, FromList, read_classes
from dyad.persistence.estimator import Persistent
from dyad.rankings.ids import explicit_names, match_rows
from dyad.rankings.tables import Table, count_axes, read_features
from dyad.solvers.stochastic import diverged
from dyadcore.arrays import RankingArrays
from dyadcore.parallel import count_threads, ordered_map, slices
from dyadcore.process import serial_blas

_BLOCK_STEPS = 256
_MOST_DECAY = 0.1  # the share of W that the first update may take away
_SHARE_FOR_W = 0.25  # of a device's memory; the samples and a block's work need the rest
_TILE = 2048  # comparisons scored at a time
_SCORE_CELLS = 1 << 19


class _Rounded(float):
    """A number that messages show to six digits."""

    def __repr__(self) -> str:
        return f"{self:g}"


class SiDRa(Persistent, wire_name="SiDRa"):
    """A bilinear similarity xᵀWx′, learnt from class labels or comparisons.

    Each step draws two pairs of samples, of which the first should be the more similar, and
    takes a gradient step on their Plackett-Luce likelihood. W starts as the identity. The model
    sees the features divided by their root mean square norm, so their unit does not matter.

    Parameters
    ----------
    max_steps : int
        The steps of `fit`, or of one `partial_fit`. A step makes at most one update.
    learning_rate : float
        η₀, in the rate η₀ / (1 + η₀ · alpha · t) of update t.
    alpha : float
        The weight decay of an update.
    kinds : sequence of "disjoint", "shared_class" and "triplet"
        The comparisons to draw, evenly. The first pair is always of one class and the second of
        two: two others ("disjoint"), another member of that class and another class
        ("shared_class"), or a sample of the
        first pair and another class ("triplet"). "disjoint" is left out with only two classes.
    selective : bool
        Whether to learn only from comparisons that the model doubts or gets wrong.
    threshold : float
        A comparison is doubtful if the model gives it a lower probability than this.
    max_draws : int
        The candidates that a selective step looks at before it gives up.
    random_state : int, RandomState or None
        For the comparisons.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.
    device : str, optional
        A PyTorch device to fit on, such as "cuda"; by default, the compiled kernels do the work.
        The fitted model predicts on the host, without PyTorch.

    Attributes
    ----------
    coef_ : (d, d) array
        W, for features in your units. It is not symmetric: the query is on its left.
    n_iter_, n_draws_, n_updates_ : int
        The steps taken, the comparisons looked at, and those learnt from.
    n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. The model is its section 8.5, and the kinds are its Fig.
    9.

    Examples
    --------
    The first feature tells the classes apart, and the larger second one is noise.

    >>> from dyad import SiDRa
    >>> X, classes = [[1.0, 2.0], [1.0, -2.0], [-1.0, 2.0], [-1.0, -2.0]], [0, 0, 1, 1]
    >>> model = SiDRa(max_steps=200, random_state=0).fit(X, classes)
    >>> model.score(X, classes)
    1.0
    >>> model.top_k(X, 1)[0].ravel().tolist()
    [1, 0, 3, 2]
    """

    coef_: Floats
    n_iter_: int
    n_draws_: int
    n_updates_: int
    _scale: float
    _rng: np.random.RandomState
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "max_steps": [COUNT],
        "learning_rate": [POSITIVE],
        "alpha": [NOT_NEGATIVE],
        "kinds": ["array-like", StrOptions(set(KINDS))],
        "selective": ["boolean"],
        "threshold": THRESHOLD,
        "max_draws": [Interval(Integral, 1, 1000, closed="both")],
        "device": DEVICE,
        **COMMON,
    }

    def __init__(
        self,
        *,
        max_steps: int = 30_000,
        learning_rate: float = 0.1,
        alpha: float = 1e-4,
        kinds: Any = KINDS,
        selective: bool = True,
        threshold: float = 0.55,
        max_draws: int = 10,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
        device: str | None = None,
    ) -> None:
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.alpha = alpha
        self.kinds = kinds
        self.selective = selective
        self.threshold = threshold
        self.max_draws = max_draws
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn W from the identity.

        Parameters
        ----------
        X : (n, d) array, memory map, data frame or sparse matrix
            C-ordered and CSR input of float32 or float64 is not copied, and sets W's precision.
        y : (n,) labels, or (m, 3) or (m, 4) indices into X
            A row (a, b, c) says that a is more like b than like c. A row (a, b, c, d) says that
            a is more like b than c is like d.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        >>> from dyad import SiDRa
        >>> X, triplets = [[1.0, 2.0], [1.0, -2.0], [-1.0, 2.0]], [[0, 1, 2]]
        >>> SiDRa(max_steps=200, random_state=0).fit(X, triplets).score(X, triplets)
        1.0
        """
        return self._train(X, y, resume=False)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Take `max_steps` more steps on a batch.

        `coef_` changes in place, so that a large W is never held twice.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        self
            The updated model.

        Examples
        --------
        >>> from dyad import SiDRa
        >>> X, classes = [[1.0, 2.0], [1.0, -2.0], [-1.0, 2.0], [-1.0, -2.0]], [0, 0, 1, 1]
        >>> model = SiDRa(max_steps=100, random_state=0)
        >>> model.partial_fit(X, classes).partial_fit(X, classes).n_iter_
        200
        """
        return self._train(X, y, resume=hasattr(self, "coef_"))

    def _train(self, X: Any, y: Any, *, resume: bool) -> Self:
        self._validate_params()
        if self.learning_rate * self.alpha > _MOST_DECAY:
            raise ValueError(
                Message(
                    f"learning_rate={self.learning_rate:g} with ",
                    Option("alpha", _Rounded(self.alpha)),
                    f" would wipe out W at every step; their product must not exceed {_MOST_DECAY}",
                )
            )
        n_threads, device = count_threads(self.n_jobs), open_device(self.device)
        table = read_features(X, "X", n_threads)
        source = self._source(y, table)
        if resume:
            samples = self._aligned(table, "X").astype(self.coef_.dtype, copy=False)
            W = np.require(self.coef_, requirements=["C", "W"])
            scale, rng = self._scale, self._rng
        else:
            samples, rng = table.values, check_random_state(self.random_state)
            W, scale = _identity(samples, n_threads, device)

        from dyadcore.sidra import Counts, Draws, DualLearner, Learner  # Numba is slow to import

        counts = Counts(self.n_draws_, self.n_updates_) if resume else Counts()
        steps = self.n_iter_ if resume else 0
        settings: dict[str, Any] = {
            "threshold": self.threshold if self.selective else 2.0,  # above any probability
            "rate": self.learning_rate,
            "unit": scale**2,
            "decay": self.alpha,
        }
        learner: Any
        if device is not None:
            from dyadcore.torch.sidra import DeviceLearner

            require_room(device, W.nbytes / _SHARE_FOR_W, f"W, of {len(W):,} × {len(W):,} weights,")
            learner = DeviceLearner(device, W, samples, counts, **settings)
        elif not resume and DualLearner.pays(samples, self.max_steps):
            learner = DualLearner(
                W, samples, counts, self.max_steps, n_threads=n_threads, **settings
            )
        else:
            learner = Learner(W, samples, counts, n_threads=n_threads, **settings)
        tries = self.max_draws if self.selective else 1
        with (
            serial_blas(),
            Progress("SiDRa", self.verbose, unit="steps", total=self.max_steps) as progress,
        ):
            for block in gen_batches(self.max_steps, _BLOCK_STEPS):
                learner.learn(Draws(*source.draw(block.stop - block.start, tries, rng)))
                progress.step(block.stop - block.start, updates=counts.updates)
            finite = learner.finish()
        steps += self.max_steps
        if not finite:
            self.__dict__.pop("coef_", None)
            raise diverged(steps, self.learning_rate, "lower it")

        self.coef_, self._scale, self._rng = W, scale, rng
        self.n_iter_, self.n_draws_, self.n_updates_ = steps, counts.draws, counts.updates
        if not resume:
            self.n_features_in_, self._columns = len(W), table.columns
            self.__dict__.pop("feature_names_in_", None)
            if table.columns is not None and explicit_names(table.columns) is not None:
                self.feature_names_in_ = np.asarray(table.columns, dtype=object)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _is_sound(self) -> bool:
        W, d = self.coef_, self.n_features_in_
        named = self._columns is None or len(self._columns) == d
        return named and W.shape == (d, d) and W.dtype in (np.float32, np.float64)

    def _source(self, y: Any, table: Table) -> FromClasses | FromList:
        kinds = [self.kinds] if isinstance(self.kinds, str) else list(self.kinds)
        if not kinds or not set(kinds) <= set(KINDS):
            raise ValueError(f"kinds must be some of {KINDS}, not {self.kinds!r}")
        if y is None:
            raise ValueError("SiDRa requires y to be passed, but the target y is None")
        y = _as_targets(y)
        if count_axes(y) > 1:
            return FromList(y, table.values.shape[0])
        return FromClasses(_labels_for(y, table), kinds)

    def _aligned(self, table: Table, what: str) -> Any:
        return table.select_columns(self._columns, self.n_features_in_, what, "SiDRa")

    def _sides(self, A: Any, B: Any, names: tuple[str, str]) -> tuple[Any, Any]:
        check_is_fitted(self)
        queries = self._aligned(read_features(A, names[0]), names[0])
        if B is None:
            return queries, queries
        return queries, self._aligned(read_features(B, names[1]), names[1])

    def _project(self, queries: Any) -> Floats:
        return queries.astype(self.coef_.dtype, copy=False) @ self.coef_

    def similarity(self, A: Any, B: Any = None) -> Floats:
        """Return the similarity aᵀWb of each query a to each sample b.

        Parameters
        ----------
        A : (n, d) array, data frame or sparse matrix
            The queries.
        B : (m, d) array, data frame or sparse matrix, optional
            The samples; by default, A.

        Returns
        -------
        (n, m) array
            Higher is more similar.

        Examples
        --------
        >>> from dyad import SiDRa
        >>> X, classes = [[1.0, 2.0], [1.0, -2.0], [-1.0, 2.0], [-1.0, -2.0]], [0, 0, 1, 1]
        >>> model = SiDRa(max_steps=200, random_state=0).fit(X, classes)
        >>> (model.similarity([[1.0, 0.0]], X) > 0).tolist()
        [[True, True, False, False]]
        """
        queries, items = self._sides(A, B, ("A", "B"))
        size = queries.shape[0] * items.shape[0] * self.coef_.itemsize
        require_memory(size, "the matrix of similarities", "use top_k")
        return _against(self._project(queries), items)

    def top_k(self, X: Any, k: int, items: Any = None) -> tuple[Ints, Floats]:
        """Return the indices and similarities of each row's k most similar items, best first.

        The search is exact, and its memory does not grow with the number of items.

        Parameters
        ----------
        X : (n, d) array, data frame or sparse matrix
            The queries.
        k : int
            The number of items for each.
        items : (m, d) array, data frame or sparse matrix, optional
            The samples to search. By default, each row of X is matched with the other rows.

        Returns
        -------
        indices, similarities : (n, k) arrays
            The rows of `items` or of X, and how similar they are.
        """
        queries, gallery = self._sides(X, items, ("X", "items"))
        n, n_items = queries.shape[0], gallery.shape[0]
        k = check_k(k, n_items - 1 if items is None else n_items)

        def tiles(rows: slice) -> Callable[[slice], Floats]:
            return Products(self._project(queries[rows]), gallery)

        itself = sparse.eye_array(n, format="csr") if items is None else None
        return search(tiles, (n, n_items), k, self.coef_.dtype, itself, count_threads(self.n_jobs))

    def score(self, X: Any, y: Any) -> float:
        """Return the mean average precision when each row retrieves its class from the others.

        Rows that are alone in their class do not count. For comparisons, as in `fit`, it is the
        share that the model orders correctly.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        float
            From 0 to 1; higher is better.
        """
        check_is_fitted(self)
        table = read_features(X, "X")
        samples, n = self._aligned(table, "X"), table.values.shape[0]
        y = _as_targets(y)
        if count_axes(y) > 1:
            return self._agreement(samples, FromList(y, n).rows)
        codes, _ = read_classes(_labels_for(y, table))
        queries = np.flatnonzero(np.bincount(codes)[codes] > 1)
        if not len(queries):
            raise ValueError("every class is a singleton, so no row has anything to retrieve")

        def total(part: slice) -> float:
            rows = queries[part]
            others = rows[:, None] != np.arange(n)
            relevant = (codes[rows, None] == codes)[others]
            offsets = np.arange(len(rows) + 1) * (n - 1)
            arrays = RankingArrays(offsets, np.zeros(len(relevant), np.int32), n)
            similarities = _against(self._project(samples[rows]), samples)[others]
            return float(average_precision(arrays, relevant, similarities).sum())

        parts = slices(len(queries), max(1, _SCORE_CELLS // n))
        return sum(ordered_map(total, parts, count_threads(self.n_jobs))) / len(queries)

    def _agreement(self, samples: Any, comparisons: Ints) -> float:
        correct = 0
        for part in slices(len(comparisons), _TILE):
            a, b, c, d = (samples[column] for column in comparisons[part].T)
            margins = (b * self._project(a)).sum(axis=1) - (d * self._project(c)).sum(axis=1)
            correct += int(np.count_nonzero(margins > 0))
        return correct / len(comparisons)


def _as_targets(y: Any) -> Any:
    y = as_pandas(y)
    return list(y) if isinstance(y, Iterator) else y


def _labels_for(y: Any, table: Table) -> Any:
    if hasattr(y, "iloc"):
        y = y.iloc[match_rows(index_of(y), table.ids, "y")]
    y = y if isinstance(y, list | tuple) else np.asarray(y)
    if count_axes(y) != 1 or len(y) != table.values.shape[0]:
        raise ValueError(f"y must have one label for each of X's {table.values.shape[0]} rows")
    return y


def _identity(samples: Any, n_threads: int, device: Any) -> tuple[Floats, float]:
    """Return the identity for features of unit mean square norm, and the factor that makes it."""
    from dyadcore.sidra import identity, mean_square_norm

    d = samples.shape[1]
    require_memory(
        float(d) * d * samples.dtype.itemsize,
        f"W, of {d:,} × {d:,} weights,",
        "use float32 or fewer features",
    )
    mean_square = (
        device.mean_square_norm(samples) if device else mean_square_norm(samples, n_threads)
    )
    limit = float(np.finfo(samples.dtype).max) ** 0.25
    if not 1 / limit < mean_square < limit:
        raise ValueError(f"the rows of X have a mean square norm of {mean_square:g}; rescale them")
    return identity(d, 1 / mean_square, samples.dtype, n_threads), 1 / mean_square


def _against(projected: Floats, items: Any) -> Floats:
    return projected @ items.astype(projected.dtype, copy=False).T
