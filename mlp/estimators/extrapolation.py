"""Linear extrapolation beyond the training range, where the network inputs are clipped."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from mlp.estimators.array_record import ArrayRecord, declare_array
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable

# Piecewise-linear map from the distance to the training range, in range widths, to the distance
# that is extrapolated. A value 100 ranges away is treated as a data entry error.
RANGE_DISTANCES, EXTRAPOLATED_DISTANCES = (0.0, 3.0, 10.0, 100.0), (0.0, 3.0, 3.0, 0.0)
_MAX_PROBE_ROWS = 8000  # Synthetic rows that are predicted to estimate the slopes.
_MAX_SAMPLE_ROWS = 32


@dataclass
class Extrapolation(ArrayRecord):
    ranges: np.ndarray = declare_array("float64", 2)  # Training minimum and maximum per feature.
    below: np.ndarray = declare_array("float64", None)  # Output change per range width below it.
    above: np.ndarray = declare_array("float64", None)  # Output change per range width above it.

    @classmethod
    def fit(
        cls,
        table: EncodedTable,
        predict: Callable[[EncodedTable], np.ndarray],
        excluded_indices: Collection[int],
    ) -> "Extrapolation":
        """Estimate each feature's slopes below and above its range by probing `predict`.

        A slope is nonzero only if the outer third of the range and the full range agree in sign.
        """
        ranges = np.stack(
            [np.fmin.reduce(table.numeric_features), np.fmax.reduce(table.numeric_features)], axis=1
        )
        ranges = np.nan_to_num(ranges)
        feature_count = len(ranges)
        sample = table.sample(
            int(np.clip(_MAX_PROBE_ROWS // (4 * feature_count + 1), 1, _MAX_SAMPLE_ROWS))
        )
        slopes = np.zeros((2, feature_count, predict(sample).shape[1]))
        for j in set(range(feature_count)) - set(excluded_indices):
            probes = sample.take(np.tile(np.arange(sample.n_rows), 4))
            probes.numeric_features[:, j] = np.linspace(ranges[j, 0], ranges[j, 1], 4).repeat(
                sample.n_rows
            )
            means = predict(probes).reshape(4, sample.n_rows, -1).mean(axis=1)
            overall_slope = means[3] - means[0]
            slopes[0, j] = -_limit_slope(3 * (means[1] - means[0]), overall_slope)
            slopes[1, j] = _limit_slope(3 * (means[3] - means[2]), overall_slope)
        return cls(ranges, *slopes)

    def is_consistent(self) -> bool:
        return len(self.ranges) == len(self.above) and self.above.shape == self.below.shape

    def compute_distances(self, numeric_features: np.ndarray) -> np.ndarray:
        """Return each value's distance to its training range, in range widths; negative below."""
        low, high = self.ranges.T
        excess = np.nan_to_num(numeric_features - numeric_features.clip(low, high))
        return excess / np.where(high > low, high - low, np.inf)

    def compute_shifts(self, numeric_features: np.ndarray) -> np.ndarray:
        """Return the extrapolated output changes. Shape: (rows, features) -> (rows, outputs)."""
        distances = self.compute_distances(numeric_features)
        rows, columns = np.nonzero(distances)
        excess = distances[rows, columns, None]
        slopes = np.where(excess > 0, self.above[columns], self.below[columns])
        shifts = np.zeros((len(numeric_features), self.above.shape[1]))
        np.add.at(
            shifts,
            rows,
            np.interp(np.abs(excess), RANGE_DISTANCES, EXTRAPOLATED_DISTANCES) * slopes,
        )
        return shifts


def _limit_slope(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the slope of smaller magnitude, or 0 if the signs differ (minmod)."""
    return np.median([first, second, np.zeros_like(first)], axis=0)
