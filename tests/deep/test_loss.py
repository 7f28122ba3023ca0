"""The loss on tensors: the compiled kernel, Triton's, and plain tensor operations."""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import plain
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import dyad
from dyad.torch import operator, pl_loss
from dyadcore.arrays import offsets_from
from dyadcore.torch import loss as kernels
from dyadcore.torch import scans

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is only for Linux")
KERNELS = ["compiled", "scans", pytest.param("triton", marks=needs_triton)]


def run(kernel, utilities, **options):
    """Return the losses, and the gradient of their sum."""
    fill = scans.fill if kernel == "scans" else kernels._fused
    route = kernels.on_host if kernel == "compiled" else partial(kernels.on_device, fill=fill)
    u = torch.as_tensor(utilities).to("cpu" if kernel == "compiled" else DEVICE)
    u = u.detach().requires_grad_()
    # Triton's interpreter is NumPy, which remarks on what overflows in padding.
    with patch.object(operator, "list_losses", route), np.errstate(all="ignore"):
        losses = pl_loss(u, reduction="none", **options)
    losses.sum().backward()
    return losses.detach().cpu().numpy(), u.grad.cpu().double().numpy()


def scattered(rng, rankings, layout):
    """Return options that describe the rankings in another order, and each entry's place."""
    lengths, ranks = np.diff(rankings.offsets), rankings.to_frame()["rank"].to_numpy()
    is_flat, is_masked = "flat" in layout, layout != "flat"
    widths = lengths + is_masked * rng.integers(3, size=len(lengths))
    offsets = offsets_from(widths if is_flat else np.full(len(lengths), widths.max()))
    places = np.concatenate(
        [
            a + rng.permutation(b - a)[:m]
            for a, b, m in zip(offsets, offsets[1:], lengths, strict=False)
        ]
    )
    shape = (offsets[-1],) if is_flat else (len(lengths), widths.max())

    def spread(values, junk):
        cells = rng.choice(np.array(junk, values.dtype), offsets[-1])
        cells[places] = values
        return cells.reshape(shape)

    options = [
        {"ranks": spread(ranks.astype(np.int64) - 2, [0, 1, -(2**63), 2**63 - 1])},
        {"ranks": spread(ranks - 2.0, [np.nan, 0, np.inf])},
        {"grades": spread((2 - ranks).astype(np.float32), [np.nan, 1, -np.inf])},
    ][rng.integers(3)]
    if is_masked:
        options["mask"] = spread(np.ones(len(places), bool), [False])
    if is_flat:
        options["offsets"] = offsets
    return options, spread, places


def check_against_arrays(kernel, rng, rankings, layout, ties, spread, dtype=np.float64):
    u = rng.uniform(-spread, spread, rankings.n_entries).astype(dtype)
    options, laid_out, places = scattered(rng, rankings, layout)
    padded = laid_out(u, [np.nan, np.inf, -np.inf, 1e30, 0])
    losses, gradient = run(kernel, padded, weights=rankings.weights, ties=ties, **options)
    nll, expected = dyad.pl_loss(u.astype(float), rankings, ties=ties)
    tolerance = 1e-10 if dtype == np.float64 else 2e-5
    assert losses.sum() == pytest.approx(nll, rel=tolerance, abs=tolerance)
    assert_allclose(gradient.ravel()[places], expected, rtol=tolerance, atol=tolerance)
    assert not np.delete(gradient.ravel(), places).any()


layouts = st.sampled_from(["padded", "flat", "flat and masked"])
rules = st.sampled_from(["efron", "breslow"])


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=25)
@given(plain.seeds, layouts, rules, st.sampled_from([1000, 2]), st.booleans(), st.booleans())
def test_each_kernel_equals_the_loss_on_arrays(kernel, seed, layout, ties, spread, tied, single):
    rng = np.random.default_rng(seed)
    rankings = plain.random_rankings(rng, 2, 6, tied=tied, weighted=tied)
    dtype = np.float32 if single else np.float64
    check_against_arrays(kernel, rng, rankings, layout, ties, spread, dtype)


