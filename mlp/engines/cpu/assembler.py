"""From a `Program` to the CPU kernels' instructions: workspace offsets and routine addresses."""

from typing import NamedTuple

import numpy as np

from mlp.engines.cpu import activations, losses
from mlp.engines.cpu.affine import AFFINE
from mlp.engines.cpu.copying import COPY
from mlp.engines.cpu.dense import DENSE
from mlp.engines.cpu.dropout import DROPOUT
from mlp.engines.cpu.instruction import INSTRUCTION, Passes
from mlp.engines.program import operations
from mlp.engines.program.encoding import encode_records, get_fields
from mlp.engines.program.operations import Buffer, Operation, Parameter, Program

_PASSES: dict[type[Operation], Passes] = {
    operations.Dense: DENSE,
    operations.Affine: AFFINE,
    operations.Dropout: DROPOUT,
    operations.Softmax: activations.SOFTMAX,
    operations.StandardizeRows: activations.STANDARDIZE_ROWS,
    operations.Copy: COPY,
}


class Assembly(NamedTuple):
    forward: np.ndarray  # It ends with the loss.
    backward: np.ndarray
    row_size: int  # Floats of workspace per row.


def assemble_program(program: Program, *, trains: bool) -> Assembly:
    """Compile the routines of `program`, the backward ones only if it `trains`, and encode it."""
    buffers = list(program.buffers)

    def add_buffer(width: int) -> Buffer:
        buffers.append(Buffer(len(buffers), width))
        return buffers[-1]

    forward, backward, scratch = [], [], {}
    for operation in program.forward:
        if isinstance(operation, operations.Affine):
            scratch[operation.output] = add_buffer(operation.input.width)
        routine = _get_passes(operation).forward.address
        forward.append(
            get_fields(operation) | {"routine": routine, "scratch": scratch.get(operation.output)}
        )
    forward.append(
        get_fields(program.loss)
        | {"routine": losses.score_rows.address}
        | {"loss_routine": losses.BY_NAME[program.loss.formula].address}
        | {"scratch": add_buffer(2 * program.loss.output.width)}
    )
    for each in program.backward if trains else ():
        operation = each.operation
        backward.append(
            get_fields(each)
            | {"routine": _get_passes(operation).backward.address}
            | {"is_trainable": operation.is_trainable, "scratch": scratch.get(operation.output)}
        )
        if each.accumulate and each.input_gradient:
            term = backward[-1]["input_gradient"] = add_buffer(operation.input.width)
            addition = operations.Copy(input=term, output=each.input_gradient, accumulate=True)
            backward.append(get_fields(addition) | {"routine": COPY.forward.address})

    offsets: dict[Buffer | Parameter, int] = {each: each.offset for each in program.parameters}
    row_size = 0
    for buffer in buffers:
        offsets[buffer], row_size = row_size, row_size + buffer.width
    return Assembly(
        encode_records(forward, offsets, INSTRUCTION),
        encode_records(backward, offsets, INSTRUCTION),
        row_size,
    )


def _get_passes(operation: Operation) -> Passes:
    if isinstance(operation, operations.Activation):
        return activations.ELEMENTWISE[operation.formula]
    return _PASSES[type(operation)]
