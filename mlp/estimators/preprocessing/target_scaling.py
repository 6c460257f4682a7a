"""Detrending and standardization of regression targets."""

from dataclasses import dataclass, replace

import numpy as np

from mlp.estimators.objective import Objective
from mlp.estimators.time_series.trend import MAX_EXPONENT, Trend, TrendExtrapolation


@dataclass
class TargetScaler:
    """Maps targets, shaped (rows, targets), to network outputs and back."""

    mean: np.ndarray
    scale: np.ndarray
    lower_bound: np.ndarray  # 0 for a target that is non-negative in training, else -inf.
    is_logarithmic: bool = False
    trend: Trend | None = None

    @classmethod
    def fit(
        cls,
        y: np.ndarray,
        weights: np.ndarray,
        objective: Objective,
        time: np.ndarray | None,
        period: float | None,
    ) -> "TargetScaler":
        """Fit the scaler so that the initial output (0, or 1 for Poisson) is the best constant."""
        loss = objective.loss
        lower_bound = np.where((y >= 0).all(axis=0), 0, -np.inf)
        scaler = cls(
            np.zeros(y.shape[1]), np.ones(y.shape[1]), lower_bound, loss == "squared_log_error"
        )
        if time is not None:
            scaler.trend = Trend.fit(
                time, scaler.encode(y, None), weights, period, loss == "poisson"
            )
        detrended = scaler.encode(y, time)
        if loss == "poisson":
            return replace(scaler, scale=np.average(detrended, axis=0, weights=weights))
        max_abs = np.abs(detrended).max(axis=0).clip(1e-300)  # Prevents overflow in the squares.
        if loss in ("absolute_error", "quantile"):
            center = np.quantile(detrended, objective.quantile, axis=0)
            return replace(scaler, mean=center, scale=np.abs(detrended - center).mean(axis=0))
        return replace(
            scaler, mean=detrended.mean(axis=0), scale=(detrended / max_abs).std(axis=0) * max_abs
        )

    def with_extrapolation(self, extrapolation_mode: TrendExtrapolation) -> "TargetScaler":
        return replace(
            self,
            trend=self.trend and replace(self.trend, future=np.array(extrapolation_mode, float)),
        )

    def encode(self, y: np.ndarray, time: np.ndarray | None) -> np.ndarray:
        y = np.log1p(y) if self.is_logarithmic else y
        if self.trend and time is not None:
            offset, factor = self.trend.compute_offset_and_factor(time)
            y = (y - offset) / factor
        return (y - self.mean) / np.where(self.scale, self.scale, 1)

    def decode(self, outputs: np.ndarray, time: np.ndarray | None) -> np.ndarray:
        y = outputs * self.scale + self.mean
        if self.trend and time is not None:
            offset, factor = self.trend.compute_offset_and_factor(time)
            y = offset + factor * y
        return np.maximum(
            np.expm1(y.clip(max=MAX_EXPONENT)) if self.is_logarithmic else y, self.lower_bound
        )
