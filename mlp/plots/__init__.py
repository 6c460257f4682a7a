"""Plots. Each function returns a matplotlib figure, needs no display, and keeps no pyplot state."""

from mlp.plots.columns import box_plot, correlation_ranking, importances, pair_plot
from mlp.plots.curves import fold_curves, learning_curves
from mlp.plots.diagram import layers
from mlp.plots.predictions import confusion_matrix, real_vs_predicted

__all__ = [
    "box_plot",
    "confusion_matrix",
    "correlation_ranking",
    "fold_curves",
    "importances",
    "layers",
    "learning_curves",
    "pair_plot",
    "real_vs_predicted",
]
