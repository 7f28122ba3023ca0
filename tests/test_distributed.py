"""Fits on a real cluster of two worker processes, which listen on loopback."""

import os
import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dyad
from dyad import BilinPL, LinPL, PlackettLuce, PLNet, Rankings
from dyad._utils.progress import Progress
from dyad.cli import main
from dyad.distributed import _local_cluster, fit

pytest.importorskip("distributed")
from distributed import Client, LocalCluster

DATA = dyad.datasets.make_dyad_ranking(2000, 8, missing=0.2, coef_std=0.4, random_state=0)


@pytest.fixture(scope="module")
def client():
    with _local_cluster(2, 1) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def paths(tmp_path):
    return DATA.save_shards(tmp_path / "shards", 5)


@pytest.mark.parametrize(
    "model",
    [BilinPL(), BilinPL(alpha=0), BilinPL(alpha=1, solver="mm"), LinPL(), PlackettLuce()],
    ids=repr,
)
def test_the_local_optimum(client, paths, model):
    local = clone(model).fit(DATA)
    for shards in paths, [DATA[:700], DATA[700:]]:
        assert fit(model, shards, client).alpha_ == local.alpha_
        assert model.log_likelihood(DATA) == pytest.approx(local.log_likelihood(DATA), rel=1e-8)
        assert np.linalg.norm(model.coef_ - local.coef_) < 1e-8 * np.linalg.norm(local.coef_)


def test_item_effects_and_held_out_contexts_give_the_local_model(client):
    data = DATA[:100]
    local = BilinPL(item_effects=True).fit(data)
    remote = fit(BilinPL(item_effects=True), [data[:40], data[40:]], client)
    assert remote.alphas_ == pytest.approx(local.alphas_, rel=0.01)
    assert_allclose(remote.utilities(DATA), local.utilities(DATA), atol=1e-3)


def test_davidsons_parameters_are_the_local_ones(client):
    rng = np.random.default_rng(0)
    data = Rankings.from_scores(rng.integers(4, size=(300, 3)), contexts=rng.normal(size=(300, 2)))
    model = LinPL(alpha=1, ties="davidson")
    expected = clone(model).fit(data).tie_coef_
    assert_allclose(fit(model, [data[:100], data[100:]], client).tie_coef_, expected, atol=1e-6)


def test_a_network_equals_its_local_fit(client, paths):
    model = PLNet(hidden_layer_sizes=4, solver="lbfgs", alpha=1, tol=3e-3, random_state=0)
    expected = clone(model).fit(paths).utilities(DATA)
    assert_array_equal(fit(model, paths, client).utilities(DATA), expected)


def test_a_bad_shard_is_named(client, paths):
    other = Rankings.from_ranks(2 - np.eye(8), contexts=DATA.contexts[:8], items=DATA.items + 1)
    with pytest.raises(ValueError, match="shard 1 does not match the first: its items differ"):
        fit(BilinPL(), [DATA, other], client)
    raw = bytearray(paths[3].read_bytes())
    raw[len(raw) // 2] ^= 1
    paths[3].write_bytes(raw)
    with pytest.raises(ValueError, match=r"shard-000003\.dyad is damaged"):
        fit(BilinPL(), paths, client)
    assert not any(client.run(lambda dask_worker: len(dask_worker.dyad_fits)).values())


def test_sequential_models_are_refused():
    with pytest.raises(ValueError, match="stays on one machine; use solver='lbfgs'"):
        fit(PLNet(solver="sbp"), [DATA])
    with pytest.raises(ValueError, match="SiDRa has no full-batch objective"):
        fit(dyad.SiDRa(), [DATA])


def test_the_command_takes_a_scheduler(client, paths, tmp_path):
    options = [
        "-m",
        "BilinPL",
        "--scheduler",
        client.scheduler.address,
        "-o",
        str(tmp_path / "model"),
    ]
    assert main(["fit", str(paths[0].parent), *options]) == 0
    assert_allclose(dyad.load(tmp_path / "model").coef_, BilinPL().fit(DATA).coef_, rtol=1e-7)


def test_without_a_client_it_starts_a_cluster(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before = dict(os.environ)
    assert_array_equal(fit(BilinPL(), DATA).coef_, BilinPL().fit(DATA).coef_)
    assert dict(os.environ) == before


def test_an_adaptive_cluster_starts_a_worker_and_keeps_it_for_the_fit(monkeypatch):
    options = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    cluster = LocalCluster(
        n_workers=0,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs=options,
    )
    seen = []

    def look(dask_scheduler):
        dask_scheduler.check_idle()
        return dask_scheduler.check_idle(), dask_scheduler.workers_to_close()

    with cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        monkeypatch.setattr(
            Progress, "step", lambda *_, **__: seen.append(client.run_on_scheduler(look))
        )
        fit(BilinPL(alpha=1), [DATA], client)
        assert seen
        assert all(state == (None, []) for state in seen)
        deadline = time.monotonic() + 60
        while client.nthreads():
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_killed_worker_changes_nothing(client, paths, monkeypatch):
    expected, steps = fit(BilinPL(), paths, client).coef_, []
    victim = min(client.run(os.getpid).values())

    def step(*_, **__):
        steps.append(1)
        if len(steps) == 3:
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))

    monkeypatch.setattr(Progress, "step", step)
    assert_array_equal(fit(BilinPL(), paths, client).coef_, expected)
    assert len(steps) > 3
    assert victim not in client.run(os.getpid, on_error="ignore").values()
