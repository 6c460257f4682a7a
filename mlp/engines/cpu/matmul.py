"""The matrix product, in blocks that fit the caches."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from mlp.engines.cpu.batch import WORKSPACE, Workspace
from mlp.engines.cpu.intrinsics import FLOATS, INT, as_bits, at
from mlp.engines.cpu.jit import FunctionPointerType, Routine, register_kernel_helper
from mlp.engines.cpu.tiles import multiply_pairs, multiply_panel
from mlp.engines.cpu.vectors import LANES, PANEL, copy, transpose_square

_DEPTH = 128  # A panel of this many rows fits the first-level cache,
_ROWS = 192  # and this many rows of the left matrix fit the second.
_WORTH_COPYING = 24  # From this many rows on, a panel is read often enough to make it contiguous.
_PANEL_SIZE = _DEPTH * PANEL
SCRATCH_SIZE = _PANEL_SIZE + _ROWS * _DEPTH // 2  # A panel, and a left block in bfloat16.


class Matrix(NamedTuple):
    """Element (i, j) is `first[i * down + j * across]`."""

    first: Any
    row_stride: Any
    column_stride: Any


_MATRIX = types.NamedTuple([FLOATS, INT, INT], Matrix)
_PRODUCT = FunctionPointerType(
    _MATRIX, _MATRIX, _MATRIX, types.UniTuple(INT, 3), _MATRIX, types.boolean, WORKSPACE
)
matmul = _PRODUCT.call


def _create_product(bfloat16: bool) -> Routine:
    """Make the routine for one precision. With `bfloat16`, it rounds its factors."""

    def multiply_matrices(
        c: Matrix, a: Matrix, b: Matrix, shape: Any, bias: Matrix, relu: bool, workspace: Workspace
    ) -> None:
        """`c = a @ b + bias`, and optionally a ReLU. `shape` is (rows, columns, depth).

        The rows of `c` are contiguous, and the rows or the columns of `a` and `b`. `bias` is one
        row; with `column_stride` 0 it repeats one panel's width.
        """
        (rows, columns, depth), panel = shape, workspace.scratch
        for top in range(0, rows, _ROWS):
            height = min(_ROWS, rows - top)
            for k in range(0, depth, _DEPTH):
                deep = min(_DEPTH, depth - k)
                left = Matrix(
                    at(a.first, top * a.row_stride + k * a.column_stride),
                    a.row_stride,
                    a.column_stride,
                )
                if bfloat16:
                    left = _pack_columns(at(panel, _PANEL_SIZE), left, height, deep)
                floor = np.float32(0 if relu and k + deep == depth else -np.inf)
                for j in range(0, columns, PANEL):
                    wide, corner = (
                        min(PANEL, columns - j),
                        at(b.first, k * b.row_stride + j * b.column_stride),
                    )
                    right: Any = panel, np.int64(PANEL)
                    if b.column_stride != 1:
                        for column in range(0, wide, LANES):
                            for row in range(0, deep, LANES):
                                square = at(panel, row * PANEL + column)
                                source = at(corner, column * b.column_stride + row)
                                transpose_square(square, source, b.column_stride, wide - column)
                    elif not bfloat16 and height >= _WORTH_COPYING and b.row_stride > PANEL:
                        for row in range(deep):
                            copy(at(panel, row * PANEL), at(corner, row * b.row_stride), wide)
                    else:
                        right = corner, b.row_stride
                    target = at(c.first, top * c.row_stride + j), c.row_stride
                    start = target if k else (at(bias.first, j * bias.column_stride), np.int64(0))
                    factor = left.first, left.row_stride, left.column_stride
                    if not bfloat16:
                        multiply_panel(target, start, factor, right, (height, wide, deep), floor)
                    else:
                        _pack_rows(panel, np.int64(PANEL), right[0], right[1], deep, wide)
                        sizes = height, wide, (deep + 1) // 2
                        multiply_pairs(target, start, factor, (panel, PANEL), sizes, floor)

    return _PRODUCT.routine(multiply_matrices, "product_in_bfloat16" if bfloat16 else "product")


PRODUCTS = {"float32": _create_product(False), "bfloat16": _create_product(True)}


@register_kernel_helper
def _pack_pair(low: Any, high: Any) -> Any:
    """Round the bits of two float32 to bfloat16, and pack them into one word."""
    return np.uint32(low + 0x8000) >> 16 | (high + 0x8000) & 0xFFFF0000


@register_kernel_helper
def _pack_rows(
    target: Any, target_stride: int, source: Any, row_stride: int, rows: int, width: int
) -> None:
    """Pack each two rows into one. `target` may be `source`."""
    for row in range(0, rows, 2):
        out, low = (
            as_bits(at(target, row // 2 * target_stride)),
            as_bits(at(source, row * row_stride)),
        )
        high, present = (at(low, row_stride), 0xFFFFFFFF) if row + 1 < rows else (low, 0)
        for j in range(width):
            out[j] = _pack_pair(low[j], high[j] & present)


@register_kernel_helper
def _pack_columns(target: Any, a: Matrix, rows: int, width: int) -> Matrix:
    """Pack each two columns into one."""
    if a.column_stride != 1:
        _pack_rows(target, np.int64(_ROWS), a.first, a.column_stride, width, rows)
        return Matrix(target, np.int64(1), np.int64(_ROWS))
    for row in range(rows):
        out, source = (
            as_bits(at(target, row * _DEPTH // 2)),
            as_bits(at(a.first, row * a.row_stride)),
        )
        for j in range(width // 2):
            out[j] = _pack_pair(source[2 * j], source[2 * j + 1])
        if width % 2:
            out[width // 2] = _pack_pair(source[width - 1], np.uint32(0))
    return Matrix(target, np.int64(_DEPTH // 2), np.int64(1))
