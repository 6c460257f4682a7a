"""Saving the model during training."""

import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from mlp.callbacks.base import Callback, Monitor, runs_user_code
from mlp.callbacks.history import Logs, find_monitor
from mlp.callbacks.rates import get_added_log_names
from mlp.callbacks.templates import parse_template_fields, require_fold_field
from mlp.utils.atomic_write import PathLike
from mlp.utils.console import print_message
from mlp.utils.validation import validate_boolean, validate_float, validate_integer

_OVERWRITE_INTERVAL_SECONDS = 0.5


class _PendingWrite(NamedTuple):
    path: str
    write: Callable[[PathLike], None]


class _CompletedWrite(NamedTuple):
    path: str
    timestamp: float


class ModelCheckpoint(Monitor):
    """Save the model after each epoch, or only after the best so far.

    Continued training never overwrites a better checkpoint of the same model, not even after
    `mlp.load` or in a new trainer. A run from new weights ignores existing checkpoints.

    A small network's epoch is far shorter than a write, so one file is overwritten at most twice a
    second, and when the fit ends for any reason. With a custom callback, every write is immediate.

    Args:
        filepath: A suffix such as .keras, .h5 or .weights.h5 selects Keras's format. It may
            contain `{epoch:02d}`, which counts from 1, logs such as `{val_loss:.3f}`, and in
            `cross_validate` `{fold}`.
        monitor: The log entry that determines the best epoch. Default "val_loss".
        verbose: 1 prints a line for each save. Default 0.
        save_best_only: Default False.
        save_weights_only: Omit the optimizer's state. Default False.
        mode: "min", "max" or "auto", the default, which infers it for built-in metrics.
        save_freq: "epoch", the default, or a number of batches.
        initial_value_threshold: A score that the first saved epoch must improve on. Default None.
        period: The number of epochs between checkpoints, as in Keras 2. Default 1.

    >>> callbacks = [ModelCheckpoint("best.safetensors", save_best_only=True)]
    """

    def __init__(
        self,
        filepath: PathLike,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: int | str = "epoch",
        initial_value_threshold: float | None = None,
        *,
        period: int = 1,
    ) -> None:
        super().__init__(monitor, mode)
        self.filepath = os.fspath(filepath)
        self.verbose = validate_integer("verbose", int(verbose))
        self.save_best_only = validate_boolean("save_best_only", save_best_only)
        self.save_weights_only = validate_boolean("save_weights_only", save_weights_only)
        self.save_freq = (
            save_freq if save_freq == "epoch" else validate_integer("save_freq", save_freq, 1)
        )
        self.initial_value_threshold = initial_value_threshold
        if initial_value_threshold is not None:
            validate_float("initial_value_threshold", initial_value_threshold, minimum=-math.inf)
            if not save_best_only:
                raise ValueError(
                    f"initial_value_threshold={initial_value_threshold} has no effect without "
                    "save_best_only=True."
                )
        self.period = validate_integer("period", period, 1)
        if period > 1 and save_freq != "epoch":
            raise ValueError(
                f"Got period={period} and save_freq={save_freq}. Pass period, in epochs, or "
                "save_freq, in batches, not both."
            )
        self._constant_fields: dict[str, int] = {}
        self._checkpoint_id, self._data_fingerprint = "", 0

    @property
    def requires_validation(self) -> bool:
        names = [self.monitor] * self.save_best_only + parse_template_fields(self.filepath)
        return any(name.startswith("val_") for name in names)

    def check_setup(self, log_names: list[str], callbacks: list[Callback]) -> None:
        if self.save_freq != "epoch":
            log_names = [
                "loss",
                *(name for name, m in self._fit.metrics.items() if m.is_row_mean),
            ]
        if self.save_best_only or self.monitor != "val_loss":
            super().check_setup(log_names, callbacks)
        counter_fields = {"epoch": 1, **self._constant_fields} | (
            {} if self.save_freq == "epoch" else {"batch": 1}
        )
        example_values = counter_fields | dict.fromkeys(
            [*log_names, *get_added_log_names(self, callbacks)], 1.0
        )
        self._field_log_names = {
            field: find_monitor(field, list(example_values), "file name field")
            for field in parse_template_fields(self.filepath)
        }
        example_path = Path(self._format_path(example_values))
        # Do not create a directory whose name contains template fields before they have values.
        parts = Path(self.filepath).parts
        depth = next((i for i, part in enumerate(parts) if parse_template_fields(part)), -1)
        probe_path = Path(*example_path.parts[:depth], example_path.name)
        self._fit.check_can_save(probe_path, weights_only=self.save_weights_only)
        self._writes_immediately = any(map(runs_user_code, callbacks))

    def get_hook(self, name: str) -> Callable[..., None] | None:
        unused_hook = "on_train_batch_end" if self.save_freq == "epoch" else "on_epoch_end"
        return None if name == unused_hook else super().get_hook(name)

    def copy_for_fold(self, fold: int) -> Self:
        require_fold_field(self.filepath)
        clone = super().copy_for_fold(fold)
        clone._constant_fields = {"fold": fold}
        return clone

    def on_train_begin(self, logs: Logs) -> None:
        context = self._fit
        if self.save_best_only and (
            self._checkpoint_id not in context.checkpoint_ids
            or self._data_fingerprint != context.data_fingerprint
        ):
            threshold = self.initial_value_threshold
            self.best = math.nan if threshold is None else threshold
            self._checkpoint_id, self._data_fingerprint = "", context.data_fingerprint
        self._inspected_paths: set[str] = set()
        if self.save_best_only:
            if self._field_log_names.keys() <= self._constant_fields.keys():
                self._load_previous_best(self._format_path(self._constant_fields))
            self._checkpoint_id = self._checkpoint_id or context.create_checkpoint_id()
        self._pending_write: _PendingWrite | None = None
        self._last_write, self._batch_count = _CompletedWrite("", -math.inf), 0

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._batch_count += 1
        if self._batch_count % int(self.save_freq) == 0:
            self._maybe_save(logs, batch=batch + 1)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if (epoch + 1) % self.period == 0:
            self._maybe_save(logs)

    def on_train_end(self, logs: Logs) -> None:
        self._flush()

    def _maybe_save(self, logs: Logs, **counter_fields: int) -> None:
        value = self.get_monitored_value(logs) if self.save_best_only else math.nan
        values = {"epoch": self._epoch + 1, **counter_fields, **self._constant_fields, **logs}
        has_all_fields = all(name in values for name in self._field_log_names.values())
        if has_all_fields and (not self.save_best_only or self._is_best(value, values)):
            path = self._format_path(values)
            if self._pending_write and self._pending_write.path != path:
                self._flush()
            self.best = math.nan if value is None else float(value)
            metadata = self._build_metadata() if self.save_best_only else None
            write = self._fit.create_writer(weights_only=self.save_weights_only, best=metadata)
            self._pending_write = _PendingWrite(path, write)
            if self.verbose:
                print_message(f"Epoch {self._epoch + 1}: saving to {path}.")
        if self._pending_write and (
            self._writes_immediately
            or self._pending_write.path != self._last_write.path
            or time.monotonic() - self._last_write.timestamp > _OVERWRITE_INTERVAL_SECONDS
        ):
            self._flush()

    def _is_best(self, value: float | None, values: Logs) -> bool:
        if value is None or not self.is_improvement(value, self.best):
            return False
        self._load_previous_best(self._format_path(values))
        return self.is_improvement(value, self.best)

    def _load_previous_best(self, path: str) -> None:
        """Take `best` from the file at `path`, if an earlier fit of this model wrote it."""
        if path not in self._inspected_paths:
            self._inspected_paths.add(path)
            if previous := self._fit.load_previous_best(path, self._log_name):
                checkpoint_id, score = previous
                self._checkpoint_id = self._checkpoint_id or checkpoint_id
                self.best = score if self.is_improvement(score, self.best) else self.best

    def _build_metadata(self) -> Logs:
        score = max(-sys.float_info.max, min(self.best, sys.float_info.max))  # JSON has no inf.
        return {
            "mark": self._checkpoint_id,
            "monitor": self._log_name,
            "score": score,
            "scored_on": self._data_fingerprint,
        }

    def _flush(self) -> None:
        if self._pending_write:
            path, write = self._pending_write
            write(path)
            self._pending_write, self._last_write = None, _CompletedWrite(path, time.monotonic())

    def _format_path(self, values: Logs) -> str:
        return self.filepath.format_map(
            {field: values[name] for field, name in self._field_log_names.items()}
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_pending_write": None}
