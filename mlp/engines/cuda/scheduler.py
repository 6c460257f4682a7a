"""From a `Program` to the kernel's instructions: tiles, memory layout and barriers.

A run's programs form a (row_groups, column_groups) grid, and take the tiles of each buffer in turn.
Tile sizes depend on the run's own shapes alone, and one program computes a tile whole. A run's
numbers therefore do not depend on how many programs it has, nor on the other runs of its launch.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from mlp.engines.cuda.records import Handler, UpdateOptions, align
from mlp.engines.program import operations
from mlp.engines.program.encoding import Fields, get_fields
from mlp.engines.program.operations import Backward, Buffer, Operation, Parameter, Program

_MIN_TILE_SIZE = 16  # Of `tl.dot`.
_FUNCTION_NAMES: dict[type[Operation], str] = {
    operations.Dense: "dense",
    operations.Affine: "affine",
    operations.Activation: "activation",
    operations.Dropout: "dropout",
    operations.Copy: "copy",
    operations.Softmax: "softmax",
    operations.StandardizeRows: "standardize_rows",
}


class TileSizes(NamedTuple):
    """The largest tiles of a run. A narrower matrix gets the next power of two."""

    rows: int
    columns: int
    depth: int
    update_size: int  # A weight gradient's tile is this square,
    update_rows: int  # and is summed over this many rows at a time.
    stage_count: int


def select_tile_sizes(program: Program, batch_size: int) -> TileSizes:
    """Return large tiles for a small batch, and more, smaller ones if many programs share it."""
    if batch_size == 1:
        return TileSizes(1, 64, 64, 64, 1, 1)
    if batch_size <= 32:
        return TileSizes(_fit_tile(batch_size, 32), 64, 64, 64, _fit_tile(batch_size, 32), 2)
    return TileSizes(32, 64, 64, 32, _fit_tile(batch_size, 128), 2)


@dataclass
class Instruction:
    """A handler with its arguments.

    Attributes:
        width: That of the buffer or parameter that it writes.
        depth: The length of each tile's reduction.
        tile_count: For the partitions "columns" and "update".
    """

    handler: Handler
    fields: Fields
    width: int
    reads: tuple[Buffer | None, ...]
    writes: Buffer | None
    depth: int = 1
    tile_count: int = 0


@dataclass(eq=False)
class Schedule:
    """The instructions of a training step and of an evaluation step."""

    program: Program
    batch_size: int
    tiles: TileSizes
    train: list[Instruction] = field(default_factory=list)
    evaluation: list[Instruction] = field(default_factory=list)
    scratch: dict[Buffer, Buffer] = field(default_factory=dict)  # By the output of an `Affine`.
    partial_count: int = 0

    def get_handlers(self, *, evaluates: bool) -> set[Handler]:
        return {each.handler for each in self.train + (self.evaluation if evaluates else [])}


@lru_cache(maxsize=256)
def schedule_program(program: Program, batch_size: int, update: UpdateOptions) -> Schedule:
    """Return the instructions of `program`. All input gradients come before the first update."""
    schedule = Schedule(program, batch_size, select_tile_sizes(program, batch_size))
    affine = [each for each in program.forward if isinstance(each, operations.Affine)]
    for index, operation in enumerate(affine, len(program.buffers)):
        schedule.scratch[operation.output] = Buffer(index, operation.output.width)
    row_tile = schedule.tiles.rows
    schedule.evaluation = _schedule_forward(schedule, max(row_tile, _MIN_TILE_SIZE), False)
    schedule.train = _schedule_forward(schedule, row_tile, True)
    for backward in program.backward:
        schedule.train += _schedule_input_gradient(schedule, backward)
    schedule.train += _schedule_updates(schedule, update)
    return schedule


def find_barriers(instructions: list[Instruction], column_groups: int) -> list[bool]:
    """Return whether each instruction must wait for all of the run's programs, not only its own."""
    writers: dict[Buffer, str] = {}  # Who owns each buffer written since the last barrier.
    barriers: list[bool] = []
    previous = ""
    for instruction in instructions:
        handler, partition = instruction.handler, instruction.handler.partition
        if partition in ("columns", "update"):
            owner = "any"
        elif partition == "rows" or column_groups == 1 or instruction.width <= handler.columns:
            owner = "row group"
        else:
            owner = "tile"
        reader = "any" if owner == "tile" and handler.function.startswith("dense") else owner
        stage = handler.function if handler.function == "apply_clipped_gradient" else partition
        if partition == "update":
            waits = stage != previous
        else:
            accesses = [
                *((each, reader) for each in instruction.reads),
                (instruction.writes, owner),
            ]
            waits = not barriers or any(
                buffer in writers and (access == "any" or writers[buffer] != access)
                for buffer, access in accesses
            )
        if waits:
            writers.clear()
        if instruction.writes:
            writers[instruction.writes] = owner
        barriers.append(waits)
        previous = stage
    return barriers


def _schedule_forward(schedule: Schedule, row_tile: int, is_training: bool) -> list[Instruction]:
    program, x = schedule.program, schedule.program.buffers[0]
    handler = Handler("gather_rows", row_tile, _fit_tile(x.width, schedule.tiles.columns))
    fields: Fields = {"output": x, "output_width": x.width}
    instructions = [Instruction(handler, fields, x.width, (), x)]
    for operation in program.forward:
        scratch = schedule.scratch.get(operation.output)
        fields = get_fields(operation) | {"scratch": scratch}
        reads = operation.input, scratch
        if is_training and fields.get("uses_batch_statistics"):
            instructions.append(_create_reduction(schedule, "reduce_statistics", fields, reads))
        handler = _select_handler(schedule, operation, "forward", row_tile)
        output, depth = operation.output, operation.input.width
        instructions.append(Instruction(handler, fields, output.width, reads, output, depth))
    loss = program.loss
    formula, width = "categorical" if loss.is_categorical else loss.formula, loss.output.width
    handler = Handler("compute_loss", row_tile, _fit_tile(width, 64), formula=formula)
    fields = get_fields(loss) | {"masks_relu": _is_relu_output(program, loss.input)}
    reads = loss.input, loss.output
    return [*instructions, Instruction(handler, fields, width, reads, loss.input_gradient)]


