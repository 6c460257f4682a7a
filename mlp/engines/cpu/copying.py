"""The `Copy` operation, which also accumulates the gradients of a buffer with several consumers."""

from typing import Any

from mlp.engines.cpu.batch import Batch, get_gradient_rows, get_thread_rows
from mlp.engines.cpu.instruction import PASS, Passes
from mlp.engines.cpu.vectors import copy


@PASS.routine
def _copy_forward(instruction: Any, batch: Batch) -> None:
    width = instruction.input_width
    x = get_thread_rows(batch, instruction.input, width)
    y = get_thread_rows(batch, instruction.output, width)
    for i in range(batch.rows * width):
        y[i] = y[i] + x[i] if instruction.accumulate else x[i]


@PASS.routine
def _copy_backward(instruction: Any, batch: Batch) -> None:
    dy, dx = get_gradient_rows(instruction, batch)
    copy(dx, dy, batch.rows * instruction.input_width)


COPY = Passes(_copy_forward, _copy_backward)
