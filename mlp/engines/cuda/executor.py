"""Launching the Triton kernel: many runs and epochs at a time, in launches of bounded length."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlp.engines import devices
from mlp.engines.cuda import cost_model, gpu, records, self_check
from mlp.engines.cuda.cost_model import Grid
from mlp.engines.cuda.device_run import DeviceRun
from mlp.engines.cuda.records import KernelVariant
from mlp.engines.cuda.scheduler import Schedule
from mlp.engines.interface import EpochResults, Executor, RowResults, RunSpec
from mlp.engines.program.encoding import Fields
from mlp.engines.source_hash import hash_sources
from mlp.utils import parallel

PRECISION, WARP_COUNT = "ieee", 8
# Ctrl-C waits for a launch, and a desktop's driver resets a kernel after about 2 s.
_LAUNCH_SECONDS = 0.15
_INITIAL_SLOWDOWN = 3.0  # Over the cost model, until a launch has been timed on this GPU.
_MAX_CALL_BYTES = 1 << 29  # Of all runs' orders, results and snapshots.
_MAX_RESULT_BYTES = 1 << 23  # Of one run, so that the host reduces them in its cache.
_ORDER_SIZE = 10  # Floats per row, for the keys, the order and the sort's own memory.


def create_checked_executor(schedules: Mapping[RunSpec, Schedule]) -> Executor:
    """Return an executor whose kernel is compiled and has passed its self-check."""
    device = next(iter(schedules)).engine.state.device
    max_grid_size = max(1, gpu.describe_gpu(device).multiprocessor_count // len(schedules))
    grids = {each: cost_model.select_grid(each, max_grid_size)[0] for each in schedules.values()}
    kinds = {(schedule, run.evaluation is not None): run for run, schedule in schedules.items()}
    handlers = {kind: kind[0].get_handlers(evaluates=kind[1]) for kind in kinds}
    variant = KernelVariant(
        tuple(sorted(set().union(*handlers.values()), key=repr)),
        is_cooperative=any(grid.size > 1 for grid in grids.values()),
        precision=PRECISION,
        warp_count=WARP_COUNT,
        source_hash=hash_sources("cuda"),
    )

    def create_sample_executor(schedule: Schedule, sample: RunSpec) -> Executor:
        return TritonExecutor({sample: schedule}, grids, variant)

    for kind, run in kinds.items():
        schedule = kind[0]
        used = [handler in handlers[kind] for handler in variant.handlers]
        self_check.verify_executor(
            run,
            partial(create_sample_executor, schedule),
            signature=(variant, used, [size > 1 for size in grids[schedule]], run.shuffle),
        )
    with self_check.translate_out_of_memory():
        return TritonExecutor(schedules, grids, variant)


class TritonExecutor(Executor):
    def __init__(
        self,
        schedules: Mapping[RunSpec, Schedule],
        grids: Mapping[Schedule, Grid],
        variant: KernelVariant,
    ) -> None:
        self._variant, self._device = variant, next(iter(schedules)).engine.state.device
        self._uploads = devices.UploadCache()  # Runs of one shape share their instructions.
        self._runs = {
            run: DeviceRun(run, schedule, grids[schedule], variant.handlers, self._uploads)
            for run, schedule in schedules.items()
        }
        row_count = max(max(len(run.train), len(run.evaluation or ())) for run in schedules)
        self._identity_order = torch.arange(row_count, device=self._device)
        self._max_call_bytes = min(_MAX_CALL_BYTES, devices.count_free_bytes(self._device) // 4)
        wave_count = math.ceil(len(schedules) / gpu.describe_gpu(self._device).multiprocessor_count)
        seconds = {
            each: cost_model.estimate_kernel_step(each, grid) for each, grid in grids.items()
        }
        self._step_seconds = {run: seconds[each] * wave_count for run, each in schedules.items()}
        self._max_step_seconds, self._slowdown = max(self._step_seconds.values()), _INITIAL_SLOWDOWN

    def train_epochs(self, requests: Mapping[RunSpec, np.ndarray]) -> dict[RunSpec, EpochResults]:
        requests = {
            run: is_evaluated[: self._select_max_epoch_count(self._runs[run], len(requests))]
            for run, is_evaluated in requests.items()
        }
        overrides, orders = self._generate_orders(requests)
        results = self._call_kernel(requests, overrides)
        del orders  # The kernel knows them only by their addresses.
        return results

    def train_batch(self, run: RunSpec, indices: np.ndarray) -> tuple[RowResults, float]:
        order = devices.upload(indices, self._device)
        fields = {"train_order": order.data_ptr(), "train_batch_size": len(indices)}
        fields |= {"train_batch_count": 1, "evaluation_batch_count": 0}
        results = self._call_kernel({run: np.zeros(1, bool)}, {run: fields})[run]
        return RowResults(*(array[0] for array in results.train)), results.max_abs[0]

    def _select_max_epoch_count(self, device_run: DeviceRun, run_count: int) -> int:
        result_size = sum(device_run.result_sizes.values())
        size = result_size + device_run.snapshot_size + _ORDER_SIZE * len(device_run.run.train)
        limits = (
            self._count_launch_steps() // device_run.epoch_size,
            self._max_call_bytes // (4 * size * run_count),
            _MAX_RESULT_BYTES // (4 * result_size),
        )
        return max(1, min(limits))

    def _count_launch_steps(self) -> int:
        return max(1, int(_LAUNCH_SECONDS / (self._slowdown * self._max_step_seconds)))

    def _generate_orders(
        self, requests: Mapping[RunSpec, np.ndarray]
    ) -> tuple[dict[RunSpec, Fields], list[Tensor]]:
        """Return each run's order fields, and the tensors that they point into."""
        from mlp.engines.cuda.kernel.permutations import generate_orders

        fields = {run: {"train_order": self._identity_order.data_ptr()} for run in requests}
        by_row_count, tensors = defaultdict(list), []
        for run, is_evaluated in requests.items():
            if run.shuffle:
                by_row_count[len(run.train)].append((run, len(is_evaluated)))
        for row_count, group in by_row_count.items():
            tensors.append(generate_orders(group, self._device))
            address = tensors[-1].data_ptr()
            for run, epoch_count in group:
                fields[run] = {"train_order": address, "train_order_stride": row_count}
                address += 8 * epoch_count * row_count
        return fields, tensors

    def _call_kernel(
        self, requests: Mapping[RunSpec, np.ndarray], overrides: Mapping[RunSpec, Fields]
    ) -> dict[RunSpec, EpochResults]:
        """Train the requested epochs, with one upload of their inputs and one download."""
        inputs: list[np.ndarray] = []
        table, offsets, first_steps = {}, {}, {}
        input_size = result_size = snapshot_size = 0
        for run, is_evaluated in requests.items():  # First with offsets in place of addresses.
            device_run, epoch_count = self._runs[run], len(is_evaluated)
            fields = table[run] = device_run.fields | overrides[run] | {"epoch_count": epoch_count}
            step_count = epoch_count * fields["train_batch_count"]
            first_steps[run] = int(run.engine.state.steps[0])
            offsets[run] = {"snapshots": (2, snapshot_size)}
            snapshot_size += (epoch_count - 1) * device_run.snapshot_size
            for name, array in {
                "rates": run.engine.generate_rates(step_count).ravel().view(np.int32),
                "keys": run.engine.generate_dropout_keys(step_count),
                "is_evaluated": is_evaluated.astype(np.int32),
            }.items():
                if array is not None:
                    offsets[run][name], input_size = (0, input_size), input_size + len(array)
                    inputs.append(array)
            result_size += result_size % 2  # For the float64 penalties.
            for name, size in device_run.result_sizes.items():
                if size:
                    offsets[run][name], result_size = (
                        (1, result_size),
                        result_size + epoch_count * size,
                    )
        buffers = (
            devices.upload(np.concatenate(inputs), self._device),
            torch.zeros(result_size, dtype=torch.float32, device=self._device),
            torch.empty(snapshot_size, dtype=torch.float32, device=self._device),
        )
        addresses = [buffer.data_ptr() for buffer in buffers]
        for run, fields in table.items():
            fields |= {name: addresses[i] + 4 * start for name, (i, start) in offsets[run].items()}
            fields["evaluation_order"] = self._identity_order.data_ptr()

        self._launch(table, first_steps)

        flat, results = devices.download_pinned(buffers[1]), {}
        for run, fields in table.items():
            device_run, epoch_count, arrays = self._runs[run], fields["epoch_count"], {}
            for name, size in device_run.result_sizes.items():
                start = offsets[run][name][1] if size else 0
                arrays[name] = flat[start : start + epoch_count * size].reshape(epoch_count, size)
            start = offsets[run]["snapshots"][1]
            snapshots = buffers[2][start : start + (epoch_count - 1) * device_run.snapshot_size]
            row_count = min(
                len(run.train), fields["train_batch_count"] * fields["train_batch_size"]
            )
            results[run] = device_run.read_results(arrays, snapshots, first_steps[run], row_count)
        return results

    def _launch(self, table: Mapping[RunSpec, Fields], first_steps: Mapping[RunSpec, int]) -> None:
        """Take all steps of the runs in `table`, and keep their step counts current."""
        from mlp.engines.cuda.kernel.main import train_runs

        rows = np.array([tuple(fields.values()) for fields in table.values()], records.RUN)
        sizes = [self._runs[run].grid.size for run in table]
        pairs = [(index, rank) for index, size in enumerate(sizes) for rank in range(size)]
        runs = devices.upload(rows.view(np.int64), self._device)
        assignments = devices.upload(np.array(pairs, np.int32), self._device)
        batch_counts = rows["train_batch_count"]
        epoch_sizes = batch_counts + rows["evaluation_batch_count"]
        totals, first = rows["epoch_count"] * epoch_sizes, 0
        while first < totals.max():
            parallel.raise_if_cancelled()
            stop = min(first + self._count_launch_steps(), int(totals.max()))
            epochs, remainders = np.divmod(np.minimum(stop, totals), epoch_sizes)
            step_counts = epochs * batch_counts + np.minimum(remainders, batch_counts)
            counters = assignments.new_zeros(len(rows) * records.COUNTER_STRIDE)
            train_runs[(len(pairs),)](
                *(runs, assignments, counters, first, stop, self._variant),
                **get_compiler_options(self._variant),
            )
            # Before the wait, which is where Ctrl-C arrives.
            previous = [int(run.engine.state.steps[0]) for run in table]
            _set_step_counts(table, step_counts + [first_steps[run] for run in table])
            start_time = time.perf_counter()
            if counters.cpu().numpy().max() >= records.TIMEOUT_FLAG:
                _set_step_counts(table, previous)  # The kernel has not stored its state.
                raise RuntimeError(
                    "The kernel's programs timed out at a barrier, so the GPU did not run them at "
                    "the same time. Use engine='cuda_graph'."
                )
            if (seconds := time.perf_counter() - start_time) > _LAUNCH_SECONDS / 100:
                estimates = (np.minimum(stop, totals) - first) * [
                    self._step_seconds[r] for r in table
                ]
                self._slowdown = seconds / estimates.max()
            first = stop


def _set_step_counts(runs: Iterable[RunSpec], step_counts: Iterable[int]) -> None:
    for run, step_count in zip(runs, step_counts, strict=True):
        run.engine.state.steps[0] = step_count


def get_compiler_options(variant: KernelVariant) -> dict[str, Any]:
    return {
        "num_warps": variant.warp_count,
        "num_stages": 1,
        # One program has a multiprocessor to itself.
        "maxnreg": min(255, 2048 // variant.warp_count),
        "enable_fp_fusion": True,
        "launch_cooperative_grid": variant.is_cooperative,
    }
