"""Per-series drift: each category's slope in time, in addition to the global trend.

The networks fit the level of a series at the end of training. The drift extrapolates from there.
"""

from dataclasses import dataclass

import numpy as np

from mlp.estimators.array_record import ArrayRecord, declare_array

_MIN_EXPLAINED_FRACTION = 0.02  # Of the within-category variance, explained by the slopes.
_MIN_ROWS = 3


@dataclass
class Drift(ArrayRecord):
    column: np.ndarray = declare_array("int64")  # One element: the categorical column's index.
    # Change in each output per training time span, by code. The last row is for unseen codes.
    slopes: np.ndarray = declare_array("float64", None)

    def get_slopes(self, codes: np.ndarray) -> np.ndarray:
        return self.slopes[codes[:, self.column[0]].clip(max=len(self.slopes) - 1)]


def fit_drifts(codes: np.ndarray, relative_time: np.ndarray, y: np.ndarray) -> list[Drift]:
    """Fit per-category slopes to the detrended `y`, column by column on the residuals."""
    drifts, y = [], y.astype(float)
    for column, column_codes in enumerate(codes.T):
        counts = np.bincount(column_codes)
        time = _center_by_category(relative_time, column_codes)
        time_squares = np.bincount(column_codes, time**2)
        is_estimable = (counts >= _MIN_ROWS) & (time_squares > 1e-9)
        if is_estimable.sum() < 2:
            continue
        slopes = np.zeros((len(counts) + 1, y.shape[1]))
        for j, residuals in enumerate(_center_by_category(values, column_codes) for values in y.T):
            products = np.bincount(column_codes, time * residuals)[is_estimable]
            explained = (products**2 / time_squares[is_estimable]).sum()
            noise_variance = (residuals @ residuals - explained) / max(
                1, len(y) - (counts > 0).sum() - is_estimable.sum()
            )
            excess_explained = explained - noise_variance * is_estimable.sum()
            if excess_explained > _MIN_EXPLAINED_FRACTION * (residuals @ residuals):
                # The shrinkage is the noise variance divided by the between-slope variance.
                prior = noise_variance * time_squares[is_estimable].sum() / excess_explained
                slopes[:-1][is_estimable, j] = products / (time_squares[is_estimable] + prior)
        if slopes.any():
            drifts.append(Drift(np.array([column]), slopes))
            y = y - slopes[column_codes] * time[:, None]
    return drifts


def compute_total_drift(drifts: list[Drift], codes: np.ndarray, horizon: np.ndarray) -> np.ndarray:
    """Return the drift of each output over `horizon`, shaped (rows, outputs or 1)."""
    return sum(drift.get_slopes(codes) for drift in drifts) * horizon[:, None]


def _center_by_category(values: np.ndarray, column_codes: np.ndarray) -> np.ndarray:
    return (
        values
        - (np.bincount(column_codes, values) / np.bincount(column_codes).clip(1))[column_codes]
    )
