"""Build the objects that `trace_cases.py` describes, with real Keras or with `mlp.keras`."""

from operator import attrgetter
from typing import Any

# The module that defines an object's class, by the last word of the key that holds the object.
MODULES = {
    "layers": "layers",
    "activation": "layers",
    "loss": "losses",
    "optimizer": "optimizers",
    "rate": "optimizers.schedules",
    "metrics": "metrics",
    "regularizer": "regularizers",
    "constraint": "constraints",
    "initializer": "initializers",
    "callbacks": "callbacks",
}


def build_argument(keras: Any, key: str, value: Any) -> Any:
    """Convert the case specification `value` of the argument `key` to objects of `keras`."""
    if isinstance(value, list):
        return [build_argument(keras, key, item) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {name: build_argument(keras, name, item) for name, item in value.items()}
    class_name = arguments.pop("type", "L1L2")
    if class_name == "Quantile" and not hasattr(keras.losses, class_name):
        return make_quantile_loss(keras.ops, **arguments)
    if class_name == "LearningRateScheduler":
        return keras.callbacks.LearningRateScheduler(lambda epoch: arguments["rates"][epoch])
    return attrgetter(f"{MODULES[key.split('_')[-1]]}.{class_name}")(keras)(**arguments)


def make_quantile_loss(ops: Any, quantile: float) -> Any:
    """Return the pinball loss, which Keras lacks, as a function."""

    def loss(y_true: Any, y_pred: Any) -> Any:
        error = y_true - y_pred
        return ops.mean(ops.maximum(quantile * error, (quantile - 1) * error), axis=-1)

    return loss
