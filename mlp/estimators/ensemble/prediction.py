"""The fitted ensemble, which maps an encoded table to predictions."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from mlp.engines.devices import allows_threads
from mlp.estimators.extrapolation import Extrapolation
from mlp.estimators.objective import Objective
from mlp.estimators.preprocessing.feature_engineering import EngineeredFeatures
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, InputEncoder
from mlp.estimators.preprocessing.target_scaling import TargetScaler
from mlp.estimators.time_series.drift import Drift, compute_total_drift
from mlp.estimators.time_series.trend import TrendExtrapolation
from mlp.training.trainer import Trainer, get_learner
from mlp.utils import parallel
from mlp.utils.statistics import iterate_chunk_slices


class Prediction(NamedTuple):
    values: np.ndarray  # Float64, shaped (rows, classes or targets).
    fold_std: np.ndarray  # Standard deviation across folds. It has 0 columns for classification.


@dataclass
class Ensemble:
    """Blends the members within each fold, and averages the folds."""

    objective: Objective
    derived: EngineeredFeatures
    features: list[InputEncoder]  # By member.
    trainers: list[list[Trainer]]  # By member, then by fold.
    blend_weights: np.ndarray  # A weight per member.
    offset: np.ndarray  # Added to each blend; one value per output unit.
    target_scaler: TargetScaler | None = None  # None for classification.
    extrapolation: Extrapolation | None = None
    time_column_index: int | None = None  # Index into the numeric features.
    drifts: list[Drift] = field(default_factory=list)

    @property
    def networks(self) -> list[Trainer]:
        return [trainer for member in self.trainers for trainer in member]

    def predict(self, table: EncodedTable, n_jobs: int | None) -> np.ndarray:
        """Return probabilities or targets in their original units, shaped (rows, outputs)."""
        return self.predict_engineered(self.derived.transform(table), n_jobs).values

    def predict_engineered(self, table: EncodedTable, n_jobs: int | None) -> Prediction:
        """Predict a `table` whose engineered features are already computed."""
        outputs, fold_std = self.predict_scaled(table, n_jobs)
        if self.target_scaler is None:
            return Prediction(outputs, fold_std)
        if self.extrapolation:
            outputs += self.extrapolation.compute_shifts(table.numeric_features)
        time = (
            None
            if self.time_column_index is None
            else table.numeric_features[:, self.time_column_index]
        )
        if (trend := self.target_scaler.trend) and time is not None:
            outputs += TrendExtrapolation(*trend.future).drift_damping * compute_total_drift(
                self.drifts, table.category_codes, trend.compute_horizon(time)
            )
        values = self.target_scaler.decode(outputs, time)
        return Prediction(values, self.target_scaler.decode(outputs + fold_std, time) - values)

    def predict_scaled(self, table: EncodedTable, n_jobs: int | None) -> Prediction:
        """Return probabilities or scaled targets, without extrapolation, drift or trend."""
        n_targets = len(self.target_scaler.mean) if self.target_scaler else 0
        n_outputs = n_targets or self.objective.n_classes
        result = Prediction(
            np.empty((table.n_rows, n_outputs)), np.empty((table.n_rows, n_targets))
        )

        def predict_chunk(chunk: slice) -> None:
            inputs = [features.transform(table.take(chunk)) for features in self.features]
            fold_outputs = []
            for trainers in zip(*self.trainers, strict=True):
                members = zip(self.blend_weights, trainers, inputs, strict=True)
                blended = sum(
                    weight * get_learner(trainer).predict(x).astype(float)
                    for weight, trainer, x in members
                )
                fold_outputs.append(self.objective.apply_activation(blended + self.offset))
            result.values[chunk] = np.mean(fold_outputs, axis=0)
            if n_targets:
                result.fold_std[chunk] = np.std(fold_outputs, axis=0)

        max_width = max(4 * n_outputs, *(features.width for features in self.features))
        tasks = [
            partial(predict_chunk, chunk)
            for chunk in iterate_chunk_slices(table.n_rows, max_width // 4)
        ]
        if len(tasks) == 1:
            tasks[0]()
            return result
        for trainer in self.networks:  # Select engines before the threads start, to avoid a race.
            get_learner(trainer).engine()
        is_thread_safe = allows_threads(self.networks[0].device)
        parallel.run_in_threads(tasks, n_jobs if is_thread_safe else 1)
        return result
