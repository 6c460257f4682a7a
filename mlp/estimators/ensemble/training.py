"""Ensemble fitting: folds, network training, model selection and out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from mlp.callbacks.history import History
from mlp.data.splits import Split
from mlp.engines.devices import UploadCache
from mlp.estimators.ensemble.blending import HoldoutOutputs, ModelSelection, select_model
from mlp.estimators.ensemble.config import (
    MIN_TRAIN_FRACTION,
    TIME_SERIES_FOLD_COUNT,
    HyperparameterOverrides,
    choose_ensemble_config,
    resolve_trainer_options,
)
from mlp.estimators.ensemble.folds import Fold, FoldBuilder, TrainingRows, find_season_period
from mlp.estimators.ensemble.learning_curve import compute_learning_curve
from mlp.estimators.ensemble.members import MemberConfig
from mlp.estimators.ensemble.networks import NetworkTask, TrainedNetwork, compute_checkpoint_epochs
from mlp.estimators.ensemble.prediction import Ensemble
from mlp.estimators.extrapolation import Extrapolation
from mlp.estimators.preprocessing.feature_engineering import EngineeredFeatures
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, EncodingConfig, InputEncoder
from mlp.estimators.preprocessing.target_scaling import TargetScaler
from mlp.model_selection.tasks import run_tasks
from mlp.utils import parallel, random
from mlp.utils.exceptions import DivergenceError, Option, OptionError
from mlp.utils.memory import release_unused_memory

_SIGNIFICANCE = 0.02
_HALF_LIFE = 0.6  # Of the row weights, as a fraction of the training time span.


class ExecutionConfig(NamedTuple):
    device: Any
    engine: str
    n_jobs: int | None
    show_progress: bool


class FoldPrediction(NamedTuple):
    """The out-of-fold predictions for one fold's holdout rows."""

    train_indices: np.ndarray
    holdout_indices: np.ndarray
    predicted: np.ndarray
    table: EncodedTable  # All rows, with this fold's engineered features.
    target_scaler: TargetScaler | None


class EnsembleFitResult(NamedTuple):
    ensemble: Ensemble
    folds: list[FoldPrediction]
    learning_curve: History
    one_hot_categories: np.ndarray


@dataclass
class _TrainedFold:
    """One fold's trained networks, one per member."""

    fold: Fold
    features: list[InputEncoder]
    networks: list[TrainedNetwork]


def fit(
    rows: TrainingRows,
    overrides: HyperparameterOverrides,
    seed: int,
    execution_config: ExecutionConfig,
) -> EnsembleFitResult:
    if rows.objective.n_classes and (rows.weights == 1).all():
        rows = rows._replace(weights=_balance_insignificant_imbalance(rows.y[:, 0].astype(int)))
    try:
        return _EnsembleFitter(rows, overrides, seed, execution_config).run()
    except DivergenceError as error:
        raise DivergenceError(
            "Training diverged: the weights are too large or not finite. Lower ",
            Option("learning_rate"),
            ", or leave it unset.",
        ) from error


def _balance_insignificant_imbalance(labels: np.ndarray) -> np.ndarray:
    """Return class-balancing row weights if a chi-square test finds no imbalance, else ones.

    Folds are stratified, so predicting a chance majority would bias the out-of-fold score upwards.
    """
    counts = np.bincount(labels)
    chi_square = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    is_insignificant = chdtrc(len(counts) - 1, chi_square) > _SIGNIFICANCE
    return (counts.mean() / counts)[labels] if is_insignificant else np.ones(len(labels))


