"""The activations: a loop around each formula, and those that work on whole rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlp.engines.cpu.batch import Batch, get_gradient_rows, get_thread_rows
from mlp.engines.cpu.instruction import PASS, Passes
from mlp.engines.cpu.intrinsics import at
from mlp.engines.cpu.jit import register_kernel_helper, register_reduction_helper
from mlp.engines.program import formulas
from mlp.engines.program.primitives import ONE, ZERO, F, exp


def _create_passes(value: Callable, derivative: Callable) -> Passes:
    """Make the loops over a batch. Both functions also get the instruction's options."""

    def forward(instruction: Any, batch: Batch) -> None:
        x, y = (
            get_thread_rows(batch, instruction.input, instruction.input_width),
            get_thread_rows(batch, instruction.output, instruction.input_width),
        )
        options = instruction.option_0, instruction.option_1, instruction.option_2
        for i in range(batch.rows * instruction.input_width):
            y[i] = value(x[i], options)

    def backward(instruction: Any, batch: Batch) -> None:
        x, y = (
            get_thread_rows(batch, instruction.input, instruction.input_width),
            get_thread_rows(batch, instruction.output, instruction.input_width),
        )
        dy, dx = get_gradient_rows(instruction, batch)
        options = (instruction.option_0, instruction.option_1, instruction.option_2)
        for i in range(batch.rows * instruction.input_width):
            dx[i] = dy[i] * derivative(x[i], y[i], options)

    return Passes(
        PASS.routine(forward, value.__name__), PASS.routine(backward, derivative.__name__)
    )


@register_kernel_helper
def find_argmax(x: Any, width: int) -> int:
    best = 0
    for j in range(1, width):
        best = j if x[j] > x[best] else best
    return best


@PASS.routine
def _softmax_forward(instruction: Any, batch: Batch) -> None:
    width, count = instruction.input_width, batch.rows * instruction.input_width
    x, y = (
        get_thread_rows(batch, instruction.input, width),
        get_thread_rows(batch, instruction.output, width),
    )
    for start in range(0, count, width):
        top = x[start + find_argmax(at(x, start), width)]
        for i in range(start, start + width):
            y[i] = x[i] - top
    for i in range(count):
        y[i] = exp(y[i])
    for start in range(0, count, width):
        total = ZERO
        for i in range(start, start + width):
            total += y[i]
        for i in range(start, start + width):
            y[i] /= total


@PASS.routine
def _softmax_backward(instruction: Any, batch: Batch) -> None:
    width = instruction.input_width
    y = get_thread_rows(batch, instruction.output, width)
    dy, dx = get_gradient_rows(instruction, batch)
    for start in range(0, batch.rows * width, width):
        inner = ZERO
        for i in range(start, start + width):
            inner += dy[i] * y[i]
        for i in range(start, start + width):
            dx[i] = y[i] * (dy[i] - inner)


@register_reduction_helper
def _compute_row_statistics(x: Any, width: int, epsilon: Any) -> Any:
    total, squares = ZERO, ZERO
    for j in range(width):
        total += x[j]
    mean = total / F(width)
    for j in range(width):
        squares += (x[j] - mean) * (x[j] - mean)
    return mean, ONE / np.sqrt(squares / F(width) + epsilon)


@register_reduction_helper
def _compute_gradient_means(g: Any, y: Any, width: int) -> Any:
    total, weighted = ZERO, ZERO
    for j in range(width):
        total += g[j]
        weighted += g[j] * y[j]
    return total / F(width), weighted / F(width)


@PASS.routine
def _standardize_rows_forward(instruction: Any, batch: Batch) -> None:
    width = instruction.input_width
    x, y = (
        get_thread_rows(batch, instruction.input, width),
        get_thread_rows(batch, instruction.output, width),
    )
    for start in range(0, batch.rows * width, width):
        mean, inverse = _compute_row_statistics(at(x, start), width, instruction.epsilon)
        for i in range(start, start + width):
            y[i] = (x[i] - mean) * inverse


@PASS.routine
def _standardize_rows_backward(instruction: Any, batch: Batch) -> None:
    width = instruction.input_width
    x, y = (
        get_thread_rows(batch, instruction.input, width),
        get_thread_rows(batch, instruction.output, width),
    )
    dy, dx = get_gradient_rows(instruction, batch)
    for start in range(0, batch.rows * width, width):
        inverse = _compute_row_statistics(at(x, start), width, instruction.epsilon)[1]
        mean_g, mean_gy = _compute_gradient_means(at(dy, start), at(y, start), width)
        for i in range(start, start + width):
            dx[i] = (dy[i] - mean_g - y[i] * mean_gy) * inverse


ELEMENTWISE = {name: _create_passes(*pair) for name, pair in formulas.ACTIVATIONS.items()}
SOFTMAX = Passes(_softmax_forward, _softmax_backward)
STANDARDIZE_ROWS = Passes(_standardize_rows_forward, _standardize_rows_backward)
