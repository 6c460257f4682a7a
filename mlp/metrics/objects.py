"""Keras's metric classes. As in Keras, multiple outputs are pooled (micro-averaged)."""

import math
from functools import partial

import numpy as np
import torch

from mlp import activations
from mlp.metrics import functions
from mlp.metrics.base import Metric, NamedMetric, OutputSpec, score_with_one_hot
from mlp.metrics.functions import Function, get_canonical_name
from mlp.utils.validation import (
    to_snake_case,
    validate_boolean,
    validate_choice,
    validate_float,
    validate_integer,
)


class _ParameterlessMetric(NamedMetric):
    """A metric class whose only option is `name`."""

    def _get_canonical_name(self) -> str:
        built_in_class = next(cls for cls in type(self).__mro__ if cls.__module__ == __name__)
        return get_canonical_name(to_snake_case(built_in_class.__name__))


class MeanAbsoluteError(_ParameterlessMetric):
    """The mean absolute error.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [MeanAbsoluteError(name="score")]
    """


class MeanSquaredError(_ParameterlessMetric):
    """The mean squared error.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [MeanSquaredError(name="score")]
    """


class RootMeanSquaredError(_ParameterlessMetric):
    """The root of the mean squared error.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [RootMeanSquaredError(name="score")]
    """


class MeanAbsolutePercentageError(_ParameterlessMetric):
    """The mean absolute error in percent of the target.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [MeanAbsolutePercentageError(name="score")]
    """


class MeanSquaredLogarithmicError(_ParameterlessMetric):
    """The MSE of `log(1 + value)`.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [MeanSquaredLogarithmicError(name="score")]
    """


class R2Score(_ParameterlessMetric):
    """R², averaged over the outputs.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [R2Score(name="score")]
    """


class CategoricalAccuracy(_ParameterlessMetric):
    """Accuracy against one-hot rows.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [CategoricalAccuracy(name="score")]
    """


class SparseCategoricalAccuracy(_ParameterlessMetric):
    """Accuracy against class indices.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [SparseCategoricalAccuracy(name="score")]
    """


class _ClassificationMetric(Metric):
    """A metric for targets that are 0 or 1. Class indices are one-hot encoded first."""

    direction: int | None = 1

    def bind(self, y: np.ndarray, outputs: OutputSpec) -> Function:
        self._check_class_targets(y, outputs)
        function = self._make_scorer(outputs)
        return function if y.shape[1] == outputs.units else partial(score_with_one_hot, function)

    def _make_scorer(self, outputs: OutputSpec) -> Function:
        return self


class TopKCategoricalAccuracy(_ClassificationMetric):
    """The fraction of rows whose true class is among the `k` largest outputs.

    Args:
        k: The number of largest outputs to consider. Default 5.
        name: The name in the logs.

    >>> TopKCategoricalAccuracy(2)(np.array([[0, 1, 0]]), np.array([[0.5, 0.3, 0.2]]))
    1.0
    """

    is_row_mean = True

    def __init__(self, k: int = 5, name: str | None = None) -> None:
        super().__init__(name)
        self.k = validate_integer("k", k, 1)

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        return float(functions.top_k_categorical_accuracy(y, outputs, self.k))


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """The fraction of rows whose class index is among the `k` largest outputs.

    Args:
        k: The number of largest outputs to consider. Default 5.
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [SparseTopKCategoricalAccuracy(k=3)]
    """


