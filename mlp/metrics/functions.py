"""Metric functions, each computed exactly over all rows at once.

A function takes targets shaped (rows, columns) and outputs shaped (rows, units). After a
cross-entropy the outputs are probabilities. The `VECTORIZED_METRICS` ones also take outputs shaped
(epochs, rows, units), and then return a value per epoch.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mlp.losses.base import EPSILON

Function = Callable[[np.ndarray, np.ndarray], float]


def get_class_indices(y: np.ndarray) -> np.ndarray:
    """Return each row's class index, from a column of indices or from one-hot rows."""
    return y[:, 0].astype(np.int64) if y.shape[1] == 1 else y.argmax(1)


def _compute_mean(values: np.ndarray, y: np.ndarray) -> Any:
    """Return the float64 mean over the trailing axes that `values` shares with `y`."""
    flat = values.reshape(*values.shape[: values.ndim - y.ndim], -1)
    if flat.dtype == bool:
        return np.bitwise_count(np.packbits(flat, -1)).sum(-1) / y.size
    return np.add.reduce(flat, -1, np.float64) / y.size


def binary_accuracy(y: np.ndarray, outputs: np.ndarray) -> float:
    return _compute_mean((outputs > 0.5) == (y > 0.5), y)


def accuracy(y: np.ndarray, outputs: np.ndarray) -> float:
    if outputs.shape[-1] == 1:
        return binary_accuracy(y, outputs)
    labels = get_class_indices(y)
    return _compute_mean(outputs.argmax(-1) == labels, labels)


def mae(y: np.ndarray, outputs: np.ndarray) -> float:
    return _compute_mean(np.abs(outputs - y), y)


def mse(y: np.ndarray, outputs: np.ndarray) -> float:
    return _compute_mean(np.square(outputs - y, dtype=np.float64), y)


def rmse(y: np.ndarray, outputs: np.ndarray) -> float:
    return np.sqrt(mse(y, outputs))


def mape(y: np.ndarray, outputs: np.ndarray) -> float:
    return 100 * _compute_mean(np.abs(outputs - y) / np.abs(y).clip(EPSILON), y)


def msle(y: np.ndarray, outputs: np.ndarray) -> float:
    return mse(np.log1p(y.clip(EPSILON)), np.log1p(outputs.clip(EPSILON)))


def binary_crossentropy(y: np.ndarray, outputs: np.ndarray) -> float:
    probabilities = outputs.astype(float).clip(EPSILON, 1 - EPSILON)
    return -(y * np.log(probabilities) + (1 - y) * np.log1p(-probabilities)).mean()


def categorical_crossentropy(y: np.ndarray, outputs: np.ndarray) -> float:
    probabilities = outputs / outputs.sum(1, dtype=float, keepdims=True)
    return -(y * np.log(probabilities.clip(EPSILON))).sum() / len(y)


def top_k_categorical_accuracy(y: np.ndarray, outputs: np.ndarray, k: int = 5) -> float:
    """Return the fraction of rows in which fewer than `k` outputs exceed the true class's."""
    true_class_outputs = np.take_along_axis(outputs, get_class_indices(y)[:, None], axis=1)
    return np.count_nonzero((outputs > true_class_outputs).sum(1) < k) / len(y)


def r2(y: np.ndarray, outputs: np.ndarray) -> float:
    """Return R², averaged over outputs. A constant target scores 1 if predicted exactly, else 0."""
    residual = np.square(outputs - y, dtype=np.float64).mean(0)
    variance = y.var(0, dtype=np.float64)
    return 1 - np.divide(residual, variance, out=np.sign(residual), where=variance > 0).mean()


def auc(y: np.ndarray, outputs: np.ndarray) -> float:
    """Return the exact ROC AUC (the Mann-Whitney statistic), or NaN if either class is absent."""
    positives, negatives = np.sort(outputs[y > 0.5]), np.sort(outputs[y <= 0.5])
    if not (len(positives) and len(negatives)):
        return math.nan
    twice_u_statistic = sum(
        negatives.searchsorted(positives, side).sum() for side in ("left", "right")
    )
    return twice_u_statistic / (2 * len(positives) * len(negatives))


def _compute_f_measure(recall_weight: float, y: np.ndarray, outputs: np.ndarray) -> float:
    """Return the F-measure: precision at `recall_weight` 0, F1 at 0.5 and recall at 1."""
    true, predicted = y > 0.5, outputs > 0.5
    denominator = recall_weight * np.count_nonzero(true) + (1 - recall_weight) * np.count_nonzero(
        predicted
    )
    return np.count_nonzero(true & predicted) / denominator if denominator else 0.0


VECTORIZED_METRICS = binary_accuracy, accuracy, mae, mse, rmse, mape, msle
METRICS: dict[str, Function] = {
    "accuracy": accuracy,
    "binary_accuracy": binary_accuracy,
    "top_k_categorical_accuracy": top_k_categorical_accuracy,
    "mae": mae,
    "mse": mse,
    "rmse": rmse,
    "mape": mape,
    "msle": msle,
    "r2": r2,
    "auc": auc,
    "precision": partial(_compute_f_measure, 0.0),
    "recall": partial(_compute_f_measure, 1.0),
    "f1": partial(_compute_f_measure, 0.5),
    "binary_crossentropy": binary_crossentropy,
    "categorical_crossentropy": categorical_crossentropy,
}
ALIASES = {
    "acc": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "sparse_top_k_categorical_accuracy": "top_k_categorical_accuracy",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_percentage_error": "mape",
    "mean_squared_logarithmic_error": "msle",
    "r2_score": "r2",
    "f1_score": "f1",
    "bce": "binary_crossentropy",
    "sparse_categorical_crossentropy": "categorical_crossentropy",
}
REGRESSION_ERRORS = ("mae", "mse", "rmse", "mape", "msle")
CROSS_ENTROPIES = ("binary_crossentropy", "categorical_crossentropy")


def get_canonical_name(name: str) -> str:
    """Return the canonical name of a metric name or alias."""
    return ALIASES.get(name.lower(), name.lower())


def get_direction(name: str) -> int | None:
    """Return 1 if the log entry `name` is maximized, -1 if minimized, and None if unknown."""
    name = get_canonical_name(name.removeprefix("val_"))
    if name in REGRESSION_ERRORS + CROSS_ENTROPIES or name.endswith("loss"):
        return -1
    return 1 if name in METRICS else None
