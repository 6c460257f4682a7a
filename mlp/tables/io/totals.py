"""Detection of total and subtotal rows, each of which would be a large outlier in training."""

import re

import numpy as np
import pandas as pd

from mlp.tables.cells import as_text, normalize_text, quote_values

_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|mean|average|[합총소]? *계|전체|평균")
_SUBTOTAL = re.compile(r"(.* )?(sub[- ]?total|zwischensumme|소 *계)")
_TOTAL_LABEL_SUFFIXES = ("otal", "OTAL", "umme", "계")  # For totals between data rows.
_LABEL_COLUMNS = 3  # Only this many leftmost text columns are searched for labels.
_SUM_TOLERANCE = 1e-4


def reject_total_rows(frame: pd.DataFrame) -> None:
    """Raise ValueError if the first row, the last row or labelled rows between them are totals."""
    if len(frame) < 3:
        return
    numeric_columns = [column.to_numpy() for _, column in frame.select_dtypes("number").items()]
    text_columns = frame.select_dtypes(exclude=["number", "bool"])
    with np.errstate(all="ignore"):
        for row_index, row_description, other_rows in (
            (-1, "last", slice(-1)),
            (0, "first", slice(1, None)),
        ):
            label = next(filter(None, map(as_text, frame.iloc[row_index])), "")
            n_sums = sum(
                _is_sum(values[row_index], values[other_rows]) for values in numeric_columns
            )
            is_total = len(frame) > 5 and n_sums > max(1, len(numeric_columns) / 3)
            has_total_label = _TOTAL.fullmatch(normalize_text(label).lower())
            if has_total_label and not text_columns[other_rows].isin([label]).any(axis=None):
                has_mean = any(
                    _is_mean(values[row_index], values[other_rows]) for values in numeric_columns
                )
                is_total = is_total or n_sums > 0 or has_mean
            if is_total:
                raise ValueError(
                    f"The {row_description} row, which starts with {quote_values([label])}, "
                    "contains totals of the other rows. Delete it."
                )
        for _, column in text_columns.iloc[:, :_LABEL_COLUMNS].items():
            _reject_subtotal_rows(column, numeric_columns)


def _reject_subtotal_rows(column: pd.Series, numeric_columns: list[np.ndarray]) -> None:
    if (
        not isinstance(column.dtype, pd.StringDtype)
        and pd.api.types.infer_dtype(column) != "string"
    ):
        return
    row_indices = np.flatnonzero(column.str.endswith(_TOTAL_LABEL_SUFFIXES, na=False))
    labels = {label: label.lower() for label in column.iloc[row_indices].unique()}
    total_labels = [label for label, lower in labels.items() if _TOTAL.fullmatch(lower.split()[-1])]
    subtotal_labels = [label for label, lower in labels.items() if _SUBTOTAL.fullmatch(lower)]
    row_indices = row_indices[column.iloc[row_indices].isin(total_labels + subtotal_labels)][:100]
    boundaries = np.array([-1, *row_indices, len(column)])
    n_sums = sum(
        any(
            _is_sum(values[row_index], values[previous_row + 1 : row_index])
            or _is_sum(values[row_index], values[row_index + 1 : next_row])
            for values in numeric_columns
        )
        for previous_row, row_index, next_row in zip(
            boundaries, row_indices, boundaries[2:], strict=False
        )
    )
    if subtotal_labels or 2 * n_sums > len(row_indices):
        raise ValueError(
            f"Row {row_indices[0] + 1}, named {quote_values([column.iloc[row_indices[0]]])}, "
            "contains totals of other rows. Delete the rows of totals."
        )


def _is_sum(value: float, others: np.ndarray) -> bool:
    """Return whether `value` is the sum of `others` and exceeds their maximum in magnitude."""
    if not len(others) or not abs(value) > abs(np.fmax.reduce(others)):
        return False
    return bool(abs(np.nansum(others) / value - 1) < _SUM_TOLERANCE)


def _is_mean(value: float, others: np.ndarray) -> bool:
    return bool(abs(np.nansum(others) / np.isfinite(others).sum() / value - 1) < 1e-2)
