"""`Model`: compiling, training and saving a chain of layers."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlp import losses, optimizers
from mlp.callbacks import Callback, History
from mlp.keras.chain import LayerChain
from mlp.keras.compiling import CompileSettings, KerasTrainer
from mlp.keras.graph import InputLayer, SymbolicTensor, generate_name
from mlp.keras.unsupported import ARRAY_INPUT_HINT, CUSTOM_MODULE_HINT, reject_options
from mlp.keras.weight_files import load_weights_into
from mlp.optimizers import Optimizer
from mlp.serialization import keras_format
from mlp.training import saving
from mlp.training.learner import Learner
from mlp.training.trainer import get_learner
from mlp.utils.atomic_write import PathLike
from mlp.utils.validation import validate_boolean

_UNSUPPORTED_ATTRIBUTES = {
    **dict.fromkeys(("fit_generator", "evaluate_generator", "predict_generator"), ARRAY_INPUT_HINT),
    **dict.fromkeys(("add_loss", "add_metric", "train_step"), CUSTOM_MODULE_HINT),
    "metrics": "Use metrics_names.",
    **dict.fromkeys(("get_config", "to_yaml"), "Use to_json, or clone_model."),
    "export": "Save a .keras file, or pass model.network to torch.onnx.export.",
}


class Model(LayerChain):
    """A chain of layers from `inputs` to `outputs`. The layers are shared, not copied.

    Args:
        inputs: The symbolic tensor from `Input`, or the output of an intermediate layer.
        outputs: The symbolic output of the last layer.
        name: By default "functional", with a numeric suffix.

    >>> from mlp import keras
    >>> rows = keras.Input((13,))
    >>> Model(rows, keras.layers.Dense(1)(rows)).count_params()
    14
    """

    _settings: CompileSettings | None = None
    _trainer: KerasTrainer | None = None

    def __init__(self, inputs: Any = None, outputs: Any = None, name: str | None = None) -> None:
        if inputs is None or outputs is None:
            raise NotImplementedError(
                "A Model needs inputs and outputs; subclasses are not supported. "
                + CUSTOM_MODULE_HINT
            )
        input_tensor, output_tensor = (
            _get_single_tensor("input", inputs),
            _get_single_tensor("output", outputs),
        )
        path = output_tensor.get_path()
        if input_tensor not in path[:-1]:
            raise ValueError("No layer connects inputs to outputs. Call the layers on inputs.")
        input_layer = (
            input_tensor.operation
            if input_tensor.source is None
            else InputLayer(input_tensor.row_shape)
        )
        operations = [tensor.operation for tensor in path[path.index(input_tensor) + 1 :]]
        names = [operation.name for operation in dict.fromkeys([input_layer, *operations])]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"Two layers are named {duplicates[0]!r}. Names must be unique.")
        super().__init__(
            [input_layer, *operations],
            name or generate_name("Functional"),
            (input_tensor, output_tensor),
        )

    # Training.

    def compile(
        self,
        optimizer: str | Optimizer = "rmsprop",
        loss: Any = None,
        metrics: Any = None,
        *,
        loss_weights: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        device: str | torch.device = "auto",
        scale_target: bool = False,
        precision: str = "float32",
    ) -> None:
        """Configure the model for training. Compiling again resets the optimizer's state.

        Args:
            optimizer: A name or an object. Default "rmsprop".
            loss: A name, an object, or a function of the tensors `(y_true, y_pred)`.
            metrics: A list of names, objects or functions.
            loss_weights, weighted_metrics: Not supported.
            run_eagerly: Train on the autograd engine, which supports debuggers. Default False.
            device, scale_target, precision: As for `mlp.Trainer`. Keras does not have them.
        """
        reject_options("The model has a single loss.", loss_weights=loss_weights)
        reject_options(
            "Pass the predictions and the weights to a function of sklearn.metrics.",
            weighted_metrics=weighted_metrics or None,
        )
        options = {"device": device, "scale_target": scale_target, "precision": precision}
        options["engine"] = "autograd" if validate_boolean("run_eagerly", run_eagerly) else "auto"
        self._settings, self._trainer = (
            CompileSettings.from_arguments(loss, optimizer, metrics, options),
            None,
        )
        if self.built:
            self._get_trainer()

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Iterable[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: tuple | list | None = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
        *,
        validation_rows: str | None = None,
    ) -> History:
        """Train the model, and return the `History` of per-epoch metrics. A second call resumes.

        Args:
            x, y: The inputs and the targets: arrays, tensors, lists or frames of numbers.
            batch_size: The number of rows per gradient step. Default 32.
            epochs: The number of passes over the rows, counted from epoch 0. Default 1.
            verbose: 0 for silence, 1 or "auto" (the default) for a bar, or 2 for a line per epoch.
            callbacks: Such as `EarlyStopping` and `ModelCheckpoint`. They run in this order.
            validation_split: The fraction of rows to validate on, taken from the end. Raises an
                error if the rows appear sorted by the target. Default 0.
            validation_rows: "random" for a seeded, stratified split, or "last" for the last rows
                even if they are sorted.
            validation_data: `(x, y)` or `(x, y, sample_weight)`, instead of `validation_split`.
            validation_freq: The number of epochs between validations. Default 1.
            shuffle: Shuffle the rows before every epoch. Default True.
            class_weight: `{class: weight}` or "balanced", for the training rows.
            sample_weight: A weight for each row.
            initial_epoch: The index of the first epoch. Default 0.
            validation_batch_size: The maximum number of validation rows per batch.
            steps_per_epoch, validation_steps: An epoch covers all rows, so `steps_per_epoch` must
                equal the number of batches, and `validation_steps` is not supported.
        """
        x, y = self._unwrap_data(x, y)
        if isinstance(validation_data, list | tuple) and len(validation_data) > 1:
            validation_data = (*self._unwrap_data(*validation_data[:2]), *validation_data[2:])
        trainer, batch_size = (
            self._get_compiled_trainer(x),
            32 if batch_size is None else batch_size,
        )
        if (
            steps_per_epoch
            and not validation_split
            and steps_per_epoch == math.ceil(len(x) / batch_size)
        ):
            steps_per_epoch = None
        reject_options(
            "An epoch covers all training and validation rows, so set only batch_size.",
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
        )
        flat_callbacks = _flatten_callbacks(callbacks or [])
        history = trainer.fit(
            x,
            y,
            batch_size,
            epochs,
            verbose=_normalize_verbose(verbose),
            callbacks=[
                callback for callback in flat_callbacks if not isinstance(callback, History)
            ],
            validation_split=validation_split,
            validation_rows=validation_rows,
            validation_batch_size=validation_batch_size,
            validation_data=validation_data,
            validation_freq=validation_freq,
            shuffle=shuffle,
            class_weight=class_weight,
            sample_weight=sample_weight,
            initial_epoch=initial_epoch,
        )
        for callback in flat_callbacks:
            if isinstance(callback, History):  # In Keras, History is also a callback.
                vars(callback).update(vars(history))
        return history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        *,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss or, if there are metrics, a list in the order of `metrics_names`.

        Args:
            x, y, batch_size, sample_weight: As for `mlp.Trainer.evaluate`.
            verbose: 0 suppresses the printed metrics. Default "auto".
            return_dict: Return a dict keyed by metric name. Default False.
        """
        x, y = self._unwrap_data(x, y)
        trainer = self._get_compiled_trainer(x)
        logs = trainer.evaluate(
            x, y, batch_size, verbose=_normalize_verbose(verbose), sample_weight=sample_weight
        )
        return _format_logs(logs, return_dict)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: int | str = "auto"
    ) -> np.ndarray:
        """Return the outputs, shaped (rows, units).

        Args:
            x: The input rows.
            batch_size: The maximum number of rows per batch.
            verbose: 0 suppresses the progress line. Default "auto".
        """
        x, _ = self._unwrap_data(x, None)
        self._build_from_data(x)
        return self._get_trainer().predict(x, batch_size, verbose=_normalize_verbose(verbose))

    def train_on_batch(
        self,
        x: Any,
        y: Any,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Run one gradient step, and return the metrics before the update, as `evaluate` does.

        Args:
            x, y, sample_weight, class_weight: As for `fit`.
            return_dict: Return a dict keyed by metric name. Default False.
        """
        x, y = self._unwrap_data(x, y)
        weights = {"sample_weight": sample_weight, "class_weight": class_weight}
        history = self.fit(x, y, len(y), verbose=0, shuffle=False, **weights).history
        return _format_logs({name: history[name][0] for name in history}, return_dict)

    def test_on_batch(
        self, x: Any, y: Any, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Return the result of `evaluate`, without printing.

        Args:
            x, y, sample_weight: As for `fit`.
            return_dict: Return a dict keyed by metric name. Default False.
        """
        return self.evaluate(x, y, None, 0, sample_weight, return_dict=return_dict)

    def predict_on_batch(self, x: Any) -> np.ndarray:
        """Return the result of `predict` for `x`, without printing."""
        return self.predict(x, verbose=0)

    def predict_classes(
        self, x: Any, batch_size: int | None = None, verbose: int | str = 0
    ) -> np.ndarray:
        """Return class indices, as Keras did up to version 2.5.

        Args:
            x: The input rows.
            batch_size: The maximum number of rows per batch.
            verbose: 1 prints a line.
        """
        outputs = self.predict(x, batch_size, verbose)
        if outputs.shape[1] > 1:
            return outputs.argmax(axis=1)
        return (outputs > (0 if self._get_learner().from_logits else 0.5)).astype(np.int32)

    predict_proba = predict  # An alias in Keras up to version 2.5.

    def __call__(self, x: Any, training: bool | None = None) -> Any:
        """Return the outputs as a tensor. If `x` is symbolic, apply the model as a layer."""
        if isinstance(x, SymbolicTensor):
            return x.apply_layer(self, training)
        self._build_from_data(x)
        values = x.detach().cpu().numpy() if isinstance(x, Tensor) else x
        return self.network(values, training=bool(training))

    @property
    def compiled(self) -> bool:
        return self._settings is not None

    @property
    def optimizer(self) -> Optimizer | None:
        return self._settings.optimizer if self._settings else None

    @property
    def loss(self) -> losses.Loss | None:
        return self._settings.loss if self._settings else None

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        return ["loss", *self._settings.metrics] if self._settings else []

    @property
    def history(self) -> History | None:
        """The `History` of the last `fit`."""
        return self._trainer.history if self._trainer else None

    @property
    def stop_training(self) -> bool:
        """A callback sets it to True to end the fit."""
        return self._trainer is not None and self._trainer.stop_training

    @stop_training.setter
    def stop_training(self, value: bool) -> None:
        self._get_trainer().stop_training = value

    def _unwrap_data(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return `x` and `y`, unwrapped from a one-element list or a dict keyed by layer name."""
        if isinstance(x, dict) and self.built and list(x) == [self.input.operation.name]:
            (x,) = x.values()
        elif isinstance(x, list | tuple) and len(x) == 1 and getattr(x[0], "ndim", 0) > 1:
            is_single_row = self.built and x[0].shape == self.input.row_shape
            x = x if is_single_row else x[0]
        if isinstance(y, dict) and list(y) == [self._operations[-1].name]:
            (y,) = y.values()
        elif isinstance(y, list | tuple) and len(y) == 1 and np.shape(y[0])[:1] == np.shape(x)[:1]:
            (y,) = y
        return x, y

    def _build_from_data(self, x: Any) -> None:
        if not hasattr(x, "__array__") and not isinstance(x, list | tuple | dict):
            raise NotImplementedError(
                f"x must be an array or a frame, not a {type(x).__name__}. {ARRAY_INPUT_HINT}"
            )
        if self._endpoints is None:
            self.build((None, *(np.shape(x)[1:] or (1,))))

    def _get_compiled_trainer(self, x: Any) -> KerasTrainer:
        if self._settings is None:
            raise ValueError("The model is not compiled. Call model.compile(loss=...) first.")
        self._build_from_data(x)
        return self._get_trainer()

    def _get_trainer(self) -> KerasTrainer:
        """Return the trainer for the current layers. Before `compile`, it can only predict."""
        network = self.network
        if self._trainer is None or self._trainer.model is not network:
            if self._settings is None:
                learner = Learner(network, losses.MeanSquaredError(), optimizers.SGD(), {}, seed=0)
            else:
                learner = self._settings.create_learner(network)
            self._trainer = KerasTrainer(learner, self)
        return self._trainer

    # Files.

    def save(
        self,
        filepath: PathLike,
        overwrite: bool = True,
        include_optimizer: bool = True,
        save_format: str | None = None,
    ) -> None:
        """Write the layers, the weights, the compile settings and the optimizer's state.

        Args:
            filepath: The suffix .keras, .h5 or .hdf5 selects a format that Keras can load. Any
                other suffix selects mlp's native format.
            overwrite: False raises FileExistsError if the file exists. Default True.
            include_optimizer: False omits the optimizer's state. Default True.
            save_format: "keras" or "h5", which must match the suffix. Default None.
        """
        _check_destination(filepath, overwrite, save_format)
        optimizer = validate_boolean("include_optimizer", include_optimizer)
        saving.save(self._get_learner(), filepath, optimizer=optimizer, compiled=self.compiled)

    def save_weights(
        self, filepath: PathLike, overwrite: bool = True, save_format: str | None = None
    ) -> None:
        """Write the weights for `load_weights`, usually as .weights.h5.

        Args:
            filepath, overwrite, save_format: As for `save`.
        """
        _check_destination(filepath, overwrite, save_format)
        saving.save(self._get_learner(), filepath, compiled=False)

    def load_weights(
        self, filepath: PathLike, skip_mismatch: bool = False, *, by_name: bool = False
    ) -> None:
        """Load weights from a file. If any shape does not match, no weight is changed.

        Args:
            filepath: A file from `save`, `save_weights` or `ModelCheckpoint`, of mlp or Keras.
            skip_mismatch: Skip layers with mismatched shapes, with a warning. Default False.
            by_name: Match the layers of an .h5 file by name, not by order. Default False.
        """
        options = {"skip_mismatch": skip_mismatch, "by_name": by_name}
        load_weights_into(
            self._get_learner(),
            filepath,
            **{k: validate_boolean(k, value) for k, value in options.items()},
        )

    def to_json(self, *, indent: int | None = None) -> str:
        """Return the layers, without weights, as the JSON that `model_from_json` takes.

        Args:
            indent: The number of spaces per nesting level. By default the JSON is one line.
        """
        document, tensors = saving.pack(self._get_learner(), optimizer=False)
        keras_format.check("model.json", document)
        return json.dumps(keras_format.serialize_architecture(document, tensors), indent=indent)

    def _get_learner(self) -> Learner:
        return get_learner(self._get_trainer())

    def __getattr__(self, name: str) -> Any:
        advice = _UNSUPPORTED_ATTRIBUTES.get(name, "")
        raise AttributeError(f"A model of mlp.keras has no attribute {name}. {advice}".strip())


def _check_destination(path: PathLike, overwrite: bool, save_format: str | None) -> None:
    if not validate_boolean("overwrite", overwrite) and Path(path).exists():
        raise FileExistsError(f"{path} exists, and overwrite is False. Choose another name.")
    formats = {".keras": "keras", ".h5": "h5", ".hdf5": "h5"}
    if save_format not in (None, formats.get(Path(path).suffix.lower())):
        raise ValueError(
            f"{save_format=} does not match the suffix of {Path(path).name}, and TensorFlow's "
            "SavedModel is not supported. Omit save_format, and use the suffix .keras."
        )


def _get_single_tensor(kind: str, value: Any) -> SymbolicTensor:
    items = list(value.values()) if isinstance(value, dict) else value
    items = items if isinstance(items, list | tuple) else [items]
    if len(items) != 1:
        raise NotImplementedError(
            f"{kind}s has {len(items)} items, but only one {kind} is supported. "
            + CUSTOM_MODULE_HINT
        )
    if not isinstance(items[0], SymbolicTensor):
        raise TypeError(f"The {kind} must come from keras.Input, but is {items[0]!r}.")
    return items[0]


def _flatten_callbacks(items: Any) -> list[Any]:
    """Return a flat list, since Keras accepts nested lists of callbacks."""
    if not isinstance(items, Iterable) or isinstance(items, str):
        return [items]
    return [leaf for item in items for leaf in _flatten_callbacks(item)]


def _normalize_verbose(verbose: Any) -> Any:
    """Map `verbose` as Keras does: integers above 2 to 2, and None to 0."""
    return min(verbose, 2) if isinstance(verbose, int) else verbose or 0


def _format_logs(logs: dict[str, float], return_dict: bool) -> Any:
    if validate_boolean("return_dict", return_dict):
        return logs
    return list(logs.values()) if len(logs) > 1 else logs["loss"]
