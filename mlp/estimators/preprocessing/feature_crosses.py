"""Feature crosses: partitions of the rows by a category, a binned number, or a pair of these."""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlp.estimators.preprocessing.numeric_encoding import EncodedTable

MAX_ONE_HOT_CATEGORIES = 100  # Columns with more categories are target encoded.
_COARSE_BIN_COUNT, _FINE_BIN_COUNT = 24, 256  # Equal-width bins per feature.
_MAX_BIN_COUNT = 1_000_000
_MAX_CROSSES = 8  # Per search.
_MAX_SEARCH_WORK = 20_000_000  # Candidates times rows; bounds the search time.
_MIN_GAIN = 0.003  # The fraction of the residual variance that a cross must explain.
_MIN_Z_SCORE = 6.0  # The required significance, so that noise selects no cross.
_PRIOR_ROWS = 5.0


class CrossAxis(NamedTuple):
    """A column discretized into `size` cells. For a categorical column, the cell is the code."""

    is_numeric: bool
    column: int
    start: float
    step: float
    size: int

    def compute_cells(self, table: EncodedTable) -> np.ndarray:
        """Return each row's cell index, or -1 for a missing, unseen or out-of-range value."""
        if not self.is_numeric:
            return table.category_codes[:, self.column].astype(np.int64)
        bin_indices = np.floor((table.numeric_features[:, self.column] - self.start) / self.step)
        return np.where((bin_indices >= 0) & (bin_indices < self.size), bin_indices, -1).astype(
            np.int64
        )


FeatureCross = tuple[CrossAxis, ...]


def compute_cross_cells(cross: FeatureCross, table: EncodedTable) -> np.ndarray:
    """Return each row's flat cell index over all axes of `cross`, or -1 if any is -1."""
    cells = cross[0].compute_cells(table)
    for axis in cross[1:]:
        cells = _cross_cells(cells, axis.compute_cells(table), axis.size)
    return cells


def build_category_axes(table: EncodedTable) -> list[CrossAxis]:
    sizes = table.category_codes.max(axis=0) + 1
    return [CrossAxis(False, column, 0, 1, int(size)) for column, size in enumerate(sizes)]


def build_numeric_axes(
    table: EncodedTable, date_indices: Collection[int], excluded_indices: Collection[int]
) -> list[CrossAxis]:
    """Return candidate binnings of each numeric feature: by value, by day, and equal-width."""
    axes = []
    for column, values in enumerate(table.numeric_features.T):
        distinct = np.unique(values[~np.isnan(values)])
        if column in excluded_indices or len(distinct) < 2:
            continue
        low, span = float(distinct[0]), float(distinct[-1] - distinct[0])
        binnings = set()
        if len(distinct) < len(values) / _PRIOR_ROWS:
            step = max(float(np.diff(distinct).min()), span / _MAX_BIN_COUNT)
            binnings.add((low - step / 2, step))
        if column in date_indices and span < _MAX_BIN_COUNT and (distinct % 1).any():
            binnings.add((float(np.floor(low)), 1.0))
        for count in (_COARSE_BIN_COUNT, _FINE_BIN_COUNT):
            if len(distinct) > 2 * count:
                binnings.add((low - span / count / 2, span / count))
        axes += [
            CrossAxis(True, column, start, step, int(span / step) + 2)
            for start, step in sorted(binnings)
        ]
    return axes


def search_crosses(
    axes: list[CrossAxis], table: EncodedTable, residuals: np.ndarray
) -> list[FeatureCross]:
    """Greedily select high-cardinality crosses that explain `residuals`, best first."""
    axis_cells = {axis: axis.compute_cells(table) for axis in axes}
    nonempty_counts = {
        axis: np.count_nonzero(np.bincount(cells + 1)) for axis, cells in axis_cells.items()
    }

    def predict_residuals(cross: FeatureCross) -> np.ndarray:
        cells = axis_cells[cross[0]]
        for axis in cross[1:]:
            cells = _cross_cells(cells, axis_cells[axis], axis.size)
        return _compute_leave_one_out_mean(cells, residuals)

    def compute_gain(cross: FeatureCross) -> float:
        predicted = predict_residuals(cross)
        product = max(0.0, float(predicted @ residuals))
        return product**2 / (float(predicted @ predicted) * float(residuals @ residuals) + 1e-30)

    candidates = [
        cross
        for cross in _generate_candidates(sorted(axes, key=lambda axis: -nonempty_counts[axis]))
        if np.prod([nonempty_counts[axis] for axis in cross]) > MAX_ONE_HOT_CATEGORIES
    ][: _MAX_SEARCH_WORK // table.n_rows]
    min_gain = max(_MIN_GAIN, 2 * _MIN_Z_SCORE**2 / table.n_rows)  # Each pair of rows counts twice.
    gains, selected = {cross: compute_gain(cross) for cross in candidates}, list[FeatureCross]()
    while gains and len(selected) < _MAX_CROSSES:
        best = max(gains, key=gains.__getitem__)
        if gains[best] < min_gain:
            break
        # Lazy greedy selection: gains rarely increase, so only the best one is recomputed.
        gains[best] = compute_gain(best)
        if gains[best] >= max(min_gain, *gains.values()):
            predicted = predict_residuals(best)
            residuals = residuals - predicted * (predicted @ residuals) / (predicted @ predicted)
            selected.append(best)
            del gains[best]
    return selected


def _generate_candidates(axes: list[CrossAxis]) -> Iterator[FeatureCross]:
    yield from ((axis,) for axis in axes if axis.is_numeric)
    for first, second in sorted(combinations(range(len(axes)), 2), key=sum):
        if axes[first][:2] != axes[second][:2]:  # Skip two binnings of one column.
            yield axes[first], axes[second]


def _cross_cells(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    return np.where((first < 0) | (second < 0), -1, first * size + second)


def _compute_leave_one_out_mean(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each row the shrunken mean of `values` over the other rows in its cell."""
    # Cells are hashed into buckets. Collisions are rare enough to ignore.
    buckets = (cells + 1) % (8 * len(cells) + 1)
    sums, counts = np.bincount(buckets, values)[buckets], np.bincount(buckets)[buckets]
    return np.where(cells < 0, 0, (sums - values) / (counts - 1 + _PRIOR_ROWS))
