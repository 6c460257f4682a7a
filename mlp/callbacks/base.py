"""The `Callback` base class and the dispatch of its hooks."""

import copy
import inspect
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Protocol, Self

from torch import nn

from mlp.callbacks.history import Logs, find_monitor, get_metric_directions, resolve_monitor_sign
from mlp.engines.parameter_store import Snapshot
from mlp.metrics import Metric
from mlp.utils.atomic_write import PathLike
from mlp.utils.validation import is_built_in, validate_choice

if TYPE_CHECKING:
    from mlp.training.trainer import Trainer


class FitContext(Protocol):
    """The operations on a fit that built-in callbacks need beyond those of `self.model`."""

    module: nn.Module
    metrics: dict[str, Metric]

    @property
    def checkpoint_ids(
        self,
    ) -> list[str]: ...  # The IDs of the best checkpoints in the model's provenance.
    @property
    def data_fingerprint(self) -> int: ...
    def snapshot(self) -> Snapshot: ...
    def can_restore(self, snapshot: Snapshot) -> bool: ...
    def restore(self, snapshot: Snapshot) -> bool: ...
    def check_can_save(self, path: PathLike, *, weights_only: bool) -> None: ...
    def create_writer(
        self, *, weights_only: bool, best: Logs | None
    ) -> Callable[[PathLike], None]: ...
    def create_checkpoint_id(self) -> str: ...
    def load_previous_best(self, path: PathLike, monitor: str) -> tuple[str, float] | None: ...


class Callback:
    """Base class of callbacks. Epochs and batches count from 0, and callbacks share one `logs`.

    Override any hook. `self.model`, also called `self.trainer`, is the `Trainer`, the equivalent of
    a compiled Keras model: set `self.model.stop_training = True` to end the fit.

    >>> class StopAtLowLoss(Callback):
    ...     def on_epoch_end(self, epoch, logs):
    ...         self.model.stop_training = logs["loss"] < 0.01
    """

    model: "Trainer"
    trainer: "Trainer"
    params: dict[str, int]
    _fit: FitContext
    # For built-in callbacks only:
    _has_user_hooks = False
    _uses_live_model = False  # Whether it reads the module itself, or runs a user's function.
    _may_intervene = False  # Whether it may stop the fit or change the learning rate.

    def on_train_begin(self, logs: Logs) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: Logs) -> None: ...
    def on_train_batch_begin(self, batch: int, logs: Logs) -> None: ...
    def on_train_batch_end(self, batch: int, logs: Logs) -> None: ...
    def on_test_begin(self, logs: Logs) -> None: ...
    def on_test_batch_begin(self, batch: int, logs: Logs) -> None: ...
    def on_test_batch_end(self, batch: int, logs: Logs) -> None: ...
    def on_test_end(self, logs: Logs) -> None: ...
    def on_epoch_end(self, epoch: int, logs: Logs) -> None: ...

    def on_train_end(self, logs: Logs) -> None:
        """Also called when Ctrl-C or an error ends the fit."""

    def check_setup(self, log_names: list[str], callbacks: list["Callback"]) -> None:
        """Validate the configuration before the fit changes anything. `callbacks` includes self."""

    def get_hook(self, name: str) -> Callable[..., None] | None:
        """Return the method for the hook `name`, or None if it is not overridden."""
        for alias in (name, name.replace("_train_batch", "_batch")):  # Keras has both.
            method = getattr(self, alias, None)
            if method and getattr(method, "__func__", method) is not vars(Callback).get(name):
                return method
        return None

    def copy_for_fold(self, fold: int) -> Self:
        """Return an independent copy for one fold of `cross_validate`."""
        return copy.deepcopy(self)

    @property
    def requires_validation(self) -> bool:
        """Whether this callback needs `val_` logs, so `cross_validate` must hold out rows."""
        return False

    def __getstate__(self) -> dict[str, Any]:
        per_fit_attributes = ("model", "trainer", "_fit")
        return {key: value for key, value in vars(self).items() if key not in per_fit_attributes}

    def __repr__(self) -> str:
        names = inspect.signature(type(self).__init__).parameters
        options = (f"{name}={vars(self)[name]!r}" for name in names if name in vars(self))
        return f"{type(self).__name__}({', '.join(options)})"


HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


