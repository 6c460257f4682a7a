"""From the loss's gradient to new weights: penalties, clipping, decay and the optimizer's rule."""

from functools import cache
from typing import Any

import numba
import numpy as np

from mlp.engines.cpu.batch import BATCH, Batch, wait_at_barrier
from mlp.engines.cpu.intrinsics import FLOATS, INT, at
from mlp.engines.cpu.jit import (
    FunctionPointerType,
    Routine,
    register_approximate_helper,
    register_reduction_helper,
)
from mlp.engines.interface import Engine
from mlp.engines.program.formulas import clip_value, compute_penalty
from mlp.engines.program.primitives import ZERO, F
from mlp.optimizers import rules
from mlp.optimizers.rules import Constants, Rule, StepCoefficients, Variant

SETTINGS = np.dtype(
    [(name, np.int64) for name in ("sweep", "adjust")]  # The addresses of routines.
    + [
        (name, np.float32)
        for name in ("clipnorm", "clipvalue", "global_clipnorm", *Constants._fields)
    ],
    align=True,
)
ARRAY = np.dtype(
    [("start", np.int64), ("length", np.int64), ("l1", np.float32), ("l2", np.float32)]
    # Results. The penalty is summed over rows.
    + [("square_norm", np.float64), ("penalty", np.float64)],
    align=True,
)
SETTINGS_RECORD, ARRAY_RECORD = numba.from_dtype(SETTINGS), numba.from_dtype(ARRAY)


_ADJUSTMENT = FunctionPointerType(SETTINGS_RECORD, ARRAY_RECORD[::1], BATCH)
_SWEEP = FunctionPointerType(SETTINGS_RECORD, FLOATS, FLOATS, FLOATS, INT, INT, FLOATS)
run_adjustment, run_sweep = _ADJUSTMENT.call, _SWEEP.call
for _rule in rules.RULES:
    register_approximate_helper(_rule)


def encode_settings(engine: Engine, *, adjusts: bool = True) -> np.ndarray:
    """Return the optimizer's options as one SETTINGS record."""
    optimizer = engine.config.optimizer
    limits = optimizer.clipnorm or 0, optimizer.clipvalue or 0, optimizer.global_clipnorm or 0
    adjust = (
        _adjust_gradient.address if adjusts and (any(limits) or engine.penalized_weights) else 0
    )
    sweep = _create_sweep(optimizer.rule, optimizer.variant, len(engine.state.slots))
    return np.array([(sweep.address, adjust, *limits, *optimizer.constants)], SETTINGS)


def encode_arrays(engine: Engine) -> np.ndarray:
    """Return an ARRAY record for each trainable array."""
    terms = {id(weight): (penalty.l1, penalty.l2) for weight, penalty in engine.penalized_weights}
    state = engine.state
    records = [
        (state.offset(p), p.numel(), *terms.get(id(p), (0, 0)), 0, 0) for p in state.trainable
    ]
    return np.array(records, ARRAY)


@_ADJUSTMENT.routine
def _adjust_gradient(settings: Any, arrays: Any, batch: Batch) -> None:
    """Add the penalties' gradients, then clip. The threads take the arrays in turn."""
    limit = settings.clipnorm + settings.global_clipnorm
    for index in range(batch.threads.thread_index, len(arrays), batch.threads.size):
        array = arrays[index]
        w, g = at(batch.values, array.start), at(batch.gradient, array.start)
        if array.l1 or array.l2:
            array.penalty += _add_penalty(w, g, array.length, array.l1, array.l2) * batch.size
        if limit:
            array.square_norm = _compute_square_norm(g, array.length)
    wait_at_barrier(batch.threads)
    if not (limit or settings.clipvalue):
        return
    total, top = 0.0, settings.clipvalue
    for index in range(len(arrays)):
        total += arrays[index].square_norm
    for index in range(batch.threads.thread_index, len(arrays), batch.threads.size):
        array = arrays[index]
        g = at(batch.gradient, array.start)
        norm = np.sqrt(array.square_norm if settings.clipnorm else total)
        if top:
            for i in range(array.length):
                g[i] = clip_value(g[i], top)
        elif norm > limit:
            factor = F(limit / norm)
            for i in range(array.length):
                g[i] *= factor
    wait_at_barrier(batch.threads)


@register_reduction_helper
def _add_penalty(w: Any, g: Any, count: int, l1: Any, l2: Any) -> Any:
    total = ZERO
    for i in range(count):
        penalty, gradient = compute_penalty(w[i], l1, l2)
        total += penalty
        g[i] += gradient
    return total


@register_reduction_helper
def _compute_square_norm(g: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += np.float64(g[i]) * g[i]
    return total


@cache
def _create_sweep(rule: Rule, variant: Variant, n_slots: int) -> Routine:
    """Return the routine that runs one rule over the weights, with its switches compiled in."""

    def sweep(
        settings: Any, w: Any, g: Any, slots: Any, stride: int, count: int, rates: Any
    ) -> None:
        """Update `count` weights. Their first slots are at `slots`, and the next `stride` on."""
        first, second, third = slots, at(slots, stride), at(slots, 2 * stride)
        step = StepCoefficients(rates[0], rates[1], rates[2], rates[3])
        fixed = Constants(settings.one_minus_beta_1, settings.one_minus_beta_2, settings.momentum)
        for i in range(count):
            old = (
                first[i] if n_slots > 0 else ZERO,
                second[i] if n_slots > 1 else ZERO,
                third[i] if n_slots > 2 else ZERO,
            )
            change, new = rule(g[i], old, step, fixed, variant, np.sqrt, max)
            w[i] = w[i] - w[i] * step.decay - change
            if n_slots > 0:
                first[i] = new[0]
            if n_slots > 1:
                second[i] = new[1]
            if n_slots > 2:
                third[i] = new[2]

    switches = [name for name in variant._fields if getattr(variant, name)]
    return _SWEEP.routine(sweep, "_".join([rule.__name__, *switches, str(n_slots)]))
