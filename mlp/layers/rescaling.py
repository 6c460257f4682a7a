"""A fixed affine transformation of the inputs."""

from typing import Any

import numpy as np
from torch import Tensor

from mlp.layers.base import InputShape, Layer


class Rescaling(Layer):
    """`x * scale + offset`, for example to map pixel values to the range [0, 1].

    Args:
        scale: A number, or one for each column.
        offset: A number, or one for each column. Default 0.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> Rescaling(0.5, offset=-1)([[0.0, 4.0]]).tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self,
        scale: Any,
        offset: Any = 0.0,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self.scale, self.offset = (
            _validate_finite_values("scale", scale),
            _validate_finite_values("offset", offset),
        )

    @property
    def is_elementwise(self) -> bool:  # type: ignore[override]
        return np.ndim(self.scale) == np.ndim(self.offset) == 0

    def check_input_width(self, n_inputs: int) -> None:
        if {np.size(self.scale), np.size(self.offset)} - {1, n_inputs}:
            raise ValueError(f"scale and offset need one value, or {n_inputs}: one per column.")

    def logits(self, x: Tensor) -> Tensor:
        if self.is_elementwise:
            return x * self.scale + self.offset
        return x * x.new_tensor(self.scale) + x.new_tensor(self.offset)


def _validate_finite_values(name: str, value: Any) -> Any:
    values = np.asarray(value, float)
    if values.ndim > 1 or not np.isfinite(values).all():
        raise ValueError(f"{name} must be a finite number, or a list of them, but is {value!r}.")
    return values.tolist()