def runs_user_code(callback: Callback) -> bool:
    """Whether `callback` runs user-defined code, which may read files or add log entries."""
    return not is_built_in(callback) or callback._has_user_hooks


def allows_lookahead(callback: Callback) -> bool:
    """Whether an executor may train ahead of the epoch that a callback is given."""
    has_batch_hook = callback.get_hook("on_train_batch_end") is not None
    return not (runs_user_code(callback) or callback._uses_live_model or has_batch_hook)


def may_intervene(callback: Callback) -> bool:
    """Whether a built-in callback may invalidate the epochs that were trained ahead."""
    return callback._may_intervene


class Monitor(Callback):
    """A callback that tracks the best value of the log entry `monitor`."""

    def __init__(self, monitor: str, mode: str, min_delta: float = 0.0) -> None:
        self.monitor, self.min_delta = str(monitor), min_delta
        self.mode = validate_choice("mode", mode, ("auto", "min", "max"))
        self.best = math.nan

    @property
    def requires_validation(self) -> bool:
        return self.monitor.startswith("val_")

    def check_setup(self, log_names: list[str], callbacks: list[Callback]) -> None:
        preceding = callbacks[: callbacks.index(self)]
        # With an explicit `mode`, `monitor` may name an entry that a custom callback adds.
        self._awaits_custom_log = self.mode != "auto" and any(
            runs_user_code(c) and c.get_hook("on_epoch_end") for c in preceding
        )
        try:
            self._log_name, self._awaits_custom_log = find_monitor(self.monitor, log_names), False
        except ValueError:
            if not self._awaits_custom_log:
                raise
            self._log_name = self.monitor
        self._sign = resolve_monitor_sign(
            self._log_name, self.mode, get_metric_directions(self._fit.metrics)
        )

    def get_monitored_value(self, logs: Logs) -> float | None:
        """Return the monitored value, or None in an epoch without validation."""
        if self._awaits_custom_log:
            self._log_name, self._awaits_custom_log = find_monitor(self.monitor, list(logs)), False
        return logs.get(self._log_name)

    def is_improvement(self, value: float, reference: float) -> bool:
        """Whether `value` improves on `reference` by over `min_delta`. NaN is the worst value."""
        if math.isnan(reference):
            return not math.isnan(value)
        return self._sign * (value - reference) > self.min_delta


def validate_callbacks(callbacks: Iterable[Callback] | Callback | None) -> list[Callback]:
    """Return `callbacks` as a list. Raise for a non-`Callback` or an unknown `on_` hook."""
    callback_list = [callbacks] if isinstance(callbacks, Callback | type) else list(callbacks or [])
    for callback in callback_list:
        if not isinstance(callback, Callback):
            raise TypeError(
                f"callbacks contains {callback!r}, which is not an instance of mlp.Callback."
            )
        for name in dir(callback):
            if name.startswith("on_") and callable(getattr(callback, name)):
                validate_choice("callback hook", name, [*HOOKS, "on_batch_begin", "on_batch_end"])
    return callback_list


class HookDispatcher:
    """Dispatches each hook to a fit's callbacks in order, skipping those that lack it."""

    def __init__(
        self,
        callbacks: list[Callback],
        trainer: "Trainer",
        context: FitContext,
        params: dict[str, int],
        log_names: list[str],
    ) -> None:
        for callback in callbacks:
            callback.model = callback.trainer = trainer
            callback.params, callback._fit = params, context
            callback.check_setup(log_names, callbacks)
        self._callbacks = callbacks
        self._hooks = {
            name: [hook for c in callbacks if (hook := c.get_hook(name))] for name in HOOKS
        }
        self.per_train_batch = any(self._hooks[f"on_train_batch_{end}"] for end in ("begin", "end"))
        self.before_test = self.per_train_batch or bool(self._hooks["on_test_begin"])
        self.per_test_batch = any(self._hooks[f"on_test_batch_{end}"] for end in ("begin", "end"))

    def __call__(self, name: str, *arguments: Any) -> None:
        for hook in self._hooks[name]:
            hook(*arguments)

    def end(self, logs: Logs) -> None:
        """Call every `on_train_end`, even if one raises, and release the fit's data."""
        with ExitStack() as stack:
            for callback in self._callbacks:
                stack.callback(vars(callback).pop, "_fit", None)
            for hook in reversed(self._hooks["on_train_end"]):
                stack.callback(hook, logs)
