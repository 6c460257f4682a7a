"""The Triton engine on CPU tensors, in Triton's interpreter.

The interpreter runs a launch's programs one after another, which would deadlock at a barrier. Here
each program is a thread, and exactly one runs at a time, until it polls a barrier. That is the most
uneven schedule that barriers allow, so a missing one always gives a wrong result. Threads within
a program are not modelled.
"""

import operator
import threading
from collections import deque
from concurrent.futures import CancelledError, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.language import standard
from triton.runtime import interpreter

from mlp.engines import selection
from mlp.engines.cuda import executor, gpu, self_check
from mlp.engines.cuda.kernel import main


def simulate_gpu(monkeypatch, multiprocessor_count=1, *, self_checks=False):
    """Make the compiled engine of the device "cpu" the Triton kernel. Return each launch's size."""
    grids, builder = [], interpreter.interpreter_builder
    scheduler = Scheduler(builder)
    run_kernel, run_atomic = interpreter.InterpretedFunction.run, builder.create_atomic_rmw

    def launch(kernel, *arguments, grid, **options):
        if kernel.fn.__name__ != "train_runs":
            return run_kernel(kernel, *arguments, grid=grid, **options)
        grids.append(grid[0])
        function = kernel.rewrite()

        def run_programs(runs, assignments, counters, first_step, stop_step, variant):
            values = runs, assignments, counters, first_step, stop_step, variant
            scheduler.run(lambda: function(*values), grid[0])

        run_programs.__annotations__ = {"variant": "constexpr"}
        return interpreter.GridExecutor(run_programs, kernel.arg_names, (1,))(*arguments)

    def poll(operation, pointer, value, mask, semantics, scope):
        if semantics.name == "ACQUIRE":
            scheduler.switch()
        return run_atomic(operation, pointer, value, mask, semantics, scope)

    def call_device_function(function, *arguments, **options):
        # The interpreter would patch `triton.language` again, which takes most of its time.
        return function.rewrite()(*arguments, **options)

    def patch_language(_):
        scopes = [patch_module(each) for each in (main.train_runs.fn, standard.cdiv.fn)]
        return SimpleNamespace(restore=lambda: [scope.restore() for scope in reversed(scopes)])

    patch_module = interpreter._patch_lang
    monkeypatch.setattr(interpreter, "_patch_lang", patch_language)
    monkeypatch.setattr(interpreter.InterpretedFunction, "run", launch)
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call_device_function)
    monkeypatch.setattr(builder, "create_atomic_rmw", poll)
    for name in ("add", "sub", "mul", "truediv"):  # As compiled, `constant * tensor` is a tensor.
        monkeypatch.setattr(tl.constexpr, f"__{name}__", _create_operator(getattr(operator, name)))
    description = gpu.Gpu("simulated", (9, 0), multiprocessor_count, 0)
    monkeypatch.setattr(gpu, "describe_gpu", lambda device: description)
    monkeypatch.setitem(selection.COMPILED_ENGINES, "cpu", selection.COMPILED_ENGINES["cuda"])
    monkeypatch.setattr(self_check, "_outcomes", {})
    # The interpreter's speed must not decide how many epochs a launch has.
    monkeypatch.setattr(executor, "_LAUNCH_SECONDS", 1e6)
    if not self_checks:
        monkeypatch.setattr(self_check, "verify_executor", lambda *_, **__: None)
    return grids


def _create_operator(function):
    def apply(constant, other):
        result = function(constant.value, getattr(other, "value", other))
        return result if isinstance(result, tl.tensor) else tl.constexpr(result)

    return apply


class Scheduler:
    """Round-robin scheduling of a launch's programs."""

    def __init__(self, builder):
        self._builder, self._condition, self._queue = builder, threading.Condition(), deque()

    def run(self, function, program_count):
        def run_program(index):
            try:
                self._wait_for_turn(index)
                with np.errstate(all="ignore"):  # Masked lanes may divide by zero.
                    function()
            except BaseException:
                self._has_failed = True
                raise
            finally:
                with self._condition:
                    self._queue.remove(index)
                    self._condition.notify_all()

        self._queue, self._has_failed = deque(range(program_count)), False
        with ThreadPoolExecutor(program_count) as pool:
            errors = [
                f.exception() for f in [pool.submit(run_program, i) for i in range(program_count)]
            ]
        for error in errors:
            if error and not isinstance(error, CancelledError):
                raise error

    def switch(self):
        with self._condition:
            index = self._queue[0]
            self._queue.rotate(-1)
            self._condition.notify_all()
        self._wait_for_turn(index)

    def _wait_for_turn(self, index):
        with self._condition:
            self._condition.wait_for(lambda: self._queue[0] == index)
        if self._has_failed:
            raise CancelledError
        self._builder.grid_idx = (index, 0, 0)
