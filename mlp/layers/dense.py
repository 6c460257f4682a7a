"""Layers that learn a linear map."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlp import activations, constraints, initializers, regularizers
from mlp.constraints import Constraint, ConstraintLike
from mlp.initializers import InitializerLike
from mlp.layers.base import InputShape, Layer, Shape
from mlp.regularizers import L1L2, RegularizerLike
from mlp.utils.parallel import fill_tensor
from mlp.utils.validation import validate_boolean, validate_float, validate_integer


class Dense(Layer):
    """A fully connected layer: `activation(x @ kernel + bias)`, with kernel (inputs, units).

    Args:
        units: The number of outputs.
        activation: A name such as "relu", or a layer such as `LeakyReLU(0.1)`. By default none.
        use_bias: Default True.
        kernel_initializer: A name or an object. Default "glorot_uniform".
        bias_initializer: Default "zeros".
        kernel_regularizer, bias_regularizer: A penalty on the weights, such as "l2". Default None.
        activity_regularizer: A penalty on the outputs, averaged over rows. Default None.
        kernel_constraint, bias_constraint: A constraint such as `MaxNorm(3)`. Default None.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> import mlp
    >>> mlp.MLP(12, [Dense(30, "relu")]).count_params()
    390
    """

    kernel: Tensor
    bias: Tensor | None

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike | None = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self._units = validate_integer("units", units, 1)
        self._use_bias = validate_boolean("use_bias", use_bias)
        self.activation = activations.resolve_activation(activation)
        self.kernel_initializer = initializers.resolve_initializer(kernel_initializer)
        self.bias_initializer = initializers.resolve_initializer(bias_initializer or "zeros")
        self.kernel_regularizer = regularizers.resolve_regularizer(kernel_regularizer)
        self.bias_regularizer = regularizers.resolve_regularizer(bias_regularizer)
        self.activity_regularizer = regularizers.resolve_regularizer(activity_regularizer)
        self.kernel_constraint = constraints.resolve_constraint(kernel_constraint)
        self.bias_constraint = constraints.resolve_constraint(bias_constraint)
        if not use_bias and (
            bias_regularizer or bias_constraint or self.bias_initializer != "zeros"
        ):
            raise ValueError("A layer with use_bias=False has no bias to initialise or regularise.")
        self.register_parameter("kernel", None)
        self.register_parameter("bias", None)

    @property
    def units(self) -> int:
        return self._units if self.kernel is None else self.kernel.shape[-1]

    @property
    def use_bias(self) -> bool:
        return self.bias is not None if self.n_inputs else self._use_bias

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if not self.use_bias:  # The bias may have been removed after construction.
            config |= {
                "bias_initializer": "zeros",
                "bias_regularizer": None,
                "bias_constraint": None,
            }
        return config

    def get_output_width(self, n_inputs: int) -> int:
        return self.units

    def shapes(self, n_inputs: int) -> dict[str, Shape]:
        bias = {"bias": (self.units,)} if self.use_bias else {}
        return {"kernel": (n_inputs, self.units), **bias}

    def reset(self, rng: np.random.Generator) -> None:
        for weight, initializer in self._pair_with_weights(
            self.kernel_initializer, self.bias_initializer
        ):
            fill_tensor(
                weight,
                torch.from_numpy(
                    initializers.generate_initial_values(initializer, weight.shape, rng)
                ),
            )

    def get_regularized_weights(self) -> list[tuple[Tensor, L1L2]]:
        return self._pair_with_weights(self.kernel_regularizer, self.bias_regularizer)

    def get_constrained_weights(self) -> list[tuple[Tensor, Constraint]]:
        return self._pair_with_weights(self.kernel_constraint, self.bias_constraint)

    def logits(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return x @ self.kernel
        if x.dim() == 2:
            return torch.addmm(self.bias, x, self.kernel)
        return x @ self.kernel + self.bias

    def _pair_with_weights(self, kernel_option: Any, bias_option: Any) -> list[tuple[Tensor, Any]]:
        """Return the (weight, option) pairs of the kernel and bias in which neither is None."""
        pairs = [(self.kernel, kernel_option), (self.bias, bias_option)]
        return [(w, option) for w, option in pairs if w is not None and option is not None]


class Scale(Layer):
    """Multiply each input by a learned factor, initialized to 1.

    Args:
        speed: The factor is `speed` times the weight, which multiplies its effective learning
            rate under Adam by `speed`. Default 1.
        regularizer: An L1 penalty drives the factors of uninformative inputs to 0. Default None.
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> Scale()([[3.0, 4.0]]).tolist()
    [[3.0, 4.0]]
    """

    gamma: Tensor

    def __init__(
        self,
        speed: float = 1.0,
        regularizer: RegularizerLike = None,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, input_shape=input_shape, input_dim=input_dim
        )
        self.speed = validate_float("speed", speed, exclusive_minimum=0)
        self.regularizer = regularizers.resolve_regularizer(regularizer)

    def shapes(self, n_inputs: int) -> dict[str, Shape]:
        return {"gamma": (n_inputs,)}

    def reset(self, rng: np.random.Generator) -> None:
        nn.init.constant_(self.gamma, 1 / self.speed)

    def get_regularized_weights(self) -> list[tuple[Tensor, L1L2]]:
        return [] if self.regularizer is None else [(self.gamma, self.regularizer)]

    def logits(self, x: Tensor) -> Tensor:
        return x * (self.gamma * self.speed)
