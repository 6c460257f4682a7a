"""The internal state of a `Trainer`, shared by the training loop, saving and cross-validation."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from mlp.callbacks.history import History, Logs
from mlp.data.rows import Rows
from mlp.data.schema import Schema
from mlp.engines import selection
from mlp.engines.devices import resolve_device
from mlp.engines.interface import Engine, EngineUnavailableError, TrainingConfig
from mlp.engines.parameter_store import ParameterStore, copy_to_cpu
from mlp.losses import Custom, Loss
from mlp.metrics import Metric
from mlp.metrics.base import OutputSpec
from mlp.network import MLP, as_mlp, reinitialize_unseeded
from mlp.optimizers import Optimizer
from mlp.training import checks, provenance
from mlp.training.scaled_loss import adapt_loss_to_scaled_target
from mlp.training.scoring import Scoring
from mlp.utils import random
from mlp.utils.exceptions import SpeedWarning
from mlp.utils.validation import validate_boolean, validate_choice


class Learner:
    """A model with its loss, optimizer, metrics and engine. The arguments are `Trainer`'s."""

    _engine: Engine | None
    _engine_scale: np.ndarray | None  # The target's scale when the engine was chosen.
    _batch_size: int

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        optimizer: Optimizer,
        metrics: dict[str, Metric],
        *,
        seed: int | None = None,
        device: str | torch.device = "auto",
        engine: str = "auto",
        scale_target: bool = False,
        from_logits: bool | None = None,
        precision: str = "float32",
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be an mlp.MLP or another torch.nn.Module, not {model!r}.")
        self.loss, self.optimizer, self.metrics = loss, optimizer, metrics
        self.engine_name = validate_choice("engine", engine, selection.ENGINE_NAMES)
        self.precision = validate_choice("precision", precision, ("float32", "bfloat16"))
        self._scale_target_requested = validate_boolean("scale_target", scale_target)
        self._requested_device = device
        self._custom_module_schema = Schema()
        checks.check_model(model, loss, self._scale_target_requested)
        self.from_logits = checks.resolve_from_logits(model, loss, from_logits)
        resolved_device = resolve_device(device)
        self.seed = random.resolve_seed(
            model.seed if isinstance(model, MLP) and seed is None else seed
        )
        if seed is not None:
            reinitialize_unseeded(model, self.seed)
        self.state = ParameterStore(model, optimizer.slots, resolved_device)
        self.history: History | None = None
        self.stop_training = False
        self.active_checkpoint_ids: list[str] | None = None
        self._bind_to_state()
        if engine != "auto":
            self.engine()

    @property
    def model(self) -> nn.Module:
        return self.state.model

    @property
    def schema(self) -> Schema:
        """The schema, stored on an `MLP` so that its trainers share it, or else on this object."""
        network = as_mlp(self.state.model)
        return self._custom_module_schema if network is None else network.schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        if (network := as_mlp(self.state.model)) is None:
            self._custom_module_schema = schema
        else:
            network.schema = schema

    @property
    def scale_target(self) -> bool:
        return self._scale_target_requested or self.schema.is_scaled

    @property
    def checkpoint_ids(self) -> list[str]:
        """The IDs of the best checkpoints in the provenance of the current weights."""
        return (
            provenance.get_checkpoint_ids(self.state)
            if self.active_checkpoint_ids is None
            else self.active_checkpoint_ids
        )

    def engine(self, *, trains: bool = False, predict_only: bool = False) -> Engine:
        """Return the engine, reselected if the model was moved, copied, edited or scaled."""
        self.state.refresh(for_predicting=predict_only)
        engine, schema = self._engine, self.schema
        if (
            engine is None
            or engine.bound_to is not self.state.values
            or self._engine_scale is not schema.target_scale
            or (trains and not engine.can_train)
        ):
            checks.check_model(self.model, self.loss, self.scale_target)
            checks.resolve_from_logits(self.model, self.loss, self.from_logits)
            loss = adapt_loss_to_scaled_target(self.loss, schema, self.state.device)
            config = TrainingConfig(
                self.state, loss, self.optimizer, self.from_logits, self.precision, self.seed
            )
            engine = self._engine = selection.select_engine(
                self.engine_name,
                config,
                trains=trains,
                batch_size=self._batch_size,
                failures=self._failures,
            )
            self._engine_scale = schema.target_scale
        return engine

    def set_batch_size(self, batch_size: int) -> None:
        """Set the batch size by which a GPU's engine is selected."""
        if batch_size != self._batch_size and self.state.device.type == "cuda":
            self._engine = None
        self._batch_size = batch_size

    def exclude_engine(self, error: EngineUnavailableError, *, warn: bool) -> None:
        """Select another engine than the current one from now on. A named engine raises."""
        name, reason = self.engine().name, f"here, as {error}"
        if self.engine_name != "auto":  # It stays selected, because it can still predict.
            raise ValueError(
                f"The {name} engine cannot run {reason}. Use engine='auto'."
            ) from error
        self._failures.add(name)
        self._engine = None
        replacement = self.engine(trains=True).name
        if warn:
            warnings.warn(
                f"The {name} engine cannot run {reason}. The {replacement} engine gives the same "
                "numbers more slowly.",
                SpeedWarning,
                stacklevel=2,
            )

    def predict(self, x: np.ndarray, chunk_size: int | None = None) -> np.ndarray:
        """Return the outputs, (rows, units), for validated `x`, in the target's original units."""
        outputs = self.engine(predict_only=True).predict(x, chunk_size)
        return outputs if self._engine_scale is None else self.schema.unscale_outputs(outputs)

    def create_logs_scorer(self, rows: Rows, chunk_size: int | None = None) -> Callable[[], Logs]:
        """Return a function that computes the logs of `rows`, valid until the engine changes."""
        scoring = self.scoring(rows, self.check_targets(rows))
        score = self.engine().create_scorer(scoring.engine_rows(), chunk_size)
        return lambda: scoring.compute_logs(score())

    def scoring(self, rows: Rows, units: int) -> Scoring:
        outputs = OutputSpec(units, self.loss.activation, bool(self.from_logits))
        return Scoring(rows, outputs, self.loss, self.metrics, self.schema, self.state.device)

    def count_outputs(self, rows: Rows) -> int:
        """Return the model's number of output units, from a forward pass on `rows`."""
        return self._predict_first_rows(rows).shape[1]

    def check_targets(self, rows: Rows) -> int:
        """Validate the targets and sample weights of `rows`; return the number of output units."""
        units = self.count_outputs(rows)
        self.loss.check(rows.y, units)
        self.check_weights(rows)
        return units

    def check_weights(self, rows: Rows) -> None:
        """Raise if `rows` has sample weights but a custom loss reduces over the rows."""
        if rows.weights is not None and isinstance(self.loss, Custom):
            loss_arguments = (
                torch.tensor(a).to(self.state.device)
                for a in (self._predict_first_rows(rows), rows.y[:2])
            )
            if not self.loss(*loss_arguments).dim():
                raise ValueError(
                    "Sample and class weights need a loss function that returns a value per row. "
                    "Remove its reduction, or pass reduction='none'."
                )

    def reseed(self, seed: int) -> None:
        """Set the seed, with the same effect as passing `seed` to the constructor."""
        reinitialize_unseeded(self.model, seed)
        self.seed, self._engine = seed, None

    def clone_with_model(self, model: nn.Module, seed: int) -> "Learner":
        """Return a new learner for `model`, with the same options and a new optimizer state."""
        return Learner(
            model,
            self.loss,
            self.optimizer.fresh(),
            self.metrics,
            seed=seed,
            device=self._requested_device,
            engine=self.engine_name,
            scale_target=self.scale_target,
            from_logits=self.from_logits,
            precision=self.precision,
        )

    def _predict_first_rows(self, rows: Rows) -> np.ndarray:
        engine = self.engine(predict_only=True)
        try:
            outputs = engine.predict(rows.x[rows.index[:2]])
        except RuntimeError as error:
            raise ValueError(
                f"The module cannot take rows of {rows.x.shape[1]} columns: {error}"
            ) from error
        if self.from_logits is False and ((outputs < 0) | (outputs > 1)).any():
            raise ValueError("The module's outputs are not probabilities. Pass from_logits=True.")
        return outputs

    def _bind_to_state(self) -> None:
        """Bind the loss and the optimizer to the parameter store, and reset the engine."""
        if isinstance(function := getattr(self.loss, "function", None), nn.Module):
            function.to(self.state.device)
        self.optimizer.bind_step_counter(self.state.steps)
        self._engine = self._engine_scale = None
        self._batch_size = 32
        self._failures: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without GPU objects, so that it unpickles on any machine."""
        loss = self.loss
        if isinstance(loss, Custom) and isinstance(loss.function, nn.Module):
            loss = Custom(copy_to_cpu(loss.function), loss.target_first)
        return vars(self) | {"loss": loss, "_engine": None, "checkpoint_ids": self.checkpoint_ids}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.active_checkpoint_ids = None
        provenance.register_checkpoint_ids(self.state, vars(self).pop("checkpoint_ids"))
        with suppress(ValueError):  # This machine lacks the device, so the model stays on the CPU.
            self.state.move_to(resolve_device(self._requested_device))
        if self.engine_name == "cuda_graph" and self.state.device.type != "cuda":
            self.engine_name = "auto"
        self._bind_to_state()
