"""Detection of diverged training, even while the loss and the weights are still finite."""

import math

import numpy as np

from mlp.callbacks.history import Logs
from mlp.data.rows import Rows
from mlp.engines.interface import Engine
from mlp.utils.exceptions import DivergenceError

_SAMPLE_ROW_COUNT = 256
_WEIGHT_GROWTH_THRESHOLD = 10  # Weight growth by this factor triggers a check of the loss.
_MAX_LOSS_RATIO = 1e5  # A loss this many times the initial one does not recover.


class DivergenceDetector:
    """Compares the loss on a sample of training rows with its value when the fit began."""

    def __init__(self, engine: Engine, rows: Rows) -> None:
        self._sample = rows[np.arange(0, len(rows), math.ceil(len(rows) / _SAMPLE_ROW_COUNT))]
        self._engine, self._initial_snapshot = engine, engine.state.snapshot(optimizer=True)
        self._max_abs, loss = float(engine.state.compute_max_abs()), self._compute_loss()
        if not math.isfinite(self._max_abs + loss):
            raise ValueError(
                "The loss is not finite before training has begun. Inputs or targets may be too "
                "large (use mlp.Normalization() and scale_target=True), or the weights hold NaN."
            )
        self._max_loss = _MAX_LOSS_RATIO * max(
            1.0, loss, np.square(self._sample.y, dtype=float).mean()
        )

    def switch_engine(self, engine: Engine) -> None:
        """Switch to `engine`. If the layers have changed, take a new initial snapshot."""
        self._engine = engine
        if not engine.state.fits(self._initial_snapshot):
            self._initial_snapshot = engine.state.snapshot(optimizer=True)

    def is_suspicious(self, logs: Logs, max_abs: float) -> bool:
        """Whether `check` would score the model. `max_abs` is the largest weight's magnitude."""
        has_grown = max_abs > _WEIGHT_GROWTH_THRESHOLD * max(1, self._max_abs)
        return has_grown or not _are_finite(logs, max_abs)

    def check(self, epoch: int, logs: Logs, max_abs: float) -> None:
        """If training has diverged, restore the state from before the fit, and raise."""
        if not self.is_suspicious(logs, max_abs):
            return
        self._max_abs, engine = max_abs, self._engine
        is_stable = math.isfinite(max_abs + logs["loss"]) and self._compute_loss() <= self._max_loss
        if is_stable and _are_finite(logs, max_abs):
            return
        engine.state.restore(self._initial_snapshot)
        if is_stable:
            raise ValueError(
                f"The validation loss of epoch {epoch + 1} is not finite, although training is "
                "stable. Look for a huge, mistyped value among the validation rows."
            )
        raise DivergenceError(
            f"Training diverged in epoch {epoch + 1}: the loss or the weights exploded. The "
            "likely cause is a learning rate that is too high "
            f"({engine.config.optimizer.learning_rate:g}), or unscaled data: lower the rate, or "
            "use mlp.Normalization() and scale_target=True. The diverged weights were discarded."
        )

    def _compute_loss(self) -> float:
        return abs(float(self._engine.create_scorer(self._sample)().losses.mean(dtype=np.float64)))


def _are_finite(logs: Logs, max_abs: float) -> bool:
    return math.isfinite(max_abs + logs["loss"] + logs.get("val_loss", 0))
