"""An executor that trains one epoch per call, as a few batches at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mlp.data.rows import Rows
from mlp.engines.interface import EpochResults, Executor, RowResults, RunSpec
from mlp.utils import parallel


class Stepper(ABC):
    """One run's passes over its rows."""

    batches_per_call: int  # Few enough for Ctrl-C to be noticed soon.

    def __init__(self, run: RunSpec) -> None:
        self.run = run
        if run.evaluation:
            self._evaluate = self.create_evaluator(run.evaluation)

    def create_evaluator(self, rows: Rows) -> Callable[[], RowResults]:
        return self.run.engine.create_scorer(rows, self.run.evaluation_batch_size)

    def train_epochs(self, is_evaluated: np.ndarray) -> EpochResults:
        """Train the first of the requested epochs."""
        run = self.run
        self.begin_epoch(run.generate_orders(1)[0])
        for first in range(0, run.batch_count, self.batches_per_call):
            parallel.raise_if_cancelled()
            self.train_batches(first, min(first + self.batches_per_call, run.batch_count))
        results, max_abs = self.collect_results(len(run.train))
        evaluation = self._evaluate() if is_evaluated[0] else None
        return EpochResults(results, evaluation, [max_abs])

    @abstractmethod
    def begin_epoch(self, order: np.ndarray) -> None:
        """Start an epoch that visits the rows in this order."""

    @abstractmethod
    def train_batches(self, first: int, stop: int) -> None:
        """Take one optimizer step for each batch from `first` up to `stop`."""

    @abstractmethod
    def collect_results(self, row_count: int) -> tuple[RowResults, float]:
        """Return the results of the `row_count` rows visited so far, and `max_abs`."""

    def close(self) -> None:  # noqa: B027
        """Release what must not outlive the run."""


class StepwiseExecutor(Executor):
    """Trains its runs one after another, each with a `Stepper`."""

    def __init__(self, steppers: Sequence[Stepper]) -> None:
        self._steppers = {stepper.run: stepper for stepper in steppers}

    def train_epochs(self, requests: Mapping[RunSpec, np.ndarray]) -> dict[RunSpec, EpochResults]:
        return {run: self._steppers[run].train_epochs(flags) for run, flags in requests.items()}

    def train_batch(self, run: RunSpec, indices: np.ndarray) -> tuple[RowResults, float]:
        stepper = self._steppers[run]
        stepper.begin_epoch(indices)
        stepper.train_batches(0, 1)
        return stepper.collect_results(len(indices))

    def close(self) -> None:
        for stepper in self._steppers.values():
            stepper.close()
