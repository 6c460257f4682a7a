"""The executors of a list of runs, which follow the runs' engines as those change."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mlp.engines.interface import (
    EngineUnavailableError,
    EpochResults,
    Executor,
    RowResults,
    RunSpec,
)
from mlp.training.run import Run
from mlp.utils import parallel


class ExecutorPool:
    """Runs whose engines have the same type and device share an executor."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._executors: dict[Run, tuple[RunSpec, Executor]] = {}
        self._create_executors(runs)

    def train_epochs(self, runs: Sequence[Run]) -> list[tuple[Run, EpochResults]]:
        """Train each run for one epoch or more."""
        self._update_executors([run for run in runs if run.may_be_modified])
        # Runs in one launch take as long as the longest of them, so they advance together.
        epoch_count = max((run.suggest_epoch_count() for run in runs), default=0)
        requests: dict[Executor, dict[RunSpec, np.ndarray]] = defaultdict(dict)
        for run in runs:
            requests[self._executors[run][1]][run.spec] = run.request_epochs(epoch_count)
        results: dict[RunSpec, EpochResults] = {}
        for executor, request in requests.items():
            results |= executor.train_epochs(request)
        return [(run, results[run.spec]) for run in runs]

    def train_batch(self, run: Run, indices: np.ndarray) -> tuple[RowResults, float]:
        parallel.raise_if_cancelled()
        self._update_executors([run])
        return self._executors[run][1].train_batch(run.spec, indices)

    def close(self) -> None:
        for executor in {executor for _, executor in self._executors.values()}:
            executor.close()

    def _update_executors(self, runs: Sequence[Run]) -> None:
        for run in runs:
            run.rebind_if_modified()
        if stale_runs := [run for run in runs if self._executors[run][0] is not run.spec]:
            released = {self._executors.pop(run)[1] for run in stale_runs}
            for executor in released - {executor for _, executor in self._executors.values()}:
                executor.close()
            self._create_executors(stale_runs)

    def _create_executors(self, runs: Sequence[Run]) -> None:
        groups: dict[tuple, list[Run]] = defaultdict(list)
        for run in runs:
            groups[type(run.spec.engine), run.learner.state.device].append(run)
        for group in groups.values():
            try:
                executor = group[0].spec.engine.create_executor([run.spec for run in group])
            except EngineUnavailableError as error:
                for run in group:
                    run.learner.exclude_engine(error, warn=run is group[0])
                    run.rebind_if_modified()
                self._create_executors(group)
            else:
                self._executors |= {run: (run.spec, executor) for run in group}
