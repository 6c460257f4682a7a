"""Parse a Keras model's JSON into a flat list of layers and a layout."""

from typing import Any

import numpy as np

from mlp import activations
from mlp.constraints import CONSTRAINTS
from mlp.initializers import INITIALIZERS, INITIALIZERS_BY_NAME
from mlp.layers import LAYERS, Layer, Normalization
from mlp.network import check_depth
from mlp.regularizers import REGULARIZERS
from mlp.serialization.container import Metadata
from mlp.serialization.keras_format.objects import (
    AllowedValues,
    Config,
    build_object,
    parse_entry,
    reject_unsupported_options,
    select_options,
    unwrap_value,
)
from mlp.utils.validation import serialize_object, to_snake_case, validate_row_shape

_MODELS = {"Sequential": "Sequential", "Functional": "Functional", "Model": "Functional"}
_NO_CONSTRAINTS_OR_REGULARIZERS: AllowedValues = {
    f"{weight}_{rule}": () for weight in ("beta", "gamma") for rule in ("constraint", "regularizer")
}
# The supported layers, each with the accepted values of the options that mlp does not implement.
KERAS_LAYERS: dict[str, AllowedValues] = {
    "InputLayer": {},
    "Dense": {"lora_rank": (0,)},
    "Activation": {},
    "ReLU": {},
    "LeakyReLU": {},
    "ELU": {},
    "Softmax": {},
    "Dropout": {"noise_shape": ()},
    "AlphaDropout": {"noise_shape": ()},
    "BatchNormalization": {"renorm": (False,), "virtual_batch_size": ()}
    | _NO_CONSTRAINTS_OR_REGULARIZERS,
    "LayerNormalization": {"rms_scaling": (False,)} | _NO_CONSTRAINTS_OR_REGULARIZERS,
    "Normalization": {"invert": (False,)},
    "Rescaling": {},
    "Flatten": {"data_format": ("channels_last",)},
}
_MIN_VARIANCE = 1e-14  # Keras divides by at least 1e-7.


def read_network(model: Config, warning_messages: list[str]) -> Metadata:
    """Return the "network" and the "layout" metadata entries. Nested models are flattened."""
    layers: list[Config] = []

    def read_layout(entry: Config, trainable: bool) -> Config:
        class_name, graph = parse_entry(entry)
        trainable = trainable and graph.get("trainable", True)
        layout: Config = {"type": _MODELS[class_name], "input": "input_layer", "layers": []}
        for inner in _read_layer_chain(entry):
            inner_class, config = parse_entry(inner)
            if inner_class == "InputLayer":
                layout["input"] = str(config["name"])
            elif inner_class in _MODELS:
                layout["layers"].append(read_layout(inner, trainable))
            else:
                layout["layers"].append(len(layers))
                frozen = {} if trainable else {"trainable": False}
                layers.append(_convert_layer_config(inner_class, config | frozen, warning_messages))
                check_depth(len(layers))
        if not layout["layers"]:
            raise ValueError("the model has no layers.")
        return layout | {"name": str(graph.get("name", "sequential"))}

    if (class_name := parse_entry(model)[0]) not in _MODELS:
        raise ValueError(
            f"the model class {class_name} is not supported, only Sequential and Functional."
        )
    layout = read_layout(model, trainable=True)
    shape = _read_input_shape(model)
    network = {"input_dim": shape[0] if len(shape) == 1 else list(shape), "layers": layers}
    return {"network": network, "layout": layout}


def clip_variance(variance: Any) -> np.ndarray:
    """Clip `variance` from below, so that Normalization scales a constant column as in Keras."""
    return np.maximum(variance, _MIN_VARIANCE)


def _get_layer_entries(model: Config) -> list[Config]:
    """Return a model's layer entries. In the oldest files, the config is that list itself."""
    return model["config"] if isinstance(model["config"], list) else model["config"]["layers"]


def _read_layer_chain(model: Config) -> list[Config]:
    """Return a model's layers in order, validating that they are supported and form a chain."""
    entries = _get_layer_entries(model)
    for class_name, config in map(parse_entry, entries):
        if class_name not in _MODELS:
            _check_layer(class_name, config)
    model_class, graph = parse_entry(model)
    if model_class == "Sequential":
        return entries
    names = [entry["config"]["name"] for entry in entries]
    for previous_name, name, entry in zip(names, names[1:], entries[1:], strict=False):
        if _get_inbound_layers(name, entry["inbound_nodes"]) != [previous_name]:
            raise ValueError(
                f"the inputs of layer {name!r} are not exactly {previous_name!r}. "
                "mlp supports only a single chain of layers."
            )
    for side, name in (("input", names[0]), ("output", names[-1])):
        endpoints = unwrap_value(graph[f"{side}_layers"])
        endpoints = list(endpoints.values()) if isinstance(endpoints, dict) else endpoints
        endpoints = [endpoints] if isinstance(endpoints[0], str) else endpoints
        if [end[0] for end in endpoints] != [name]:
            raise ValueError(
                f"{name!r} is not the model's only {side}. mlp supports only one chain of layers."
            )
    return entries


