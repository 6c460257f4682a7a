"""Read a Keras file as metadata and tensors, rejecting options that would change predictions."""

import json
import math

import numpy as np
import torch

from mlp.serialization.container import Metadata, Tensors, add_prefix
from mlp.serialization.keras_format import archive, objective
from mlp.serialization.keras_format.archive import METADATA_GROUP, KerasFile
from mlp.serialization.keras_format.layout import (
    WeightSpec,
    build_layers,
    build_model_tree,
    get_parameters,
    iter_named_configs,
)
from mlp.serialization.keras_format.matching import match_weights
from mlp.serialization.keras_format.optimizer import read_optimizer, read_state
from mlp.serialization.keras_format.read_layers import clip_variance, read_network
from mlp.utils.atomic_write import PathLike
from mlp.utils.validation import serialize_object, validate_row_shape


def read(path: PathLike) -> tuple[Metadata, Tensors]:
    """Return the metadata and tensors that `mlp.training.loading` restores a trainer from.

    The entries "compiled" and "left_out" mark missing and unsupported compile settings, for which
    `mlp.training.loading` substitutes defaults.
    """
    with archive.open_keras_file(path) as keras_file:
        metadata, warning_messages = _read_mlp_metadata(keras_file), list[str]()
        document = _read_architecture(keras_file, metadata, warning_messages)
        model = build_model_tree(document)
        weights = _convert_from_keras_weights(
            document, match_weights(keras_file, model), is_written_by_mlp=bool(metadata)
        )
        document = (
            (metadata or _read_compile_settings(keras_file, document, warning_messages))
            | document
            | {"notes": warning_messages}
        )
        state: dict[str, np.ndarray] = {}
        if keras_file.get_optimizer_state() and document.get("optimizer"):
            optimizer = read_optimizer(keras_file.settings, [])
            document["steps"], state = read_state(
                keras_file, optimizer, get_parameters(model), warning_messages
            )
        tensors = add_prefix("weights/", weights) | add_prefix("optimizer/", _as_tensors(state))
        return document, tensors | _read_mlp_tensors(keras_file)


def read_weights(
    path: PathLike, document: Metadata, *, by_name: bool = False, skip_mismatch: bool = False
) -> tuple[Metadata, Tensors]:
    """Return the entries that mlp added to a file, and its weights for the network of `document`.

    The weights of layers skipped because of `by_name` or `skip_mismatch` are omitted.
    """
    with archive.open_keras_file(path) as keras_file:
        metadata, model = _read_mlp_metadata(keras_file), build_model_tree(document)
        matches = match_weights(keras_file, model, by_name=by_name, skip_mismatch=skip_mismatch)
        weights = _convert_from_keras_weights(document, matches, is_written_by_mlp=bool(metadata))
    return metadata, {array.key: weights[array.key] for array in matches}


def _read_architecture(
    keras_file: KerasFile, metadata: Metadata, warning_messages: list[str]
) -> Metadata:
    if keras_file.architecture is None:
        if "network" in metadata:
            return {"network": metadata["network"], "layout": metadata.get("layout")}
        raise ValueError(
            "the file contains only weights, from save_weights. Build the same model with "
            "mlp.keras, and call its load_weights."
        )
    document = read_network(keras_file.architecture, warning_messages)
    if _has_target_scaling(metadata):  # The last layer only represents the target scaling.
        document["network"]["layers"].pop()
        document["layout"]["layers"].pop()
    for config in iter_named_configs(document):
        config["name"] = metadata.get("names", {}).get(config["name"], config["name"])
    return document


def _convert_from_keras_weights(
    document: Metadata, matches: dict[WeightSpec, np.ndarray], is_written_by_mlp: bool
) -> Tensors:
    """Convert Keras weights to mlp's tensors. Only those of a Normalization differ."""
    arrays = {array.key: values for array, values in matches.items()}
    width = math.prod(validate_row_shape("input_dim", document["network"]["input_dim"]))
    for layer_index, layer in enumerate(build_layers(document)):
        mean, variance, count = (f"layers.{layer_index}.{n}" for n in ("mean", "variance", "count"))
        if "mean" in (options := layer.get_config()):
            arrays |= {mean: options["mean"], variance: options["variance"], count: np.ones(())}
        if mean in arrays:
            arrays[mean] = np.broadcast_to(arrays[mean], width)
            arrays[variance] = np.broadcast_to(clip_variance(arrays[variance]), width)
            # Keras leaves the count at 0, and the next fit would adapt the layer again.
            if not is_written_by_mlp:
                arrays[count] = np.maximum(arrays[count], 1)
        width = layer.get_output_width(width)
    return _as_tensors(arrays)


def _read_compile_settings(
    keras_file: KerasFile, document: Metadata, warning_messages: list[str]
) -> Metadata:
    """Return the schema and the compile settings of a file that Keras wrote."""
    n_inputs = math.prod(validate_row_shape("input_dim", document["network"]["input_dim"]))
    unknown = dict.fromkeys(("columns", "targets", "target_mean", "target_scale"))
    entries: Metadata = {"kind": "trainer", "schema": {"n_inputs": n_inputs} | unknown}
    if not objective.get_loss_name(keras_file.settings):
        return entries | {"compiled": False}
    unsupported_reasons: dict[str, str] = {}
    entries |= {"seed": 0, "scale_target": False, "from_logits": None, "precision": "float32"}
    entries |= {"loss": None, "optimizer": None, "steps": 0, "left_out": unsupported_reasons}
    try:
        entries["loss"] = objective.read_loss(
            keras_file.settings, build_layers(document)[-1].activation
        )
    except ValueError as error:
        entries["loss_function"] = objective.get_loss_name(keras_file.settings)
        unsupported_reasons["loss"] = str(error)
    try:
        optimizer = read_optimizer(keras_file.settings, warning_messages)
        entries |= {
            "optimizer": serialize_object(optimizer),
            "learning_rate": optimizer.initial_rate,
        }
    except ValueError as error:
        unsupported_reasons["optimizer"] = str(error)
    entries |= objective.read_metrics(keras_file.settings)
    if unsupported_metrics := entries["metric_functions"]:
        unsupported_reasons["metrics"] = f"unsupported metrics: {', '.join(unsupported_metrics)}."
    return entries


def _read_mlp_metadata(keras_file: KerasFile) -> Metadata:
    dataset = keras_file.items.get(f"{METADATA_GROUP}/document")
    if dataset is None:
        return {}
    return json.loads(dataset[()].tobytes(), parse_constant=int)  # int rejects NaN.


def _read_mlp_tensors(keras_file: KerasFile) -> Tensors:
    datasets = keras_file.get_numbered_datasets(METADATA_GROUP)
    return {str(d.attrs["name"]): torch.from_numpy(np.asarray(d)) for d in datasets}


def _has_target_scaling(metadata: Metadata) -> bool:
    return metadata.get("schema", {}).get("target_scale") is not None


def _as_tensors(arrays: dict[str, np.ndarray]) -> Tensors:
    return {key: torch.from_numpy(np.array(values, np.float32)) for key, values in arrays.items()}
