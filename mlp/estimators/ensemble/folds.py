"""Training rows and per-fold preprocessing: target scaling, engineered features and drift."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlp.data.splits import Splitter
from mlp.estimators.objective import Objective
from mlp.estimators.preprocessing.feature_engineering import EngineeredFeatures, FeatureEngineer
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, sample_indices
from mlp.estimators.preprocessing.target_scaling import TargetScaler
from mlp.estimators.time_series.drift import Drift, compute_total_drift, fit_drifts
from mlp.estimators.time_series.seasonality import find_period

_MAX_TARGET_PROJECTIONS = (
    32  # More classes or targets are randomly projected to this many for feature engineering.
)
_MAX_VALIDATION_ELEMENTS = 100_000  # In the validation outputs of one checkpoint.
_MAX_VALIDATION_ROWS = 10_000
_MAX_TRAIN_SAMPLE_ROWS = 500  # Training rows predicted for the learning curve.
_MIN_TIME_CORRELATION = 0.95


class TrainingRows(NamedTuple):
    table: EncodedTable
    y: np.ndarray  # Targets, or class indices shaped (rows, 1).
    weights: np.ndarray  # Normalized to mean 1.
    objective: Objective
    splitter: Splitter
    date_indices: list[int]  # The numeric features that count days.
    time_column_index: int | None  # Index into the numeric features.
    # For scoring: outliers are included, and class weights are not applied.
    scoring_y: np.ndarray
    scoring_weights: np.ndarray

    def get_time(self, rows: np.ndarray | slice) -> np.ndarray | None:
        return (
            None
            if self.time_column_index is None
            else self.table.numeric_features[rows, self.time_column_index]
        )


@dataclass
class Fold:
    train_indices: np.ndarray
    holdout_indices: np.ndarray
    validation_indices: np.ndarray  # A sample of `holdout_indices`.
    train_sample_indices: np.ndarray  # A sample of `train_indices`.
    target_scaler: TargetScaler | None
    prior: np.ndarray  # The initial outputs, and the blend's shrinkage target.
    table: EncodedTable  # All rows, with engineered features fitted on `train_indices`.
    y: np.ndarray  # The scaled targets of all rows.
    drifts: list[Drift]

    def compute_drift(self, rows: np.ndarray, time: np.ndarray | None) -> np.ndarray | float:
        """Return the per-series drift of `rows` since the end of training; 0 without a trend."""
        if time is None or not (self.target_scaler and self.target_scaler.trend):
            return 0.0
        return compute_total_drift(
            self.drifts,
            self.table.category_codes[rows],
            self.target_scaler.trend.compute_horizon(time),
        )


class FoldBuilder:
    """Builds folds. For time series, each fold fits a trend on its training rows only."""

    def __init__(
        self, rows: TrainingRows, period: float | None, one_hot_categories: np.ndarray, seed: int
    ) -> None:
        self._rows, self._period = rows, period
        self.target_scaler, self._y = self._scale_targets(np.arange(len(rows.y)))
        self.time_proxy_indices = _find_time_proxies(rows)
        self._feature_engineer = FeatureEngineer(
            rows.table,
            _project_targets(self._y, rows.objective),
            rows.weights,
            rows.splitter,
            seasons=[(rows.time_column_index, period)]
            if rows.time_column_index is not None and period
            else [],
            one_hot_categories=one_hot_categories,
            date_indices=rows.date_indices,
            time_proxy_indices=self.time_proxy_indices,
            seed=seed,
        )

    def build_fold(self, train_indices: np.ndarray, holdout_indices: np.ndarray) -> Fold:
        rows = self._rows
        target_scaler, y = (
            (self.target_scaler, self._y)
            if rows.time_column_index is None
            else self._scale_targets(train_indices)
        )
        engineered_features = self._feature_engineer.cross_fit(
            train_indices, holdout_indices, _project_targets(y[train_indices], rows.objective)
        )
        units = rows.objective.count_units(y)
        validation_indices = sample_indices(
            holdout_indices, min(_MAX_VALIDATION_ROWS, _MAX_VALIDATION_ELEMENTS // units)
        )
        train_sample_indices = sample_indices(
            train_indices, min(_MAX_TRAIN_SAMPLE_ROWS, _MAX_VALIDATION_ELEMENTS // units)
        )
        # Folds that are averaged must share one prior.
        prior_indices = slice(None) if rows.time_column_index is None else train_indices
        prior = rows.objective.compute_prior(y[prior_indices], rows.weights[prior_indices])
        table = rows.table._replace(engineered_features=engineered_features)
        drifts = []
        if target_scaler and target_scaler.trend:
            relative_time = target_scaler.trend.normalize_time(
                table.numeric_features[train_indices, rows.time_column_index]
            )
            drifts = fit_drifts(
                table.category_codes[train_indices], relative_time, y[train_indices]
            )
        return Fold(
            train_indices,
            holdout_indices,
            validation_indices,
            train_sample_indices,
            target_scaler,
            prior,
            table,
            y,
            drifts,
        )

    def fit_engineered_features(self) -> EngineeredFeatures:
        return self._feature_engineer.build_transformer(
            _project_targets(self._y, self._rows.objective)
        )

    def _scale_targets(self, train_indices: np.ndarray) -> tuple[TargetScaler | None, np.ndarray]:
        rows, objective = self._rows, self._rows.objective
        if objective.n_classes:
            return None, rows.y
        y, weights = rows.y[train_indices], rows.weights[train_indices]
        target_scaler = TargetScaler.fit(
            y, weights, objective, rows.get_time(train_indices), self._period
        )
        return target_scaler, target_scaler.encode(rows.y, rows.get_time(slice(None))).astype(
            np.float32
        )


def find_season_period(rows: TrainingRows) -> float | None:
    """Return the seasonal period of the targets, or None if there is none."""
    if (time := rows.get_time(slice(None))) is None:
        return None
    y = rows.y
    if not rows.objective.n_classes:
        y = TargetScaler.fit(y, rows.weights, rows.objective, time, None).encode(y, time)
    return find_period(
        time,
        _project_targets(y, rows.objective)[:, -1],
        rows.time_column_index in rows.date_indices,
    )


def _project_targets(y: np.ndarray, objective: Objective) -> np.ndarray:
    """Return targets or one-hot classes, randomly projected if there are too many columns."""
    size = objective.n_classes if objective.n_classes > 2 else y.shape[1]
    if size <= _MAX_TARGET_PROJECTIONS:
        projection = np.eye(size, dtype=np.float32)
    else:
        projection = np.random.default_rng(0).standard_normal(
            (size, _MAX_TARGET_PROJECTIONS), np.float32
        )
    return projection[y[:, 0].astype(int)] if objective.n_classes > 2 else y @ projection


def _find_time_proxies(rows: TrainingRows) -> list[int]:
    """Return the indices of numeric features collinear with time, such as a year column."""
    if rows.time_column_index is None:
        return []
    values = np.nan_to_num(rows.table.sample(_MAX_VALIDATION_ROWS).numeric_features)
    values = values / np.abs(values).max(axis=0).clip(1e-300)
    values -= values.mean(axis=0)
    norms = np.linalg.norm(values, axis=0)
    products = np.abs(values[:, rows.time_column_index] @ values)
    return np.flatnonzero(
        products >= _MIN_TIME_CORRELATION * norms * norms[rows.time_column_index]
    ).tolist()
