"""Keras's losses. Each wraps one of `mlp.losses`, and is called with `(y_true, y_pred)`."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlp import losses
from mlp.keras.unsupported import make_unsupported_getattr
from mlp.losses.crossentropy import convert_to_logits
from mlp.utils.validation import to_snake_case, validate_choice

_MEAN_REDUCTIONS = ("auto", "sum_over_batch_size", "mean")


class Loss:
    """The base class. A subclass defines `call(y_true, y_pred)`, which returns the per-row loss.

    Args:
        name: Its name in the logs, if it is used as a metric.
        reduction: Only the mean over the rows, which is the default.
    """

    def __init__(self, name: str | None = None, reduction: str = "sum_over_batch_size") -> None:
        validate_choice("reduction", reduction, _MEAN_REDUCTIONS)
        self.name = self.__name__ = name or to_snake_case(type(self).__name__)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        raise NotImplementedError

    def to_core_loss(self) -> Any:
        """Return the `mlp.losses.Loss` or the function to pass to a trainer."""
        return self.call

    def __call__(self, y_true: Any, y_pred: Any) -> Tensor:
        return self.call(_as_tensor(y_true), _as_tensor(y_pred)).mean()


class _BuiltInLoss(Loss):
    core_class: type[losses.Loss]

    def __init__(
        self, *args: Any, name: str | None = None, reduction: str = "mean", **options: Any
    ) -> None:
        super().__init__(name, reduction)
        self._loss = self.core_class(*args, **options)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if y_pred.dim() == 1:  # As in Keras, a 1-D prediction is one row.
            y_true, y_pred = y_true.reshape(1, -1), y_pred[None]
        if self._loss.activation and not self._loss.from_logits:
            y_pred = convert_to_logits(y_pred, self._loss)
        return self._loss(y_pred, y_true.reshape(len(y_pred), -1))

    def to_core_loss(self) -> losses.Loss:
        return self._loss


class _LossFunction(_BuiltInLoss):
    """A loss such as `mean_squared_error`, which returns one value per row."""

    def __init__(self, name: str) -> None:
        self.core_class = losses.LOSSES[name.lower()]
        super().__init__(name=name.lower())

    def __call__(self, y_true: Any, y_pred: Any, **options: Any) -> Tensor:
        loss = _make_wrapper_class(self.core_class)(**options) if options else self
        return loss.call(_as_tensor(y_true), _as_tensor(y_pred))


def _make_wrapper_class(core_class: type[losses.Loss]) -> Any:
    docstring = f"`mlp.losses.{core_class.__name__}`, with the same arguments."
    members = {
        "core_class": core_class,
        "__doc__": docstring,
        "__signature__": inspect.signature(core_class),
    }
    return type(core_class.__name__, (_BuiltInLoss,), members | {"__module__": __name__})


def _as_tensor(values: Any) -> Tensor:
    return values.float() if isinstance(values, Tensor) else torch.tensor(np.array(values, "f4"))


_PUBLIC = {
    core_class.__name__: _make_wrapper_class(core_class)
    for core_class in dict.fromkeys(losses.LOSSES.values())
}
_PUBLIC |= {name: _LossFunction(name) for name in (*losses.LOSSES, "MSE", "MAE", "MAPE", "MSLE")}
globals().update(_PUBLIC)
binary_crossentropy: _LossFunction  # For type checkers, which do not follow globals().update.
categorical_crossentropy: _LossFunction
__all__ = ["Loss", *_PUBLIC]

__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "BinaryFocalCrossentropy CategoricalFocalCrossentropy CategoricalHinge CosineSimilarity "
        "Dice Hinge KLDivergence SquaredHinge": "Pass a function of (y_true, y_pred) as the loss."
    },
)
