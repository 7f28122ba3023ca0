"""The usual network on the concatenation [x, y], trained in JAX and PyTorch.

Parameters are lists of (weights, biases); the output layer has no bias.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from peers import jax_nll, torch_nll

JAX_ACTIVATIONS = {"sigmoid": jax.nn.sigmoid, "relu": jax.nn.relu}
TORCH_ACTIVATIONS = {"sigmoid": torch.sigmoid, "relu": torch.relu_}


def jax_loss(parameters, x, y, activation):
    """The mean NLL of contexts x of shape (n, r) with ranked items y of shape (n, M, c)."""
    (*weights, output), biases = parameters
    n, length, _ = y.shape
    layer = jnp.concatenate([jnp.repeat(x, length, axis=0), y.reshape(n * length, -1)], axis=1)
    for W, b in zip(weights, biases, strict=True):
        layer = JAX_ACTIVATIONS[activation](layer @ W + b)
    return jax_nll((layer @ output).reshape(n, length)) / n


def jax_epoch(parameters, X, Y, index, activation, rate, batch_size=None, scan=True):
    """Return a compiled epoch: of staged steps or, given a batch size, of Adam's."""
    parameters, Y = jax.tree.map(jnp.asarray, parameters), jnp.asarray(Y)
    X, index = (jnp.asarray(a).reshape(-1, batch_size or 1, a.shape[1]) for a in (X, index))

    def step(state, batch):
        p, mean, square, t = state
        g = jax.grad(jax_loss)(p, batch[0], Y[batch[1]], activation)
        if batch_size is None:
            return (jax.tree.map(lambda w, g: w - rate * g, p, g), mean, square, t), None
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, g)
        size = (rate * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)).astype(Y.dtype)
        p = jax.tree.map(lambda w, m, s: w - size * m / (jnp.sqrt(s) + 1e-8), p, mean, square)
        return (p, mean, square, t + 1), None

    zeros = None if batch_size is None else jax.tree.map(jnp.zeros_like, parameters)
    start = parameters, zeros, zeros, jnp.float64(1)
    whole = jax.jit(lambda state, X, index: jax.lax.scan(step, state, (X, index))[0])
    one = jax.jit(lambda state, X, index, i: step(state, (X[i], index[i]))[0])

    def epoch():
        state = whole(start, X, index) if scan else start
        for i in range(0 if scan else len(X)):
            state = one(state, X, index, i)
        return jax.tree.map(np.asarray, state[0])

    return epoch


def torch_epoch(parameters, X, Y, index, activation, rate, batch_size=None):
    X, Y, index = torch.from_numpy(X), torch.from_numpy(Y), torch.from_numpy(index).flip(1)
    batches = list(zip(X.split(batch_size or 1), index.split(batch_size or 1), strict=True))

    def epoch():
        weights, biases = (
            [torch.tensor(a, requires_grad=True) for a in part] for part in parameters
        )
        kind = torch.optim.SGD if batch_size is None else torch.optim.Adam
        optimiser = kind(weights + biases, lr=rate, fused=True)
        for x, ranked in batches:
            layer = torch.cat(
                [x[:, None].expand(-1, ranked.shape[1], -1), Y[ranked]], dim=2
            ).flatten(0, 1)
            for W, b in zip(weights, biases, strict=False):
                layer = TORCH_ACTIVATIONS[activation](torch.addmm(b, layer, W))
            optimiser.zero_grad()
            (torch_nll((layer @ weights[-1]).view(ranked.shape)) / len(x)).backward()
            optimiser.step()
        return [[a.detach().numpy() for a in part] for part in (weights, biases)]

    return epoch
