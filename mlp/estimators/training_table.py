"""Validation and preprocessing of the arguments of `fit`, with data quality warnings."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlp.data import frames
from mlp.data.rows import convert_sample_weight
from mlp.data.splits import Splitter
from mlp.estimators.ensemble.folds import TrainingRows
from mlp.estimators.inspection import data_checks, duplicates
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable
from mlp.estimators.targets import Target
from mlp.model_selection.splits import encode_groups
from mlp.tables.cells import as_text, format_row_count, quote_values
from mlp.tables.encoding.encoder import Columns, Table, as_table
from mlp.utils.exceptions import DataWarning, ExcludedColumnsWarning, Option, OptionError

ColumnsCallback = Callable[[Columns], None] | None


class LabeledData(NamedTuple):
    """The table, targets, weights and groups before encoding."""

    table: Table
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    target_names: list[str]

    @classmethod
    def read(
        cls, X: Any, y: Any, sample_weight: Any, groups: Any, read_y: Callable[[Any], np.ndarray]
    ) -> "LabeledData":
        arguments = {"y": y, "sample_weight": sample_weight, "groups": groups}
        arguments = {
            argument_name: frames.to_pandas(value) for argument_name, value in arguments.items()
        }
        table, (y, sample_weight, groups) = to_dense_table(X), arguments.values()
        values = read_y(y)
        if len(values) != len(table):
            raise ValueError(f"X has {len(table)} rows, but y has {len(values)}.")
        for argument_name, value in arguments.items():
            if isinstance(X, pd.DataFrame):  # Other libraries' frames have no index to compare.
                frames.check_same_order(X, value, argument_name)
        weights = (
            None if sample_weight is None else convert_sample_weight(sample_weight, len(table))
        )
        name = getattr(y, "name", None)
        names = frames.get_explicit_column_names(y) or ([] if name is None else [str(name)])
        return cls(table, values, weights, encode_groups(groups, len(table)), names)

    def take(self, rows: np.ndarray) -> "LabeledData":
        table = self.table.iloc[rows] if isinstance(self.table, pd.DataFrame) else self.table[rows]
        optional_arrays = (
            None if values is None else values[rows] for values in (self.weights, self.groups)
        )
        return LabeledData(
            table, self.y[rows], next(optional_arrays), next(optional_arrays), self.target_names
        )

    @property
    def used_indices(self) -> np.ndarray:
        """The indices of the rows with nonzero weight."""
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)


class PreprocessedData(NamedTuple):
    columns: Columns
    rows: TrainingRows
    duplicate_count: int
    data_warnings: list[Warning]

    def warn(self) -> None:
        for warning in self.data_warnings:
            warnings.warn(warning, stacklevel=3)


def to_dense_table(X: Any) -> Table:
    return as_table(X.toarray() if hasattr(X, "toarray") else X)


def encode(columns: Columns, table: Table, warn: bool = True) -> EncodedTable:
    return EncodedTable.from_arrays(*columns.encode(table, warn=warn), columns.texts(table))


def fit_columns(data: LabeledData, time: Any, text: Any) -> Columns:
    """Fit the column encoder. Raise `ValueError` if the table contains the target column."""
    if isinstance(data.table, pd.DataFrame):
        names = list(map(str, data.table.columns))
        for name, values in zip(data.target_names, data.y.reshape(len(data.y), -1).T, strict=False):
            if name in names and _are_equal(data.table.iloc[:, names.index(name)], values):
                raise ValueError(
                    f"X still holds the target {name!r}. Pass X.drop(columns={name!r})."
                )
    column_options = {"text": () if text is None else text, "keep": [] if time is None else [time]}
    columns = Columns.learn(data.table, **column_options)
    if len(data.y) < 2:
        raise ValueError("Cannot fit on 1 sample. Pass at least 2 rows in X.")
    return columns


def prepare(
    data: LabeledData, columns: Columns, target: Target, class_weights: np.ndarray | None, time: Any
) -> PreprocessedData:
    """Encode `data`, run the data checks and create the splitter. `class_weights` is by class."""
    table, y = encode(columns, data.table, warn=False), target.encode(data.y)
    data_warnings: list[Warning] = []
    if identifiers := [
        f"{n!r} ({reason})" for n, reason in columns.left_out.items() if reason == "identifier"
    ]:
        data_warnings.append(
            ExcludedColumnsWarning(f"Left out of the model: {', '.join(identifiers)}.")
        )
    if leaks := data_checks.find_leaking_columns(table, y, bool(target.n_classes), columns):
        data_warnings.append(
            DataWarning(
                f"The column(s) {quote_values(leaks)} leak the target, so the scores are nearly "
                "perfect. Drop columns that are unavailable at prediction time."
            )
        )
    duplicate_ids = duplicates.find_duplicates(table, y)
    duplicate_count = 0 if duplicate_ids is None else len(y) - int(duplicate_ids.max()) - 1
    if duplicate_count:
        data_warnings.append(
            DataWarning(
                f"Found {format_row_count(duplicate_count)} duplicating another row, "
                f"of {len(y):,}. "
                "Duplicates are kept in one fold, so that they do not bias the scores."
            )
        )

    weights = np.ones(len(y)) if data.weights is None else data.weights.astype(float)
    scoring_y, scoring_weights = y, weights
    labels = y[:, 0].astype(int) if target.n_classes else None
    if class_weights is not None:
        weights = weights * class_weights[labels]
    if not target.n_classes:
        y, weights = _mask_outliers(table, y, weights, data_warnings)

    time_column_index = None if time is None else _find_time_column(columns, table, time)
    if time_column_index is None:
        splitter = Splitter(
            len(y), labels, duplicates.merge_duplicate_groups(data.groups, duplicate_ids)
        )
    else:  # Duplicates have equal times, so they are in the same fold.
        splitter = Splitter(
            len(y), labels, data.groups, table.numeric_features[:, time_column_index]
        )
    date_indices = [
        columns.number_sources.index(i) for i, c in columns.used.items() if c.kind == "date"
    ]
    rows = TrainingRows(
        table,
        y,
        weights / weights.mean(),
        target.objective,
        splitter,
        date_indices=date_indices,
        time_column_index=time_column_index,
        scoring_y=scoring_y,
        scoring_weights=scoring_weights,
    )
    return PreprocessedData(columns, rows, duplicate_count, data_warnings)


def _are_equal(column: pd.Series, values: np.ndarray) -> bool:
    return bool(column.notna().all() and (column.to_numpy(object) == values.astype(object)).all())


def _mask_outliers(
    table: EncodedTable, y: np.ndarray, weights: np.ndarray, data_warnings: list[Warning]
) -> tuple[np.ndarray, np.ndarray]:
    y, weights = y.copy(), weights.copy()
    for column in y.T:
        rows = np.flatnonzero(data_checks.detect_target_outliers(column))
        if not len(rows) or data_checks.are_outliers_clustered(table, rows):
            continue
        inliers = np.delete(column, rows)
        values = ", ".join(map(as_text, np.unique(column[rows])[-3:]))
        data_warnings.append(
            DataWarning(
                f"The target is {values} in {format_row_count(len(rows))} "
                f"(first at position {rows[0]}), "
                f"but from {inliers.min():.6g} to {inliers.max():.6g} in all others. These "
                "outliers are excluded from training but still scored. Correct or drop them."
            )
        )
        column[rows], weights[rows] = np.median(inliers), 0
    return y, weights


def _find_time_column(columns: Columns, table: EncodedTable, time: Any) -> int:
    """Return the numeric feature index of the column `time`, after validating its values."""
    column_index = columns.position(time, "time")
    name = columns.names[column_index]
    if column_index not in columns.number_sources:
        description = columns.left_out.get(name) or f"read as {columns.kinds[name]}"
        raise OptionError(
            Option("time"),
            f" needs a column of dates or numbers that vary, but {name!r} is {description}.",
        )
    time_column_index = columns.number_sources.index(column_index)
    if (missing := np.isnan(table.numeric_features[:, time_column_index])).any():
        raise OptionError(
            Option("time"),
            f" needs a time in every row, but {name!r} has none in "
            f"{format_row_count(int(missing.sum()))}, "
            f"first at position {missing.argmax()}. Drop those rows, or fill them in.",
        )
    return time_column_index
