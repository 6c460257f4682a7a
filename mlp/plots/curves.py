"""Learning curves: scores by epoch. Epochs are numbered from 1."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from mlp.callbacks.history import History, find_monitor
from mlp.metrics.functions import get_direction
from mlp.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    create_plot,
    create_subplots,
    set_labels,
    truncate_label,
)

if TYPE_CHECKING:
    from mlp.model_selection.results import CrossValidation

_LOG_SCALE_RATIO = 20  # Above this max/min ratio, an error looks flat on a linear axis.


def learning_curves(
    history: History,
    metrics: str | Iterable[str] | None = None,
    *,
    monitor: str | None = None,
    mode: str = "auto",
    log: bool | None = None,
) -> Figure:
    """Plot the training and validation scores by epoch, and mark the best epoch.

    Args:
        history: The result of `fit`.
        metrics: One or more metric names, one subplot each; by default all.
        monitor: The score that chooses the best epoch; by default `val_loss`, if there is one.
        mode: Whether that score is best at its "min" or "max"; "auto" infers it from the name.
        log: Whether the axis is logarithmic; by default if an error spans a wide range.

    >>> import mlp
    >>> trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse")
    >>> figure = learning_curves(trainer.fit([1, 2], [2, 4], epochs=9, verbose=0))
    """
    if not history.epoch:
        raise ValueError("history has no epochs to plot. Fit for at least one epoch.")
    table = history.to_frame().select_dtypes("number")
    table.index += 1
    logged_names = [name for name in table if not name.startswith("val_")]
    requested_names = [metrics] if isinstance(metrics, str) else metrics
    names = [
        find_monitor(name.removeprefix("val_"), logged_names) for name in requested_names or ()
    ]
    names = names or [name for name in logged_names if name != "learning_rate"]
    monitor = monitor or ("val_loss" if "val_loss" in table else None)

    column_count = min(len(names), 3)
    row_count = math.ceil(len(names) / column_count)
    figure, grid = create_subplots(
        1.5 + 4.5 * column_count, 3.8 * row_count, row_count, column_count
    )
    for axes, name in zip(grid.flat, names, strict=False):
        for key, label, colour in ((name, "training", BLUE), (f"val_{name}", "validation", ORANGE)):
            if key in table:
                _plot_curve(axes, table[key], color=colour, label=label)
        best_epoch = history.best_epoch(monitor, mode) + 1 if monitor else None
        _format_axes(axes, name, best_epoch, log, history)
    for axes in grid.flat[len(names) :]:
        axes.remove()
    return figure


def fold_curves(
    result: "CrossValidation",
    metric: str = "loss",
    *,
    smoothing: float = 0.0,
    skip: int = 0,
    mode: str = "auto",
    log: bool | None = None,
) -> Figure:
    """Plot each fold's test score by epoch, the mean of the folds, and the mean's best epoch.

    Args:
        result: From `cross_validate(..., curves=True)`.
        metric: The score to plot.
        smoothing, skip: As for `result.mean_curve`: by default none, and no epochs skipped.
        mode, log: As for `learning_curves`.

    >>> import mlp
    >>> trainer, x = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse"), [1, 2, 3, 4]
    >>> result = mlp.cross_validate(trainer, x, x, 2, epochs=9, curves=True, verbose=0)
    >>> figure = fold_curves(result, smoothing=0.9)
    """
    figure, axes = create_plot(7, 4.2)
    for fold, curve in result.curves(metric).iloc[skip:].items():
        _plot_curve(
            axes, curve, color=GREY, alpha=0.3, lw=0.7, label="each fold" if fold == 1 else None
        )
    _plot_curve(axes, result.mean_curve(metric, skip=skip), color=BLUE, label="mean")
    if smoothing:
        smoothed_curve = result.mean_curve(metric, smoothing=smoothing, skip=skip)
        _plot_curve(axes, smoothed_curve, color=ORANGE, lw=2, label="smoothed mean")
    best_epoch = result.best_epoch(metric, smoothing=smoothing, skip=skip, mode=mode)
    _format_axes(axes, metric, best_epoch, log, result.histories[0])
    return figure


def _plot_curve(axes: Axes, curve: Any, **style: Any) -> None:
    curve = curve.dropna()
    axes.plot(curve.index, curve, marker="." if len(curve) <= 30 else "", **style)


def _format_axes(
    axes: Axes, name: str, best_epoch: int | None, log: bool | None, history: History
) -> None:
    low, high = np.asarray(axes.dataLim.intervaly)
    if log is None:
        is_error = (history.directions.get(name) or get_direction(name)) == -1
        log = is_error and 0 < low * _LOG_SCALE_RATIO < high
    if log:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    if best_epoch is not None:
        axes.axvline(best_epoch, color="black", ls=":", lw=1, label=f"best epoch: {best_epoch}")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5], min_n_ticks=1))
    axes.grid(alpha=0.25)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=9)
    set_labels(
        axes, "epoch", f"{truncate_label(name)} (log scale)" if log else truncate_label(name)
    )
