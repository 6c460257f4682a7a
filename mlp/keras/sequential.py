"""`Sequential`: a model made of a list of layers."""

from collections.abc import Iterable
from typing import Any

from mlp.keras.chain import LayerChain
from mlp.keras.graph import InputLayer, SymbolicTensor, generate_name
from mlp.keras.model import Model
from mlp.layers import Layer


class Sequential(Model):
    """A model made of a list of layers.

    The input shape comes from an `Input`, from the first layer's `input_dim` or
    `input_shape`, or else from the first data.

    Args:
        layers: The initial layers. `add` appends more.
        name: By default "sequential", with a numeric suffix.

    >>> from mlp.keras.layers import Dense
    >>> model = Sequential()
    >>> model.add(Dense(30, input_dim=12, activation="relu"))
    >>> model.output_shape
    (None, 30)
    """

    def __init__(self, layers: Iterable[Any] | None = None, name: str | None = None) -> None:
        LayerChain.__init__(self, [], name or generate_name("Sequential"), endpoints=None)
        for layer in [layers] if isinstance(layers, Layer) else layers or []:
            self.add(layer)

    def add(self, layer: Any) -> None:
        """Append a layer or a model. The first may also be an `Input`."""
        layer = vars(layer)["output"] if isinstance(layer, InputLayer) else layer
        if isinstance(layer, SymbolicTensor):
            if self._operations or self._endpoints or layer.source:
                raise ValueError("An Input can only be the first item of a Sequential model.")
            self._endpoints = layer, layer
            return
        if not isinstance(layer, Layer | Model):
            raise TypeError(
                f"{layer!r} is not a layer of mlp.keras. Check where it is imported from."
            )
        self._reject_scaled_target()
        layer.name = layer.name or generate_name(
            type(layer).__name__, existing_layers=self._operations
        )
        if any(layer.name == other.name and layer is not other for other in self._operations):
            raise ValueError(f"Two layers are named {layer.name!r}. Names must be unique.")
        if (
            self._endpoints is None
            and not self._operations
            and (shape := _get_declared_shape(layer))
        ):
            self.build((None, *shape))
        if self._endpoints is not None:
            self._endpoints = self.input, self.output.apply_layer(layer)
        self._operations.append(layer)

    def pop(self) -> Any:
        """Remove the last layer, and return it."""
        self._reject_scaled_target()
        layer = self._operations.pop()
        if self._endpoints is not None:
            self._endpoints = self.input, self.output.get_path()[-2]
        return layer


def _get_declared_shape(operation: Any) -> tuple[int, ...] | None:
    if isinstance(operation, Layer):
        return operation.declared_shape
    return operation.input.row_shape if operation.built else None
