"""Activation functions: Keras's names, and the parameterized `Rectifier` and `Elu`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mlp.utils.validation import (
    ImmutableConfig,
    deserialize_object,
    index_by_class_name,
    validate_choice,
    validate_float,
)

LEAKY_RELU_SLOPE = 0.2  # For the name "leaky_relu". Keras's layer has a different default.

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "swish": functional.silu,
    "elu": functional.elu,
    "selu": functional.selu,
    "gelu": functional.gelu,
    "softmax": partial(torch.softmax, dim=-1),
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "exponential": torch.exp,
    "leaky_relu": partial(functional.leaky_relu, negative_slope=LEAKY_RELU_SLOPE),
    "relu6": functional.relu6,
    "mish": functional.mish,
}
NON_NEGATIVE_ACTIVATIONS = ("relu", "relu6", "sigmoid", "softmax", "softplus", "exponential")


class Rectifier(ImmutableConfig):
    """Generalized ReLU: `min(x, max_value)` above `threshold`, slope `negative_slope` below."""

    def __init__(
        self, max_value: float | None = None, negative_slope: float = 0.0, threshold: float = 0.0
    ) -> None:
        self.max_value = None if max_value is None else validate_float("max_value", max_value)
        self.negative_slope = validate_float("negative_slope", negative_slope)
        self.threshold = validate_float("threshold", threshold)

    def __call__(self, x: Tensor) -> Tensor:
        y = torch.where(x > self.threshold, x, self.negative_slope * (x - self.threshold))
        return y if self.max_value is None else y.clamp(max=self.max_value)


class Elu(ImmutableConfig):
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = validate_float("alpha", alpha)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.elu(x, self.alpha)


ActivationFunction = str | Rectifier | Elu


def resolve_activation(activation: Any) -> ActivationFunction:
    """Return the activation for a name, function, config or layer such as `LeakyReLU(0.1)`."""
    if activation is None:
        return "linear"
    if isinstance(activation, Rectifier | Elu):
        return activation
    if isinstance(activation, str) and activation == "LeakyReLU":  # Keras 2's name of the layer.
        return Rectifier(negative_slope=0.3)
    if isinstance(activation, dict):
        return deserialize_object("activation", activation, index_by_class_name(Rectifier, Elu))
    if getattr(activation, "is_activation", False):
        return activation().activation if isinstance(activation, type) else activation.activation
    aliases = {name: name for name in ACTIVATIONS} | {"silu": "swish", "ReLU": "relu"}
    matching_names = (name for name, function in ACTIVATIONS.items() if function is activation)
    return aliases[validate_choice("activation", next(matching_names, activation), aliases)]


def apply_activation(activation: ActivationFunction, x: Tensor) -> Tensor:
    return (ACTIVATIONS[activation] if isinstance(activation, str) else activation)(x)
