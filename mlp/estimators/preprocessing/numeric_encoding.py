"""Conversion of encoded columns to network inputs.

A numeric feature is scaled and softly clipped, and also gets a piecewise-linear encoding: one input
per quantile bin, which rises from 0 to 1 across the bin. Missing values get an indicator, and the
most frequent categories of a column are one-hot encoded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from mlp.estimators.array_record import ArrayRecord, declare_array
from mlp.utils.statistics import iterate_chunk_slices

SOFT_LIMIT = 3.0  # The asymptote of the soft clipping.
HARD_LIMIT = 1e15  # Keeps the float32 square finite.
_SAMPLE_ROWS = 20_000  # For estimating quantiles and means.
_NUMERIC_GAIN = 2.0
_ENGINEERED_GAIN = 0.5  # Per standard deviation.
_MAX_GAIN_FACTOR = 50.0


class EncodingConfig(NamedTuple):
    """The bin count per numeric feature, and the initial gain of each input type."""

    bins: int
    bin_gain: float = 1.0
    one_hot_gain: float = 1.0


class EncodedTable(NamedTuple):
    """A table as arrays, each shaped (rows, columns of that type)."""

    numeric_features: np.ndarray  # NaN where missing.
    category_codes: np.ndarray  # -1 for unseen categories.
    texts: np.ndarray
    engineered_features: np.ndarray  # Computed by `EngineeredFeatures`.

    @classmethod
    def from_arrays(
        cls, numeric_features: np.ndarray, category_codes: np.ndarray, texts: np.ndarray
    ) -> "EncodedTable":
        return cls(
            numeric_features,
            category_codes,
            texts,
            np.empty((len(numeric_features), 0), np.float32),
        )

    @property
    def n_rows(self) -> int:
        return len(self.numeric_features)

    def take(self, rows: np.ndarray | slice) -> "EncodedTable":
        return EncodedTable(*(array_field[rows] for array_field in self))

    def sample(self, max_count: int) -> "EncodedTable":
        return self.take(sample_indices(np.arange(self.n_rows), max_count))


def sample_indices(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return a deterministic, sorted sample of at most `max_count` of `rows`."""
    if len(rows) <= max_count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, max_count, replace=False))


