import json
import sys
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import stored
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import cross_val_score
from torch import nn

import dyad
from dyad import Rankings
from dyad.metrics import scorer
from dyad.torch import DeepPL, TwoTower

N, K = 120, 6
_rng = np.random.default_rng(0)
X, Y = _rng.standard_normal((N, 4)), _rng.standard_normal((K, 4))
U = X @ _rng.standard_normal((4, 4)) @ Y.T
R = (-U - _rng.gumbel(size=U.shape)).argsort(axis=1).argsort(axis=1) + 1
DATA = Rankings.from_ranks(R, contexts=X, items=Y)
PICTURES, ICONS = X.reshape(N, 1, 2, 2), Y.reshape(K, 1, 2, 2)


@pytest.fixture(autouse=True)
def _one_seeded_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def quick(module=None, **options):
    defaults = {"schedule": "cosine", "max_iter": 8, "learning_rate": 0.03, "random_state": 0}
    return DeepPL(module, **defaults | options)


class Bilinear(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.W = nn.Parameter(torch.zeros(4, width, dtype=torch.float64))
        self.beta = nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def forward(self, contexts, items, dyads=None):
        products = (contexts.flatten(1) @ self.W * items.flatten(1)).sum(1)
        return products if dyads is None else products + dyads @ self.beta


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(1))

    def forward(self, contexts, items):
        return self.function(self.weight * contexts, items)


def convolution():
    return nn.Sequential(nn.Conv2d(1, 8, 2), nn.BatchNorm2d(8), nn.Dropout(0.1), nn.Flatten())


def awkward_rankings(kind):
    weights, ranks = np.random.default_rng(1).integers(0, 4, N), np.ceil(R / 2)
    tables = {"contexts": X, "items": Y, "weights": weights}
    if kind == "top-k":
        return Rankings.from_orderings(R.argsort(axis=1)[:, :2], unranked="below", **tables)
    if kind == "varying":
        lists = [[(i, 0), ((i + 1) % N, 1), ((i + 5) % N, i % 4 + 2)] for i in range(N)]
        return Rankings.from_dyads(lists, **tables)
    features = np.random.default_rng(2).normal(-R)[..., None] if kind == "dyads" else None
    return Rankings.from_ranks(ranks, dyad_features=features, **tables)


@pytest.mark.parametrize(
    ("kind", "ties"),
    [("dyads", "efron"), ("ties", "breslow"), ("top-k", "efron"), ("varying", "efron")],
)
def test_a_bilinear_module_reaches_the_optimum_of_bilinpl(kind, ties):
    data = awkward_rankings(kind)
    exact = dyad.BilinPL(alpha=1e-6, fit_intercept=False, ties=ties).fit(data)
    options = {"batch_size": N, "max_iter": 250, "weight_decay": 0, "learning_rate": 0.2}
    model = quick(Bilinear(), early_stopping=False, ties=ties, **options).fit(data)
    assert_allclose(model.module_.W.detach(), exact.coef_, atol=0.02)
    assert model.log_likelihood(data) == pytest.approx(exact.log_likelihood(data), rel=1e-4)
    assert model.loss_curve_[-1] * data.weights.sum() == pytest.approx(-model.log_likelihood(data))


def test_the_defaults_learn_what_a_bilinear_model_cannot():
    rng = np.random.default_rng(0)
    contexts = rng.standard_normal((500, 2))
    truth = np.abs(contexts) @ Y[:, :2].T - 0.8 * Y[:, :2].sum(axis=1)
    data = Rankings.from_scores(truth, contexts=1000 + 50 * contexts)
    model = DeepPL(random_state=0, tol=0.02).fit(data[:400])
    assert model.score(data[400:]) > 0.8 > 0.4 > dyad.BilinPL().fit(data[:400]).score(data[400:])


