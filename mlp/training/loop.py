"""The training loop: train epochs, validate, call back.

An executor computes the epochs. The forward pass, the loss, the gradient and the update stand at
the top of `mlp/engines/autograd/step.py`; the compiled engines compute the same, faster.

An executor may train several epochs ahead. The callbacks still get them one by one, each with its
own weights. If a callback stops the run or changes its learning rate, the later epochs are rolled
back, so the result does not depend on the number of epochs per call.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from mlp.callbacks.history import Logs
from mlp.engines.devices import split_rows, use_device
from mlp.engines.interface import EpochResults
from mlp.training.executor_pool import ExecutorPool
from mlp.training.run import Run
from mlp.training.scoring import RunningLogs


def train_runs(runs: Sequence[Run]) -> None:
    """Train runs on one device to their ends. Each leaves its scores in its `history`."""
    with use_device(runs[0].learner.state.device), ExitStack() as stack:
        executors = stack.enter_context(closing(ExecutorPool(runs)))
        for run in runs:
            stack.callback(run.end)  # After Ctrl-C or an error too, the best weights are restored.
            run.begin()
        while active_runs := [run for run in runs if run.is_active]:
            for run in active_runs:
                run.hooks("on_epoch_begin", run.epoch, {})
                if run.hooks.per_train_batch:
                    _train_batch_by_batch(run, executors)
            epoch_runs = [run for run in active_runs if not run.hooks.per_train_batch]
            for run, results in executors.train_epochs(epoch_runs):
                _replay_epochs(run, results)


def _replay_epochs(run: Run, results: EpochResults) -> None:
    """Pass the epochs of one call to the callbacks in order, until one invalidates the rest."""
    for index, (logs, validation_logs, curve_logs) in enumerate(run.compute_logs(results)):
        if index:
            run.hooks("on_epoch_begin", run.epoch, {})
        run.seek(results, index)
        _end_epoch(run, logs, results.max_abs[index], validation_logs, curve_logs)
        if not run.is_ahead:
            break


def _end_epoch(
    run: Run,
    logs: Logs,
    max_abs: float,
    validation_logs: Logs | None = None,
    curve_logs: Logs | None = None,
) -> None:
    if run.is_validated(run.epoch):
        logs |= run.validate(validation_logs)
    if run.divergence_detector.is_suspicious(logs, max_abs):
        run.roll_back()
        run.divergence_detector.check(run.epoch, logs, max_abs)
    rate = run.learner.optimizer.base_rate
    run.hooks("on_epoch_end", run.epoch, logs)  # Early stopping, checkpoints and rate changes.
    run.record_epoch(logs, curve_logs)
    if run.learner.stop_training or run.epoch == run.options.epochs:
        run.end()
    elif run.learner.optimizer.base_rate != rate:
        run.roll_back()


def _train_batch_by_batch(run: Run, executors: ExecutorPool) -> None:
    """Train one epoch with callbacks between the batches, which may change the model."""
    running = RunningLogs(run.train_scoring)
    order = run.spec.generate_orders(1)[0]
    for index, batch in enumerate(split_rows(order, run.options.batch_size)):
        run.hooks("on_train_batch_begin", index, {})
        results, max_abs = executors.train_batch(run, batch)
        logs = running.add(results, batch)
        run.divergence_detector.check(run.epoch, logs, max_abs)
        run.hooks("on_train_batch_end", index, logs)
        if run.learner.stop_training:
            break
    _end_epoch(run, running.result(), max_abs)
