"""The compiled CUDA engine. It trains with the Triton kernel, and infers as autograd does."""

import importlib.util
from collections.abc import Sequence
from typing import cast

import torch

from mlp.engines.autograd.engine import AutogradEngine
from mlp.engines.cuda import cost_model, gpu
from mlp.engines.cuda.executor import create_checked_executor
from mlp.engines.cuda.records import UpdateOptions
from mlp.engines.cuda.scheduler import Schedule, schedule_program
from mlp.engines.interface import Executor, RunSpec, TrainingConfig
from mlp.engines.program.operations import Program

_MIN_CAPABILITY = 7, 5


def create_engine(config: TrainingConfig, program: Program) -> "TritonEngine | str":
    """Return the engine, or the reason why it is unsupported. Nothing is compiled yet."""
    if config.precision != "float32":
        return f"in {config.precision} on a GPU"
    if importlib.util.find_spec("triton") is None:
        return "on a GPU without the package triton"
    if torch.version.hip or gpu.describe_gpu(config.state.device).capability < _MIN_CAPABILITY:
        return "on this GPU: it needs an NVIDIA GPU of compute capability 7.5 or higher"
    return TritonEngine(config, program)


class TritonEngine(AutogradEngine):
    name = "compiled"
    supports_lookahead = batches_runs = True

    def __init__(self, config: TrainingConfig, program: Program) -> None:
        super().__init__(config)
        self._program, optimizer = program, config.optimizer
        clips_norm = optimizer.clipnorm or optimizer.global_clipnorm
        self._update = UpdateOptions(
            optimizer.rule.__name__,
            optimizer.variant,
            optimizer.slots,
            is_penalized=bool(self.penalized_weights),
            clipping="norm" if clips_norm else "value" if optimizer.clipvalue else "",
        )

    def is_fastest_at(self, batch_size: int) -> bool:
        schedule = self._get_schedule(batch_size)
        multiprocessor_count = gpu.describe_gpu(self.state.device).multiprocessor_count
        kernel_seconds = cost_model.select_grid(schedule, multiprocessor_count)[1]
        return kernel_seconds <= cost_model.estimate_graph_step(schedule, multiprocessor_count)

    def create_executor(self, runs: Sequence[RunSpec]) -> Executor:
        engines = {run: cast(TritonEngine, run.engine) for run in runs}
        schedules = {run: engine._get_schedule(run.batch_size) for run, engine in engines.items()}
        return create_checked_executor(schedules)

    def _get_schedule(self, batch_size: int) -> Schedule:
        return schedule_program(self._program, batch_size, self._update)
