"""The output columns of `mlp predict`: predictions, probabilities, intervals and attributions."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from mlp.cli.saved_model import SavedModel
from mlp.cli.target import find_label_index
from mlp.tables.cells import as_text, quote_values
from mlp.utils.validation import validate_integer


class OutputColumns:
    """Compute the output columns. The constructor validates the options against the model.

    Attributes:
        names: The columns that `compute` returns.
        sort_column: The column that --sort orders by.
    """

    def __init__(self, model: SavedModel, args: Namespace) -> None:
        self._model, self._coverage = model, args.interval
        self._estimator: Any = model.estimator
        labels = model.labels
        model_kind = "a single network" if labels is None else "a classifier"
        if args.interval is not None and (labels is not None or model.estimator is None):
            raise ValueError(
                f"--interval needs a regression from mlp train, but this model is {model_kind}."
            )
        if args.proba is not None and labels is None:
            raise ValueError("--proba needs a classifier, but this model is a regression.")
        if args.name is not None and not args.name.strip():
            raise ValueError("--name is empty. Pass a name for the prediction column.")
        self._class_index = (
            None if labels is None or args.proba is None else find_label_index(args.proba, labels)
        )
        self._is_one_column = args.name is not None or args.proba is not None
        self._attribution_count = self._resolve_attribution_count(args.explain)
        self.names = self._build_prediction_names(args.name)
        self.sort_column = self.names[0]
        if args.sort and self._class_index is None and model.n_outputs > 1:
            hint = "Pass --proba too." if labels is not None else "This model has several targets."
            raise ValueError(f"--sort needs one value or probability for each row. {hint}")
        for rank in range(1, self._attribution_count + 1):
            self.names += [f"reason_{rank}", f"value_{rank}", f"share_{rank}"]
        if self.names.count(self.names[0]) > 1:
            raise ValueError(
                f"Two columns would be named {quote_values(self.names[:1])}. Change --name."
            )

    def compute_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the columns `names` for `table`, with the same index."""
        index = table.index
        if self._estimator is None:  # A single network cannot predict from an empty row.
            table = table.dropna(how="all")
        columns = self._compute_predictions(table) + self._compute_attributions(table)
        computed = pd.DataFrame(dict(zip(self.names, columns, strict=True)), table.index)
        return computed if len(table) == len(index) else computed.convert_dtypes().reindex(index)

    def _resolve_attribution_count(self, requested_count: int | None) -> int:
        if requested_count is None:
            return 0
        if self._estimator is None:
            raise ValueError("--explain needs a model from mlp train, not a single network.")
        if self._model.labels is None and self._model.n_outputs > 1:
            raise ValueError(
                f"--explain needs one target, but the model has {self._model.n_outputs}. "
                "Use explain() in Python."
            )
        return min(
            validate_integer("explain", requested_count, 1), len(self._estimator.columns_.used)
        )

    def _build_prediction_names(self, name: str | None) -> list[str]:
        labels, prediction_name = self._model.labels, name or "prediction"
        if labels is None:
            parts = (
                [prediction_name] if self._coverage is None else [prediction_name, "lower", "upper"]
            )
            if self._model.n_outputs == 1:
                return parts
            return [f"{part}_{i + 1}" for i in range(self._model.n_outputs) for part in parts]
        probabilities = [f"probability_{as_text(label)}" for label in labels]
        if self._class_index is not None:
            return [name or probabilities[self._class_index]]
        return [prediction_name] if self._is_one_column else [prediction_name, *probabilities]

    def _compute_predictions(self, table: pd.DataFrame) -> list[np.ndarray]:
        outputs = self._model.predict_outputs(table)
        if self._class_index is not None:
            return [outputs[:, self._class_index]]
        if self._model.labels is not None:
            predicted_labels = self._model.predict_labels(outputs)
            return [predicted_labels] if self._is_one_column else [predicted_labels, *outputs.T]
        if self._coverage is not None:
            bounds = self._estimator.predict_interval(table, self._coverage)
            outputs = np.dstack([outputs, bounds.reshape(*outputs.shape, 2)]).reshape(
                len(table), -1
            )
        return list(outputs.T)

    def _compute_attributions(self, table: pd.DataFrame) -> list[np.ndarray]:
        """Return three arrays per attribution rank: column name, cell value and attribution."""
        if not self._attribution_count:
            return []
        columns, labels = self._estimator.columns_, self._model.labels
        label = None if labels is None or self._class_index is None else labels[self._class_index]
        used_indices = list(columns.used)
        attributions = self._estimator.explain(table, output=label).to_numpy()[:, used_indices]
        names = np.array(columns.names, object)[used_indices]
        values = (table[names] if columns.named else table.iloc[:, used_indices]).to_numpy(object)
        row_indices, arrays = np.arange(len(table)), []
        for column_indices in np.argsort(-np.abs(attributions), axis=1, kind="stable").T[
            : self._attribution_count
        ]:
            texts = np.array(
                [as_text(value) for value in values[row_indices, column_indices]], object
            )
            arrays += [names[column_indices], texts, attributions[row_indices, column_indices]]
        return arrays
