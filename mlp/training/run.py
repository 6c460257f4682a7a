"""One fit's state between the calls of its executor."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mlp.callbacks.base import Callback, HookDispatcher, allows_lookahead, may_intervene
from mlp.callbacks.history import History, Logs
from mlp.callbacks.progress import create_progress_callbacks
from mlp.data.rows import Rows, concatenate_rows
from mlp.engines.devices import split_rows, use_device
from mlp.engines.interface import Engine, EpochResults, RowResults, RunSpec
from mlp.metrics.base import Custom
from mlp.training import checks, first_fit, provenance
from mlp.training.callback_context import CallbackContext
from mlp.training.divergence import DivergenceDetector
from mlp.training.fit_data import FitData
from mlp.training.fit_options import FitOptions
from mlp.training.learner import Learner
from mlp.training.scoring import RunningLogs
from mlp.utils.validation import is_built_in

MAX_EPOCHS_PER_CALL = 1024
_ALL_EPOCHS = np.ones(MAX_EPOCHS_PER_CALL, bool)
EpochLogs = tuple[Logs, Logs | None, Logs | None]  # Of the training, validation and curve rows.


class Run:
    """One fit. The constructor checks everything and learns any scaling; `train_runs` trains it.

    Args:
        curve_rows: Rows of the same table to score after each epoch into `curve`, which the
            callbacks do not see.
    """

    _curve_scorer: tuple[Engine, Callable[[], Logs]] | None

    def __init__(
        self,
        learner: Learner,
        data: FitData,
        options: FitOptions,
        callbacks: list[Callback],
        model_for_callbacks: Any,
        curve_rows: Rows | None = None,
    ) -> None:
        self.learner, self.options = learner, options
        self._data, self._curve_rows = data, curve_rows
        epochs = range(options.initial_epoch, options.epochs)
        batch_count = math.ceil(len(data.train) / options.batch_size)
        params = {"verbose": options.verbose, "epochs": options.epochs, "steps": batch_count}
        self.history, self._last_logs = History(params, learner.metrics), Logs()
        self.curve = History(params, learner.metrics) if curve_rows else None
        self.epoch = self._last_rollback_epoch = options.initial_epoch
        self._is_running = False

        checks.check_batches(learner.model, len(data.train), options.batch_size)
        checks.check_validation(
            callbacks, data.validation, learner.metrics, epochs, options.validation_freq
        )
        learner.check_weights(data.train)
        names = ["loss", *learner.metrics]
        names += [f"val_{name}" for name in names if data.validation]
        callbacks = callbacks + create_progress_callbacks(options.verbose, len(epochs))
        self._context = CallbackContext(learner, data, learner.checkpoint_ids)
        self.hooks = HookDispatcher(callbacks, model_for_callbacks, self._context, params, names)
        self._may_roll_back = any(map(may_intervene, callbacks))
        metrics = learner.metrics.values()
        self._runs_custom_code = not (
            all(map(allows_lookahead, callbacks))
            and all(is_built_in(metric) and not isinstance(metric, Custom) for metric in metrics)
            and is_built_in(learner.optimizer.schedule or learner.optimizer)
        )
        learner.set_batch_size(min(options.batch_size, len(data.train)))
        with use_device(learner.state.device), first_fit.adapt_with_rollback(learner, data):
            self._bind_engine()
            self.divergence_detector = DivergenceDetector(self.spec.engine, self.spec.train)

    @property
    def is_active(self) -> bool:
        return self._is_running and self.epoch < self.options.epochs

    @property
    def is_ahead(self) -> bool:
        """Whether the model's state is that of a later epoch than the callbacks have seen."""
        return self._context.get_epoch_snapshot is not None

    @property
    def may_be_modified(self) -> bool:
        """Whether a user's code runs between epochs, which might edit the model."""
        return not self._looks_ahead

    def is_validated(self, epoch: int) -> bool:
        return self._validation is not None and (epoch + 1) % self.options.validation_freq == 0

    def begin(self) -> None:
        learner = self.learner
        self._start = learner.optimizer.initial_rate, int(learner.state.steps[0])
        learner.history, learner.stop_training = self.history, False
        learner.active_checkpoint_ids, self._is_running = self._context.checkpoint_ids, True
        learner.optimizer.bind_step_counter(learner.state.steps)  # Keras models may share one.
        self.hooks("on_train_begin", {})

    def end(self) -> None:
        """Leave the model at the last epoch that the callbacks saw; call `on_train_end` once."""
        if not self._is_running:
            return
        self.roll_back()
        learner, self._is_running = self.learner, False
        learner.optimizer.initial_rate, first_step = self._start  # A callback's is no setting.
        learner.model.eval()
        try:
            self.hooks.end(self._last_logs)
        finally:
            learner.active_checkpoint_ids = None
            if learner.state.steps[0] != first_step:
                provenance.register_checkpoint_ids(learner.state, self._context.checkpoint_ids)

    def suggest_epoch_count(self) -> int:
        """Return how many epochs to train ahead, so that a rollback discards little work."""
        if not self._may_roll_back:
            return MAX_EPOCHS_PER_CALL
        return min(MAX_EPOCHS_PER_CALL, max(4, (self.epoch - self._last_rollback_epoch) // 2))

    def request_epochs(self, max_count: int) -> np.ndarray:
        """Prepare for a call of the executor, and return whether each epoch is to be evaluated."""
        count = min(max_count, self.options.epochs - self.epoch) if self._looks_ahead else 1
        if count > 1:
            snapshot = self.learner.state.snapshot(optimizer=True)
            self._context.get_epoch_snapshot = lambda: snapshot
        if self.spec.evaluation is None:
            return np.zeros(count, bool)
        if self._curve_scoring or self.options.validation_freq == 1:
            return _ALL_EPOCHS[:count]
        return np.arange(self.epoch + 1, self.epoch + 1 + count) % self.options.validation_freq == 0

    def compute_logs(self, results: EpochResults) -> list[EpochLogs]:
        """Return the logs of all epochs of one call. Those that the executor lacks are None."""
        train_logs, evaluation = (
            self.train_scoring.compute_epoch_logs(results.train),
            results.evaluation,
        )
        validation_logs: list[Any] = [None] * len(train_logs)
        curve_logs: list[Any] = [None] * len(train_logs)
        row_count = len(self._data.validation or ())
        if evaluation and self._validation:
            interval = self.options.validation_freq
            epochs = slice(-(self.epoch + 1) % interval, None, interval)
            selected = _select_results(evaluation, epochs, slice(row_count))
            validation_logs[epochs] = self._validation.compute_epoch_logs(selected)
        if evaluation and self._curve_scoring:
            selected = _select_results(evaluation, slice(None), slice(row_count, None))
            curve_logs = self._curve_scoring.compute_epoch_logs(selected)
        self._final_step = int(self.learner.state.steps[0])
        return list(zip(train_logs, validation_logs, curve_logs, strict=True))

    def seek(self, results: EpochResults, index: int) -> None:
        """Show the callbacks the step count and the state after the epoch of this index."""
        later_count = len(results.max_abs) - 1 - index
        get_snapshot = results.get_snapshot if later_count else None
        self._context.get_epoch_snapshot = get_snapshot and partial(get_snapshot, index)
        self.learner.state.steps[0] = self._final_step - later_count * self.spec.batch_count

    def roll_back(self) -> None:
        """Discard the epochs that the callbacks have not seen."""
        self._last_rollback_epoch = self.epoch
        if get_snapshot := self._context.get_epoch_snapshot:
            self.learner.state.restore(get_snapshot())
            self._context.get_epoch_snapshot = None

    def validate(self, logs: Logs | None) -> Logs:
        """Call the test hooks, and return the `val_` logs. Without `logs`, score the rows now."""
        if logs is None:
            self.hooks("on_test_begin", {})
            self.rebind_if_modified()
            assert self._validation is not None
            results = self._score_validation()
            if self.hooks.per_test_batch:
                running = RunningLogs(self._validation)
                size = self.options.validation_batch_size or self.options.batch_size
                for index, batch in enumerate(split_rows(np.arange(len(results.losses)), size)):
                    self.hooks("on_test_batch_begin", index, {})
                    self.hooks("on_test_batch_end", index, running.add(results, batch))
            logs = self._validation.compute_logs(results)
        self.hooks("on_test_end", logs)
        return {f"val_{name}": value for name, value in logs.items()}

    def record_epoch(self, logs: Logs, curve_logs: Logs | None) -> None:
        if self.curve is not None:
            self.curve.record(self.epoch, curve_logs or self._score_curve_rows())
        self.history.record(self.epoch, logs)
        self._last_logs, self.epoch = logs, self.epoch + 1

    def rebind_if_modified(self) -> None:
        """Catch up with a callback that has frozen, replaced, moved or added weights."""
        if self.learner.engine(trains=True) is not self.spec.engine:
            if (units := self.learner.count_outputs(self._data.train)) != self._data.units:
                raise ValueError(
                    f"A callback has changed the model from {self._data.units} output(s) to "
                    f"{units}. Make such a change between two fits."
                )
            self._bind_engine()
            self.divergence_detector.switch_engine(self.spec.engine)

    def _bind_engine(self) -> None:
        """Describe the run to the model's current engine."""
        learner, data, options = self.learner, self._data, self.options
        engine = learner.engine(trains=True)
        if not learner.state.trainable:
            raise ValueError("The model has nothing to train: every parameter is frozen.")
        self._looks_ahead = engine.supports_lookahead and not self._runs_custom_code
        self.train_scoring = learner.scoring(data.train, data.units)
        self._validation = learner.scoring(data.validation, data.units) if data.validation else None
        self._curve_scoring, self._curve_scorer = None, None
        if self._curve_rows and self._looks_ahead:
            self._curve_scoring = learner.scoring(self._curve_rows, data.units)
        evaluated = [each.engine_rows() for each in (self._validation, self._curve_scoring) if each]
        if evaluated and (self.hooks.before_test or self.hooks.per_test_batch):
            rows = evaluated.pop()
            self._score_validation = engine.create_scorer(rows, options.validation_batch_size)
        self.spec = RunSpec(
            engine,
            self.train_scoring.engine_rows(),
            min(options.batch_size, len(data.train)),
            options.shuffle,
            self.train_scoring.recorded_units,
            concatenate_rows(evaluated) if evaluated else None,
            options.validation_batch_size,
        )

    def _score_curve_rows(self) -> Logs:
        """Score the curve rows with the weights that the callbacks have left."""
        assert self._curve_rows is not None
        engine = self.learner.engine()
        if self._curve_scorer is None or self._curve_scorer[0] is not engine:
            self._curve_scorer = engine, self.learner.create_logs_scorer(self._curve_rows)
        return self._curve_scorer[1]()


def _select_results(results: RowResults, epochs: slice, rows: slice) -> RowResults:
    losses, outputs, penalties = results
    if losses.ndim == 1:
        return RowResults(losses[rows], outputs[rows], penalties)
    return RowResults(losses[epochs, rows], outputs[epochs, rows], penalties[epochs])
