"""One run's memory on the device: what lasts as long as its executor, and each call's results."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlp.engines.cuda.assembler import assemble_schedule
from mlp.engines.cuda.cost_model import Grid
from mlp.engines.cuda.records import RUN, Handler
from mlp.engines.cuda.scheduler import Schedule
from mlp.engines.devices import DeviceRows, UploadCache
from mlp.engines.interface import EngineUnavailableError, EpochResults, RowResults, RunSpec
from mlp.engines.program import support

_EVALUATION_TILES_PER_GROUP = 8  # Larger evaluation batches have fewer barriers per row.
_MAX_INDEX = 2**31 - 1  # The kernel's offsets are int32.


class DeviceRun:
    """Allocates a run's memory, and holds its `RUN` record without the fields of a call."""

    def __init__(
        self,
        run: RunSpec,
        schedule: Schedule,
        grid: Grid,
        handlers: tuple[Handler, ...],
        uploads: UploadCache,
    ) -> None:
        self.run, self.grid, self._partial_count = run, grid, schedule.partial_count
        state, optimizer = run.engine.state, run.engine.config.optimizer
        self._units, self._evaluation_count = (
            schedule.program.loss.output.width,
            len(run.evaluation or ()),
        )
        evaluation_size = _EVALUATION_TILES_PER_GROUP * schedule.evaluation[0].handler.rows
        evaluation_size = max(run.batch_size, evaluation_size * grid.row_groups)
        evaluation_size = min(run.evaluation_batch_size or evaluation_size, evaluation_size)
        evaluation_size = max(1, min(evaluation_size, self._evaluation_count))
        assembly_size = max(run.batch_size, evaluation_size)
        row_size = sum(buffer.width + 3 for buffer in schedule.program.buffers)
        if max(2 * assembly_size * row_size, 20 * len(state.values), len(run.train)) > _MAX_INDEX:
            raise EngineUnavailableError("the model or its batch is too large for 32-bit offsets")
        assembly = assemble_schedule(
            schedule,
            grid,
            handlers,
            value_count=len(state.values),
            capacity=assembly_size,
            clips_globally=bool(optimizer.global_clipnorm),
        )
        # The values, the slots and the gradient, then the workspace, then the partial norms.
        packed_size = (len(state.slots) + 2) * assembly.packed_size
        memory = state.values.new_zeros(packed_size + assembly.workspace_size + self._partial_count)
        self._references: list[Any] = [memory]
        self.snapshot_size = len(state.values) + state.slots.numel()
        self.epoch_size = run.batch_count + math.ceil(self._evaluation_count / evaluation_size)
        self.fields: dict[str, Any] = dict.fromkeys(RUN.names or (), 0)
        self.fields |= grid._asdict() | optimizer.constants._asdict()
        self.fields |= {
            "clip_limit": optimizer.clipnorm
            or optimizer.global_clipnorm
            or optimizer.clipvalue
            or 0,
            "parameters": memory.data_ptr(),
            "packed_size": assembly.packed_size,
            "workspace": memory.data_ptr() + 4 * packed_size,
            "norms": memory.data_ptr() + 4 * (packed_size + assembly.workspace_size),
            "partial_count": self._partial_count,
            "values": state.values.data_ptr(),
            "value_count": len(state.values),
            "slots": state.slots.data_ptr(),
            "slot_count": len(state.slots),
            "parameter_count": state.slots.shape[1],
            "layout": uploads.upload(assembly.layout, state.device).data_ptr(),
        }
        assert state.slots.is_contiguous()
        self._references += state.values, state.slots
        for phase, rows, batch_size, instructions in (
            ("train", run.train, run.batch_size, assembly.train),
            ("evaluation", run.evaluation, evaluation_size, assembly.evaluation),
        ):
            if rows is not None:
                support.validate_rows(rows, schedule.program)
                self._references.append(data := DeviceRows(rows, state.device))
                assert data.x.is_contiguous() and data.x.dtype == torch.float32
                fields = {
                    "x": data.x.data_ptr(),
                    "index": data.index.data_ptr(),
                    "y": data.y.data_ptr(),
                    "weights": 0 if data.weights is None else data.weights.data_ptr(),
                    "row_count": len(rows),
                    "batch_size": batch_size,
                    "batch_count": math.ceil(len(rows) / batch_size),
                    "instructions": uploads.upload(instructions, state.device).data_ptr(),
                    "instruction_count": len(instructions) - 1,
                }
                self.fields |= {f"{phase}_{name}": value for name, value in fields.items()}
        # The floats that each epoch adds to the results. The float64 penalties come first.
        self.result_sizes = {
            "penalties": 2 * self._partial_count if run.engine.penalized_weights else 0,
            "max_abs": 1,
            "train_losses": len(run.train),
            "train_outputs": len(run.train) * run.recorded_units,
            "evaluation_losses": self._evaluation_count,
            "evaluation_outputs": self._evaluation_count * self._units,
        }

    def read_results(
        self, arrays: dict[str, np.ndarray], snapshots: Tensor, first_step: int, row_count: int
    ) -> EpochResults:
        """Return a call's results, from its downloaded `arrays` with a row per epoch.

        `snapshots` has all epochs but the last, whose state is the run's own.
        """
        run, engine, state = self.run, self.run.engine, self.run.engine.state
        epoch_count, value_count = len(arrays["max_abs"]), len(state.values)
        snapshots = snapshots.view(epoch_count - 1, self.snapshot_size)
        train = RowResults(
            arrays["train_losses"],
            arrays["train_outputs"].reshape(epoch_count, len(run.train), run.recorded_units),
            arrays["penalties"].view(np.float64).sum(1) / row_count,
        )
        evaluation = None
        if run.evaluation:
            penalties = np.zeros(epoch_count)
            if engine.penalized_weights:
                values = torch.cat([snapshots[:, :value_count], state.values[None]])
                penalties = engine.compute_penalties(values).cpu().numpy()
            outputs = arrays["evaluation_outputs"].reshape(epoch_count, -1, self._units)
            evaluation = RowResults(arrays["evaluation_losses"], outputs, penalties)
        return EpochResults(
            train,
            evaluation,
            arrays["max_abs"][:, 0].tolist(),
            lambda index: state.wrap_snapshot(
                snapshots[index, :value_count],
                snapshots[index, value_count:].view(state.slots.shape),
                first_step + (index + 1) * run.batch_count,
            ),
        )
