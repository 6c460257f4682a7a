"""The `Affine` operation.

Its scratch buffer has four rows: the batch's mean and variance, the sum of the output gradient, and
the sum of that gradient times the standardized input.
"""

from typing import Any

import triton
import triton.language as tl

from mlp.engines.cuda.kernel.context import (
    Batch,
    Instruction,
    ProgramContext,
    align,
    create_zeros,
    get_first_tile,
    load_tile,
    load_vector,
    read_float,
    read_integer,
    store_input_gradient,
    store_tile,
)
from mlp.engines.cuda.kernel.formulas import compute_inverse_std
from mlp.engines.cuda.kernel.update import apply_gradient, load_parameter


@triton.jit
def _get_scratch_offset(instruction: Instruction, row: tl.constexpr) -> tl.tensor:
    return read_integer(instruction.record, "scratch") + row * align(instruction.input_width)


@triton.jit
def _load_statistics(
    instruction: Instruction, program: ProgramContext, batch: Batch, columns: tl.tensor
) -> Any:
    """Return the mean, and the scale over the standard deviation."""
    record, width = instruction.record, instruction.input_width
    base = program.parameters
    mean_offset, variance_offset = read_integer(record, "mean"), read_integer(record, "variance")
    if read_integer(record, "uses_batch_statistics") * batch.is_training > 0:
        base = program.workspace
        mean_offset = _get_scratch_offset(instruction, 0)
        variance_offset = _get_scratch_offset(instruction, 1)
    mean = load_vector(base, mean_offset, columns, width, 0.0)
    variance = load_vector(base, variance_offset, columns, width, 0.0)
    epsilon, scale = read_float(record, "epsilon"), read_float(record, "scale")
    return mean, compute_inverse_std(variance, epsilon, scale)


@triton.jit
def affine_forward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    width, row_count = instruction.input_width, batch.row_count
    x = load_tile(program.workspace, instruction.input, rows, row_count, columns, width)
    weight = load_vector(program.parameters, instruction.weight, columns, width, 1.0)
    bias = load_vector(program.parameters, instruction.bias, columns, width, 0.0)
    mean, inverse_std = _load_statistics(instruction, program, batch, columns)
    y = (x - mean) * (weight * inverse_std) + bias
    store_tile(program.workspace, instruction.output, rows, row_count, columns, width, y)


@triton.jit
def affine_backward(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
    dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
    weight = load_vector(program.parameters, instruction.weight, columns, width, 1.0)
    mean, inverse_std = _load_statistics(instruction, program, batch, columns)
    if read_integer(instruction.record, "uses_batch_statistics") > 0:
        dy_sum = load_vector(workspace, _get_scratch_offset(instruction, 2), columns, width, 0.0)
        dy_x_sum = load_vector(workspace, _get_scratch_offset(instruction, 3), columns, width, 0.0)
        dy -= (dy_sum + (x - mean) * inverse_std * dy_x_sum) / row_count
    store_input_gradient(instruction, program, batch, rows, columns, x, dy * (weight * inverse_std))


@triton.jit
def reduce_statistics(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    handler: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    """Store the batch's mean and variance, and move the layer's averages towards them."""
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    first_row = tl.arange(0, 1)
    tile_count = tl.cdiv(width, handler.columns)
    for tile in range(get_first_tile(instruction, program), tile_count, program.grid_size):
        columns = tile * handler.columns + tl.arange(0, handler.columns)
        # Sums are taken about the first row, so that a constant column's variance is exactly 0.
        center = load_vector(workspace, instruction.input, columns, width, 0.0)
        for is_variance in tl.static_range(2):
            total = create_zeros(handler.depth, handler.columns)
            for start in range(0, row_count, handler.depth):
                rows = start + tl.arange(0, handler.depth)
                x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
                x = tl.where((rows < row_count)[:, None], x - center, 0.0)
                total += x * x if is_variance else x
            statistic = tl.sum(total, 0)[None, :] / row_count
            if is_variance == 0:
                statistic += center
                center = statistic
            offset = read_integer(instruction.record, "variance" if is_variance else "mean")
            average = load_vector(program.parameters, offset, columns, width, 0.0)
            average += (statistic - average) * read_float(instruction.record, "smoothing_factor")
            tl.debug_barrier()
            store_tile(program.parameters, offset, first_row, 1, columns, width, average)
            scratch = _get_scratch_offset(instruction, is_variance)
            store_tile(workspace, scratch, first_row, 1, columns, width, statistic)


@triton.jit
def _sum_gradients(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    columns: tl.tensor,
    handler: tl.constexpr,
) -> Any:
    """Return the gradients of the bias and of the weight."""
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    mean, inverse_std = _load_statistics(instruction, program, batch, columns)
    dy_sum = create_zeros(handler.depth, handler.columns)
    dy_x_sum = create_zeros(handler.depth, handler.columns)
    for start in range(0, row_count, handler.depth):
        rows = start + tl.arange(0, handler.depth)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        dy = load_tile(workspace, instruction.output_gradient, rows, row_count, columns, width)
        dy_sum += dy
        dy_x_sum += dy * (x - mean)
    return tl.sum(dy_sum, 0)[None, :], tl.sum(dy_x_sum, 0)[None, :] * inverse_std


@triton.jit
def reduce_gradient(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    handler: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    """Store the sums through which the batch's statistics pass the gradient on."""
    width = instruction.input_width
    tile_count = tl.cdiv(width, handler.columns)
    for tile in range(get_first_tile(instruction, program), tile_count, program.grid_size):
        columns = tile * handler.columns + tl.arange(0, handler.columns)
        sums = _sum_gradients(instruction, program, batch, columns, handler)
        for index in tl.static_range(2):
            offset = _get_scratch_offset(instruction, 2 + index)
            store_tile(program.workspace, offset, tl.arange(0, 1), 1, columns, width, sums[index])


@triton.jit
def update_affine(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    handler: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    width, row = instruction.input_width, tl.arange(0, 1)
    weight_rows, bias_rows = (
        (instruction.weight >= 0).to(tl.int32),
        (instruction.bias >= 0).to(tl.int32),
    )
    tile_count = tl.cdiv(width, handler.columns)
    for tile in range(get_first_tile(instruction, program), tile_count, program.grid_size):
        columns = tile * handler.columns + tl.arange(0, handler.columns)
        weight = load_parameter(
            program, instruction.weight, row, weight_rows, columns, width, handler
        )
        bias = load_parameter(program, instruction.bias, row, bias_rows, columns, width, handler)
        bias_gradient, weight_gradient = _sum_gradients(
            instruction, program, batch, columns, handler
        )
        tl.debug_barrier()
        apply_gradient(
            instruction, program, batch, "weight", weight, weight_gradient, tile, handler
        )
        apply_gradient(instruction, program, batch, "bias", bias, bias_gradient, tile, handler)
