"""Parallel execution of fits: batched in one executor, in threads, or on a joblib backend."""

import sys
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from mlp.callbacks.base import Callback
from mlp.callbacks.history import Logs
from mlp.callbacks.progress import ProgressBar
from mlp.engines.devices import allows_threads, count_free_bytes, use_device
from mlp.engines.interface import Engine
from mlp.training.loop import train_runs
from mlp.training.run import Run
from mlp.utils import parallel

_MAX_BATCH_RUNS = 256  # Enough to fill a GPU. More would leave each less memory for its snapshots.
# Copies of a run's parameters and optimizer state that an executor and its snapshots hold.
_STATE_COPIES = 16


class Task[Result](Protocol):
    """One self-contained fit, which can be pickled and sent to another machine."""

    @property
    def epochs(self) -> int: ...

    def select_engine(self) -> Engine: ...

    def generate_runs(self, *callbacks: Callback) -> Generator[Run, None, Result]:
        """Yield runs, each of which is trained before the generator resumes; return the result."""


def run_tasks[Result](
    tasks: Sequence[Task[Result]], n_jobs: int | None, *, bar: bool
) -> list[Result]:
    """Run `tasks` and return their results. The first task's engine selects the parallelism."""
    if not tasks:
        return []
    progress_bar = ProgressBar(sum(task.epochs for task in tasks)) if bar else None

    def generate_runs(task_index: int) -> Generator[Run, None, Result]:
        if progress_bar is None:
            return (yield from tasks[task_index].generate_runs())
        progress = _TaskProgress(progress_bar, task_index)
        result = yield from tasks[task_index].generate_runs(progress)
        # The task may have stopped early.
        progress_bar.advance(task_index, tasks[task_index].epochs, progress.logs)
        return result

    generators = [generate_runs(task_index) for task_index in range(len(tasks))]
    try:
        backend, configured_n_jobs = _get_joblib_backend()
        n_jobs = n_jobs or configured_n_jobs
        # Ctrl-C could not stop joblib's threads, so `run_in_threads` replaces them.
        if backend and not getattr(backend, "uses_threads", False):
            return list(_run_in_joblib(tasks, backend, n_jobs, progress_bar))
        engine = tasks[0].select_engine()
        device = engine.state.device
        if engine.batches_runs:
            with use_device(device):
                return _train_in_batches(generators, count_free_bytes(device) // 4)
        if not allows_threads(device) or (n_jobs is None and not engine.gains_from_threads):
            n_jobs = 1
        return parallel.run_in_threads(
            [partial(_train_sequentially, each) for each in generators], n_jobs
        )
    finally:
        if progress_bar:
            progress_bar.close()


def _train_in_batches[Result](
    generators: Sequence[Generator[Run, None, Result]], max_bytes: int
) -> list[Result]:
    """Train the generators' runs in batches of about `max_bytes` of tables and parameters."""
    results: dict[int, Result] = {}
    pending = deque(enumerate(generators))
    while pending:
        batch = []
        runs: list[Run] = []
        sizes: dict[int, int] = {}  # Bytes, by the id of a table or a run.
        while pending and len(runs) < _MAX_BATCH_RUNS and sum(sizes.values()) <= max_bytes:
            index, generator = pending.popleft()
            try:
                run = next(generator)
            except StopIteration as stop:
                results[index] = stop.value
                continue
            batch.append((index, generator))
            runs.append(run)
            sizes[id(run.spec.train.x)] = run.spec.train.x.nbytes
            sizes[id(run)] = _STATE_COPIES * run.learner.state.values.nbytes
        if runs:
            train_runs(runs)
        pending.extendleft(reversed(batch))
    return [results[index] for index in range(len(generators))]


def _train_sequentially[Result](generator: Generator[Run, None, Result]) -> Result:
    while True:
        try:
            run = next(generator)
        except StopIteration as stop:
            return stop.value
        train_runs([run])
        del run  # It holds its table, and the next run may need the memory.


def _run_task[Result](task: Task[Result]) -> Result:
    return _train_sequentially(task.generate_runs())


class _TaskProgress(Callback):
    def __init__(self, bar: ProgressBar, task_index: int) -> None:
        self._bar, self._task_index, self.logs = bar, task_index, Logs()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.logs = logs
        self._bar.advance(self._task_index, epoch + 1, logs)


def _get_joblib_backend() -> tuple[Any, int | None]:
    """Return the backend and `n_jobs` of `parallel_config(backend=...)`, except in its workers."""
    if "joblib" not in sys.modules:
        return None, None
    from joblib.parallel import get_active_backend

    # Given a preference, joblib returns another backend only if none was configured.
    thread_backend, process_backend = (
        get_active_backend(prefer=kind)[0] for kind in ("threads", "processes")
    )
    is_configured = thread_backend is process_backend and not thread_backend.nesting_level
    return get_active_backend() if is_configured else (None, None)


def _run_in_joblib[Result](
    tasks: Sequence[Task[Result]], backend: Any, n_jobs: int | None, bar: ProgressBar | None
) -> Iterator[Result]:
    from joblib import Parallel, delayed

    supports_generator = getattr(backend, "supports_return_generator", False)
    run_parallel = Parallel(n_jobs or -1, return_as="generator" if supports_generator else "list")
    for task_index, result in enumerate(run_parallel(delayed(_run_task)(task) for task in tasks)):
        if bar:
            bar.advance(task_index, tasks[task_index].epochs, {})
        yield result
