"""One run on the CPU kernels: several short epochs per call, or large steps on several threads."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from mlp.data.rows import Rows, ensure_aligned
from mlp.engines.cpu import costs, gather, kernels, update
from mlp.engines.cpu.assembler import Assembly
from mlp.engines.cpu.matmul import PRODUCTS
from mlp.engines.cpu.thread_scheduler import AdaptiveThreadScheduler
from mlp.engines.interface import EpochResults, RowResults, RunSpec
from mlp.engines.program import support
from mlp.engines.program.operations import Program
from mlp.engines.stepwise import Stepper
from mlp.utils import parallel

_MAX_CALL_BYTES = 1 << 21  # Of orders, results and snapshots, which should stay in the cache.
_STEP_OVERHEAD = 10**4
_NO_WEIGHTS, _NO_KEYS = np.empty(0, np.float32), np.empty(0, np.int32)


class CpuStepper(Stepper):
    """The results do not depend on the number of threads, nor on the epochs per call."""

    def __init__(
        self, run: RunSpec, program: Program, assembly: Assembly, settings: np.ndarray
    ) -> None:
        super().__init__(run)
        support.validate_rows(run.train, program)
        self._engine, self._assembly = run.engine, assembly
        state, rows, self._units = run.engine.state, run.train, program.loss.output.width
        self._values, self._slots = state.values.numpy(), state.slots.numpy()
        self._step_cost = costs.estimate_step_cost(program, run.batch_size)
        self._max_thread_count = 1
        if (useful_thread_count := self._step_cost // costs.BARRIER_COST) > 1:
            self._max_thread_count = min(parallel.count_cores(), useful_thread_count)
        self._scheduler = AdaptiveThreadScheduler(max(1, costs.PROBE_COST // self._step_cost))
        self._pool = ThreadPoolExecutor(self._max_thread_count)  # Its threads start on first use.
        self.batches_per_call = max(1, costs.MAX_CALL_COST // (self._step_cost + _STEP_OVERHEAD))
        self._max_epoch_count = self._select_max_epoch_count(program)
        self._losses = np.empty(len(rows), np.float32)
        self._outputs = np.empty((len(rows), run.recorded_units), np.float32)
        self._arrays, self._signals = update.encode_arrays(run.engine), np.zeros(2, np.int64)

        capacity = 16 * max(math.ceil(run.batch_size / 16), self._max_thread_count)
        gradient = parallel.fill_tensor(
            torch.empty_like(state.values), 0
        ).numpy()  # torch aligns it.
        self._train_arguments = (
            *self._bind_rows(rows, capacity, self._max_thread_count, run.engine.config.precision),
            assembly.backward,
            _NO_WEIGHTS if rows.weights is None else rows.weights,
            *(run.batch_size, settings, self._arrays, np.array(state.trainable_ranges, np.int64)),
            *(gradient, self._slots, state.steps),
        )
        evaluation = run.evaluation or rows
        capacity = costs.select_inference_capacity(len(evaluation), run.evaluation_batch_size)
        self._infer_arguments = self._bind_rows(evaluation, capacity, 1, "float32")
        self._train = partial(
            kernels.train.load(), *self._train_arguments, self._losses, self._outputs
        )

    def train_epochs(self, is_evaluated: np.ndarray) -> EpochResults:
        count = min(len(is_evaluated), self._max_epoch_count)
        if count < 2:
            return super().train_epochs(is_evaluated)
        parallel.raise_if_cancelled()
        run, engine, state = self.run, self._engine, self._engine.state
        first_step, step_count = int(state.steps[0]), count * run.batch_count
        keys, evaluation_count = engine.generate_dropout_keys(step_count), len(run.evaluation or ())
        allocate = partial(np.empty, dtype=np.float32)
        train = RowResults(
            allocate((count, *self._losses.shape)),
            allocate((count, *self._outputs.shape)),
            np.zeros(count),
        )
        losses = allocate((count, evaluation_count))
        outputs = allocate((count, evaluation_count, self._units))
        values, slots = allocate((count, len(self._values))), allocate((count, *self._slots.shape))
        kernels.train_epochs.load()(
            *(kernels.train.address, self._train_arguments),
            *(kernels.infer.address, self._infer_arguments),
            *(self._signals, self._values, self._slots, self._arrays),
            run.generate_orders(count),
            engine.generate_rates(step_count).reshape(count, run.batch_count, -1),
            np.empty((count, 0), np.int32) if keys is None else keys.reshape(count, -1),
            *(is_evaluated, *train, losses, outputs, values, slots),
        )
        return EpochResults(
            train._replace(penalty=train.penalty / len(run.train)),
            RowResults(losses, outputs, np.zeros(count) + engine.compute_penalties(values)),
            state.compute_max_abs(values).tolist(),
            lambda index: state.wrap_snapshot(
                torch.from_numpy(values[index]),
                torch.from_numpy(slots[index]),
                first_step + (index + 1) * run.batch_count,
            ),
        )

    def begin_epoch(self, order: np.ndarray) -> None:
        self._order = order
        if self._engine.penalized_weights:
            self._arrays["penalty"] = 0

    def train_batches(self, first: int, stop: int) -> None:
        thread_count = self._count_useful_threads(stop - first)
        if (
            thread_count < 2
            or (thread_count := min(thread_count, parallel.get_thread_budget())) < 2
        ):
            self._train(*self._get_step_arguments(first, stop), self._signals, 1, 0)
            return
        while first < stop:
            is_parallel, count = self._scheduler.plan(stop - first)
            arguments, start = self._get_step_arguments(first, first + count), time.perf_counter()
            self._train_in_threads(arguments, thread_count if is_parallel else 1)
            self._scheduler.record(is_parallel, count, time.perf_counter() - start)
            first += count

    def collect_results(self, row_count: int) -> tuple[RowResults, float]:
        is_penalized = self._engine.penalized_weights
        penalty = self._arrays["penalty"].cumsum()[-1] / row_count if is_penalized else 0.0
        max_abs = float(self._engine.state.compute_max_abs(self._values))
        return RowResults(self._losses, self._outputs, penalty), max_abs

    def _select_max_epoch_count(self, program: Program) -> int:
        """Return the most epochs per call: 1 if an epoch is long enough to gain from threads."""
        run, evaluation_count = self.run, len(self.run.evaluation or ())
        evaluation_cost = evaluation_count * costs.estimate_row_cost(program)
        is_parallel = self._count_useful_threads(run.batch_count) > 1
        if is_parallel or evaluation_cost >= costs.PARALLEL_INFERENCE_COST:
            return 1
        float_count = len(self._values) + self._slots.size + 5 * run.batch_count
        float_count += len(run.train) * (3 + run.recorded_units)
        float_count += evaluation_count * (1 + self._units)
        return min(self.batches_per_call // run.batch_count, _MAX_CALL_BYTES // (4 * float_count))

    def _count_useful_threads(self, step_count: int) -> int:
        return min(self._max_thread_count, step_count * self._step_cost // costs.WAKEUP_COST)

    def _bind_rows(self, rows: Rows, capacity: int, thread_count: int, precision: str) -> tuple:
        """Return the arguments that `kernels.train` and `kernels.infer` both begin with."""
        workspace = kernels.allocate_workspace(self._assembly.row_size, capacity, thread_count)
        x32, x64, reader = gather.get_table_arguments(ensure_aligned(rows.x))
        return (
            *(self._assembly.forward, self._values, workspace, capacity),
            *(x32, x64, rows.index, rows.y, reader.address, PRODUCTS[precision].address),
        )

    def _get_step_arguments(self, first: int, stop: int) -> tuple:
        rates = self._engine.generate_rates(stop - first)
        keys = self._engine.generate_dropout_keys(stop - first)
        return self._order, first, rates, _NO_KEYS if keys is None else keys

    def _train_in_threads(self, arguments: tuple, thread_count: int) -> None:
        signals = np.zeros(2, np.int64)
        train = partial(self._train, *arguments, signals, thread_count)
        try:
            for thread_index in range(1, thread_count):
                self._pool.submit(train, thread_index)
            train(0)
        finally:
            # After Ctrl-C before this thread's call, the others must not wait for it.
            signals[1] = 1
