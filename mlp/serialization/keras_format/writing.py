"""Write metadata and tensors as a file that Keras 3 can load."""

import io
import json
import zipfile
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np

from mlp.serialization.container import Metadata, Tensors, select_by_prefix
from mlp.serialization.keras_format import objective, optimizer
from mlp.serialization.keras_format.archive import METADATA_GROUP
from mlp.serialization.keras_format.layout import (
    Node,
    WeightSpec,
    build_layers,
    build_model_tree,
    escape_name,
    get_parameters,
    iter_named_configs,
)
from mlp.serialization.keras_format.objects import Config
from mlp.serialization.keras_format.read_layers import KERAS_LAYERS, clip_variance
from mlp.serialization.keras_format.write_layers import serialize_model, to_legacy_entry
from mlp.utils.atomic_write import PathLike, write_atomically

_KERAS_VERSION = "3.0.0"  # The version that introduced the format. Keras requires the entry.
_NATIVE_FORMAT_HINT = "Save it with the suffix .safetensors."


def check(path: PathLike, document: Metadata) -> None:
    """Raise ValueError if the Keras format of `path` cannot represent the model."""
    reason = None
    if document.get("network") is None:
        reason = "it is not an MLP of built-in layers"
    elif unknown := {layer["type"] for layer in document["network"]["layers"]} - {*KERAS_LAYERS}:
        reason = f"Keras has no {min(unknown)} layer"
    elif _is_weights_file(path) and document["scale_target"]:
        reason = "weights alone would lose the target's scaling, which a .keras file keeps"
    if reason:
        raise ValueError(
            f"This model cannot be written as {Path(path).name}: {reason}. {_NATIVE_FORMAT_HINT}"
        )


def write(path: PathLike, document: Metadata, tensors: Tensors) -> None:
    """Write a .keras, .weights.h5, or legacy .h5 or .hdf5 file, by the suffix of `path`."""
    check(path, document)
    weights = _convert_to_keras_weights(tensors)
    model = build_model_tree(_append_target_scaling(document))
    architecture = serialize_architecture(document, tensors)
    settings = None if _is_weights_file(path) else _build_compile_config(document)
    is_zip = Path(path).suffix.lower() == ".keras"
    # Keras 3 cannot resume training from an .h5 file that contains optimizer state.
    writes_optimizer_state = is_zip and settings is not None
    keras_prefixes = ("weights/", "optimizer/") if writes_optimizer_state else ("weights/",)
    mlp_tensors = {
        name: tensor for name, tensor in tensors.items() if not name.startswith(keras_prefixes)
    }

    content = io.BytesIO()
    with h5py.File(content, "w") as root:
        if is_zip or _is_weights_file(path):
            _write_numbered_weights(root, model, weights)
        else:
            _write_legacy_weights(root, model, weights)
            _write_legacy_json(root, architecture, settings)
        if writes_optimizer_state:
            state = _as_arrays(select_by_prefix("optimizer/", tensors))
            for index, values in enumerate(
                optimizer.export_variables(document, get_parameters(model), state)
            ):
                root[f"optimizer/vars/{index}"] = values
        _write_mlp_metadata(
            root, document, _as_arrays(mlp_tensors), with_network=_is_weights_file(path)
        )
    with write_atomically(path) as temporary_path:
        if is_zip:
            _write_zip(
                temporary_path, architecture | {"compile_config": settings}, content.getvalue()
            )
        else:
            temporary_path.write_bytes(content.getbuffer())


def serialize_architecture(document: Metadata, tensors: Tensors) -> Config:
    """Return Keras's JSON for the model's layers."""
    document = _append_target_scaling(document)
    return serialize_model(
        build_model_tree(document),
        document["network"]["layers"],
        _convert_to_keras_weights(tensors),
    )


def _as_arrays(tensors: Tensors) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _is_weights_file(path: PathLike) -> bool:
    return Path(path).name.lower().endswith(".weights.h5")


