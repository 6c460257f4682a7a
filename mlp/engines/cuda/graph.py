"""The autograd engine's steps and its evaluation, recorded once as CUDA graphs and replayed."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from mlp.data.rows import Rows
from mlp.engines.autograd.engine import AutogradEngine, download_results
from mlp.engines.autograd.step import AutogradStepper
from mlp.engines.cuda import self_check
from mlp.engines.interface import Executor, RowResults, RunSpec
from mlp.engines.stepwise import StepwiseExecutor

_STEPS_PER_GRAPH = 8  # Enough to hide the cost of a replay, and still quick to record.
_WARM_UP_COUNT = 3
_capture_lock = threading.Lock()  # torch allows one capture at a time in a process.


class GraphEngine(AutogradEngine):
    name = "cuda_graph"

    def create_executor(self, runs: Sequence[RunSpec]) -> Executor:
        for run in runs:
            self_check.verify_executor(
                run, lambda sample: StepwiseExecutor([GraphStepper(sample)]), _get_signature(run)
            )
        return StepwiseExecutor([GraphStepper(run) for run in runs])


class GraphStepper(AutogradStepper):
    """A graph freezes shapes and addresses: each row count gets its own, with fixed arguments."""

    def __init__(self, run: RunSpec) -> None:
        self._replay_evaluation: Callable[[], None] | None = None
        super().__init__(run)
        self.batches_per_call = min(self.batches_per_call, _STEPS_PER_GRAPH)
        self._graphs: dict[int, tuple[Callable[[], None], list[Tensor]]] = {}

    def create_evaluator(self, rows: Rows) -> Callable[[], RowResults]:
        engine = cast(AutogradEngine, self.run.engine)
        score = engine.create_device_scorer(rows, self.run.evaluation_batch_size)
        tensors: list[Tensor] = []

        def store_scores() -> None:
            tensors[:] = score()

        def evaluate() -> RowResults:
            if self._replay_evaluation is None:
                self._replay_evaluation = capture(store_scores, engine.state.device)
            self._replay_evaluation()
            return download_results(tensors)

        return evaluate

    def run_steps(self, positions: Tensor, rates: Tensor, keys: Tensor | None = None) -> None:
        arguments = [positions, rates] if keys is None else [positions, rates, keys]
        if len(positions) not in self._graphs:
            static_arguments = [tensor.clone() for tensor in arguments]
            self._graphs[len(positions)] = self._record(static_arguments), static_arguments
        replay, static_arguments = self._graphs[len(positions)]
        for target, source in zip(static_arguments, arguments, strict=True):
            target.copy_(source)
        steps = self.state.steps[0] + len(rates)
        replay()
        self.state.steps[0] = steps

    def close(self) -> None:
        self._graphs.clear()  # While the stream is still this worker's.
        self._replay_evaluation = None

    def _record(self, arguments: list[Tensor]) -> Callable[[], None]:
        before, penalty = self.state.snapshot(optimizer=True), self.penalty.clone()
        try:
            return capture(partial(super().run_steps, *arguments), self.state.device)
        finally:  # The warm-up steps were real ones.
            self.state.restore(before)
            self.penalty.copy_(penalty)


def _get_signature(run: RunSpec) -> tuple:
    """Describe the kinds of operation that a run's graphs record, whatever their sizes."""
    config = run.engine.config
    layers = {
        repr((type(layer), layer.activation, type(layer.activity_regularizer)))
        + repr(
            [
                type(function)
                for _, function in (
                    *layer.get_regularized_weights(),
                    *layer.get_constrained_weights(),
                )
            ]
        )
        for layer in run.engine.layers
    }
    options = config.optimizer.get_config()
    optimizer = type(config.optimizer), sorted(name for name in options if options[name])
    return sorted(layers), config.loss.name, optimizer, config.precision, run.evaluation is None


def capture(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Warm `step` up, record it on the worker's own stream, and return what replays it."""
    with _capture_lock, torch.cuda.device(device):
        for _ in range(_WARM_UP_COUNT):
            step()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        # In thread-local mode other folds may go on using the card during the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    return graph.replay
