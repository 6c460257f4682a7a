"""Lowering: from a network and its loss to the forward and backward operations of a `Program`."""

import math
from typing import Any

from torch import Tensor

from mlp import layers, losses
from mlp.activations import LEAKY_RELU_SLOPE, ActivationFunction, Elu, Rectifier
from mlp.engines.interface import TrainingConfig
from mlp.engines.parameter_store import ParameterStore
from mlp.engines.program import operations
from mlp.engines.program.operations import Backward, Buffer, Operation, Parameter, Program

# Activation names that stand for a member of a parametrized family.
ACTIVATION_ALIASES: dict[ActivationFunction, ActivationFunction] = {
    "relu": Rectifier(),
    "leaky_relu": Rectifier(negative_slope=LEAKY_RELU_SLOPE),
    "relu6": Rectifier(max_value=6),
    "elu": Elu(),
}
# Layers that only apply their activation, if they have one.
ACTIVATION_LAYERS = (
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Softmax),
    layers.Flatten,
)


def lower_network(config: TrainingConfig) -> Program:
    """Return the program of a configuration that `support.get_unsupported_reason` accepts."""
    network = config.network
    assert network is not None
    builder = ProgramBuilder(config.state, network.input_dim)
    output = builder.buffers[0]
    for layer_index, layer in enumerate(network.layers):
        output = builder.add_layer(layer, layer_index, output)
    if not builder.forward:
        output = builder.add_operation(operations.Copy, output)
    return builder.build(output, config.loss, from_logits=bool(config.from_logits))


