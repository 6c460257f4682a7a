"""The scikit-learn estimators for raw tables."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from mlp.data.class_weights import compute_class_weights
from mlp.estimators import files, thresholds
from mlp.estimators.base import Estimator
from mlp.estimators.ensemble.folds import TrainingRows
from mlp.estimators.ensemble.training import EnsembleFitResult, FoldPrediction
from mlp.estimators.files import FittedState
from mlp.estimators.inspection.intervals import ConformalIntervals
from mlp.estimators.objective import REGRESSION_LOSSES
from mlp.estimators.targets import ClassificationTarget, RegressionTarget, squeeze_target_axis
from mlp.estimators.training_table import LabeledData
from mlp.serialization.container import Metadata, Tensors
from mlp.tables.cells import as_text, quote_values
from mlp.utils.exceptions import DataWarning, Option, OptionError
from mlp.utils.validation import validate_choice, validate_float


class MLPClassifier(ClassifierMixin, Estimator):
    """A classifier for raw tables and any label type. `Estimator` lists the fitted attributes.

    Args:
        hidden: The hidden layer widths. If None, the default, this and the next three
            hyperparameters are selected from the data.
        epochs: The maximum epochs per network, and the length of the learning rate schedule.
        learning_rate: AdamW's peak learning rate.
        ensemble_size: The number of networks.
        class_weight: "balanced", or a mapping from some or all labels to weights. By default 1
            each.
        threshold: For two classes, the minimum probability at which `positive_class_` is predicted;
            or "f1" or "balanced_accuracy", to tune it out of fold. By default the more probable
            class is predicted.
        time: The date or numeric column that orders the rows, for predicting later rows. Scores
            then come from time series splits. By default none.
        text: Columns to treat as free text, in addition to the detected ones. By default none.
        random_state: Seeds the folds, initialization, shuffling and dropout. By default unseeded.
        device: "auto", the default, selects a GPU for a fit of more than a few CPU seconds.
        engine: As for `Trainer`; by default "auto".
        n_jobs: The number of threads, by default one per core. Results do not depend on it.
        verbose: Whether to show a progress bar. Default False.

    >>> x = [[size] for size in range(60)]
    >>> model = MLPClassifier(random_state=0).fit(x, ["small"] * 30 + ["large"] * 30)
    >>> model.predict([[5], [50]]).tolist()
    ['small', 'large']
    """

    _target_type, kind = ClassificationTarget, "classifier"

    def __init__(
        self,
        hidden: Sequence[int] | int | None = None,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        ensemble_size: int | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        threshold: float | str | None = None,
        time: str | int | None = None,
        text: Sequence[str | int] | str | None = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "auto",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.hidden = hidden
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.ensemble_size = ensemble_size
        self.class_weight = class_weight
        self.threshold = threshold
        self.time = time
        self.text = text
        self.random_state = random_state
        self.device = device
        self.engine = engine
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def classes_(self) -> np.ndarray:
        return self.target_.labels

    @property
    def positive_class_(self) -> Any:
        """The class that `threshold`, the scores and `explain` refer to; None unless binary."""
        return self.classes_.tolist()[self.target_.positive] if len(self.classes_) == 2 else None

    @property
    def threshold_(self) -> float | None:
        return self.target_.threshold

    def predict(self, X: Any) -> np.ndarray:
        """Return a label per row of `X`: the most probable, or by `threshold_` if it is set."""
        probabilities = self.predict_proba(X)
        return self.classes_[self.target_.select_classes(probabilities)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return class probabilities for `X`, shaped (rows, classes), in `classes_` order."""
        return self._predict_outputs(self._encode(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Args:
            X, y: The rows and their targets, as for `fit`.
            sample_weight: A weight for each row; by default 1.
        """
        data = self._read_evaluation_data(X, y, sample_weight)
        predicted = self.target_.select_classes(self.predict_proba(data.table))
        # A label unseen in training, as can happen in a fold, counts as misclassified.
        expected = self.target_.encode(data.y, unknown=-1)[:, 0]
        return float(np.average(predicted == expected, weights=data.weights))

    def _fit_target(self, data: LabeledData) -> ClassificationTarget:
        classes = ClassificationTarget.fit(data.y)
        if self.threshold is None:
            return classes
        if isinstance(self.threshold, str):
            validate_choice("threshold", self.threshold, thresholds.RULES)
        else:
            classes.threshold = validate_float(
                "threshold", self.threshold, exclusive_minimum=0, exclusive_maximum=1
            )
        if classes.n_classes > 2:
            raise OptionError(
                Option("threshold"),
                f" requires two classes, but y has {classes.n_classes:,}. "
                "Leave it unset, or weight the classes with ",
                Option("class_weight"),
                ".",
            )
        return classes

    def _compute_class_weights(
        self, data: LabeledData, target: ClassificationTarget
    ) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        codes = target.encode(data.y)[:, 0].astype(int)
        weights = self.class_weight
        if isinstance(weights, Mapping):
            weights = _index_class_weights(weights, target)
        return compute_class_weights(weights, codes, target.n_classes, data.weights)

    def _finalize_fit(
        self, state: FittedState, rows: TrainingRows, fit_result: EnsembleFitResult
    ) -> dict[str, Any]:
        classes = state.target
        assert isinstance(classes, ClassificationTarget)
        rule, fold_predictions = self.threshold if isinstance(self.threshold, str) else None, []
        for fold_index, fold in enumerate(fit_result.folds):
            if rule:
                selection_folds = rows.splitter.get_selection_folds(fit_result.folds, fold_index)
                classes.threshold = _select_threshold(rule, classes.positive, selection_folds, rows)
            fold_predictions.append(classes.select_classes(fold.predicted))
        if rule:
            classes.threshold = _select_threshold(rule, classes.positive, fit_result.folds, rows)
        predicted_classes = np.concatenate(fold_predictions)
        holdout_indices = np.concatenate([fold.holdout_indices for fold in fit_result.folds])
        self.oof_labels_ = classes.labels[predicted_classes[np.argsort(holdout_indices)]]
        return {"predicted_classes": predicted_classes}


def _select_threshold(
    rule: str, positive: int, folds: list[FoldPrediction], rows: TrainingRows
) -> float:
    if not folds:
        return 0.5
    holdout_indices = np.concatenate([fold.holdout_indices for fold in folds])
    probabilities = np.concatenate([fold.predicted[:, positive] for fold in folds])
    is_positive = rows.y[holdout_indices, 0] == positive
    return thresholds.find_best_threshold(
        rule, is_positive, probabilities, rows.scoring_weights[holdout_indices]
    )


def _index_class_weights(
    class_weight: Mapping[Any, float], classes: ClassificationTarget
) -> dict[int, float]:
    """Return `class_weight` keyed by class index.

    A weighted class may be absent, as in a fold. A misspelled label raises `OptionError`.
    """
    names, weights = list(map(as_text, classes.labels.tolist())), {}
    for label, weight in class_weight.items():
        weight = validate_float(f"class_weight[{label!r}]", weight, exclusive_minimum=0)
        if (class_index := classes.find_class_index(label)) is not None:
            weights[class_index] = weight
    unweighted = [
        name.lower() for class_index, name in enumerate(names) if class_index not in weights
    ]
    for label in class_weight:
        if classes.find_class_index(label) is not None:
            continue
        message = f" names {label!r}, but the labels are {quote_values(names)}."
        is_other_type = isinstance(label, str) != isinstance(classes.labels[0], str)
        if unweighted and (is_other_type or as_text(label).lower() in unweighted):
            raise OptionError(Option("class_weight"), message)
        if unweighted:
            warnings.warn(f"class_weight{message}", DataWarning, stacklevel=5)
    return weights


class MLPRegressor(RegressorMixin, Estimator):
    """A single- or multi-target regressor for raw tables. `Estimator` lists the fitted attributes.

    Args:
        loss: "squared_error", the default, predicts the mean. "absolute_error" predicts the median,
            "quantile" another quantile, and "poisson" the mean of counts. "squared_log_error"
            minimises the RMSLE.
        quantile: With `loss="quantile"`, the quantile to predict, between 0 and 1.
        time: The date or numeric column that orders the rows, for forecasting. Trend and
            seasonality are then extrapolated, and scores come from time series splits.
        hidden, epochs, learning_rate, ensemble_size, text: As for `MLPClassifier`.
        random_state, device, engine, n_jobs, verbose: As for `MLPClassifier`.

    >>> model = MLPRegressor(random_state=0).fit([[x] for x in range(100)], range(0, 200, 2))
    >>> model.predict([[50]]).round(-1).tolist()
    [100.0]
    """

    _target_type, kind = RegressionTarget, "regressor"

    def __init__(
        self,
        hidden: Sequence[int] | int | None = None,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        ensemble_size: int | None = None,
        loss: str = "squared_error",
        quantile: float | None = None,
        time: str | int | None = None,
        text: Sequence[str | int] | str | None = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "auto",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.hidden = hidden
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.ensemble_size = ensemble_size
        self.loss = loss
        self.quantile = quantile
        self.time = time
        self.text = text
        self.random_state = random_state
        self.device = device
        self.engine = engine
        self.n_jobs = n_jobs
        self.verbose = verbose

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions for `X` in the target's units, shaped (rows,) or (rows, targets)."""
        return squeeze_target_axis(self._predict_outputs(self._encode(X)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return the lower and upper bounds of conformal prediction intervals.

        The shape is (rows, 2), or (rows, targets, 2) for several targets.

        Args:
            X: The rows.
            coverage: The approximate fraction of new targets inside their intervals, between 0 and
                1. Default 0.9.
        """
        intervals = self._fitted_state.intervals
        assert intervals is not None
        return squeeze_target_axis(
            intervals.predict(self.ensemble_, self._encode(X), coverage, self.n_jobs)
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R².

        Args:
            X, y: The rows and their targets, as for `fit`.
            sample_weight: A weight for each row; by default 1.
        """
        data = self._read_evaluation_data(X, y, sample_weight)
        return float(super().score(data.table, data.y, data.weights))

    def _fit_target(self, data: LabeledData) -> RegressionTarget:
        loss, quantile = validate_choice("loss", self.loss, REGRESSION_LOSSES), 0.5
        if loss == "quantile":
            if self.quantile is None:
                raise OptionError(
                    Option("loss", loss),
                    " requires a quantile, such as ",
                    Option("quantile", 0.9),
                    ".",
                )
            quantile = validate_float(
                "quantile", self.quantile, exclusive_minimum=0, exclusive_maximum=1
            )
        elif self.quantile is not None:
            raise OptionError(Option("quantile"), " requires ", Option("loss", "quantile"), ".")
        names = data.target_names if len(data.target_names) > 1 else None
        return RegressionTarget(data.y.shape[1], loss, quantile, names)

    def _finalize_fit(
        self, state: FittedState, rows: TrainingRows, fit_result: EnsembleFitResult
    ) -> dict[str, Any]:
        state.intervals = ConformalIntervals.fit(rows, fit_result)
        return {}


def unpack(
    document: Metadata, tensors: Tensors, *, device: Any, engine: str, **custom_options: Any
) -> Estimator:
    """Deserialize an estimator from the document and tensors that `Estimator.save` wrote."""
    if custom_options:
        raise ValueError(
            f"it holds an estimator, to which {' and '.join(custom_options)} does not apply."
        )
    estimator_class = MLPClassifier if document["kind"] == "classifier" else MLPRegressor
    options, state = files.unpack(document, tensors, device, engine)
    model = estimator_class(**options, device=device, engine=engine)
    model.state_ = state
    return model
