"""The training, validation and test indices of each fold of `cross_validate`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mlp.data.splits import Split, Splitter
from mlp.utils.exceptions import Option, OptionError
from mlp.utils.validation import validate_float, validate_integer


def resolve_outer_splits(
    folds: Any, splitter: Splitter, x: Any, y: np.ndarray, groups: np.ndarray | None, seed: int
) -> list[Split]:
    """Return each fold's training and test indices, from a count, a splitter or index pairs."""
    if isinstance(folds, str) or not (hasattr(folds, "split") or isinstance(folds, Iterable)):
        return splitter.make_folds(validate_integer("folds", folds, 2), seed)
    if hasattr(folds, "split"):
        target = y if splitter.labels is None else splitter.labels
        folds = folds.split(x, target) if groups is None else folds.split(x, target, groups)
    splits = [_validate_split(fold, pair, splitter, groups) for fold, pair in enumerate(folds, 1)]
    if not splits:
        raise ValueError("folds contains no pair of training and test indices.")
    return splits


def split_off_validation(
    splitter: Splitter, split: Split, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Hold out `fraction` of a fold's training rows; return training and validation indices.

    If the test rows follow the training rows, so do the validation rows.
    """
    train, test = split
    if not validate_float("validation_split", fraction, exclusive_maximum=1):
        return train, None
    inner_splitter = splitter.take(train)
    if inner_splitter.groups is None:  # A splitter may repeat rows, as a bootstrap does.
        inner_splitter.groups = train
    if test.min() > train.max():
        inner_splitter.time = train
    train_indices, validation_indices = inner_splitter.split_holdout(fraction, seed)
    return train[train_indices], train[validation_indices]


def _validate_split(fold: int, pair: Any, splitter: Splitter, groups: np.ndarray | None) -> Split:
    index_arrays = [np.asarray(indices) for indices in pair] if isinstance(pair, Iterable) else []
    if len(index_arrays) != 2 or not all(
        _are_row_indices(indices, splitter.n_rows) for indices in index_arrays
    ):
        raise ValueError(
            f"Fold {fold} must be two lists of row indices from 0 to {splitter.n_rows - 1}."
        )
    train, test = index_arrays
    if np.isin(test, train).any():
        raise ValueError(f"Fold {fold} trains on some of its test rows. Pass disjoint indices.")
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            f"Fold {fold} has one group among both its training and its test rows. "
            "With groups, pass folds as a number or as a splitter such as GroupKFold."
        )
    if splitter.time is not None and splitter.time[test].min() < splitter.time[train].max():
        raise ValueError(
            f"Fold {fold} trains on rows that are later than some of its scored rows. With time, "
            "pass folds as a number, or sort the rows and use a splitter such as TimeSeriesSplit."
        )
    return train, test


def _are_row_indices(indices: np.ndarray, n_rows: int) -> bool:
    is_integer_vector = indices.ndim == 1 and indices.size > 0 and indices.dtype.kind in "iu"
    return is_integer_vector and indices.min() >= 0 and indices.max() < n_rows


def encode_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Encode `groups` as integers from 0 in sorted order, with shape (n_rows,)."""
    if groups is None:
        return None
    values = np.asarray(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups needs one value for each of {n_rows} rows, but its shape is {values.shape}."
        )
    try:
        if (values == values).all():
            return np.unique(values.ravel(), return_inverse=True)[1]
    except TypeError:
        pass
    raise OptionError(
        Option("groups"), " has missing values, or mixes text and numbers. Give every row a group."
    )
