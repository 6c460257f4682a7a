"""The table metadata that a model's first `fit` records."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Schema:
    """The row shape, the column names and the target scaling. A field is None until it is known.

    An `MLP` owns its schema. For any other module, the trainer does.
    """

    row_shape: tuple[int, ...] | None = None
    columns: list[str] | None = None
    targets: list[str] | None = None
    target_mean: np.ndarray | None = None
    target_scale: np.ndarray | None = None

    @property
    def n_inputs(self) -> int | None:
        return None if self.row_shape is None else math.prod(self.row_shape)

    @property
    def is_scaled(self) -> bool:
        return self.target_scale is not None

    def scale_targets(self, y: np.ndarray) -> np.ndarray:
        """Standardize targets from original units to the units that the network is trained in."""
        return y if self.target_scale is None else (y - self.target_mean) / self.target_scale

    def unscale_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Convert the network's outputs to the target's original units."""
        if self.target_scale is None:
            return outputs
        return outputs * self.target_scale + self.target_mean
