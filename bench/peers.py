"""The bilinear loss in JAX and PyTorch, as someone who cares for speed would write it.

Both are factorised (x ⊗ y is never built), mask only if the lists are ragged, use a plain
logistic loss for pairs, and take one shift and a cumulative sum rather than the safer and slower
cumulative log-sum-exp.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import torch

jax.config.update("jax_enable_x64", True)


def jax_nll(u, mask=None):
    if u.shape[1] == 2 and mask is None:
        return jax.nn.softplus(u[:, 1] - u[:, 0]).sum()
    u = u - jax.lax.stop_gradient(u.max(axis=1, keepdims=True))
    worth = jnp.exp(u) if mask is None else jnp.exp(u) * mask
    sums = jax.lax.cumsum(worth, axis=1, reverse=True)
    if mask is None:
        return (jnp.log(sums) - u).sum()
    return (jnp.log(jnp.where(mask, sums, 1)) - u * mask).sum()


def torch_nll(u, mask=None):
    """The NLL of rows that list the worst item first, which saves two flips."""
    if u.shape[1] == 2 and mask is None:
        return torch.nn.functional.softplus(u[:, 0] - u[:, 1]).sum()
    u = u - u.detach().amax(dim=1, keepdim=True)
    if mask is None:
        return (u.exp().cumsum(dim=1).log() - u).sum()
    return (torch.where(mask, (u.exp() * mask).cumsum(dim=1), 1).log() - u * mask).sum()


# XLA compiles these two forms of the same product very differently, so both are timed.
JAX_PRODUCTS = {
    "jax einsum": lambda P, rows: jnp.einsum("nc,nmc->nm", P, rows),
    "jax broadcast": lambda P, rows: (P[:, None, :] * rows).sum(axis=-1),
}


def jax_bilinear(data, form):
    """Return W ↦ (NLL, gradient), compiled, with the data already on the device."""
    mask = None if data.mask.all() else jnp.asarray(data.mask)
    arrays = jnp.asarray(data.X), jnp.asarray(data.Y), jnp.asarray(data.index), mask

    @jax.jit
    @jax.value_and_grad
    def loss(W, X, Y, index, mask):
        rows = Y.at[index].get(mode="promise_in_bounds")
        return jax_nll(JAX_PRODUCTS[form](X @ W, rows), mask)

    def evaluate(W):
        value, gradient = loss(W, *arrays)
        return float(value), np.asarray(gradient)

    return evaluate


def torch_bilinear(data):
    X, Y = torch.from_numpy(data.X), torch.from_numpy(data.Y)
    index = torch.from_numpy(data.index).flip(1)
    mask = None if data.mask.all() else torch.from_numpy(data.mask).flip(1)

    def evaluate(W):
        W = torch.tensor(W, requires_grad=True)
        rows = torch.nn.functional.embedding(index, Y)
        loss = torch_nll(torch.bmm(rows, (X @ W).unsqueeze(2)).squeeze(2), mask)
        loss.backward()
        return loss.item(), W.grad.numpy()

    return evaluate


def torch_votes(train, held, alpha, target):
    """Run PyTorch's L-BFGS until the held-out loss reaches the target, and return that loss.

    The items are projected once for each evaluation, the votes go in blocks that stay in cache,
    and the gradient is written by hand. Checking the held-out votes adds under 1%.
    """
    with warnings.catch_warnings(action="ignore"):  # the arrays are read-only
        Y = torch.from_numpy(train.items)
        (X, pairs), (held_X, held_pairs) = (
            (torch.from_numpy(part.contexts), torch.from_numpy(part.item_index).view(-1, 2).long())
            for part in (train, held)
        )
    W = torch.zeros(X.shape[1], Y.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [W], max_iter=1, max_eval=25, history_size=10, line_search_fn="strong_wolfe"
    )
    last = {}

    def margins(by_item, x, pair):
        signs = torch.tensor([1.0, -1.0]).expand(len(x), 2).contiguous()
        gaps = torch.nn.functional.embedding_bag(
            pair, by_item, mode="sum", per_sample_weights=signs
        )
        return gaps.mul_(x).sum(dim=1)

    # Each item's votes, so that its gradient is one weighted sum of their contexts.
    by_entry = pairs.ravel().argsort(stable=True)
    part, sides = by_entry // 2, 2.0 * (by_entry % 2) - 1
    starts = torch.searchsorted(pairs.ravel()[by_entry], torch.arange(len(Y)))

    @torch.no_grad()
    def closure():
        # Each call of step() starts by asking for the point that the last one ended on.
        if not (last and torch.equal(last["W"], W)):
            by_item, blocks = Y @ W.T, zip(X.split(2048), pairs.split(2048), strict=True)
            lost = torch.cat([margins(by_item, *block) for block in blocks]).neg_()
            loss = torch.nn.functional.softplus(lost).sum(dtype=torch.float64).item()
            pulled = torch.nn.functional.embedding_bag(
                part, X, starts, mode="sum", per_sample_weights=lost.sigmoid_()[part] * sides
            )
            loss += alpha / 2 * W.square().sum().item()
            last.update(W=W.clone(), loss=loss, gradient=pulled.T @ Y + alpha * W)
        W.grad = last["gradient"].clone()
        return last["loss"]

    for _ in range(500):
        optimiser.step(closure)
        held_margins = margins(Y @ W.detach().T, held_X, held_pairs)
        if (loss := torch.nn.functional.softplus(-held_margins).mean().item()) <= target:
            break
    return loss