@dataclass
class InputEncoder(ArrayRecord):
    """Maps an `EncodedTable` to network inputs. Each field's comment lists its columns."""

    numbers: np.ndarray = declare_array("float64", 5)  # Imputed value, min, max, center, scale.
    missing: np.ndarray = declare_array("int64")  # Index of a feature with missing values.
    # Feature index, bin start and inverse bin width, in scaled units.
    bins: np.ndarray = declare_array("float32", 3)
    levels: np.ndarray = declare_array("int32", 2)  # Categorical column index, code.
    outputs: np.ndarray = declare_array("float32", 2)  # Offset and gain of each network input.

    @classmethod
    def fit(
        cls,
        table: EncodedTable,
        encoding_config: EncodingConfig,
        one_hot_categories: np.ndarray,
        n_binned: int = 0,
    ) -> "InputEncoder":
        """Fit the scaling and the bins on the training rows in `table`.

        Args:
            one_hot_categories: The (column, code) of each one-hot encoded category.
            n_binned: The number of leading engineered features (seasonal phases) that are binned.
        """
        numeric_count, statistics, bins, missing = table.numeric_features.shape[1], [], [], []
        numeric_gains = []
        for j, column in enumerate([*table.numeric_features.T, *table.engineered_features.T]):
            non_missing = column[~np.isnan(column)]
            if len(non_missing) < len(column):
                missing.append(j)
            non_missing = non_missing if len(non_missing) else np.zeros(1)
            values = non_missing[sample_indices(np.arange(len(non_missing)), _SAMPLE_ROWS)].astype(
                float
            )
            low, high, median = non_missing.min(), non_missing.max(), np.median(values)
            if j < numeric_count:
                scale = np.subtract(*np.quantile(values, [0.75, 0.25])) or (high - low) / 2
                numeric_gains.append(_NUMERIC_GAIN)
            else:  # Extreme engineered values are valid, so the scale leaves them nearly unclipped.
                scale = max(values.std(), (high - low) / 2) or 1.0
                gain_factor = min(_MAX_GAIN_FACTOR, scale / (values.std() or scale))
                numeric_gains.append(_ENGINEERED_GAIN * gain_factor)
            statistics.append((median, low, high, median, scale or 1.0))
            if j < numeric_count + n_binned:
                edges = _compute_bin_edges(
                    _scale_and_clip(values, median, scale or 1.0), encoding_config.bins
                )
                bins += [(j, start, 1 / (stop - start)) for start, stop in pairwise(edges)]
        gains = np.repeat(
            [*numeric_gains, 1, encoding_config.bin_gain, encoding_config.one_hot_gain],
            [1] * len(statistics) + [len(missing), len(bins), len(one_hot_categories)],
        )
        encoder = cls(
            numbers=np.reshape(statistics, (-1, 5)).astype(float),
            missing=np.array(missing, np.int64),
            bins=np.reshape(bins, (-1, 3)).astype(np.float32),
            levels=np.reshape(one_hot_categories, (-1, 2)).astype(np.int32),
            outputs=np.stack([np.zeros(len(gains)), gains], axis=1).astype(np.float32),
        )
        sample = table.sample(_SAMPLE_ROWS // 4)
        chunks = (
            encoder.transform(sample.take(chunk))
            for chunk in iterate_chunk_slices(sample.n_rows, len(gains))
        )
        means = sum(inputs.sum(axis=0, dtype=float) for inputs in chunks) / sample.n_rows
        encoder.outputs[len(statistics) :, 0] = (means / gains)[len(statistics) :]
        return encoder

    @property
    def width(self) -> int:
        return len(self.outputs)

    def transform(self, table: EncodedTable, rows: Any = None) -> Any:
        """Return float32 inputs shaped (rows, width), by default for all rows.

        If the table and `rows` hold tensors, the inputs are a tensor, computed on their device.
        """
        xp = _get_namespace(table.numeric_features)
        convert = partial(xp.asarray, device=table.numeric_features.device)
        row_count = table.n_rows if rows is None else len(rows)
        inputs = xp.empty(
            (row_count, self.width), dtype=xp.float32, device=table.numeric_features.device
        )
        imputed_value, minimum, maximum, center, scale = convert(self.numbers.T.copy())
        sources, missing = convert(self.bins[:, 0].astype(int)), convert(self.missing.copy())
        starts, slopes = convert(self.bins.T[1:].copy())
        category_columns, category_codes = convert(self.levels.T.copy())
        offsets, gains = convert(self.outputs.T.copy())
        take = np.take if xp is np else lambda x, columns, axis: x.index_select(axis, columns)
        # Chunks fit a CPU's cache, or are large enough for a GPU.
        for chunk in iterate_chunk_slices(
            row_count, 4 * self.width if xp is np else self.width // 32
        ):
            chunk_table = table.take(chunk if rows is None else rows[chunk])
            values = xp.concatenate(
                [chunk_table.numeric_features, chunk_table.engineered_features], axis=1
            )
            is_missing = xp.isnan(values)
            clipped = xp.where(is_missing, imputed_value, values).clip(minimum, maximum)
            scaled = _scale_and_clip(clipped, center, scale)
            input_groups = (
                scaled / xp.sqrt(1 + (scaled / SOFT_LIMIT) ** 2),
                take(is_missing, missing, axis=1),
                ((take(scaled, sources, axis=1) - starts) * slopes).clip(0, 1),
                take(chunk_table.category_codes, category_columns, axis=1) == category_codes,
            )
            result = xp.concatenate(input_groups, axis=1, out=inputs[chunk])
            result -= offsets
            result *= gains
        return inputs


def _get_namespace(values: np.ndarray | torch.Tensor) -> Any:
    return torch if isinstance(values, torch.Tensor) else np


def select_frequent_categories(
    codes: np.ndarray, get_limit: Callable[[np.ndarray], int]
) -> np.ndarray:
    """Return the (column, code) of each column's `get_limit(counts)` most frequent categories."""
    one_hot_categories = []
    for j, column in enumerate(codes.T):
        counts = np.bincount(column[column >= 0])
        size = min(get_limit(counts), np.count_nonzero(counts))
        one_hot_categories += [(j, code) for code in np.argsort(-counts, kind="stable")[:size]]
    return np.reshape(one_hot_categories, (-1, 2)).astype(np.int32)


def _scale_and_clip(
    values: np.ndarray, center: np.ndarray, scale: np.ndarray | float
) -> np.ndarray:
    xp = _get_namespace(values)
    return xp.asarray(((values - center) / scale).clip(-HARD_LIMIT, HARD_LIMIT), dtype=xp.float32)


def _compute_bin_edges(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return quantile edges, with counts capped so that no value spans more than about one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if n_bins < 2 or len(distinct) < 3:
        return distinct[:0]
    cumulative_counts = np.minimum(counts, len(values) / n_bins).cumsum()
    edges = np.unique(
        distinct[cumulative_counts.searchsorted(np.linspace(0, cumulative_counts[-1], n_bins + 1))]
    )
    return edges[np.diff(edges, prepend=-np.inf) > 1e-12]