def _schedule_input_gradient(schedule: Schedule, backward: Backward) -> list[Instruction]:
    """The ReLU of a `Dense` is differentiated by the instructions that write its gradient."""
    if backward.input_gradient is None:
        return []
    operation, instructions = backward.operation, []
    x, scratch = operation.input, schedule.scratch.get(operation.output)
    fields = get_fields(backward) | {"scratch": scratch}
    fields["masks_relu"] = _is_relu_output(schedule.program, x)
    reads = x, operation.output, backward.output_gradient, scratch
    if fields.get("uses_batch_statistics"):
        instructions.append(_create_reduction(schedule, "reduce_gradient", fields, reads))
    handler = _select_handler(schedule, operation, "backward", schedule.tiles.rows)
    writes, depth = backward.input_gradient, operation.output.width
    return [*instructions, Instruction(handler, fields, x.width, reads, writes, depth)]


def _schedule_updates(schedule: Schedule, update: UpdateOptions) -> list[Instruction]:
    """Return the parameter gradients with their updates. Clipping by norm takes a second pass."""
    tiles, instructions, clipped = schedule.tiles, [], []
    for backward in schedule.program.backward:
        operation = backward.operation
        if not operation.is_trainable:
            continue
        fields: Fields = get_fields(backward) | {"scratch": schedule.scratch.get(operation.output)}
        width, depth = operation.output.width, tiles.update_rows
        if isinstance(operation, operations.Dense):
            rows, columns = (
                _fit_tile(w, tiles.update_size) for w in (operation.input.width, width)
            )
            stage_count = tiles.stage_count if schedule.batch_size > depth else 1
            handler = Handler("update_dense", rows, columns, depth, stage_count, update=update)
        else:
            handler = Handler("update_affine", 1, _MIN_TILE_SIZE, depth, update=update)
        tile_count = 0
        for name in ("weight", "bias"):
            parameter: Parameter | None = fields[name]
            fields[f"{name}_is_trainable"] = parameter is not None and parameter.is_trainable
            if parameter is None:
                continue
            count = math.ceil(parameter.row_count / handler.rows) * math.ceil(
                width / handler.columns
            )
            first, tile_count = schedule.partial_count, max(tile_count, count)
            schedule.partial_count += count
            fields |= {f"{name}_first_partial": first}
            fields |= {f"{name}_l1": parameter.l1, f"{name}_l2": parameter.l2}
            if update.clipping == "norm" and parameter.is_trainable:
                clipped.append(
                    _create_clipped_update(parameter, range(first, first + count), update)
                )
        instructions.append(
            Instruction(handler, fields, width, (), None, schedule.batch_size, tile_count)
        )
    return instructions + clipped


def _create_clipped_update(
    parameter: Parameter, partials: range, update: UpdateOptions
) -> Instruction:
    handler = Handler("apply_clipped_gradient", _MIN_TILE_SIZE, 64, update=update)
    fields: dict[str, Any] = {"weight": parameter, "input_width": parameter.row_count}
    fields |= {"output_width": parameter.width}
    fields |= {"norm_start": partials.start, "norm_stop": partials.stop}
    count = math.ceil(parameter.row_count / handler.rows) * math.ceil(parameter.width / 64)
    return Instruction(handler, fields, parameter.width, (), None, 1, count)


def _create_reduction(
    schedule: Schedule, function: str, fields: Fields, reads: tuple[Buffer | None, ...]
) -> Instruction:
    """Return a sum over the batch's rows, which writes an `Affine` operation's scratch vectors."""
    handler = Handler(function, 1, _MIN_TILE_SIZE, schedule.tiles.update_rows)
    width, scratch = fields["input_width"], fields["scratch"]
    count = math.ceil(width / handler.columns)
    return Instruction(handler, fields, width, reads, scratch, schedule.batch_size, count)


def _select_handler(
    schedule: Schedule, operation: Operation, direction: str, row_tile: int
) -> Handler:
    """Return the handler of an operation's forward or backward pass."""
    tiles, function = schedule.tiles, f"{_FUNCTION_NAMES[type(operation)]}_{direction}"
    depth, width = operation.input.width, operation.output.width
    if direction == "backward":
        depth, width = width, depth
    columns = _fit_tile(width, tiles.columns)
    if isinstance(operation, operations.Dense):
        stage_count = tiles.stage_count if align(depth) > 2 * tiles.depth else 1
        return Handler(function, row_tile, columns, _fit_tile(depth, tiles.depth), stage_count)
    return Handler(function, row_tile, columns, formula=getattr(operation, "formula", ""))


def _is_relu_output(program: Program, buffer: Buffer) -> bool:
    dense = (each for each in program.forward if isinstance(each, operations.Dense))
    return any(each.relu and each.output == buffer for each in dense)


def _fit_tile(size: int, maximum: int) -> int:
    return max(_MIN_TILE_SIZE, min(maximum, 1 << (size - 1).bit_length()))
