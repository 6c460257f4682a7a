"""Training data checks: target outliers and target leakage."""

import numpy as np
import pandas as pd

from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, sample_indices
from mlp.tables.encoding.encoder import Columns

_TAIL_SIZE = 20  # Order statistics for estimating the tail index.
_MIN_TAIL_SIZE = 8
# An outlier's distance to the median exceeds that of all inliers by this ratio.
_MIN_GAP_RATIO = 8.0
_MIN_GAP_IN_MEAN_EXCESSES = 8.0  # A Pareto tail has such a gap with probability exp(-8).
# More extreme values than this count plus this fraction of the rows are not outliers.
_BASE_OUTLIER_COUNT = 3
_MAX_OUTLIER_FRACTION = 0.0002
_MAX_SENTINEL_FRACTION = 0.05  # The limit for missing-value sentinels, such as -999.
_SAMPLE_ROWS = 5000
_MIN_ROWS = 20
_MIN_AGREEMENT = 0.99
_MIN_RANK_CORRELATION = 0.9998  # Below 1, to tolerate rounding.


def detect_target_outliers(y: np.ndarray) -> np.ndarray:
    """Return a mask of the few values that a gap separates from the rest, unlike a heavy tail.

    >>> np.flatnonzero(detect_target_outliers(np.r_[99999, np.linspace(90, 110, 400)])).tolist()
    [0]
    """
    distances = np.abs(y - np.median(y))
    max_outliers = _BASE_OUTLIER_COUNT + _MAX_OUTLIER_FRACTION * len(y)
    max_candidates = int(max(max_outliers, _MAX_SENTINEL_FRACTION * len(y)))
    largest = np.sort(distances[distances > 0])[::-1][: max_candidates + _TAIL_SIZE]
    log_distances = np.log(largest)
    log_gaps = -np.diff(log_distances)[:max_candidates]
    for index in np.flatnonzero(log_gaps > np.log(_MIN_GAP_RATIO))[::-1]:
        tail = log_distances[index + 1 :][:_TAIL_SIZE]
        # The mean log excess is the Hill estimator of the tail index.
        if (
            len(tail) >= _MIN_TAIL_SIZE
            and log_gaps[index] > _MIN_GAP_IN_MEAN_EXCESSES * (tail - tail[-1]).mean()
        ):
            is_outlier = distances >= largest[index]
            if is_outlier.sum() <= max_outliers or all(
                set(f"{abs(sentinel):.0f}") == {"9"} for sentinel in set(y[is_outlier])
            ):
                return is_outlier
    return np.zeros(len(y), bool)


def are_outliers_clustered(table: EncodedTable, rows: np.ndarray) -> bool:
    """Return whether the outlier `rows` span a range of some column with few other rows in it."""
    if len(rows) < 2:
        return False
    for column in [*table.numeric_features.T, *table.category_codes.T]:
        is_in_range = (column >= column[rows].min()) & (column <= column[rows].max())
        if 0 < is_in_range.sum() <= 2 * len(rows) - 2:
            return True
    return False


def find_leaking_columns(
    table: EncodedTable, y: np.ndarray, is_classification: bool, columns: Columns
) -> list[str]:
    """Return the names of the columns that equal the target up to rescaling or relabeling."""
    if table.n_rows < _MIN_ROWS:
        return []
    rows = sample_indices(np.arange(table.n_rows), _SAMPLE_ROWS)
    table, y = table.take(rows), y[rows]
    sources = [*columns.number_sources, *columns.category_sources]
    names = []
    for source, values in zip(
        sources, [*table.numeric_features.T, *table.category_codes.T], strict=True
    ):
        if is_classification:
            is_leaking = _is_relabeled_target(values, y[:, 0].astype(int))
        else:
            # With a single column, a monotonic target is usually intentional.
            is_leaking = any(
                _is_rescaled_target(values, target, len(columns.used) == 1) for target in y.T
            )
        if is_leaking:
            names.append(columns.names[source])
    return list(dict.fromkeys(names))


def _is_relabeled_target(values: np.ndarray, classes: np.ndarray) -> bool:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    totals = np.bincount(classes)
    if len(distinct) > min(len(totals) + 2, len(values) / 5):
        return False
    contingency = np.zeros((len(distinct), len(totals)))
    np.add.at(contingency, (codes, classes), 1)
    error_count = len(values) - int(contingency.max(axis=1).sum())
    minority_count = len(values) - int(totals.max())
    return minority_count > 0 and error_count <= (1 - _MIN_AGREEMENT) * minority_count


def _is_rescaled_target(values: np.ndarray, y: np.ndarray, require_equal: bool) -> bool:
    is_present = ~np.isnan(values)
    values, y = values[is_present].astype(float), y[is_present]
    if is_present.mean() < 0.5 or not np.ptp(values) or not np.ptp(y):
        return False
    if require_equal:
        return bool((values == y).all())
    pair = np.stack([values / np.abs(values).max(), y / np.abs(y).max()])
    # Rank correlation is invariant to monotonic transforms and robust to outliers.
    ranks = pd.DataFrame(pair.T).rank().to_numpy().T
    return bool(
        abs(np.corrcoef(ranks)[0, 1]) > _MIN_RANK_CORRELATION
        or (values == y)[y != np.median(y)].mean() > _MIN_AGREEMENT
    )
