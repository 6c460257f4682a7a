"""The `Dropout` operation, with the same masks as `mlp.Dropout` draws on tensors."""

from typing import Any

import numpy as np

from mlp.engines.cpu.batch import Batch, get_gradient_rows, get_thread_rows
from mlp.engines.cpu.instruction import PASS, Passes
from mlp.engines.cpu.jit import register_kernel_helper
from mlp.engines.cpu.vectors import copy
from mlp.engines.program.primitives import ZERO
from mlp.utils.random import hash_int32

register_kernel_helper(hash_int32)


@PASS.routine
def _dropout_forward(instruction: Any, batch: Batch) -> None:
    width = instruction.input_width
    x = get_thread_rows(batch, instruction.input, width)
    y = get_thread_rows(batch, instruction.output, width)
    if batch.training:
        _apply_mask(instruction, batch, x, y)
    else:
        copy(y, x, batch.rows * width)


@PASS.routine
def _dropout_backward(instruction: Any, batch: Batch) -> None:
    dy, dx = get_gradient_rows(instruction, batch)
    _apply_mask(instruction, batch, dy, dx)


@register_kernel_helper
def _apply_mask(instruction: Any, batch: Batch, source: Any, target: Any) -> None:
    start = batch.key + instruction.salt + batch.first * instruction.input_width
    threshold, scale = np.int32(instruction.threshold), instruction.scale
    for i in range(batch.rows * instruction.input_width):
        is_kept = hash_int32(np.int32(start + i), np.int32) >= threshold
        target[i] = source[i] * (scale if is_kept else ZERO)


DROPOUT = Passes(_dropout_forward, _dropout_backward)
