"""Load the weights of a file into an existing model."""

import dataclasses
import warnings

from mlp.layers.base import assign_weights
from mlp.serialization import container, keras_format
from mlp.serialization.container import Metadata, Tensors, select_by_prefix
from mlp.training import loading, provenance, saving
from mlp.training.learner import Learner
from mlp.utils.atomic_write import PathLike


def load_weights_into(
    learner: Learner, path: PathLike, *, skip_mismatch: bool, by_name: bool
) -> None:
    """Load the weights at `path` into `learner`, with their column names and target scaling."""
    document, tensors = saving.pack(learner, optimizer=False)
    model_weights = select_by_prefix("weights/", tensors)
    if container.is_keras_path(path):
        keras_format.check("weights.keras", document)
        with loading.add_path_to_errors(path):
            file_metadata, weights = keras_format.read_weights(
                path, document, by_name=by_name, skip_mismatch=skip_mismatch
            )
    elif by_name or skip_mismatch:
        raise ValueError(f"by_name and skip_mismatch require a Keras file, but filepath is {path}.")
    else:
        file_metadata, weights = _read_native_weights(path, model_weights)

    skipped = [
        key
        for key in model_weights
        if key not in weights and not _is_constructor_statistic(document, key)
    ]
    with loading.add_path_to_errors(path):
        schema = learner.schema
        is_scaled = file_metadata.get("schema", {}).get("target_scale") is not None
        if (schema.is_scaled and not is_scaled) or (is_scaled and skipped):
            raise ValueError("the file's target scaling differs from the model's. Use load_model.")
        if file_metadata and not skipped:
            stored = loading.read_schema(file_metadata["schema"], learner.model)
            names = {n: getattr(stored, n) or getattr(schema, n) for n in ("columns", "targets")}
            schema = dataclasses.replace(stored, **names)
        state_dict = learner.model.state_dict(keep_vars=True)
        assign_weights([state_dict[key] for key in weights], weights.values())
    learner.schema = schema
    if skipped and skip_mismatch:
        layers = document["network"]["layers"]
        names_skipped = dict.fromkeys(layers[_parse_layer_index(key)]["name"] for key in skipped)
        warnings.warn(
            f"{path} has no matching weights for {', '.join(names_skipped)}.", stacklevel=3
        )
    provenance.register_checkpoint_ids(
        learner.state, list(map(str, file_metadata.get("marks", [provenance.LEGACY_CHECKPOINT_ID])))
    )


def _read_native_weights(path: PathLike, model_weights: Tensors) -> tuple[Metadata, Tensors]:
    """Return the metadata of a native file, and its weights under the model's keys.

    As with Keras files, layers without weights may differ between the file and the model.
    """

    def sort_keys(weights: Tensors) -> list[str]:
        return sorted(weights, key=lambda key: (_parse_layer_index(key), key))

    document, tensors = container.read_container(path)
    with loading.add_path_to_errors(path):
        if document["kind"] != "trainer" or document["network"] is None:
            raise ValueError("the file contains no layer-based model. Load it with mlp.load.")
        stored = select_by_prefix("weights/", tensors)
        file_shapes, model_shapes = (
            [(key.rpartition(".")[2], weights[key].shape) for key in sort_keys(weights)]
            for weights in (stored, model_weights)
        )
        if file_shapes != model_shapes:
            raise ValueError(
                "the file's weight shapes differ from the model's. Both need the same layers."
            )
    return document, dict(
        zip(sort_keys(model_weights), map(stored.__getitem__, sort_keys(stored)), strict=True)
    )


def _parse_layer_index(key: str) -> int:
    """Return the index of the layer that a key such as "layers.2.kernel" belongs to."""
    return int(key.split(".")[1])


def _is_constructor_statistic(document: Metadata, key: str) -> bool:
    """Return whether `key` is a Normalization's constructor statistic, which is never loaded."""
    return "mean" in document["network"]["layers"][_parse_layer_index(key)]
