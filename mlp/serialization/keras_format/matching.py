"""Match the arrays in a Keras file to the layers of a model."""

from collections.abc import Iterator
from itertools import zip_longest

import h5py
import numpy as np

from mlp.serialization.keras_format.archive import KerasFile
from mlp.serialization.keras_format.layout import Node, WeightSpec, escape_name

Match = tuple[str, list[WeightSpec], list[h5py.Dataset]]  # Layer name, weights, file datasets.


def match_weights(
    keras_file: KerasFile, model: Node, *, by_name: bool = False, skip_mismatch: bool = False
) -> dict[WeightSpec, np.ndarray]:
    """Return the file's float32 array for each matched weight of `model`."""
    if by_name and not keras_file.is_legacy:
        raise ValueError(
            "by_name=True requires layer names, which only legacy .h5 files list. Omit by_name."
        )
    matched_weights: dict[WeightSpec, np.ndarray] = {}
    matches = (
        _match_legacy_layers(keras_file, model, by_name)
        if keras_file.is_legacy
        else _match_numbered_layers(keras_file, model)
    )
    for name, arrays, datasets in matches:
        expected, stored = [a.shape for a in arrays], [dataset.shape for dataset in datasets]
        if expected == stored:
            matched_weights |= {
                a: np.asarray(d, np.float32) for a, d in zip(arrays, datasets, strict=True)
            }
        elif not skip_mismatch:
            raise ValueError(
                f"the weights of layer {name!r} are missing or have the wrong shape: "
                f"the file has {stored or 'none'}, and the model {expected or 'none'}. "
                "Both need the same layers."
            )
    return matched_weights


def _match_legacy_layers(keras_file: KerasFile, model: Node, by_name: bool) -> Iterator[Match]:
    """Match a legacy file by layer name, or by the order of the layers that have weights."""
    layers = [layer for layer in model.children if layer.arrays]
    names = [name for name in keras_file.layer_names if keras_file.get_legacy_weights(name)]
    if by_name:
        original_names = {escape_name(name): name for name in names}
        pairs = [
            (layer, original_names[layer.name]) for layer in layers if layer.name in original_names
        ]
        if not pairs:
            raise ValueError(
                f"by_name=True, but the model has none of the layers {', '.join(names)}."
            )
    else:
        pairs = list(zip_longest(layers, names))
    for layer, name in pairs:
        arrays = layer.get_legacy_order() if layer else []
        yield (
            layer.name if layer else name,
            arrays,
            keras_file.get_legacy_weights(name) if name else [],
        )


def _match_numbered_layers(keras_file: KerasFile, model: Node) -> Iterator[Match]:
    """Match a non-legacy file by each layer's class and its index within that class."""
    layers_by_group = dict(model.iter_layer_groups())
    for group_path, layer in layers_by_group.items():
        if layer.arrays:  # Some versions store a Dropout's RNG state, which is not a weight.
            yield layer.name, layer.arrays, keras_file.get_numbered_datasets(group_path)
    for group_path in sorted(keras_file.find_weight_groups() - layers_by_group.keys()):
        if "seed_generator" not in group_path:
            yield group_path.rpartition("/")[2], [], keras_file.get_numbered_datasets(group_path)