class _ThresholdMetric(_ClassificationMetric):
    """A metric of the decisions `output > threshold`."""

    _decision_threshold: float | None

    def _score_predictions(self, true: np.ndarray, predicted: np.ndarray) -> float:
        raise NotImplementedError

    def _binarize_outputs(self, outputs: np.ndarray, threshold: float | None) -> np.ndarray:
        return outputs > (0.5 if threshold is None else threshold)

    def _score_at_threshold(
        self, threshold: float | None, y: np.ndarray, outputs: np.ndarray
    ) -> float:
        return float(self._score_predictions(y > 0.5, self._binarize_outputs(outputs, threshold)))

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        return self._score_at_threshold(self._decision_threshold, y, outputs)

    def _make_scorer(self, outputs: OutputSpec) -> Function:
        threshold = self._decision_threshold
        if outputs.from_logits and threshold is not None and not 0 < threshold < 1:
            # The threshold applies to logits, but metrics receive probabilities.
            return partial(self._score_at_threshold, (1 + math.tanh(threshold / 2)) / 2)
        return self


class BinaryAccuracy(_ThresholdMetric):
    """The fraction of thresholded outputs that equal their targets.

    Args:
        name: The name in the logs.
        threshold: A probability. Default 0.5. For a model of logits, 0 means the same.

    >>> BinaryAccuracy(threshold=0.8)(np.array([[1], [1]]), np.array([[0.7], [0.9]]))
    0.5
    """

    is_row_mean = True

    def __init__(self, name: str | None = None, *, threshold: float = 0.5) -> None:
        super().__init__(name)
        self.threshold = self._decision_threshold = _validate_threshold(threshold)

    def _score_predictions(self, true: np.ndarray, predicted: np.ndarray) -> float:
        return np.count_nonzero(true == predicted) / true.size


