"""What kernels need and Numba has no spelling for: pointers, atomics and processor flags."""

import ctypes
import platform
import sys
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Calls leave out the first argument, which mypy cannot know.
INT, FLOATS, INTS = types.int64, types.CPointer(types.float32), types.CPointer(types.int64)
I32, I64 = ir.IntType(32), ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("mlp_yield_thread", ctypes.cast(_yield, ctypes.c_void_p).value)
yield_thread = types.ExternalFunction("mlp_yield_thread", types.int32())


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def start_of(typing: Any, array: Any) -> Any:
    """Return a pointer to an array's first element. Indexing it checks and wraps nothing."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """Return `pointer` moved on by `offset` elements."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), emit


def _cast_to(kind: Any) -> Any:
    """Return a function that takes a pointer to floats for one of another kind."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(kind))

    return intrinsic(lambda typing, pointer: (kind(FLOATS), emit))


as_bits, as_indices = _cast_to(types.CPointer(types.uint32)), _cast_to(INTS)


@intrinsic
def aligned(typing: Any, pointer: Any) -> Any:
    """Return the first address from `pointer` on where a cache line begins."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.add(builder.ptrtoint(arguments[0], I64), I64(63))
        return builder.inttoptr(builder.and_(address, I64(-64)), arguments[0].type)

    return pointer(pointer), emit


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start to load a cache line. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(arguments[0], _BYTES)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(pointer), emit


@intrinsic
def atomic_increment(typing: Any, pointer: Any) -> Any:
    """Add 1 to a counter that threads share, and return its value before."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], I64(1), "acq_rel")

    return types.int64(pointer), emit


@intrinsic
def atomic_load(typing: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(pointer), emit


FLUSH_DENORMALS = 0x8040  # x86 is a hundred times slower on them, and decaying averages get there.


@intrinsic
def swap_float_flags(typing: Any, keep: Any, add: Any) -> Any:
    """Set this thread's flags to `old & keep | add`, and return the old ones."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _IS_X86:
            return I32(0)
        cell = cgutils.alloca_once(builder, I32)
        call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(cell, _BYTES))
        old = builder.load(cell)
        builder.store(builder.or_(builder.and_(old, arguments[0]), arguments[1]), cell)
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(cell, _BYTES))
        return old

    return types.int32(types.int32, types.int32), emit
