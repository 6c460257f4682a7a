"""Save and load complete models."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch

from mlp.engines.devices import resolve_device
from mlp.keras.assembly import assemble_model
from mlp.keras.compiling import CompileSettings, KerasTrainer, read_loss, read_metric
from mlp.keras.model import Model
from mlp.network import MLP
from mlp.serialization.container import Metadata
from mlp.training import loading, saving
from mlp.utils.atomic_write import PathLike
from mlp.utils.validation import validate_boolean

__all__ = ["load_model", "register_keras_serializable", "save_model"]

_registered_objects: dict[str, Any] = {}


def save_model(
    model: Model, filepath: PathLike, overwrite: bool = True, include_optimizer: bool = True
) -> None:
    """Save `model`. Equivalent to `model.save(filepath, overwrite, include_optimizer)`.

    Example:
        save_model(model, "house.keras")
    """
    model.save(filepath, overwrite, include_optimizer)


def load_model(
    filepath: PathLike,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    *,
    device: str | torch.device = "auto",
) -> Model:
    """Load and return a model saved by mlp, Keras 2 or Keras 3. No code in the file is executed.

    Args:
        filepath: A .keras, .h5 or .hdf5 file, or one that a `Trainer` saved.
        custom_objects: Custom loss and metric functions, by name. Default None.
        compile: False omits the loss, the metrics and the optimizer. Default True.
        device: As for `mlp.Trainer`. Keras does not have it.

    Example:
        model = load_model("best.keras", custom_objects={"my_loss": my_loss})
    """
    resolve_device(device)
    document, tensors = saving.read(filepath)
    with loading.add_path_to_errors(filepath):
        if document["kind"] != "trainer" or document["network"] is None:
            raise ValueError("the file contains no layer-based model. Load it with mlp.load.")
        is_compiled = validate_boolean("compile", compile) and document.get("compiled", True)
        overrides = (
            _resolve_custom_objects(document, _registered_objects | dict(custom_objects or {}))
            if is_compiled
            else {}
        )
        if is_compiled and document["optimizer"] is None:
            reason = document.get("left_out", {}).get("optimizer", "the optimizer is user-defined.")
            raise ValueError(f"{reason} Pass compile=False, then call compile.")
        document, tensors = loading.apply_compile_defaults(
            filepath, document, tensors, overrides, compile=is_compiled
        )
        learner = loading.unpack(document, tensors, device=device, **overrides)
        network = cast(MLP, learner.model)
        model = assemble_model(document.get("layout"), network.layers, network.row_shape)
    model._set_network(network)
    if is_compiled:
        model._settings, model._trainer = (
            CompileSettings.from_learner(learner, device),
            KerasTrainer(learner, model),
        )
    return model


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[Any], Any]:
    """Return a decorator that registers a function, so `load_model` needs no `custom_objects`.

    Args:
        package: The prefix of the registered name in Keras's files. Default "Custom".
        name: The name after the prefix. By default the function's `__name__`.

    >>> @register_keras_serializable()
    ... def cubic_error(y_true, y_pred):
    ...     return abs(y_true - y_pred) ** 3
    """

    def register_function(function: Any) -> Any:
        _registered_objects[function.__name__] = function
        _registered_objects[f"{package}>{name or function.__name__}"] = function
        return function

    return register_function


def _resolve_custom_objects(document: Metadata, objects: Mapping[str, Any]) -> dict[str, Any]:
    """Return the loss and the metrics found in `objects`, as keyword arguments for the loader."""
    overrides: dict[str, Any] = {}
    if document["loss"] is None:
        name = document.get("loss_function", "loss")
        if name not in objects or isinstance(objects[name], type):  # A class's options are lost.
            reason = document.get("left_out", {}).get("loss", "the loss is user-defined.")
            raise ValueError(
                f"{reason} Pass custom_objects={{{name!r}: your_function}}, or compile=False."
            )
        overrides["loss"] = read_loss(objects[name])
    names = document["metric_functions"]
    if names and all(name in objects for name in names):
        overrides["metrics"] = metrics = list(document["metrics"])
        for index, name in zip(
            document.get("function_places", range(len(names))), names, strict=True
        ):
            metrics.insert(index, read_metric(objects[name]))
    return overrides
