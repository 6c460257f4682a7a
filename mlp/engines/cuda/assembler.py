"""Encoding a schedule for a grid of programs: padded offsets, and the kernel's instructions."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mlp.engines.cuda.cost_model import Grid
from mlp.engines.cuda.records import INSTRUCTION, Handler, align
from mlp.engines.cuda.scheduler import Instruction, Schedule, find_barriers
from mlp.engines.program.encoding import encode_records
from mlp.engines.program.operations import Buffer, Parameter

_SCRATCH_ROW_COUNT = 4  # The batch's mean and variance, and the two sums of its gradient.


class Assembly(NamedTuple):
    """One run's instructions and memory layout. Sizes count floats."""

    train: np.ndarray
    evaluation: np.ndarray
    layout: np.ndarray  # The padded index of each of the `ParameterStore`'s values.
    packed_size: int  # Of the padded values, and of each optimizer slot after them.
    workspace_size: int


@lru_cache(maxsize=64)
def assemble_schedule(
    schedule: Schedule,
    grid: Grid,
    handlers: tuple[Handler, ...],
    *,
    value_count: int,
    capacity: int,
    clips_globally: bool,
) -> Assembly:
    """Encode `schedule` for a kernel of `handlers`, with buffers of `capacity` rows."""
    offsets: dict[Buffer | Parameter, int] = {}
    layout, packed_size = np.full(value_count, -1, np.int32), 0
    for parameter in schedule.program.parameters:
        offsets[parameter], stride = packed_size, align(parameter.width)
        indices = np.add.outer(np.arange(parameter.row_count) * stride, np.arange(parameter.width))
        layout[parameter.offset :][: indices.size] = packed_size + indices.ravel()
        packed_size += parameter.row_count * stride
    unused = np.flatnonzero(layout < 0)  # No operation reads them, but snapshots must hold them.
    layout[unused] = packed_size + np.arange(len(unused))
    workspace_size = 0
    for buffers, row_count in (
        (schedule.program.buffers, capacity),
        (schedule.scratch.values(), _SCRATCH_ROW_COUNT),
    ):
        for buffer in buffers:
            offsets[buffer] = workspace_size
            workspace_size += row_count * align(buffer.width)

    def encode(instructions: list[Instruction]) -> np.ndarray:
        records, tile_count = [], 0
        barriers = find_barriers(instructions, grid.column_groups)
        for instruction, waits in zip(instructions, barriers, strict=True):
            handler = instruction.handler
            fields = instruction.fields | {
                "handler": handlers.index(handler) if handler in handlers else None,
                "waits_for_run": waits and grid.size > 1,
                "first_program": tile_count % grid.size,
            }
            if clips_globally:
                fields |= {"norm_start": 0, "norm_stop": schedule.partial_count}
            records.append(fields)
            tile_count += instruction.tile_count
        # The kernel prefetches one record past the last.
        words = encode_records([*records, {}], offsets, INSTRUCTION).view(np.int32)
        return words.reshape(len(records) + 1, -1)

    packed_size = align(packed_size + len(unused))
    train, evaluation = encode(schedule.train), encode(schedule.evaluation)
    return Assembly(train, evaluation, layout, packed_size, workspace_size)