@pytest.mark.parametrize("items", [Y, None], ids=["features", "labels"])
@pytest.mark.parametrize("module", [None, TwoTower(cosine=True), "own"], ids=str)
def test_all_predictions_follow_from_the_module(module, items):
    if module == "own":
        module = Function(lambda x, y: x[:, :1] * y.reshape(len(y), -1)[:, :1])
    data = Rankings.from_ranks(R, contexts=X, items=items)
    model = quick(module).fit(data)
    dtype = next(model.module_.parameters()).dtype
    candidates = torch.arange(K) if items is None else torch.tensor(Y, dtype=dtype)
    contexts = torch.tensor(X, dtype=dtype).repeat_interleave(K, 0)
    expected = model.module_(contexts, torch.cat([candidates] * N)).detach().reshape(N, K)
    utilities = model.decision_function(X)
    assert_allclose(utilities, expected, atol=1e-6)
    assert_allclose(model.utilities(data), utilities[data.context_index, data.item_index])
    assert_allclose(model.predict_proba(X), expected.softmax(1), atol=1e-6)
    assert_allclose(model.predict_proba(data, among="listed"), model.predict_proba(X))
    assert_array_equal(model.predict(X), (-utilities).argsort(axis=1).argsort(axis=1) + 1)
    best = utilities.argmax(axis=1)[:, None]
    indices, values = model.top_k(X, 2, exclude=best)
    assert_array_equal(indices, (-utilities).argsort(axis=1)[:, 1:3])
    assert_allclose(values, np.take_along_axis(utilities, indices, 1))
    assert model.decision_function(X[:0]).shape == (0, K)
    if isinstance(module, Function):
        with pytest.raises(ValueError, match="no product of two vectors"):
            model.item_vectors()
    else:
        assert_allclose(model.query_vectors(X) @ model.item_vectors().T, utilities)
        assert model.score(data) > 0.6


def test_pictures_go_wherever_tables_do():
    towers = TwoTower(convolution(), convolution())
    model = quick(towers).fit(torch.tensor(PICTURES), torch.tensor(R), items=ICONS)
    flat = quick(towers, context_shape=(1, 2, 2), item_shape=[1, 2, 2]).fit(DATA)
    utilities = flat.decision_function(X)
    assert_array_equal(model.decision_function(PICTURES), utilities)
    new = torch.tensor(ICONS[[4, 1]], requires_grad=True)
    assert_allclose(model.decision_function(PICTURES, new), utilities[:, [4, 1]], atol=1e-5)
    assert_array_equal(model.top_k(PICTURES, 1, ICONS)[0][:, 0], utilities.argmax(axis=1))
    assert_array_equal(model.item_vectors(ICONS), flat.item_vectors())
    assert_array_equal(model.distribution(PICTURES, ICONS).utilities, utilities)
    assert scorer("log_loss")(model, PICTURES, R) == scorer("log_loss")(flat, DATA)
    maps = dyad.unfold(model, PICTURES, ICONS, max_iter=5000), dyad.unfold(flat, X)
    assert_array_equal(maps[0].item_embedding_, maps[1].item_embedding_)
    assert_array_equal(model.decision_function(list(torch.tensor(PICTURES))), utilities)
    with pytest.raises(ValueError, match=r"row 1 of X has shape \(2, 2\)"):
        model.predict([PICTURES[0], PICTURES[1, 0]])
    with pytest.raises(ValueError, match=r"X has shape \(2, 2, 1\).*takes \(1, 2, 2\)"):
        model.predict(PICTURES.reshape(N, 2, 2, 1))


def test_three_axes_are_dyad_features_only_for_a_module_that_takes_them():
    assert quick().fit(X.reshape(N, 2, 2), R).context_shape_ == (2, 2)

    class OfDyads(nn.Linear):
        def forward(self, contexts, items, dyads):
            return super().forward(dyads)

    model = quick(OfDyads(1, 1), learning_rate=0.3).fit(U[..., None], R)
    assert_array_equal(model.predict(torch.tensor(U[..., None])).argmin(1), U.argmax(1))
    with pytest.warns(dyad.UnusedDataWarning, match="dyad features.*third argument"):
        quick().fit(awkward_rankings("dyads"))


