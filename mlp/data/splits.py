"""Train, validation and test splits: random, stratified, grouped and time series."""

import math
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mlp.utils import random
from mlp.utils.exceptions import DataWarning, Option, OptionError
from mlp.utils.validation import validate_choice, validate_float, validate_integer

_SORTED_P_VALUE = 1e-4  # An order less probable than this under shuffling counts as sorted.
_GROUP_PARTITION_COUNT = 3

Split = tuple[np.ndarray, np.ndarray]


def split_rows(n_rows: int, share: float, *, seed: int | None, labels: Any = None) -> Split:
    """Return the training and holdout row indices of a random, optionally stratified split.

    Args:
        n_rows: The number of rows.
        share: The fraction of rows to hold out, such as 0.2.
        seed: The random seed. With None the split differs between calls.
        labels: One class label per row, for a stratified split. Default None.

    >>> train, holdout = split_rows(8, 0.25, seed=0, labels=[0, 0, 0, 0, 1, 1, 1, 1])
    >>> len(train), (holdout >= 4).tolist()
    (6, [False, True])
    """
    holdout_count = n_rows - _compute_split_index(n_rows, share)
    rng = random.create_generator(random.resolve_seed(seed), random.RandomStream.SPLIT)
    order = _shuffle_within_classes(n_rows, labels, rng)
    # Systematic sampling of rows sorted by class preserves class proportions to within one row.
    indices = ((np.arange(holdout_count) + 0.5) * n_rows / holdout_count).astype(int)
    is_holdout = np.zeros(n_rows, bool)
    is_holdout[order[indices]] = True
    return np.flatnonzero(~is_holdout), np.flatnonzero(is_holdout)


