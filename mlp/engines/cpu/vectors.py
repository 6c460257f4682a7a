"""Loops over the processor's vector registers, which LLVM does not find by itself.

A layer of 12 units is one short vector, where an ordinary compiled loop would go element by
element and a BLAS call would cost more than the arithmetic. These functions emit LLVM's portable
vector instructions. Loads marked "whole" may read up to a vector past their data, which the
engine's buffers allow for; nothing is ever stored out of place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen

from mlp.engines.cpu.intrinsics import FLOATS, I32, I64, INT, call, intrinsic

_CHOSEN = vars(config)["CPU_FEATURES"]
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# A tile of sums has to stay in registers: AVX-512 and Arm have 32 of them, older x86 has 16.
TILE_VECTORS = 2 if "+sse" in _FEATURES and LANES < 16 else 4
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
HAS_MATRIX_UNIT = "+amx-bf16" in _FEATURES  # PyTorch uses it, and these loops do not.
PANEL = LANES * TILE_VECTORS
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class Emitter:
    """Shorthand for the vector instructions."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.b = builder

    def at(self, pointer: Any, count: Any, stride: Any = 1) -> Any:
        count, stride = (I64(n) if isinstance(n, int) else n for n in (count, stride))
        return self.b.gep(pointer, [self.b.mul(count, stride)])

    def broadcast(self, scalar: Any) -> Any:
        vector = self.b.insert_element(
            ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, I32(0)
        )
        return self.shuffle(vector, vector, [0] * LANES)

    def shuffle(self, left: Any, right: Any, picks: list[int]) -> Any:
        return self.b.shuffle_vector(left, right, ir.VectorType(I32, LANES)(picks))

    def first_lanes(self, count: Any) -> Any:
        lanes = ir.VectorType(I32, LANES)(list(range(LANES)))
        return self.b.icmp_signed("<", lanes, self.broadcast(self.b.trunc(count, I32)))

    def load(self, pointer: Any, mask: Any = None) -> Any:
        pointer = self.b.bitcast(pointer, VECTOR.as_pointer())
        if mask is None:
            return self.b.load(pointer, align=4)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return call(self.b, name, VECTOR, pointer, I32(4), mask, VECTOR(None))

    def store(self, value: Any, pointer: Any, mask: Any = None) -> None:
        pointer = self.b.bitcast(pointer, VECTOR.as_pointer())
        if mask is None:
            self.b.store(value, pointer, align=4)
        else:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            call(self.b, name, ir.VoidType(), value, pointer, I32(4), mask)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return call(self.b, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, c)

    def multiply_add_pairs(self, a: Any, b: Any, c: Any) -> Any:
        """Each lane of `a` and `b` holds two bfloat16, and both products are added to `c`."""
        a, b = (self.b.bitcast(v, ir.VectorType(I32, LANES)) for v in (a, b))
        return call(self.b, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, c, a, b)

    def emit_noinline_function(self, arguments: Sequence[Any], body: Callable[..., None]) -> None:
        """Emit `body(emitter, *arguments)` as a function of its own, and call it.

        Otherwise LLVM would work out the addresses for every branch before it takes one, which
        costs more than a small product does.
        """
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = ir.Function(self.b.module, kind, self.b.module.get_unique_name("apart"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        body(Emitter(builder), *function.args)
        builder.ret_void()
        self.b.call(function, arguments)

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        with cgutils.for_range(self.b, count) as loop:
            yield loop.index

    def each_vector(self, count: Any, body: Callable[[Any, Any], None]) -> None:
        """Emit `body(offset, mask)` for the whole vectors in `count` elements, and for the rest."""
        vector_count, rest = self.b.udiv(count, I64(LANES)), self.b.urem(count, I64(LANES))
        with self.loop(vector_count) as i:
            body(self.b.mul(i, I64(LANES)), None)
        with self.b.if_then(self.b.icmp_signed(">", rest, I64(0))):
            body(self.b.sub(count, rest), self.first_lanes(rest))


@intrinsic
def copy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """`target[:count] = source[:count]`, reading nothing beyond."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        e, (target, source, count) = Emitter(builder), arguments
        e.each_vector(
            count, lambda i, mask: e.store(e.load(e.at(source, i), mask), e.at(target, i), mask)
        )

    return types.void(FLOATS, FLOATS, INT), emit


@intrinsic
def standardize(
    typing: Any, y: Any, x: Any, shift: Any, factor: Any, offset: Any, count: Any
) -> Any:
    """`y = (x - shift) * factor + offset` on `count` elements, with whole loads."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        e, (y, *sources, count) = Emitter(builder), arguments

        def body(i: Any, mask: Any) -> None:
            x, shift, factor, offset = (e.load(e.at(source, i)) for source in sources)
            e.store(e.multiply_add(builder.fsub(x, shift), factor, offset), e.at(y, i), mask)

        e.each_vector(count, body)

    return types.void(*[FLOATS] * 5, INT), emit


@intrinsic
def transpose_square(typing: Any, target: Any, source: Any, stride: Any, rows: Any) -> Any:
    """Turn up to LANES `rows` of `source` into the columns of a square in a panel; whole loads."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        Emitter(builder).emit_noinline_function(arguments, body)

    def body(e: Emitter, target: Any, source: Any, stride: Any, rows: Any) -> None:
        present = (e.b.icmp_signed("<", I64(r), rows) for r in range(LANES))
        numbers = [e.b.select(is_row, I64(r), I64(0)) for r, is_row in enumerate(present)]
        square = [e.load(e.at(source, r, stride)) for r in numbers]
        half = LANES // 2
        zips = [[start + i // 2 + i % 2 * LANES for i in range(LANES)] for start in (0, half)]
        for _ in range(LANES.bit_length() - 1):  # log2(LANES) perfect shuffles are a transposition.
            square = [e.shuffle(square[r], square[r + half], z) for r in range(half) for z in zips]
        for r, vector in enumerate(square):
            e.store(vector, e.at(target, r * PANEL))

    return types.void(FLOATS, FLOATS, INT, INT), emit


@intrinsic
def dot_rows(typing: Any, y: Any, matrix: Any, x: Any, rows: Any, width: Any, start: Any) -> Any:
    """`y = start + matrix @ x`, for a contiguous matrix."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        e, (y, matrix, x, rows, width, start) = Emitter(builder), arguments
        cell = cgutils.alloca_once(builder, VECTOR)

        def body(i: Any, mask: Any) -> None:
            factors = e.load(e.at(e.at(matrix, row, width), i), mask), e.load(e.at(x, i), mask)
            builder.store(e.multiply_add(*factors, builder.load(cell)), cell)

        with e.loop(rows) as row:
            builder.store(VECTOR(None), cell)
            e.each_vector(width, body)
            name = f"llvm.vector.reduce.fadd.v{LANES}f32"
            total: Any = call(builder, name, start.type, start, builder.load(cell))
            total.fastmath.add("reassoc")
            builder.store(total, e.at(y, row))

    return types.void(FLOATS, FLOATS, FLOATS, INT, INT, types.float32), emit
