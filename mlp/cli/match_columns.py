"""Match the columns of an input table to those of a saved model."""

from argparse import Namespace
from collections.abc import Collection
from contextlib import AbstractContextManager

import pandas as pd

from mlp.cli import input_table
from mlp.cli.console import print_note
from mlp.cli.saved_model import SavedModel
from mlp.tables.cells import get_default_name
from mlp.tables.encoding.column_types import is_identifier_name
from mlp.tables.io.reading import TableFile
from mlp.tables.parsing.values import convert_to_inferred_dtype


def open_model_input(model: SavedModel, args: Namespace) -> AbstractContextManager[TableFile]:
    return input_table.open_input(
        args, model.file.columns if model.has_column_names else (), model.file
    )


class ColumnMapping:
    """Mapping from a file's columns to a model's. Its methods use the model's column names."""

    def __init__(self, model: SavedModel, file: TableFile, args: Namespace) -> None:
        self._model, self._file = model, file
        if file.metadata["header"]:
            self._model_names = {name: name for name in file.names}  # File name -> model name.
            absent_default_names = _get_default_names(model) - set(file.names)
            if model.has_column_names and set(model.names) <= absent_default_names:
                raise ValueError(
                    f"The model was trained on a file with no header, so the names in {file.name} "
                    "cannot be matched. Delete the header row, and keep the columns in the "
                    "training file's order."
                )
        elif model.has_column_names:
            order = _infer_column_order(model, file, is_confirmed=args.header is False)
            self._model_names = {get_default_name(i): name for i, name in enumerate(order)}
        else:
            self._model_names = {name: name for name in file.names[: file.used_width]}
        if not model.has_column_names:
            print_note("The model has no column names, so the columns are matched by index.")
        self._passthrough_names: list[str] = []

    def select_passthrough_columns(self, arguments: list[str], option: str) -> list[str]:
        """Register passthrough columns, which are read as raw strings, and return their names."""
        file_names = {name: file_name for file_name, name in self._model_names.items()}
        arguments = [file_names.get(argument, argument) for argument in arguments]
        resolved_names = input_table.find_columns(arguments, self._model_names, self._file, option)
        names = [self._model_names[name] for name in resolved_names]
        self._passthrough_names = list(dict.fromkeys(self._passthrough_names + names))
        return names

    def find_key_column(self) -> list[str]:
        """Return the file's identifier column as a list of one name, or an empty list."""
        model, names = self._model, list(self._model_names.values())
        if model.file.key in names:
            return [model.file.key]
        unused_names = [name for name in names if name not in (*model.names, model.target_name)]
        return list(filter(is_identifier_name, unused_names))[:1] if model.has_column_names else []

    @property
    def raw_string_columns(self) -> Collection[str]:
        """The file's names of the columns that must be read without dtype inference."""
        raw_names = {*self._model.raw_string_columns, *self._passthrough_names}
        return [file_name for file_name, name in self._model_names.items() if name in raw_names]

    def split_columns(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Split `table` into the model's inputs and the passthrough columns."""
        model = self._model
        if not self._file.metadata["header"]:
            table = table.reindex(columns=list(self._model_names)).rename(columns=self._model_names)
        passthrough = table.reindex(columns=self._passthrough_names)
        if model.has_column_names:
            for name in set(self._passthrough_names) - set(model.raw_string_columns):
                table[name] = convert_to_inferred_dtype(
                    passthrough[name], self._file.metadata["decimal"]
                )
            return table, passthrough
        index_names = list(map(str, range(len(model.names))))  # As pandas names an array's columns.
        table = (
            table[index_names]
            if set(index_names) <= set(table)
            else table.drop(columns=self._passthrough_names)
        )
        if table.shape[1] != len(model.names):
            raise ValueError(
                f"The model has no column names, so {self._file.name} must have exactly its "
                f"{len(model.names)} inputs in order, but it has {table.shape[1]}."
            )
        return table.set_axis(range(table.shape[1]), axis=1), passthrough


def _infer_column_order(model: SavedModel, file: TableFile, is_confirmed: bool) -> list[str]:
    """Return the model's name for each column of a headerless file, in file order."""
    training_columns, width = model.file.columns, file.metadata["width"]
    inputs = [name for name in training_columns if name != model.target_name]
    candidates = [
        order for order in (inputs, training_columns) if file.used_width <= len(order) <= width
    ]
    if not candidates:
        expected_counts = str(len(training_columns))
        if len(inputs) < len(training_columns):
            expected_counts += f" or, without the target, {len(inputs)}"
        raise ValueError(
            f"{file.name} has no header and {width} columns, but the model needs the training "
            f"file's {expected_counts}, in the same order."
        )
    if candidates[0][: file.used_width] != candidates[-1][: file.used_width]:
        raise ValueError(
            f"{file.name} has no header and ends in an empty column, so it is not clear whether it "
            f"contains the target. Add the header {','.join(training_columns[:3])},..."
        )
    if not is_confirmed and not set(training_columns) <= _get_default_names(model):
        raise ValueError(
            f"{file.name} has no header, but the model matches columns by name. Add the header, "
            "or pass --no-header to confirm that they are in the training file's order."
        )
    return candidates[-1]


def _get_default_names(model: SavedModel) -> set[str]:
    return {get_default_name(i) for i in range(len(model.file.columns) + 1)}
