"""The learning curve of an ensemble, whose last point is its out-of-fold score."""

import numpy as np

from mlp.callbacks.history import History
from mlp.estimators.ensemble.blending import ModelSelection
from mlp.estimators.ensemble.folds import Fold, TrainingRows
from mlp.estimators.ensemble.networks import TrainedNetwork


def compute_learning_curve(
    rows: TrainingRows,
    folds: list[tuple[Fold, list[TrainedNetwork]]],
    selections: list[ModelSelection],
    epochs: list[int],
) -> History:
    """Score the blend at each checkpoint epoch, on samples of training and holdout rows."""
    indices = np.concatenate(
        [np.r_[fold.validation_indices, fold.train_sample_indices] for fold, _ in folds]
    )
    is_validation = np.concatenate(
        [
            np.repeat([True, False], [len(fold.validation_indices), len(fold.train_sample_indices)])
            for fold, _ in folds
        ]
    )
    y, weights = rows.scoring_y[indices], rows.scoring_weights[indices]
    last_checkpoint = max(max(selection.checkpoints) for selection in selections)
    curve, name = History({"epochs": epochs[-1]}), rows.objective.score_name
    checkpoint_by_epoch = {
        epoch: index for index, epoch in enumerate(epochs[: last_checkpoint + 1])
    }
    for epoch, checkpoint in checkpoint_by_epoch.items():
        pairs = zip(folds, selections, strict=True)
        predicted = np.concatenate(
            [_predict_blend(rows, *fold, selection, checkpoint) for fold, selection in pairs]
        )
        logs = {
            key: rows.objective.score(predicted[mask], y[mask], weights[mask])
            for key, mask in ((name, ~is_validation), (f"val_{name}", is_validation))
        }
        curve.record(epoch - 1, logs)
    return curve


def _predict_blend(
    rows: TrainingRows,
    fold: Fold,
    networks: list[TrainedNetwork],
    selection: ModelSelection,
    checkpoint: int,
) -> np.ndarray:
    """Predict the sampled rows at `checkpoint`, capped per member at its selected checkpoint."""
    pairs = zip(networks, selection.checkpoints, strict=True)
    outputs = [network.outputs[min(checkpoint, selected)] for network, selected in pairs]
    blended = np.tensordot(selection.blend_weights, outputs, 1) + selection.compute_offset(
        fold.prior
    )
    if fold.target_scaler is None:
        return rows.objective.apply_activation(blended)
    indices = np.r_[fold.validation_indices, fold.train_sample_indices]
    blended = blended + selection.extrapolation_mode.drift_damping * fold.compute_drift(
        indices, rows.get_time(indices)
    )
    return selection.apply_to_scaler(fold.target_scaler).decode(blended, rows.get_time(indices))
