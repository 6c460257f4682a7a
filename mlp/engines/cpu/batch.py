"""One thread's view of a batch.

Threads share a batch by rows, and share sums over rows by columns, so each number is computed
in the same way by one thread or by many.
"""

from typing import Any, NamedTuple

from numba import types

from mlp.engines.cpu.intrinsics import (
    FLOATS,
    INT,
    INTS,
    at,
    atomic_increment,
    atomic_load,
    yield_thread,
)
from mlp.engines.cpu.jit import register_kernel_helper

_SPIN_COUNT = 200_000  # About 0.1 ms. Then the core is offered to others, who may keep it for 3 ms.


class ThreadGroup(NamedTuple):
    thread_index: int
    size: int
    signals: Any  # Arrivals at `wait_at_barrier` so far, and whether the call was abandoned.


class Workspace(NamedTuple):
    """The work array. Threads share `buffers`; the rest is each thread's own."""

    buffers: Any
    capacity: int  # The rows that each buffer has room for.
    scratch: Any  # For `matmul`.
    matmul: int  # The address of the routine that multiplies.
    zeros: Any  # A panel's width of them.
    one: Any


class Batch(NamedTuple):
    values: Any
    gradient: Any  # Laid out as `values`.
    workspace: Workspace
    size: int
    first: int  # This thread's first row, and how many it has.
    rows: int
    training: bool
    key: int
    threads: ThreadGroup


_THREAD_GROUP = types.NamedTuple([INT, INT, INTS], ThreadGroup)
WORKSPACE = types.NamedTuple([FLOATS, INT, FLOATS, INT, FLOATS, FLOATS], Workspace)
BATCH = types.NamedTuple(
    [FLOATS, FLOATS, WORKSPACE, INT, INT, INT, types.boolean, INT, _THREAD_GROUP], Batch
)


@register_kernel_helper
def get_buffer(batch: Batch, offset: int) -> Any:
    """Return the buffer at `offset` floats per row in the workspace."""
    return at(batch.workspace.buffers, offset * batch.workspace.capacity)


@register_kernel_helper
def get_thread_rows(batch: Batch, offset: int, width: int) -> Any:
    """Return this thread's rows of a buffer."""
    return at(batch.workspace.buffers, offset * batch.workspace.capacity + batch.first * width)


@register_kernel_helper
def get_gradient_rows(instruction: Any, batch: Batch) -> Any:
    """Return this thread's rows of an instruction's output gradient and input gradient."""
    return (
        get_thread_rows(batch, instruction.output_gradient, instruction.output_width),
        get_thread_rows(batch, instruction.input_gradient, instruction.input_width),
    )


@register_kernel_helper
def partition_range(threads: ThreadGroup, count: int, grain: int) -> tuple[int, int]:
    """Return the start and length of this thread's part of `count` items."""
    if threads.size == 1:
        return 0, count
    each = (count + threads.size * grain - 1) // (threads.size * grain) * grain
    first = min(count, threads.thread_index * each)
    return first, min(each, count - first)


@register_kernel_helper
def wait_at_barrier(threads: ThreadGroup) -> bool:
    """Wait until every thread has come this far. Return False if one never will."""
    if threads.size > 1:
        everyone = (atomic_increment(threads.signals) // threads.size + 1) * threads.size
        spins = 0
        while atomic_load(threads.signals) < everyone:
            spins += 1
            if spins > _SPIN_COUNT:
                if atomic_load(at(threads.signals, 1)):
                    return False
                yield_thread()
    return True
