"""Trend and seasonality of a target, and their extrapolation beyond the training period."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlp.estimators.array_record import ArrayRecord, declare_array
from mlp.estimators.time_series.seasonality import compute_phase

ADDITIVE, MULTIPLICATIVE, EXPONENTIAL = range(3)  # How trend and residual combine.
MAX_HORIZON = 3.0  # In training time spans.
MAX_EXPONENT = 700.0
MIN_FACTOR = 0.05
_FORM_PENALTY = 3.0  # The log-likelihood gain that each more complex form requires.
_MAX_HARMONICS = 6
_MIN_MULTIPLICATIVE_ROWS = 10
_MAX_ROWS = 100_000


class TrendExtrapolation(NamedTuple):
    """How a trend is extrapolated."""

    slope_damping: float  # The fraction of the slope that is kept.
    is_compounding: bool = False  # Whether exponential growth stays exponential or becomes linear.
    drift_damping: float = 0.5  # The fraction of each series' drift that is kept.


TREND_EXTRAPOLATIONS = (
    TrendExtrapolation(1.0),
    TrendExtrapolation(1.0, is_compounding=True),
    *map(TrendExtrapolation, (0.75, 0.5, 0.25, 0.0)),
)


@dataclass
class Trend(ArrayRecord):
    """A line and Fourier terms per target, in time normalized to [-1, 0] over the training rows."""

    times: np.ndarray = declare_array("float64")  # Last training time, time span, period.
    lines: np.ndarray = declare_array("float64", 3)  # The form, the value at 0, and the slope.
    season: np.ndarray = declare_array("float64", None)  # Sine, then cosine coefficients.
    future: np.ndarray = declare_array("float64")  # The fields of `TrendExtrapolation`.

    @classmethod
    def fit(
        cls,
        time: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        period: float | None,
        is_rate: bool,
    ) -> "Trend":
        """Fit a trend per column of `y`. With `is_rate`, detrended targets stay non-negative."""
        times = np.array([time.max(), np.ptp(time) or 1.0, period or 1.0])
        timestamps = np.unique(time)
        n_harmonics = 0
        if period and len(timestamps) > 1:
            steps = period / np.median(np.diff(timestamps))
            n_harmonics = int(min(_MAX_HARMONICS, steps / 2 + 0.1, len(timestamps) / 8))
        subsample = slice(None, None, 1 + len(time) // _MAX_ROWS)
        relative_time = (time[subsample] - times[0]) / times[1]
        fourier_terms = _compute_fourier_terms(time[subsample], times[2], n_harmonics)
        fits = [
            _fit_trend(relative_time, fourier_terms, column[subsample], weights[subsample], is_rate)
            for column in y.T
        ]
        lines, seasons = (np.array(part, float) for part in zip(*fits, strict=True))
        return cls(times, lines, seasons, np.array(TREND_EXTRAPOLATIONS[0], float))

    def compute_horizon(self, time: np.ndarray) -> np.ndarray:
        """Return the time since the end of training, as a fraction of the training span."""
        return self.normalize_time(time).clip(0)

    def compute_level(self, time: np.ndarray) -> np.ndarray:
        """Return the trend level, shaped (rows, targets). NaN means the last training time."""
        relative_time = self.normalize_time(time)[:, None]
        clipped_time, (form, last_value, slope) = relative_time.clip(-1, 0), self.lines.T
        slope_damping, is_compounding, _ = self.future
        extrapolated = slope * slope_damping * (relative_time - clipped_time)
        if not is_compounding:
            extrapolated = np.where(
                (form == EXPONENTIAL) & (extrapolated > 0),
                np.log1p(extrapolated.clip(0)),
                extrapolated,
            )
        line = last_value + slope * clipped_time + extrapolated
        level = np.where(form == EXPONENTIAL, np.exp(line.clip(max=MAX_EXPONENT)), line)
        return np.where(form == MULTIPLICATIVE, np.maximum(level, MIN_FACTOR * last_value), level)

    def compute_offset_and_factor(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset and factor at `time`, where target = offset + factor * detrended."""
        imputed_time = np.where(np.isnan(time), self.times[0], time)
        season = (
            _compute_fourier_terms(imputed_time, self.times[2], self.season.shape[1] // 2)
            @ self.season.T
        )
        level, is_additive = self.compute_level(time), self.lines[:, 0] == ADDITIVE
        factor = level * (1 + season).clip(MIN_FACTOR)
        return np.where(is_additive, level + season, 0), np.where(is_additive, 1, factor)

    def compute_relative_factor(self, time: np.ndarray) -> np.ndarray:
        """Return the error scale at `time` relative to that at the end of training."""
        is_additive, last_value = self.lines[:, 0] == ADDITIVE, self.compute_level(self.times[:1])
        return np.where(
            is_additive, 1, self.compute_level(time) / np.where(is_additive, 1, last_value)
        ).clip(0.1)

    def compute_change(self, time: np.ndarray) -> np.ndarray:
        """Return the absolute change since training under undamped linear extrapolation."""
        form, last_value, slope = self.lines.T
        rate = np.where(
            form == EXPONENTIAL, slope * np.exp(last_value * (form == EXPONENTIAL)), slope
        )
        return np.outer(self.compute_horizon(time), np.abs(rate))

    def normalize_time(self, time: np.ndarray) -> np.ndarray:
        return np.nan_to_num((time - self.times[0]) / self.times[1]).clip(
            -1 - MAX_HORIZON, MAX_HORIZON
        )


def _compute_fourier_terms(time: np.ndarray, period: float, n_harmonics: int) -> np.ndarray:
    angles = np.outer(compute_phase(time, period), 2 * np.pi * np.arange(1, n_harmonics + 1))
    return np.hstack([np.sin(angles), np.cos(angles)])


def _fit_trend(
    relative_time: np.ndarray,
    fourier_terms: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    is_rate: bool,
) -> tuple[tuple, np.ndarray]:
    """Return the maximum-likelihood (form, last value, slope), and the Fourier coefficients."""
    inputs = np.column_stack([np.ones(len(y)), relative_time, fourier_terms])
    # A small ridge penalty keeps unidentifiable Fourier coefficients at zero.
    penalty = np.diag(np.r_[1e-9, 1e-9, np.full(fourier_terms.shape[1], 1e-3)]) * weights.sum()
    normal_matrix = (inputs.T * weights) @ inputs + penalty

    def solve_least_squares(values: np.ndarray) -> np.ndarray:
        mean = np.average(values, weights=weights)
        solution = np.linalg.solve(normal_matrix, inputs.T @ (weights * (values - mean)))
        solution[0] += mean
        return solution

    def fit_multiplicative(form: int, line: np.ndarray, level: np.ndarray) -> tuple:
        season = solve_least_squares(y / level)[2:] / np.average(y / level, weights=weights)
        factor = level * (1 + fourier_terms @ season).clip(MIN_FACTOR)
        cost = len(y) * np.log((y / factor).std() + 1e-300) + np.log(factor).sum()
        return cost + form * _FORM_PENALTY, (form, *line[:2]), season

    additive_fit, candidates = solve_least_squares(y), []
    if not is_rate:
        cost = len(y) * np.log((y - inputs @ additive_fit).std() + 1e-300)
        candidates.append((cost, (ADDITIVE, *additive_fit[:2]), additive_fit[2:]))
    if y.min() >= 0 and y.any() and len(y) >= _MIN_MULTIPLICATIVE_ROWS:
        if (level := inputs[:, :2] @ additive_fit[:2]).min() > 0.1 * y.mean():
            candidates.append(fit_multiplicative(MULTIPLICATIVE, additive_fit, level))
        if y.all() or not candidates:
            log_fit = solve_least_squares(np.log(y if y.all() else y + 0.1 * y.mean()))
            candidates.append(
                fit_multiplicative(EXPONENTIAL, log_fit, np.exp(inputs[:, :2] @ log_fit[:2]))
            )
    if not candidates:
        return (MULTIPLICATIVE, 1.0, 0.0), np.zeros(fourier_terms.shape[1])
    return min(candidates, key=lambda form: form[0])[1:]
