"""From an engine's results for each row to the logs: the loss and the metrics."""

import dataclasses
import math
from typing import Any, cast

import numpy as np
import torch

from mlp.callbacks.history import Logs
from mlp.data.rows import Rows
from mlp.data.schema import Schema
from mlp.engines.interface import RowResults
from mlp.losses import Loss
from mlp.metrics.base import Metric, OutputSpec
from mlp.metrics.functions import VECTORIZED_METRICS
from mlp.utils.validation import is_built_in


class Scoring:
    """Scores one set of rows, in the target's original units. Making one checks the metrics."""

    def __init__(
        self,
        rows: Rows,
        outputs: OutputSpec,
        loss: Loss,
        metrics: dict[str, Metric],
        schema: Schema,
        device: torch.device,
    ) -> None:
        self.rows, self.units = rows, outputs.units
        self._loss, self._schema, self._device = loss, schema, device
        self._metrics = {name: metric.bind(rows.y, outputs) for name, metric in metrics.items()}
        self._row_means = [name for name, metric in metrics.items() if metric.is_row_mean]
        self._vectorized = [
            name for name, bound in self._metrics.items() if bound in VECTORIZED_METRICS
        ]

    @property
    def recorded_units(self) -> int:
        """How many outputs of each row the logs need: all or none."""
        return self.units if self._metrics or self._schema.is_scaled else 0

    def engine_rows(self) -> Rows:
        """Return the rows with the targets that the network is trained on."""
        return dataclasses.replace(self.rows, y=self._schema.scale_targets(self.rows.y))

    def compute_logs(
        self, results: RowResults, indices: np.ndarray | None = None, running: bool = False
    ) -> Logs:
        """Score all rows, or those at `indices`. `running` keeps only the means over rows."""
        y, weights = self.rows.y, self.rows.weights
        if indices is not None:
            results = RowResults(results.losses[indices], results.outputs[indices], results.penalty)
            y, weights = y[indices], None if weights is None else weights[indices]
        loss, outputs = self._reduce_losses(results, y, weights)
        logs = {"loss": float(loss)}
        if logs["loss"] < math.inf:
            for name in self._row_means if running else self._metrics:
                logs[name] = float(self._metrics[name](y, outputs))
        return logs

    def compute_epoch_logs(self, results: RowResults) -> list[Logs]:
        """Return `compute_logs` of each epoch, with most metrics computed for all at once."""
        if results.losses.ndim == 1:
            return [self.compute_logs(results)]
        if not len(results.losses):
            return []
        y = self.rows.y
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is reported as such.
            losses, outputs = self._reduce_losses(results, y, self.rows.weights)
            columns = {
                name: cast(np.ndarray, self._metrics[name](y, outputs)).tolist()
                for name in self._vectorized
            }
        logs = [{"loss": loss} for loss in losses.tolist()]
        for index in np.flatnonzero(losses < math.inf).tolist() if self._metrics else ():
            for name, metric in self._metrics.items():
                value = columns[name][index] if name in columns else metric(y, outputs[index])
                logs[index][name] = float(value)
        return logs

    def _reduce_losses(
        self, results: RowResults, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Any, np.ndarray]:
        """Return the mean loss, per epoch if there are several, and the unscaled outputs."""
        losses, outputs, penalty = results
        if self._schema.target_scale is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                outputs = self._schema.unscale_outputs(outputs)
                targets = np.tile(y, (losses.size // len(y), 1))
                losses = self._compute_losses(outputs.reshape(len(targets), -1), targets)
                losses = losses.reshape(results.losses.shape)
        total = np.add.reduce(losses if weights is None else losses * weights, -1, float)
        return total / len(y) + penalty, outputs

    def _compute_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self._loss.supports_numpy and is_built_in(self._loss):
            return self._loss(outputs, y)
        # A user's loss may hold tensors on the device.
        losses = self._loss(*(torch.tensor(array).to(self._device) for array in (outputs, y)))
        return losses.detach().float().expand(len(y)).cpu().numpy()


class RunningLogs:
    """Gathers a pass over the rows batch by batch, for callbacks that follow each one."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring, self._count, self._penalty = scoring, 0, 0.0
        self._totals: Logs = {}
        self._seen = np.zeros(len(scoring.rows), bool)
        self._losses = np.empty(len(scoring.rows), np.float32)
        self._outputs = np.empty((len(scoring.rows), scoring.recorded_units), np.float32)

    def add(self, results: RowResults, batch: np.ndarray) -> Logs:
        """Return the means so far of the loss, and of the metrics that are means over rows."""
        self._seen[batch], self._losses[batch] = True, results.losses[batch]
        self._outputs[batch] = results.outputs[batch, : self._outputs.shape[1]]
        self._count += len(batch)
        self._penalty += results.penalty * len(batch)
        for name, value in self._scoring.compute_logs(results, batch, running=True).items():
            self._totals[name] = self._totals.get(name, 0) + value * len(batch)
        return {name: total / self._count for name, total in self._totals.items()}

    def result(self) -> Logs:
        """Return the loss and all metrics over the rows that were seen."""
        results = RowResults(self._losses, self._outputs, self._penalty / self._count)
        return self._scoring.compute_logs(results, np.flatnonzero(self._seen))
