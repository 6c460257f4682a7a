"""Deserialization of a learner from the metadata and tensors of `saving`, which are untrusted."""

import dataclasses
import math
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from mlp import losses, optimizers
from mlp.data.schema import Schema
from mlp.layers import LAYERS
from mlp.losses import LOSSES, LossLike
from mlp.metrics import MetricLike, resolve_metrics
from mlp.network import MLP, as_mlp, check_depth, compute_weight_shapes
from mlp.optimizers import OPTIMIZERS, Optimizer
from mlp.serialization.container import Metadata, Tensors, add_prefix, select_by_prefix
from mlp.training import provenance
from mlp.training.learner import Learner
from mlp.utils.atomic_write import PathLike
from mlp.utils.validation import (
    deserialize_object,
    is_built_in,
    serialize_object,
    validate_integer,
    validate_row_shape,
)

_PARSE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
_DEFAULT_LOSSES = {"sigmoid": "binary_crossentropy", "softmax": "sparse_categorical_crossentropy"}


class CustomCodeRequiredError(ValueError):
    """The file is valid, but loading it requires a custom module or loss from the caller."""


@contextmanager
def add_path_to_errors(path: PathLike) -> Iterator[None]:
    """Convert the exceptions of malformed contents to a `ValueError` that names `path`."""
    try:
        yield
    except CustomCodeRequiredError:
        raise
    except _PARSE_ERRORS as error:
        reason = f"{error} is missing." if isinstance(error, KeyError) else str(error)
        raise ValueError(f"Cannot open {path}: {' '.join(reason.split())}") from error


def apply_compile_defaults(
    path: PathLike,
    document: Metadata,
    tensors: Tensors,
    provided: Collection[str],
    *,
    compile: bool,
) -> tuple[Metadata, Tensors]:
    """Apply defaults for the compile settings that are missing or unsupported, with a warning.

    `provided` names the settings that the caller will pass to `unpack` instead. Return the updated
    `document` and `tensors`.
    """
    unsupported, notes = document.get("left_out", {}), list(document.get("notes", []))
    if not (compile and document.get("compiled", True)):
        settings = _build_default_settings(document)
        if compile and "loss" not in provided:
            loss = settings["loss"]["type"]
            notes.append(
                f"it was not compiled, so the loss is {loss!r}. Pass loss=... for another."
            )
        document, tensors = (
            document | settings,
            add_prefix("weights/", select_by_prefix("weights/", tensors)),
        )
    elif "loss" in unsupported and "loss" not in provided:
        raise ValueError(f"{unsupported['loss']} Pass loss=..., or compile=False to only predict.")
    elif "optimizer" in unsupported:
        if not {"loss", "optimizer"} & {*provided}:
            advice = "Pass optimizer=..., or compile=False to only predict."
            raise ValueError(f"{unsupported['optimizer']} {advice}")
        if "optimizer" not in provided:
            notes.append(f"{unsupported['optimizer']} A new RMSprop replaces it.")
        document = document | _build_default_optimizer_settings()
    if "metrics" in unsupported and "metrics" not in provided:
        notes.append(f"{unsupported['metrics']} Pass metrics=[...] to choose others.")
        document = document | {"metric_functions": []}
    for note in dict.fromkeys(notes if compile else []):
        warnings.warn(f"{path}: {note}", stacklevel=3)
    return document, tensors


def _build_default_settings(document: Metadata) -> Metadata:
    if document["network"] is None:
        raise ValueError("it holds a custom module, which needs its loss. Omit compile=False.")
    output_activation = deserialize_object(
        "layer", document["network"]["layers"][-1], LAYERS
    ).activation
    objective = {
        "loss": {"type": _DEFAULT_LOSSES.get(output_activation, "mse")},
        "from_logits": None,
    }
    defaults = {"seed": document.get("seed", 0), "scale_target": False, "precision": "float32"}
    return (
        objective
        | {"metrics": [], "metric_functions": []}
        | _build_default_optimizer_settings()
        | defaults
    )


def _build_default_optimizer_settings() -> Metadata:
    optimizer = optimizers.RMSprop()
    return {
        "optimizer": serialize_object(optimizer),
        "learning_rate": optimizer.initial_rate,
        "steps": 0,
    }