def _check_layer(class_name: str, config: Config) -> None:
    subject = f"layer {config.get('name')!r}"
    if class_name not in KERAS_LAYERS:
        raise ValueError(
            f"{subject} is a {class_name}, but mlp supports only {', '.join(KERAS_LAYERS)}."
        )
    policy = config.get("dtype")
    dtype = parse_entry(policy)[1].get("name", policy) if isinstance(policy, dict) else policy
    floats = ("float32", "float64") if class_name == "InputLayer" else ("float32",)
    allowed = KERAS_LAYERS[class_name] | {"dtype": floats, "quantization_config": ()}
    if class_name != "Dense":
        allowed["activity_regularizer"] = ()
    reject_unsupported_options(subject, config | {"dtype": dtype}, allowed)


def _get_inbound_layers(name: str, nodes: list[Any]) -> list[str]:
    """Return the names of the layers that the inbound `nodes` of layer `name` refer to."""
    sources = []
    for node in nodes:
        # Keras 3 records training=False automatically, and overrides it.
        if isinstance(node, dict):
            calls = [
                (tensor["config"]["keras_history"][0], node["kwargs"]) for tensor in node["args"]
            ]
        else:
            calls = [(link[0], link[3] if link[3:] else {}) for link in node]
        for source, options in calls:
            training = (False,) if isinstance(node, dict) else ()
            reject_unsupported_options(
                f"the call of layer {name!r}", options, {"training": training, "mask": ()}
            )
            sources.append(source)
    return sources


def _read_input_shape(model: Config) -> tuple[int, ...]:
    first = _get_layer_entries(model)[0]
    class_name, config = parse_entry(first)
    shape = unwrap_value(
        config.get("batch_shape")
        or config.get("batch_input_shape")
        or parse_entry(model)[1].get("build_input_shape")
        or (model.get("build_config") or {}).get("input_shape")
    )
    if shape:
        return validate_row_shape("the input shape", shape[1:] or 1)
    if class_name in _MODELS:
        return _read_input_shape(first)
    raise ValueError("the model has no input shape. Build or fit it before saving.")


def _convert_layer_config(class_name: str, config: Config, warning_messages: list[str]) -> Config:
    try:
        return serialize_object(_build_layer(class_name, config, warning_messages))
    except ValueError as error:
        raise ValueError(f"in layer {config['name']!r}: {error}") from error


def _build_layer(class_name: str, config: Config, warning_messages: list[str]) -> Layer:
    options = select_options(LAYERS[class_name], config)
    if not config.get("use_bias", True):  # Keras keeps the options of a disabled bias.
        options = {name: value for name, value in options.items() if not name.startswith("bias_")}
    for name, value in list(options.items()):
        if name == "activation":
            options[name] = _read_activation(value, warning_messages)
        elif name.endswith("_regularizer"):
            options[name] = build_object("regulariser", value, REGULARIZERS)
        elif name.endswith("_constraint"):
            options[name] = build_object("constraint", value, CONSTRAINTS)
        elif name.endswith("_initializer"):
            options[name] = _read_initializer(name, value, warning_messages)
    if LAYERS[class_name] is Normalization:
        options["axis"] = options.get("axis") or None
        if "variance" in options:
            options["variance"] = clip_variance(options["variance"])
    return LAYERS[class_name](**options)


def _read_activation(entry: Any, warning_messages: list[str]) -> activations.ActivationFunction:
    name, config = parse_entry(entry)
    if name in LAYERS and name in KERAS_LAYERS:
        return activations.resolve_activation(_build_layer(name, config, warning_messages))
    return activations.resolve_activation(
        name.removesuffix("_v2")
    )  # TensorFlow's name is softmax_v2.


def _read_initializer(option: str, entry: Any, warning_messages: list[str]) -> Any:
    """Return the initializer's name if its config is the default, and otherwise an object."""
    if isinstance(entry, str) and entry in INITIALIZERS_BY_NAME:
        return entry
    try:
        initializer = build_object("initialiser", entry, INITIALIZERS)
    except ValueError:
        warning_messages.append(
            f"{option}={parse_entry(entry)[0]} is not supported. "
            "cross_validate will use the default initializer."
        )
        return "zeros" if option == "bias_initializer" else "glorot_uniform"
    is_default = initializer.get_config() == type(initializer)().get_config()
    return to_snake_case(type(initializer).__name__) if is_default else initializer
