"""Adapter that gives the commands one interface to saved estimators and trainers."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from mlp.data.frames import are_default_labels
from mlp.estimators.base import Estimator
from mlp.estimators.targets import ClassificationTarget, RegressionTarget
from mlp.serialization.model_file import load
from mlp.tables.cells import get_default_name
from mlp.tables.io.training_file import TrainingFile
from mlp.training.loading import CustomCodeRequiredError
from mlp.training.trainer import Trainer


def load_without_code(path: str, device: str) -> Any:
    try:
        return load(path, device=device)
    except CustomCodeRequiredError as error:
        raise ValueError(
            f"{path} needs a custom module or loss. Open it with mlp.load in Python."
        ) from error


class SavedModel:
    """A loaded estimator or trainer, with the metadata that the commands need.

    Attributes:
        estimator: None if the file holds a trainer.
        names: The input names. Unless `has_column_names`, they are placeholders for indices.
        file: The recorded metadata of the training file.
        raw_string_columns: The columns that must be read without dtype inference.
        labels: The classes, or None for a regression.
        n_outputs: The number of classes, or of targets.
    """

    def __init__(self, args: Namespace) -> None:
        self._model = model = load_without_code(args.model, args.device)
        self.estimator: Estimator | None = None
        self.target: ClassificationTarget | RegressionTarget
        if isinstance(model, Trainer):
            if args.jobs is not None:
                raise ValueError("--jobs applies to an ensemble, but this model is one network.")
            schema = model.model.schema
            names, targets = schema.columns or [], schema.targets or []
            self.has_column_names = not are_default_labels(names)
            self.names = (
                names
                if self.has_column_names
                else list(map(get_default_name, range(model.model.input_dim)))
            )
            self.file = TrainingFile(self.names)
            self.target_name = None if are_default_labels(targets) else targets[0]
            self.target = _infer_trainer_target(model)
            self.raw_string_columns: list[str] = []
        else:
            self.estimator = model.set_params(n_jobs=args.jobs, random_state=0)
            columns, self.target = model.columns_, model.target_
            self.target_name, self.raw_string_columns = (
                model.target_name_,
                columns.raw_string_columns,
            )
            self.names, self.has_column_names = columns.names, columns.named
            self.file = replace(
                columns.file,
                columns=columns.file.columns or columns.names,
                key=columns.file.key or columns.identifier,
            )
        self.labels = self.target.labels if isinstance(self.target, ClassificationTarget) else None
        self.n_outputs = (
            self.target.n_targets
            if isinstance(self.target, RegressionTarget)
            else self.target.n_classes
        )

    def predict_outputs(self, table: pd.DataFrame) -> np.ndarray:
        """Return probabilities shaped (rows, classes), or values shaped (rows, targets)."""
        model, n_classes = self._model, self.target.n_classes
        predict = model.predict_proba if n_classes and self.estimator else model.predict
        outputs = predict(table).reshape(len(table), -1)
        if isinstance(model, Trainer) and model.from_logits:
            logits, is_softmax = torch.tensor(outputs), model.loss.activation == "softmax"
            outputs = (logits.softmax(1) if is_softmax else logits.sigmoid()).numpy()
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] < n_classes else outputs

    def predict_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the predicted label of each row of `probabilities`, shaped (rows, classes)."""
        assert isinstance(self.target, ClassificationTarget)
        return self.target.labels[self.target.select_classes(probabilities)]


def _infer_trainer_target(trainer: Trainer) -> ClassificationTarget | RegressionTarget:
    units = trainer.model.output_dim
    if trainer.loss.activation == "softmax" or (trainer.loss.activation and units == 1):
        return ClassificationTarget(np.arange(max(units, 2)))
    return RegressionTarget(units)
