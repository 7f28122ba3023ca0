"""The model file: which classes it may hold, under which names."""

from typing import Any

from dyad import baselines
from dyad.models.bilinpl import BilinPL, LinPL
from dyad.models.boosted import BoostedPL
from dyad.models.ensemble import EnsemblePL
from dyad.models.forest import ForestPL
from dyad.models.ibpl import IBPL
from dyad.models.inputs import Schema
from dyad.models.jointpl import JointPL
from dyad.models.plackett_luce import PlackettLuce
from dyad.models.plnet import PLNet
from dyad.models.reports import Stream
from dyad.models.saved import Saved
from dyad.models.sidra import SiDRa
from dyad.optimize.epochs import State
from dyad.optimize.information import Information
from dyad.optimize.scaling import FeatureMoments, Moments, Scaling
from dyad.rankings import _files
from dyad.storage import archive
from dyad.storage.atomic import PathLike
from dyad.unfolding.dissimilarity import Transform
from dyad.unfolding.dyadic import DyadicUnfolding
from dyadcore.network import Network
from dyadcore.trees import Trees

MODELS: list[type] = [
    *(BilinPL, LinPL, JointPL, PlackettLuce, PLNet, IBPL, ForestPL, BoostedPL, EnsemblePL, SiDRa),
    *(getattr(baselines, name) for name in baselines.__all__),
]
_RECORDS = (Schema, Stream, State, Information, FeatureMoments, Moments, Scaling, Network, Trees)
_CLASSES = _files.CLASSES | {
    kind.__name__: kind for kind in (*MODELS, DyadicUnfolding, Transform, *_RECORDS)
}


def save(model: Saved, path: PathLike) -> None:
    """Write a fitted estimator."""
    archive.write(path, "model", model, _CLASSES)


def load(path: PathLike) -> Any:
    """Return the estimator that its ``save`` method wrote.

    Nothing in the file is run. A file that is damaged, foreign or of a newer format version is
    refused with a ValueError.
    """
    model = archive.read(path, "model", _CLASSES)
    with archive.blaming(path):
        if not isinstance(model, Saved) or not model._state():
            raise ValueError("it holds no fitted model")
    return model
