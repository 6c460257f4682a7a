"""Convert the arguments of `compile` to a trainer."""

from dataclasses import dataclass, field
from typing import Any

from mlp import losses, metrics, optimizers
from mlp.keras.graph import generate_seed
from mlp.keras.losses import Loss as KerasLoss
from mlp.losses import Loss
from mlp.metrics import Metric
from mlp.metrics.base import Custom
from mlp.metrics.functions import ALIASES
from mlp.network import MLP
from mlp.optimizers import Optimizer
from mlp.training.learner import Learner
from mlp.training.trainer import Trainer


@dataclass
class CompileSettings:
    """The resolved arguments of `compile`, which may be called before the model is built."""

    loss: Loss
    optimizer: Optimizer
    metrics: dict[str, Metric]
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_arguments(
        cls, loss: Any, optimizer: Any, metric_spec: Any, options: dict[str, Any]
    ) -> "CompileSettings":
        criterion = read_loss(loss)
        # Keras also accepts one list of metrics per output.
        metric_spec = _unwrap_single_output(metric_spec)
        if not isinstance(metric_spec, list | tuple):
            metric_spec = [metric_spec] if metric_spec else []
        metrics_by_name = metrics.resolve_metrics([read_metric(entry) for entry in metric_spec])
        return cls(criterion, optimizers.resolve_optimizer(optimizer), metrics_by_name, options)

    @classmethod
    def from_learner(cls, learner: Learner, device: Any) -> "CompileSettings":
        """Return the settings of a loaded `learner`."""
        options = {
            name: getattr(learner, name) for name in ("scale_target", "from_logits", "precision")
        }
        return cls(learner.loss, learner.optimizer, learner.metrics, options | {"device": device})

    def create_learner(self, network: MLP) -> Learner:
        """Return a learner for `network`. As in Keras, the optimizer is shared, not copied."""
        return Learner(
            network, self.loss, self.optimizer, self.metrics, seed=generate_seed(), **self.options
        )


class KerasTrainer(Trainer):
    """A trainer whose callbacks get the Keras model as `self.model`."""

    def __init__(self, learner: Learner, keras_model: Any) -> None:
        self._learner, self._keras_model = learner, keras_model

    def _get_model_for_callbacks(self) -> Any:
        return self._keras_model


def read_loss(loss: Any) -> Loss:
    """Resolve the `loss` argument of `compile`. A function receives `(y_true, y_pred)`."""
    loss = _unwrap_single_output(loss)
    if loss is None:
        raise ValueError(
            "loss is None. Pass a loss to compile, such as 'mse', or skip compile to only predict."
        )
    if isinstance(loss, list | tuple | dict):
        raise ValueError(
            f"loss has {len(loss)} items, but the model has one output. Pass one, such as 'mse'."
        )
    return losses.resolve_loss(
        loss.to_core_loss() if isinstance(loss, KerasLoss) else loss, target_first=True
    )


def read_metric(entry: Any) -> Any:
    """Convert an item of `compile`'s `metrics` to a form that `mlp.metrics` resolves."""
    if isinstance(entry, str):
        by_class = {
            name.lower(): metric_class for name, metric_class in metrics.METRIC_CLASSES.items()
        }
        return by_class[entry.lower()](name=entry) if entry.lower() in by_class else entry
    if isinstance(entry, KerasLoss) and entry.name in (*metrics.METRICS, *ALIASES):
        return entry.name
    if callable(entry) and not isinstance(entry, Metric | type):
        return Custom(entry, takes_tensors=True)
    return entry


def _unwrap_single_output(value: Any) -> Any:
    """Return the item of a one-element list, tuple or dict, and any other value unchanged."""
    if isinstance(value, dict | list | tuple) and len(value) == 1:
        return next(iter(value.values() if isinstance(value, dict) else value))
    return value
