"""Validation before training: whether a model is compatible with its loss and callbacks."""

from collections.abc import Sequence

from torch import nn
from torch.nn import functional

from mlp.activations import NON_NEGATIVE_ACTIVATIONS, Rectifier
from mlp.callbacks.base import Callback, Monitor
from mlp.data.rows import Rows
from mlp.engines.parameter_store import is_altered
from mlp.layers import Dense, Layer
from mlp.losses import Custom, Loss, Poisson
from mlp.metrics import Metric
from mlp.network import as_mlp, check_depth, collect_mlp_layers
from mlp.utils.validation import is_built_in, validate_boolean


def check_model(model: nn.Module, loss: Loss, scale_target: bool) -> None:
    """Raise `ValueError` if the layers, output activation, loss and `scale_target` conflict."""
    if network := as_mlp(model):
        check_depth(len(network.layers))
        if all(map(is_built_in, network.layers)) and not any(map(is_altered, network.modules())):
            network.widths()  # After an edit, the layers may be incompatible.
    for layer in collect_mlp_layers(model):
        if not layer.n_inputs and layer.shapes(1):
            raise ValueError(
                f"mlp.{type(layer).__name__} gets its weights from an MLP. "
                "Wrap it in mlp.MLP(n_inputs, [...])."
            )
    output_activation = _get_output_activation(model)
    if network and output_activation == "softmax" and _has_one_output_unit(network.layers):
        raise ValueError(
            "A softmax over one unit is always 1. Use Dense(1, 'sigmoid') with loss='bce', "
            "or one unit per class."
        )
    if scale_target and (loss.activation or output_activation not in (None, "linear")):
        raise ValueError(
            "scale_target=True is for regression: the last layer must be linear, "
            f"and the loss not a cross-entropy. The activation is {output_activation} and the "
            f"loss is {loss.name}."
        )
    if isinstance(loss, Poisson) and output_activation not in (None, *NON_NEGATIVE_ACTIVATIONS):
        raise ValueError(
            "The Poisson loss needs outputs that are never negative, but the output activation is "
            f"{output_activation}. Use 'exponential' or 'softplus'."
        )
    function = loss.function if isinstance(loss, Custom) else None
    if output_activation and (isinstance(function, nn.NLLLoss) or function is functional.nll_loss):
        raise ValueError(
            f"NLLLoss takes log-probabilities, but the model ends in {output_activation}. "
            "Use loss='sparse_categorical_crossentropy'."
        )


def check_batches(model: nn.Module, n_rows: int, batch_size: int) -> None:
    """Reject a one-row batch for `nn.BatchNorm1d`; torch would raise only at the last batch."""
    has_single_row = batch_size == 1 or n_rows % batch_size == 1
    if has_single_row and any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()):
        raise ValueError(
            f"With {n_rows} training rows and batch_size={batch_size} a batch has one row, "
            "on which nn.BatchNorm1d cannot train. Choose another batch_size."
        )


def check_validation(
    callbacks: list[Callback],
    validation: Rows | None,
    metrics: dict[str, Metric],
    epochs: range,
    validation_freq: int,
) -> None:
    """Raise if a monitored `val_` score is never computed, or `validation_freq` is unused."""
    if validation is None:
        if validation_freq != 1:
            raise ValueError(
                f"validation_freq={validation_freq} has no effect without validation rows."
            )
        return
    monitor_callbacks = [c for c in callbacks if isinstance(c, Monitor) and c.requires_validation]
    if (
        monitor_callbacks
        and epochs
        and epochs.start // validation_freq == epochs.stop // validation_freq
    ):
        raise ValueError(
            f"With validation_freq={validation_freq} none of these epochs is validated, so "
            f"{type(monitor_callbacks[0]).__name__} would do nothing. Lower validation_freq."
        )
    for name, metric in metrics.items():
        is_monitored = any(c.monitor.lower() == f"val_{name.lower()}" for c in monitor_callbacks)
        if is_monitored and metric.needs_two_classes and (validation.y == validation.y[0]).all():
            raise ValueError(
                f"Cannot monitor val_{name}: the validation rows have only one class. "
                "Hold out rows of each class, or monitor val_loss."
            )


def resolve_from_logits(model: nn.Module, loss: Loss, from_logits: bool | None) -> bool | None:
    """Return whether the model's outputs are logits; None unless the loss is a cross-entropy."""
    declared = None if from_logits is None else validate_boolean("from_logits", from_logits)
    if loss.from_logits and declared is False:
        raise ValueError("The loss has from_logits=True, but the trainer from_logits=False.")
    declared, output_activation = loss.from_logits or declared, _get_output_activation(model)
    if loss.activation is None:
        if declared is not None:
            raise ValueError(
                f"from_logits applies to a cross-entropy, not to the {loss.name} loss."
            )
        return None
    if isinstance(loss, Custom) and declared is None:
        declared = output_activation != loss.activation
    if declared and output_activation not in (None, "linear"):
        raise ValueError(
            f"The model ends in {output_activation}, so it gives no logits. "
            f"Remove the {output_activation}, or pass from_logits=False."
        )
    if declared is None and not as_mlp(model):
        raise ValueError(
            "from_logits is required for a custom module: pass from_logits=True for logits, or "
            f"from_logits=False if it applies the {loss.activation} itself."
        )
    if not declared and output_activation not in (None, loss.activation):
        raise ValueError(
            f"The {loss.name} loss needs a model that ends in {loss.activation}, but this one ends "
            f"in {output_activation}. Change the output activation; a linear one may take "
            "from_logits=True."
        )
    return bool(declared)


def _get_output_activation(model: nn.Module) -> str | None:
    """Return the name of the output activation, or None if it cannot be determined."""
    if network := as_mlp(model):
        model = network.layers[-1]
    elif isinstance(model, nn.Sequential) and len(model):
        model = model[-1]
    else:
        return None
    if not isinstance(model, Layer):
        return {nn.Sigmoid: "sigmoid", nn.Softmax: "softmax"}.get(type(model))
    function = model.activation
    if isinstance(function, Rectifier):
        return "leaky_relu" if function.negative_slope else "relu"
    return function if isinstance(function, str) else "elu"


def _has_one_output_unit(layers: Sequence[nn.Module]) -> bool:
    units = [layer.units for layer in layers if isinstance(layer, Dense)]
    return units[-1:] == [1]