class _EnsembleFitter:
    def __init__(
        self,
        rows: TrainingRows,
        overrides: HyperparameterOverrides,
        seed: int,
        execution_config: ExecutionConfig,
    ) -> None:
        self.rows, self.seed, self.execution_config = rows, seed, execution_config
        self.is_time_series = rows.time_column_index is not None
        self.config = choose_ensemble_config(
            rows.table, rows.objective.count_units(rows.y), self.is_time_series, overrides
        )
        self.trainer_options = resolve_trainer_options(
            execution_config.device,
            execution_config.engine,
            benefits_from_gpu=self.config.benefits_from_gpu,
        )
        self.period = find_season_period(rows)
        self.splits = self._create_splits(require_all_folds=overrides.ensemble_size is not None)
        self.fold_builder = FoldBuilder(rows, self.period, self.config.one_hot_categories, seed)
        self._networks: dict[tuple[int, MemberConfig], TrainedNetwork] = {}
        self._encoders: dict[tuple[int, EncodingConfig], InputEncoder] = {}
        self._n_tasks, self._uploads = 0, UploadCache()

    def run(self) -> EnsembleFitResult:
        config, rows = self.config, self.rows
        fold_tasks = [partial(self.fold_builder.build_fold, *split) for split in self.splits]
        self.folds = parallel.run_in_threads(fold_tasks, self.execution_config.n_jobs)
        release_unused_memory(self.folds[0].table.engineered_features.size)
        n_scored = len(self.folds) - 1 if self.is_time_series else len(self.folds)
        if self.is_time_series:
            self.folds += self.folds[-1:] * (config.refit_count - 1)
        members = config.members
        if config.needs_trial:
            members = config.select_members_by_trial(partial(self._run_trial, n_scored - 1))
        trained = self._train_folds(range(len(self.folds)), members)
        release_unused_memory(rows.table.numeric_features.size + rows.table.category_codes.size)
        scored_folds, final_folds = trained[:n_scored], trained[n_scored:] or trained

        holdout_outputs = list(map(self._collect_holdout_outputs, scored_folds))
        selections = [
            select_model(
                rows.objective,
                rows.splitter.get_selection_folds(holdout_outputs, fold_index),
                holdout_outputs[fold_index],
            )
            for fold_index in range(n_scored)
        ]
        results = list(map(self._predict_fold, scored_folds, selections))
        ensemble = self._build_ensemble(
            final_folds, select_model(rows.objective, holdout_outputs, holdout_outputs[0])
        )
        ensemble.derived = self.fold_builder.fit_engineered_features()
        if ensemble.target_scaler:
            ensemble.extrapolation = Extrapolation.fit(
                final_folds[0].fold.table,
                lambda t: ensemble.predict_scaled(t, 1).values,
                self.fold_builder.time_proxy_indices,
            )
        epochs = compute_checkpoint_epochs(members[0].epochs, config.n_checkpoints)
        pairs = [(item.fold, item.networks) for item in scored_folds]
        curve = compute_learning_curve(rows, pairs, selections, epochs)
        return EnsembleFitResult(ensemble, results, curve, self.config.one_hot_categories)

    def _create_splits(self, require_all_folds: bool) -> list[Split]:
        """Return the splits. For time series, an extra last split trains on all rows."""
        splitter, config = self.rows.splitter, self.config
        if self.is_time_series:
            assert splitter.time is not None
            # A fold must train on a full seasonal period to be representative of the final model.
            first_period_fraction = (
                splitter.time <= splitter.time.min() + (self.period or 0)
            ).mean()
            train_fraction = max(MIN_TRAIN_FRACTION, float(first_period_fraction))
            splits = splitter.make_available_folds(
                TIME_SERIES_FOLD_COUNT, self.seed, train_fraction
            )
        else:
            splits = splitter.make_available_folds(config.fold_count, self.seed)[
                : config.used_fold_count
            ]
        if not splits:
            raise ValueError(
                f"Cannot create a holdout fold from {splitter.format_summary()}. "
                "Pass rows with more distinct groups or time values."
            )
        if self.is_time_series:
            return [*splits, (np.arange(splitter.n_rows), np.arange(0))]
        if require_all_folds and len(splits) < config.used_fold_count:
            raise OptionError(
                "This ",
                Option("ensemble_size"),
                f" needs {config.used_fold_count} folds, but there are only "
                f"{splitter.format_summary()}.",
            )
        return splits

    def _run_trial(self, fold_index: int, members: list[MemberConfig]) -> list[float]:
        """Return each member's holdout error on fold `fold_index`, at its best checkpoint."""
        objective = self.rows.objective
        holdout_outputs = self._collect_holdout_outputs(self._train_folds([fold_index], members)[0])
        losses = holdout_outputs.compute_losses(objective).min(axis=(1, 2))
        return (np.sqrt(losses) if objective.is_squared else losses).tolist()

    def _train_folds(
        self, fold_indices: Sequence[int], members: list[MemberConfig]
    ) -> list[_TrainedFold]:
        """Train `members` on each of `fold_indices`, reusing the networks of earlier trials."""
        pending = [(n, m) for n in fold_indices for m in members if (n, m) not in self._networks]
        tasks = [self._create_task(*item) for item in pending]
        results = run_tasks(
            tasks, self.execution_config.n_jobs, bar=self.execution_config.show_progress
        )
        self._networks |= dict(zip(pending, results, strict=True))
        return [
            _TrainedFold(
                self.folds[fold_index],
                [self._get_encoder(fold_index, member) for member in members],
                [self._networks[fold_index, member] for member in members],
            )
            for fold_index in fold_indices
        ]

    def _create_task(self, fold_index: int, member: MemberConfig) -> NetworkTask:
        rows, fold = self.rows, self.folds[fold_index]
        self._n_tasks += 1
        weights = rows.weights
        if rows.splitter.time is not None:  # Weight recent rows more: they resemble future rows.
            time = rows.splitter.time
            age = (time[fold.train_indices].max() - time).clip(0) / (
                np.ptp(time[fold.train_indices]) or 1
            )
            weights = weights * 0.5 ** (age / _HALF_LIFE)
            weights /= weights[fold.train_indices].mean()
        return NetworkTask(
            member,
            rows.objective,
            self._get_encoder(fold_index, member),
            fold.table,
            fold.y,
            weights=None if (weights == 1).all() else weights,
            prior=fold.prior,
            train_indices=fold.train_indices,
            validation_indices=np.concatenate([fold.validation_indices, fold.train_sample_indices]),
            batch_size=self.config.batch_size,
            n_checkpoints=self.config.n_checkpoints,
            seed=random.derive_seed(self.seed, random.RandomStream.FOLD, self._n_tasks),
            trainer_options=self.trainer_options,
            uploads=self._uploads,
        )

    def _get_encoder(self, fold_index: int, member: MemberConfig) -> InputEncoder:
        """Return the cached input encoder. Folds share one, except for time series splits."""
        fold_index = min(fold_index, len(self.splits) - 1) if self.is_time_series else 0
        if (key := (fold_index, member.encoding_config)) not in self._encoders:
            fold = self.folds[fold_index]
            table = fold.table.take(fold.train_indices) if self.is_time_series else fold.table
            self._encoders[key] = InputEncoder.fit(
                table,
                member.encoding_config,
                self.config.one_hot_categories,
                n_binned=1 if self.period else 0,
            )
        return self._encoders[key]

    def _collect_holdout_outputs(self, trained: _TrainedFold) -> HoldoutOutputs:
        rows, validation_indices = self.rows, trained.fold.validation_indices
        outputs = np.array(
            [network.outputs[:, : len(validation_indices)] for network in trained.networks]
        )
        return HoldoutOutputs(
            outputs,
            rows.y[validation_indices],
            rows.weights[validation_indices],
            rows.get_time(validation_indices),
            trained.fold.target_scaler,
            trained.fold.prior,
            trained.fold.compute_drift(validation_indices, rows.get_time(validation_indices)),
        )

    def _build_ensemble(self, folds: list[_TrainedFold], selection: ModelSelection) -> Ensemble:
        """Restore the selected checkpoints of `folds`, and combine them into an `Ensemble`."""
        trainers = [
            [trained.networks[member].restore_checkpoint(checkpoint) for trained in folds]
            for member, checkpoint in enumerate(selection.checkpoints)
        ]
        target_scaler = folds[0].fold.target_scaler
        return Ensemble(
            self.rows.objective,
            EngineeredFeatures(),
            folds[0].features,
            trainers,
            selection.blend_weights,
            offset=selection.compute_offset(folds[0].fold.prior),
            target_scaler=target_scaler and selection.apply_to_scaler(target_scaler),
            time_column_index=self.rows.time_column_index,
            drifts=folds[0].fold.drifts,
        )

    def _predict_fold(self, trained: _TrainedFold, selection: ModelSelection) -> FoldPrediction:
        fold, model = trained.fold, self._build_ensemble([trained], selection)
        predicted = model.predict_engineered(
            fold.table.take(fold.holdout_indices), self.execution_config.n_jobs
        ).values
        return FoldPrediction(
            fold.train_indices, fold.holdout_indices, predicted, fold.table, model.target_scaler
        )
