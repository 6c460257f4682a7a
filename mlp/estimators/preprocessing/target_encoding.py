"""Target encoding of high-cardinality features and feature crosses.

A cell is one value of a cross. It has three statistics: its effect in an additive model of all
columns, its mean target, and its log row count. The first two are shrunk towards zero for cells
with few rows.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlp.estimators.array_record import ArrayRecord, declare_array
from mlp.estimators.preprocessing import feature_crosses
from mlp.estimators.preprocessing.feature_crosses import (
    MAX_ONE_HOT_CATEGORIES,
    CrossAxis,
    FeatureCross,
)
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, sample_indices

_MIN_SEARCH_ROWS = 5000  # Below this, a cross search adds nothing to the networks.
_MAX_SEARCH_OUTPUTS = 10  # Each output adds two inputs per cross.
_MAX_SEARCH_ROWS = 100_000
_COVARIATE_BIN_COUNT = 16
_BACKFITTING_ITERATIONS = 3
_HALF_LIFE = 0.1  # As a fraction of the time span.
_LATEST_ROW_WEIGHT = 4.0
_MIN_PRIOR_WEIGHT, _MAX_PRIOR_WEIGHT = 0.05, 1000.0  # In rows.


@dataclass
class TargetEncoding(ArrayRecord):
    axes: np.ndarray = declare_array("float64", 5)  # One `CrossAxis` per row.
    cells: np.ndarray = declare_array("int64")  # The cells seen in training, sorted.
    values: np.ndarray = declare_array("float32", None)  # Per cell: effects, means, log count.

    @property
    def feature_cross(self) -> FeatureCross:
        return tuple(CrossAxis(bool(a), int(b), c, d, int(e)) for a, b, c, d, e in self.axes)

    def is_consistent(self) -> bool:
        return len(self.cells) == len(self.values)

    def transform(self, table: EncodedTable) -> np.ndarray:
        """Return the statistics of each row's cell, shaped (rows, statistics); 0 if unseen."""
        cells = feature_crosses.compute_cross_cells(self.feature_cross, table)
        cell_indices = self.cells.searchsorted(cells).clip(max=len(self.cells) - 1)
        return self.values[cell_indices] * (self.cells[cell_indices] == cells)[:, None]


class TargetEncoder:
    """Selects the feature crosses of a table and fits their encodings on subsets of its rows.

    `y` is shaped (rows, outputs) in all methods.
    """

    def __init__(
        self,
        table: EncodedTable,
        y: np.ndarray,
        one_hot_categories: np.ndarray,
        date_indices: Collection[int],
        excluded_indices: Collection[int],
        time: np.ndarray | None,
    ) -> None:
        category_axes = feature_crosses.build_category_axes(table)
        one_hot_counts = np.bincount(one_hot_categories[:, 0], minlength=len(category_axes))
        self.crosses: list[FeatureCross] = [
            (axis,)
            for axis in category_axes
            if axis.size > min(MAX_ONE_HOT_CATEGORIES, one_hot_counts[axis.column])
        ]
        should_search = table.n_rows >= _MIN_SEARCH_ROWS and y.shape[1] <= _MAX_SEARCH_OUTPUTS
        self._table, self._excluded_indices, self._time = table, excluded_indices, time
        self._covariate_cells: list[np.ndarray] = []  # The other columns, coarsely binned.
        if self.crosses or should_search:
            self._covariate_cells = [
                _bin_by_quantile(values) for values in table.numeric_features.T
            ]
            self._covariate_cells += [
                _downcast_indices(a.compute_cells(table) + 1)
                for a in category_axes
                if (a,) not in self.crosses
            ]
        if should_search:
            self.crosses += self._search_crosses(category_axes, y, date_indices)
        # Per cross: each row's index into the cells (0 means no cell), and the sorted cells.
        self._cell_indices = []
        self._cells = []
        for cross in self.crosses:
            cell_indices, cells = pd.factorize(
                np.r_[-1, feature_crosses.compute_cross_cells(cross, table)], sort=True
            )
            self._cell_indices.append(_downcast_indices(cell_indices[1:]))
            self._cells.append(cells)

    def fit(
        self, rows: np.ndarray, y: np.ndarray, weights: list[np.ndarray]
    ) -> list["EncodingTables"]:
        """Fit encodings on `rows`, one set per array in `weights`.

        `weights[0]` determines the priors and the covariate effects for all sets.
        """
        cell_indices = [indices[rows] for indices in self._cell_indices]
        sizes = list(map(len, self._cells))
        if not cell_indices:
            return [[] for _ in weights]
        # Covariates have few cells, so one row has a negligible influence on their effects.
        covariate_cells = [indices[rows] for indices in self._covariate_cells]
        full_model = _AdditiveModel([*covariate_cells, *cell_indices], y, weights[0])
        priors = full_model.priors[len(covariate_cells) :]
        mean_priors = [
            _AdditiveModel([indices], y, weights[0]).priors[0] for indices in cell_indices
        ]
        partial_residuals = full_model.residuals + full_model.sum_effects(
            range(len(covariate_cells), len(covariate_cells) + len(cell_indices))
        )
        results = []
        for fold_weights in weights:
            model = _AdditiveModel(cell_indices, partial_residuals, fold_weights, priors, sizes)
            values = []
            recency_weights = fold_weights * self._compute_recency_weights(rows, fold_weights)
            weighted = (y - np.average(y, axis=0, weights=weights[0])) * recency_weights[:, None]
            for j, size in enumerate(sizes):
                counts = model.counts[j][:, None]
                weight_sums = (
                    counts
                    if self._time is None
                    else np.bincount(cell_indices[j], recency_weights, size)[:, None]
                )
                means = _sum_by_cell(cell_indices[j], weighted, size) / (
                    weight_sums + mean_priors[j]
                )
                # Rescale counts to the full table, so that they are comparable across folds.
                log_counts = np.log1p(counts * self._table.n_rows / (fold_weights.sum() or 1))
                values.append(np.hstack([model.effects[j], means, log_counts], dtype=np.float32))
                values[-1][0] = 0
            results.append(values)
        return results

    def transform(self, values: "EncodingTables", rows: np.ndarray) -> list[np.ndarray]:
        return [
            encoding_table[cell_indices[rows]]
            for encoding_table, cell_indices in zip(values, self._cell_indices, strict=True)
        ]

    def build_transformer(self, values: "EncodingTables") -> list[TargetEncoding]:
        return [
            TargetEncoding(np.array(cross, float), cells, encoding_table)
            for cross, cells, encoding_table in zip(self.crosses, self._cells, values, strict=True)
        ]

    def _compute_recency_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | float:
        """Return row weights that decay exponentially with age, or 1 without a time column."""
        if self._time is None or not weights.any():
            return 1.0
        time = self._time[rows]
        age = (time[weights > 0].max() - time).clip(0) / (np.ptp(time) or 1)
        return _LATEST_ROW_WEIGHT * 0.5 ** (age / _HALF_LIFE)

    def _search_crosses(
        self, category_axes: list[CrossAxis], y: np.ndarray, date_indices: Collection[int]
    ) -> list[FeatureCross]:
        rows = sample_indices(np.arange(len(y)), _MAX_SEARCH_ROWS)
        sample = self._table.take(rows)
        cell_indices = [indices[rows] for indices in self._covariate_cells]
        cell_indices += [
            feature_crosses.compute_cross_cells(cross, sample) + 1 for cross in self.crosses
        ]
        max_variance_output = y[rows][:, [y.var(axis=0).argmax()]]
        residuals = _AdditiveModel(cell_indices, max_variance_output, np.ones(len(rows))).residuals[
            :, 0
        ]
        axes = category_axes + feature_crosses.build_numeric_axes(
            sample, date_indices, self._excluded_indices
        )
        return feature_crosses.search_crosses(axes, sample, residuals)


