"""Convert the loss and the metrics to and from Keras's compile config."""

from collections.abc import Iterator
from typing import Any

from mlp import losses, metrics
from mlp.metrics.functions import ALIASES, METRICS, get_canonical_name
from mlp.serialization.container import Metadata
from mlp.serialization.keras_format.objects import (
    AllowedValues,
    Config,
    build_object,
    find_unsupported_options,
    make_keras_entry,
    parse_entry,
    reject_unsupported_options,
    select_options,
    unwrap_value,
)
from mlp.utils.validation import serialize_object, to_snake_case

_LOSS_OPTIONS: AllowedValues = {
    "reduction": ("auto", "sum_over_batch_size", "mean"),
    "ignore_class": (),
    "axis": (-1, 1),
}
_METRIC_OPTIONS: AllowedValues = {
    "summation_method": ("interpolation",),
    "label_weights": (),
    "label_smoothing": (0,),
    "class_aggregation": ("uniform_average",),
    "num_regressors": (0,),
    "ignore_class": (),
    "from_sorted_ids": (False,),
}
# Keras has no "rmse", "r2" or "f1", so those are custom functions; its F1Score is per class.
_SHARED_NAMES = {*METRICS, *ALIASES} - {"rmse", "r2", "f1", "f1_score"}
_REGRESSION_CLASSES = {
    "mae": "MeanAbsoluteError",
    "mse": "MeanSquaredError",
    "rmse": "RootMeanSquaredError",
    "mape": "MeanAbsolutePercentageError",
    "msle": "MeanSquaredLogarithmicError",
    "r2": "R2Score",
}
# Keras's classes are equivalent to these mlp metrics only for a sigmoid output.
_SIGMOID_CLASSES = {
    "auc": "AUC",
    "precision": "Precision",
    "recall": "Recall",
    "binary_accuracy": "BinaryAccuracy",
}


def get_loss_name(settings: Config) -> str | None:
    """Return the name of the loss, or None if the model was not compiled with one."""
    return next((parse_entry(entry)[0] for entry in _flatten_entries(settings.get("loss"))), None)


def read_loss(settings: Config, output_activation: Any) -> Metadata:
    """Return the serialized loss, validated against the model's `output_activation`."""
    entry, *others = _flatten_entries(settings["loss"])
    class_name, config = parse_entry(entry)
    name = class_name.lower() if class_name.isupper() else to_snake_case(class_name)
    loss_class = losses.LOSSES.get(name)
    # Keras has no quantile loss, so one of that name is user-defined.
    if loss_class is None or loss_class is losses.Quantile or others:
        raise ValueError(f"the loss {class_name} is not supported.")
    reject_unsupported_options(f"the loss {class_name}", config, _LOSS_OPTIONS)
    for weight in _flatten_entries(settings.get("loss_weights")):
        reject_unsupported_options(
            "the compile config", {"loss_weights": weight}, {"loss_weights": (1,)}
        )
    loss = loss_class(**select_options(loss_class, config))
    required_activation = "linear" if loss.from_logits else loss.activation
    if loss.activation and output_activation != required_activation:
        raise ValueError(
            f"the loss {class_name} needs a {required_activation} output, not {output_activation}."
        )
    return serialize_object(loss) | {"type": loss.name}


def read_metrics(settings: Config) -> Metadata:
    """Return the metadata entries for metrics. Unsupported ones are listed as custom functions."""
    entries: Metadata = {"metrics": [], "metric_functions": [], "function_places": []}
    weighted = [
        f"weighted {parse_entry(entry)[0]}"
        for entry in _flatten_entries(settings.get("weighted_metrics"))
    ]
    for index, entry in enumerate([*_flatten_entries(settings.get("metrics")), *weighted]):
        try:
            entries["metrics"].append(_read_metric(entry))
        except ValueError:
            class_name, config = _unwrap_metric(entry)
            options = ", ".join(find_unsupported_options(config, _METRIC_OPTIONS))
            entries["metric_functions"].append(
                f"{class_name}({options})" if options else class_name
            )
            entries["function_places"].append(index)
    return entries


def _read_metric(entry: Any) -> str | Metadata:
    class_name, config = _unwrap_metric(entry)
    if not config and class_name.lower() in ("auc", "precision", "recall"):
        return {"type": _SIGMOID_CLASSES[class_name.lower()], "name": class_name}  # As in Keras.
    if not config and class_name.lower() in _SHARED_NAMES:
        return class_name
    reject_unsupported_options(class_name, config, _METRIC_OPTIONS)
    return serialize_object(
        build_object("metric", {"class_name": class_name, "config": config}, metrics.METRIC_CLASSES)
    )


def _unwrap_metric(entry: Any) -> tuple[str, Config]:
    """Return a metric's name and config, unwrapping Keras 2's MeanMetricWrapper."""
    class_name, config = parse_entry(entry)
    if class_name != "MeanMetricWrapper":
        return class_name, config
    function, name = parse_entry(config["fn"])[0], config["name"]
    is_synonym = get_canonical_name(name) == get_canonical_name(function) or name in (
        "acc",
        "accuracy",
    )
    return name if is_synonym else function, {}


def serialize_loss(document: Metadata) -> Config | None:
    """Return the loss in Keras's form, or None if Keras does not have it."""
    if not document.get("loss") or losses.LOSSES[document["loss"]["type"]] is losses.Quantile:
        return None
    description = document["loss"] | {"type": losses.LOSSES[document["loss"]["type"]].__name__}
    if document["from_logits"]:
        description["from_logits"] = True
    return make_keras_entry("losses", description)


def serialize_metrics(document: Metadata, output_activation: Any) -> list[Any]:
    """Return, in Keras's form, the metrics that Keras computes as mlp does."""
    classes = _REGRESSION_CLASSES | (_SIGMOID_CLASSES if output_activation == "sigmoid" else {})
    entries: list[Any] = []
    for metric in document["metrics"]:
        if isinstance(metric, dict):
            entries.append(make_keras_entry("metrics", metric))
        elif get_canonical_name(metric) == "accuracy":
            entries.append("acc" if metric == "acc" else "accuracy")
        elif class_name := classes.get(get_canonical_name(metric)):
            entries.append(make_keras_entry("metrics", {"type": class_name, "name": metric}))
    return entries


def _flatten_entries(entry: Any) -> Iterator[Any]:
    """Yield the items of a loss or metrics argument, flattening lists and per-output dicts."""
    entry = unwrap_value(entry)
    if isinstance(entry, dict) and "class_name" not in entry:
        entry = list(entry.values())
    if isinstance(entry, list):
        for item in entry:
            yield from _flatten_entries(item)
    elif entry is not None:
        yield entry
