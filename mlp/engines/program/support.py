"""What a program can hold. Kernels check nothing, so all that they assume is checked here.

An unsupported configuration runs on another engine. Invalid arrays are a fault of the caller.
"""

import numpy as np

from mlp import layers
from mlp.activations import Elu, Rectifier
from mlp.data.rows import Rows
from mlp.engines.interface import TrainingConfig
from mlp.engines.parameter_store import ParameterStore
from mlp.engines.program import formulas
from mlp.engines.program.lowering import ACTIVATION_ALIASES, ACTIVATION_LAYERS
from mlp.engines.program.operations import Program
from mlp.optimizers.rules import RULES

SUPPORTED_LAYERS = (
    *(layers.Dense, layers.Scale, layers.Dropout, layers.Rescaling),
    *(layers.Normalization, layers.BatchNormalization, layers.LayerNormalization),
    *ACTIVATION_LAYERS,
)
_ACTIVATIONS = ("linear", "softmax", *ACTIVATION_ALIASES, *formulas.ACTIVATIONS)
_LOSSES = ("categorical_crossentropy", "sparse_categorical_crossentropy", *formulas.LOSSES)
_STATISTICS = ("mean", "variance", "count", "moving_mean", "moving_variance")


def get_unsupported_reason(config: TrainingConfig) -> str | None:
    """Return why the kernels cannot run an `MLP` of built-in layers, or None if they can."""
    network = config.network
    assert network is not None
    try:
        network.widths()
    except ValueError:
        return "layers whose weights do not fit together"
    for layer in network.layers:
        if reason := _get_unsupported_layer_reason(layer, config.state):
            return reason
    if len(network.weights) != len(config.state.spans) or not network.layers:
        return "weights that are shared, or that belong to no layer"
    if config.loss.name not in _LOSSES:
        return f"the {config.loss.name} loss"
    required = None if config.from_logits else config.loss.activation
    if required and network.layers[-1].activation != required:
        return f"a cross-entropy after another activation than {config.loss.activation}"
    if config.optimizer.rule not in RULES:
        return f"the optimizer {type(config.optimizer).__name__}"
    return None


def _get_unsupported_layer_reason(layer: layers.Layer, state: ParameterStore) -> str | None:
    if type(layer) not in SUPPORTED_LAYERS:
        return f"the layer {type(layer).__name__}"
    function = layer.activation
    if type(function) not in (Rectifier, Elu) and function not in _ACTIVATIONS:
        return f"the activation {function}"
    if layer.activity_regularizer is not None or layer.get_constrained_weights():
        return "an activity regulariser or a constraint"
    for name in layer.shapes(layer.n_inputs):
        weight = getattr(layer, name)
        is_parameter = name in layer._parameters
        if not state.holds(weight) or not weight.numel() or is_parameter == (name in _STATISTICS):
            return f"a layer whose {name} is not of the usual kind"
    try:  # An edit may have set an option to anything. Those of Dense have all been looked at.
        if type(layer) is not layers.Dense:
            type(layer)(**layer.get_config())
    except (TypeError, ValueError):
        return "a layer with an option out of its range"
    return None


def validate_inputs(x: np.ndarray, input_width: int) -> None:
    if x.ndim != 2 or x.shape[1] != input_width:
        raise ValueError(f"The model takes {input_width} inputs, but x is shaped {x.shape}.")


def validate_rows(rows: Rows, program: Program) -> None:
    """Raise unless every address that the kernels work out from `rows` lies inside its arrays."""
    validate_inputs(rows.x, program.buffers[0].width)
    units, is_sparse = program.loss.output.width, program.loss.is_sparse
    arrays = [(rows.index, np.int64, ()), (rows.y, np.float32, (1 if is_sparse else units,))]
    if rows.weights is not None:
        arrays.append((rows.weights, np.float32, ()))
    is_valid = all(
        array.dtype == dtype and array.shape == (len(rows), *rest) and array.flags.carray
        for array, dtype, rest in arrays
    )
    is_valid = (
        is_valid and len(rows) > 0 and 0 <= rows.index.min() <= rows.index.max() < len(rows.x)
    )
    if not is_valid or (is_sparse and not 0 <= rows.y.min() <= rows.y.max() < units):
        raise ValueError(f"The rows and their targets do not fit a model with {units} output(s).")
