"""Build the training data and the unfitted estimator for `train` and `cv` from their arguments."""

from argparse import Namespace
from collections import Counter
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from mlp.cli import console, input_table
from mlp.cli.input_table import Report
from mlp.cli.target import CLASSIFICATION, REGRESSION, read_target, read_weights
from mlp.engines.devices import resolve_device
from mlp.estimators.base import Estimator
from mlp.estimators.estimators import MLPClassifier, MLPRegressor
from mlp.tables.cells import quote_values
from mlp.tables.io.reading import TableFile
from mlp.utils.memory import release_unused_memory

_SINGLE_COLUMN_OPTIONS = ("target", "group", "time", "weight")
_MULTI_COLUMN_OPTIONS = ("drop", "categorical", "text")
_TASK_SPECIFIC_OPTIONS = {
    CLASSIFICATION: ("class_weight", "threshold"),
    REGRESSION: ("loss", "quantile"),
}


class TrainingSetup(NamedTuple):
    table: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    groups: pd.Series | None
    model: Estimator
    excluded_columns: dict[str, str]  # Column name -> reason for its exclusion.
    key_candidates: list[str]  # The excluded columns that identify the rows.
    file_columns: list[str]
    summary: Report


def prepare_training(args: Namespace) -> TrainingSetup:
    """Read the table, split off the target, weights and groups, and build the estimator."""
    resolve_device(args.device)
    with input_table.open_input(args) as file:
        option_columns = _resolve_column_options(args, file.names, file)
        raw_string_columns = chain(
            *(option_columns[option] for option in ("target", "group", "categorical", "text"))
        )
        table = input_table.assign_row_numbers(file.read(list(raw_string_columns)))
    release_unused_memory(table.size)
    read_metadata = input_table.get_read_metadata(file, len(table))
    print(input_table.format_read_summary(read_metadata))
    # Resolved again, because the reader may have dropped a column.
    option_columns = _resolve_column_options(args, list(table), file)
    file_columns = list(table) if read_metadata["header"] else input_table.list_default_names(table)

    implied_task = REGRESSION if args.loss else None
    y, task = read_target(
        table.pop(option_columns["target"][0]),
        read_metadata["decimal"],
        args.task or implied_task,
    )
    model = _build_estimator(args, task, option_columns)
    if len(y) < len(table):
        table = table.loc[y.index]
    key_candidates = [
        name
        for name in option_columns["drop"] + option_columns["group"]
        if _is_key(table[name], file_columns)
    ]
    weights = (
        read_weights(table.pop(option_columns["weight"][0])) if option_columns["weight"] else None
    )
    groups = table.pop(option_columns["group"][0]) if option_columns["group"] else None
    for name in option_columns["drop"]:
        del table[name]
    for name in option_columns["categorical"]:
        table[name] = table[name].astype("category")
    if table.columns.empty:
        raise ValueError("There is no input column besides the target. Check --sep.")

    reasons = {"drop": "dropped", "group": "groups", "weight": "weights"}
    excluded_columns = {
        name: reason for option, reason in reasons.items() for name in option_columns[option]
    }
    summary = {
        "data": read_metadata,
        "rows": len(y),
        "dropped_rows": read_metadata["rows"] - len(y),
    }
    summary |= {"target": y.name, "task": task}
    return TrainingSetup(
        table, y, weights, groups, model, excluded_columns, key_candidates, file_columns, summary
    )


def _resolve_column_options(
    args: Namespace, names: list[str], file: TableFile
) -> dict[str, list[str]]:
    """Return the column names that each option selects, keyed by option name."""
    option_columns = {}
    for option in _SINGLE_COLUMN_OPTIONS:
        argument = getattr(args, option)
        option_columns[option] = (
            []
            if argument is None
            else [input_table.find_column(argument, names, file, f"--{option}")]
        )
    for option in _MULTI_COLUMN_OPTIONS:
        option_columns[option] = input_table.find_columns(
            getattr(args, option), names, file, f"--{option}"
        )
    for name, count in Counter(chain(*option_columns.values())).items():
        if count > 1:
            flags = " and ".join(
                f"--{option}" for option in option_columns if name in option_columns[option]
            )
            raise ValueError(f"Pass {quote_values([name])} to only one of {flags}.")
    return option_columns


def _is_key(column: pd.Series, file_columns: list[str]) -> bool:
    """Return whether `column` identifies the rows.

    Quantities can be unique too, so an integer column must be the first or nearly consecutive.
    """
    if column.dtype.kind == "i":
        is_nearly_consecutive = int(column.max()) - int(column.min()) < 2 * len(column)
        return column.is_unique and (is_nearly_consecutive or column.name == file_columns[0])
    return column.dtype.kind == "O" and column.notna().all() and column.is_unique


def _build_estimator(args: Namespace, task: str, option_columns: dict[str, list[str]]) -> Estimator:
    options: dict[str, Any] = {
        "hidden": args.hidden and list(chain(*args.hidden)),
        "epochs": args.epochs,
        "learning_rate": args.learning_rate,
        "ensemble_size": args.ensemble_size,
        "time": option_columns["time"][0] if option_columns["time"] else None,
        "text": option_columns["text"] or None,
        "random_state": args.seed,
        "device": args.device,
        "n_jobs": args.jobs,
        "verbose": console.should_show_progress(args),
    }
    for required_task, names in _TASK_SPECIFIC_OPTIONS.items():
        provided_options = {
            name: getattr(args, name) for name in names if getattr(args, name) is not None
        }
        if provided_options and required_task != task:
            flag = "--" + next(iter(provided_options)).replace("_", "-")
            raise ValueError(f"{flag} does not apply to a {task}. Remove it, or set --task.")
        options |= provided_options
    return MLPClassifier(**options) if task == CLASSIFICATION else MLPRegressor(**options)
