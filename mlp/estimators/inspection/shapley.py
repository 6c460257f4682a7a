"""Feature attribution: Shapley values, estimated by antithetic permutation sampling.

Each permutation starts at a background row and replaces its columns with the explained row's, one
at a time. A column's attribution is the mean change in the output. Each permutation is also used in
reverse, which makes the result exact for main effects and pairwise interactions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlp.estimators.files import Background, FittedState
from mlp.estimators.inspection.importance import mix_columns
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable
from mlp.estimators.targets import ClassificationTarget
from mlp.tables.cells import as_text, quote_values
from mlp.tables.encoding.encoder import Columns
from mlp.utils.exceptions import Option, OptionError

_BACKGROUND_ROWS = 64
_SAMPLE_ROWS = 20_000
_PREDICTIONS_PER_ROW = 160  # Over all permutations, of which there are at least two.
_CHUNK_ELEMENTS = 2_000_000
_MIN_PROBABILITY = 1e-300

PredictFunction = Callable[[EncodedTable], np.ndarray]


def sample_background(table: EncodedTable, columns: Columns) -> Background:
    """Return background rows of evenly spaced quantiles, permuted independently per column."""
    table, rng = table.sample(_SAMPLE_ROWS), np.random.default_rng(0)
    indices = ((np.arange(_BACKGROUND_ROWS) + 0.5) / _BACKGROUND_ROWS * table.n_rows).astype(int)
    numbers, codes = table.numeric_features[indices], table.category_codes[indices]
    for source in columns.used:
        numeric_indices = np.flatnonzero(np.equal(columns.number_sources, source))
        category_indices = np.flatnonzero(np.equal(columns.category_sources, source))
        keys = [
            *table.numeric_features.T[numeric_indices[:1]],
            *table.category_codes.T[category_indices],
        ]
        if keys:
            rows = rng.permutation(np.lexsort(keys)[indices])
            numbers[:, numeric_indices] = table.numeric_features[np.ix_(rows, numeric_indices)]
            codes[:, category_indices] = table.category_codes[np.ix_(rows, category_indices)]
    return Background(np.nan_to_num(numbers), np.isnan(numbers), codes.astype(np.int32))


def explain(
    state: FittedState, table: EncodedTable, output: Any, n_jobs: int | None
) -> tuple[np.ndarray, Any]:
    """Return attributions shaped (rows, original columns), and the base value.

    The base value is a list with one entry per row if each row's predicted class is explained.
    """
    columns, is_classification = state.columns, bool(state.target.n_classes)

    def predict_outputs(rows: EncodedTable) -> np.ndarray:
        values = state.ensemble.predict(rows, n_jobs)
        return _compute_log_odds(values) if is_classification else values

    output_index = _resolve_output_index(state, output)
    output_indices = (
        predict_outputs(table).argmax(axis=1)
        if output_index is None
        else np.full(table.n_rows, output_index)
    )
    background = state.background.to_table(len(columns.text_sources))
    sampler = _PermutationSampler(
        predict_outputs, background, columns, predict_outputs(background).shape[1]
    )
    # Few start rows bias the attributions. The mean over all background rows estimates that bias.
    sampling_bias = sampler.compute_mean_attributions(background)
    attributions = np.zeros((table.n_rows, len(columns.names)))
    for chunk in sampler.split_chunks(table.n_rows):
        chunk_outputs = output_indices[chunk]
        all_attributions = sampler.compute_attributions(table.take(chunk))
        attributions[chunk, sampler.sources] = (
            all_attributions[np.arange(len(chunk_outputs)), :, chunk_outputs]
            - sampling_bias[:, chunk_outputs].T
        )
    base_values = predict_outputs(background).mean(axis=0)
    return attributions, base_values[output_indices].tolist() if output_index is None else float(
        base_values[output_index]
    )


class _PermutationSampler:
    def __init__(
        self,
        predict_outputs: PredictFunction,
        background: EncodedTable,
        columns: Columns,
        n_outputs: int,
    ) -> None:
        self._predict_outputs, self._columns, self._n_outputs = predict_outputs, columns, n_outputs
        self.sources = np.array(list(columns.used))
        column_count, rng = len(self.sources), np.random.default_rng(0)
        n_pairs = int(np.clip(_PREDICTIONS_PER_ROW // (2 * column_count), 1, background.n_rows))
        ranks = np.array([rng.permutation(column_count) for _ in range(n_pairs)])
        # The step at which each column is replaced.
        self._ranks = np.concatenate([ranks, column_count - 1 - ranks])
        starts = np.tile(np.arange(n_pairs), 2)
        self._start_outputs = predict_outputs(background.take(starts))
        self._start_rows = background.take(starts.repeat(column_count))
        # Per permutation and step, the columns that come from the explained row.
        self._coalition_mask = np.zeros((len(starts) * column_count, len(columns.names)), bool)
        step_mask = self._ranks[:, None, :] <= np.arange(column_count)[:, None]
        self._coalition_mask[:, self.sources] = step_mask.reshape(-1, column_count)

    def split_chunks(self, n_rows: int) -> list[slice]:
        chunk_size = max(
            1,
            _CHUNK_ELEMENTS // (len(self._coalition_mask) * (len(self.sources) + self._n_outputs)),
        )
        return [slice(start, start + chunk_size) for start in range(0, n_rows, chunk_size)]

    def compute_attributions(self, table: EncodedTable) -> np.ndarray:
        """Return attributions shaped (rows, used columns, outputs)."""
        n_rows, n_steps = table.n_rows, len(self._coalition_mask)
        steps = np.tile(np.arange(n_steps), n_rows)
        repeated_rows = table.take(np.arange(n_rows).repeat(n_steps))
        values = self._predict_outputs(
            mix_columns(
                repeated_rows,
                self._start_rows.take(steps),
                self._coalition_mask[steps],
                self._columns,
            )
        )
        values = values.reshape(n_rows, *self._ranks.shape, -1)
        start_outputs = np.broadcast_to(self._start_outputs[:, None], values[:, :, :1].shape)
        contributions = np.diff(values, axis=2, prepend=start_outputs)
        return np.take_along_axis(contributions, self._ranks[None, :, :, None], axis=2).mean(axis=1)

    def compute_mean_attributions(self, table: EncodedTable) -> np.ndarray:
        chunk_sums = (
            self.compute_attributions(table.take(chunk)).sum(axis=0)
            for chunk in self.split_chunks(table.n_rows)
        )
        return np.asarray(sum(chunk_sums)) / table.n_rows


def _compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Return log-odds. The top class's complement is summed, as 1 - p would round to 0."""
    complement = 1 - probabilities
    rows, best = np.arange(len(complement)), probabilities.argmax(axis=1)
    others = probabilities.copy()
    others[rows, best] = 0
    complement[rows, best] = others.sum(axis=1)
    return np.log(probabilities.clip(_MIN_PROBABILITY)) - np.log(complement.clip(_MIN_PROBABILITY))


def _resolve_output_index(state: FittedState, output: Any) -> int | None:
    """Return the class or target index of `output`, or None for each row's predicted class."""
    target = state.target
    if isinstance(target, ClassificationTarget):
        if output is None:
            return target.positive if target.n_classes == 2 else None
        names, index = list(map(as_text, target.labels.tolist())), target.find_class_index(output)
    else:
        if output is None and target.n_targets == 1:
            return 0
        names = target.names or list(map(str, range(target.n_targets)))
        if target.n_targets == 1 and state.target_name:
            names = [state.target_name]
        index = names.index(str(output)) if str(output) in names else None
        if index is None and output in range(target.n_targets):
            index = int(output)
    if index is None:
        raise OptionError(
            Option("output"), f" must be one of {quote_values(names)}, but is {output!r}."
        )
    return index
