"""Normalization layers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mlp.data.rows import check_precision, convert_inputs
from mlp.data.schema import Schema
from mlp.layers.base import InputShape, Layer, Shape, check_last_axis
from mlp.utils.statistics import compute_mean_and_variance, iterate_chunk_slices
from mlp.utils.validation import validate_boolean, validate_float


class _AffineNormalization(Layer):
    """A normalization followed by `x * gamma + beta`, where both weights are optional."""

    gamma: Tensor | None
    beta: Tensor | None
    _excluded_from_config = (*Layer._excluded_from_config, "axis")

    def _set_options(self, axis: int, epsilon: float, center: bool, scale: bool) -> None:
        check_last_axis(axis)
        self.epsilon = validate_float("epsilon", epsilon, exclusive_minimum=0)
        self._center, self._scale = (
            validate_boolean("center", center),
            validate_boolean("scale", scale),
        )
        self.register_parameter("gamma", None)
        self.register_parameter("beta", None)

    @property
    def center(self) -> bool:
        return self.beta is not None if self.n_inputs else self._center

    @property
    def scale(self) -> bool:
        return self.gamma is not None if self.n_inputs else self._scale

    def shapes(self, n_inputs: int) -> dict[str, Shape]:
        is_enabled = {"gamma": self.scale, "beta": self.center}
        return {name: (n_inputs,) for name in is_enabled if is_enabled[name]}

    def reset(self, rng: np.random.Generator) -> None:
        for name in self.shapes(self.n_inputs):
            nn.init.constant_(getattr(self, name), 1 if name in ("gamma", "moving_variance") else 0)


class BatchNormalization(_AffineNormalization):
    """Standardise each column: by the batch in training, and otherwise by moving averages.

    A frozen layer always uses the moving averages. Unlike in `nn.BatchNorm1d`, the moving variance
    is the biased one, and a batch may have one row.

    Args:
        axis: Only the feature axis, -1, is supported. Default -1.
        momentum: The decay rate of the moving averages. Default 0.99.
        epsilon: Added to the variance. Default 0.001.
        center: Whether to add a learned offset, `beta`. Default True.
        scale: Whether to multiply by a learned factor, `gamma`. Default True.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> import mlp
    >>> mlp.MLP(5, [BatchNormalization()]).count_params()
    20
    """

    moving_mean: Tensor
    moving_variance: Tensor

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self._set_options(axis, epsilon, center, scale)
        self.momentum = validate_float("momentum", momentum, exclusive_maximum=1)
        self.register_buffer("moving_mean", None)
        self.register_buffer("moving_variance", None)

    def shapes(self, n_inputs: int) -> dict[str, Shape]:
        moving_shapes = {"moving_mean": (n_inputs,), "moving_variance": (n_inputs,)}
        return super().shapes(n_inputs) | moving_shapes

    def logits(self, x: Tensor) -> Tensor:
        if self.training and self.trainable:
            mean = x.mean(dim=0)
            x = x - mean
            variance = (x * x).mean(dim=0)
            self.moving_mean += (mean.detach() - self.moving_mean) * (1 - self.momentum)
            self.moving_variance += (variance.detach() - self.moving_variance) * (1 - self.momentum)
        else:
            x, variance = x - self.moving_mean, self.moving_variance
        factor = torch.rsqrt(variance + self.epsilon)
        x = x * (factor if self.gamma is None else factor * self.gamma)
        return x if self.beta is None else x + self.beta


class LayerNormalization(_AffineNormalization):
    """Standardise each row by its own mean and variance.

    Args:
        axis: Only the feature axis, -1, is supported. Default -1.
        epsilon: Added to the variance. Default 0.001.
        center: Whether to add a learned offset, `beta`. Default True.
        scale: Whether to multiply by a learned factor, `gamma`. Default True.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> LayerNormalization()([[100.0, 300.0]]).round().tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self._set_options(axis, epsilon, center, scale)

    def logits(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.gamma, self.beta, self.epsilon)


class Normalization(Layer):
    """Standardise each column. Unless you `adapt` it, the first `fit` does, on its training rows.

    A column that was constant is only centred; Keras would multiply any change in it by 1e7.

    Args:
        axis: -1 (the default) for a mean and variance per column, or None for scalar statistics.
        mean, variance: Fixed statistics to use instead of fitted ones. Default None.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> scaler = Normalization()
    >>> scaler.adapt([[0.0], [4.0]])
    >>> scaler([[6.0]]).tolist()
    [[2.0]]
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    _excluded_from_config = (*Layer._excluded_from_config, "mean", "variance")

    def __init__(
        self,
        axis: int | None = -1,
        mean: Any = None,
        variance: Any = None,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        if axis is not None:
            check_last_axis(axis)
        if (mean is None) != (variance is None):
            raise ValueError("Pass both mean and variance, or neither.")
        self.axis = None if axis is None else -1
        provided = {} if mean is None else {"mean": mean, "variance": variance}
        self._provided_statistics = {
            k: np.asarray(v, float).ravel().tolist() for k, v in provided.items()
        }
        if provided and not np.min(self._provided_statistics["variance"]) >= 0:
            raise ValueError(f"variance must not be negative, but is {variance!r}.")
        for weight in self.shapes(0):
            self.register_buffer(weight, None)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._provided_statistics

    def shapes(self, n_inputs: int) -> dict[str, Shape]:
        return {"mean": (n_inputs,), "variance": (n_inputs,), "count": ()}

    def reset(self, rng: np.random.Generator) -> None:
        initial_statistics = self._provided_statistics or {"mean": [0], "variance": [1]}
        if {len(values) for values in initial_statistics.values()} - {1, self.n_inputs}:
            raise ValueError(
                f"mean and variance need one value, or {self.n_inputs}: one per column."
            )
        columns = (np.broadcast_to(values, self.n_inputs) for values in initial_statistics.values())
        self.set_weights([*columns, 1 if self._provided_statistics else 0])

    @property
    def adapted(self) -> bool:
        return bool(self.count > 0 or self.mean.any() or (self.variance != 1).any())

    def adapt(self, data: Any) -> None:
        """Fit the mean and variance to `data`, which should contain only training rows."""
        shape = (self.n_inputs,) if self.n_inputs else self.declared_shape
        x = convert_inputs(data, Schema(shape))
        check_precision(data, "x")
        if not self.n_inputs:
            self.build(x.shape[1])
        self.fit_statistics(x[chunk] for chunk in iterate_chunk_slices(*x.shape))

    def fit_statistics(self, chunks: Iterable[np.ndarray]) -> None:
        """Fit the mean and variance to `chunks` of rows."""
        mean, variance, count = compute_mean_and_variance(chunks)
        if self.axis is None:
            variance[:] = variance.mean() + mean.var()
            mean[:] = mean.mean()
        if variance.max() > np.finfo(np.float32).max:
            raise ValueError(
                f"Input {variance.argmax()} is too large to standardise in float32. "
                "Look for a mistyped value in that column, or divide it by a power of ten."
            )
        self.set_weights([mean, variance, count])

    def logits(self, x: Tensor) -> Tensor:
        return (x - self.mean) * torch.rsqrt(self.variance + (self.variance == 0))
