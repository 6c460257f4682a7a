"""Parse the target and weight columns, infer the task, and preserve the labels' original text."""

import numpy as np
import pandas as pd

from mlp.cli.console import print_note
from mlp.tables.cells import (
    InvalidCellError,
    as_text,
    format_row_count,
    is_missing,
    normalize_text,
    quote_values,
)
from mlp.tables.encoding.categories import get_canonical_value
from mlp.tables.encoding.column_types import LOW_CARDINALITY_LIMIT
from mlp.tables.parsing.values import convert_to_inferred_dtype
from mlp.tables.target import parse_target

CLASSIFICATION, REGRESSION = "classification", "regression"
_MAX_AMBIGUOUS_VALUES = 100


def read_target(
    raw_values: pd.Series, decimal: str | None, task: str | None
) -> tuple[pd.Series, str]:
    """Return the non-missing target values and the task, which is inferred if `task` is None."""
    parsed_values = convert_to_inferred_dtype(raw_values, decimal)
    y = (parsed_values if task == CLASSIFICATION else parse_target(parsed_values)).dropna()
    if y.empty:
        raise ValueError(f"The target {y.name!r} is empty in every row.")
    if len(y) < len(raw_values):
        print(f"Dropped {format_row_count(len(raw_values) - len(y))} in which the target is empty.")
    task = task or _infer_task(y)
    if task == CLASSIFICATION:
        # Equal values (1 and 1.0, true and TRUE) all take the first one's representation.
        representations = raw_values.loc[y.index].map(as_text).map(normalize_text).astype(object)
        labels = representations.groupby(
            parsed_values.loc[y.index], sort=False, observed=True
        ).transform("first")
        y = convert_if_lossless(labels)
        if missing_tokens := [
            label for label in labels.unique() if is_missing(label) and label != "None"
        ]:
            print_note(
                f"{quote_values(missing_tokens)} counts as a class. "
                "If it marks a missing value, clear those cells."
            )
    return y, task


def read_weights(column: pd.Series) -> pd.Series:
    weights = pd.to_numeric(parse_target(column), errors="coerce").astype(float)
    if (is_invalid := ~(weights >= 0).to_numpy()).any():
        message = "but a weight must be a number, 0 or more."
        raise InvalidCellError(
            is_invalid, as_text(column[is_invalid].iloc[0]), message
        ).to_located_error(str(column.name), column)
    return weights


def convert_if_lossless(raw_values: pd.Series) -> pd.Series:
    """Convert strings to integers or booleans only if they round-trip to the same strings."""
    parsed_values = convert_to_inferred_dtype(raw_values, ".")
    is_lossless = parsed_values.dtype.kind in "ib" and parsed_values.astype(str).equals(
        raw_values.astype(str)
    )
    return parsed_values if is_lossless else raw_values


def normalize_labels(y: pd.Series, labels: np.ndarray) -> pd.Series:
    """Map `y` to the text of the model's `labels`, such as "1.0" to "1" or "TRUE" to "true"."""
    label_texts = list(map(as_text, labels))
    return y.map({label: _match_label(as_text(label), label_texts) for label in y.unique()})


def find_label_index(argument: str, labels: np.ndarray) -> int:
    """Return the index in `labels` of the label that `argument` names."""
    label_texts = list(map(as_text, labels))
    if (text := _match_label(normalize_text(argument), label_texts)) not in label_texts:
        raise ValueError(
            f"The model has no label {argument!r}. Its labels are {quote_values(label_texts, 20)}."
        )
    return label_texts.index(text)


def _match_label(text: str, label_texts: list[str]) -> str:
    if text in label_texts:
        return text
    equivalents = [
        label for label in label_texts if get_canonical_value(label) == get_canonical_value(text)
    ]
    return equivalents[0] if len(equivalents) == 1 else text


def _infer_task(y: pd.Series) -> str:
    unique_count = y.nunique()
    if y.dtype.kind not in "iuf" or unique_count <= 2:
        return CLASSIFICATION
    if (y % 1).any() or unique_count > min(_MAX_AMBIGUOUS_VALUES, len(y) / 2):
        return REGRESSION
    if unique_count <= LOW_CARDINALITY_LIMIT:
        task, other_task = CLASSIFICATION, REGRESSION
    else:
        task, other_task = REGRESSION, CLASSIFICATION
    print_note(
        f"{y.name!r} has {unique_count} distinct integers, which could be either classes or "
        f"quantities. The inferred task is {task}; to override it, pass --task {other_task}."
    )
    return task
