"""The innermost loops of the matrix product: tiles whose sums stay in registers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numba import types
from numba.core import cgutils

from mlp.engines.cpu.intrinsics import FLOATS, I64, INT, intrinsic
from mlp.engines.cpu.vectors import HAS_BFLOAT16, LANES, TILE_VECTORS, VECTOR, Emitter


@dataclass
class _Tiles:
    """Emits the product's rows from `first` up to `stop`, in tiles of one size."""

    height: int
    vectors: int
    accumulate: Callable

    def __call__(self, e: Emitter, first: Any, stop: Any, floor: Any, *tuples: Any) -> None:
        def get_address(matrix: Any, row: Any, vector: int) -> Any:
            return e.at(e.at(matrix[0], row, matrix[1]), vector * LANES)

        b, across = e.b, range(self.vectors)
        c, start, left, right, (_, columns, depth) = (cgutils.unpack_tuple(b, t) for t in tuples)
        last_lanes, floor = (
            e.first_lanes(b.sub(columns, I64(across[-1] * LANES))),
            e.broadcast(floor),
        )
        with cgutils.for_range_slice(b, first, stop, I64(self.height)) as (top, _):
            rows = [b.add(top, I64(r)) for r in range(self.height)]
            sums = {(row, v): cgutils.alloca_once(b, VECTOR) for row in rows for v in across}
            for (row, v), cell in sums.items():
                b.store(e.load(get_address(start, row, v)), cell)
            with e.loop(depth) as k:
                line = [e.load(get_address(right, k, v)) for v in across]
                for row in rows:
                    factor = e.broadcast(b.load(e.at(get_address(left, row, 0), k, left[2])))
                    for v in across:
                        total = self.accumulate(e, factor, line[v], b.load(sums[row, v]))
                        b.store(total, sums[row, v])
            for (row, v), cell in sums.items():
                total = b.load(cell)
                total = b.select(b.fcmp_ordered("<", total, floor), floor, total)
                e.store(total, get_address(c, row, v), last_lanes if v == across[-1] else None)


def _create_panel_product(accumulate: Callable) -> Any:
    """Return `c = maximum(start + a @ b, floor)` for up to PANEL columns; NaN stays NaN.

    `c`, `start` and `b` are (pointer, row stride), `a` is (pointer, row stride, column stride)
    and `shape` is (rows, columns, depth). `start` and `b` take whole loads. Every element is
    summed in the order of `depth`, so results do not depend on how rows and columns are divided.
    """

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        *tuples, floor = arguments
        rows, columns, _ = cgutils.unpack_tuple(b, tuples[-1])
        needed = b.udiv(b.add(columns, I64(LANES - 1)), I64(LANES))
        for vectors in range(1, TILE_VECTORS + 1):
            with b.if_then(b.icmp_signed("==", needed, I64(vectors))):
                first = I64(0)
                for height in (8 if vectors <= TILE_VECTORS // 2 else 6, 4, 2, 1):
                    stop = b.sub(rows, b.urem(b.sub(rows, first), I64(height)))
                    with b.if_then(b.icmp_signed("<", first, stop)):
                        tiles = _Tiles(height, vectors, accumulate)
                        Emitter(b).emit_noinline_function([first, stop, floor, *tuples], tiles)
                    first = stop

    @intrinsic
    def multiply(typing: Any, c: Any, start: Any, a: Any, b: Any, shape: Any, floor: Any) -> Any:
        rows, left = types.Tuple([FLOATS, INT]), types.Tuple([FLOATS, INT, INT])
        return types.void(rows, rows, left, rows, types.UniTuple(INT, 3), types.float32), emit

    return multiply


multiply_panel = _create_panel_product(Emitter.multiply_add)
# Other processors cannot even compile the instruction, and are never given such a job.
multiply_pairs = (
    _create_panel_product(Emitter.multiply_add_pairs) if HAS_BFLOAT16 else multiply_panel
)
