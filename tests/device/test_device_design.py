"""A design on a device against the compiled one, and how it uses the device."""

from dataclasses import replace

import numpy as np
import plain
import pytest
from devices import DEVICES, torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dyad.likelihood import likelihood_for
from dyadcore.catalogue_design import LossHessian
from dyadcore.sparse_design import design_for
from dyadcore.torch import curvature, design, pieces
from dyadcore.torch import device as module
from dyadcore.torch.design import ALL_CELLS, BY_CONTEXT, BY_ITEM, DeviceDesign
from dyadcore.torch.device import Device, download
from dyadcore.torch.tables import Groups

EFRON = likelihood_for("efron").kernel_rule
ROUTES = [BY_ITEM, BY_CONTEXT, ALL_CELLS]


def tables(seed, n=12, *, tail=False, **options):
    options = {"r": 3, "c": 2, "d": 2, "tied": True, "weighted": True} | options
    rankings = plain.random_rankings(np.random.default_rng(seed), n, 7, **options)
    arrays = replace(rankings._checked()._arrays, open_tail=tail)
    contexts = np.empty((n, 0)) if rankings.contexts is None else rankings.contexts
    return arrays, contexts, rankings.items


def by_route(device, route, *data, **options):
    ours = DeviceDesign(device, *data, n_threads=1, **options)
    ours.plan = next((plan for plan in ours.plans() if plan.route == route), ours.plan)
    return ours


@pytest.mark.parametrize("name", DEVICES)
@settings(max_examples=80)
@given(plain.seeds)
def test_a_design_equals_the_compiled_one(name, seed):
    rng = np.random.default_rng(seed)
    tail, tied, weighted, effects, thin_x, thin_y, small = map(bool, rng.integers(2, size=7))
    r, c, d = rng.choice([0, 3, 3]), rng.choice([0, 2]), rng.choice([0, 2]) * (not tail)
    kind = rng.choice(["own", "shared", "varying"][: 3 - tail]) if r else "own"
    arrays, X, Y = tables(
        seed, tail=tail, tied=tied, weighted=weighted, r=r, c=c, d=d, contexts=kind
    )
    X = sparse.csr_array(X * (X > 0)) if thin_x and r else X
    Y = sparse.csr_array(Y * (Y > 0)) if thin_y and c else Y
    ties = likelihood_for(str(rng.choice(["efron", "efron", "breslow", "half"]))).kernel_rule
    device, options = Device(name), {"effects": effects, "ties": ties}
    ours = by_route(device, rng.choice(ROUTES), arrays, X, Y, **options)
    if small:
        device.room, device.working = 0, 6000
    theirs = design_for(arrays, X, Y, n_threads=1, **options)
    w, v = rng.standard_normal((2, ours.size))
    slopes = rng.standard_normal(arrays.n_entries)

    def results(one):
        product = one.hessian_operator(w, LossHessian(ties))(v)
        return np.hstack([*one.loss(w), one.utilities(w), one.backward(w, slopes), product])

    assert_allclose(results(ours), results(theirs), atol=1e-9)


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("ties", ["efron", "breslow"])
@settings(max_examples=15)
@given(plain.seeds, st.booleans(), st.sampled_from([1, 1000]))
def test_second_derivatives_hold_at_any_spread(name, ties, seed, tied, spread):
    (arrays, X, _), likelihood = tables(seed, tied=tied), likelihood_for(ties)
    device, rule = Device(name), likelihood.kernel_rule
    u, v = np.random.default_rng(seed).uniform(-1, 1, (2, arrays.n_entries)) * [[spread], [1]]
    piece, at = pieces.Piece(device, arrays, X, (0, len(arrays))), device.upload(u)
    diagonal = download(piece.hessian_diagonal(at, rule))
    product = download(piece.hessian_operator(at, rule)(device.upload(v)))
    assert_allclose(diagonal, likelihood.hessian_diagonal(arrays.chunk(), u), atol=1e-10)
    assert_allclose(product, likelihood.hessian_product(arrays.chunk(), u, v), atol=1e-10)


@pytest.mark.parametrize("name", DEVICES)
def test_groups_longer_than_a_run_and_empty_ones(name):
    rng, device = np.random.default_rng(0), Device(name)
    codes, values = rng.choice([1, 2, 5], 3000, p=[0.7, 0.01, 0.29]), rng.standard_normal(3000)
    totals = download(Groups(device.indices(codes), 8).totals(device.upload(values)))
    assert_allclose(totals, np.bincount(codes, values, 8), atol=1e-10)


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("shape", [(0, 3), (5, 0), (101, 7)])
def test_an_upload_in_stages(name, shape, monkeypatch):
    monkeypatch.setattr(module, "_STAGED_BYTES", 256)
    if name == "cpu":  # only a GPU's driver can pin memory
        monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    table = np.random.default_rng(0).standard_normal(shape)
    assert_array_equal(download(module.staged(torch.from_numpy(table), torch.device(name))), table)


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("route", ROUTES)
def test_evaluations_repeat_bit_for_bit_and_send_only_the_weights(name, route, monkeypatch):
    ours = by_route(device := Device(name), route, *tables(0, 2000), effects=True, ties=EFRON)
    w = np.random.default_rng(0).standard_normal(ours.size)
    first, sent, upload = np.hstack(ours.loss(w)), [], device.upload
    monkeypatch.setattr(device, "upload", lambda array: sent.append(array.size) or upload(array))
    assert_array_equal(np.hstack(ours.loss(w)), first)
    assert sent == [w.size]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("options", [{"contexts": "shared"}, {"tail": True, "d": 0}], ids=str)
def test_a_pass_waits_for_the_device_once(route, options, monkeypatch):
    """Tensors on "meta" have no values to wait for, and do not mix with the host's."""
    device, waits = Device("cpu"), []
    device.where = torch.device("meta")

    def wait(tensor):
        waits.append(tensor.device.type)
        return np.zeros(tensor.shape)

    monkeypatch.setattr(design, "download", wait)
    monkeypatch.setattr(curvature, "download", wait)
    monkeypatch.setattr(pieces, "list_losses", lambda u, lists: (u[lists.offsets[:-1]], u))
    ours = by_route(device, route, *tables(0, **options), effects=True, ties=EFRON)
    w = np.ones(ours.size)
    ours.loss(w)
    ours.hessian_operator(w, LossHessian(EFRON))(w)
    curvature.curvature_sums(ours, w, np.ones(12), 2, False)
    assert waits == ["meta"] * 3
