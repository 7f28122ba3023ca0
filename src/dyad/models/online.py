"""`partial_fit`, for the models that can go on learning."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from dyad._utils.messages import label
from dyad.models.base import PLRanker, require_evidence
from dyad.rankings.algebra import effective_weights
from dyad.rankings.batch import Batch
from dyad.rankings.schema import Schema, read_data
from dyadcore.parallel import serial_blas


class OnlineRanker(PLRanker):
    """A Plackett-Luce model that can learn from one batch after another."""

    @abstractmethod
    def _continue(self, batch: Batch, schema: Schema) -> None:
        """Make one pass over a batch, from the fitted state if there is one.

        The schema may have more labels than that state. An error must leave the state as it was.
        """

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one stochastic pass over a batch, going on from an earlier fit if there is one.

        The arguments are those of `fit`. The features' scaling follows all batches so far, new
        labels are added as they come, and the penalty is shared among all rankings so far.
        """
        self._validate_params()
        name, fitted = type(self).__name__, self.__sklearn_is_fitted__()
        data = read_data(X, y, sample_weight, name, self._schema if fitted else None)
        if fitted:
            self._check_width(data._contexts)
        else:
            require_evidence(data._arrays)
        schema = self._schema.with_labels_of(data) if fitted else Schema.of(data, name, self._uses)
        if schema.calibrated and fitted and schema.n_items > self.n_items_:
            raise ValueError(
                "a multi-label model cannot take new labels; give each batch all of them"
            )
        batch = schema.align(data, warn_new=False)
        if schema.uses_labels:
            if (new := batch.items < 0).any():
                raise ValueError(
                    f"item {label(data.item_names, np.argmax(new))} is new, and cannot be added "
                    "to items without names; give every batch item names, or none"
                )
            batch = batch.relabelled(schema.n_items)
        if effective_weights(batch.arrays).any():
            with serial_blas():
                self._continue(batch, schema)
            if fitted:
                self._schema, self.n_items_ = schema, schema.n_items
                self.item_names_ = np.asarray(schema.labels())
            else:
                self._remember(schema, batch.dtype, batch.arrays.varying)
                self._remember_contexts(data._contexts)
        return self