class ProgramBuilder:
    """Collects forward operations, and derives the backward ones in reverse order."""

    def __init__(self, state: ParameterStore, input_width: int) -> None:
        self._state = state
        self.buffers = [Buffer(0, input_width)]
        self.forward: list[Operation] = []

    def add_operation(self, operation_type: type[Operation], x: Buffer, **fields: Any) -> Buffer:
        """Append an operation on `x`, and return its output, by default a new buffer."""
        output = fields.pop("output", None) or self._add_buffer(x.width)
        self.forward.append(operation_type(input=x, output=output, **fields))
        return output

    def add_layer(self, layer: layers.Layer, layer_index: int, x: Buffer) -> Buffer:
        """Append the operations of `layer`, and return its output."""
        add, activation = self.add_operation, layer.activation

        def describe(**tensors: Tensor | None) -> dict[str, Parameter | None]:
            return {name: self._describe_parameter(layer, t) for name, t in tensors.items()}

        if isinstance(layer, layers.Dense):
            parameters, relu = describe(weight=layer.kernel, bias=layer.bias), activation == "relu"
            output = self._add_buffer(layer.units)
            x = add(operations.Dense, x, output=output, relu=relu, **parameters)
            activation = "linear" if relu else activation
        elif type(layer) is layers.Dropout:  # Its subclass `AlphaDropout` has another formula.
            salt, scale = layer.compute_salt(layer_index), 1 / (1 - layer.rate)
            x = add(operations.Dropout, x, threshold=layer.threshold, salt=salt, scale=scale)
        elif isinstance(layer, layers.BatchNormalization):
            x = add(
                operations.Affine,
                x,
                **describe(weight=layer.gamma, bias=layer.beta),
                **describe(mean=layer.moving_mean, variance=layer.moving_variance),
                epsilon=layer.epsilon,
                uses_batch_statistics=layer.trainable,
                smoothing_factor=1 - layer.momentum,
            )
        elif isinstance(layer, layers.LayerNormalization):
            x = add(operations.StandardizeRows, x, epsilon=layer.epsilon)
            x = add(operations.Affine, x, **describe(weight=layer.gamma, bias=layer.beta))
        elif isinstance(layer, layers.Normalization):
            x = add(operations.Affine, x, **describe(mean=layer.mean, variance=layer.variance))
        elif isinstance(layer, layers.Rescaling):
            x = self._add_formula("rescaling", x, layer.scale, layer.offset)
        elif isinstance(layer, layers.Scale):
            x = add(operations.Affine, x, **describe(weight=layer.gamma), scale=layer.speed)
        elif not isinstance(layer, ACTIVATION_LAYERS):
            raise TypeError(f"The layer {type(layer).__name__} has no lowering to operations.")
        return self._add_activation(activation, x)

    def build(self, output: Buffer, loss: losses.Loss, *, from_logits: bool) -> Program:
        """Append the loss of the model's `output`, and return the whole program."""
        prediction_count = len(self.forward)
        if loss.activation and from_logits:
            output = self._add_activation(loss.activation, output)
        # A cross-entropy gives the gradient at the logits, which bypasses the last activation.
        loss_input = self.forward[-1].input if loss.activation else output
        loss_operation = operations.Loss(
            formula=loss.name,
            input=loss_input,
            output=output,
            input_gradient=self._add_buffer(output.width),
            option_0=getattr(loss, "delta", getattr(loss, "quantile", 0)),
            label_smoothing=getattr(loss, "label_smoothing", 0),
            is_categorical=loss.activation == "softmax",
            is_sparse=loss.name == "sparse_categorical_crossentropy",
        )
        backward = self._derive_backward({loss_input: loss_operation.input_gradient})
        forward = tuple(self.forward)
        return Program(tuple(self.buffers), forward, prediction_count, loss_operation, backward)

    def _derive_backward(self, gradients: dict[Buffer, Buffer]) -> tuple[Backward, ...]:
        """Return the backward operations, given the gradient buffer of the loss's input."""
        requires_gradient: set[Buffer] = set()
        for operation in self.forward:
            if operation.is_trainable or operation.input in requires_gradient:
                requires_gradient.add(operation.output)
        backward = []
        for operation in reversed(self.forward):
            x, needs_input_gradient = operation.input, operation.input in requires_gradient
            if operation.output in gradients and (operation.is_trainable or needs_input_gradient):
                accumulate = x in gradients
                if needs_input_gradient and not accumulate:
                    gradients[x] = self._add_buffer(x.width)
                backward.append(
                    Backward(
                        operation=operation,
                        output_gradient=gradients[operation.output],
                        input_gradient=gradients.get(x),
                        accumulate=accumulate,
                    )
                )
        return tuple(backward)

    def _add_activation(self, function: ActivationFunction, x: Buffer) -> Buffer:
        function = ACTIVATION_ALIASES.get(function, function)
        if isinstance(function, Rectifier):
            max_value = math.inf if function.max_value is None else function.max_value
            options = function.negative_slope, function.threshold, max_value
            return self._add_formula("rectifier", x, *options)
        if isinstance(function, Elu):
            return self._add_formula("elu", x, function.alpha)
        if function == "softmax":
            return self.add_operation(operations.Softmax, x)
        return x if function == "linear" else self._add_formula(function, x)

    def _add_formula(self, formula: str, x: Buffer, *options: Any) -> Buffer:
        fields = {f"option_{index}": value for index, value in enumerate(options)}
        return self.add_operation(operations.Activation, x, formula=formula, **fields)

    def _add_buffer(self, width: int) -> Buffer:
        self.buffers.append(Buffer(len(self.buffers), width))
        return self.buffers[-1]

    def _describe_parameter(self, layer: layers.Layer, tensor: Tensor | None) -> Parameter | None:
        if tensor is None:
            return None
        row_count, width = (1, *tensor.shape)[-2:]
        penalties = [
            (rule.l1, rule.l2)
            for weight, rule in layer.get_regularized_weights()
            if weight is tensor
        ]
        l1, l2 = penalties[0] if penalties and tensor.requires_grad else (0.0, 0.0)
        return Parameter(self._state.offset(tensor), row_count, width, tensor.requires_grad, l1, l2)
