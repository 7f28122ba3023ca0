"""A formula's factors: turning named columns into numbers, in a way that a model can repeat."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.memory import dense
from dyad._utils.messages import as_text, show_some
from dyad._utils.typing import Floats, Ints
from dyad.persistence.registry import record
from dyad.rankings.encoding import MISSING, Column, Encoding
from dyad.rankings.formula_syntax import (
    FUNCTIONS,
    OPERATORS,
    TRANSFORMS,
    called,
    name_of,
    names_in,
    options_of,
    tree_of,
)

Place = Callable[[int], str]


@dataclass(frozen=True)
class Variable:
    """A column as its user knows it, with its encoded values, dense or CSR."""

    column: Column
    block: Any

    def take(self, rows: Ints) -> Variable:
        """Return some rows."""
        return Variable(self.column, self.block[rows])

    def numbers(self, j: int = 0) -> Floats:
        """Return one of the encoded columns."""
        return dense(self.block[:, [j]])[:, 0].astype(np.float64)


def variables_of(encoding: Encoding | None, table: Any) -> dict[str, Variable]:
    """Return the columns of a table in some encoding, by name."""
    variables, start = {}, 0
    for column in () if encoding is None else encoding.columns:
        stop = start + len(column.names)
        variables[column.name], start = Variable(column, table[:, start:stop]), stop
    return variables


def identity_variable(name: str, levels: tuple[str, ...], labels: Ints) -> Variable:
    """Return the items' identity as a category. A new item counts as the mean of the known."""
    n = len(levels)
    is_known = (labels >= 0) & (labels < n)
    known, new = np.flatnonzero(is_known), np.flatnonzero(~is_known)
    rows = np.concatenate([known, np.repeat(new, n)])
    columns = np.concatenate([labels[known], np.tile(np.arange(n), len(new))])
    shares = np.repeat([1.0, 1 / max(1, n)], [len(known), len(new) * n])
    block = sparse.csr_array((shares, (rows, columns)), shape=(len(labels), n))
    return Variable(Column(name, levels), block)


@record("Factor")
@dataclass(frozen=True)
class Factor:
    """One expression of a formula, with all that it learnt from the training data.

    `side` is "contexts" or "items" if it needs no other table, and else "dyads". `names` are
    those of its numeric columns. With `spans_constant`, these add up to 1, as a category's do.
    `levels` are those that ``C`` found among numbers, and `states` has a dict of plain numbers for
    each other transform, from the inside out.
    """

    expression: str
    side: str
    names: tuple[str, ...] = ()
    spans_constant: bool = False
    levels: tuple[str, ...] | None = None
    states: tuple[Any, ...] = ()

    @classmethod
    def of(cls, expression: str, side: str, variables: dict[str, Variable], place: Place) -> Factor:
        """Learn a factor from the training data."""
        factor, tree = cls(expression, side), tree_of(expression)
        label = name_of(tree) if isinstance(tree, ast.Name) else expression
        category = _category(tree, variables)
        if category is not None:
            return replace(factor, names=tuple(category.column.names), spans_constant=True)
        interpreter = _Interpreter(expression, variables, place, None)
        values, missing = interpreter.run(), factor._missing(variables)
        factor = replace(factor, states=tuple(interpreter.learnt))
        flag = () if missing is None else (f"{label}={MISSING}",)
        if called(tree) == "C":
            known = values[:, 0] if missing is None else values[~missing, 0]
            levels = tuple(map(as_text, np.unique(known)))
            names = tuple(f"{label}={level}" for level in levels)
            return replace(factor, names=names + flag, spans_constant=True, levels=levels)
        width = values.shape[1]
        names = (label,) if width == 1 else tuple(f"{label}[{j + 1}]" for j in range(width))
        spans_constant = width > 1 and bool(np.allclose(values.sum(axis=1), 1))
        return replace(factor, names=names + flag, spans_constant=spans_constant)

    def is_sound(self) -> bool:
        """Return whether it calls only what is listed, and its state is plain numbers."""
        tree_of(self.expression)
        return bool(self.names) and all(
            isinstance(state, dict) and all(map(_is_plain, state.values())) for state in self.states
        )

    def _missing(self, variables: dict[str, Variable]) -> Any:
        """Return the rows in which a number was imputed, or None if none ever was."""
        used = (variables[name] for name in names_in(self.expression))
        flags = [v.numbers(1) > 0 for v in used if v.column.flagged and v.column.levels is None]
        return np.any(flags, axis=0) if flags else None

    def evaluate(self, variables: dict[str, Variable], place: Place) -> Any:
        """Return its columns, dense or CSR; `place` names a row in an error."""
        n_rows = variables[names_in(self.expression)[0]].block.shape[0]
        if not n_rows:
            return np.empty((0, len(self.names)))
        category = _category(tree_of(self.expression), variables)
        if category is not None:
            block = category.block
        else:
            block = _Interpreter(self.expression, variables, place, self.states).run()
            missing = self._missing(variables)
            if self.levels is not None:
                column = Column(self.expression, self.levels, 0.0, missing is not None)
                values = pd.Series(
                    np.where(False if missing is None else missing, np.nan, block.T[0])
                )
                parts = column.encode(values, "the formula")
                block = sparse.hstack(list(map(sparse.csr_array, parts)), "csr", np.float64)
            elif missing is not None:
                block = np.column_stack([block, missing])
        if block.shape != (n_rows, len(self.names)):
            raise ValueError(f"the formula's term {self.expression!r} has changed its width")
        return block


