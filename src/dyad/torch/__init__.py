"""Plackett-Luce models in PyTorch. It needs the extra ``[torch]``."""

from dyad._utils.extras import import_extra as _import_extra

_import_extra("torch", "torch", "dyad.torch")

from dyad.torch.data import RankingBatch, RankingDataset, collate  # noqa: E402
from dyad.torch.estimator import DeepPL  # noqa: E402
from dyad.torch.loss import pl_loss  # noqa: E402
from dyad.torch.towers import TwoTower  # noqa: E402

__all__ = ["DeepPL", "RankingBatch", "RankingDataset", "TwoTower", "collate", "pl_loss"]
