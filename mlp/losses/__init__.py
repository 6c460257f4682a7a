"""Losses, with Keras's names and formulas."""

from collections.abc import Callable

from torch import Tensor

from mlp.losses.base import Loss
from mlp.losses.crossentropy import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    SparseCategoricalCrossentropy,
)
from mlp.losses.custom import Custom, takes_target_first
from mlp.losses.regression import (
    Huber,
    LogCosh,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    Quantile,
)
from mlp.utils.validation import index_by_class_name, to_snake_case, validate_choice

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Huber",
    "LogCosh",
    "Loss",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "Quantile",
    "SparseCategoricalCrossentropy",
]

_CLASSES: dict[str, type[Loss]] = index_by_class_name(
    *(BinaryCrossentropy, CategoricalCrossentropy, SparseCategoricalCrossentropy),
    *(MeanSquaredError, MeanAbsoluteError, Huber, LogCosh, Quantile),
    *(MeanAbsolutePercentageError, MeanSquaredLogarithmicError, Poisson),
)
LOSSES: dict[str, type[Loss]] = {
    "bce": BinaryCrossentropy,
    **{name: cls for cls in _CLASSES.values() for name in (cls.name, to_snake_case(cls.__name__))},
    "logcosh": LogCosh,
    "huber_loss": Huber,
}
LossLike = str | Loss | Callable[[Tensor, Tensor], Tensor]


def resolve_loss(loss: LossLike, *, target_first: bool = False) -> Loss:
    """Return the `Loss` for a name, a `Loss` instance or a function.

    `target_first` is the argument order of a function without parameters named y_true or y_pred.
    """
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type):
        raise TypeError(f"Pass a loss object, not its class: {loss.__name__}().")
    if callable(loss):
        return Custom(loss, takes_target_first(loss, default=target_first))
    if isinstance(loss, str):
        loss = to_snake_case(loss) if loss in _CLASSES else loss.lower()
    return LOSSES[validate_choice("loss", loss, LOSSES)]()
