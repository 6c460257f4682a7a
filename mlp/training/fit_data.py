"""Validation of the data arguments of `fit`, and their conversion to a `FitData`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlp.data.class_weights import ClassWeight, compute_class_weights
from mlp.data.frames import are_default_labels, get_column_labels, to_pandas
from mlp.data.rows import Rows, check_precision, convert_to_rows
from mlp.data.schema import Schema
from mlp.data.splits import split_validation_rows
from mlp.metrics.functions import get_class_indices
from mlp.training.learner import Learner
from mlp.utils.validation import validate_float


@dataclass(frozen=True)
class FitData:
    """Training and validation rows whose targets are compatible with the model and its loss.

    Attributes:
        schema: The table's shape and column names.
        units: The number of the model's outputs.
        labels: Each training row's class, or None if the targets are not classes.
    """

    train: Rows
    validation: Rows | None
    schema: Schema
    units: int
    labels: np.ndarray | None = None

    def split(self, train: np.ndarray, validation: np.ndarray | None) -> "FitData":
        """Return a `FitData` of the training rows at the indices `train` and `validation`."""
        validation_rows = None if validation is None else self.train[validation]
        labels = None if self.labels is None else self.labels[train]
        data = dataclasses.replace(
            self, train=self.train[train], validation=validation_rows, labels=labels
        )
        for split_name, rows in (("training", data.train), ("validation", validation_rows)):
            if rows and rows.weights is not None and not rows.weights.any():  # The loss would be 0.
                raise ValueError(
                    f"sample_weight is zero for all {split_name} rows. Use another split."
                )
        return data

    def apply_class_weight(self, class_weight: ClassWeight) -> "FitData":
        """Multiply each training row's weight by that of its class."""
        if class_weight is None:
            return self
        if self.labels is None:
            raise ValueError("class_weight needs one class per row. Use sample_weight instead.")
        class_count, weights = max(2, self.units), self.train.weights
        for label in class_weight if isinstance(class_weight, Mapping) else ():
            if label not in range(class_count):
                raise ValueError(
                    f"class_weight has the key {label!r}, but the classes are the numbers "
                    f"0 to {class_count - 1}."
                )
        factors = compute_class_weights(class_weight, self.labels, class_count, weights)[
            self.labels
        ]
        weights = (factors if weights is None else factors * weights).astype(np.float32)
        return dataclasses.replace(self, train=dataclasses.replace(self.train, weights=weights))


def prepare(
    learner: Learner,
    x: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    class_weight: ClassWeight = None,
    validation_split: float = 0.0,
    validation_rows: str | None = None,
    validation_data: Any = None,
) -> FitData:
    """Validate the data arguments of `fit` and return a `FitData`. `learner` is not modified."""
    if validation_split and validation_data is not None:
        raise ValueError("Pass validation_split or validation_data, not both.")
    if validation_rows is not None and not validation_split:
        raise ValueError(
            f"validation_rows={validation_rows!r} has no effect without validation_split."
        )

    schema = _add_column_names(learner.schema, x, y)
    rows = convert_to_rows(x, y, sample_weight, schema)
    schema = dataclasses.replace(schema, row_shape=schema.row_shape or rows.x.shape[1:])
    if not learner.state.steps[0]:  # The rows of a later fit may span a narrow range.
        check_precision(x, "x", schema.columns)
        check_precision(y, "y")
    learner.engine(trains=True)  # Created once, for the checks below and for the loop.
    units = learner.count_outputs(rows)
    learner.loss.check(rows.y, units)
    data = FitData(
        rows, None, schema, units, _infer_class_labels(rows.y, learner.loss.activation, units)
    )

    if validation_split:
        fraction = validate_float("validation_split", validation_split, exclusive_maximum=1)
        split_indices = split_validation_rows(
            rows.y, data.labels, fraction, validation_rows, learner.seed
        )
        data = data.split(*split_indices)
    elif validation_data is not None:
        data = dataclasses.replace(
            data, validation=_prepare_validation_rows(learner, validation_data, schema)
        )
    return data.apply_class_weight(class_weight)


def _add_column_names(schema: Schema, x: Any, y: Any) -> Schema:
    """Return `schema` with the tables' column names, if it had none."""
    columns = _resolve_column_names(schema.columns, x)
    targets = _resolve_column_names(schema.targets, y)
    for names in (columns or [], targets or []):
        if len(set(names)) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"Several columns are named {duplicate!r}. Use unique names.")
    return dataclasses.replace(schema, columns=columns, targets=targets)


def _resolve_column_names(known_names: list[str] | None, table: Any) -> list[str] | None:
    if known_names and not are_default_labels(known_names):
        return known_names
    labels = get_column_labels(to_pandas(table))
    is_reordering = known_names and set(known_names) <= set(labels)
    return known_names if is_reordering or not labels else labels


def _infer_class_labels(y: np.ndarray, activation: str | None, units: int) -> np.ndarray | None:
    is_binary = ((y == 0) | (y == 1)).all()
    if y.shape[1] == 1:
        return get_class_indices(y) if units > 1 or is_binary else None
    if activation == "softmax" or (is_binary and (y.sum(1) == 1).all()):
        return get_class_indices(y)
    return None


def _prepare_validation_rows(learner: Learner, validation_data: Any, schema: Schema) -> Rows:
    if not isinstance(validation_data, tuple | list) or len(validation_data) not in (2, 3):
        raise ValueError("validation_data must be (x, y) or (x, y, sample_weight).")
    x, y, weights = (*validation_data, None)[:3]
    try:
        rows = convert_to_rows(x, y, weights, schema)
        learner.check_targets(rows)
    except ValueError as error:
        raise ValueError(f"In validation_data: {error}") from None
    return rows
