"""The Plackett-Luce network."""

from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from dyad._utils.memory import require_memory
from dyad._utils.messages import warn
from dyad._utils.parameters import (
    AUTO,
    COMMON,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    Interval,
    StrOptions,
)
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats
from dyad.likelihood import TIES
from dyad.likelihood.base import Likelihood
from dyad.models.online import OnlinePL
from dyad.models.parametric import Training
from dyad.models.plnet.utility import NetworkUtility
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments, Moments, carry_over
from dyad.rankings.outliers import (
    indicators,
    is_one_hot,
    with_plain_indicators,
)
from dyad.rankings.schema import Schema
from dyad.solvers import epochs, joint
from dyad.solvers.checkpoint import Checkpoint
from dyad.solvers.objective import Objective, Point
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import IdentityPreconditioner
from dyad.solvers.stats import DataStats
from dyadcore.network import ACTIVATIONS, Network

_MOST_HELD_OUT = 100_000  # of data in several parts, since these rankings stay in memory
_WEIGHT_PER_ALPHA = 5000.0  # with less, the penalty shapes the fit


class PLNet(OnlinePL, wire_name="PLNet"):
    """The Plackett-Luce network: utility = a multilayer perceptron on [x, z, y].

    It takes whichever of context features x, dyad features z and item features y the data have;
    without item features, y is one-hot. Features are standardised inside the model. It minimises
    Σ weight · NLL + (alpha / 2) ‖parameters‖².

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of ints
        The units of each hidden layer.
    activation : {"sigmoid", "tanh", "relu"}
        That of the hidden units.
    solver : {"adam", "sbp", "lbfgs"}
        Mini-batch Adam, on BLAS and threads; staged back-propagation, which takes a plain gradient
        step for each ranking, on one thread; or full-batch L-BFGS, which can run on a cluster.
        L-BFGS holds nothing out, so on small data raise `alpha`.
    alpha : float
        The L2 penalty.
    learning_rate : float or "auto"
        The first rate. It is halved on each plateau, and the fifth plateau ends training.
    batch_size : int or "auto"
        Rankings in each of Adam's steps; "auto" grows with the data, up to 256.
    max_iter : int
        The most epochs, or iterations of L-BFGS.
    early_stopping : bool
        Whether to hold out rankings, watch their loss rather than the training loss, and restore
        the weights that were best for them. With fewer than ten rankings, none is held out.
        Where the contexts are ids with about one ranking each, entries are held out instead.
    validation_fraction : float
        The share of the rankings that early stopping holds out.
    n_iter_no_change : int
        The epochs without progress that make a plateau; more on fewer than 2,000 rankings.
    tol : float
        The least gain that is progress, as a share of the loss of equal utilities. L-BFGS stops
        when the gradient of an average ranking is below `tol` times the root of that loss.
    ties : {"efron", "breslow", "half", "davidson", "exact", "best_worst"}
        The likelihood of tied items, as in `BilinPL`.
    random_state : int, RandomState or None
        For the first weights, the held-out rankings and the order of the others.
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    coefs_, intercepts_ : lists of arrays
        Each layer's weights and each hidden layer's biases, for features in your units. The
        first layer's rows are those of x, z and y, in that order. The output has no bias.
    loss_curve_, validation_loss_curve_ : lists of floats
        The NLL of an average ranking, for each epoch.
    n_iter_, best_iter_ : int
        The epochs that were run, and the one whose weights the model has.
    tie_coef_, n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. The model is its section 6, and "sbp" its Algorithm 2.

    Examples
    --------
    The order turns twice along the feature, which no linear model can follow.

    >>> from dyad import PLNet
    >>> X, ranks = [[-1.0], [0.0], [1.0]] * 10, [[1, 2], [2, 1], [1, 2]] * 10
    >>> model = PLNet(hidden_layer_sizes=8, activation="tanh", solver="lbfgs", random_state=0)
    >>> model.fit(X, ranks).predict(X[:3]).tolist()
    [[1, 2], [2, 1], [1, 2]]
    """

    _uses = frozenset({"contexts", "items", "labels", "dyads", "sparse"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "solver": [StrOptions({"adam", "sbp", "lbfgs"})],
        "alpha": [NOT_NEGATIVE],
        "learning_rate": [POSITIVE, AUTO],
        "batch_size": [COUNT, AUTO],
        "max_iter": [COUNT],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [COUNT],
        "tol": [NOT_NEGATIVE],
        "ties": TIES,
        **COMMON,
    }

    def __init__(
        self,
        *,
        hidden_layer_sizes: Any = (64,),
        activation: str = "sigmoid",
        solver: str = "adam",
        alpha: float = 0.01,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        max_iter: int = 2000,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        tol: float = 1e-4,
        ties: str = "efron",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.ties = ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _train(self, training: Training) -> None:
        stats, checkpoint = training.stats, training.checkpoint
        rng = checkpoint.first_rng(check_random_state(self.random_state))
        training.warn_about_data(_WEIGHT_PER_ALPHA * self.alpha, tails=True)
        # A checkpoint without the mark is of a network that standardised its indicators.
        plain = not checkpoint.state or "plain_indicators" in checkpoint.state
        network = self._shape(training.schema, stats.moments, plain_indicators=plain)
        plain = not np.array_equal(network.gain, _gain(stats.moments, False))
        marks = {"plain_indicators": True} if plain else {}
        has_ids = plain and _has_private_ids(stats)
        utility = NetworkUtility(network, stats.dtype, training.n_threads)
        state, objective = _first_state(utility, rng), training.objective(utility)
        unit = "iterations" if self.solver == "lbfgs" else "epochs"
        with Progress(training.schema.model, self.verbose, unit=unit) as progress:
            if self.solver == "lbfgs":
                ended, likelihood = self._minimise(objective, state, progress, checkpoint, marks)
                best, seen = len(state.losses), stats.label_weights > 0
            else:
                share = self.validation_fraction if self.early_stopping else 0
                if len(training.local_parts) > 1:
                    share = min(share, _MOST_HELD_OUT / stats.n_informative)
                data = epochs.TrainingSet(objective, share, network.labels, rng, by_entry=has_ids)
                state, best, ended = epochs.train(
                    data,
                    state,
                    self._steps(data, network, data.weight),
                    rng,
                    max_iter=self.max_iter,
                    patience=self.n_iter_no_change,
                    tol=self.tol,
                    progress=progress,
                    checkpoint=checkpoint,
                    marks=marks,
                )
                seen, likelihood = data.seen, data.likelihood
        if not ended:
            warn(
                f"PLNet was still improving after max_iter={self.max_iter} {unit}; raise it",
                ConvergenceWarning,
            )
        self._publish_likelihood(likelihood)
        self._finish(network, state, stats.moments, stats.weight, seen, best)

    def _minimise(
        self,
        objective: Objective,
        state: epochs.State,
        progress: Progress,
        checkpoint: Checkpoint,
        marks: dict[str, Any],
    ) -> tuple[bool, Likelihood]:
        """Run L-BFGS on the state; return whether it converged, and the fitted likelihood."""
        theta = checkpoint.state.get("theta", state.w).reshape(objective.size).astype(np.float64)
        state.losses = checkpoint.state.get("losses", [])

        def record(point: Point, penalty: Penalty) -> None:
            progress.step(loss=penalty.value(point))
            state.losses.append(point.nll / objective.stats.weight)
            checkpoint.keep({"theta": point.theta, "losses": state.losses, **marks})

        solution, likelihood = joint.solve(
            objective,
            objective.at(theta),
            IdentityPreconditioner(objective),
            Penalty.uniform(objective.utility.blocks, self.alpha),
            tol=self.tol,
            max_iter=self.max_iter - len(state.losses),
            callback=record,
        )
        state.w = solution.point.theta.astype(state.w.dtype)
        return solution.converged, likelihood

    def _continue(self, training: Training) -> None:
        rng, stats = check_random_state(self.random_state), training.stats
        moments, weight, seen = stats.moments, stats.weight, stats.label_weights > 0
        fitted = self.__sklearn_is_fitted__()
        plain = True
        if fitted:
            moments, weight = self._moments + moments, self._weight + weight
            # A network that has standardised its indicators goes on doing so.
            plain = not np.allclose(self._network.gain, _gain(self._moments, False), atol=0)
        else:
            training.warn_about_data(_WEIGHT_PER_ALPHA * self.alpha, tails=True)
        network = self._shape(training.schema, moments, plain_indicators=plain)
        state = _first_state(NetworkUtility(network, stats.dtype), rng)
        if fitted:
            before = self._network
            if (network.widths, network.activation) != (before.widths, before.activation):
                raise ValueError("the layers have changed since the last fit, so call fit again")
            # New labels keep their first weights, at the end.
            old, new = deepcopy(self._solver_state), state
            state = replace(
                old,
                w=np.append(old.w, new.w[len(old.w) :].astype(old.w.dtype)),
                moments=np.pad(old.moments, [(0, 0), (0, len(new.w) - len(old.w))]),
            )
            (first, *_), (biases, *_) = network.layers(state.w)
            factors, gain = carry_over(self._network.gain, network.gain)
            biases += ((network.centre - self._network.centre) * gain) @ first[: len(gain)]
            first[: len(gain)] *= factors[:, None]
            if network.labels:
                seen[: len(self._seen)] |= self._seen
        utility = NetworkUtility(network, state.w.dtype, training.n_threads)
        data = epochs.TrainingSet(training.objective(utility), 0, network.labels, rng)
        epochs.epoch(data, state, self._steps(data, network, weight), rng)
        self._finish(network, state, moments, weight, seen, len(state.losses))

    def _shape(self, schema: Schema, moments: FeatureMoments, *, plain_indicators: bool) -> Network:
        widths = tuple(np.ravel(self.hidden_layer_sizes).tolist())
        if not widths or not all(isinstance(width, int) and width > 0 for width in widths):
            raise ValueError(
                f"hidden_layer_sizes must be one or more positive whole numbers, not "
                f"{self.hidden_layer_sizes!r}; for a model without hidden layers use BilinPL"
            )
        network = Network(
            widths,
            ACTIVATIONS.index(self.activation),
            schema.n_contexts,
            schema.n_dyad_features,
            schema.widths[1],
            schema.uses_labels,
            _centre(moments, plain_indicators),
            _gain(moments, plain_indicators),
        )
        require_memory(64.0 * network.size, f"fitting {network.size:,} weights", "use fewer units")
        return network

    def _steps(self, data: epochs.TrainingSet, network: Network, weight: float) -> epochs.Steps:
        n, batch_size = data.n, None
        if self.solver == "sbp":
            # A ranking's gradient grows with its length, and the output's with the last width.
            rate = 0.3 / np.sqrt(data.length * network.widths[-1])
            rate /= 1 if self.activation == "sigmoid" else 4
        else:
            auto = int(np.clip(np.sqrt(n), 8, 256))
            batch_size = auto if isinstance(self.batch_size, str) else min(int(self.batch_size), n)
            rate = 0.02 if self.activation == "sigmoid" else 0.01
        if not isinstance(self.learning_rate, str):
            rate = self.learning_rate
        return epochs.Steps(float(rate), self.alpha / weight, batch_size)

    def _finish(
        self,
        network: Network,
        state: epochs.State,
        moments: FeatureMoments,
        weight: float,
        seen: Any,
        best: int,
    ) -> None:
        self._network, self._solver_state, self._moments = network, state, moments
        self._weight, self._seen = weight, seen
        self.loss_curve_, self.validation_loss_curve_ = state.losses, state.validation_losses
        self.n_iter_, self.best_iter_ = len(state.losses), best

    @property
    def coefs_(self) -> list[Floats]:
        """Each layer's weights."""
        return self._in_user_units()[0]

    @property
    def intercepts_(self) -> list[Floats]:
        """Each hidden layer's biases."""
        return self._in_user_units()[1]

    def _in_user_units(self) -> tuple[list[Floats], list[Floats]]:
        check_is_fitted(self)
        network, w = self._for_items(np.arange(self.n_items_))
        weights, biases = network.layers(w.copy())
        scaled = weights[0][: len(network.gain)]
        scaled *= network.gain[:, None]
        biases[0] -= network.centre @ scaled
        return weights, biases

    def _is_sound(self) -> bool:
        network, state, schema = self._network, self._solver_state, self._schema
        r, c, d = schema.widths
        n_scaled = network.n_inputs - network.labels * network.n_item_inputs
        return (
            super()._is_sound()
            and (network.n_contexts, network.n_item_inputs, network.n_dyad_features) == (r, c, d)
            and self._moments.has_widths(r, None if schema.items is None else c, d)
            and network.labels == schema.uses_labels
            and min(network.widths) > 0
            and 0 <= network.activation < len(ACTIVATIONS)
            and network.centre.shape == network.gain.shape == (n_scaled,)
            and state.w.shape == (network.size,)
            and state.moments.shape == (2, network.size)
            and state.moments.dtype == state.w.dtype
        )

    def _for_items(self, items: Any) -> tuple[Network, Floats]:
        """Return the network with a row for each of these labels: the mean one if it is unseen."""
        network, w = self._network, self._solver_state.w
        if not network.labels:
            return network, w
        cut = len(w) - network.n_item_inputs * network.widths[0]
        known = w[cut:].reshape(network.n_item_inputs, -1)
        rows = known[items]
        unseen = (items < 0) | ~self._seen[items]
        if unseen.any():
            rows[unseen] = known[self._seen].mean(axis=0)
        return replace(network, n_item_inputs=len(items)), np.append(w[:cut], rows)

    def _entries(self, batch: Batch) -> Floats:
        network, w = self._for_items(batch.items)
        utility = NetworkUtility(network, w.dtype, self._n_threads)
        return utility.forward(utility.prepare(batch, self._likelihood), w)


def _sides(moments: FeatureMoments) -> list[Moments]:
    return [side for side in (moments.contexts, moments.dyads, moments.items) if side]


def _centre(moments: FeatureMoments, plain_indicators: bool) -> Floats:
    """Return the columns' means, but 0 for one-hot items, which then act as labels do."""
    centre = np.concatenate([side.mean for side in _sides(moments)])
    if plain_indicators and moments.items is not None and is_one_hot(moments.items):
        centre[-len(moments.items.mean) :] = 0
    return centre


def _gain(moments: FeatureMoments, plain_indicators: bool) -> Floats:
    sides = [with_plain_indicators(s) if plain_indicators else s for s in _sides(moments)]
    return np.concatenate([side.gain(centred=True) for side in sides])


def _has_private_ids(stats: DataStats) -> bool:
    """Return whether most contexts have one indicator that few other rankings share.

    Nothing that is learnt about such contexts can help a ranking that is held out whole.
    """
    contexts, n = stats.moments.contexts, stats.n_informative
    shares = contexts.mean[indicators(contexts) & (contexts.mean < min(0.1, 5 / n))]
    return not stats.varying and len(shares) > 0.6 * n and 0.8 < shares.sum() < 1.2


def _first_state(utility: NetworkUtility, rng: np.random.RandomState) -> epochs.State:
    return epochs.State(utility.start(rng), np.zeros((2, utility.size), utility.dtype))
