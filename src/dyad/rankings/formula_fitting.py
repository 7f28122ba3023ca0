"""From a formula's text and the training data to a model's schema."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.frames import expand_lists
from dyad._utils.messages import as_text, refusal, show_some, warn
from dyad.rankings.container import Rankings
from dyad.rankings.encoding import NO_ENCODINGS, Column, Encoding, Encodings
from dyad.rankings.formula import Formula, Product, Sources
from dyad.rankings.formula_factors import Factor
from dyad.rankings.formula_syntax import Parsed, Term, names_in, parse
from dyad.rankings.schema import Schema
from dyad.rankings.tables import Table

_SIDES = "contexts", "items", "dyads"
_MOST_CANDIDATES = 2000


def schema_for(data: Rankings, model: str, uses: frozenset[str], text: str | None) -> Schema:
    """Describe what a model takes from its training data, with a formula or without."""
    if text is None:
        return Schema.of(data, model, uses)
    parsed = parse(text)
    terms = _effective_terms(parsed, _sources(data, parsed.terms), data._arrays.varying)
    sources = _sources(data, terms)
    data = data._recoded(sources.encodings)
    read = {side for side in _SIDES if sources.encodings[side] is not None}
    if sources.identity or "items" in read or "ids" in uses:
        read.add("ids")
    source = Schema.of(data, model, frozenset(read | {"sparse"} | uses & {"item_effects"}))

    formula = _learnt(text, terms, sources, source, data)
    formula = _factorised(formula, uses)
    rows, dyads = formula.names(formula.row_parts), formula.names(formula.dyad_terms)
    # A term for each item is its effect already.
    has_constants = any(len(term) == 1 and formula.is_identity(*term) for term in formula.terms)
    table = None
    if formula.item_parts and not formula.has_labels:
        side = sources.candidates(source.candidates(None), formula.item_levels)
        values = formula.table(formula.item_parts, formula.evaluate("items", side), side)
        table = Table(values, formula.names(formula.item_parts), source.item_names)
    return replace(
        source,
        n_contexts=formula.width(formula.row_parts),
        context_columns=rows,
        items=table,
        n_dyad_features=formula.width(formula.dyad_terms),
        dyad_columns=dyads,
        uses_labels=formula.has_labels,
        uses_ids="ids" in uses and source.uses_ids and not (formula.has_labels or has_constants),
        formula=formula,
        source=source,
    )


def encodings_for(X: Any, text: str | None, also: Collection[str] = ()) -> Encodings:
    """Return the encoding of a frame of contexts; a formula, or `also`, may name categories."""
    if text is None or not isinstance(X, pd.DataFrame) or not X.columns.is_unique:
        return NO_ENCODINGS
    named, columns = [*parse(text).names, *also], []
    for name, values in expand_lists(X, "X", named).items():
        if name in named and values.dtype.kind == "O":
            columns.append(Column.of(name, values.astype("category"), impute=False))
        # Any column of numbers stays, so that an error about a misspelt name can offer it.
        elif name in named or (isinstance(name, str) and _is_finite(values)):
            columns.append(Column(name))
    is_named = any(isinstance(name, str) for name in X.columns)
    return Encodings(Encoding(tuple(columns))) if is_named else NO_ENCODINGS


def _is_finite(values: pd.Series) -> bool:
    is_number = values.dtype.kind in "biuf"
    return is_number and bool(np.isfinite(values.to_numpy(np.float64, na_value=np.nan)).all())


def _columns(data: Rankings, side: str) -> Encoding:
    """Return a table's named columns, as its user knows them."""
    table, encoding = data._tables()[side], data._encodings[side]
    if table is not None and encoding is not None:
        return encoding
    names = () if table is None or table.columns is None else table.columns
    return Encoding(tuple(Column(name) for name in names if isinstance(name, str)))


def _sources(data: Rankings, terms: Collection[Term]) -> Sources:
    """Find each name in one table, and return only the columns that the terms name."""
    encodings, homes = {side: _columns(data, side) for side in _SIDES}, defaultdict(list)
    for side, encoding in encodings.items():
        for column in encoding.columns:
            homes[column.name].append(side.removesuffix("s"))
    first_use: dict[str, str] = {}
    for term in terms:
        for name in (name for factor in term for name in names_in(factor)):
            first_use.setdefault(name, ":".join(term))
    identity = []
    for name, text in first_use.items():
        found, start = homes.get(name, []), f"the formula's term {text!r} names {name!r}"
        if len(found) > 1:
            raise ValueError(
                f"{start}, which is among both the {found[0]} features and the {found[1]} "
                "features; rename one, or leave it out"
            )
        if found:
            continue
        if name not in ("item", getattr(data.item_names, "name", None)):
            raise _unknown(data, name, start, encodings)
        if data._anonymous:
            raise refusal(f"{start}, but these items have no ids; ", "read them with {item=}")
        identity.append(name)
    used = {}
    for side, encoding in encodings.items():
        columns = tuple(column for column in encoding.columns if column.name in first_use)
        used[side] = replace(encoding, columns=columns) if columns else None
    names = pd.RangeIndex(data.n_items) if data.item_names is None else data.item_names
    return Sources(Encodings(**used), tuple(identity), names)