@pytest.mark.parametrize("kernel", KERNELS)
def test_lists_of_unlike_lengths(kernel):
    rng = np.random.default_rng(0)
    is_interpreted = kernel == "triton" and DEVICE == "cpu"
    lengths = [2, 0, 20] if is_interpreted else [2, 0, 20, 5000, *rng.integers(150, size=1000)]
    offsets = offsets_from(lengths)
    items = np.concatenate([np.arange(m) for m in lengths])
    ranks = np.concatenate([np.sort(rng.integers(m // 2 + 1, size=m)) for m in lengths])
    rankings = dyad.Rankings.from_csr(offsets, items, ranks=ranks)
    check_against_arrays(kernel, rng, rankings, "flat", "efron", 1000)


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=12)
@given(plain.seeds, rules, st.sampled_from([None, 1, 2, 3, 9]), st.booleans(), st.booleans())
def test_top_k_and_position_weights_weigh_the_stages(kernel, seed, ties, top_k, weighted, tied):
    rng = np.random.default_rng(seed)
    u, mask = rng.normal(0, 3, 8), np.arange(8) != rng.integers(8)
    ranks = rng.integers(4, size=8) if tied else np.arange(8)
    weights = np.append(rng.choice([0, 0.3, 2], 5), np.zeros(3)) if weighted else np.ones(8)

    def nll(utilities):
        total, live, values = 0.0, ranks[mask], utilities[mask]
        for chosen, share in plain.stages(live, ties):
            start, stop = np.sum(live < live[chosen]), np.sum(live <= live[chosen])
            if start < (top_k or 9):
                total += weights[start:stop].mean() * (logsumexp(values, b=share) - values[chosen])
        return total

    options = {"position_weights": weights[:5] if weighted else None, "top_k": top_k, "mask": mask}
    losses, gradient = run(kernel, u, ranks=ranks if tied else None, ties=ties, **options)
    assert losses[0] == pytest.approx(nll(u), abs=1e-12)
    assert_allclose(gradient, plain.finite_differences(nll, u), atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_rankings_as_they_are_stored(kernel):
    rng = np.random.default_rng(1)
    rankings = plain.random_rankings(rng, 3, 4, tied=True, unranked="below")
    arrays, u = rankings._arrays.chunk(), rng.standard_normal(rankings.n_entries)
    device = "cpu" if kernel == "compiled" else DEVICE
    values, offsets, tied = (
        torch.tensor(array, device=device) for array in (u, arrays.offsets, arrays.tied)
    )
    fill = scans.fill if kernel == "scans" else kernels._fused
    route = kernels.on_host if kernel == "compiled" else partial(kernels.on_device, fill=fill)
    with np.errstate(all="ignore"):
        losses, gradient = route(values, kernels.Lists(offsets, tied=tied, efron=True))
    nll, expected = dyad.pl_loss(u, rankings)
    assert losses.sum().item() == pytest.approx(nll)
    assert_allclose(gradient.cpu(), expected, atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_utility_that_is_not_finite_spoils_its_ranking_alone(kernel, bad):
    losses, gradient = run(kernel, [[1, bad, 0], [30, 0, 1]], mask=[[1, 1, 0], [1, 1, 1]])
    assert_allclose(losses, [np.nan, np.log1p(np.e)], rtol=1e-6)
    assert_array_equal(np.isnan(gradient), [[1, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_computed_in_float32(kernel, dtype):
    u = torch.tensor([[300.0, -200.0, 1.0, 1.5]], dtype=dtype)
    losses, gradient = run(kernel, u, grades=torch.tensor([[0, 1, 2, 2]], dtype=dtype))
    expected = run("compiled", u.double(), ranks=[[3, 2, 1, 1]])
    assert losses.dtype == np.float32
    assert_allclose(losses, expected[0], rtol=1e-6)
    assert_allclose(gradient, expected[1], rtol=1e-2)


@needs_triton
def test_the_triton_kernel_compiles_for_a_gpu(tmp_path):
    """The interpreter accepts code that the compiler does not; compiling needs no GPU."""
    code = """
import triton
from triton.backends.compiler import GPUTarget
from dyadcore.torch.fused import _kernel
for given, optional in ("*bf16", False), ("*fp32", True):
    types = dict(utilities=given, offsets="*i64", rows="*i64", order="*i64", tied="*u8", mask="*i1")
    types |= dict.fromkeys(["sums", "losses", "slopes"], "*fp32")
    fixed = {} if optional else dict.fromkeys(["rows", "order", "tied", "mask", "sums"])
    fixed |= dict(lowest=-3e38, efron=True, height=8, width=64)
    types = {k: "constexpr" if k in fixed else types.get(k, "i32") for k in _kernel.arg_names}
    source = triton.compiler.ASTSource(_kernel, types, fixed)
    print(bool(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))
"""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert result.stdout.split() == [b"True"] * 2, result.stderr.decode()


def example(flat=False):
    generator = torch.Generator().manual_seed(0)
    u = torch.randn(3, 4, dtype=torch.float64, generator=generator).to(DEVICE)
    options = {"ranks": torch.tensor([[2, 1, 1, 3], [4, 3, 2, 1], [1, 2, 2, 0]], device=DEVICE)}
    options["mask"] = options["ranks"] > 0
    if flat:
        options = {name: values.flatten() for name, values in options.items()}
        options["offsets"] = torch.tensor([0, 4, 4, 12], device=DEVICE)
    return (u.flatten() if flat else u).requires_grad_(), options


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_gradcheck(flat, reduction):
    u, options = example(flat)
    weights = u.new_tensor([1, 0.5, 2], requires_grad=True)
    options |= {"reduction": reduction, "position_weights": [1, 0.5, 0.2]}
    assert torch.autograd.gradcheck(lambda x, w: pl_loss(x, weights=w, **options), (u, weights))


def test_a_weight_of_two_counts_a_ranking_twice():
    u, options = example()
    twice = {name: values[[0, 0, 1]] for name, values in options.items()}
    for reduction in "mean", "sum":
        weighted = pl_loss(u, weights=[2, 1, 0], reduction=reduction, **options)
        assert torch.allclose(weighted, pl_loss(u[[0, 0, 1]], reduction=reduction, **twice))
    assert pl_loss(u, weights=[0, 0, 0]) == pl_loss(u[:0]) == pl_loss(u[:, :0]) == 0


def test_the_top_one_is_the_cross_entropy():
    u, chosen = example()[0], torch.tensor([2, 0, 3], device=DEVICE)
    grades = torch.nn.functional.one_hot(chosen).bool()
    assert torch.allclose(pl_loss(u, grades=grades), torch.nn.functional.cross_entropy(u, chosen))


def test_strides_and_threads_change_nothing():
    u = torch.randn(40, 4000, generator=torch.Generator().manual_seed(0)).T
    ranks, results = torch.arange(40).flip(0).expand(4000, -1), []
    for n_threads in 1, 3:
        with patch.object(torch, "get_num_threads", return_value=n_threads):
            results.append(run("compiled", u, ranks=ranks))
    assert_array_equal(results[0][1], results[1][1])
    assert_array_equal(results[0][0], run("compiled", u.flip(1).contiguous())[0])


def test_the_host_kernel_reads_the_tensors_own_memory():
    u, ranks = torch.randn(3, 4), torch.ones(3, 4, dtype=torch.int64)
    with patch.object(kernels.compiled, "losses", wraps=kernels.compiled.losses) as kernel:
        pl_loss(u, ranks)
    assert [array.ctypes.data for array in kernel.call_args.args[:2]] == [
        u.data_ptr(),
        ranks.data_ptr(),
    ]


def test_autocast():
    layer, x = torch.nn.Linear(3, 4).to(DEVICE), torch.randn(5, 3, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        loss = pl_loss(layer(x))
    loss.backward()
    assert loss.dtype == layer.weight.grad.dtype == torch.float32
    assert loss.item() == pytest.approx(pl_loss(layer(x)).item(), rel=0.05)


@pytest.mark.parametrize("flat", [False, True])
def test_it_compiles_as_one_graph(flat):
    u, options = example(flat)
    options |= {"weights": u.new_tensor([1, 2, 3]), "top_k": 2}
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"  # C++ takes a minute to compile
    compiled = torch.compile(pl_loss, fullgraph=True, dynamic=True, backend=backend)
    ours, eager = (torch.autograd.grad(f(u, **options), u)[0] for f in (compiled, pl_loss))
    assert torch.allclose(ours, eager)


def test_a_second_derivative_is_refused():
    u, _ = example()
    (gradient,) = torch.autograd.grad(pl_loss(u), u, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.square().sum().backward()


MATRIX, FLAT = torch.zeros(2, 3), torch.zeros(4)


@pytest.mark.parametrize(
    ("utilities", "options", "message"),
    [
        (np.zeros(3), {}, "must be a tensor"),
        (MATRIX.long(), {}, "floating-point"),
        (MATRIX[..., None], {}, r"shape \(2, 3, 1\).*squeeze"),
        (MATRIX, {"ranks": MATRIX.T}, r"ranks has shape \(3, 2\)"),
        (MATRIX, {"ranks": MATRIX, "grades": MATRIX}, "not both"),
        (MATRIX, {"ranks": MATRIX.bool()}, "pass it as grades"),
        (MATRIX, {"ranks": [["a"] * 3] * 2}, "array of numbers"),
        (MATRIX, {"ranks": [[1, 2, 3], [1, 2, np.nan]]}, "ranking 1 has the rank NaN in column 2"),
        (MATRIX, {"mask": MATRIX}, "True for items"),
        (MATRIX, {"weights": [1]}, "1 weights for 2 rankings"),
        (MATRIX, {"weights": [1, -1]}, r"weights\[1\] is -1"),
        (MATRIX, {"position_weights": [np.nan]}, r"position_weights\[0\] is nan"),
        (MATRIX, {"position_weights": torch.ones(2, requires_grad=True)}, "detach"),
        (MATRIX, {"top_k": 0}, "positive integer"),
        (MATRIX, {"ties": "davidson"}, "'efron' or 'breslow'"),
        (MATRIX, {"reduction": "max"}, "'mean', 'sum' or 'none'"),
        (MATRIX, {"offsets": [0, 6]}, "flat utilities"),
        (FLAT, {"offsets": [0, 2]}, "run from 0 to 2"),
        (FLAT, {"offsets": [0, 9, 4]}, "fall at ranking 1"),
        (FLAT, {"offsets": [0.0, 4.0]}, "integers"),
    ],
)
def test_bad_input_is_named(utilities, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pl_loss(utilities, **options)
