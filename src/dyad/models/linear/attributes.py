"""Attributes: what a coefficient weighs apart from the context, and their marginal utilities.

The marginal utility of ``price`` at an age is its coefficient plus the age times ``age:price``'s.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.messages import show, show_some
from dyad._utils.typing import Floats, Ints
from dyad.inference.summary import Coefficients
from dyad.models.linear.context_groups import ContextGroups
from dyad.models.linear.scaling import Scaling
from dyad.rankings.encoding import MISSING
from dyad.rankings.formula import Formula
from dyad.rankings.formula_syntax import names_in
from dyad.rankings.schema import Schema


@dataclass(frozen=True)
class Attributes:
    """The attribute of each of the first coefficients, and its multiplier in each context group.

    `factors` has for each attribute the columns and the formula's expressions that it is made of.
    """

    names: pd.Index
    codes: Ints
    multipliers: Floats
    factors: list[set[str]]

    @classmethod
    def of(cls, reported: Coefficients, scaling: Scaling, groups: ContextGroups) -> Attributes:
        """Take the coefficients apart."""
        if groups.schema.formula is not None:
            return cls._of_formula(reported, scaling, groups, groups.schema.formula)
        width, cut = len(scaling.item_gain), scaling.blocks["interactions"].stop
        names = reported.names[cut : scaling.size]
        codes = np.append(np.tile(np.arange(width), len(scaling.gain)), np.arange(len(names)))
        multipliers = np.ones((len(groups), scaling.size))
        multipliers[:, :cut] = groups.means().repeat(width, axis=1)
        return cls(names, codes, multipliers, [set() for _ in names])

    @classmethod
    def _of_formula(
        cls, reported: Coefficients, scaling: Scaling, groups: ContextGroups, formula: Formula
    ) -> Attributes:
        places: dict[frozenset[Any], int] = {}
        names: list[str] = []
        factors, codes = [], []
        multipliers, means = np.ones((len(groups), scaling.size)), {}
        for j, cell in enumerate(reported.cells):
            context = tuple(sorted(k for k in cell if formula.factors[k].side == "contexts"))
            # Where the context varies within a ranking, it may be a term by itself.
            context = context if len(context) < len(cell) else ()
            rest = {k: cell[k] for k in cell if k not in context}
            if (key := frozenset(rest.items())) not in places:
                places[key] = len(names)
                names.append(":".join(name for _, name in rest.values()))
                expressions = {formula.factors[k].expression for k in rest}
                factors.append(expressions.union(*map(names_in, expressions)))
            codes.append(places[key])
            if context:
                if context not in means:
                    shape = [len(formula.factors[k].names) for k in context]
                    means[context] = groups.product_means([context]).T.reshape(*shape, len(groups))
                multipliers[:, j] = means[context][tuple(cell[k][0] for k in context)]
        effects = list(reported.names[len(codes) : scaling.size])
        codes += range(len(names), len(names) + len(effects))
        factors += [set() for _ in effects]
        return cls(pd.Index(names + effects), np.array(codes), multipliers, factors)

    def weights(self, group: int, n_coefficients: int) -> Any:
        """Return each attribute's marginal utility, as a sparse row of weights on coefficients."""
        cells = self.multipliers[group], (self.codes, np.arange(len(self.codes)))
        return sparse.csr_array(cells, shape=(len(self.names), n_coefficients))

    def price(self, name: Any) -> int:
        """Return the position of a price, if the utility is linear in it with one slope."""
        if not isinstance(name, str):
            raise TypeError(f"price takes the name of a feature, not {show(name)}")
        found = np.flatnonzero(self.names == name)
        others = [
            other
            for other, factors in zip(self.names, self.factors, strict=True)
            if name in factors and other not in (name, f"{name}={MISSING}")
        ]
        levels = [other for other in self.names if other.startswith(f"{name}=")]
        if not len(found) and levels:
            raise ValueError(
                f"{name!r} is a category, with {show_some(levels, 3)}; willingness to pay needs it "
                "as a number"
            )
        if others:
            raise ValueError(
                f"{name!r} enters the utility through {show_some(others)}, so it has no single "
                "slope; let it interact with context features only"
                + ("" if len(found) else ", or name one such term as the price")
            )
        if len(found) != 1:
            count = "two features are" if len(found) else "no item feature or dyad feature is"
            raise ValueError(f"{count} called {name!r}; the model has {show_some(self.names, 10)}")
        return int(found[0])


def refuse_item_as_price(name: Any, schema: Schema) -> None:
    """Refuse the name of an item's constant."""
    prefix = "" if schema.uses_labels else "item="
    if isinstance(name, str) and any(name == f"{prefix}{label}" for label in schema.labels()):
        raise ValueError(f"{name!r} is an item, and the price must be a numeric feature")
