"""An estimator's objective, as a network loss and as a score."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax, xlogy

from mlp import losses

# Maps each value of the `loss` option to the name of its score.
REGRESSION_LOSSES = {
    "squared_error": "rmse",
    "absolute_error": "mae",
    "squared_log_error": "rmsle",
    "poisson": "poisson_deviance",
    "quantile": "pinball_loss",
}
_SQUARED_LOSSES = ("squared_error", "squared_log_error")
_EPSILON = 1e-15  # A probability or a rate of zero would have an infinite loss.


class Objective(NamedTuple):
    """The loss function. `y` is shaped (rows, targets), or (rows, 1) for class indices."""

    loss: str = "squared_error"  # Or another of REGRESSION_LOSSES, or "log_loss".
    quantile: float = 0.5
    n_classes: int = 0

    @property
    def score_name(self) -> str:
        return "log_loss" if self.n_classes else REGRESSION_LOSSES[self.loss]

    @property
    def is_squared(self) -> bool:
        return self.loss in _SQUARED_LOSSES

    def count_units(self, y: np.ndarray) -> int:
        """Return the number of output units of a network."""
        if not self.n_classes:
            return y.shape[1]
        return 1 if self.n_classes == 2 else self.n_classes

    def get_network_loss(self) -> Any:
        """Return the `Trainer` loss. For "squared_log_error", the scaler applies the logarithm."""
        if self.n_classes:
            return "bce" if self.n_classes == 2 else "sparse_categorical_crossentropy"
        if self.loss == "quantile":
            return losses.Quantile(self.quantile)
        return {"absolute_error": "mae", "poisson": "poisson"}.get(self.loss, "mse")

    def apply_activation(self, outputs: np.ndarray) -> np.ndarray:
        """Convert logits to probabilities. For two classes, the single logit is that of class 1."""
        if self.n_classes == 2:
            return expit(np.concatenate([-outputs, outputs], axis=-1))
        return softmax(outputs, axis=-1) if self.n_classes else outputs

    def compute_prior(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the logits of the class frequencies, or zeros for regression."""
        if not self.n_classes:
            return np.zeros(y.shape[1])
        log_priors = np.log(self.compute_best_constant(y, weights).clip(0.1 / len(y)))
        return (
            log_priors[1:] - log_priors[0]
            if self.n_classes == 2
            else log_priors - log_priors.mean()
        )

    def compute_mean_loss(
        self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None
    ) -> float:
        """Return the weighted mean loss of `outputs`: probabilities or scaled targets."""
        if self.n_classes:
            row_losses = -np.log(np.take_along_axis(outputs, y.astype(int), axis=1).clip(_EPSILON))
        elif self.is_squared:
            row_losses = (outputs - y) ** 2
        elif self.loss == "poisson":
            rates = outputs.clip(_EPSILON)
            row_losses = 2 * (xlogy(y, y / rates) - y + rates)
        elif self.loss == "quantile":
            row_losses = (y - outputs) * (self.quantile - (y < outputs))
        else:
            row_losses = np.abs(y - outputs)
        if weights is None or not weights.any():
            return float(row_losses.mean())
        return float((weights @ row_losses).mean() / weights.sum())

    def score(self, predicted: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """Return the score `score_name` of probabilities or of targets in original units."""
        if self.loss == "squared_log_error":
            predicted, y = np.log1p(predicted), np.log1p(y)
        loss = self.compute_mean_loss(predicted, y, weights)
        return loss**0.5 if self.is_squared else loss

    def compute_best_constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the constant prediction that minimizes the loss, shaped (outputs,)."""
        if self.n_classes:
            class_fractions = np.bincount(y[:, 0].astype(int), weights, self.n_classes)
            return class_fractions / class_fractions.sum()
        if self.loss in ("absolute_error", "quantile"):
            return np.quantile(y, self.quantile, axis=0, weights=weights, method="inverted_cdf")
        if self.loss == "squared_log_error":
            return np.expm1(np.average(np.log1p(y), axis=0, weights=weights))
        return np.average(y, axis=0, weights=weights)
