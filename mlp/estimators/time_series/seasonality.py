"""Detection of the seasonal period of a time series."""

import numpy as np

_COMMON_PERIODS = (4, 5, 7, 12, 24, 48, 52, 168, 365.25)  # In steps of the time column.
_PHASE_BINS = 24
_MIN_F_STATISTIC = 4.0  # Between-phase variance divided by within-phase variance.
_MAX_STEPS = 1_000_000
PHASE_SHIFT = 1e-3  # Prevents rounding from wrapping phase 0 to phase 1.


def compute_phase(time: np.ndarray, period: float) -> np.ndarray:
    """Return the phase of each `time` within `period`, in [0, 1)."""
    return (time / period + PHASE_SHIFT) % 1


def find_period(time: np.ndarray, y: np.ndarray, is_date: bool) -> float | None:
    """Return the period that best explains the detrended `y`, or None if none is significant.

    With `is_date`, only periods longer than a week are considered, as weekday and hour are already
    features.
    """
    timestamps, indices = np.unique(time, return_inverse=True)
    if len(timestamps) < 2 * _COMMON_PERIODS[0]:
        return None
    means = np.bincount(indices, y) / np.bincount(indices)
    means -= means.mean()
    span = timestamps[-1] - timestamps[0]
    step = max(float(np.median(np.diff(timestamps))), span / _MAX_STEPS)
    step = span / round(span / step)  # Prevents accumulated error from rounded timestamps.
    resampled = np.bincount(np.rint((timestamps - timestamps[0]) / step).astype(int), means)
    fft_size = 8 * len(resampled)  # Zero padding interpolates the spectrum.
    # Three full cycles are required to distinguish a period from random drift.
    min_frequency_index = 3 * 8
    peak_period = fft_size / (
        min_frequency_index
        + np.abs(np.fft.rfft(resampled, fft_size))[min_frequency_index:].argmax()
    )
    common_periods = [365.25] if is_date else [1.0, *(step * n for n in _COMMON_PERIODS)]
    best_period, best_f = None, _MIN_F_STATISTIC
    for period in [*common_periods, step * round(peak_period), step * peak_period]:
        if max(1.9 * step, 8 * is_date) < period <= span / 1.5:
            f_statistic = _compute_f_statistic(
                (timestamps - timestamps[0] + step / 2) / period, means, period / step
            )
            if f_statistic > best_f:
                # A later candidate must be clearly better.
                best_period = float(period)
                best_f = 1.2 * f_statistic
    return best_period


def _compute_f_statistic(cycles: np.ndarray, values: np.ndarray, steps_per_period: float) -> float:
    n_bins = min(_PHASE_BINS, round(steps_per_period))
    bins = (cycles % 1 * n_bins).astype(int)
    explained = (np.bincount(bins, values) ** 2 / np.bincount(bins).clip(1)).sum()
    within_squares = max(values @ values - explained, 1e-9 * explained, 1e-300)
    return float(explained / (n_bins - 1) / (within_squares / max(1, len(values) - n_bins)))
