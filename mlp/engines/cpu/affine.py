"""The `Affine` operation: `(x - mean) * inverse_std * weight + bias`, column by column.

It serves the normalisation layers and Scale. Every thread sums over all rows for itself, which
costs less than another barrier.
"""

from typing import Any

from mlp.engines.cpu.batch import (
    Batch,
    get_buffer,
    get_gradient_rows,
    get_thread_rows,
    wait_at_barrier,
)
from mlp.engines.cpu.instruction import PASS, Passes
from mlp.engines.cpu.intrinsics import at
from mlp.engines.cpu.jit import register_kernel_helper
from mlp.engines.cpu.vectors import copy, standardize
from mlp.engines.program.encoding import ABSENT
from mlp.engines.program.formulas import compute_inverse_std
from mlp.engines.program.primitives import ONE, ZERO, F


@register_kernel_helper
def _get_column_vectors(instruction: Any, batch: Batch) -> Any:
    """Return this thread's mean, inverse deviation, factor and offset, and two spare vectors."""
    width = instruction.input_width
    vectors = at(get_buffer(batch, instruction.scratch), batch.threads.thread_index * 16 * width)
    rest = at(vectors, 3 * width), at(vectors, 4 * width), at(vectors, 5 * width)
    return (vectors, at(vectors, width), at(vectors, 2 * width)) + rest


@register_kernel_helper
def _load_vector(target: Any, values: Any, offset: int, default: Any, width: int) -> None:
    if offset == ABSENT:
        for j in range(width):
            target[j] = default
    else:
        copy(target, at(values, offset), width)


@PASS.routine
def _affine_forward(instruction: Any, batch: Batch) -> None:
    x, y = (
        get_thread_rows(batch, instruction.input, instruction.input_width),
        get_thread_rows(batch, instruction.output, instruction.input_width),
    )
    mean, inverse, factor, offset, variance, _ = _get_column_vectors(instruction, batch)
    width, values, from_batch = (
        instruction.input_width,
        batch.values,
        batch.training and instruction.uses_batch_statistics,
    )
    _load_vector(mean, values, ABSENT if from_batch else instruction.mean, ZERO, width)
    _load_vector(variance, values, ABSENT if from_batch else instruction.variance, ZERO, width)
    _load_vector(factor, values, instruction.weight, ONE, width)
    _load_vector(offset, values, instruction.bias, ZERO, width)
    if from_batch:
        wait_at_barrier(batch.threads)
        all_x, size = get_buffer(batch, instruction.input), F(batch.size)
        for row in range(batch.size):
            for j in range(width):
                mean[j] += all_x[row * width + j] - all_x[j]
        for j in range(width):
            mean[j] = all_x[j] + mean[j] / size
        for row in range(batch.size):
            for j in range(width):
                centred = all_x[row * width + j] - mean[j]
                variance[j] += centred * centred
        for j in range(width):
            variance[j] /= size
        if batch.threads.thread_index == 0:
            _update_moving_average(
                at(values, instruction.mean), mean, instruction.smoothing_factor, width
            )
            _update_moving_average(
                at(values, instruction.variance), variance, instruction.smoothing_factor, width
            )
    epsilon, scale = instruction.epsilon, instruction.scale
    for j in range(width):
        inverse[j] = compute_inverse_std(variance[j], epsilon, scale)
        factor[j] *= inverse[j]
    for row in range(batch.rows):
        standardize(at(y, row * width), at(x, row * width), mean, factor, offset, width)


@register_kernel_helper
def _update_moving_average(average: Any, new: Any, smoothing_factor: Any, width: int) -> None:
    for j in range(width):
        average[j] += (new[j] - average[j]) * smoothing_factor


@PASS.routine
def _affine_backward(instruction: Any, batch: Batch) -> None:
    x = get_thread_rows(batch, instruction.input, instruction.input_width)
    mean, inverse, factor, _, sum_g, sum_gx = _get_column_vectors(instruction, batch)
    width = instruction.input_width
    if instruction.is_trainable or instruction.uses_batch_statistics:
        wait_at_barrier(batch.threads)
        all_x, all_g = (
            get_buffer(batch, instruction.input),
            get_buffer(batch, instruction.output_gradient),
        )
        _load_vector(sum_g, sum_g, ABSENT, ZERO, 2 * width)
        for row in range(batch.size):
            for j in range(width):
                sum_g[j] += all_g[row * width + j]
                sum_gx[j] += all_g[row * width + j] * (all_x[row * width + j] - mean[j])
        for j in range(width):
            sum_gx[j] *= inverse[j]
        if batch.threads.thread_index == 0 and instruction.weight != ABSENT:
            copy(at(batch.gradient, instruction.weight), sum_gx, width)
        if batch.threads.thread_index == 0 and instruction.bias != ABSENT:
            copy(at(batch.gradient, instruction.bias), sum_g, width)
    if instruction.input_gradient != ABSENT:
        dy, dx = get_gradient_rows(instruction, batch)
        per_row = ONE / F(batch.size)
        for start in range(0, batch.rows * width, width):
            row_dx, row_dy, row_x = at(dx, start), at(dy, start), at(x, start)
            if instruction.uses_batch_statistics:
                for j in range(width):
                    shift = (sum_g[j] + (row_x[j] - mean[j]) * inverse[j] * sum_gx[j]) * per_row
                    row_dx[j] = (row_dy[j] - shift) * factor[j]
            else:
                for j in range(width):
                    row_dx[j] = row_dy[j] * factor[j]


AFFINE = Passes(_affine_forward, _affine_backward)
