import pickle
import sys

import numpy as np
import plain
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from torch.utils.data import DataLoader

import dyad
from dyad.torch import RankingDataset, collate, pl_loss


def bilinear(batch, W, w):
    contexts = batch.contexts if batch.contexts.ndim == 3 else batch.contexts[:, None]
    utilities = (contexts @ W * batch.items).sum(-1)
    return utilities if batch.dyad_features is None else utilities + batch.dyad_features @ w


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {"contexts": "own", "d": 1},
        {"contexts": "shared", "unranked": "below"},
        {"contexts": "varying"},
    ],
    ids=str,
)
def test_a_loader_gives_the_likelihood_of_the_rankings(shape, sharded, tmp_path):
    rng = np.random.default_rng(0)
    data = plain.random_rankings(rng, 30, tied=True, weighted=True, r=2, c=3, **shape)
    W, w = rng.standard_normal((2, 3)), rng.standard_normal(1)
    u = np.sum(data.contexts[data.context_index] @ W * data.items[data.item_index], axis=1)
    u += 0 if data.dyad_features is None else data.dyad_features @ w
    source = data.save_shards(tmp_path / "shards", 4) if sharded else data
    dataset = RankingDataset(source, dtype=torch.float64)

    total, rows = 0, []
    for batch in DataLoader(dataset, 7, shuffle=True, collate_fn=collate):
        utilities = bilinear(batch.to("cpu"), torch.tensor(W), torch.tensor(w))
        options = {"mask": batch.mask, "weights": batch.weights, "reduction": "sum"}
        total += pl_loss(utilities, batch.ranks, **options).item()
        rows += batch.rows.tolist()
        assert_array_equal(batch.weights, data.weights[batch.rows])
    assert sorted(rows) == list(range(30))
    assert total == pytest.approx(dyad.pl_loss(u, data)[0])

    order = [29, 3, 17, 3]
    singly, together = collate([dataset[i] for i in order]), dataset.__getitems__(order)[0]
    for one, other in zip(singly, together, strict=True):
        assert one is other is None or torch.equal(one, other)


def test_labels_and_sparse_contexts():
    data = dyad.Rankings.from_orderings([[2, (0, 1)], [1, 0]], contexts=sparse.eye_array(2).tocsr())
    batch = collate(list(RankingDataset(data)))
    assert batch.items is None
    assert batch.contexts.dtype == torch.float32
    assert_array_equal(batch.contexts, np.eye(2))
    assert_array_equal(batch.item_index, [[2, 0, 1], [1, 0, 0]])
    assert_array_equal(batch.ranks, [[1, 2, 2], [1, 2, 0]])


def test_a_worker_is_sent_paths_and_not_data(tmp_path):
    data = dyad.datasets.make_dyad_ranking(2000, 5, random_state=0)
    data.save_shards(tmp_path / "shards", 2)
    sent = pickle.dumps(RankingDataset(tmp_path / "shards"))
    assert len(sent) < 2000
    assert_array_equal(pickle.loads(sent)[-1].item_index[0], data[-1].item_index)


def test_bad_input_is_named():
    few, many = (dyad.Rankings.from_orderings([range(k)]) for k in (2, 3))
    with pytest.raises(ValueError, match="shard 1 does not match the first"):
        RankingDataset([few, many])
    with pytest.raises(TypeError, match="needs Rankings"):
        RankingDataset(np.eye(2))
    with pytest.raises(IndexError, match="no ranking 1 among 1"):
        RankingDataset(few)[1]
    with pytest.raises(TypeError, match="RankingDataset gives"):
        collate([1])


def test_without_pytorch_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "dyad.torch")
    with pytest.raises(ImportError, match=r"dyadrank\[torch\]"):
        import dyad.torch  # noqa: F401
