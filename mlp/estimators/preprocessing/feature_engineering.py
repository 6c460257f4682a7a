"""Engineered features: seasonal phases, target encodings and text features.

Most depend on the targets. To prevent target leakage they are cross-fitted: each training row gets
values that were fitted on other rows.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from mlp.data.splits import Splitter
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable
from mlp.estimators.preprocessing.target_encoding import TargetEncoder, TargetEncoding
from mlp.estimators.preprocessing.text import TextModel, TextModelFitter
from mlp.estimators.time_series.seasonality import compute_phase

_CHUNK_ROWS = 20_000
_INNER_FOLD_COUNT = 5
_LARGE_TARGET_SIZE, _LARGE_INNER_FOLD_COUNT = 100_000, 3
_TIME_SERIES_INNER_FOLD_COUNT = 8  # More folds keep the encodings recent.


@dataclass
class EngineeredFeatures:
    """Computes the engineered features of new rows, from encodings fitted on all training rows."""

    seasons: list[tuple[int, float]] = field(default_factory=list)  # (Column index, period).
    cells: list[TargetEncoding] = field(default_factory=list)
    texts: list[TextModel] = field(default_factory=list)

    def transform(self, table: EncodedTable) -> EncodedTable:
        encodings = [item.transform(table) for item in self.cells]
        texts = [
            model.transform(column) for model, column in zip(self.texts, table.texts.T, strict=True)
        ]
        return table._replace(
            engineered_features=_concatenate_features(
                _compute_phases(self.seasons, table.numeric_features), encodings, texts
            )
        )


class FeatureEngineer:
    """Fits engineered features on the rows of one table.

    Args:
        y: Numeric projections of the targets, shaped (rows, outputs).
        one_hot_categories: The (column, code) of each one-hot encoded category.
        date_indices: The numeric features that count days.
        time_proxy_indices: The numeric features that increase with time, so their values never
            recur.
    """

    def __init__(
        self,
        table: EncodedTable,
        y: np.ndarray,
        weights: np.ndarray,
        splitter: Splitter,
        *,
        seasons: list[tuple[int, float]],
        one_hot_categories: np.ndarray,
        date_indices: Collection[int],
        time_proxy_indices: Collection[int],
        seed: int,
    ) -> None:
        self._weights, self._splitter, self._seed = weights, splitter, seed
        self._seasons, self._phases = seasons, _compute_phases(seasons, table.numeric_features)
        self._target_encoder = TargetEncoder(
            table, y, one_hot_categories, date_indices, time_proxy_indices, splitter.time
        )
        self._text_fitters = []
        if table.texts.size:
            tuning_splits = splitter.make_available_folds(_INNER_FOLD_COUNT, seed, every_row=True)
            self._text_fitters = [
                TextModelFitter(column, y, tuning_splits[-1]) for column in table.texts.T
            ]

    def cross_fit(
        self, train_indices: np.ndarray, holdout_indices: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        """Return features shaped (all rows, features), fitted on `train_indices` and their `y`."""
        if not self._target_encoder.crosses and not self._text_fitters:
            return self._phases
        fold_count = _INNER_FOLD_COUNT if y.size < _LARGE_TARGET_SIZE else _LARGE_INNER_FOLD_COUNT
        fold_count = fold_count if self._splitter.time is None else _TIME_SERIES_INNER_FOLD_COUNT
        inner_splits = self._splitter.take(train_indices).make_available_folds(
            fold_count, self._seed, every_row=True
        )
        if self._splitter.time is not None and inner_splits and self._splitter.groups is None:
            # The earliest rows have no past, so they are encoded from the next block.
            inner_splits.append(inner_splits[0][::-1])
        weights = [self._weights[train_indices]]
        for inner_train_indices, _ in inner_splits:
            weights.append(np.zeros(len(train_indices)))
            weights[-1][inner_train_indices] = weights[0][inner_train_indices]
        encodings = self._target_encoder.fit(train_indices, y, weights)
        ridge_weights = [text.fit(train_indices, y, weights) for text in self._text_fitters]
        partitions = [
            holdout_indices,
            *(train_indices[inner_test_indices] for _, inner_test_indices in inner_splits),
        ]
        features = np.empty(0)
        for partition_index, partition in enumerate(partitions):
            for rows in np.array_split(partition, 1 + len(partition) // _CHUNK_ROWS):
                models = zip(self._text_fitters, ridge_weights, strict=True)
                texts = [text.transform(ridge[partition_index], rows) for text, ridge in models]
                values = _concatenate_features(
                    self._phases[rows],
                    self._target_encoder.transform(encodings[partition_index], rows),
                    texts,
                )
                if not features.size:
                    features = np.zeros((len(self._phases), values.shape[1]), np.float32)
                    features[:, : len(self._seasons)] = self._phases
                features[rows] = values
        return features

    def build_transformer(self, y: np.ndarray) -> EngineeredFeatures:
        rows, weights = np.arange(len(y)), [self._weights]
        encodings = self._target_encoder.build_transformer(
            self._target_encoder.fit(rows, y, weights)[0]
        )
        texts = [
            text.build_transformer(text.fit(rows, y, weights)[0]) for text in self._text_fitters
        ]
        return EngineeredFeatures(self._seasons, encodings, texts)


def _compute_phases(seasons: list[tuple[int, float]], numeric_features: np.ndarray) -> np.ndarray:
    phases = np.empty((len(numeric_features), len(seasons)), np.float32)
    for j, (column, period) in enumerate(seasons):
        phases[:, j] = compute_phase(numeric_features[:, column], period)
    return phases


def _concatenate_features(
    phases: np.ndarray, encodings: list[np.ndarray], texts: list[np.ndarray]
) -> np.ndarray:
    """Concatenate the phases, the sum of the cell effects, `encodings` and `texts`."""
    effect_sum = [sum(item[:, : item.shape[1] // 2] for item in encodings)] if encodings else []
    return np.hstack([phases, *effect_sum, *encodings, *texts], dtype=np.float32)
