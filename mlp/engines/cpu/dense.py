"""The `Dense` operation: the product with the kernel, the bias, and a ReLU if that follows."""

from typing import Any

from mlp.engines.cpu.batch import (
    Batch,
    get_buffer,
    get_thread_rows,
    partition_range,
    wait_at_barrier,
)
from mlp.engines.cpu.instruction import PASS, Passes
from mlp.engines.cpu.intrinsics import at
from mlp.engines.cpu.matmul import Matrix, matmul
from mlp.engines.cpu.vectors import LANES, copy, dot_rows
from mlp.engines.program.encoding import ABSENT
from mlp.engines.program.primitives import ZERO


@PASS.routine
def _dense_forward(instruction: Any, batch: Batch) -> None:
    input_width, output_width, workspace = (
        instruction.input_width,
        instruction.output_width,
        batch.workspace,
    )
    x = Matrix(get_thread_rows(batch, instruction.input, input_width), input_width, 1)
    y = Matrix(get_thread_rows(batch, instruction.output, output_width), output_width, 1)
    kernel = Matrix(at(batch.values, instruction.weight), output_width, 1)
    has_bias = instruction.bias != ABSENT
    bias = Matrix(
        at(batch.values, instruction.bias) if has_bias else workspace.zeros, 0, int(has_bias)
    )
    relu = instruction.relu != 0
    if (
        output_width == 1 and input_width > LANES and not relu
    ):  # Vectors across one output would be empty.
        dot_rows(y.first, x.first, kernel.first, batch.rows, input_width, bias.first[0])
    else:
        matmul(
            workspace.matmul,
            y,
            x,
            kernel,
            (batch.rows, output_width, input_width),
            bias,
            relu,
            workspace,
        )


@PASS.routine
def _dense_backward(instruction: Any, batch: Batch) -> None:
    input_width, output_width, workspace = (
        instruction.input_width,
        instruction.output_width,
        batch.workspace,
    )
    zero = Matrix(workspace.zeros, 0, 0)
    if instruction.relu:
        y, g = (
            get_thread_rows(batch, instruction.output, output_width),
            get_thread_rows(batch, instruction.output_gradient, output_width),
        )
        for i in range(batch.rows * output_width):
            value = g[i]
            g[i] = value if y[i] > ZERO else value * ZERO
    if (
        instruction.input_gradient != ABSENT and batch.rows
    ):  # dx = dy @ kernel.T, for this thread's rows.
        dx = Matrix(get_thread_rows(batch, instruction.input_gradient, input_width), input_width, 1)
        thread_dy = Matrix(
            get_thread_rows(batch, instruction.output_gradient, output_width), output_width, 1
        )
        transposed = Matrix(at(batch.values, instruction.weight), 1, output_width)
        if batch.size == 1 and output_width >= LANES:  # One row does not repay turning the kernel.
            dot_rows(dx.first, transposed.first, thread_dy.first, input_width, output_width, ZERO)
        else:
            matmul(
                workspace.matmul,
                dx,
                thread_dy,
                transposed,
                (batch.rows, input_width, output_width),
                zero,
                False,
                workspace,
            )
    if instruction.is_trainable:  # x.T @ dy over all rows, for this thread's part of the kernel.
        wait_at_barrier(batch.threads)
        first, count = partition_range(batch.threads, input_width, 2)
        gradient = Matrix(
            at(batch.gradient, instruction.weight + first * output_width), output_width, 1
        )
        transposed = Matrix(at(get_buffer(batch, instruction.input), first), 1, input_width)
        dy = Matrix(get_buffer(batch, instruction.output_gradient), output_width, 1)
        if output_width == 1 and input_width > LANES:  # As the row dy.T @ x, it fills the vectors.
            x = Matrix(transposed.first, input_width, 1)
            matmul(
                workspace.matmul, gradient, dy, x, (1, count, batch.size), zero, False, workspace
            )
        else:
            matmul(
                workspace.matmul,
                gradient,
                transposed,
                dy,
                (count, output_width, batch.size),
                zero,
                False,
                workspace,
            )
        if instruction.bias != ABSENT:  # The same, with a row of ones for x.T.
            first, count = partition_range(batch.threads, output_width, 16)
            gradient = Matrix(at(batch.gradient, instruction.bias + first), output_width, 1)
            ones, dy = Matrix(workspace.one, 0, 0), Matrix(at(dy.first, first), output_width, 1)
            if batch.size == 1:
                copy(gradient.first, dy.first, count)
            else:
                matmul(
                    workspace.matmul,
                    gradient,
                    ones,
                    dy,
                    (1, count, batch.size),
                    zero,
                    False,
                    workspace,
                )


DENSE = Passes(_dense_forward, _dense_backward)
