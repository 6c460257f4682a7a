"""Plain JAX: each epoch, with its shuffle and validation, is one compiled `scan`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from workloads import Workload

_compiled: dict[int, tuple[Callable, Callable]] = {}  # Cached, so later runs are warm.


def run(work: Workload) -> float:
    if id(work) not in _compiled:
        _compiled[id(work)] = _compile_functions(work)
    with ThreadPoolExecutor() as pool:
        return float(np.mean(list(pool.map(lambda split: _fit_split(work, *split), work.splits))))


def _fit_split(work: Workload, train: np.ndarray, holdout: np.ndarray) -> float:
    train_epoch, evaluate_state = _compiled[id(work)]
    data = [jnp.asarray(a[rows]) for rows in (train, holdout) for a in (work.x, work.y)]
    rng, sizes = np.random.default_rng(0), (work.x.shape[1], *work.hidden, work.units)
    weights: list[Any] = []
    moving_stats: list[Any] = []
    for n, m in zip(sizes, sizes[1:], strict=False):
        kernel = rng.uniform(-1, 1, (n, m)) * np.sqrt(6 / (n + m))
        has_batch_norm = work.batch_norm and len(weights) < len(work.hidden)
        weights.append([kernel, np.zeros(m), *[np.ones(m), np.zeros(m)] * has_batch_norm])
        moving_stats += [[np.zeros(m), np.ones(m)]] * has_batch_norm
    zeros = jax.tree.map(np.zeros_like, weights)
    state = jax.device_put(jax.tree.map(np.float32, (weights, moving_stats, zeros, zeros, 0)))
    best, history = (np.inf, state), []
    for _ in range(work.epochs):
        # NumPy shuffles far faster than XLA sorts on a CPU.
        state, logs = train_epoch(state, rng.permutation(len(train)).astype(np.int32), *data)
        history.append(logs)
        if work.watches and float(logs[1][0]) < best[0]:
            best = float(logs[1][0]), state
    return float(evaluate_state(best[1] if work.watches else state, *data[2:])[0])


def _compile_functions(work: Workload) -> tuple[Callable, Callable]:
    def forward(weights: Any, moving_stats: Any, x: Any, y: Any, key: Any) -> Any:
        moving_stats = list(moving_stats)
        for i, (kernel, bias, *affine) in enumerate(weights[:-1]):
            x = jax.nn.relu(x @ kernel + bias)
            if affine:
                mean, variance = moving_stats[i] if key is None else (x.mean(0), x.var(0))
                moving_stats[i] = [
                    0.99 * a + 0.01 * b
                    for a, b in zip(moving_stats[i], (mean, variance), strict=True)
                ]
                x = (x - mean) * jax.lax.rsqrt(variance + 1e-3) * affine[0] + affine[1]
            if work.dropout and key is not None:
                keep_mask = jax.random.bernoulli(
                    jax.random.fold_in(key, i), 1 - work.dropout, x.shape
                )
                x = x * keep_mask / (1 - work.dropout)
        z = x @ weights[-1][0] + weights[-1][1]
        if work.loss == "mse":
            loss, metric = (z[:, 0] - y) ** 2, abs(z[:, 0] - y)
        elif work.loss == "bce":
            loss, metric = jax.nn.softplus(z[:, 0]) - z[:, 0] * y, (z[:, 0] > 0) == y
        else:
            loss, metric = (
                -(jax.nn.log_softmax(z) * jax.nn.one_hot(y.astype(int), work.units)).sum(1),
                z.argmax(1) == y,
            )
        return loss.mean(), (metric.mean() if work.watches else 0.0, moving_stats)

    def train_batch(state: Any, batch: Any) -> Any:
        weights, moving_stats, m, v, t = state
        key = jax.random.key(t.astype(int))
        (loss, (metric, moving_stats)), g = jax.value_and_grad(forward, has_aux=True)(
            weights, moving_stats, *batch, key
        )
        t, rate = t + 1, work.learning_rate
        if work.optimizer == "adam":
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
            step_size = rate * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            weights = jax.tree.map(
                lambda w, m, v: w - step_size * m / (jnp.sqrt(v) + 1e-7), weights, m, v
            )
        else:
            v = jax.tree.map(lambda v, g: 0.9 * v + 0.1 * g * g, v, g)
            weights = jax.tree.map(
                lambda w, g, v: w - rate * g * jax.lax.rsqrt(v + 1e-7), weights, g, v
            )
        return (weights, moving_stats, m, v, t), (loss, metric)

    def evaluate_state(state: Any, x: Any, y: Any) -> Any:
        loss, (metric, _) = forward(state[0], state[1], x, y, None)
        return loss, metric

    def train_epoch(
        state: Any, permutation: Any, x: Any, y: Any, x_holdout: Any, y_holdout: Any
    ) -> Any:
        full_count = len(permutation) // work.batch_size * work.batch_size
        batches = permutation[:full_count].reshape(-1, work.batch_size)
        state, logs = jax.lax.scan(
            lambda state, rows: train_batch(state, (x[rows], y[rows])), state, batches
        )
        if full_count < len(permutation):
            state, _ = train_batch(
                state, (x[permutation[full_count:]], y[permutation[full_count:]])
            )
        return state, (
            jax.tree.map(jnp.mean, logs),
            evaluate_state(state, x_holdout, y_holdout) if work.validates else None,
        )

    return jax.jit(train_epoch), jax.jit(evaluate_state)
