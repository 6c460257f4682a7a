"""Early stopping."""

import math

from mlp.callbacks.base import Monitor
from mlp.callbacks.history import Logs
from mlp.engines.parameter_store import Snapshot
from mlp.utils.console import print_message
from mlp.utils.validation import validate_boolean, validate_float, validate_integer


class EarlyStopping(Monitor):
    """Stop training when a score has stopped improving, and restore the best weights.

    Args:
        monitor: The log entry to monitor. Default "val_loss".
        min_delta: The minimum change that counts as an improvement. Default 0.
        patience: The number of epochs without improvement to wait. Default 0.
        verbose: 1 prints when it stops. Default 0.
        mode: "min", "max" or "auto", the default, which infers it for built-in metrics.
        baseline: Only scores better than this reset the `patience` counter. Default None.
        restore_best_weights: Default True, unlike in Keras. It applies however the fit ends.
        start_from_epoch: Earlier epochs are ignored. Default 0.

    Attributes:
        best_epoch, stopped_epoch: Indices from 0. The latter is 0 if the fit did not stop early.

    >>> callbacks = [EarlyStopping(patience=20)]
    """

    _may_intervene = True

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0.0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = True,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(
            monitor, mode, abs(validate_float("min_delta", min_delta, minimum=-math.inf))
        )
        self.patience = validate_integer("patience", patience)
        self.verbose = validate_integer("verbose", int(verbose))
        self.baseline = (
            None if baseline is None else validate_float("baseline", baseline, minimum=-math.inf)
        )
        self.restore_best_weights = validate_boolean("restore_best_weights", restore_best_weights)
        self.start_from_epoch = validate_integer("start_from_epoch", start_from_epoch)
        self.on_train_begin({})

    def on_train_begin(self, logs: Logs) -> None:
        self.best, self.wait, self.best_epoch, self.stopped_epoch = math.nan, 0, 0, 0
        self._best_snapshot: Snapshot | None = None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        value = self.get_monitored_value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self.is_improvement(value, self.best) or self._is_snapshot_incompatible():
            if self.restore_best_weights:
                self._best_snapshot = self._fit.snapshot()
            self.best, self.best_epoch = value, epoch
            if self.baseline is None or self.is_improvement(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True

    def on_train_end(self, logs: Logs) -> None:
        if self.verbose and self.stopped_epoch:
            print_message(f"Epoch {self.stopped_epoch + 1}: early stopping.")
        if (
            self._best_snapshot is not None
            and self._fit.restore(self._best_snapshot)
            and self.verbose
        ):
            print_message(f"Restored the weights of the best epoch, {self.best_epoch + 1}.")
        self._best_snapshot = None

    def _is_snapshot_incompatible(self) -> bool:
        """Whether a callback has changed the layers, so the best snapshot must be replaced."""
        return self._best_snapshot is not None and not self._fit.can_restore(self._best_snapshot)
