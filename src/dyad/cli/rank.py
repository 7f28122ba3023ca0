"""``dyad rank``: the best items for each context."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from dyad import Rankings, SiDRa
from dyad._utils.messages import Message, Option
from dyad.cli.models import load_model
from dyad.cli.output import TABLES, check_output, write_report
from dyad.cli.reading import is_log, options_of, read_for, schema_of, table_for
from dyad.cli.recommending import known_contexts, recommend
from dyad.cli.report import Report
from dyad.models.base import PLRanker
from dyad.models.mixture.base import MixtureModel
from dyad.models.retrieval import best_of_rows

_MOST_FOR_MARGINALS = 2000


def read_sides(model: Any, args: argparse.Namespace) -> tuple[Any, Any, str | None]:
    """Return the X, the items and the default ``among`` of a prediction."""
    options = options_of(args)
    similar = isinstance(model, SiDRa)
    if args.data is not None and not similar:
        reading = read_for(model, args, args.data, ranked=False)
        layout = reading.options or options
        has_offers = layout.sides or layout.shown or layout.available is not None
        return reading.rankings, None, "listed" if has_offers else None
    if not similar and model._schema.inputs.n_dyad_features:
        raise ValueError("this model has dyad features, so it needs DATA with the dyads to rank")
    X = table_for(model, "contexts", options.contexts or args.data, options)
    needs_features = similar or schema_of(model).inputs.n_contexts
    if X is None and not (needs_features and isinstance(model, MixtureModel)):
        X = known_contexts(model)
    if X is None and needs_features:
        raise ValueError(
            Message("this model needs ", Option("contexts"), " with a table of their features")
        )
    return X, table_for(model, "items", options.items, options), None


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    check_output(args, TABLES)
    if args.top is not None and args.top < 1:
        raise ValueError(f"--top must be 1 or more, not {args.top}")
    model = load_model(args.model_file)
    if not isinstance(model, SiDRa) and is_log(model._schema.layout):
        users, names, best, values = recommend(model, args)
        table = _table(users, names, best, {"utility": values})
    else:
        table = _ranked(model, args)
    write_report(Report(f"Items ranked by {args.model_file.name}", table), args, default="csv")


def _ranked(model: Any, args: argparse.Namespace) -> pd.DataFrame:
    X, items, among = read_sides(model, args)
    if isinstance(model, SiDRa):
        names = (X if items is None else items).index
        n_others = len(names) - 1 if items is None else len(names)
        best, values = model.top_k(X, min(args.top or 10, n_others), items)
        columns = {"similarity": values}
    else:
        names = model._describe_items(X, items)[1]
        best, columns = _best(model, X, items, args.top, args.among or among)

    contexts = X.names if isinstance(X, Rankings) else None if X is None else X.index
    table = _table(contexts, names, best, columns)
    if not isinstance(model, SiDRa) and names is None and model._schema.uses_labels:
        table["item"] -= 1  # labels without names are the indices that Python knows them by
    return table.drop(columns="context") if X is None else table


def _table(contexts: Any, names: Any, best: Any, columns: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each context and item that was found; the first column orders them."""
    values = next(iter(columns.values()))
    rows = np.repeat(np.arange(len(best)), best.shape[1])
    # Rows and anonymous items are counted from 1, as people count them.
    table = pd.DataFrame(
        {
            "context": rows + 1 if contexts is None else np.asarray(contexts)[rows],
            "rank": pd.DataFrame(-values).rank(axis=1, method="min").to_numpy(np.int64).ravel(),
            "item": best.ravel() + 1 if names is None else np.asarray(names)[best.ravel()],
            **{name: column.ravel() for name, column in columns.items()},
        }
    )
    return table[values.ravel() > -np.inf].copy()


def _best(
    model: Any, X: Any, items: Any, top: int | None, among: str | None
) -> tuple[Any, dict[str, Any]]:
    """Return the best items, with their utilities and their chances of a top place."""
    found: list[dict[str, Any]] = []
    blocks: Any
    if isinstance(model, PLRanker):
        blocks = ((one.utilities, one) for one in model._distributions(X, items, among))
    else:
        blocks = ((utilities, None) for utilities in model._blocks(X, items, among=among))
    for utilities, distribution in blocks:
        n_items = utilities.shape[1]
        k = min(top or n_items, n_items)
        best, values = best_of_rows(utilities, k)
        chances = {}
        if distribution is not None:
            chances["p_first"] = distribution._first_place()
            if top is not None and top > 1 and n_items <= _MOST_FOR_MARGINALS:
                chances[f"p_top_{top}"] = distribution.top_k_probabilities(k)
        chosen = {name: np.take_along_axis(p, best, axis=1) for name, p in chances.items()}
        found.append({"best": best, "utility": values, **chosen})
    columns = {name: np.concatenate([part[name] for part in found]) for name in found[0]}
    return columns.pop("best"), columns
