"""The bilinear loss in JAX and PyTorch, as someone who cares for speed would write it.

Both are factorised (x ⊗ y is never built), mask only if the lists are ragged, use a plain
logistic loss for pairs, and take one shift and a cumulative sum rather than the safer and slower
cumulative log-sum-exp.
"""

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