@dataclass
class Splitter:
    """Splits rows into folds, stratified by `labels`, with each group in a single fold.

    With `time`, each fold's test rows are later than its training rows.

    >>> [test.tolist() for _, test in Splitter(6, time=np.arange(6)).make_folds(2, seed=0)]
    [[2, 3], [4, 5]]
    """

    n_rows: int
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None  # Integer group IDs.
    time: np.ndarray | None = None

    def take(self, indices: np.ndarray) -> "Splitter":
        arrays = (None if a is None else a[indices] for a in (self.labels, self.groups, self.time))
        return Splitter(len(indices), *arrays)

    def make_folds(self, fold_count: int, seed: int) -> list[Split]:
        """Return the training and test indices of exactly `fold_count` folds."""
        splits = self.make_available_folds(validate_integer("folds", fold_count, 2), seed)
        if len(splits) < fold_count:
            raise OptionError(
                f"Cannot make {fold_count} folds from {self.format_summary()}. Use fewer ",
                Option("folds"),
                ".",
            )
        return splits

    def make_available_folds(
        self,
        fold_count: int,
        seed: int,
        initial_train_fraction: float | None = None,
        *,
        every_row: bool = False,
    ) -> list[Split]:
        """Return the training and test indices of at most `fold_count` non-empty folds.

        Args:
            initial_train_fraction: With `time`, the fraction of rows that is never tested. By
                default it equals the test fraction of one fold.
            every_row: With both `time` and `groups`, a fold tests only some groups' later rows.
                This adds folds for the other groups.
        """
        if self.time is None:
            partition = self._assign_row_folds(fold_count, seed)
            masks = [(partition != k, partition == k) for k in range(fold_count)]
        else:
            masks = self._make_time_series_masks(
                fold_count, initial_train_fraction or 1 / (fold_count + 1)
            )
            if self.groups is not None:
                partition = self._assign_row_folds(_GROUP_PARTITION_COUNT, seed)
                partition_count = partition.max() + 1
                masks = [
                    (earlier & (partition != k), later & (partition == k))
                    for fold_index, (earlier, later) in enumerate(masks)
                    for k in (
                        range(partition_count) if every_row else [fold_index % partition_count]
                    )
                ]
        return [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in masks if a.any() and b.any()]

    def split_holdout(self, fraction: float, seed: int) -> Split:
        """Return training and holdout indices: random rows or, with `time`, the latest rows."""
        if self.groups is None:
            group_of_row = np.arange(self.n_rows)
        else:
            group_of_row = np.unique(self.groups, return_inverse=True)[1]
        group_count = int(group_of_row.max()) + 1
        if self.time is None:
            labels = self._get_group_labels(group_of_row)
            holdout_groups = split_rows(group_count, fraction, seed=seed, labels=labels)[1]
        else:
            start_times = np.full(group_count, np.inf)
            np.minimum.at(start_times, group_of_row, self.time)
            split_index = _compute_split_index(group_count, fraction)
            holdout_groups = np.argsort(start_times, kind="stable")[split_index:]
        is_holdout = np.isin(group_of_row, holdout_groups)
        return np.flatnonzero(~is_holdout), np.flatnonzero(is_holdout)

    def get_selection_folds[Item](self, folds: list[Item], fold_index: int) -> list[Item]:
        """Return the folds for model selection: all others or, with `time`, the earlier ones."""
        return folds[:fold_index] + (folds[fold_index + 1 :] if self.time is None else [])

    def format_summary(self) -> str:
        sizes = [f"{self.n_rows:,} rows"]
        if self.groups is not None:
            sizes.append(f"in {len(np.unique(self.groups)):,} group(s)")
        if self.time is not None:
            sizes.append(f"at {len(np.unique(self.time)):,} different time(s)")
        return " ".join(sizes)

    def _assign_row_folds(self, fold_count: int, seed: int) -> np.ndarray:
        """Return each row's fold index. Groups are assigned whole, stratified by size and label."""
        if self.groups is None:
            return _assign_folds(self.n_rows, fold_count, seed, self.labels)
        _, group_of_row, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        strata = np.log2(sizes).astype(int)
        if (labels := self._get_group_labels(group_of_row)) is not None:
            strata += labels * (strata.max() + 1)
        return _assign_folds(len(sizes), fold_count, seed, strata)[group_of_row]

    def _get_group_labels(self, group_of_row: np.ndarray) -> np.ndarray | None:
        """Return one label per group, taken from one of its rows, or None without labels."""
        if self.labels is None:
            return None
        labels = np.empty(group_of_row.max() + 1, int)
        labels[group_of_row] = self.labels
        return labels

    def _make_time_series_masks(
        self, fold_count: int, initial_train_fraction: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return expanding-window (train, test) masks. Rows with equal times are never split."""
        assert self.time is not None
        sorted_times = np.sort(self.time)
        later_times = sorted_times[sorted_times > sorted_times[0]]
        if not len(later_times):
            return []
        split_indices = (
            np.linspace(initial_train_fraction, 1, fold_count + 1)[:-1] * self.n_rows + 1e-6
        )
        split_times = np.unique(sorted_times[split_indices.astype(int)].clip(later_times[0]))
        return [
            (self.time < start, (self.time >= start) & (self.time < stop))
            for start, stop in pairwise([*split_times, np.inf])
        ]


def keras_split_rows(n_rows: int, test_split: float = 0.2, *, seed: int = 113) -> Split:
    """Return the training and test row indices of `keras.datasets.boston_housing.load_data`.

    Args:
        n_rows: The number of rows.
        test_split: The fraction of test rows. Default 0.2.
        seed: The seed of the row permutation. Default 113.

    >>> [len(rows) for rows in keras_split_rows(506)]
    [404, 102]
    """
    order = np.random.RandomState(seed).permutation(n_rows)
    split_index = _compute_split_index(n_rows, test_split)
    return order[:split_index], order[split_index:]


def split_validation_rows(
    y: np.ndarray,
    labels: np.ndarray | None,
    fraction: float,
    validation_rows: str | None,
    seed: int,
) -> Split:
    """Return the training and validation indices for `fit`'s `validation_split`.

    The last rows are held out, as in Keras. By default, rows sorted by the target are rejected.
    """
    if (
        validation_rows is not None
        and validate_choice("validation_rows", validation_rows, ("random", "last")) == "random"
    ):
        return split_rows(len(y), fraction, seed=seed, labels=labels)
    split_index = _compute_split_index(len(y), fraction)
    if validation_rows is None and (problem := _detect_sorted_rows(y, labels, split_index)):
        raise ValueError(
            f"validation_split takes the last {len(y) - split_index} rows, but {problem}, so the "
            "validation score would mean nothing. Pass validation_rows='random' for a seeded, "
            "stratified split, or validation_rows='last' to keep these rows."
        )
    if (
        validation_rows
        and labels is not None
        and len(absent_classes := np.setdiff1d(labels[split_index:], labels[:split_index]))
    ):
        names = ", ".join(map(str, absent_classes[:10]))
        warnings.warn(
            f"Every row of class {names} is among the last {len(y) - split_index} rows, which are "
            "held out, so the model cannot learn it. Pass validation_rows='random' for a "
            "stratified split.",
            DataWarning,
            stacklevel=4,
        )
    return np.arange(split_index), np.arange(split_index, len(y))


def _compute_split_index(n_rows: int, fraction: float) -> int:
    # The same floating-point expression as in Keras: 90 rows at 0.3 give 62, not 63.
    split_index = math.floor(
        n_rows
        * (
            1.0
            - validate_float(
                "The holdout fraction", fraction, exclusive_minimum=0, exclusive_maximum=1
            )
        )
    )
    if not 0 < split_index < n_rows:
        raise ValueError(
            f"Holding out {fraction:g} of {n_rows} row(s) leaves one side empty. "
            "Use more rows or another fraction."
        )
    return split_index


def _assign_folds(n_items: int, fold_count: int, seed: int, labels: Any) -> np.ndarray:
    """Return each item's fold index, from 0 to `fold_count` - 1, stratified by `labels`."""
    order = _shuffle_within_classes(
        n_items, labels, random.create_generator(seed, random.RandomStream.SPLIT)
    )
    fold_indices = np.empty(n_items, int)
    fold_indices[order] = np.arange(n_items) % fold_count
    return fold_indices


def _shuffle_within_classes(n_rows: int, labels: Any, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(n_rows)
    if labels is None:
        return order
    if np.shape(labels) not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"Expected {n_rows} labels, but their shape is {np.shape(labels)}.")
    return order[np.argsort(np.ravel(labels)[order], kind="stable")]


def _detect_sorted_rows(y: np.ndarray, labels: np.ndarray | None, split_index: int) -> str | None:
    n_rows, log_threshold = len(y), math.log(_SORTED_P_VALUE)
    if labels is not None:
        counts = np.bincount(labels)
        subsets = {"those rows": labels[split_index:], "the training rows": labels[:split_index]}
        for name, subset in subsets.items():
            for label in np.setdiff1d(np.flatnonzero(counts), subset):
                log_probability = _compute_log_binomial(n_rows - counts[label], len(subset))
                log_probability -= _compute_log_binomial(n_rows, len(subset))
                if log_probability + math.log(len(counts)) < log_threshold:
                    return f"class {label} is absent from {name}: the rows look sorted by class"
    for column in y.T if labels is None else [labels]:
        increases, decreases = (column[1:] > column[:-1]).any(), (column[1:] < column[:-1]).any()
        if increases != decreases:
            ties = np.unique(column, return_counts=True)[1]
            log_sorted_count = sum(math.lgamma(n + 1) for n in ties[ties > 1])
            if log_sorted_count - math.lgamma(n_rows + 1) < log_threshold:
                return "the rows are sorted by the target"
    return None


def _compute_log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
