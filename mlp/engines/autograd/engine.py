"""The autograd engine: the forward pass of any module, and inference."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlp import activations
from mlp.data.rows import Rows
from mlp.engines.autograd.step import AutogradStepper
from mlp.engines.devices import DeviceRows, concatenate, download, split_rows
from mlp.engines.interface import Engine, Executor, RowResults, RunSpec, TrainingConfig
from mlp.engines.parameter_store import is_altered
from mlp.engines.stepwise import StepwiseExecutor
from mlp.layers.base import collect_activity_penalties
from mlp.losses.crossentropy import convert_to_logits
from mlp.utils.validation import is_built_in

_INFERENCE_BATCH_SIZE = 8192


class AutogradEngine(Engine):
    name = "autograd"

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__(config)
        network, self._modules = self.network, list(self.state.model.modules())
        # On the CPU, fits in threads would only fight over the GIL and torch's own threads.
        self.gains_from_threads = self.state.device.type == "cuda"
        self.is_built_in = (
            network is not None
            and all(map(is_built_in, network.layers))
            and not any(map(is_altered, self._modules))
        )
        self._has_penalties = any(
            layer.get_regularized_weights() or layer.activity_regularizer for layer in self.layers
        )
        # An MLP gives its exact logits, unless that would pass by code that its `forward` runs.
        self._gives_logits = self.is_built_in and not self.layers[-1].activity_regularizer

    def create_executor(self, runs: Sequence[RunSpec]) -> Executor:
        return StepwiseExecutor([AutogradStepper(run) for run in runs])

    def forward(
        self, x: Tensor, key: Tensor | None = None, precision: str = "float32"
    ) -> tuple[Tensor, Tensor | None]:
        """Return what the loss takes (logits, for a cross-entropy), and any penalty."""
        if precision == "bfloat16":
            with torch.autocast(self.state.device.type, torch.bfloat16, cache_enabled=False):
                return self.forward(x, key)
        if not self._has_penalties:
            return self._compute_loss_inputs(x, key), None
        with collect_activity_penalties() as terms:
            outputs = self._compute_loss_inputs(x, key)
        terms += [regularizer(weight) for weight, regularizer in self.find_penalized_weights()]
        return outputs, sum(terms[1:], terms[0]).float() if terms else None

    def compute_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return each row's loss. If a user's function gives only the mean, every row has that."""
        losses = self.config.loss(outputs, y).float()
        return losses if losses.dim() else losses.expand(len(y))

    def activate(self, outputs: Tensor) -> Tensor:
        """Turn the result of `forward` into what metrics take."""
        return activations.apply_activation(self.config.loss.activation or "linear", outputs)

    def create_scorer(self, rows: Rows, batch_size: int | None = None) -> Callable[[], RowResults]:
        score = self.create_device_scorer(rows, batch_size)
        return lambda: download_results(score())

    def create_device_scorer(
        self, rows: Rows, batch_size: int | None
    ) -> Callable[[], list[Tensor]]:
        """Return a function that gives the fields of `RowResults` as tensors, without waiting."""
        data = DeviceRows(rows, self.state.device)
        indices = torch.arange(len(rows), device=self.state.device)
        batches = split_rows(indices, batch_size or _INFERENCE_BATCH_SIZE)

        @torch.no_grad()
        def score() -> list[Tensor]:
            self.set_mode(training=False)
            losses, outputs, total = [], [], data.y.new_zeros(())
            for batch in batches:
                raw, penalty = self.forward(data.inputs(batch))
                losses.append(self.compute_losses(raw, data.y.index_select(0, batch)))
                outputs.append(self.activate(raw))
                total = total if penalty is None else total + penalty * len(batch)
            return [concatenate(losses), concatenate(outputs), total]

        return score

    @torch.no_grad()
    def predict(self, x: np.ndarray, batch_size: int | None = None) -> np.ndarray:
        self.set_mode(training=False)
        parts, size = [], batch_size or _INFERENCE_BATCH_SIZE
        for start in range(0, len(x), size):
            batch: Any = x[start : start + size]
            if not isinstance(batch, Tensor):  # An estimator's inputs may be on the device already.
                batch = torch.from_numpy(np.array(batch, np.float32)).to(self.state.device)
            outputs = self._call_model(batch)
            if self.config.from_logits and self.network is None:
                outputs = self.activate(outputs)
            parts.append(outputs.cpu().numpy())
        return np.concatenate(parts)

    def set_mode(self, *, training: bool) -> None:
        if any(module.training != training for module in self._modules):
            self.state.model.train(training)

    def _compute_loss_inputs(self, x: Tensor, key: Tensor | None) -> Tensor:
        requires_logits = self.config.loss.activation is not None
        if self.network and self._gives_logits:
            return self.network.run(x, activate=not requires_logits, key=key).float()
        outputs = self._call_model(x, key)
        if requires_logits and not self.config.from_logits:
            return convert_to_logits(outputs, self.config.loss)
        return outputs

    def _call_model(self, x: Tensor, key: Tensor | None = None) -> Tensor:
        """Return the model's outputs, in the units that it is trained in."""
        if self.network and self.is_built_in:
            return self.network.run(x, key=key).float()
        outputs = self.state.model(x)
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != x.shape[:1] or outputs.dim() > 2:
            raise ValueError(
                f"For {len(x)} row(s) the module must return a tensor shaped ({len(x)}, outputs), "
                f"but it gave {getattr(outputs, 'shape', type(outputs))}."
            )
        outputs = (outputs if outputs.dim() == 2 else outputs[:, None]).float()
        if self.network and (schema := self.network.schema).is_scaled:
            mean, scale = map(outputs.new_tensor, (schema.target_mean, schema.target_scale))
            return (outputs - mean) / scale
        return outputs


def download_results(tensors: list[Tensor]) -> RowResults:
    """Download the losses, the outputs and the penalty summed over rows."""
    losses, outputs, penalty_sum = download(tensors)
    return RowResults(losses, outputs, float(penalty_sum) / len(losses))
