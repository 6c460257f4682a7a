"""The `Loss` operation.

Its routine is `score_rows`. The `scratch` buffer holds the targets, and then each output's loss,
which `loss_routine` computes together with the gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from mlp.engines.cpu.activations import find_argmax
from mlp.engines.cpu.batch import BATCH, Batch, get_thread_rows
from mlp.engines.cpu.instruction import INSTRUCTION_RECORD, PASS, run_pass
from mlp.engines.cpu.intrinsics import FLOATS, INTS, at
from mlp.engines.cpu.jit import FunctionPointerType, Routine
from mlp.engines.program import formulas
from mlp.engines.program.formulas import compute_categorical_crossentropy, smooth_label
from mlp.engines.program.primitives import ONE, TWO, ZERO, F

SCORING = FunctionPointerType(INSTRUCTION_RECORD, BATCH, INTS, FLOATS, types.float32[::1], FLOATS)
run_scoring = SCORING.call


@SCORING.routine
def score_rows(
    instruction: Any, batch: Batch, positions: Any, y: Any, weights: Any, losses: Any
) -> None:
    """Write the loss of the rows at `positions`, and the gradient of the batch's weighted mean."""
    units, rows, count = instruction.input_width, batch.rows, batch.rows * instruction.input_width
    t, each = (
        get_thread_rows(batch, instruction.scratch, units),
        get_thread_rows(batch, instruction.scratch + units, units),
    )
    if instruction.is_sparse:
        for i in range(count):
            t[i] = ZERO
        for row in range(rows):
            t[row * units + np.int64(y[positions[row]])] = ONE
    else:
        for j in range(units):
            for row in range(rows):
                t[row * units + j] = y[positions[row] * units + j]
    if instruction.label_smoothing:
        class_count = F(units) if instruction.is_categorical else TWO
        for i in range(count):
            t[i] = smooth_label(t[i], instruction.label_smoothing, class_count)

    run_pass(instruction.loss_routine, instruction, batch)

    per_output = ONE if instruction.is_categorical else ONE / F(units)
    for j in range(1, units):
        for row in range(rows):
            each[row * units] += each[row * units + j]
    for row in range(rows):
        losses[positions[row]] = each[row * units] * per_output
    if batch.training:
        g, scale = (
            get_thread_rows(batch, instruction.input_gradient, units),
            per_output / F(batch.size),
        )
        for i in range(count):
            g[i] *= scale
        for j in range(units if len(weights) else 0):
            for row in range(rows):
                g[row * units + j] *= weights[positions[row]]


def _create_routine(function: Callable) -> Routine:
    """Make the loop over a batch, from (logit, output, target, option) -> (loss, gradient)."""

    def compute_losses(instruction: Any, batch: Batch) -> None:
        units, option = instruction.input_width, instruction.option_0
        z, p = (
            get_thread_rows(batch, instruction.input, units),
            get_thread_rows(batch, instruction.output, units),
        )
        t, each = (
            get_thread_rows(batch, instruction.scratch, units),
            get_thread_rows(batch, instruction.scratch + units, units),
        )
        g = get_thread_rows(batch, instruction.input_gradient, units)
        for i in range(batch.rows * units):
            each[i], g[i] = function(z[i], p[i], t[i], option)

    return PASS.routine(compute_losses, function.__name__)


@PASS.routine
def _compute_categorical_loss(instruction: Any, batch: Batch) -> None:
    units = instruction.input_width
    z, p = (
        get_thread_rows(batch, instruction.input, units),
        get_thread_rows(batch, instruction.output, units),
    )
    t, each = (
        get_thread_rows(batch, instruction.scratch, units),
        get_thread_rows(batch, instruction.scratch + units, units),
    )
    g = get_thread_rows(batch, instruction.input_gradient, units)
    for start in range(0, batch.rows * units, units):
        best = start + find_argmax(at(z, start), units)
        top, log_top, mass = z[best], np.log(p[best]), ZERO  # p[best] never underflows.
        for i in range(start, start + units):
            mass += t[i]
        for i in range(start, start + units):
            each[i], g[i] = compute_categorical_crossentropy(z[i], p[i], t[i], top, log_top, mass)


BY_NAME = {name: _create_routine(formula) for name, formula in formulas.LOSSES.items()} | {
    "categorical_crossentropy": _compute_categorical_loss,
    "sparse_categorical_crossentropy": _compute_categorical_loss,
}
