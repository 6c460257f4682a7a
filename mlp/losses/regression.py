"""Regression losses. Each returns the mean over a row's outputs."""

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from mlp.losses.base import EPSILON, Loss, compute_row_means, reject_invalid_targets
from mlp.utils.validation import validate_float


class MeanSquaredError(Loss):
    """The squared error: `MeanSquaredError()`, or "mse".

    >>> import torch
    >>> MeanSquaredError()(torch.tensor([[3.0]]), torch.tensor([[1.0]]))
    tensor([4.])
    """

    name = "mse"
    is_shift_invariant = supports_numpy = True

    def __call__(self, outputs: Any, y: Any) -> Any:
        return compute_row_means((outputs - y) ** 2)


class MeanAbsoluteError(Loss):
    """The absolute error: `MeanAbsoluteError()`, or "mae".

    >>> import torch
    >>> MeanAbsoluteError()(torch.tensor([[3.0]]), torch.tensor([[1.0]]))
    tensor([2.])
    """

    name = "mae"
    is_shift_invariant = supports_numpy = True

    def __call__(self, outputs: Any, y: Any) -> Any:
        return compute_row_means(abs(outputs - y))


class Huber(Loss):
    """The Huber loss: half the squared error up to `delta`, and linear beyond it.

    Args:
        delta: The absolute error at which the loss becomes linear. Default 1.

    >>> Huber(1)(np.array([[0.5], [3.0]]), 0).tolist()
    [0.125, 2.5]
    """

    name = "huber"
    is_shift_invariant = supports_numpy = True

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = validate_float("delta", delta, exclusive_minimum=0)

    def __call__(self, outputs: Any, y: Any) -> Any:
        error = abs(outputs - y)
        clipped_error = error.clip(max=self.delta)
        return compute_row_means(clipped_error * (error - 0.5 * clipped_error))


class Quantile(Loss):
    """The pinball loss, which makes a model predict a quantile of the target.

    Args:
        quantile: The fraction of targets that should lie below the prediction. Default 0.5.

    >>> Quantile(0.75)(np.array([[-1.0], [1.0]]), 0).tolist()
    [0.75, 0.25]
    """

    name = "quantile"
    is_shift_invariant = supports_numpy = True

    def __init__(self, quantile: float = 0.5) -> None:
        self.quantile = validate_float(
            "quantile", quantile, exclusive_minimum=0, exclusive_maximum=1
        )

    def __call__(self, outputs: Any, y: Any) -> Any:
        error = outputs - y
        return compute_row_means(0.5 * abs(error) + (0.5 - self.quantile) * error)


class LogCosh(Loss):
    """`log(cosh(error))`, a smooth form of Huber's loss: `LogCosh()`, or "log_cosh".

    >>> import torch
    >>> LogCosh()(torch.tensor([[3.0]]), torch.tensor([[1.0]]))
    tensor([1.3250])
    """

    name, is_shift_invariant = "log_cosh", True

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        absolute_error = abs(outputs - y)
        return compute_row_means(
            absolute_error + functional.softplus(-2 * absolute_error) - math.log(2)
        )


class MeanAbsolutePercentageError(Loss):
    """The absolute error in percent of the target: `MeanAbsolutePercentageError()`, or "mape".

    >>> import torch
    >>> MeanAbsolutePercentageError()(torch.tensor([[3.0]]), torch.tensor([[2.0]]))
    tensor([50.])
    """

    name, is_shift_invariant = "mape", False

    def __call__(self, outputs: Any, y: Any) -> Any:
        return compute_row_means(100 * abs(outputs - y) / abs(y).clip(min=EPSILON))

    def check(self, y: np.ndarray, units: int) -> None:
        super().check(y, units)
        reject_invalid_targets(y, y == 0, "MAPE divides by the target", "Use loss='mae' or 'msle'.")


class MeanSquaredLogarithmicError(Loss):
    """The squared error of `log(1 + value)`: `MeanSquaredLogarithmicError()`, or "msle".

    >>> import torch
    >>> MeanSquaredLogarithmicError()(torch.tensor([[3.0]]), torch.tensor([[1.0]]))
    tensor([0.4805])
    """

    name, is_shift_invariant = "msle", False

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        return compute_row_means(
            (outputs.clip(min=EPSILON).log1p() - y.clip(min=EPSILON).log1p()) ** 2
        )

    def check(self, y: np.ndarray, units: int) -> None:
        super().check(y, units)
        reject_invalid_targets(y, y < 0, "MSLE needs targets of 0 or more", "Use loss='mse'.")


class Poisson(Loss):
    """`rate - y * log(rate)`, for counts: `Poisson()`, or "poisson".

    The model must end in a non-negative activation, such as "exponential".

    >>> import torch
    >>> Poisson()(torch.tensor([[3.0]]), torch.tensor([[0.0]]))
    tensor([3.])
    """

    name, is_shift_invariant = "poisson", False

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        return compute_row_means(outputs - y * (outputs + EPSILON).log())

    def check(self, y: np.ndarray, units: int) -> None:
        super().check(y, units)
        reject_invalid_targets(
            y, y < 0, "The Poisson loss needs targets of 0 or more", "Use loss='mse'."
        )
