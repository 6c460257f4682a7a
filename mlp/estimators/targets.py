"""Parsing, encoding and scoring of classification and regression targets."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from mlp.estimators.objective import REGRESSION_LOSSES, Objective
from mlp.tables.cells import as_text, quote_values
from mlp.tables.encoding.categories import get_canonical_value
from mlp.tables.target import parse_target
from mlp.utils.exceptions import Option, OptionError
from mlp.utils.validation import validate_choice, validate_float, validate_integer

MAX_CLASSES = 1000
_MAX_RANKED_CLASSES = 100  # AUC and average precision sort all rows once for each class.
_RARE_CLASS_FRACTION = 1 / 3
_LABEL_TYPES = {"b": "?", "i": "i8", "u": "u8", "f": "f8", "U": "U", "O": "O", "M": "M8"}

Scores = dict[str, float]


@dataclass
class ClassificationTarget:
    """A classification target. Labels of any type are encoded as indices in sorted order."""

    labels: np.ndarray
    positive: int = 1  # Index of the positive class, for two classes.
    threshold: float | None = None  # Minimum probability of a positive prediction.

    @staticmethod
    def read(y: Any) -> np.ndarray:
        labels = _reject_complex(np.asarray(y))
        labels = labels if labels.ndim == 1 else column_or_1d(labels, warn=True)
        _reject_missing(pd.isna(labels) | (np.isinf(labels) if labels.dtype.kind == "f" else False))
        is_text = pd.api.types.infer_dtype(labels) in ("string", "empty")
        if labels.dtype == object and not is_text:
            if all(isinstance(label, numbers.Real | np.bool_) for label in labels):
                labels = np.array(labels.tolist())  # Mixed with numbers, True becomes 1.
            else:
                labels = np.array(pd.Series(labels).infer_objects())
        if labels.dtype.kind not in _LABEL_TYPES or (labels.dtype == object and not is_text):
            raise ValueError(
                "Unknown label type: labels must be all text, all numbers or all dates. "
                "Use y.astype(str)."
            )
        return labels

    @classmethod
    def fit(cls, y: np.ndarray) -> "ClassificationTarget":
        """Collect the labels of `y`. Class 1 is positive, unless class 0 is a rare text label."""
        labels = np.sort(pd.unique(y)).astype(y.dtype)
        if len(labels) < 2:
            raise ValueError(
                f"y has only one class, {labels.tolist()[0]!r}. A classifier requires at least two."
            )
        has_fractions = labels.dtype.kind == "f" and (labels % 1).any()
        if len(labels) > MAX_CLASSES or len(labels) > len(y) / 2 and (has_fractions or len(y) > 50):
            raise OptionError(
                "Unknown label type: y looks continuous or like an identifier, with "
                f"{len(labels):,} values in {len(y):,} rows (the limit is {MAX_CLASSES:,} classes, "
                "and half the rows). For a continuous target use ",
                Option("MLPRegressor"),
                ".",
            )
        is_word = len(labels) == 2 and isinstance(get_canonical_value(as_text(labels[0])), str)
        return cls(
            labels, positive=0 if is_word and (y == labels[0]).mean() < _RARE_CLASS_FRACTION else 1
        )

    @property
    def n_classes(self) -> int:
        return len(self.labels)

    @property
    def objective(self) -> Objective:
        return Objective("log_loss", n_classes=self.n_classes)

    def find_class_index(self, label: Any) -> int | None:
        """Return the class index of `label`, or None. True, 1, 1.0 and "1" are equivalent."""
        names = [as_text(known_label) for known_label in self.labels.tolist()]
        if (name := as_text(label)) in names:
            return names.index(name)
        canonical_values = list(map(get_canonical_value, names))
        return (
            canonical_values.index(get_canonical_value(name))
            if canonical_values.count(get_canonical_value(name)) == 1
            else None
        )

    def encode(self, y: np.ndarray, unknown: int | None = None) -> np.ndarray:
        """Return class indices shaped (rows, 1). Unseen labels map to `unknown`; None raises."""
        rows, distinct = pd.factorize(y)
        distinct_labels = distinct.astype(y.dtype).tolist()
        index_by_label = {label: i for i, label in enumerate(self.labels.tolist())}
        codes = [
            index_by_label[label] if label in index_by_label else self.find_class_index(label)
            for label in distinct_labels
        ]
        codes = [unknown if code is None else code for code in codes]
        if unknown_labels := [
            as_text(label)
            for label, code in zip(distinct_labels, codes, strict=True)
            if code is None
        ]:
            raise ValueError(
                f"The label(s) {quote_values(unknown_labels)} in y did not occur in training. "
                "Drop or correct those rows."
            )
        return np.array(codes, np.float32)[rows, None]

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's predicted class index, applying `threshold` if it is set."""
        if self.threshold is None:
            return probabilities.argmax(axis=1)
        is_positive = probabilities[:, self.positive] >= self.threshold
        return np.where(is_positive, self.positive, 1 - self.positive)

    def baseline(self, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the best constant probabilities: the weighted class frequencies of `y`."""
        return self.objective.compute_best_constant(self.encode(y), weights)

    def scores(
        self,
        y: np.ndarray,
        probabilities: np.ndarray,
        weights: np.ndarray | None = None,
        predicted_classes: np.ndarray | None = None,
    ) -> Scores:
        """Return the classification metrics by name. The first is the training loss."""
        from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

        encoded = self.encode(y)
        codes = encoded[:, 0].astype(int)
        predicted_classes = (
            self.select_classes(probabilities) if predicted_classes is None else predicted_classes
        )
        weights = np.ones(len(codes)) if weights is None else weights.astype(float)
        totals = np.bincount(codes, weights)
        correct_totals = np.bincount(codes, weights * (predicted_classes == codes))
        present = np.flatnonzero(totals)
        scores = {
            "log_loss": self.objective.score(probabilities, encoded, weights),
            "accuracy": correct_totals.sum() / totals.sum(),
            "balanced_accuracy": (correct_totals[present] / totals[present]).mean(),
        }
        if len(present) > 1 and self.n_classes <= _MAX_RANKED_CLASSES:
            ranked_classes = [self.positive] if self.n_classes == 2 else present
            for name, compute_metric in (
                ("auc", roc_auc_score),
                ("average_precision", average_precision_score),
            ):
                item = [
                    compute_metric(codes == c, probabilities[:, c], sample_weight=weights)
                    for c in ranked_classes
                ]
                scores[name] = np.mean(item)
        if self.threshold is not None:
            is_positive = codes == self.positive
            is_predicted_positive = predicted_classes == self.positive
            scores["f1"] = f1_score(
                is_positive, is_predicted_positive, sample_weight=weights, zero_division=0
            )
        return {name: float(value) for name, value in scores.items()}

    def to_dict(self) -> dict[str, Any]:
        kind = self.labels.dtype.kind
        labels = self.labels.astype(str) if kind == "M" else self.labels
        decision = {"positive": self.positive, "threshold": self.threshold}
        return {"kind": kind, "labels": labels.tolist()} | decision

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "ClassificationTarget":
        labels = np.array(data["labels"], _LABEL_TYPES[data["kind"]])
        if len(np.unique(labels)) != labels.size or labels.ndim != 1 or pd.isna(labels).any():
            raise ValueError("its labels are malformed.")
        if validate_integer("positive", data["positive"]) > 1:
            raise ValueError("its positive class is malformed.")
        threshold = data["threshold"]
        if threshold is not None:
            threshold = validate_float("threshold", threshold, exclusive_maximum=1)
        return cls(labels, data["positive"], threshold)


@dataclass
class RegressionTarget:
    """A regression target of one or more columns, and its loss."""

    n_targets: int = 1
    loss: str = "squared_error"
    quantile: float = 0.5
    names: list[str] | None = None  # None for a single target.
    n_classes = 0

    @staticmethod
    def read(y: Any) -> np.ndarray:
        """Return float64 values shaped (rows, targets)."""
        frame = pd.DataFrame(
            y if isinstance(y, pd.Series | pd.DataFrame) else _reject_complex(np.asarray(y))
        )
        columns = [parse_target(column) for _, column in frame.items()]
        for column in columns:
            _reject_missing(column.isna().to_numpy())
            if column.dtype.kind not in "biuf":
                raise OptionError(
                    f"Regression requires numeric y, but got {column.iloc[0]!r} ({column.dtype}). "
                    "For classification use ",
                    Option("MLPClassifier"),
                    ".",
                )
        return np.column_stack(columns).astype(float)

    @property
    def objective(self) -> Objective:
        return Objective(self.loss, self.quantile)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return `y` after validating its column count and its range for the loss."""
        if y.shape[1] != self.n_targets:
            raise ValueError(
                f"The model predicts {self.n_targets} target(s), but y has {y.shape[1]}."
            )
        if self.loss in ("poisson", "squared_log_error") and (y < 0).any():
            row = int((y < 0).any(axis=1).argmax())
            raise OptionError(
                Option("loss", self.loss),
                f" requires y >= 0, but the value at position {row} is {y[row].min():g}. "
                "Correct it, or choose another loss.",
            )
        return y

    def baseline(self, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the best constant prediction for `y`, shaped (targets,)."""
        return self.objective.compute_best_constant(y, weights)

    def scores(
        self, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> Scores:
        """Return the regression metrics by name. The first is the training loss."""
        from sklearn.metrics import r2_score

        y = self.encode(y)
        objectives = self.objective, Objective("squared_error"), Objective("absolute_error")
        scores = {item.score_name: item.score(predicted, y, weights) for item in objectives}
        r2 = r2_score(y, predicted, sample_weight=weights) if len(y) > 1 else 0
        return scores | {"r2": float(r2)}

    def to_dict(self) -> dict[str, Any]:
        return vars(self).copy()

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "RegressionTarget":
        n_targets, names = validate_integer("n_targets", data["n_targets"], 1), data["names"]
        if names is not None and list(map(type, names)) != [str] * min(n_targets, len(names) + 1):
            raise ValueError("the names of its targets are malformed.")
        loss = validate_choice("loss", data["loss"], REGRESSION_LOSSES)
        return cls(
            n_targets,
            loss,
            validate_float("quantile", data["quantile"], exclusive_minimum=0, exclusive_maximum=1),
            names,
        )


Target = ClassificationTarget | RegressionTarget


def compute_baseline_scores(
    target: Target, y: np.ndarray, constants: np.ndarray, weights: np.ndarray | None
) -> Scores:
    """Score per-fold `constants`. Ranking metrics ignore their differences between folds."""
    scores = target.scores(y, constants, weights)
    if "auc" in scores:
        constant_scores = target.scores(y, np.broadcast_to(constants[0], constants.shape), weights)
        scores |= {name: constant_scores[name] for name in ("auc", "average_precision")}
    return scores


def squeeze_target_axis(outputs: np.ndarray) -> np.ndarray:
    """Remove axis 1 of `outputs` if there is a single target."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def _reject_complex(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind == "c":
        raise ValueError(
            "Complex data not supported. Pass the real and imaginary parts separately."
        )
    return y


def _reject_missing(missing: np.ndarray) -> None:
    if missing.any():
        raise ValueError(
            f"y is missing (NaN) or infinite in {missing.sum():,} row(s), first at position "
            f"{missing.argmax()}. Drop those rows: targets are not imputed."
        )
