"""Detection of duplicate rows, which must stay in one fold to avoid leakage."""

import numpy as np
import pandas as pd

from mlp.estimators.preprocessing.numeric_encoding import EncodedTable

_MAX_CONFLICT_FRACTION = (
    0.25  # If this fraction of repeated inputs has conflicting targets, the repeats are natural.
)
_MAX_NEAR_DUPLICATE_FRACTION = 0.7
# A duplicate's count exceeds its expected count under column independence by this factor.
_CHANCE_FACTOR = 4
# With this many distinct rows, a common divisor of all counts is not a coincidence.
_MIN_DISTINCT_ROWS = 40


def find_duplicates(table: EncodedTable, y: np.ndarray) -> np.ndarray | None:
    """Return an ID per row, equal for duplicates, or None if there are no duplicates.

    Equal rows are not always duplicates: a table of three binary columns has few possible rows. New
    data will repeat them too, so they must be allowed in both the training and the test set.
    """
    columns = [*table.numeric_features.T, *table.category_codes.T, *table.texts.T]
    input_ids = _factorize_rows(columns)
    if input_ids.max() + 1 == len(input_ids):
        return None
    row_ids = _factorize_rows([input_ids, *y.T])
    counts = np.bincount(row_ids)
    if counts.max() == 1:
        return None
    repeat_count = np.gcd.reduce(counts)
    if repeat_count > 1 and len(counts) >= _MIN_DISTINCT_ROWS:  # The entire table is repeated.
        duplicate_ids = np.empty(len(row_ids), int)
        duplicate_ids[np.argsort(row_ids, kind="stable")] = np.arange(len(row_ids)) // repeat_count
        return duplicate_ids

    input_counts = np.bincount(input_ids)
    has_target_conflict = counts[row_ids] < input_counts[input_ids]
    if len(np.unique(input_ids[has_target_conflict])) >= _MAX_CONFLICT_FRACTION * np.count_nonzero(
        input_counts > 1
    ):
        return None
    distinct_indices = np.unique(row_ids, return_index=True)[1]
    if _has_many_near_duplicates(columns, y, distinct_indices):
        return None
    # The expected count of each row if the columns were independent.
    expected_counts = np.full(len(row_ids), float(len(row_ids)))
    for column in [
        *columns,
        *(target for target in y.T if len(pd.unique(target)) > _MIN_DISTINCT_ROWS),
    ]:
        values = pd.factorize(column, use_na_sentinel=False)[0]
        expected_counts *= (np.bincount(values) / len(row_ids))[values]
    if (
        len(row_ids) - len(distinct_indices)
        < expected_counts[distinct_indices].clip(max=1).sum()
        < len(distinct_indices) / 4
    ):
        return None  # Chance explains this number of repeats.
    is_duplicate = (
        counts[row_ids] > np.maximum(1, _CHANCE_FACTOR * expected_counts)
    ) & ~has_target_conflict
    if not is_duplicate.any():
        return None
    return pd.factorize(np.where(is_duplicate, row_ids, len(row_ids) + np.arange(len(row_ids))))[0]


def merge_duplicate_groups(
    groups: np.ndarray | None, duplicate_ids: np.ndarray | None
) -> np.ndarray | None:
    """Return group IDs that keep each of `groups` and each set of duplicates together."""
    if groups is None or duplicate_ids is None:
        return duplicate_ids if groups is None else groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    node_count = groups.max() + duplicate_ids.max() + 2
    adjacency = coo_array(
        (np.ones(len(groups)), (groups, groups.max() + 1 + duplicate_ids)), (node_count, node_count)
    )
    component_ids = connected_components(adjacency, directed=False)[1][groups]
    # Rows that occur in many groups are natural repeats, and would merge those groups into one.
    is_chained = np.bincount(component_ids).max() > max(
        len(component_ids) / 5, int(np.bincount(groups).max())
    )
    return groups if is_chained else component_ids


def _has_many_near_duplicates(
    columns: list[np.ndarray], y: np.ndarray, distinct_indices: np.ndarray
) -> bool:
    """Return whether most rows differ from another row in only one, repeated, value."""
    row_hashes = _hash_rows([column[distinct_indices] for column in [*columns, *y.T]])
    has_near_duplicate = np.zeros(len(distinct_indices), bool)
    for column_index, column in enumerate(columns):
        column_hashes = _hash_column(column[distinct_indices], column_index)
        has_near_duplicate |= _mark_repeated(row_hashes - column_hashes) & _mark_repeated(
            column_hashes
        )
    return bool(has_near_duplicate.mean() > _MAX_NEAR_DUPLICATE_FRACTION)


def _mark_repeated(hashes: np.ndarray) -> np.ndarray:
    return pd.Series(hashes).duplicated(keep=False).to_numpy()


def _factorize_rows(columns: list[np.ndarray]) -> np.ndarray:
    """Return an ID per row, numbering the distinct rows from 0."""
    return pd.factorize(_hash_rows(columns))[0]


def _hash_rows(columns: list[np.ndarray]) -> np.ndarray:
    return np.asarray(
        sum(_hash_column(column, column_index) for column_index, column in enumerate(columns))
    )


def _hash_column(column: np.ndarray, column_index: int) -> np.ndarray:
    """Hash `column`, salted with `column_index` so that columns with equal values differ."""
    return pd.util.hash_array(
        pd.util.hash_array(np.ascontiguousarray(column)) + np.uint64(column_index)
    )
