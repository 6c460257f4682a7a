"""The `Loss` operation: each row's loss and outputs, and the gradient of the weighted mean."""

import triton
import triton.language as tl

from mlp.engines.cuda.kernel.context import (
    Batch,
    Instruction,
    ProgramContext,
    create_zeros,
    load_row_indices,
    load_tile,
    read_float,
    read_integer,
    read_run_address,
    read_run_pointer,
    store_input_gradient,
)
from mlp.engines.cuda.kernel.formulas import (
    compute_categorical_crossentropy,
    get_loss,
    smooth_label,
)
from mlp.engines.cuda.kernel.rowwise import reduce_max


@triton.jit
def _load_targets(
    instruction: Instruction, batch: Batch, indices: tl.tensor, is_row: tl.tensor,
    columns: tl.tensor, handler: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return a tile of targets, one-hot encoded and smoothed, with zeros outside the matrix."""
    record, width = instruction.record, instruction.input_width
    y = read_run_pointer(batch.phase, "train_y", tl.float32)
    mask = is_row[:, None] & (columns < width)[None, :]
    if handler.formula == "categorical":
        class_count = width.to(tl.float32)
        if read_integer(record, "is_sparse") > 0:
            labels = tl.load(y + indices, is_row, other=0.0).to(tl.int32)
            targets = (labels[:, None] == columns[None, :]).to(tl.float32)
        else:
            targets = tl.load(y + indices[:, None] * width + columns[None, :], mask, other=0.0)
    else:
        class_count = 2.0
        targets = tl.load(y + indices[:, None] * width + columns[None, :], mask, other=0.0)
    targets = smooth_label(targets, read_float(record, "label_smoothing"), class_count)
    return tl.where(mask, targets, 0.0)


@triton.jit
def compute_loss(
    instruction: Instruction,
    program: ProgramContext,
    batch: Batch,
    rows: tl.tensor,
    handler: tl.constexpr,
) -> None:
    workspace, width, row_count = program.workspace, instruction.input_width, batch.row_count
    indices, is_row = load_row_indices(batch, rows), rows < row_count
    weights = read_run_address(batch.phase, "train_weights")
    has_weight = rows < tl.where(weights != 0, row_count, 0)
    row_weights = tl.load(weights.to(tl.pointer_type(tl.float32)) + indices, has_weight, other=1.0)
    result_indices = batch.epoch * read_run_address(batch.phase, "train_row_count") + indices
    outputs = read_run_address(batch.phase, "train_outputs")
    recorded_width = tl.where(outputs != 0, width, 0)
    output_rows = outputs.to(tl.pointer_type(tl.float32)) + result_indices[:, None] * width

    if handler.formula == "categorical":
        per_output = 1.0
        max_logit = reduce_max(program, batch, instruction.input, rows, width, handler)
        log_max_output = tl.log(
            reduce_max(program, batch, instruction.output, rows, width, handler)
        )
        target_terms = create_zeros(handler.rows, handler.columns)
        for start in range(0, width, handler.columns):
            columns = start + tl.arange(0, handler.columns)
            target_terms += _load_targets(instruction, batch, indices, is_row, columns, handler)
        target_sum = tl.sum(target_terms, 1)[:, None]
    else:
        per_output = 1.0 / width
        option = read_float(instruction.record, "option_0")

    terms = create_zeros(handler.rows, handler.columns)
    for start in range(0, width, handler.columns):
        columns = start + tl.arange(0, handler.columns)
        targets = _load_targets(instruction, batch, indices, is_row, columns, handler)
        x = load_tile(workspace, instruction.input, rows, row_count, columns, width)
        y = load_tile(workspace, instruction.output, rows, row_count, columns, width)
        if handler.formula == "categorical":
            losses, gradient = compute_categorical_crossentropy(
                x, y, targets, max_logit, log_max_output, target_sum
            )
        else:
            losses, gradient = get_loss(handler.formula)(x, y, targets, option)
        terms += tl.where((columns < width)[None, :], losses, 0.0)
        gradient *= per_output / row_count * row_weights[:, None]
        store_input_gradient(instruction, program, batch, rows, columns, x, gradient)
        is_recorded = is_row[:, None] & (columns < recorded_width)[None, :]
        tl.store(output_rows + columns[None, :], y, is_recorded)
    row_losses = read_run_pointer(batch.phase, "train_losses", tl.float32) + result_indices
    tl.store(row_losses, tl.sum(terms, 1) * per_output, is_row)
