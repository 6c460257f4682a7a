"""`mlp.cross_validate` for estimators: an independent fit on each fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from tqdm.auto import tqdm

from mlp.callbacks.progress import format_logs
from mlp.estimators.targets import ClassificationTarget, Scores, Target, squeeze_target_axis
from mlp.estimators.training_table import ColumnsCallback, LabeledData
from mlp.model_selection.results import average_out_of_fold_outputs, tabulate_fold_scores
from mlp.model_selection.splits import resolve_outer_splits
from mlp.utils import random


@dataclass(repr=False)
class EstimatorValidation:
    """The cross-validation results of an estimator. Folds are numbered from 1.

    Attributes:
        scores: A row per fold and a column per score.
        baseline: The same scores for the best constant prediction from each fold's training rows.
        predictions: Each row's out-of-fold probabilities or values: the mean if the row is in
            several test sets, and NaN if it is in none.
        estimators, scored_rows: The fitted estimator and the test row indices of each fold.

    Example:
        result = cross_validate(MLPRegressor(), table, prices)
        print(result.scores.mean(), result.baseline.mean())
    """

    scores: pd.DataFrame
    baseline: pd.DataFrame
    predictions: np.ndarray
    estimators: list[Any]
    scored_rows: list[np.ndarray]

    def __repr__(self) -> str:
        means = ", ".join(f"{name} {value:.4g}" for name, value in self.scores.mean().items())
        return f"EstimatorValidation({len(self.scores)} folds, mean {means})"


def cross_validate(
    template: Any,
    x: Any,
    y: Any,
    folds: Any,
    *,
    groups: Any,
    sample_weight: Any,
    seed: int | None,
    n_jobs: int | None,
    verbose: int,
    on_columns: ColumnsCallback,
) -> EstimatorValidation:
    template = clone(template).set_params(verbose=False)
    if n_jobs is not None:
        template.set_params(n_jobs=n_jobs)
    seed = template._resolve_seed() if seed is None else random.resolve_seed(seed)
    if template.random_state is None:
        template.set_params(random_state=seed)
    input_data = template._read_data(x, y, sample_weight, groups)
    used_indices = input_data.used_indices
    data = input_data if len(used_indices) == len(input_data.y) else input_data.take(used_indices)
    target, preprocessed = template._preprocess(data, on_columns)
    preprocessed.warn()
    if np.iterable(folds) and not isinstance(folds, str) and data is not input_data:
        folds = [
            [used_indices.searchsorted(np.intersect1d(indices, used_indices)) for indices in pair]
            for pair in folds
        ]
    splits = resolve_outer_splits(
        folds, preprocessed.rows.splitter, data.table, data.y, data.groups, seed
    )
    columns = preprocessed.columns
    del preprocessed

    estimators, outputs, scores, baselines = [], [], [], []
    for train_indices, test_indices in tqdm(splits, unit="fold", disable=verbose != 1):
        model = clone(template)
        train_data = data.take(train_indices)
        test_data = data.take(test_indices)
        model._train(
            train_data,
            *model._preprocess(train_data, columns=columns.refit_to_subset(train_data.table)),
        )
        predicted, fold_scores, baseline = _score_fold(model, target, train_data, test_data)
        estimators.append(model)
        outputs.append(predicted)
        scores.append(fold_scores)
        baselines.append(baseline)
        if verbose == 2:
            print(f"Fold {len(scores)} - {format_logs(fold_scores)}")
    scored_rows = [used_indices[test_indices] for _, test_indices in splits]
    predictions = squeeze_target_axis(
        average_out_of_fold_outputs(scored_rows, outputs, len(input_data.y))
    )
    return EstimatorValidation(
        tabulate_fold_scores(scores),
        tabulate_fold_scores(baselines),
        predictions,
        estimators,
        scored_rows,
    )


def _score_fold(
    model: Any, target: Target, train_data: LabeledData, test_data: LabeledData
) -> tuple[np.ndarray, Scores, Scores]:
    """Return the outputs for `test_data`, their scores, and the baseline scores."""
    # Rare values are expected to differ between folds, so the warning is disabled.
    outputs = model._predict_outputs(model._encode(test_data.table, warn=False))
    weights = train_data.weights
    if isinstance(target, ClassificationTarget):
        fold_outputs, outputs = outputs, np.zeros((len(test_data.y), target.n_classes))
        present = target.encode(model.target_.labels)[:, 0].astype(int)  # A fold may lack a class.
        outputs[:, present] = fold_outputs
        if model.target_.threshold is not None:
            target = model.target_
        if (class_weights := model._compute_class_weights(train_data, model.target_)) is not None:
            row_weights = class_weights[model.target_.encode(train_data.y)[:, 0].astype(int)]
            weights = row_weights if weights is None else weights * row_weights
    constants = np.broadcast_to(target.baseline(train_data.y, weights), outputs.shape)
    fold_scores = target.scores(test_data.y, outputs, test_data.weights)
    return outputs, fold_scores, target.scores(test_data.y, constants, test_data.weights)
