"""The functional API: `Input`, and the symbolic tensors that layer calls return."""

import random
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from mlp.keras.unsupported import CUSTOM_MODULE_HINT
from mlp.layers import Layer
from mlp.layers.base import InputShape, Shape
from mlp.network import MLP
from mlp.utils.validation import to_snake_case, validate_row_shape

_name_counters: Counter[str] = Counter()


class InputLayer(Layer):
    """The first layer of a model. It only declares the shape of one row.

    Args:
        shape: Such as `(12,)`.
        input_shape: Keras 2's alias of `shape`.
        name: The layer's name.

    >>> InputLayer((12,)).output.shape
    (None, 12)
    """

    def __init__(
        self, shape: InputShape = None, *, input_shape: InputShape = None, name: str | None = None
    ) -> None:
        declared_shape = validate_row_shape("shape", input_shape if shape is None else shape)
        super().__init__(name=name or generate_name("InputLayer"), input_shape=declared_shape)
        self.shape = declared_shape
        _record_layer_io(self, None, SymbolicTensor(declared_shape, self, None))


class SymbolicTensor:
    """The symbolic output of `operation`, a layer or a model, applied to `source`."""

    def __init__(self, shape: Shape, operation: Any, source: "SymbolicTensor | None") -> None:
        self.row_shape, self.operation, self.source = shape, operation, source

    @property
    def shape(self) -> tuple[int | None, ...]:
        return None, *self.row_shape

    def apply_layer(self, operation: Any, training: bool | None = None) -> "SymbolicTensor":
        """Apply a layer or a model, creating its weights, and return its symbolic output."""
        if training is not None:
            raise NotImplementedError(
                f"training={training!r} is not supported in a symbolic call. Set trainable = False "
                "to freeze a layer; for dropout at prediction, call model(x, training=True)."
            )
        if not isinstance(operation, Layer):
            operation._reject_scaled_target()
            operation.build(self.shape)
        result = SymbolicTensor(self.row_shape, operation, self)
        input_tensor, *tensors = result.get_path()
        layers = flatten_layers([tensor.operation for tensor in tensors])
        for layer in layers:
            layer.name = layer.name or generate_name(type(layer).__name__, existing_layers=layers)
        network = MLP(input_tensor.row_shape, layers, seed=generate_seed(), share_layers=True)
        _patch_weight_numpy(operation)
        if not all(layer.is_elementwise for layer in layers):
            result.row_shape = (network.output_dim,)
        if isinstance(operation, Layer) and "output" not in vars(operation):
            _record_layer_io(operation, self, result)
        return result

    def get_path(self) -> list["SymbolicTensor"]:
        """Return the symbolic tensors from the input up to this one."""
        path = [self]
        while path[-1].source is not None:
            path.append(path[-1].source)
        return path[::-1]

    def _reject_arithmetic(self, other: Any) -> NoReturn:
        raise NotImplementedError(
            "Arithmetic on symbolic tensors is not supported: a model is one chain of layers. "
            + CUSTOM_MODULE_HINT
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _reject_arithmetic

    def __repr__(self) -> str:
        return f"SymbolicTensor(shape={self.shape}, from {self.operation.name!r})"


def Input(
    shape: InputShape = None,
    *,
    batch_shape: Any = None,
    name: str | None = None,
    dtype: Any = "float32",
) -> SymbolicTensor:
    """Return the symbolic input tensor of a model.

    Args:
        shape: The shape of one row, such as `(12,)`.
        batch_shape: The shape with a leading None for the batch axis, such as `(None, 12)`.
        name: The input layer's name.
        dtype: Only "float32", the default.

    >>> Input((28, 28)).shape
    (None, 28, 28)
    """
    if batch_shape is not None:
        if shape is not None or batch_shape[0] is not None:
            raise ValueError(
                f"Got {shape=} and {batch_shape=}. Pass only shape, such as Input((12,)), "
                "or only a batch_shape that starts with None."
            )
        shape = tuple(batch_shape[1:])
    if dtype not in (None, "float32", np.float32):
        raise ValueError(f"dtype={dtype!r} is not supported, only float32. Omit dtype.")
    return vars(InputLayer(shape, name=name))["output"]


def flatten_layers(operations: list[Any]) -> list[Layer]:
    """Return the layers in order, with nested models expanded and input layers omitted."""
    layers: list[Layer] = []
    for operation in operations:
        if not isinstance(operation, Layer):
            layers += flatten_layers(operation.layers)
        elif not isinstance(operation, InputLayer):
            layers.append(operation)
    return layers


def generate_seed() -> int:
    """Draw a seed from Python's generator, as Keras 3 does, so `set_random_seed` determines it."""
    return random.getrandbits(31)


def generate_name(class_name: str, existing_layers: Iterable[Any] = ()) -> str:
    """Return the next automatic name: dense, dense_1 and so on, counted across models as in Keras.

    Names of the layers in `existing_layers`, which may have been loaded from a file, are skipped.
    """
    prefix, used_names = to_snake_case(class_name), {layer.name for layer in existing_layers}
    while True:
        count = _name_counters[prefix]
        _name_counters[prefix] += 1
        if (name := f"{prefix}_{count}" if count else prefix) not in used_names:
            return name


def reset_name_counters() -> None:
    _name_counters.clear()


def _patch_weight_numpy(operation: Any) -> None:
    """Support Keras's `layer.kernel.numpy()`, for which torch would require `detach()`."""
    for name, weight in operation.named_parameters() if isinstance(operation, Layer) else ():
        weight.numpy = partial(_copy_weight, operation, name)  # type: ignore[method-assign]


def _copy_weight(layer: Layer, name: str) -> np.ndarray:
    return layer.get_parameter(name).detach().cpu().numpy().copy()


def _record_layer_io(layer: Layer, source: SymbolicTensor | None, result: SymbolicTensor) -> None:
    """Set the layer's input and output attributes, for `Model(model.input, layer.output)`."""
    source = source or result
    shapes = {"input_shape": source.shape, "output_shape": result.shape}
    vars(layer).update(input=source, output=result, **shapes)
