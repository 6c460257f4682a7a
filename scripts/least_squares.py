"""Linear equations in original units, extracted from a network or fitted by least squares."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mlp.layers import Dense, Dropout, Normalization
from mlp.network import MLP


class Equation(NamedTuple):
    """`x @ coefficients + intercept`, for one target.

    >>> fit_equation([[0, 0], [1, 0], [0, 1]], [5, 7, 2]).format_text("y", ["a", "b"])
    'y = 5 + 2 * a - 3 * b'
    """

    coefficients: np.ndarray
    intercept: float

    def predict(self, x: Any) -> np.ndarray:
        return np.asarray(x, float) @ self.coefficients + self.intercept

    def format_text(self, target: str, columns: Iterable[str]) -> str:
        terms = zip(self.coefficients, columns, strict=True)
        parts = (f" {'-' if value < 0 else '+'} {abs(value):.6g} * {name}" for value, name in terms)
        return f"{target} = {self.intercept:.6g}{''.join(parts)}"


def fit_equation(x: Any, y: Any) -> Equation:
    """Return the ordinary least squares fit of `y`, shaped (rows,), on `x`, (rows, inputs)."""
    x, y = np.asarray(x, float), np.asarray(y, float).ravel()
    coefficients = np.linalg.lstsq(x - x.mean(0), y - y.mean())[0]
    return Equation(coefficients, float(y.mean() - x.mean(0) @ coefficients))


def extract_equation(model: MLP) -> Equation:
    """Collapse the layers and scalings of a linear, single-output network into one equation."""
    if model.output_dim != 1:
        raise ValueError(f"model.output_dim must be 1, but is {model.output_dim}.")
    scale, mean = model.schema.target_scale, model.schema.target_mean
    coefficients = np.ones(1) if scale is None else scale.astype(float)
    intercept = 0.0 if mean is None else float(mean[0])
    for layer in reversed(model.layers):
        weights = layer.get_weights()
        if isinstance(layer, Normalization):
            coefficients = coefficients / np.sqrt(np.where(weights[1], weights[1], 1))
            intercept -= weights[0] @ coefficients
        elif isinstance(layer, Dense) and layer.activation == "linear":
            intercept += weights[1] @ coefficients if layer.use_bias else 0
            coefficients = weights[0] @ coefficients
        elif not isinstance(layer, Dropout):
            raise ValueError(
                f"The layer {layer.name!r} cannot be written as an equation. "
                "Use only Normalization, Dropout, and Dense without an activation."
            )
    return Equation(coefficients, float(intercept))
