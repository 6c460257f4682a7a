"""Plots of a table's columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mlp.data.frames import to_pandas
from mlp.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PLAIN_TEXT,
    create_plot,
    create_subplots,
    set_labels,
    truncate_label,
)
from mlp.plots.correlations import compute_correlations
from mlp.utils.validation import validate_integer

_MAX_PAIR_PLOT_COLUMNS = 12
_MAX_PAIR_PLOT_ROWS = 3000


def importances(
    values: "pd.Series | Mapping[Any, float]", *, top: int = 30, label: str = "importance"
) -> Figure:
    """Plot the `top` largest values as horizontal bars, and return the figure.

    Args:
        values: Keyed by column name, as from `permutation_importance`.
        top: The maximum number of bars.
        label: The label of the value axis.

    >>> figure = importances({"area": 0.8, "rooms": 0.1})
    """
    return _plot_bars(pd.Series(values, dtype=float).sort_values(ascending=False), top, label)


def correlation_ranking(table: pd.DataFrame, target: Any, *, top: int = 15) -> Figure:
    """Plot the numeric columns' strongest Pearson correlations with `target` as bars.

    Args:
        table: A frame of pandas, Polars or Arrow.
        target: A column's name, or a value for each row.
        top: The maximum number of bars.

    >>> figure = correlation_ranking(pd.DataFrame({"a": [1, 3, 2], "y": [1, 2, 3]}), "y")
    """
    name = target if np.ndim(target) == 0 else getattr(target, "name", None) or "the target"
    return _plot_bars(
        compute_correlations(table, target), top, f"correlation with {truncate_label(name)}"
    )


def pair_plot(table: pd.DataFrame) -> Figure:
    """Plot a scatter matrix of the numeric columns, with histograms on the diagonal.

    The histograms use all rows. The scatter plots use a fixed random sample of at most 3,000.

    Args:
        table: A frame with at most 12 numeric columns.

    >>> figure = pair_plot(pd.DataFrame({"a": [1, 3, 2], "b": [1, 2, 3]}))
    """
    numeric_table = _select_numeric_columns(table)
    column_count = numeric_table.shape[1]
    if column_count > _MAX_PAIR_PLOT_COLUMNS:
        raise ValueError(
            f"table has {column_count} numeric columns, too many for a pair plot. "
            f"Choose at most {_MAX_PAIR_PLOT_COLUMNS}, as in table[['a', 'b', 'c']]."
        )
    points = numeric_table.sample(
        min(len(numeric_table), _MAX_PAIR_PLOT_ROWS), random_state=0
    ).to_numpy()
    names = [truncate_label(name, 18) for name in numeric_table.columns]
    figure, grid = create_subplots(
        1.5 + 1.6 * column_count, 1.3 + 1.6 * column_count, column_count, column_count
    )
    for (row, column), axes in np.ndenumerate(grid):
        axes.sharex(grid[column, column])
        if row == column:
            axes.hist(numeric_table.iloc[:, row].dropna(), bins=25, color=GREY)
            axes.set_yticks([])
        else:
            axes.scatter(
                points[:, column], points[:, row], s=4, color=BLUE, alpha=0.35, linewidths=0
            )
        axes.locator_params(axis="both" if row != column else "x", nbins=3)
        axes.tick_params(labelsize=8, labelleft=column == 0, labelbottom=row == column_count - 1)
        set_labels(
            axes,
            names[column] if row == column_count - 1 else "",
            names[row] if column == 0 else "",
        )
    return figure


def box_plot(values: Any) -> Figure:
    """Plot the quartiles and outliers of each numeric column, and return the figure.

    Args:
        values: A series, or a table, of which each numeric column gets a box.

    >>> figure = box_plot([1, 2, 3, 10])
    """
    numeric_table = _select_numeric_columns(values)
    figure, axes = create_plot(3 + 0.45 * min(numeric_table.shape[1], 60), 5)
    axes.boxplot(
        [column.dropna() for _, column in numeric_table.items()],
        widths=0.5,
        medianprops={"color": ORANGE},
        flierprops={"marker": ".", "markeredgecolor": BLUE, "alpha": 0.5},
    )
    names = list(map(truncate_label, numeric_table.columns))
    axes.set_xticks(
        range(1, len(names) + 1), names, rotation=90 if len(names) > 1 else 0, **PLAIN_TEXT
    )
    return figure


def _select_numeric_columns(table: Any) -> pd.DataFrame:
    numeric_table = pd.DataFrame(to_pandas(table)).select_dtypes(["number", "bool"]).astype(float)
    if numeric_table.empty:
        raise ValueError("There is no numeric data to plot. Pass a table with a numeric column.")
    return numeric_table.where(np.isfinite(numeric_table))


def _plot_bars(values: pd.Series, top: int, label: str) -> Figure:
    top_values = values.dropna().iloc[: validate_integer("top", top, 1)]
    if top_values.empty:
        raise ValueError(f"There is no {label} to plot. Pass a non-constant numeric column.")
    figure, axes = create_plot(7, 1.3 + 0.26 * len(top_values))
    bar_indices = range(len(top_values))
    bars = axes.barh(
        bar_indices, top_values, color=[ORANGE if value < 0 else BLUE for value in top_values]
    )
    axes.bar_label(
        bars, [f"{v:{',.0f' if abs(v) >= 100 else '.3g'}}" for v in top_values], padding=3
    )
    axes.set_yticks(bar_indices, list(map(truncate_label, top_values.index)), **PLAIN_TEXT)
    axes.set_ylim(len(top_values) - 0.4, -0.6)
    axes.axvline(0, color="black", lw=0.8)
    axes.margins(x=0.17)
    title = f"The top {len(top_values)} of {len(values):,} columns"
    set_labels(axes, label, title=title if len(top_values) < len(values) else "")
    return figure
