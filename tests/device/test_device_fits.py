"""Fits with ``device=`` against those of the compiled kernels."""

import gc
import subprocess
import sys
import warnings
import weakref

import numpy as np
import plain
import pytest
from devices import DEVICES, torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import dyad
from dyad import BilinPL, IdentifiabilityWarning, JointPL, LinPL, PlackettLuce, Rankings, SiDRa
from dyad.datasets import make_dyad_ranking
from dyad.models.linear import curvature, sampling, spikes
from dyad.solvers.checkpoint import Checkpoint
from dyadcore import design, drivers
from dyadcore.torch import device as module
from dyadcore.torch.device import Device

DATA = make_dyad_ranking(150, 6, n_item_features=3, coef_std=0.7, random_state=0)
X, Y, R = DATA.contexts, DATA.items, DATA.to_ranks()
LABELS = np.arange(90) % 3
SAMPLES = np.random.default_rng(0).standard_normal((90, 12)) + np.eye(12)[LABELS]


def random(n_items=6, **options):
    options = {"tied": True, "weighted": True, "r": 2, "c": 3, "d": 2} | options
    return plain.random_rankings(np.random.default_rng(1), 120, n_items, **options)


def ranked(ranks=R, contexts=X, items=Y, **options):
    return Rankings.from_ranks(ranks, contexts=contexts, items=items, **options)


def thin(table):
    return sparse.csr_array(table * (table > 0))


CASES = {
    "auto": (BilinPL(), DATA),
    "no penalty": (BilinPL(alpha=0), random()),
    "item effects": (BilinPL(alpha=1, item_effects=True), random(contexts="shared")),
    "varying": (BilinPL(alpha=1, ties="breslow"), random(contexts="varying")),
    "few labels": (LinPL(alpha=1), random(c=0)),
    "many labels": (LinPL(alpha=1), random(40, c=0)),
    "only labels": (PlackettLuce(), random(40, r=0, c=0, d=0)),
    "only dyad features": (JointPL(alpha=1), random(r=0, c=0)),
    "open tails": (BilinPL(alpha=1), ranked(np.where(R < 3, R, np.nan), unranked="below")),
    "sparse": (BilinPL(alpha=1), ranked(R, thin(X), thin(Y))),
    "far from zero": (BilinPL(alpha=1), ranked(R, X + 1e6, Y - 1e5)),
    "float32": (BilinPL(alpha=1), ranked(R, np.float32(X), np.float32(Y))),
}


@pytest.fixture(params=DEVICES)
def name(request):
    """A tensor that is made without naming its device lands on "meta", where it fails."""
    with torch.device("meta"):
        yield request.param


@pytest.fixture
def uploads(monkeypatch):
    """The arrays that go up."""
    sent, upload = [], Device.upload
    monkeypatch.setattr(Device, "upload", lambda self, a: sent.append(a) or upload(self, a))
    return sent