def unpack(
    document: Metadata,
    tensors: Tensors,
    *,
    device: str | torch.device = "auto",
    engine: str = "auto",
    model: nn.Module | None = None,
    loss: LossLike | None = None,
    metrics: Iterable[MetricLike] | None = None,
    optimizer: Optimizer | None = None,
) -> Learner:
    """Deserialize a learner. `model`, `loss`, `metrics` and `optimizer` override `document`."""
    weights, slots = select_by_prefix("weights/", tensors), select_by_prefix("optimizer/", tensors)
    if model is None and document["network"] is None:
        raise CustomCodeRequiredError(
            "This file holds the weights of a custom module: pass model=YourModule()."
        )
    if loss is None and document["loss"] is None:
        raise CustomCodeRequiredError(
            "This model was trained with a custom loss: pass loss=your_function."
        )
    if metrics is None and (missing_metrics := document["metric_functions"]):
        warnings.warn(
            f"A file holds no code, so pass metrics=[...] to restore {missing_metrics}.",
            stacklevel=3,
        )
    steps = validate_integer("steps", document["steps"])
    if optimizer is None and document["optimizer"] is None:
        warnings.warn(
            "A file holds no code, so pass optimizer=... to resume with a custom optimizer or "
            "schedule. A new RMSprop replaces it.",
            stacklevel=3,
        )
        optimizer, slots, steps = optimizers.RMSprop(), {}, 0
    elif (
        optimizer
        and document["optimizer"]
        and type(optimizer).__name__ != document["optimizer"]["type"]
    ):
        slots, steps = {}, 0  # The saved state belongs to another optimizer class.
    if model is None:
        model = _build_network(document["network"], weights)
    schema = read_schema(document["schema"], model)
    criterion = (
        deserialize_object("loss", document["loss"], LOSSES)
        if loss is None
        else losses.resolve_loss(loss)
    )
    from_logits = document["from_logits"]
    if loss is not None and (network := as_mlp(model)):  # The saved value was for another loss.
        from_logits = network.layers[-1].activation == "linear" if criterion.activation else None
    classes = {optimizer_class.__name__: optimizer_class for optimizer_class in OPTIMIZERS.values()}
    learner = Learner(
        model,
        criterion,
        optimizer.fresh()
        if optimizer
        else deserialize_object("optimizer", document["optimizer"], classes),
        resolve_metrics(document["metrics"] if metrics is None else metrics, loss),
        seed=validate_integer("seed", document["seed"]),
        device=device,
        engine=engine,
        scale_target=schema.is_scaled or document["scale_target"],
        from_logits=from_logits,
        precision=document["precision"],
    )
    # A custom module's buffers may hold infinities, as masks, so buffers are not checked.
    parameters = [weights[name] for name in weights.keys() & learner.state.spans.keys()]
    if not all(
        t.dtype == torch.float32 and t.isfinite().all() for t in [*parameters, *slots.values()]
    ):
        raise ValueError("its arrays do not all hold finite float32 numbers.")
    if optimizer is None and learner.optimizer.schedule is None:
        learner.optimizer.set_current_rate(document["learning_rate"])
    learner.state.load(weights, slots, steps)
    learner.schema = schema
    provenance.register_checkpoint_ids(
        learner.state, list(map(str, document.get("marks", [provenance.LEGACY_CHECKPOINT_ID])))
    )
    model.eval()
    return learner


def _build_network(document: Metadata, weights: Tensors) -> MLP:
    shape = validate_row_shape("input_dim", document["input_dim"])
    check_depth(len(document["layers"]))
    layers = [deserialize_object("layer", layer, LAYERS) for layer in document["layers"]]
    # Compared before any memory is allocated for them.
    stored_shapes = sorted(tuple(weight.shape) for weight in weights.values())
    if sorted(compute_weight_shapes(math.prod(shape), layers)) != stored_shapes:
        raise ValueError("its weights do not have the sizes of its layers.")
    return MLP(shape, layers, seed=0, share_layers=True)


def read_schema(document: Metadata, model: nn.Module) -> Schema:
    network, n_inputs = as_mlp(model), document["n_inputs"]
    shape = None if n_inputs is None else (validate_integer("n_inputs", n_inputs, 1),)
    if network and n_inputs != network.input_dim:
        raise ValueError(f"schema.n_inputs is {n_inputs}, but input_dim is {network.input_dim}.")
    schema = Schema(
        network.row_shape if network else shape, document["columns"], document["targets"]
    )
    for names in (schema.columns, schema.targets):
        if names is not None and not (
            isinstance(names, list) and all(isinstance(n, str) for n in names)
        ):
            raise ValueError("schema.columns and schema.targets must be lists of strings.")
    if schema.columns is not None and len(schema.columns) != schema.n_inputs:
        raise ValueError(
            f"schema.columns has {len(schema.columns)} names, but n_inputs is {schema.n_inputs}."
        )
    scaling = [document["target_mean"], document["target_scale"]]
    if scaling == [None, None]:
        return schema
    mean_and_scale = np.array(scaling, np.float32)
    units = (
        network.output_dim
        if network and all(map(is_built_in, network.layers))
        else mean_and_scale.shape[-1]
    )
    if (
        mean_and_scale.shape != (2, units)
        or not np.isfinite(mean_and_scale).all()
        or mean_and_scale[1].min() <= 0
    ):
        raise ValueError(
            f"schema.target_mean and schema.target_scale must each hold {units} finite values, "
            "with positive scales."
        )
    return dataclasses.replace(
        schema, target_mean=mean_and_scale[0], target_scale=mean_and_scale[1]
    )
