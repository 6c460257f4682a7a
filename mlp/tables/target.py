"""Parsing of a target column to numbers or labels."""

import numpy as np
import pandas as pd

from mlp.tables.cells import InvalidCellError, as_text, count_values, factorize_texts
from mlp.tables.encoding import column_types
from mlp.tables.encoding.column import make_non_numeric_error, reject_infinite_values
from mlp.tables.parsing.numerals import parse_number


def parse_target(series: pd.Series) -> pd.Series:
    """Return numbers if most cells are numeric, and otherwise labels. Missing values are NaN.

    >>> parse_target(pd.Series(["1,200", "-", "950"])).tolist()
    [1200.0, nan, 950.0]
    """
    try:
        if series.dtype.kind == "f":
            reject_infinite_values(series.to_numpy(float, na_value=np.nan))
        if column_types.infer_type_from_dtype(series) or series.empty:
            has_supported_dtype = isinstance(series.dtype, np.dtype | pd.CategoricalDtype)
            return series if has_supported_dtype else _convert_to_numpy_dtype(series)
        text_indices, texts = factorize_texts(series)
        if column_types.infer_type_from_texts(count_values(text_indices, texts)) == "number":
            values = _parse_numeric_target(text_indices, texts)
        elif pd.api.types.infer_dtype(series) == "boolean":
            return _convert_to_numpy_dtype(series)
        else:
            values = np.array([text or np.nan for text in texts], dtype=object)[text_indices]
    except InvalidCellError as error:
        raise error.to_located_error(as_text(series.name) or "target", series) from None
    return pd.Series(values, index=series.index, name=series.name, dtype=values.dtype)


def _parse_numeric_target(text_indices: np.ndarray, texts: list[str]) -> np.ndarray:
    numbers = [parse_number(text) for text in texts]
    if None in numbers:
        raise make_non_numeric_error(
            text_indices, texts, np.array([number is None for number in numbers])
        )
    values = np.array(numbers, float)[text_indices]
    reject_infinite_values(values)
    return values


def _convert_to_numpy_dtype(series: pd.Series) -> pd.Series:
    return series.astype(object).where(series.notna(), np.nan).infer_objects()
