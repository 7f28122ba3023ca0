"""The context features on which the membership of latent classes depends."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.frames import as_pandas
from dyad._utils.memory import dense
from dyad._utils.messages import IdentifiabilityWarning, refusal, show_some, warn
from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyad.rankings import Rankings
from dyad.rankings.encoding import Encoding, Encodings, read_encoded
from dyad.rankings.ids import explicit_names


@record("Membership")
@dataclass(frozen=True, eq=False)
class Membership:
    """How the training contexts were read, and which of their `width` columns are `kept`."""

    encoding: Encoding | None
    columns: pd.Index | None
    width: int
    kept: Ints

    @classmethod
    def of(cls, data: Rankings, wanted: Any) -> Membership:
        """Take some features by name, or all for None. A category's first level is left out."""
        table, encoding = data._context_rows(), data._encodings.contexts
        if table is None:
            raise refusal(
                "membership needs context features; ", "read them with {context_features=}"
            )
        width = table.values.shape[1]
        names = cls(encoding, table.columns, width, np.arange(width)).names
        owners = _owners(names, encoding)
        if unknown := [name for name in wanted or () if name not in owners]:
            raise ValueError(
                f"membership names {show_some(unknown)}, but the context features are "
                f"{show_some(owners.unique(), 10)}"
            )
        is_kept = ~names.isin([] if encoding is None else encoding.references())
        kept = np.flatnonzero(is_kept & (wanted is None or owners.isin(wanted)))
        values = dense(table.values)[:, kept].astype(np.float64)
        values = (values - values[0]) / np.ptp(values, axis=0).clip(min=1e-300)
        is_new = np.zeros(len(kept), bool)
        products = np.atleast_2d(np.cov(values.T, ddof=0)) if len(kept) else np.empty((0, 0))
        for j in range(len(kept)):  # Cholesky's pivots show what earlier columns leave
            is_new[j] = products[j, j] > 1e-10
            if is_new[j]:
                products = products - np.outer(products[j], products[j]) / products[j, j]
        if not is_new.all():
            warn(
                f"{show_some(names[kept[~is_new]])} is constant or follows from other context "
                "features, and is left out of the membership",
                IdentifiabilityWarning,
            )
        return cls(encoding, table.columns, width, kept[is_new])

    @classmethod
    def names_in(cls, data: Rankings) -> pd.Index:
        """Return the names by which a user knows some rankings' context features."""
        table, encoding = data._contexts, data._encodings.contexts
        assert table is not None
        width = table.values.shape[1]
        return _owners(
            cls(encoding, table.columns, width, np.arange(width)).names, encoding
        ).unique()

    @property
    def names(self) -> pd.Index:
        """Those of the kept columns."""
        if self.columns is None or explicit_names(self.columns) is None:
            return pd.Index([f"x{j}" for j in self.kept])
        return self.columns[self.kept].map(str)

    def read(self, X: Any) -> Floats:
        """Return the kept columns of `table`."""
        return dense(self.table(X))[:, self.kept].astype(np.float64)

    def table(self, X: Any) -> Any:
        """Return a row for each of X's contexts or rankings."""
        X, table = list(X) if isinstance(X, Iterator) else as_pandas(X), None
        if isinstance(X, Rankings):
            table = X._checked()._recoded(Encodings(self.encoding))._context_rows()
        elif X is not None:
            table = read_encoded(X, self.encoding, "X")
        if table is None:
            raise ValueError(f"the membership of the classes needs {show_some(self.names)} in X")
        return table.select_columns(self.columns, self.width, "X", "LatentClassPL")

    def is_sound(self) -> bool:
        """Return whether the fields from a file suit each other."""
        fits = self.columns is None or len(self.columns) == self.width
        return (
            fits
            and self.kept.ndim == 1
            and bool(np.all((self.kept >= 0) & (self.kept < self.width)))
        )


def _owners(names: pd.Index, encoding: Encoding | None) -> pd.Index:
    """Return the feature that each numeric column comes from."""
    return (
        names if encoding is None else pd.Index([c.name for c in encoding.columns for _ in c.names])
    )
