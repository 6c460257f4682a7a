"""Normalized conformal prediction intervals from out-of-fold residuals.

Each residual is divided by its row's error scale, which depends on the prediction, the inputs, and
the distance from the training range. An interval spans the central quantiles of the normalized
residuals.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from mlp.estimators.array_record import ArrayRecord, declare_array
from mlp.estimators.ensemble.folds import TrainingRows
from mlp.estimators.ensemble.prediction import Ensemble
from mlp.estimators.ensemble.training import EnsembleFitResult
from mlp.estimators.extrapolation import RANGE_DISTANCES
from mlp.estimators.preprocessing.numeric_encoding import (
    EncodedTable,
    EncodingConfig,
    InputEncoder,
    sample_indices,
)
from mlp.estimators.preprocessing.target_scaling import TargetScaler
from mlp.estimators.time_series.drift import compute_total_drift
from mlp.utils.statistics import iterate_chunk_slices
from mlp.utils.validation import validate_float

_ROWS_PER_KNOT, _MAX_KNOTS, _MAX_RESIDUALS = 150, 8, 5000
_MAX_ROWS, _MAX_ELEMENTS = 20_000, 10_000_000  # Limits for fitting the error scale.
_ENCODING_CONFIG = EncodingConfig(bins=12)
# Candidate growth of the error scale per training time span.
_GROWTH_RATES = (1.0, 2.0, 4.0, 8.0, 16.0)
# Standard error of an extrapolated change, as a fraction of that change.
_EXTRAPOLATION_RELATIVE_STD = 0.2
_FORECAST_INFLATION = 1.15  # Allows for distribution shifts that the training rows did not show.
_MAX_DESIGN_EFFECT = 4.0
_FOLD_STD_SAMPLE_ROWS = 1000
_MAE_PER_STD = 0.8  # Mean absolute value of a standard normal variable.
_MIN_VARIANCE_FRACTION = 0.5  # Averaging folds keeps at least this fraction of one fold's variance.


@dataclass
class ResidualModel(ArrayRecord):
    """The error scale model and the normalized residuals of one target."""

    # Ascending predictions, and the error scale at each.
    knots: np.ndarray = declare_array("float64", 2)
    relative: np.ndarray = declare_array("float64")  # Normalized residuals, sorted.
    # The remaining fields are empty if the scale depends only on the prediction.
    slopes: np.ndarray = declare_array("float64")  # Of the log error scale, per input.
    limits: np.ndarray = declare_array("float64")  # Bounds on `inputs @ slopes`.
    disagreement: np.ndarray = declare_array("float64")  # Typical and maximum `fold_std`.
    growth: np.ndarray = declare_array("float64")  # One element: scale growth per time span.

    def predict_scale(self, predicted: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        error_scale = np.interp(predicted, *self.knots.T)
        if len(self.slopes):
            error_scale *= np.exp((inputs @ self.slopes).clip(*self.limits))
        return error_scale

    def adjust_for_averaging(self, error_scale: np.ndarray, fold_std: np.ndarray) -> np.ndarray:
        """Convert the `error_scale` of one fold to that of the average of all folds.

        Averaging removes the variance between folds. An unusually large `fold_std` indicates an
        out-of-distribution row, and increases the scale instead.
        """
        typical_std, max_std = self.disagreement
        averaged_variance = error_scale**2 - (_MAE_PER_STD * fold_std.clip(max=typical_std)) ** 2
        excess_std = (fold_std - max_std).clip(0)
        return np.sqrt(
            np.maximum(averaged_variance, _MIN_VARIANCE_FRACTION * error_scale**2) + excess_std**2
        )

    def get_quantiles(self, coverage: float) -> tuple[float, float]:
        """Return the lower and upper residual quantiles for `coverage`, extended to include 0."""
        tail = (
            1 - validate_float("coverage", coverage, exclusive_minimum=0, exclusive_maximum=1)
        ) / 2
        rank = math.floor(tail * (len(self.relative) + 1) + 1e-9)
        if rank < 1:
            raise ValueError(
                f"{len(self.relative)} holdout residuals are too few for "
                f"coverage={coverage:g}. Lower coverage, or train on more rows."
            )
        return min(0, self.relative[rank - 1]), max(0, self.relative[-rank])


@dataclass
class ConformalIntervals:
    targets: list[ResidualModel]
    features: InputEncoder | None  # Encodes the inputs of the error scale model.

    @classmethod
    def fit(cls, rows: TrainingRows, fit_result: EnsembleFitResult) -> "ConformalIntervals":
        ensemble, fold_arrays = fit_result.ensemble, []
        sample = fit_result.folds[-1].table.take(
            sample_indices(fit_result.folds[-1].train_indices, _MAX_ROWS)
        )
        features = InputEncoder.fit(sample, _ENCODING_CONFIG, fit_result.one_hot_categories)
        rows_per_fold = min(_MAX_ROWS, _MAX_ELEMENTS // features.width) // len(fit_result.folds)
        for fold in fit_result.folds:
            indices = sample_indices(
                np.flatnonzero(rows.weights[fold.holdout_indices]), rows_per_fold + 1
            )
            table = fold.table.take(fold.holdout_indices[indices])
            predicted, y = fold.predicted[indices], rows.y[fold.holdout_indices[indices]]
            factor, horizon = _evaluate_trend(fold.target_scaler, ensemble.time_column_index, table)
            fold_arrays.append(
                (predicted / factor, (y - predicted) / factor, horizon, features.transform(table))
            )
        predicted, errors, horizon, inputs = map(np.concatenate, zip(*fold_arrays, strict=True))
        del fold_arrays  # As large as `inputs`.
        sample_prediction = ensemble.predict_engineered(sample.sample(_FOLD_STD_SAMPLE_ROWS), 1)
        groups, targets = rows.splitter.groups, []
        # Residuals within a group are correlated, which reduces the effective sample size.
        design_effect = (
            1.0 if groups is None else min(_MAX_DESIGN_EFFECT, len(groups) / len(np.unique(groups)))
        )
        for j in range(errors.shape[1]):
            residual_model = _fit_residual_model(
                predicted[:, j], errors[:, j], inputs, design_effect
            )
            relative = errors[:, j] / residual_model.predict_scale(predicted[:, j], inputs)
            if ensemble.time_column_index is not None:
                residual_model.growth[0] = _fit_error_growth(relative, horizon)
                relative /= 1 + residual_model.growth[0] * horizon
                # Symmetrize: the sign of past forecast bias does not predict future bias.
                relative = _FORECAST_INFLATION * np.concatenate([relative, -relative])
            quantile_indices = np.linspace(0, len(relative) - 1, min(len(relative), _MAX_RESIDUALS))
            residual_model.relative = np.sort(relative)[quantile_indices.round().astype(int)]
            residual_model.disagreement = np.quantile(
                sample_prediction.fold_std[:, j], [0.75, 0.98]
            )
            targets.append(residual_model)
        return cls(targets, features)

    def predict(
        self, ensemble: Ensemble, table: EncodedTable, coverage: float, n_jobs: int | None
    ) -> np.ndarray:
        """Return the lower and upper bounds, shaped (rows, targets, 2)."""
        assert ensemble.target_scaler is not None
        relative = np.array(
            [residual_model.get_quantiles(coverage) for residual_model in self.targets]
        )
        values, error_scale = self._predict_with_scales(ensemble, table, n_jobs)
        extrapolation_margin = (
            _EXTRAPOLATION_RELATIVE_STD
            * ndtri((1 + coverage) / 2)
            * _compute_extrapolated_change(ensemble, table, values)
        )
        widths = np.hypot(error_scale[..., None] * relative, extrapolation_margin[..., None])
        bounds = values[..., None] + widths * [-1, 1]
        return np.maximum(bounds, ensemble.target_scaler.lower_bound[:, None])

    def validate(self, ensemble: Ensemble, row: EncodedTable) -> None:
        """Raise `ValueError` if the loaded residual models are invalid for `ensemble`."""
        is_valid = all(
            (residual_model.knots[:, 1] >= 0).all()
            and (np.diff(residual_model.relative) >= 0).all()
            for residual_model in self.targets
        )
        if not (is_valid and np.isfinite(self._predict_with_scales(ensemble, row, 1)).all()):
            raise ValueError("its intervals are malformed.")

    def _predict_with_scales(
        self, ensemble: Ensemble, table: EncodedTable, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions and their error scales, both shaped (rows, targets)."""
        table = ensemble.derived.transform(table)
        values, fold_std = ensemble.predict_engineered(table, n_jobs)
        factor, horizon = _evaluate_trend(ensemble.target_scaler, ensemble.time_column_index, table)
        error_scale = factor.copy()
        for chunk in iterate_chunk_slices(
            table.n_rows, self.features.width if self.features else 1
        ):
            rows = table.take(chunk)
            inputs = self.features.transform(rows) if self.features else np.empty(0)
            for j, residual_model in enumerate(self.targets):
                target_scale = error_scale[chunk, j]
                target_scale *= residual_model.predict_scale(
                    values[chunk, j] / factor[chunk, j], inputs
                )
                if ensemble.extrapolation:
                    target_scale[:] = residual_model.adjust_for_averaging(
                        target_scale, fold_std[chunk, j]
                    )
                    distances = np.abs(
                        ensemble.extrapolation.compute_distances(rows.numeric_features)
                    )
                    if ensemble.time_column_index is not None:
                        distances[:, ensemble.time_column_index] = 0
                    max_distance = distances.clip(max=RANGE_DISTANCES[2]).max(axis=1, initial=0)
                    target_scale *= 1 + max_distance
                    target_scale *= 1 + residual_model.growth[0] * horizon[chunk]
        return values, error_scale


