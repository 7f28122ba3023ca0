"""Plackett-Luce models that learn from rankings of dyads: (context, item) pairs with features."""

from dyad import baselines, datasets, metrics, model_selection
from dyad._loss import pl_loss
from dyad._warnings import IdentifiabilityWarning
from dyad.models.bilinpl import BilinPL, LinPL
from dyad.models.ibpl import IBPL
from dyad.models.jointpl import JointPL
from dyad.models.plackett_luce import PlackettLuce
from dyad.models.plnet import PLNet
from dyad.models.sidra import SiDRa
from dyad.rankings import Rankings

__version__ = "0.1.0"

__all__ = [
    "IBPL",
    "BilinPL",
    "IdentifiabilityWarning",
    "JointPL",
    "LinPL",
    "PLNet",
    "PlackettLuce",
    "Rankings",
    "SiDRa",
    "baselines",
    "datasets",
    "metrics",
    "model_selection",
    "pl_loss",
]
