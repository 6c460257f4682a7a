"""Progress output for each level of `verbose`."""

import os
import stat
import time
from typing import Any

from mlp.callbacks.base import Callback
from mlp.callbacks.history import Logs
from mlp.utils.console import get_progress_stream, is_in_notebook
from mlp.utils.validation import validate_choice

_REFRESH_INTERVAL_SECONDS = 0.1
_LOG_FILE_INTERVAL_SECONDS = 10


def parse_verbosity(verbose: Any) -> int:
    """Return 0 for silence, 1 for a bar or 2 for a line per epoch."""
    levels = {"0": 0, "False": 0, "1": 1, "True": 1, "auto": 1, "2": 2}
    return levels[validate_choice("verbose", str(verbose), levels)]


def format_logs(logs: Logs) -> str:
    return " - ".join(f"{name}: {_format_value(value)}" for name, value in logs.items())


def _format_value(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


class ProgressBar:
    """A thread-safe tqdm progress bar of epochs, with a throttled refresh rate."""

    def __init__(self, total: int) -> None:
        from tqdm import tqdm

        stream = get_progress_stream()  # A text bar works in notebooks without widgets too.
        self._tqdm = tqdm(
            total=total,
            unit="epoch",
            file=stream,
            disable=stream is None,
            dynamic_ncols=not is_in_notebook(),
            mininterval=0,
            miniters=0,
        )
        # A log file keeps every refresh.
        is_interactive = is_in_notebook() or not _is_regular_file(stream)
        self._refresh_interval = (
            _REFRESH_INTERVAL_SECONDS if is_interactive else _LOG_FILE_INTERVAL_SECONDS
        )
        self._epochs_by_task: dict[int, int] = {}
        self._next_refresh_time, self._logs = time.monotonic() + _REFRESH_INTERVAL_SECONDS, Logs()

    def advance(self, task_index: int, epoch_count: int, logs: Logs) -> None:
        """Record that the task at `task_index` has completed `epoch_count` epochs."""
        self._epochs_by_task[task_index], self._logs = epoch_count, logs
        if time.monotonic() >= self._next_refresh_time:
            self._next_refresh_time = time.monotonic() + self._refresh_interval
            self._refresh()

    def close(self, *, stopped_early: bool = False) -> None:
        if stopped_early:  # The work is done, so the bar is full.
            self._tqdm.total = sum(self._epochs_by_task.values())
            self._tqdm.set_description_str("Stopped early", refresh=False)
        self._refresh()
        self._tqdm.close()

    def _refresh(self) -> None:
        with self._tqdm.get_lock():
            self._tqdm.set_postfix_str(format_logs(self._logs), refresh=False)
            self._tqdm.update(sum(self._epochs_by_task.copy().values()) - self._tqdm.n)


def _is_regular_file(stream: Any) -> bool:
    """Whether `stream` is a regular file. A pipe may be the console of an IDE like PyCharm."""
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except (AttributeError, OSError, ValueError):
        return False


class ProgressBarLogger(Callback):
    """Advances its own progress bar, or the task at `task_index` of `shared_bar`."""

    def __init__(
        self, total: int, shared_bar: ProgressBar | None = None, task_index: int = 0
    ) -> None:
        self._total, self._shared_bar, self._task_index = total, shared_bar, task_index

    def on_train_begin(self, logs: Logs) -> None:
        self._bar, self._epoch_count = self._shared_bar or ProgressBar(self._total), 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._epoch_count += 1
        self._bar.advance(self._task_index, self._epoch_count, logs)

    def on_train_end(self, logs: Logs) -> None:
        if not self._shared_bar:
            self._bar.close(
                stopped_early=self.model.stop_training and self._epoch_count < self._total
            )
        elif self.model.stop_training:
            self._bar.advance(self._task_index, self._total, logs)


def create_progress_callbacks(level: int, epoch_count: int) -> list[Callback]:
    """Return the callbacks that report progress at the verbosity `level`."""
    if level == 0:
        return []
    return [ProgressBarLogger(epoch_count) if level == 1 else EpochLogger()]


class EpochLogger(Callback):
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        line = f"{self._prefix}Epoch {epoch + 1}/{self.params['epochs']} - {format_logs(logs)}"
        print(line + "\n", end="", flush=True)  # One write, so threads' lines do not interleave.
