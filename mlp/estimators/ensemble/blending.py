"""Model selection on holdout rows: trend damping, checkpoints and blend weights.

A fold's selection never uses that fold's holdout rows, which would bias its score optimistically.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from mlp.estimators.objective import Objective
from mlp.estimators.preprocessing.target_scaling import TargetScaler
from mlp.estimators.time_series.trend import TREND_EXTRAPOLATIONS, TrendExtrapolation

_DEFAULT_TREND_LOSS_FACTOR = (
    0.97  # The linear trend is used unless another mode reduces the loss by this factor.
)
# The blend rescales logits, so each checkpoint is scored at its best temperature.
_LOGIT_FACTORS = (0.5, 0.65, 0.8, 1.0, 1.25)
_TIE_TOLERANCE = 0.5  # Losses tie within a relative difference of this / sqrt(rows).
_DRIFT_DAMPINGS = (0.5, 0.0, 1.0)
_MAX_EFFECTIVE_TIME_SERIES_ROWS = 60
# Label smoothing as in Platt scaling: this many pseudo-rows with uniformly random labels. Without
# it, separable holdout rows would make the blend overconfident.
_LABEL_SMOOTHING_ROWS = 3.0
_BLEND_PENALTY = 2.0  # L2 penalty towards uniform weights, relative to the summed log-likelihood.


@dataclass
class HoldoutOutputs:
    """The outputs of one fold's networks on its holdout rows."""

    outputs: np.ndarray  # Shaped (members, checkpoints, rows, units).
    y: np.ndarray
    weights: np.ndarray
    time: np.ndarray | None
    target_scaler: TargetScaler | None  # None for classification.
    prior: np.ndarray
    drift: np.ndarray | float
    _losses: dict[TrendExtrapolation, np.ndarray] = field(default_factory=dict)

    def scale_targets(self, extrapolation_mode: TrendExtrapolation) -> np.ndarray:
        """Return the targets on the scale of the network outputs, under `extrapolation_mode`."""
        if self.target_scaler is None:
            return self.y
        return (
            self.target_scaler.with_extrapolation(extrapolation_mode).encode(self.y, self.time)
            - extrapolation_mode.drift_damping * self.drift
        )

    def compute_losses(
        self, objective: Objective, extrapolation_mode: TrendExtrapolation = TREND_EXTRAPOLATIONS[0]
    ) -> np.ndarray:
        """Return the cached mean losses, shaped (members, checkpoints, logit factors)."""
        if extrapolation_mode not in self._losses:
            y = self.scale_targets(extrapolation_mode)
            factors = _LOGIT_FACTORS if objective.n_classes else (1.0,)
            losses = [
                objective.compute_mean_loss(
                    objective.apply_activation(factor * (outputs - self.prior) + self.prior),
                    y,
                    self.weights,
                )
                for member in self.outputs
                for outputs in member
                for factor in factors
            ]
            self._losses[extrapolation_mode] = np.reshape(losses, (*self.outputs.shape[:2], -1))
        return self._losses[extrapolation_mode]


class ModelSelection(NamedTuple):
    extrapolation_mode: TrendExtrapolation
    checkpoints: list[int]  # By member.
    blend_weights: np.ndarray  # By member. The sum is unconstrained, so the blend also calibrates.
    shift: np.ndarray | float = 0.0  # Added to a regression's scaled outputs.

    def compute_offset(self, prior: np.ndarray) -> np.ndarray:
        """Return the blend's intercept, so that zero blend weights predict `prior`."""
        return (1 - self.blend_weights.sum()) * prior

    def apply_to_scaler(self, target_scaler: TargetScaler) -> TargetScaler:
        return replace(
            target_scaler.with_extrapolation(self.extrapolation_mode),
            mean=target_scaler.mean + self.shift * target_scaler.scale,
        )