@pytest.mark.parametrize("length", [2, 30], ids=["gathered", "multiplied"])
def test_a_tower_meets_each_context_and_item_of_a_batch_once(length):
    lists = np.random.default_rng(0).random((N, 100)).argsort(axis=1)[:, :length]
    data = Rankings.from_orderings(lists, contexts=X, context_ids=np.arange(N) // 2, items=X[:100])
    calls, tower = [], nn.Linear(4, 3)
    tower.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0]))
    model = quick(TwoTower(tower, tower), max_iter=1, batch_size=N, early_stopping=False).fit(data)
    assert [len(inputs) for inputs in calls[-2:]] == [N // 2, len(np.unique(lists))]
    assert model.module_.context_tower is model.module_.item_tower
    expected = model.decision_function(X)[data.context_index, data.item_index]
    assert_allclose(model.utilities(data), expected, atol=1e-5)


def test_without_shuffling_consecutive_rankings_stay_together():
    batches = []
    module = Function(lambda x, items: batches.append(items.unique().tolist()) or x[:, 0] * items)
    pairs = np.arange(N)[:, None] // 40 * 2 + [0, 1]
    data = Rankings.from_orderings(pairs, contexts=X)
    with pytest.warns(dyad.IdentifiabilityWarning, match="3 groups"):
        quick(module, max_iter=1, batch_size=40, shuffle=False, early_stopping=False).fit(data)
    assert sorted(batches[1:]) == [[0, 1], [2, 3], [4, 5]]


def test_a_fit_is_seeded_and_leaves_the_module_and_the_generator_alone():
    module = TwoTower(convolution(), n_components=8)
    module.context_tower[0].bias.requires_grad_(False)
    before, generator = deepcopy(module.state_dict()), torch.get_rng_state()
    model = quick(module).fit(PICTURES, R)
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert (module.training, module.item_tower, model.module_.training) == (True, None, False)
    assert torch.equal(model.module_.context_tower[0].bias, module.context_tower[0].bias)
    torch.manual_seed(1)
    with torch.no_grad():
        assert clone(model).fit(PICTURES, R).loss_curve_ == model.loss_curve_
    assert model.loss_curve_ != clone(model).set_params(random_state=1).fit(PICTURES, R).loss_curve_
    assert cross_val_score(model.set_params(batch_size=16), PICTURES, R, cv=2).min() > 0.3


def test_early_stopping_restores_the_best_weights():
    options = {"learning_rate": 0.03, "batch_size": 2, "n_iter_no_change": 1, "random_state": 0}
    model = DeepPL(**options).fit(DATA[:20], validation=(X[20:], DATA[20:]))
    curve = model.validation_loss_curve_
    assert model.best_iter_ == np.argmin(curve) + 1 < model.n_iter_ == len(curve) < 30
    assert -model.log_likelihood(DATA[20:]) / 100 == pytest.approx(min(curve))
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        DeepPL(max_iter=1).fit(DATA)


def test_huge_weights_sparse_gradients_and_a_last_ranking_alone_change_nothing():
    def losses(is_sparse, weight, batch_size):
        torch.manual_seed(0)
        towers = TwoTower(convolution(), nn.Embedding(K, 8, sparse=is_sparse))
        model = quick(towers, batch_size=batch_size, shuffle=False, max_iter=1)
        return model.fit(PICTURES, R, np.full(N, weight)).loss_curve_

    assert losses(True, 1e60, 107) == pytest.approx(losses(False, 1, 108))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_learns_as_the_plain_one_does():
    module = nn.Bilinear(4, 4, 1)
    plain, scripted = (quick(m, max_iter=2).fit(DATA) for m in (module, torch.jit.script(module)))
    assert scripted.loss_curve_ == pytest.approx(plain.loss_curve_)


def test_progress_is_shown(capsys):
    quick(verbose=True).fit(DATA)
    assert "validation=" in capsys.readouterr().err


def test_shards_and_sparse_tables_give_the_same_fit(tmp_path):
    expected = quick().fit(DATA).decision_function(X)
    thin = Rankings.from_ranks(R, contexts=sparse.csr_array(X), items=sparse.csr_array(Y))
    assert_allclose(quick().fit(thin).decision_function(thin), expected, atol=1e-6)
    for half, rankings in enumerate([DATA[:60], DATA[60:]]):
        rankings.save(tmp_path / f"{half}.dyad")
    model = quick().fit(sorted(tmp_path.iterdir()))
    assert model.loss_curve_ == quick().fit([DATA[:60], DATA[60:]]).loss_curve_
    assert model.score(DATA) > 0.6


def test_items_are_known_by_name():
    ranks, items = pd.DataFrame(R, columns=list("abcdef")), pd.DataFrame(Y, list("abcdef"))
    joined = quick().fit(X, ranks, items=items[::-1])
    assert joined.loss_curve_ == quick().fit(DATA).loss_curve_
    model = quick().fit(None, ranks)
    with pytest.warns(dyad.IdentifiabilityWarning, match="'z'"):
        utilities = model.decision_function(None, [*"abcdefz"])[0]
    assert utilities[-1] == pytest.approx(utilities[:-1].mean())
    model = quick(Function(lambda x, labels: x[:, 0] * labels)).fit(X, ranks)
    with pytest.warns(dyad.IdentifiabilityWarning), pytest.raises(ValueError, match="is new"):
        model.predict(X, ["a", "z"])


def test_the_ready_module_is_reopened_by_dyad_load_alone(tmp_path):
    towers = TwoTower(n_components=3, hidden_layer_sizes=(), cosine=True)
    model = quick(towers, device=torch.device("cpu")).fit(X.astype(np.float32), R)
    model.save(tmp_path / "model")
    loaded = dyad.load(tmp_path / "model")
    assert loaded._state().keys() == model._state().keys()
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.fit(X.astype(np.float32), R).loss_curve_ == model.loss_curve_
    with pytest.warns(UserWarning, match="the one given is not used"):
        DeepPL.load(tmp_path / "model", Bilinear())
    model.set_params(device="cuda:99").save(tmp_path / "model")
    with pytest.warns(UserWarning, match="loaded on the CPU"):
        assert_array_equal(dyad.load(tmp_path / "model").predict(X), model.predict(X))


def test_the_stored_file_opens():
    path = stored.FOLDER / "v3" / "DeepPL.dyad"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_allclose(stored.answers(dyad.load(path)), expected, rtol=1e-9)


def test_loading_without_pytorch_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "dyad.torch")
    with pytest.raises(ValueError, match=r"holds a dyad\.torch\.DeepPL.*dyadrank\[torch\]"):
        dyad.load(stored.FOLDER / "v3" / "DeepPL.dyad")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_module_of_your_own_must_be_supplied_again(dtype, tmp_path):
    def build(width=8):
        return TwoTower(convolution().to(dtype), nn.LazyLinear(width, dtype=dtype))

    model = quick(build()).fit(PICTURES, R, items=Y)
    model.save(path := tmp_path / "model")
    assert_array_equal(
        DeepPL.load(path, build()).decision_function(X), model.decision_function(PICTURES)
    )
    with pytest.raises(ValueError, match=r"model holds the weights of your own.*DeepPL\.load"):
        dyad.load(path)
    with pytest.raises(ValueError, match=r"do not fit this module.*\"W\""):
        DeepPL.load(path, Bilinear())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (quick(Function(lambda x, y: x)), {}, r"one utility for each of its 6 dyads.*\(6, 4\)"),
        (quick(Function(lambda x, y: x[:, 0] / 0)), {}, "not finite before any training"),
        (quick(Function(lambda x, y: y[:, 0])), {}, "depend on no weights"),
        (quick(Bilinear(5)), {}, r"fails on contexts of shape \(4,\) and items"),
        (quick(Bilinear().requires_grad_(False)), {}, "nothing to learn"),
        (quick(nn.Linear(4, 1)), {}, r"must take \(contexts, items\)"),
        (quick(TwoTower(nn.Linear(4, 5))), {}, "length 5 and the item tower's 32"),
        (quick(TwoTower(nn.Flatten(0))), {}, "context tower must return a vector"),
        (quick(learning_rate=1e200), {}, "diverged"),
        (quick(context_shape=(3, 3)), {}, "needs 9 features, but the data have 4"),
        (quick(item_shape=(2, -2)), {}, "item_shape must be"),
        (quick(device="gpu"), {}, "device='gpu'"),
        (quick(ties="half"), {}, "ties"),
        (quick(), {"items": Y[:5]}, "items has 5 rows"),
        (quick(), {"validation": (X[:, :3], R)}, "validation: X has 3 features"),
        (quick(), {"validation": X}, r"Rankings or \(X, y\)"),
        (quick(early_stopping=False), {"validation": DATA}, "early_stopping is False"),
    ],
)
def test_mistakes_are_named_and_leave_no_fitted_model(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(DATA, **options)
    with pytest.raises(NotFittedError):
        model.predict(X)
