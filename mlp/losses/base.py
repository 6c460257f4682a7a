"""What all losses share: a value for every row, and a check of the targets."""

from typing import Any

import numpy as np

from mlp.utils.validation import ImmutableConfig

EPSILON = 1e-7  # Keras's guard against a logarithm of zero, or a division by it.


class Loss(ImmutableConfig):
    """The base class. A subclass defines `__call__`, and any `check` of the targets.

    A batch's loss is the weighted sum of the rows' losses, divided by the number of rows.

    >>> class FourthPower(Loss):
    ...     def __call__(self, outputs, y):
    ...         return ((outputs - y) ** 4).mean(1)
    """

    name = "custom"
    activation: str | None = None  # A cross-entropy's way from logits to probabilities.
    from_logits = False
    supports_numpy = False  # Whether `__call__` works on NumPy arrays too.
    # Whether it looks only at `outputs - y`, so that a standardised target can stand in for `y`.
    # If it is None, the trainer tries it out.
    is_shift_invariant: bool | None = None

    def __call__(self, outputs: Any, y: Any) -> Any:
        """Shape: (rows, units), (rows, columns) -> (rows,). A cross-entropy takes logits."""
        raise NotImplementedError

    def check(self, y: np.ndarray, units: int) -> None:
        """Raise unless `y`, shaped (rows, columns), suits this loss on `units` outputs."""
        if y.shape[1] != units:
            raise ValueError(
                f"The model has {units} output(s), but y has {y.shape[1]} column(s). "
                f"End the model with Dense({y.shape[1]}); for class numbers 0, 1, 2, ... use "
                "a softmax with loss='sparse_categorical_crossentropy'."
            )


def compute_row_means(values: Any) -> Any:
    """Shape: (rows, units) -> (rows,)."""
    return values.squeeze(1) if values.shape[1] == 1 else values.mean(1)


def reject_invalid_targets(y: np.ndarray, wrong: np.ndarray, rule: str, fix: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"{rule}, but row {row} of y is {y[row, column]:g}. {fix}")
