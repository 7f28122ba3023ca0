"""The base of the parametric models that also learn batch by batch."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from dyad._utils.messages import label, refusal
from dyad.models.parametric import ParametricPL, Training
from dyad.rankings.arguments import read_data
from dyad.rankings.unused import count_tied, describe_features, warn_about_tied
from dyad.solvers.parts import LocalParts
from dyadcore.process import serial_blas


class OnlinePL(ParametricPL):
    """A parametric model with `partial_fit`."""

    @abstractmethod
    def _continue(self, training: Training) -> None:
        """Make one pass over a batch, from the fitted state if there is one.

        The schema may have more labels than that state, which an error must leave as it was.
        """

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one stochastic pass over a batch, going on from an earlier fit if there is one.

        The features' scaling follows all batches so far, new labels are added as they come, and the
        penalty is shared among all rankings so far.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        self
            The updated model.

        Examples
        --------
        >>> from dyad import LinPL
        >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
        >>> model = LinPL(alpha=1, random_state=0)
        >>> for start in (0, 10):
        ...     model = model.partial_fit(X[start : start + 10], ranks[start : start + 10])
        >>> model.n_updates_
        20
        """
        self._validate_params()
        name, fitted = type(self).__name__, self.__sklearn_is_fitted__()
        if self._likelihood.tie_coef is not None:
            raise refusal(
                "partial_fit cannot learn Davidson's tie parameters; ",
                "call fit, which also takes shards, or pass {ties='half'}",
            )
        if fitted:
            data = read_data(X, y, sample_weight, name, self._schema)
            self._check_width(data._contexts)
            schema = self._schema.with_labels_of(data)
        else:
            data, schema = self._training_data(X, y, sample_weight)
        if schema.calibrated and fitted and schema.n_items > self.n_items_:
            raise ValueError(
                "a multi-label model cannot take new labels; give each batch all of them"
            )
        batch = schema.align(data, warn_new=False)
        if schema.uses_labels:
            new = batch.items < 0
            if new.any():
                raise ValueError(
                    f"item {label(data.item_names, np.argmax(new))} is new, and cannot be added "
                    "to items without names; give every batch item names, or none"
                )
            batch = batch.relabelled(schema.n_items)
        if self._likelihood.effective_weights(batch.arrays).any():
            with serial_blas():
                self._refuse_early(schema)
                parts = LocalParts.of(batch)
                self._continue(Training.of(parts, schema, self._likelihood, self._n_threads))
            if fitted:
                self._schema, self.n_items_ = schema, schema.n_items
                self.item_names_ = np.asarray(schema.labels())
            else:
                self._remember(schema, batch.dtype, batch.arrays.varying)
                self._remember_contexts(data._contexts)
            self._warn_unused(describe_features(data))
        warn_about_tied(count_tied(batch, self._effective_weights), name, self._can_count_draws)
        return self
