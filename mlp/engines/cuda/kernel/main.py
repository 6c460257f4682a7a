"""The kernel's loop over steps and instructions, and the barrier between a run's programs."""

from typing import Any

import triton
import triton.language as tl

from mlp.engines.cuda import records
from mlp.engines.cuda.kernel import affine, dense, elementwise, loss, rowwise, update
from mlp.engines.cuda.kernel.context import (
    Batch,
    Instruction,
    ProgramContext,
    read_instruction,
    read_run_address,
    read_run_aligned_pointer,
    read_run_float,
    read_run_integer,
    read_run_pointer,
)
from mlp.engines.cuda.kernel.state import copy_state
from mlp.optimizers.rules import Constants, StepCoefficients

MAX_SPIN_COUNT = tl.constexpr(1 << 22)  # A few seconds.
_TIMEOUT_FLAG = tl.constexpr(records.TIMEOUT_FLAG)
_COUNTER_STRIDE = tl.constexpr(records.COUNTER_STRIDE)
_PHASE_SIZE = tl.constexpr(records.PHASE_SIZE)
_RUN_SIZE = tl.constexpr(records.RUN.itemsize // 8)
_INSTRUCTION_SIZE = tl.constexpr(records.INSTRUCTION.itemsize // 4)


@triton.jit(do_not_specialize=["first_step", "stop_step"])
def train_runs(
    runs: tl.tensor, assignments: tl.tensor, counters: tl.tensor, first_step: tl.tensor,
    stop_step: tl.tensor, variant: tl.constexpr,
) -> None:  # fmt: skip
    """Take each run's steps from `first_step` up to `stop_step`, or to the end of its epochs.

    An epoch's steps are its training batches, and then its evaluation batches. `assignments` has
    the run index and the rank of each program.
    """
    run_index = tl.load(assignments + 2 * tl.program_id(0))
    run, counter = runs + run_index * _RUN_SIZE, counters + run_index * _COUNTER_STRIDE
    program = _read_program(run, tl.load(assignments + 2 * tl.program_id(0) + 1))
    train_batch_count = read_run_integer(run, "train_batch_count")
    epoch_size = train_batch_count + read_run_integer(run, "evaluation_batch_count")
    stop = tl.minimum(stop_step, read_run_integer(run, "epoch_count") * epoch_size)
    values, slots = (
        read_run_pointer(run, "values", tl.float32),
        read_run_pointer(run, "slots", tl.float32),
    )
    arrival_count = 0

    copy_state(program, values, slots, True)
    for step in range(first_step, stop):
        epoch, index = step // epoch_size, step % epoch_size
        batch = _read_batch(run, epoch, index, train_batch_count)
        instruction_count = read_run_integer(batch.phase, "train_instruction_count")
        if batch.is_training == 0:
            instruction_count *= tl.load(read_run_pointer(run, "is_evaluated", tl.int32) + epoch)
        instruction = read_instruction(
            read_run_pointer(batch.phase, "train_instructions", tl.int32)
        )
        for _ in range(instruction_count):
            arrival_count = _wait_at_barrier(
                program, counter, arrival_count, instruction.waits_for_run > 0
            )
            following = read_instruction(instruction.record + _INSTRUCTION_SIZE)
            for handler_index in tl.static_range(_count_handlers(variant)):
                if instruction.handler == handler_index:
                    _execute_instruction(
                        instruction,
                        program,
                        batch,
                        _get_handler(variant, handler_index),
                        tl.constexpr(variant.precision),
                    )
            instruction = following
        if index == epoch_size - 1 or step == stop - 1:
            arrival_count = _wait_at_barrier(program, counter, arrival_count, program.grid_size > 1)
            _store_state(program, counter, epoch, index == epoch_size - 1, step == stop - 1)


@triton.jit
def _read_program(run: tl.tensor, rank: tl.tensor) -> Any:
    row_groups = read_run_integer(run, "row_groups")
    column_groups = read_run_integer(run, "column_groups")
    return ProgramContext(
        run,
        read_run_aligned_pointer(run, "workspace"),
        read_run_aligned_pointer(run, "parameters"),
        read_run_integer(run, "packed_size"),
        rank,
        row_groups * column_groups,
        rank // column_groups,
        row_groups,
        rank % column_groups,
        column_groups,
        Constants(
            read_run_float(run, "one_minus_beta_1"),
            read_run_float(run, "one_minus_beta_2"),
            read_run_float(run, "momentum"),
        ),
    )


@triton.jit
def _read_batch(run: tl.tensor, epoch: tl.tensor, index: tl.tensor, train_count: tl.tensor) -> Any:
    is_training = index < train_count
    phase = run + tl.where(is_training, 0, _PHASE_SIZE)
    batch_size = read_run_integer(phase, "train_batch_size")
    start = tl.where(is_training, index, index - train_count) * batch_size
    row_count = tl.minimum(batch_size, read_run_integer(phase, "train_row_count") - start)
    step = epoch * train_count + index
    table = read_run_pointer(run, "rates", tl.float32) + 4 * tl.where(is_training, step, 0)
    rates = StepCoefficients(
        tl.load(table), tl.load(table + 1), tl.load(table + 2), tl.load(table + 3)
    )
    return Batch(phase, is_training.to(tl.int32), epoch, start, row_count, step, rates)


# Inlined, the handlers would make Triton's compile time quadratic in their number.
@triton.jit(noinline=True)
def _execute_instruction(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    handler: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    """Call a handler for this program's part of an instruction."""
    first_row, row_step = program.row_group * handler.rows, program.row_groups * handler.rows
    if handler.partition == "tiles":
        width = instruction.input_width if handler.is_backward else instruction.output_width
        first_column = program.column_group * handler.columns
        for row in range(first_row, batch.row_count, row_step):
            for column in range(first_column, width, program.column_groups * handler.columns):
                rows = row + tl.arange(0, handler.rows)
                columns = column + tl.arange(0, handler.columns)
                _get_function(handler)(
                    instruction, program, batch, rows, columns, handler, precision
                )
    elif handler.partition == "rows":
        for row in range(
            first_row, tl.where(program.column_group == 0, batch.row_count, 0), row_step
        ):
            _get_function(handler)(
                instruction, program, batch, row + tl.arange(0, handler.rows), handler
            )
    else:
        _get_function(handler)(instruction, program, batch, handler, precision)


@triton.jit
def _wait_at_barrier(
    program: ProgramContext, counter: tl.tensor, arrival_count: tl.tensor, waits_for_run: tl.tensor
) -> Any:
    """Make earlier stores visible: this program's or, if it `waits_for_run`, the whole run's."""
    tl.debug_barrier()
    if waits_for_run:
        arrival_count += program.grid_size
        tl.atomic_add(counter, 1, sem="release", scope="gpu")
        spin_count = 0
        while tl.atomic_add(counter, 0, sem="acquire", scope="gpu") < arrival_count:
            spin_count += 1
            if spin_count > MAX_SPIN_COUNT:
                tl.atomic_or(counter, _TIMEOUT_FLAG, sem="relaxed", scope="gpu")
        tl.debug_barrier()
    return arrival_count


@triton.jit
def _store_state(
    program: ProgramContext,
    counter: tl.tensor,
    epoch: tl.tensor,
    ends_epoch: tl.tensor,
    ends_launch: tl.tensor,
) -> None:
    """Write the epoch's snapshot, if another epoch follows, and then the run's own state."""
    run = program.run
    has_snapshot = ends_epoch & (epoch < read_run_integer(run, "epoch_count") - 1)
    is_valid = tl.atomic_add(counter, 0, sem="relaxed", scope="gpu") < _TIMEOUT_FLAG
    for target in range(tl.where(has_snapshot, 0, 1), tl.where(ends_launch, 2, 1)):
        values = read_run_pointer(run, "values", tl.float32)
        slots = read_run_pointer(run, "slots", tl.float32)
        if target == 0:
            value_count = read_run_address(run, "value_count")
            slot_size = read_run_address(run, "slot_count") * read_run_address(
                run, "parameter_count"
            )
            values = read_run_pointer(run, "snapshots", tl.float32) + epoch * (
                value_count + slot_size
            )
            slots = values + value_count
        if is_valid:
            max_bits = copy_state(program, values, slots, False)
            if ends_epoch:
                tl.atomic_max(
                    read_run_pointer(run, "max_abs", tl.int32) + epoch, max_bits, sem="relaxed"
                )


@triton.constexpr_function
def _count_handlers(variant: records.KernelVariant) -> int:
    return len(variant.handlers)


@triton.constexpr_function
def _get_handler(variant: records.KernelVariant, index: int) -> records.Handler:
    return variant.handlers[index]


@triton.constexpr_function
def _get_function(handler: records.Handler) -> Any:
    modules = dense, affine, elementwise, rowwise, loss, update
    return next(vars(m)[handler.function] for m in modules if handler.function in vars(m))
