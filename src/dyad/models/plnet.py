"""The Plackett-Luce network."""

from copy import deepcopy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from dyad._progress import Progress
from dyad._warnings import warn
from dyad.models.base import N_JOBS, TIES, VERBOSE, warn_about_labels
from dyad.models.inputs import Dyads, Schema
from dyad.models.online import OnlineRanker
from dyad.optimize import epochs
from dyad.optimize.scaling import FeatureMoments, carry_over
from dyadcore.design import common_dtype
from dyadcore.likelihood import compared_groups
from dyadcore.lists import Floats, Ints, Lists
from dyadcore.memory import require_memory
from dyadcore.network import ACTIVATIONS, Evaluator, Network
from dyadcore.parallel import serial_blas

_FEWEST_TO_VALIDATE = 10


class PLNet(OnlineRanker):
    """The Plackett-Luce network (section 6): utility = a multilayer perceptron on [x, z, y].

    It takes whichever of context features x, dyad features z and item features y the data have;
    without item features, y is one-hot. Features are standardised inside the model. It minimises
    Σ weight · NLL + (alpha / 2) ‖parameters‖².

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of ints
    activation : {"sigmoid", "tanh", "relu"}
    solver : {"adam", "sbp"}
        Mini-batch Adam, on BLAS and threads; or the paper's staged back-propagation, which
        takes a plain gradient step for each ranking (Algorithm 2), on one thread.
    alpha : float
    learning_rate : float or "auto"
        The first rate. It is halved on each plateau, and the fifth plateau ends training.
    batch_size : int or "auto"
        Rankings in each of Adam's steps; "auto" grows with the data, up to 256.
    max_iter : int
        The most epochs.
    early_stopping : bool
        Whether to hold out rankings, watch their loss rather than the training loss, and restore
        the weights that were best for them. With fewer than ten rankings, none is held out.
    validation_fraction : float
    n_iter_no_change : int
        The epochs without progress that make a plateau; more on fewer than 2,000 rankings.
    tol : float
        The least gain that is progress, as a share of the loss of equal utilities.
    ties : {"efron", "breslow"}
    random_state : int, RandomState or None
    n_jobs : int, optional
        Threads; by default, all cores. The result does not depend on it.
    verbose : bool or "auto"

    Attributes
    ----------
    coefs_, intercepts_ : lists of arrays
        Each layer's weights and each hidden layer's biases, for features in your units. The
        first layer's rows are those of x, z and y, in that order. The output has no bias.
    loss_curve_, validation_loss_curve_ : lists of floats
        The NLL of an average ranking, for each epoch.
    n_iter_, best_iter_ : int
        The epochs that were run, and the one whose weights the model has.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.
    """

    _uses = frozenset({"contexts", "items", "labels", "dyads"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "hidden_layer_sizes": ["array-like", Interval(Integral, 1, None, closed="left")],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "solver": [StrOptions({"adam", "sbp"})],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "batch_size": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "ties": TIES,
        "random_state": ["random_state"],
        "n_jobs": N_JOBS,
        "verbose": VERBOSE,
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

    def _fit(self, dyads: Dyads, schema: Schema) -> None:
        rng, evidence = check_random_state(self.random_state), dyads.lists.evidence()
        with serial_blas(), Progress(schema.model, self.verbose, unit="epochs") as progress:
            moments = self._measure(dyads)
            network = self._shape(schema, moments)
            state = _first_state(network, dyads, rng)
            whole = self._evaluator(network, dyads, state.w)
            held = self._hold_out(dyads.lists, schema, rng)
            data, validation = (
                (whole.without(held), whole.only(held)) if len(held) else (whole, None)
            )
            steps = self._steps(data, float(data.lists.evidence().sum()))
            best, ended = epochs.train(
                data,
                validation,
                state,
                steps,
                rng,
                max_iter=self.max_iter,
                patience=self.n_iter_no_change,
                tol=self.tol,
                progress=progress,
            )
        if schema.uses_labels:
            warn_about_labels(dyads.lists, compared_groups(dyads.lists), schema)
        if not ended:
            warn(
                f"PLNet was still improving after max_iter={self.max_iter} epochs; raise it",
                ConvergenceWarning,
            )
        seen = data.lists.item_evidence() > 0
        self._finish(network, state, moments, float(evidence.sum()), seen, best)

    def _hold_out(self, lists: Lists, schema: Schema, rng: np.random.RandomState) -> Ints:
        """Draw the validation rankings, but leave each label some training."""
        rows = np.flatnonzero(weights := lists.evidence())
        if not self.early_stopping or len(rows) < _FEWEST_TO_VALIDATE:
            return rows[:0]
        size = int(np.clip(round(self.validation_fraction * len(rows)), 1, len(rows) - 1))
        held = rng.permutation(rows)[:size]
        if not schema.uses_labels:
            return held
        weights[held] = 0
        untrained, own = replace(lists, weights=weights).item_evidence() == 0, lists.take(held)
        return held[~own.reduce(np.logical_or, untrained[own.items])]

    def _continue(self, dyads: Dyads, schema: Schema) -> None:
        rng, moments = check_random_state(self.random_state), self._measure(dyads)
        weight, seen = float(dyads.lists.evidence().sum()), dyads.lists.item_evidence() > 0
        fitted = self.__sklearn_is_fitted__()
        if fitted:
            moments, weight = self._moments + moments, self._weight + weight
        network = self._shape(schema, moments)
        state = _first_state(network, dyads, rng)
        if fitted:
            if (network.widths, network.activation) != (
                self._network.widths,
                self._network.activation,
            ):
                raise ValueError("the layers have changed since the last fit, so call fit again")
            # New labels keep their first weights, at the end.
            old, new = deepcopy(self._state), state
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
        data = self._evaluator(network, dyads, state.w)
        epochs.epoch(data, state, self._steps(data, weight), epochs.chance_loss(data), rng)
        self._finish(network, state, moments, weight, seen, len(state.losses))

    def _measure(self, dyads: Dyads) -> FeatureMoments:
        return FeatureMoments.of(dyads.lists, dyads.contexts, dyads.table, self._n_threads)

    def _shape(self, schema: Schema, moments: FeatureMoments) -> Network:
        widths = tuple(np.ravel(self.hidden_layer_sizes).tolist())
        if not widths or not all(isinstance(width, int) and width > 0 for width in widths):
            raise ValueError(
                f"hidden_layer_sizes must be one or more positive whole numbers, not "
                f"{self.hidden_layer_sizes!r}; for a model without hidden layers use BilinPL"
            )
        sides = [side for side in (moments.contexts, moments.dyads, moments.items) if side]
        n_item_inputs = schema.n_items * schema.uses_labels
        network = Network(
            widths,
            ACTIVATIONS.index(self.activation),
            schema.n_contexts,
            schema.n_dyad_features,
            n_item_inputs if moments.items is None else len(moments.items.mean),
            schema.uses_labels,
            np.concatenate([side.mean for side in sides]),
            np.concatenate([side.gain(centred=True) for side in sides]),
        )
        require_memory(64.0 * network.size, f"fitting {network.size:,} weights", "use fewer units")
        return network

    def _evaluator(self, network: Network, dyads: Dyads, w: Floats) -> Evaluator:
        return Evaluator(
            network,
            dyads.lists,
            dyads.contexts,
            dyads.table,
            dtype=w.dtype,
            efron=self._efron,
            n_threads=self._n_threads,
        )

    def _steps(self, data: Evaluator, weight: float) -> epochs.Steps:
        n, batch_size = int(np.count_nonzero(data.lists.evidence())), None
        if self.solver == "sbp":
            # A ranking's gradient grows with its length, and the output's with the last width.
            rate = 0.3 / np.sqrt(data.length * data.network.widths[-1])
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
        self._network, self._state, self._moments = network, state, moments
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

    def _for_items(self, items: Any) -> tuple[Network, Floats]:
        """Return the network with a row for each of these labels: the mean one if it is unseen."""
        network, w = self._network, self._state.w
        if not network.labels:
            return network, w
        cut = len(w) - network.n_item_inputs * network.widths[0]
        known = w[cut:].reshape(network.n_item_inputs, -1)
        rows = known[items]
        if (unseen := (items < 0) | ~self._seen[items]).any():
            rows[unseen] = known[self._seen].mean(axis=0)
        return replace(network, n_item_inputs=len(items)), np.append(w[:cut], rows)

    def _entries(self, dyads: Dyads) -> Floats:
        network, w = self._for_items(dyads.items)
        return self._evaluator(network, dyads, w).utilities(w)

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        # Empty top-k lists stand for all items in index order, without storing them.
        none = np.zeros(len(contexts) + 1, np.int64), np.empty(0, np.int32)
        utilities = self._utilities(
            Dyads(Lists(*none, len(items), open_tail=True), contexts, items)
        )
        return utilities.reshape(len(contexts), len(items))


def _first_state(network: Network, dyads: Dyads, rng: np.random.RandomState) -> epochs.State:
    dtype = common_dtype(dyads.contexts, dyads.table, dyads.lists.features)
    w = epochs.draw_weights(network, rng).astype(dtype)
    return epochs.State(w, np.zeros((2, len(w)), dtype))
