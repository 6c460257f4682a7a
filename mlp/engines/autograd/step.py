"""The training step in PyTorch: forward pass, loss, gradient and update."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from mlp.engines.autograd.update import Update
from mlp.engines.devices import DeviceRows, download, split_rows, upload
from mlp.engines.interface import RowResults, RunSpec
from mlp.engines.stepwise import Stepper
from mlp.utils import random

if TYPE_CHECKING:
    from mlp.engines.autograd.engine import AutogradEngine

_MAX_CALL_ELEMENTS = 1 << 20  # Inputs that are gathered at once.
_MAX_CALL_COST = 10**9  # Weights times rows, between two checks for Ctrl-C.
_MAX_CALL_BATCHES = 32


class AutogradStepper(Stepper):
    """One run's steps. Results gather on the device, so the host waits once per epoch."""

    def step(
        self, x: Tensor, y: Tensor, row_weights: Tensor, rates: Tensor, key: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Train on one batch. `row_weights` is each row's weight, divided by the number of rows."""
        outputs, penalty = self.engine.forward(x, key, self.config.precision)
        loss, row_losses = self.compute_loss(outputs, y, row_weights, penalty)
        gradients = torch.autograd.grad(loss, self.state.trainable, materialize_grads=True)
        self.update(gradients, rates)
        return row_losses.detach(), outputs.detach()

    def compute_loss(
        self, outputs: Tensor, y: Tensor, row_weights: Tensor, penalty: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the batch's loss, with the regularisers' penalty, and each row's loss."""
        row_losses = self.engine.compute_losses(outputs, y)
        loss = (row_losses * row_weights).sum()
        if penalty is None:
            return loss, row_losses
        self.penalty += penalty.detach() * len(y)
        return loss + penalty, row_losses

    def __init__(self, run: RunSpec) -> None:
        super().__init__(run)
        engine, rows = cast("AutogradEngine", run.engine), run.train
        self.engine, self.config, self.state = engine, engine.config, engine.state
        self.data, self.batch_size = DeviceRows(rows, self.state.device), run.batch_size
        max_row_count = min(
            _MAX_CALL_COST // len(self.state.values), _MAX_CALL_ELEMENTS // rows.x.shape[1]
        )
        self.batches_per_call = max(1, min(_MAX_CALL_BATCHES, max_row_count // self.batch_size))
        new = self.state.values.new_zeros
        self.losses, self.outputs, self.penalty = (
            new(len(rows)),
            new(len(rows), run.recorded_units),
            new(()),
        )
        self.update = Update(engine)
        self._torch_seed = random.derive_seed(self.config.seed, random.RandomStream.TORCH)
        self._uniform_weights: dict[int, Tensor] = {}

    def begin_epoch(self, order: np.ndarray) -> None:
        count, device = math.ceil(len(order) / self.batch_size), self.state.device
        keys = self.engine.generate_dropout_keys(count)
        self.order = upload(order, device)
        self.keys = None if keys is None else upload(keys, device)
        self.rates = upload(self.engine.generate_rates(count), device)
        self.penalty.zero_()

    def train_batches(self, first: int, stop: int) -> None:
        self.engine.set_mode(training=True)
        positions = self.order[first * self.batch_size : stop * self.batch_size]
        keys = None if self.keys is None else self.keys[first:stop]
        self.run_steps(positions, self.rates[first:stop], keys)

    def run_steps(self, positions: Tensor, rates: Tensor, keys: Tensor | None = None) -> None:
        """Train on some batches. All that varies comes as tensors, so a CUDA graph can record it.

        Their rows are fetched, and their results stored, at once: a call of torch is not cheap.
        """
        data, size, results = self.data, self.batch_size, []
        x, y = (
            split_rows(data.inputs(positions), size),
            split_rows(data.y.index_select(0, positions), size),
        )
        if data.weights is None:
            row_weights = [self._get_uniform_weights(len(batch)) for batch in y]
        else:
            row_weights = [
                w / len(w) for w in split_rows(data.weights.index_select(0, positions), size)
            ]
        with self._fork_torch_rng() as reseed, torch.enable_grad():
            for i in range(len(rates)):
                reseed(self._torch_seed + int(self.state.steps[0]))
                key = None if keys is None else keys[i]
                results.append(self.step(x[i], y[i], row_weights[i], rates[i], key))
                self.state.steps[0] += 1
        losses, outputs = zip(*results, strict=True)
        self.losses.index_copy_(0, positions, torch.cat(losses))
        if self.outputs.shape[1]:
            self.outputs.index_copy_(0, positions, self.engine.activate(torch.cat(outputs)))

    def collect_results(self, row_count: int) -> tuple[RowResults, float]:
        device = self.state.device
        max_abs = torch.as_tensor(self.state.compute_max_abs(), dtype=torch.float32, device=device)
        losses, outputs, penalty, maximum = download(
            [self.losses, self.outputs, self.penalty, max_abs]
        )
        return RowResults(losses, outputs, float(penalty) / row_count), float(maximum)

    def _get_uniform_weights(self, row_count: int) -> Tensor:
        if row_count not in self._uniform_weights:
            self._uniform_weights[row_count] = self.penalty.new_full((row_count,), 1 / row_count)
        return self._uniform_weights[row_count]

    def _fork_torch_rng(self) -> AbstractContextManager[Callable[[int], None]]:
        if self.engine.is_built_in:
            return nullcontext(lambda seed: None)
        return random.fork_torch_rng(self._torch_seed, self.state.device)
