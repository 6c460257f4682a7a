"""The fastest peer on a GPU: a whole training as one JAX program, with `vmap` over the splits.

It keeps JAX's default precision, which multiplies in TensorFloat-32 where the GPU has it.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from workloads import Workload


def compile_training(work: Workload) -> Callable[[], float]:
    """Return a function that trains all splits from host arrays, and returns the held-out loss."""
    train_count, held_count = (min(map(len, side)) for side in zip(*work.splits, strict=True))
    full_count = train_count // work.batch_size * work.batch_size

    def compute_loss(weights: Any, x: Any, y: Any) -> Any:
        for kernel, bias in weights[:-1]:
            x = jax.nn.relu(x @ kernel + bias)
        x = x @ weights[-1][0] + weights[-1][1]
        if work.loss == "mse":
            return jnp.mean((x[:, 0] - y) ** 2)
        if work.loss == "bce":
            return jnp.mean(jax.nn.softplus(x[:, 0]) - x[:, 0] * y)
        return -jnp.mean((jax.nn.log_softmax(x) * jax.nn.one_hot(y.astype(int), work.units)).sum(1))

    def update(weights: Any, means: Any, squares: Any, step: Any, gradients: Any) -> Any:
        rate, tree_map = work.learning_rate, jax.tree.map
        if work.optimizer == "rmsprop":
            squares = tree_map(lambda v, g: 0.9 * v + 0.1 * g * g, squares, gradients)
            changes = tree_map(lambda g, v: g * jax.lax.rsqrt(v + 1e-7), gradients, squares)
        else:
            means = tree_map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
            squares = tree_map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
            rate *= jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            changes = tree_map(lambda m, v: m / (jnp.sqrt(v) + 1e-7), means, squares)
        return tree_map(lambda w, c: w - rate * c, weights, changes), means, squares, step + 1

    def train_split(key: Any, train: Any, held: Any, x: Any, y: Any) -> Any:
        def train_batch(state: Any, rows: Any) -> Any:
            loss, gradients = jax.value_and_grad(compute_loss)(state[0], x[rows], y[rows])
            return update(*state, gradients), loss  # type: ignore[call-arg]

        def train_epoch(state: Any, order: Any) -> Any:
            batches = order[:full_count].reshape(-1, work.batch_size)
            state, losses = jax.lax.scan(train_batch, state, batches, unroll=8)
            if full_count < train_count:
                state, _ = train_batch(state, order[full_count:])
            return state, (
                losses.mean(),
                compute_loss(state[0], x[held], y[held]) if work.validates else 0,
            )

        shapes = list(pairwise((work.x.shape[1], *work.hidden, work.units)))
        key, *keys = jax.random.split(key, len(shapes) + 1)
        initialize = jax.nn.initializers.glorot_uniform()
        weights = [(initialize(k, s), jnp.zeros(s[1])) for k, s in zip(keys, shapes, strict=True)]
        zeros = jax.tree.map(jnp.zeros_like, weights)
        orders = train[jax.random.uniform(key, (work.epochs, train_count)).argsort(-1)]
        state, history = jax.lax.scan(train_epoch, (weights, zeros, zeros, jnp.float32(1)), orders)
        return compute_loss(state[0], x[held], y[held]), history

    train_all = jax.jit(jax.vmap(train_split, (0, 0, 0, None, None)))
    keys = jax.random.split(jax.random.key(0), len(work.splits))
    train = np.stack([split[0][:train_count] for split in work.splits]).astype(np.int32)
    held = np.stack([split[1][:held_count] for split in work.splits]).astype(np.int32)
    return lambda: float(jax.device_get(train_all(keys, train, held, work.x, work.y))[0].mean())
