"""The elementwise operations, and the gathering of a batch. Each computes one tile."""

from typing import Any

import triton
import triton.language as tl

from mlp.engines.cuda.kernel.context import (
    Batch,
    Instruction,
    ProgramContext,
    load_row_indices,
    load_tile,
    read_float,
    read_integer,
    read_run_pointer,
    store_input_gradient,
    store_tile,
)
from mlp.engines.cuda.kernel.formulas import cast_to_int32, get_activation, hash_int32


@triton.jit
def gather_rows(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    width, is_row = instruction.output_width, rows < batch.row_count
    index = read_run_pointer(batch.phase, "train_index", tl.int64)
    table = read_run_pointer(batch.phase, "train_x", tl.float32)
    table_rows = tl.load(index + load_row_indices(batch, rows), is_row, other=0)
    mask = is_row[:, None] & (columns < width)[None, :]
    x = tl.load(table + table_rows[:, None] * width + columns[None, :], mask, other=0.0)
    store_tile(program.workspace, instruction.output, rows, batch.row_count, columns, width, x)


@triton.jit
def _read_options(record: tl.tensor) -> Any:
    return (
        read_float(record, "option_0"),
        read_float(record, "option_1"),
        read_float(record, "option_2"),
    )


@triton.jit
def activation_forward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
    y = get_activation(handler.formula, 0)(x, _read_options(instruction.record))
    store_tile(workspace, instruction.output, rows, row_count, columns, width, y)


@triton.jit
def activation_backward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
    y = load_tile(workspace, instruction.output, rows, row_count, columns, width)
    dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
    dx = dy * get_activation(handler.formula, 1)(x, y, _read_options(instruction.record))
    store_input_gradient(instruction, program, batch, rows, columns, x, dx)


@triton.jit
def _generate_dropout_mask(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    columns: tl.tensor,
) -> tl.tensor:
    """Return each element's factor, as `mlp.Dropout` draws it on tensors."""
    record = instruction.record
    key = tl.load(read_run_pointer(program.run, "keys", tl.int32) + batch.step)
    counter = rows[:, None] * instruction.input_width + columns[None, :]
    hashes = hash_int32(counter + key + read_integer(record, "salt"), cast_to_int32)
    return tl.where(hashes >= read_integer(record, "threshold"), read_float(record, "scale"), 0.0)


@triton.jit
def dropout_forward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
    if batch.is_training > 0:
        x *= _generate_dropout_mask(instruction, program, batch, rows, columns)
    store_tile(workspace, instruction.output, rows, row_count, columns, width, x)


@triton.jit
def dropout_backward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
    dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
    dx = dy * _generate_dropout_mask(instruction, program, batch, rows, columns)
    store_input_gradient(instruction, program, batch, rows, columns, x, dx)


@triton.jit
def copy_forward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
    if instruction.accumulate > 0:
        x += load_tile(workspace, instruction.output, rows, row_count, columns, width)
        tl.debug_barrier()
    store_tile(workspace, instruction.output, rows, row_count, columns, width, x)


@triton.jit
def copy_backward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
    dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
    store_input_gradient(instruction, program, batch, rows, columns, x, dy)