def assert_same_fit(model, data, name, monkeypatch, tolerance=1e-6):
    expected = clone(model).fit(data)
    with monkeypatch.context() as patch:
        patch.delattr(design.Design, "_call")
        patch.delattr(drivers, "columns")
        found = clone(model).set_params(device=name).fit(data)
    assert found.coef_.dtype == expected.coef_.dtype
    assert found.alphas_ == pytest.approx(expected.alphas_)
    assert_allclose(found.coef_, expected.coef_, atol=tolerance)
    assert_allclose(found._theta, expected._theta, atol=tolerance)
    # Only the same preconditioner has the same trace and takes the same steps.
    assert found._online.trace == pytest.approx(expected._online.trace, rel=tolerance)
    assert abs(found.n_iter_ - expected.n_iter_) <= (tolerance > 1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_equals_the_compiled_one(name, case, monkeypatch):
    assert_same_fit(*CASES[case], name, monkeypatch, 1e-3 if case == "float32" else 1e-6)


@pytest.mark.parametrize("case", ["item effects", "sparse"])
def test_wide_tables_and_samples(name, case, monkeypatch):
    monkeypatch.setattr(spikes.Spiked, "of", lambda _: spikes.Spiked(1))
    monkeypatch.setattr(curvature, "_LEAST_SAMPLE", 50)
    monkeypatch.setattr(curvature, "_SAMPLE_PER_COLUMN", 1)
    monkeypatch.setattr(sampling, "share_for", lambda *_: 0.15)
    assert_same_fit(*CASES[case], name, monkeypatch)


@pytest.mark.parametrize("ties", ["half", "davidson"])
def test_other_tie_rules_warn_that_they_run_on_the_host(name, ties, monkeypatch):
    with pytest.warns(UserWarning, match=f"likelihood of ties='{ties}' runs on the host"):
        assert_same_fit(BilinPL(alpha=1, ties=ties), random(), name, monkeypatch)


def test_a_checkpoint_resumes_on_another_device(name, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "finish", lambda _: None)
        expected = BilinPL(alpha=1).fit(DATA, checkpoint=tmp_path / "kept")
    found = BilinPL(alpha=1, device=name).fit(DATA, checkpoint=tmp_path / "kept")
    assert_allclose(found.coef_, expected.coef_, atol=1e-5)


def test_separation_is_found(name):
    with pytest.warns(IdentifiabilityWarning, match="separation"):
        PlackettLuce(alpha=0, device=name).fit(Rankings.from_pairs([0, 0, 1, 2], [1, 2, 2, 1]))


@pytest.mark.parametrize("mapped", [False, True])
def test_the_data_go_up_once(name, mapped, uploads, tmp_path, monkeypatch):
    data = DATA.save_shards(tmp_path, 3) if mapped else DATA
    assert_same_fit(BilinPL(alpha=1), data, name, monkeypatch)
    assert sum(len(a) for a in uploads if a.shape[1:] == X.shape[1:]) == len(X)
    assert sum(a.size for a in uploads if a.dtype == np.int32) == DATA.n_entries


@pytest.mark.parametrize("case", ["item effects", "sparse", "shards"])
def test_data_that_do_not_fit_go_in_pieces(name, case, uploads, tmp_path, monkeypatch):
    model, data = CASES.get(case) or (BilinPL(alpha=1), DATA.save_shards(tmp_path, 2))
    monkeypatch.setattr(module, "free_bytes", lambda _: 300_000)
    monkeypatch.setattr(module, "_KEPT_SHARE", 0.003)
    assert_same_fit(model, data, name, monkeypatch)
    entries, whole = [len(a) for a in uploads if a.dtype.kind == "i"], CASES.get(case, (0, DATA))[1]
    assert max(entries) < 0.6 * whole.n_entries
    assert sum(entries) > 5 * whole.n_entries


def test_a_fit_leaves_nothing_on_the_device(name, monkeypatch):
    opened, start = [], Device.__init__
    monkeypatch.setattr(
        Device, "__init__", lambda *a: opened.append(weakref.ref(a[0])) or start(*a)
    )
    gc.disable()
    try:
        models = BilinPL(alpha=0, device=name).fit(DATA), quick(device=name).fit(SAMPLES, LABELS)
        assert [device() for device in opened] == [None] * len(models)
    finally:
        gc.enable()


def quick(**options):
    return SiDRa(**{"max_steps": 400, "random_state": 0} | options)


@pytest.mark.parametrize("samples", [SAMPLES, thin(SAMPLES)], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "options",
    [{}, {"selective": False}, {"kinds": "triplet"}, {"learning_rate": 3.0, "alpha": 0.02}],
    ids=str,
)
def test_sidra_takes_the_same_steps(name, samples, options):
    ours, theirs = quick(device=name, **options), quick(**options)
    for model in ours, theirs:
        model.fit(samples, LABELS).set_params(max_steps=50).partial_fit(samples, LABELS)
    assert (ours.n_draws_, ours.n_updates_) == (theirs.n_draws_, theirs.n_updates_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-12)


def test_sidra_in_float32_on_comparisons_that_do_not_fit(name, uploads, monkeypatch):
    samples = np.float32(np.tile(SAMPLES, (40, 1)))
    comparisons = np.random.default_rng(0).permutation(len(samples)).reshape(-1, 4)
    monkeypatch.setattr(module, "free_bytes", lambda _: samples.nbytes)
    ours, theirs = (quick(device=one).fit(samples, comparisons) for one in (name, None))
    assert max(a.size for a in uploads) < samples.size / 10
    assert (ours.coef_.dtype, ours.n_updates_) == (np.float32, theirs.n_updates_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


def test_sidra_reports_divergence(name):
    with pytest.raises(ValueError, match="diverged"):
        quick(device=name, learning_rate=1e300, alpha=0).fit(np.float32(SAMPLES), LABELS)


@pytest.mark.parametrize("bad", ["gpu", "cuda:99", "meta", ""])
def test_a_device_that_is_not_there_is_refused(bad):
    for model, data in (BilinPL(), [DATA]), (SiDRa(), [SAMPLES, LABELS]):
        refused = pytest.raises(ValueError, match=f"device='{bad}' cannot be used. PyTorch")
        with warnings.catch_warnings(action="ignore"), refused:  # PyTorch may miss a driver
            model.set_params(device=bad).fit(*data)


def test_what_cannot_run_on_a_device_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="solver='mm' cannot run on a PyTorch device"):
        BilinPL(solver="mm", device="cpu").fit(DATA)
    with pytest.raises(ValueError, match=r"partial_fit .* cannot run on a PyTorch device"):
        BilinPL(device="cpu").partial_fit(DATA)
    with pytest.raises(ValueError, match="workers use the compiled kernels"):
        dyad.distributed.fit(BilinPL(device="cpu"), [DATA])
    monkeypatch.setattr(module, "free_bytes", lambda _: 500)
    with pytest.raises(MemoryError, match=r"the item table, .* on cpu at once"):
        BilinPL(device="cpu").fit(DATA)
    with pytest.raises(MemoryError, match=r"W, of 12 × 12 weights, .* on cpu at once"):
        SiDRa(device="cpu").fit(SAMPLES, LABELS)


def test_a_fit_without_pytorch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"device='cuda' needs torch.*dyadrank\[torch\]"):
        BilinPL(device="cuda").fit(DATA)


def test_models_load_and_predict_without_pytorch(tmp_path):
    linear = BilinPL(alpha=1, device=DEVICES[-1]).fit(DATA)
    similar = quick(device=DEVICES[-1]).fit(X, np.arange(len(X)) % 3)
    linear.save(tmp_path / "linear")
    similar.save(tmp_path / "similar")
    script = (
        f"import dyad, sys; x = {X[:1].tolist()}; a, b = map(dyad.load, ['linear', 'similar']);"
        "print(a.decision_function(x)[0, 0], b.similarity(x)[0, 0], len(a.summary()));"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    expected = linear.decision_function(X)[0, 0], similar.similarity(X)[0, 0], len(linear.summary())
    assert_allclose(np.array(printed.split(), float), expected)
