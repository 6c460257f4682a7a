"""Copying a batch's rows from the table into the first buffer of the workspace.

The rows are `index[positions[:batch.rows]]`, and the first `known` positions may be read.
"""

from typing import Any

import numpy as np
from numba import types

from mlp.engines.cpu.batch import BATCH, Batch, get_thread_rows
from mlp.engines.cpu.instruction import INSTRUCTION_RECORD
from mlp.engines.cpu.intrinsics import INT, INTS, at, prefetch, start_of
from mlp.engines.cpu.jit import FunctionPointerType, Routine
from mlp.engines.cpu.vectors import copy

CACHED = 1 << 18  # So many floats stay in the cache.
_AHEAD = 12  # Shuffled rows are fetched this far ahead; otherwise each would wait for memory.

# The table is one of two arrays, and the other is empty.
TABLES = [types.Array(dtype, 2, "A", readonly=True) for dtype in (types.float32, types.float64)]
_NO_32, _NO_64 = np.empty((0, 0), np.float32), np.empty((0, 0), np.float64)
_GATHER = FunctionPointerType(INSTRUCTION_RECORD, BATCH, *TABLES, INTS, INTS, INT)
run_gather = _GATHER.call


def get_table_arguments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Routine]:
    """Return the two arrays, and the routine that reads a table of aligned floats like `x`."""
    if x.itemsize == 8:
        return _NO_32, x, _gather_strided_rows
    return (
        x,
        _NO_64,
        _gather_contiguous_rows if x.strides[1] == 4 or x.shape[1] == 1 else _gather_strided_rows,
    )


@_GATHER.routine
def _gather_contiguous_rows(
    instruction: Any, batch: Batch, x32: Any, x64: Any, index: Any, positions: Any, known: int
) -> None:
    width = instruction.input_width
    target, table, stride = (
        get_thread_rows(batch, instruction.input, width),
        start_of(x32),
        x32.strides[0] // 4,
    )
    is_large = len(x32) * width > CACHED
    for row in range(batch.rows):
        if is_large and row + 2 * _AHEAD < known:
            prefetch(at(index, positions[row + 2 * _AHEAD]))
            coming = at(table, index[positions[row + _AHEAD]] * stride)
            for j in range(0, min(width, 128) + 15, 16):
                prefetch(at(coming, j))
        copy(at(target, row * width), at(table, index[positions[row]] * stride), width)


@_GATHER.routine
def _gather_strided_rows(
    instruction: Any, batch: Batch, x32: Any, x64: Any, index: Any, positions: Any, known: int
) -> None:
    width = instruction.input_width
    target = get_thread_rows(batch, instruction.input, width)
    for row in range(batch.rows):
        source = np.uint64(index[positions[row]])
        for j in range(width):
            target[row * width + j] = x32[source, j] if len(x32) else x64[source, j]
