"""Activation layers."""

from typing import Any

from mlp import activations
from mlp.activations import ActivationFunction, Elu, Rectifier
from mlp.layers.base import InputShape, Layer, check_last_axis
from mlp.utils.validation import validate_float


class _ActivationLayer(Layer):
    is_activation = True  # Allows the layer as the `activation` argument of Dense.

    @property
    def is_elementwise(self) -> bool:  # type: ignore[override]
        return self.activation != "softmax"


class Activation(_ActivationLayer):
    """Apply an activation function as a separate layer, for example after `BatchNormalization`.

    Args:
        activation: A name, such as "relu".
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> Activation("relu")([[-1.0, 2.0]]).tolist()
    [[0.0, 2.0]]
    """

    def __init__(
        self,
        activation: Any,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self.activation = activations.resolve_activation(activation)


class ReLU(_ActivationLayer):
    """Rectified linear unit: `max(x, 0)`, with an optional threshold, slope and maximum.

    Args:
        max_value: The upper bound of the output. Default None.
        negative_slope: The slope below the threshold. Default 0.
        threshold: Inputs up to this value are set to 0, or follow `negative_slope`. Default 0.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> ReLU(max_value=6)([[-1.0, 2.0, 9.0]]).abs().tolist()
    [[0.0, 2.0, 6.0]]
    """

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        vars(self).update(Rectifier(max_value, negative_slope, threshold).get_config())

    @property
    def activation(self) -> ActivationFunction:  # type: ignore[override]
        options: Any = self.max_value, self.negative_slope, self.threshold
        return "relu" if options == (None, 0, 0) else Rectifier(*options)


class LeakyReLU(_ActivationLayer):
    """`x` above 0, and `negative_slope * x` below.

    Args:
        negative_slope: Default 0.3.
        alpha: Keras 2's name for `negative_slope`.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> LeakyReLU(0.5)([[-1.0, 2.0]]).tolist()
    [[-0.5, 2.0]]
    """

    _excluded_from_config = (*Layer._excluded_from_config, "alpha")

    def __init__(
        self,
        negative_slope: float | None = None,
        *,
        alpha: float | None = None,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        provided_slopes = [slope for slope in (negative_slope, alpha) if slope is not None] or [0.3]
        if len(provided_slopes) > 1:
            raise ValueError("Pass negative_slope or alpha, not both.")
        self.negative_slope = validate_float("negative_slope", provided_slopes[0])

    @property
    def activation(self) -> ActivationFunction:  # type: ignore[override]
        return Rectifier(negative_slope=self.negative_slope)


class ELU(_ActivationLayer):
    """`x` above 0, and `alpha * (exp(x) - 1)` below.

    Args:
        alpha: Default 1.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> ELU(2)([[-99.0, 2.0]]).tolist()
    [[-2.0, 2.0]]
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self.alpha = validate_float("alpha", alpha)

    @property
    def activation(self) -> ActivationFunction:  # type: ignore[override]
        return Elu(self.alpha)


class Softmax(_ActivationLayer):
    """Apply softmax to each row, which gives probabilities that sum to 1.

    Args:
        axis: Only the feature axis, -1, is supported. Default -1.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> Softmax()([[3.0, 3.0]]).tolist()
    [[0.5, 0.5]]
    """

    _excluded_from_config = (*Layer._excluded_from_config, "axis")

    def __init__(
        self,
        axis: int = -1,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        check_last_axis(axis)
        self.activation = "softmax"