def _category(tree: ast.expr, variables: dict[str, Variable]) -> Variable | None:
    """Return the category that a node names, alone or inside ``C`` or ``I``."""
    if isinstance(tree, ast.Call) and called(tree) in ("C", "I"):
        tree = tree.args[0]
    variable = variables[name_of(tree)] if isinstance(tree, ast.Name) else None
    return None if variable is None or variable.column.levels is None else variable


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float)


def _plain(value: Any) -> Any:
    """Return a piece of a transform's state as numbers and lists. A dict has the keys 0, 1, ..."""
    if isinstance(value, dict):
        value = [value[k] for k in range(len(value))]
    return None if value is None else np.asarray(value).tolist()


class _TermError(ValueError):
    """An error that names its term already."""


class _Interpreter:
    """Works out one checked expression. Without `states`, its transforms learn theirs."""

    def __init__(
        self,
        expression: str,
        variables: dict[str, Variable],
        place: Place,
        states: tuple[Any, ...] | None,
    ) -> None:
        self.expression, self.variables, self.place = expression, variables, place
        self.states = None if states is None else iter(states)
        self.learnt: list[dict[str, Any]] = []

    def run(self) -> Floats:
        """Return a table of finite numbers."""
        try:
            with np.errstate(all="ignore"):
                values = self._finite(self._value(tree_of(self.expression)))
        except _TermError as error:
            raise ValueError(*error.args) from None
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise ValueError(f"the formula's term {self.expression!r} fails: {error}") from None
        return values.reshape(len(values), -1)

    def _finite(self, values: Floats) -> Floats:
        if np.isfinite(values).all():
            return values
        row = int(np.argwhere(~np.isfinite(np.atleast_1d(values)))[0, 0])
        used = (self.variables[name] for name in names_in(self.expression))
        given = [f"{v.column.name} is {v.numbers()[row]:g}" for v in used if not v.column.levels]
        where = f", where {' and '.join(given)}" if given else ""
        raise _TermError(
            f"the formula's term {self.expression!r} is not finite for {self.place(row)}{where}"
        )

    def _value(self, node: ast.expr) -> Any:
        result: Any
        match node:
            case ast.Name():
                variable = self.variables[name_of(node)]
                if variable.column.levels is not None:
                    raise ValueError(
                        f"{variable.column.name!r} is a category, and no number; join it to "
                        "others with ':', or compare it with a level"
                    )
                result = variable.numbers()
            case ast.Constant():
                result = node.value
            case ast.BinOp():
                result = OPERATORS[type(node.op)](self._value(node.left), self._value(node.right))
            case ast.UnaryOp():
                result = OPERATORS[type(node.op)](self._value(node.operand))
            case ast.Compare():
                result = self._compared(node.left, node.ops[0], node.comparators[0])
            case ast.Call() if called(node) in TRANSFORMS:
                result = self._transformed(node)
            case _:
                assert isinstance(node, ast.Call)
                result = FUNCTIONS[str(called(node))][0](*map(self._value, node.args))
        return np.asarray(result, np.float64)

    def _compared(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Any:
        category = _category(left, self.variables)
        is_list = isinstance(operator, ast.In | ast.NotIn)
        is_equality = isinstance(operator, ast.Eq | ast.NotEq) and isinstance(right, ast.Constant)
        if not is_list and not is_equality:
            return OPERATORS[type(operator)](self._value(left), self._value(right))
        wanted = ast.literal_eval(right) if is_list else [ast.literal_eval(right)]
        found: Any
        if category is None:
            found = np.isin(self._value(left), np.array(wanted, np.float64))
        else:
            name, levels = category.column.name, category.column.levels or ()
            texts = list(dict.fromkeys(map(as_text, wanted)))
            if unknown := [text for text in texts if text not in levels]:
                raise ValueError(
                    f"{name!r} has no level {unknown[0]!r}; its levels are {show_some(levels, 10)}"
                )
            found = dense(category.block[:, [levels.index(text) for text in texts]]).sum(axis=1)
        return 1 - found if isinstance(operator, ast.NotEq | ast.NotIn) else found

    def _transformed(self, node: ast.Call) -> Any:
        from formulaic.transforms import TRANSFORMS as IMPLEMENTED  # slow to import

        name, options = str(called(node)), options_of(node)
        values = self._finite(self._value(node.args[0]))
        if name == "C":
            return values
        if name == "bs":
            options.setdefault("extrapolation", "extend")
        stored: dict[str, Any] = {} if self.states is None else next(self.states, {})
        state = {key: np.array(v) if isinstance(v, list) else v for key, v in stored.items()}
        transform: Any = IMPLEMENTED[name]
        result = transform(values, **options, _state=state)
        if self.states is None:
            self.learnt.append({key: _plain(value) for key, value in state.items()})
        elif state.keys() != stored.keys():
            raise ValueError(f"the state of {name} is incomplete")
        result = getattr(result, "__wrapped__", result)
        return np.column_stack(list(result.values())) if isinstance(result, dict) else result