class _ConfusionCount(_ThresholdMetric):
    true: bool
    predicted: bool

    def __init__(self, thresholds: float | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self.thresholds = self._decision_threshold = _validate_threshold(thresholds)

    def _score_predictions(self, true: np.ndarray, predicted: np.ndarray) -> float:
        return float(np.count_nonzero((true == self.true) & (predicted == self.predicted)))


class TruePositives(_ConfusionCount):
    """The number of positives predicted as positive.

    Args:
        thresholds: An output above it counts as positive. Default 0.5.
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [TruePositives(0.3)]
    """

    direction, true, predicted = 1, True, True


class FalsePositives(_ConfusionCount):
    """The number of negatives predicted as positive.

    Args:
        thresholds: An output above it counts as positive. Default 0.5.
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [FalsePositives(0.3)]
    """

    direction, true, predicted = -1, False, True


class TrueNegatives(_ConfusionCount):
    """The number of negatives predicted as negative.

    Args:
        thresholds: An output above it counts as positive. Default 0.5.
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [TrueNegatives(0.3)]
    """

    direction, true, predicted = 1, False, False


class FalseNegatives(_ConfusionCount):
    """The number of positives predicted as negative.

    Args:
        thresholds: An output above it counts as positive. Default 0.5.
        name: The name in the logs. By default the class name in snake case.

    >>> metrics = [FalseNegatives(0.3)]
    """

    direction, true, predicted = -1, True, False


class Precision(_ThresholdMetric):
    """The fraction of predicted positives that are true positives.

    Args:
        thresholds: One threshold. Default 0.5.
        top_k: Predict each row's `top_k` largest outputs instead. Default None.
        class_id: Score only this output. By default all are pooled.
        name: The name in the logs.

    >>> Precision()(np.array([[1], [0]]), np.array([[0.9], [0.8]]))
    0.5
    """

    _canonical_name = "precision"

    def __init__(
        self,
        thresholds: float | None = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.thresholds = self._decision_threshold = _validate_threshold(thresholds)
        self.top_k = None if top_k is None else validate_integer("top_k", top_k, 1)
        self.class_id = None if class_id is None else validate_integer("class_id", class_id)

    def _make_scorer(self, outputs: OutputSpec) -> Function:
        if (self.class_id or 0) >= outputs.units:
            raise ValueError(
                f"class_id must be below {outputs.units}, the number of outputs, "
                f"but is {self.class_id}."
            )
        return super()._make_scorer(outputs)

    def _binarize_outputs(self, outputs: np.ndarray, threshold: float | None) -> np.ndarray:
        if self.top_k is None:
            return super()._binarize_outputs(outputs, threshold)
        ranks = np.argsort(np.argsort(-outputs, axis=1, kind="stable"), axis=1)
        return (ranks < self.top_k) & (outputs > (-math.inf if threshold is None else threshold))

    def _score_predictions(self, true: np.ndarray, predicted: np.ndarray) -> float:
        class_columns = slice(None) if self.class_id is None else self.class_id
        return functions.METRICS[self._canonical_name](
            true[:, class_columns], predicted[:, class_columns]
        )


class Recall(Precision):
    """The fraction of positives that are predicted as positive.

    Args:
        thresholds: One threshold. Default 0.5.
        top_k: Predict each row's `top_k` largest outputs instead. Default None.
        class_id: Score only this output. By default all are pooled.
        name: The name in the logs. By default the class name in snake case.

    >>> Recall()(np.array([[1], [1]]), np.array([[0.9], [0.2]]))
    0.5
    """

    _canonical_name = "recall"


class F1Score(_ThresholdMetric):
    """The harmonic mean of precision and recall.

    Args:
        average: Over several outputs: "micro", "macro" or "weighted". None suits one output.
        threshold: By default 0.5 for one output, and otherwise each row's largest output.
        name: The name in the logs.

    >>> F1Score()(np.array([[1], [0], [1]]), np.array([[0.9], [0.8], [0.1]]))
    0.5
    """

    def __init__(
        self, average: str | None = None, threshold: float | None = None, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.average = average and validate_choice(
            "average", average, ("micro", "macro", "weighted")
        )
        self.threshold = self._decision_threshold = _validate_threshold(threshold)

    def _make_scorer(self, outputs: OutputSpec) -> Function:
        if outputs.units > 1 and not self.average:
            raise ValueError("A metric must return a scalar, so pass F1Score(average='macro').")
        return super()._make_scorer(outputs)

    def _binarize_outputs(self, outputs: np.ndarray, threshold: float | None) -> np.ndarray:
        if threshold is None and outputs.shape[1] > 1:
            return outputs >= outputs.max(1, keepdims=True)
        return super()._binarize_outputs(outputs, threshold)

    def _score_predictions(self, true: np.ndarray, predicted: np.ndarray) -> float:
        f1 = functions.METRICS["f1"]
        if self.average == "micro" or not true.any():
            return f1(true, predicted)
        weights = true.sum(0) if self.average == "weighted" else None
        return float(np.average(list(map(f1, true.T, predicted.T)), weights=weights))


class AUC(_ClassificationMetric):
    """The area under the ROC or PR curve, from evenly spaced thresholds. "auc" is exact.

    Args:
        num_thresholds: Default 200.
        curve: "ROC" (the default), or "PR" for precision against recall.
        name: The name in the logs.
        multi_label: Average over the outputs instead of pooling them. Default False.
        from_logits: True if the model ends without its sigmoid. Default False.

    >>> AUC()(np.array([[0], [1], [0], [1]]), np.array([[0.1], [0.3], [0.5], [0.9]]))
    0.75
    """

    needs_two_classes = True

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        *,
        name: str | None = None,
        multi_label: bool = False,
        from_logits: bool = False,
    ) -> None:
        super().__init__(name)
        self.num_thresholds = validate_integer("num_thresholds", num_thresholds, 2)
        self.curve = validate_choice("curve", str(curve).upper(), ("ROC", "PR"))
        self.multi_label = validate_boolean("multi_label", multi_label)
        self.from_logits = validate_boolean("from_logits", from_logits)

    def _make_scorer(self, outputs: OutputSpec) -> Function:
        return _wrap_with_activation(self, self.from_logits, "sigmoid", outputs)

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        pairs = zip(y.T, outputs.T, strict=True) if self.multi_label else [(y, outputs)]
        areas = [self._compute_area(true.ravel() > 0.5, scores.ravel()) for true, scores in pairs]
        return float(np.mean(areas))

    def _compute_area(self, true: np.ndarray, outputs: np.ndarray) -> float:
        if true.all() or not true.any():
            return math.nan
        # Histogram the outputs between thresholds, and accumulate from the highest bin down.
        n_bins = self.num_thresholds - 1
        bins = (np.ceil(outputs * n_bins) - 1).clip(0, n_bins - 1).astype(int)
        counts = np.bincount(2 * bins + true, minlength=2 * n_bins).reshape(-1, 2)[::-1]
        bin_negatives, bin_positives = counts.T
        negatives_before, positives_before = (counts.cumsum(0) - counts).T
        if self.curve == "ROC":
            u_statistic = (bin_negatives * (positives_before + bin_positives / 2)).sum()
            return u_statistic / bin_positives.sum() / bin_negatives.sum()
        # Within a bin, true positives are assumed linear in predicted positives, and
        # precision is integrated along that line (Davis and Goadrich, 2006).
        bin_counts = bin_positives + bin_negatives
        counts_before = positives_before + negatives_before
        slope = bin_positives / np.maximum(bin_counts, 1)
        log_ratio = np.log1p(bin_counts / np.maximum(counts_before, 1))
        bin_areas = slope * (bin_positives + (positives_before - slope * counts_before) * log_ratio)
        return bin_areas.sum() / bin_positives.sum()


class BinaryCrossentropy(Metric):
    """The cross-entropy of the predicted probabilities, without weights or penalties.

    Args:
        name: The name in the logs.
        from_logits: True if the model ends without its sigmoid. Default False.

    >>> round(BinaryCrossentropy()(np.array([[1]]), np.array([[0.5]])), 3)
    0.693
    """

    direction, is_row_mean = -1, True
    _canonical_name, _activation = "binary_crossentropy", "sigmoid"

    def __init__(self, name: str | None = None, *, from_logits: bool = False) -> None:
        super().__init__(name)
        self.from_logits = validate_boolean("from_logits", from_logits)

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        return float(functions.METRICS[self._canonical_name](y, outputs))

    def bind(self, y: np.ndarray, outputs: OutputSpec) -> Function:
        function = _wrap_with_activation(self, self.from_logits, self._activation, outputs)
        return function if y.shape[1] == outputs.units else partial(score_with_one_hot, function)


class CategoricalCrossentropy(BinaryCrossentropy):
    """The cross-entropy against one-hot rows, without weights or penalties.

    Args:
        name: The name in the logs. By default the class name in snake case.
        from_logits: True if the model ends without its softmax. Default False.

    >>> metrics = [CategoricalCrossentropy()]
    """

    _canonical_name, _activation = "categorical_crossentropy", "softmax"


class SparseCategoricalCrossentropy(CategoricalCrossentropy):
    """The cross-entropy against class indices, without weights or penalties.

    Args:
        name: The name in the logs. By default the class name in snake case.
        from_logits: True if the model ends without its softmax. Default False.

    >>> metrics = [SparseCategoricalCrossentropy()]
    """


def _wrap_with_activation(
    metric: Metric, from_logits: bool, activation: str, outputs: OutputSpec
) -> Function:
    """Return `metric`, preceded by `activation` if it would otherwise receive logits."""
    if from_logits and outputs.activation and not outputs.from_logits:
        raise ValueError(
            f"The model ends in {outputs.activation}, so it gives the metric {metric.name!r} no "
            "logits. Leave out from_logits."
        )
    if outputs.activation or not from_logits:
        return metric
    return lambda y, logits: metric(
        y, activations.apply_activation(activation, torch.tensor(logits)).numpy()
    )


def _validate_threshold(value: float | None) -> float | None:
    return (
        None if value is None else validate_float("A metric's threshold", value, minimum=-math.inf)
    )