def _convert_to_keras_weights(tensors: Tensors) -> dict[str, np.ndarray]:
    """Convert mlp's tensors to equivalent Keras weights. Only those of a Normalization differ."""
    weights, changed = _as_arrays(select_by_prefix("weights/", tensors)), {}
    for key, values in weights.items():
        if key.endswith(".count"):
            changed[key] = values.astype(np.int64)
        elif key.endswith(".variance"):
            changed[key] = values + (values == 0)  # mlp only centers a constant column.
            if (clip_variance(changed[key]) != changed[key]).any():
                raise ValueError(
                    f"{key} has a column with a standard deviation below 1e-7, which Keras's "
                    f"Normalization cannot scale. {_NATIVE_FORMAT_HINT}"
                )
    return weights | changed


def _append_target_scaling(document: Metadata) -> Metadata:
    """Return `document` with a final Rescaling layer that inverts the target scaling, if any."""
    schema, layers = document["schema"], document["network"]["layers"]
    if schema["target_scale"] is None:
        return document
    scaling = {"scale": schema["target_scale"], "offset": schema["target_mean"]}
    last = {"type": "Rescaling", "name": "target_scaling"} | scaling
    layout = document.get("layout")
    return document | {
        "network": document["network"] | {"layers": [*layers, last]},
        "layout": layout and layout | {"layers": [*layout["layers"], len(layers)]},
    }


def _build_compile_config(document: Metadata) -> Config | None:
    """Return Keras's compile config, or None if Keras lacks the loss or the optimizer."""
    if not document.get("compiled", True) or not document["optimizer"]:
        return None
    loss = objective.serialize_loss(document)
    return loss and {
        "optimizer": optimizer.serialize_optimizer(document),
        "loss": loss,
        "loss_weights": None,
        "metrics": objective.serialize_metrics(document, build_layers(document)[-1].activation),
        "weighted_metrics": None,
    }


def _get_weight_value(array: WeightSpec, weights: dict[str, np.ndarray]) -> np.ndarray:
    """Return a weight's value. With axis=None, Keras stores scalar statistics, not per column."""
    return weights[array.key] if array.shape else weights[array.key].flat[0]


def _write_numbered_weights(root: h5py.File, model: Node, weights: dict[str, np.ndarray]) -> None:
    root.create_group("vars")
    for group_path, layer in model.iter_layer_groups():
        group = root.create_group(f"{group_path}/vars")
        for index, array in enumerate(layer.arrays):
            group[str(index)] = _get_weight_value(array, weights)


def _write_legacy_weights(root: h5py.File, model: Node, weights: dict[str, np.ndarray]) -> None:
    layers = root.create_group("model_weights")
    layers.attrs["layer_names"] = [layer.name for layer in model.children]
    layers.attrs["keras_version"] = root.attrs["keras_version"] = _KERAS_VERSION
    for layer in model.children:
        named = {array.key: _get_weight_value(array, weights) for array in layer.get_legacy_order()}
        group = layers.create_group(layer.name)
        group.attrs["weight_names"] = list(named)
        group.update(named)


def _write_legacy_json(root: h5py.File, architecture: Config, settings: Config | None) -> None:
    root.attrs["model_config"] = json.dumps(to_legacy_entry(architecture))
    if settings:
        renamed = {"optimizer_config" if k == "optimizer" else k: v for k, v in settings.items()}
        root.attrs["training_config"] = json.dumps(renamed)


def _write_mlp_metadata(
    root: h5py.File, document: Metadata, arrays: dict[str, np.ndarray], with_network: bool
) -> None:
    excluded_keys = () if with_network else ("network", "layout")
    entries = {key: value for key, value in document.items() if key not in excluded_keys}
    names = (config["name"] for config in iter_named_configs(document))
    entries["names"] = {escape_name(name): name for name in names if escape_name(name) != name}
    text = json.dumps(entries, allow_nan=False)
    root[f"{METADATA_GROUP}/document"] = np.frombuffer(text.encode(), np.uint8)
    for index, (name, values) in enumerate(arrays.items()):
        root.create_dataset(f"{METADATA_GROUP}/vars/{index}", data=values).attrs["name"] = name


def _write_zip(path: Path, architecture: Config, weights: bytes) -> None:
    metadata = {
        "keras_version": _KERAS_VERSION,
        "date_saved": f"{datetime.now():%Y-%m-%d@%H:%M:%S}",
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata.json", json.dumps(metadata))
        archive.writestr("config.json", json.dumps(architecture))
        archive.writestr("model.weights.h5", weights)
