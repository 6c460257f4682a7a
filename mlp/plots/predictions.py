"""Plots of predictions against true values."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mlp.plots.canvas import BLUE, GREY, ORANGE, PLAIN_TEXT, create_plot, set_labels, truncate_label

_MAX_SCATTER_POINTS = 5000
_MAX_CLASSES = 100
_MAX_ANNOTATED_CLASSES = 20


def real_vs_predicted(
    y: Any, predicted: Any, *, name: str | None = None, by_row: bool = False
) -> Figure:
    """Plot predictions against true values: a scatter plot, or a hexbin plot above 5,000 rows.

    Args:
        y, predicted: A number for each row.
        name: The target's name; by default that of the series `y`.
        by_row: Plot both as lines against the row number instead.

    >>> figure = real_vs_predicted([1.0, 2.0], [1.1, 1.8], name="price")
    """
    label = name or getattr(y, "name", None)
    label = "value" if label is None else truncate_label(label)
    y_true, y_pred = (values.astype(float) for values in _convert_to_vectors(y, predicted))
    if not np.isfinite(y_true + y_pred).all():
        raise ValueError("y or predicted contains NaN or infinity. Drop those rows.")
    figure, axes = create_plot(8, 4.2) if by_row else create_plot(5.8, 5.2)
    if by_row:
        rows, marker = np.arange(1, len(y_true) + 1), "." if len(y_true) <= 200 else ""
        axes.plot(rows, y_true, color=BLUE, marker=marker, label="real")
        axes.plot(rows, y_pred, color=ORANGE, marker=marker, label="predicted")
    else:
        if len(y_true) <= _MAX_SCATTER_POINTS:
            axes.scatter(y_true, y_pred, s=14, color=BLUE, alpha=0.5, linewidths=0)
        else:
            hexbins = axes.hexbin(y_true, y_pred, gridsize=70, bins="log", mincnt=1, linewidths=0.1)
            figure.colorbar(hexbins, label="rows (log scale)", format="{x:,.0f}", shrink=0.8)
        limits = [min(y_true.min(), y_pred.min()), max(y_true.max(), y_pred.max())]
        axes.plot(limits, limits, color=GREY, ls="--", lw=1, label="predicted = real")
        axes.locator_params(nbins=6)
    axes.legend(loc="upper left")
    rmse = np.sqrt(np.mean((y_true - y_pred) ** 2))
    title = f"RMSE {rmse:{',.0f' if rmse >= 1000 else '.4g'}} on {len(y_true):,} rows"
    if by_row:
        set_labels(axes, "row", label, title)
    else:
        set_labels(axes, f"real {label}", f"predicted {label}", title)
    return figure


def confusion_matrix(y: Any, predicted: Any) -> Figure:
    """Plot the confusion matrix. Colours show the counts normalized by true class.

    Only the 100 most frequent classes are shown.

    Args:
        y, predicted: A label of any type for each row.

    >>> figure = confusion_matrix(["cat", "dog"], ["cat", "cat"])
    """
    y_true, y_pred = _convert_to_vectors(y, predicted)
    if (
        y_pred.dtype.kind == "f"
        and not ((y_pred == y_pred.round()) | np.isin(y_pred, y_true)).all()
    ):
        raise ValueError("predicted must be labels, not probabilities. Pass predicted > 0.5.")
    if isinstance(y_true[0], str) != isinstance(y_pred[0], str):
        raise ValueError(
            f"y has labels like {y_true[0]!r}, but predicted like {y_pred[0]!r}. Use one type."
        )
    codes, classes = pd.factorize(np.concatenate([y_true, y_pred]), sort=True)
    if codes.min() < 0:
        raise ValueError("y or predicted has a missing value. Drop those rows.")
    true_codes, predicted_codes = np.split(codes, 2)
    title = f"Accuracy {np.mean(true_codes == predicted_codes):.4f} on {len(true_codes):,} rows"
    if len(classes) > _MAX_CLASSES:
        title += f" (the {_MAX_CLASSES} commonest of {len(classes):,} classes)"
    class_counts = np.bincount(true_codes, minlength=len(classes))
    top_classes = np.sort(np.argsort(-class_counts, kind="stable")[:_MAX_CLASSES])
    class_count = len(top_classes)
    matrix_indices = np.full(len(classes), class_count)  # Other classes map to an extra index.
    matrix_indices[top_classes] = np.arange(class_count)
    counts = np.zeros((class_count + 1, class_count + 1), int)
    np.add.at(counts, (matrix_indices[true_codes], matrix_indices[predicted_codes]), 1)
    fractions = (
        counts[:class_count, :class_count] / np.maximum(class_counts[top_classes], 1)[:, None]
    )

    names = [truncate_label(label, 20) for label in classes[top_classes]]
    max_name_length = max(map(len, names))
    side = min(3.5 + 0.4 * class_count, 12) + 0.06 * max_name_length
    figure, axes = create_plot(side + 1, side)
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the real class", shrink=0.7)
    style: dict[str, Any] = PLAIN_TEXT | {"fontsize": min(10, 600 / class_count)}
    axes.set_xticks(
        range(class_count), names, rotation=90 if max_name_length * class_count > 30 else 0, **style
    )
    axes.set_yticks(range(class_count), names, **style)
    if class_count <= _MAX_ANNOTATED_CLASSES:
        for (row, column), fraction in np.ndenumerate(fractions):
            colour, font_size = "white" if fraction > 0.5 else "black", min(11, 150 / class_count)
            text = f"{counts[row, column]:,}"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=font_size)
    set_labels(axes, "predicted class", "real class", title)
    return figure


def _convert_to_vectors(y: Any, predicted: Any) -> tuple[np.ndarray, np.ndarray]:
    y_true, y_pred = (np.asarray(v.cpu() if hasattr(v, "cpu") else v) for v in (y, predicted))
    if not y_true.size or not {y_true.shape, y_pred.shape} <= {(y_true.size,), (y_true.size, 1)}:
        raise ValueError(
            f"y and predicted must be one column each, of equal length, but are shaped "
            f"{y_true.shape} and {y_pred.shape}. Choose one output, or for classes take the argmax."
        )
    return y_true.ravel(), y_pred.ravel()
