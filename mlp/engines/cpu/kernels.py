"""The functions that Python calls: train batches or epochs, infer, and update weights.

They check nothing. An empty array stands for one that is not given.
"""

from typing import Any, cast

import numpy as np
from numba import types

from mlp.engines.cpu.batch import (
    Batch,
    ThreadGroup,
    Workspace,
    get_thread_rows,
    partition_range,
    wait_at_barrier,
)
from mlp.engines.cpu.gather import CACHED, TABLES, run_gather
from mlp.engines.cpu.instruction import INSTRUCTION_RECORD, run_pass
from mlp.engines.cpu.intrinsics import (
    FLUSH_DENORMALS,
    INT,
    aligned,
    as_indices,
    at,
    prefetch,
    start_of,
    swap_float_flags,
)
from mlp.engines.cpu.jit import FunctionPointerType, Kernel, register_kernel_helper
from mlp.engines.cpu.losses import run_scoring
from mlp.engines.cpu.matmul import SCRATCH_SIZE
from mlp.engines.cpu.update import ARRAY_RECORD, SETTINGS_RECORD, run_adjustment, run_sweep
from mlp.engines.cpu.vectors import PANEL, copy
from mlp.engines.program.primitives import ONE, ZERO

THREAD_WORKSPACE_SIZE = (
    SCRATCH_SIZE + 2 * PANEL
)  # Each thread's own floats, first in the work array.
# As literals these would make types of their own, for which callees are compiled again.
_ZERO, _ONE, _NO, _YES = cast(Any, (np.int64(0), np.int64(1), np.False_, np.True_))


def allocate_workspace(row_size: int, capacity: int, thread_count: int) -> np.ndarray:
    """Return room for all buffers of `capacity` rows, with what alignment and whole loads need."""
    size = capacity * (row_size + 4) + thread_count * THREAD_WORKSPACE_SIZE + 32
    return np.empty(size, np.float32)


def _train(
    # As for `_infer`:
    forward: Any, values: Any, work: Any, capacity: int, x32: Any, x64: Any, index: Any, y: Any,
    gather: int, matmul: int,
    # The same throughout a run:
    backward: Any, weights: Any, batch_size: int, settings: Any, arrays: Any, ranges: Any,
    gradient: Any, slots: Any, step_counter: Any,
    # For this call:
    losses: Any, outputs: Any, order: Any, first_batch: int, rates: Any, keys: Any, signals: Any,
    thread_count: int, thread_index: int,
) -> None:  # fmt: skip
    """Take a step for each row of `rates`. Every thread of a group makes the same call."""
    threads = ThreadGroup(thread_index, thread_count, start_of(signals))
    if not wait_at_barrier(threads):
        return
    flags = swap_float_flags(-1, FLUSH_DENORMALS)
    workspace = _create_workspace(start_of(work), capacity, threads, matmul)
    loss, optimizer = forward[len(forward) - 1], settings[0]
    for step in range(len(rates)):
        start = (first_batch + step) * batch_size
        size = min(batch_size, len(order) - start)
        first, count = partition_range(threads, size, 2)
        key: Any = np.int64(keys[step] if len(keys) else 0)
        batch = Batch(
            start_of(values), start_of(gradient), workspace, size, first, count, _YES, key, threads
        )
        positions = at(start_of(order), start + first)
        known = len(order) - start - first
        run_gather(gather, forward[0], batch, x32, x64, start_of(index), positions, known)
        for row in range(count if len(y) > CACHED else 0):
            prefetch(at(start_of(y), positions[row] * y.shape[1]))
            prefetch(at(start_of(losses), positions[row]))
        for i in range(len(forward) - 1):
            run_pass(forward[i].routine, forward[i], batch)
        run_scoring(loss.routine, loss, batch, positions, start_of(y), weights, start_of(losses))
        if outputs.shape[1]:
            _scatter_outputs(loss, batch, positions, start_of(outputs))
        for i in range(len(backward)):
            run_pass(backward[i].routine, backward[i], batch)
        wait_at_barrier(threads)
        if optimizer.adjust:
            run_adjustment(optimizer.adjust, optimizer, arrays, batch)
        for i in range(len(ranges)):
            first, count = partition_range(threads, ranges[i, 1] - ranges[i, 0], 64)
            first += ranges[i, 0]
            w, g, a = at(batch.values, first), at(batch.gradient, first), at(start_of(slots), first)
            step_rates = at(start_of(rates), step * rates.shape[1])
            run_sweep(optimizer.sweep, optimizer, w, g, a, slots.shape[1], count, step_rates)
        if thread_index == 0:
            step_counter[0] += 1
        wait_at_barrier(threads)
    swap_float_flags(0, flags)


