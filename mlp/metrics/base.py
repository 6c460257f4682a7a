"""The metric base class, and its adapters for metric names and user-defined functions."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from mlp.losses.custom import takes_target_first
from mlp.metrics import functions
from mlp.metrics.functions import ALIASES, METRICS, Function, get_canonical_name, get_class_indices
from mlp.utils.exceptions import DataWarning
from mlp.utils.subclasses import reject_keras_methods
from mlp.utils.validation import ImmutableConfig, to_snake_case, validate_choice

_ROW_MEAN_METRICS = ("accuracy", "binary_accuracy", "mae", "mse", "mape", "msle")
_PER_CLASS_METRICS = ("auc", "precision", "recall", "f1")
_CLASSIFICATION_METRICS = (
    "accuracy",
    "binary_accuracy",
    "top_k_categorical_accuracy",
    *_PER_CLASS_METRICS,
)
_STATELESS_METRIC_HINT = (
    "A metric here scores all rows at once: write a function of (y_true, y_pred)."
)


class OutputSpec(NamedTuple):
    """A description of the model outputs that a metric receives."""

    units: int
    activation: str | None  # "sigmoid" or "softmax" after a cross-entropy: they are probabilities.
    from_logits: bool  # Whether the model itself returns the logits of those probabilities.


class Metric(ImmutableConfig):
    """The base class. A subclass defines `__call__(y, outputs)` on arrays, and its `direction`.

    Args:
        name: The name in the logs. By default the class name in snake case.

    >>> class WorstError(Metric):
    ...     direction = -1
    ...     def __call__(self, y, outputs):
    ...         return abs(y - outputs).max()
    """

    direction: int | None = None  # 1 if higher values are better, and -1 if lower ones are.
    is_row_mean = False  # Whether it can be updated batch by batch.
    needs_two_classes = False

    def __init__(self, name: str | None = None) -> None:
        reject_keras_methods(self, ("update_state", "result"), _STATELESS_METRIC_HINT)
        self.name = to_snake_case(type(self).__name__) if name is None else str(name)

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        raise NotImplementedError

    def bind(self, y: np.ndarray, outputs: OutputSpec) -> Function:
        """Return the scoring function for targets like `y`, or raise if they are incompatible."""
        return self

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        raise NotImplementedError(
            "A metric here keeps no state. Give it to compile, or use one of sklearn.metrics."
        )

    def _check_class_targets(self, y: np.ndarray, outputs: OutputSpec) -> None:
        is_softmax = y.shape[1] != outputs.units or outputs.activation == "softmax"
        if not is_softmax and ((y != 0) & (y != 1)).any():
            raise ValueError(
                f"The metric {self.name!r} needs targets that are 0 or 1. "
                "For a regression use 'mae', 'mse', 'rmse' or 'r2'."
            )


class NamedMetric(Metric):
    """A metric from `METRICS`, logged under the name or alias that the user passed."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.canonical_name = self._get_canonical_name()
        self.direction = functions.get_direction(self.canonical_name)
        self.is_row_mean = self.canonical_name in _ROW_MEAN_METRICS
        self.needs_two_classes = self.canonical_name == "auc"

    def _get_canonical_name(self) -> str:
        return get_canonical_name(
            validate_choice("metric", self.name.lower(), [*METRICS, *ALIASES])
        )

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        return METRICS[self.canonical_name](y, outputs)

    def bind(self, y: np.ndarray, outputs: OutputSpec) -> Function:
        function, is_sparse = METRICS[self.canonical_name], y.shape[1] != outputs.units
        is_multiclass = is_sparse or outputs.activation == "softmax"
        if self.canonical_name == "accuracy" and outputs.units > 1:
            if not is_multiclass and (((y != 0) & (y != 1)).any() or (y.sum(1) != 1).any()):
                warnings.warn(
                    "As in Keras, 'accuracy' compares only the largest of several outputs. For "
                    "multi-label targets use 'binary_accuracy', and for a regression 'mae'.",
                    DataWarning,
                    stacklevel=2,
                )
            return function
        if self.canonical_name in _CLASSIFICATION_METRICS:
            self._check_class_targets(y, outputs)
        if is_multiclass and self.canonical_name in _PER_CLASS_METRICS:
            return partial(_score_per_class, function)
        return partial(score_with_one_hot, function) if is_sparse else function


class Custom(Metric):
    """A user-defined function of (target, prediction). Per-row results are averaged."""

    def __init__(self, function: Callable[[Any, Any], Any], takes_tensors: bool = False) -> None:
        super().__init__(getattr(function, "__name__", type(function).__name__))
        self.function, self.takes_tensors = function, takes_tensors
        self._target_first = takes_target_first(function, default=True)

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        pair = [torch.tensor(y), torch.tensor(outputs)] if self.takes_tensors else [y, outputs]
        value = self.function(*(pair if self._target_first else reversed(pair)))
        value = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
        return float(np.mean(value, dtype=float))


def score_with_one_hot(function: Function, y: np.ndarray, outputs: np.ndarray) -> float:
    return function((y == np.arange(outputs.shape[1])).astype(np.float32), outputs)


def _score_per_class(function: Function, y: np.ndarray, outputs: np.ndarray) -> float:
    """Score softmax outputs: class 1 if binary, else the macro average over present classes."""
    labels, predicted, is_ranking_metric = (
        get_class_indices(y),
        outputs.argmax(1),
        function is functions.auc,
    )
    present_classes = np.unique(labels) if is_ranking_metric else np.union1d(labels, predicted)
    classes = [1] if outputs.shape[1] == 2 else present_classes
    scores = [
        function(labels == c, outputs[:, c] if is_ranking_metric else predicted == c)
        for c in classes
    ]
    return sum(scores) / len(scores)
