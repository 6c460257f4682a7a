"""`Trainer`: a model with its loss, optimizer and metrics, like a compiled Keras model."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from mlp import losses, optimizers
from mlp.callbacks.base import Callback, validate_callbacks
from mlp.callbacks.history import History
from mlp.callbacks.progress import format_logs, parse_verbosity
from mlp.data.class_weights import ClassWeight
from mlp.data.rows import convert_inputs, convert_to_rows
from mlp.losses import Loss, LossLike
from mlp.metrics import Metric, MetricLike, resolve_metrics
from mlp.network import MLP, set_trainable
from mlp.optimizers import Optimizer
from mlp.training import fit_data, saving
from mlp.training.fit_options import FitOptions
from mlp.training.learner import Learner
from mlp.training.loop import train_runs
from mlp.training.run import Run
from mlp.utils.atomic_write import PathLike
from mlp.utils.validation import validate_integer


class Trainer[Model: nn.Module]:
    """Trains, scores and saves an `MLP` or any other `torch.nn.Module`.

    The loss and the optimizer are immutable: to change one, create a new `Trainer` for the model.

    Args:
        model: It is moved to `device` and trained in place.
        loss: "bce", "mse", another Keras name, an object from `mlp.losses`, or a function of
            tensors. That gets `(prediction, target)`, unless it names them `(y_true, y_pred)`.
        optimizer: A name or an object, which is copied to `trainer.optimizer`. Default "rmsprop".
        metrics: Names, objects from `mlp.metrics`, or functions of arrays `(target, prediction)`.
        seed: Fixes splits, row order, dropout, and the weights of an `MLP` that has no seed.
            By default every run differs.
        device: "cpu", "cuda" or "auto", the default, which is CUDA when there is a GPU.
        engine: "compiled", "autograd", "cuda_graph" or "auto", the default.
        scale_target: Standardise a regression's target. All reported values, including the loss,
            stay in the original units. Default False.
        from_logits: With a cross-entropy, whether the model returns logits. Required for a
            custom module.
        precision: "float32", the default, or "bfloat16" for faster, less precise matrix products.

    >>> import mlp
    >>> trainer = Trainer(MLP(1, [mlp.Dense(1)]), "mse", mlp.SGD(0.1), seed=0)
    >>> history = trainer.fit([0, 1, 2, 3], [0, 2, 4, 6], epochs=200, verbose=0)
    >>> trainer.predict([[5]]).round(2).tolist()
    [[10.0]]
    """

    def __init__(
        self,
        model: Model,
        loss: LossLike,
        optimizer: str | Optimizer = "rmsprop",
        metrics: Iterable[MetricLike] | None = None,
        *,
        seed: int | None = None,
        device: str | torch.device = "auto",
        engine: str = "auto",
        scale_target: bool = False,
        from_logits: bool | None = None,
        precision: str = "float32",
    ) -> None:
        self._learner = Learner(
            model,
            losses.resolve_loss(loss),
            optimizers.resolve_optimizer(optimizer).fresh(),
            resolve_metrics(metrics, loss),
            seed=seed,
            device=device,
            engine=engine,
            scale_target=scale_target,
            from_logits=from_logits,
            precision=precision,
        )

    def fit(
        self,
        x: Any,
        y: Any,
        batch_size: int = 32,
        epochs: int = 1,
        *,
        verbose: int | str = 1,
        callbacks: Iterable[Callback] | None = None,
        validation_split: float = 0.0,
        validation_rows: str | None = None,
        validation_data: tuple | list | None = None,
        validation_freq: int = 1,
        validation_batch_size: int | None = None,
        shuffle: bool = True,
        class_weight: ClassWeight = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
    ) -> History:
        """Train, and return the scores of every epoch. A second call continues.

        Args:
            x, y: The inputs and the targets: arrays, tensors, lists or frames of numbers.
            batch_size: The number of rows per step. Default 32.
            epochs: The number of passes over the rows, counted from epoch 0. Default 1.
            verbose: 0 for silence, 1 (the default) for a bar, or 2 for a line per epoch.
            callbacks: Such as `EarlyStopping` and `ModelCheckpoint`. They run in this order.
            validation_split: Validate on this fraction of the rows, the last ones. It raises if
                they appear sorted by the target. Default 0.
            validation_rows: "random" for a seeded, stratified split, or "last" for the last rows
                even if they are sorted.
            validation_data: `(x, y)` or `(x, y, sample_weight)`, instead of `validation_split`.
            validation_freq: The number of epochs between validations. Default 1.
            validation_batch_size: The maximum rows per validation batch. It changes no score.
            shuffle: Permute the rows in every epoch. Default True.
            class_weight: `{class: weight}` or "balanced", for the training rows.
            sample_weight: A weight for each row.
            initial_epoch: The index of the first epoch. Default 0.
        """
        options = FitOptions(
            epochs,
            batch_size,
            shuffle,
            initial_epoch,
            validation_freq,
            verbose,
            validation_batch_size,
        )
        data = fit_data.prepare(
            self._learner,
            x,
            y,
            sample_weight=sample_weight,
            class_weight=class_weight,
            validation_split=validation_split,
            validation_rows=validation_rows,
            validation_data=validation_data,
        )
        run = Run(
            self._learner,
            data,
            options,
            validate_callbacks(callbacks),
            self._get_model_for_callbacks(),
        )
        train_runs([run])
        return run.history

    def evaluate(
        self,
        x: Any,
        y: Any,
        batch_size: int | None = None,
        *,
        verbose: int | str = 0,
        sample_weight: Any = None,
    ) -> dict[str, float]:
        """Return the loss and the metrics over all rows, by name.

        Args:
            x, y, sample_weight: As for `fit`.
            batch_size: The maximum number of rows per batch. It changes no score.
            verbose: 1 prints the scores too. Default 0.
        """
        rows = convert_to_rows(x, y, sample_weight, self._learner.schema)
        logs = self._learner.create_logs_scorer(rows, _validate_batch_size(batch_size))()
        if not np.isfinite(logs["loss"]):
            raise ValueError(
                "The loss is not finite: x or y holds values far too large for this model."
            )
        if parse_verbosity(verbose):
            print(format_logs(logs))
        return logs

    def predict(
        self, x: Any, batch_size: int | None = None, *, verbose: int | str = 0
    ) -> np.ndarray:
        """Return float32 (rows, units): probabilities, or values in the target's own units.

        As in Keras, an `MLP` that is trained with `from_logits=True` returns its logits.

        Args:
            x: As for `fit`.
            batch_size: The maximum number of rows per batch.
            verbose: 1 prints a line. Default 0.
        """
        outputs = self._learner.predict(
            convert_inputs(x, self._learner.schema), _validate_batch_size(batch_size)
        )
        if verbose and parse_verbosity(verbose):
            print(f"Predicted {len(outputs):,} row(s).")
        return outputs

    def save(self, path: PathLike) -> None:
        """Write one file at `path`, from which `mlp.load` can predict or resume exactly."""
        saving.save(self._learner, path)

    def fresh(self, seed: int) -> "Trainer[MLP]":
        """Return an untrained trainer of an `MLP`, with the same options and this `seed`."""
        return wrap_learner(self._learner.clone_with_model(self._require_mlp().fresh(seed), seed))

    def get_weights(self) -> list[np.ndarray]:
        """Return copies of an `MLP`'s weights, as `MLP.get_weights` does."""
        return self._require_mlp().get_weights()

    def set_weights(self, arrays: Iterable[Any]) -> None:
        """Copy in `arrays`, a list like that of `get_weights`."""
        self._require_mlp().set_weights(arrays)

    def summary(self) -> None:
        """Print an `MLP`'s layers and their sizes."""
        self._require_mlp().summary()

    @property
    def model(self) -> Model:
        """The module that is trained."""
        return cast(Model, self._learner.model)

    @property
    def history(self) -> History | None:
        """The scores of the last `fit`, also if Ctrl-C or an error ended it."""
        return self._learner.history

    @property
    def stop_training(self) -> bool:
        """A callback sets it to True to end the fit."""
        return self._learner.stop_training

    @stop_training.setter
    def stop_training(self, value: bool) -> None:
        self._learner.stop_training = value

    @property
    def trainable(self) -> bool:
        """Whether training changes any weight. Setting it freezes or unfreezes every layer."""
        return any(parameter.requires_grad for parameter in self.model.parameters())

    @trainable.setter
    def trainable(self, value: bool) -> None:
        set_trainable(self.model, value)

    @property
    def optimizer(self) -> Optimizer:
        """The trainer's own optimizer, whose `learning_rate` may be set."""
        return self._learner.optimizer

    @property
    def engine(self) -> str:
        """The name of the engine in use."""
        return self._learner.engine().name

    @property
    def device(self) -> torch.device:
        """The device in use."""
        return self._learner.state.device

    # The other constructor arguments, resolved.

    @property
    def loss(self) -> Loss:
        return self._learner.loss

    @property
    def metrics(self) -> dict[str, Metric]:
        return dict(self._learner.metrics)

    @property
    def seed(self) -> int:
        return self._learner.seed

    @property
    def scale_target(self) -> bool:
        return self._learner.scale_target

    @property
    def from_logits(self) -> bool | None:
        return self._learner.from_logits

    @property
    def precision(self) -> str:
        return self._learner.precision

    def _get_model_for_callbacks(self) -> Any:
        """Return what callbacks get as `self.model`."""
        return self

    def _require_mlp(self) -> MLP:
        if not isinstance(self.model, MLP):
            raise TypeError(
                "Only an mlp.MLP supports this method, but model is a "
                f"{type(self.model).__name__}. Use its state_dict()."
            )
        return self.model

    def __repr__(self) -> str:
        parameter_count = sum(parameter.numel() for parameter in self.model.parameters())
        return (
            f"Trainer({type(self.model).__name__} of {parameter_count:,} parameters, "
            f"loss={self.loss.name!r}, "
            f"optimizer={type(self.optimizer).__name__}, metrics={list(self.metrics)}, "
            f"device={str(self.device)!r})"
        )


def get_learner(trainer: Trainer) -> Learner:
    return trainer._learner


def wrap_learner(learner: Learner) -> Trainer:
    trainer: Trainer = Trainer.__new__(Trainer)
    trainer._learner = learner
    return trainer


def _validate_batch_size(batch_size: int | None) -> int | None:
    return None if batch_size is None else validate_integer("batch_size", batch_size, 1)
