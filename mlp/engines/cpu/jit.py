"""Compiler options, and the cache of compiled code.

Each activation, layer, loss and optimizer is a routine of its own, which kernels call by its
address. So only what a program uses is compiled, and each routine is optimised once: Numba would
otherwise optimise all that a function calls once more with it.
"""

import inspect
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numba
from numba import types
from numba.core import caching, cgutils, event
from numba.extending import register_jitable

from mlp.engines.cpu.collector import pause_garbage_collector
from mlp.engines.cpu.intrinsics import intrinsic
from mlp.engines.program import formulas, primitives
from mlp.engines.source_hash import hash_sources
from mlp.utils.console import get_progress_stream

# Of the fast-math flags, only fused multiply-add: the others would hide NaN or reorder sums.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "_nrt": False,
    "no_rewrites": True,
    "no_cfunc_wrapper": True,
}
_lock = threading.RLock()


def register_kernel_helper(function: Callable) -> Any:
    """Make a function callable from kernels and routines."""
    return register_jitable(**_OPTIONS)(function)


for _module in (primitives, formulas):
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            register_kernel_helper(_function)


def register_approximate_helper(function: Callable) -> Any:
    """The same for a function whose divisions may be a rounding off, for the sake of speed."""
    return register_jitable(**_OPTIONS | {"fastmath": {"contract", "arcp", "afn"}})(function)


def register_reduction_helper(function: Callable) -> Any:
    """The same for a function whose sums may be reordered, which lets them be vectorised."""
    return register_jitable(**_OPTIONS | {"fastmath": {"contract", "reassoc"}})(function)


class Kernel:
    """A function that Python calls, without the GIL. It is compiled or loaded on first use."""

    _options: dict[str, Any] = _OPTIONS | {"nogil": True}

    def __init__(self, function: Callable, argument_types: Sequence[Any], name: str = "") -> None:
        self._function, self._types = function, tuple(argument_types)
        self._name = name or function.__name__
        self._compiled: Any = None

    def load(self) -> Any:
        if self._compiled is None:
            with _lock, pause_garbage_collector():
                self._compiled = self._compiled or self._compile()
        return self._compiled

    @cached_property
    def address(self) -> int:
        (result,) = self.load().overloads.values()
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)

    def _compile(self) -> Any:
        # Numba notices edits to a kernel's own file only, so its name stands for all the others.
        self._function.__qualname__ = f"{self._name}_{hash_sources('cpu')}"
        compiled = numba.njit(**self._options)(self._function)
        with suppress(RuntimeError):  # No folder is writable: compile in every process.
            compiled._cache = _ForgivingCache(self._function)
        with event.install_listener("numba:compile", _notice):
            compiled.compile(self._types)
        compiled.disable_compile()
        return compiled


class Routine(Kernel):
    """A function without a result, which compiled code calls through a `FunctionPointerType`."""

    _options = _OPTIONS | {"no_cpython_wrapper": True}


class FunctionPointerType:
    """The argument types that some routines share. `call(address, ...)` runs one of them."""

    def __init__(self, *argument_types: Any) -> None:
        self._types = argument_types

        @intrinsic
        def call(typing: Any, address: Any, *provided: Any) -> Any:
            return types.none(types.int64, types.StarArgTuple.from_types(provided)), self._emit_call

        self.call = call

    def routine(self, function: Callable, name: str = "") -> Routine:
        """Make a routine. Those that one piece of source makes each need their own `name`."""
        return Routine(function, self._types, name)

    def _emit_call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        provided = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
        pairs = zip(provided, self._types, strict=True)
        values = [context.cast(builder, value, kind, expected) for (value, kind), expected in pairs]
        convention = context.call_conv
        kind = convention.get_function_type(types.none, self._types)
        callee = builder.inttoptr(arguments[0], kind.as_pointer())
        return convention.call_function(builder, callee, types.none, self._types, values)[1]


class _ForgivingCache(caching.FunctionCache):
    """A cache that a crash has damaged, or that is full, costs a compilation and nothing more."""

    def load_overload(self, *key: Any) -> Any:
        try:
            return super().load_overload(*key)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *entry: Any) -> None:
        with suppress(Exception):  # Saving reads the index first, which may still be damaged.
            super().save_overload(*entry)


class _Notice(event.Listener):
    said = False

    def on_start(self, event: Any) -> None:
        if not self.said and (stream := get_progress_stream()):
            print("mlp: compiling the CPU engine for this kind of model, once.", file=stream)
        self.said = True

    def on_end(self, event: Any) -> None:
        pass


_notice = _Notice()
