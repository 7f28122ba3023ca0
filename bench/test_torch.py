"""The loss on tensors, forward and backward, beside the usual form with logcumsumexp."""

from functools import cache

import pytest
import torch
from table import Work

from dyad.torch import pl_loss

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
# Lists, their least and greatest length, and whether they come in order. A GPU gets 50 times more.
SHAPES = {
    "2 to 50": (20_000, 2, 50, True),
    "2 to 50 with ranks": (20_000, 2, 50, False),
    "10": (50_000, 10, 10, True),
    "2": (250_000, 2, 2, True),
    "2 to 500 with ranks": (2_000, 2, 500, False),
    "2 to 50, a small batch": (256, 2, 50, True),
}


@cache
def lists(n, shortest, longest, device):
    """Return utilities, ranks without ties, and a mask."""
    generator = torch.Generator().manual_seed(0)
    mask = torch.arange(longest) < torch.randint(shortest, longest + 1, (n, 1), generator=generator)
    utilities = 3 * torch.randn(n, longest, generator=generator)
    ranks = torch.rand(n, longest, generator=generator).argsort(1).where(mask, -1)
    return [tensor.to(device) for tensor in (utilities, ranks, mask)]


def plain(utilities, mask, ranks=None):
    """Rows list the worst item first, and so need no flip and no filling of their padding."""
    if ranks is not None:
        utilities = utilities.gather(1, ranks.argsort(1, descending=True))
    return ((utilities.logcumsumexp(1) - utilities) * mask).sum()


@pytest.mark.parametrize("contender", ["dyad", "logcumsumexp", "compiled logcumsumexp"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("device", DEVICES)
def test_loss(timed, sized, request, device, shape, contender):
    n, shortest, longest, in_order = SHAPES[shape]
    if contender.startswith("compiled") and request.config.getoption("--size") < 1:
        pytest.skip("compiling takes long")
    n = sized(n * 50 if device == "cuda" and n > 256 else n)
    utilities, ranks, mask = lists(n, shortest, longest, device)
    ranks = None if in_order else ranks
    # Lists in order reach us best first, and the peer worst first.
    turned = (utilities.flip(1), mask.flip(1)) if in_order else (utilities, mask)

    def step(loss, values):
        leaf = values.detach().requires_grad_()
        result = loss(leaf)
        (gradient,) = torch.autograd.grad(result, leaf)
        return result.item(), gradient  # `item` waits for the device's earlier work

    def ours():
        return step(lambda u: pl_loss(u, ranks, mask=turned[1], reduction="sum"), turned[0])

    torch.compiler.reset()
    form = torch.compile(plain, dynamic=False) if contender.startswith("compiled") else plain
    function = (
        ours if contender == "dyad" else lambda: step(lambda u: form(u, mask, ranks), utilities)
    )
    title = f"PyTorch loss, {n:,} lists of {shape}" + (", on a GPU" if device == "cuda" else "")
    work = Work(size=utilities.nbytes + mask.nbytes) if device == "cpu" else None
    loss, gradient = timed(title, contender, function, rounds=15, work=work)

    expected = step(lambda u: plain(u, mask, ranks), utilities.double())
    assert loss == pytest.approx(expected[0], rel=1e-4)
    gradient = gradient.flip(1) if contender == "dyad" and in_order else gradient
    assert torch.allclose(gradient.double(), expected[1], rtol=1e-3, atol=1e-3)
