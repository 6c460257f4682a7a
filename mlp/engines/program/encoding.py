"""Encoding operations as fixed-size records, which a kernel can read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlp.engines.program.operations import Backward, Buffer, Loss, Operation, Parameter

ABSENT = -1  # The offset of a buffer or parameter that an operation does not have.
INTEGER_FIELDS = (
    *("input_width", "output_width"),
    *("input", "output", "input_gradient", "output_gradient", "scratch"),  # Workspace offsets.
    *("weight", "bias", "mean", "variance"),  # Parameter offsets.
    *("relu", "accumulate", "uses_batch_statistics", "is_sparse", "is_categorical"),
    *("threshold", "salt"),
)
FLOAT_FIELDS = (
    *("scale", "epsilon", "smoothing_factor", "label_smoothing"),
    *("option_0", "option_1", "option_2"),
)
Fields = dict[str, Any]


def get_fields(operation: Operation | Loss | Backward) -> Fields:
    """Return an operation's fields by name. A backward operation has its forward one's too."""
    if isinstance(operation, Backward):
        return get_fields(operation.operation) | vars(operation)
    widths = {"input_width": operation.input.width, "output_width": operation.output.width}
    return widths | vars(operation)


def encode_records(
    instructions: Sequence[Fields], offsets: Mapping[Buffer | Parameter, int], dtype: np.dtype
) -> np.ndarray:
    """Return a `dtype` record per instruction, with offsets in place of buffers and parameters."""
    columns = {name: index for index, name in enumerate(dtype.names or ())}
    records = []
    for fields in instructions:
        record: list[Any] = [ABSENT] * len(columns)
        for name, value in fields.items():
            if name in columns and value is not None:
                is_reference = isinstance(value, Buffer | Parameter)
                record[columns[name]] = offsets[value] if is_reference else value
        records.append(tuple(record))
    return np.array(records, dtype)
