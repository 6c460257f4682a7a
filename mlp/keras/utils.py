"""Keras's utility functions."""

import random
from typing import Any

import numpy as np
import torch

from mlp.keras.module_aliases import register_submodule_aliases
from mlp.keras.saving import register_keras_serializable
from mlp.keras.unsupported import make_unsupported_getattr, warn_ignored_options
from mlp.utils.atomic_write import PathLike, write_atomically
from mlp.utils.validation import validate_integer

__all__ = [
    "normalize",
    "plot_model",
    "register_keras_serializable",
    "set_random_seed",
    "to_categorical",
]


def to_categorical(x: Any, num_classes: int | None = None, dtype: Any = "float32") -> np.ndarray:
    """One-hot encode class indices, and return an array shaped (rows, num_classes).

    Args:
        x: Non-negative integer class indices.
        num_classes: The number of columns. By default the largest index plus 1.
        dtype: The dtype of the result. Default "float32".

    >>> to_categorical([0, 2]).tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
    labels = np.asarray(x, float)
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    class_count = (
        labels.max() + 1 if num_classes is None else validate_integer("num_classes", num_classes, 1)
    )
    if (is_invalid := ~((labels >= 0) & (labels < class_count) & (labels % 1 == 0))).any():
        raise ValueError(
            f"x must contain integers in [0, {class_count:g}), but contains "
            f"{labels[is_invalid].flat[0]:g}. Encode the classes as indices from 0."
        )
    return (labels[..., None] == np.arange(class_count)).astype(dtype)


def normalize(x: Any, axis: int = -1, order: int = 2) -> np.ndarray:
    """Return `x` with each row scaled to unit norm. Rows of zeros are unchanged.

    Args:
        x: An array.
        axis: The axis along which the norm is computed. Default -1.
        order: 2 (the default) for the L2 norm, or 1 for the L1 norm.

    >>> normalize([[3, 4]]).tolist()
    [[0.6, 0.8]]
    """
    norms = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(norms == 0, 1, norms)


def set_random_seed(seed: int) -> None:
    """Seed Python, NumPy and torch with `seed`, which fixes weights, row order and dropout.

    >>> set_random_seed(42)
    """
    random.seed(validate_integer("seed", seed))
    np.random.seed(seed)
    torch.manual_seed(seed)


def plot_model(
    model: Any,
    to_file: PathLike = "model.png",
    show_shapes: bool = True,
    *,
    show_layer_names: bool = True,
    dpi: int = 200,
    rankdir: str = "LR",
    expand_nested: bool = True,
    show_layer_activations: bool = True,
    show_dtype: bool = False,
    show_trainable: bool = False,
) -> Any:
    """Plot a model's layers, save the image, and return the figure.

    Args:
        model: A built model.
        to_file: Default "model.png".
        show_shapes: Show each layer's width and parameter count. Default True.
        show_layer_names: Default True.
        dpi: Default 200.
        rankdir, expand_nested, show_layer_activations, show_dtype, show_trainable: Ignored, with a
            warning for a non-default value. The plot has a fixed format.

    Example:
        plot_model(model, "layers.png")
    """
    from mlp import plots

    warn_ignored_options(
        rankdir=rankdir != "LR",
        expand_nested=not expand_nested,
        show_layer_activations=not show_layer_activations,
        show_dtype=show_dtype,
        show_trainable=show_trainable,
    )
    figure = plots.layers(model.network, names=show_layer_names, sizes=show_shapes)
    with write_atomically(to_file) as temporary_path:
        figure.savefig(temporary_path, dpi=dpi)
    return figure


__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "get_file": "Pass the URL to pandas.read_csv, or use urllib.request.urlretrieve.",
        "PyDataset Sequence": "Pass all rows as arrays; np.memmap keeps them on disk.",
        "FeatureSpace": "mlp.MLPClassifier and mlp.MLPRegressor encode raw tables themselves.",
    },
)

register_submodule_aliases(__name__, "np_utils", "vis_utils")
