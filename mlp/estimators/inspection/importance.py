"""Permutation importance of a table's original columns."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mlp.estimators.preprocessing.numeric_encoding import EncodedTable
from mlp.tables.encoding.encoder import Columns


def compute_permutation_importance(
    compute_loss: Callable[[EncodedTable], float],
    table: EncodedTable,
    columns: Columns,
    repeat_count: int,
    rng: np.random.Generator,
) -> pd.Series:
    """Return the mean loss increase when each column is permuted; 0 for unused columns."""
    base_loss = compute_loss(table)
    loss_increases = pd.Series(0.0, columns.names, name="importance")
    for column in columns.used:
        is_shuffled = np.arange(len(columns.names)) == column
        for _ in range(repeat_count):
            shuffled = table.take(rng.permutation(table.n_rows))
            loss_increases.iloc[column] += (
                compute_loss(mix_columns(shuffled, table, is_shuffled, columns)) - base_loss
            ) / repeat_count
    return loss_increases.sort_values(ascending=False, kind="stable")


def mix_columns(
    first: EncodedTable, second: EncodedTable, is_first: np.ndarray, columns: Columns
) -> EncodedTable:
    """Select each original column from `first` where `is_first` is true, else from `second`."""
    sources = columns.number_sources, columns.category_sources, columns.text_sources
    parts = zip(sources, first, second, strict=False)
    return EncodedTable.from_arrays(
        *(np.where(is_first[..., indices], a, b) for indices, a, b in parts)
    )
