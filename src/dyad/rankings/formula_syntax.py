"""Reading a formula's text, and refusing whatever is not on the list of transforms.

Nothing here or elsewhere passes a formula to `eval`. formulaic expands the terms, and each factor
is a Python syntax tree that `formula_factors` interprets.
"""

import ast
import keyword
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

# Each function of numbers, and how many arguments it takes.
FUNCTIONS: dict[str, tuple[Any, int]] = {
    **{
        name: (getattr(np, name), 1)
        for name in (
            *("abs", "ceil", "cos", "exp", "exp2", "expm1", "floor", "log", "log10"),
            *("log1p", "log2", "sign", "sin", "sqrt", "square", "tanh"),
        )
    },
    "I": (np.positive, 1),
    "minimum": (np.minimum, 2),
    "maximum": (np.maximum, 2),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
# Each transform that learns from the training data, with its options in their order.
_BOUNDS = "lower_bound", "upper_bound"
TRANSFORMS: dict[str, tuple[str, ...]] = {
    "C": (),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation"),
    "cc": ("df", "knots", *_BOUNDS, "constraints"),
    "cr": ("df", "knots", *_BOUNDS, "constraints"),
    "poly": ("degree", "raw"),
    "center": (),
    "scale": ("center", "scale", "ddof"),
}
OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_SEVERAL_COLUMNS = ("C", "bs", "cc", "cr", "poly")
_MOST_TERMS, _MOST_POWER, _MOST_DEGREE = 100_000, 10, 200
_STRING_OR_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_MASK = re.compile(r"_quoted_((?:[0-9a-f]{2})+)_")

Term = tuple[str, ...]


@dataclass(frozen=True)
class Parsed:
    """A formula's terms, each as its factors' expressions. The constant is left out.

    `expansions` are the terms of each summand with an operator such as ``*``, and `written` are
    the terms of the other summands.
    """

    terms: tuple[Term, ...]
    expansions: tuple[tuple[Term, ...], ...]
    written: tuple[Term, ...]

    @property
    def names(self) -> list[str]:
        """The columns that it names."""
        factors = dict.fromkeys(factor for term in self.terms for factor in term)
        return list(dict.fromkeys(name for factor in factors for name in names_in(factor)))


@lru_cache(32)
def parse(text: str) -> Parsed:
    """Return a formula's terms, if it uses only what is listed."""
    from formulaic.errors import FormulaicError  # slow to import
    from formulaic.parser import DefaultFormulaParser

    left, tilde, right = _masked(text).partition("~")
    if tilde and left.strip() and left.count("(") == left.count(")"):
        raise ValueError(
            f"the formula has the left-hand side {_unmasked(left).strip()!r}, but the rankings "
            f"are the response; write only {_unmasked(right).strip()!r}"
        )
    masked = left + tilde + right if left.strip() else right
    parser = DefaultFormulaParser(include_intercept=False, feature_flags=set())
    try:
        root = parser.get_ast(masked)
        if root is not None and _count(root) > _MOST_TERMS:
            raise ValueError(f"the formula {text!r} expands to too many terms")
        terms = () if root is None else _terms(root)
        summands = [(_expands(node), _terms(node)) for node in _summands(root)] if terms else []
    except (FormulaicError, SyntaxError, RecursionError, TypeError) as error:
        problem = _unmasked(str(error).partition("\n")[0])
        raise ValueError(f"the formula {text!r} cannot be read: {problem}") from None
    if not terms:
        raise ValueError(f"the formula {text!r} has no term; a constant cancels within a ranking")
    return Parsed(
        terms,
        tuple(some for expands, some in summands if expands),
        tuple(term for expands, some in summands if not expands for term in some),
    )


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _masked(text: str) -> str:
    """Return the text with an identifier for each odd name in backticks."""

    def mask(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            return match[0]
        return name if _is_plain(name) else f"_quoted_{name.encode().hex()}_"

    return _STRING_OR_QUOTED.sub(mask, text)


def _unmasked(text: str, quote: str = "`") -> str:
    return _MASK.sub(lambda match: quote + bytes.fromhex(match[1]).decode() + quote, text)


def _symbol(node: Any) -> str | None:
    """Return the operator of a node of formulaic's tree, or None for a leaf."""
    return node.operator.symbol if hasattr(node, "operator") else None


def _count(node: Any) -> float:
    """Return a bound on the number of terms that are built on the way to a node's."""
    symbol = _symbol(node)
    if symbol is None:
        return 1
    if symbol == ".":
        raise ValueError("a formula cannot use '.'; name its columns")
    counts = [min(_count(operand), _MOST_TERMS + 1) for operand in _operands(node)]
    if symbol in ("**", "^"):
        power = str(node.args[1])
        if not power.isdecimal() or not 0 < int(power) <= _MOST_POWER:
            raise ValueError(f"in a formula, {symbol} takes a whole number from 1 to {_MOST_POWER}")
        return counts[0] ** int(power)
    return sum(counts) + (0 if symbol in ("+", "-") else math.prod(counts))


def _operands(node: Any) -> list[Any]:
    """Return a node's arguments; a sum is flattened, since it may nest too deep to recurse."""
    return list(_summands(node, removed=True)) if _symbol(node) in ("+", "-") else node.args


def _summands(node: Any, *, removed: bool = False) -> Iterator[Any]:
    """Yield the parts of a sum; with `removed`, also those after a minus."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if _symbol(node) in ("+", "-"):
            waiting += node.args if removed or _symbol(node) == "+" else node.args[:-1]
        else:
            yield node


def _expands(node: Any) -> bool:
    symbol = _symbol(node)
    return symbol is not None and (
        symbol not in ("+", "-", ":") or any(map(_expands, _operands(node)))
    )


def _terms(node: Any) -> tuple[Term, ...]:
    found: dict[frozenset[str], Term] = {}
    terms = node.to_terms()
    for term in getattr(terms, "root", terms):
        factors = tuple(dict.fromkeys(_expression(f) for f in term.factors if f.expr != "1"))
        if factors:
            found.setdefault(frozenset(factors), factors)
    return tuple(found.values())


def _expression(factor: Any) -> str:
    """Return a factor's checked text, with backticks around odd names."""
    is_odd = factor.eval_method.value == "lookup" and not _is_plain(factor.expr)
    expression = f"`{factor.expr}`" if is_odd else _unmasked(factor.expr)
    tree_of(expression)
    return expression


@lru_cache(1024)
def tree_of(expression: str) -> ast.expr:
    """Return a factor's syntax tree, if it uses only what is listed."""
    try:
        tree = ast.parse(_masked(expression), mode="eval").body
        _check(tree, outermost=True)
        if not _names(tree):
            raise ValueError("it names no column")
    except (SyntaxError, ValueError, RecursionError, OverflowError, TypeError) as error:
        raise ValueError(f"the formula's term {expression!r} is refused: {error}") from None
    return tree


def names_in(expression: str) -> list[str]:
    """Return the columns that a factor names."""
    return list(dict.fromkeys(_names(tree_of(expression))))


def _names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [name_of(node)]
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [name for child in children for name in _names(child)]


def name_of(node: ast.Name) -> str:
    """Return the column that a node names."""
    return _unmasked(node.id, "")


def called(node: ast.AST) -> str | None:
    """Return the function that a node calls, without any ``np.``; None if it is no call."""
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else None


def options_of(node: ast.Call) -> dict[str, Any]:
    """Return the options of a call to a transform, which must be plain values."""
    name = str(called(node))
    known = TRANSFORMS[name]
    given = [*zip(known, node.args[1:], strict=False), *((k.arg, k.value) for k in node.keywords)]
    if not 0 < len(node.args) <= 1 + len(known) or any(key not in known for key, _ in given):
        raise ValueError(f"{name} takes one column, and {', '.join(known) or 'no option'}")
    options = {str(key): _literal(value) for key, value in given}
    for key in "df", "degree":
        if options.get(key, 0) not in range(_MOST_DEGREE + 1):
            raise ValueError(f"{key} must be a whole number, and at most {_MOST_DEGREE}")
    return options


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{_shown(node)} must be a plain number, text or list") from None


def _shown(node: ast.AST) -> str:
    return repr(_unmasked(ast.unparse(node)))


def _check(node: ast.expr, *, outermost: bool = False) -> None:
    operands: list[ast.expr] = []
    match node:
        case ast.Name():
            pass
        case ast.Constant(value=int() | float() as number):
            float(number)
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("write a power with **")
        case ast.BinOp() if type(node.op) in OPERATORS:
            operands = [node.left, node.right]
        case ast.UnaryOp() if type(node.op) in OPERATORS:
            operands = [node.operand]
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.List() | ast.Tuple()]):
            _literal(node.comparators[0])
            operands = [node.left]
        case ast.Compare(ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=str())]):
            operands = [node.left]
        case ast.Compare(ops=[operator]) if type(operator) in OPERATORS:
            operands = [node.left, *node.comparators]
        case ast.Call():
            operands = _checked_arguments(node, outermost)
        case ast.Attribute():
            raise ValueError(f"if {_shown(node)} is a column, put it in backticks")
        case _:
            raise ValueError(f"{_shown(node)} is no column, number, arithmetic or transform")
    for operand in operands:
        _check(operand)


def _checked_arguments(node: ast.Call, outermost: bool) -> list[ast.expr]:
    """Return the arguments of a listed call that are expressions."""
    name = str(called(node))
    if name in TRANSFORMS:
        if name in _SEVERAL_COLUMNS and not outermost:
            raise ValueError(f"{name} gives several columns, so it cannot stand inside another")
        options_of(node)
        return node.args[:1]
    if name not in FUNCTIONS:
        listed = ", ".join([*TRANSFORMS, *FUNCTIONS])
        raise ValueError(f"it calls {_shown(node.func)}, and a formula may call only {listed}")
    if node.keywords or len(node.args) != FUNCTIONS[name][1]:
        raise ValueError(f"{name} takes {FUNCTIONS[name][1]} unnamed argument(s)")
    return node.args