def select_model(
    objective: Objective, folds: list[HoldoutOutputs], reference: HoldoutOutputs
) -> ModelSelection:
    """Select on `folds`. Without folds, return the last checkpoints and uniform weights."""
    n_members, n_checkpoints = reference.outputs.shape[:2]
    folds = [fold for fold in folds if fold.weights.any()]
    if not folds:
        return ModelSelection(
            TREND_EXTRAPOLATIONS[0],
            [n_checkpoints - 1] * n_members,
            np.full(n_members, 1 / n_members),
        )
    has_trend = reference.target_scaler is not None and reference.target_scaler.trend is not None
    extrapolation_mode = (
        _select_trend_extrapolation(objective, folds) if has_trend else TREND_EXTRAPOLATIONS[0]
    )
    y = np.concatenate([fold.scale_targets(extrapolation_mode) for fold in folds])
    weights = np.concatenate([fold.weights for fold in folds])
    losses = sum(
        fold.weights.sum() * fold.compute_losses(objective, extrapolation_mode) for fold in folds
    )
    checkpoints = [
        _select_checkpoint(member_losses, len(y)) for member_losses in np.min(losses, axis=2)
    ]
    selected_outputs = [
        np.concatenate([fold.outputs[member, checkpoint] for fold in folds])
        for member, checkpoint in enumerate(checkpoints)
    ]
    # Time series errors are autocorrelated, which limits the effective sample size.
    effective_row_count = (
        weights.sum()
        if reference.time is None
        else min(weights.sum(), _MAX_EFFECTIVE_TIME_SERIES_ROWS)
    )
    priors = np.concatenate([np.tile(fold.prior, (len(fold.y), 1)) for fold in folds])
    blend_weights = _fit_blend_weights(
        objective,
        np.array(selected_outputs, float) - priors,
        priors,
        y,
        weights,
        effective_row_count,
    )
    if objective.n_classes or objective.loss == "poisson" or reference.time is not None:
        return ModelSelection(extrapolation_mode, checkpoints, blend_weights)
    # Adam underweights rare large errors, which would bias the mean of a heavy tail downwards.
    scaled_objective = (
        objective._replace(loss="squared_error") if objective.is_squared else objective
    )
    shift = scaled_objective.compute_best_constant(
        y - np.tensordot(blend_weights, selected_outputs, 1), weights
    )
    return ModelSelection(extrapolation_mode, checkpoints, blend_weights, shift)


def _select_checkpoint(losses: np.ndarray, n_rows: int) -> int:
    """Return the last checkpoint that ties the minimum loss; later ones average better."""
    return int(np.flatnonzero(losses <= losses.min() * (1 + _TIE_TOLERANCE / n_rows**0.5))[-1])


def _select_trend_extrapolation(
    objective: Objective, folds: list[HoldoutOutputs]
) -> TrendExtrapolation:
    def compute_loss(extrapolation_mode: TrendExtrapolation) -> float:
        total = 0.0
        # Later folds are closer to the final model, and get more weight.
        for fold_weight, fold in enumerate(folds, 1):
            assert fold.target_scaler is not None
            outputs = fold.outputs[:, -1].mean(0) + extrapolation_mode.drift_damping * fold.drift
            predicted = fold.target_scaler.with_extrapolation(extrapolation_mode).decode(
                outputs, fold.time
            )
            total += fold_weight * objective.score(predicted, fold.y, fold.weights)
        return total * (
            _DEFAULT_TREND_LOSS_FACTOR
            if extrapolation_mode[:2] == TREND_EXTRAPOLATIONS[0][:2]
            else 1
        )

    candidates = [
        extrapolation_mode._replace(drift_damping=damping)
        for extrapolation_mode in TREND_EXTRAPOLATIONS
        for damping in _DRIFT_DAMPINGS
    ]
    return min(candidates, key=compute_loss)


def _fit_blend_weights(
    objective: Objective,
    outputs: np.ndarray,
    priors: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    n_rows: float,
) -> np.ndarray:
    """Return a non-negative weight per member, by penalized maximum likelihood.

    `outputs` is shaped (members, rows, units), with `priors` subtracted.
    """
    uniform_weights = np.full(len(outputs), 1 / len(outputs))

    def compute_cost(blend_weights: np.ndarray) -> float:
        blended = objective.apply_activation(np.tensordot(blend_weights, outputs, 1) + priors)
        loss = objective.compute_mean_loss(blended, y, weights)
        if objective.n_classes:
            loss -= _LABEL_SMOOTHING_ROWS * np.log(blended.clip(1e-15)).mean() / weights.sum()
        else:  # The negative log-likelihood, with the error scale profiled out.
            loss = np.log(loss + 1e-12) / (2 if objective.is_squared else 1)
        return loss + _BLEND_PENALTY * ((blend_weights - uniform_weights) ** 2).sum() / n_rows

    return minimize(
        compute_cost, uniform_weights, bounds=[(0, None)] * len(uniform_weights), tol=1e-7
    ).x
