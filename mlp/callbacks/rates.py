"""Callbacks that change the learning rate. Both log the rate that each epoch used."""

import inspect
import math
from collections.abc import Callable

from mlp.callbacks.base import Callback, Monitor
from mlp.callbacks.history import Logs
from mlp.utils.console import print_message
from mlp.utils.validation import validate_float, validate_integer


class ReduceLROnPlateau(Monitor):
    """Lower the learning rate when a score has stopped improving.

    Args:
        monitor: The log entry to monitor. Default "val_loss".
        factor: The multiplier of the learning rate. Default 0.1.
        patience: The number of epochs without improvement to wait. Default 10.
        verbose: 1 prints each change. Default 0.
        mode: "min", "max" or "auto", the default, which infers it for built-in metrics.
        min_delta: The minimum change that counts as an improvement. Default 0.0001.
        cooldown: The number of epochs after a change that `patience` ignores. Default 0.
        min_lr: The lower bound of the learning rate. Default 0.

    >>> callbacks = [ReduceLROnPlateau(factor=0.5, patience=5)]
    """

    _may_intervene = True

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, validate_float("min_delta", min_delta))
        self.factor = validate_float("factor", factor, exclusive_minimum=0, exclusive_maximum=1)
        self.patience = validate_integer("patience", patience)
        self.verbose = validate_integer("verbose", int(verbose))
        self.cooldown = validate_integer("cooldown", cooldown)
        self.min_lr = validate_float("min_lr", min_lr)

    def check_setup(self, log_names: list[str], callbacks: list[Callback]) -> None:
        super().check_setup(log_names, callbacks)
        self.model.optimizer.check_rate_is_settable()

    def on_train_begin(self, logs: Logs) -> None:
        self.best, self.wait, self.cooldown_counter = math.nan, 0, 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        rate = logs["learning_rate"] = float(self.model.optimizer.learning_rate)
        if (value := self.get_monitored_value(logs)) is None:
            return
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self.is_improvement(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                rate = max(rate * self.factor, self.min_lr)
                self.model.optimizer.set_current_rate(rate)
                self.cooldown_counter, self.wait = self.cooldown, 0
                if self.verbose:
                    print_message(f"Epoch {epoch + 1}: the learning rate falls to {rate:g}.")


class LearningRateScheduler(Callback):
    """Set the learning rate before each epoch.

    Args:
        schedule: A function of `(epoch, rate)` or of `epoch`, from 0, that returns the rate.
        verbose: 1 prints each rate. Default 0.

    >>> callbacks = [LearningRateScheduler(lambda epoch: 0.01 * 0.9**epoch)]
    """

    _uses_live_model = True

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, validate_integer("verbose", int(verbose))
        try:
            inspect.signature(schedule).bind(0, 0.0)
            self._argument_count = 2
        except (TypeError, ValueError):
            self._argument_count = 1
        if not callable(schedule):
            raise TypeError(f"schedule must be a function of the epoch, but is {schedule!r}.")

    def check_setup(self, log_names: list[str], callbacks: list[Callback]) -> None:
        self.model.optimizer.check_rate_is_settable()

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        optimizer = self.model.optimizer
        arguments = (epoch, float(optimizer.learning_rate))[: self._argument_count]
        rate = self.schedule(*arguments)
        optimizer.set_current_rate(rate.item() if hasattr(rate, "item") else rate)
        if self.verbose:
            print_message(f"Epoch {epoch + 1}: the learning rate is {optimizer.learning_rate:g}.")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)


def get_added_log_names(callback: Callback, callbacks: list[Callback]) -> list[str]:
    """Return the log names that the built-in callbacks before `callback` add."""
    preceding = callbacks[: callbacks.index(callback)]
    logs_learning_rate = any(
        isinstance(c, ReduceLROnPlateau | LearningRateScheduler) for c in preceding
    )
    return ["learning_rate"] if logs_learning_rate else []
