"""From a tile's gradient to new weights: penalties, clipping, decay and the optimizer's rule."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from mlp.engines.cuda.kernel.context import (
    Batch,
    Instruction,
    ProgramContext,
    align,
    get_first_tile,
    index_tile,
    read_float,
    read_integer,
    read_run_float,
    read_run_integer,
    read_run_pointer,
)
from mlp.engines.cuda.kernel.formulas import (
    clip_value,
    compute_maximum,
    compute_penalty,
    compute_sqrt,
    get_rule,
)

_NORM_BLOCK_SIZE = tl.constexpr(256)


class ParameterTile(NamedTuple):
    """A tile of a parameter with its optimizer state. Loading it early hides the latency."""

    pointers: Any
    mask: Any
    is_unpadded: Any
    weights: Any
    slots: Any


@triton.jit
def load_parameter(
    program: ProgramContext, offset: tl.tensor, rows: tl.tensor, row_count: tl.tensor,
    columns: tl.tensor, width: tl.tensor, handler: tl.constexpr,
) -> Any:  # fmt: skip
    indices, mask = index_tile(offset, rows, row_count, columns, width)
    pointers, stride = program.parameters + indices, align(program.packed_size)
    values = tl.load(pointers, mask, other=0.0)
    first, second, third = values, values, values
    if handler.update.slot_count > 0:
        first = tl.load(pointers + stride, mask, other=0.0)
    if handler.update.slot_count > 1:
        second = tl.load(pointers + 2 * stride, mask, other=0.0)
    if handler.update.slot_count > 2:
        third = tl.load(pointers + 3 * stride, mask, other=0.0)
    return ParameterTile(pointers, mask, (columns < width)[None, :], values, (first, second, third))


@triton.jit
def apply_gradient(
    instruction: Instruction, program: ProgramContext, batch: Batch, name: tl.constexpr,
    parameter: ParameterTile, gradient: tl.tensor, tile: tl.tensor, handler: tl.constexpr,
) -> None:  # fmt: skip
    """Update a tile of the instruction's "weight" or "bias", or store its gradient for clipping."""
    record, run = instruction.record, program.run
    if (instruction.weight_is_trainable if name == "weight" else instruction.bias_is_trainable) > 0:
        if handler.update.is_penalized:
            l1, l2 = read_float(record, name, "_l1"), read_float(record, name, "_l2")
            if l1 + l2 > 0:
                penalty, penalty_gradient = compute_penalty(parameter.weights, l1, l2)
                gradient += penalty_gradient
                index = batch.epoch * read_run_integer(run, "partial_count") + tile
                total = read_run_pointer(run, "penalties", tl.float64) + index
                total += read_integer(record, name, "_first_partial")
                tl.atomic_add(
                    total, tl.sum(penalty).to(tl.float64) * batch.row_count, sem="relaxed"
                )
        if handler.update.clipping == "norm":
            index = read_integer(record, name, "_first_partial") + tile
            tl.store(
                read_run_pointer(run, "norms", tl.float32) + index, tl.sum(gradient * gradient)
            )
            tl.store(_get_gradient_pointers(program, parameter, handler), gradient, parameter.mask)
        else:
            if handler.update.clipping == "value":
                gradient = clip_value(gradient, read_run_float(run, "clip_limit"))
            _apply_rule(program, batch, parameter, gradient, handler)


@triton.jit
def apply_clipped_gradient(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    handler: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    """Update a parameter with its stored gradient, scaled to the limit of the partials' norm."""
    height, width = instruction.input_width, instruction.output_width
    column_tile_count = tl.cdiv(width, handler.columns)
    tile_count = tl.cdiv(height, handler.rows) * column_tile_count
    first_tile = get_first_tile(instruction, program)
    if first_tile < tile_count:
        norms = read_run_pointer(program.run, "norms", tl.float32)
        stop = read_integer(instruction.record, "norm_stop")
        squares = tl.zeros((_NORM_BLOCK_SIZE,), tl.float32)
        for start in range(read_integer(instruction.record, "norm_start"), stop, _NORM_BLOCK_SIZE):
            indices = start + tl.arange(0, _NORM_BLOCK_SIZE)
            squares += tl.load(norms + indices, indices < stop, other=0.0)
        norm, limit = tl.sqrt(tl.sum(squares)), read_run_float(program.run, "clip_limit")
        factor = limit / tl.where(norm > limit, norm, limit)
        for tile in range(first_tile, tile_count, program.grid_size):
            rows = tile // column_tile_count * handler.rows + tl.arange(0, handler.rows)
            columns = tile % column_tile_count * handler.columns + tl.arange(0, handler.columns)
            weight = load_parameter(
                program, instruction.weight, rows, height, columns, width, handler
            )
            gradient = tl.load(
                _get_gradient_pointers(program, weight, handler), weight.mask, other=0.0
            )
            tl.debug_barrier()
            _apply_rule(program, batch, weight, gradient * factor, handler)


@triton.jit
def _get_gradient_pointers(
    program: ProgramContext, parameter: ParameterTile, handler: tl.constexpr
) -> tl.tensor:
    return parameter.pointers + (handler.update.slot_count + 1) * align(program.packed_size)


@triton.jit
def _apply_rule(
    program: ProgramContext,
    batch: Batch,
    parameter: ParameterTile,
    gradient: tl.tensor,
    handler: tl.constexpr,
) -> None:
    pointers, mask, step = parameter.pointers, parameter.mask, batch.rates
    change, slots = get_rule(handler.update.rule)(
        gradient,
        parameter.slots,
        step,
        program.constants,
        _get_variant(handler),
        compute_sqrt,
        compute_maximum,
    )
    values = parameter.weights - parameter.weights * step.decay - change
    tl.store(pointers, tl.where(parameter.is_unpadded, values, 0.0), mask)
    for index in tl.static_range(tl.constexpr(handler.update.slot_count)):
        tl.store(pointers + (index + 1) * align(program.packed_size), slots[index], mask)


@triton.constexpr_function
def _get_variant(handler: tl.constexpr) -> tl.constexpr:
    return handler.update.variant
