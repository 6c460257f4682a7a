"""Run independent fits in parallel threads, with cooperative cancellation."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import cache

import torch

from mlp.utils.exceptions import Option, OptionError


class Cancelled(BaseException):
    """Raised in a worker thread to cancel its fit, after Ctrl-C or an error in another thread."""


class _WorkerState(threading.local):
    cancel_event: threading.Event | None = None
    get_thread_budget: Callable[[], int] | None = None


_worker_state = _WorkerState()


def get_thread_budget() -> int:
    """Return the number of threads available to the caller, set by `torch.set_num_threads`."""
    if _worker_state.get_thread_budget:
        return _worker_state.get_thread_budget()
    return min(torch.get_num_threads(), count_cores())


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if this worker is cancelled. Ctrl-C reaches only the main thread."""
    if _worker_state.cancel_event is not None and _worker_state.cancel_event.is_set():
        raise Cancelled


def resolve_job_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`, as in scikit-learn, except that None means -1."""
    if n_jobs is None:
        return get_thread_budget()
    if not hasattr(n_jobs, "__index__") or n_jobs == 0:
        raise OptionError(
            Option("n_jobs"), f" must be a number of threads, or -1 for all, but is {n_jobs!r}."
        )
    return n_jobs if n_jobs > 0 else max(1, get_thread_budget() + 1 + n_jobs)


def run_in_threads[Result](
    tasks: Sequence[Callable[[], Result]], n_jobs: int | None
) -> list[Result]:
    """Run `tasks` on `n_jobs` threads in total, and return their results in order.

    The thread budget of finished tasks is redistributed to the remaining ones.
    """
    budget, core_count = resolve_job_count(n_jobs), count_cores()
    cancel_event = _worker_state.cancel_event or threading.Event()
    unfinished = set(range(len(tasks)))

    def run_task(task_index: int) -> Result:
        previous_state = _worker_state.cancel_event, _worker_state.get_thread_budget
        _worker_state.cancel_event = cancel_event
        _worker_state.get_thread_budget = lambda: max(1, min(budget, core_count) // len(unfinished))
        try:
            raise_if_cancelled()
            return tasks[task_index]()
        finally:
            unfinished.discard(task_index)
            _worker_state.cancel_event, _worker_state.get_thread_budget = previous_state

    if budget == 1:  # In a new thread torch would start a second, slower thread pool.
        return list(map(run_task, range(len(tasks))))
    with ThreadPoolExecutor(min(budget, len(tasks))) as pool:
        try:
            futures = [pool.submit(run_task, task_index) for task_index in range(len(tasks))]
            pending = set(futures)
            while pending:  # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
                done, pending = wait(pending, 0.1, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except BaseException:
            cancel_event.set()
            raise
    return [future.result() for future in futures]


def fill_tensor(target: torch.Tensor, source: torch.Tensor | float) -> torch.Tensor:
    """Copy `source` into the tensor `target` on a single thread, and return `target`.

    On the CPU, torch would parallelize a copy that takes microseconds. Under CPU contention, it
    would then wait milliseconds for its threads.
    """
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, dtype=target.dtype, device="cpu")
    if (
        target.is_cpu
        and source.is_cpu
        and {target.dtype, source.dtype} <= {torch.float32, torch.float64}
    ):
        target.detach().numpy()[...] = source.detach().numpy()
    else:
        target.detach().copy_(source.detach())
    return target


@cache
def count_cores() -> int:
    """Return the number of cores available to this process, respecting a container's CPU quota."""
    from joblib import cpu_count  # Imported lazily: small jobs never call this.

    return cpu_count()


def _release_openmp_threads() -> None:
    """Pause GNU OpenMP, which torch uses: a forked child would deadlock on its threads."""
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(1)  # The threads restart on demand.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_openmp_threads)