def _infer(
    forward: Any, values: Any, work: Any, capacity: int, x32: Any, x64: Any, index: Any, y: Any,
    gather: int, matmul: int, losses: Any, outputs: Any, start: int, stop: int,
) -> None:  # fmt: skip
    """Score rows `start` to `stop` or, if `forward` omits the loss, only predict them."""
    flags = swap_float_flags(-1, FLUSH_DENORMALS)
    positions = as_indices(start_of(work))
    table_rows = at(positions, capacity)
    threads = ThreadGroup(_ZERO, _ONE, positions)
    workspace = _create_workspace(at(start_of(work), 4 * capacity), capacity, threads, matmul)
    last = forward[len(forward) - 1]
    for row in range(capacity):
        positions[row] = row
    for first in range(start, stop, capacity):
        size = min(capacity, stop - first)
        batch = Batch(
            start_of(values), start_of(values), workspace, size, _ZERO, size, _NO, _ZERO, threads
        )
        for row in range(size):
            table_rows[row] = index[first + row] if len(losses) else first + row
        run_gather(gather, forward[0], batch, x32, x64, table_rows, positions, size)
        for i in range(len(forward) - 1 if len(losses) else len(forward)):
            run_pass(forward[i].routine, forward[i], batch)
        if len(losses):
            targets = at(start_of(y), first * y.shape[1])
            # Outside training the weights are not read, so any array stands in for them.
            batch_losses = at(start_of(losses), first)
            run_scoring(last.routine, last, batch, positions, targets, losses, batch_losses)
        copy(
            at(start_of(outputs), first * last.output_width),
            get_thread_rows(batch, last.output, last.output_width),
            size * last.output_width,
        )
    swap_float_flags(0, flags)


def _train_epochs(
    train_address: int, train_arguments: Any, infer_address: int, infer_arguments: Any,
    signals: Any, values: Any, slots: Any, arrays: Any,
    # Each of these has one entry per epoch:
    orders: Any, rates: Any, keys: Any, is_evaluated: Any, losses: Any, outputs: Any,
    penalties: Any, evaluation_losses: Any, evaluation_outputs: Any,
    value_snapshots: Any, slot_snapshots: Any,
) -> None:  # fmt: skip
    """Train, evaluate and snapshot whole epochs on one thread."""
    for epoch in range(len(orders)):
        for i in range(len(arrays)):
            arrays[i].penalty = 0
        batches = losses[epoch], outputs[epoch], orders[epoch], _ZERO, rates[epoch], keys[epoch]
        _call_train(train_address, *(train_arguments + batches + (signals, _ONE, _ZERO)))
        for i in range(len(arrays)):
            penalties[epoch] += arrays[i].penalty
        if is_evaluated[epoch]:
            row_count = evaluation_losses.shape[1]
            results = evaluation_losses[epoch], evaluation_outputs[epoch], _ZERO, row_count
            _call_infer(infer_address, *(infer_arguments + results))
        copy(at(start_of(value_snapshots), epoch * values.size), start_of(values), values.size)
        copy(at(start_of(slot_snapshots), epoch * slots.size), start_of(slots), slots.size)


def _update(settings: Any, values: Any, slots: Any, first: int, gradient: Any, rates: Any) -> None:
    """Apply autograd's gradient to the weights from `first` on."""
    flags = swap_float_flags(-1, FLUSH_DENORMALS)
    w, g, a = at(start_of(values), first), start_of(gradient), at(start_of(slots), first)
    run_sweep(
        settings[0].sweep, settings[0], w, g, a, slots.shape[1], len(gradient), start_of(rates)
    )
    swap_float_flags(0, flags)


@register_kernel_helper
def _create_workspace(work: Any, capacity: int, threads: ThreadGroup, matmul: int) -> Workspace:
    start = aligned(work)
    scratch = at(start, threads.thread_index * THREAD_WORKSPACE_SIZE)
    zeros = at(scratch, SCRATCH_SIZE)
    for i in range(PANEL):
        zeros[i] = ZERO
    zeros[PANEL] = ONE
    buffers = at(start, threads.size * THREAD_WORKSPACE_SIZE)
    return Workspace(buffers, capacity, scratch, matmul, zeros, at(zeros, PANEL))


@register_kernel_helper
def _scatter_outputs(loss: Any, batch: Batch, positions: Any, outputs: Any) -> None:
    units = loss.output_width
    source = get_thread_rows(batch, loss.output, units)
    for j in range(units):
        for row in range(batch.rows):
            outputs[positions[row] * units + j] = source[row * units + j]


_FLOAT, _KEY = types.float32, types.int32
_INTS, _VECTOR, _MATRIX, _STACK = INT[::1], _FLOAT[::1], _FLOAT[:, ::1], _FLOAT[:, :, ::1]
_INSTRUCTIONS, _SETTINGS, _ARRAYS = INSTRUCTION_RECORD[::1], SETTINGS_RECORD[::1], ARRAY_RECORD[::1]
_ROWS = _INSTRUCTIONS, _VECTOR, _VECTOR, INT, *TABLES, _INTS, _MATRIX, INT, INT
_RUN = *_ROWS, _INSTRUCTIONS, _VECTOR, INT, _SETTINGS, _ARRAYS, INT[:, ::1], _VECTOR, _MATRIX, _INTS
_TRAIN = *_RUN, _VECTOR, _MATRIX, _INTS, INT, _MATRIX, _KEY[::1], _INTS, INT, INT
_INFER = *_ROWS, _VECTOR, _MATRIX, INT, INT
_EPOCHS = (
    *(INT, types.Tuple(_RUN), INT, types.Tuple(_ROWS), _INTS, _VECTOR, _MATRIX, _ARRAYS),
    *(INT[:, ::1], _STACK, _KEY[:, ::1], types.boolean[::1], _MATRIX, _STACK),
    *(types.float64[::1], _MATRIX, _STACK, _MATRIX, _STACK),
)
# Calls by address keep Numba from optimizing the two kernels again.
_call_train, _call_infer = FunctionPointerType(*_TRAIN).call, FunctionPointerType(*_INFER).call

infer = Kernel(_infer, _INFER)
train = Kernel(_train, _TRAIN)
train_epochs = Kernel(_train_epochs, _EPOCHS)
update = Kernel(_update, (_SETTINGS, _VECTOR, _MATRIX, INT, _VECTOR, _VECTOR))
