"""The compiled CPU engine: its program, its inference, and its executors."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from mlp.data.rows import Rows, ensure_aligned
from mlp.engines.cpu import costs, gather, kernels, update, vectors
from mlp.engines.cpu.assembler import assemble_program
from mlp.engines.cpu.matmul import PRODUCTS
from mlp.engines.cpu.stepper import CpuStepper
from mlp.engines.interface import Engine, Executor, RowResults, RunSpec, TrainingConfig
from mlp.engines.program import support
from mlp.engines.program.operations import Program
from mlp.engines.stepwise import StepwiseExecutor
from mlp.optimizers.rules import RULES
from mlp.utils import parallel

_NO_TARGETS, _NO_LOSSES = np.empty((0, 0), np.float32), np.empty(0, np.float32)
_NO_INDEX = np.empty(0, np.int64)


def create_engine(config: TrainingConfig, program: Program, trains: bool) -> "CpuEngine | str":
    """Return the engine with all its code compiled, or the reason why it is unsupported."""
    if config.precision == "bfloat16" and (not vectors.HAS_BFLOAT16 or vectors.HAS_MATRIX_UNIT):
        return "in bfloat16 on this processor"
    return CpuEngine(config, program, trains)


class CpuEngine(Engine):
    name = "compiled"
    supports_lookahead = True

    def __init__(self, config: TrainingConfig, program: Program, trains: bool) -> None:
        super().__init__(config)
        self._program, self._assembly = program, assemble_program(program, trains=trains)
        self._values, self._units = self.state.values.numpy(), program.loss.output.width
        self._prediction = self._assembly.forward[: program.prediction_count]
        self._row_cost = costs.estimate_row_cost(program)
        self._kernel, self._matmul = kernels.infer.load(), PRODUCTS["float32"].address
        self.can_train = trains
        if trains:
            self._settings = update.encode_settings(self)
            for kernel in (kernels.train, kernels.train_epochs, PRODUCTS[config.precision]):
                kernel.load()

    def create_executor(self, runs: Sequence[RunSpec]) -> Executor:
        steppers = []
        for run in runs:
            assert isinstance(engine := run.engine, CpuEngine)
            steppers.append(CpuStepper(run, engine._program, engine._assembly, engine._settings))
        return StepwiseExecutor(steppers)

    def create_scorer(self, rows: Rows, batch_size: int | None = None) -> Callable[[], RowResults]:
        support.validate_rows(rows, self._program)
        x = ensure_aligned(rows.x)

        def score() -> RowResults:
            losses = np.empty(len(rows), np.float32)
            outputs = self._infer(self._assembly.forward, x, rows.index, rows.y, losses, batch_size)
            penalties = self.compute_penalties(self._values[None])
            return RowResults(losses, outputs, penalties[0] if self.penalized_weights else 0.0)

        return score

    def predict(self, x: np.ndarray, batch_size: int | None = None) -> np.ndarray:
        support.validate_inputs(x, self._program.buffers[0].width)
        x = ensure_aligned(x)
        return self._infer(self._prediction, x, _NO_INDEX, _NO_TARGETS, _NO_LOSSES, batch_size)

    def _infer(
        self,
        instructions: np.ndarray,
        x: np.ndarray,
        index: np.ndarray,
        y: np.ndarray,
        losses: np.ndarray,
        batch_size: int | None,
    ) -> np.ndarray:
        row_count = len(index) or len(x)
        outputs = np.empty((row_count, self._units), np.float32)
        capacity = costs.select_inference_capacity(row_count, batch_size)
        x32, x64, reader = gather.get_table_arguments(x)
        arguments = capacity, x32, x64, index, y, reader.address, self._matmul, losses, outputs

        def infer_range(start: int, stop: int) -> None:
            workspace = kernels.allocate_workspace(self._assembly.row_size, capacity, 1)
            self._kernel(instructions, self._values, workspace, *arguments, start, stop)

        cost = row_count * self._row_cost
        if cost < costs.PARALLEL_INFERENCE_COST:
            infer_range(0, row_count)
        else:
            thread_count = min(parallel.get_thread_budget(), cost // (2 * costs.WAKEUP_COST))
            chunk_count = thread_count * math.ceil(cost / thread_count / costs.MAX_CALL_COST)
            size = math.ceil(row_count / chunk_count)
            starts = range(0, row_count, size)
            tasks = [partial(infer_range, start, min(start + size, row_count)) for start in starts]
            parallel.run_in_threads(tasks, thread_count)
        return outputs


def create_updater(engine: Engine, first: int, size: int) -> Callable[[Tensor, Tensor], None] | str:
    """Return an update for the autograd engine that passes over the weights once, not ten times."""
    if engine.config.optimizer.rule not in RULES:
        return "an optimizer of your own"
    settings, state = update.encode_settings(engine, adjusts=False), engine.state
    kernel = partial(kernels.update.load(), settings, state.values.numpy(), state.slots.numpy())

    def apply(gradient: Tensor, rates: Tensor) -> None:
        assert len(gradient) == size
        kernel(first, gradient.numpy(), rates.numpy())

    return apply
