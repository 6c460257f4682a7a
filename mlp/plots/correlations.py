"""Rank columns by their correlation with a target."""

from typing import Any

import numpy as np
import pandas as pd

from mlp.data.frames import check_same_order, to_pandas
from mlp.utils.validation import validate_choice


def compute_correlations(table: pd.DataFrame, target: Any) -> pd.Series:
    """Return each numeric column's Pearson correlation with `target`, by descending magnitude.

    `target` is a column's name, or a value for each row. Missing values and constant columns
    are excluded.

    >>> table = pd.DataFrame({"a": [1, 3, 2], "b": [3, 2, 1], "c": [7, 7, 7], "y": [1, 2, 3]})
    >>> compute_correlations(table, "y").round(2).to_dict()
    {'b': -1.0, 'a': 0.5}
    """
    table, target = to_pandas(table), to_pandas(target)
    check_same_order(table, target, "target")
    if np.ndim(target) == 0:
        if target not in table:
            validate_choice("column", target, list(map(str, table.columns)))
        table, target = table.drop(columns=target), table[target]
    if np.size(target) != len(table):
        raise ValueError(f"table has {len(table)} rows, but target has {np.size(target)} values.")
    values = pd.Series(np.ravel(target), table.index, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        coefficients = table.select_dtypes(["number", "bool"]).astype(float).apply(values.corr)
    coefficients = coefficients.dropna().sort_values(key=abs, ascending=False, kind="stable")
    return coefficients.rename("correlation")