EncodingTables = list[np.ndarray]  # Per feature cross, the statistics of its cells.


class _AdditiveModel:
    """Ridge regression on one-hot cells, solved by backfitting.

    Each column has a separate penalty: the weight of the prior, in rows. If `priors` is None, it is
    estimated as the within-cell variance divided by the between-cell variance.
    """

    def __init__(
        self,
        cell_indices: list[np.ndarray],
        y: np.ndarray,
        weights: np.ndarray,
        priors: list[float] | None = None,
        sizes: list[int] | None = None,
    ) -> None:
        self._cell_indices = cell_indices
        sizes = sizes or [0] * len(cell_indices)
        self.counts = [
            np.bincount(indices, weights, n) for indices, n in zip(cell_indices, sizes, strict=True)
        ]
        self.effects = [np.zeros((len(counts), y.shape[1])) for counts in self.counts]
        self.priors = priors or [0.0] * len(cell_indices)
        self.residuals = y - weights @ y / (weights.sum() or 1)
        for _ in range(_BACKFITTING_ITERATIONS if len(cell_indices) > 1 else 1):
            for j, counts in enumerate(self.counts):
                cells = cell_indices[j].astype(np.intp, copy=False)
                weighted = self.residuals * weights[:, None]
                sums = (
                    _sum_by_cell(cells, weighted, len(counts)) + counts[:, None] * self.effects[j]
                )
                if priors is None:
                    partial_residuals = self.residuals + self.effects[j].take(cells, axis=0)
                    self.priors[j] = _estimate_prior_weight(
                        sums, counts, float((weights @ partial_residuals**2).sum())
                    )
                effects = sums / (counts + self.priors[j])[:, None]
                self.residuals -= (effects - self.effects[j]).take(cells, axis=0)
                self.effects[j] = effects

    def sum_effects(self, columns: range) -> np.ndarray | int:
        return sum(self.effects[j][self._cell_indices[j]] for j in columns)


def _estimate_prior_weight(sums: np.ndarray, counts: np.ndarray, total_squares: float) -> float:
    """Return the ratio of within-cell to between-cell variance, from a one-way ANOVA."""
    is_nonempty = counts > 0
    n_rows, n_cells = counts.sum(), is_nonempty.sum()
    if n_cells < 2 or n_rows <= n_cells:
        return _MAX_PRIOR_WEIGHT
    explained = (sums[is_nonempty] ** 2 / counts[is_nonempty, None]).sum()
    within_variance = max(total_squares - explained, 0) / (n_rows - n_cells)
    between_variance = (explained - (n_cells - 1) * within_variance) / (
        n_rows - counts @ counts / n_rows
    )
    return float(
        np.clip(
            within_variance / max(between_variance, 1e-12), _MIN_PRIOR_WEIGHT, _MAX_PRIOR_WEIGHT
        )
    )


def _sum_by_cell(cell_indices: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.stack([np.bincount(cell_indices, column, size) for column in values.T], axis=1)


def _bin_by_quantile(values: np.ndarray) -> np.ndarray:
    sample = values[:: 1 + len(values) // _MAX_SEARCH_ROWS]
    non_missing = np.r_[sample[~np.isnan(sample)], 0.0]
    edges = np.r_[
        np.quantile(non_missing, np.linspace(0, 1, _COVARIATE_BIN_COUNT + 1)[1:-1]), np.inf
    ]
    return _downcast_indices(np.unique(edges).searchsorted(values))  # NaN sorts after infinity.


def _downcast_indices(cell_indices: np.ndarray) -> np.ndarray:
    return cell_indices.astype(np.min_scalar_type(cell_indices.max()))
