"""The estimated time of a step on a GPU, from shapes alone, so that a seed repeats its result."""

import math
from functools import lru_cache
from typing import NamedTuple

from mlp.engines.cuda.scheduler import Instruction, Schedule, find_barriers
from mlp.engines.program.operations import Dense

# Seconds. The kernel's costs are those of one program, which has a multiprocessor to itself.
_INSTRUCTION_TIME = 0.15e-6
_BARRIER_TIME = 1.3e-6
_TILE_TIME = 0.3e-6
_ITERATION_TIME = 0.25e-6  # Of a reduction's loop, without its arithmetic.
_MULTIPLY_ADD_TIME = 1e-11
_UPDATE_ELEMENT_TIME = 2.5e-10
_GRAPH_NODE_TIME = 2.2e-6
_GRAPH_MULTIPLY_ADD_TIME = 6e-12  # On one multiprocessor.
_GRAPH_NODES_PER_OPERATION, _GRAPH_NODES_PER_STEP = 7, 20


class Grid(NamedTuple):
    """The programs of one run."""

    row_groups: int
    column_groups: int

    @property
    def size(self) -> int:
        return self.row_groups * self.column_groups


@lru_cache(maxsize=256)
def select_grid(schedule: Schedule, max_size: int) -> tuple[Grid, float]:
    """Return the fastest grid of at most `max_size` programs, and its seconds per step."""
    row_tile_count = math.ceil(schedule.batch_size / schedule.tiles.rows)
    max_row_groups = min(row_tile_count, max_size)
    grids = {Grid(1, 1)}
    for row_groups in (max_row_groups, math.ceil(max_row_groups / 2)):
        # Programs beyond the batch's tiles still share the updates.
        sizes = {max_size // row_groups >> shift or 1 for shift in range(max_size.bit_length())}
        grids |= {Grid(row_groups, size) for size in sizes}
        grids |= {Grid(row_groups * size, 1) for size in sizes}
    seconds, _, grid = min((estimate_kernel_step(schedule, g), g.size, g) for g in grids)
    return grid, seconds


def estimate_kernel_step(schedule: Schedule, grid: Grid) -> float:
    """Return the seconds of one training step on `grid`."""
    barrier_count = sum(find_barriers(schedule.train, grid.column_groups)) if grid.size > 1 else 0
    seconds = barrier_count * _BARRIER_TIME + len(schedule.train) * _INSTRUCTION_TIME
    update_seconds = longest_update = 0.0
    for instruction in schedule.train:
        handler, tile_seconds = instruction.handler, _estimate_tile(instruction)
        if handler.partition == "update":  # They follow one another without barriers.
            update_seconds += instruction.tile_count * tile_seconds
            longest_update = max(longest_update, tile_seconds)
        elif handler.partition == "columns":
            seconds += math.ceil(instruction.tile_count / grid.size) * tile_seconds
        else:
            column_groups = grid.column_groups if handler.partition == "tiles" else 1
            tile_count = math.ceil(schedule.batch_size / handler.rows / grid.row_groups)
            tile_count *= math.ceil(instruction.width / handler.columns / column_groups)
            seconds += tile_count * tile_seconds
    return seconds + max(longest_update, update_seconds / grid.size)


def estimate_graph_step(schedule: Schedule, multiprocessor_count: int) -> float:
    """Return the seconds of one training step as a CUDA graph."""
    forward = schedule.program.forward
    node_count = _GRAPH_NODES_PER_STEP + _GRAPH_NODES_PER_OPERATION * len(forward)
    weight_count = sum(op.input.width * op.output.width for op in forward if isinstance(op, Dense))
    multiply_adds = 3 * weight_count * schedule.batch_size / multiprocessor_count
    return node_count * _GRAPH_NODE_TIME + multiply_adds * _GRAPH_MULTIPLY_ADD_TIME


def _estimate_tile(instruction: Instruction) -> float:
    handler = instruction.handler
    seconds, area = _TILE_TIME, handler.rows * handler.columns
    if handler.update:
        seconds += area * _UPDATE_ELEMENT_TIME
    if handler.depth > 1:
        iteration_seconds = _ITERATION_TIME + area * handler.depth * _MULTIPLY_ADD_TIME
        seconds += math.ceil(instruction.depth / handler.depth) * iteration_seconds
    return seconds
