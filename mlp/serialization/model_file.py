"""`mlp.load`, which loads every supported model file format."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from mlp.engines.devices import resolve_device
from mlp.engines.selection import ENGINE_NAMES
from mlp.losses import LossLike
from mlp.metrics import MetricLike
from mlp.optimizers import Optimizer
from mlp.serialization import container
from mlp.serialization.migrations import migrate_document
from mlp.training import loading, saving
from mlp.training.trainer import wrap_learner
from mlp.utils.atomic_write import PathLike
from mlp.utils.validation import validate_boolean, validate_choice


def load(
    path: PathLike,
    *,
    device: str | torch.device = "auto",
    engine: str = "auto",
    model: nn.Module | None = None,
    loss: LossLike | None = None,
    metrics: Iterable[MetricLike] | None = None,
    optimizer: Optimizer | None = None,
    compile: bool = True,
) -> Any:
    """Load a saved `Trainer` or estimator, or a Keras model as a `Trainer`.

    Args:
        path: An mlp model file, or a .keras, .h5 or .hdf5 file.
        device, engine: As for `Trainer`. Default "auto".
        model, loss, metrics, optimizer: A file contains no code, so pass custom objects again.
            They also replace objects in a Keras file that mlp does not support. Default None.
        compile: False ignores the saved loss, metrics and optimizer, as in Keras. The trainer
            then has the default loss for its last activation, and RMSprop. Default True.

    Example:
        predictions = mlp.load("house.keras", compile=False).predict(x)
    """
    resolve_device(device)
    options: dict[str, Any] = {
        "device": device,
        "engine": validate_choice("engine", engine, ENGINE_NAMES),
    }
    overrides = {"model": model, "loss": loss, "metrics": metrics, "optimizer": optimizer}
    options |= {name: value for name, value in overrides.items() if value is not None}
    metadata, tensors = saving.read(path)
    with loading.add_path_to_errors(path):
        if not container.is_keras_path(path):
            metadata, tensors = migrate_document(metadata, tensors)
        elif model is not None:
            raise ValueError("a Keras file describes its own layers, so leave out model=.")
        if (
            validate_choice("kind", metadata["kind"], ("trainer", "classifier", "regressor"))
            != "trainer"
        ):
            from mlp.estimators import estimators

            options |= {} if compile else {"compile": compile}  # Estimators reject this option.
            return estimators.unpack(metadata, tensors, **options)
        metadata, tensors = loading.apply_compile_defaults(
            path, metadata, tensors, options.keys(), compile=validate_boolean("compile", compile)
        )
        return wrap_learner(loading.unpack(metadata, tensors, **options))