def _evaluate_trend(
    target_scaler: TargetScaler | None, time_column_index: int | None, table: EncodedTable
) -> tuple[np.ndarray, np.ndarray]:
    """Return the trend's error multiplier, shaped (rows, targets), and each row's horizon."""
    assert target_scaler is not None
    ones = np.ones((table.n_rows, len(target_scaler.mean)))
    if target_scaler.trend is None:
        return ones, np.zeros(table.n_rows)
    time = table.numeric_features[:, time_column_index]
    factor = (
        ones if target_scaler.is_logarithmic else target_scaler.trend.compute_relative_factor(time)
    )
    return factor, target_scaler.trend.compute_horizon(time)


def _fit_residual_model(
    predicted: np.ndarray, errors: np.ndarray, inputs: np.ndarray, design_effect: float
) -> ResidualModel:
    """Fit the error scale by backfitting a term in `inputs` and a term in `predicted`."""
    empty = np.empty(0)
    if not len(errors):
        return ResidualModel(np.array([[0.0, 1.0]]), empty, empty, empty, empty, np.zeros(1))
    magnitudes = np.abs(errors) + (0.005 * np.abs(errors).mean() or 1.0)
    groups = np.array_split(
        np.argsort(predicted),
        np.clip(int(len(magnitudes) / design_effect) // _ROWS_PER_KNOT, 1, _MAX_KNOTS),
    )
    log_factors = np.zeros(len(magnitudes))

    def compute_knots() -> np.ndarray:
        residuals = magnitudes / np.exp(log_factors)
        return np.array([(predicted[group].mean(), residuals[group].mean()) for group in groups])

    for _ in range(2):
        slopes = _fit_stepwise_regression(
            inputs, np.log(magnitudes / np.interp(predicted, *compute_knots().T)), design_effect
        )
        log_factors = inputs @ slopes
    return ResidualModel(
        compute_knots(),
        empty,
        slopes,
        np.array([log_factors.min(), log_factors.max()]),
        empty,
        np.zeros(1),
    )


def _fit_stepwise_regression(inputs: np.ndarray, y: np.ndarray, design_effect: float) -> np.ndarray:
    """Return sparse slopes by forward selection, while the next input is significant."""
    centered = inputs - inputs.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0).clip(1e-3)
    z_threshold = math.sqrt(2 * math.log(2 * inputs.shape[1])) + 0.5  # In standard errors.
    slopes, selected, residuals = np.zeros(inputs.shape[1]), list[int](), y - y.mean()
    for _ in range(min(20, len(y) // 30)):
        projections = np.abs(residuals.astype(np.float32) @ centered) / norms
        if projections.max() <= z_threshold * math.sqrt(design_effect) * residuals.std() + 1e-6:
            break
        selected.append(int(projections.argmax()))
        slopes[selected] = np.linalg.lstsq(centered[:, selected], y - y.mean())[0]
        residuals = y - y.mean() - centered[:, selected] @ slopes[selected]
    return slopes


def _compute_extrapolated_change(
    ensemble: Ensemble, table: EncodedTable, values: np.ndarray
) -> np.ndarray:
    """Return the magnitude of each prediction's extrapolated component, before damping."""
    target_scaler, extrapolation = ensemble.target_scaler, ensemble.extrapolation
    assert target_scaler is not None
    if extrapolation is None:
        return np.zeros_like(values)
    distances = extrapolation.compute_distances(table.numeric_features).clip(
        -RANGE_DISTANCES[2], RANGE_DISTANCES[2]
    )
    change = distances.clip(0) @ np.abs(extrapolation.above)
    change -= distances.clip(max=0) @ np.abs(extrapolation.below)
    change *= target_scaler.scale
    if target_scaler.trend:
        time = table.numeric_features[:, ensemble.time_column_index]
        drift = compute_total_drift(
            ensemble.drifts, table.category_codes, target_scaler.trend.compute_horizon(time)
        )
        change = change + np.abs(drift) * target_scaler.scale
        _, factor = target_scaler.trend.compute_offset_and_factor(time)
        change = change * factor + target_scaler.trend.compute_change(time)
    return change * (1 + values) if target_scaler.is_logarithmic else change


def _fit_error_growth(relative: np.ndarray, horizon: np.ndarray) -> float:
    """Return the maximum-likelihood growth rate of the error scale with `horizon`."""

    def compute_cost(growth: float) -> float:
        factor = 1 + growth * horizon
        return np.log(np.abs(relative / factor).mean() + 1e-300) + np.log(factor).mean()

    return min(_GROWTH_RATES, key=compute_cost)