def _unknown(data: Rankings, name: str, start: str, encodings: dict[str, Encoding]) -> ValueError:
    facts, known = [f"{start}, which is no column"], ["item"]
    for side, table in data._tables().items():
        names, kind = [c.name for c in encodings[side].columns], side.removesuffix("s")
        known += names
        if names:
            facts.append(f"the {kind} features are {show_some(names, 12)}")
        elif table is not None:
            facts.append(f"the {kind} features have no names, so pass them as a data frame")
    facts[1:1] = [f"the nearest is {close!r}" for close in get_close_matches(name, known, 1)]
    return ValueError("; ".join(facts))


def _effective_terms(parsed: Parsed, sources: Sources, varying: bool) -> list[Term]:
    """Return the terms that can differ within a ranking, and warn of others that were asked for."""

    def cancels(term: Term) -> bool:
        return not varying and all(sources.side_of(factor) == "contexts" for factor in term)

    asked = [*parsed.written, *(t for s in parsed.expansions if all(map(cancels, s)) for t in s)]
    wanted = set(map(frozenset, asked))
    idle = [":".join(term) for term in parsed.terms if cancels(term) and frozenset(term) in wanted]
    terms = [term for term in parsed.terms if not cancels(term)]
    if idle:
        message = (
            f"a term of context columns alone is the same for all items of a ranking, so the "
            f"formula's {show_some(idle)} can have no effect; join it to an item's column, or "
            f"write {'item:' + idle[0]!r}"
        )
        if not terms:
            raise ValueError(message)
        warn(message, UserWarning)
    if not terms:
        raise ValueError("no term of the formula differs between the items of a ranking")
    return terms


def _learnt(
    text: str, terms: list[Term], sources: Sources, source: Schema, data: Rankings
) -> Formula:
    """Return the formula with its factors fitted, and with all terms as dyad features."""
    expressions = list(dict.fromkeys(factor for term in terms for factor in term))
    homes = {expression: sources.side_of(expression) for expression in expressions}
    levels = tuple(map(as_text, sources.items)) if sources.identity else ()
    batch = source.align(data)
    sides = {
        "contexts": sources.contexts(batch.contexts, source.context_names(data)),
        "items": sources.candidates(batch.items, levels),
    }
    if mixed := {name for e in expressions if homes[e] == "dyads" for name in names_in(e)}:
        chunk = batch.arrays.chunk()
        sides["dyads"] = sources.entries(chunk, sides["contexts"], sides["items"], mixed)
    factors = tuple(
        Factor.of(expression, home, sides[home].variables, sides[home].place)
        for expression, home in homes.items()
    )
    positions = {expression: k for k, expression in enumerate(expressions)}
    products = tuple(tuple(positions[factor] for factor in term) for term in terms)
    return Formula(text, factors, products, (), (), sources.identity, levels)


def _factorised(formula: Formula, uses: frozenset[str]) -> Formula:
    """Give W the full product of context parts and item parts that has the most columns."""
    partners: dict[Product, list[Product]] = defaultdict(list)
    for term in formula.terms:
        x, y = (
            tuple(sorted(k for k in term if formula.factors[k].side == side))
            for side in ("contexts", "items")
        )
        is_label = len(y) == 1 and formula.is_identity(y[0])
        if y and len(x + y) == len(term) and ("items" in uses or (is_label and "labels" in uses)):
            partners[y].append(x)
    # The context parts of a largest product are those that some item parts have in common.
    candidates: dict[frozenset[Product], None] = {}
    for parts in map(frozenset, partners.values()):
        shared = [parts & other for other in candidates if len(candidates) < _MOST_CANDIDATES]
        candidates |= dict.fromkeys(filter(None, [parts, *shared]))

    def held(parts: frozenset[Product]) -> Formula:
        columns = [y for y, found in partners.items() if parts.issubset(found)]
        columns = columns if "items" in uses else columns[:1]
        rows = tuple(x for x in partners[columns[0]] if x in parts)
        return replace(formula, context_parts=rows, item_parts=tuple(columns))

    def size(option: Formula) -> tuple[int, bool]:
        n_cells = option.width(option.context_parts) * option.width(option.item_parts)
        return n_cells, option.has_intercept

    return max(map(held, candidates), key=size, default=formula)
