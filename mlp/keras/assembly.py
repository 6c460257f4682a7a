"""Build a model from a layout, from Keras JSON, or by cloning another model."""

import json
from collections.abc import Sequence
from typing import Any

from mlp.keras.graph import Input, InputLayer
from mlp.keras.model import Model
from mlp.keras.sequential import Sequential
from mlp.layers import LAYERS, Layer
from mlp.layers.base import Shape
from mlp.serialization import keras_format
from mlp.serialization.container import Metadata
from mlp.training.loading import add_path_to_errors
from mlp.utils.validation import deserialize_object, validate_row_shape


def assemble_model(layout: Metadata | None, layers: Sequence[Layer], shape: Shape) -> Model:
    """Return a model that nests `layers` by `layout`, as `keras_format.layout` defines it."""
    if layout is None:
        return Sequential([Input(shape), *layers])
    input_tensor = output_tensor = Input(shape, name=layout["input"])
    operations = []
    for item in layout["layers"]:
        operations.append(
            assemble_model(item, layers, output_tensor.row_shape)
            if isinstance(item, dict)
            else layers[item]
        )
        output_tensor = output_tensor.apply_layer(operations[-1])
    if layout["type"] == "Functional":
        return Model(input_tensor, output_tensor, layout["name"])
    return Sequential([input_tensor, *operations], layout["name"])


def clone_model(model: Model) -> Model:
    """Return an uncompiled model with the same layers as `model`, and new weights.

    >>> from mlp.layers import Dense
    >>> clone_model(Sequential([Dense(2, input_dim=3)])).count_params()
    8
    """
    operations = [
        _clone_operation(operation)
        for operation in model.layers
        if not isinstance(operation, InputLayer)
    ]
    if not model.built:
        return Sequential(operations, model.name)
    name = model.layers[0].name if isinstance(model.layers[0], InputLayer) else None
    input_tensor = output_tensor = Input(model.input.row_shape, name=name)
    if isinstance(model, Sequential):
        return Sequential([input_tensor, *operations], model.name)
    for operation in operations:
        output_tensor = output_tensor.apply_layer(operation)
    return Model(input_tensor, output_tensor, model.name)


def model_from_json(json_string: str) -> Model:
    """Deserialize an architecture, and return an uncompiled model with new weights.

    Args:
        json_string: The result of `to_json`, from mlp or from Keras.

    >>> from mlp.layers import Dense
    >>> model_from_json(Sequential([Dense(2, input_dim=3)]).to_json()).output_shape
    (None, 2)
    """
    with add_path_to_errors("the JSON"):
        document = keras_format.read_network(json.loads(json_string), warning_messages=[])
        network = document["network"]
        layers = [deserialize_object("layer", layer, LAYERS) for layer in network["layers"]]
        return assemble_model(
            document["layout"], layers, validate_row_shape("input_dim", network["input_dim"])
        )


def _clone_operation(operation: Any) -> Any:
    return (
        type(operation)(**operation.get_config())
        if isinstance(operation, Layer)
        else clone_model(operation)
    )
