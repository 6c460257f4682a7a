"""Serialize a chain of layers as the JSON of a Keras model."""

from itertools import pairwise
from typing import Any

import numpy as np

from mlp import initializers
from mlp.serialization.keras_format.layout import Node
from mlp.serialization.keras_format.objects import Config, make_keras_entry
from mlp.utils.validation import serialize_object

_ACTIVATION_LAYERS = {"Rectifier": "ReLU", "Elu": "ELU"}


def serialize_model(model: Node, layers: list[Config], arrays: dict[str, np.ndarray]) -> Config:
    """Return the Keras JSON of `model`, from the configs and weights of the flat layer list."""
    shape = {"batch_shape": [None, *model.input_shape], "dtype": "float32"}
    entries = [make_keras_entry("layers", {"type": "InputLayer", "name": model.input_name} | shape)]
    for child in model.children:
        if child.children:
            entries.append(serialize_model(child, layers, arrays))
        else:
            entries.append(
                _serialize_layer(child, layers[child.layer_index], arrays)
                | _make_build_config(child)
            )
    config: Config = {"type": model.class_name, "name": model.name, "layers": entries}
    if model.class_name == "Sequential":
        return make_keras_entry("", config) | _make_build_config(model)

    # A link is [layer name, call index, output index].
    links = [[name, 0, 0] for name in (model.input_name, *(child.name for child in model.children))]
    entries[0] |= {"name": model.input_name, "inbound_nodes": []}
    for entry, (source, link) in zip(entries[1:], pairwise(links), strict=True):
        entry |= {"name": link[0], "inbound_nodes": [[[*source, {}]]]}
    # Only for the output does Keras count a nested functional model's own graph as a call.
    last_call = 1 if model.children[-1].class_name == "Functional" else 0
    config |= {"input_layers": links[0], "output_layers": [links[-1][0], last_call, 0]}
    return (
        make_keras_entry("src.models.functional", config)
        | {"registered_name": "Functional"}
        | _make_build_config(model)
    )


def to_legacy_entry(entry: Config) -> Config:
    """Return the entry of a model or a layer in the legacy .h5 form, without module keys."""
    config = entry["config"]
    if config.get("axis", -1) is None:  # Keras would read the legacy form as axis=-1.
        return entry
    if "layers" in config:
        config = config | {"layers": [to_legacy_entry(layer) for layer in config["layers"]]}
    keras3_keys = ("module", "registered_name", "build_config")
    return {key: value for key, value in entry.items() if key not in keras3_keys} | {
        "config": config
    }


def _serialize_layer(layer: Node, description: Config, arrays: dict[str, np.ndarray]) -> Config:
    config = {name: _serialize_option(name, value) for name, value in description.items()}
    if "mean" in config:  # Write the current statistics, not the constructor arguments.
        for name in ("mean", "variance"):
            values = arrays[f"layers.{layer.layer_index}.{name}"].tolist()
            config[name] = values[0] if config["axis"] is None else values
    return make_keras_entry("layers", config | {"name": layer.name})


def _make_build_config(node: Node) -> Config:
    return {"build_config": {"input_shape": [None, *node.input_shape]}}


def _serialize_option(name: str, value: Any) -> Any:
    if name.endswith("_initializer") and isinstance(value, str):
        value = serialize_object(initializers.INITIALIZERS_BY_NAME[value]())
    if not isinstance(value, dict):
        return value
    if name == "activation":
        return make_keras_entry("layers", value | {"type": _ACTIVATION_LAYERS[value["type"]]})
    kind = name.split("_")[-1]  # "initializer", "regularizer" or "constraint".
    return make_keras_entry(f"{kind}s", value)
