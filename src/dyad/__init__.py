"""Plackett-Luce models that learn from rankings of dyads: (context, item) pairs with features."""

import typing as _typing
from importlib import import_module as _import_module

if _typing.TYPE_CHECKING:
    from dyad.exports import *

__version__ = "0.1.0"

__all__ = [
    "IBPL",
    "BilinPL",
    "BoostedPL",
    "DegenerateMapWarning",
    "DyadicUnfolding",
    "EnsemblePL",
    "FactorPL",
    "ForestPL",
    "IdentifiabilityWarning",
    "JointPL",
    "LatentClassPL",
    "LinPL",
    "MixedPL",
    "PLNet",
    "PlackettLuce",
    "Rankings",
    "SelectorPL",
    "SiDRa",
    "UnusedDataWarning",
    "baselines",
    "boosting",
    "convert",
    "datasets",
    "distributed",
    "distribution",
    "inference",
    "load",
    "metrics",
    "model_selection",
    "pl_loss",
    "read",
    "selection",
    "smacof",
    "unfold",
]


def __getattr__(name: str) -> object:
    """Import the public names on first use: scikit-learn and matplotlib are slow to load."""
    if name in ("plot", "torch"):
        return _import_module(f"dyad.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'dyad' has no attribute {name!r}")
    api = _import_module("dyad.exports")
    globals().update({public: getattr(api, public) for public in __all__})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "plot"})
