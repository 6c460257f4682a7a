"""What every handler gets: its instruction, its batch, and access to tiles of buffers."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from mlp.engines.cuda import records

ALIGNMENT = tl.constexpr(records.ALIGNMENT)
_NO_SUFFIX = tl.constexpr("")


class Instruction(NamedTuple):
    """The fields that most handlers use. The others are read from `record` when needed."""

    record: Any
    handler: Any
    waits_for_run: Any
    input: Any
    output: Any
    input_gradient: Any
    output_gradient: Any
    input_width: Any
    output_width: Any
    weight: Any
    bias: Any
    relu: Any
    masks_relu: Any
    accumulate: Any
    first_program: Any
    weight_is_trainable: Any
    bias_is_trainable: Any


class ProgramContext(NamedTuple):
    """One program's run, and its index in that run's grid."""

    run: Any
    workspace: Any
    parameters: Any
    packed_size: Any
    rank: Any
    grid_size: Any
    row_group: Any
    row_groups: Any
    column_group: Any
    column_groups: Any
    constants: Any  # The optimizer's `Constants`.


class Batch(NamedTuple):
    phase: Any  # The run's record, shifted so that the `train_` fields are those of this batch.
    is_training: Any
    epoch: Any
    start: Any  # The index of its first row in the epoch's order.
    row_count: Any
    step: Any  # Training steps since the start of the call.
    rates: Any  # The optimizer's `StepCoefficients`.


@triton.constexpr_function
def _get_instruction_index(name: str, suffix: str) -> int:
    return (records.INSTRUCTION.names or ()).index(name + suffix)


@triton.constexpr_function
def _get_run_index(name: str) -> int:
    return (records.RUN.names or ()).index(name)


@triton.jit
def read_integer(
    record: tl.tensor, name: tl.constexpr, suffix: tl.constexpr = _NO_SUFFIX
) -> tl.tensor:
    return tl.load(record + _get_instruction_index(name, suffix))


@triton.jit
def read_float(
    record: tl.tensor, name: tl.constexpr, suffix: tl.constexpr = _NO_SUFFIX
) -> tl.tensor:
    return read_integer(record, name, suffix).to(tl.float32, bitcast=True)


@triton.jit
def read_run_address(run: tl.tensor, name: tl.constexpr) -> tl.tensor:
    return tl.load(run + _get_run_index(name))


@triton.jit
def read_run_pointer(run: tl.tensor, name: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    return read_run_address(run, name).to(tl.pointer_type(dtype))


@triton.jit
def read_run_aligned_pointer(run: tl.tensor, name: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(read_run_address(run, name).to(tl.pointer_type(tl.float32)), 16)


@triton.jit
def read_run_integer(run: tl.tensor, name: tl.constexpr) -> tl.tensor:
    return read_run_address(run, name).to(tl.int32)


@triton.jit
def read_run_float(run: tl.tensor, name: tl.constexpr) -> tl.tensor:
    return read_run_address(run, name).to(tl.float64, bitcast=True).to(tl.float32)


@triton.jit
def read_instruction(record: tl.tensor) -> Any:
    return Instruction(
        record,
        read_integer(record, "handler"),
        read_integer(record, "waits_for_run"),
        read_integer(record, "input"),
        read_integer(record, "output"),
        read_integer(record, "input_gradient"),
        read_integer(record, "output_gradient"),
        read_integer(record, "input_width"),
        read_integer(record, "output_width"),
        read_integer(record, "weight"),
        read_integer(record, "bias"),
        read_integer(record, "relu"),
        read_integer(record, "masks_relu"),
        read_integer(record, "accumulate"),
        read_integer(record, "first_program"),
        read_integer(record, "weight_is_trainable"),
        read_integer(record, "bias_is_trainable"),
    )


@triton.jit
def align(size: tl.tensor) -> tl.tensor:
    """Round up to whole vectors. On an aligned offset, this tells the compiler that it is one."""
    return (size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT


@triton.jit
def create_zeros(row_count: tl.constexpr, column_count: tl.constexpr) -> tl.tensor:
    return tl.zeros((row_count, column_count), tl.float32)


@triton.jit
def index_tile(
    offset: tl.tensor, rows: tl.tensor, row_count: tl.tensor, columns: tl.tensor, width: tl.tensor
) -> Any:
    """Return the indices and the mask of a tile of the padded (row_count, width) matrix."""
    stride = align(width)
    mask = (rows < row_count)[:, None] & (columns < stride)[None, :]
    return align(offset) + rows[:, None] * stride + columns[None, :], mask


@triton.jit
def load_tile(
    base: tl.tensor, offset: tl.tensor, rows: tl.tensor, row_count: tl.tensor, columns: tl.tensor,
    width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Load a tile, with zeros outside the matrix."""
    indices, mask = index_tile(offset, rows, row_count, columns, width)
    return tl.load(base + indices, mask, other=0.0)


@triton.jit
def store_tile(
    base: tl.tensor, offset: tl.tensor, rows: tl.tensor, row_count: tl.tensor, columns: tl.tensor,
    width: tl.tensor, values: tl.tensor,
) -> None:  # fmt: skip
    """Store a tile, with zeros in the padding."""
    indices, mask = index_tile(offset, rows, row_count, columns, width)
    tl.store(base + indices, tl.where((columns < width)[None, :], values, 0.0), mask)


@triton.jit
def load_vector(
    base: tl.tensor, offset: tl.tensor, columns: tl.tensor, width: tl.tensor, default: tl.constexpr
) -> tl.tensor:
    """Load part of a vector as a (1, columns) tile, or `default` if its offset is absent."""
    limit = tl.where(offset < 0, 0, width)
    return tl.load(base + offset + columns, columns < limit, other=default)[None, :]


@triton.jit
def store_input_gradient(
    instruction: Instruction, program: ProgramContext, batch: Batch, rows: tl.tensor,
    columns: tl.tensor, x: tl.tensor, gradient: tl.tensor,
) -> None:  # fmt: skip
    """Store the gradient of the input tile `x`, through the ReLU that made `x` if there was one."""
    offset, width = instruction.input_gradient, instruction.input_width
    gradient = tl.where(
        x > tl.where(instruction.masks_relu > 0, 0.0, -float("inf")), gradient, gradient * 0.0
    )
    if instruction.accumulate > 0:
        gradient += load_tile(program.workspace, offset, rows, batch.row_count, columns, width)
        tl.debug_barrier()
    store_tile(program.workspace, offset, rows, batch.row_count, columns, width, gradient)


@triton.jit
def get_first_tile(instruction: Instruction, program: ProgramContext) -> tl.tensor:
    """Return this program's first tile of an instruction whose tiles all programs take in turn."""
    tile = program.rank - instruction.first_program
    return tl.where(tile < 0, tile + program.grid_size, tile)


@triton.jit
def load_row_indices(batch: Batch, rows: tl.tensor) -> tl.tensor:
    """Return the indices, among the run's training or evaluation rows, of some rows of a batch."""
    order = read_run_pointer(batch.phase, "train_order", tl.int64)
    order += batch.epoch * read_run_address(batch.phase, "train_order_stride") + batch.start
    return tl.load(order + rows, rows < batch.row_count, other=0)
