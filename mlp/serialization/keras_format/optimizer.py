"""Convert an optimizer's config and state to and from Keras's format."""

import numpy as np

from mlp.optimizers import OPTIMIZERS, SGD, Adadelta, Adagrad, Nadam, Optimizer, RMSprop
from mlp.optimizers.methods import compute_nadam_momentum_product
from mlp.optimizers.schedules import SCHEDULES, InverseTimeDecay
from mlp.serialization.container import Metadata
from mlp.serialization.keras_format.archive import KerasFile
from mlp.serialization.keras_format.layout import WeightSpec
from mlp.serialization.keras_format.objects import (
    AllowedValues,
    Config,
    build_object,
    make_keras_entry,
    parse_entry,
    reject_unsupported_options,
    select_options,
)
from mlp.utils.validation import (
    deserialize_object,
    index_by_class_name,
    serialize_object,
    validate_integer,
)

_OPTIONS: AllowedValues = {
    "use_ema": (False,),
    "gradient_accumulation_steps": (),
    "loss_scale_factor": (),
}


def read_optimizer(settings: Config, warning_messages: list[str]) -> Optimizer:
    class_name, config = parse_entry(settings.get("optimizer") or "rmsprop")
    class_name = class_name.removeprefix("Custom>")  # Keras 2 adds this to built-in names.
    if class_name.lower() not in OPTIMIZERS:
        raise ValueError(f"the optimizer {class_name} is not supported.")
    reject_unsupported_options(f"the optimizer {class_name}", config, _OPTIONS)
    optimizer_class = OPTIMIZERS[class_name.lower()]
    options = select_options(optimizer_class, config)
    if isinstance(options.get("learning_rate"), dict):
        options["learning_rate"] = build_object("schedule", options["learning_rate"], SCHEDULES)
    if not options.get("momentum"):
        options.pop("nesterov", None)
    if _is_legacy(settings) and optimizer_class is RMSprop and not options.get("momentum"):
        warning_messages.append(
            "legacy RMSprop added epsilon after the square root; mlp adds it before."
        )
    if _is_legacy(settings) and optimizer_class is Nadam:
        options.pop("decay", None)  # In legacy Nadam it applied to the momentum, not the rate.
        warning_messages.append(
            "legacy Nadam had a slower momentum warm-up than resumed training will."
        )
    return optimizer_class(**options)


def read_state(
    keras_file: KerasFile,
    optimizer: Optimizer,
    parameters: list[WeightSpec],
    warning_messages: list[str],
) -> tuple[int, dict[str, np.ndarray]]:
    """Return the step count and each parameter's optimizer state, shaped (slots, *shape)."""
    datasets = keras_file.get_optimizer_state()
    counters = [dataset for dataset in datasets if not dataset.shape]
    stored = [dataset for dataset in datasets if dataset.shape]
    steps = validate_integer("the optimizer's step count", int(counters[0][()])) if counters else 0
    if not (optimizer.slots and (steps or stored)):
        return steps, {}
    is_legacy = _is_legacy(keras_file.settings)
    order = _get_variable_order(optimizer, parameters, is_legacy)
    if is_legacy:  # Legacy optimizers also saved unused momentum and maximum slots.
        stored = stored[: len(order)]
    if [dataset.shape for dataset in stored] != [array.shape for _, array in order]:
        warning_messages.append(
            "the optimizer state does not match the trainable layers and is reset."
        )
        return 0, {}
    state = {a.key: np.zeros((optimizer.slots, *a.shape), np.float32) for a in parameters}
    sign, offset = _get_slot_conversion(optimizer)
    for (slot, array), dataset in zip(order, stored, strict=True):
        state[array.key][slot] = sign * (np.asarray(dataset, np.float32) - offset)
    if not all(np.isfinite(values).all() for values in state.values()):
        warning_messages.append("the optimizer state contains NaN or infinity and is reset.")
        return 0, {}
    return steps, state


def serialize_optimizer(document: Metadata) -> Config:
    """Return the optimizer in Keras's form, with the current learning rate."""
    description, rate = dict(document["optimizer"]), document["learning_rate"]
    if decay := description.pop("decay", 0):  # Keras 3 expresses decay as a schedule.
        description["learning_rate"] = serialize_object(InverseTimeDecay(rate, 1, decay))
    if isinstance(description["learning_rate"], dict):
        rate = make_keras_entry("optimizers.schedules", description["learning_rate"])
    return make_keras_entry("optimizers", description | {"learning_rate": rate})


def export_variables(
    document: Metadata, parameters: list[WeightSpec], state: dict[str, np.ndarray]
) -> list[np.ndarray]:
    """Return the Keras 3 optimizer variables for `state`. The inverse of `read_state`."""
    optimizer = deserialize_object(
        "optimizer", document["optimizer"], index_by_class_name(*OPTIMIZERS.values())
    )
    values: list[np.ndarray] = [np.array(document["steps"], np.int64)]
    if not (optimizer.schedule or optimizer.decay):
        values.append(np.array(document["learning_rate"], np.float32))
    sign, offset = _get_slot_conversion(optimizer)
    for slot, array in _get_variable_order(optimizer, parameters, is_legacy=False):
        slot_values = state[array.key][slot] if state else np.zeros(array.shape, np.float32)
        values.append(sign * slot_values + offset)
    if isinstance(optimizer, Nadam):
        values.append(
            np.array(compute_nadam_momentum_product(optimizer.beta_1, values[0]), np.float32)
        )
    return values


def _get_variable_order(
    optimizer: Optimizer, parameters: list[WeightSpec], is_legacy: bool
) -> list[tuple[int, WeightSpec]]:
    """Return the (slot index, parameter) of each Keras variable, in file order."""
    trainable = [array for array in parameters if array.is_trainable]
    slots = list(range(optimizer.slots))
    if isinstance(optimizer, RMSprop) and not optimizer.momentum:
        slots = [0, 2] if optimizer.centered else [0]  # Slot 1 is the velocity.
    # Newer optimizers interleave the two moment estimates of each parameter.
    has_two_moments = hasattr(optimizer, "beta_2") or isinstance(optimizer, Adadelta)
    paired = slots[:2] if has_two_moments and not is_legacy else []
    interleaved = [(slot, array) for array in trainable for slot in paired]
    return interleaved + [(slot, array) for slot in slots[len(paired) :] for array in trainable]


def _get_slot_conversion(optimizer: Optimizer) -> tuple[int, float]:
    """Return the sign and the offset in: Keras's variable = sign * mlp's slot + offset."""
    if isinstance(optimizer, SGD):  # Keras adds its velocity to the weights, and mlp subtracts it.
        return -1, 0.0
    return 1, optimizer.initial_accumulator_value if isinstance(optimizer, Adagrad) else 0.0


def _is_legacy(settings: Config) -> bool:
    """Return whether the optimizer is a legacy one, the default up to Keras 2.10."""
    config = parse_entry(settings.get("optimizer") or "rmsprop")[1]
    return "decay" in config or "schedule_decay" in config
