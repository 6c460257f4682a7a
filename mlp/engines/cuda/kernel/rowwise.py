"""The operations that reduce along rows. Each computes the whole of `rows`, a tile at a time."""

from typing import Any

import triton
import triton.language as tl

from mlp.engines.cuda.kernel.context import (
    Batch,
    Instruction,
    ProgramContext,
    create_zeros,
    load_tile,
    read_float,
    store_input_gradient,
    store_tile,
)
from mlp.engines.cuda.kernel.formulas import exp


@triton.jit
def reduce_max(
    program: ProgramContext, batch: Batch, offset: tl.tensor, rows: tl.tensor, width: tl.tensor,
    handler: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return each row's largest element of the buffer at `offset`, shaped (rows, 1)."""
    maximum = create_zeros(handler.rows, handler.columns) - float("inf")
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        x = load_tile(program.workspace, offset, rows, batch.row_count, columns, width)
        maximum = tl.where((columns < width)[None, :], tl.maximum(maximum, x), maximum)
    return tl.max(maximum, 1)[:, None]


@triton.jit
def _reduce_gradient(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    handler: tl.constexpr,
) -> Any:
    """Return each row's sums of `dy` and of `dy * y`."""
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    dy_sum = create_zeros(handler.rows, handler.columns)
    dy_y_sum = create_zeros(handler.rows, handler.columns)
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
        dy_sum += dy
        dy_y_sum += dy * load_tile(workspace, instruction.output, rows, row_count, columns, width)
    return tl.sum(dy_sum, 1)[:, None], tl.sum(dy_y_sum, 1)[:, None]


@triton.jit
def softmax_forward(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    handler: tl.constexpr,
) -> None:
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    maximum = reduce_max(program, batch, instruction.input, rows, width, handler)
    terms = create_zeros(handler.rows, handler.columns)
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        terms += tl.where((columns < width)[None, :], exp(x - maximum), 0.0)
    total = tl.sum(terms, 1)[:, None]
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        y = exp(x - maximum) / total
        store_tile(workspace, instruction.output, rows, row_count, columns, width, y)


@triton.jit
def softmax_backward(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    handler: tl.constexpr,
) -> None:
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    dy_y_sum = _reduce_gradient(instruction, program, batch, rows, handler)[1]
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        y = load_tile(workspace, instruction.output, rows, row_count, columns, width)
        dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
        store_input_gradient(instruction, program, batch, rows, columns, x, y * (dy - dy_y_sum))


@triton.jit
def _reduce_statistics(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    handler: tl.constexpr,
) -> Any:
    """Return each row's mean and the inverse of its standard deviation."""
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    terms = create_zeros(handler.rows, handler.columns)
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        terms += load_tile(workspace, instruction.input, rows, row_count, columns, width)
    mean = tl.sum(terms, 1)[:, None] / width
    squares = create_zeros(handler.rows, handler.columns)
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        squares += tl.where((columns < width)[None, :], (x - mean) * (x - mean), 0.0)
    variance = tl.sum(squares, 1)[:, None] / width
    return mean, 1.0 / tl.sqrt(variance + read_float(instruction.record, "epsilon"))


@triton.jit
def standardize_rows_forward(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    handler: tl.constexpr,
) -> None:
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    mean, inverse_std = _reduce_statistics(instruction, program, batch, rows, handler)
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        y = (x - mean) * inverse_std
        store_tile(workspace, instruction.output, rows, row_count, columns, width, y)


@triton.jit
def standardize_rows_backward(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    handler: tl.constexpr,
) -> None:
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    inverse_std = _reduce_statistics(instruction, program, batch, rows, handler)[1]
    dy_sum, dy_y_sum = _reduce_gradient(instruction, program, batch, rows, handler)
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        y = load_tile(workspace, instruction.output, rows, row_count, columns, width)
        dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
        dx = (dy - (dy_sum + y * dy_y_sum) / width) * inverse_std
        store_input_gradient(instruction, program, batch, rows, columns, x, dx)
