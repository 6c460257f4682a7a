"""Serialization of a learner to metadata and tensors, and their file I/O. See also `loading`."""

from types import ModuleType
from typing import Any

from torch import nn

from mlp.engines.parameter_store import Snapshot
from mlp.layers import LAYERS, Layer
from mlp.losses import LOSSES
from mlp.metrics import METRIC_CLASSES, Metric
from mlp.metrics.base import NamedMetric
from mlp.network import MLP
from mlp.serialization import container
from mlp.serialization.container import Metadata, Tensors, add_prefix
from mlp.training.learner import Learner
from mlp.training.loading import add_path_to_errors
from mlp.utils.atomic_write import PathLike, check_writable
from mlp.utils.validation import Configurable, is_built_in, serialize_object


def save(
    learner: Learner, path: PathLike, *, optimizer: bool = True, compiled: bool = True
) -> None:
    """Write the weights to `path`, with the optimizer's state and the loss unless disabled."""
    learner.state.refresh()
    if not learner.state.values.isfinite().all():
        raise ValueError(f"The weights hold NaN or infinity, so {path} was not written.")
    setup = serialize_setup(learner) if compiled else serialize_setup(learner) | {"compiled": False}
    snapshot = learner.state.snapshot(optimizer=optimizer and compiled)
    CheckpointSnapshot(learner, setup, snapshot).write(path)


def check_can_save(learner: Learner, path: PathLike) -> None:
    """Raise if `path` is not writable or its format cannot represent the model."""
    if container.is_keras_path(path):
        _import_keras_files().check(path, serialize_setup(learner))
    check_writable(path)


def write(path: PathLike, document: Metadata, tensors: Tensors) -> None:
    """Write Keras's format if `path` has a Keras suffix, and otherwise mlp's format."""
    if container.is_keras_path(path):
        _import_keras_files().write(path, document, tensors)
    else:
        container.write_container(path, document, tensors)


def read(path: PathLike) -> tuple[Metadata, Tensors]:
    """Return the metadata and tensors of the file at `path`, converting a Keras file."""
    if not container.is_keras_path(path):
        return container.read_container(path)
    with add_path_to_errors(path):
        return _import_keras_files().read(path)


def _import_keras_files() -> ModuleType:
    from mlp.serialization import keras_format

    return keras_format


def pack(learner: Learner, *, optimizer: bool = True) -> tuple[Metadata, Tensors]:
    """Return the learner's metadata and tensors, for embedding in another file."""
    learner.state.refresh()
    snapshot = learner.state.snapshot(optimizer=optimizer)
    return CheckpointSnapshot(learner, serialize_setup(learner), snapshot).pack()


class CheckpointSnapshot:
    """A copy of a learner's state that is cheap to create and can be written later."""

    def __init__(self, learner: Learner, setup: Metadata, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        rate = None if learner.optimizer.schedule else float(learner.optimizer.learning_rate)
        self._document = setup | {"learning_rate": rate, "marks": list(learner.checkpoint_ids)}

    def pack(self) -> tuple[Metadata, Tensors]:
        snapshot = self._snapshot
        if snapshot.slots is not None and not snapshot.slots.isfinite().all():
            # A squared gradient has overflowed, but the weights are still valid.
            snapshot = snapshot._replace(slots=None)
        tensors = add_prefix("weights/", snapshot.weights())
        tensors |= add_prefix("optimizer/", snapshot.slots_by_parameter())
        return self._document | {"steps": 0 if snapshot.slots is None else snapshot.steps}, tensors

    def write(self, path: PathLike) -> None:
        write(path, *self.pack())


def serialize_setup(learner: Learner) -> Metadata:
    """Serialize the configuration that training does not change. Custom code becomes None."""
    loss, optimizer = learner.loss, learner.optimizer
    metrics = {name: _serialize_metric(metric) for name, metric in learner.metrics.items()}
    is_built_in_optimizer = is_built_in(optimizer) and is_built_in(optimizer.schedule or optimizer)
    document = _serialize_model(learner) | {
        "loss": {"type": loss.name, **loss.get_config()} if type(loss) in LOSSES.values() else None,
        "optimizer": serialize_object(optimizer) if is_built_in_optimizer else None,
        "metrics": [entry for entry in metrics.values() if entry is not None],
        "metric_functions": [name for name, entry in metrics.items() if entry is None],
        "seed": learner.seed,
        "scale_target": learner.scale_target,
        "from_logits": learner.from_logits,
        "precision": learner.precision,
    }
    # With these two entries, `custom_objects` can restore custom code.
    if document["metric_functions"]:
        indices = (index for index, entry in enumerate(metrics.values()) if entry is None)
        document["function_places"] = list(indices)
    if document["loss"] is None:
        function = getattr(loss, "function", loss)
        document["loss_function"] = getattr(function, "__name__", type(function).__name__)
    return document


def _serialize_model(learner: Learner) -> Metadata:
    """Serialize the network and the schema, which prediction needs."""
    model, schema = learner.model, learner.schema
    names = {"n_inputs": schema.n_inputs, "columns": schema.columns, "targets": schema.targets}
    arrays = {name: getattr(schema, name) for name in ("target_mean", "target_scale")}
    scaling = {name: None if array is None else array.tolist() for name, array in arrays.items()}
    network = _serialize_network(model, {*learner.state.spans})
    document: Metadata = {"kind": "trainer", "network": network, "schema": names | scaling}
    if layout := getattr(
        model, "keras_layout", None
    ):  # `mlp.keras` records its nested models here.
        document["layout"] = layout
    return document


def _serialize_metric(metric: Metric) -> Any:
    if type(metric) is NamedMetric:
        return metric.name
    return serialize_object(metric) if type(metric) in METRIC_CLASSES.values() else None


def _serialize_network(model: nn.Module, tensor_names: set[str]) -> Metadata | None:
    if type(model) is not MLP or not all(map(_is_built_in_layer, model.layers)):
        return None
    model.widths()  # After an edit, the layers may be incompatible.
    expected_names = {
        f"layers.{index}.{name}"
        for index, layer in enumerate(model.layers)
        for name in layer.shapes(layer.n_inputs)
    }
    if tensor_names != expected_names or any(
        "forward" in vars(module) for module in model.modules()
    ):
        return None
    # Reconstructed, so that an edited option is validated now, and not on loading.
    layers = [serialize_object(type(layer)(**layer.get_config())) for layer in model.layers]
    shape = model.row_shape
    return {"input_dim": shape[0] if len(shape) == 1 else list(shape), "layers": layers}


def _is_built_in_layer(layer: Layer) -> bool:
    if type(layer) not in LAYERS.values():
        return False
    options = (getattr(layer, name) for name in layer.get_option_names())
    return all(is_built_in(option) for option in options if isinstance(option, Configurable))
