"""Base class of the classifier and the regressor: fitting, scoring, explanation and saving."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mlp.data import frames
from mlp.estimators import files, training_table, validation
from mlp.estimators.ensemble import training
from mlp.estimators.ensemble.config import HyperparameterOverrides
from mlp.estimators.ensemble.folds import TrainingRows
from mlp.estimators.ensemble.prediction import Ensemble
from mlp.estimators.ensemble.training import EnsembleFitResult
from mlp.estimators.files import FittedState
from mlp.estimators.inspection import shapley
from mlp.estimators.inspection.importance import compute_permutation_importance
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable
from mlp.estimators.targets import (
    ClassificationTarget,
    RegressionTarget,
    Scores,
    Target,
    compute_baseline_scores,
    squeeze_target_axis,
)
from mlp.estimators.training_table import ColumnsCallback, LabeledData, PreprocessedData
from mlp.serialization import container
from mlp.tables.encoding.encoder import Columns
from mlp.utils import parallel, random
from mlp.utils.atomic_write import PathLike
from mlp.utils.memory import release_unused_memory
from mlp.utils.validation import validate_float, validate_integer

_LOCAL_OPTIONS = ("device", "engine", "n_jobs", "verbose")  # Machine-specific, so not saved.


class Estimator(BaseEstimator):
    """An MLP ensemble for tables of numbers, categories, dates, text and missing values.

    `MLPClassifier` and `MLPRegressor` document the constructor arguments.

    Attributes:
        columns_: The fitted column encoder, with `.kinds`, `.left_out` and `.identifier`.
        oof_prediction_: The out-of-fold prediction for each training row, or NaN for a row that was
            never held out. It is not saved in model files.
        oof_scores_: The scores of `oof_prediction_`, with the keys of `evaluate`.
        oof_score_: The entry of `oof_scores_` that `score` computes: accuracy or R².
        oof_baseline_: The scores of the best constant prediction on the same rows.
        learning_curve_: The ensemble's loss by epoch, for `plots.learning_curves`.
        n_rows_, n_copies_: The numbers of training rows and of duplicate rows among them.
        device_: The device that holds the networks.
    """

    _target_type: ClassVar[type[ClassificationTarget] | type[RegressionTarget]]
    kind: ClassVar[str]  # The "kind" key of the model file.

    hidden: Sequence[int] | int | None
    epochs: int | None
    learning_rate: float | None
    ensemble_size: int | None
    time: Any
    text: Any
    random_state: Any
    device: str
    engine: str
    n_jobs: int | None
    verbose: bool | int
    state_: FittedState
    oof_prediction_: np.ndarray

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        on_columns: ColumnsCallback = None,
    ) -> Self:
        """Fit the column encoding, train the ensemble, and compute out-of-fold scores.

        Args:
            X: A data frame of any library, an array, or a sparse matrix.
            y: The targets, in row order.
            sample_weight: A weight per row; by default 1. Rows with weight 0 are excluded.
            groups: A group label per row, such as a patient ID. Splits keep each group in one fold,
                so the scores estimate performance on new groups. By default rows are independent.
            on_columns: A callback that receives the fitted columns before training starts.
        """
        data = self._read_data(X, y, sample_weight, groups)
        used_indices, input_row_count = data.used_indices, len(data.y)
        data = data if len(used_indices) == input_row_count else data.take(used_indices)
        target, preprocessed = self._preprocess(data, on_columns)
        preprocessed.warn()
        # Drop the references to the raw table, so that its memory can be freed before training.
        data = data._replace(table=np.empty((len(used_indices), 0)))
        del X
        release_unused_memory(len(used_indices) * len(preprocessed.columns.names))
        self._train(data, target, preprocessed)
        if len(used_indices) < input_row_count:
            used_predictions = self.oof_prediction_
            self.oof_prediction_ = np.full((input_row_count, *used_predictions.shape[1:]), np.nan)
            self.oof_prediction_[used_indices] = used_predictions
        return self

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> Scores:
        """Return the scores of the predictions for `X`, by name. The first is the loss.

        Args:
            X, y: The rows and their targets, as for `fit`.
            sample_weight: A weight for each row; by default 1.
        """
        data = self._read_evaluation_data(X, y, sample_weight)
        return self.target_.scores(
            data.y, self._predict_outputs(self._encode(data.table)), data.weights
        )

    def permutation_importance(self, X: Any, y: Any, *, n_repeats: int = 3) -> pd.Series:
        """Return the increase in loss when each column is permuted, in descending order.

        Pass held-out rows: on training rows the importance also reflects overfitting.

        Args:
            X, y: The rows and their targets, as for `fit`.
            n_repeats: The number of permutations per column. Default 3.
        """
        data = self._read_evaluation_data(X, y, None)
        objective, encoded_y = self.target_.objective, self.target_.encode(data.y)
        return compute_permutation_importance(
            lambda table: objective.score(self._predict_outputs(table), encoded_y, None),
            self._encode(data.table),
            self.columns_,
            validate_integer("n_repeats", n_repeats, 1),
            random.create_generator(self._resolve_seed(), random.RandomStream.ORDER),
        )

    def explain(self, X: Any, output: Any = None) -> pd.DataFrame:
        """Return approximate Shapley values, shaped (rows, columns); in log-odds for classes.

        Each row's values sum to its prediction minus `result.attrs["base_value"]`.

        Args:
            X: The rows.
            output: The class label or target to explain. The default is the positive class for
                binary and each row's predicted class for multiclass problems. Required for several
                targets.
        """
        table = training_table.to_dense_table(X)
        attributions, base_value = shapley.explain(
            self._fitted_state, self._encode(table), output, self.n_jobs
        )
        result = pd.DataFrame(attributions, getattr(table, "index", None), self.columns_.names)
        result.attrs["base_value"] = base_value
        return result

    def save(self, path: PathLike) -> None:
        """Save the model with its encoding and labels to `path`. Load it with `mlp.load`."""
        container.write_container(
            path, *files.pack(self.kind, get_saved_options(self), self._fitted_state)
        )

    @property
    def columns_(self) -> Columns:
        return self._fitted_state.columns

    @property
    def ensemble_(self) -> Ensemble:
        return self._fitted_state.ensemble

    @property
    def target_(self) -> Any:
        return self._fitted_state.target

    @property
    def target_name_(self) -> str | None:
        return self._fitted_state.target_name

    @property
    def oof_scores_(self) -> Scores:
        return self._fitted_state.oof_scores

    @property
    def oof_score_(self) -> float:
        return self.oof_scores_["accuracy" if self.target_.n_classes else "r2"]

    @property
    def n_rows_(self) -> int | None:
        return self._fitted_state.n_rows

    @property
    def n_copies_(self) -> int:
        return self._fitted_state.duplicate_count

    @property
    def device_(self) -> str:
        return str(self.ensemble_.networks[0].device)

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.columns_.named:
            raise AttributeError("feature_names_in_ is undefined: X had no column names in fit.")
        return np.array(self.columns_.names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._target_type is RegressionTarget
        return tags

    @property
    def _fitted_state(self) -> FittedState:
        if "state_" not in vars(self):
            check_is_fitted(self, "state_")
        return self.state_

    def _cross_validate(self, x: Any, y: Any, folds: Any, **options: Any) -> Any:
        return validation.cross_validate(self, x, y, folds, **options)

    # The steps of `fit`, which `cross_validate` also calls.

    def _read_data(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> LabeledData:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return LabeledData.read(X, y, sample_weight, groups, self._target_type.read)

    def _preprocess(
        self, data: LabeledData, on_columns: ColumnsCallback = None, columns: Columns | None = None
    ) -> tuple[Target, PreprocessedData]:
        self._validate_hyperparameters()
        columns = columns or training_table.fit_columns(data, self.time, self.text)
        target = self._fit_target(data)
        class_weights = self._compute_class_weights(data, target)
        preprocessed = training_table.prepare(data, columns, target, class_weights, self.time)
        if on_columns:
            on_columns(columns)
        return target, preprocessed

    def _train(self, data: LabeledData, target: Target, preprocessed: PreprocessedData) -> None:
        rows = preprocessed.rows
        execution_config = training.ExecutionConfig(
            self.device, self.engine, self.n_jobs, bool(self.verbose)
        )
        fit_result = training.fit(
            rows, self._validate_hyperparameters(), self._resolve_seed(), execution_config
        )
        state = FittedState(
            columns=preprocessed.columns,
            target=target,
            target_name=data.target_names[0] if len(data.target_names) == 1 else None,
            ensemble=fit_result.ensemble,
            background=shapley.sample_background(rows.table, preprocessed.columns),
            n_rows=len(data.y),
            duplicate_count=preprocessed.duplicate_count,
        )
        predicted = np.full((len(data.y), fit_result.folds[0].predicted.shape[1]), np.nan)
        constants = []
        for fold in fit_result.folds:
            predicted[fold.holdout_indices] = fold.predicted
            constant = rows.objective.compute_best_constant(
                rows.y[fold.train_indices], rows.weights[fold.train_indices]
            )
            constants.append(np.broadcast_to(constant, fold.predicted.shape))
        holdout_indices = np.concatenate([fold.holdout_indices for fold in fit_result.folds])
        y = data.y[holdout_indices]
        weights = None if data.weights is None else data.weights[holdout_indices]
        score_options = self._finalize_fit(state, rows, fit_result)
        state.oof_scores = target.scores(y, predicted[holdout_indices], weights, **score_options)
        self.oof_baseline_ = compute_baseline_scores(target, y, np.concatenate(constants), weights)
        self.state_, self.learning_curve_ = state, fit_result.learning_curve
        self.oof_prediction_ = squeeze_target_axis(predicted)

    def _fit_target(self, data: LabeledData) -> Target:
        raise NotImplementedError

    def _compute_class_weights(self, data: LabeledData, target: Any) -> np.ndarray | None:
        return None

    def _finalize_fit(
        self, state: FittedState, rows: TrainingRows, fit_result: EnsembleFitResult
    ) -> dict[str, Any]:
        """Calibrate on the out-of-fold predictions; return keyword arguments for `scores`."""
        raise NotImplementedError

    def _read_evaluation_data(self, X: Any, y: Any, sample_weight: Any) -> LabeledData:
        if names := getattr(self.target_, "names", None):
            y = frames.select_columns_by_name(y, names, "y")
        return self._read_data(X, y, sample_weight, None)

    def _encode(self, X: Any, warn: bool = True) -> EncodedTable:
        columns, table = self.columns_, training_table.to_dense_table(X)
        if isinstance(table, np.ndarray) and table.shape[1] != self.n_features_in_:
            raise ValueError(  # scikit-learn's checks match this exact text.
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the training columns, in order."
            )
        if not len(table):
            raise ValueError("X has no rows to predict. Pass at least 1 row.")
        return training_table.encode(columns, table, warn)

    def _predict_outputs(self, table: EncodedTable) -> np.ndarray:
        return self.ensemble_.predict(table, self.n_jobs)

    def _validate_hyperparameters(self) -> HyperparameterOverrides:
        parallel.resolve_job_count(self.n_jobs)
        widths = None if self.hidden is None else np.ravel(np.array(self.hidden, object))
        rate, size = self.learning_rate, self.ensemble_size
        return HyperparameterOverrides(
            hidden=None
            if widths is None
            else tuple(validate_integer("hidden", width, 1) for width in widths),
            epochs=None if self.epochs is None else validate_integer("epochs", self.epochs, 1),
            learning_rate=None
            if rate is None
            else validate_float("learning_rate", rate, exclusive_minimum=0),
            ensemble_size=None if size is None else validate_integer("ensemble_size", size, 1),
        )

    def _resolve_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31 - 1))
        return random.resolve_seed(
            None
            if self.random_state is None
            else validate_integer("random_state", self.random_state)
        )


def get_saved_options(model: Estimator) -> dict[str, Any]:
    """Return the constructor arguments that are saved in a model file."""
    return {name: value for name, value in model.get_params().items() if name not in _LOCAL_OPTIONS}
