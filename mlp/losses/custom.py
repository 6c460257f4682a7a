"""Adapter for user-defined loss functions."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from mlp.losses.base import Loss, compute_row_means
from mlp.losses.crossentropy import check_class_indices

_TORCH_CROSS_ENTROPIES: dict[Any, str] = {
    nn.BCEWithLogitsLoss: "sigmoid",
    functional.binary_cross_entropy_with_logits: "sigmoid",
    nn.CrossEntropyLoss: "softmax",
    functional.cross_entropy: "softmax",
}


class Custom(Loss):
    """Wraps a function of two tensors that returns a batch mean, or a value per row or output.

    With multiple outputs, a single column of class indices is passed as int64, shaped (rows,).
    """

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor], target_first: bool) -> None:
        if getattr(function, "reduction", None) == "sum":
            raise ValueError(
                "With reduction='sum' the loss would depend on the batch size. "
                "Use 'mean' or 'none'."
            )
        self.function, self.target_first = function, target_first
        # torch's cross-entropies take logits, so they must not get an activated output.
        self.activation = _TORCH_CROSS_ENTROPIES.get(
            function if inspect.isfunction(function) else type(function)
        )

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        target = y if y.shape == outputs.shape else y[:, 0].long()
        value = self.function(*((target, outputs) if self.target_first else (outputs, target)))
        if not isinstance(value, Tensor) or value.shape not in ((), (len(y),), y.shape):
            raise ValueError(
                "A loss function must return a tensor with one value in all, per row or per "
                f"output, but for {len(y)} rows it gave {getattr(value, 'shape', type(value))}."
            )
        return compute_row_means(value) if value.dim() == 2 else value

    def check(self, y: np.ndarray, units: int) -> None:
        if y.shape[1] == 1 and units > 1 and (y == y.round()).all():
            check_class_indices(y, units)
        else:
            super().check(y, units)


def takes_target_first(function: Callable, *, default: bool) -> bool:
    """Return whether the target is the first parameter, judged by the names y_true and y_pred.

    >>> takes_target_first(lambda y_true, y_pred: 0, default=False)
    True
    """
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # C functions may have no signature.
        return default
    first, second = [*(name.lower().replace("_", "") for name in signature.parameters), "", ""][:2]
    if first == "ytrue" or second == "ypred":
        return True
    return default and first != "ypred" and second != "ytrue"
