"""Metrics: names such as "accuracy", Keras's classes, and user-defined functions."""

from collections.abc import Iterable
from typing import Any

from mlp.metrics.base import Custom, Metric, NamedMetric
from mlp.metrics.functions import METRICS as METRICS
from mlp.metrics.functions import Function
from mlp.metrics.objects import (
    AUC,
    BinaryAccuracy,
    BinaryCrossentropy,
    CategoricalAccuracy,
    CategoricalCrossentropy,
    F1Score,
    FalseNegatives,
    FalsePositives,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Precision,
    R2Score,
    Recall,
    RootMeanSquaredError,
    SparseCategoricalAccuracy,
    SparseCategoricalCrossentropy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
    TrueNegatives,
    TruePositives,
)
from mlp.utils.validation import deserialize_object

__all__ = [
    "AUC",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "F1Score",
    "FalseNegatives",
    "FalsePositives",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Metric",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
]

# The metric classes that can be deserialized.
METRIC_CLASSES: dict[str, type[Metric]] = {
    name: globals()[name] for name in __all__ if name != "Metric"
}
MetricLike = str | Metric | Function | dict[str, Any]


def resolve_metrics(
    metrics: Iterable[MetricLike] | MetricLike | None, loss: Any = None
) -> dict[str, Metric]:
    """Resolve `metrics` to a dict keyed by log name: a string as written, or else its `name`.

    A function that is also the `loss` is called with tensors instead of arrays.
    """
    is_single = isinstance(metrics, str | dict) or callable(metrics)
    entries: Any = [metrics] if is_single else metrics or []
    metrics_by_name: dict[str, Metric] = {}
    for entry in entries:
        metric = _resolve_metric(entry, takes_tensors=entry is loss)
        if metric.name in (*metrics_by_name, "loss", "epoch") or metric.name.startswith("val_"):
            raise ValueError(f"The metric name {metric.name!r} is taken. Use a unique name.")
        metrics_by_name[metric.name] = metric
    return metrics_by_name


def _resolve_metric(metric: MetricLike, takes_tensors: bool) -> Metric:
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, dict):
        return deserialize_object("metric", metric, METRIC_CLASSES)
    if isinstance(metric, type):
        raise TypeError(f"Pass a metric object, not its class: {metric.__name__}().")
    return Custom(metric, takes_tensors) if callable(metric) else NamedMetric(str(metric))
