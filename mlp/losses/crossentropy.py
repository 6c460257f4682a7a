"""Cross-entropy losses. They are computed from the logits, so no probability is clipped."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlp.losses.base import EPSILON, Loss, compute_row_means, reject_invalid_targets
from mlp.utils.validation import validate_boolean, validate_float

_LABEL_HINT = "Number the classes from 0, or use mlp.MLPClassifier, which takes any labels."


class _LabelSmoothingLoss(Loss):
    def __init__(self, from_logits: bool = False, label_smoothing: float = 0.0) -> None:
        self.from_logits = validate_boolean("from_logits", from_logits)
        self.label_smoothing = validate_float(
            "label_smoothing", label_smoothing, exclusive_maximum=1
        )

    def _smooth_labels(self, y: Tensor, n_classes: int) -> Tensor:
        smoothing = self.label_smoothing
        return y * (1 - smoothing) + smoothing / n_classes if smoothing else y


class BinaryCrossentropy(_LabelSmoothingLoss):
    """Cross-entropy for binary or multi-label classification. Its alias is "bce".

    Args:
        from_logits: True if the model ends without its sigmoid. Default False.
        label_smoothing: Interpolates the targets toward 0.5 by this fraction. Default 0.

    >>> BinaryCrossentropy()(torch.zeros(1, 1), torch.ones(1, 1))
    tensor([0.6931])
    """

    name, activation = "binary_crossentropy", "sigmoid"

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        y = self._smooth_labels(y, 2)
        return compute_row_means(
            functional.binary_cross_entropy_with_logits(outputs, y, reduction="none")
        )

    def check(self, y: np.ndarray, units: int) -> None:
        super().check(y, units)
        requirement = "Binary cross-entropy needs targets from 0 to 1"
        reject_invalid_targets(y, (y < 0) | (y > 1), requirement, _LABEL_HINT)


class CategoricalCrossentropy(_LabelSmoothingLoss):
    """Cross-entropy for multi-class classification with one-hot targets.

    Args:
        from_logits: True if the model ends without its softmax. Default False.
        label_smoothing: Distributes this fraction of each target uniformly over the classes.
            Default 0.

    >>> CategoricalCrossentropy()(torch.zeros(1, 3), torch.eye(3)[:1])
    tensor([1.0986])
    """

    name, activation = "categorical_crossentropy", "softmax"

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        return -(torch.log_softmax(outputs, 1) * self._smooth_labels(y, y.shape[1])).sum(1)

    def check(self, y: np.ndarray, units: int) -> None:
        _check_multiple_units(units)
        if y.shape[1] == 1:
            raise ValueError(
                "Categorical cross-entropy needs one-hot rows, but y is one column. For class "
                "numbers use loss='sparse_categorical_crossentropy', or make one-hot rows with "
                "mlp.keras.utils.to_categorical(y)."
            )
        super().check(y, units)
        is_invalid = (y < 0).any(1) | (abs(y.sum(1) - 1) > 1e-3)
        if is_invalid.any():
            raise ValueError(
                "Categorical cross-entropy needs one-hot rows, or probabilities that sum to 1, "
                f"but row {is_invalid.argmax()} of y is {y[is_invalid.argmax()].tolist()}. "
                "For several labels per row use a sigmoid with loss='bce'."
            )


class SparseCategoricalCrossentropy(Loss):
    """Cross-entropy for multi-class classification with class indices 0, 1, 2, ... as targets.

    Args:
        from_logits: True if the model ends without its softmax. Default False.

    >>> SparseCategoricalCrossentropy()(torch.zeros(1, 3), torch.tensor([[2]]))
    tensor([1.0986])
    """

    name, activation = "sparse_categorical_crossentropy", "softmax"

    def __init__(self, from_logits: bool = False) -> None:
        self.from_logits = validate_boolean("from_logits", from_logits)

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, y[:, 0].long(), reduction="none")

    def check(self, y: np.ndarray, units: int) -> None:
        _check_multiple_units(units)
        if y.shape[1] != 1:
            raise ValueError(
                f"y must be one column of class numbers, but has {y.shape[1]} columns. "
                "For one-hot rows use loss='categorical_crossentropy'."
            )
        check_class_indices(y, units)


def convert_to_logits(probabilities: Tensor, loss: Loss) -> Tensor:
    """Convert `probabilities` to logits for `loss`, clipped as in Keras."""
    clipped = probabilities.clamp(EPSILON, 1 - EPSILON)
    return clipped.log() if loss.activation == "softmax" else clipped.log() - (-clipped).log1p()


def check_class_indices(y: np.ndarray, units: int) -> None:
    requirement = f"With {units} outputs, labels must be whole numbers from 0 to {units - 1}"
    reject_invalid_targets(y, (y < 0) | (y >= units) | (y != y.round()), requirement, _LABEL_HINT)


def _check_multiple_units(units: int) -> None:
    if units == 1:
        raise ValueError(
            "A multi-class loss on one output unit is always zero. Use one unit per class, "
            "or for two classes Dense(1, 'sigmoid') with loss='bce'."
        )
