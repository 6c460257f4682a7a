"""The base class that holds a model's layers and weights."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from mlp.keras.graph import Input, InputLayer, SymbolicTensor, flatten_layers
from mlp.keras.unsupported import CUSTOM_MODULE_HINT, warn_ignored_options
from mlp.layers import Layer
from mlp.network import MLP
from mlp.serialization.container import Metadata
from mlp.utils.subclasses import reject_keras_methods
from mlp.utils.validation import validate_boolean, validate_choice

_KERAS_METHODS = ("call", "train_step", "test_step", "predict_step", "compute_loss")


class LayerChain:
    """The base class of `Model`. Its `operations` are layers and nested models."""

    def __init__(
        self,
        operations: list[Any],
        name: str,
        endpoints: tuple[SymbolicTensor, SymbolicTensor] | None,
    ) -> None:
        reject_keras_methods(self, _KERAS_METHODS, CUSTOM_MODULE_HINT)
        self._operations, self.name, self._endpoints = operations, name, endpoints
        self._network: MLP | None = None
        self._trainable = True

    @property
    def layers(self) -> list[Any]:
        """The layers, including nested models."""
        return list(self._operations)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """Return the layer of this `name`, or the one at this `index` in `layers`."""
        if (name is None) == (index is None):
            raise ValueError(f"Pass exactly one of name and index, got {name=} and {index=}.")
        by_name = {layer.name: layer for layer in self.layers}
        return (
            by_name[validate_choice("layer", name, by_name)]
            if index is None
            else self.layers[index]
        )

    @property
    def trainable(self) -> bool:
        """Whether the model is trainable. Setting it freezes or unfreezes every layer."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = validate_boolean("trainable", value)
        for operation in self._operations:
            operation.trainable = value

    @property
    def network(self) -> MLP:
        """The `mlp.MLP`, a `torch.nn.Module`, that shares this model's layer objects."""
        layers = flatten_layers(self._operations)
        if self._network is None or list(self._network.layers) != layers:
            self._set_network(MLP(self.input.row_shape, layers, seed=0, share_layers=True))
        assert self._network is not None
        return self._network

    @property
    def weights(self) -> list[Tensor]:
        return self.network.weights if self.built else []

    @property
    def trainable_weights(self) -> list[Tensor]:
        return [weight for weight in self.weights if weight.requires_grad]

    @property
    def non_trainable_weights(self) -> list[Tensor]:
        return [weight for weight in self.weights if not weight.requires_grad]

    variables, trainable_variables = weights, trainable_weights

    def get_weights(self) -> list[np.ndarray]:
        """Return copies of all weights, layer by layer."""
        return self.network.get_weights() if self.built else []

    def set_weights(self, weights: Iterable[Any]) -> None:
        """Assign `weights`, a list of arrays in the order and shapes of `get_weights`."""
        self.network.set_weights(weights)

    def count_params(self) -> int:
        """Return the number of parameters, including moving statistics."""
        return self.network.count_params()

    def summary(
        self,
        line_length: int | None = None,
        *,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = True,
        show_trainable: bool = False,
    ) -> None:
        """Print each layer's output shape and parameter count.

        Args:
            print_fn: Called with each line. Default `print`.
            line_length, expand_nested, show_trainable: Ignored, with a warning for a non-default
                value. The table has a fixed format.
        """
        warn_ignored_options(
            line_length=line_length is not None,
            expand_nested=not expand_nested,
            show_trainable=show_trainable,
        )
        print_fn = print_fn or print
        print_fn(f'Model: "{self.name}"')
        if self.built:
            self.network.summary(print_fn)
        else:
            for layer in self.layers:
                print_fn(f"{layer.name} ({type(layer).__name__}), not built yet")

    @property
    def built(self) -> bool:
        """Whether the input shape is known, so that the layers have weights."""
        return self._endpoints is not None and self._endpoints[0] is not self._endpoints[1]

    @property
    def input(self) -> SymbolicTensor:
        return self._get_endpoints()[0]

    @property
    def output(self) -> SymbolicTensor:
        return self._get_endpoints()[1]

    @property
    def inputs(self) -> list[SymbolicTensor]:
        return [self.input]

    @property
    def outputs(self) -> list[SymbolicTensor]:
        return [self.output]

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return self.input.shape

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return self.output.shape

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        """Create the layers' weights for an `input_shape` such as `(None, 12)`."""
        if self._endpoints is None:
            input_tensor = output_tensor = Input(tuple(input_shape[1:]))  # type: ignore[arg-type]
            for operation in self._operations:
                output_tensor = output_tensor.apply_layer(operation)
            self._endpoints = input_tensor, output_tensor
        elif tuple(input_shape[1:]) != self.input.row_shape:
            raise ValueError(
                f"input_shape is {input_shape}, but the model is already built for "
                f"{self.input.shape}."
            )

    def _get_endpoints(self) -> tuple[SymbolicTensor, SymbolicTensor]:
        if self._endpoints is None:
            raise ValueError(
                "The model is not built, so its input shape is unknown. Start it with "
                "keras.Input((n_columns,)), or call fit first."
            )
        return self._endpoints

    def _set_network(self, network: MLP) -> None:
        """Store `network`, and attach the layout that its saved files record."""
        vars(network)["keras_layout"] = self._build_layout(itertools.count())
        self._network = network

    def _build_layout(self, layer_indices: Iterator[int]) -> Metadata:
        """Return the model's nesting structure, as defined in `keras_format.layout`."""
        is_functional = isinstance(self._operations[0], InputLayer)
        operations = self._operations[1:] if is_functional else self._operations
        return {
            "type": "Functional" if is_functional else "Sequential",
            "name": self.name,
            "input": (self._operations[0] if is_functional else self.input.operation).name,
            "layers": [
                next(layer_indices)
                if isinstance(operation, Layer)
                else operation._build_layout(layer_indices)
                for operation in operations
            ],
        }

    def _reject_scaled_target(self) -> None:
        if self._network is not None and self._network.schema.is_scaled:
            raise ValueError(
                f"The model {self.name!r} scales its target, and another model that shares "
                "its layers would not invert the scaling. Train it without scale_target."
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"
