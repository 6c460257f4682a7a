"""The nesting of layers into Keras models, and the weights that Keras stores for each layer.

A layout is `{"type": "Sequential" or "Functional", "name": ..., "input": ..., "layers": [...]}`.
"input" names the input layer. Each item of "layers" is an index into the flat layer list, or the
layout of a nested model.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from mlp.layers import LAYERS, Layer
from mlp.layers.base import Shape
from mlp.serialization.container import Metadata
from mlp.serialization.keras_format.objects import Config
from mlp.utils.validation import deserialize_object, to_snake_case, validate_row_shape

_STATISTICS = ("moving_mean", "moving_variance", "mean", "variance", "count")


class WeightSpec(NamedTuple):
    """The name and shape of a weight in a Keras file."""

    layer_index: int  # Index into the flat layer list.
    name: str  # Such as "kernel".
    shape: Shape
    is_trainable: bool

    @property
    def key(self) -> str:
        """The weight's key in the state dict of an `MLP`."""
        return f"layers.{self.layer_index}.{self.name}"


class Node(NamedTuple):
    """A layer, or a model with its `children`."""

    class_name: str
    name: str
    input_shape: Shape
    arrays: list[WeightSpec]  # For a model, the weights of all its layers.
    children: list["Node"]
    layer_index: int = -1  # Layers only: index into the flat layer list.
    input_name: str = ""  # Models only.

    def iter_layer_groups(self, parent: str = "") -> Iterator[tuple[str, "Node"]]:
        """Yield each layer with its HDF5 group path in a .keras or .weights.h5 file.

        A group is named by the layer's class and a count, not by the layer's name.
        """
        seen: Counter[str] = Counter()
        for child in self.children:
            count = seen[child.class_name]
            seen[child.class_name] += 1
            group_path = (
                f"{parent}layers/{to_snake_case(child.class_name)}{f'_{count}' if count else ''}"
            )
            if child.children:
                yield from child.iter_layer_groups(f"{group_path}/")
            else:
                yield group_path, child

    def get_legacy_order(self) -> list[WeightSpec]:
        """Return the weights in .h5 order, trainable first, which matters for a nested model."""
        return sorted(self.arrays, key=lambda array: not array.is_trainable)


def build_layers(document: Metadata) -> list[Layer]:
    """Deserialize the layers of `document`, without weights."""
    return [deserialize_object("layer", layer, LAYERS) for layer in document["network"]["layers"]]


def build_model_tree(document: Metadata) -> Node:
    """Return the tree of models and layers. Without a layout, it is a single Sequential."""
    shape = validate_row_shape("input_dim", document["network"]["input_dim"])
    leaves = []
    for layer_index, layer in enumerate(build_layers(document)):
        class_name, width = type(layer).__name__, math.prod(shape)
        arrays = [
            WeightSpec(layer_index, name, size, layer.trainable and name not in _STATISTICS)
            for name, size in _get_keras_shapes(layer, width).items()
        ]
        leaves.append(
            Node(class_name, escape_name(str(layer.name)), shape, arrays, [], layer_index)
        )
        shape = shape if layer.is_elementwise else (layer.get_output_width(width),)

    def build_node(layout: Config) -> Node:
        children = [build_node(i) if isinstance(i, dict) else leaves[i] for i in layout["layers"]]
        input_name = escape_name(layout["input"])
        taken = {input_name}
        for index, child in enumerate(children):  # A shared layer occurs more than once.
            children[index] = child._replace(name=_make_unique_name(child.name, taken))
            taken.add(children[index].name)
        arrays = [array for child in children for array in child.arrays]
        first_shape, name = children[0].input_shape, escape_name(layout["name"])
        return Node(layout["type"], name, first_shape, arrays, children, input_name=input_name)

    flat = {"type": "Sequential", "name": "sequential", "input": "input_layer"}
    return build_node(document.get("layout") or flat | {"layers": range(len(leaves))})


def get_parameters(model: Node) -> list[WeightSpec]:
    """Return the arrays that an optimizer may train, frozen ones included."""
    return [array for array in model.arrays if array.name not in _STATISTICS]


def escape_name(name: str) -> str:
    """Escape the characters that TensorFlow rejects in a name, such as Korean letters.

    >>> escape_name("hidden 층"), escape_name("dense_1")
    ('hidden_uce35', 'dense_1')
    """
    name = re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"u{ord(match[0]):x}", name.replace(" ", "_"))
    return name if name[:1].isalnum() else f"layer{name}"


def iter_named_configs(document: Metadata) -> Iterator[Config]:
    """Yield the configs of the layers and the layouts of the models. Each has a "name"."""
    yield from document["network"]["layers"]
    layouts = [document["layout"]] if document.get("layout") else []
    while layouts:
        yield (layout := layouts.pop())
        layouts += [item for item in layout["layers"] if isinstance(item, dict)]


def _make_unique_name(name: str, taken: set[str]) -> str:
    """Return the name, with a numeric suffix if it is in `taken`."""
    candidates = (f"{name}_{index}" if index else name for index in itertools.count())
    return next(candidate for candidate in candidates if candidate not in taken)


def _get_keras_shapes(layer: Layer, width: int) -> dict[str, Shape]:
    shapes = layer.shapes(width)
    if "variance" not in shapes:
        return shapes
    options = layer.get_config()
    if "mean" in options:  # Keras stores a Normalization's constructor statistics in its config.
        return {}
    return dict.fromkeys(shapes, ()) if options["axis"] is None else shapes
