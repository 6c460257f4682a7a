"""The `Dense` operation. The tile handlers compute the tile of `rows` and `columns`."""

from typing import Any

import triton
import triton.language as tl

from mlp.engines.cuda.kernel.context import (
    Batch,
    Instruction,
    ProgramContext,
    create_zeros,
    get_first_tile,
    load_tile,
    load_vector,
    store_input_gradient,
    store_tile,
)
from mlp.engines.cuda.kernel.update import apply_gradient, load_parameter


@triton.jit
def _multiply_add(a: tl.tensor, b: tl.tensor, total: tl.tensor, precision: tl.constexpr) -> Any:
    """Return `a @ b + total`. A batch of one row has matrix-vector and outer products instead."""
    if a.shape[1] == 1:
        result = total + a * b
    elif a.shape[0] == 1:
        result = total + tl.sum(tl.trans(a) * b, 0)[None, :]
    else:
        result = tl.dot(a, b, total, input_precision=precision)
    return result


@triton.jit
def dense_forward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    depth, width, row_count = instruction.input_width, instruction.output_width, batch.row_count
    bias = load_vector(program.parameters, instruction.bias, columns, width, 0.0)
    y = create_zeros(handler.rows, handler.columns)
    for start in tl.range(0, depth, handler.depth, num_stages=handler.stage_count):
        inner = start + tl.arange(0, handler.depth)
        x = load_tile(program.workspace, instruction.input, rows, row_count, inner, depth)
        weight = load_tile(program.parameters, instruction.weight, inner, depth, columns, width)
        y = _multiply_add(x, weight, y, precision)
    y += bias
    floor = tl.where(instruction.relu > 0, 0.0, -float("inf"))
    y = tl.where(y < floor, floor, y)  # Unlike `tl.maximum`, this keeps NaN.
    store_tile(program.workspace, instruction.output, rows, row_count, columns, width, y)


@triton.jit
def dense_backward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    width, depth, row_count = instruction.input_width, instruction.output_width, batch.row_count
    x = load_tile(program.workspace, instruction.input, rows, row_count, columns, width)
    dx = create_zeros(handler.rows, handler.columns)
    for start in tl.range(0, depth, handler.depth, num_stages=handler.stage_count):
        inner = start + tl.arange(0, handler.depth)
        dy = load_tile(
            program.workspace, instruction.output_gradient, rows, row_count, inner, depth
        )
        weight = load_tile(program.parameters, instruction.weight, columns, width, inner, depth)
        dx = _multiply_add(dy, tl.trans(weight), dx, precision)
    store_input_gradient(instruction, program, batch, rows, columns, x, dx)


@triton.jit
def update_dense(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    handler: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    """Sum `x.T @ dy` over the batch for tiles of the weight, and update each at once."""
    height, width, row_count = instruction.input_width, instruction.output_width, batch.row_count
    column_tile_count = tl.cdiv(width, handler.columns)
    tile_count = tl.cdiv(height, handler.rows) * column_tile_count
    for tile in range(get_first_tile(instruction, program), tile_count, program.grid_size):
        inputs = tile // column_tile_count * handler.rows + tl.arange(0, handler.rows)
        columns = tile % column_tile_count * handler.columns + tl.arange(0, handler.columns)
        has_bias = (tile < column_tile_count) & (instruction.bias >= 0)
        weight = load_parameter(
            program, instruction.weight, inputs, height, columns, width, handler
        )
        bias = load_parameter(
            program,
            instruction.bias,
            tl.arange(0, 1),
            has_bias.to(tl.int32),
            columns,
            width,
            handler,
        )
        gradient = create_zeros(handler.rows, handler.columns)
        dy_sum = create_zeros(handler.depth, handler.columns)
        for start in tl.range(0, row_count, handler.depth, num_stages=handler.stage_count):
            rows = start + tl.arange(0, handler.depth)
            x = load_tile(program.workspace, instruction.input, rows, row_count, inputs, height)
            dy = load_tile(
                program.workspace, instruction.output_gradient, rows, row_count, columns, width
            )
            gradient = _multiply_add(tl.trans(x), dy, gradient, precision)
            dy_sum += dy
        tl.debug_barrier()
        apply_gradient(instruction, program, batch, "weight", weight, gradient, tile, handler)
        if has_bias:
            bias_gradient = tl.sum(dy_sum, 0)[None, :]
            apply_gradient(instruction, program, batch, "bias", bias, bias_gradient, tile, handler)
