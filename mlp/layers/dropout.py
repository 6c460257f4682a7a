"""Dropout layers."""

import torch
from torch import Tensor

from mlp.layers.base import InputShape, Layer
from mlp.utils.random import hash_int32
from mlp.utils.validation import validate_float, validate_integer

_SELU_SATURATION = -1.0507009873554805 * 1.6732632423543772  # SELU's limit at -infinity.


class Dropout(Layer):
    """In training, set a random fraction of the values to zero and scale up the rest.

    Args:
        rate: The fraction of values to drop, in [0, 1).
        seed: Seeds the masks, together with the trainer's seed. Default None.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> Dropout(0.5)([[1.0, 2.0]]).tolist()  # The identity in inference mode.
    [[1.0, 2.0]]
    """

    is_elementwise = True

    def __init__(
        self,
        rate: float,
        *,
        seed: int | None = None,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self.rate = validate_float("Dropout's rate", rate, exclusive_maximum=1)
        self.seed = None if seed is None else validate_integer("seed", seed)

    @property
    def threshold(self) -> int:
        """The minimum hash, a signed 32-bit integer, at which a value is kept."""
        return int(self.rate * 2**32) - 2**31

    def compute_salt(self, layer_index: int) -> int:
        """Return the key offset that makes the masks of the layer at `layer_index` independent."""
        seed_offset = 0 if self.seed is None else (self.seed + 1) * 0x85EBCA6B
        return (layer_index * 0x9E3779B9 + seed_offset) % 2**31

    def forward(self, x: Tensor, key: Tensor | None = None) -> Tensor:
        """Apply dropout. The mask is derived from `key`, or else from torch's global generator."""
        if not self.training:
            return x
        if key is None:
            return self._apply_mask(x, torch.rand_like(x) >= self.rate)
        counter = torch.arange(x.numel(), dtype=torch.int32, device=x.device) + key
        return self._apply_mask(
            x, hash_int32(counter, torch.as_tensor).view(x.shape) >= self.threshold
        )

    def _apply_mask(self, x: Tensor, keep_mask: Tensor) -> Tensor:
        return x * (keep_mask.float() * (1 / (1 - self.rate)))


class AlphaDropout(Dropout):
    """Dropout for SELU networks, which preserves a mean of 0 and a variance of 1.

    Args:
        rate: The fraction of values to drop, in [0, 1).
        seed: Seeds the masks, together with the trainer's seed. Default None.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> AlphaDropout(0.1)([[1.0, 2.0]]).tolist()  # The identity in inference mode.
    [[1.0, 2.0]]
    """

    def _apply_mask(self, x: Tensor, keep_mask: Tensor) -> Tensor:
        factor = ((1 - self.rate) * (1 + self.rate * _SELU_SATURATION**2)) ** -0.5
        return factor * (torch.where(keep_mask, x, _SELU_SATURATION) - _SELU_SATURATION * self.rate)
