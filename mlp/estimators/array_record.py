"""Dataclasses of NumPy arrays, and their serialization as model file tensors."""

import dataclasses
from typing import Any, Self

import numpy as np
import torch

from mlp.serialization.container import Tensors, add_prefix, select_by_prefix


def declare_array(dtype: str, *widths: int | None) -> Any:
    """Declare an array field's `dtype` and its shape after axis 0; None matches any size."""
    return dataclasses.field(metadata={"dtype": dtype, "widths": widths})


@dataclasses.dataclass
class ArrayRecord:
    """A dataclass of `declare_array` fields. The field names are keys in model files."""

    def pack(self, prefix: str) -> Tensors:
        names = [field.name for field in dataclasses.fields(self)]
        return add_prefix(prefix, {name: torch.tensor(getattr(self, name)) for name in names})

    @classmethod
    def unpack(cls, prefix: str, tensors: Tensors) -> Self:
        """Deserialize untrusted tensors under `prefix`, validating dtype, shape and finiteness."""
        record_tensors, arrays = select_by_prefix(prefix, tensors), {}
        for field in dataclasses.fields(cls):
            values, widths = record_tensors[field.name].numpy(), field.metadata["widths"]
            is_valid = (
                values.dtype.name == field.metadata["dtype"]
                and values.ndim == 1 + len(widths)
                and all(w in (None, size) for w, size in zip(widths, values.shape[1:], strict=True))
                and np.isfinite(values).all()
            )
            if not is_valid:
                raise ValueError(f"its array {prefix}{field.name} is malformed.")
            arrays[field.name] = values
        record = cls(**arrays)
        if not record.is_consistent():
            raise ValueError(f"its arrays under {prefix} have inconsistent shapes.")
        return record

    def is_consistent(self) -> bool:
        """Check the invariants that a test prediction on one synthetic row would not detect."""
        return True
