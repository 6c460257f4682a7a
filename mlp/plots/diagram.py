"""The architecture diagram of a network."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mlp.layers import Dense, Dropout
from mlp.network import MLP
from mlp.plots.canvas import BLUE, GREY, ORANGE, PLAIN_TEXT, create_plot, set_labels, truncate_label

_MAX_NODES = 9


def layers(model: Any, *, names: bool = True, sizes: bool = True) -> Figure:
    """Draw the layers of an `MLP`, or of a trainer's, from left to right.

    Args:
        model: An `MLP` or a `Trainer`.
        names: Show each layer's name. Default True.
        sizes: Show each layer's width and parameter count. Default True.

    >>> import mlp
    >>> figure = layers(mlp.MLP(3, [mlp.Dense(4, "relu"), mlp.Dense(1)]))
    """
    network = getattr(model, "model", model)
    if not isinstance(network, MLP):
        raise TypeError(f"model must be an mlp.MLP or its Trainer, not a {type(network).__name__}.")
    layer_specs = [(network.input_dim, GREY, f"input\n{network.input_dim:,} columns")]
    for layer, width in zip(network.layers, network.widths()[1:], strict=True):
        is_dense, parameter_count = isinstance(layer, Dense), layer.count_params()
        activation = (
            layer.activation
            if isinstance(layer.activation, str)
            else type(layer.activation).__name__
        )
        lines = [
            truncate_label(layer.name, 20) if names else "",
            f"{width:,} unit{'s' if width > 1 else ''}" if is_dense and sizes else "",
            f"rate {layer.rate:g}" if isinstance(layer, Dropout) else "",
            activation if is_dense or activation != "linear" else "",
            f"{parameter_count:,} params" if parameter_count and sizes else "",
        ]
        layer_specs.append((width, BLUE if is_dense else ORANGE, "\n".join(filter(None, lines))))

    figure, axes = create_plot(min(0.8 + 1.35 * len(layer_specs), 100), 4.8)
    previous_heights: np.ndarray = np.empty(0)
    for x, (width, colour, text) in enumerate(layer_specs):
        heights = np.arange(min(width, _MAX_NODES)) - (min(width, _MAX_NODES) - 1) / 2
        if width > _MAX_NODES:
            heights = heights[heights != 0]
            axes.scatter([x] * 3, [-0.2, 0, 0.2], s=5, color=colour, zorder=2)
        # Only a dense layer is fully connected to the previous one.
        edges = [
            [(x - 1, a), (x, b)]
            for a in previous_heights
            for b in heights
            if colour == BLUE or a == b
        ]
        axes.add_collection(LineCollection(edges, colors=GREY, lw=0.5, alpha=0.5, zorder=1))
        axes.scatter([x] * len(heights), heights, s=210, color=colour, edgecolors="white", zorder=2)
        axes.text(x, -4.8, text, ha="center", va="top", fontsize=9, **PLAIN_TEXT)
        previous_heights = heights
    axes.set(xlim=(-0.5, len(layer_specs) - 0.5), ylim=(-7, 4.6))
    axes.set_axis_off()
    set_labels(axes, title=f"{network.count_params():,} parameters")
    return figure
